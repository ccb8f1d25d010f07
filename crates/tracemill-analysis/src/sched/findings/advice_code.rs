//! The names of the steps that a verdict advises.

use serde::Serialize;

use super::finding::{Activity, Advice};

/// A step to take, by a name that stays the same from one version to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AdviceCode {
    /// Raise or remove a cgroup's CPU limit.
    RaiseQuota,
    /// Limit the neighbour, or move it to other CPUs.
    LimitNeighbour,
    /// Move a real-time thread to other CPUs, or give it a normal policy.
    MoveRealtime,
    /// Spread the load of many neighbours over more CPUs.
    SpreadLoad,
    /// Raise the `cpu.weight` of the victim's cgroup.
    RaiseWeight,
    /// Give the victim a lower nice value than its neighbour's.
    RaisePriority,
    /// The same, where the victim's own nice value is the main reason.
    LowerNice,
    /// Take the victim out of `SCHED_IDLE`.
    ChangePolicy,
    /// Let it run on more CPUs.
    WidenAffinity,
    /// Give it more CPUs, or fewer threads.
    AddCpus,
    /// Let real-time threads run for longer, or make it run for less.
    RaiseRtLimit,
    /// Send a device's interrupts to other CPUs.
    SteerInterrupts,
    /// Free some of the machine's memory, or add some.
    AddMemory,
    /// Have the kernel compact memory less.
    ReduceCompaction,
    /// Find out what the kernel's work is for.
    ProfileKernel,
    /// Keep the recorder, which is the main cause, off the victim's CPUs.
    MoveRecorder,
    /// Record again, with events that the trace lacks.
    RecordMore,
    /// Get more of the host's CPUs for the virtual machine.
    ReduceSteal,
    /// Keep the CPUs out of deep idle states.
    LimitIdleStates,
    /// Raise a cgroup's `memory.high` or `memory.max`.
    RaiseMemoryLimit,
    /// Raise a cgroup's `io.max`.
    RaiseIoLimit,
    /// Hold a lock for less time, or do not share it.
    ShortenCriticalSection,
    /// Find who freezes or stops it, and have that done less.
    StopFreezing,
    /// Look at storage and page faults.
    CheckStorage,
    /// Look at what it sleeps on.
    CheckWakers,
    /// Profile the victim's own code, or that of the thread that it waits for.
    Profile,
    /// Ask about more CPUs, or a longer time.
    WidenSelection,
}

impl Advice<'_> {
    pub fn code(&self) -> AdviceCode {
        match self {
            Self::RaiseQuota(..) => AdviceCode::RaiseQuota,
            Self::LimitNeighbour(_) => AdviceCode::LimitNeighbour,
            Self::MoveRealtime(_) => AdviceCode::MoveRealtime,
            Self::SpreadLoad => AdviceCode::SpreadLoad,
            Self::RaiseWeight(_) | Self::RaiseUnknownWeight(..) => AdviceCode::RaiseWeight,
            Self::RaisePriority(_) => AdviceCode::RaisePriority,
            Self::LowerNice(..) => AdviceCode::LowerNice,
            Self::ChangePolicy(_) | Self::ClearCpuIdle(_) => AdviceCode::ChangePolicy,
            Self::WidenAffinity(_) => AdviceCode::WidenAffinity,
            Self::AddCpus => AdviceCode::AddCpus,
            Self::RaiseRtLimit { .. } => AdviceCode::RaiseRtLimit,
            Self::SteerInterrupts => AdviceCode::SteerInterrupts,
            Self::AddMemory => AdviceCode::AddMemory,
            Self::ReduceCompaction => AdviceCode::ReduceCompaction,
            Self::ProfileKernel => AdviceCode::ProfileKernel,
            Self::MoveRecorder => AdviceCode::MoveRecorder,
            Self::RecordInterrupts(_) | Self::RecordWakeups(_) | Self::RecordStacks => {
                AdviceCode::RecordMore
            }
            Self::ReduceSteal => AdviceCode::ReduceSteal,
            Self::LimitIdleStates { .. } => AdviceCode::LimitIdleStates,
            Self::RaiseMemoryLimit(_) => AdviceCode::RaiseMemoryLimit,
            Self::RaiseIoLimit(_) => AdviceCode::RaiseIoLimit,
            Self::ShortenCriticalSection(_) | Self::ShareGil(_) => {
                AdviceCode::ShortenCriticalSection
            }
            Self::StopFreezing(_) => AdviceCode::StopFreezing,
            Self::LookAt(Activity::Uninterruptible) | Self::CheckDevice(..) => {
                AdviceCode::CheckStorage
            }
            Self::LookAt(Activity::Sleeping) | Self::LookAtWaker(_) | Self::LookAtUndecided(_) => {
                AdviceCode::CheckWakers
            }
            Self::LookAt(Activity::Running) | Self::ProfileWaker(_) => AdviceCode::Profile,
            Self::LookAtAllCpus | Self::LookAtLongerTime => AdviceCode::WidenSelection,
        }
    }
}
