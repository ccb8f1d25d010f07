//! Why there is no verdict.

use std::fmt;

use tracemill_model::dialect::Tool;
use tracemill_model::words::{counted, percent};

use crate::sched::causes::cause::Cause;
use crate::sched::causes::quota::QuotaBlindSpot;
use crate::sched::findings::doubt::QuotaDoubt;
use crate::sched::findings::finding::NoVerdict;
use crate::sched::state::absence::{Need, Remedy};

const SYMBOLS: &str =
    "copy /proc/kallsyms, as root, from the machine that recorded, and give it with --kallsyms";

impl fmt::Display for NoVerdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (problem, remedy) = match self {
            Self::NoWaits(reason) => return write!(f, "Waits cannot be measured: {reason}"),
            Self::Quota { holder, cause, doubt } => {
                let other = if *cause == Cause::Idle { "other causes" } else { "contention" };
                let held = holder.map_or("It waited".into(), |holder| holder.sentence(true));
                return write!(
                    f,
                    "{held}, but this trace cannot tell a CPU quota from {other}: {doubt}"
                );
            }
            Self::UnknownCpu(share, remedy) => {
                let part = percent(*share, 0);
                return write!(
                    f,
                    "The trace does not show which CPU it waited for, or what that was doing, during {part} of the waiting. {remedy}"
                );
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
            Self::Blind(QuotaBlindSpot::NoTimers, remedy) => format!("it has no timer events. {remedy}"),
            Self::Blind(QuotaBlindSpot::NoSymbols, _) => format!("its timers have no names. To name them, {SYMBOLS}"),
            Self::Blind(QuotaBlindSpot::WrongSymbols, _) => format!("the symbols given do not name its timers. Instead, {SYMBOLS}"),
            Self::Blind(QuotaBlindSpot::NoCgroups, remedy) => format!("a cgroup has a CPU quota, and the trace has no cgroups. {remedy}"),
            Self::EndsMidWait => "it ends in the middle of the wait, before a quota would be refilled. Record for longer".into(),
            Self::FewRefills(remedy) => format!("its waits end when a quota is refilled, but too seldom or too unevenly to be sure. {}", after(remedy)),
            Self::OnlyCounted => "cpu.stat says that it was throttled, but no timer shows when. Record for longer".into(),
            Self::LooksIdle(remedy) => format!("a cgroup has a CPU quota, and throttling looks the same in this trace. {}", after(remedy)),
            Self::Unfitted => "a cgroup seems throttled, but it does not show when. `tracemill monitor` counts throttling from cpu.stat".into(),
        }
    }
}

impl fmt::Display for QuotaDoubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A command that is to be copied has no full stop after it.
        let ends_in_command = match *self {
            Self::Blind(QuotaBlindSpot::NoCgroups, _) => true,
            Self::Blind(QuotaBlindSpot::NoTimers, Remedy(tool, _))
            | Self::FewRefills(Remedy(tool, Need::MorePeriods(_)))
            | Self::LooksIdle(Remedy(tool, Need::MorePeriods(_))) => tool != Tool::Tracemill,
            _ => false,
        };
        write!(f, "{}{}", self.phrase(), if ends_in_command { "" } else { "." })
    }
}
