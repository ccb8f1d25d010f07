//! Cgroups and threads as a sentence shows them.

use tracemill_model::printable;

use crate::sched::stats::cgroup_names::short_cgroup;
use crate::sched::stats::grouping::text;

pub(super) fn cgroup(path: &str) -> String {
    printable(short_cgroup(path))
}

pub(super) fn name(name: &[u8]) -> String {
    printable(text(name))
}
