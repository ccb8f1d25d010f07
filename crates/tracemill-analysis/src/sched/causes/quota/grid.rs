//! Finds a quota's refills where no timer shows them: long stalls that end whole periods apart.
//!
//! Contention can be as regular as that, so the stalls must also be ones that it does not make:
//!
//! - A periodic neighbour ends them by going to sleep, or is a real-time thread.
//! - A neighbour with a quota of its own stays off the CPU until the next stall, and then it is the
//!   stalls' starts that keep time.
//! - With unequal weights, a group gets a tick or two between stalls, and waits in proportion.

use std::cmp::Reverse;

use super::long_stalls::LongStall;
use super::pattern::{MIN_SHARE, chance_of, median};
use super::periods::{PROMPT_NS, TICK_NS};
use super::stalls::{Release, USUAL_PERIOD_NS};

const MS: u64 = 1_000_000;
/// The periods that people set. Others are tried too, but need more evidence.
const ROUND_PERIODS_MS: [u64; 9] = [100, 50, 200, 250, 500, 1000, 25, 20, 10];
/// The trace's clock and the timer's drift apart, so the phase is found afresh this often.
const SEGMENT_NS: u64 = 10_000 * MS;
const STALLS_OF_A_SEGMENT: usize = 256;
/// The greatest chance of a coincidence: for stalls in which the CPU went idle, and for others.
const COINCIDENCE: [f64; 2] = [0.05, 1e-4];
/// Fair scheduling gives a thread a few ticks at a time, and a shorter stall is just its turn.
const SLICE_NS: u64 = 13 * MS;
/// A stall that is no part of a pattern may be throttling if its length is in this range.
const SUSPECT_NS: std::ops::Range<u64> = 20 * MS..250 * MS;
/// More such stalls than this would have shown their pattern.
const TOO_FEW: usize = 5;

/// What a group's stalls say of a quota.
pub(super) enum Reading {
    /// It has one with this period, which is refilled at these times.
    Quota(u64, Vec<u64>),
    Ambiguous(Ambiguity),
    NoQuota,
}

/// Why stalls may be either throttling or something else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ambiguity {
    /// There are too few to have a pattern.
    Few,
    /// They end this far apart, but contention can do just the same.
    Periodic(u64),
}

/// The stalls of one segment that end at one phase of a period.
struct Grid<'a> {
    period_ns: u64,
    /// The end of one of them, which is the earliest in phase.
    anchor_ns: u64,
    /// In the order of their ends.
    stalls: Vec<&'a LongStall>,
    chance: f64,
}

/// `stalls` are in order, and `stalled_ns` is all the time of which they are a part. `known_ns` is
/// the period in `cpu.max`. The trace began at `start_ns`.
pub(super) fn read(
    stalls: &[LongStall],
    stalled_ns: u64,
    known_ns: Option<u64>,
    start_ns: u64,
) -> Reading {
    let is_open_to_doubt = |stall: &&LongStall| !stall.is_a_neighbours;
    let stalls: Vec<_> = stalls.iter().filter(is_open_to_doubt).collect();
    let Some((first, last)) = stalls.first().zip(stalls.last()) else { return Reading::NoQuota };
    let length_ns = last.end_ns - first.end_ns + 1;
    let segment = |stall: &LongStall| {
        (stall.end_ns - first.end_ns) / length_ns.div_ceil(length_ns.div_ceil(SEGMENT_NS))
    };
    let segments = stalls.chunk_by(|a, b| segment(a) == segment(b));
    let grids: Vec<_> =
        segments.filter_map(|all| Some((Grid::best(all, known_ns)?, all))).collect();
    let mut ambiguity = None;
    let surest = grids.iter().min_by(|a, b| a.0.chance.total_cmp(&b.0.chance));
    if let Some((grid, all)) = surest {
        // Short stalls are taken to be spread over the segments as the long ones are.
        let part = time_ns(all) as f64 / time_ns(&stalls) as f64;
        match grid.is_quota(stalled_ns as f64 * part, known_ns) {
            Some(true) => {
                let alike = grids.iter().filter(|(other, _)| other.period_ns == grid.period_ns);
                let refills = alike.flat_map(|(grid, all)| grid.refills(all)).collect();
                return Reading::Quota(grid.period_ns, refills);
            }
            None => ambiguity = Some(Ambiguity::Periodic(grid.period_ns)),
            Some(false) => {}
        }
    }
    let few = || are_too_few(&stalls, stalled_ns, start_ns).then_some(Ambiguity::Few);
    ambiguity.or_else(few).map_or(Reading::NoQuota, Reading::Ambiguous)
}

fn time_ns(stalls: &[&LongStall]) -> u64 {
    stalls.iter().fold(0, |sum, stall| sum.saturating_add(stall.length_ns()))
}

/// Whether most of the time is in a few stalls that a quota could have made.
fn are_too_few(stalls: &[&LongStall], stalled_ns: u64, start_ns: u64) -> bool {
    let could_be = |stall: &&LongStall| {
        let has_run =
            stall.begin.recent_ns >= 2 * MS || stall.begin.start_ns < start_ns + USUAL_PERIOD_NS;
        stall.saw_cpu_go_idle || (has_run && SUSPECT_NS.contains(&stall.length_ns()))
    };
    let suspects: Vec<_> = stalls.iter().copied().filter(could_be).collect();
    let ended: Vec<_> = suspects.iter().copied().filter(|it| it.release != Release::Cut).collect();
    let (period_ns, window_ns) = (USUAL_PERIOD_NS / 2, PROMPT_NS[2]);
    let in_phase = |anchor: &&LongStall| {
        let phase = |stall: &LongStall| phase_ns(stall.end_ns, anchor.end_ns, period_ns);
        ended.iter().all(|stall| phase(stall) <= window_ns)
    };
    let on_idle_cpus: Vec<_> = suspects.iter().copied().filter(|it| it.saw_cpu_go_idle).collect();
    let is_few =
        moments(&ended, window_ns) <= TOO_FEW && (ended.is_empty() || ended.iter().any(in_phase));
    time_ns(if is_few { &suspects } else { &on_idle_cpus }) > stalled_ns / 2
}

/// How long after a multiple of the period from `anchor_ns` a time is.
fn phase_ns(time_ns: u64, anchor_ns: u64, period_ns: u64) -> u64 {
    (time_ns % period_ns + period_ns - anchor_ns % period_ns) % period_ns
}

/// At how many moments `stalls` end, which are in order. Those on several CPUs end together.
fn moments(stalls: &[&LongStall], window_ns: u64) -> usize {
    stalls.chunk_by(|a, b| b.end_ns - a.end_ns <= window_ns).count()
}

impl<'a> Grid<'a> {
    /// Of the grids on which most of the longer stalls end, the one least likely by chance.
    fn best(all: &[&'a LongStall], known_ns: Option<u64>) -> Option<Self> {
        let mut longest: Vec<_> =
            all.iter().copied().filter(|it| it.release != Release::Cut).collect();
        longest.sort_by_key(|stall| Reverse(stall.length_ns()));
        longest.truncate(STALLS_OF_A_SEGMENT);
        let mut best: Option<Self> = None;
        let mut least_ns = longest.first()?.length_ns();
        let mut tried = 0;
        while tried < longest.len() {
            least_ns = least_ns * 2 / 3;
            let count = longest.partition_point(|stall| stall.length_ns() >= least_ns);
            if std::mem::replace(&mut tried, count) == count || count < 2 {
                continue;
            }
            let mut stalls = longest[..count].to_vec();
            stalls.sort_by_key(|stall| stall.end_ns);
            let round = ROUND_PERIODS_MS.into_iter().map(|ms| ms * MS).chain(usual_gap_ns(&stalls));
            for period_ns in round.filter(|_| known_ns.is_none()).chain(known_ns) {
                let grids = Self::with_period(&stalls, period_ns).into_iter().chain(best.take());
                // The earlier period wins a tie.
                best = grids.rev().min_by(|a, b| a.chance.total_cmp(&b.chance));
            }
        }
        best
    }

    fn with_period(stalls: &[&'a LongStall], period_ns: u64) -> Option<Self> {
        // A group runs at each refill, unless it is deep in debt.
        (median(stalls.iter().map(|stall| stall.length_ns())) <= 3 * period_ns).then_some(())?;
        let mut phases: Vec<_> = stalls.iter().map(|stall| stall.end_ns % period_ns).collect();
        phases.sort_unstable();
        phases.extend_from_within(..);
        phases[stalls.len()..].iter_mut().for_each(|phase| *phase += period_ns);
        let with_window = |window_ns: u64| {
            let count = |first: usize| {
                phases[first..].partition_point(|&it| it <= phases[first] + window_ns)
            };
            let first = (0..stalls.len()).max_by_key(|&first| count(first))?;
            let share = count(first) as f64 / stalls.len() as f64;
            (share >= MIN_SHARE).then_some(())?;
            let is_on =
                |stall: &&LongStall| phase_ns(stall.end_ns, phases[first], period_ns) <= window_ns;
            let on: Vec<_> = stalls.iter().copied().filter(is_on).collect();
            // The first moment only sets the phase.
            let trials = (moments(&on, window_ns) as f64 - 1.0) / share;
            let chance = chance_of(trials, share, window_ns, period_ns)?;
            Some(Self { period_ns, anchor_ns: phases[first], stalls: on, chance })
        };
        let windows = PROMPT_NS.into_iter().filter(|&window_ns| 3 * window_ns < period_ns);
        windows.filter_map(with_window).min_by(|a, b| a.chance.total_cmp(&b.chance))
    }

    /// Whether a quota ends these stalls; `None` if something else could as well.
    fn is_quota(&self, stalled_ns: f64, known_ns: Option<u64>) -> Option<bool> {
        let Self { period_ns, ref stalls, chance, .. } = *self;
        let share = |is_so: fn(&LongStall) -> bool| {
            stalls.iter().filter(|stall| is_so(stall)).count() as f64 / stalls.len() as f64
        };
        if share(|stall| stall.saw_cpu_go_idle) > 1.0 - MIN_SHARE && chance < COINCIDENCE[0] {
            return Some(true);
        }
        let length_ns = median(stalls.iter().map(|stall| stall.length_ns()));
        let is_contested = share(|stall| stall.release == Release::Idle) < MIN_SHARE;
        // A short period may be that of the scheduler's tick, at which any stall can end.
        let is_a_turn =
            length_ns < SLICE_NS || (known_ns.is_none() && period_ns < USUAL_PERIOD_NS / 3);
        if chance >= COINCIDENCE[1]
            || (time_ns(stalls) as f64) < (1.0 - MIN_SHARE) * stalled_ns
            || (is_contested && is_a_turn)
        {
            return Some(false);
        }
        let is_round = known_ns.is_some() || ROUND_PERIODS_MS.contains(&(period_ns / MS));
        let unsure = (!is_round).then_some(false);

        // A neighbour that sleeps, or a real-time one, can set the pace too.
        let has_other_ends =
            share(|it| it.release == Release::Other || it.realtime_ns > it.length_ns() / 4) > 0.5;

        // The CPU time from each stall to the next on its CPU, a period later.
        let used = |(index, stall): (usize, &&LongStall)| {
            let mut later = stalls[index + 1..]
                .iter()
                .take_while(|it| it.end_ns < stall.end_ns + period_ns * 3 / 2);
            Some(later.find(|it| it.begin.cpu == stall.begin.cpu)?.used_ns - stall.used_ns)
        };
        let uses: Vec<_> = stalls.iter().enumerate().filter_map(used).collect();
        let used_ns = median(uses.iter().copied());
        let is_usual = |ns: &&u64| ns.abs_diff(used_ns) <= TICK_NS + used_ns / 4;
        let is_steady = !uses.is_empty()
            && uses.iter().filter(is_usual).count() as f64 >= MIN_SHARE * uses.len() as f64;

        let is_tighter = |own_ns: u64, other_ns: u64| 2 * own_ns + MS / 2 < other_ns;
        let [starts_ns, ends_ns] =
            [self.jitter_ns(|it| it.begin.start_ns), self.jitter_ns(|it| it.end_ns)];
        // Weights would hardly give such long stalls, and just the usual period too.
        let is_exact = USUAL_PERIOD_NS.is_multiple_of(period_ns)
            && ends_ns < MS
            && length_ns >= (period_ns / 2).max(3 * used_ns);
        let is_a_burst =
            is_contested && (used_ns > SLICE_NS || is_exact) && !is_tighter(starts_ns, ends_ns);
        // If the neighbour that made way stays off for long and returns on time, it may be the one
        // that is throttled.
        let back_ns =
            |it: &LongStall| it.neighbour_back_ns.unwrap_or(it.end_ns).min(it.end_ns + period_ns);
        let (away_ns, backs_ns) =
            (median(stalls.iter().map(|it| back_ns(it) - it.end_ns)), self.jitter_ns(back_ns));
        if away_ns > 2 * TICK_NS && !is_tighter(ends_ns, backs_ns) {
            // Two that take turns look alike, and the one that gets far less is the likelier.
            let takes_turns = used_ns >= away_ns * 3 / 4;
            let is_likelier = takes_turns
                && !has_other_ends
                && is_round
                && is_steady
                && is_a_burst
                && length_ns >= 2 * used_ns;
            return match is_tighter(backs_ns, ends_ns) {
                true if length_ns < period_ns / 2 => Some(false),
                false if is_likelier => Some(true),
                _ => unsure,
            };
        }
        if is_steady
            && !has_other_ends
            && (is_a_burst || is_tighter(ends_ns, starts_ns))
            && (is_round || (ends_ns < MS && starts_ns > MS))
        {
            Some(true)
        } else {
            unsure
        }
    }

    /// How far the times that `of` gives typically are from one phase of the period.
    fn jitter_ns(&self, of: impl Fn(&LongStall) -> u64) -> u64 {
        let refill_ns = |it: &LongStall| {
            it.end_ns.saturating_sub(phase_ns(it.end_ns, self.anchor_ns, self.period_ns))
        };
        let mut offsets: Vec<_> =
            self.stalls.iter().map(|it| of(it).wrapping_sub(refill_ns(it)) as i64).collect();
        offsets.sort_unstable();
        offsets[offsets.len() * 4 / 5].abs_diff(offsets[offsets.len() / 5]) / 2
    }

    /// The refills from just before the stalls `all` up to their last.
    fn refills(&self, all: &[&LongStall]) -> impl Iterator<Item = u64> + use<> {
        let refill = |time_ns: u64| {
            time_ns.saturating_sub(phase_ns(time_ns, self.anchor_ns, self.period_ns))
        };
        let first_ns = refill(all[0].end_ns).saturating_sub(self.period_ns);
        (refill(first_ns)..=all[all.len() - 1].end_ns).step_by(self.period_ns as usize)
    }
}

/// The usual time from the end of one of `stalls` to the next, in whole milliseconds.
fn usual_gap_ns(stalls: &[&LongStall]) -> Option<u64> {
    let gaps = || {
        stalls.windows(2).map(|two| two[1].end_ns - two[0].end_ns).filter(|&ns| ns > PROMPT_NS[2])
    };
    let usual_ns = median(gaps());
    let near: Vec<_> = gaps().filter(|ns| ns.abs_diff(usual_ns) <= usual_ns / 4).collect();
    let mean_ns = near.iter().sum::<u64>().checked_div(near.len() as u64)?;
    Some((mean_ns + MS / 2) / MS * MS).filter(|&ns| ns <= 1000 * MS && near.len() >= TOO_FEW)
}
