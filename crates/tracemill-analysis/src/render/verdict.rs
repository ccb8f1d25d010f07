//! A verdict.

use std::fmt;

use tracemill_model::printable;
use tracemill_model::words::{duration, percent};

use super::names::cgroup;
use crate::sched::causes::cause::{Cause, Share};
use crate::sched::findings::finding::{
    Activity, Conclusion, Culprits, Evidence, Finding, Held, MainCause, Owner, Size, SmallWaits,
};
use crate::sched::findings::report::{Verdict, Victim};
use crate::sched::stats::cgroup_names::short_cgroup;

impl From<Finding<'_>> for Verdict {
    fn from(finding: Finding<'_>) -> Self {
        let next = finding.next();
        let Finding { subject, conclusion, basis, is_partial, evidence, advice, then } = finding;
        let (cause, by, sizes) = match &conclusion {
            Conclusion::Cause(main) => {
                let is_known = main.top.cause != Cause::Throttled
                    || matches!(main.owner, Owner::Own | Owner::Other);
                (
                    main.top.cause,
                    main.top.by.clone().filter(|_| is_known),
                    Some((main.whole, main.culprits_part)),
                )
            }
            Conclusion::Blocked(main) => {
                (Cause::Blocked, main.root.by.clone(), Some((main.whole, main.roots_part)))
            }
            _ => (Cause::None, None, None),
        };
        let block = if let Conclusion::Blocked(main) = &conclusion { Some(main) } else { None };
        Self {
            cause,
            by,
            on: block.map(|main| main.on),
            root: block.map(|main| main.root.clone()),
            share: sizes.map_or(0.0, |(whole, _)| whole.share),
            by_share: sizes.map_or(0.0, |(_, part)| part.share),
            time_share: sizes.map_or(0.0, |(whole, _)| whole.share_of_time),
            partial: is_partial,
            basis,
            summary: conclusion.sentence(&printable(subject), is_partial),
            evidence: evidence.iter().map(ToString::to_string).collect(),
            next,
            advice: advice
                .iter()
                .chain(then.as_ref().map(|then| &then.0))
                .map(|it| it.code())
                .collect(),
            small_waits: evidence.iter().find_map(|evidence| match evidence {
                Evidence::SmallWaits(waits) => Some(*waits),
                _ => None,
            }),
        }
    }
}

impl Conclusion<'_> {
    fn sentence(&self, subject: &str, is_partial: bool) -> String {
        let went = match self {
            Self::Cause(main) => {
                let is_crowd = main.culprits == Culprits::Many;
                let Size { ns, share, share_of_time } =
                    if is_crowd { main.whole } else { main.culprits_part };
                let [part, of_time] = [share, share_of_time].map(|share| percent(share, 0));
                let waiting =
                    if is_partial { "its waiting after preemptions" } else { "its waiting" };
                let (predicate, time) = (main.predicate(subject), duration(ns));
                return format!(
                    "{subject} {predicate} for {time}: {of_time} of its time, and {part} of {waiting}.{}",
                    main.others()
                );
            }
            Self::Blocked(main) => return main.sentence(subject),
            Self::HarmlessPreemptions => {
                return format!("Preemption is not the problem for {subject}.");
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
        let (culprit, is_crowd) =
            (self.top.culprit().unwrap_or_default(), self.culprits == Culprits::Many);
        match self.top.cause {
            Cause::Throttled if is_crowd => "is throttled by many CPU quotas".into(),
            Cause::Throttled => format!("is throttled by {}", self.quota(subject)),
            Cause::Neighbour if is_crowd => "is kept off its CPU by many neighbours".into(),
            Cause::Neighbour => format!("is kept off its CPU by {culprit}"),
            Cause::Realtime if is_crowd => "is kept off its CPU by many real-time threads".into(),
            Cause::Realtime => format!("is kept off its CPU by real-time {culprit}"),
            Cause::RtThrottled if self.is_deadline => {
                "waits for its next SCHED_DEADLINE period".into()
            }
            Cause::RtThrottled => "is stopped by the kernel's limit on real-time threads".into(),
            Cause::Own => "waits behind its own threads".into(),
            Cause::Interrupt if is_crowd => "loses its CPU to many interrupts".into(),
            Cause::Interrupt => format!("loses its CPU to {culprit}"),
            Cause::Idle if self.hides_interrupts => {
                "waits for a CPU that is idle, or in interrupts that were not recorded,".into()
            }
            Cause::Idle => "waits for an idle CPU to start running it".into(),
            Cause::Unknown | Cause::Blocked | Cause::None => {
                "waits for a reason that is not shown".into()
            }
        }
    }

    /// What the cause's other culprits add, as a sentence after a space.
    fn others(&self) -> String {
        let others = match self.top.cause {
            _ if self.culprits != Culprits::Several => return String::new(),
            Cause::Throttled => "quotas",
            Cause::Interrupt => "interrupts",
            Cause::Realtime => "real-time threads",
            _ => "neighbours",
        };
        format!(" Other {others} add {}.", duration(self.whole.ns - self.culprits_part.ns))
    }

    fn quota(&self, subject: &str) -> String {
        let name = cgroup(self.top.by.as_deref().unwrap_or_default());
        match self.owner {
            Owner::OrAncestor(other) => {
                format!("the CPU quota of either {name} or {}", cgroup(other))
            }
            Owner::Other => format!("the CPU quota of {name}"),
            Owner::Own if name == subject => "its own CPU quota".into(),
            Owner::Own => format!("the CPU quota of its cgroup, {name},"),
            Owner::Unknown => "a CPU quota".into(),
        }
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
        let waits = self.verdict.as_ref()?.small_waits.filter(|waits| waits.ns > 0)?;
        Some(format!("{} waited most: {waits}.", printable(&self.subject)))
    }
}

impl fmt::Display for Held<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held = match (self.0.cause, self.0.culprit()) {
            (Cause::Idle, _) => "its CPU was idle".into(),
            (Cause::Own, _) => "its own threads held the CPU".into(),
            (_, Some(culprit)) => format!("{culprit} held the CPU"),
            (_, None) => "someone unknown held the CPU".into(),
        };
        write!(f, "{held} for {} of its waiting", percent(self.1, 0))
    }
}

impl Share {
    /// The culprit for people to read: `/batch (hog-0, hog-1)`.
    pub fn culprit(&self) -> Option<String> {
        // Kernel threads and much else are in the root cgroup, so it names nobody.
        let by = self.by.as_deref().filter(|&by| by != "/" || self.names.is_empty());
        let by = by.map(short_cgroup);
        let names = self.names.join(", ");
        let culprit = match by {
            Some(by) if names.is_empty() || names == by => by,
            // A process has the name of its first thread.
            Some(by) if self.names.contains(&by) => format!("the process {by} ({names})"),
            Some(by) => format!("{by} ({names})"),
            None => Some(names).filter(|names| !names.is_empty())?,
        };
        Some(printable(culprit))
    }
}
