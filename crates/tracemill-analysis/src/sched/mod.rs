//! Scheduling: who ran, who waited for a CPU, for how long, and why.
//!
//! ```text
//! events ─▶ decode ─▶ state ─▶ stats ─▶ timeline ─▶ causes ─▶ findings ─▶ render
//!                                                     └─▶ metrics
//! ```
//!
//! Each stage is a folder, and imports only from those to its left. `render` is beside this one,
//! since it serves [`explain`](crate::explain) too.

pub(crate) mod causes;
pub(crate) mod decode;
pub(crate) mod findings;
pub(crate) mod metrics;
pub(crate) mod state;
pub(crate) mod stats;
pub(crate) mod timeline;

pub use causes::stall_watch::{Stall, Trigger};
pub use metrics::{CgroupFigures, Culprit, Figures, MeterOptions};
pub use state::coverage::{Absent, Coverage};
pub use state::tracker::WaitKind;
pub use stats::cgroup_names::short_cgroup;
pub use stats::grouping::{Group, GroupBy};
pub use stats::latency::{CutWait, Edge, Latency, LatencyOptions, LatencyOrder, LatencyRow};
pub use stats::run_summary::{RunRow, RunSummary};
pub use stats::script::{Act, Part, Script};
pub use stats::switches::{Moment, Switch, Thread, each_switch};
pub use stats::top::{Top, TopOptions, TopOrder, TopRow};
