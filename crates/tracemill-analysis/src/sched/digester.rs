//! From events to actions. This runs on the reading thread, on records in any order.

use rustc_hash::FxHashMap;
use tracemill_model::{Batch, Condensed, Digest, Event, PerType, View};

use super::action::Action;
use super::dialect::{Meaning, Named, Rule, id};
use super::dictionary::{Additions, Name, Place, Sighted, Sighting, Timer};
use super::tracker::MOST_CPUS;

/// Who is running matters only until a switch says so, and telling it this often is enough. Most
/// other events are then dropped at once, which in a plain recording is nearly half.
const RUNNING_TOLD_EVERY_NS: u64 = 1_000_000;
const SLOTS: usize = 1024;

pub(super) struct Digester {
    view: View,
    rules: PerType<Option<Rule>>,
    indices: Indices,
    /// The CPU and the time for which it was last told who is running.
    told: (Option<u32>, u64),
}

/// The dictionary as the reading thread knows it.
struct Indices {
    additions: Additions,
    /// The latest sighting for each slot of tids, without and with a place.
    recent: Box<[[Option<(Brief, Sighted)>; 2]; SLOTS]>,
    sightings: FxHashMap<Sighting, Sighted>,
    /// By the address of the event's type, and the interrupt's number.
    interrupts: FxHashMap<(usize, i64), u32>,
    timers: FxHashMap<Timer, u32>,
}

/// Enough of a [`Sighting`] to know it again, with its name as the kernel stored it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Brief {
    name: [u8; 16],
    cgroup: u64,
    tid: u32,
    pid: u32,
}

impl Digester {
    pub fn new(view: View, additions: Additions) -> Self {
        let (sightings, interrupts, timers) = Default::default();
        let indices = Indices {
            additions,
            recent: Box::new([[None; 2]; SLOTS]),
            sightings,
            interrupts,
            timers,
        };
        Self { view, rules: PerType::default(), indices, told: (None, 0) }
    }

    pub fn condense(&mut self, batch: Batch) -> Condensed {
        let types = batch.types().clone();
        self.told = (None, 0);
        batch.condense(
            #[inline(always)]
            |event, is_followed| {
                let rule =
                    self.rules.get(&event, |of| Rule::new(of, &types, &self.view)).as_mut()?;
                let (cpu, time_ns) = (event.cpu(), event.time_ns()?);
                let is_told = is_followed
                    && cpu == self.told.0
                    && time_ns.wrapping_sub(self.told.1) < RUNNING_TOLD_EVERY_NS;
                if !is_told {
                    self.told = (cpu, time_ns);
                } else if let Meaning::Nothing = rule.meaning {
                    return None;
                }
                self.indices.digest(rule, &event, is_told)
            },
        )
    }
}

impl Indices {
    /// An event that lacks a field which its type declares is passed over.
    #[inline(always)]
    fn digest(&mut self, rule: &mut Rule, event: &Event<'_>, is_told: bool) -> Option<Digest> {
        let payload = event.payload();
        let a_cpu = |field| id(field, payload).filter(|&cpu| cpu < MOST_CPUS);
        let unnamed = |tid| Named { tid, name: &[] };
        let action = match &mut rule.meaning {
            Meaning::Nothing => Action::Nothing,
            Meaning::Switch { prev, states, next } => Action::Switch {
                prev: Some(self.sight(prev.read(event, payload)?, Some(event))),
                state: states.read(event, payload)?,
                next: self.sight(next.read(event, payload)?, None),
            },
            Meaning::Wakeup { succeeded: Some(succeeded), .. } if succeeded.read(payload)? == 0 => {
                Action::Nothing
            }
            Meaning::Wakeup { stage, thread, cpu, .. } => {
                let thread = self.sight(thread.read(event, payload)?, None);
                Action::Wakeup { stage: *stage, thread, cpu: cpu.and_then(a_cpu) }
            }
            Meaning::Migration { thread, cpu } => Action::Migration {
                thread: self.sight_rarely(thread.read(event, payload)?, None),
                cpu: a_cpu(*cpu)?,
            },
            Meaning::Fork { parent, child } => Action::Fork {
                parent_tid: id(*parent, payload)?,
                child: self.sight_rarely(child.read(event, payload)?, None),
            },
            Meaning::Exec { old_tid, tid } => {
                Action::Exec { old_tid: id(*old_tid, payload)?, tid: id(*tid, payload)? }
            }
            Meaning::InterruptEntry { number, name } => {
                let number = number.and_then(|number| number.read(payload)).unwrap_or(0);
                let known =
                    self.interrupts.entry((std::ptr::from_ref(event.event_type()).addr(), number));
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
                prev: event.tid().map(|tid| self.sight_rarely(unnamed(tid), Some(event))),
                state: *state,
                next: self.sight_rarely(unnamed(id(*next, payload)?), None),
            },
            Meaning::Departure { prev, states } => Action::SwitchOut(
                self.sight_rarely(prev.read(event, payload)?, Some(event)),
                states.read(event, payload)?,
            ),
            Meaning::SwitchIn => {
                Action::SwitchIn(self.sight_rarely(unnamed(event.tid()?), Some(event)))
            }
            Meaning::SwitchOut(state) => {
                Action::SwitchOut(self.sight_rarely(unnamed(event.tid()?), Some(event)), *state)
            }
        };
        let running = rule
            .running
            .filter(|_| !is_told && !action.is_switch())
            .and_then(|field| id(field, payload));
        Some(action.pack(running.map(|tid| self.sight_rarely(unnamed(tid), Some(event)))))
    }

    /// The index for what is said of `named`, and of its place if `running` is an event of its own.
    #[inline(always)]
    fn sight(&mut self, named: Named<'_>, running: Option<&Event<'_>>) -> Sighted {
        let Ok(&name) = <&[u8; 16]>::try_from(named.name) else {
            return self.look_up(named, running);
        };
        let (cgroup, pid) = running.map_or((None, None), |event| (event.cgroup_id(), event.pid()));
        let brief = Brief {
            name,
            cgroup: cgroup.unwrap_or(0),
            tid: named.tid,
            pid: pid.unwrap_or(u32::MAX),
        };
        let (slot, kind) = (named.tid as usize % SLOTS, usize::from(running.is_some()));
        match self.recent[slot][kind] {
            // The idle tasks share a tid but not a name, and nothing about them matters.
            Some((held, sighted)) if held == brief || (held.tid | brief.tid) == 0 => sighted,
            _ => {
                let sighted = self.look_up(named, running);
                self.recent[slot][kind] = Some((brief, sighted));
                sighted
            }
        }
    }

    #[inline(never)]
    fn sight_rarely(&mut self, named: Named<'_>, running: Option<&Event<'_>>) -> Sighted {
        self.sight(named, running)
    }

    #[inline(never)]
    fn look_up(&mut self, named: Named<'_>, running: Option<&Event<'_>>) -> Sighted {
        let mut name = Name::default();
        name.iter_mut()
            .zip(named.name.iter().take_while(|&&byte| byte != 0))
            .for_each(|(to, from)| *to = *from);
        let place = running.map(|event| Place {
            cgroup: event.cgroup_id().unwrap_or(0),
            ids: event.tid().zip(event.pid()),
        });
        let sighting = if named.tid == 0 {
            Sighting::default()
        } else {
            Sighting { tid: named.tid, name, place }
        };
        *self.sightings.entry(sighting).or_insert_with(|| self.additions.sighting(sighting))
    }
}
