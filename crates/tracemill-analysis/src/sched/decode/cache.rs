//! A short cut for the commonest events, when they say of their threads what was said before.

use tracemill_model::{ByteOrder, Digest, Event, PayloadInt};

use super::dialect::{EventDecoder, Stage, ThreadFields, is_in_interrupt};
use super::event::{MAX_CPUS, PrevState, SchedEvent};
use super::tables::TaskId;

/// The table grows with the number of threads, between these sizes.
const SLOTS: (usize, usize) = (1 << 10, 1 << 17);
/// No field at an offset of one byte can leave a window of this size, which saves the checks.
type Window = [u8; 256 + 16];

/// The offsets in a payload that has little-endian ids, and names of 16 or 32 bytes or none.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Offsets {
    Switch { prev: Thread, state: Narrow, next: Thread },
    Wakeup { stage: Stage, thread: Thread, cpu: u8, flags: Narrow },
    Migration { thread: Thread, cpu: u8 },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Thread {
    tid: u8,
    name: u8,
    name_length: u8,
}

/// The offset of a word, and those of its bits that are a field: none if the field is absent.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Narrow(u8, u32);

impl Narrow {
    #[inline(always)]
    fn read(self, window: &Window) -> u32 {
        word(window, self.0) & self.1
    }
}

impl Offsets {
    /// The offsets, and the least length of a payload that holds them.
    pub fn of(decoder: &EventDecoder) -> Option<(Self, usize)> {
        let length = std::cell::Cell::new(0);
        let within = |range: std::ops::Range<usize>| {
            length.set(length.get().max(range.end));
            u8::try_from(range.start).ok()
        };
        let narrow = |PayloadInt { offset, int }| {
            let at = within(offset as usize..offset as usize + usize::from(int.size))?;
            let mask = u32::MAX >> (32 - 8 * int.size.clamp(1, 4));
            (int.order == ByteOrder::Little).then_some(Narrow(at, mask))
        };
        let word = |field: PayloadInt| Some(narrow(field).filter(|_| field.int.size >= 4)?.0);
        let thread = |fields: &ThreadFields| {
            let name = fields.name_in_payload().filter(|name| matches!(name.len(), 0 | 16 | 32))?;
            Some(Thread {
                tid: word(fields.tid)?,
                name_length: name.len() as u8,
                name: within(name)?,
            })
        };
        let offsets = match decoder {
            EventDecoder::Switch { prev, states, next } => Self::Switch {
                prev: thread(prev)?,
                state: narrow(states.field)?,
                next: thread(next)?,
            },
            EventDecoder::Wakeup {
                stage,
                thread: fields,
                cpu: Some(cpu),
                succeeded: None,
                flags,
            } => Self::Wakeup {
                stage: *stage,
                thread: thread(fields)?,
                cpu: word(*cpu)?,
                flags: flags.map_or(Some(Narrow::default()), narrow)?,
            },
            EventDecoder::Migration { thread: fields, cpu } => {
                Self::Migration { thread: thread(fields)?, cpu: word(*cpu)? }
            }
            _ => return None,
        };
        Some((offsets, length.get()))
    }
}

/// What the latest events said of a thread, as they stored it, and the task infos that came of it.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Slot {
    name: u128,
    tid: u32,
    /// The process and the cgroup that go with `placed`.
    place: (u32, u64),
    named: Option<TaskId>,
    placed: Option<TaskId>,
}

pub(crate) struct DecodeCache {
    /// By the low bits of the tid.
    slots: Vec<Slot>,
    /// How often a thread has lost its slot to another since the table last grew.
    evictions: usize,
    /// Numbers of states, each in the slot of its bit length.
    states: [Option<(u32, PrevState)>; 33],
}

impl Default for DecodeCache {
    fn default() -> Self {
        Self { slots: vec![Slot::default(); SLOTS.0], evictions: 0, states: [None; 33] }
    }
}

impl DecodeCache {
    /// The digest of `event`, if all its parts have been [remembered](Recent::remember).
    #[inline(always)]
    pub fn recall(&self, offsets: &Offsets, event: &Event<'_>) -> Option<Digest> {
        let window = event.window()?;
        let slot = |thread| {
            let (tid, name) = read(window, thread);
            // The idle tasks share a tid but not a name, which does not matter.
            let is_same = |slot: &&Slot| (slot.tid == tid) & ((slot.name == name) | (tid == 0));
            self.slots.get(self.index(tid)).filter(is_same)
        };
        match *offsets {
            Offsets::Switch { prev, state, next } => {
                let (prev, number) = (slot(prev)?, state.read(window));
                let (_, state) = self.states[number.leading_zeros() as usize]
                    .filter(|&(known, _)| known == number)?;
                let prev = Some(prev.placed.filter(|_| prev.place == place(event))?);
                Some(SchedEvent::Switch { prev, state, next: slot(next)?.named? }.pack(None))
            }
            Offsets::Migration { thread, cpu } => {
                let cpu = Some(word(window, cpu)).filter(|&cpu| cpu < MAX_CPUS)?;
                Some(SchedEvent::Migration { thread: slot(thread)?.named?, cpu }.pack(None))
            }
            Offsets::Wakeup { stage, thread, cpu, flags } => {
                let is_in_interrupt = is_in_interrupt(flags.read(window) as u8);
                let cpu = Some(word(window, cpu)).filter(|&cpu| cpu < MAX_CPUS);
                Some(
                    SchedEvent::Wakeup {
                        stage,
                        is_in_interrupt,
                        thread: slot(thread)?.named?,
                        cpu,
                    }
                    .pack(None),
                )
            }
        }
    }

    pub fn remember(&mut self, offsets: Offsets, event: &Event<'_>, sched_event: SchedEvent) {
        let Some(window) = event.window() else { return };
        match (offsets, sched_event) {
            (
                Offsets::Switch { prev, state, next },
                SchedEvent::Switch { prev: placed, state: meant, next: named },
            ) => {
                let (slot, number) = (self.claim(window, prev), state.read(window));
                (slot.placed, slot.place) = (placed, place(event));
                self.states[number.leading_zeros() as usize] = Some((number, meant));
                self.claim(window, next).named = Some(named);
            }
            (Offsets::Wakeup { thread, .. }, SchedEvent::Wakeup { thread: named, .. })
            | (Offsets::Migration { thread, .. }, SchedEvent::Migration { thread: named, .. }) => {
                self.claim(window, thread).named = Some(named);
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn index(&self, tid: u32) -> usize {
        // Some systems number each kind of thread from 1, and have the kind in the top byte.
        (tid ^ (tid >> 24 << 8)) as usize & (self.slots.len() - 1)
    }

    /// Each half gets a copy. A slot that is in the wrong half is never found, and is soon replaced.
    #[cold]
    fn grow(&mut self) {
        self.slots.extend_from_within(..);
        self.evictions = 0;
    }

    fn claim(&mut self, window: &Window, thread: Thread) -> &mut Slot {
        let (tid, name) = read(window, thread);
        self.evictions += usize::from(![0, tid].contains(&self.slots[self.index(tid)].tid));
        if self.evictions > self.slots.len() / 2 && self.slots.len() < SLOTS.1 {
            self.grow();
        }
        let index = self.index(tid);
        let slot = &mut self.slots[index];
        if slot.tid != tid || (slot.name != name && tid != 0) {
            *slot = Slot { tid, name, ..Slot::default() };
        }
        slot
    }
}

#[inline(always)]
fn word(window: &Window, offset: u8) -> u32 {
    ByteOrder::Little.u32(window, offset.into()).unwrap_or(0)
}

/// A thread's tid and name. The halves of a long name are folded into one.
#[inline(always)]
fn read(window: &Window, thread: Thread) -> (u32, u128) {
    let half = |at: usize| window[at..].first_chunk().map_or(0, |&half| u128::from_le_bytes(half));
    let at = usize::from(thread.name);
    let name = match thread.name_length {
        16 => half(at),
        0 => 0,
        _ => half(at) ^ half(at + 16).rotate_left(61),
    };
    (word(window, thread.tid), name)
}

#[inline(always)]
fn place(event: &Event<'_>) -> (u32, u64) {
    (event.pid().unwrap_or(u32::MAX), event.cgroup_id().unwrap_or(0))
}
