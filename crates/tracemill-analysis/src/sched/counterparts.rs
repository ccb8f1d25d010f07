//! Finding the same threads in another recording, where their ids are different.

use std::collections::BTreeSet;

use tracemill_model::filter::Identity;

/// The cgroups and names of some threads.
pub(super) struct Counterparts<'a> {
    threads: BTreeSet<(Option<&'a str>, &'a [u8])>,
    /// Every cgroup of their recording.
    cgroups: BTreeSet<&'a str>,
}

impl<'a> Counterparts<'a> {
    /// `chosen` has indices into `all`, the threads of one recording.
    pub fn of(chosen: &[usize], all: &[Identity<'a>]) -> Self {
        let threads =
            chosen.iter().filter_map(|&index| Some((all[index].cgroup, all[index].name?)));
        Self { threads: threads.collect(), cgroups: cgroups(all) }
    }

    /// The indices of those of `others` that have the cgroup and the name of one of the threads.
    /// Between cgroups that only one recording has, as after a container is deployed anew, the
    /// name alone decides. So it does where a cgroup is unknown.
    pub fn among(&self, others: &[Identity<'_>]) -> Vec<usize> {
        let theirs = cgroups(others);
        let is_homeless = |cgroup: Option<&str>| cgroup.is_none_or(|path| !theirs.contains(path));
        let homeless = self.threads.iter().filter(|(cgroup, _)| is_homeless(*cgroup));
        let names: BTreeSet<_> = homeless.map(|&(_, name)| name).collect();
        let is_same = |who: &Identity<'_>| {
            let is_vacant = who.cgroup.is_none_or(|path| !self.cgroups.contains(path));
            who.name.is_some_and(|name| {
                (is_vacant && names.contains(name))
                    || [who.cgroup, None].iter().any(|&path| self.threads.contains(&(path, name)))
            })
        };
        (0..others.len()).filter(|&index| is_same(&others[index])).collect()
    }
}

fn cgroups<'a>(threads: &[Identity<'a>]) -> BTreeSet<&'a str> {
    threads.iter().filter_map(|who| who.cgroup).collect()
}
