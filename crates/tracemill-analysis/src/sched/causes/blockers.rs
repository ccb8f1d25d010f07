//! Who each entity is, as a victim and as a culprit.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Index;

use rustc_hash::FxHashMap;
use tracemill_model::filter::Identity;

use super::cause::{Cause, Share};
use super::classifier::Blocker;
use crate::sched::state::tracker::{Machine, ThreadId};
use crate::sched::stats::grouping::{identity, text};
use crate::sched::stats::table::Entity;

/// A thread is named beside its cgroup if it accounts for this much of the cgroup's share.
const MIN_NAMED_SHARE: f64 = 0.1;
const MAX_NAMES: usize = 3;

/// A cause, and the index in [`BlockerTable::culprits`] of its culprit.
pub(crate) type Blame = (Cause, Option<u32>);

/// A value for each blocker.
pub(crate) struct ByBlocker<V> {
    threads: Vec<V>,
    interrupts: Vec<V>,
    quotas: Vec<V>,
    idle: V,
    unknown: V,
}

pub(crate) struct BlockerTable<'a> {
    pub machine: &'a Machine,
    entities: &'a [Entity],
    /// Whether cgroups tell threads apart. With cgroup v1 they may all seem to be in the root.
    pub has_cgroups: bool,
    pub culprits: Vec<String>,
    /// The index of the culprit that each stands for. Idle and unknown time have none.
    by: ByBlocker<u32>,
}

impl<'a> BlockerTable<'a> {
    pub fn new(machine: &'a Machine, entities: &'a [Entity]) -> Self {
        let all = || entities.iter().map(|entity| identity(machine, entity.key));
        let has_cgroups = all().any(|who| who.cgroup.is_some_and(|path| path != "/"));
        let (mut culprits, mut indices) = (Vec::new(), FxHashMap::default());
        let mut index = |name| {
            *indices.entry(name).or_insert_with(|| {
                culprits.push(text(name));
                culprits.len() as u32 - 1
            })
        };
        let culprit = |who: Identity<'a>| {
            let process = || who.pid.and_then(|pid| machine.process_name(pid)).or(who.name);
            let cgroup = who.cgroup.filter(|_| has_cgroups).map(str::as_bytes);
            index(cgroup.or_else(process).unwrap_or(b"(unknown)"))
        };
        let threads = all().map(culprit).collect();
        let interrupts =
            machine.tables.interrupts.iter().map(|name| index(name.as_bytes())).collect();
        let by = ByBlocker { threads, interrupts, quotas: Vec::new(), idle: 0, unknown: 0 };
        Self { machine, entities, has_cgroups, culprits, by }
    }

    /// How many entities there are.
    pub fn len(&self) -> usize {
        self.entities.len()
    }

    pub fn who(&self, entity: usize) -> Identity<'a> {
        identity(self.machine, self.entities[entity].key)
    }

    /// Who each entity is, in order.
    pub fn everyone(&self) -> impl Iterator<Item = Identity<'a>> {
        (0..self.len()).map(|entity| self.who(entity))
    }

    pub fn is_idle(&self, entity: usize) -> bool {
        self.entities[entity].key.thread == ThreadId::IDLE
    }

    /// Adds the next quota, which is of the cgroup `path`.
    pub fn add_quota(&mut self, path: &str) {
        self.by.quotas.push(self.culprits.len() as u32);
        self.culprits.push(path.into());
    }

    pub fn map<V>(&self, mut value: impl FnMut(Blocker) -> V) -> ByBlocker<V> {
        let mut each = |of: &[u32], blocker: fn(u32) -> Blocker| {
            (0..of.len() as u32).map(blocker).map(&mut value).collect()
        };
        ByBlocker {
            threads: each(&self.by.threads, Blocker::Thread),
            interrupts: each(&self.by.interrupts, Blocker::Interrupt),
            quotas: each(&self.by.quotas, Blocker::Quota),
            idle: value(Blocker::Idle),
            unknown: value(Blocker::Unknown),
        }
    }

    /// What `blocker` is to a subject. `is_own` says which entities are of that subject.
    pub fn blame(&self, blocker: Blocker, is_own: impl Fn(usize) -> bool) -> Blame {
        let cause = blocker.cause(|entity| is_own(entity as usize));
        (cause, cause.has_culprit().then(|| self.by[blocker]))
    }

    pub fn culprit(&self, by: Option<u32>) -> Option<String> {
        by.map(|by| self.culprits[by as usize].clone())
    }

    /// The name of `blocker`, if it is a thread that has one.
    pub fn name(&self, blocker: Blocker) -> Option<&'a [u8]> {
        if let Blocker::Thread(entity) = blocker { self.who(entity as usize).name } else { None }
    }

    /// Times by blocker as times by cause and culprit, the largest first.
    pub fn shares(
        &self,
        times: impl Iterator<Item = (Blocker, u64)>,
        is_own: impl Fn(usize) -> bool,
    ) -> Vec<Share> {
        let mut blamed = BTreeMap::<Blame, BTreeMap<Option<&[u8]>, u64>>::new();
        for (blocker, ns) in times.filter(|&(_, ns)| ns > 0) {
            let names = blamed.entry(self.blame(blocker, &is_own)).or_default();
            let sum = names.entry(self.name(blocker)).or_default();
            *sum = sum.saturating_add(ns);
        }
        let share = |((cause, by), names): (Blame, BTreeMap<Option<&[u8]>, u64>)| {
            let ns = names.values().fold(0u64, |sum, &ns| sum.saturating_add(ns));
            let mut names: Vec<_> = names
                .into_iter()
                .filter(|&(_, part)| part as f64 >= MIN_NAMED_SHARE * ns as f64)
                .collect();
            names.sort_by_key(|&(_, part)| Reverse(part));
            let mut names: Vec<_> =
                names.into_iter().filter_map(|(name, _)| name.map(text)).take(MAX_NAMES).collect();
            names.sort();
            Share { cause, by: self.culprit(by), ns, names }
        };
        let mut shares: Vec<_> = blamed.into_iter().map(share).collect();
        shares.sort_by_key(|share| Reverse(share.ns));
        shares
    }
}

impl<V> Index<Blocker> for ByBlocker<V> {
    type Output = V;

    #[inline(always)]
    fn index(&self, blocker: Blocker) -> &V {
        match blocker {
            Blocker::Thread(entity) => &self.threads[entity as usize],
            Blocker::Interrupt(source) => &self.interrupts[source as usize],
            Blocker::Quota(quota) => &self.quotas[quota as usize],
            Blocker::Idle => &self.idle,
            Blocker::Unknown => &self.unknown,
        }
    }
}
