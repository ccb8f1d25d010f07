//! A quota that fits a cgroup's periods: its size, and where and when it stopped the cgroup.

use tracemill_model::Context;
use tracemill_model::filter::{Window, is_within};

use super::finding::{Basis, Quota, QuotaFinding, Stop};
use super::pattern::{MIN_SHARE, Pattern, median};
use super::periods::{OpenStall, Period, Record, TICK_NS};

/// The chance, at most, that stalls end after a timer as often as they do by coincidence.
const COINCIDENCE: f64 = 1e-4;
const NEARLY_ALL: f64 = 0.8;
/// Over fewer periods than this, use can be steady by chance.
const ENOUGH_FOR_SCATTER: usize = 15;

pub(super) struct Fit {
    pub finding: QuotaFinding,
    pub stops: Vec<Stop>,
    /// Greater for the better of two timers.
    pub strength: f64,
    /// The throttled time in its `cpu.stat`, if that has any.
    counted_ns: Option<u64>,
    /// The firings that ended its throttled periods.
    refills_ns: Vec<u64>,
    /// The share of its stalls at those that began only when the quota was spent, and ended with the refill.
    stopped_together: f64,
    /// How many of its threads were waiting at those, on average.
    queued: f64,
    /// How far its use in those periods typically is from the quota; `None` if it is not steady.
    scatter_ns: Option<u64>,
    /// Whether several timers fit it.
    has_many_timers: bool,
}

impl Fit {
    /// If `is_sure`, the record's timer is known to be that of a quota over the cgroup.
    pub fn new(
        path: &str,
        record: &Record,
        is_sure: bool,
        context: &Context,
        window: Window,
    ) -> Option<Self> {
        let pattern = Pattern::of(record);
        let counted = context.throttling(path).map_or(0, |(first, last)| {
            last.throttled_periods.saturating_sub(first.throttled_periods)
        });
        let is_recorded = counted > 0;
        let (period_ns, cpu_max) = (mean_period(record), context.quota(path).flatten());
        let limit = cpu_max.filter(|it| it.period_ns.abs_diff(period_ns) < it.period_ns / 10);
        let used_ns =
            mean(record.periods.iter().filter(|it| !it.is_cut).map(|period| period.used_ns)) as u64;
        let is_at_limit = limit.is_some_and(|it| it.quota_ns.abs_diff(used_ns) < it.quota_ns / 10)
            && mean(record.periods.iter().map(|it| it.stopped_ns.is_some().into())) >= MIN_SHARE;
        let is_quota = match is_recorded {
            // A pattern that has far more throttled periods than `cpu.stat` has some other cause.
            true => pattern.spent().filter(|&is_spent| is_spent).count() as u64 / 4 <= counted,
            false => {
                is_sure || (pattern.is_steady() && (pattern.chance < COINCIDENCE || is_at_limit))
            }
        };

        let (mut stops, mut throttled, mut apart) = (Vec::new(), Vec::new(), 0);
        for (period, is_spent) in record.periods.iter().zip(pattern.spent()) {
            // An overshoot of a whole quota is repaid with the next period, through which it waits.
            let is_in_debt = limit.is_some_and(|it| period.used_ns >= it.quota_ns * 3 / 2);
            let is_stopped = |stall: &&OpenStall| {
                let repays = is_in_debt && stall.end_ns - period.end_ns >= period_ns;
                (is_quota && (is_spent || repays)) || period.is_surely_stopped(stall)
            };
            let before = stops.len();
            for stall in period.stalls.iter().filter(is_stopped) {
                apart += usize::from(
                    stall.used_since_ns > period.leftover_ns() || pattern.is_late(period, stall),
                );
                stops.push((stall.cpu, period.stop_time(stall), stall.refill_ns));
            }
            throttled.extend((stops.len() > before).then_some(period));
        }
        if stops.is_empty() {
            return None;
        }

        // Overshoot and repayment cancel out in a mean, which a burst or a change must not spoil.
        // The margin is wide, since a kernel with 100 ticks a second overshoots by up to 10 ms.
        let whole = throttled.iter().filter(|period| !period.is_cut);
        let usual_ns = median(whole.clone().map(|period| period.used_ns));
        let usual = whole.filter(|period| {
            period.used_ns.abs_diff(usual_ns) <= 3 * period.tolerance_ns(usual_ns)
        });
        // A quota that is smaller than the overshoot is repaid over whole periods with no use.
        let quota_ns = match usual_ns {
            0 => used_ns,
            _ => mean(usual.clone().map(|period| period.used_ns)) as u64,
        };
        // A recorded limit that the cgroup stays well below is not what stopped it.
        let is_reached =
            |limit_ns| throttled.iter().any(|it| quota_ns + it.tolerance_ns(limit_ns) >= limit_ns);
        if !is_recorded && cpu_max.is_some() && !limit.is_some_and(|it| is_reached(it.quota_ns)) {
            return None;
        }
        let is_shown = |period: &&Period| period.end_ns >= window.from_ns;
        let stopped_ns: f64 =
            stops.iter().map(|&(_, from_ns, to_ns)| (to_ns - from_ns) as f64).sum();
        // A timer that accounts for more than `cpu.stat` has is as poor as one that falls short.
        let counted_ns = context.throttled_ns(path).filter(|_| is_recorded);
        let true_ns = counted_ns.map_or(stopped_ns, |ns| ns as f64);
        Some(Self {
            finding: QuotaFinding {
                cgroup: path.into(),
                or_ancestor: None,
                quota_ns: limit.map_or(quota_ns, |limit| limit.quota_ns),
                period_ns: limit.map_or(period_ns, |limit| limit.period_ns),
                periods: record.periods.iter().filter(is_shown).count() as u64,
                throttled_periods: throttled.iter().copied().filter(is_shown).count() as u64,
                basis: if limit.is_some() { Basis::Measured } else { Basis::Inferred },
            },
            strength: stopped_ns.min(true_ns * true_ns / stopped_ns)
                * if limit.is_some() { 100.0 } else { 1.0 },
            counted_ns,
            refills_ns: throttled.iter().map(|period| period.end_ns).collect(),
            stopped_together: 1.0 - apart as f64 / stops.len() as f64,
            queued: mean(throttled.iter().map(|period| period.queued.into())),
            scatter_ns: pattern
                .is_steady()
                .then(|| mean(usual.map(|period| period.used_ns.abs_diff(quota_ns))) as u64),
            has_many_timers: record.pair.timers.len() > 1,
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
            >= MIN_SHARE * self.refills_ns.len().min(other.refills_ns.len()) as f64
    }

    /// Whether the stops that this cgroup shares with `child` come from a quota of its own. If
    /// they do, its other members are stopped too, and all together.
    pub fn outranks_child(&self, child: &Self) -> bool {
        let (own, its) = (&self.finding, &child.finding);
        if let Some((counted_ns, childs_ns)) = self.counted_ns.zip(child.counted_ns) {
            return counted_ns > childs_ns;
        }
        if own.basis != its.basis {
            return own.basis == Basis::Measured;
        }
        let (Some(scatter_ns), Some(childs_scatter_ns)) = (self.scatter_ns, child.scatter_ns)
        else {
            // A sibling that runs on where the child is stopped is under no such quota.
            return self.scatter_ns.is_some() && self.covers(child) >= MIN_SHARE;
        };
        // Where timers fire together each member may have one of its own, and then the members'
        // overshoots add up. Under one quota, what one takes is what another lacks.
        let is_shared = self.stops_along_with(child) && scatter_ns < childs_scatter_ns;
        // A quota that stops the child has run out in the periods in which it does.
        let is_as_often = self.refills_ns.len() as f64 >= MIN_SHARE * child.refills_ns.len() as f64;
        is_shared || (self.stops_others(child) && is_as_often && !child.has_many_timers)
    }

    fn cpus(&self) -> f64 {
        self.finding.quota_ns as f64 / self.finding.period_ns.max(1) as f64
    }

    fn stops_others(&self, child: &Self) -> bool {
        self.queued > child.queued + 0.3 && self.stopped_together >= NEARLY_ALL
    }

    /// Whether the trace leaves it open that `child` is stopped by this cgroup's quota. It does not
    /// if the child's use is far steadier than the sum.
    pub fn may_stop(&self, child: &Self) -> bool {
        let is_steadier = |ns: u64| {
            child.refills_ns.len() >= ENOUGH_FOR_SCATTER
                && self.scatter_ns.is_none_or(|own_ns| ns < own_ns / 3)
        };
        self.stops_along_with(child) && !child.scatter_ns.is_some_and(is_steadier)
    }

    /// Whether all of this cgroup is stopped whenever `child` is, as it would be by one quota.
    fn stops_along_with(&self, child: &Self) -> bool {
        self.stops_others(child) && self.covers(child) >= NEARLY_ALL
    }

    /// The share of the time for which `other` is stopped in which this is stopped there too.
    fn covers(&self, other: &Self) -> f64 {
        let shared = |&(cpu, from_ns, to_ns): &(u32, u64, u64)| {
            let later = &self.stops
                [self.stops.partition_point(|&(_, _, end_ns)| end_ns + TICK_NS < to_ns)..];
            let same = later
                .iter()
                .take_while(|stop| stop.2 <= to_ns + TICK_NS)
                .find(|stop| stop.0 == cpu);
            same.map_or(0, |&(_, start_ns, _)| to_ns.saturating_sub(start_ns.max(from_ns))) as f64
        };
        let all: f64 =
            other.stops.iter().map(|&(_, from_ns, to_ns)| (to_ns - from_ns) as f64).sum();
        other.stops.iter().map(shared).sum::<f64>() / all.max(1.0)
    }
}

/// Keeps the best fit of each cgroup. Then, where the same stops fit both a cgroup and one above
/// it, keeps the one that has the quota.
pub(super) fn owners(mut fits: Vec<Fit>) -> Vec<Quota> {
    fits.sort_by(|a, b| {
        a.finding.cgroup.cmp(&b.finding.cgroup).then(b.strength.total_cmp(&a.strength))
    });
    fits.dedup_by(|later, first| later.finding.cgroup == first.finding.cgroup);
    // Ancestors sort first, so each is decided before its descendants are.
    let mut kept = Vec::<Fit>::new();
    let mut fits = fits.into_iter();
    while let Some(fit) = fits.next() {
        let is_rival = |above: &Fit, below: &Fit| {
            let (outer, inner) = (&above.finding, &below.finding);
            // Two recorded limits with unlike periods have a timer each.
            let are_two = [outer.basis, inner.basis] == [Basis::Measured; 2]
                && outer.period_ns != inner.period_ns;
            is_within(&inner.cgroup, &outer.cgroup) && !are_two && above.is_in_step_with(below)
        };
        // Where members' own quotas, with other timers, make up most of its use, that is only their sum.
        let is_inside = |a: &Fit, b: &Fit| is_within(&b.finding.cgroup, &a.finding.cgroup);
        let innermost = fits.as_slice().chunk_by(is_inside).filter_map(<[_]>::last);
        let members = innermost.filter(|it| is_inside(&fit, it) && !is_rival(&fit, it));
        let members_cpus: f64 = members.map(Fit::cpus).sum();
        let is_a_sum = fit.finding.basis == Basis::Inferred
            && fit.counted_ns.is_none()
            && members_cpus > MIN_SHARE * fit.cpus();
        if is_a_sum || kept.iter().any(|above| is_rival(above, &fit)) {
            continue;
        }
        let mut below: Vec<_> =
            fits.as_mut_slice().iter_mut().filter(|below| is_rival(&fit, below)).collect();
        if below.iter().all(|below| fit.outranks_child(below)) {
            kept.push(fit);
        } else if below.iter().all(|below| fit.may_stop(below)) {
            // Members that all stop at once may share a quota, or each have one of the same length.
            for below in below.iter_mut().filter(|below| below.finding.basis == Basis::Inferred) {
                below.finding.or_ancestor = Some(fit.finding.cgroup.clone());
            }
        }
    }
    kept.into_iter().map(|Fit { finding, stops, .. }| Quota { finding, stops }).collect()
}

/// The mean length of the periods that are of about the usual length, in which delays cancel out.
fn mean_period(record: &Record) -> u64 {
    Some(mean(record.lengths_ns()) as u64).filter(|&ns| ns > 0).unwrap_or(record.pair.period_ns)
}

fn mean(values: impl Iterator<Item = u64>) -> f64 {
    let (count, sum) =
        values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value as f64));
    sum / f64::max(count, 1.0)
}
