//! Running totals for each cgroup: how long its threads wait for a CPU, and why.
//!
//! ```text
//! tracker ─▶ queues ─┬────────────────────────────┬─▶ figures, about once a second
//!                    └─▶ long stalls ─▶ quotas ───┘
//! ```
//!
//! The causes are those of `explain`. That finds throttling in the pattern of a whole trace; with
//! one pass, it is taken from the kernel's own counters instead.

mod figures;
mod queues;
mod quotas;

use tracemill_model::{Result, Source, TraceInfo};

pub use self::figures::{CgroupFigures, Culprit, Figures, MeterOptions};
use self::queues::Queues;
use super::follower::Follower;

/// The time between figures if no reading of the kernel's counters comes to prompt them.
const LONGEST_ROUND_NS: u64 = 3_000_000_000;

/// Reads a source of a whole machine's scheduling, and keeps [`Figures`] up to date.
pub struct Meter {
    follower: Follower,
    queues: Queues,
    options: MeterOptions,
    figures: Figures,
    has_ended: bool,
}

impl Meter {
    /// A meter that has read nothing yet.
    pub fn new(source: Box<dyn Source>, options: MeterOptions) -> Self {
        let (queues, figures) = Default::default();
        Self { follower: Follower::new(source), queues, options, figures, has_ended: false }
    }

    /// Reads until the figures are newer, by about a second. `None` follows the last figures.
    pub fn advance(&mut self) -> Result<Option<&Figures>> {
        if self.has_ended {
            return Ok(None);
        }
        while !self.queues.has_round() {
            let batch = self.follower.next_batch()?;
            self.has_ended = batch.is_none();
            batch.map_or(Ok(()), |batch| self.follower.feed(&batch, &mut self.queues))?;
            let tracker = self.follower.tracker();
            let since_ns = self.figures.to_ns.max(tracker.start_ns.unwrap_or(0));
            if self.has_ended || tracker.machine.now_ns - since_ns > LONGEST_ROUND_NS {
                self.queues.end_round(&tracker.machine, self.has_ended);
            }
        }
        let tracker = self.follower.tracker();
        self.figures.add(self.queues.take_round(tracker), tracker, &self.options);
        self.figures.losses = self.follower.losses();
        Ok(Some(&self.figures))
    }

    /// What is known of the source so far.
    pub fn info(&self) -> TraceInfo {
        self.follower.source().info()
    }
}
