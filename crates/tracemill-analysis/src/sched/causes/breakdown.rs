//! Adds up the waits of each subject by what blocked them.
//!
//! A CPU does not keep its waiting threads, only how many there are for each breakdown. Whenever
//! anything about it changes, the time since the last change is charged that many times over. So
//! the cost of an event does not depend on the length of a queue.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use tracemill_model::Result;

use super::blockers::Blame;
use super::cause::Cause;
use super::classifier::{Blocker, Class, Classifier, Sink};
use super::context::{AttributionContext, Kind};
use crate::histogram::Histogram;
use crate::sched::timeline::Current;
use crate::sched::timeline::replay::{Exit, Queued};

/// Into how many stretches the trace is cut, to see when waiting changed.
const BINS: u64 = 200;
/// Each stretch keeps only its largest causes apart.
const CAUSES_IN_A_BIN: usize = 24;
const STALLS: usize = 5;

/// What some waits add up to.
#[derive(Clone, Default)]
pub(crate) struct WaitBreakdown {
    /// By kind.
    pub caused_ns: Vec<u64>,
    /// By kind, but with no regard to quotas.
    pub held_ns: Vec<u64>,
    pub idle_elsewhere_ns: u64,
    /// By the queue on which it was spent.
    pub queued_ns: Vec<u64>,
    pub bins: Vec<Bin>,
    /// The lengths of the whole waits that end at the chosen times.
    pub lengths: Histogram,
    /// The longest waits, the longest first.
    pub stalls: Vec<LongWait>,
    /// Whether any of `stalls` may still lack the end of its run.
    awaits_run_end: bool,
    /// The present bin's part of `caused_ns`, the kinds that have one, and its run time.
    fresh_ns: Vec<u64>,
    fresh: Vec<Kind>,
    run_ns: u64,
}

/// One stretch of the trace.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bin {
    pub start_ns: u64,
    pub end_ns: u64,
    pub run_ns: u64,
    pub wait_ns: u64,
    /// The largest.
    pub causes: Vec<(Blame, u64)>,
    /// All of `wait_ns`.
    pub by_cause: [u64; Cause::ALL.len()],
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LongWait {
    pub entity: u32,
    pub cpu: u32,
    pub start_ns: u64,
    pub exit: Exit,
    /// The part of it that is in the window.
    pub length_ns: u64,
    /// When the run that followed it ended.
    pub run_end_ns: Option<u64>,
}

/// The threads of one breakdown and one class that are queued on one CPU.
#[derive(Clone, Copy)]
struct Waiters {
    breakdown: usize,
    class: Class,
    count: u64,
}

#[derive(Clone, Default)]
struct RunQueue {
    /// The breakdown that gets the run time of the CPU's current thread.
    owner: Option<u32>,
    charged_ns: u64,
    /// [`Classifier::any_idle_ns`] at that time.
    any_idle_ns: u64,
    waiters: Vec<Waiters>,
}

struct BreakdownSink<'a, F> {
    context: &'a AttributionContext<'a>,
    /// The breakdown, if any, that gets a wait; and by entity, that which gets runs.
    breakdown_of: F,
    owners: &'a [Option<u32>],
    breakdowns: Vec<WaitBreakdown>,
    queues: Vec<RunQueue>,
    bins: u64,
    bin_end_ns: u64,
}

impl AttributionContext<'_> {
    /// A breakdown for each subject, of which there are `count`.
    pub fn by_subject(&self, count: usize) -> Result<Vec<WaitBreakdown>> {
        let subject = |entity: usize| self.subjects[entity].map(|subject| subject as usize);
        let of_wait = |wait: Queued| subject(wait.entity as usize);
        self.break_down(count, &self.subjects, |entity| subject(entity).is_some(), of_wait)
    }

    /// A breakdown for each of `waits`. It has no run times.
    pub fn by_wait(&self, waits: &[&LongWait]) -> Result<Vec<WaitBreakdown>> {
        let keys = waits.iter().map(|wait| (wait.entity, wait.start_ns));
        let places: FxHashMap<_, _> = keys.clone().zip(0..).collect();
        let entities: FxHashSet<_> = keys.map(|(entity, _)| entity as usize).collect();
        let place = |wait: Queued| places.get(&(wait.entity, wait.start_ns)).copied();
        self.break_down(waits.len(), &[], |entity| entities.contains(&entity), place)
    }

    fn break_down(
        &self,
        count: usize,
        owners: &[Option<u32>],
        is_followed: impl Fn(usize) -> bool,
        breakdown_of: impl Fn(Queued) -> Option<usize>,
    ) -> Result<Vec<WaitBreakdown>> {
        let [caused_ns, held_ns, fresh_ns] = [(); 3].map(|()| vec![0; self.examples.len()]);
        let queued_ns = vec![0; self.timeline.queues()];
        let empty =
            WaitBreakdown { caused_ns, held_ns, fresh_ns, queued_ns, ..WaitBreakdown::default() };
        let queue = RunQueue { charged_ns: self.window.from_ns, ..RunQueue::default() };
        let mut sink = BreakdownSink {
            context: self,
            breakdown_of,
            owners,
            breakdowns: vec![empty; count],
            queues: vec![queue; self.timeline.queues()],
            bins: 0,
            bin_end_ns: self.bin_end(0),
        };
        let classifier = self.classify(is_followed, &mut sink)?;
        sink.end_bin(&classifier, classifier.now_ns);
        Ok(sink.breakdowns)
    }

    fn bin_end(&self, bin: u64) -> u64 {
        let length = u128::from(self.window.to_ns - self.window.from_ns);
        match bin + 1 {
            BINS.. => u64::MAX,
            ended => self.window.from_ns + (length * u128::from(ended) / u128::from(BINS)) as u64,
        }
    }
}

impl<F: Fn(Queued) -> Option<usize>> Sink for BreakdownSink<'_, F> {
    #[inline(always)]
    fn elapse(&mut self, classifier: &Classifier<'_>, time_ns: u64) {
        while self.bin_end_ns <= time_ns && self.bins + 1 < BINS {
            self.end_bin(classifier, self.bin_end_ns);
        }
    }

    #[inline(always)]
    fn switch(&mut self, classifier: &Classifier<'_>, cpu: u32, next: Blocker) {
        self.charge(classifier, cpu, classifier.now_ns);
        let owner = match next {
            Blocker::Interrupt(_) => return,
            Blocker::Thread(entity) => self.owners.get(entity as usize).copied().flatten(),
            _ => None,
        };
        if let Some(before) = std::mem::replace(&mut self.queues[cpu as usize].owner, owner)
            && let Current::Thread(entity) = classifier.cpus[cpu as usize].current
            && next != Blocker::Thread(entity)
        {
            self.breakdowns[before as usize].end_run(entity, classifier.now_ns);
        }
    }

    fn throttle(&mut self, classifier: &Classifier<'_>, cpu: u32) {
        self.charge(classifier, cpu, classifier.now_ns);
    }

    #[inline(always)]
    fn enqueue(&mut self, classifier: &Classifier<'_>, queued: Queued) {
        self.count(classifier, queued, 1);
    }

    #[inline(always)]
    fn dequeue(&mut self, classifier: &Classifier<'_>, queued: Queued, exit: Exit, time_ns: u64) {
        let (Queued { entity, cpu, start_ns, kind, .. }, window) = (queued, self.context.window);
        let Some(breakdown) = self.count(classifier, queued, -1) else { return };
        if exit == Exit::Ran && kind.is_some() && time_ns >= window.from_ns {
            breakdown.lengths.add(time_ns - start_ns);
        }
        if exit != Exit::Migrated {
            let length_ns = window.overlap(start_ns, time_ns);
            breakdown.consider(LongWait {
                entity,
                cpu,
                start_ns,
                exit,
                length_ns,
                run_end_ns: None,
            });
        }
    }
}

impl<F: Fn(Queued) -> Option<usize>> BreakdownSink<'_, F> {
    #[cold]
    fn end_bin(&mut self, classifier: &Classifier<'_>, time_ns: u64) {
        (0..self.queues.len() as u32).for_each(|cpu| self.charge(classifier, cpu, time_ns));
        let AttributionContext { blockers, subjects, window, examples, .. } = self.context;
        for (index, breakdown) in self.breakdowns.iter_mut().enumerate() {
            let mut causes = FxHashMap::<Blame, u64>::default();
            let is_own = |entity: usize| subjects[entity] == Some(index as u32);
            for kind in breakdown.fresh.drain(..) {
                let ns = std::mem::take(&mut breakdown.fresh_ns[kind]);
                breakdown.caused_ns[kind] = breakdown.caused_ns[kind].saturating_add(ns);
                let sum = causes.entry(blockers.blame(examples[kind], is_own)).or_default();
                *sum = sum.saturating_add(ns);
            }
            let mut causes: Vec<_> = causes.into_iter().collect();
            let wait_ns = causes.iter().fold(0u64, |sum, &(_, ns)| sum.saturating_add(ns));
            let mut by_cause = [0u64; Cause::ALL.len()];
            for &((cause, _), ns) in &causes {
                by_cause[cause as usize] = by_cause[cause as usize].saturating_add(ns);
            }
            causes.sort_unstable_by_key(|&(blame, ns)| (Reverse(ns), blame));
            let causes = causes[..causes.len().min(CAUSES_IN_A_BIN)].to_vec();
            let start_ns = breakdown.bins.last().map_or(window.from_ns, |bin| bin.end_ns);
            breakdown.bins.push(Bin {
                start_ns,
                end_ns: time_ns,
                run_ns: std::mem::take(&mut breakdown.run_ns),
                wait_ns,
                causes,
                by_cause,
            });
        }
        self.bins += 1;
        self.bin_end_ns = self.context.bin_end(self.bins);
    }

    /// Charges the time since `cpu` was last charged, in which nothing has changed there.
    #[inline(always)]
    fn charge(&mut self, classifier: &Classifier<'_>, cpu: u32, time_ns: u64) {
        let queue = &mut self.queues[cpu as usize];
        let elapsed_ns = time_ns - std::mem::replace(&mut queue.charged_ns, time_ns);
        if elapsed_ns == 0 {
            return;
        }
        let any_idle_ns = classifier.any_idle_ns(time_ns);
        let idle_ns = any_idle_ns - std::mem::replace(&mut queue.any_idle_ns, any_idle_ns);
        if let Some(owner) = queue.owner {
            let run_ns = &mut self.breakdowns[owner as usize].run_ns;
            *run_ns = run_ns.saturating_add(elapsed_ns);
        }
        for &Waiters { breakdown, class, count } in &queue.waiters {
            let (breakdown, ns) =
                (&mut self.breakdowns[breakdown], elapsed_ns.saturating_mul(count));
            let (on_cpu, limit) =
                (classifier.cpus[cpu as usize].ahead_of(class.prio), classifier.limit(cpu, class));
            let held = self.context.kind(on_cpu);
            let caused = limit.map_or(held, |limit| self.context.kind(limit));
            breakdown.queued_ns[cpu as usize] =
                breakdown.queued_ns[cpu as usize].saturating_add(ns);
            if breakdown.fresh_ns[caused] == 0 {
                breakdown.fresh.push(caused);
            }
            breakdown.fresh_ns[caused] = breakdown.fresh_ns[caused].saturating_add(ns);
            breakdown.held_ns[held] = breakdown.held_ns[held].saturating_add(ns);
            let behind_threads = count * u64::from(on_cpu.thread().is_some() & limit.is_none());
            breakdown.idle_elsewhere_ns =
                breakdown.idle_elsewhere_ns.saturating_add(idle_ns.saturating_mul(behind_threads));
        }
    }

    /// Changes the count that a wait belongs in, and returns its breakdown if it has one.
    #[inline(always)]
    fn count(
        &mut self,
        classifier: &Classifier<'_>,
        queued: Queued,
        change: i64,
    ) -> Option<&mut WaitBreakdown> {
        let (breakdown, class) = ((self.breakdown_of)(queued)?, classifier.class(queued));
        self.charge(classifier, queued.cpu, classifier.now_ns);
        let waiters = &mut self.queues[queued.cpu as usize].waiters;
        let known = waiters.iter().position(|of| (of.breakdown, of.class) == (breakdown, class));
        let index = known.unwrap_or_else(|| {
            waiters.push(Waiters { breakdown, class, count: 0 });
            waiters.len() - 1
        });
        waiters[index].count = waiters[index].count.wrapping_add_signed(change);
        if waiters[index].count == 0 {
            waiters.swap_remove(index);
        }
        Some(&mut self.breakdowns[breakdown])
    }
}

impl WaitBreakdown {
    #[inline(always)]
    fn end_run(&mut self, entity: u32, time_ns: u64) {
        if self.awaits_run_end {
            for stall in self.stalls.iter_mut().filter(|stall| stall.entity == entity) {
                stall.run_end_ns.get_or_insert(time_ns);
            }
            self.awaits_run_end = self.stalls.iter().any(|stall| stall.run_end_ns.is_none());
        }
    }

    #[inline(always)]
    fn consider(&mut self, wait: LongWait) {
        if wait.length_ns > self.stalls.get(STALLS - 1).map_or(0, |shortest| shortest.length_ns) {
            self.stalls.insert(
                self.stalls.partition_point(|longer| longer.length_ns >= wait.length_ns),
                wait,
            );
            self.stalls.truncate(STALLS);
            self.awaits_run_end = true;
        }
    }
}
