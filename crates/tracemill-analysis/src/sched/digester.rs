//! From events to actions. This runs on the reading thread, on records in any order.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracemill_model::{Batch, Condensed, Digest, Entry, Event, Types, View};

use super::action::Action;
use super::dialect::{Meaning, Named, Rule, Stage, id, is_in_interrupt};
use super::dictionary::{Additions, Name, Place, Sighted, Sighting, Timer, padded};
use super::recent::{Offsets, Recent};
use super::tracker::MOST_CPUS;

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
    (next.cpu == entry.cpu) & (next.type_index != Entry::ASIDE) & (stretch(entry) == stretch(next))
}

pub(super) struct Digester {
    view: View,
    /// Both by the index of the type.
    rules: Vec<Option<Rule>>,
    ways: Vec<Way>,
    recent: Recent,
    indices: Indices,
    /// Whether each wakeup tells who is running, for [`super::tracker::Observer::SHOWS_WAKERS`].
    pub tells_wakers: bool,
}

/// The quickest way to deal with the events of one type.
#[derive(Clone, Copy)]
#[repr(u8)]
enum Way {
    /// They tell only who is running.
    Thin,
    /// Through [`Recent`], if the payload has this length.
    Recall(Offsets, u32),
    InFull,
}

/// The dictionary as the reading thread knows it.
struct Indices {
    additions: Additions,
    /// Each name has a number, which keeps the keys of the sightings small.
    names: FxHashMap<Name, (u32, Arc<Name>)>,
    /// By tid, name, cgroup and ids.
    sightings: FxHashMap<(u32, u32, u64, [u32; 2]), Sighted>,
    /// By the index of the event's type, and the interrupt's number.
    interrupts: FxHashMap<(usize, i64), u32>,
    timers: FxHashMap<Timer, u32>,
}

impl Digester {
    pub fn new(view: View, additions: Additions) -> Self {
        let (rules, ways, recent, names, sightings, interrupts, timers) = Default::default();
        Self {
            view,
            rules,
            ways,
            recent,
            tells_wakers: false,
            indices: Indices { additions, names, sightings, interrupts, timers },
        }
    }

    /// From now on, refers to no sighting that it has added so far.
    pub fn forget_sightings(&mut self) {
        self.indices.names.clear();
        self.indices.sightings.clear();
        self.recent = Recent::default();
    }

    pub fn learn(&mut self, types: &Types) {
        // A rule can depend on which other types there are, so a new one renews them all.
        if self.rules.len() != types.len() {
            self.rules = types.iter().map(|of| Rule::new(of, types, &self.view)).collect();
            for rule in self.rules.iter().flatten() {
                match rule.meaning {
                    Meaning::Switch { .. } => self.indices.additions.note_limits(rule.limits),
                    Meaning::Timer { .. } => self.indices.additions.note_timers(),
                    Meaning::Migration { .. } => self.indices.additions.note_migrations(),
                    Meaning::Wakeup { stage: Stage::Queued, .. } => {
                        self.indices.additions.note_enqueues()
                    }
                    _ => {}
                }
            }
            self.ways = self.rules.iter().map(|rule| Way::new(rule, self.tells_wakers)).collect();
        }
    }

    pub fn condense(&mut self, batch: Batch) -> Condensed {
        self.learn(batch.types());
        let is_thin: Vec<_> = self.ways.iter().map(|way| matches!(way, Way::Thin)).collect();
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
    /// quicker than [`Digester::condense`] where the CPUs' events are mixed.
    pub fn skim(&mut self, batch: Batch, has_wakeups: bool) -> Condensed {
        self.learn(batch.types());
        let is_wanted = |rule: &Option<Rule>| match rule.as_ref().map(|rule| &rule.meaning) {
            None | Some(Meaning::Nothing | Meaning::Timer { .. } | Meaning::Migration { .. }) => {
                false
            }
            Some(Meaning::InterruptEntry { .. } | Meaning::InterruptExit) => false,
            Some(Meaning::Fork { .. } | Meaning::Wakeup { .. }) => has_wakeups,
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

    /// The digest of `event`, if it adds nothing to the dictionary and is quick to make.
    #[inline(always)]
    pub fn recall(&self, event: &Event<'_>, is_told: bool) -> Option<Digest> {
        let Way::Recall(offsets, length) = &self.ways[event.type_index()] else { return None };
        let is_whole = event.payload().len() >= *length as usize;
        (is_whole && (is_told || matches!(offsets, Offsets::Switch { .. }))).then_some(())?;
        self.recent.recall(offsets, event)
    }

    #[inline(never)]
    pub fn digest(&mut self, event: Event<'_>, is_told: bool) -> Option<Digest> {
        let rule = self.rules[event.type_index()].as_mut()?;
        let action = self.indices.action(&mut rule.meaning, &event)?;
        if let Way::Recall(offsets, _) = self.ways[event.type_index()] {
            self.recent.remember(offsets, &event, action);
        }
        let is_told = match action {
            // A child starts in its parent's cgroup, which no switch may have told yet.
            Action::Fork { .. } => false,
            Action::Wakeup { .. } if self.tells_wakers => false,
            _ => is_told,
        };
        let running = rule.running.filter(|_| !is_told && !action.is_switch());
        let running = running.and_then(|field| id(field, event.payload()));
        Some(
            action.pack(
                running.map(|tid| self.indices.sight(Named { tid, name: &[] }, Some(&event))),
            ),
        )
    }
}

impl Way {
    fn new(rule: &Option<Rule>, tells_wakers: bool) -> Self {
        match rule.as_ref().map(|rule| &rule.meaning) {
            None => Self::InFull,
            Some(Meaning::Nothing) => Self::Thin,
            Some(Meaning::Wakeup { .. }) if tells_wakers => Self::InFull,
            Some(meaning) => Offsets::of(meaning)
                .map_or(Self::InFull, |(offsets, length)| Self::Recall(offsets, length as u32)),
        }
    }
}

impl Indices {
    /// `None` if the event lacks a field that its type declares.
    fn action(&mut self, meaning: &mut Meaning, event: &Event<'_>) -> Option<Action> {
        let payload = event.payload();
        let a_cpu = |field| id(field, payload).filter(|&cpu| cpu < MOST_CPUS);
        let unnamed = |tid| Named { tid, name: &[] };
        Some(match meaning {
            Meaning::Nothing => Action::Nothing,
            Meaning::Switch { prev, states, next } => Action::Switch {
                prev: Some(self.sight(prev.read(event, payload)?, Some(event))),
                state: states.read(event, payload)?,
                next: self.sight(next.read(event, payload)?, None),
            },
            Meaning::Wakeup { succeeded: Some(succeeded), .. } if succeeded.read(payload)? == 0 => {
                Action::Nothing
            }
            Meaning::Wakeup { stage, thread, cpu, flags, .. } => {
                let is_in_interrupt = flags
                    .and_then(|flags| flags.read(payload))
                    .is_some_and(|flags| is_in_interrupt(flags as u8));
                let thread = self.sight(thread.read(event, payload)?, None);
                Action::Wakeup { stage: *stage, is_in_interrupt, thread, cpu: cpu.and_then(a_cpu) }
            }
            Meaning::Migration { thread, cpu } => Action::Migration {
                thread: self.sight(thread.read(event, payload)?, None),
                cpu: a_cpu(*cpu)?,
            },
            Meaning::Fork { parent, child } => Action::Fork {
                parent_tid: id(*parent, payload)?,
                child: self.sight(child.read(event, payload)?, None),
            },
            Meaning::Exec { old_tid, tid } => {
                Action::Exec { old_tid: id(*old_tid, payload)?, tid: id(*tid, payload)? }
            }
            Meaning::InterruptEntry { number, name } => {
                let number = number.and_then(|number| number.read(payload)).unwrap_or(0);
                let known = self.interrupts.entry((event.type_index(), number));
                Action::InterruptEntry(
                    *known.or_insert_with(|| self.additions.interrupt(name(event))),
                )
            }
            Meaning::InterruptExit => Action::InterruptExit,
            Meaning::Timer { timer, function } => {
                let timer = Timer {
                    address: timer.read(payload)? as u64,
                    function: function.read(payload)? as u64,
                };
                Action::Timer(
                    *self.timers.entry(timer).or_insert_with(|| self.additions.timer(timer)),
                )
            }
            Meaning::Handover { state, next } => Action::Switch {
                prev: event.tid().map(|tid| self.sight(unnamed(tid), Some(event))),
                state: (*state).into(),
                next: self.sight(unnamed(id(*next, payload)?), None),
            },
            Meaning::Departure { prev, states } => Action::SwitchOut(
                self.sight(prev.read(event, payload)?, Some(event)),
                states.read(event, payload)?,
            ),
            Meaning::SwitchIn => Action::SwitchIn(self.sight(unnamed(event.tid()?), Some(event))),
            Meaning::SwitchOut(state) => {
                Action::SwitchOut(self.sight(unnamed(event.tid()?), Some(event)), (*state).into())
            }
        })
    }

    /// The index for what is said of `named`, and of its place if `running` is an event of its own.
    fn sight(&mut self, Named { tid, name }: Named<'_>, running: Option<&Event<'_>>) -> Sighted {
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
        *self.sightings.entry(key).or_insert_with(|| {
            let name = name.map(|(_, name)| name.clone());
            self.additions.sighting(Sighting { tid, name, place, cgroup })
        })
    }
}
