//! From events to [`SchedEvent`]s. This runs where the trace is read, on records in any order.

use tracemill_model::{Batch, Decode, Decoding, Entry, Event, Item, Types, View};

use super::cache::Cache;
use super::dialect::{EventDecoder, Rule, Stage};
use super::event::{EventKind, SchedEvent};
use super::fields::Fields;
use super::interner::{SharedInterner, StackOf, Turn};
use super::plain::Plain;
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
    next.cpu == entry.cpu && next.type_index != Entry::SIDEBAND && stretch(entry) == stretch(next)
}

type Kept<'a> = Decoding<'a, SchedEvent>;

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
    /// Both by the index of the type.
    rules: Vec<Option<Rule>>,
    plain: Vec<Plain>,
    tables: SharedTables,
    cache: Cache,
}

impl Decoder {
    pub fn new(view: View, extras: Extras, tables: SharedTables) -> Self {
        let cache = Cache::new(SharedInterner::new(tables.clone()));
        Self { view, extras, rules: Vec::new(), plain: Vec::new(), tables, cache }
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
            let stacks = |of| Rule::of_stacks(of, &self.view).filter(|_| self.extras.stacks);
            let rule = |of| stacks(of).or_else(|| Rule::new(of, types, &self.view));
            self.rules = types.iter().map(|of| rule(of.as_ref())).collect();
            let plain = self.rules.iter().zip(types.iter()).map(|(rule, of)| {
                let decoder = rule.as_ref().map(|rule| &rule.decoder);
                let has_stack = self.extras.stacks
                    && of.roles.call_chain.is_some()
                    && matches!(
                        decoder,
                        Some(
                            EventDecoder::Switch { .. }
                                | EventDecoder::Wakeup { stage: Stage::Waking, .. }
                        )
                    );
                let decoder = decoder.filter(|it| {
                    !(self.extras.wakers && matches!(it, EventDecoder::Wakeup { .. }))
                });
                decoder.and_then(|it| Plain::new(it, of, has_stack)).unwrap_or(Plain::NONE)
            });
            self.plain = plain.collect();
            for (rule, of) in self.rules.iter().zip(types.iter()) {
                let Some(rule) = rule else { continue };
                if matches!(rule.decoder, EventDecoder::Wakeup { flags: Some(_), .. }) {
                    self.tables.note_wakeup_flags();
                }
                match rule.decoder {
                    EventDecoder::Switch { .. } => self.tables.note_limits(rule.limits),
                    EventDecoder::Timer { .. } => self.tables.note_timers(),
                    EventDecoder::Throttle { .. } => self.tables.note_throttles(),
                    EventDecoder::Migration { .. } => self.tables.note_migrations(),
                    EventDecoder::Wakeup { stage: Stage::Queued, .. } => {
                        self.tables.note_enqueues(&of.name)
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
            Some(EventDecoder::Block { .. }) => false,
            Some(EventDecoder::Fork { .. } | EventDecoder::Wakeup { .. }) => has_wakeups,
            Some(_) => true,
        };
        let wanted: Vec<_> = self.rules.iter().map(is_wanted).collect();
        // The types come in no order, so a branch on them would cost more than the rest.
        let (mut chosen, mut count) = (vec![0; batch.entries().len()], 0);
        for (index, entry) in batch.entries().iter().enumerate() {
            chosen[count] = index as u32;
            count += usize::from(*wanted.get(entry.type_index as usize).unwrap_or(&true));
        }
        let mut kept = Decoding::new(batch);
        for entry in chosen[..count].iter().map(|&index| &batch.entries()[index as usize]) {
            self.keep(batch.item(entry), entry, true, &mut kept);
        }
        kept.finish()
    }

    /// The rule for the type of `event`, if a dialect knows it.
    #[inline(always)]
    pub fn rule(&self, event: &Event<'_>) -> Option<&Rule> {
        self.rules.get(event.type_index())?.as_ref()
    }

    /// Gives `keep` what `event` means, unless no dialect knows it or it lacks a field that its type
    /// declares. If `is_told`, the tracker knows already who is running.
    #[inline(always)]
    pub fn event(&mut self, event: &Event<'_>, is_told: bool, mut keep: impl FnMut(SchedEvent)) {
        let plain = self.plain.get_mut(event.type_index());
        if let Some(plain) = plain.filter(|plain| is_told || plain.is_switch())
            && read_plain(plain, event, &mut self.cache, &mut keep).is_some()
        {
            debug_assert!(self.is_read_alike(*event));
        } else if let Some(event) = self.any_event(*event, is_told) {
            keep(event);
        }
    }

    /// Whether the short cut gives what the long way does.
    fn is_read_alike(&mut self, event: Event<'_>) -> bool {
        let (plain, mut read) = (&mut self.plain[event.type_index()], None);
        read_plain(plain, &event, &mut self.cache, |event| read = Some(event));
        let long = self.any_event(event, true);
        // A stack that it is too early to add may be added by another decoder between the two.
        let is_early = self.cache.turn == Turn::TooEarly;
        let settled = |it: SchedEvent| SchedEvent { stack: it.stack.filter(|_| !is_early), ..it };
        read.map(settled) == long.map(settled)
    }

    #[inline(always)]
    fn keep(&mut self, item: Item<'_>, entry: &Entry, is_told: bool, kept: &mut Kept<'_>) {
        match item {
            Item::Event(event) => self.event(
                &event,
                is_told,
                #[inline(always)]
                |event| kept.push(entry, event),
            ),
            _ => kept.push_sideband(entry),
        }
    }

    /// Takes the first of `entries` for as long as each is plain and is followed on its CPU, where
    /// it is known who is running. Returns the rest.
    #[inline(never)]
    fn keep_plain<'a>(
        &mut self,
        batch: &Batch,
        mut entries: &'a [Entry],
        kept: &mut Kept<'_>,
    ) -> &'a [Entry] {
        while let [entry, next, ..] = entries
            && is_followed(entry, next)
            && let Some(plain) = self.plain.get_mut(entry.type_index as usize)
        {
            if !plain.is_thin() {
                let block = &batch.block(entry.block as usize).1.bytes;
                let read = if !plain.has_stack {
                    plain.read(
                        entry,
                        block,
                        &self.cache,
                        #[inline(always)]
                        |event| kept.push(entry, event),
                    )
                } else if let Item::Event(event) = batch.item(entry) {
                    with_stack(plain, &event, &mut self.cache).map(|event| kept.push(entry, event))
                } else {
                    None
                };
                if read.is_none() {
                    break;
                }
                debug_assert!(
                    matches!(batch.item(entry), Item::Event(it) if self.is_read_alike(it))
                );
            }
            entries = &entries[1..];
        }
        entries
    }

    #[inline(never)]
    fn any_event(&mut self, event: Event<'_>, is_told: bool) -> Option<SchedEvent> {
        let rule = self.rules.get_mut(event.type_index())?.as_mut()?;
        let mut fields = Fields::new(&event, &mut self.cache);
        let kind = fields.kind(&mut rule.decoder)?;
        let is_told = match kind {
            EventKind::Switch { .. }
            | EventKind::SwitchOut(..)
            | EventKind::SwitchIn(_)
            | EventKind::Sample
            | EventKind::Stack(_) => true,
            EventKind::Wakeup { .. } => is_told && !self.extras.wakers,
            // A child starts in its parent's cgroup, which no switch may have told yet.
            EventKind::Fork { .. } => false,
            _ => is_told,
        };
        let running = if is_told { None } else { fields.running(rule.running) };
        let has_chain = self.extras.stacks && event.event_type().roles.call_chain.is_some();
        let stack = StackOf::new(&kind).filter(|&of| has_chain || of == StackOf::Ftrace);
        let stack = stack.and_then(|of| self.cache.stack(&event, of));
        Some(SchedEvent { kind, running, stack })
    }
}

#[inline(always)]
fn read_plain(
    plain: &mut Plain,
    event: &Event<'_>,
    cache: &mut Cache,
    keep: impl FnMut(SchedEvent),
) -> Option<()> {
    match plain.has_stack {
        true => with_stack(plain, event, cache).map(keep),
        false => plain.read(event.entry(), event.block(), cache, keep),
    }
}

#[inline(never)]
fn with_stack(plain: &mut Plain, event: &Event<'_>, cache: &mut Cache) -> Option<SchedEvent> {
    let mut read = None;
    plain.read(event.entry(), event.block(), cache, |event| read = Some(event));
    let read = read?;
    Some(SchedEvent {
        stack: StackOf::new(&read.kind).and_then(|of| cache.stack(event, of)),
        ..read
    })
}

impl Decode for Decoder {
    fn decode(&mut self, batch: &Batch) -> Batch {
        if self.view == View::Program {
            // Its names and losses are not the kernel's.
            return Batch::default();
        }
        self.begin_batch(batch.types());
        // Here the misses overlap. Between the branches of decoding they would not.
        for entry in batch.entries().iter().take_while(|_| self.cache.is_large()) {
            let block = &batch.block(entry.block as usize).1.bytes;
            let plain = self.plain.get(entry.type_index as usize);
            self.cache.prefetch(plain.map_or(0, |plain| plain.subject(entry, block)));
        }
        let (mut kept, mut entries) = (Decoding::new(batch), batch.entries());
        // The CPU and the stretch of the latest event that was kept, and the CPU of the entry before.
        let (mut told, mut before, mut newest) = ((Entry::NO_CPU, 0), None, 0);
        while let Some(entry) = entries.split_off_first() {
            let is_followed = entries.first().is_some_and(|next| is_followed(entry, next));
            let is_first = before != Some(entry.cpu);
            let plain = self.plain.get(entry.type_index as usize);
            before = plain.and(Some(entry.cpu));
            if is_followed && !is_first && plain.is_some_and(Plain::is_thin) {
                continue;
            }
            let (place, is_event) = ((entry.cpu, stretch(entry)), plain.is_some());
            // The last event of a stretch tells too, since a loss may have come in between.
            self.keep(batch.item(entry), entry, told == place && is_followed, &mut kept);
            if is_event {
                (told, newest) = (place, newest.max(stretch(entry)));
                if is_followed {
                    entries = self.keep_plain(batch, entries, &mut kept);
                }
            }
        }
        let mut interner = self.cache.interner.lock();
        interner.newest_ns = interner.newest_ns.max(newest << STRETCH_BITS | !(!0 << STRETCH_BITS));
        drop(interner);
        kept.finish()
    }

    fn decode_ahead(&mut self, batch: &Batch) -> Option<Batch> {
        self.cache.turn = Turn::Ahead;
        let decoded = self.decode(batch);
        (std::mem::take(&mut self.cache.turn) == Turn::Ahead).then_some(decoded)
    }

    fn duplicate(&self) -> Box<dyn Decode> {
        let cache = Cache::new(self.cache.interner.clone());
        Box::new(Self { cache, ..Self::new(self.view.clone(), self.extras, self.tables.clone()) })
    }
}
