//! Which waiting may be throttling that the trace does not show. A throttled thread waits while
//! others run or its CPU idles, so whoever held the CPU then is not known to be the cause.

use std::collections::BTreeSet;

use tracemill_model::filter::is_within;

use super::cause::Cause;
use super::context::AttributionContext;
use super::quota::{Ambiguity, Method};

/// Some threads that a quota may have stopped unseen.
pub(crate) struct UnseenQuota {
    /// Their cgroups, where the trace has those.
    cgroups: Vec<String>,
    /// Why the pattern of their stalls does not tell, if there is only that to go by.
    pub ambiguity: Option<Ambiguity>,
}

impl UnseenQuota {
    /// `None` if the trace shows when quotas stopped `entities`, or that none did.
    pub fn over(context: &AttributionContext<'_>, entities: &[usize]) -> Option<Self> {
        let AttributionContext { blockers, throttles, .. } = context;
        if throttles.ambiguities.is_empty() && throttles.signs.is_empty() {
            return None;
        }
        let mut innermost = BTreeSet::new();
        let is_new =
            |&&entity: &&usize| innermost.insert(blockers.quota_scopes(entity).next_back());
        let mut doubts = Vec::new();
        for &entity in entities.iter().filter(is_new) {
            let scopes = || blockers.quota_scopes(entity);
            let is_found = |path| throttles.findings.iter().any(|quota| quota.cgroup == path);
            let is_counted = |path| throttles.counted_ns(&blockers.machine.context, path).is_some();
            if scopes().any(is_found) || scopes().all(is_counted) {
                continue;
            }
            doubts.extend(match throttles.method {
                // Most of its stalls end at a refill, and yet no quota fits them.
                Method::Timers(_) => {
                    (scopes().next_back().and_then(|path| throttles.signs.get(path)))
                        .filter(|signs| signs.are_strong())
                        .map(|_| None)
                }
                _ => scopes()
                    .rev()
                    .find_map(|path| throttles.ambiguities.get(path))
                    .map(|&why| Some(why)),
            });
        }
        let cgroups = innermost.into_iter().flatten().filter(|_| blockers.has_cgroups);
        Some(Self { ambiguity: *doubts.first()?, cgroups: cgroups.map(String::from).collect() })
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
