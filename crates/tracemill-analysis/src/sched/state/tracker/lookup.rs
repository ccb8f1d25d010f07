//! The threads, cgroups and CPUs from which a user can choose.

use tracemill_model::filter::{Identity, Subject};
use tracemill_model::{Batch, Decoded, Item, Result};

use super::{Cpu, Machine};
use crate::sched::decode::event::SchedEvent;
use crate::sched::decode::tables::SharedTables;

impl Machine {
    /// `subject`, with each of its cgroups by its whole path.
    pub fn resolve(&self, subject: &Subject) -> Result<Subject> {
        let paths = self.context.cgroup_paths().chain(self.later.0.cgroup_paths());
        subject.resolved(paths.collect::<Vec<_>>())
    }

    /// Each thread that the events show, and each cgroup in which they show one.
    pub fn active(&self) -> impl Iterator<Item = Identity<'_>> {
        let cgroups = self.active_cgroups.iter().map(|&id| self.cgroup_path(id));
        (self.thread_ids().map(|id| self.identity(id)))
            .chain(cgroups.map(|cgroup| Identity { cgroup, ..Identity::default() }))
    }

    /// Each thread and cgroup that the recorder lists, or that turns up after the chosen times.
    pub fn listed(&self) -> impl Iterator<Item = Identity<'_>> {
        let is_comparable = |who: &Identity<'_>| who.tid.is_none() || self.namespace.is_none();
        self.context.identities().filter(is_comparable).chain(self.later.0.identities())
    }

    /// The highest CPU that the trace shows.
    pub fn highest_cpu(&self) -> Option<u32> {
        self.cpus.iter().rposition(Cpu::is_shown).map(|cpu| cpu as u32).max(self.later.1)
    }

    /// Notes who and what is in a batch from after the chosen times.
    pub(crate) fn look_ahead(&mut self, batch: &Batch, shared_tables: &SharedTables) {
        self.extend_tables(shared_tables);
        let (context, highest_cpu) = &mut self.later;
        for item in batch.decoded::<SchedEvent>() {
            match item {
                Decoded::Event { cpu, .. } => *highest_cpu = cpu.or(Some(0)).max(*highest_cpu),
                Decoded::Sideband(_, Item::Update { update, .. }) => context.apply(update),
                Decoded::Sideband(..) => {}
            }
        }
    }
}
