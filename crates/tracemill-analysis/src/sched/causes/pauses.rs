//! Gives each moment of each pause to work, or to what kept the workers from it.

use std::collections::BTreeMap;

use tracemill_model::Result;

use super::classifier::{Blocker, Classifier, CpuState, Sink};
use super::context::AttributionContext;
use crate::sched::timeline::replay::{Exit, Queued};

/// One pause's wall time.
#[derive(Clone, Default)]
pub struct Split {
    pub running_ns: u64,
    pub blocked_ns: u64,
    pub lost_ns: BTreeMap<Blocker, u64>,
}

#[derive(Default)]
pub struct Splits {
    pub pauses: Vec<Split>,
    /// The workers' waits during pauses, summed over threads.
    pub waits_ns: BTreeMap<Blocker, u64>,
    /// Pause time in which a worker waited behind a thread while some CPU was idle.
    pub idle_elsewhere_ns: u64,
}

struct PauseSink<'a> {
    context: &'a AttributionContext<'a>,
    may_be_throttling: &'a dyn Fn(Blocker) -> bool,
    /// Those that are still to end.
    pauses: &'a [(u64, u64)],
    waiters: Vec<Queued>,
    splits: Splits,
}

impl AttributionContext<'_> {
    /// Splits `pauses`, which are starts and ends, in order and apart. The subjects are the workers.
    pub fn by_pause(
        &self,
        pauses: &[(u64, u64)],
        may_be_throttling: &dyn Fn(Blocker) -> bool,
    ) -> Result<Splits> {
        let splits = Splits { pauses: vec![Split::default(); pauses.len()], ..Splits::default() };
        let mut sink =
            PauseSink { context: self, may_be_throttling, pauses, waiters: vec![], splits };
        self.classify(|entity| self.subjects[entity].is_some(), &mut sink)?;
        Ok(sink.splits)
    }
}

impl Sink for PauseSink<'_> {
    #[inline]
    fn elapse(&mut self, classifier: &Classifier<'_>, time_ns: u64) {
        while let Some(&(start_ns, end_ns)) = self.pauses.first().filter(|pause| pause.0 < time_ns)
        {
            if let ns @ 1.. = end_ns.min(time_ns).saturating_sub(start_ns.max(classifier.now_ns)) {
                self.charge(classifier, ns);
            }
            if end_ns > time_ns {
                break;
            }
            self.pauses = &self.pauses[1..];
        }
    }

    fn enqueue(&mut self, _: &Classifier<'_>, queued: Queued) {
        self.waiters.push(queued);
    }

    fn dequeue(&mut self, _: &Classifier<'_>, queued: Queued, _: Exit, _: u64) {
        self.waiters.retain(|waiter| waiter.entity != queued.entity);
    }
}

impl PauseSink<'_> {
    /// Charges `ns` of the present pause, during which nothing changed.
    fn charge(&mut self, classifier: &Classifier<'_>, ns: u64) {
        let Self { context, waiters, splits, .. } = self;
        let is_thread = |blocker: Blocker| blocker.thread().is_some();
        let blocker = |waiter: &Queued| classifier.blocker(*waiter);
        for waiter in &*waiters {
            let sum = splits.waits_ns.entry(blocker(waiter)).or_default();
            *sum = sum.saturating_add(ns);
        }
        let is_contention = |blocker| is_thread(blocker) && !(self.may_be_throttling)(blocker);
        if classifier.idle_cpus > 0 && waiters.iter().map(blocker).any(is_contention) {
            splits.idle_elsewhere_ns += ns;
        }

        let index = splits.pauses.len() - self.pauses.len();
        let split = &mut splits.pauses[index];
        let has_worker = |cpu: &&CpuState| {
            cpu.current.thread().is_some_and(|entity| context.subjects[entity as usize].is_some())
        };
        let on_cpus = || classifier.cpus.iter().filter(has_worker).map(|cpu| cpu.on_cpu);
        if on_cpus().any(is_thread) {
            return split.running_ns += ns;
        }
        // A worker may be running on a CPU that the trace has lost sight of.
        let mut cpus = classifier.cpus.iter().zip(&context.blockers.machine.cpus);
        let hidden =
            cpus.any(|(cpu, seen)| cpu.on_cpu == Blocker::Unknown && seen.latest_ns.is_some());
        let longest = waiters.iter().min_by_key(|waiter| waiter.start_ns).map(blocker);
        match hidden.then_some(Blocker::Unknown).or(on_cpus().next()).or(longest) {
            None => split.blocked_ns += ns,
            Some(blocker) => *split.lost_ns.entry(blocker).or_default() += ns,
        }
    }
}
