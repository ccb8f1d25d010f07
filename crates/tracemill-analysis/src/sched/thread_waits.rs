//! Every wait of one thread. A first pass finds the thread, so that only its waits are kept.

use std::sync::Arc;

use tracemill_model::filter::{Selection, Window};
use tracemill_model::{Error, Result, Trace};

use super::ledger::Ledger;
use super::tracker::{Machine, Observer, State, ThreadId, Wait};
use super::{Coverage, Group, Pass, WaitKind, grouping};
use crate::pauses::Pause;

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

/// The time that each thread waited, waits that the trace cuts off included.
struct Ranking<'a> {
    ledger: Ledger<'a>,
    waited_ns: Vec<u64>,
}

struct Collector {
    thread: ThreadId,
    waits: Vec<Pause>,
    discarded: u64,
    names: [Arc<str>; 3],
}

impl ThreadWaits {
    /// The waits of that thread of the subject which waited most.
    pub fn of(trace: &mut Trace, selection: &Selection) -> Result<Self> {
        let ranking = |window| Ranking {
            ledger: Ledger::new(selection, window, false, None),
            waited_ns: Vec::new(),
        };
        let (Ranking { ledger, waited_ns }, machine, coverage) =
            Pass::run(trace, selection, ranking)?;
        if let Some(reason) = coverage.absent.waits() {
            return Err(Error::Unanswerable(format!("the trace does not show waits: {reason}")));
        }
        let chosen = grouping::choose(&machine, &ledger.accounts, &selection.subject)?;
        let mut threads: Vec<_> = ledger
            .accounts
            .iter()
            .zip(chosen)
            .filter(|(_, is)| *is)
            .map(|(account, _)| account.holder.thread)
            .collect();
        threads.sort_unstable();
        threads.dedup();
        let Some(&thread) = threads.iter().max_by_key(|thread| waited_ns.get(thread.index()))
        else {
            return Err(Error::Unanswerable(
                "no chosen thread waited for a CPU at the chosen times".into(),
            ));
        };

        let names =
            ["wait after a wakeup", "wait after a preemption", "wait from before the trace"]
                .map(Arc::from);
        let collector = |_| Collector { thread, waits: Vec::new(), discarded: 0, names };
        let (Collector { waits, discarded, .. }, ..) = Pass::run(trace, selection, collector)?;
        let from_ns = machine[thread].born_ns.unwrap_or(0).clamp(coverage.from_ns, coverage.to_ns);
        let to_ns =
            if machine[thread].state == State::Dead { machine[thread].since_ns } else { u64::MAX };
        Ok(Self {
            thread: Group::of_thread(machine.identity(thread)),
            others: threads.len() as u64 - 1,
            span: Window { from_ns, to_ns: to_ns.clamp(from_ns, coverage.to_ns) },
            waits,
            discarded,
            coverage,
        })
    }
}

impl Observer for Ranking<'_> {
    fn ran(&mut self, machine: &Machine, run: super::tracker::Run) {
        self.ledger.ran(machine, run);
    }

    fn waited(&mut self, machine: &Machine, wait: Wait) {
        self.ledger.waited(machine, wait);
        self.waited_ns.resize(machine.threads.len(), 0);
        self.waited_ns[wait.thread.index()] +=
            self.ledger.window.overlap(wait.start_ns, machine.now_ns);
    }
}

impl Observer for Collector {
    fn waited(&mut self, machine: &Machine, wait: Wait) {
        if wait.thread == self.thread {
            let name = match wait.kind {
                Some(WaitKind::Wakeup) => &self.names[0],
                Some(WaitKind::Preemption) => &self.names[1],
                None => &self.names[2],
            };
            self.waits.push(Pause::new(
                wait.start_ns,
                machine.now_ns.saturating_sub(wait.start_ns),
                name.clone(),
            ));
        }
    }

    fn discarded(&mut self, _: &Machine, thread: ThreadId, _: bool) {
        self.discarded += u64::from(thread == self.thread);
    }
}
