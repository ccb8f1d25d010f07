//! The running Linux kernel as a source of events. On other systems this crate is empty.
//!
//! ```text
//! kernel ─▶ session ─▶ rounds of perf records ─┬─▶ perf.data            record
//!                                              └─▶ the perf reader ─▶ capture, monitor, triggers
//! ```
#![cfg(target_os = "linux")]

mod capture;
mod kernel;
mod monitor;
mod record;
mod replay;
mod session;

pub use capture::Capture;
pub use kernel::tracefs::tracepoints;
pub use monitor::{MetricsServer, Monitor};
pub use record::{Ending, Flight, RecordOptions, Recorded, Recorder};
pub use replay::{Played, Replay, ReplayOptions, ReplayRow};
pub use session::{CaptureOptions, Counts, Stopper, Target};
