//! Who held each CPU, in a bounded number of slices.
//!
//! Where a CPU has more runs than its allowance, short ones are summed up together. A long one
//! always stays as it is.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use tracemill_model::Result;
use tracemill_model::filter::{Selection, Window};

use super::zones::{MAX_SLICES, Zones};
use crate::sched::causes::blockers::Blocker;
use crate::sched::causes::breakdown::LongWait;
use crate::sched::causes::cause::Cause;
use crate::sched::causes::context::AttributionContext;
use crate::sched::stats::grouping::Group;
use crate::sched::timeline::Transition;

/// Beyond this many threads and interrupts, those that ran least have no name.
const MAX_HOLDERS: usize = 10_000;
const MAX_QUEUINGS: usize = 200;
const MAX_STOPS: usize = 10_000;

/// Who held each CPU from the start of a report to its end.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timeline {
    /// What the slices refer to.
    pub holders: Vec<Holder>,
    /// The CPUs.
    pub lanes: Vec<Lane>,
    /// For each stall, the CPUs that its thread is known to have been queued on, and when.
    pub queuings: Vec<Vec<(u32, Window)>>,
}

/// What can be on a CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    /// The trace does not show.
    Unknown,
    /// Nothing.
    Idle,
    /// An interrupt, by its name.
    Interrupt(String),
    /// A thread.
    Thread {
        /// Who it is.
        group: Group,
        /// What it is called as a culprit, as in [`Share::by`](crate::explain::Share::by).
        culprit: String,
        /// The index of the victim that it is part of.
        victim: Option<u32>,
    },
    /// One of those that have no name here.
    Other,
}

/// One CPU.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Lane {
    /// Its number.
    pub cpu: u32,
    /// Each starts where the one before it ends.
    pub slices: Vec<Slice>,
    /// When quotas stopped victims here.
    pub stops: Vec<Stop>,
}

/// One run, or several in sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slice {
    /// Its length.
    pub length_ns: u64,
    /// How many runs it stands for.
    pub runs: u64,
    /// The index of who held the CPU longest. That is [`Holder::Idle`] only if nobody else did.
    pub holder: usize,
    /// For how long they did.
    pub held_ns: u64,
    /// For how long the CPU was idle.
    pub idle_ns: u64,
}

/// A stretch in which a cgroup had used up its quota.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stop {
    /// When.
    pub span: Window,
    /// The cgroup.
    pub cgroup: String,
}

/// The slices of one CPU, as they are being made.
#[derive(Default)]
struct Builder {
    slices: Vec<Slice>,
    /// The short runs since the last slice: their length and number, and each holder's part.
    length_ns: u64,
    runs: u64,
    parts: FxHashMap<Blocker, u64>,
}

impl Timeline {
    pub(super) fn new(
        context: &AttributionContext<'_>,
        selection: &Selection,
        stalls: &[LongWait],
    ) -> Result<Self> {
        let all = &context.blockers.machine.cpus;
        let is_shown =
            |&cpu: &u32| all[cpu as usize].latest_ns.is_some() && selection.has_cpu(Some(cpu));
        let cpus: Vec<_> = (0..all.len() as u32).filter(is_shown).collect();
        let mut lane_of = vec![None; all.len()];
        cpus.iter().enumerate().for_each(|(lane, &cpu)| lane_of[cpu as usize] = Some(lane));

        let queuings = queuings(context, stalls)?;
        let zones = Zones::new(context.window, stalls, &queuings);
        let mut counts = vec![vec![0; zones.edges.len()]; cpus.len()];
        each_run(context, &zones, &lane_of, |lane, zone, _, _| counts[lane][zone] += 1)?;
        let fits = counts.iter().flatten().sum::<usize>() <= MAX_SLICES;
        let grains = |(counts, &cpu): (&Vec<usize>, &u32)| -> Vec<_> {
            let grain = |zone| zones.grain_ns(zone, counts[zone], cpu, cpus.len());
            (0..counts.len()).map(|zone| if fits { 0 } else { grain(zone) }).collect()
        };
        let grains: Vec<_> = counts.iter().zip(&cpus).map(grains).collect();

        let idle = context.blockers.idle;
        let mut builders: Vec<_> = cpus.iter().map(|_| Builder::default()).collect();
        each_run(context, &zones, &lane_of, |lane, zone, length_ns, blocker| {
            builders[lane].add(length_ns, blocker, grains[lane][zone], idle)
        })?;
        let lane = |(mut builder, &cpu): (Builder, &u32)| {
            builder.close(idle);
            Lane { cpu, slices: builder.slices, stops: Vec::new() }
        };
        let mut lanes: Vec<_> = builders.into_iter().zip(&cpus).map(lane).collect();
        for (cpu, stop) in stops(context, &zones) {
            lane_of[cpu as usize].into_iter().for_each(|lane| lanes[lane].stops.push(stop.clone()));
        }
        Ok(Self { holders: name_holders(context, &zones, &mut lanes), lanes, queuings })
    }
}

/// A thread may move from queue to queue in one wait.
fn queuings(
    context: &AttributionContext<'_>,
    stalls: &[LongWait],
) -> Result<Vec<Vec<(u32, Window)>>> {
    let (window, mut all) = (context.window, vec![Vec::<(u32, Window)>::new(); stalls.len()]);
    let is_followed = |entity| stalls.iter().any(|stall| stall.entity as usize == entity);
    context.timeline.replay(is_followed, |time_ns, transition| {
        let Transition::Left { cpu, entity, start_ns, .. } = transition else { return };
        let is_it = |stall: &LongWait| (stall.entity, stall.start_ns) == (entity, start_ns);
        if let Some(index) = stalls.iter().position(is_it).filter(|_| time_ns > window.from_ns) {
            let first_ns = start_ns.max(window.from_ns);
            let from_ns = all[index].last().map_or(first_ns, |(_, span)| span.to_ns);
            if all[index].len() < MAX_QUEUINGS {
                all[index].push((cpu, Window { from_ns, to_ns: time_ns }));
            }
        }
    })?;
    all.iter_mut()
        .for_each(|queuings| queuings.retain(|&(cpu, _)| cpu != context.timeline.nowhere()));
    Ok(all)
}

/// Calls `take` with each run that is within the report, in order: its lane, the zone that it
/// starts in, its length and its holder.
fn each_run(
    context: &AttributionContext<'_>,
    zones: &Zones,
    lane_of: &[Option<usize>],
    mut take: impl FnMut(usize, usize, u64, Blocker),
) -> Result<()> {
    let (blockers, window) = (context.blockers, context.window);
    let mut open = vec![(window.from_ns, 0, blockers.unknown()); lane_of.len()];
    let mut change = |time_ns: u64, cpu: usize, next: Option<Blocker>| {
        let (from_ns, zone, blocker) = open[cpu];
        if let Some(lane) = lane_of[cpu].filter(|_| next != Some(blocker)) {
            let to_ns = time_ns.clamp(from_ns, window.to_ns);
            if to_ns > from_ns {
                take(lane, zone, to_ns - from_ns, blocker);
            }
            open[cpu] = (to_ns, zones.at(to_ns, zone), next.unwrap_or(blocker));
        }
    };
    context.timeline.replay(
        |_| false,
        #[inline(always)]
        |time_ns, transition| {
            let (cpu, blocker) = match transition {
                Transition::Held { cpu, entity } => {
                    (cpu, entity.map_or(blockers.unknown(), |entity| entity as usize))
                }
                Transition::Interrupted { cpu, source } => (cpu, blockers.interrupt(source)),
                _ => return,
            };
            change(time_ns, cpu as usize, Some(blocker));
        },
    )?;
    (0..lane_of.len()).for_each(|cpu| change(window.to_ns, cpu, None));
    Ok(())
}

impl Builder {
    #[inline]
    fn add(&mut self, length_ns: u64, holder: Blocker, grain_ns: u64, idle: Option<Blocker>) {
        if length_ns >= grain_ns {
            self.close(idle);
        }
        *self.parts.entry(holder).or_default() += length_ns;
        (self.length_ns, self.runs) = (self.length_ns + length_ns, self.runs + 1);
        if self.length_ns >= grain_ns {
            self.close(idle);
        }
    }

    fn close(&mut self, idle: Option<Blocker>) {
        let idle_ns = idle.and_then(|idle| self.parts.get(&idle)).copied().unwrap_or(0);
        let most =
            self.parts.drain().max_by_key(|&(holder, ns)| (Some(holder) != idle, ns, holder));
        if let Some((holder, held_ns)) = most {
            let (length_ns, runs) =
                (std::mem::take(&mut self.length_ns), std::mem::take(&mut self.runs));
            self.slices.push(Slice { length_ns, runs, holder, held_ns, idle_ns });
        }
    }
}

/// The stops with their CPUs: those near a stall, and then the longest.
fn stops(context: &AttributionContext<'_>, zones: &Zones) -> Vec<(u32, Stop)> {
    let (mut open, mut found) = (FxHashMap::default(), Vec::new());
    for turn in &context.throttles.turns {
        let key = (turn.cpu, turn.quota);
        if turn.is_stop {
            open.entry(key).or_insert(turn.time_ns);
        } else if let Some(from_ns) = open.remove(&key) {
            found.push((key, from_ns, turn.time_ns));
        }
    }
    found.extend(open.into_iter().map(|(key, from_ns)| (key, from_ns, u64::MAX)));
    let Window { from_ns: first_ns, to_ns: last_ns } = context.window;
    let clipped = |(key, from_ns, to_ns): (_, u64, u64)| {
        let span = Window { from_ns: from_ns.max(first_ns), to_ns: to_ns.min(last_ns) };
        (span.from_ns < span.to_ns).then_some((key, span))
    };
    let mut found: Vec<_> = found.into_iter().filter_map(clipped).collect();
    found.sort_by_cached_key(|&(key, span)| {
        (Reverse((zones.is_near_stall(span), span.to_ns - span.from_ns)), span.from_ns, key)
    });
    let stop = |((cpu, quota), span)| {
        let cgroup = context
            .blockers
            .culprit(context.blockers.blame(quota, |_| false).1)
            .unwrap_or_default();
        (cpu, Stop { span, cgroup })
    };
    found.into_iter().take(MAX_STOPS).map(stop).collect()
}

/// Lists the holders of the slices, which until then are known as blockers.
fn name_holders(
    context: &AttributionContext<'_>,
    zones: &Zones,
    lanes: &mut [Lane],
) -> Vec<Holder> {
    let blockers = context.blockers;
    // Whether each is seen near a stall, and for how long in all.
    let mut weights = vec![(false, 0u64); blockers.blockers()];
    for lane in &*lanes {
        let mut to_ns = context.window.from_ns;
        for slice in &lane.slices {
            let span = Window { from_ns: to_ns, to_ns: to_ns + slice.length_ns };
            let (is_near, ns) = &mut weights[slice.holder];
            *is_near = *is_near || zones.is_near_stall(span) || blockers.idle == Some(slice.holder);
            (*ns, to_ns) = (ns.saturating_add(slice.held_ns), span.to_ns);
        }
    }
    let mut used: Vec<_> = (0..weights.len()).filter(|&blocker| weights[blocker].1 > 0).collect();
    used.sort_by_key(|&blocker| Reverse((blocker == blockers.unknown(), weights[blocker])));
    used.truncate(MAX_HOLDERS);
    let mut indices = vec![used.len(); weights.len()];
    used.iter().enumerate().for_each(|(index, &blocker)| indices[blocker] = index);
    for slice in lanes.iter_mut().flat_map(|lane| &mut lane.slices) {
        slice.holder = indices[slice.holder];
    }
    let holder = |blocker: Blocker| {
        let (cause, by) = blockers.blame(blocker, |_| false);
        let culprit = blockers.culprit(by).unwrap_or_default();
        match cause {
            Cause::Idle => Holder::Idle,
            Cause::Interrupt => Holder::Interrupt(culprit),
            Cause::Neighbour => Holder::Thread {
                group: Group::of_thread(blockers.who[blocker]),
                culprit,
                victim: context.subjects[blocker],
            },
            _ => Holder::Unknown,
        }
    };
    used.into_iter().map(holder).chain([Holder::Other]).collect()
}
