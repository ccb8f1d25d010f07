//! What `explain` finds of a JVM's pauses.

use serde::Serialize;
use tracemill_model::Losses;

use crate::pauses::Pause;
use crate::sched::causes::cause::{Cause, Share};

/// A JVM's pauses as the kernel saw them.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Gc {
    /// The JVM's process, as the kernel's trace numbers it.
    pub pid: Option<u32>,
    /// How it was found there.
    pub matched_by: Match,
    /// What was added to the JVM's times so that its pauses fit the kernel's view of its threads.
    pub clock_shift_ns: i64,
    /// How many pauses lie within the kernel's trace and the chosen times.
    pub pauses: u64,
    /// How many do not, and are left out.
    pub pauses_outside: u64,
    /// The wall time of the former.
    pub pause_ns: u64,
    /// `pause_ns` by cause, the largest first. They sum to it exactly.
    pub causes: Vec<GcShare>,
    /// The part of that which is unknown because a quota may have stopped the JVM unseen, by who
    /// held the CPU.
    pub held_by: Vec<Share>,
    /// The waits of the threads that work in pauses, during those, summed over threads.
    pub worker_waits: Vec<Share>,
    /// Pause time in which such a thread waited behind another while some CPU was idle.
    pub idle_elsewhere_ns: u64,
    /// When pauses grew, if they did.
    pub change: Option<GcChange>,
    /// The longest pauses.
    pub worst: Vec<SplitPause>,
    /// What limits the figures.
    pub caveats: Vec<String>,
    /// What the JVM's recorder lost.
    #[serde(flatten)]
    pub losses: Losses,
}

/// How a JVM's threads were found among the kernel's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Match {
    /// By their ids, in the JVM's pid namespace if the trace has those.
    Ids,
    /// By their names, among the threads of the subject.
    Names,
}

/// What a moment of a pause went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GcCause {
    /// A thread that works on the pause was on a CPU.
    Running,
    /// None was on a CPU or waiting for one.
    Blocked,
    /// None was running, and this kept the one that had waited longest.
    #[serde(untagged)]
    Lost(Cause),
}

/// The pause time that one cause and culprit account for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GcShare {
    /// The cause.
    pub cause: GcCause,
    /// As in [`Share::by`].
    pub by: Option<String>,
    /// The time.
    pub ns: u64,
    /// As in [`Share::names`].
    pub names: Vec<String>,
}

/// One pause by cause.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SplitPause {
    /// The pause.
    #[serde(flatten)]
    pub pause: Pause,
    /// Its length by cause.
    pub causes: Vec<GcShare>,
}

/// A lasting rise in the length of pauses.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GcChange {
    /// The start of the first of the longer pauses.
    pub at_ns: u64,
    /// The pauses before it.
    pub before: MeanPause,
    /// It and those after.
    pub after: MeanPause,
}

/// The mean of some pauses.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MeanPause {
    /// How many there are.
    pub pauses: u64,
    /// Their mean length.
    pub mean_ns: u64,
    /// That by cause.
    pub causes: Vec<GcShare>,
}
