//! What to simulate, and the ways to run it.

use std::io::{Seek, Write};

use super::Truth;
use super::scheduler::Scheduler;
use crate::{Options, Recording, Tracepoint};

/// A simulated machine and its load. The same settings always give the same bytes.
///
/// At first every CPU is idle and every thread asleep, so no wait is cut by the start. No two
/// samples have the same time; a COMM, FORK, EXIT or LOST record shares that of its sample.
#[derive(Clone, Debug)]
pub struct Simulation {
    /// Chooses the trace.
    pub seed: u64,
    /// How many CPUs.
    pub cpus: u32,
    /// How many threads there are at first. Their tids count up from [`Self::FIRST_TID`].
    pub threads: u32,
    /// How many cgroups hold them, with paths like `/slice-0/group-3`.
    pub cgroups: u32,
    /// How many samples to write. The last action, and ending interrupts, may add a few.
    pub events: u64,
    /// The time at which to stop, if that comes first.
    pub until_ns: u64,
    /// The length that wakeups keep run queues at or just below; a fork or a migration can pass it.
    /// If half of the threads cannot fill every queue, only the first CPUs get long ones.
    pub queue_depth: u32,
    /// The mean time between two events of a CPU.
    pub mean_gap_ns: u64,
    /// Writes no `sched_wakeup`, as `perf sched record`. Leaving it undeclared does the same.
    pub waking_only: bool,
    /// Sometimes wakes a thread that still runs, which then either leaves its CPU or stays.
    pub early_wakings: bool,
    /// Moves threads between CPUs, at wakeup and while they wait.
    pub migrations: bool,
    /// Forks, execs and exits, and soon reuses tids.
    pub forks: bool,
    /// Adds hard and soft interrupts.
    pub interrupts: bool,
    /// Adds `sched_stat_runtime`, before each switch-out and now and then between.
    pub stat_runtime: bool,
    /// How full a CPU's ring gets before all are drained.
    pub ring_bytes: usize,
    /// Writes FINISHED_ROUND after each pass over the rings.
    pub round_markers: bool,
    /// Loses a stretch of one CPU's records about once in this many steps, of an event or two each.
    pub lose_one_in: Option<u64>,
    /// The most records in such a stretch, unless two run together.
    pub longest_loss: u64,
}

impl Default for Simulation {
    fn default() -> Self {
        Self {
            seed: 1,
            cpus: 4,
            threads: 24,
            cgroups: 3,
            events: 5_000,
            until_ns: u64::MAX,
            queue_depth: 2,
            mean_gap_ns: 20_000,
            waking_only: false,
            early_wakings: true,
            migrations: true,
            forks: true,
            interrupts: false,
            stat_runtime: false,
            ring_bytes: 16 * 1024,
            round_markers: true,
            lose_one_in: None,
            longest_loss: 40,
        }
    }
}

impl Simulation {
    /// The lowest tid of a simulated thread.
    pub const FIRST_TID: u32 = 1000;

    /// Simulates into memory. `options` are first [fitted](Self::fit).
    pub fn record(&self, options: Options) -> (Vec<u8>, Truth) {
        let mut recording = self.fit(options).record();
        let truth = self.run_with_truth(&mut recording);
        (recording.bytes(), truth)
    }

    /// Gives `options` this simulation's CPUs, and no `sched_wakeup` if it is waking-only.
    pub fn fit(&self, options: Options) -> Options {
        let options = options.cpus(self.cpus);
        if self.waking_only { options.without(Tracepoint::Wakeup) } else { options }
    }

    /// Simulates into a new recording with [fitted](Self::fit) options. Keeps no history, so that
    /// memory stays flat. Stops early if writing fails, which [`Recording::finish`] then reports.
    pub fn run<W: Write + Seek>(&self, recording: &mut Recording<W>) {
        Scheduler::new(self, recording, None).run();
    }

    /// As [`run`](Self::run), but returns all that happened.
    pub fn run_with_truth<W: Write + Seek>(&self, recording: &mut Recording<W>) -> Truth {
        Scheduler::new(self, recording, Some(Truth::default())).run().expect("truth was asked for")
    }
}
