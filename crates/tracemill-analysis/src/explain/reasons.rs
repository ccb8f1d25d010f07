//! Why a part of an explanation is absent, or may mislead.

use tracemill_model::Losses;
use tracemill_model::filter::Window;

use crate::sched::findings::finding::QuotaDoubt;

/// Why a JVM's pauses are not explained.
pub(crate) enum NoGc {
    NoWaits(String),
    SomeCpus,
    NoPauses,
    /// All of this many pauses lie outside the kernel's trace.
    AllOutside(usize),
    NoVmThread {
        has_subject: bool,
    },
    ClocksDisagree,
    SeveralJvms,
    OtherSubject,
}

/// The kernel's trace and the JVM's have no time in common.
pub(crate) struct Disjoint {
    pub kernel: Window,
    pub jvm: Window,
}

pub(crate) enum GcCaveat {
    Quota(QuotaDoubt),
    Lost(Losses),
    /// Pauses of this length in all have no events.
    Unplaced(u64),
    /// The JVM was stopped for this long outside GC pauses.
    OtherStops(u64),
}

/// Why a victim is not compared with the baseline.
pub(crate) enum NoComparison<'a> {
    Unmatched,
    NoBaselineWaits(&'a str),
    NoWaits,
}

/// A remark on the recording itself.
pub(crate) enum Note<'a> {
    /// All the recorder's waiting for a CPU, and its longest wait.
    RecorderWaited(u64, u64),
    SchedExt(&'a str),
    UnnamedStacks,
    SomeCpus,
    /// Where a victim sleeps most has frames that are in no binary.
    UnnamedJit,
}
