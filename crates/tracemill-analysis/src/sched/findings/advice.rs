//! What to try next, once there is a verdict.

use tracemill_model::filter::{ancestors, is_within};
use tracemill_model::printable;
use tracemill_model::words::percent;

use super::verdict::Case;
use crate::sched::causes::cause::{Cause, Share};
use crate::sched::causes::quota::Basis;
use crate::sched::stats::cgroup_names::short_cgroup;

/// A second cause is worth a mention from this share on.
const NOTABLE: f64 = 0.15;

impl Case<'_> {
    pub fn advice(&self, top: &Share) -> String {
        let first = match top.cause {
            Cause::Throttled => self.raise_limit(top),
            Cause::Neighbour if self.is_one_of_many(top) => format!("Its CPUs are overcommitted: spread the load, or {}.", self.favour(top)),
            Cause::Neighbour => format!("Limit or move {}, or {}.", self.target(top), self.favour(top)),
            Cause::Own => "It has more runnable threads than CPUs to run them: give it more CPUs, or run fewer threads.".into(),
            Cause::Interrupt => "Steer those interrupts to other CPUs (/proc/irq/*/smp_affinity, RPS), or move the threads.".into(),
            _ if self.hides_interrupts() => format!("No interrupts were recorded. {}. If they are not the cause, check for deep idle states and time stolen by a hypervisor.", self.coverage.tool.for_no_interrupts()),
            _ => "Check for deep idle states (/dev/cpu_dma_latency), time stolen by a hypervisor, and real-time throttling.".into(),
        };
        first + &self.second_step(top).unwrap_or_default()
    }

    /// What to act on. That is threads, where their cgroup is the root or has the victim too.
    fn target(&self, share: &Share) -> String {
        let by = share.by.as_deref().unwrap_or_default();
        let is_shared = by == "/" || self.cgroups.as_ref().is_some_and(|own| own.contains(by));
        let has_names = is_shared && !share.names.is_empty();
        printable(if has_names { share.names.join(", ") } else { short_cgroup(by) })
    }

    fn raise_limit(&self, top: &Share) -> String {
        if let Some(other) = self.other_owner(top) {
            return format!(
                "All of {other} stops at once. Raise or remove the CPU limit of whichever has nr_throttled growing in its cpu.stat."
            );
        }
        let quota = self.victim.quotas.iter().find(|quota| Some(&quota.cgroup) == top.by.as_ref());
        let now = quota.map(|quota| {
            let about = if quota.basis == Basis::Inferred { "about " } else { "" };
            let cpus = quota.quota_ns as f64 / quota.period_ns.max(1) as f64;
            format!(" (now {about}{cpus:.2} CPU)")
        });
        format!("Raise or remove the CPU limit of {}{}.", self.target(top), now.unwrap_or_default())
    }

    /// A weight counts only among siblings, so it must go where the two paths part.
    fn favour(&self, neighbour: &Share) -> String {
        let by = neighbour.by.as_deref().unwrap_or_default();
        let mut branches = (self.cgroups.iter().flatten())
            .map(|path| ancestors(path).find(|&above| above != "/" && !is_within(by, above)));
        match branches.next().flatten().filter(|&first| branches.all(|other| other == Some(first)))
        {
            Some(branch) => format!(
                "give {} more weight (cpu.weight, or its CPU request)",
                printable(short_cgroup(branch))
            ),
            None => format!("give {} a higher priority (nice)", printable(&self.victim.subject)),
        }
    }

    /// What removing the next cause would gain, if that is worth saying.
    fn second_step(&self, top: &Share) -> Option<String> {
        let second = self.victim.causes.iter().find(|share| {
            share.cause != top.cause
                && matches!(share.cause, Cause::Throttled | Cause::Neighbour | Cause::Interrupt)
        })?;
        let (by, share) = (self.target(second), self.share(second.ns));
        // Whoever held the CPU is the obvious suspect, so say how little moving them would do.
        let is_suspected = self.victim.held_by.first().is_some_and(|holder| holder.by == second.by);
        let step = match second.cause {
            _ if share < NOTABLE && !is_suspected => return None,
            Cause::Throttled => "Raising the CPU limit of",
            // Nobody should be moved for the sake of a batch job.
            _ if self.victim.always_runnable && !is_suspected => return None,
            _ => "Moving",
        };
        Some(format!(" {step} {by} would save about {}.", percent(share, 0)))
    }
}
