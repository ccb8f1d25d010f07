//! Analyses of traces. They know the event model, and no file format.

mod activity;
mod histogram;
pub mod pauses;
pub mod sched;
mod summary;

pub use activity::{Activity, Gap, Series};
pub use histogram::Bucket;
pub use summary::{Summary, Support};

/// Followers of a stream that someone else reads, for tracemill's writers and live commands. The
/// `tracemill` library does not offer these.
pub mod followers {
    pub use crate::pauses::log::PauseFinder;
    pub use crate::sched::live::{Meter, StallWatch};
    pub use crate::sched::narration::{Biography, Fact, Narrator, Wakeup};
    pub use crate::sched::tracker::{Run, Switch, ThreadId};
}
