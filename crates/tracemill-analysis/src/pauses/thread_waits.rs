//! Every wait of one thread. Only its waits are kept, so unless it is given by its tid, a first
//! pass must find it.

use std::sync::Arc;

use tracemill_model::filter::{Selection, Window};
use tracemill_model::{Error, Result, Trace};

use super::Pause;
use crate::sched::state::coverage::Coverage;
use crate::sched::state::driver::Driver;
use crate::sched::state::tracker::{Machine, Observer, Run, ThreadId, Wait, WaitKind};
use crate::sched::stats::grouping;
use crate::sched::stats::grouping::Group;
use crate::sched::stats::table::ThreadStats;
use crate::slot;

pub(crate) struct ThreadWaits {
    pub thread: Group,
    /// How many more threads the subject has.
    pub others: u64,
    /// The chosen times at which it was alive.
    pub span: Window,
    pub waits: Vec<Pause>,
    pub discarded: u64,
    pub coverage: Coverage,
}

/// One thread's waits, those that the trace cuts off included.
#[derive(Clone, Copy, Default)]
struct Tally {
    waits: usize,
    waited_ns: u64,
    discarded: u64,
}

struct Collector<'a> {
    /// It only notes who ran or waited, and in which cgroup.
    stats: ThreadStats<'a>,
    /// By thread.
    tallies: Vec<Tally>,
    /// Whose waits to keep. If that is not known yet, those of the subject's tids are.
    thread: Option<ThreadId>,
    /// Each with its end.
    waits: Vec<(Wait, u64)>,
}

impl ThreadWaits {
    /// The waits of that thread of the subject which waited most.
    pub fn of(trace: &mut Trace, selection: &Selection) -> Result<Self> {
        let mut collect = |thread| {
            Driver::run(trace, selection, |window| {
                let (stats, tallies, waits) = (ThreadStats::new(selection, window), vec![], vec![]);
                Collector { stats, tallies, thread, waits }
            })
        };
        let (Collector { stats, mut tallies, mut waits, .. }, machine, coverage) = collect(None)?;
        if let Some(reason) = coverage.absent.waits() {
            return Err(Error::Unanswerable(format!("the trace does not show waits: {reason}")));
        }
        tallies.resize(machine.threads.len(), Tally::default());
        let chosen = grouping::choose(&machine, &stats.entities, &selection.subject, &coverage)?;
        let threads = chosen.iter().map(|&entity| stats.entities[entity].key.thread);
        let thread =
            threads.max_by_key(|&id| (tallies[id.index()].waited_ns, id)).ok_or_else(|| {
                Error::Unanswerable("no chosen thread waited for a CPU at the chosen times".into())
            })?;
        waits.retain(|(wait, _)| wait.thread == thread);
        if waits.len() < tallies[thread.index()].waits {
            waits = collect(Some(thread))?.0.waits;
        }

        let [wakeup, preemption, cut] =
            ["wait after a wakeup", "wait after a preemption", "wait from before the trace"]
                .map(Arc::<str>::from);
        let pause = |(wait, end_ns): (Wait, u64)| {
            let name = match wait.kind {
                Some(WaitKind::Wakeup) => &wakeup,
                Some(WaitKind::Preemption) => &preemption,
                None => &cut,
            };
            Pause::new(wait.start_ns, end_ns.saturating_sub(wait.start_ns), name.clone())
        };
        let from_ns = machine[thread].born_ns.unwrap_or(0).clamp(coverage.from_ns, coverage.to_ns);
        let to_ns = machine[thread].ended_ns().unwrap_or(u64::MAX).clamp(from_ns, coverage.to_ns);
        Ok(Self {
            thread: Group::of_thread(machine.identity(thread)),
            others: grouping::count_threads(&stats.entities, &chosen) - 1,
            span: Window { from_ns, to_ns },
            waits: waits.into_iter().map(pause).collect(),
            discarded: tallies[thread.index()].discarded,
            coverage,
        })
    }
}

impl Observer for Collector<'_> {
    #[inline(always)]
    fn ran(&mut self, machine: &Machine, run: Run) {
        self.stats.chosen(machine, run.thread, run.cpu);
    }

    #[inline(always)]
    fn waited(&mut self, machine: &Machine, wait: Wait) {
        let thread = &machine[wait.thread];
        self.stats.chosen(machine, wait.thread, thread.cpu);
        let tally = slot(&mut self.tallies, wait.thread.index());
        tally.waits += 1;
        tally.waited_ns += self.stats.window.overlap(wait.start_ns, machine.now_ns);
        let is_named = || self.stats.selection.subject.tids.contains(&thread.tid);
        if self.thread.map_or_else(is_named, |thread| thread == wait.thread) {
            self.waits.push((wait, machine.now_ns));
        }
    }

    fn discarded(&mut self, _: &Machine, thread: ThreadId, _: bool) {
        slot(&mut self.tallies, thread.index()).discarded += 1;
    }
}
