//! A short cut for the commonest events, in the usual layout, about threads that are cached. It
//! needs hardly any checks, and leaves all else to [`Fields`](super::fields::Fields). Debug builds
//! compare the two on every event.

use std::sync::Arc;

use tracemill_model::{
    Anchor, ByteOrder, Entry, EventType, Field, Kind, Locate, PayloadInt, Roles, Word,
};

use super::cache::{Cache, PlaceKey, name_key};
use super::dialect::{EventDecoder, Stage, States, ThreadFields, is_in_interrupt};
use super::event::{EventKind, Prio, SchedEvent};
use super::tables::TaskId;

/// No field at an offset of one byte can leave a window of this size.
type Window = [u8; 256 + 32];

/// The offsets of the fields of one type.
pub(super) struct Plain {
    shape: Shape,
    /// How long a payload must be to have them.
    length: u8,
    /// Whether its threads are [`FIRST`] and [`SECOND`].
    is_usual: bool,
    /// The tid that is woken, moved or switched to, and a mask that is 0 if there is none.
    subject: (u8, u32),
    /// Whether its call chain is wanted, which the short cut leaves to its caller.
    pub has_stack: bool,
}

#[repr(u8)]
enum Shape {
    /// There is no short cut.
    Other,
    /// It tells only who is running.
    Thin,
    Switch(Switch),
    Wakeup(Wakeup),
    Migration {
        thread: Thread,
        cpu: u8,
    },
}

struct Switch {
    threads: [Thread; 2],
    place: Place,
    state: Word,
    states: States,
}

struct Wakeup {
    thread: Thread,
    stage: Stage,
    cpu: Option<u8>,
    flags: Option<u8>,
}

#[derive(PartialEq)]
struct Thread {
    tid: u8,
    name: u8,
    name_length: u8,
    prio: Option<(u8, i16)>,
}

/// Where a 64-bit kernel has the first thread of an event, and the second of a switch. The code is
/// compiled once more for these, since constant offsets are quicker.
const FIRST: Thread = Thread { name: 8, name_length: 16, tid: 24, prio: Some((28, 0)) };
const SECOND: Thread = Thread { name: 40, name_length: 16, tid: 56, prio: Some((60, 0)) };

/// Where an event tells of the running thread.
struct Place {
    /// Its id and its process's, from the start of the payload or else of the record.
    ids: [Option<u8>; 2],
    are_in_payload: bool,
    cgroup: Option<CgroupAt>,
}

enum CgroupAt {
    /// From the start of the payload, or else from its end.
    Offset(u8, bool),
    /// After registers, of which only some samples have any.
    Found(Arc<dyn Locate>),
}

/// Finds the offsets of a type, and how long a payload must be to have them.
#[derive(Default)]
struct Layout {
    length: u8,
}

impl Layout {
    fn span(&mut self, offset: usize, size: usize) -> Option<u8> {
        self.length = self.length.max((offset + size).try_into().ok()?);
        Some(offset as u8)
    }

    fn int(&mut self, PayloadInt { offset, int }: PayloadInt, size: u8) -> Option<u8> {
        let is_plain = int.size == size && (int.order == ByteOrder::Little || size == 1);
        self.span(offset as usize, size.into()).filter(|_| is_plain)
    }

    fn thread(&mut self, fields: &ThreadFields) -> Option<Thread> {
        let name = fields.name_in_payload().filter(|name| matches!(name.len(), 0 | 16 | 32))?;
        Some(Thread {
            tid: self.int(fields.tid, 4)?,
            name: self.span(name.start, name.len())?,
            name_length: name.len() as u8,
            prio: optional(fields.prio, |(field, added)| Some((self.int(field, 4)?, added)))?,
        })
    }

    fn place(&mut self, Roles { tid, pid, cgroup, .. }: &Roles) -> Option<Place> {
        let mut offset = |field: &Field, size| {
            let int = field.kind.int().filter(|_| matches!(field.kind, Kind::Int(_)))?;
            let mut elsewhere = Self::default();
            let layout = if is_in_payload(field) { &mut *self } else { &mut elsewhere };
            layout.int(PayloadInt { offset: field.offset, int }, size)
        };
        let are_in_payload = tid.as_ref().is_some_and(is_in_payload);
        let mut id = |field: &Field| match (&field.anchor, are_in_payload) {
            (Anchor::Payload, true) | (Anchor::Record, false) => offset(field, 4),
            _ => None,
        };
        let ids = [optional(tid.as_ref(), &mut id)?, optional(pid.as_ref(), &mut id)?];
        let cgroup = optional(cgroup.as_ref(), |field| match field.anchor {
            Anchor::Payload | Anchor::Trailer => {
                Some(CgroupAt::Offset(offset(field, 8)?, is_in_payload(field)))
            }
            Anchor::Found(ref finder) if offset(field, 8)? == 0 => {
                Some(CgroupAt::Found(finder.clone()))
            }
            _ => None,
        })?;
        Some(Place { ids, are_in_payload, cgroup })
    }
}

fn is_in_payload(field: &Field) -> bool {
    matches!(field.anchor, Anchor::Payload)
}

/// `None` if the field is there and cannot be placed.
fn optional<F, T>(field: Option<F>, place: impl FnOnce(F) -> Option<T>) -> Option<Option<T>> {
    field.map_or(Some(None), |field| place(field).map(Some))
}

impl Plain {
    pub const NONE: Self =
        Self { shape: Shape::Other, length: 0, is_usual: false, subject: (0, 0), has_stack: false };

    pub fn new(decoder: &EventDecoder, event_type: &EventType, has_stack: bool) -> Option<Self> {
        let mut layout = Layout::default();
        let shape = match decoder {
            EventDecoder::Nothing => Shape::Thin,
            EventDecoder::Switch { prev, states, next } => {
                layout.span(states.field.offset as usize, states.field.int.size.into())?;
                Shape::Switch(Switch {
                    threads: [layout.thread(prev)?, layout.thread(next)?],
                    place: layout.place(&event_type.roles)?,
                    state: Word::new(states.field)?,
                    states: states.clone(),
                })
            }
            EventDecoder::Wakeup { stage, thread, cpu, flags, succeeded: None } => {
                Shape::Wakeup(Wakeup {
                    thread: layout.thread(thread)?,
                    stage: *stage,
                    cpu: optional(*cpu, |cpu| layout.int(cpu, 4))?,
                    flags: optional(*flags, |flags| layout.int(flags, 1))?,
                })
            }
            EventDecoder::Migration { thread, cpu } => {
                Shape::Migration { thread: layout.thread(thread)?, cpu: layout.int(*cpu, 4)? }
            }
            _ => return None,
        };
        let is_usual = matches!(
            shape,
            Shape::Switch(Switch { threads: [FIRST, SECOND], .. })
                | Shape::Wakeup(Wakeup { thread: FIRST, .. })
        );
        let subject = match &shape {
            Shape::Switch(Switch { threads: [_, thread], .. })
            | Shape::Wakeup(Wakeup { thread, .. })
            | Shape::Migration { thread, .. } => (thread.tid, u32::MAX),
            Shape::Other | Shape::Thin => (0, 0),
        };
        Some(Self { shape, length: layout.length, is_usual, subject, has_stack })
    }

    /// The thread of an event that is least likely to have been seen lately, or else 0. Finding it
    /// takes no branch on the event's type.
    #[inline(always)]
    pub fn subject(&self, entry: &Entry, block: &[u8]) -> u32 {
        let (offset, mask) = self.subject;
        window(block, entry.payload).map_or(0, |window| int(window, offset) as u32 & mask)
    }

    #[inline(always)]
    pub fn is_thin(&self) -> bool {
        matches!(self.shape, Shape::Thin)
    }

    #[inline(always)]
    pub fn is_switch(&self) -> bool {
        matches!(self.shape, Shape::Switch(_))
    }

    /// Gives `keep` what the event at `entry` of `block` means, if the short cut leads there. Each
    /// kind has its own call: to return from all would copy the result through memory.
    #[inline(always)]
    pub fn read(
        &mut self,
        entry: &Entry,
        block: &[u8],
        cache: &Cache,
        keep: impl FnOnce(SchedEvent),
    ) -> Option<()> {
        let window = window(block, entry.payload)?;
        (entry.payload as usize + usize::from(self.length) <= entry.end as usize).then_some(())?;
        match &mut self.shape {
            Shape::Switch(Switch { threads: [prev, next], place, state, states }) => {
                let place = Some(place.read(entry, block)?);
                let ((prev, prev_prio), (next, next_prio)) = match self.is_usual {
                    true => (FIRST.read(window, cache, place)?, SECOND.read(window, cache, None)?),
                    false => (prev.read(window, cache, place)?, next.read(window, cache, None)?),
                };
                let (state, prios) = (states.get(state.read(window)?), [prev_prio, next_prio]);
                keep(bare(EventKind::Switch { prev: Some(prev), state, next, prios }))
            }
            Shape::Wakeup(Wakeup { thread, stage, cpu, flags }) => {
                let (thread, prio) = match self.is_usual {
                    true => FIRST.read(window, cache, None)?,
                    false => thread.read(window, cache, None)?,
                };
                let is_in_interrupt = is_in_interrupt(flags.map_or(0, |at| int(window, at) as u8));
                let cpu = cpu.and_then(|at| int(window, at).try_into().ok());
                keep(bare(EventKind::Wakeup { stage: *stage, is_in_interrupt, thread, prio, cpu }))
            }
            Shape::Migration { thread, cpu } => keep(bare(EventKind::Migration {
                thread: thread.read(window, cache, None)?.0,
                cpu: int(window, *cpu).try_into().ok()?,
            })),
            Shape::Other | Shape::Thin => return None,
        }
        Some(())
    }
}

#[inline(always)]
fn bare(kind: EventKind) -> SchedEvent {
    SchedEvent { kind, running: None, stack: None }
}

#[inline(always)]
fn window(block: &[u8], start: u32) -> Option<&Window> {
    block.get(start as usize..start as usize + size_of::<Window>())?.as_array()
}

#[inline(always)]
fn int(window: &Window, offset: u8) -> i32 {
    ByteOrder::Little.u32(window, offset.into()).unwrap_or(0) as i32
}

impl Thread {
    #[inline(always)]
    fn read(
        &self,
        window: &Window,
        cache: &Cache,
        place: Option<PlaceKey>,
    ) -> Option<(TaskId, Option<Prio>)> {
        let name = name_key(window[usize::from(self.name)..].get(..self.name_length.into())?)?;
        let task = cache.find(int(window, self.tid).try_into().ok()?, Some(name), place)?;
        let Some((offset, added)) = self.prio else { return Some((task, None)) };
        Some((task, Prio::new(int(window, offset).wrapping_add(added.into()))))
    }
}

impl Place {
    #[inline(always)]
    fn read(&self, entry: &Entry, block: &[u8]) -> Option<PlaceKey> {
        let ids = window(block, if self.are_in_payload { entry.payload } else { entry.record })?;
        let id = |at: Option<u8>| at.map_or(u32::MAX, |at| int(ids, at) as u32);
        let cgroup = self.cgroup.as_ref().map_or(Some(0), |at| {
            let (start, offset) = match *at {
                CgroupAt::Offset(offset, true) => (entry.payload, offset.into()),
                CgroupAt::Offset(offset, false) => (entry.end, offset.into()),
                CgroupAt::Found(ref finder) => {
                    (entry.record, finder.locate(block.get(entry.record as usize..)?)?.start)
                }
            };
            ByteOrder::Little.u64(block, start as usize + offset)
        });
        Some((id(self.ids[0]), id(self.ids[1]), cgroup?))
    }
}
