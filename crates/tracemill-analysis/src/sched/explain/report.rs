//! What `explain` finds.

use serde::Serialize;
use tracemill_model::printable;

use crate::sched::{Coverage, Group, short_cgroup};

/// Why threads were not running: those of one subject, or the worst victims on the machine.
#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    /// The subject, or else the worst victim.
    #[serde(flatten)]
    pub victim: Victim,
    /// With no subject: the worst victims in order, the one above included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub victims: Option<Vec<Victim>>,
    /// With no subject: how many more waited, though less badly.
    pub hidden_victims: usize,
    /// A JVM's pauses, if its recording was given too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gc: Option<super::Gc>,
    /// Why there is no `gc` though it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gc_reason: Option<String>,
    /// What the report covers.
    #[serde(flatten)]
    pub coverage: Coverage,
}

/// Some threads, their waits for a CPU, and the causes of those. Times are summed over threads.
#[derive(Clone, Debug, Serialize)]
pub struct Victim {
    /// A short name for them.
    pub subject: String,
    /// What they have in common.
    #[serde(flatten)]
    pub group: Group,
    /// The main cause of their waiting, or `None` for `reason`.
    pub verdict: Option<Verdict>,
    /// Why the trace supports no verdict, and how to record one that does.
    pub reason: Option<String>,
    /// Their time waiting for a CPU, waits that the trace cuts off included. `None` if the trace
    /// cannot show it.
    pub wait_ns: Option<u64>,
    /// How many whole waits there were.
    pub waits: Option<u64>,
    /// Their median.
    pub p50_ns: Option<u64>,
    /// Their 99th percentile.
    pub p99_ns: Option<u64>,
    /// Waits that are left out because their length cannot be known.
    pub discarded_waits: u64,
    /// Whether they hardly ever sleep, like a batch job, and so would use any CPU time they got.
    pub always_runnable: bool,
    /// `wait_ns` by cause, the largest first. They sum to it exactly.
    pub causes: Vec<Share>,
    /// `wait_ns` by who held the CPU meanwhile, which need not be the cause.
    pub held_by: Vec<Share>,
    /// The part of the waiting behind other threads during which another CPU was idle.
    pub idle_elsewhere_ns: u64,
    /// The quotas that stopped them.
    pub quotas: Vec<QuotaFinding>,
    /// Where all their time went.
    pub time: Option<TimeSplit>,
    /// The same for each of them, those that waited most first.
    pub by_thread: Vec<ThreadTime>,
    /// Who ended their sleeps, the longest sleeps first. Only for a named subject.
    pub wakers: Vec<Waker>,
    /// The longest waits.
    pub worst: Vec<Stall>,
    /// When their waiting rose, if it did.
    pub change: Option<Change>,
    /// How they compare with a good recording, if one was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Comparison>,
}

/// Why a thread is not on the CPU that it is queued for. The first that applies counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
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
    /// Only in a verdict: the waits are small, so the scheduler is not the problem.
    None,
}

impl Cause {
    /// Its name, as in JSON.
    pub fn name(self) -> &'static str {
        ["unknown", "throttled", "interrupt", "self", "neighbour", "idle", "none"][self as usize]
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}

/// The waiting that one culprit accounts for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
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

impl Share {
    /// The culprit for people to read: `/batch (hog-0, hog-1)`.
    pub fn culprit(&self) -> Option<String> {
        // Kernel threads and much else are in the root cgroup, so it names nobody.
        let by = self.by.as_deref().filter(|&by| by != "/" || self.names.is_empty());
        let by = by.map(short_cgroup);
        let names = self
            .names
            .iter()
            .filter(|&name| Some(name) != by.as_ref())
            .cloned()
            .collect::<Vec<_>>()
            .join(", ");
        let culprit = match by {
            Some(by) if names.is_empty() => by,
            Some(by) => format!("{by} ({names})"),
            None => Some(names).filter(|names| !names.is_empty())?,
        };
        Some(printable(culprit))
    }
}

/// The main cause of a subject's waiting.
#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    /// The cause.
    pub cause: Cause,
    /// The main culprit, as in [`Share::by`]. `None` for a quota of uncertain owner.
    pub by: Option<String>,
    /// The cause's share of the waiting, from 0 to 1.
    pub share: f64,
    /// How sure it is.
    pub basis: Basis,
    /// The verdict in a sentence.
    pub summary: String,
    /// What it rests on.
    pub evidence: Vec<String>,
    /// What to try next.
    pub next: String,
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
pub struct QuotaFinding {
    /// The cgroup that has it.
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

/// Where threads' time went while they were alive and in the subject. The parts sum to the whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct TimeSplit {
    /// On a CPU.
    pub running_ns: u64,
    /// Waiting for one.
    pub waiting_ns: u64,
    /// Asleep: on a lock, a timer, a socket and the like.
    pub sleeping_ns: u64,
    /// In uninterruptible sleep, which is mostly disk or network storage.
    pub uninterruptible_ns: u64,
    /// Before the trace first shows them, hidden by a loss, or on a CPU that was not chosen.
    pub unknown_ns: u64,
}

impl TimeSplit {
    /// The parts with their names.
    pub fn parts(&self) -> [(&'static str, u64); 5] {
        [
            ("running", self.running_ns),
            ("waiting", self.waiting_ns),
            ("sleeping", self.sleeping_ns),
            ("uninterruptible", self.uninterruptible_ns),
            ("unknown", self.unknown_ns),
        ]
    }

    /// The sum of the parts.
    pub fn span_ns(&self) -> u64 {
        self.parts().iter().fold(0, |sum, (_, ns)| sum.saturating_add(*ns))
    }
}

impl std::iter::Sum for TimeSplit {
    fn sum<I: Iterator<Item = Self>>(splits: I) -> Self {
        splits.fold(Self::default(), |a, b| Self {
            running_ns: a.running_ns.saturating_add(b.running_ns),
            waiting_ns: a.waiting_ns.saturating_add(b.waiting_ns),
            sleeping_ns: a.sleeping_ns.saturating_add(b.sleeping_ns),
            uninterruptible_ns: a.uninterruptible_ns.saturating_add(b.uninterruptible_ns),
            unknown_ns: a.unknown_ns.saturating_add(b.unknown_ns),
        })
    }
}

/// Where one thread's time went.
#[derive(Clone, Debug, Serialize)]
pub struct ThreadTime {
    /// The thread.
    #[serde(flatten)]
    pub group: Group,
    /// Its time.
    #[serde(flatten)]
    pub time: TimeSplit,
}

/// Those of one name who woke the subject's threads.
#[derive(Clone, Debug, Serialize)]
pub struct Waker {
    /// Their name; `None` for an interrupt, such as a timer's or a device's.
    pub name: Option<String>,
    /// How many wakeups they made.
    pub wakeups: u64,
    /// The length of the sleeps that those ended.
    pub slept_ns: u64,
}

/// One long wait.
#[derive(Clone, Debug, Serialize)]
pub struct Stall {
    /// The thread, and the CPU on which the wait ended.
    #[serde(flatten)]
    pub group: Group,
    /// When it began.
    pub start_ns: u64,
    /// Its length.
    pub wait_ns: u64,
    /// Whether the thread was still waiting when the trace, or the chosen time, ended.
    pub is_open: bool,
    /// When the run that followed it ended, if the trace shows that.
    pub run_end_ns: Option<u64>,
    /// `wait_ns` by cause. Only for a named subject.
    pub causes: Vec<Share>,
}

/// A rise in waiting during the trace.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    /// When it began.
    pub at_ns: u64,
    /// When it ended, if that was before the subject's activity did.
    pub until_ns: Option<u64>,
    /// What rose.
    #[serde(flatten)]
    pub rise: Rise,
}

/// Waiting before and after, in nanoseconds a second, and the cause that grew most.
#[derive(Clone, Debug, Serialize)]
pub struct Rise {
    /// All waiting before.
    pub before_ns_per_s: u64,
    /// All waiting after.
    pub after_ns_per_s: u64,
    /// The cause that grew most, which need not be the largest. `None` if none grew.
    pub cause: Option<Cause>,
    /// Its culprit.
    pub by: Option<String>,
    /// Each cause, those that grew most first.
    pub causes: Vec<Growth>,
}

/// One cause before and after.
#[derive(Clone, Debug, Serialize)]
pub struct Growth {
    /// The cause.
    pub cause: Cause,
    /// Its culprit.
    pub by: Option<String>,
    /// Nanoseconds of waiting a second, before.
    pub before_ns_per_s: u64,
    /// The same after.
    pub after_ns_per_s: u64,
}

/// The same threads in a good recording, matched by cgroup and name.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// Why there is no comparison, if there is none.
    pub reason: Option<String>,
    /// How many threads matched.
    pub threads: u64,
    /// Their median wait.
    pub p50_ns: Option<u64>,
    /// Their 99th percentile.
    pub p99_ns: Option<u64>,
    /// What the good recording covers, and what it lost.
    pub coverage: Coverage,
    /// From the good recording to this one, each over the time that the threads were active.
    #[serde(flatten)]
    pub rise: Option<Rise>,
}
