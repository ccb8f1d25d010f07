//! Whether a cgroup's periods have the pattern of a quota: its long stalls end just after the
//! timer fires, it has used the same CPU time before each, and it never uses more.

use super::periods::{OpenStall, PROMPT_NS, Period, Record, TICK_NS, length_class};

/// The least share of stalls or periods that must follow a pattern.
pub(super) const MIN_SHARE: f64 = 0.6;
/// The quota at one time is the median of the use in this many nearby periods, since it can change.
const NEIGHBOURS: usize = 5;

pub(super) struct Pattern<'a> {
    periods: &'a [Period],
    rule: Rule,
    /// The chance that stalls follow the rule as well as they do by coincidence.
    pub chance: f64,
    /// The periods that ended as a throttled one does.
    typical: Vec<&'a Period>,
}

/// Which stalls a timer ends: those from a class of length on, within this time of a firing.
#[derive(Clone, Copy)]
struct Rule {
    class: usize,
    prompt_ns: u64,
}

impl<'a> Pattern<'a> {
    pub fn of(record: &'a Record) -> Self {
        let (chance, rule) =
            best_rule(record).unwrap_or((1.0, Rule { class: 0, prompt_ns: PROMPT_NS[1] }));
        let typical = record.periods.iter().filter(|period| rule.is_typical(period)).collect();
        Self { periods: &record.periods, rule, chance, typical }
    }

    /// Whether use is about the same in the typical periods, and seldom more in those between.
    pub fn is_steady(&self) -> bool {
        let Some((first, last)) = self.typical.first().zip(self.typical.last()) else {
            return false;
        };
        let is_usual = |period: &&&Period| {
            let quota_ns = self.quota_near(period);
            period.used_ns.abs_diff(quota_ns) <= period.tolerance_ns(quota_ns)
        };
        let between = self
            .periods
            .iter()
            .filter(|period| (first.end_ns..last.end_ns).contains(&period.end_ns));
        let (usual, refuting) = (
            self.typical.iter().filter(is_usual).count(),
            between.filter(|period| self.is_refuted_by(period)).count(),
        );
        let typical = self.typical.len() as f64;
        usual as f64 >= MIN_SHARE * typical && (refuting as f64) < (1.0 - MIN_SHARE) * typical
    }

    /// For each period, whether the quota was spent in it, if there is one. That takes a typical
    /// period nearby, with none between the two that refutes the quota.
    pub fn spent(&self) -> impl Iterator<Item = bool> {
        let runs = self
            .periods
            .chunk_by(|before, after| !self.is_refuted_by(before) && !self.is_refuted_by(after));
        runs.flat_map(move |run| {
            let has_quota = run.iter().any(|period| self.rule.is_typical(period));
            run.iter().map(move |period| {
                let quota_ns = self.quota_near(period);
                let has_used_it = period.stopped_ns.is_some()
                    && period.used_ns + period.tolerance_ns(quota_ns) >= quota_ns;
                has_quota && (has_used_it || self.rule.is_typical(period))
            })
        })
    }

    /// Whether a stall goes on after the refill for longer than this cgroup's usually do.
    pub fn is_late(&self, period: &Period, stall: &OpenStall) -> bool {
        stall.end_ns - stall.refill_ns > self.rule.prompt_ns + 2 * TICK_NS + period.lag_ns
    }

    fn quota_near(&self, period: &Period) -> u64 {
        let place = self.typical.partition_point(|other| other.end_ns < period.end_ns);
        let first =
            place.saturating_sub(NEIGHBOURS / 2).min(self.typical.len().saturating_sub(NEIGHBOURS));
        median(self.typical[first..].iter().take(NEIGHBOURS).map(|other| other.used_ns))
    }

    /// Use beyond the quota, with no stop, shows that there was no such quota then.
    fn is_refuted_by(&self, period: &Period) -> bool {
        let quota_ns = self.quota_near(period);
        period.used_ns > quota_ns.saturating_add(period.tolerance_ns(quota_ns))
            && !self.rule.is_typical(period)
    }
}

impl Rule {
    fn is_typical(self, period: &Period) -> bool {
        !period.is_cut
            && period.stalls.iter().any(|stall| {
                let is_long = length_class(stall.end_ns - stall.start_ns) >= Some(self.class);
                let follows = is_long
                    && !stall.is_released
                    && stall.end_ns - period.end_ns <= self.prompt_ns
                    && period.stopped_ns.is_some();
                follows || period.is_surely_stopped(stall)
            })
    }
}

/// Of the rules that most of the longer stalls follow, the least likely to by chance.
fn best_rule(record: &Record) -> Option<(f64, Rule)> {
    let mut rules = Vec::new();
    for (index, prompt_ns) in PROMPT_NS.into_iter().enumerate() {
        let (mut stalls, mut prompt) = (0.0, 0.0);
        for (class, endings) in record.endings.iter().enumerate().rev() {
            (stalls, prompt) =
                (stalls + endings.stalls as f64, prompt + endings.prompt[index] as f64);
            let chance = chance_of(stalls, prompt / stalls, prompt_ns, record.pair.period_ns);
            rules.extend(chance.map(|chance| (chance, Rule { class, prompt_ns })));
        }
    }
    rules.into_iter().min_by(|a, b| a.0.total_cmp(&b.0))
}

/// The chance that such a `share` of some `stalls` end within `window_ns` of one phase of a period
/// by coincidence. `None` if they are too few of them to matter.
pub(super) fn chance_of(stalls: f64, share: f64, window_ns: u64, period_ns: u64) -> Option<f64> {
    // Ticks and timers can keep step, which makes a short delay likelier than it seems.
    let odds = (window_ns + 3 * TICK_NS / 4) as f64 / period_ns as f64;
    // Chernoff's bound on the tail of the binomial distribution.
    let surprise = |p: f64, q: f64| if p > 0.0 { p * (p / q).ln() } else { 0.0 };
    (odds < 0.9 && share >= MIN_SHARE.max((1.0 + odds) / 2.0))
        .then(|| (-stalls * (surprise(share, odds) + surprise(1.0 - share, 1.0 - odds))).exp())
}

pub(super) fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.get(values.len() / 2).copied().unwrap_or(0)
}
