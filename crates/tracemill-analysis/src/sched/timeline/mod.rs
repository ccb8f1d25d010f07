//! Who ran on each CPU, and when each thread was running, runnable or sleeping.
//!
//! Causes can be given only once the whole trace has told who the victims are and when quotas ran
//! out, so the intervals are kept: as a log of their starts, a tenth of the size of the trace.
//! [`replay`] reads that forwards, and [`index`] searches it by thread and time. A thread is known
//! here as an entity of [`ThreadStats`](super::stats::table::ThreadStats).

pub mod builder;
mod disks;
pub mod index;
mod log;
pub mod replay;
pub mod sleeps;
mod spill;

pub(crate) use self::log::{BRIEF_RUN_NS, Current, OnCpu, ThrottleEvent, Timeline};
pub(crate) use self::sleeps::Sleep;
