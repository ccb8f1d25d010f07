//! A cgroup's CPU limit, and the kernel's count of how often it was reached.

/// How much CPU time a cgroup may use in each period, over all CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    /// The CPU time.
    pub quota_ns: u64,
    /// The period.
    pub period_ns: u64,
}

/// One reading of a cgroup's `cpu.stat`. The counts run from when the cgroup was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Throttling {
    /// Periods in which it wanted to run.
    pub periods: u64,
    /// Those in which it used up its quota.
    pub throttled_periods: u64,
    /// Time for which it was stopped, summed over CPUs.
    pub throttled_ns: u64,
}
