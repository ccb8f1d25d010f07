//! A verdict as data. Cgroups are paths, and shares are of the victim's waiting, from 0 to 1.

use super::doubt::QuotaDoubt;
use crate::sched::causes::cause::{Cause, Share};
use crate::sched::causes::quota::{Basis, QuotaFinding};
use crate::sched::state::absence::Remedy;

pub(crate) struct Finding<'a> {
    pub subject: &'a str,
    pub conclusion: Conclusion<'a>,
    pub basis: Basis,
    pub evidence: Vec<Evidence<'a>>,
    /// The most useful first.
    pub advice: Vec<Advice<'a>>,
}

pub(crate) enum Conclusion<'a> {
    Cause(MainCause<'a>),
    /// The waits are small. Its time went mostly to this, if it was seen to do anything.
    Harmless(Option<(Activity, f64)>),
    /// The waits for the chosen CPUs are small.
    HarmlessHere,
}

pub(crate) struct MainCause<'a> {
    /// Its largest culprit.
    pub top: &'a Share,
    pub share: f64,
    pub culprits: Culprits,
    /// For a quota: the cgroup above the culprit that may have it instead.
    pub or_ancestor: Option<&'a str>,
    /// Whether every thread that waited is in the culprit's own cgroup.
    pub is_own_cgroup: bool,
    pub hides_interrupts: bool,
}

/// How many culprits share a cause.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Culprits {
    One,
    Several,
    /// Even the largest has only a small part.
    Many,
}

/// What threads do when they are not waiting for a CPU.
#[derive(Clone, Copy)]
pub(crate) enum Activity {
    Sleeping,
    Running,
    Uninterruptible,
}

/// Who held the CPU during the waits, and for what share of them.
#[derive(Clone, Copy)]
pub(crate) struct Holder<'a>(pub &'a Share, pub f64);

/// Waits that are too small to matter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SmallWaits {
    pub ns: u64,
    pub longest_ns: u64,
    /// Of all the threads' time.
    pub share_of_time: f64,
}

pub(crate) enum Evidence<'a> {
    Quota(&'a QuotaFinding),
    /// The time that the last quota's `cpu.stat` counts as throttled.
    CpuStat(u64),
    /// With the share that it caused, if that is much less.
    Held(Holder<'a>, Option<f64>),
    NotThrottled,
    NoQuota,
    /// This many quota timers fired, and its waits do not end with them.
    NoRefills(usize),
    IdleElsewhere(f64),
    AlwaysRunnable,
    SmallWaits(SmallWaits),
}

pub(crate) enum Advice<'a> {
    RaiseQuota(Target<'a>, Option<&'a QuotaFinding>),
    /// The quota is this cgroup's, or that of one below it.
    FindQuota(&'a str),
    LimitNeighbour(Target<'a>, Favour<'a>),
    SpreadLoad(Favour<'a>),
    RecordInterrupts(Remedy),
    /// What helps against a cause, whoever its culprit is.
    Against(Cause),
    /// The share that removing a second cause would save.
    Also(Cause, Target<'a>, f64),
    LookAt(Activity),
    LookAtAllCpus,
    LookAtLongerTime,
}

/// What to act on.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Threads(&'a [String]),
    /// A cgroup, a process or an interrupt, as in [`Share::by`].
    Culprit(&'a str),
}

/// How to give the victim more of a contended CPU.
#[derive(Clone, Copy)]
pub(crate) enum Favour<'a> {
    Weight { cgroup: &'a str },
    Nice { subject: &'a str },
}

pub(crate) enum NoVerdict<'a> {
    NoWaits(&'a str),
    Damaged(Remedy),
    HiddenWaits(u64, Remedy),
    /// Only this share of the time is covered.
    Uncovered(f64, Remedy),
    UnknownCpu(f64, Remedy),
    /// What seems to be `cause` may be throttling.
    Quota {
        holder: Option<Holder<'a>>,
        cause: Cause,
        doubt: QuotaDoubt,
    },
}
