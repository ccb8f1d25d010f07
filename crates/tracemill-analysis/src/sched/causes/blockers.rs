//! Who each entity is, as a victim and as a culprit.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Index;

use rustc_hash::FxHashMap;
use tracemill_model::TraceInfo;
use tracemill_model::filter::{Identity, ancestors};

use super::cause::{Cause, Share};
use super::classifier::Blocker;
use super::thread_kind::ThreadKind;
use crate::sched::state::tracker::{Machine, ThreadId};
use crate::sched::stats::grouping::{identity, text};
use crate::sched::stats::table::Entity;
use crate::sched::timeline::builder::TimelineBuilder;

/// A thread is named beside its cgroup if it accounts for this much of the cgroup's share.
const MIN_NAMED_SHARE: f64 = 0.1;
const MAX_NAMES: usize = 3;

/// A cause, and the index in [`BlockerTable::culprits`] of its culprit.
pub(crate) type Blame = (Cause, Option<u32>);

/// What stands for a thread that the trace does not name.
pub(crate) fn unnamed(tid: Option<u32>) -> String {
    tid.map_or("(unknown)".into(), |tid| format!("thread {tid}"))
}

/// A name without the number that tells the workers of one pool apart.
pub(crate) fn stem(name: &[u8]) -> &str {
    let name = name.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || "-_:#. ".contains(c));
    if stem.is_empty() { name } else { stem }
}

/// A value for each blocker.
pub(crate) struct ByBlocker<V> {
    threads: Vec<V>,
    interrupts: Vec<V>,
    quotas: Vec<V>,
    /// Only for the few entities that have run at such a priority.
    realtime: FxHashMap<u32, V>,
    rt_limit: V,
    idle: V,
    unknown: V,
}

pub(crate) struct BlockerTable<'a> {
    pub machine: &'a Machine,
    /// That of the first trace with switches.
    pub info: &'a TraceInfo,
    entities: &'a [Entity],
    /// Whether cgroups tell threads apart. With cgroup v1 they may all seem to be in the root.
    pub has_cgroups: bool,
    pub culprits: Vec<String>,
    /// The index of the culprit that each stands for. Idle and unknown time have none.
    by: ByBlocker<u32>,
}

impl<'a> BlockerTable<'a> {
    pub fn new(
        machine: &'a Machine,
        builder: &'a TimelineBuilder<'_>,
        info: &'a TraceInfo,
    ) -> Self {
        let entities = &builder.stats.entities[..];
        let all = || entities.iter().map(|entity| identity(machine, entity.key));
        let has_cgroups = all().any(|who| who.cgroup.is_some_and(|path| path != "/"));
        let (mut culprits, mut indices) = (Vec::new(), FxHashMap::default());
        let mut index = |name: Result<&'a [u8], Option<u32>>| {
            *indices.entry(name).or_insert_with(|| {
                culprits.push(name.map_or_else(unnamed, text));
                culprits.len() as u32 - 1
            })
        };
        let culprit = |who: Identity<'a>| {
            let process = || who.pid.and_then(|pid| machine.process_name(pid)).or(who.name);
            let cgroup = who.cgroup.filter(|_| has_cgroups).map(str::as_bytes);
            index(cgroup.or_else(process).ok_or(who.tid))
        };
        let threads: Vec<_> = all().map(culprit).collect();
        let realtime = builder.timeline.realtime.iter();
        let realtime = realtime.map(|&entity| (entity, threads[entity as usize])).collect();
        let interrupts =
            machine.tables.interrupts.iter().map(|name| index(Ok(name.as_bytes()))).collect();
        let (quotas, rt_limit, idle, unknown) = Default::default();
        let by = ByBlocker { threads, interrupts, quotas, realtime, rt_limit, idle, unknown };
        Self { machine, info, entities, has_cgroups, culprits, by }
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

    pub fn thread(&self, entity: usize) -> ThreadId {
        self.entities[entity].key.thread
    }

    pub fn is_idle(&self, entity: usize) -> bool {
        self.thread(entity) == ThreadId::IDLE
    }

    pub fn kind(&self, entity: usize) -> ThreadKind {
        ThreadKind::of(self.machine, self.info, self.thread(entity), self.who(entity))
    }

    /// The name of an entity's process, or else its own.
    pub fn process_name(&self, entity: usize) -> Option<&'a [u8]> {
        let who = self.who(entity);
        who.pid.and_then(|pid| self.machine.process_name(pid)).or(who.name)
    }

    /// The [`stem`] of that name.
    pub fn program(&self, entity: usize) -> Option<&'a str> {
        Some(stem(self.process_name(entity)?))
    }

    /// What may have a quota over an entity, the outermost first: its cgroups but the root, or in a
    /// trace that has none, its program.
    pub fn quota_scopes(
        &self,
        entity: usize,
    ) -> impl DoubleEndedIterator<Item = &'a str> + use<'a> {
        let cgroup = self.who(entity).cgroup.filter(|_| self.has_cgroups);
        let is_program =
            !self.has_cgroups && !self.is_idle(entity) && self.kind(entity) != ThreadKind::Kernel;
        let cgroups = cgroup.into_iter().flat_map(ancestors).filter(|&path| path != "/");
        cgroups.chain(is_program.then(|| self.program(entity)).flatten())
    }

    /// The CPU time of the cgroup `path` and those below it.
    pub fn run_ns_within(&self, path: &str) -> u64 {
        let members = (0..self.len()).filter(|&one| self.quota_scopes(one).any(|it| it == path));
        members.fold(0, |sum, one| sum.saturating_add(self.entities[one].totals.run_ns))
    }

    /// A number that is the same for the threads of one culprit.
    #[inline(always)]
    pub fn culprit_of(&self, entity: u32) -> u32 {
        self.by.threads[entity as usize]
    }

    /// Adds the next quota, which is of the cgroup `path`.
    pub fn add_quota(&mut self, path: &str) {
        self.by.add_quota(self.culprits.len() as u32);
        self.culprits.push(path.into());
    }

    pub fn map<V>(&self, mut value: impl FnMut(Blocker) -> V) -> ByBlocker<V> {
        let mut each = |of: &[u32], blocker: fn(u32) -> Blocker| {
            (0..of.len() as u32).map(blocker).map(&mut value).collect()
        };
        let realtime = self.by.realtime.keys();
        ByBlocker {
            threads: each(&self.by.threads, Blocker::Thread),
            interrupts: each(&self.by.interrupts, Blocker::Interrupt),
            quotas: each(&self.by.quotas, Blocker::Quota),
            realtime: realtime.map(|&one| (one, value(Blocker::Realtime(one)))).collect(),
            rt_limit: value(Blocker::RtLimit),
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
        self.who(blocker.thread()? as usize).name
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

impl<V> ByBlocker<V> {
    /// Adds the value of the next quota.
    pub fn add_quota(&mut self, value: V) {
        self.quotas.push(value);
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
            Blocker::Realtime(entity) => &self.realtime[&entity],
            Blocker::RtLimit => &self.rt_limit,
            Blocker::Idle => &self.idle,
            Blocker::Unknown => &self.unknown,
        }
    }
}
