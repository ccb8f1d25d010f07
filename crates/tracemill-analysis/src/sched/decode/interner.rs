//! Gives each distinct description of a thread, interrupt, timer or stack its place in the tables.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use tracemill_model::{Event, Value};

use super::dialect::Stage;
use super::event::{EventKind, State};
use super::tables::{
    FutexWait, Name, Place, SharedTables, Stack, StackId, TaskId, TaskInfo, Timer, padded,
};

/// All the decoders of one trace have the same interner.
#[derive(Clone)]
pub(crate) struct SharedInterner(Arc<Mutex<Interner>>);

#[derive(Default)]
pub(crate) struct Interner {
    tables: SharedTables,
    /// How often it has forgotten its tasks.
    pub generation: u64,
    /// No event that has been decoded in a batch is newer.
    pub newest_ns: u64,
    /// Each name has a number, which keeps the keys of the tasks small.
    names: FxHashMap<Name, (u32, Arc<Name>)>,
    /// By tid, name, cgroup and ids.
    tasks: FxHashMap<(u32, u32, u64, [u32; 2]), TaskId>,
    /// By the index of the event's type, and the interrupt's number.
    interrupts: FxHashMap<(usize, i64), u32>,
    timers: FxHashMap<Timer, u32>,
    /// By their addresses, and then a word for the rest.
    stacks: FxHashMap<Box<[u64]>, StackId>,
    /// How many words those keys have, with an allowance for each.
    stack_words: usize,
    key: Vec<u64>,
}

/// Beyond this many words, new stacks keep only their kernel frames; beyond twice as many, none.
const MAX_STACK_WORDS: usize = 1 << 20;
/// Of a CPU sample, this many frames in user space are kept.
const SAMPLED_FRAMES: usize = 4;

/// Why a call chain was recorded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StackOf {
    Sleep,
    Waker,
    Sample,
    /// It is an event of its own, which may follow any other.
    Ftrace,
}

impl StackOf {
    /// Why the chain of an event of this kind is of use, if it is.
    #[inline(always)]
    pub fn new(kind: &EventKind) -> Option<Self> {
        match *kind {
            EventKind::Switch { state, .. } | EventKind::SwitchOut(_, state, _) => {
                matches!(state.state, State::Sleeping | State::Uninterruptible)
                    .then_some(Self::Sleep)
            }
            EventKind::Wakeup { stage: Stage::Waking, .. } => Some(Self::Waker),
            EventKind::Sample => Some(Self::Sample),
            EventKind::Stack(_) => Some(Self::Ftrace),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn futex(self, event: &Event<'_>) -> FutexWait {
        FutexWait::new((self == Self::Sleep).then(|| event.syscall_args()).flatten())
    }
}

/// Whether a batch is decoded in its turn. Interrupts, timers and stacks are added only then, since
/// their numbers, and the name that an interrupt is first seen with, can show in a result.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Turn {
    #[default]
    InOrder,
    Ahead,
    /// It is ahead, and has something to add.
    TooEarly,
}

impl Turn {
    fn add<T>(&mut self, add: impl FnOnce() -> T) -> Option<T> {
        if *self != Self::InOrder {
            *self = Self::TooEarly;
        }
        (*self == Self::InOrder).then(add)
    }
}

impl SharedInterner {
    pub fn new(tables: SharedTables) -> Self {
        Self(Arc::new(Mutex::new(Interner { tables, ..Interner::default() })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Interner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Interner {
    /// From the next batch on, no event refers to a task info that was added before.
    pub fn forget_tasks(&mut self) {
        self.names.clear();
        self.tasks.clear();
        self.generation += 1;
    }

    pub fn task(&mut self, tid: u32, name: &[u8], running: Option<&Event<'_>>) -> TaskId {
        // The idle tasks are all one.
        let (name, running) = if tid == 0 { (&[][..], None) } else { (name, running) };
        let (name, count) = (padded(name), self.names.len() as u32);
        let name = (name[0] != 0)
            .then(|| &*self.names.entry(name).or_insert_with(|| (count, Arc::new(name))));
        let cgroup = running.and_then(Event::cgroup_id).unwrap_or(0);
        // No id is all ones.
        let (place, ids) = match running.map(|event| event.tid().zip(event.pid())) {
            None => (Place::Untold, [u32::MAX; 2]),
            Some(None) => (Place::Anonymous, [u32::MAX, 0]),
            Some(Some((own, pid))) => (Place::Known(own, pid), [own, pid]),
        };
        let key = (tid, name.map_or(u32::MAX, |&(number, _)| number), cgroup, ids);
        *self.tasks.entry(key).or_insert_with(|| {
            let name = name.map(|(_, name)| name.clone());
            self.tables.task(TaskInfo { tid, name, place, cgroup })
        })
    }

    pub(super) fn interrupt(
        &mut self,
        key: (usize, i64),
        name: impl FnOnce() -> String,
        turn: &mut Turn,
    ) -> Option<u32> {
        self.interrupts.get(&key).copied().or_else(|| {
            turn.add(|| *self.interrupts.entry(key).or_insert(self.tables.interrupt(name())))
        })
    }

    pub(super) fn timer(&mut self, timer: Timer, turn: &mut Turn) -> Option<u32> {
        self.timers
            .get(&timer)
            .copied()
            .or_else(|| turn.add(|| *self.timers.entry(timer).or_insert(self.tables.timer(timer))))
    }

    /// The id of as much of the call chain of `event` as is of use, if that has any frame.
    pub(super) fn stack(
        &mut self,
        event: &Event<'_>,
        of: StackOf,
        turn: &mut Turn,
    ) -> Option<StackId> {
        let (chain, is_kernel) = (event.call_chain(), |address: &u64| address >> 63 == 1);
        self.key.clear();
        match of {
            StackOf::Sleep => self.key.extend(chain?),
            StackOf::Waker => self.key.extend(chain?.take_while(is_kernel)),
            StackOf::Sample => self.key.extend(chain?.skip_while(is_kernel).take(SAMPLED_FRAMES)),
            StackOf::Ftrace => {
                let Value::Array(callers) = event.get("caller")? else { return None };
                let is_frame = |&word: &u64| ![0, u32::MAX.into(), u64::MAX].contains(&word);
                self.key.extend(callers.iter().map_while(|word| word.as_u64().filter(is_frame)))
            }
        }
        let futex = of.futex(event);
        let pid = event.pid().filter(|_| self.key.last().is_some_and(|last| !is_kernel(last)));
        // Samples are the most varied, and must leave room for the rest.
        let room = if of == StackOf::Sample { MAX_STACK_WORDS / 2 } else { MAX_STACK_WORDS };
        self.keyed_stack(event, pid, futex, room, turn).or_else(|| {
            // The kernel's part stands in only for lack of room. A decoder would cache it.
            (*turn != Turn::TooEarly).then_some(())?;
            self.key.retain(is_kernel);
            self.keyed_stack(event, None, futex, 2 * MAX_STACK_WORDS, turn)
        })
    }

    /// The id of the addresses in `key`. They are added if the stacks have under `room` words.
    fn keyed_stack(
        &mut self,
        event: &Event<'_>,
        pid: Option<u32>,
        futex: FutexWait,
        room: usize,
        turn: &mut Turn,
    ) -> Option<StackId> {
        let frames = Some(self.key.len()).filter(|&frames| frames > 0)?;
        self.key.push(u64::from(pid.unwrap_or(0)) << 8 | futex as u64);
        let id = self.stacks.get(&*self.key).copied().or_else(|| {
            (self.stack_words < room).then_some(())?;
            turn.add(|| {
                let (addresses, time_ns) =
                    (self.key[..frames].into(), event.time_ns().unwrap_or(0));
                let id = self.tables.stack(Stack { addresses, pid, time_ns, futex });
                self.stack_words += frames + 8;
                *self.stacks.entry(self.key.as_slice().into()).or_insert(id)
            })
        });
        self.key.pop();
        id
    }
}
