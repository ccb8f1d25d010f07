//! Whether what looks like contention may be a CPU quota, and how to find out.

use super::case::Case;
use super::finding::{Held, NoVerdict, QuotaDoubt};
use super::report::Candidate;
use crate::sched::causes::cause::{Cause, Share};
use crate::sched::causes::quota::{Method, QuotaBlindSpot, Throttles};
use crate::sched::causes::unseen_quota::UnseenQuota;
use crate::sched::state::absence::Need;
use crate::sched::state::coverage::Coverage;

/// No idle CPU takes this long to wake.
const MAX_WAKING_NS: u64 = 10_000_000;

impl QuotaDoubt {
    pub fn of(unseen: &UnseenQuota, throttles: &Throttles, coverage: &Coverage) -> Self {
        let (Some(ambiguity), Method::Pattern(spot)) = (unseen.ambiguity, throttles.method) else {
            return Self::Unfitted;
        };
        let need = if spot == QuotaBlindSpot::NoCgroups { Need::Cgroups } else { Need::Timers };
        Self::Blind(ambiguity, spot, coverage.remedy_for(need))
    }
}

impl NoVerdict<'_> {
    pub fn candidates(&self) -> Vec<Candidate> {
        let Self::Quota(Held(Share { cause, by, .. }, _), _) = self else { return Vec::new() };
        vec![
            Candidate { cause: Cause::Throttled, by: None },
            Candidate { cause: *cause, by: by.clone() },
        ]
    }
}

impl Case<'_> {
    /// Why `top` may really be throttling, and how to find out.
    pub fn doubt(&self, top: &Share) -> Option<QuotaDoubt> {
        let is_counted = |path| self.throttles.counted_ns(self.context, path).is_some();
        // A real-time thread is a cause in any case, but a quota may be the larger one.
        let cause = if top.cause == Cause::Realtime { Cause::Neighbour } else { top.cause };
        if !cause.may_be_throttling(false)
            || self.is_surely_free()
            || (self.cgroups.is_some() && self.enclosing().all(is_counted))
        {
            return None;
        }
        let unseen = (self.unseen_quota.as_ref())
            .filter(|unseen| unseen.may_explain(cause, top.by.as_deref()))
            .map(|unseen| QuotaDoubt::of(unseen, self.throttles, self.coverage));
        let Method::Timers(timers) = self.throttles.method else { return unseen };

        // While its own cgroup runs on a CPU, a thread is not throttled there.
        let cgroups = self.cgroups.as_ref();
        let is_behind_its_own = match top.cause {
            Cause::Own => cgroups.is_none_or(|cgroups| cgroups.len() == 1),
            _ => cgroups
                .is_some_and(|cgroups| cgroups.iter().all(|&path| top.by.as_deref() == Some(path))),
        };
        // Shares of its waiting: where a quota could be at work, and where one seems to be.
        let exposed =
            1.0 - self.share(self.total(if is_behind_its_own { top.cause } else { Cause::Own }));
        let undecided = self.share(self.severity.open_ns).min(exposed);
        let suspect = undecided + (exposed - undecided) * self.until_refill();
        let least = if is_behind_its_own { 1.0 - exposed } else { exposed / 2.0 };
        let is_suspect =
            suspect > least && suspect > 2.0 * self.share(self.total(Cause::Throttled));
        let remedy = match self.coverage.is_whole() {
            true => self.coverage.remedy_for(Need::MorePeriods(self.coverage.duration_ns())),
            false => self.coverage.remedy(),
        };
        if is_suspect && undecided > suspect / 2.0 {
            Some(QuotaDoubt::EndsMidWait)
        } else if is_suspect {
            Some(QuotaDoubt::FewRefills(remedy))
        } else if top.cause == Cause::Idle && timers > 0 && self.severity.longest_ns > MAX_WAKING_NS
        {
            Some(QuotaDoubt::LooksIdle(remedy))
        } else {
            unseen.filter(|_| !is_behind_its_own)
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
