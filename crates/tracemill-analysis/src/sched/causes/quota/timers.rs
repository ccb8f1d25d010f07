//! Which timers refill quotas, and which few of them may be each cgroup's.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tracemill_model::filter::Window;
use tracemill_model::{Result, Symbols};

use super::groups::Groups;
use super::periods::PROMPT_NS;
use super::stalls::{self, Release, Stall, State, Watcher};
use crate::sched::state::tracker::Machine;
use crate::sched::timeline::Timeline;

const PERIOD_TIMER: &str = "sched_cfs_period_timer";
/// At least one of these fires in any recording of timers, which shows that symbols fit it.
const COMMON_TIMERS: [&str; 5] = [
    PERIOD_TIMER,
    "tick_sched_timer",
    "tick_nohz_handler",
    "tick_nohz_highres_handler",
    "hrtimer_wakeup",
];
/// A stall is compared with this many of the latest firings, if they are this recent.
const RECENT: (usize, u64) = (64, 25_000_000);
/// A firing counts for half if the stall ends this long after it.
const HALF_WEIGHT_NS: f64 = 2e6;
const TIMERS_FOR_A_GROUP: usize = 4;
const MAX_PAIRS: usize = 2048;
const GAPS_KEPT: usize = 31;

/// Why no timer shows when a quota is refilled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QuotaBlindSpot {
    NoTimers,
    NoSymbols,
    WrongSymbols,
    NoCgroups,
}

/// For each timer in the tables, whether it refills a quota.
pub(super) fn quota_timers(
    machine: &Machine,
    given: &Symbols,
) -> Result<Vec<bool>, QuotaBlindSpot> {
    let timers = &machine.tables.timers;
    if timers.is_empty() {
        return if machine.tables.has_timers {
            Ok(Vec::new())
        } else {
            Err(QuotaBlindSpot::NoTimers)
        };
    }
    let own = machine.context.symbols();
    let function = match own.address_of(PERIOD_TIMER) {
        Some(function) => function,
        None if given.is_empty() => return Err(QuotaBlindSpot::NoSymbols),
        None => {
            let slide = given.slide_to(own);
            let address = |name| Some(given.address_of(name)?.wrapping_add(slide.unwrap_or(0)));
            let known: Vec<_> = COMMON_TIMERS.into_iter().filter_map(address).collect();
            let fits = timers.iter().any(|timer| known.contains(&timer.function))
                || (known.len() == 1 && slide == Some(0));
            address(PERIOD_TIMER).filter(|_| fits).ok_or(QuotaBlindSpot::WrongSymbols)?
        }
    };
    Ok(timers.iter().map(|timer| timer.function == function).collect())
}

/// A cgroup, and a timer that may be its own.
#[derive(Clone, Debug)]
pub(super) struct Pair {
    pub group: usize,
    /// The timer, and all of its period that fit the cgroup about as well. On some kernels they
    /// all fire together, and which is whose cannot be told.
    pub timers: Vec<u32>,
    pub period_ns: u64,
}

/// The time for which a cgroup was stalled, and the part of it that one quota timer seemed to end.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Signs {
    pub stalled_ns: f64,
    pub until_refill_ns: f64,
}

impl Signs {
    pub fn are_strong(&self) -> bool {
        self.until_refill_ns > self.stalled_ns / 2.0
    }
}

/// How well one timer accounts for one group's stalls.
#[derive(Clone, Copy, Default)]
struct Vote {
    score: f64,
    /// The length of the stalls that ended within each of [`PROMPT_NS`] of a firing.
    until_refill_ns: [f64; PROMPT_NS.len()],
}

impl Vote {
    /// How much of `stalled_ns` the timer seems to end. Any stall may end in the first half of a
    /// period, so there only the excess over a half counts.
    fn beyond_chance(&self, stalled_ns: f64, period_ns: Option<u64>) -> f64 {
        let counted = |(limit_ns, ns): (u64, f64)| match limit_ns as f64 / period_ns? as f64 {
            ..0.26 => Some(ns),
            0.26..0.52 => Some(2.0 * ns - stalled_ns),
            _ => Some(0.0),
        };
        let each = PROMPT_NS.into_iter().zip(self.until_refill_ns);
        each.map(|limit| counted(limit).unwrap_or(limit.1)).fold(0.0, f64::max)
    }
}

struct Votes<'a> {
    window: Window,
    /// By group.
    stalled_ns: Vec<f64>,
    is_quota_timer: &'a [bool],
    recent: VecDeque<(u64, u32)>,
    /// Each timer's latest firing and the first gaps between its firings.
    gaps: FxHashMap<u32, (u64, Vec<u64>)>,
    /// For each group, how much of its stalls each timer would account for.
    scores: Vec<FxHashMap<u32, Vote>>,
}

impl Watcher for Votes<'_> {
    fn fired(&mut self, state: &State, timer: u32) {
        if self.is_quota_timer[timer as usize] {
            self.recent.truncate(RECENT.0);
            self.recent.push_front((state.now_ns, timer));
            let (latest_ns, gaps) = self.gaps.entry(timer).or_insert((state.now_ns, Vec::new()));
            gaps.extend(
                Some(state.now_ns - *latest_ns).filter(|&gap| gap > 0 && gaps.len() < GAPS_KEPT),
            );
            *latest_ns = state.now_ns;
        }
    }

    fn resumed(&mut self, state: &State, group: usize, stall: Stall, release: Release) {
        let stalled_ns = self.window.overlap(stall.start_ns, state.now_ns) as f64;
        self.stalled_ns[group] += stalled_ns;
        if matches!(release, Release::Neighbour | Release::Cut) {
            return;
        }
        let since_ns = stall.start_ns.max(state.now_ns.saturating_sub(RECENT.1));
        for &(fired_ns, timer) in
            self.recent.iter().take_while(|&&(fired_ns, _)| fired_ns > since_ns)
        {
            let weight = 1.0 / (1.0 + (state.now_ns - fired_ns) as f64 / HALF_WEIGHT_NS);
            let vote = self.scores[group].entry(timer).or_default();
            vote.score += weight * (fired_ns - stall.start_ns) as f64;
            let first = PROMPT_NS.partition_point(|&ns| ns < state.now_ns - fired_ns);
            vote.until_refill_ns[first..].iter_mut().for_each(|ns| *ns += stalled_ns);
        }
    }
}

/// For each group, the best timer of each period among those that its stalls end after. Also
/// each group's signs within `window`.
pub(super) fn shortlist(
    groups: &Groups<'_>,
    timeline: &Timeline,
    is_quota_timer: &[bool],
    window: Window,
) -> Result<(Vec<Pair>, Vec<Signs>)> {
    let (recent, gaps) = Default::default();
    let mut votes = Votes {
        window,
        stalled_ns: vec![0.0; groups.paths.len()],
        is_quota_timer,
        recent,
        gaps,
        scores: vec![FxHashMap::default(); groups.paths.len()],
    };
    stalls::follow(groups, timeline, None, &mut votes)?;
    votes.gaps.values_mut().for_each(|(_, gaps)| gaps.sort_unstable());
    // A timer pauses while its cgroup is idle, so the longer gaps are not periods.
    let period = |timer| votes.gaps[&timer].1.get(votes.gaps[&timer].1.len() / 3).copied();

    let mut pairs = Vec::new();
    for (group, scores) in votes.scores.iter().enumerate() {
        let mut scores: Vec<_> = scores
            .iter()
            .filter_map(|(&timer, vote)| Some((vote.score, timer, period(timer)?)))
            .collect();
        scores.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        let mut best = Vec::<(f64, Pair)>::new();
        for (score, timer, period_ns) in scores {
            let is_alike = |(other, pair): &&mut (f64, Pair)| {
                pair.period_ns.abs_diff(period_ns) < period_ns / 20 && score > other / 2.0
            };
            match best.iter_mut().find(is_alike) {
                Some((_, pair)) => pair.timers.push(timer),
                None => best.extend(
                    (best.len() < TIMERS_FOR_A_GROUP)
                        .then_some((score, Pair { group, timers: vec![timer], period_ns })),
                ),
            }
        }
        pairs.extend(best);
    }
    pairs.sort_by(|a, b| b.0.total_cmp(&a.0));

    let signs = votes.scores.iter().zip(&votes.stalled_ns).map(|(votes, &stalled_ns)| {
        let each = votes.iter().map(|(&timer, vote)| vote.beyond_chance(stalled_ns, period(timer)));
        Signs { stalled_ns, until_refill_ns: each.fold(0.0, f64::max) }
    });
    Ok((pairs.into_iter().take(MAX_PAIRS).map(|(_, pair)| pair).collect(), signs.collect()))
}
