//! From the causes of a victim's waits to a verdict, or the reason for none.

use std::cmp::Reverse;

use super::case::Case;
use super::finding::{
    Activity, Advice, Conclusion, Culprits, Evidence, Finding, Held, MainCause, NoVerdict, Size,
    SmallWaits, UnknownCpu,
};
use super::victims::Severity;
use crate::sched::causes::cause::{Cause, Share};
use crate::sched::causes::quota::{Basis, Method};
use crate::sched::state::absence::Need;
use crate::sched::timeline::builder::LONG_WAIT_NS;

/// With more of the waits than this hidden, those that are left may mislead.
const MAX_HIDDEN: f64 = 0.5;

impl<'a> Case<'a> {
    pub fn judge(&self) -> Result<Finding<'a>, NoVerdict<'a>> {
        let is_partial = self.coverage.shows_only_preemptions();
        if let Some(reason) = self.coverage.absent.waits().filter(|_| !is_partial) {
            return Err(NoVerdict::NoWaits(reason));
        }
        let (causes, is_harmless) = (&self.victim.causes, self.severity.is_harmless());
        self.check_coverage(is_harmless && !self.severity.is_blocked())?;
        if let Some(finding) = self.blocked() {
            return Ok(finding);
        }
        let top = causes.iter().take(100).min_by_key(|share| Reverse(self.total(share.cause)));
        let Some(top) = top.filter(|_| !is_harmless) else { return Ok(self.harmless()) };
        if let Some(doubt) = self.doubt(top) {
            return Err(NoVerdict::Quota(Held(top, self.share(top.ns)), doubt));
        }
        // A quota that runs out is a fault whatever else is.
        if self.severity.is_undecided() && top.cause != Cause::Throttled {
            let waiting_ns = self.severity.time.waiting_ns;
            return Err(NoVerdict::Undecided(
                Held(top, self.share(top.ns)),
                waiting_ns,
                self.undecided(),
            ));
        }
        let main = self.main_cause(top);
        let is_measured = match top.cause {
            Cause::Unknown => {
                let why = self.why_unknown();
                let remedy = match why {
                    UnknownCpu::Unshown if !self.coverage.is_whole() => self.coverage.remedy(),
                    _ => self.coverage.remedy_for(Need::Switches),
                };
                return Err(NoVerdict::UnknownCpu(main.whole.share, why, remedy));
            }
            Cause::Throttled => {
                self.victim.quotas.iter().all(|quota| quota.basis == Basis::Measured)
            }
            Cause::Interrupt | Cause::Realtime | Cause::RtThrottled => true,
            Cause::Idle if main.hides_interrupts => false,
            _ => {
                self.is_surely_free()
                    || matches!(self.throttles.method, Method::Events | Method::Timers(0))
            }
        };
        let (advice, then) = self.advice(&main);
        let basis = if is_measured { Basis::Measured } else { Basis::Inferred };
        Ok(Finding {
            basis,
            then,
            ..self.finding(Conclusion::Cause(main), self.evidence(top), advice)
        })
    }

    pub(super) fn finding(
        &self,
        conclusion: Conclusion<'a>,
        evidence: Vec<Evidence<'a>>,
        advice: Vec<Advice<'a>>,
    ) -> Finding<'a> {
        let (subject, is_partial) = (&self.victim.subject, self.coverage.shows_only_preemptions());
        Finding {
            subject,
            conclusion,
            basis: Basis::Measured,
            is_partial,
            evidence,
            advice,
            then: None,
        }
    }

    /// Fails if too much is missing for a verdict. An all-clear needs far more of the trace than a
    /// cause does, since any gap may hide the one long wait.
    fn check_coverage(&self, is_harmless: bool) -> Result<(), NoVerdict<'a>> {
        let (Severity { waits, hidden_waits: discarded_waits, .. }, coverage) =
            (self.severity, self.coverage);
        let hidden = *discarded_waits as f64 / (discarded_waits + waits).max(1) as f64;
        let has_gaps = !coverage.losses.is_empty() || coverage.hidden_ns > 0;
        if is_harmless && !coverage.complete {
            Err(NoVerdict::Damaged(coverage.remedy()))
        } else if (hidden > MAX_HIDDEN && coverage.covered < MAX_HIDDEN)
            || (is_harmless && *discarded_waits > 0 && (has_gaps || hidden > MAX_HIDDEN))
        {
            Err(NoVerdict::HiddenWaits(*discarded_waits, coverage.remedy()))
        } else if is_harmless
            && (coverage.covered < MAX_HIDDEN
                || coverage.hidden_ns > LONG_WAIT_NS
                || self.victim.explained_ns().is_none())
        {
            Err(NoVerdict::Uncovered(coverage.covered, coverage.remedy()))
        } else {
            Ok(())
        }
    }

    fn size(&self, ns: u64) -> Size {
        Size { ns, share: self.share(ns), share_of_time: self.share_of_time(ns) }
    }

    fn main_cause(&self, top: &'a Share) -> MainCause<'a> {
        let total = self.total(top.cause);
        let culprits = match top.ns {
            ns if ns < total / 5 => Culprits::Many,
            ns if self.share(ns) < 0.9 * self.share(total) => Culprits::Several,
            _ => Culprits::One,
        };
        MainCause {
            top,
            culprits_part: self.size(top.ns),
            whole: self.size(total),
            culprits,
            owner: self.owner(top),
            hides_interrupts: self.coverage.absent.interrupt_time.is_some(),
            is_deadline: self.thread.is_some_and(|thread| thread.prio == Some(-1)),
        }
    }

    /// The verdict on waits that are too small to matter.
    fn harmless(&self) -> Finding<'a> {
        let time = self.severity.time;
        let activities = [
            (time.sleeping_ns, Activity::Sleeping),
            (time.running_ns, Activity::Running),
            (time.uninterruptible_ns, Activity::Uninterruptible),
        ];
        let (conclusion, advice) = match activities.into_iter().max_by_key(|&(ns, _)| ns) {
            _ if self.coverage.shows_only_preemptions() => (
                Conclusion::HarmlessPreemptions,
                Advice::RecordWakeups(self.coverage.remedy_for(Need::Wakeups)),
            ),
            _ if !self.has_all_cpus => (Conclusion::HarmlessHere, Advice::LookAtAllCpus),
            Some((ns @ 1.., most)) => {
                let advice = match self.severity.is_undecided() {
                    true => Advice::LookAtUndecided(self.undecided()),
                    false => Advice::LookAt(most),
                };
                (Conclusion::Harmless(Some((most, self.share_of_time(ns)))), advice)
            }
            _ => (Conclusion::Harmless(None), Advice::LookAtLongerTime),
        };
        let evidence = [self.small_waits()].into_iter().chain(self.quotas()).chain(self.stolen());
        let evidence = evidence.chain(self.sleep_beside());
        let then = self.stolen().map(|_| (Advice::ReduceSteal, None));
        Finding { then, ..self.finding(conclusion, evidence.collect(), vec![advice]) }
    }

    pub(super) fn small_waits(&self) -> Evidence<'a> {
        let (ns, longest_ns) = (self.severity.time.waiting_ns, self.severity.longest_ns);
        Evidence::SmallWaits(SmallWaits { ns, longest_ns, share_of_time: self.share_of_time(ns) })
    }
}
