//! Who held each CPU, in a bounded number of slices.
//!
//! Where a CPU has more runs than its allowance, short ones are summed up together. A long one
//! always stays as it is.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use tracemill_model::Result;
use tracemill_model::filter::{Selection, Window};

use super::zones::{MAX_SLICES, Zones};
use crate::sched::causes::breakdown::LongWait;
use crate::sched::causes::classifier::{Blocker, Classifier, Sink};
use crate::sched::causes::context::AttributionContext;
use crate::sched::stats::grouping::Group;
use crate::sched::timeline::index::{Interval, ThreadIndex, ThreadState};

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
    /// The holder of each.
    holders: Vec<Blocker>,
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

        let mut builders: Vec<_> = cpus.iter().map(|_| Builder::default()).collect();
        each_run(context, &zones, &lane_of, |lane, zone, length_ns, blocker| {
            builders[lane].add(length_ns, blocker, grains[lane][zone])
        })?;
        builders.iter_mut().for_each(Builder::close);
        let holders = name_holders(context, &zones, &mut builders);
        let lane = |(builder, &cpu): (Builder, &u32)| Lane {
            cpu,
            slices: builder.slices,
            stops: Vec::new(),
        };
        let mut lanes: Vec<_> = builders.into_iter().zip(&cpus).map(lane).collect();
        for (cpu, stop) in stops(context, &zones) {
            lane_of[cpu as usize].into_iter().for_each(|lane| lanes[lane].stops.push(stop.clone()));
        }
        Ok(Self { holders, lanes, queuings })
    }
}

/// A thread may move from queue to queue in one wait.
fn queuings(
    context: &AttributionContext<'_>,
    stalls: &[LongWait],
) -> Result<Vec<Vec<(u32, Window)>>> {
    let span = |stall: &LongWait| {
        let from_ns = stall.start_ns.max(context.window.from_ns);
        Window { from_ns, to_ns: from_ns + stall.length_ns }
    };
    let is_in_a_stall = |entity, Interval { span: own, .. }: &Interval| {
        stalls
            .iter()
            .any(|stall| stall.entity == entity && span(stall).overlap(own.from_ns, own.to_ns) > 0)
    };
    let is_followed = |entity| stalls.iter().any(|stall| stall.entity as usize == entity);
    let index = ThreadIndex::new(context.timeline, is_followed, is_in_a_stall)?;
    let of_stall = |stall: &LongWait| {
        let queuing = |Interval { span: own, state }| match state {
            ThreadState::Runnable { cpu } if cpu != context.timeline.nowhere() => {
                Some((cpu, Window { from_ns: own.from_ns.max(span(stall).from_ns), ..own }))
            }
            _ => None,
        };
        let all = index.during(stall.entity, span(stall))?.into_iter();
        Ok(all.filter_map(queuing).take(MAX_QUEUINGS).collect())
    };
    stalls.iter().map(of_stall).collect()
}

/// Hands on each run that is within the report.
struct RunSink<'a, F> {
    zones: &'a Zones,
    lane_of: &'a [Option<usize>],
    /// By CPU, when and in which zone its run began.
    starts: Vec<(u64, usize)>,
    take: F,
}

impl<F: FnMut(usize, usize, u64, Blocker)> RunSink<'_, F> {
    #[inline(always)]
    fn end_run(&mut self, classifier: &Classifier<'_>, cpu: usize) {
        let ((from_ns, zone), now_ns) = (self.starts[cpu], classifier.now_ns);
        if let Some(lane) = self.lane_of[cpu].filter(|_| now_ns > from_ns) {
            (self.take)(lane, zone, now_ns - from_ns, classifier.cpus[cpu].on_cpu);
            self.starts[cpu] = (now_ns, self.zones.at(now_ns, zone));
        }
    }
}

impl<F: FnMut(usize, usize, u64, Blocker)> Sink for RunSink<'_, F> {
    #[inline(always)]
    fn switch(&mut self, classifier: &Classifier<'_>, cpu: u32, next: Blocker) {
        if next != classifier.cpus[cpu as usize].on_cpu {
            self.end_run(classifier, cpu as usize);
        }
    }
}

/// Calls `take` with each run in order: its lane, the zone that it starts in, its length and holder.
fn each_run(
    context: &AttributionContext<'_>,
    zones: &Zones,
    lane_of: &[Option<usize>],
    take: impl FnMut(usize, usize, u64, Blocker),
) -> Result<()> {
    let starts = vec![(context.window.from_ns, 0); lane_of.len()];
    let mut sink = RunSink { zones, lane_of, starts, take };
    let classifier = context.classify(|_| false, &mut sink)?;
    (0..lane_of.len()).for_each(|cpu| sink.end_run(&classifier, cpu));
    Ok(())
}

impl Builder {
    #[inline]
    fn add(&mut self, length_ns: u64, holder: Blocker, grain_ns: u64) {
        if length_ns >= grain_ns {
            self.close();
        }
        *self.parts.entry(holder).or_default() += length_ns;
        (self.length_ns, self.runs) = (self.length_ns + length_ns, self.runs + 1);
        if self.length_ns >= grain_ns {
            self.close();
        }
    }

    fn close(&mut self) {
        let idle_ns = self.parts.get(&Blocker::Idle).copied().unwrap_or(0);
        let most =
            self.parts.drain().max_by_key(|&(holder, ns)| (holder != Blocker::Idle, ns, holder));
        if let Some((holder, held_ns)) = most {
            let (length_ns, runs) =
                (std::mem::take(&mut self.length_ns), std::mem::take(&mut self.runs));
            self.slices.push(Slice { length_ns, runs, holder: 0, held_ns, idle_ns });
            self.holders.push(holder);
        }
    }
}

/// The stops with their CPUs: those near a stall, and then the longest.
fn stops(context: &AttributionContext<'_>, zones: &Zones) -> Vec<(u32, Stop)> {
    let (mut open, mut found) = (FxHashMap::default(), Vec::new());
    for change in &context.throttles.changes {
        let key = (change.cpu, change.quota);
        if change.is_throttled {
            open.entry(key).or_insert(change.time_ns);
        } else if let Some(from_ns) = open.remove(&key) {
            found.push((key, from_ns, change.time_ns));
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
    let stop = |((cpu, quota), span): ((u32, u32), _)| {
        (cpu, Stop { span, cgroup: context.throttles.findings[quota as usize].cgroup.clone() })
    };
    found.into_iter().take(MAX_STOPS).map(stop).collect()
}

/// Lists the holders of the slices, and makes each slice refer to its own.
fn name_holders(
    context: &AttributionContext<'_>,
    zones: &Zones,
    lanes: &mut [Builder],
) -> Vec<Holder> {
    // Whether each is seen near a stall, and for how long in all.
    let mut weights = FxHashMap::<Blocker, (bool, u64)>::default();
    for lane in &*lanes {
        let mut to_ns = context.window.from_ns;
        for (slice, &holder) in lane.slices.iter().zip(&lane.holders) {
            let span = Window { from_ns: to_ns, to_ns: to_ns + slice.length_ns };
            let (is_near, ns) = weights.entry(holder).or_default();
            *is_near = *is_near || zones.is_near_stall(span) || holder == Blocker::Idle;
            (*ns, to_ns) = (ns.saturating_add(slice.held_ns), span.to_ns);
        }
    }
    let mut used: Vec<_> = weights.into_iter().collect();
    used.sort_by_key(|&(holder, weight)| (Reverse((holder == Blocker::Unknown, weight)), holder));
    used.truncate(MAX_HOLDERS);
    let indices: FxHashMap<_, _> = used.iter().map(|&(holder, _)| holder).zip(0..).collect();
    for (slice, holder) in
        lanes.iter_mut().flat_map(|lane| lane.slices.iter_mut().zip(&lane.holders))
    {
        slice.holder = indices.get(holder).copied().unwrap_or(used.len());
    }
    let holder = |(blocker, _)| {
        let blockers = &context.blockers;
        let culprit = blockers.culprit(blockers.blame(blocker, |_| false).1).unwrap_or_default();
        match blocker {
            Blocker::Idle => Holder::Idle,
            Blocker::Interrupt(_) => Holder::Interrupt(culprit),
            Blocker::Thread(entity) => Holder::Thread {
                group: Group::of_thread(blockers.who(entity as usize)),
                culprit,
                victim: context.subjects[entity as usize],
            },
            _ => Holder::Unknown,
        }
    };
    used.into_iter().map(holder).chain([Holder::Other]).collect()
}
