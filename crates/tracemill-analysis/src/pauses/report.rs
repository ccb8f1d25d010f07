//! What `pauses` finds.

use std::sync::Arc;

use serde::{Serialize, Serializer};
use tracemill_model::Losses;

use super::{Goal, Point};
use crate::sched::stats::grouping::Group;

/// A program's GC pauses and other stops, or a thread's waits for a CPU.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Pauses {
    /// The thread, if the pauses are its waits.
    pub thread: Option<Group>,
    /// The start of the stretch that the report is about.
    pub from_ns: u64,
    /// Its end.
    pub to_ns: u64,
    /// The time within it that [`Pauses::counted`] take, unless the recording cannot tell.
    pub pause_ns: Option<u64>,
    /// The part of that which is GC pauses.
    pub gc_pause_ns: Option<u64>,
    /// Whether some pauses may be missing, so that the figures may be too good.
    pub may_lack_pauses: bool,
    /// Each GC pause, or wait, that touches it, whole.
    pub pauses: Vec<Pause>,
    /// The same for the union of GC pauses, safepoints and allocation stalls. Each has the name of
    /// its longest part. `None` for a thread's waits, and if only GC pauses were asked for.
    pub stops: Option<Vec<Pause>>,
    /// The pauses by kind, the largest total first.
    pub kinds: Vec<Lengths>,
    /// The curve of minimum mutator utilisation.
    pub mmu: Vec<Point>,
    /// How they stand against the goal, if one was recorded or given.
    pub goal: Option<GoalReport>,
    /// How long the JVM took to stop its threads, if that is recorded. No GC pause includes it.
    pub time_to_safepoint: Option<Lengths>,
    /// Whole safepoints, those that are not for GC included.
    pub safepoints: Option<Lengths>,
    /// The JVM's work in safepoints, GC pauses included.
    pub vm_operations: Option<Lengths>,
    /// Single threads waiting for memory.
    pub allocation_stalls: Option<Lengths>,
    /// Why the figures may be too good, or are absent.
    pub caveats: Vec<String>,
    /// What the trace says was lost.
    #[serde(flatten)]
    pub losses: Losses,
    /// Whether the files are whole.
    pub complete: bool,
}

impl Pauses {
    /// What the total, the curve and the goal count: the stops, or else the pauses.
    pub fn counted(&self) -> &[Pause] {
        self.stops.as_ref().unwrap_or(&self.pauses)
    }
}

/// A stretch in which the program, or the thread, could not run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Pause {
    /// When it began.
    pub start_ns: u64,
    /// Its length.
    pub duration_ns: u64,
    /// The collection that it is part of.
    pub gc_id: Option<u64>,
    /// What the runtime calls it; for a wait, what came before it.
    #[serde(serialize_with = "text")]
    pub name: Arc<str>,
    /// The kind of collection, such as `G1New`.
    #[serde(serialize_with = "optional_text")]
    pub collector: Option<Arc<str>>,
    /// What set the collection off.
    #[serde(serialize_with = "optional_text")]
    pub cause: Option<Arc<str>>,
}

fn text<S: Serializer>(text: &Arc<str>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(text)
}

fn optional_text<S: Serializer>(text: &Option<Arc<str>>, serializer: S) -> Result<S::Ok, S::Error> {
    text.as_deref().serialize(serializer)
}

impl Pause {
    pub(crate) fn new(start_ns: u64, duration_ns: u64, name: Arc<str>) -> Self {
        Self { start_ns, duration_ns, gc_id: None, name, collector: None, cause: None }
    }

    /// When it ended.
    pub fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.duration_ns)
    }
}

/// How long some things took. The percentiles are exact, by nearest rank.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Lengths {
    /// What they are.
    pub name: String,
    /// How many.
    pub count: u64,
    /// Their sum.
    pub total_ns: u64,
    /// Their median.
    pub p50_ns: u64,
    /// Their 90th percentile.
    pub p90_ns: u64,
    /// Their 99th.
    pub p99_ns: u64,
    /// The longest.
    pub max_ns: u64,
}

impl Lengths {
    pub(super) fn of(name: impl Into<String>, mut lengths: Vec<u64>) -> Option<Self> {
        lengths.sort_unstable();
        let max_ns = *lengths.last()?;
        let [p50_ns, p90_ns, p99_ns] =
            [50, 90, 99].map(|percent| lengths[(lengths.len() * percent).div_ceil(100) - 1]);
        let total_ns = lengths.iter().fold(0u64, |sum, &ns| sum.saturating_add(ns));
        Some(Self {
            name: name.into(),
            count: lengths.len() as u64,
            total_ns,
            p50_ns,
            p90_ns,
            p99_ns,
            max_ns,
        })
    }
}

/// Pauses against a goal.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GoalReport {
    /// The goal.
    #[serde(flatten)]
    pub goal: Goal,
    /// Whether it is the recording's own.
    pub is_own: bool,
    /// Whether no slice holds more than it allows, by the recorded pauses or by G1's own figures.
    /// `None` if none does, but pauses that are missing could change that.
    pub met: Option<bool>,
    /// The slice with the most pause time.
    pub worst: Option<Slice>,
    /// The most that the collector itself saw in a slice, if it reports on slices of this length.
    pub own_worst_ns: Option<u64>,
    /// How often its figure reached the limit.
    pub own_violations: Option<u64>,
    /// Those of `events` that hold too much.
    pub violations: Vec<Slice>,
    /// What the [tracker](super::MmuTracker) reports for each pause.
    pub events: Vec<Slice>,
}

/// The slice that ends with a pause.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Slice {
    /// The pause's collection.
    pub gc_id: Option<u64>,
    /// When both end.
    pub end_ns: u64,
    /// Its length, and the most pause time that it may hold.
    #[serde(flatten)]
    pub goal: Goal,
    /// The pause time in it.
    pub gc_time_ns: u64,
    /// What the collector said of it, if anything.
    pub own: Option<OwnFigure>,
}

/// G1's account of a slice.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct OwnFigure {
    /// The pause time that it saw, cut to whole milliseconds.
    pub gc_time_ns: u64,
    /// What the tracker gives by G1's rules, unless the slice has pauses that were not recorded.
    pub recomputed_ns: Option<u64>,
    /// The main reason why it is 2 ms or more from the true figure, if it is.
    pub difference: Option<Difference>,
}

/// Why G1's figure is not the true one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Difference {
    /// The slice has a Full GC, or another pause that G1 does not count.
    UncountedPauses,
    /// It has more than the 64 pauses that G1 remembers.
    ForgottenPauses,
    /// It has pauses that G1 counted and the recording lacks.
    UnrecordedPauses,
    /// G1 starts and stops its clock inside each pause.
    Timing,
    /// The program was also stopped outside GC pauses, as while it reached a safepoint.
    OtherStops,
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::UncountedPauses => "G1 leaves out a Full GC or another pause",
            Self::ForgottenPauses => "G1 remembers only 64 pauses",
            Self::UnrecordedPauses => "the recording lacks a pause",
            Self::Timing => "G1 times only part of each pause",
            Self::OtherStops => "G1 counts only GC pauses",
        })
    }
}
