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

use std::collections::BTreeSet;

use tracemill_model::filter::resolve_cgroup;
use tracemill_model::{Error, Result, Source, TraceInfo};

pub use self::figures::{CgroupFigures, Culprit, Figures, MeterOptions};
use self::queues::{Queues, RoundEnd};
use crate::sched::state::coverage::Absent;
use crate::sched::state::follower::Follower;

/// The time between figures if no reading of the kernel's counters comes to prompt them.
const LONGEST_ROUND_NS: u64 = 3_000_000_000;

/// Reads a source of a whole machine's scheduling, and keeps [`Figures`] up to date.
pub struct Aggregator {
    follower: Follower,
    queues: Queues,
    options: MeterOptions,
    /// The chosen cgroups that are not known to be whole paths, each after its index in the
    /// options, and the paths seen meanwhile.
    unresolved: Vec<(usize, String)>,
    paths: BTreeSet<String>,
    figures: Figures,
    has_ended: bool,
}

impl Aggregator {
    /// An aggregator that has read nothing yet.
    pub fn new(source: Box<dyn Source>, options: MeterOptions) -> Self {
        let (follower, unresolved) =
            (Follower::new(source), options.cgroups.iter().cloned().enumerate().collect());
        let (queues, paths, figures, has_ended) = Default::default();
        Self { follower, queues, options, unresolved, paths, figures, has_ended }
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
            if self.has_ended {
                self.queues.end_round(&tracker.machine, RoundEnd::Last);
            } else if tracker.machine.now_ns - since_ns > LONGEST_ROUND_NS {
                self.queues.end_round(&tracker.machine, RoundEnd::Overdue);
            }
        }
        let tracker = self.follower.tracker();
        if !self.unresolved.is_empty() {
            self.paths.extend(tracker.machine.context.cgroup_paths().map(String::from));
            self.unresolved.retain(|(index, wanted)| {
                let Ok(path) = resolve_cgroup(wanted, self.paths.iter().map(String::as_str)) else {
                    return true;
                };
                // What looks like a whole path may be that of a cgroup that is yet to be made.
                let is_whole = wanted.trim_end_matches('/').ends_with(path.trim_end_matches('/'));
                let chosen = &mut self.options.cgroups[*index];
                if chosen == wanted && (is_whole || !wanted.starts_with('/')) {
                    *chosen = path;
                }
                !is_whole
            });
        }
        self.figures.add(self.queues.take_round(tracker), tracker, &self.options);
        self.figures.losses = self.follower.losses();
        Ok(Some(&self.figures))
    }

    /// The figures so far. It fails if the source cannot show waits, or lacks a chosen cgroup.
    pub fn checked(&self) -> Result<&Figures> {
        let (tracker, info) = (self.follower.tracker(), self.info());
        if tracker.seen.switches == 0 {
            return Err(Error::invalid(info.path, "it has no context switches"));
        }
        let absent = Absent::new(tracker, &info);
        if let Some(reason) = absent.waits() {
            return Err(Error::Unanswerable(format!("waits cannot be measured: {reason}")));
        }
        for (index, wanted) in &self.unresolved {
            let path = resolve_cgroup(wanted, self.paths.iter().map(String::as_str))?;
            if path != self.options.cgroups[*index] {
                let problem = format!("{wanted:?} is part of {path:?}; give that whole path");
                return Err(Error::Unanswerable(problem));
            }
        }
        Ok(&self.figures)
    }

    /// What is known of the source so far.
    pub fn info(&self) -> TraceInfo {
        self.follower.source().info()
    }
}
