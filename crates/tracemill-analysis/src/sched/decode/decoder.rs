//! From events to actions. This runs on the reading thread, on records in any order.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracemill_model::{Batch, Condensed, Digest, Entry, Event, Types, View};

use super::cache::{DecodeCache, Offsets};
use super::dialect::{EventDecoder, Named, Rule, Stage, id, is_in_interrupt};
use super::event::{MAX_CPUS, SchedEvent};
use super::tables::{Name, Place, SharedTables, TaskId, TaskInfo, Timer, padded};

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

pub(crate) struct Decoder {
    view: View,
    /// Both by the index of the type.
    rules: Vec<Option<Rule>>,
    paths: Vec<DecodePath>,
    cache: DecodeCache,
    interner: Interner,
    /// Whether each wakeup tells who is running, for [`super::tracker::Observer::SHOWS_WAKERS`].
    pub tells_wakers: bool,
}

/// The quickest way to deal with the events of one type.
#[derive(Clone, Copy)]
#[repr(u8)]
enum DecodePath {
    /// They tell only who is running.
    Thin,
    /// Through [`DecodeCache`], if the payload has this length.
    Recall(Offsets, u32),
    InFull,
}

/// The tables as the reading thread knows it.
struct Interner {
    shared_tables: SharedTables,
    /// Each name has a number, which keeps the keys of the task infos small.
    names: FxHashMap<Name, (u32, Arc<Name>)>,
    /// By tid, name, cgroup and ids.
    tasks: FxHashMap<(u32, u32, u64, [u32; 2]), TaskId>,
    /// By the index of the event's type, and the interrupt's number.
    interrupts: FxHashMap<(usize, i64), u32>,
    timers: FxHashMap<Timer, u32>,
}

impl Decoder {
    pub fn new(view: View, shared_tables: SharedTables) -> Self {
        let (rules, paths, cache, names, tasks, interrupts, timers) = Default::default();
        Self {
            view,
            rules,
            paths,
            cache,
            tells_wakers: false,
            interner: Interner { shared_tables, names, tasks, interrupts, timers },
        }
    }

    /// From now on, refers to no task info that it has added so far.
    pub fn forget_tasks(&mut self) {
        self.interner.names.clear();
        self.interner.tasks.clear();
        self.cache = DecodeCache::default();
    }

    pub fn learn(&mut self, types: &Types) {
        // A rule can depend on which other types there are, so a new one renews them all.
        if self.rules.len() != types.len() {
            self.rules = types.iter().map(|of| Rule::new(of, types, &self.view)).collect();
            for rule in self.rules.iter().flatten() {
                match rule.decoder {
                    EventDecoder::Switch { .. } => {
                        self.interner.shared_tables.note_limits(rule.limits)
                    }
                    EventDecoder::Timer { .. } => self.interner.shared_tables.note_timers(),
                    EventDecoder::Migration { .. } => self.interner.shared_tables.note_migrations(),
                    EventDecoder::Wakeup { stage: Stage::Queued, .. } => {
                        self.interner.shared_tables.note_enqueues()
                    }
                    _ => {}
                }
            }
            self.paths =
                self.rules.iter().map(|rule| DecodePath::new(rule, self.tells_wakers)).collect();
        }
    }

    pub fn condense(&mut self, batch: Batch) -> Condensed {
        self.learn(batch.types());
        let is_thin: Vec<_> =
            self.paths.iter().map(|path| matches!(path, DecodePath::Thin)).collect();
        let is_needless = |entry: &Entry, next: &Entry| {
            is_thin.get(entry.type_index as usize).is_some_and(|&is_thin| is_thin)
                & is_followed(entry, next)
        };
        let mut told = (Entry::NO_CPU, 0);
        batch.condense(
            is_needless,
            #[inline(always)]
            |event, entry, next| {
                // The last event of a stretch tells too, since a loss may have come in between.
                let is_told = told == (entry.cpu, stretch(entry))
                    && next.is_some_and(|next| is_followed(entry, next));
                told = (entry.cpu, stretch(entry));
                self.recall(&event, is_told).or_else(|| self.digest(event, is_told))
            },
        )
    }

    /// Only what shows whether switches are missing, and the wakeups if `has_wakeups`. That is far
    /// quicker than [`Decoder::condense`] where the CPUs' events are mixed.
    pub fn skim(&mut self, batch: Batch, has_wakeups: bool) -> Condensed {
        self.learn(batch.types());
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
        batch.condense(
            |entry, _| is_needless(entry),
            #[inline(always)]
            |event, entry, _| {
                (!is_needless(entry)).then_some(())?;
                self.recall(&event, true).or_else(|| self.digest(event, true))
            },
        )
    }

    /// The rule for the type of `event`, if a dialect knows it.
    #[inline(always)]
    pub fn rule(&self, event: &Event<'_>) -> Option<&Rule> {
        self.rules[event.type_index()].as_ref()
    }

    /// The digest of `event`, if it adds nothing to the tables and is quick to make.
    #[inline(always)]
    pub fn recall(&self, event: &Event<'_>, is_told: bool) -> Option<Digest> {
        let DecodePath::Recall(offsets, length) = &self.paths[event.type_index()] else {
            return None;
        };
        let is_whole = event.payload().len() >= *length as usize;
        (is_whole && (is_told || matches!(offsets, Offsets::Switch { .. }))).then_some(())?;
        self.cache.recall(offsets, event)
    }

    #[inline(never)]
    pub fn digest(&mut self, event: Event<'_>, is_told: bool) -> Option<Digest> {
        let rule = self.rules[event.type_index()].as_mut()?;
        let sched_event = self.interner.sched_event(&mut rule.decoder, &event)?;
        if let DecodePath::Recall(offsets, _) = self.paths[event.type_index()] {
            self.cache.remember(offsets, &event, sched_event);
        }
        let is_told = match sched_event {
            // A child starts in its parent's cgroup, which no switch may have told yet.
            SchedEvent::Fork { .. } => false,
            SchedEvent::Wakeup { .. } if self.tells_wakers => false,
            _ => is_told,
        };
        let running = rule.running.filter(|_| !is_told && !sched_event.is_switch());
        let running = running.and_then(|field| id(field, event.payload()));
        Some(
            sched_event.pack(
                running.map(|tid| self.interner.sight(Named { tid, name: &[] }, Some(&event))),
            ),
        )
    }
}

impl DecodePath {
    fn new(rule: &Option<Rule>, tells_wakers: bool) -> Self {
        match rule.as_ref().map(|rule| &rule.decoder) {
            None => Self::InFull,
            Some(EventDecoder::Nothing) => Self::Thin,
            Some(EventDecoder::Wakeup { .. }) if tells_wakers => Self::InFull,
            Some(decoder) => Offsets::of(decoder)
                .map_or(Self::InFull, |(offsets, length)| Self::Recall(offsets, length as u32)),
        }
    }
}

impl Interner {
    /// `None` if the event lacks a field that its type declares.
    fn sched_event(&mut self, decoder: &mut EventDecoder, event: &Event<'_>) -> Option<SchedEvent> {
        let payload = event.payload();
        let a_cpu = |field| id(field, payload).filter(|&cpu| cpu < MAX_CPUS);
        let unnamed = |tid| Named { tid, name: &[] };
        Some(match decoder {
            EventDecoder::Nothing => SchedEvent::Nothing,
            EventDecoder::Switch { prev, states, next } => SchedEvent::Switch {
                prev: Some(self.sight(prev.read(event, payload)?, Some(event))),
                state: states.read(payload)?,
                next: self.sight(next.read(event, payload)?, None),
            },
            EventDecoder::Wakeup { succeeded: Some(succeeded), .. }
                if succeeded.read(payload)? == 0 =>
            {
                SchedEvent::Nothing
            }
            EventDecoder::Wakeup { stage, thread, cpu, flags, .. } => {
                let is_in_interrupt = flags
                    .and_then(|flags| flags.read(payload))
                    .is_some_and(|flags| is_in_interrupt(flags as u8));
                let thread = self.sight(thread.read(event, payload)?, None);
                SchedEvent::Wakeup {
                    stage: *stage,
                    is_in_interrupt,
                    thread,
                    cpu: cpu.and_then(a_cpu),
                }
            }
            EventDecoder::Migration { thread, cpu } => SchedEvent::Migration {
                thread: self.sight(thread.read(event, payload)?, None),
                cpu: a_cpu(*cpu)?,
            },
            EventDecoder::Fork { parent, child } => SchedEvent::Fork {
                parent_tid: id(*parent, payload)?,
                child: self.sight(child.read(event, payload)?, None),
            },
            EventDecoder::Exec { old_tid, tid } => {
                SchedEvent::Exec { old_tid: id(*old_tid, payload)?, tid: id(*tid, payload)? }
            }
            EventDecoder::InterruptEntry { number, name } => {
                let number = number.and_then(|number| number.read(payload)).unwrap_or(0);
                let known = self.interrupts.entry((event.type_index(), number));
                SchedEvent::InterruptEntry(
                    *known.or_insert_with(|| self.shared_tables.interrupt(name(event))),
                )
            }
            EventDecoder::InterruptExit => SchedEvent::InterruptExit,
            EventDecoder::Timer { timer, function } => {
                let timer = Timer {
                    address: timer.read(payload)? as u64,
                    function: function.read(payload)? as u64,
                };
                SchedEvent::Timer(
                    *self.timers.entry(timer).or_insert_with(|| self.shared_tables.timer(timer)),
                )
            }
            EventDecoder::Handover { state, next } => SchedEvent::Switch {
                prev: event.tid().map(|tid| self.sight(unnamed(tid), Some(event))),
                state: (*state).into(),
                next: self.sight(unnamed(id(*next, payload)?), None),
            },
            EventDecoder::Departure { prev, states } => SchedEvent::SwitchOut(
                self.sight(prev.read(event, payload)?, Some(event)),
                states.read(payload)?,
            ),
            EventDecoder::SwitchIn => {
                SchedEvent::SwitchIn(self.sight(unnamed(event.tid()?), Some(event)))
            }
            EventDecoder::SwitchOut(state) => SchedEvent::SwitchOut(
                self.sight(unnamed(event.tid()?), Some(event)),
                (*state).into(),
            ),
        })
    }

    /// The index for what is said of `named`, and of its place if `running` is an event of its own.
    fn sight(&mut self, Named { tid, name }: Named<'_>, running: Option<&Event<'_>>) -> TaskId {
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
            self.shared_tables.task(TaskInfo { tid, name, place, cgroup })
        })
    }
}
