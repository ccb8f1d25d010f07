//! What to try next, once there is a verdict.

use tracemill_model::filter::{ancestors, is_within};

use super::finding::{Advice, Culprits, Favour, MainCause, Target};
use super::verdict::Case;
use crate::sched::causes::cause::{Cause, Share};
use crate::sched::state::absence::Need;

/// A second cause is worth a mention from this share on.
const NOTABLE: f64 = 0.15;

impl<'a> Case<'a> {
    pub fn advice(&self, main: &MainCause<'a>) -> Vec<Advice<'a>> {
        let top = main.top;
        let first = match (top.cause, main.or_ancestor) {
            (Cause::Throttled, Some(ancestor)) => Advice::FindQuota(ancestor),
            (Cause::Throttled, None) => Advice::RaiseQuota(self.target(top), self.quota(top)),
            (Cause::Neighbour, _) if main.culprits == Culprits::Many => {
                Advice::SpreadLoad(self.favour(top))
            }
            (Cause::Neighbour, _) => Advice::LimitNeighbour(self.target(top), self.favour(top)),
            (Cause::Idle, _) if main.hides_interrupts => {
                Advice::RecordInterrupts(self.coverage.remedy_for(Need::Interrupts))
            }
            (cause, _) => Advice::Against(cause),
        };
        [first].into_iter().chain(self.second_step(top)).collect()
    }

    /// Threads are the target where their cgroup is the root, or has the victim too.
    fn target(&self, share: &'a Share) -> Target<'a> {
        let by = share.by.as_deref().unwrap_or_default();
        let is_shared = by == "/" || self.cgroups.as_ref().is_some_and(|own| own.contains(by));
        let has_names = is_shared && !share.names.is_empty();
        if has_names { Target::Threads(&share.names) } else { Target::Culprit(by) }
    }

    /// A weight counts only among siblings, so it must go where the two paths part.
    fn favour(&self, neighbour: &Share) -> Favour<'a> {
        let by = neighbour.by.as_deref().unwrap_or_default();
        let mut branches = (self.cgroups.iter().flatten())
            .map(|path| ancestors(path).find(|&above| above != "/" && !is_within(by, above)));
        match branches.next().flatten().filter(|&first| branches.all(|other| other == Some(first)))
        {
            Some(cgroup) => Favour::Weight { cgroup },
            None => Favour::Nice { subject: &self.victim.subject },
        }
    }

    /// What removing the next cause would gain, if that is worth saying.
    fn second_step(&self, top: &Share) -> Option<Advice<'a>> {
        let is_other = |share: &&Share| share.cause != top.cause && share.cause.has_culprit();
        let second = self.victim.causes.iter().find(is_other)?;
        let share = self.share(second.ns);
        // Whoever held the CPU is the obvious suspect, so say how little moving them would do.
        let is_suspected = self.victim.held_by.first().is_some_and(|holder| holder.by == second.by);
        // Nobody should be moved for the sake of a batch job.
        let is_fair = second.cause == Cause::Throttled || !self.victim.always_runnable;
        (is_suspected || (share >= NOTABLE && is_fair))
            .then(|| Advice::Also(second.cause, self.target(second), share))
    }
}
