//! A verdict and its evidence.

use std::fmt;

use tracemill_model::printable;
use tracemill_model::words::{counted, duration, percent};

use crate::sched::causes::cause::{Cause, Share};
use crate::sched::findings::finding::{
    Activity, Conclusion, Culprits, Evidence, Finding, Holder, MainCause, SmallWaits,
};
use crate::sched::findings::report::{Verdict, Victim};
use crate::sched::stats::cgroup_names::short_cgroup;

pub(super) fn cgroup(path: &str) -> String {
    printable(short_cgroup(path))
}

impl From<Finding<'_>> for Verdict {
    fn from(finding: Finding<'_>) -> Self {
        let Finding { subject, conclusion, basis, evidence, advice } = finding;
        let advice: Vec<_> = advice.iter().map(ToString::to_string).collect();
        let main = if let Conclusion::Cause(main) = &conclusion { Some(main) } else { None };
        Self {
            cause: main.map_or(Cause::None, |main| main.top.cause),
            by: main.filter(|main| main.or_ancestor.is_none()).and_then(|main| main.top.by.clone()),
            share: main.map_or(0.0, |main| main.share),
            basis,
            summary: conclusion.sentence(&printable(subject)),
            evidence: evidence.iter().map(ToString::to_string).collect(),
            next: advice.join(" "),
            small_waits: evidence.iter().find_map(|evidence| match evidence {
                Evidence::SmallWaits(waits) => Some(*waits),
                _ => None,
            }),
        }
    }
}

impl Conclusion<'_> {
    fn sentence(&self, subject: &str) -> String {
        let went = match self {
            Self::Cause(main) => {
                let part = percent(main.share, 0);
                return format!("{subject} {}: {part} of its waiting.", main.predicate(subject));
            }
            Self::HarmlessHere => " on the chosen CPUs: it hardly waited for those".into(),
            Self::Harmless(None) => ": the trace does not show it running".into(),
            Self::Harmless(Some((activity, share))) => {
                let place = match activity {
                    Activity::Sleeping => "asleep",
                    Activity::Running => "running",
                    Activity::Uninterruptible => "in uninterruptible sleep",
                };
                format!(": it spent {} of its time {place}", percent(*share, 0))
            }
        };
        format!("The scheduler is not the problem for {subject}{went}.")
    }
}

impl MainCause<'_> {
    fn predicate(&self, subject: &str) -> String {
        let culprit = self.top.culprit().unwrap_or_default();
        match self.top.cause {
            Cause::Throttled => format!("is throttled by {}", self.quota(subject)),
            Cause::Neighbour => match self.culprits {
                Culprits::One => format!("is kept off its CPU by {culprit}"),
                Culprits::Several => format!("is kept off its CPU by {culprit} and others"),
                Culprits::Many => "is kept off its CPU by many neighbours".into(),
            },
            Cause::Own => "waits behind its own threads".into(),
            Cause::Interrupt => format!("loses its CPU to interrupts, mostly {culprit}"),
            Cause::Idle if self.hides_interrupts => {
                "waits for a CPU that is idle, or in interrupts that were not recorded".into()
            }
            Cause::Idle => "waits for an idle CPU to start running it".into(),
            Cause::Unknown | Cause::None => "waits for a reason that is not shown".into(),
        }
    }

    fn quota(&self, subject: &str) -> String {
        let name = cgroup(self.top.by.as_deref().unwrap_or_default());
        match self.or_ancestor {
            Some(other) => format!("the CPU quota of either {name} or {}", cgroup(other)),
            None if !self.is_own_cgroup => format!("the CPU quota of {name}"),
            None if name == subject => "its own CPU quota".into(),
            None => format!("the CPU quota of its cgroup, {name}"),
        }
    }
}

impl fmt::Display for Evidence<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match *self {
            Self::Quota(quota) => format!(
                "{} runs {} per {} period, then stops, in {} of {}",
                cgroup(&quota.cgroup),
                duration(quota.quota_ns),
                duration(quota.period_ns),
                quota.throttled_periods,
                counted(quota.periods, "period")
            ),
            Self::CpuStat(ns) => {
                format!("its cpu.stat counts {} throttled, summed over CPUs", duration(ns))
            }
            Self::Held(holder, None) => holder.sentence(false),
            Self::Held(holder, Some(caused)) => {
                format!("{} but caused {}", holder.sentence(false), percent(caused, 0))
            }
            Self::NotThrottled => "no CPU quota stopped it".into(),
            Self::NoQuota => "no CPU quota was active on the machine".into(),
            Self::NoRefills(timers) => format!(
                "its waits do not end when a quota is refilled ({} fired)",
                counted(timers as u64, "quota timer")
            ),
            Self::IdleElsewhere(share) => format!(
                "another CPU was idle for {} of its waiting: check its affinity and cpuset",
                percent(share, 0)
            ),
            Self::AlwaysRunnable => {
                "it hardly ever sleeps, so it would use any CPU time that it got".into()
            }
            Self::SmallWaits(waits) => format!("it waited {waits}"),
        })
    }
}

impl fmt::Display for SmallWaits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([all, longest], part) =
            ([self.ns, self.longest_ns].map(duration), percent(self.share_of_time, 1));
        write!(f, "{all} for a CPU in all, {part} of its time, and never longer than {longest}")
    }
}

impl Victim {
    /// For the worst victim on a machine where nobody waited long: how long that one did.
    pub fn waited_most(&self) -> Option<String> {
        let waits = self.verdict.as_ref()?.small_waits?;
        Some(format!("{} waited most: {waits}.", printable(&self.subject)))
    }
}

impl Holder<'_> {
    pub(super) fn sentence(self, is_capital: bool) -> String {
        let [its, someone] = if is_capital { ["Its", "Someone"] } else { ["its", "someone"] };
        let held = match (self.0.cause, self.0.culprit()) {
            (Cause::Idle, _) => format!("{its} CPU was idle"),
            (Cause::Own, _) => format!("{its} own threads held the CPU"),
            (_, Some(culprit)) => format!("{culprit} held the CPU"),
            (_, None) => format!("{someone} unknown held the CPU"),
        };
        format!("{held} for {} of its waiting", percent(self.1, 0))
    }
}

impl Share {
    /// The culprit for people to read: `/batch (hog-0, hog-1)`.
    pub fn culprit(&self) -> Option<String> {
        // Kernel threads and much else are in the root cgroup, so it names nobody.
        let by = self.by.as_deref().filter(|&by| by != "/" || self.names.is_empty());
        let by = by.map(short_cgroup);
        let names = self
            .names
            .iter()
            .filter(|&name| Some(name) != by.as_ref())
            .cloned()
            .collect::<Vec<_>>()
            .join(", ");
        let culprit = match by {
            Some(by) if names.is_empty() => by,
            Some(by) => format!("{by} ({names})"),
            None => Some(names).filter(|names| !names.is_empty())?,
        };
        Some(printable(culprit))
    }
}
