//! How far a trace supports the figures that are worked out from it.

use serde::Serialize;
use tracemill_model::dialect::Tool;
use tracemill_model::filter::Window;
use tracemill_model::{Error, Losses, Result, TraceInfo, View};

use super::absence::{Absence, Need, NoSwitches, Outside, Reason, Remedy};
use super::tracker::Tracker;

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
    tool: Tool,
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

    pub(crate) fn require_waits(&self) -> Result<()> {
        let error = |reason| Error::Unanswerable(format!("waits cannot be measured: {reason}"));
        self.waits().map(error).map_or(Ok(()), Err)
    }

    pub(crate) fn new(tracker: &Tracker, info: &TraceInfo) -> Self {
        let (seen, view, limits) = (&tracker.seen, &info.view, tracker.machine.tables.limits);
        let needs = |absence, need| Some(Reason(absence, Some(Remedy(info.tool, need))));
        let partial = |absence| needs(absence, Need::WholeMachine);
        let others = |lacks| partial(Absence::Others { is_cgroup: *view == View::Cgroups, lacks });
        let missed = seen.missed_switches as f64 / seen.switches.max(1) as f64;
        let [mut runs, mut waits, mut wakeups, mut idle] = [None; 4];
        if *view == View::Filtered {
            runs = Some(Reason(Absence::Filtered, None));
        } else if seen.switches == 0 {
            (idle, wakeups) = (others(None), others(Some(Outside::Wakeups)));
            runs = others(Some(Outside::SwitchesIn)).filter(|_| seen.switch_ins == 0);
        } else if seen.missed_switches >= PATCHY.0 && missed >= PATCHY.1 {
            runs = partial(Absence::Switches(seen.missed_switches, missed));
        } else if let View::Cpus(_) = view {
            waits = partial(Absence::SomeCpus);
        } else if let Some(cpu) = missing_cpu(tracker, info) {
            waits = partial(Absence::Cpu(cpu));
        } else if seen.wakeups == 0 && seen.missed_wakeups > 0 {
            wakeups = needs(Absence::Wakeups, Need::Wakeups);
        }
        let declared = limits.map(|limits| Reason(Absence::Declared(limits.waits), None));
        let (waits, idle) = (declared.or(runs).or(waits), runs.or(idle));
        let need = limits.map_or(Need::Interrupts, |limits| Need::Declared(limits.interrupts));
        let interrupts = idle.or(needs(Absence::Interrupts, need).filter(|_| seen.interrupts == 0));
        let [run_time, wakeup_waits, preemption_waits, idle_time, interrupt_time] =
            [runs, waits.or(wakeups), waits, idle, interrupts].map(|why| Some(why?.to_string()));
        Self { run_time, wakeup_waits, preemption_waits, idle_time, interrupt_time }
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
            tool: info.tool,
        };
        if hidden_ns > 0 && coverage.covered == 0.0 {
            let reason = Reason(Absence::Everything, Some(coverage.remedy()));
            let Absent { run_time, wakeup_waits, preemption_waits, idle_time, interrupt_time } =
                &mut coverage.absent;
            // Runs on the other CPUs are still known.
            let has_runs = tracker.seen.ran_until_ns > from_ns;
            let of_runs = [run_time, idle_time, interrupt_time].into_iter().filter(|_| !has_runs);
            for figure in of_runs.chain([wakeup_waits, preemption_waits]) {
                figure.get_or_insert_with(|| reason.to_string());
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

    /// Whether it has the whole machine's switches and no wakeups.
    pub(crate) fn shows_only_preemptions(&self) -> bool {
        let Absent { wakeup_waits, preemption_waits, idle_time, .. } = &self.absent;
        wakeup_waits.is_some() && preemption_waits.is_none() && idle_time.is_none()
    }

    /// What to do about the events that are missing.
    pub(crate) fn remedy(&self) -> Remedy {
        self.remedy_for(match self.whole_from_ns {
            _ if !self.complete => Need::WholeCopy,
            Some(from_ns) => Need::LaterStart(from_ns),
            None if self.losses.is_empty() => Need::WholeCopyOrMachine,
            None => Need::LargerBuffers,
        })
    }

    pub(crate) fn remedy_for(&self, need: Need) -> Remedy {
        Remedy(self.tool, need)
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
pub(crate) fn no_switches(
    infos: &[TraceInfo],
    window: Window,
    tracker: &Tracker,
    has_off_cpu_sums: bool,
) -> Error {
    let paths: Vec<_> = infos.iter().map(|info| info.path.as_str()).collect();
    let problem = if infos.iter().any(|info| !info.undescribed_types.is_empty()) {
        NoSwitches::NoFormats
    } else if infos.iter().all(|info| info.clock.frequency_hz == 0) {
        NoSwitches::NoClock { is_trace_cmd: infos.iter().all(|info| info.tool == Tool::TraceCmd) }
    } else if infos.iter().any(|info| !info.damage.is_empty()) {
        NoSwitches::Damaged
    } else if has_off_cpu_sums {
        NoSwitches::OnlyOffCpuSums
    } else if window.to_ns < u64::MAX {
        NoSwitches::NoneInWindow
    } else if tracker.is_watched {
        NoSwitches::Quiet
    } else {
        let kernels = infos.iter().find(|info| info.view != View::Program);
        NoSwitches::NotRecorded(kernels.map_or(Tool::Other, |info| info.tool))
    };
    Error::invalid(paths.join(", "), problem.to_string())
}
