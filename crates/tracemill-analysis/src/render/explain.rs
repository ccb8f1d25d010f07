//! What an explanation lacks.

use std::fmt;

use tracemill_model::printable;
use tracemill_model::words::{duration, seconds};

use crate::explain::reasons::{Disjoint, GcCaveat, NoComparison, NoGc, Note};

impl fmt::Display for NoGc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoWaits(reason) => reason,
            Self::SomeCpus => "a pause takes all CPUs into account, so leave out --cpu",
            Self::NoPauses => "the JVM's recording has no pause: either no collection ran, or jdk.GCPhasePause was not recorded",
            Self::AllOutside(pauses) => return write!(f, "none of the JVM's {pauses} pauses lies within the kernel's trace"),
            Self::NoVmThread { has_subject: true } => "no thread of the subject has the id or the name of the JVM's VM Thread",
            Self::NoVmThread { has_subject: false } => "the kernel's trace has no thread with the id of the JVM's VM Thread, as when the JVM is in a pid namespace. Name it with --cgroup or --pid, or record with `tracemill record`",
            Self::ClocksDisagree => "the JVM's VM Thread was not running when its pauses began and ended, so the clocks disagree or it is another JVM. --offset corrects a clock",
            Self::SeveralJvms => "several JVMs fit the recording. Name one with --pid",
            Self::OtherSubject => "no thread of the subject is the JVM's",
        })
    }
}

impl fmt::Display for Disjoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [kernel, jvm] = [self.kernel, self.jvm]
            .map(|span| format!("{} to {}", seconds(span.from_ns), seconds(span.to_ns)));
        write!(
            f,
            "the traces do not overlap: the kernel's covers {kernel}, and the JVM's {jvm}. Record both at once, or give --offset"
        )
    }
}

impl fmt::Display for GcCaveat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match *self {
            Self::Quota(doubt) => format!("the trace cannot tell a CPU quota from contention: {}", doubt.phrase()),
            Self::Lost(losses) => format!("the JVM's recording has {losses}, so pauses may be missing"),
            Self::Unplaced(ns) => format!("{} of pauses have no jdk.GCPhasePause events, and are left out", duration(ns)),
            Self::OtherStops(ns) => format!("safepoints and allocation stalls stopped the JVM for another {}; see `tracemill pauses`", duration(ns)),
        })
    }
}

impl fmt::Display for Note<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match *self {
            Self::RecorderWaited(ns, longest_ns) => format!("The recorder itself waited {} for a CPU, at most {} at a time.", duration(ns), duration(longest_ns)),
            Self::UnnamedStacks => "The trace has stacks, but no names for the kernel's frames, so most blocked time is undecided or looks idle. Give a copy of /proc/kallsyms, made as root, with --kallsyms.".into(),
            Self::SomeCpus => "Blocked time belongs to no CPU, so with --cpu it is left out.".into(),
            Self::UnnamedJit => "Some frames have no names. For code that is compiled at run time, have the program write /tmp/perf-PID.map: node --perf-basic-prof, python -X perf, or for Java, jcmd PID Compiler.perfmap while recording.".into(),
            Self::SchedExt(name) => format!("The sched_ext scheduler {} was loaded. It need not enforce CPU quotas or weights, so nothing is said of those.", printable(name)),
        })
    }
}

impl fmt::Display for NoComparison<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unmatched => {
                f.write_str("the baseline has no thread with the same cgroup and name")
            }
            Self::NoBaselineWaits(reason) => {
                write!(f, "the baseline's waits cannot be measured: {reason}")
            }
            Self::NoWaits => f.write_str("this trace's waits cannot be measured"),
        }
    }
}
