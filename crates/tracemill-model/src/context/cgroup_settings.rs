//! A cgroup's weight and its limits, other than its CPU quota.

use super::CpuSet;

/// What a cgroup's own files say. A field is `None` if the cgroup has no such file, as when its
/// parent has not enabled the controller for it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CgroupSettings {
    /// `cpu.weight`, where 100 is the default; or `cpu.shares` of cgroup v1, on the same scale.
    pub weight: Option<u32>,
    /// `cpu.idle`: whether it competes as a `SCHED_IDLE` thread does, whatever its weight.
    pub idle: Option<bool>,
    /// `cpu.max.burst`: how much unused quota it may save up.
    pub burst_ns: Option<u64>,
    /// `cpuset.cpus.effective`.
    pub cpuset: Option<CpuSet>,
    /// `memory.high` in bytes, or `Some(None)` for no limit.
    pub memory_high: Option<Option<u64>>,
    /// `memory.max` in bytes, or `Some(None)` for no limit.
    pub memory_max: Option<Option<u64>>,
    /// `io.max`: the devices on which it has a limit.
    pub io_max: Option<Vec<IoLimit>>,
}

/// A cgroup's limits on one block device. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IoLimit {
    /// The device's major and minor number.
    pub device: (u32, u32),
    /// Bytes read a second.
    pub read_bps: Option<u64>,
    /// Bytes written a second.
    pub write_bps: Option<u64>,
    /// Reads a second.
    pub read_iops: Option<u64>,
    /// Writes a second.
    pub write_iops: Option<u64>,
}
