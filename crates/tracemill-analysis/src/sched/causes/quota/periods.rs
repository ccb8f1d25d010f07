//! What a cgroup did in each period of a timer that may be its own.

use rustc_hash::FxHashMap;
use tracemill_model::Result;

use super::groups::Groups;
use super::pattern::median;
use super::stalls::{self, Release, Stall, State, Watcher};
use super::timers::Pair;
use crate::sched::timeline::Timeline;

/// A quota is enforced at a tick, so use overshoots it by up to one, and the next period pays.
pub(super) const TICK_NS: u64 = 4_000_000;
/// Each CPU draws on a quota in slices of this size, so it can run on after another has stopped.
const SLICE_NS: u64 = 5_000_000;
/// Nothing but a quota keeps a queued thread this long from an idle CPU until a quota timer fires.
const SURELY_STOPPED_NS: u64 = 5_000_000;
/// How soon after a firing a stall may end and count as ended by it: at once on an idle CPU, else
/// at one of the next ticks.
pub(super) const PROMPT_NS: [u64; 4] = [1_000_000, 5_000_000, 11_000_000, 25_000_000];
/// Stalls are sorted by length in steps of √2 from here.
const MIN_STALL_NS: f64 = 500_000.0;
const LENGTHS: usize = 24;

/// From one firing to the next.
#[derive(Debug)]
pub(super) struct Period {
    pub start_ns: u64,
    pub end_ns: u64,
    /// The cgroup's CPU time in it.
    pub used_ns: u64,
    /// When the cgroup last ran, unless it was still running at the end.
    pub stopped_ns: Option<u64>,
    /// How many of its threads were waiting at the end.
    pub queued: u32,
    /// Where it was stalled at the end.
    pub stalls: Vec<OpenStall>,
    /// How late its timer often fires. A guest whose host is busy is that late in all it does.
    pub lag_ns: u64,
    /// Whether the trace ends it, and not a firing.
    pub is_cut: bool,
}

impl Period {
    /// Whether `stall` can have had no other cause than this cgroup's quota.
    pub fn is_surely_stopped(&self, stall: &OpenStall) -> bool {
        let idle_ns =
            stall.idle_since_ns.map_or(0, |since_ns| self.end_ns - since_ns.max(stall.start_ns));
        let prompt_ns = (idle_ns / 20).clamp(PROMPT_NS[0], PROMPT_NS[1]) + self.lag_ns;
        !self.is_cut
            && idle_ns >= SURELY_STOPPED_NS + self.lag_ns
            && stall.end_ns - stall.refill_ns <= prompt_ns
            && stall.used_since_ns <= self.leftover_ns()
    }

    /// How far from its quota the cgroup's use may be, if it was throttled.
    pub fn tolerance_ns(&self, quota_ns: u64) -> u64 {
        (TICK_NS + self.lag_ns) * self.stalls.len().max(1) as u64 + quota_ns / 20
    }

    /// How much other CPUs may still run after the quota has stopped one.
    pub fn leftover_ns(&self) -> u64 {
        (SLICE_NS + self.lag_ns) * self.stalls.len().max(1) as u64 + TICK_NS
    }

    /// A stall that began while quota was left was a wait behind others until that was spent.
    pub fn stop_time(&self, stall: &OpenStall) -> u64 {
        let late = self.stalls.iter().filter(|other| other.used_since_ns <= self.leftover_ns());
        let spent_ns =
            late.map(|other| other.start_ns).chain(self.stopped_ns).min().unwrap_or(self.end_ns);
        spent_ns.min(stall.idle_since_ns.unwrap_or(u64::MAX)).max(stall.start_ns).max(self.start_ns)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct OpenStall {
    pub cpu: u32,
    pub start_ns: u64,
    pub end_ns: u64,
    /// The firing that let it go on, as far as can be told.
    pub refill_ns: u64,
    /// The cgroup's CPU time, elsewhere, from the stall's start to the period's end.
    pub used_since_ns: u64,
    /// Since when the CPU had been idle, if it was.
    pub idle_since_ns: Option<u64>,
    /// Whether a neighbour ended it by leaving the CPU, which is no sign of a refill.
    pub is_released: bool,
}

/// How many stalls there were of some length, and how many of them ended promptly after a firing,
/// for each meaning of promptly.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Endings {
    pub stalls: u64,
    pub prompt: [u64; PROMPT_NS.len()],
}

pub(super) struct Record {
    pub pair: Pair,
    pub periods: Vec<Period>,
    /// By [`length_class`].
    pub endings: [Endings; LENGTHS],
    /// The latest firing, and the cgroup's CPU time up to it.
    latest: Option<(u64, u64)>,
}

/// The least length in each class is √2 times that in the one before. `None` if too short to matter.
pub(super) fn length_class(length_ns: u64) -> Option<usize> {
    let steps = 2.0 * (length_ns as f64 / MIN_STALL_NS).log2();
    (steps >= 0.0).then(|| (steps as usize).min(LENGTHS - 1))
}

struct Collector {
    records: Vec<Record>,
    by_timer: FxHashMap<u32, Vec<usize>>,
    by_group: Vec<Vec<usize>>,
    /// Whether the firings are only a grid that fits the stalls.
    is_inferred: bool,
}

pub(super) fn collect(
    groups: &Groups<'_>,
    timeline: &Timeline,
    pairs: Vec<Pair>,
    firings: Option<&[(u64, u32)]>,
) -> Result<Vec<Record>> {
    let mut collector = Collector {
        records: Vec::new(),
        by_timer: FxHashMap::default(),
        by_group: vec![Vec::new(); groups.paths.len()],
        is_inferred: firings.is_some(),
    };
    for (index, pair) in pairs.into_iter().enumerate() {
        pair.timers
            .iter()
            .for_each(|&timer| collector.by_timer.entry(timer).or_default().push(index));
        collector.by_group[pair.group].push(index);
        collector.records.push(Record {
            pair,
            periods: Vec::new(),
            endings: Default::default(),
            latest: None,
        });
    }
    if !collector.records.is_empty() {
        stalls::follow(groups, timeline, firings, &mut collector)?;
    }
    collector.records.iter_mut().for_each(Record::measure_lag);
    Ok(collector.records)
}

impl Record {
    /// The lengths of its periods, but for those in which the timer paused.
    pub fn lengths_ns(&self) -> impl Iterator<Item = u64> {
        let (lengths, usual_ns) = (
            self.periods.iter().filter(|it| !it.is_cut).map(|it| it.end_ns - it.start_ns),
            self.pair.period_ns,
        );
        lengths.filter(move |length_ns| length_ns.abs_diff(usual_ns) < usual_ns / 2)
    }

    /// Its period, in whole milliseconds.
    pub fn period_ns(&self) -> u64 {
        ((median(self.lengths_ns()) + 500_000) / 1_000_000).max(1) * 1_000_000
    }

    fn end_period(&mut self, state: &State, is_cut: bool) {
        let (group, end_ns) = (&state.groups[self.pair.group], state.now_ns);
        let used_ns = group.used_ns(end_ns);
        let (start_ns, used_before_ns) = self.latest.replace((end_ns, used_ns)).unwrap_or((0, 0));
        let open = |stall: &Stall| OpenStall {
            cpu: stall.cpu,
            start_ns: stall.start_ns,
            end_ns: u64::MAX,
            refill_ns: end_ns,
            used_since_ns: used_ns - stall.used_ns.max(used_before_ns),
            idle_since_ns: state.cpus[stall.cpu as usize].idle_since_ns(),
            is_released: false,
        };
        if !group.stalls.is_empty() || (used_ns > used_before_ns && !is_cut) {
            self.periods.push(Period {
                start_ns,
                end_ns,
                used_ns: used_ns - used_before_ns,
                stopped_ns: (group.running == 0).then_some(group.changed_ns),
                queued: group.queued,
                stalls: group.stalls.iter().map(open).collect(),
                lag_ns: 0,
                is_cut,
            });
        }
    }

    fn measure_lag(&mut self) {
        let usual_ns = median(self.lengths_ns());
        let mut errors: Vec<_> = self.lengths_ns().map(|ns| ns.abs_diff(usual_ns)).collect();
        errors.sort_unstable();
        let lag_ns = errors.get(errors.len() * 3 / 4).copied().unwrap_or(0);
        self.periods.iter_mut().for_each(|period| period.lag_ns = lag_ns);
    }
}

impl Watcher for Collector {
    fn fired(&mut self, state: &State, timer: u32) {
        for &index in self.by_timer.get(&timer).into_iter().flatten() {
            let record = &mut self.records[index];
            let end_ns = state.now_ns;
            if record
                .latest
                .is_some_and(|(fired_ns, _)| end_ns - fired_ns < record.pair.period_ns / 2)
            {
                // Of timers that fire together, the first ends the period. But a thread that is
                // still kept from an idle CPU is waiting for a later one.
                let period = record
                    .periods
                    .last_mut()
                    .filter(|period| end_ns - period.end_ns < record.pair.period_ns / 2);
                let stalls = period.into_iter().flat_map(|period| &mut period.stalls);
                stalls
                    .filter(|open| {
                        open.end_ns == u64::MAX
                            && state.cpus[open.cpu as usize].idle_since_ns().is_some()
                    })
                    .for_each(|open| open.refill_ns = end_ns);
                continue;
            }
            record.end_period(state, false);
        }
    }

    fn ended(&mut self, state: &State) {
        for record in &mut self.records {
            let (latest, period_ns) = (record.latest, record.pair.period_ns);
            if latest.is_some_and(|(fired_ns, _)| state.now_ns - fired_ns <= period_ns) {
                record.end_period(state, true);
            }
        }
    }

    fn resumed(&mut self, state: &State, group: usize, stall: Stall, release: Release) {
        for &index in &self.by_group[group] {
            let Record { periods, endings, latest, pair } = &mut self.records[index];
            let spanned =
                periods.iter_mut().rev().take_while(|period| period.end_ns >= stall.start_ns);
            let same = spanned
                .flat_map(|period| &mut period.stalls)
                .filter(|open| (open.cpu, open.start_ns) == (stall.cpu, stall.start_ns));
            let is_released = release == Release::Neighbour;
            // An idle CPU runs a thread at once, so there the stall's end shows a late refill.
            let shows_refill = self.is_inferred && release == Release::Idle;
            for open in same {
                (open.end_ns, open.is_released) = (state.now_ns, is_released);
                if shows_refill && state.now_ns - open.refill_ns < pair.period_ns / 2 {
                    open.refill_ns = state.now_ns;
                }
            }
            if let Some(class) = length_class(state.now_ns - stall.start_ns)
                && !matches!(release, Release::Neighbour | Release::Cut)
            {
                let delay_ns = latest
                    .filter(|&(fired_ns, _)| fired_ns > stall.start_ns)
                    .map(|(fired_ns, _)| state.now_ns - fired_ns);
                endings[class].stalls += 1;
                for (count, limit_ns) in endings[class].prompt.iter_mut().zip(PROMPT_NS) {
                    *count += u64::from(delay_ns.is_some_and(|delay_ns| delay_ns <= limit_ns));
                }
            }
        }
    }
}
