//! When CPU quotas stopped a cgroup. A throttled thread looks like any other that waits.
//!
//! The best method that a trace allows is used:
//!
//! 1. `recorded`: the kernel's own events, which `record` stores where it can.
//! 2. `timers`: a cgroup with a quota has a timer that refills it each period, but the trace does not
//!    say whose each timer is. A cgroup's own is the one after which it runs again, period after
//!    period, each time having used the same CPU time before it stopped.
//! 3. `grid`: with no timers, the refills are found from the times at which long stalls end.
//!
//! For the last two, `periods` has what a cgroup used from refill to refill, and `pattern` and `fit`
//! say in which periods the quota ran out and which cgroup has it. Where they are far from a
//! recorded `cpu.stat`, that decides.

mod finding;
mod fit;
mod grid;
mod groups;
mod long_stalls;
mod pattern;
mod periods;
mod recorded;
mod stalls;
mod timers;

use std::collections::{BTreeMap, BTreeSet};

use tracemill_model::filter::Window;
use tracemill_model::{Context, Result, Symbols};

use self::finding::Quota;
pub use self::finding::{Basis, QuotaFinding};
use self::fit::Fit;
pub(crate) use self::grid::Ambiguity;
use self::grid::Reading;
use self::groups::Groups;
use self::long_stalls::LongStalls;
use self::timers::Pair;
pub(crate) use self::timers::{QuotaBlindSpot, Signs};
use super::blockers::BlockerTable;
use crate::sched::timeline::Timeline;

/// A reading of `cpu.stat` that is no older than this at the end of the report covers all of it.
const FRESH_NS: u64 = 50_000_000;
/// Inferred stops may be this many times longer or shorter than `cpu.stat` says.
const MAX_ERROR: f64 = 1.6;

/// An index in [`Throttles::findings`].
pub(crate) type QuotaId = u32;

/// A moment at which a quota stops its cgroup on a CPU, or lets it go on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ThrottleChange {
    pub time_ns: u64,
    pub cpu: u32,
    pub quota: QuotaId,
    pub is_throttled: bool,
}

/// What shows when quotas ran out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Method {
    Events,
    /// This many quota timers fired.
    Timers(usize),
    /// The pattern of the stalls alone, for this reason.
    Pattern(QuotaBlindSpot),
    /// None is sought, as under a sched_ext scheduler, which need not enforce any.
    #[default]
    None,
}

/// All that is known of quotas.
#[derive(Default)]
pub(crate) struct Throttles {
    /// In order of time.
    pub changes: Vec<ThrottleChange>,
    pub findings: Vec<QuotaFinding>,
    pub method: Method,
    /// With timers: by cgroup, how much its stalls look like throttling, whether or not a quota fits.
    pub signs: BTreeMap<String, Signs>,
    /// Without: the cgroups or programs whose stalls may be throttling, or may not.
    pub ambiguities: BTreeMap<String, Ambiguity>,
    /// Whether `cpu.stat` was read at the end.
    is_counted: bool,
    /// The quotas over the entities of each class, the innermost first. Class 0 has none.
    classes: Vec<Vec<QuotaId>>,
    class_of_entity: Vec<u32>,
}

struct Search<'a> {
    blockers: &'a BlockerTable<'a>,
    timeline: &'a Timeline,
    window: Window,
    is_quota_timer: Vec<bool>,
}

impl Throttles {
    /// Finds the quotas that stopped the entities for which `is_wanted`.
    pub fn find(
        blockers: &BlockerTable<'_>,
        timeline: &Timeline,
        is_wanted: &dyn Fn(usize) -> bool,
        symbols: &Symbols,
        window: Window,
    ) -> Result<Self> {
        let (machine, context) = (blockers.machine, &blockers.machine.context);
        let named = timers::quota_timers(machine, symbols);
        let timers = named.iter().flatten().filter(|&&is| is).count();
        let method = match named {
            _ if context.sched_ext().is_some() => return Ok(Self::default()),
            _ if machine.tables.has_throttles && blockers.has_cgroups => Method::Events,
            Err(blind_spot) => Method::Pattern(blind_spot),
            Ok(_) if timers > 0 && !blockers.has_cgroups => {
                Method::Pattern(QuotaBlindSpot::NoCgroups)
            }
            Ok(_) => Method::Timers(timers),
        };
        let is_counted = timeline.counted_until_ns + FRESH_NS >= window.to_ns;
        let mut throttles = Self { method, is_counted, ..Self::default() };
        let search =
            Search { blockers, timeline, window, is_quota_timer: named.unwrap_or_default() };
        let mut quotas = match method {
            Method::Events => recorded::from_events(blockers, timeline, window),
            Method::Timers(0) => Vec::new(),
            _ => throttles.infer(&search, is_wanted)?,
        };
        search.follow_counters(&mut quotas, is_wanted, &throttles)?;
        quotas.into_iter().for_each(|quota| throttles.add(quota));
        throttles.changes.sort_by_key(|change| (change.time_ns, change.is_throttled));
        throttles.classify(blockers);
        Ok(throttles)
    }

    fn infer(
        &mut self,
        search: &Search<'_>,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Result<Vec<Quota>> {
        let (blockers, context) = (search.blockers, &search.blockers.machine.context);
        let is_free = |path: &str| self.counted_ns(context, path) == Some(0);
        let wanted = Groups::new(blockers, &is_wanted, is_free);
        let mut fits = self.fit(search, &wanted)?;
        // An ancestor also seems to have a quota if another of its members has one.
        let fitting: BTreeSet<_> = fits.iter().map(|fit| fit.finding.cgroup.as_str()).collect();
        if blockers.has_cgroups && !fitting.is_empty() {
            let is_member = |entity| blockers.quota_scopes(entity).any(|it| fitting.contains(it));
            let is_free = |path: &str| self.counted_ns(context, path) == Some(0);
            let all = Groups::new(blockers, |one| is_wanted(one) || is_member(one), is_free);
            if all.paths.len() > wanted.paths.len() {
                fits = self.fit(search, &all)?;
            }
        }
        Ok(fit::owners(fits))
    }

    /// The quotas that fit `groups`. It notes the doubts that are left.
    fn fit(&mut self, search: &Search<'_>, groups: &Groups<'_>) -> Result<Vec<Fit>> {
        let Search { blockers, timeline, window, .. } = *search;
        let (context, name) =
            (&blockers.machine.context, |group: usize| groups.paths[group].into());
        let (pairs, firings) = if let Method::Timers(_) = self.method {
            let (pairs, signs) =
                timers::shortlist(groups, timeline, &search.is_quota_timer, window)?;
            self.signs = (0..).map(name).zip(signs).collect();
            (pairs, None)
        } else {
            let (mut pairs, mut firings, all) = (vec![], vec![], LongStalls::of(groups, timeline)?);
            for group in 0..groups.paths.len() {
                let known_ns = context.quota(groups.paths[group]).flatten().map(|it| it.period_ns);
                match search.read_grid(&all, group, known_ns) {
                    Reading::Quota(period_ns, refills) => {
                        firings.extend(refills.into_iter().map(|ns| (ns, group as u32)));
                        pairs.push(Pair { group, timers: vec![group as u32], period_ns });
                    }
                    Reading::Ambiguous(why) => _ = self.ambiguities.insert(name(group), why),
                    Reading::NoQuota => {}
                }
            }
            firings.sort_unstable();
            (pairs, Some(firings))
        };
        let records = periods::collect(groups, timeline, pairs, firings.as_deref())?;
        let fit = |record: &periods::Record, is_sure| {
            Fit::new(groups.paths[record.pair.group], record, is_sure, context, window)
        };
        let mut fits: Vec<_> = records.iter().filter_map(|it| fit(it, firings.is_some())).collect();

        // Where most stalls end at a refill and the use is too uneven, their pattern may still tell.
        let is_left = |record: &&periods::Record| {
            let path = groups.paths[record.pair.group];
            self.signs.get(path).is_some_and(Signs::are_strong)
                && fits.iter().all(|fit| fit.finding.cgroup != path)
        };
        let left: Vec<_> = records.iter().filter(is_left).collect();
        if !left.is_empty() {
            let all = LongStalls::of(groups, timeline)?;
            let has_pattern = |record: &&periods::Record| {
                matches!(
                    search.read_grid(&all, record.pair.group, Some(record.period_ns())),
                    Reading::Quota(..)
                )
            };
            fits.extend(left.into_iter().filter(has_pattern).filter_map(|it| fit(it, true)));
        }
        Ok(fits)
    }

    fn add(&mut self, Quota { finding, stops }: Quota) {
        let quota = self.findings.len() as QuotaId;
        for (cpu, from_ns, to_ns) in stops.into_iter().filter(|(_, from, to)| from < to) {
            let change =
                |(time_ns, is_throttled)| ThrottleChange { time_ns, cpu, quota, is_throttled };
            self.changes.extend([(from_ns, true), (to_ns, false)].map(change));
        }
        self.findings.push(finding);
    }

    fn classify(&mut self, blockers: &BlockerTable<'_>) {
        let quotas: BTreeMap<_, _> =
            self.findings.iter().map(|quota| &*quota.cgroup).zip(0..).collect();
        let mut classes = BTreeMap::from([(Vec::new(), 0)]);
        for entity in (0..blockers.len()).filter(|_| !quotas.is_empty()) {
            let above = blockers.quota_scopes(entity).rev();
            let over: Vec<_> = above.filter_map(|path| quotas.get(path).copied()).collect();
            let next = classes.len() as u32;
            self.class_of_entity.push(*classes.entry(over).or_insert(next));
        }
        self.classes = vec![Vec::new(); classes.len()];
        classes.into_iter().for_each(|(over, class)| self.classes[class as usize] = over);
    }

    /// For how long a quota of its own stopped the cgroup `path`, if the trace records that.
    pub fn counted_ns(&self, context: &Context, path: &str) -> Option<u64> {
        let is_current = self.is_counted || context.quota(path) == Some(None);
        context.throttled_ns(path).filter(|&ns| is_current || ns > 0)
    }

    /// Entities of one class are under the same quotas.
    #[inline(always)]
    pub fn class(&self, entity: u32) -> u32 {
        self.class_of_entity.get(entity as usize).copied().unwrap_or(0)
    }

    /// The quotas over the entities of `class`, the innermost first.
    #[inline]
    pub fn over(&self, class: u32) -> &[QuotaId] {
        &self.classes[class as usize]
    }
}

impl Search<'_> {
    fn read_grid(&self, all: &LongStalls<'_>, group: usize, period_ns: Option<u64>) -> Reading {
        let start_ns = self.blockers.machine.start_ns.unwrap_or(0);
        grid::read(&all.of[group], all.stalled_ns[group], period_ns, start_ns)
    }

    /// Replaces those of `quotas` that are far from `cpu.stat`, and adds those that are missing.
    fn follow_counters(
        &self,
        quotas: &mut Vec<Quota>,
        is_wanted: impl Fn(usize) -> bool,
        throttles: &Throttles,
    ) -> Result<()> {
        let context = &self.blockers.machine.context;
        if !self.blockers.has_cgroups || self.timeline.counted_until_ns == 0 {
            return Ok(());
        }
        // By how much some stops are from the count, as a ratio. Those that are open are not in that.
        let error = |quota: Option<&Quota>, path: &str| {
            let placed_ns =
                quota.map_or(0, |quota| quota.stopped_ns(self.timeline.counted_until_ns));
            let ratio = (placed_ns + 1) as f64
                / (context.throttled_ns(path).unwrap_or(placed_ns) + 1) as f64;
            (1.0 / ratio).max(if throttles.is_counted { ratio } else { 1.0 })
        };
        let find =
            |quotas: &[Quota], path: &str| quotas.iter().position(|it| it.finding.cgroup == path);
        let is_settled = |path: &str| match find(quotas, path) {
            Some(_) if throttles.method == Method::Events => true,
            index => error(index.map(|index| &quotas[index]), path) <= MAX_ERROR,
        };
        let groups = Groups::new(self.blockers, is_wanted, is_settled);
        for (path, stalls) in groups.paths.iter().zip(LongStalls::of(&groups, self.timeline)?.of) {
            let before = find(quotas, path).map(|index| quotas.remove(index));
            let counted =
                recorded::from_counters(path, &stalls, self.blockers, self.timeline, self.window);
            let is_better =
                before.is_none() || error(counted.as_ref(), path) < error(before.as_ref(), path);
            quotas.extend(if is_better { counted } else { before });
        }
        Ok(())
    }
}
