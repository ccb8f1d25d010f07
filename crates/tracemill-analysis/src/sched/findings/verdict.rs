//! From the causes of a victim's waits to a verdict in plain words, or the reason for none.

use std::collections::BTreeSet;

use tracemill_model::words::{counted, duration, percent};
use tracemill_model::{Context, printable};

use super::report::{Verdict, Victim};
use super::victims::{HARMLESS_WAIT_NS, Severity};
use crate::sched::causes::cause::{Cause, Share};
use crate::sched::causes::quota::{Basis, QuotaFinding, Throttles};
use crate::sched::causes::unseen_quota::UnseenQuota;
use crate::sched::state::coverage::Coverage;
use crate::sched::stats::cgroup_names::short_cgroup;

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

impl Case<'_> {
    pub fn judge(&self) -> Result<Verdict, String> {
        if let Some(reason) = self.coverage.absent.waits() {
            return Err(format!("Waits cannot be measured: {reason}"));
        }
        let (causes, is_harmless) = (&self.victim.causes, self.severity.is_harmless());
        if let Some(problem) = self.missing_data(is_harmless) {
            return Err(format!("{problem}. {}.", self.coverage.remedy()));
        }
        let top =
            causes.iter().take(100).min_by_key(|share| std::cmp::Reverse(self.total(share.cause)));
        let Some(top) = top.filter(|_| !is_harmless) else { return Ok(self.acquittal()) };
        if let Some(doubt) = self.doubt(top) {
            return Err(format!(
                "{}, but this trace cannot tell a CPU quota from {}: {doubt}",
                self.holders(),
                if top.cause == Cause::Idle { "other causes" } else { "contention" },
            ));
        }

        let (subject, share) = (printable(&self.victim.subject), self.share(self.total(top.cause)));
        let (culprit, part) = (top.culprit().unwrap_or_default(), percent(share, 0));
        let others = if self.share(top.ns) < 0.9 * share { " and others" } else { "" };
        let summary = match top.cause {
            Cause::Throttled => format!("{subject} is throttled by {}", self.quota(top, &subject)),
            Cause::Neighbour if self.is_one_of_many(top) => {
                format!("{subject} is kept off its CPU by many neighbours")
            }
            Cause::Neighbour => format!("{subject} is kept off its CPU by {culprit}{others}"),
            Cause::Own => format!("{subject} waits behind its own threads"),
            Cause::Interrupt => format!("{subject} loses its CPU to interrupts, mostly {culprit}"),
            Cause::Idle if self.hides_interrupts() => {
                format!(
                    "{subject} waits for a CPU that is idle, or in interrupts that were not recorded"
                )
            }
            Cause::Idle => format!("{subject} waits for an idle CPU to start running it"),
            Cause::Unknown | Cause::None => {
                return Err(format!(
                    "The trace does not show which CPU it waited for, or what that was doing, during {part} of the waiting. {}",
                    if self.coverage.is_whole() {
                        self.coverage.tool.for_no_switches()
                    } else {
                        self.coverage.remedy()
                    }
                ));
            }
        };
        let is_measured = match top.cause {
            Cause::Throttled => {
                self.victim.quotas.iter().all(|quota| quota.basis == Basis::Measured)
            }
            Cause::Interrupt => true,
            Cause::Idle if self.hides_interrupts() => false,
            _ => {
                self.is_surely_free()
                    || (self.throttles.blind_spot.is_none() && self.throttles.timers == 0)
            }
        };
        Ok(Verdict {
            cause: top.cause,
            by: top.by.clone().filter(|_| self.other_owner(top).is_none()),
            share,
            basis: if is_measured { Basis::Measured } else { Basis::Inferred },
            summary: format!("{summary}: {part} of its waiting."),
            evidence: self.evidence(top),
            next: self.advice(top),
        })
    }

    /// What is missing, if that is too much for a verdict. An all-clear needs far more of the
    /// trace than a cause does, since any gap may hide the one long wait.
    fn missing_data(&self, is_harmless: bool) -> Option<String> {
        let (Victim { waits, discarded_waits, .. }, coverage) = (self.victim, self.coverage);
        let hidden = *discarded_waits as f64 / (discarded_waits + waits.unwrap_or(0)).max(1) as f64;
        let has_gaps = !coverage.losses.is_empty() || coverage.hidden_ns > 0;
        if is_harmless && !coverage.complete {
            Some("The trace is damaged. What is left shows no long wait, but the rest may".into())
        } else if (hidden > MAX_HIDDEN && coverage.covered < MAX_HIDDEN)
            || (is_harmless && *discarded_waits > 0 && (has_gaps || hidden > MAX_HIDDEN))
        {
            let hidden = counted(*discarded_waits, "wait");
            Some(format!("Events are missing, which hides the length of {hidden}"))
        } else if is_harmless
            && (coverage.covered < MAX_HIDDEN
                || coverage.hidden_ns > HARMLESS_WAIT_NS
                || self.victim.wait_ns.is_none())
        {
            let covered = percent(coverage.covered, 1);
            Some(format!("Events are missing: only {covered} of the time is covered"))
        } else {
            None
        }
    }

    pub fn hides_interrupts(&self) -> bool {
        self.coverage.absent.interrupt_time.is_some()
    }

    pub fn total(&self, cause: Cause) -> u64 {
        self.victim
            .causes
            .iter()
            .filter(|share| share.cause == cause)
            .fold(0, |sum, share| sum.saturating_add(share.ns))
    }

    /// Whether even `top`, the largest culprit of its cause, has only a small part in it.
    pub fn is_one_of_many(&self, top: &Share) -> bool {
        top.ns < self.total(top.cause) / 5
    }

    pub fn share(&self, ns: u64) -> f64 {
        ns as f64 / self.victim.wait_ns.unwrap_or(0).max(1) as f64
    }

    /// The cgroup above `top`'s that may have the quota instead.
    pub fn other_owner(&self, top: &Share) -> Option<String> {
        let is_it = |quota: &&QuotaFinding| {
            top.cause == Cause::Throttled && Some(&quota.cgroup) == top.by.as_ref()
        };
        Some(printable(short_cgroup(self.victim.quotas.iter().find(is_it)?.or_ancestor.as_ref()?)))
    }

    /// Who held the CPU during the waits, as the start of a sentence.
    fn holders(&self) -> String {
        let Some(most) = self.victim.held_by.first() else { return "It waited".into() };
        let part = percent(self.share(most.ns), 0);
        match most.cause {
            Cause::Idle => format!("Its CPU was idle for {part} of its waiting"),
            Cause::Own => format!("Its own threads held the CPU for {part} of its waiting"),
            _ => format!(
                "{} held the CPU for {part} of its waiting",
                most.culprit().unwrap_or("Someone unknown".into())
            ),
        }
    }

    /// Whose quota `top` is, as seen from `subject`.
    fn quota(&self, top: &Share, subject: &str) -> String {
        let holder = top.by.as_deref().unwrap_or_default();
        let name = printable(short_cgroup(holder));
        if let Some(other) = self.other_owner(top) {
            return format!("the CPU quota of either {name} or {other}");
        }
        match self.cgroups.iter().flatten().all(|&path| path == holder) {
            true if name == subject => "its own CPU quota".into(),
            true => format!("the CPU quota of its cgroup, {name}"),
            false => format!("the CPU quota of {name}"),
        }
    }

    fn evidence(&self, top: &Share) -> Vec<String> {
        let Victim { quotas, held_by, causes, idle_elsewhere_ns, .. } = self.victim;
        let mut evidence = Vec::new();
        for quota in quotas.iter().take(3) {
            let (name, used, period) = (
                printable(short_cgroup(&quota.cgroup)),
                duration(quota.quota_ns),
                duration(quota.period_ns),
            );
            evidence.push(format!(
                "{name} runs {used} per {period} period, then stops, in {} of {}",
                quota.throttled_periods,
                counted(quota.periods, "period")
            ));
            if let Some(ns @ 1..) = self.recorded_ns(&quota.cgroup) {
                evidence.push(format!(
                    "its cpu.stat counts {} throttled, summed over CPUs",
                    duration(ns)
                ));
            }
        }
        if let Some(holder) = held_by.first() {
            let caused = causes
                .iter()
                .find(|share| (share.cause, &share.by) == (holder.cause, &holder.by))
                .map_or(0, |share| share.ns);
            let is_innocent = holder.cause == Cause::Neighbour && caused < holder.ns / 2;
            let but = if is_innocent {
                format!(" but caused {}", percent(self.share(caused), 0))
            } else {
                String::new()
            };
            let mut sentence = self.holders() + &but;
            if matches!(holder.cause, Cause::Idle | Cause::Own | Cause::Unknown) {
                sentence[..1].make_ascii_lowercase();
            }
            evidence.push(sentence);
        }
        if quotas.is_empty() && top.cause != Cause::Interrupt {
            evidence.extend(match (self.throttles.blind_spot, self.throttles.timers) {
                _ if self.is_surely_free() => Some("no CPU quota stopped it".into()),
                (Some(_), _) => None,
                (None, 0) => Some("no CPU quota was active on the machine".into()),
                (None, timers) => Some(format!(
                    "its waits do not end when a quota is refilled ({} fired)",
                    counted(timers as u64, "quota timer")
                )),
            });
        }
        if matches!(top.cause, Cause::Neighbour | Cause::Own)
            && self.share(*idle_elsewhere_ns) > 0.5
        {
            let part = percent(self.share(*idle_elsewhere_ns), 0);
            evidence.push(format!(
                "another CPU was idle for {part} of its waiting: check its affinity and cpuset"
            ));
        }
        if self.victim.always_runnable {
            evidence.push("it hardly ever sleeps, so it would use any CPU time that it got".into());
        }
        evidence
    }

    /// The verdict on waits that are too small to matter.
    fn acquittal(&self) -> Verdict {
        let (time, subject) = (self.severity.time, printable(&self.victim.subject));
        let known_ns = (time.span_ns() - time.unknown_ns).max(1) as f64;
        let places = [
            (
                time.sleeping_ns,
                "asleep",
                "It sleeps by choice: look at what it waits for (locks, timers, other services), starting from who wakes it.",
            ),
            (time.running_ns, "running", "It is busy computing: profile it."),
            (
                time.uninterruptible_ns,
                "in uninterruptible sleep",
                "Look at its disk and network storage, and its page faults.",
            ),
        ];
        let (ns, place, next) = places.into_iter().max_by_key(|&(ns, ..)| ns).unwrap_or_default();
        let scope = if self.has_all_cpus { "" } else { " on the chosen CPUs" };
        let (waited, longest) = (duration(time.waiting_ns), duration(self.severity.longest_ns));
        let (went, next) = if !self.has_all_cpus {
            (
                "it hardly waited for those".into(),
                "Leave out --cpu, to see its waits for the others.",
            )
        } else if ns == 0 {
            (
                "the trace does not show it running".into(),
                "Look at a longer time, in which it runs.",
            )
        } else {
            (format!("it spent {} of its time {place}", percent(ns as f64 / known_ns, 0)), next)
        };
        Verdict {
            cause: Cause::None,
            by: None,
            share: 0.0,
            basis: Basis::Measured,
            summary: format!("The scheduler is not the problem for {subject}{scope}: {went}."),
            evidence: vec![format!(
                "it waited {waited} for a CPU in all, {} of its time, and never longer than {longest}",
                percent(time.waiting_ns as f64 / known_ns, 1)
            )],
            next: next.into(),
        }
    }
}
