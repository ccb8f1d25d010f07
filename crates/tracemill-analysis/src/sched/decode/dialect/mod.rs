//! From a producer's events to what they mean for the scheduler.

mod linux;
mod ltt;
mod rtems;

use std::ops::Range;
use std::sync::Arc;

use tracemill_model::dialect::{Dialect, PrevState, State, TaskStates};
use tracemill_model::{Event, EventType, Field, PayloadInt, Types, View};

/// The fields that name a thread.
#[derive(Debug)]
pub(crate) struct ThreadFields {
    pub tid: PayloadInt,
    name: Name,
    /// Its priority, and what to add to that to count as the kernel does.
    pub prio: Option<(PayloadInt, i16)>,
    /// Whether an id other than 0 is an idle thread's.
    pub is_idle: fn(u32) -> bool,
}

#[derive(Debug)]
enum Name {
    Absent,
    InPayload(Range<usize>),
    Elsewhere(Box<Field>),
}

impl ThreadFields {
    fn new(tid: PayloadInt, name: Option<&Field>) -> Self {
        let name = name.map_or(Name::Absent, |field| {
            field
                .as_payload_range()
                .map_or_else(|| Name::Elsewhere(Box::new(field.clone())), Name::InPayload)
        });
        Self { tid, name, prio: None, is_idle: |_| false }
    }

    /// Empty if there is no name.
    #[inline(always)]
    pub fn name_in_payload(&self) -> Option<Range<usize>> {
        match &self.name {
            Name::InPayload(range) => Some(range.clone()),
            Name::Absent => Some(0..0),
            Name::Elsewhere(_) => None,
        }
    }

    /// The name, with whatever follows its NUL; empty if the event has none.
    #[inline(always)]
    pub fn name<'a>(&self, event: &Event<'a>, payload: &'a [u8]) -> &'a [u8] {
        match &self.name {
            Name::InPayload(range) => payload.get(range.clone()).unwrap_or_default(),
            Name::Elsewhere(field) => field.bytes(event).unwrap_or_default(),
            Name::Absent => &[],
        }
    }
}

/// A thread or CPU number in `field`.
#[inline(always)]
pub(crate) fn id(field: PayloadInt, payload: &[u8]) -> Option<u32> {
    field.read(payload)?.try_into().ok()
}

/// Whether the kernel's `common_flags` say that an event is in a hard or soft interrupt, or an NMI.
#[inline(always)]
pub(crate) fn is_in_interrupt(flags: u8) -> bool {
    flags & 0x58 != 0
}

/// How far along its way to a CPU a woken thread is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The waker has begun. The thread may not even have left its CPU yet.
    Waking,
    /// It is on a run queue.
    Queued,
    /// It is on a run queue for the first time.
    QueuedNew,
}

/// The states in which a thread leaves its CPU, by the numbers that one producer uses.
#[derive(Clone, Debug)]
pub(crate) struct States {
    pub field: PayloadInt,
    /// Numbers that have been seen, each in the slot of its bit length. States are single bits,
    /// so they hardly ever share a slot.
    known: Box<[Option<(i64, PrevState)>; 64]>,
    table: Arc<dyn TaskStates>,
}

impl States {
    fn new(switch: &EventType) -> Option<Self> {
        let field = switch.field("prev_state")?.as_payload_int()?;
        Some(Self { field, known: Box::new([None; 64]), table: switch.task_states.clone()? })
    }

    pub fn read(&mut self, payload: &[u8]) -> Option<PrevState> {
        Some(self.get(self.field.read(payload)?))
    }

    #[inline(always)]
    pub fn get(&mut self, value: i64) -> PrevState {
        let slot = &mut self.known[((value as u64) << 1 | 1).ilog2() as usize];
        match *slot {
            Some((known, state)) if known == value => state,
            _ => slot.insert((value, self.table.get(value))).1,
        }
    }
}

/// What the events of one type mean.
#[derive(Debug)]
#[repr(u8)]
pub(crate) enum EventDecoder {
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
        next: PayloadInt,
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
        cpu: Option<PayloadInt>,
        succeeded: Option<PayloadInt>,
        /// The kernel's `common_flags`.
        flags: Option<PayloadInt>,
    },
    Migration {
        thread: ThreadFields,
        cpu: PayloadInt,
    },
    Fork {
        parent: PayloadInt,
        child: ThreadFields,
    },
    /// A thread runs a new program, and takes its process's id if it had another.
    Exec {
        old_tid: PayloadInt,
        tid: PayloadInt,
    },
    /// An interrupt begins. `name` makes a name for it from the first event with each `number`.
    InterruptEntry {
        number: Option<PayloadInt>,
        name: fn(&Event<'_>) -> String,
    },
    InterruptExit,
    /// A high-resolution timer fires.
    Timer {
        timer: PayloadInt,
        function: PayloadInt,
    },
    /// A quota stops a cgroup on a CPU, or lets it go on.
    Throttle {
        cgroup: PayloadInt,
        cpu: PayloadInt,
        is_throttled: bool,
    },
    /// A block device takes a request, or has finished one.
    Block {
        device: PayloadInt,
        sector: PayloadInt,
        is_done: bool,
    },
    /// The profiler samples the running thread.
    Sample,
    /// ftrace gives the kernel stack of the event before this one, which was of this thread.
    Stack(PayloadInt),
}

/// What a producer's traces cannot show.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// Why they have no waits.
    pub waits: &'static str,
    /// What makes it record interrupts.
    pub interrupts: &'static str,
    /// Whether a thread can be switched in on one CPU just before it is switched out on another.
    pub has_overlaps: bool,
    /// Whether it records no renaming, so that an id with another name is another thread.
    pub has_fixed_names: bool,
}

/// How to read the events of one type.
#[derive(Debug)]
pub(crate) struct Rule {
    pub decoder: EventDecoder,
    /// The running thread, by the same numbering as the other fields.
    pub running: Option<PayloadInt>,
    pub limits: Option<Limits>,
}

impl Rule {
    /// The rule for `event_type`, one of `types`, if a dialect knows it.
    pub fn new(event_type: &EventType, types: &Types, view: &View) -> Option<Self> {
        let (decoder, running, limits) = match event_type.dialect? {
            Dialect::Rtems => {
                let decoder = rtems::decoder(event_type).unwrap_or(EventDecoder::Nothing);
                (decoder, rtems::running(event_type), Some(rtems::LIMITS))
            }
            _ if event_type.untimed => return None,
            Dialect::Linux | Dialect::Lttng => {
                let (decoder, running) = linux::decoder(event_type, types, view)?;
                (decoder, running, None)
            }
            Dialect::Ltt => (ltt::decoder(event_type, types)?, None, None),
        };
        Some(Self { decoder, running, limits })
    }

    /// The rule for `event_type` if its events are of use only for their stacks.
    pub fn of_stacks(event_type: &EventType, view: &View) -> Option<Self> {
        let decoder = linux::stack_decoder(event_type).filter(|_| *view == View::Machine)?;
        Some(Self { decoder, running: None, limits: None })
    }
}

/// Whether it is the event of `perf record --off-cpu`.
pub(crate) fn is_off_cpu_sample(event_type: &EventType) -> bool {
    event_type.name.starts_with("offcpu-time")
}

/// Whether any of `types` tells of new threads.
pub(crate) fn shows_births(types: &Types) -> bool {
    types.iter().filter_map(|of| Rule::new(of, types, &View::Machine)).any(|rule| {
        matches!(
            rule.decoder,
            EventDecoder::Fork { .. } | EventDecoder::Wakeup { stage: Stage::QueuedNew, .. }
        )
    })
}
