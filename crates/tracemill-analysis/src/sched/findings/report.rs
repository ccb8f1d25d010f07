//! What `explain` finds.

use serde::Serialize;

use super::advice_code::AdviceCode;
use super::blocking::Blocking;
use super::finding::SmallWaits;
use crate::sched::causes::blocked::class::BlockedOn;
use crate::sched::causes::blocked::roots::Root;
use crate::sched::causes::cause::{Cause, Share};
use crate::sched::causes::quota::{Basis, QuotaFinding};
use crate::sched::state::coverage::Coverage;
use crate::sched::stats::grouping::Group;
use crate::sched::timeline::builder::TimeSplit;

/// Some threads, their waits for a CPU, and the causes of those. Times are summed over threads.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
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
    /// With no verdict: the causes between which the trace cannot choose, if that is why.
    pub candidates: Vec<Candidate>,
    /// Their time waiting for a CPU, waits that the trace cuts off included. `None` if the trace
    /// cannot show it.
    pub wait_ns: Option<u64>,
    /// In a trace with no wakeups, the part of that which follows preemptions. It then stands for
    /// `wait_ns` in all that is said of causes.
    pub preemption_wait_ns: Option<u64>,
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
    /// What their sleep was.
    #[serde(flatten)]
    pub blocking: Blocking,
    /// The same for each of them, those that lost most time first.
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

impl Victim {
    /// The waiting that its causes sum to.
    pub fn explained_ns(&self) -> Option<u64> {
        self.wait_ns.or(self.preemption_wait_ns)
    }
}

/// A cause that the trace leaves open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Candidate {
    /// The cause.
    pub cause: Cause,
    /// Its culprit, as in [`Share::by`], if that is known.
    pub by: Option<String>,
}

/// The main cause of a subject's waiting.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The cause.
    pub cause: Cause,
    /// The main culprit, as in [`Share::by`]. `None` for a quota of uncertain or unknown owner.
    pub by: Option<String>,
    /// For [`Cause::Blocked`]: what it is blocked on for longest.
    pub on: Option<BlockedOn>,
    /// And the main root of that time.
    pub root: Option<Root>,
    /// The cause's share of the waiting, from 0 to 1. For [`Cause::Blocked`], its share of the
    /// waiting and the blocked time together.
    pub share: f64,
    /// The same for the main culprit alone.
    pub by_share: f64,
    /// The cause's share of all the threads' time.
    pub time_share: f64,
    /// Whether it rests on preemptions alone, since the trace has no wakeups.
    pub partial: bool,
    /// How sure it is.
    pub basis: Basis,
    /// The verdict in a sentence.
    pub summary: String,
    /// What it rests on.
    pub evidence: Vec<String>,
    /// What to try next.
    pub next: String,
    /// The same as codes, the most useful first.
    pub advice: Vec<AdviceCode>,
    #[serde(skip)]
    pub(crate) small_waits: Option<SmallWaits>,
}

/// Where one thread's time went.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ThreadTime {
    /// The thread.
    #[serde(flatten)]
    pub group: Group,
    /// Its time.
    #[serde(flatten)]
    pub time: TimeSplit,
    /// The part of its sleep in which it was blocked.
    pub blocked_ns: u64,
    /// That in which it was idle.
    pub idle_ns: u64,
    /// That in which it may have been either.
    pub undecided_ns: u64,
}

/// Those of one name who woke the subject's threads.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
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
#[non_exhaustive]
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
#[non_exhaustive]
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
#[non_exhaustive]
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
#[non_exhaustive]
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
#[non_exhaustive]
pub struct Comparison {
    /// Why there is no comparison, if there is none.
    pub reason: Option<String>,
    /// How many threads matched.
    pub threads: u64,
    /// Their median wait.
    pub p50_ns: Option<u64>,
    /// Their 99th percentile.
    pub p99_ns: Option<u64>,
    /// Their blocked time in each second of the good recording, if both have stacks or neither has.
    pub blocked_before_ns_per_s: Option<u64>,
    /// The same in this one.
    pub blocked_after_ns_per_s: Option<u64>,
    /// What the good recording covers, and what it lost.
    pub coverage: Coverage,
    /// From the good recording to this one, each over the time that the threads were active.
    #[serde(flatten)]
    pub rise: Option<Rise>,
}
