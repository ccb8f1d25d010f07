//! A verdict as data. Cgroups are paths, and shares are of the victim's waiting, from 0 to 1.

use tracemill_model::{CpuSet, Policy, Quota, Resource};

use super::blocking::StackTime;
use crate::sched::causes::blocked::class::BlockedOn;
use crate::sched::causes::blocked::roots::Root;
use crate::sched::causes::cause::Share;
use crate::sched::causes::quota::{Ambiguity, Basis, QuotaBlindSpot, QuotaFinding};
use crate::sched::state::absence::Remedy;

pub(crate) struct Finding<'a> {
    pub subject: &'a str,
    pub conclusion: Conclusion<'a>,
    pub basis: Basis,
    /// Whether it rests on preemptions alone.
    pub is_partial: bool,
    pub evidence: Vec<Evidence<'a>>,
    /// Steps of which any one would help, the most useful first.
    pub advice: Vec<Advice<'a>>,
    /// A step against a second cause, with the share that it would save if that can be told.
    pub then: Option<(Advice<'a>, Option<f64>)>,
}

pub(crate) enum Conclusion<'a> {
    Cause(MainCause<'a>),
    Blocked(MainBlock<'a>),
    /// The waits are small. Its time went mostly to this, if it was seen to do anything.
    Harmless(Option<(Activity, f64)>),
    /// The waits for the chosen CPUs are small.
    HarmlessHere,
    /// The waits after preemptions are small, and the others are not known.
    HarmlessPreemptions,
}

/// Some of a victim's time.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub ns: u64,
    pub share: f64,
    /// Of all its threads' time.
    pub share_of_time: f64,
}

pub(crate) struct MainCause<'a> {
    /// Its largest culprit.
    pub top: &'a Share,
    /// The time of that culprit, and of the cause as a whole.
    pub culprits_part: Size,
    pub whole: Size,
    pub culprits: Culprits,
    /// For a quota: whose it is.
    pub owner: Owner<'a>,
    pub hides_interrupts: bool,
    pub is_deadline: bool,
}

/// What a victim is blocked on most.
pub(crate) struct MainBlock<'a> {
    pub on: BlockedOn,
    pub root: &'a Root,
    /// All its blocked time, that on `on`, and that with this cause and culprit. The shares are of its
    /// blocked time and its waiting together.
    pub whole: Size,
    pub class_part: Size,
    pub roots_part: Size,
}

/// The cgroup that has a quota.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner<'a> {
    /// The culprit, in which every thread that waited is.
    Own,
    /// The culprit, which is another.
    Other,
    /// The culprit, or this one above it.
    OrAncestor(&'a str),
    /// The trace has no cgroups.
    Unknown,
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
pub(crate) struct Held<'a>(pub &'a Share, pub f64);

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
    /// The last quota's `cpu.max.burst`.
    Burst(u64),
    /// Another cgroup under the first quota, with its share of the CPU time that was used there.
    QuotaUser(&'a str, f64),
    /// With the share that it caused, if that is much less.
    Held(Held<'a>, Option<f64>),
    NotThrottled,
    NoQuota,
    /// This many quota timers fired, and its waits do not end with them.
    NoRefills(usize),
    NoPattern,
    SchedExt(&'a str),
    /// A thread that held the CPU, and its priority as the kernel counts it.
    Realtime(&'a [u8], i16),
    /// The victim's own priority, and the limit on real-time threads if that is recorded.
    OwnRealtime(i16, Option<Quota>),
    /// This and the next begin with a thread of the victim, as [`Evidence::Pinned`] does.
    Policy(Option<&'a [u8]>, Policy),
    /// Its nice value, and a neighbour with its own.
    Nice(Option<&'a [u8]>, i16, &'a [u8], i16),
    /// The victim's cgroup and a neighbour's, each with its weight.
    Weights([(&'a str, u32); 2]),
    IdleCgroup(&'a str),
    /// A thread, unless all have one name; its CPUs; and the cgroup whose cpuset those are.
    Pinned(Option<&'a [u8]>, &'a CpuSet, Option<&'a str>),
    /// With the CPUs for which it waited, if they are only some.
    IdleElsewhere(f64, Option<CpuSet>),
    Steal(u32, f64),
    /// The time for which some thread of this cgroup was stalled on a resource.
    Pressure(&'a str, Resource, u64),
    /// A cgroup's `memory.high`, or else its `memory.max`.
    MemoryLimit(&'a str, &'static str, u64),
    /// A cgroup, its limits on its first device, and that one's name.
    IoLimit(&'a str, &'a tracemill_model::IoLimit, Option<&'a str>),
    /// The stacks of what it was blocked on most, the longest first.
    Stacks(Vec<&'a StackTime>),
    Gil,
    /// Where the last thread of the chain ran or slept.
    RootsCode(&'a Root),
    /// Another root, with its share of that class's time.
    Root(&'a Root, f64),
    /// The device was idle, in a trace without the cgroups' settings.
    IdleDevice,
    /// Blocked time beside a larger cause, with its main class.
    AlsoBlocked(u64, BlockedOn, Option<&'a Root>),
    Undecided(Undecided<'a>),
    NoStacks,
    /// Its waiting, which is not small, beside a larger blocked time.
    AlsoWaited(u64, &'a Share),
    Unknown(f64, UnknownCpu),
    AlwaysRunnable,
    SmallWaits(SmallWaits),
    NoWakeups(Remedy),
}

/// Sleep that may be blocked time, and where most of it is.
#[derive(Clone, Copy)]
pub(crate) struct Undecided<'a>(pub u64, pub Option<&'a StackTime>);

/// Why some waiting has no cause.
#[derive(Clone, Copy)]
pub(crate) enum UnknownCpu {
    /// No event says on which CPU the thread was queued.
    Unplaced,
    /// None says what that CPU was running.
    Unshown,
}

pub(crate) enum Advice<'a> {
    RaiseQuota(Owner<'a>, &'a str, Option<&'a QuotaFinding>),
    LimitNeighbour(Vec<Target<'a>>),
    MoveRealtime(Vec<Target<'a>>),
    SpreadLoad,
    RaiseWeight(&'a str),
    /// The same where the trace does not show its cgroup, with whether it may be SCHED_IDLE.
    RaiseUnknownWeight(&'a str, bool),
    RaisePriority(&'a str),
    LowerNice(Target<'a>, i16),
    ChangePolicy(Target<'a>),
    ClearCpuIdle(&'a str),
    /// With the cgroup whose cpuset confines it, if one does.
    WidenAffinity(Option<&'a str>),
    AddCpus,
    RaiseRtLimit {
        is_deadline: bool,
    },
    SteerInterrupts,
    AddMemory,
    ReduceCompaction,
    ProfileKernel,
    MoveRecorder,
    RecordInterrupts(Remedy),
    ReduceSteal,
    LimitIdleStates {
        knows_steal: bool,
    },
    RaiseMemoryLimit(&'a str),
    RaiseIoLimit(&'a str),
    /// With the root that holds the lock, if that is known.
    ShortenCriticalSection(Option<&'a Root>),
    /// With the root that holds Python's GIL.
    ShareGil(&'a Root),
    LookAtUndecided(Undecided<'a>),
    ProfileWaker(&'a Root),
    /// With the root that slept, if that is known.
    LookAtWaker(Option<&'a Root>),
    CheckDevice(BlockedOn, Option<&'a str>),
    StopFreezing(&'a Root),
    RecordStacks,
    LookAt(Activity),
    LookAtAllCpus,
    LookAtLongerTime,
    RecordWakeups(Remedy),
}

/// What to act on.
pub(crate) enum Target<'a> {
    Thread(&'a [u8]),
    /// A process whose threads have several names, by the name of the first.
    Process(&'a str),
    /// A cgroup or a process, as in [`Share::by`], or the victim's subject.
    Group(&'a str),
}

pub(crate) enum NoVerdict<'a> {
    NoWaits(&'a str),
    Damaged(Remedy),
    HiddenWaits(u64, Remedy),
    /// Only this share of the time is covered.
    Uncovered(f64, Remedy),
    UnknownCpu(f64, UnknownCpu, Remedy),
    /// What seems to be the cause is far smaller than the sleep that may be blocked time.
    Undecided(Held<'a>, u64, Undecided<'a>),
    /// What seems to be the cause may be throttling.
    Quota(Held<'a>, QuotaDoubt),
}

/// Why a trace cannot tell a quota from contention.
#[derive(Clone, Copy, Debug)]
pub(crate) enum QuotaDoubt {
    /// Why the pattern of the stalls does not tell, what the trace lacks, and its tool's remedy.
    Blind(Ambiguity, QuotaBlindSpot, Remedy),
    EndsMidWait,
    FewRefills(Remedy),
    /// Some cgroup has a quota, and the waits were for an idle CPU.
    LooksIdle(Remedy),
    /// The stalls look like throttling, and no quota fits them.
    Unfitted,
}
