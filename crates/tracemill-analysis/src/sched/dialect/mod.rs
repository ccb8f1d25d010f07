//! From a producer's events to what they mean for the scheduler.

mod linux;

use tracemill_model::{Event, EventType, Field, Types, View};

use super::tracker::State;

/// A thread as an event names it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Named<'a> {
    pub tid: u32,
    /// Its name up to a NUL, if the event has that.
    pub name: Option<&'a [u8]>,
}

/// The fields that name a thread.
#[derive(Debug)]
pub(super) struct ThreadFields {
    tid: Field,
    name: Option<Field>,
}

impl ThreadFields {
    #[inline(always)]
    pub fn read<'a>(&self, event: &Event<'a>) -> Option<Named<'a>> {
        let tid = id(&self.tid, event)?;
        Some(Named { tid, name: self.name.as_ref().and_then(|name| name.bytes(event)) })
    }
}

/// A thread or CPU number in `field`.
#[inline(always)]
pub(super) fn id(field: &Field, event: &Event<'_>) -> Option<u32> {
    field.int(event)?.try_into().ok()
}

/// How far along its way to a CPU a woken thread is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// The waker has begun. The thread may not even have left its CPU yet.
    Waking,
    /// It is on a run queue.
    Queued,
    /// It is on a run queue for the first time.
    QueuedNew,
}

/// The states in which a thread leaves its CPU, by the numbers that one producer uses.
#[derive(Debug)]
pub(super) struct States {
    field: Field,
    /// Real traces have a handful, so a list is quicker than a map.
    known: Vec<(i64, State)>,
    classify: fn(&EventType, i64) -> State,
}

impl States {
    const MOST_KNOWN: usize = 64;

    #[inline(always)]
    pub fn read(&mut self, event: &Event<'_>) -> Option<State> {
        let value = self.field.int(event)?;
        let known = self.known.iter().find(|&&(known, _)| known == value);
        Some(known.map(|&(_, state)| state).unwrap_or_else(|| self.learn(event, value)))
    }

    #[cold]
    fn learn(&mut self, event: &Event<'_>, value: i64) -> State {
        let state = (self.classify)(event.event_type(), value);
        self.known.truncate(Self::MOST_KNOWN);
        self.known.push((value, state));
        state
    }
}

/// What the events of one type mean.
#[derive(Debug)]
pub(super) enum Meaning {
    /// Nothing, beyond who is running.
    Nothing,
    /// A CPU passes from one thread to another.
    Switch {
        prev: ThreadFields,
        states: States,
        next: ThreadFields,
    },
    /// The running thread leaves its CPU in this state, for the thread in this field.
    Handover {
        state: State,
        next: Field,
    },
    /// A recorded thread leaves its CPU; who comes next is not recorded.
    Departure {
        prev: ThreadFields,
        states: States,
    },
    /// The thread that the event belongs to gets a CPU.
    SwitchIn,
    /// The thread that the event belongs to leaves its CPU in this state.
    SwitchOut(State),
    Wakeup {
        stage: Stage,
        thread: ThreadFields,
        cpu: Option<Field>,
        succeeded: Option<Field>,
    },
    Migration {
        thread: ThreadFields,
        cpu: Field,
    },
    Fork {
        parent: Field,
        child: ThreadFields,
    },
    /// A thread runs a new program, and takes its process's id if it had another.
    Exec {
        old_tid: Field,
        tid: Field,
    },
    /// An interrupt begins. `name` makes a name for it from the first event with each `number`.
    InterruptEntry {
        number: Option<Field>,
        name: fn(&Event<'_>) -> String,
    },
    InterruptExit,
    /// A high-resolution timer fires.
    Timer {
        timer: Field,
        function: Field,
    },
}

/// How to read the events of one type.
#[derive(Debug)]
pub(super) struct Rule {
    pub meaning: Meaning,
    /// The running thread, by the same numbering as the other fields.
    pub running: Option<Field>,
}

impl Rule {
    /// The rule for `event_type`, one of `types`, if a dialect knows it.
    pub fn new(event_type: &EventType, types: &Types, view: &View) -> Option<Self> {
        linux::rule(event_type, types, view).filter(|_| !event_type.untimed)
    }
}
