//! What `explain` finds of a victim's sleeps.

use serde::Serialize;

use crate::sched::causes::blocked::class::BlockedOn;
use crate::sched::causes::blocked::roots::Root;
use crate::sched::stats::grouping::Group;

/// Some threads' sleep, divided into blocked, idle and undecided time. Each sum is `None` if the
/// trace cannot show waits.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Blocking {
    /// Their sleep in the middle of work, until something else was done.
    pub blocked_ns: Option<u64>,
    /// Their sleep until there was work, or by choice.
    pub idle_ns: Option<u64>,
    /// Their sleep that may be either.
    pub undecided_ns: Option<u64>,
    /// `blocked_ns` by what they slept on, the largest first.
    pub blocked: Vec<BlockedShare>,
    /// `blocked_ns` by the end of its chain of wakeups. The largest 100 come first, and the rest
    /// are merged, with no `via` or `frames`.
    pub roots: Vec<Root>,
    /// Where they were blocked for longest.
    pub stacks: Vec<StackTime>,
    /// The same for `undecided_ns`. With no stacks in the trace, these have only wakers.
    pub undecided_stacks: Vec<StackTime>,
    /// The longest stretches in which one was blocked.
    pub worst_blocked: Vec<BlockedStall>,
}

/// The time blocked on one kind of thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BlockedShare {
    /// That kind.
    pub on: BlockedOn,
    /// The time.
    pub ns: u64,
}

/// The time asleep in one stack.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StackTime {
    /// What it is blocked on, unless it is undecided.
    pub on: Option<BlockedOn>,
    /// The time.
    pub ns: u64,
    /// The stack.
    #[serde(flatten)]
    pub stack: Frames,
    /// The name of the thread that ended most of that time, if one did.
    pub waker: Option<String>,
}

/// A stack, with names.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Frames {
    /// The innermost first. One with no name is its binary and its offset, or its address.
    pub frames: Vec<String>,
    /// How many of them are the kernel's.
    pub kernel_frames: usize,
    /// The index of the first that is neither the kernel's nor the C library's.
    #[serde(skip)]
    pub(crate) own: usize,
}

/// One stretch in which a thread was blocked, but for short runs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BlockedStall {
    /// The thread.
    #[serde(flatten)]
    pub group: Group,
    /// When it began.
    pub start_ns: u64,
    /// When it ended.
    pub end_ns: u64,
    /// The time blocked in between.
    pub blocked_ns: u64,
    /// Whether the thread was still blocked when the trace, or the chosen time, ended.
    pub is_open: bool,
    /// What it was blocked on.
    pub on: BlockedOn,
    /// Where.
    #[serde(flatten)]
    pub stack: Frames,
    /// `blocked_ns` by chain of wakeups, the largest first.
    pub chains: Vec<Chain>,
}

/// The part of a stall that has one chain of wakeups.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Chain {
    /// The thread that it waited for, the one that this waited for, and so on to the last. Those that
    /// only waited for the same lock are left out.
    pub threads: Vec<Link>,
    /// What the last was doing, with the time.
    pub root: Root,
}

/// A thread in a chain of wakeups.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Link {
    /// The thread.
    #[serde(flatten)]
    pub group: Group,
    /// What it was blocked on, if that was the next thread.
    pub on: Option<BlockedOn>,
}
