//! What the tracker knows of one thread.

use std::sync::Arc;

use serde::Serialize;
use tracemill_model::until_nul;

use crate::sched::decode::event::{Prio, State};
use crate::sched::decode::tables::{Name, StackId, TaskId};

/// A thread's place in the tracker's list. Unlike a tid, it is not used twice, unless an endless
/// stream has it reclaimed seconds after its thread's end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ThreadId(pub u32);

impl ThreadId {
    /// The idle tasks of all CPUs. They never wait, and have no state.
    pub const IDLE: Self = Self(0);

    /// Its place.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// How far a thread has been woken since it was last switched in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Wake {
    #[default]
    None,
    /// A waker began while it still ran. Whether that came in time to stop its sleep is not
    /// recorded; if it runs again with no other wakeup, it was waiting from when it left.
    Early,
    /// A waker began at this time. That starts the wait unless the enqueue is recorded too.
    Begun(u64),
    /// It was put on a run queue at this time.
    Queued(u64),
}

/// Why a thread was waiting for a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitKind {
    /// It had been woken, or was new.
    Wakeup,
    /// It had lost its CPU though it could have run on.
    Preemption,
}

impl WaitKind {
    /// Its name, as in JSON.
    pub fn name(self) -> &'static str {
        ["wakeup", "preemption"][self as usize]
    }
}

#[derive(Clone, Debug, Default)]
pub struct Thread {
    pub tid: u32,
    /// The CPU that it runs on, is queued on, or last used.
    pub cpu: u32,
    pub state: State,
    /// When it entered `state`.
    pub since_ns: u64,
    /// When it was made, if that is in the trace.
    pub born_ns: Option<u64>,
    /// When a migration last named it.
    pub(super) moved_ns: u64,
    /// The id of its cgroup, or 0.
    pub cgroup: u64,
    /// As its latest switch or wakeup gave it.
    pub prio: Option<Prio>,
    /// Its call chain when it last went to sleep, for [`super::Observer::SHOWS_STACKS`].
    pub stack: Option<StackId>,
    /// Who began its latest wakeup: the idle task stands for an interrupt.
    pub(super) waker: Option<ThreadId>,
    pub(super) wake: Wake,
    /// Whether a switch went unrecorded on a CPU that it has since left in this wait.
    pub(super) is_in_doubt: bool,
    /// Whether it has been seen running, which is when events tell its process and cgroup.
    pub is_identified: bool,
    pub(super) process: Process,
    /// The latest task infos of it, without and with a place. The same again tell nothing new.
    pub(super) task_id: [Option<TaskId>; 2],
    pub(super) name: Option<Arc<Name>>,
    /// Counts what has been learnt of who it is.
    pub(super) revision: u32,
}

/// The process of a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Process {
    #[default]
    Unknown,
    Known(u32),
    /// Its id in the recorder's pid namespace, which is not that of the tracepoints.
    Local(u32),
}

impl Thread {
    pub(super) fn new(tid: u32) -> Self {
        Self { tid, ..Self::default() }
    }

    /// Its latest name, if an event has given one.
    pub(super) fn name(&self) -> Option<&[u8]> {
        self.name.as_deref().map(|name| until_nul(name))
    }

    /// Who has woken it since it last ran, if that is known. The idle task stands for an interrupt.
    pub fn waker(&self) -> Option<ThreadId> {
        self.waker.filter(|_| self.wake != Wake::None)
    }

    /// Whether it has been put on a run queue since it last ran, and that was recorded.
    #[inline(always)]
    pub fn was_enqueued(&self) -> bool {
        matches!(self.wake, Wake::Queued(_))
    }

    /// Whether it has been woken, and no enqueue or migration has told where to. A waker records
    /// only the CPU on which it last ran.
    pub fn is_on_former_cpu(&self) -> bool {
        matches!(self.wait(), Some((WaitKind::Wakeup, start_ns)) if self.moved_ns < start_ns)
            && !self.was_enqueued()
    }

    /// Whether it is new, and no enqueue or migration has told on which CPU it waits.
    pub fn is_unplaced_child(&self) -> bool {
        self.state == State::New && self.is_on_former_cpu()
    }

    /// When it ended, if it has.
    pub fn ended_ns(&self) -> Option<u64> {
        (self.state == State::Dead).then_some(self.since_ns)
    }

    /// Whether the trace has yet to show it on a CPU, or being made.
    pub(super) fn is_stranger(&self) -> bool {
        self.state == State::Unknown && self.since_ns == 0
    }

    /// Drops what it was thought to be doing.
    pub(super) fn forget(&mut self, now_ns: u64) {
        (self.state, self.since_ns, self.wake) = (State::Unknown, now_ns, Wake::None);
    }

    /// The kind and start of the wait that it is in, or would be in if it ran next.
    #[inline(always)]
    pub fn wait(&self) -> Option<(WaitKind, u64)> {
        match (self.state, self.wake) {
            (State::Runnable | State::Preempted, _) => Some((WaitKind::Preemption, self.since_ns)),
            (State::Running, _) | (_, Wake::None) => None,
            (_, Wake::Early) => Some((WaitKind::Wakeup, self.since_ns)),
            (_, Wake::Begun(time_ns) | Wake::Queued(time_ns)) => Some((WaitKind::Wakeup, time_ns)),
        }
    }

    /// Whether it is known to be waiting, which an early wakeup leaves open until it migrates.
    #[inline(always)]
    pub fn is_waiting(&self) -> bool {
        let is_sure = self.wake != Wake::Early || self.moved_ns > self.since_ns;
        matches!(self.wait(), Some((kind, _)) if kind == WaitKind::Preemption || is_sure)
    }
}
