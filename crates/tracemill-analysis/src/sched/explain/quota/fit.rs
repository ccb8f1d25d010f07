//! Whether a cgroup's periods have the pattern of a quota, and in which of them it ran out.

use tracemill_model::Context;

use super::periods::{OpenStall, PROMPT_NS, Period, Record, length_class};
use crate::sched::explain::report::{Basis, QuotaFinding};

/// A quota is enforced at a tick, so use overshoots it by up to one, and the next period pays.
const TICK_NS: u64 = 4_000_000;
/// Each CPU draws on a quota in slices of this size, so it can run on after another has stopped.
const SLICE_NS: u64 = 5_000_000;
/// The chance, at most, that stalls end after a timer as often as they do by coincidence.
const COINCIDENCE: f64 = 1e-4;
/// The least share of stalls or periods that must follow a pattern.
const MOST: f64 = 0.6;
/// Nothing but a quota keeps a queued thread this long from an idle CPU until a quota timer fires.
const SURELY_STOPPED_NS: u64 = 5_000_000;
/// The quota at one time is the median of the use in this many nearby periods, since it can change.
const NEIGHBOURS: usize = 5;

pub(super) struct Fit {
    pub finding: QuotaFinding,
    /// Each CPU on which the quota stopped the cgroup, from when until when.
    pub stops: Vec<(u32, u64, u64)>,
    /// Greater for the better of two timers.
    pub strength: f64,
    /// The firings that ended its throttled periods.
    refills_ns: Vec<u64>,
    /// The share of its stalls at those that began only when the quota was spent.
    stopped_together: f64,
    /// How far its use in those periods typically is from the quota, as a share of the tolerance.
    scatter: f64,
    alike: usize,
}

/// Which stalls a timer ends: those from a class of length on, within this time of a firing.
#[derive(Clone, Copy)]
struct Pattern {
    class: usize,
    prompt_ns: u64,
    chance: f64,
}

impl Fit {
    /// If the periods do not fit, says for how long the cgroup was stalled in a way that a quota
    /// would explain, but too seldom to tell.
    pub fn new(path: &str, record: &Record, context: &Context) -> Result<Self, u64> {
        let Record { pair, periods, .. } = record;
        let limit = context.quota(path).flatten();
        let is_known = context
            .throttling(path)
            .is_some_and(|(first, last)| last.throttled_periods > first.throttled_periods);
        let pattern = best_pattern(record).unwrap_or(Pattern {
            class: 0,
            prompt_ns: PROMPT_NS[1],
            chance: 1.0,
        });
        let is_likely = pattern.chance < COINCIDENCE || is_known;

        // The periods that ended as a throttled one does show what the quota is.
        let is_typical = |period: &&Period| {
            let fits = |stall: &OpenStall| {
                ends_promptly(period, stall, pattern.prompt_ns)
                    && length_class(stall.end_ns - stall.start_ns) >= Some(pattern.class)
            };
            period.stalls.iter().any(|stall| {
                is_surely_stopped(period, stall) || (fits(stall) && period.stopped_ns.is_some())
            })
        };
        let typical: Vec<_> = periods.iter().filter(is_typical).collect();
        let quota_near = |period: &Period| {
            let place = typical.partition_point(|other| other.end_ns < period.end_ns);
            let first =
                place.saturating_sub(NEIGHBOURS / 2).min(typical.len().saturating_sub(NEIGHBOURS));
            median(typical.iter().skip(first).take(NEIGHBOURS).map(|other| other.used_ns))
        };
        let misses = || {
            typical.iter().map(|period| {
                period.used_ns.abs_diff(quota_near(period)) as f64
                    / tolerance(period, quota_near(period)) as f64
            })
        };
        let is_steady =
            misses().filter(|&miss| miss <= 1.0).count() as f64 >= MOST * typical.len() as f64;
        let is_over = |period: &Period| {
            period.used_ns > quota_near(period) + tolerance(period, quota_near(period))
        };
        // Use beyond the quota, with no stop, shows that there was no such quota then.
        let refutes = |period: &Period| is_over(period) && !is_typical(&period);
        let within = |period: &&Period| {
            typical
                .first()
                .zip(typical.last())
                .is_some_and(|(first, last)| (first.end_ns..last.end_ns).contains(&period.end_ns))
        };
        let is_a_limit = (periods.iter().filter(within).filter(|period| refutes(period)).count()
            as f64)
            < (1.0 - MOST) * typical.len() as f64;

        let trusts_pattern = is_likely && (is_known || (is_steady && is_a_limit));
        let unrefuted = unrefuted(periods, |period| is_typical(&period), refutes);
        let (mut stops, mut throttled, mut early) = (Vec::new(), Vec::new(), 0);
        for (period, is_unrefuted) in periods.iter().zip(unrefuted) {
            let quota_ns = quota_near(period);
            let is_spent = period.used_ns + tolerance(period, quota_ns) >= quota_ns
                && !refutes(period)
                && period.stopped_ns.is_some();
            let is_stopped = |stall: &&OpenStall| {
                is_surely_stopped(period, stall) || (trusts_pattern && is_unrefuted && is_spent)
            };
            let before = stops.len();
            for stall in period.stalls.iter().filter(is_stopped) {
                early += usize::from(stall.used_since_ns > leftover(period));
                stops.push((stall.cpu, stop_time(period, stall), period.end_ns));
            }
            throttled.extend((stops.len() > before).then_some(period));
        }
        if stops.is_empty() {
            let age = |period: &&Period| {
                period
                    .stalls
                    .iter()
                    .map(|stall| period.end_ns - stall.start_ns.max(period.start_ns))
                    .sum::<u64>()
            };
            let is_too_few = typical.len() < 4 && is_steady && is_a_limit && pattern.chance < 0.2;
            return Err(if is_too_few { typical.iter().map(age).sum() } else { 0 });
        }

        let is_its_period = |limit: &tracemill_model::Quota| {
            limit.period_ns.abs_diff(pair.period_ns) < limit.period_ns / 10
        };
        let limit = limit.filter(is_its_period);
        // Overshoot and repayment cancel out in a mean, and a burst or a change must not spoil it.
        let usual_ns = median(throttled.iter().map(|period| period.used_ns));
        let usual: Vec<_> = throttled
            .iter()
            .filter(|period| period.used_ns.abs_diff(usual_ns) <= tolerance(period, usual_ns))
            .collect();
        let mean_ns =
            usual.iter().map(|period| period.used_ns).sum::<u64>() / usual.len().max(1) as u64;
        let finding = QuotaFinding {
            cgroup: path.into(),
            quota_ns: limit.map_or(mean_ns, |limit| limit.quota_ns),
            period_ns: limit
                .map_or_else(|| typical_period(periods, pair.period_ns), |limit| limit.period_ns),
            periods: periods.len() as u64,
            throttled_periods: throttled.len() as u64,
            basis: if limit.is_some() { Basis::Measured } else { Basis::Inferred },
        };
        let stopped_ns: f64 =
            stops.iter().map(|&(_, from_ns, to_ns)| (to_ns - from_ns) as f64).sum();
        Ok(Self {
            strength: stopped_ns * if limit.is_some() { 100.0 } else { 1.0 },
            refills_ns: throttled.iter().map(|period| period.end_ns).collect(),
            stopped_together: 1.0 - early as f64 / stops.len() as f64,
            scatter: median(misses().map(|miss| (1000.0 * miss) as u64)) as f64 / 1000.0,
            alike: pair.alike,
            finding,
            stops,
        })
    }

    /// Whether most of the throttled periods of one of the two end when the other's do.
    pub fn is_in_step_with(&self, other: &Self) -> bool {
        let is_shared = |&&refill_ns: &&u64| {
            let place =
                other.refills_ns.partition_point(|&other_ns| other_ns + TICK_NS < refill_ns);
            other.refills_ns.get(place).is_some_and(|&other_ns| other_ns <= refill_ns + TICK_NS)
        };
        self.refills_ns.iter().filter(is_shared).count() as f64
            >= MOST * self.refills_ns.len().min(other.refills_ns.len()) as f64
    }

    /// Whether the stops that this cgroup shares with `child` come from a quota of its own. If
    /// they do, it has other busy members, and they all stop together.
    pub fn outranks_child(&self, child: &Self) -> bool {
        let (own, its) = (&self.finding, &child.finding);
        if own.basis != its.basis {
            return own.basis == Basis::Measured;
        }
        let has_others = own.quota_ns > its.quota_ns + its.quota_ns / 10 + TICK_NS / 4;
        // Where timers fire together, each member may have one of its own.
        has_others
            && self.stopped_together >= MOST
            && (child.alike == 1 || child.scatter > 2.0 * self.scatter + 0.1)
    }
}

/// The least likely, by chance, of the patterns that most of the longer stalls follow.
fn best_pattern(record: &Record) -> Option<Pattern> {
    let mut patterns = Vec::new();
    for (index, prompt_ns) in PROMPT_NS.into_iter().enumerate() {
        // Ticks and timers can keep step, which makes a short delay likelier than it seems.
        let odds = (prompt_ns + 3 * TICK_NS / 4) as f64 / record.pair.period_ns as f64;
        let (mut stalls, mut prompt) = (0.0, 0.0);
        for (class, endings) in record.endings.iter().enumerate().rev().filter(|_| odds < 0.9) {
            (stalls, prompt) =
                (stalls + endings.stalls as f64, prompt + endings.prompt[index] as f64);
            let share = prompt / stalls;
            if share >= MOST.max((1.0 + odds) / 2.0) {
                // Chernoff's bound on the tail of the binomial distribution.
                let surprise = |p: f64, q: f64| if p > 0.0 { p * (p / q).ln() } else { 0.0 };
                let chance =
                    (-stalls * (surprise(share, odds) + surprise(1.0 - share, 1.0 - odds))).exp();
                patterns.push(Pattern { class, prompt_ns, chance });
            }
        }
    }
    patterns.into_iter().min_by(|a, b| a.chance.total_cmp(&b.chance))
}

/// For each period, whether it is joined to a typical one by periods none of which refutes it.
fn unrefuted(
    periods: &[Period],
    is_typical: impl Fn(&Period) -> bool,
    refutes: impl Fn(&Period) -> bool,
) -> Vec<bool> {
    let runs = periods.chunk_by(|before, after| !refutes(before) && !refutes(after));
    runs.flat_map(|run| std::iter::repeat_n(run.iter().any(&is_typical), run.len())).collect()
}

fn ends_promptly(period: &Period, stall: &OpenStall, prompt_ns: u64) -> bool {
    stall.end_ns - period.end_ns <= prompt_ns
}

fn is_surely_stopped(period: &Period, stall: &OpenStall) -> bool {
    let idle_ns =
        stall.idle_since_ns.map_or(0, |since_ns| period.end_ns - since_ns.max(stall.start_ns));
    // The cgroup that the timer refills is the one that goes on, and it has used all that it will.
    idle_ns >= SURELY_STOPPED_NS
        && ends_promptly(period, stall, PROMPT_NS[0])
        && stall.used_since_ns <= leftover(period)
}

/// How far from its quota a cgroup's use may be in a period in which it was throttled.
fn tolerance(period: &Period, quota_ns: u64) -> u64 {
    TICK_NS * period.stalls.len().max(1) as u64 + quota_ns / 20
}

/// How much other CPUs may still run after the quota has stopped one.
fn leftover(period: &Period) -> u64 {
    (SLICE_NS + TICK_NS) * period.stalls.len().max(1) as u64
}

/// A stall that began while quota was left was a wait behind others until the quota was spent.
fn stop_time(period: &Period, stall: &OpenStall) -> u64 {
    let late = period.stalls.iter().filter(|other| other.used_since_ns <= leftover(period));
    let spent_ns =
        late.map(|other| other.start_ns).chain(period.stopped_ns).min().unwrap_or(period.end_ns);
    spent_ns.min(stall.idle_since_ns.unwrap_or(u64::MAX)).max(stall.start_ns).max(period.start_ns)
}

/// The mean length of the periods that are about `roughly_ns` long, in which delays cancel out.
fn typical_period(periods: &[Period], roughly_ns: u64) -> u64 {
    let lengths = periods
        .iter()
        .map(|period| period.end_ns - period.start_ns)
        .filter(|length| length.abs_diff(roughly_ns) < roughly_ns / 2);
    lengths.clone().sum::<u64>().checked_div(lengths.count() as u64).unwrap_or(roughly_ns)
}

fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.get(values.len() / 2).copied().unwrap_or(0)
}
