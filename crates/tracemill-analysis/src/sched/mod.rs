//! Scheduling: who ran, who waited for a CPU, and for how long.
//!
//! ```text
//! events ─▶ dialect ─▶ tracker ─▶ observers: the ledger ─▶ latency, top, check
//!                                             switches, script, explain
//! ```
//!
//! A dialect turns one producer's events into a few actions. The tracker is the one state
//! machine; it tells observers only of what the trace really shows.

mod action;
mod cgroup_names;
mod check;
mod counterparts;
mod coverage;
mod dialect;
mod dictionary;
mod digester;
pub mod explain;
mod grouping;
mod latency;
mod ledger;
pub(crate) mod live;
pub(crate) mod narration;
mod pass;
mod recent;
mod remedy;
mod run_summary;
mod script;
mod selection;
mod survey;
mod switches;
mod thread_waits;
mod top;
pub(crate) mod tracker;

pub use cgroup_names::short_cgroup;
pub use check::{Check, CheckOptions, Finding, Limit, Metric, Status};
pub use coverage::{Absent, Coverage};
pub use grouping::{Group, GroupBy};
pub use latency::{CutWait, Edge, Latency, LatencyOptions, LatencyOrder, LatencyRow};
pub use live::{CgroupFigures, Culprit, Figures, MeterOptions, Stall};
pub use run_summary::{RunRow, RunSummary};
pub use script::{Act, Part, Script};
pub(crate) use survey::Survey;
pub use switches::{Moment, Switch, Thread, each_switch};
pub(crate) use thread_waits::ThreadWaits;
pub use top::{Top, TopOptions, TopOrder, TopRow};
pub use tracker::WaitKind;

use self::pass::Pass;

/// The element of `list` at `index`, for which room is made.
#[inline(always)]
fn slot<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if index >= list.len() {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}
