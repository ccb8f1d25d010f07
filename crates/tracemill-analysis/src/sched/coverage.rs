//! How far a trace supports the figures that are worked out from it.

use serde::Serialize;
use tracemill_model::filter::Window;
use tracemill_model::words::{counted, grouped, percent};
use tracemill_model::{Error, HOW_TO_RECORD, Losses, Result, TraceInfo, View};

use super::dialect::Limits;
use super::tracker::{Cpu, Seen, Tracker};

/// If this many switches, and this share of them, are missing with no loss recorded, the rest are
/// a sample and not a record.
const PATCHY: (u64, f64) = (10, 0.1);

/// The stretch that a report is about, and what is missing from it.
#[derive(Clone, Debug, Serialize)]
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
}

/// For each figure that a trace cannot support, the reason.
#[derive(Clone, Debug, Default, Serialize)]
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

    pub(super) fn new(seen: &Seen, view: &View, limits: Option<Limits>) -> Self {
        let remedy =
            |problem: &str| Some(format!("{problem}. Record the whole machine: {HOW_TO_RECORD}"));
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
        } else if seen.wakeups == 0 && seen.missed_wakeups > 0 {
            absent.wakeup_waits =
                Some(format!("no wakeups were recorded. Record them too: {HOW_TO_RECORD}"));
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
            let remedy = limits
                .map_or("Add -e 'irq:irq_handler_*,irq:softirq_e*'", |limits| limits.interrupts);
            absent.interrupt_time =
                absent.idle_time.clone().or(Some(format!("no interrupts were recorded. {remedy}")));
        }
        absent
    }
}

impl Coverage {
    pub(super) fn new(
        tracker: &Tracker,
        from_ns: u64,
        losses: Losses,
        uncovered_ns: u64,
        info: &TraceInfo,
        complete: bool,
    ) -> Self {
        let to_ns = tracker.machine.now_ns;
        let uncovered = uncovered_ns as f64 / (to_ns - from_ns).max(1) as f64;
        let cpus = || tracker.machine.cpus.iter().filter(|cpu| cpu.latest_ns.is_some());
        // A recording that follows threads has no holders, and its absent figures say so.
        let follows_cpus = tracker.seen.switches > 0;
        let lacks_a_cpu =
            info.view == View::Machine && tracker.machine.cpus.iter().any(Cpu::is_unrecorded);
        let view = if lacks_a_cpu { &View::Cpus(Vec::new()) } else { &info.view };
        Self {
            from_ns,
            to_ns,
            cpus: if tracker.machine.lacks_cpus { 0 } else { cpus().count() },
            unshown_cpus: cpus().filter(|cpu| follows_cpus && !cpu.has_had_holder()).count(),
            covered: (1.0 - uncovered).max(0.0),
            losses,
            missed_switches: tracker.seen.missed_switches,
            out_of_order: tracker.seen.out_of_order,
            complete,
            absent: Absent::new(&tracker.seen, view, tracker.machine.dictionary.limits),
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
            (unshown, format!("the trace never shows who ran on {}", counted(unshown, "CPU"))),
        ];
        all.into_iter().filter(|&(count, _)| count > 0).map(|(_, phrase)| phrase).collect()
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
pub(super) fn no_switches(infos: &[TraceInfo], window: Window, tracker: &Tracker) -> Error {
    let paths: Vec<_> = infos.iter().map(|info| info.path.as_str()).collect();
    let problem = if infos.iter().any(|info| !info.undescribed_types.is_empty()) {
        "its tracepoint formats are missing, so its events cannot be decoded. Give another \
         recording of the same events from the same boot, with --formats-from OTHER.data"
            .into()
    } else if infos.iter().all(|info| info.clock.frequency_hz == 0) {
        let remedy = match infos.iter().all(|info| info.format == "ftrace") {
            true => ". Record again with a clock that counts nanoseconds: trace-cmd record -C mono",
            false => "",
        };
        format!("its events have no times, since no clock of its counts at a known rate{remedy}")
    } else if window.to_ns < u64::MAX {
        "it has no context switches before --to".into()
    } else if tracker.is_watched {
        "none of its threads got or left a CPU while it was recorded. Record for longer".into()
    } else {
        format!(
            "it has no scheduler events (sched:sched_switch, with its fields and CPU). To record them: {HOW_TO_RECORD}"
        )
    };
    Error::invalid(paths.join(", "), problem)
}
