//! Follows cgroups through the timeline: what they use, and when they are stalled.
//!
//! A cgroup is stalled on a CPU while it has threads queued there and none of its threads holds it.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use tracemill_model::Result;
use tracemill_model::filter::ancestors;

use crate::sched::causes::blockers::BlockerTable;
use crate::sched::timeline::replay::{Cpus, Queued, Transition};
use crate::sched::timeline::{Current, Timeline};

/// The cgroups that may have a quota over a subject, each taken with its descendants.
pub(super) struct Groups<'a> {
    pub paths: Vec<&'a str>,
    /// For each entity, the index in `lineages` of the groups that it is in.
    over: Vec<u32>,
    lineages: Vec<Vec<usize>>,
}

impl<'a> Groups<'a> {
    /// The cgroups of the entities that `is_wanted`, and their ancestors.
    pub fn new(blockers: &BlockerTable<'a>, is_wanted: impl Fn(usize, &str) -> bool) -> Self {
        let context = &blockers.machine.context;
        let may_be_throttled = |path: &&str| {
            let never = context.throttling(path).is_some_and(|(first, last)| {
                first.periods < last.periods && first.throttled_periods == last.throttled_periods
            });
            let has_been = context
                .throttling(path)
                .is_some_and(|(first, last)| first.throttled_periods < last.throttled_periods);
            *path != "/" && !never && (has_been || context.quota(path) != Some(None))
        };
        let wanted = blockers
            .everyone()
            .enumerate()
            .filter_map(|(entity, who)| who.cgroup.filter(|path| is_wanted(entity, path)));
        let wanted: FxHashSet<_> = wanted.collect();
        let mut indices: BTreeMap<_, _> = wanted
            .into_iter()
            .flat_map(ancestors)
            .filter(may_be_throttled)
            .map(|path| (path, 0))
            .collect();
        indices.values_mut().enumerate().for_each(|(place, index)| *index = place);
        let (mut lineages, mut known) = (Vec::new(), FxHashMap::default());
        let over = |path: Option<&'a str>| {
            *known.entry(path).or_insert_with(|| {
                let above = path.into_iter().flat_map(ancestors);
                lineages.push(above.filter_map(|above| indices.get(above).copied()).collect());
                lineages.len() as u32 - 1
            })
        };
        let over = blockers.everyone().map(|who| who.cgroup).map(over).collect();
        Self { paths: indices.into_keys().collect(), over, lineages }
    }

    fn over(&self, entity: usize) -> &[usize] {
        &self.lineages[self.over[entity] as usize]
    }

    /// Tells `watcher` of each stall's end and each timer's firing.
    pub fn follow(&self, timeline: &Timeline, watcher: &mut impl Watcher) -> Result<()> {
        let mut state = State {
            now_ns: 0,
            groups: vec![Group::default(); self.paths.len()],
            idle_since_ns: vec![None; timeline.queues()],
        };
        let mut holders = vec![Current::Unknown; timeline.queues()];
        let mut presence = FxHashMap::<(usize, u32), Presence>::default();
        let mut update = |state: &mut State,
                          watcher: &mut _,
                          entity: u32,
                          cpu: u32,
                          change: fn(&mut Presence)| {
            for &group in self.over(entity as usize) {
                let presence = presence.entry((group, cpu)).or_default();
                let before = *presence;
                change(presence);
                state.change(group, cpu, before, *presence, watcher);
            }
        };
        timeline.replay(
            Cpus::All,
            |entity| !self.over(entity).is_empty(),
            |time_ns, transition| {
                state.now_ns = state.now_ns.max(time_ns);
                match transition {
                    Transition::Run { cpu, current } if holders[cpu as usize] != current => {
                        // The newcomer first, so that a switch within a cgroup is no stall.
                        if let Current::Thread(entity) = current {
                            update(&mut state, watcher, entity, cpu, |here| here.running += 1);
                        }
                        if let Current::Thread(entity) =
                            std::mem::replace(&mut holders[cpu as usize], current)
                        {
                            update(&mut state, watcher, entity, cpu, |here| here.running -= 1);
                        }
                        state.idle_since_ns[cpu as usize] =
                            (current == Current::Idle).then_some(time_ns);
                    }
                    Transition::Enqueue(Queued { cpu, entity, .. })
                        if cpu != timeline.nowhere() =>
                    {
                        update(&mut state, watcher, entity, cpu, |here| here.queued += 1)
                    }
                    Transition::Dequeue(Queued { cpu, entity, .. }, _)
                        if cpu != timeline.nowhere() =>
                    {
                        update(&mut state, watcher, entity, cpu, |here| here.queued -= 1)
                    }
                    Transition::Timer(timer) => watcher.fired(&state, timer),
                    _ => {}
                }
            },
        )
    }
}

#[derive(Clone, Copy, Default)]
struct Presence {
    queued: u32,
    running: u32,
}

impl Presence {
    fn is_stalled(self) -> bool {
        self.queued > 0 && self.running == 0
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Stall {
    pub cpu: u32,
    pub start_ns: u64,
    /// [`Group::used_ns`] at the start.
    pub used_ns: u64,
}

#[derive(Clone, Default)]
pub(super) struct Group {
    /// On how many CPUs it is running.
    pub running: u64,
    /// How many of its threads are waiting.
    pub queued: u32,
    pub stalls: Vec<Stall>,
    /// When it last began or ceased to run on a CPU, and its CPU time up to then.
    pub changed_ns: u64,
    used_ns: u64,
}

impl Group {
    /// Its CPU time from the start of the trace.
    pub fn used_ns(&self, now_ns: u64) -> u64 {
        self.used_ns.saturating_add(self.running.saturating_mul(now_ns - self.changed_ns))
    }
}

pub(super) struct State {
    pub now_ns: u64,
    pub groups: Vec<Group>,
    /// For each CPU that is idle, since when.
    pub idle_since_ns: Vec<Option<u64>>,
}

impl State {
    fn change(
        &mut self,
        index: usize,
        cpu: u32,
        before: Presence,
        after: Presence,
        watcher: &mut impl Watcher,
    ) {
        let (group, now_ns) = (&mut self.groups[index], self.now_ns);
        let used_ns = group.used_ns(now_ns);
        group.queued = group.queued + after.queued - before.queued;
        if (before.running > 0) != (after.running > 0) {
            group.running = if after.running > 0 { group.running + 1 } else { group.running - 1 };
            (group.used_ns, group.changed_ns) = (used_ns, now_ns);
        }
        if after.is_stalled() && !before.is_stalled() {
            group.stalls.push(Stall { cpu, start_ns: now_ns, used_ns });
        } else if before.is_stalled()
            && !after.is_stalled()
            && let Some(place) = group.stalls.iter().position(|stall| stall.cpu == cpu)
        {
            let stall = group.stalls.swap_remove(place);
            watcher.resumed(self, index, stall);
        }
    }
}

pub(super) trait Watcher {
    fn fired(&mut self, state: &State, timer: u32);
    /// A stall of `group` ends now.
    fn resumed(&mut self, state: &State, group: usize, stall: Stall);
}
