//! Pauses, and how much of the time they leave to a program.
//!
//! ```text
//! runtime's events ─▶ dialect ─▶ log ─▶ stops ─┐            ┌─▶ tracker ─▶ goal
//!                                              ├─▶ pauses ──┤
//! scheduler's events ─▶ one thread ────────────┘            └─▶ curve
//! ```

mod curve;
mod dialect;
mod goal;
mod identity;
pub(crate) mod log;
mod report;
pub(crate) mod stops;
mod thread_waits;
mod tracker;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tracemill_model::filter::{Selection, Window};
use tracemill_model::words::{counted, duration};
use tracemill_model::{Error, Result, Trace};

pub use self::curve::{Curve, Point, Stretch};
pub(crate) use self::dialect::{is_worker, tells_of_pauses};
pub(crate) use self::log::Log;
pub use self::report::{Difference, GoalReport, Lengths, OwnFigure, Pause, Pauses, Slice};
use self::thread_waits::ThreadWaits;
pub use self::tracker::{Goal, MmuEvent, MmuTracker};

/// A concurrent collection has no event until it ends, and the recording may end first.
const MAX_UNFINISHED: u64 = 2;
const NO_GC_PAUSES: &str = "either no collection ran, or jdk.GCPhasePause was not recorded";

/// What to put in a [`Pauses`] report.
#[derive(Clone, Debug, Default)]
pub struct PausesOptions {
    /// The times. In a scheduler trace, the pauses are the waits of that thread of the subject
    /// which waited most.
    pub selection: Selection,
    /// The goal, in place of the recording's own.
    pub goal: Option<Goal>,
    /// The lengths at which to give the curve. With none, they run from 1 ms to the whole trace.
    pub windows_ns: Vec<u64>,
    /// Count only a JVM's GC pauses, as its own logs do, and not all that stops its threads.
    pub gc_only: bool,
}

impl Pauses {
    /// Reads `trace` from its start, and may do so twice if the pauses are a thread's waits.
    pub fn of(trace: &mut Trace, options: &PausesOptions) -> Result<Self> {
        let (selection, recordings) = (&options.selection, Log::recordings(trace).len());
        if !selection.cpus.is_empty() {
            return Err(Error::Usage(
                "pauses are not tied to a CPU, so --cpu does not apply".into(),
            ));
        }
        match selection.subject.is_everyone() {
            true if recordings > 0 => Self::of_program(trace, options),
            false if recordings == trace.infos().len() => Err(Error::Usage(
                "a GC pause stops every thread, so a subject applies only to a scheduler trace"
                    .into(),
            )),
            _ if options.gc_only => Err(Error::Usage(
                "--gc-only applies to a JVM's recording, and not to a thread's waits".into(),
            )),
            _ => Self::of_thread(trace, options),
        }
    }

    fn of_program(trace: &mut Trace, options: &PausesOptions) -> Result<Self> {
        let log = Log::read(trace)?;
        let whole =
            log.span.ok_or_else(|| Error::Unanswerable("the recording has no events".into()))?;
        let chosen = options.selection.window(Some(whole.from_ns), trace.infos())?;
        chosen.check_reached(whole.to_ns)?;
        let span = Window {
            from_ns: whole.from_ns.max(chosen.from_ns),
            to_ns: whole.to_ns.min(chosen.to_ns),
        };
        let within = |name, all: &[(u64, u64)]| {
            Lengths::of(
                name,
                all.iter().filter(|one| span.contains(one.0)).map(|one| one.1).collect(),
            )
        };
        let stops = (!options.gc_only).then(|| stops::of(&log));
        let mut report = Self {
            time_to_safepoint: within("time to safepoint", &log.times_to_safepoint),
            safepoints: within("whole safepoints", &log.safepoints),
            vm_operations: within("VM operations", &log.vm_operations),
            allocation_stalls: within("allocation stalls", &log.allocation_stalls),
            losses: log.losses_in(span),
            ..Self::new(
                span,
                &log.pauses,
                stops.as_deref(),
                &log.readings,
                options,
                log.readings.last().map(|last| last.goal).or(log.configured_goal),
                trace,
            )
        };
        if log.unplaced_ns > 0 {
            report.caveats.push(format!(
                "{} of pauses are left out: their collections have no jdk.GCPhasePause events to say when they were",
                duration(log.unplaced_ns)
            ));
        }
        let skipped = log.skipped_collections();
        let lacks_data = log.may_lack_pauses(span) || !report.complete;
        if lacks_data {
            report.caveats.push("the recording lacks some data, so pauses may be missing".into());
        } else if skipped > MAX_UNFINISHED {
            report.caveats.push(format!(
                "the pauses of {} are missing, as when jdk.GCPhasePause has a threshold",
                counted(skipped, "collection")
            ));
        }
        let missing_ns =
            goal::max_unrecorded_ns(&log.pauses, &log.readings).saturating_add(log.unplaced_ns);
        // Pauses of a known total length can break a goal only if it has less than that to spare.
        let has_room = |goal: &GoalReport| {
            let worst_ns = goal.worst.map_or(0, |worst| worst.gc_time_ns);
            worst_ns.saturating_add(missing_ns) <= goal.goal.max_gc_time_ns
        };
        report.may_lack_pauses = missing_ns > 0;
        if lacks_data
            || skipped > MAX_UNFINISHED
            || (missing_ns > 0 && !report.goal.as_ref().is_some_and(has_room))
        {
            report.doubt();
        }
        if log.pauses.is_empty() && report.counted().is_empty() {
            report.goal = None;
            report.withhold(NO_GC_PAUSES);
        } else if log.has_lost_all(span) {
            report.withhold("data was lost from all of this time");
        } else if log.pauses.is_empty() {
            report.doubt();
            report.gc_pause_ns = None;
            report.caveats.push(format!("there is no GC pause: {NO_GC_PAUSES}"));
        }
        Ok(report)
    }

    fn of_thread(trace: &mut Trace, options: &PausesOptions) -> Result<Self> {
        let ThreadWaits { thread, others, span, waits, discarded, coverage } =
            ThreadWaits::of(trace, &options.selection)?;
        let mut report = Self {
            thread: Some(thread),
            gc_pause_ns: None,
            losses: coverage.losses,
            ..Self::new(span, &waits, None, &[], options, None, trace)
        };
        if others > 0 {
            report.caveats.push(format!(
                "{} waited less; choose one with --tid",
                counted(others, "other thread")
            ));
        }
        if discarded > 0 {
            report
                .caveats
                .push(format!("left out {} of unknown length", counted(discarded, "wait")));
        }
        if !report.losses.is_empty() {
            report.caveats.push("events were lost, so waits may be missing".into());
        }
        if discarded > 0 || coverage.covered < 1.0 || !report.complete {
            report.doubt();
        }
        if coverage.covered == 0.0 {
            report.withhold("events were being lost all the time");
        }
        Ok(report)
    }

    fn new(
        span: Window,
        all: &[Pause],
        all_stops: Option<&[Pause]>,
        readings: &[log::G1Reading],
        options: &PausesOptions,
        own_goal: Option<Goal>,
        trace: &Trace,
    ) -> Self {
        let is_chosen =
            |pause: &Pause| pause.start_ns <= span.to_ns && pause.end_ns() >= span.from_ns;
        let chosen = |all: &[Pause]| all.iter().filter(|one| is_chosen(one)).cloned().collect();
        let (pauses, stops): (Vec<_>, Option<Vec<_>>) = (chosen(all), all_stops.map(chosen));
        let curve = curve(span, stops.as_ref().unwrap_or(&pauses));
        let windows_ns = if options.windows_ns.is_empty() {
            &curve.usual_windows_ns()
        } else {
            &options.windows_ns
        };
        let mut caveats = Vec::new();
        // A slice reaches back before the chosen times, so every pause goes through the tracker.
        let goal = options.goal.or(own_goal).map(|goal| {
            let (slices, strays) = goal::slices(goal, all, readings);
            if strays > 0 {
                caveats.push(format!(
                    "the recording lacks {} that G1 counted, as when it ends during a marking cycle",
                    counted(strays, "pause")
                ));
            }
            let slices = match all_stops {
                Some(stops) => goal::stop_slices(goal, stops, &slices),
                None => slices,
            };
            let slices = slices.into_iter().zip(all_stops.unwrap_or(all)).filter(|(_, pause)| is_chosen(pause)).map(|(slice, _)| slice);
            let readings: Vec<_> = readings.iter().filter(|reading| span.contains(reading.time_ns)).copied().collect();
            GoalReport::new(goal, options.goal.is_none(), slices.collect(), &readings)
        });
        Self {
            thread: None,
            from_ns: span.from_ns,
            to_ns: span.to_ns,
            pause_ns: Some(curve.pause_ns()),
            gc_pause_ns: Some(self::curve(span, &pauses).pause_ns()),
            may_lack_pauses: false,
            kinds: kinds(&pauses),
            pauses,
            stops,
            mmu: windows_ns.iter().map(|&window_ns| curve.at(window_ns)).collect(),
            goal,
            time_to_safepoint: None,
            safepoints: None,
            vm_operations: None,
            allocation_stalls: None,
            caveats,
            losses: Default::default(),
            complete: trace.is_complete(),
        }
    }

    /// Pauses may be missing. More could only make things worse, so a missed goal stays missed.
    fn doubt(&mut self) {
        self.may_lack_pauses = true;
        self.goal.iter_mut().for_each(|goal| goal.met = goal.met.filter(|&met| !met));
    }

    /// Leaves out the totals and the curve.
    fn withhold(&mut self, reason: &str) {
        self.doubt();
        for point in &mut self.mmu {
            (point.utilization, point.start_ns, point.worst) = Default::default();
        }
        (self.pause_ns, self.gc_pause_ns) = (None, None);
        self.caveats.push(format!("there is no curve: {reason}"));
    }
}

pub(crate) fn curve(span: Window, pauses: &[Pause]) -> Curve {
    Curve::new(span, pauses.iter().map(|pause| (pause.start_ns, pause.end_ns())))
}

fn kinds(pauses: &[Pause]) -> Vec<Lengths> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for pause in pauses {
        kinds
            .entry((pause.collector.as_deref(), &*pause.name))
            .or_default()
            .push(pause.duration_ns);
    }
    let lengths = |(kind, lengths): ((Option<&str>, &str), _)| match kind {
        (Some(collector), "GC Pause") => Lengths::of(collector, lengths),
        (Some(collector), name) => Lengths::of(format!("{collector}: {name}"), lengths),
        (None, name) => Lengths::of(name, lengths),
    };
    let mut kinds: Vec<_> = kinds.into_iter().filter_map(lengths).collect();
    kinds.sort_by_key(|kind| Reverse(kind.total_ns));
    kinds
}
