//! The backend that follows every scheduler event, from perf's rings or from a file.
//!
//! The causes are those of `explain`. That finds throttling in the pattern of a whole trace; with
//! one pass, it is taken from the kernel's own counters instead.

use tracemill_model::{Error, Result, Source, TraceInfo};

use super::backend::{Backend, Round};
use super::figures::Figures;
use super::queues::{CgroupKey, Queues, RoundEnd};
use crate::sched::decode::decoder::Extras;
use crate::sched::state::coverage::Absent;
use crate::sched::state::follower::Follower;

/// The length of a round if no reading of the kernel's counters comes to end it.
const MAX_ROUND_NS: u64 = 3_000_000_000;

/// Totals from a source of a whole machine's scheduler events.
pub struct TraceBackend {
    follower: Follower,
    queues: Queues,
    round_start_ns: u64,
    has_ended: bool,
}

impl TraceBackend {
    /// A backend that has read nothing yet.
    pub fn new(source: Box<dyn Source>) -> Self {
        let (follower, queues) = (Follower::new(source, Extras::default()), Queues::default());
        Self { follower, queues, round_start_ns: 0, has_ended: false }
    }
}

impl Backend for TraceBackend {
    fn next_round(&mut self) -> Result<Option<Round<'_>>> {
        if self.has_ended {
            return Ok(None);
        }
        while !self.queues.has_round() {
            let batch = self.follower.next_batch()?;
            self.has_ended = batch.is_none();
            batch.map_or(Ok(()), |batch| self.follower.feed(&batch, &mut self.queues))?;
            let tracker = self.follower.tracker();
            let since_ns = self.round_start_ns.max(tracker.machine.start_ns.unwrap_or(0));
            if self.has_ended {
                self.queues.end_round(&tracker.machine, RoundEnd::Last);
            } else if tracker.machine.now_ns - since_ns > MAX_ROUND_NS {
                self.queues.end_round(&tracker.machine, RoundEnd::Overdue);
            }
        }
        let tracker = self.follower.tracker();
        let (machine, sums) = (&tracker.machine, self.queues.take_round(tracker));
        self.round_start_ns = machine.now_ns;
        let id = |cgroup: CgroupKey| cgroup.id(machine);
        let blocked = sums.blamed.into_iter().map(|((of, by), ns)| (id(of), by.map(id), ns));
        Ok(Some(Round {
            counters: Figures {
                from_ns: tracker.machine.start_ns.unwrap_or(0),
                to_ns: machine.now_ns,
                switches: tracker.seen.switches,
                missed_switches: tracker.seen.missed_switches,
                uncovered_ns: tracker.uncovered_ns(),
                losses: self.follower.losses(),
                ..Figures::default()
            },
            context: &machine.context,
            tallies: sums.tallies.into_iter().map(|(of, tally)| (id(of), tally)).collect(),
            blocked: blocked.collect(),
            interrupts: &machine.tables.interrupts,
            quotas: sums.quotas,
        }))
    }

    fn check(&self) -> Result<()> {
        let (tracker, info) = (self.follower.tracker(), self.info());
        if tracker.seen.switches == 0 {
            return Err(Error::invalid(info.path, "it has no context switches"));
        }
        Absent::new(tracker, &info).require_waits()
    }

    fn info(&self) -> TraceInfo {
        self.follower.source().info()
    }
}
