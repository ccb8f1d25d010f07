//! What an event means for the scheduler. It is small, since each one passes between cores.

use std::num::NonZeroU8;

pub use tracemill_model::dialect::{PrevState, State};

use super::dialect::Stage;
use super::tables::{StackId, TaskId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SchedEvent {
    pub kind: EventKind,
    /// The thread that was running, if that may be news. In a wakeup it is the waker.
    pub running: Option<TaskId>,
    /// The call chain of a sleep, a waker or a sample, if there is one and stacks are wanted.
    pub stack: Option<StackId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EventKind {
    /// Nothing has changed.
    Nothing,
    /// A CPU passes from one thread to another. A thread that has exited may have no id left.
    Switch {
        prev: Option<TaskId>,
        state: PrevState,
        next: TaskId,
        /// Those of `prev` and `next`.
        prios: [Option<Prio>; 2],
    },
    /// A recorded thread gets a CPU, and who had it is not recorded.
    SwitchIn(TaskId),
    /// A recorded thread leaves its CPU, and who gets it is not recorded.
    SwitchOut(TaskId, PrevState, Option<Prio>),
    Wakeup {
        stage: Stage,
        /// Whether an interrupt does the waking, and not the thread that it interrupts.
        is_in_interrupt: bool,
        thread: TaskId,
        prio: Option<Prio>,
        cpu: Option<u16>,
    },
    Migration {
        thread: TaskId,
        cpu: u16,
    },
    Fork {
        parent_tid: u32,
        child: TaskId,
    },
    Exec {
        old_tid: u32,
        tid: u32,
    },
    /// By the index of its source in the tables.
    InterruptEntry(u32),
    InterruptExit,
    /// By the index of the timer in the tables.
    Timer(u32),
    /// A quota stops a cgroup on `cpu`, or lets it go on. Its id is in halves, which take no padding.
    Throttle {
        cgroup: [u32; 2],
        cpu: u16,
        is_throttled: bool,
    },
    /// A block device takes a request, or has finished one. The low bits of its sector name it.
    Block {
        device: u32,
        sector: u32,
        is_done: bool,
    },
    /// The profiler samples the running thread.
    Sample,
    /// The event before this one on its CPU, which was of the thread with this id, has a stack.
    Stack(TaskId),
}

impl EventKind {
    #[inline(always)]
    pub fn is_switch(self) -> bool {
        matches!(self, Self::Switch { .. } | Self::SwitchIn(_) | Self::SwitchOut(..))
    }
}

/// A priority as the kernel counts it, where the lower runs first: -1 for a deadline thread, 0 to
/// 99 for a real-time one, and otherwise 120 plus its nice value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prio(NonZeroU8);

impl Prio {
    #[inline(always)]
    pub fn new(prio: i32) -> Option<Self> {
        NonZeroU8::new(if (-1..140).contains(&prio) { (prio + 2) as u8 } else { 0 }).map(Self)
    }
}

/// A priority as far as it decides who runs: all threads that are not real-time have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RtPrio(pub u8);

impl RtPrio {
    pub const DEADLINE: Self = Self(1);
    /// That of SCHED_FIFO 99, and of the kernel's stopper threads.
    pub const TOP: Self = Self(2);
    pub const FAIR: Self = Self(102);

    #[inline(always)]
    pub fn of(prio: Option<Prio>) -> Self {
        Self(prio.map_or(Self::FAIR.0, |prio| prio.0.get().min(Self::FAIR.0)))
    }

    #[inline(always)]
    pub fn is_realtime(self) -> bool {
        self < Self::FAIR
    }
}

impl Default for RtPrio {
    fn default() -> Self {
        Self::FAIR
    }
}

impl From<Prio> for i16 {
    fn from(prio: Prio) -> Self {
        Self::from(prio.0.get()) - 2
    }
}

/// A bound on CPU numbers, so that a damaged one cannot size a table. Linux allows 8,192.
pub(crate) const MAX_CPUS: u32 = 1 << 16;
