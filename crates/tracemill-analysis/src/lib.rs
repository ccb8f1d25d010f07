//! Analyses of traces. They know the event model, and no file format.

mod activity;
pub mod explain;
mod histogram;
pub mod pauses;
mod render;
pub mod sched;
mod summary;

pub use activity::{Activity, Gap, Series};
pub use histogram::Bucket;
pub use summary::{Summary, Support};

/// Followers of a stream that someone else reads, for tracemill's writers and live commands. The
/// `tracemill` library does not offer these.
pub mod followers {
    pub use crate::pauses::log::PauseFinder;
    pub use crate::sched::causes::classifier::Blocker;
    pub use crate::sched::causes::stall_watch::StallWatch;
    pub use crate::sched::metrics::Aggregator;
    pub use crate::sched::metrics::backend::{Backend, Round};
    pub use crate::sched::metrics::figures::Tally;
    pub use crate::sched::metrics::trace_backend::TraceBackend;
    pub use crate::sched::state::tracker::{Run, Switch, ThreadId};
    pub use crate::sched::stats::inline::{Fact, SchedTracker, ThreadInfo, Wakeup};
}

/// The element of `list` at `index`, for which room is made.
#[inline(always)]
fn slot<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if index >= list.len() {
        lengthen(list, index + 1);
    }
    &mut list[index]
}

#[cold]
fn lengthen<T: Default>(list: &mut Vec<T>, length: usize) {
    reserve(list, length.saturating_sub(list.len()));
    list.resize_with(length, T::default);
}

/// Grows a large `list` by an eighth, since `ulimit -v` counts the spare room. A small one doubles,
/// so that the monitor's tables soon reach their final size.
fn reserve<T>(list: &mut Vec<T>, more: usize) {
    if size_of_val(list.as_slice()) < 4 << 20 {
        list.reserve(more);
    } else if list.capacity() - list.len() < more {
        list.reserve_exact(more.max(list.len() / 8));
    }
}
