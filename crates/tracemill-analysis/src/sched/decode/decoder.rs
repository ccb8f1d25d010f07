//! From events to [`SchedEvent`]s. This runs where the trace is read, on records in any order.

use tracemill_model::{Batch, Decode, Entry, Event, PayloadInt, Types, View};

use super::cache::Cache;
use super::dialect::{EventDecoder, Rule, Stage, ThreadFields, id, is_in_interrupt};
use super::event::{EventKind, Prio, SchedEvent};
use super::interner::SharedInterner;
use super::tables::{SharedTables, TaskId, Timer};

/// Who is running matters only until a switch says so, and it is enough to tell it in each stretch
/// of this many bits of nanoseconds (17 ms). Most events that tell nothing else are then dropped
/// at once, which in a plain recording is nearly half.
const STRETCH_BITS: u32 = 24;

#[inline(always)]
fn stretch(entry: &Entry) -> u64 {
    entry.time_ns >> STRETCH_BITS
}

/// Whether `next` is an event on the same CPU in the same stretch.
#[inline(always)]
fn is_followed(entry: &Entry, next: &Entry) -> bool {
    (next.cpu == entry.cpu)
        & (next.type_index != Entry::SIDEBAND)
        & (stretch(entry) == stretch(next))
}

/// What is decoded only for an observer that asks, since it takes time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extras {
    /// Who is running at each wakeup.
    pub wakers: bool,
    pub stacks: bool,
}

pub(crate) struct Decoder {
    pub view: View,
    extras: Extras,
    /// By the index of the type.
    rules: Vec<Option<Rule>>,
    tables: SharedTables,
    cache: Cache,
}

impl Decoder {
    pub fn new(view: View, extras: Extras, tables: SharedTables) -> Self {
        let cache = Cache::new(SharedInterner::new(tables.clone()));
        Self { view, extras, rules: Vec::new(), tables, cache }
    }

    /// A decoder of the same trace that gives the same ids, for another thread.
    pub fn duplicate(&self) -> Box<dyn Decode> {
        let (view, tables) = (self.view.clone(), self.tables.clone());
        let cache = Cache::new(self.cache.interner.clone());
        Box::new(Self { view, extras: self.extras, rules: Vec::new(), tables, cache })
    }

    pub fn interner(&self) -> &SharedInterner {
        &self.cache.interner
    }

    /// Whether the tables may have grown since this was last asked.
    #[inline(always)]
    pub fn has_interned(&mut self) -> bool {
        std::mem::take(&mut self.cache.has_missed)
    }

    /// Comes before the events of each batch.
    pub fn begin_batch(&mut self, types: &Types) {
        self.cache.refresh();
        // A rule can depend on which other types there are, so a new one renews them all.
        if self.rules.len() != types.len() && self.view != View::Program {
            self.rules = types.iter().map(|of| Rule::new(of, types, &self.view)).collect();
            for rule in self.rules.iter().flatten() {
                match rule.decoder {
                    EventDecoder::Switch { .. } => self.tables.note_limits(rule.limits),
                    EventDecoder::Timer { .. } => self.tables.note_timers(),
                    EventDecoder::Migration { .. } => self.tables.note_migrations(),
                    EventDecoder::Wakeup { stage: Stage::Queued, .. } => {
                        self.tables.note_enqueues()
                    }
                    _ => {}
                }
            }
        }
    }

    /// Only what shows whether switches are missing, and the wakeups if `has_wakeups`. That is far
    /// quicker than decoding all where the CPUs' events are mixed.
    pub fn skim(&mut self, batch: &Batch, has_wakeups: bool) -> Batch {
        self.begin_batch(batch.types());
        let is_wanted = |rule: &Option<Rule>| match rule.as_ref().map(|rule| &rule.decoder) {
            None
            | Some(
                EventDecoder::Nothing | EventDecoder::Timer { .. } | EventDecoder::Migration { .. },
            ) => false,
            Some(EventDecoder::InterruptEntry { .. } | EventDecoder::InterruptExit) => false,
            Some(EventDecoder::Fork { .. } | EventDecoder::Wakeup { .. }) => has_wakeups,
            Some(_) => true,
        };
        let wanted: Vec<_> = self.rules.iter().map(is_wanted).collect();
        let is_needless = |entry: &Entry| wanted.get(entry.type_index as usize) == Some(&false);
        batch.decode(
            |entry, _| is_needless(entry),
            #[inline(always)]
            |event, entry, _| if is_needless(entry) { None } else { self.event(&event, true) },
        )
    }

    /// The rule for the type of `event`, if a dialect knows it.
    #[inline(always)]
    pub fn rule(&self, event: &Event<'_>) -> Option<&Rule> {
        self.rules.get(event.type_index())?.as_ref()
    }

    /// What `event` means, unless no dialect knows it or it lacks a field that its type declares.
    /// If `is_told`, the tracker knows already who is running.
    #[inline(always)]
    pub fn event(&mut self, event: &Event<'_>, is_told: bool) -> Option<SchedEvent> {
        let rule = self.rules.get_mut(event.type_index())?.as_mut()?;
        let mut fields = Fields { event, payload: event.payload(), cache: &mut self.cache };
        let kind = fields.kind(&mut rule.decoder)?;
        let (is_told, has_stack) = match kind {
            EventKind::Switch { .. } | EventKind::SwitchOut(..) => (true, true),
            EventKind::SwitchIn(_) => (true, false),
            EventKind::Wakeup { .. } => (is_told && !self.extras.wakers, true),
            // A child starts in its parent's cgroup, which no switch may have told yet.
            EventKind::Fork { .. } => (false, false),
            _ => (is_told, false),
        };
        let running = if is_told { None } else { rule.running.and_then(|tid| fields.id(tid)) };
        let running = running.map(|tid| fields.unnamed(tid, true));
        let stack =
            if has_stack && self.extras.stacks { self.cache.interner().stack(event) } else { None };
        Some(SchedEvent { kind, running, stack })
    }
}

impl Decode for Decoder {
    fn decode(&mut self, batch: &Batch) -> Batch {
        if self.view == View::Program {
            // Its names and losses are not the kernel's.
            return Batch::default();
        }
        self.begin_batch(batch.types());
        let tells_nothing =
            |rule: &Option<_>| matches!(rule, Some(Rule { decoder: EventDecoder::Nothing, .. }));
        let is_thin: Vec<_> = self.rules.iter().map(tells_nothing).collect();
        let is_needless = |entry: &Entry, next: &Entry| {
            is_thin.get(entry.type_index as usize).is_some_and(|&is_thin| is_thin)
                & is_followed(entry, next)
        };
        let (mut told, mut newest_ns) = ((Entry::NO_CPU, 0), 0);
        let decoded = batch.decode(
            is_needless,
            #[inline(always)]
            |event, entry, next| {
                // The last event of a stretch tells too, since a loss may have come in between.
                let is_told = told == (entry.cpu, stretch(entry))
                    && next.is_some_and(|next| is_followed(entry, next));
                (told, newest_ns) = ((entry.cpu, stretch(entry)), entry.time_ns.max(newest_ns));
                self.event(&event, is_told)
            },
        );
        let mut interner = self.cache.interner.lock();
        interner.newest_ns = interner.newest_ns.max(newest_ns);
        decoded
    }
}

/// The fields of one event.
struct Fields<'a> {
    event: &'a Event<'a>,
    payload: &'a [u8],
    cache: &'a mut Cache,
}

impl Fields<'_> {
    #[inline(always)]
    fn kind(&mut self, decoder: &mut EventDecoder) -> Option<EventKind> {
        let (event, payload) = (self.event, self.payload);
        Some(match decoder {
            EventDecoder::Nothing => EventKind::Nothing,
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
                is_in_interrupt: flags
                    .and_then(|flags| flags.read(payload))
                    .is_some_and(|flags| is_in_interrupt(flags as u8)),
                thread: self.thread(thread, false)?,
                prio: self.prio(thread),
                cpu: cpu.and_then(|cpu| self.cpu(cpu)),
            },
            EventDecoder::Migration { thread, cpu } => {
                EventKind::Migration { thread: self.thread(thread, false)?, cpu: self.cpu(*cpu)? }
            }
            EventDecoder::Fork { parent, child } => {
                EventKind::Fork { parent_tid: self.id(*parent)?, child: self.thread(child, false)? }
            }
            EventDecoder::Exec { old_tid, tid } => {
                EventKind::Exec { old_tid: self.id(*old_tid)?, tid: self.id(*tid)? }
            }
            EventDecoder::InterruptEntry { number, name } => {
                let number = number.and_then(|number| number.read(payload)).unwrap_or(0);
                EventKind::InterruptEntry(self.cache.interrupt(event, number, *name))
            }
            EventDecoder::InterruptExit => EventKind::InterruptExit,
            EventDecoder::Timer { timer, function } => {
                let (address, function) =
                    (timer.read(payload)? as u64, function.read(payload)? as u64);
                EventKind::Timer(self.cache.interner().timer(Timer { address, function }))
            }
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
        let named = (self.id(fields.tid)?, fields.name(self.event, self.payload));
        Some(self.cache.task(named, fields.is_idle, is_running.then_some(self.event)))
    }

    #[inline(always)]
    fn unnamed(&mut self, tid: u32, is_running: bool) -> TaskId {
        self.cache.task((tid, &[]), |_| false, is_running.then_some(self.event))
    }

    #[inline(always)]
    fn prio(&self, fields: &ThreadFields) -> Option<Prio> {
        let (field, offset) = fields.prio?;
        Prio::new(field.read(self.payload)?.wrapping_add(offset.into()))
    }

    #[inline(always)]
    fn cpu(&self, field: PayloadInt) -> Option<u16> {
        field.read(self.payload)?.try_into().ok()
    }

    #[inline(always)]
    fn id(&self, field: PayloadInt) -> Option<u32> {
        id(field, self.payload)
    }
}
