//! The lengths of each thread's runs, as `perf sched timehist --summary` gives them.

use serde::Serialize;

use super::grouping::Group;
use super::switches::Switch;
use crate::slot;

/// Sums of the runs that end in the switches that it is given.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunSummary {
    /// By the thread's serial number.
    threads: Vec<Option<Sums>>,
    idle_ns: Vec<u64>,
}

#[derive(Clone, Debug)]
struct Sums {
    row: RunRow,
    revision: u64,
    cpu: Option<u32>,
    squares: f64,
}

/// The whole runs of one thread.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RunRow {
    /// The thread.
    #[serde(flatten)]
    pub group: Group,
    /// How many there were.
    pub runs: u64,
    /// Their sum.
    pub run_ns: u64,
    /// The shortest.
    pub min_run_ns: u64,
    /// The longest.
    pub max_run_ns: u64,
    /// Their standard deviation.
    pub deviation_ns: u64,
    /// How many were on another CPU than the one before, if the trace says where they were.
    pub migrations: Option<u64>,
}

impl RunSummary {
    /// Adds the run that `switch` ends, if its length is known.
    #[inline]
    pub fn add(&mut self, switch: &Switch<'_>) {
        let Some((thread, run_ns)) = switch.prev.zip(switch.run_ns) else { return };
        if thread.serial() == 0 {
            return *slot(&mut self.idle_ns, switch.cpu.unwrap_or(0) as usize) += run_ns;
        }
        let first = || Sums {
            row: RunRow { min_run_ns: run_ns, ..RunRow::default() },
            revision: u64::MAX,
            cpu: switch.cpu,
            squares: 0.0,
        };
        let Sums { row, revision, cpu, squares } =
            slot(&mut self.threads, thread.serial()).get_or_insert_with(first);
        if std::mem::replace(revision, thread.revision()) != *revision {
            row.group = Group::of_thread(thread.identity());
        }
        row.runs += 1;
        row.run_ns += run_ns;
        (row.min_run_ns, row.max_run_ns) = (row.min_run_ns.min(run_ns), row.max_run_ns.max(run_ns));
        let has_moved = std::mem::replace(cpu, switch.cpu) != switch.cpu;
        row.migrations = switch.cpu.map(|_| row.migrations.unwrap_or(0) + u64::from(has_moved));
        *squares += (run_ns as f64).powi(2);
    }

    /// A row for each thread, in order of process and thread.
    pub fn rows(&self) -> Vec<RunRow> {
        let row = |Sums { row, squares, .. }: &Sums| {
            let (runs, sum) = (row.runs as f64, row.run_ns as f64);
            let variance = (squares - sum * sum / runs).max(0.0) / (runs - 1.0).max(1.0);
            RunRow { deviation_ns: variance.sqrt() as u64, ..row.clone() }
        };
        let mut rows: Vec<_> = self.threads.iter().flatten().map(row).collect();
        rows.sort_by_key(|row| (row.group.pid, row.group.tid));
        rows
    }

    /// For each CPU, the sum of its whole idle stretches.
    pub fn idle_ns(&self) -> &[u64] {
        &self.idle_ns
    }
}
