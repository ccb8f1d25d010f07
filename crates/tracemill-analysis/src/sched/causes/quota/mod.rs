//! When CPU quotas stopped a cgroup. No event marks that: a throttled thread just waits.
//!
//! A cgroup with a quota has a timer that refills it each period, but the trace does not say whose
//! each timer is. A cgroup's own is the one after which it runs again, period after period, each
//! time having used the same CPU time before it stopped.
//!
//! 1. `timers`: which timers are for quotas, and the few that may be each cgroup's.
//! 2. `periods`: for each such pair, what the cgroup used in each period and where it was stalled.
//! 3. `pattern` and `fit`: whether that is what a quota does, and in which periods it ran out.
//! 4. Here: which of a cgroup and its ancestors has the quota, where several fit.

mod fit;
mod pattern;
mod periods;
mod stalls;
mod timers;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use tracemill_model::filter::{Window, ancestors, is_within};
use tracemill_model::{Error, Result, Symbols};

use self::fit::Fit;
use self::stalls::Groups;
pub(crate) use self::timers::{QuotaBlindSpot, Signs};
use super::blockers::BlockerTable;
use crate::sched::timeline::Timeline;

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

/// All that is known of quotas.
#[derive(Default)]
pub(crate) struct Throttles {
    /// In order of time.
    pub changes: Vec<ThrottleChange>,
    pub findings: Vec<QuotaFinding>,
    /// Why throttling cannot be seen in this trace, if it cannot.
    pub blind_spot: Option<QuotaBlindSpot>,
    /// How many quota timers fired.
    pub timers: usize,
    /// By cgroup, how much its stalls look like throttling, whether or not a quota fits them.
    pub signs: BTreeMap<String, Signs>,
    /// The quotas over the entities of each class, the innermost first. Class 0 has none.
    classes: Vec<Vec<QuotaId>>,
    class_of_entity: Vec<u32>,
}

impl Throttles {
    /// Finds the quotas that stopped the cgroups of the entities that have a subject.
    pub fn find(
        blockers: &BlockerTable<'_>,
        timeline: &Timeline,
        subjects: &[Option<u32>],
        symbols: &Symbols,
        window: Window,
    ) -> Result<Self> {
        let is_quota_timer = match timers::quota_timers(blockers.machine, symbols) {
            Ok(is_quota_timer) => is_quota_timer,
            Err(blind_spot) => return Ok(Self { blind_spot: Some(blind_spot), ..Self::default() }),
        };
        let timers = is_quota_timer.iter().filter(|&&is| is).count();
        let mut throttles = Self { timers, ..Self::default() };
        if timers == 0 || !blockers.has_cgroups {
            throttles.blind_spot = (timers > 0).then_some(QuotaBlindSpot::NoCgroups);
            return Ok(throttles);
        }
        let fit_all = |groups: &Groups<'_>| {
            let (pairs, signs) = timers::shortlist(groups, timeline, &is_quota_timer, window)?;
            let fit = |record: &periods::Record| {
                Fit::new(groups.paths[record.pair.group], record, &blockers.machine.context, window)
            };
            let fits: Vec<_> =
                periods::collect(groups, timeline, pairs)?.iter().filter_map(fit).collect();
            Ok::<_, Error>((fits, signs))
        };
        let of_subjects = Groups::new(blockers, |entity, _| subjects[entity].is_some());
        let (mut fits, signs) = fit_all(&of_subjects)?;
        throttles.signs = of_subjects.paths.iter().map(|&path| path.into()).zip(signs).collect();
        // An ancestor also seems to have a quota if another of its members has one.
        let fitting: BTreeSet<_> = fits.iter().map(|fit| fit.finding.cgroup.as_str()).collect();
        let with_members = Groups::new(blockers, |entity, path| {
            subjects[entity].is_some() || ancestors(path).any(|above| fitting.contains(above))
        });
        if with_members.paths.len() > of_subjects.paths.len() {
            (fits, _) = fit_all(&with_members)?;
        }
        owners(fits).into_iter().for_each(|fit| throttles.add(fit));
        throttles.changes.sort_by_key(|change| (change.time_ns, change.is_throttled));
        throttles.classify(blockers);
        Ok(throttles)
    }

    fn add(&mut self, fit: Fit) {
        let quota = self.findings.len() as QuotaId;
        for (cpu, from_ns, to_ns) in fit.stops.into_iter().filter(|(_, from, to)| from < to) {
            let change =
                |(time_ns, is_throttled)| ThrottleChange { time_ns, cpu, quota, is_throttled };
            self.changes.extend([(from_ns, true), (to_ns, false)].map(change));
        }
        self.findings.push(fit.finding);
    }

    fn classify(&mut self, blockers: &BlockerTable<'_>) {
        let quotas: BTreeMap<_, _> =
            self.findings.iter().map(|quota| &*quota.cgroup).zip(0..).collect();
        let mut classes = BTreeMap::from([(Vec::new(), 0)]);
        for who in blockers.everyone() {
            let above = ancestors(who.cgroup.unwrap_or("/")).rev();
            let over: Vec<_> = above.filter_map(|path| quotas.get(path).copied()).collect();
            let next = classes.len() as u32;
            self.class_of_entity.push(*classes.entry(over).or_insert(next));
        }
        self.classes = vec![Vec::new(); classes.len()];
        classes.into_iter().for_each(|(over, class)| self.classes[class as usize] = over);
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

/// Keeps the best fit of each cgroup. Then, where the same stops fit both a cgroup and one above
/// it, keeps the one that has the quota.
fn owners(mut fits: Vec<Fit>) -> Vec<Fit> {
    fits.sort_by(|a, b| {
        a.finding.cgroup.cmp(&b.finding.cgroup).then(b.strength.total_cmp(&a.strength))
    });
    fits.dedup_by(|later, first| later.finding.cgroup == first.finding.cgroup);
    // Ancestors sort first, so each is decided before its descendants are.
    let mut kept = Vec::<Fit>::new();
    let mut fits = fits.into_iter();
    while let Some(fit) = fits.next() {
        let is_rival = |above: &Fit, below: &Fit| {
            is_within(&below.finding.cgroup, &above.finding.cgroup) && above.is_in_step_with(below)
        };
        if kept.iter().any(|above| is_rival(above, &fit)) {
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
    kept
}

/// Where a finding comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The trace records it.
    Measured,
    /// It is worked out from a pattern in the trace.
    Inferred,
}

/// A quota that ran out.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct QuotaFinding {
    /// The cgroup that has it.
    pub cgroup: String,
    /// A cgroup above that which may have it instead, where the trace cannot tell.
    pub or_ancestor: Option<String>,
    /// The CPU time that it allows in a period.
    pub quota_ns: u64,
    /// The period.
    pub period_ns: u64,
    /// In how many periods the cgroup ran or waited.
    pub periods: u64,
    /// In how many it was stopped.
    pub throttled_periods: u64,
    /// Whether `cpu.max` was recorded.
    pub basis: Basis,
}
