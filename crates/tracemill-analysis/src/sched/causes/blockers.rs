//! Who each entity is, as a victim and as a culprit.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tracemill_model::filter::Identity;

use super::cause::{Cause, Share};
use crate::sched::state::tracker::{Machine, ThreadId};
use crate::sched::stats::grouping::{identity, text};
use crate::sched::stats::table::Entity;

/// A thread is named beside its cgroup if it accounts for this much of the cgroup's share.
const NAMED_FROM: f64 = 0.1;
const MAX_NAMES: usize = 3;

/// What keeps a thread from its CPU at one moment, as an index: an entity, a source of
/// interrupts, a cgroup whose quota has run out, or the unknown.
pub(crate) type Blocker = usize;

/// A cause, and the index in [`BlockerTable::culprits`] of its culprit.
pub(crate) type Blame = (Cause, Option<u32>);

pub(crate) struct BlockerTable<'a> {
    pub machine: &'a Machine,
    /// By entity.
    pub who: Vec<Identity<'a>>,
    /// Whether cgroups tell threads apart. With cgroup v1 they may all seem to be in the root.
    pub has_cgroups: bool,
    pub idle: Option<usize>,
    pub culprits: Vec<String>,
    /// The culprit that each blocker stands for.
    by: Vec<u32>,
    first_quota: Blocker,
}

impl<'a> BlockerTable<'a> {
    pub fn new(machine: &'a Machine, entities: &[Entity]) -> Self {
        let who: Vec<_> = entities.iter().map(|entity| identity(machine, entity.key)).collect();
        let has_cgroups = who.iter().any(|who| who.cgroup.is_some_and(|path| path != "/"));
        let culprit = |who: &Identity<'a>| {
            let process = || who.pid.and_then(|pid| machine.process_name(pid)).or(who.name);
            who.cgroup
                .filter(|_| has_cgroups)
                .map(str::as_bytes)
                .or_else(process)
                .unwrap_or(b"(unknown)")
        };
        let interrupts = machine.tables.interrupts.iter().map(|name| name.as_bytes());
        let (mut culprits, mut indices) = (Vec::new(), FxHashMap::default());
        let index = |name| {
            *indices.entry(name).or_insert_with(|| {
                culprits.push(text(name));
                culprits.len() as u32 - 1
            })
        };
        // The unknown has a place, though no culprit.
        let by: Vec<_> =
            who.iter().map(culprit).chain(interrupts).chain([&b""[..]]).map(index).collect();
        let idle = entities.iter().position(|entity| entity.key.thread == ThreadId::IDLE);
        Self { machine, who, has_cgroups, idle, culprits, first_quota: by.len(), by }
    }

    /// Adds a cgroup whose quota runs out.
    pub fn add_quota(&mut self, path: &str) -> Blocker {
        self.by.push(self.culprits.len() as u32);
        self.culprits.push(path.into());
        self.by.len() - 1
    }

    pub fn blockers(&self) -> usize {
        self.by.len()
    }

    pub fn interrupt(&self, source: u32) -> Blocker {
        self.who.len() + source as usize
    }

    pub fn unknown(&self) -> Blocker {
        self.first_quota - 1
    }

    /// What `blocker` is to a subject. `is_own` says which entities are of that subject.
    pub fn blame(&self, blocker: Blocker, is_own: impl Fn(usize) -> bool) -> Blame {
        let by = Some(self.by[blocker]);
        match blocker {
            _ if blocker >= self.first_quota => (Cause::Throttled, by),
            _ if blocker == self.unknown() => (Cause::Unknown, None),
            _ if blocker >= self.who.len() => (Cause::Interrupt, by),
            _ if Some(blocker) == self.idle => (Cause::Idle, None),
            _ if is_own(blocker) => (Cause::Own, None),
            _ => (Cause::Neighbour, by),
        }
    }

    pub fn culprit(&self, by: Option<u32>) -> Option<String> {
        by.map(|by| self.culprits[by as usize].clone())
    }

    /// The name of `blocker`, if it is a thread that has one.
    pub fn name(&self, blocker: Blocker) -> Option<&'a [u8]> {
        self.who.get(blocker).filter(|_| Some(blocker) != self.idle)?.name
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
                .filter(|&(_, part)| part as f64 >= NAMED_FROM * ns as f64)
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
