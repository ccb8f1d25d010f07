//! From events to [`SchedEvent`]s. This runs where the trace is read, on records in any order.

use std::sync::Arc;

use tracemill_model::{Batch, Decode, Entry, Event, Types, View};

use super::cache::Cache;
use super::dialect::{EventDecoder, Rule, Stage};
use super::event::{EventKind, SchedEvent};
use super::fields::{Fields, plain_length};
use super::interner::{SharedInterner, Turn};
use super::tables::SharedTables;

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
    /// Both by the index of the type. A rule comes with its [`plain_length`], and a thin type tells
    /// only who is running.
    rules: Vec<Option<(Rule, Option<u8>)>>,
    is_thin: Arc<[bool]>,
    tables: SharedTables,
    cache: Cache,
}

impl Decoder {
    pub fn new(view: View, extras: Extras, tables: SharedTables) -> Self {
        let cache = Cache::new(SharedInterner::new(tables.clone()));
        Self { view, extras, rules: Vec::new(), is_thin: Arc::default(), tables, cache }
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
            let rule = |of| {
                let rule = Rule::new(of, types, &self.view)?;
                let has_extras = match rule.decoder {
                    EventDecoder::Wakeup { .. } => self.extras.wakers || self.extras.stacks,
                    _ => self.extras.stacks,
                };
                let length = plain_length(&rule.decoder).filter(|_| !has_extras);
                Some((rule, length))
            };
            self.rules = types.iter().map(|of| rule(of)).collect();
            let is_thin = |rule: &Option<_>| {
                matches!(rule, Some((Rule { decoder: EventDecoder::Nothing, .. }, _)))
            };
            self.is_thin = self.rules.iter().map(is_thin).collect();
            for (rule, _) in self.rules.iter().flatten() {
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
        let is_wanted = |rule: &Option<(Rule, _)>| match rule.as_ref().map(|rule| &rule.0.decoder) {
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
            |event, entry, _, kept| {
                if !is_needless(entry) {
                    self.event(
                        &event,
                        true,
                        #[inline(always)]
                        |event| kept.push(event),
                    )
                }
            },
        )
    }

    /// The rule for the type of `event`, if a dialect knows it.
    #[inline(always)]
    pub fn rule(&self, event: &Event<'_>) -> Option<&Rule> {
        Some(&self.rules.get(event.type_index())?.as_ref()?.0)
    }

    /// Gives `keep` what `event` means, unless no dialect knows it or it lacks a field that its type
    /// declares. If `is_told`, the tracker knows already who is running.
    ///
    /// Each way has its own call: to return from both would copy the result through memory.
    #[inline(always)]
    pub fn event(&mut self, event: &Event<'_>, is_told: bool, keep: impl FnOnce(SchedEvent)) {
        if let Some(Some((rule, Some(length)))) = self.rules.get_mut(event.type_index())
            && (is_told || matches!(rule.decoder, EventDecoder::Switch { .. }))
            && let Some(mut fields) = Fields::plain(event, *length, &mut self.cache)
            && let Some(kind) = fields.kind(&mut rule.decoder)
        {
            keep(SchedEvent { kind, running: None, stack: None });
        } else if let Some(event) = self.any_event(*event, is_told) {
            keep(event);
        }
    }

    #[inline(never)]
    fn any_event(&mut self, event: Event<'_>, is_told: bool) -> Option<SchedEvent> {
        let (rule, _) = self.rules.get_mut(event.type_index())?.as_mut()?;
        let mut fields = Fields::any(&event, &mut self.cache);
        let kind = fields.kind(&mut rule.decoder)?;
        let (is_told, has_stack) = match kind {
            EventKind::Switch { .. } | EventKind::SwitchOut(..) => (true, true),
            EventKind::SwitchIn(_) => (true, false),
            EventKind::Wakeup { .. } => (is_told && !self.extras.wakers, true),
            // A child starts in its parent's cgroup, which no switch may have told yet.
            EventKind::Fork { .. } => (false, false),
            _ => (is_told, false),
        };
        let running = if is_told { None } else { fields.running(rule.running) };
        let stack = if has_stack && self.extras.stacks {
            self.cache.intern(|interner, turn| interner.stack(&event, turn))
        } else {
            None
        };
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
        let is_thin = self.is_thin.clone();
        let is_needless = |entry: &Entry, next: &Entry| {
            is_thin.get(entry.type_index as usize).is_some_and(|&is_thin| is_thin)
                & is_followed(entry, next)
        };
        let (mut told, mut newest_ns) = ((Entry::NO_CPU, 0), 0);
        let decoded = batch.decode(
            is_needless,
            #[inline(always)]
            |event, entry, next, kept| {
                // The last event of a stretch tells too, since a loss may have come in between.
                let is_told = told == (entry.cpu, stretch(entry))
                    && next.is_some_and(|next| is_followed(entry, next));
                (told, newest_ns) = ((entry.cpu, stretch(entry)), entry.time_ns.max(newest_ns));
                self.event(
                    &event,
                    is_told,
                    #[inline(always)]
                    |event| kept.push(event),
                )
            },
        );
        let mut interner = self.cache.interner.lock();
        interner.newest_ns = interner.newest_ns.max(newest_ns);
        decoded
    }

    fn decode_ahead(&mut self, batch: &Batch) -> Option<Batch> {
        self.cache.turn = Turn::Ahead;
        let decoded = self.decode(batch);
        (std::mem::take(&mut self.cache.turn) == Turn::Ahead).then_some(decoded)
    }

    fn duplicate(&self) -> Box<dyn Decode> {
        let (view, tables) = (self.view.clone(), self.tables.clone());
        let cache = Cache::new(self.cache.interner.clone());
        Box::new(Self {
            view,
            extras: self.extras,
            rules: Vec::new(),
            is_thin: Arc::default(),
            tables,
            cache,
        })
    }
}
