//! How far a trace supports the figures that are worked out from it.

use serde::Serialize;
use tracemill_model::filter::Window;
use tracemill_model::words::{counted, duration, grouped, percent};
use tracemill_model::{Error, Losses, Result, TraceInfo, View};

use super::tool::{Remedies, Tool};
use super::tracker::Tracker;
use crate::sched::decode::dialect::Limits;
use crate::sched::stats::table::Totals;

/// If this many switches, and this share of them, are missing with no loss recorded, the rest are
/// a sample and not a record.
const PATCHY: (u64, f64) = (10, 0.1);

/// The stretch that a report is about, and what is missing from it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Coverage {
    /// The start of the stretch.
    pub from_ns: u64,
    /// Its end.
    pub to_ns: u64,
    /// How many CPUs have events. That is none if the events do not say where they happened.
    pub cpus: usize,
    /// How many of those never show who ran on them, so that no figure rests on them.
    pub unshown_cpus: usize,
    /// The share of the stretch, from 0 to 1, in which no CPU lost anything.
    pub covered: f64,
    /// What the trace says was lost.
    #[serde(flatten)]
    pub losses: Losses,
    /// Switches that are missing though no loss is recorded.
    pub missed_switches: u64,
    /// Events that are older than one before them.
    pub out_of_order: u64,
    /// Whether the files are whole.
    pub complete: bool,
    /// Why some figures are `None`.
    pub absent: Absent,
    /// Values of the subject, as flags, that exist and never ran.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inactive: Vec<String>,
    /// The time that losses and missing switches hide. Time between two recordings is not in it.
    #[serde(skip)]
    pub(crate) hidden_ns: u64,
    /// Where that is all at the start, the first moment after it.
    #[serde(skip)]
    whole_from_ns: Option<u64>,
    #[serde(skip)]
    pub(crate) has_every_cpu: bool,
    /// Whether the trace goes on after the stretch, and was not read to its end.
    #[serde(skip)]
    pub(crate) is_cut_by_window: bool,
    #[serde(skip)]
    pub(crate) tool: Remedies,
}

/// For each figure that a trace cannot support, the reason.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Absent {
    /// Why run times are unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_time: Option<String>,
    /// Why waits that follow a wakeup are unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wakeup_waits: Option<String>,
    /// Why waits that follow a preemption are unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preemption_waits: Option<String>,
    /// Why idle time is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_time: Option<String>,
    /// Why time in interrupts is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupt_time: Option<String>,
}

impl Absent {
    /// Why waits as a whole are unknown. A sum of one kind is not the wait.
    pub fn waits(&self) -> Option<&String> {
        self.wakeup_waits.as_ref().or(self.preemption_waits.as_ref())
    }

    pub(crate) fn new(tracker: &Tracker, info: &TraceInfo) -> Self {
        let (seen, view, tool) = (&tracker.seen, &info.view, Remedies(info.tool));
        let limits = tracker.machine.tables.limits;
        let remedy = |problem: &str| Some(format!("{problem}. {}", tool.for_partial_view()));
        let only = match view {
            View::Cgroups => "only a cgroup was recorded",
            _ => "only some threads were recorded",
        };
        let missed = seen.missed_switches as f64 / seen.switches.max(1) as f64;
        let mut absent = Self::default();
        if *view == View::Filtered {
            let problem = "it holds only the events that met a condition, so any switch or wakeup \
                           may be missing. Use the trace that it was converted from";
            absent.run_time = Some(problem.into());
        } else if seen.switches == 0 {
            absent.idle_time = remedy(only);
            absent.wakeup_waits =
                remedy(&format!("{only}, so the wakeups from outside are missing"));
            if seen.switch_ins == 0 {
                absent.run_time =
                    remedy(&format!("{only}, so the switches in from outside are missing"));
            }
        } else if seen.missed_switches >= PATCHY.0 && missed >= PATCHY.1 {
            absent.run_time = remedy(&format!(
                "{} switches ({}) are missing though no loss is recorded, as when only some \
                 threads or a cgroup are recorded, or the events are filtered",
                grouped(seen.missed_switches),
                percent(missed, 0)
            ));
        } else if let View::Cpus(_) = view {
            absent.wakeup_waits = remedy(
                "only some CPUs were recorded, so a thread may have been woken, or have run, on another",
            );
            absent.preemption_waits = absent.wakeup_waits.clone();
        } else if let Some(cpu) = missing_cpu(tracker, info) {
            absent.wakeup_waits = remedy(&format!(
                "threads were queued on CPU {cpu}, which has no events: its stream is missing, or \
                 only some CPUs were recorded"
            ));
            absent.preemption_waits = absent.wakeup_waits.clone();
        } else if seen.wakeups == 0 && seen.missed_wakeups > 0 {
            absent.wakeup_waits =
                Some(format!("no wakeups were recorded. {}", tool.for_no_wakeups()));
        }
        if absent.run_time.is_some() {
            for other in
                [&mut absent.wakeup_waits, &mut absent.preemption_waits, &mut absent.idle_time]
            {
                other.clone_from(&absent.run_time);
            }
        }
        if let Some(Limits { waits, .. }) = limits {
            (absent.wakeup_waits, absent.preemption_waits) =
                (Some(waits.into()), Some(waits.into()));
        }
        if seen.interrupts == 0 || absent.idle_time.is_some() {
            let remedy =
                limits.map_or_else(|| tool.for_no_interrupts(), |limits| limits.interrupts.into());
            absent.interrupt_time =
                absent.idle_time.clone().or(Some(format!("no interrupts were recorded. {remedy}")));
        }
        absent
    }
}

/// A CPU that was in use, and of which the trace has no event.
fn missing_cpu(tracker: &Tracker, info: &TraceInfo) -> Option<usize> {
    let mut cpus = tracker.machine.cpus.iter();
    cpus.position(|cpu| cpu.is_unrecorded() || (cpu.may_be_unrecorded() && !info.has_every_cpu))
}

impl Coverage {
    pub(crate) fn new(
        tracker: &Tracker,
        from_ns: u64,
        losses: Losses,
        between_ns: u64,
        info: &TraceInfo,
        complete: bool,
    ) -> Self {
        let to_ns = tracker.machine.now_ns;
        let hidden_ns = tracker.gaps.total_ns(to_ns);
        let uncovered =
            hidden_ns.saturating_add(between_ns) as f64 / (to_ns - from_ns).max(1) as f64;
        let cpus = || tracker.machine.cpus.iter().filter(|cpu| cpu.latest_ns.is_some());
        // A recording that follows threads has no holders, and its absent figures say so.
        let follows_cpus = tracker.seen.switches > 0;
        let lacks_a_cpu = missing_cpu(tracker, info).is_some();
        let mut coverage = Self {
            from_ns,
            to_ns,
            cpus: if tracker.machine.lacks_cpus { 0 } else { cpus().count() },
            unshown_cpus: cpus().filter(|cpu| follows_cpus && !cpu.has_had_current()).count(),
            covered: (1.0 - uncovered).max(0.0),
            losses,
            missed_switches: tracker.seen.missed_switches,
            out_of_order: tracker.seen.out_of_order,
            complete,
            absent: Absent::new(tracker, info),
            inactive: Vec::new(),
            hidden_ns,
            whole_from_ns: (tracker.gaps.head_end_ns())
                .filter(|&end_ns| end_ns < to_ns)
                .map(|end_ns| end_ns + 1),
            has_every_cpu: !lacks_a_cpu && !matches!(info.view, View::Cpus(_)),
            is_cut_by_window: false,
            tool: Remedies(info.tool),
        };
        if hidden_ns > 0 && coverage.covered == 0.0 {
            let reason = format!("events are missing all through it. {}", coverage.remedy());
            let Absent { run_time, wakeup_waits, preemption_waits, idle_time, interrupt_time } =
                &mut coverage.absent;
            // Runs on the other CPUs are still known.
            let has_runs = tracker.seen.ran_until_ns > from_ns;
            let of_runs = [run_time, idle_time, interrupt_time].into_iter().filter(|_| !has_runs);
            for figure in of_runs.chain([wakeup_waits, preemption_waits]) {
                figure.get_or_insert_with(|| reason.clone());
            }
        }
        coverage
    }

    /// Whether nothing is known to be missing.
    pub fn is_whole(&self) -> bool {
        self.complete
            && self.losses.is_empty()
            && self.covered >= 1.0
            && self.has_every_cpu
            && self.unshown_cpus == 0
            && self.missed_switches == 0
    }

    /// The run time in `totals`. A thread whose runs are all hidden has not run for 0 ns.
    pub(crate) fn run_ns(&self, totals: &Totals) -> Option<u64> {
        let is_known = totals.run_ns > 0 || (totals.switches == 0 && self.hidden_ns == 0);
        (self.absent.run_time.is_none() && is_known).then_some(totals.run_ns)
    }

    /// What to do about the events that are missing.
    pub(crate) fn remedy(&self) -> String {
        match self.whole_from_ns {
            _ if !self.complete => "Use a whole copy of the trace, or record again".into(),
            Some(from_ns) => format!("Only its start is missing: add --from {from_ns}ns"),
            None if self.losses.is_empty() => {
                format!(
                    "If its files were cut, use a whole copy. {}",
                    self.tool.for_partial_view().replace("Record", "Otherwise record")
                )
            }
            None => self.tool.for_lost_events(),
        }
    }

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

    /// Fails if the trace does not say where its threads ran.
    pub fn require_cpus(&self) -> Result<()> {
        let problem =
            "the trace does not say on which CPUs its threads ran. Record with perf's --sample-cpu";
        if self.cpus == 0 { Err(Error::Unanswerable(problem.into())) } else { Ok(()) }
    }

    /// The stretch.
    pub fn window(&self) -> Window {
        Window { from_ns: self.from_ns, to_ns: self.to_ns }
    }

    /// The length of the stretch.
    pub fn duration_ns(&self) -> u64 {
        self.to_ns - self.from_ns
    }
}

/// The error for traces in which no switch could be followed.
pub(crate) fn no_switches(infos: &[TraceInfo], window: Window, tracker: &Tracker) -> Error {
    let paths: Vec<_> = infos.iter().map(|info| info.path.as_str()).collect();
    let problem = if infos.iter().any(|info| !info.undescribed_types.is_empty()) {
        "its tracepoint formats are missing, so its events cannot be decoded. Give another \
         recording of the same events from the same boot, with --formats-from OTHER.data"
            .into()
    } else if infos.iter().all(|info| info.clock.frequency_hz == 0) {
        let remedy = match infos.iter().all(|info| info.tool == Tool::TraceCmd) {
            true => ". Record again with a clock that counts nanoseconds: trace-cmd record -C mono",
            false => "",
        };
        format!("its events have no times, since no clock of its counts at a known rate{remedy}")
    } else if infos.iter().any(|info| !info.damage.is_empty()) {
        "the part of it that is intact has no context switches".into()
    } else if window.to_ns < u64::MAX {
        "it has no context switches before --to".into()
    } else if tracker.is_watched {
        "none of its threads got or left a CPU while it was recorded. Record for longer".into()
    } else {
        let kernels = infos.iter().find(|info| info.view != View::Program);
        format!(
            "it has no scheduler events (sched:sched_switch, with its fields and CPU). {}",
            Remedies(kernels.map_or(Tool::Other, |info| info.tool)).for_no_switches()
        )
    };
    Error::invalid(paths.join(", "), problem)
}
