//! What a cgroup did in each period of a timer that may be its own.

use rustc_hash::FxHashMap;
use tracemill_model::Result;

use super::stalls::{Groups, Stall, State, Watcher};
use super::timers::Pair;
use crate::sched::explain::journal::Journal;

/// How soon after a firing a stall may end and count as ended by it: at once on an idle CPU, else
/// at one of the next ticks.
pub(super) const PROMPT_NS: [u64; 4] = [1_000_000, 5_000_000, 11_000_000, 25_000_000];
/// Stalls are sorted by length in steps of √2 from here.
const SHORTEST_NS: f64 = 500_000.0;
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
    /// Where it was stalled at the end.
    pub stalls: Vec<OpenStall>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct OpenStall {
    pub cpu: u32,
    pub start_ns: u64,
    pub end_ns: u64,
    /// The cgroup's CPU time, elsewhere, from the stall's start to the period's end.
    pub used_since_ns: u64,
    /// Since when the CPU had been idle, if it was.
    pub idle_since_ns: Option<u64>,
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
    let steps = 2.0 * (length_ns as f64 / SHORTEST_NS).log2();
    (steps >= 0.0).then(|| (steps as usize).min(LENGTHS - 1))
}

struct Collector {
    records: Vec<Record>,
    by_timer: FxHashMap<u32, Vec<usize>>,
    by_group: Vec<Vec<usize>>,
}

pub(super) fn collect(
    groups: &Groups<'_>,
    journal: &Journal,
    pairs: Vec<Pair>,
) -> Result<Vec<Record>> {
    let mut collector = Collector {
        records: Vec::new(),
        by_timer: FxHashMap::default(),
        by_group: vec![Vec::new(); groups.paths.len()],
    };
    for (index, pair) in pairs.into_iter().enumerate() {
        collector.by_timer.entry(pair.timer).or_default().push(index);
        collector.by_group[pair.group].push(index);
        collector.records.push(Record {
            pair,
            periods: Vec::new(),
            endings: Default::default(),
            latest: None,
        });
    }
    if !collector.records.is_empty() {
        groups.follow(journal, &mut collector)?;
    }
    Ok(collector.records)
}

impl Watcher for Collector {
    fn fired(&mut self, state: &State, timer: u32, _: u32) {
        for &index in self.by_timer.get(&timer).into_iter().flatten() {
            let record = &mut self.records[index];
            let (group, end_ns) = (&state.groups[record.pair.group], state.now_ns);
            let used_ns = group.used_ns(end_ns);
            let (start_ns, used_before_ns) =
                record.latest.replace((end_ns, used_ns)).unwrap_or((0, 0));
            let open = |stall: &Stall| OpenStall {
                cpu: stall.cpu,
                start_ns: stall.start_ns,
                end_ns: u64::MAX,
                used_since_ns: used_ns - stall.used_ns.max(used_before_ns),
                idle_since_ns: state.idle_since_ns[stall.cpu as usize],
            };
            if used_ns > used_before_ns || !group.stalls.is_empty() {
                let (stopped_ns, stalls) = (
                    (group.running == 0).then_some(group.changed_ns),
                    group.stalls.iter().map(open).collect(),
                );
                record.periods.push(Period {
                    start_ns,
                    end_ns,
                    used_ns: used_ns - used_before_ns,
                    stopped_ns,
                    stalls,
                });
            }
        }
    }

    fn resumed(&mut self, state: &State, group: usize, stall: Stall) {
        for &index in &self.by_group[group] {
            let Record { periods, endings, latest, .. } = &mut self.records[index];
            let spanned =
                periods.iter_mut().rev().take_while(|period| period.end_ns >= stall.start_ns);
            let same = spanned
                .flat_map(|period| &mut period.stalls)
                .filter(|open| (open.cpu, open.start_ns) == (stall.cpu, stall.start_ns));
            same.for_each(|open| open.end_ns = state.now_ns);
            if let Some(class) = length_class(state.now_ns - stall.start_ns) {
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
