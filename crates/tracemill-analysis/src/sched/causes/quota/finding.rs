//! A quota that ran out, and where and when it stopped its cgroup.

use serde::Serialize;

/// A CPU, and from when until when.
pub(super) type Stop = (u32, u64, u64);

pub(super) struct Quota {
    pub finding: QuotaFinding,
    pub stops: Vec<Stop>,
}

impl Quota {
    /// The length of the stops that end by `time_ns`, summed over CPUs, as in `cpu.stat`.
    pub fn stopped_ns(&self, time_ns: u64) -> u64 {
        let ended = self.stops.iter().filter(|&&(.., to_ns)| to_ns < time_ns);
        ended.fold(0, |sum, (_, from_ns, to_ns)| sum.saturating_add(to_ns.saturating_sub(*from_ns)))
    }
}

/// Where a finding comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The trace records it.
    Measured,
    /// It is worked out from a pattern in the trace.
    Inferred,
}

/// A quota that ran out.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct QuotaFinding {
    /// The cgroup that has it. In a trace with no cgroups, the program that it stopped.
    pub cgroup: String,
    /// A cgroup above that which may have it instead, where the trace cannot tell.
    pub or_ancestor: Option<String>,
    /// The CPU time that it allows in a period.
    pub quota_ns: u64,
    /// The period.
    pub period_ns: u64,
    /// In how many periods the cgroup ran or waited.
    pub periods: u64,
    /// In how many it was stopped.
    pub throttled_periods: u64,
    /// Whether `cpu.max` was recorded.
    pub basis: Basis,
}
