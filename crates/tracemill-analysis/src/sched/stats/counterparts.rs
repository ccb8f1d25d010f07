//! Finding the same threads in another recording, where their ids are different.

use std::collections::BTreeSet;

use tracemill_model::filter::{Identity, Subject};

/// The cgroups and names of some threads.
pub(crate) struct Counterparts<'a> {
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

/// A subject's threads in a recording and in its baseline, as sorted indices.
pub(crate) struct Pairing {
    /// Those of the recording that the baseline has too.
    pub kept: Vec<usize>,
    /// The same threads in the baseline.
    pub matched: Vec<usize>,
    /// Those, and the subject's threads that only the baseline has, as when they were renamed.
    pub before: Vec<usize>,
}

impl Pairing {
    /// `chosen` has the indices of `subject` in `ours`.
    pub fn of(
        chosen: &[usize],
        subject: &Subject,
        ours: &[Identity<'_>],
        theirs: &[Identity<'_>],
    ) -> Self {
        let matched = Counterparts::of(chosen, ours).among(theirs);
        let mut kept = Counterparts::of(&matched, theirs).among(ours);
        kept.retain(|index| chosen.binary_search(index).is_ok());
        let remaining = Counterparts::of(&Vec::from_iter(0..ours.len()), ours).among(theirs);

        // Ids and a pod's path differ in the baseline, so the matched threads stand in for them.
        let peers = || matched.iter().map(|&index| &theirs[index]);
        let pids: BTreeSet<_> = peers().filter_map(|who| who.pid).collect();
        let paths: BTreeSet<_> = peers().map(|who| who.cgroup).collect();
        let by_name = Subject { names: subject.names.clone(), ..Subject::default() }.matcher();
        let by_path = Subject { cgroups: subject.cgroups.clone(), ..Subject::default() }.matcher();
        let is_of_subject = |who: Identity<'_>| {
            who.tid.is_some()
                && subject.tids.is_empty()
                && (subject.pids.is_empty() || who.pid.is_some_and(|pid| pids.contains(&pid)))
                && (by_path.matches(who) || (who.cgroup.is_some() && paths.contains(&who.cgroup)))
                && by_name.matches(who)
        };
        let is_before = |index: &usize| {
            matched.binary_search(index).is_ok()
                || (remaining.binary_search(index).is_err() && is_of_subject(theirs[*index]))
        };
        Self { kept, before: (0..theirs.len()).filter(is_before).collect(), matched }
    }
}

fn cgroups<'a>(threads: &[Identity<'a>]) -> BTreeSet<&'a str> {
    threads.iter().filter_map(|who| who.cgroup).collect()
}
