//! Reads an event of any layout into what it means.

use tracemill_model::{Event, PayloadInt};

use super::cache::{Cache, name_key, place_key};
use super::dialect::{EventDecoder, ThreadFields, id, is_in_interrupt};
use super::event::{EventKind, Prio};
use super::tables::{TaskId, Timer, padded};

pub(super) struct Fields<'a> {
    event: &'a Event<'a>,
    payload: &'a [u8],
    cache: &'a mut Cache,
}

impl<'a> Fields<'a> {
    pub fn new(event: &'a Event<'a>, cache: &'a mut Cache) -> Self {
        Self { event, payload: event.payload(), cache }
    }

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
                if succeeded.read(payload)? == 0 =>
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
            EventDecoder::Nothing => EventKind::Nothing,
            EventDecoder::Fork { parent, child } => {
                EventKind::Fork { parent_tid: self.id(*parent)?, child: self.thread(child, false)? }
            }
            EventDecoder::Exec { old_tid, tid } => {
                EventKind::Exec { old_tid: self.id(*old_tid)?, tid: self.id(*tid)? }
            }
            EventDecoder::InterruptEntry { number, name } => {
                let number = self.int(*number).unwrap_or(0);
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
            EventDecoder::Throttle { cgroup, cpu, is_throttled } => EventKind::Throttle {
                cgroup: cgroup.read(payload).map(|id| [id as u32, (id >> 32) as u32])?,
                cpu: self.cpu(Some(*cpu))?,
                is_throttled: *is_throttled,
            },
            EventDecoder::Block { device, sector, is_done } => EventKind::Block {
                device: device.read(payload)? as u32,
                sector: sector.read(payload)? as u32,
                is_done: *is_done,
            },
            EventDecoder::Sample => EventKind::Sample,
            EventDecoder::Stack(tid) => EventKind::Stack(self.unnamed(self.id(*tid)?, false)),
            EventDecoder::Handover { state, next } => EventKind::Switch {
                prev: event.tid().map(|tid| self.unnamed(tid, true)),
                state: (*state).into(),
                next: self.unnamed(self.id(*next)?, false),
                prios: [None; 2],
            },
            EventDecoder::Departure { prev, states } => EventKind::SwitchOut(
                self.thread(prev, true)?,
                states.read(payload)?,
                self.prio(prev),
            ),
            EventDecoder::SwitchIn => EventKind::SwitchIn(self.unnamed(event.tid()?, true)),
            EventDecoder::SwitchOut(state) => {
                EventKind::SwitchOut(self.unnamed(event.tid()?, true), (*state).into(), None)
            }
        })
    }

    #[inline(always)]
    fn thread(&mut self, fields: &ThreadFields, is_running: bool) -> Option<TaskId> {
        let name = fields.name(self.event, self.payload);
        Some(self.task(self.id(fields.tid)?, Some(name), fields.is_idle, is_running))
    }

    pub fn running(&mut self, field: Option<PayloadInt>) -> Option<TaskId> {
        Some(self.unnamed(self.id(field?)?, true))
    }

    fn unnamed(&mut self, tid: u32, is_running: bool) -> TaskId {
        self.task(tid, None, |_| false, is_running)
    }

    #[inline(always)]
    fn task(
        &mut self,
        tid: u32,
        name: Option<&[u8]>,
        is_idle: fn(u32) -> bool,
        is_running: bool,
    ) -> TaskId {
        let name = name.and_then(|name| name_key(name).or_else(|| name_key(&padded(name))));
        let running = is_running.then_some(self.event);
        let found = self.cache.find(tid, name, running.map(place_key));
        found.unwrap_or_else(|| self.cache.add((tid, is_idle(tid)), name, running))
    }

    fn prio(&self, fields: &ThreadFields) -> Option<Prio> {
        let (field, offset) = fields.prio?;
        Prio::new((field.read(self.payload)? as i32).wrapping_add(offset.into()))
    }

    fn cpu(&self, field: Option<PayloadInt>) -> Option<u16> {
        self.int(field)?.try_into().ok()
    }

    fn id(&self, field: PayloadInt) -> Option<u32> {
        id(field, self.payload)
    }

    fn int(&self, field: Option<PayloadInt>) -> Option<i64> {
        field?.read(self.payload)
    }
}
