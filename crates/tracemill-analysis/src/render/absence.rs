//! What a trace lacks.

use std::fmt;

use tracemill_model::words::{counted, duration, grouped, percent};

use crate::explain::check::{Doubt, Role};
use crate::sched::state::absence::{Absence, Need, NoSwitches, Outside, Reason, Remedy};
use crate::sched::state::coverage::Coverage;

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match self.0 {
            Absence::Filtered => "it holds only the events that met a condition, so any switch or \
                wakeup may be missing. Use the trace that it was converted from"
                .into(),
            Absence::Others { is_cgroup, lacks } => {
                let only = if is_cgroup { "a cgroup was" } else { "some threads were" };
                let so = match lacks {
                    Some(Outside::Wakeups) => ", so the wakeups from outside are missing",
                    Some(Outside::SwitchesIn) => ", so the switches in from outside are missing",
                    None => "",
                };
                format!("only {only} recorded{so}")
            }
            Absence::Switches(count, share) => format!(
                "{} switches ({}) are missing though no loss is recorded, as when only some \
                 threads or a cgroup are recorded, or the events are filtered",
                grouped(count),
                percent(share, 0)
            ),
            Absence::SomeCpus => "only some CPUs were recorded, so a thread may have been woken, \
                or have run, on another"
                .into(),
            Absence::Cpu(cpu) => format!(
                "threads were queued on CPU {cpu}, which has no events: its stream is missing, or \
                 only some CPUs were recorded"
            ),
            Absence::Wakeups => "no wakeups were recorded".into(),
            Absence::Interrupts => "no interrupts were recorded".into(),
            Absence::Declared(reason) => reason.into(),
            Absence::Everything => "events are missing all through it".into(),
        })?;
        self.1.map_or(Ok(()), |remedy| write!(f, ". {remedy}"))
    }
}

impl fmt::Display for NoSwitches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NO_CLOCK: &str =
            "its events have no times, since no clock of its counts at a known rate";
        match *self {
            Self::NoFormats => f.write_str(
                "its tracepoint formats are missing, so its events cannot be decoded. Give another \
                 recording of the same events from the same boot, with --formats-from OTHER.data",
            ),
            Self::NoClock { is_trace_cmd: false } => f.write_str(NO_CLOCK),
            Self::NoClock { is_trace_cmd: true } => write!(
                f,
                "{NO_CLOCK}. Record again with a clock that counts nanoseconds: trace-cmd record -C mono"
            ),
            Self::Damaged => f.write_str("the part of it that is intact has no context switches"),
            Self::OnlyOffCpuSums => f.write_str(
                "it has only the sums of `perf record --off-cpu`, with no switches or wakers. \
                 `tracemill flame` draws those. For a verdict: sudo tracemill record -d 5s",
            ),
            Self::NoneInWindow => f.write_str("it has no context switches before --to"),
            Self::Quiet => f.write_str(
                "none of its threads got or left a CPU while it was recorded. Record for longer",
            ),
            Self::NotRecorded(tool) => write!(
                f,
                "it has no scheduler events (sched:sched_switch, with its fields and CPU). {}",
                Remedy(tool, Need::Switches)
            ),
        }
    }
}

impl Coverage {
    /// What a table of waits lacks besides the recorded losses, a phrase each.
    pub fn omissions(&self, discarded_waits: u64) -> Vec<String> {
        let (missed, unshown) = (self.missed_switches, self.unshown_cpus as u64);
        let switches = if missed == 1 { "switch is" } else { "switches are" };
        let all = [
            (
                discarded_waits,
                format!("left out {} of unknown length", counted(discarded_waits, "wait")),
            ),
            (missed, format!("{} {switches} missing though no loss is recorded", grouped(missed))),
            (
                u64::from(self.losses.is_empty()) * self.hidden_ns,
                format!("events are missing for {}", duration(self.hidden_ns)),
            ),
            (unshown, format!("the trace never shows who ran on {}", counted(unshown, "CPU"))),
        ];
        let phrases = all.into_iter().filter(|&(count, _)| count > 0).map(|(_, phrase)| phrase);
        phrases.chain(self.inactive.iter().map(|value| format!("{value} never ran"))).collect()
    }
}

impl Doubt<'_> {
    pub(crate) fn sentence(&self, role: Role) -> String {
        let what = match role {
            Role::Trace => "the trace",
            Role::Baseline => "the baseline, for threads of the same cgroup and name,",
        };
        match *self {
            Self::NoWaits(reason) => format!("{what} cannot show waits: {reason}"),
            Self::Lost(losses, remedy) => format!("{what} has {losses}. {remedy}"),
            Self::Hidden(ns, remedy) => format!(
                "{what} lacks events for {}, though no loss is recorded. {remedy}",
                duration(ns)
            ),
            Self::CutWait(ns) => format!("{what} cuts off a wait of at least {}", duration(ns)),
            Self::NoStacks => format!(
                "{what} has no stacks with names, so most blocked time looks idle. Record with \
                 `tracemill record`, or give --kallsyms"
            ),
            Self::Undecided(ns) => {
                format!("{what} has {} of sleep that may be blocked or idle", duration(ns))
            }
            Self::Damaged => format!("{what} is damaged"),
            Self::Discarded(waits) => {
                format!("{what} has {} of unknown length", counted(waits, "wait"))
            }
            Self::TooFew { waits, needed } => {
                format!("{what} has {}, and at least {needed} are needed", counted(waits, "wait"))
            }
        }
    }
}
