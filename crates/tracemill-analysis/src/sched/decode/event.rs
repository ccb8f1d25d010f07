//! What an event means for the scheduler, in a form that fits a digest.

use tracemill_model::Digest;

pub use tracemill_model::dialect::{PrevState, State};

use super::dialect::Stage;
use super::tables::TaskId;

/// A word that stands for nothing.
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SchedEvent {
    /// Nothing has changed.
    Nothing,
    /// A CPU passes from one thread to another. A thread that has exited may have no id left.
    Switch {
        prev: Option<TaskId>,
        state: PrevState,
        next: TaskId,
    },
    /// A recorded thread gets a CPU, and who had it is not recorded.
    SwitchIn(TaskId),
    /// A recorded thread leaves its CPU, and who gets it is not recorded.
    SwitchOut(TaskId, PrevState),
    Wakeup {
        stage: Stage,
        /// Whether an interrupt does the waking, and not the thread that it interrupts.
        is_in_interrupt: bool,
        thread: TaskId,
        cpu: Option<u32>,
    },
    Migration {
        thread: TaskId,
        cpu: u32,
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
}

const STAGES: [Stage; 3] = [Stage::Waking, Stage::Queued, Stage::QueuedNew];

impl SchedEvent {
    /// The digest of this action, and of who was running if that is to be told.
    #[inline(always)]
    pub fn pack(self, running: Option<TaskId>) -> Digest {
        let detail =
            |prev_state: PrevState| prev_state.state as u16 | u16::from(prev_state.letter) << 4;
        let (kind, detail, first, second): (u16, u16, _, _) = match self {
            Self::Nothing => (0, 0, 0, 0),
            Self::Switch { prev, state, next } => {
                (1, detail(state), prev.map_or(NONE, |prev| prev.0), next.0)
            }
            Self::SwitchIn(thread) => (2, 0, thread.0, 0),
            Self::SwitchOut(thread, state) => (3, detail(state), thread.0, 0),
            Self::Wakeup { stage, is_in_interrupt, thread, cpu } => {
                (4, stage as u16 | u16::from(is_in_interrupt) << 2, thread.0, cpu.unwrap_or(NONE))
            }
            Self::Migration { thread, cpu } => (5, 0, thread.0, cpu),
            Self::Fork { parent_tid, child } => (6, 0, parent_tid, child.0),
            Self::Exec { old_tid, tid } => (7, 0, old_tid, tid),
            Self::InterruptEntry(source) => (8, 0, source, 0),
            Self::InterruptExit => (9, 0, 0, 0),
            Self::Timer(timer) => (10, 0, timer, 0),
        };
        let running = running.map_or(NONE, |running| running.0);
        Digest::new(kind | detail << 4, [first, second, running])
    }

    #[inline(always)]
    pub fn unpack(digest: Digest) -> (Self, Option<TaskId>) {
        let (tag, [first, second, running]) = digest.parts();
        let (kind, detail) = (tag % 16, tag >> 4);
        let (state, some) = (
            || PrevState {
                state: State::ALL[usize::from(detail) % 8],
                letter: (detail >> 4) as u8,
            },
            |word| (word != NONE).then_some(word),
        );
        let sched_event = match kind {
            1 => {
                Self::Switch { prev: some(first).map(TaskId), state: state(), next: TaskId(second) }
            }
            2 => Self::SwitchIn(TaskId(first)),
            3 => Self::SwitchOut(TaskId(first), state()),
            4 => Self::Wakeup {
                stage: STAGES[usize::from(detail) % 4],
                is_in_interrupt: detail & 4 != 0,
                thread: TaskId(first),
                cpu: some(second),
            },
            5 => Self::Migration { thread: TaskId(first), cpu: second },
            6 => Self::Fork { parent_tid: first, child: TaskId(second) },
            7 => Self::Exec { old_tid: first, tid: second },
            8 => Self::InterruptEntry(first),
            9 => Self::InterruptExit,
            10 => Self::Timer(first),
            _ => Self::Nothing,
        };
        (sched_event, some(running).map(TaskId))
    }

    #[inline(always)]
    pub fn is_switch(self) -> bool {
        matches!(self, Self::Switch { .. } | Self::SwitchIn(_) | Self::SwitchOut(..))
    }
}

/// A bound on CPU numbers, so that a damaged one cannot size a table. Linux allows 8,192.
pub(crate) const MAX_CPUS: u32 = 1 << 16;
