//! Why a runnable thread is not running.

use serde::Serialize;

/// Why a thread is not on the CPU that it is queued for. Quotas and the real-time limit come before
/// whatever has the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The trace does not show which CPU that is, or what it was doing.
    Unknown,
    /// The thread's cgroup, or an ancestor, has used its quota.
    Throttled,
    /// The CPU is in a hard or soft interrupt.
    Interrupt,
    /// It runs another thread of the subject.
    #[serde(rename = "self")]
    Own,
    /// It runs someone else.
    Neighbour,
    /// It is idle, as when it wakes from a deep sleep.
    Idle,
    /// It runs a real-time or deadline thread of higher priority.
    Realtime,
    /// The thread is a real-time one, and has used up the time that the kernel allows those.
    RtThrottled,
    /// Only in a verdict: it loses more time blocked than waiting for a CPU.
    Blocked,
    /// Only in a verdict: the waits are small, so the scheduler is not the problem.
    None,
}

impl Cause {
    /// Every cause that a moment can have.
    pub const ALL: [Self; 8] = [
        Self::Unknown,
        Self::Throttled,
        Self::Interrupt,
        Self::Own,
        Self::Neighbour,
        Self::Idle,
        Self::Realtime,
        Self::RtThrottled,
    ];

    /// Its name, as in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Throttled => "throttled",
            Self::Interrupt => "interrupt",
            Self::Own => "self",
            Self::Neighbour => "neighbour",
            Self::Idle => "idle",
            Self::Realtime => "realtime",
            Self::RtThrottled => "rt_throttled",
            Self::Blocked => "blocked",
            Self::None => "none",
        }
    }

    pub(crate) fn has_culprit(self) -> bool {
        matches!(self, Self::Throttled | Self::Interrupt | Self::Neighbour | Self::Realtime)
    }

    /// Whether a throttled thread would seem to have this cause, where the trace does not show
    /// throttling. It would not behind a thread that `shares_its_quotas`, since those would stop
    /// that one too; and an interrupt delays it either way.
    pub fn may_be_throttling(self, shares_its_quotas: bool) -> bool {
        self == Self::Idle || (matches!(self, Self::Own | Self::Neighbour) && !shares_its_quotas)
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}

/// The waiting that one culprit accounts for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Share {
    /// The cause.
    pub cause: Cause,
    /// The cgroup with the quota, the interrupt, or the neighbour's cgroup (if the trace has
    /// cgroups) or process.
    pub by: Option<String>,
    /// The time.
    pub ns: u64,
    /// The names of the threads that account for most of it.
    pub names: Vec<String>,
}
