//! Which waiting may be throttling that the trace does not show. A throttled thread waits while
//! others run or its CPU idles, so whoever held the CPU then is not known to be the cause.

use std::collections::BTreeSet;

use tracemill_model::filter::{ancestors, is_within};

use super::cause::Cause;
use super::context::AttributionContext;
use super::quota::Throttles;

/// Some threads that a quota may have stopped unseen.
pub(crate) struct UnseenQuota {
    /// Their cgroups, where the trace has those.
    cgroups: Vec<String>,
}

impl UnseenQuota {
    /// `None` if the trace shows when quotas stopped `entities`, or that none did.
    pub fn over(context: &AttributionContext<'_>, entities: &[usize]) -> Option<Self> {
        let AttributionContext { blockers, throttles, .. } = context;
        let cgroups = entities.iter().filter_map(|&entity| blockers.who(entity).cgroup);
        let cgroups: BTreeSet<_> = cgroups.filter(|_| blockers.has_cgroups).collect();
        let counters = |path: &str| -> Vec<_> {
            let limited = ancestors(path).filter(|&path| path != "/");
            limited.map(|path| blockers.machine.context.throttled_ns(path)).collect()
        };
        let is_free = |&path: &&str| counters(path).iter().all(|&ns| ns == Some(0));
        // Most of its stalls end at a refill, or are in `cpu.stat`, and yet few were placed.
        let is_suspect = |&path: &&str| {
            let signs = throttles.signs.get(path).copied().unwrap_or_default();
            let counted_ns = counters(path).into_iter().flatten().max().unwrap_or(0);
            let placed_ns = placed_ns(throttles, path);
            let refilled_ns = if placed_ns == 0 { signs.until_refill_ns } else { 0.0 };
            refilled_ns.max(counted_ns.saturating_sub(placed_ns) as f64) > signs.stalled_ns / 2.0
        };
        let is_doubtful = match throttles.blind_spot {
            Some(_) => cgroups.is_empty() || !cgroups.iter().all(is_free),
            None => cgroups.iter().any(|path| !is_free(path) && is_suspect(path)),
        };
        is_doubtful.then(|| Self { cgroups: cgroups.into_iter().map(String::from).collect() })
    }

    /// Whether time with this cause and culprit may really be throttling.
    pub fn may_explain(&self, cause: Cause, by: Option<&str>) -> bool {
        let is_inside =
            |by| !self.cgroups.is_empty() && self.cgroups.iter().all(|own| is_within(by, own));
        cause.may_be_throttling(match cause {
            Cause::Own => self.cgroups.len() <= 1,
            _ => by.is_some_and(is_inside),
        })
    }
}

/// The time, summed over CPUs, for which the quotas that were found stopped the cgroup `path`.
fn placed_ns(throttles: &Throttles, path: &str) -> u64 {
    let is_over = |quota: u32| is_within(path, &throttles.findings[quota as usize].cgroup);
    let changes = throttles.changes.iter().filter(|change| is_over(change.quota));
    changes.fold(0, |sum, change| match change.is_throttled {
        true => sum.wrapping_sub(change.time_ns),
        false => sum.wrapping_add(change.time_ns),
    })
}
