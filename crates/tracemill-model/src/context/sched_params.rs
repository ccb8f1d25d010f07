//! How the kernel is to schedule a thread.

use super::CpuSet;

/// The parent of every kernel thread.
const KTHREADD: u32 = 2;

/// A scheduling policy, as in `sched(7)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Policy {
    /// `SCHED_OTHER`, the default.
    Normal,
    /// `SCHED_BATCH`.
    Batch,
    /// `SCHED_IDLE`.
    Idle,
    /// `SCHED_FIFO`.
    Fifo,
    /// `SCHED_RR`.
    RoundRobin,
    /// `SCHED_DEADLINE`.
    Deadline,
    /// `SCHED_EXT`. A sched_ext scheduler usually takes the `Normal` threads too.
    Ext,
}

impl Policy {
    /// The policy that has this number in Linux.
    pub fn from_number(number: u32) -> Option<Self> {
        use Policy::*;
        let all = [Normal, Batch, Idle, Fifo, RoundRobin, Deadline, Ext];
        all.into_iter().find(|policy| policy.number() == number)
    }

    /// Its number in Linux.
    pub fn number(self) -> u32 {
        match self {
            Self::Normal => 0,
            Self::Fifo => 1,
            Self::RoundRobin => 2,
            Self::Batch => 3,
            Self::Idle => 5,
            Self::Deadline => 6,
            Self::Ext => 7,
        }
    }
}

/// A thread's policy, priority and affinity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchedParams {
    /// Its policy.
    pub policy: Policy,
    /// From -20 to 19. It counts only for `Normal`, `Batch` and `Ext`.
    pub nice: i8,
    /// From 1 to 99, the highest, for `Fifo` and `RoundRobin`. Otherwise 0.
    pub rt_priority: u8,
    /// The CPUs on which it may run. Its cgroup's cpuset is already applied.
    pub affinity: CpuSet,
    /// Whether the kernel marks it `PF_KTHREAD`.
    pub is_kernel_thread: bool,
}

impl SchedParams {
    /// What a child of the thread `parent_tid`, which has these, starts with.
    pub(super) fn inherited(&self, parent_tid: u32) -> Self {
        // The children of other kernel threads are programs, such as modprobe.
        Self { is_kernel_thread: self.is_kernel_thread && parent_tid == KTHREADD, ..self.clone() }
    }
}
