//! Finding the same threads in another recording, where their ids are different.

use std::collections::BTreeSet;

use tracemill_model::filter::Identity;

/// The cgroups and names of some threads.
pub(super) struct Counterparts<'a> {
    threads: BTreeSet<(Option<&'a str>, &'a [u8])>,
}

impl<'a> Counterparts<'a> {
    pub fn of(threads: impl Iterator<Item = Identity<'a>>) -> Self {
        Self { threads: threads.filter_map(|who| Some((who.cgroup, who.name?))).collect() }
    }

    /// The indices of those of `others` that have the cgroup and the name of one of the threads.
    /// Where a cgroup is not among `others` at all, as after a container is deployed anew or if
    /// either trace has none, the name alone decides.
    pub fn among(&self, others: &[Identity<'_>]) -> Vec<usize> {
        let cgroups: BTreeSet<_> = others.iter().filter_map(|who| who.cgroup).collect();
        let is_homeless =
            |cgroup: Option<&str>| cgroup.is_none_or(|cgroup| !cgroups.contains(cgroup));
        let names: BTreeSet<_> = self
            .threads
            .iter()
            .filter(|(cgroup, _)| is_homeless(*cgroup))
            .map(|&(_, name)| name)
            .collect();
        let is_same = |who: &Identity<'_>| {
            who.name.is_some_and(|name| {
                names.contains(name) || self.threads.contains(&(who.cgroup, name))
            })
        };
        (0..others.len()).filter(|&index| is_same(&others[index])).collect()
    }
}
