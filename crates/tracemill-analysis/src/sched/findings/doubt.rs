//! Whether what looks like contention may be a CPU quota, and how to find out.

use std::collections::BTreeSet;

use tracemill_model::filter::ancestors;

use super::verdict::Case;
use crate::sched::causes::cause::{Cause, Share};
use crate::sched::causes::quota::QuotaBlindSpot;
use crate::sched::causes::unseen_quota::UnseenQuota;
use crate::sched::state::tool::Remedies;

const SYMBOLS: &str =
    "copy /proc/kallsyms, as root, from the machine that recorded, and give it with --kallsyms";
/// No idle CPU takes this long to wake.
const LONGEST_WAKING_NS: u64 = 10_000_000;

impl QuotaBlindSpot {
    /// Why the trace cannot tell a quota from contention, and the remedy.
    pub fn reason(self, tool: Remedies) -> String {
        match self {
            Self::NoTimers => format!("it has no timer events. {}", tool.for_no_timers()),
            Self::NoSymbols => format!("its timers have no names. To name them, {SYMBOLS}."),
            Self::WrongSymbols => {
                format!("the symbols given do not name its timers. Instead, {SYMBOLS}.")
            }
            Self::NoCgroups => format!(
                "a cgroup has a CPU quota, and the trace has no cgroups. {}",
                tool.for_no_cgroups()
            ),
        }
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
    pub fn doubt(&self, top: &Share) -> Option<String> {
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
        let tool = self.coverage.tool;
        let remedy = match self.coverage.is_whole() {
            true => tool.for_few_periods(self.coverage.duration_ns()),
            false => format!("Events are missing. {}.", self.coverage.remedy()),
        };
        Some(match self.throttles.blind_spot {
            Some(blind_spot) => blind_spot.reason(tool),
            None if is_suspect && undecided > suspect / 2.0 => "it ends in the middle of the wait, before a quota would be refilled. Record for longer.".into(),
            None if is_suspect => format!("its waits end when a quota is refilled, but too seldom or too unevenly to be sure. {remedy}"),
            None if self.enclosing().filter_map(|path| self.recorded_ns(path)).any(is_large) => {
                "cpu.stat says that it was throttled, but no timer shows when. Record for longer.".into()
            }
            None if top.cause == Cause::Idle && self.throttles.timers > 0 && self.severity.longest_ns > LONGEST_WAKING_NS => {
                format!("a cgroup has a CPU quota, and throttling looks the same in this trace. {remedy}")
            }
            None if self.unseen_quota.as_ref().is_some_and(|quota| quota.may_explain(top.cause, top.by.as_deref())) => {
                UnseenQuota::reason(self.throttles, tool)
            }
            None => return None,
        })
    }

    /// The share of its cgroups' stalls that lasted until a quota's timer fired, and little longer.
    fn until_refill(&self) -> f64 {
        let signs =
            self.cgroups.iter().flatten().filter_map(|&path| self.throttles.signs.get(path));
        let until_refill_ns: f64 = signs.clone().map(|signs| signs.until_refill_ns).sum();
        until_refill_ns / signs.map(|signs| signs.stalled_ns).sum::<f64>().max(1.0)
    }
}
