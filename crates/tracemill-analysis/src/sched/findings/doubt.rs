//! Whether what looks like contention may be a CPU quota, and how to find out.

use std::collections::BTreeSet;

use tracemill_model::filter::ancestors;

use super::verdict::Case;
use crate::sched::causes::cause::{Cause, Share};
use crate::sched::causes::quota::{QuotaBlindSpot, Throttles};
use crate::sched::state::absence::{Need, Remedy};
use crate::sched::state::coverage::Coverage;

/// No idle CPU takes this long to wake.
const MAX_WAKING_NS: u64 = 10_000_000;

/// Why a trace cannot tell a quota from contention.
#[derive(Clone, Copy, Debug)]
pub(crate) enum QuotaDoubt {
    /// What it lacks, and its tool's remedy for that.
    Blind(QuotaBlindSpot, Remedy),
    EndsMidWait,
    FewRefills(Remedy),
    /// `cpu.stat` counts throttling that no timer places.
    OnlyCounted,
    /// Some cgroup has a quota, and the waits were for an idle CPU.
    LooksIdle(Remedy),
    /// The stalls look like throttling, and no quota fits them.
    Unfitted,
}

impl QuotaDoubt {
    /// For threads under an [`UnseenQuota`](crate::sched::causes::unseen_quota::UnseenQuota).
    pub fn unseen(throttles: &Throttles, coverage: &Coverage) -> Self {
        throttles.blind_spot.map_or(Self::Unfitted, |spot| {
            let need = if spot == QuotaBlindSpot::NoCgroups { Need::Cgroups } else { Need::Timers };
            Self::Blind(spot, coverage.remedy_for(need))
        })
    }
}

impl Case<'_> {
    /// Each cgroup that the victim's threads are in or under, the root apart.
    fn enclosing(&self) -> impl Iterator<Item = &str> {
        self.cgroups
            .iter()
            .flatten()
            .flat_map(|path| ancestors(path))
            .filter(|&path| path != "/")
            .collect::<BTreeSet<_>>()
            .into_iter()
    }

    /// For how long `cpu.stat` says that the cgroup `path` was throttled, if it was recorded.
    pub fn recorded_ns(&self, path: &str) -> Option<u64> {
        self.context.throttled_ns(path)
    }

    /// Whether the trace records that no quota stopped the victim. The root cgroup can have none.
    pub fn is_surely_free(&self) -> bool {
        self.cgroups.is_some() && self.enclosing().all(|path| self.recorded_ns(path) == Some(0))
    }

    /// Why `top` may really be throttling, and how to find out.
    pub fn doubt(&self, top: &Share) -> Option<QuotaDoubt> {
        if !matches!(top.cause, Cause::Neighbour | Cause::Own | Cause::Idle)
            || self.is_surely_free()
        {
            return None;
        }
        // While its own cgroup runs on a CPU, a thread is not throttled there.
        let cgroups = self.cgroups.as_ref();
        let is_behind_its_own = match top.cause {
            Cause::Own => cgroups.is_none_or(|cgroups| cgroups.len() == 1),
            _ => cgroups
                .is_some_and(|cgroups| cgroups.iter().all(|&path| top.by.as_deref() == Some(path))),
        };
        // Shares of its waiting: where a quota could be at work, and where one seems to be.
        let exposed = 1.0
            - self.share(if is_behind_its_own {
                self.total(top.cause)
            } else {
                self.total(Cause::Own)
            });
        let undecided = self.share(self.severity.undecided_ns).min(exposed);
        let suspect = undecided + (exposed - undecided) * self.until_refill();
        let least = if is_behind_its_own { 1.0 - exposed } else { exposed / 2.0 };
        let is_suspect =
            suspect > least && suspect > 2.0 * self.share(self.total(Cause::Throttled));
        if is_behind_its_own && !is_suspect {
            return None;
        }
        let is_large = |ns: u64| ns / 2 > self.total(Cause::Throttled) && self.share(ns) > 0.3;
        let remedy = match self.coverage.is_whole() {
            true => self.coverage.remedy_for(Need::MorePeriods(self.coverage.duration_ns())),
            false => self.coverage.remedy(),
        };
        let unseen = QuotaDoubt::unseen(self.throttles, self.coverage);
        if self.throttles.blind_spot.is_some() {
            Some(unseen)
        } else if is_suspect && undecided > suspect / 2.0 {
            Some(QuotaDoubt::EndsMidWait)
        } else if is_suspect {
            Some(QuotaDoubt::FewRefills(remedy))
        } else if self.enclosing().filter_map(|path| self.recorded_ns(path)).any(is_large) {
            Some(QuotaDoubt::OnlyCounted)
        } else if top.cause == Cause::Idle
            && self.throttles.timers > 0
            && self.severity.longest_ns > MAX_WAKING_NS
        {
            Some(QuotaDoubt::LooksIdle(remedy))
        } else {
            self.unseen_quota.as_ref()?.may_explain(top.cause, top.by.as_deref()).then_some(unseen)
        }
    }

    /// The share of its cgroups' stalls that lasted until a quota's timer fired, and little longer.
    fn until_refill(&self) -> f64 {
        let signs =
            self.cgroups.iter().flatten().filter_map(|&path| self.throttles.signs.get(path));
        let until_refill_ns: f64 = signs.clone().map(|signs| signs.until_refill_ns).sum();
        until_refill_ns / signs.map(|signs| signs.stalled_ns).sum::<f64>().max(1.0)
    }
}
