//! From the causes of a victim's waits to a verdict, or the reason for none.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use tracemill_model::Context;

use super::finding::{
    Activity, Advice, Conclusion, Culprits, Evidence, Finding, Holder, MainCause, NoVerdict,
    SmallWaits,
};
use super::report::Victim;
use super::victims::{HARMLESS_WAIT_NS, Severity};
use crate::sched::causes::cause::{Cause, Share};
use crate::sched::causes::quota::{Basis, QuotaFinding, Throttles};
use crate::sched::causes::unseen_quota::UnseenQuota;
use crate::sched::state::absence::Need;
use crate::sched::state::coverage::Coverage;

/// With more of the waits than this hidden, those that are left may mislead.
const MAX_HIDDEN: f64 = 0.5;

/// What a verdict rests on besides the victim's own figures.
pub(crate) struct Case<'a> {
    pub victim: &'a Victim,
    pub severity: &'a Severity,
    pub throttles: &'a Throttles,
    pub context: &'a Context,
    pub coverage: &'a Coverage,
    /// The cgroups of the threads that waited; `None` if the trace has none.
    pub cgroups: Option<BTreeSet<&'a str>>,
    /// Set if a quota may have stopped them without the trace showing when.
    pub unseen_quota: Option<UnseenQuota>,
    /// Whether no CPUs were chosen.
    pub has_all_cpus: bool,
}

impl<'a> Case<'a> {
    pub fn judge(&self) -> Result<Finding<'a>, NoVerdict<'a>> {
        if let Some(reason) = self.coverage.absent.waits() {
            return Err(NoVerdict::NoWaits(reason));
        }
        let (causes, is_harmless) = (&self.victim.causes, self.severity.is_harmless());
        self.check_coverage(is_harmless)?;
        let top = causes.iter().take(100).min_by_key(|share| Reverse(self.total(share.cause)));
        let Some(top) = top.filter(|_| !is_harmless) else { return Ok(self.harmless()) };
        if let Some(doubt) = self.doubt(top) {
            return Err(NoVerdict::Quota { holder: self.holder(), cause: top.cause, doubt });
        }
        let main = self.main_cause(top);
        let is_measured = match top.cause {
            Cause::Unknown => {
                let remedy = match self.coverage.is_whole() {
                    true => self.coverage.remedy_for(Need::Switches),
                    false => self.coverage.remedy(),
                };
                return Err(NoVerdict::UnknownCpu(main.share, remedy));
            }
            Cause::Throttled => {
                self.victim.quotas.iter().all(|quota| quota.basis == Basis::Measured)
            }
            Cause::Interrupt => true,
            Cause::Idle if main.hides_interrupts => false,
            _ => {
                self.is_surely_free()
                    || (self.throttles.blind_spot.is_none() && self.throttles.timers == 0)
            }
        };
        Ok(Finding {
            subject: &self.victim.subject,
            basis: if is_measured { Basis::Measured } else { Basis::Inferred },
            evidence: self.evidence(top),
            advice: self.advice(&main),
            conclusion: Conclusion::Cause(main),
        })
    }

    /// Fails if too much is missing for a verdict. An all-clear needs far more of the trace than a
    /// cause does, since any gap may hide the one long wait.
    fn check_coverage(&self, is_harmless: bool) -> Result<(), NoVerdict<'a>> {
        let (Victim { waits, discarded_waits, .. }, coverage) = (self.victim, self.coverage);
        let hidden = *discarded_waits as f64 / (discarded_waits + waits.unwrap_or(0)).max(1) as f64;
        let has_gaps = !coverage.losses.is_empty() || coverage.hidden_ns > 0;
        if is_harmless && !coverage.complete {
            Err(NoVerdict::Damaged(coverage.remedy()))
        } else if (hidden > MAX_HIDDEN && coverage.covered < MAX_HIDDEN)
            || (is_harmless && *discarded_waits > 0 && (has_gaps || hidden > MAX_HIDDEN))
        {
            Err(NoVerdict::HiddenWaits(*discarded_waits, coverage.remedy()))
        } else if is_harmless
            && (coverage.covered < MAX_HIDDEN
                || coverage.hidden_ns > HARMLESS_WAIT_NS
                || self.victim.wait_ns.is_none())
        {
            Err(NoVerdict::Uncovered(coverage.covered, coverage.remedy()))
        } else {
            Ok(())
        }
    }

    fn main_cause(&self, top: &'a Share) -> MainCause<'a> {
        let (total, by) = (self.total(top.cause), top.by.as_deref().unwrap_or_default());
        let culprits = match top.ns {
            ns if ns < total / 5 => Culprits::Many,
            ns if self.share(ns) < 0.9 * self.share(total) => Culprits::Several,
            _ => Culprits::One,
        };
        MainCause {
            top,
            share: self.share(total),
            culprits,
            or_ancestor: self.quota(top).and_then(|quota| quota.or_ancestor.as_deref()),
            is_own_cgroup: self.cgroups.iter().flatten().all(|&path| path == by),
            hides_interrupts: self.coverage.absent.interrupt_time.is_some(),
        }
    }

    pub fn total(&self, cause: Cause) -> u64 {
        let shares = self.victim.causes.iter().filter(|share| share.cause == cause);
        shares.fold(0, |sum, share| sum.saturating_add(share.ns))
    }

    pub fn share(&self, ns: u64) -> f64 {
        ns as f64 / self.victim.wait_ns.unwrap_or(0).max(1) as f64
    }

    /// The quota that `share` is the time of, if it is one's.
    pub fn quota(&self, share: &Share) -> Option<&'a QuotaFinding> {
        let by = share.by.as_ref().filter(|_| share.cause == Cause::Throttled)?;
        self.victim.quotas.iter().find(|quota| quota.cgroup == *by)
    }

    fn holder(&self) -> Option<Holder<'a>> {
        self.victim.held_by.first().map(|most| Holder(most, self.share(most.ns)))
    }

    fn evidence(&self, top: &Share) -> Vec<Evidence<'a>> {
        let Victim { quotas, causes, idle_elsewhere_ns, always_runnable, .. } = self.victim;
        let mut evidence = Vec::new();
        for quota in quotas.iter().take(3) {
            evidence.push(Evidence::Quota(quota));
            let recorded_ns = self.recorded_ns(&quota.cgroup).filter(|&ns| ns > 0);
            evidence.extend(recorded_ns.map(Evidence::CpuStat));
        }
        if let Some(holder @ Holder(held, _)) = self.holder() {
            let same =
                causes.iter().find(|share| (share.cause, &share.by) == (held.cause, &held.by));
            let caused = same.map_or(0, |share| share.ns);
            let is_innocent = held.cause == Cause::Neighbour && caused < held.ns / 2;
            evidence.push(Evidence::Held(holder, is_innocent.then(|| self.share(caused))));
        }
        if quotas.is_empty() && top.cause != Cause::Interrupt {
            evidence.extend(match (self.throttles.blind_spot, self.throttles.timers) {
                _ if self.is_surely_free() => Some(Evidence::NotThrottled),
                (Some(_), _) => None,
                (None, 0) => Some(Evidence::NoQuota),
                (None, timers) => Some(Evidence::NoRefills(timers)),
            });
        }
        let idle_elsewhere = self.share(*idle_elsewhere_ns);
        if matches!(top.cause, Cause::Neighbour | Cause::Own) && idle_elsewhere > 0.5 {
            evidence.push(Evidence::IdleElsewhere(idle_elsewhere));
        }
        evidence.extend(always_runnable.then_some(Evidence::AlwaysRunnable));
        evidence
    }

    /// The verdict on waits that are too small to matter.
    fn harmless(&self) -> Finding<'a> {
        let time = self.severity.time;
        let share = |ns| ns as f64 / (time.span_ns() - time.unknown_ns).max(1) as f64;
        let activities = [
            (time.sleeping_ns, Activity::Sleeping),
            (time.running_ns, Activity::Running),
            (time.uninterruptible_ns, Activity::Uninterruptible),
        ];
        let (conclusion, advice) = match activities.into_iter().max_by_key(|&(ns, _)| ns) {
            _ if !self.has_all_cpus => (Conclusion::HarmlessHere, Advice::LookAtAllCpus),
            Some((ns @ 1.., most)) => {
                (Conclusion::Harmless(Some((most, share(ns)))), Advice::LookAt(most))
            }
            _ => (Conclusion::Harmless(None), Advice::LookAtLongerTime),
        };
        let (ns, longest_ns) = (time.waiting_ns, self.severity.longest_ns);
        let waits = SmallWaits { ns, longest_ns, share_of_time: share(ns) };
        Finding {
            subject: &self.victim.subject,
            conclusion,
            basis: Basis::Measured,
            evidence: vec![Evidence::SmallWaits(waits)],
            advice: vec![advice],
        }
    }
}
