//! Makes perf.data files for tests and benchmarks. It shares no code with tracemill's reader, so
//! that it is an independent witness. Misuse panics, as suits a test.
//!
//! A [`Recording`] is written by hand, as a timeline:
//!
//! ```
//! use tracemill_testkit::{Options, State::*};
//!
//! let mut t = Options::new().big_endian().zstd().record();
//! t.thread(10, "web").cgroup("/shop/web");
//! t.at(1_000).cpu(0).wakeup(10);
//! t.at(5_000).cpu(0).switch(0, Runnable, 10);
//! t.at(9_000).cpu(0).switch(10, Sleeping, 0);
//! assert!(t.bytes().starts_with(b"2ELIFREP"));
//! ```
//!
//! A [`Simulation`] writes one from a seed, and says what really happened:
//!
//! ```
//! use tracemill_testkit::{Options, Simulation};
//!
//! let (bytes, truth) = Simulation { seed: 7, ..Simulation::default() }.record(Options::new());
//! assert!(truth.waits.iter().all(|wait| wait.start_ns < wait.end_ns));
//! ```
//!
//! A [`cfs::Host`] does so too, but schedules as Linux does, with weights, priorities and quotas.

pub mod cfs;
pub mod elf;
mod encoder;
mod file;
pub mod jfr;
pub mod ltt;
pub mod lttng;
mod options;
pub mod rtems;
mod simulator;
pub mod specimens;
mod timeline;
pub mod trace_dat;
mod tracefs;

pub use options::{Member, Options, Scope};
pub use simulator::{
    Interrupt, InterruptKind, Migration, Simulation, Slice, Thread, Truth, Wait, WaitKind,
};
pub use timeline::{Loss, Moment, Recording, ThreadSetup};
pub use tracefs::{Kernel, State, Tracepoint, format_text};
