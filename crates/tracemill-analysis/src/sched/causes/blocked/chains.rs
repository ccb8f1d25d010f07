//! Follows each moment of blocked time along the wakeups to its root.
//!
//! A sleeping thread points to the one that will wake it, so at any moment the threads form trees.
//! The thread at the root of a tree holds up all the others. Each thread has a count of the victims
//! behind it, so a change costs only the length of a chain, however many wait.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter::Peekable;

use rustc_hash::FxHashMap;
use tracemill_model::Result;
use tracemill_model::filter::Window;

use super::SleepStates;
use super::class::{BlockedOn, Class};
use super::roots::End;
use crate::sched::causes::classifier::{Blocker, Classifier, Sink};
use crate::sched::causes::context::AttributionContext;
use crate::sched::state::tracker::ThreadId;
use crate::sched::timeline::Sleep;
use crate::sched::timeline::replay::{Exit, Queued};
use crate::sched::timeline::sleeps::SleepsByStart;

/// A thread may time out on a lock this often before the one that wakes it is no longer blamed.
const MAX_TIMEOUTS: usize = 4096;
/// A stall keeps this many chains apart, each of up to this many threads.
const CHAINS_OF_A_STALL: (usize, usize) = (256, 8);

/// Whose blocked time it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Account {
    Subject(u32, BlockedOn),
    /// By its index among those that were asked about.
    Stall(u32),
}

/// The entities between a victim and the end of its chain, each with what it is blocked on.
pub(crate) type Path = Vec<(u32, Option<BlockedOn>)>;

#[derive(Default)]
pub(crate) struct Chains {
    /// Time by account, by the entity at the end, and by what that was doing. The rest is unknown.
    /// Here and in the samples, one entity stands for all that no report tells apart.
    pub ends: FxHashMap<(Account, u32, End), u64>,
    /// The same for each stall, by path too.
    pub stalls: Vec<FxHashMap<(Path, u32, End), u64>>,
    /// The profiler's samples of entities while they held a subject up: by subject, entity and stack.
    pub samples: FxHashMap<(u32, u32, u32), u64>,
}

/// A thread.
#[derive(Clone, Default)]
struct Node {
    entity: u32,
    /// Its own blocked time and that of those behind it, as a count of threads.
    counts: Vec<(Account, u32)>,
    own: [Option<Account>; 2],
    charged_ns: u64,
    /// While it sleeps: who will wake it, or else the end that it is; and what it is blocked on.
    next: Option<ThreadId>,
    asleep: Option<(Option<End>, Option<BlockedOn>)>,
    queued: Option<Queued>,
    is_running: bool,
    /// The CPU on whose list it is.
    listed: Option<u32>,
}

struct ChainSink<'a, 'b> {
    context: &'a AttributionContext<'a>,
    sleeps: &'a SleepStates,
    /// Each with its entity.
    stalls: &'a [(u32, Window)],
    stalls_of: FxHashMap<u32, Vec<u32>>,
    coming: Peekable<&'b mut dyn Iterator<Item = Sleep>>,
    /// When a sleep ends, or when only its wakeup begins.
    changes: BinaryHeap<Reverse<(u64, bool, ThreadId)>>,
    /// By thread, from 1, for those that are followed.
    indices: Vec<u32>,
    nodes: Vec<Node>,
    /// By CPU, the nodes that may be queued there while they hold someone up.
    queues: Vec<Vec<ThreadId>>,
    chains: Chains,
}

impl SleepStates {
    /// By thread, whether it can be in a chain from an entity that `is_victim`.
    pub fn involved(
        &self,
        context: &AttributionContext<'_>,
        is_victim: impl Fn(u32) -> bool,
    ) -> Result<Vec<bool>> {
        let mut is_involved = vec![false; context.blockers.machine.threads.len()];
        self.each(context.timeline, |sleep, site| {
            let (state, thread) =
                (site.state(sleep.is_marked), context.blockers.thread(sleep.entity as usize));
            is_involved[thread.index()] |= state.on().is_some() && is_victim(sleep.entity);
            if let Some(waker) =
                self.waker(&sleep).filter(|_| End::of(self, &sleep, site).is_none())
            {
                is_involved[waker.index()] = true;
            }
        })?;
        Ok(is_involved)
    }

    /// Follows the blocked time of all subjects, and that of `stalls` by itself too.
    pub fn follow(
        &self,
        context: &AttributionContext<'_>,
        is_involved: &[bool],
        stalls: &[(u32, Window)],
    ) -> Result<Chains> {
        let is_followed = |entity: usize| is_involved[context.blockers.thread(entity).index()];
        let (mut sorted, mut timeouts) =
            (SleepsByStart::default(), FxHashMap::<_, Vec<Sleep>>::default());
        // By thread: when its last idle sleep ended, and whose lock it first waited for after that.
        let mut latecomers = FxHashMap::<ThreadId, (u64, Option<ThreadId>)>::default();
        self.each(context.timeline, |sleep, site| {
            if !is_followed(sleep.entity as usize) || sleep.length_ns() == 0 {
                return;
            }
            // A timed wait for a lock is repeated, and whoever ends the last held up them all.
            let waker = self.waker(&sleep);
            if site.class == Class::Lock && waker.is_none() {
                let earlier = timeouts.entry(sleep.entity).or_default();
                if earlier.len() < MAX_TIMEOUTS {
                    return earlier.push(sleep);
                }
            }
            let (thread, holder) = (
                context.blockers.thread(sleep.entity as usize),
                waker.filter(|_| site.class == Class::Lock),
            );
            // A waker that was idle meanwhile did not hold the lock yet: the one that it got it from did.
            let before = holder.and_then(|holder| latecomers.get(&holder).copied());
            let mut first = None;
            let earlier = timeouts.remove(&sleep.entity).into_iter().flatten();
            for mut part in
                earlier.map(|it| Sleep { waker: holder, waking: None, ..it }).chain([sleep])
            {
                if let Some((came_ns, waker @ Some(_))) = before.filter(|it| it.0 > part.start_ns) {
                    let end_ns = came_ns.min(part.end_ns);
                    sorted.push(Sleep { end_ns, waker, waking: None, ..part });
                    (part.start_ns, first) = (end_ns, waker);
                }
                if part.length_ns() > 0 {
                    sorted.push(part);
                }
            }
            if matches!(End::of(self, &sleep, site), Some(End::Idle(_))) {
                latecomers.insert(thread, (sleep.end_ns, None));
            } else if let Some((_, own @ None)) = latecomers.get_mut(&thread) {
                *own = first.or(holder);
            }
        })?;
        timeouts.into_values().flatten().for_each(|sleep| sorted.push(sleep));

        let (mut stalls_of, mut count) = (FxHashMap::<_, Vec<_>>::default(), 0);
        (0..)
            .zip(stalls)
            .for_each(|(index, stall)| stalls_of.entry(stall.0).or_default().push(index));
        let number = |&is_involved: &bool| {
            count += u32::from(is_involved);
            count * u32::from(is_involved)
        };
        let indices = is_involved.iter().map(number).collect();
        sorted.read(|coming| {
            let mut sink = ChainSink {
                context,
                sleeps: self,
                stalls,
                stalls_of,
                coming: coming.peekable(),
                changes: BinaryHeap::new(),
                indices,
                nodes: vec![Node::default(); count as usize + 1],
                queues: vec![Vec::new(); context.timeline.queues()],
                chains: Chains {
                    stalls: vec![Default::default(); stalls.len()],
                    ..Chains::default()
                },
            };
            context.classify(is_followed, &mut sink)?;
            Ok(sink.chains)
        })
    }
}

impl ChainSink<'_, '_> {
    /// The threads that are not followed share one, which never holds anybody up.
    #[inline(always)]
    fn node(&mut self, thread: ThreadId) -> &mut Node {
        &mut self.nodes[self.indices[thread.index()] as usize]
    }

    /// `thread`, the one that it points to, and so on.
    fn chain(&self, thread: ThreadId) -> impl Iterator<Item = (ThreadId, &Node)> {
        let with_node =
            |thread: ThreadId| (thread, &self.nodes[self.indices[thread.index()] as usize]);
        std::iter::successors(Some(with_node(thread)), move |(_, node)| node.next.map(with_node))
    }

    /// Charges the time up to `now_ns`, in which nothing changed for `thread`, if it is a root.
    #[inline(always)]
    fn charge(&mut self, classifier: &Classifier<'_>, thread: ThreadId, now_ns: u64) {
        let node = self.node(thread);
        let ns = now_ns.saturating_sub(std::mem::replace(&mut node.charged_ns, now_ns));
        if ns > 0 && node.next.is_none() && !node.counts.is_empty() {
            self.add(classifier, thread, ns);
        }
    }

    fn add(&mut self, classifier: &Classifier<'_>, thread: ThreadId, ns: u64) {
        let node = &self.nodes[self.indices[thread.index()] as usize];
        let end = match (node.asleep, node.queued) {
            (Some((end, _)), _) => end,
            (_, Some(queued)) => {
                Some(End::Runnable(self.context.example(classifier.blocker(queued))))
            }
            _ => node.is_running.then_some(End::Running),
        };
        let Some(end) = end else { return };
        let example = self.example(node.entity);
        for &(account, count) in &node.counts {
            let Account::Stall(stall) = account else {
                let sum = self.chains.ends.entry((account, example, end)).or_default();
                *sum = sum.saturating_add(ns.saturating_mul(count.into()));
                continue;
            };
            let victim = self.context.blockers.thread(self.stalls[stall as usize].0 as usize);
            let between = self.chain(victim).skip(1).filter(|(_, node)| node.next.is_some());
            let mut path = Path::new();
            for (_, node) in between {
                let on = node.asleep.and_then(|(_, on)| on);
                // Those who wait for the same lock only pass it on.
                let before = path.last().map_or(self.on(victim), |&(_, on)| on);
                if (on, before) != (Some(BlockedOn::Lock), on) && path.len() < CHAINS_OF_A_STALL.1 {
                    path.push((node.entity, on));
                }
            }
            let (chains, key) = (&mut self.chains.stalls[stall as usize], (path, node.entity, end));
            if chains.len() < CHAINS_OF_A_STALL.0 || chains.contains_key(&key) {
                *chains.entry(key).or_default() += ns;
            }
        }
    }

    #[inline(always)]
    fn example(&self, entity: u32) -> u32 {
        self.context.example(Blocker::Thread(entity)).thread().unwrap_or(entity)
    }

    fn on(&self, thread: ThreadId) -> Option<BlockedOn> {
        self.nodes[self.indices[thread.index()] as usize].asleep?.1
    }

    /// Adds the counts of `thread` to those of all that it points to, or takes them away.
    fn carry(&mut self, classifier: &Classifier<'_>, thread: ThreadId, sign: i32, now_ns: u64) {
        let (counts, mut next) =
            (std::mem::take(&mut self.node(thread).counts), self.node(thread).next);
        while let Some(ahead) = next.filter(|_| !counts.is_empty()) {
            self.charge(classifier, ahead, now_ns);
            let node = self.node(ahead);
            counts.iter().for_each(|&(account, count)| node.count(account, sign * count as i32));
            next = node.next;
            self.list(ahead);
        }
        self.node(thread).counts = counts;
    }

    /// Has `thread` charged at each change of the CPU that it waits for, if it holds someone up.
    #[inline(always)]
    fn list(&mut self, thread: ThreadId) {
        let node = self.node(thread);
        if let Some(Queued { cpu, .. }) = node.queued.filter(|_| !node.counts.is_empty())
            && node.listed.replace(cpu) != Some(cpu)
        {
            self.queues[cpu as usize].push(thread);
        }
    }

    fn begin_sleep(&mut self, classifier: &Classifier<'_>, sleep: &Sleep, now_ns: u64) {
        let (thread, site) =
            (self.context.blockers.thread(sleep.entity as usize), self.sleeps.sites.of(sleep));
        self.end_sleep(classifier, thread, true, now_ns);
        let (on, end) = (site.state(sleep.is_marked).on(), End::of(self.sleeps, sleep, site));
        let is_open = |&waker: &ThreadId| {
            self.indices[waker.index()] != 0 && self.chain(waker).all(|(ahead, _)| ahead != thread)
        };
        let next = self.sleeps.waker(sleep).filter(|_| end.is_none()).filter(is_open);
        let subject = self.context.subjects[sleep.entity as usize].zip(on);
        let is_in = |&&stall: &&u32| {
            let span = self.stalls[stall as usize].1;
            on.is_some() && span.overlap(sleep.start_ns, sleep.end_ns) > 0
        };
        let stall = self.stalls_of.get(&sleep.entity).and_then(|stalls| stalls.iter().find(is_in));
        let own =
            [subject.map(|(of, on)| Account::Subject(of, on)), stall.map(|&it| Account::Stall(it))];
        let node = self.node(thread);
        (node.entity, node.asleep, node.next, node.own) =
            (sleep.entity, Some((end, on)), next, own);
        own.into_iter().flatten().for_each(|account| node.count(account, 1));
        self.carry(classifier, thread, 1, now_ns);
        // What a waker does once the wakeup is on its way is no cause.
        let waking = sleep.waking.filter(|it| next.is_some() && it.time_ns < sleep.end_ns);
        self.changes.extend(waking.map(|it| Reverse((it.time_ns, false, thread))));
        self.changes.push(Reverse((sleep.end_ns, true, thread)));
    }

    fn end_sleep(
        &mut self,
        classifier: &Classifier<'_>,
        thread: ThreadId,
        is_over: bool,
        now_ns: u64,
    ) {
        self.charge(classifier, thread, now_ns);
        self.carry(classifier, thread, -1, now_ns);
        let node = self.node(thread);
        node.next = None;
        if is_over {
            node.asleep = None;
            std::mem::take(&mut node.own).into_iter().flatten().for_each(|it| node.count(it, -1));
            self.list(thread);
        }
    }

    /// Charges the thread of `entity`, and gives its node to be changed.
    #[inline(always)]
    fn change(&mut self, classifier: &Classifier<'_>, entity: u32) -> &mut Node {
        let thread = self.context.blockers.thread(entity as usize);
        self.charge(classifier, thread, classifier.now_ns);
        let node = self.node(thread);
        node.entity = entity;
        node
    }
}

impl Node {
    fn count(&mut self, account: Account, change: i32) {
        let known = self.counts.iter().position(|&(of, _)| of == account);
        let index = known.unwrap_or_else(|| {
            self.counts.push((account, 0));
            self.counts.len() - 1
        });
        self.counts[index].1 = self.counts[index].1.wrapping_add_signed(change);
        if self.counts[index].1 == 0 {
            self.counts.swap_remove(index);
        }
    }
}

impl Sink for ChainSink<'_, '_> {
    #[inline(always)]
    fn elapse(&mut self, classifier: &Classifier<'_>, time_ns: u64) {
        loop {
            let change_ns = self.changes.peek().map_or(u64::MAX, |change| change.0.0);
            let is_next = |sleep: &Sleep| sleep.start_ns < change_ns && sleep.start_ns <= time_ns;
            if let Some(sleep) = self.coming.next_if(is_next) {
                self.begin_sleep(classifier, &sleep, sleep.start_ns.max(classifier.now_ns));
            } else if change_ns <= time_ns
                && let Some(Reverse((_, is_over, thread))) = self.changes.pop()
            {
                self.end_sleep(classifier, thread, is_over, change_ns.max(classifier.now_ns));
            } else {
                return;
            }
        }
    }

    #[inline(always)]
    fn switch(&mut self, classifier: &Classifier<'_>, cpu: u32, next: Blocker) {
        if !self.queues[cpu as usize].is_empty() {
            self.throttle(classifier, cpu);
        }
        if !matches!(next, Blocker::Interrupt(_)) {
            let before = classifier.cpus[cpu as usize].current.thread();
            for (entity, is_running) in [(before, false), (next.thread(), true)] {
                entity
                    .into_iter()
                    .for_each(|it| self.change(classifier, it).is_running = is_running);
            }
        }
    }

    fn throttle(&mut self, classifier: &Classifier<'_>, cpu: u32) {
        let mut queue = std::mem::take(&mut self.queues[cpu as usize]);
        queue.retain(|&thread| {
            self.charge(classifier, thread, classifier.now_ns);
            let node = self.node(thread);
            let is_here = node.queued.is_some_and(|it| it.cpu == cpu) && !node.counts.is_empty();
            node.listed = node.listed.filter(|&listed| is_here || listed != cpu);
            is_here
        });
        self.queues[cpu as usize] = queue;
    }

    #[inline(always)]
    fn enqueue(&mut self, classifier: &Classifier<'_>, queued: Queued) {
        self.change(classifier, queued.entity).queued = Some(queued);
        self.list(self.context.blockers.thread(queued.entity as usize));
    }

    #[inline(always)]
    fn dequeue(&mut self, classifier: &Classifier<'_>, queued: Queued, _: Exit, _: u64) {
        self.change(classifier, queued.entity).queued = None;
    }

    fn sampled(&mut self, classifier: &Classifier<'_>, cpu: u32, stack: u32) {
        let Some(entity) = classifier.cpus[cpu as usize].on_cpu.thread() else { return };
        let (thread, entity) =
            (self.context.blockers.thread(entity as usize), self.example(entity));
        for &(account, count) in &self.nodes[self.indices[thread.index()] as usize].counts {
            if let Account::Subject(subject, _) = account {
                *self.chains.samples.entry((subject, entity, stack)).or_default() +=
                    u64::from(count);
            }
        }
    }
}
