//! What needs no causes: totals for each thread, and the reports that come straight from the state
//! machine.

pub mod cgroup_names;
pub mod counterparts;
pub mod grouping;
pub mod inline;
pub mod latency;
pub mod run_summary;
pub mod script;
pub mod switches;
pub mod table;
pub mod top;
