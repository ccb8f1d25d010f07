//! What to try next.

use std::fmt;

use tracemill_model::printable;
use tracemill_model::words::percent;

use super::verdict::cgroup;
use crate::sched::causes::cause::Cause;
use crate::sched::causes::quota::Basis;
use crate::sched::findings::finding::{Activity, Advice, Favour, Target};

impl fmt::Display for Advice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match *self {
            Self::RaiseQuota(target, quota) => {
                let now = quota.map(|quota| {
                    let about = if quota.basis == Basis::Inferred { "about " } else { "" };
                    let cpus = quota.quota_ns as f64 / quota.period_ns.max(1) as f64;
                    format!(" (now {about}{cpus:.2} CPU)")
                });
                format!("Raise or remove the CPU limit of {target}{}.", now.unwrap_or_default())
            }
            Self::FindQuota(path) => format!("All of {} stops at once. Raise or remove the CPU limit of whichever has nr_throttled growing in its cpu.stat.", cgroup(path)),
            Self::LimitNeighbour(target, favour) => format!("Limit or move {target}, or {favour}."),
            Self::SpreadLoad(favour) => format!("Its CPUs are overcommitted: spread the load, or {favour}."),
            Self::RecordInterrupts(remedy) => format!("No interrupts were recorded. {remedy}. If they are not the cause, check for deep idle states and time stolen by a hypervisor."),
            Self::Against(Cause::Own) => "It has more runnable threads than CPUs to run them: give it more CPUs, or run fewer threads.".into(),
            Self::Against(Cause::Interrupt) => "Steer those interrupts to other CPUs (/proc/irq/*/smp_affinity, RPS), or move the threads.".into(),
            Self::Against(_) => "Check for deep idle states (/dev/cpu_dma_latency), time stolen by a hypervisor, and real-time throttling.".into(),
            Self::Also(cause, target, share) => {
                let step = if cause == Cause::Throttled { "Raising the CPU limit of" } else { "Moving" };
                format!("{step} {target} would save about {}.", percent(share, 0))
            }
            Self::LookAt(Activity::Sleeping) => "It sleeps by choice: look at what it waits for (locks, timers, other services), starting from who wakes it.".into(),
            Self::LookAt(Activity::Running) => "It is busy computing: profile it.".into(),
            Self::LookAt(Activity::Uninterruptible) => "Look at its disk and network storage, and its page faults.".into(),
            Self::LookAtAllCpus => "Leave out --cpu, to see its waits for the others.".into(),
            Self::LookAtLongerTime => "Look at a longer time, in which it runs.".into(),
        })
    }
}

impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match self {
            Self::Threads(names) => printable(names.join(", ")),
            Self::Culprit(by) => cgroup(by),
        })
    }
}

impl fmt::Display for Favour<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Weight { cgroup: path } => {
                write!(f, "give {} more weight (cpu.weight, or its CPU request)", cgroup(path))
            }
            Self::Nice { subject } => {
                write!(f, "give {} a higher priority (nice)", printable(subject))
            }
        }
    }
}
