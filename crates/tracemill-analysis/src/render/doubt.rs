//! Why there is no verdict.

use std::fmt;

use tracemill_model::dialect::Tool;
use tracemill_model::words::{counted, duration, percent};

use crate::sched::causes::cause::Cause;
use crate::sched::causes::quota::{Ambiguity, QuotaBlindSpot};
use crate::sched::findings::finding::NoVerdict;
use crate::sched::findings::finding::QuotaDoubt;
use crate::sched::state::absence::{Need, Remedy};

const SYMBOLS: &str =
    "copy /proc/kallsyms, as root, from the machine that recorded, and give it with --kallsyms";

impl fmt::Display for NoVerdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (problem, remedy) = match self {
            Self::NoWaits(reason) => return write!(f, "Waits cannot be measured: {reason}"),
            Self::Quota(held, doubt) => {
                let other = match (held.0.cause, held.0.culprit()) {
                    (Cause::Neighbour | Cause::Realtime, Some(culprit)) => {
                        format!("{culprit} kept it off its CPU")
                    }
                    (Cause::Idle, _) => "an idle CPU was slow to run it".into(),
                    _ => "it waited behind its own threads".into(),
                };
                return write!(
                    f,
                    "Either a CPU quota stopped it, or {other}: {held}. This trace cannot tell which, since {doubt}"
                );
            }
            Self::Undecided(held, waiting_ns, undecided) => {
                let waited = duration(*waiting_ns);
                return write!(
                    f,
                    "It waited {waited} for a CPU, and {held}. But {undecided}. If that is a lock or a reply, more CPU time would not help."
                );
            }
            Self::UnknownCpu(share, why, remedy) => {
                return write!(f, "For {} of its waiting, {why}. {remedy}", percent(*share, 0));
            }
            Self::Damaged(remedy) => (
                "The trace is damaged. What is left shows no long wait, but the rest may".into(),
                remedy,
            ),
            Self::HiddenWaits(waits, remedy) => {
                let hidden = counted(*waits, "wait");
                (format!("Events are missing, which hides the length of {hidden}"), remedy)
            }
            Self::Uncovered(covered, remedy) => {
                let covered = percent(*covered, 1);
                (format!("Events are missing: only {covered} of the time is covered"), remedy)
            }
        };
        write!(f, "{problem}. {remedy}.")
    }
}

impl QuotaDoubt {
    /// The doubt and its remedy, with no full stop.
    pub fn phrase(self) -> String {
        let after = |remedy: Remedy| match remedy.1 {
            Need::MorePeriods(_) => remedy.to_string(),
            _ => format!("Events are missing. {remedy}"),
        };
        match self {
            Self::Blind(ambiguity, spot, remedy) => {
                let stalls = match ambiguity {
                    Ambiguity::Few => "the long stalls are too few to show a quota's pattern".into(),
                    Ambiguity::Periodic(ns) => format!("the stalls end {} apart, as they can for either reason", duration(ns)),
                };
                let lack = match spot {
                    QuotaBlindSpot::NoTimers => format!("it has no timer events. {remedy}"),
                    QuotaBlindSpot::NoSymbols => format!("its timers have no names. To name them, {SYMBOLS}"),
                    QuotaBlindSpot::WrongSymbols => format!("the symbols given do not name its timers. Instead, {SYMBOLS}"),
                    QuotaBlindSpot::NoCgroups => format!("it has no cgroups. {remedy}"),
                };
                format!("{stalls}, and {lack}")
            }
            Self::EndsMidWait => "it ends in the middle of the wait, before a quota would be refilled. Record for longer".into(),
            Self::FewRefills(remedy) => format!("its waits end when a quota is refilled, but too seldom or too unevenly to be sure. {}", after(remedy)),
            Self::LooksIdle(remedy) => format!("a cgroup has a CPU quota, and throttling looks the same in this trace. {}", after(remedy)),
            Self::Unfitted => "a cgroup seems throttled, but it does not show when. `tracemill monitor` counts throttling from cpu.stat".into(),
        }
    }
}

impl fmt::Display for QuotaDoubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A command that is to be copied has no full stop after it.
        let ends_in_command = match *self {
            Self::Blind(_, QuotaBlindSpot::NoCgroups, _) => true,
            Self::Blind(_, QuotaBlindSpot::NoTimers, Remedy(tool, _))
            | Self::FewRefills(Remedy(tool, Need::MorePeriods(_)))
            | Self::LooksIdle(Remedy(tool, Need::MorePeriods(_))) => tool != Tool::Tracemill,
            _ => false,
        };
        write!(f, "{}{}", self.phrase(), if ends_in_command { "" } else { "." })
    }
}
