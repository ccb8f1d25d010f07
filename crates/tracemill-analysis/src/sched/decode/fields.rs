//! The one place where an event's fields are read.
//!
//! It is compiled twice. The plain copy is for the commonest events in the usual layout, about
//! threads that are cached. It needs hardly any checks, and leaves all else to the other.

use tracemill_model::{ByteOrder, Event, Int, PayloadInt};

use super::cache::{Cache, NameKey};
use super::dialect::{EventDecoder, ThreadFields, is_in_interrupt};
use super::event::{EventKind, Prio};
use super::tables::{TaskId, Timer, padded};

/// No field at an offset of one byte can leave a window of this size.
const WINDOW: usize = 256 + 32;

/// How long a payload must be for the plain copy to read it, if its layout allows that: ints that
/// are little-endian, and names of 16 or 32 bytes or none.
pub(super) fn plain_length(decoder: &EventDecoder) -> Option<u8> {
    let (threads, cpu, other) = match decoder {
        EventDecoder::Switch { prev, states, next } => ([prev, next], None, Some(states.field)),
        EventDecoder::Wakeup { thread, cpu, flags, succeeded: None, .. }
            if flags.is_none_or(|flags| flags.int.size == 1) =>
        {
            ([thread; 2], *cpu, *flags)
        }
        EventDecoder::Migration { thread, cpu } => ([thread; 2], Some(*cpu), None),
        _ => return None,
    };
    let end = |field: PayloadInt| field.offset as usize + usize::from(field.int.size);
    let ints =
        threads.iter().flat_map(|of| [Some(of.tid), of.prio.map(|prio| prio.0)]).chain([cpu]);
    let ints = ints.flatten().map(|field| {
        (field.int.size == 4 && field.int.order == ByteOrder::Little).then(|| end(field))
    });
    let names = threads
        .map(|of| Some(of.name_in_payload().filter(|name| matches!(name.len(), 0 | 16 | 32))?.end));
    let length =
        ints.chain(names).try_fold(other.map_or(0, end), |length, end| Some(length.max(end?)));
    length?.try_into().ok()
}

pub(super) struct Fields<'a, const IS_PLAIN: bool> {
    event: &'a Event<'a>,
    payload: &'a [u8],
    cache: &'a mut Cache,
}

impl<'a> Fields<'a, true> {
    #[inline(always)]
    pub fn plain(event: &'a Event<'a>, length: u8, cache: &'a mut Cache) -> Option<Self> {
        Some(Self { event, payload: event.onward(length.into()).get(..WINDOW)?, cache })
    }
}

impl<'a> Fields<'a, false> {
    pub fn any(event: &'a Event<'a>, cache: &'a mut Cache) -> Self {
        Self { event, payload: event.payload(), cache }
    }
}

impl<const IS_PLAIN: bool> Fields<'_, IS_PLAIN> {
    #[inline(always)]
    pub fn kind(&mut self, decoder: &mut EventDecoder) -> Option<EventKind> {
        let (event, payload) = (self.event, self.payload);
        Some(match decoder {
            EventDecoder::Switch { prev, states, next } => EventKind::Switch {
                prev: Some(self.thread(prev, true)?),
                state: states.read(payload)?,
                next: self.thread(next, false)?,
                prios: [self.prio(prev), self.prio(next)],
            },
            EventDecoder::Wakeup { succeeded: Some(succeeded), .. }
                if !IS_PLAIN && succeeded.read(payload)? == 0 =>
            {
                EventKind::Nothing
            }
            EventDecoder::Wakeup { stage, thread, cpu, flags, .. } => EventKind::Wakeup {
                stage: *stage,
                is_in_interrupt: is_in_interrupt(self.int(*flags).unwrap_or(0) as u8),
                thread: self.thread(thread, false)?,
                prio: self.prio(thread),
                cpu: self.cpu(*cpu),
            },
            EventDecoder::Migration { thread, cpu } => EventKind::Migration {
                thread: self.thread(thread, false)?,
                cpu: self.cpu(Some(*cpu))?,
            },
            _ if IS_PLAIN => return None,
            EventDecoder::Nothing => EventKind::Nothing,
            EventDecoder::Fork { parent, child } => {
                EventKind::Fork { parent_tid: self.id(*parent)?, child: self.thread(child, false)? }
            }
            EventDecoder::Exec { old_tid, tid } => {
                EventKind::Exec { old_tid: self.id(*old_tid)?, tid: self.id(*tid)? }
            }
            EventDecoder::InterruptEntry { number, name } => {
                let number = number.and_then(|number| number.read(payload)).unwrap_or(0);
                EventKind::InterruptEntry(self.cache.interrupt(event, number, *name)?)
            }
            EventDecoder::InterruptExit => EventKind::InterruptExit,
            EventDecoder::Timer { timer, function } => {
                let (address, function) =
                    (timer.read(payload)? as u64, function.read(payload)? as u64);
                EventKind::Timer(
                    self.cache.intern(|interner, turn| {
                        interner.timer(Timer { address, function }, turn)
                    })?,
                )
            }
            EventDecoder::Handover { state, next } => EventKind::Switch {
                prev: event.tid().and_then(|tid| self.unnamed(tid, true)),
                state: (*state).into(),
                next: self.unnamed(self.id(*next)?, false)?,
                prios: [None; 2],
            },
            EventDecoder::Departure { prev, states } => EventKind::SwitchOut(
                self.thread(prev, true)?,
                states.read(payload)?,
                self.prio(prev),
            ),
            EventDecoder::SwitchIn => EventKind::SwitchIn(self.unnamed(event.tid()?, true)?),
            EventDecoder::SwitchOut(state) => {
                EventKind::SwitchOut(self.unnamed(event.tid()?, true)?, (*state).into(), None)
            }
        })
    }

    #[inline(always)]
    fn thread(&mut self, fields: &ThreadFields, is_running: bool) -> Option<TaskId> {
        self.task(self.id(fields.tid)?, Some(self.name(fields)?), fields.is_idle, is_running)
    }

    pub fn running(&mut self, field: Option<PayloadInt>) -> Option<TaskId> {
        self.unnamed(self.id(field?)?, true)
    }

    #[inline(always)]
    fn unnamed(&mut self, tid: u32, is_running: bool) -> Option<TaskId> {
        self.task(tid, None, |_| false, is_running)
    }

    #[inline(always)]
    fn task(
        &mut self,
        tid: u32,
        name: Option<NameKey>,
        is_idle: fn(u32) -> bool,
        is_running: bool,
    ) -> Option<TaskId> {
        let running = if is_running { Some(self.event) } else { None };
        match self.cache.find(tid, name, running) {
            None if !IS_PLAIN => Some(self.cache.add((tid, is_idle(tid)), name, running)),
            found => found,
        }
    }

    #[inline(always)]
    fn name(&self, fields: &ThreadFields) -> Option<NameKey> {
        let (bytes, length) = if IS_PLAIN {
            let range = fields.name_in_payload()?;
            (&self.payload[usize::from(range.start as u8)..], range.end - range.start)
        } else {
            let name = fields.name(self.event, self.payload);
            (name, name.len())
        };
        let half = |bytes: &[u8], at: usize| Some(u128::from_le_bytes(*bytes[at..].first_chunk()?));
        Some(match length {
            16 => (half(bytes, 0)?, 0),
            0 => (0, 0),
            _ if IS_PLAIN || length == 32 => (half(bytes, 0)?, half(bytes, 16)?),
            _ => (half(&padded(bytes), 0)?, half(&padded(bytes), 16)?),
        })
    }

    #[inline(always)]
    fn prio(&self, fields: &ThreadFields) -> Option<Prio> {
        let (field, offset) = fields.prio?;
        Prio::new((self.int(Some(field))? as i32).wrapping_add(offset.into()))
    }

    #[inline(always)]
    fn cpu(&self, field: Option<PayloadInt>) -> Option<u16> {
        self.int(field)?.try_into().ok()
    }

    #[inline(always)]
    fn id(&self, field: PayloadInt) -> Option<u32> {
        self.int(Some(field))?.try_into().ok()
    }

    /// In a plain layout only the flags are no `int`, and the first byte is all that is used of them.
    #[inline(always)]
    fn int(&self, field: Option<PayloadInt>) -> Option<i64> {
        if !IS_PLAIN {
            return field?.read(self.payload);
        }
        Int::new(4, true, ByteOrder::Little).read(self.payload, usize::from(field?.offset as u8))
    }
}
