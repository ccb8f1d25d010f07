//! `tracemill sched replay`

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::Args;
use serde::Serialize;
use signal_hook::consts::{SIGINT, SIGTERM};
use tracemill::live::{Replay, ReplayOptions, ReplayRow};
use tracemill::sched::{Coverage, GroupBy, Script};
use tracemill::words::{counted, duration, grouped};
use tracemill::{Error, Result};

use super::Caught;
use crate::flags::amounts::length;
use crate::flags::{Rows, Selection, Traces};
use crate::outcome::Outcome;
use crate::show::{self, Table, Trimmed};

#[derive(Args)]
#[command(after_help = "Example:\n  tracemill sched replay perf.data --cgroup /shop --dry-run")]
pub struct Flags {
    #[command(flatten)]
    traces: Traces,
    /// Print the plan, and play nothing
    #[arg(long)]
    dry_run: bool,
    /// Let every thread run on any CPU, not only on those that stand for its recorded ones
    #[arg(long)]
    no_pin: bool,
    /// Stop after this long [default: twice the trace's length and work together, and 10s]
    #[arg(long, value_name = "TIME", value_parser = length)]
    timeout: Option<Duration>,
    #[command(flatten)]
    rows: Rows,
    #[command(flatten)]
    selection: Selection,
}

/// A report, with sums that cover its hidden rows too.
#[derive(Serialize)]
struct Summed<R> {
    threads: usize,
    run_ns: Option<u64>,
    wait_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replayed_run_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replayed_wait_ns: Option<u64>,
    #[serde(flatten)]
    trimmed: Trimmed<R>,
}

fn sum(mut times: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    times.try_fold(0u64, |sum, ns| Some(sum.saturating_add(ns?)))
}

impl<R> Summed<R> {
    fn new(script: &Script) -> impl FnOnce(Trimmed<R>) -> Self + use<R> {
        let threads = script.parts.len();
        let run_ns = sum(script.parts.iter().map(|part| part.run_ns));
        let wait_ns = sum(script.parts.iter().map(|part| part.wait_ns));
        move |trimmed| Self {
            threads,
            run_ns,
            wait_ns,
            replayed_run_ns: None,
            replayed_wait_ns: None,
            trimmed,
        }
    }
}

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    let selection = flags.selection.into();
    let script =
        |outcome: &mut Outcome| Script::of(outcome.open(&flags.traces, false)?, &selection);
    if flags.dry_run {
        let make = |outcome: &mut Outcome| {
            let mut report = script(outcome)?;
            let summed = Summed::new(&report);
            Ok(summed(Trimmed { hidden_rows: flags.rows.trim(&mut report.parts), report }))
        };
        return outcome.report(flags.rows.json, make, show_plan).map(drop);
    }
    let is_stopped = Arc::new(AtomicBool::new(false));
    let make = |outcome: &mut Outcome| {
        let (script, flag) = (script(outcome)?, is_stopped.clone());
        if script.parts.iter().all(|part| part.run_ns.is_none()) {
            let reason = script.coverage.absent.run_time.as_deref();
            let reason = reason.unwrap_or("none of the chosen threads ran at the chosen times");
            return Err(Error::Unanswerable(format!("there is nothing to replay: {reason}")));
        }
        Caught::new(&[SIGINT, SIGTERM])?.then(move || flag.store(true, Ordering::SeqCst))?;
        let summed = Summed::new(&script);
        let options = ReplayOptions { is_unpinned: flags.no_pin, timeout: flags.timeout };
        let mut report = Replay::of(script, &options, &is_stopped)?;
        Ok(Summed {
            replayed_run_ns: sum(report.rows.iter().map(|row| Some(row.replayed.run_ns))),
            replayed_wait_ns: sum(report.rows.iter().map(|row| row.replayed.wait_ns)),
            ..summed(Trimmed { hidden_rows: flags.rows.trim(&mut report.rows), report })
        })
    };
    outcome.report(flags.rows.json, make, show_replay).map(drop)
}

fn show_coverage(coverage: &Coverage, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", show::coverage(coverage, 0))?;
    let waits = coverage.absent.waits().cloned();
    show::absences(&[("whole run times", &coverage.absent.run_time), ("waits", &waits)], out)
}

fn show_plan(plan: &Summed<Script>, out: &mut dyn Write) -> io::Result<()> {
    let Trimmed { report, hidden_rows } = &plan.trimmed;
    show_coverage(&report.coverage, out)?;
    let (threads, work) = (counted(plan.threads as u64, "thread"), show::time(plan.run_ns));
    writeln!(out, "The plan: {threads}; CPU time in all: {work}")?;
    let mut table = Table::new(&report.parts);
    show::group_columns(&mut table, GroupBy::Thread, |part| &part.group);
    table
        .right("CPUS", |part| grouped(part.cpus.len() as u64))
        .right("RUN", |part| show::time(part.run_ns))
        .right("TIMED SLEEPS", |part| grouped(part.timed_sleeps))
        .right("WOKEN SLEEPS", |part| grouped(part.woken_sleeps))
        .right("RECORDED WAIT", |part| show::time(part.wait_ns));
    write!(out, "\n{table}")?;
    show::hidden(*hidden_rows, out)
}

fn show_replay(replay: &Summed<Replay>, out: &mut dyn Write) -> io::Result<()> {
    let Trimmed { report, hidden_rows } = &replay.trimmed;
    show_coverage(&report.coverage, out)?;
    writeln!(
        out,
        "{} {} on {} in {}",
        if report.finished { "Replayed" } else { "STOPPED EARLY, having replayed a part of" },
        counted(replay.threads as u64, "thread"),
        counted(report.replayed_cpus as u64, "CPU"),
        duration(report.replayed_ns)
    )?;
    for (what, recorded, replayed) in [
        ("Run time", replay.run_ns, replay.replayed_run_ns),
        ("Waiting ", replay.wait_ns, replay.replayed_wait_ns),
    ] {
        let (before, after) = (show::time(recorded), show::time(replayed));
        writeln!(
            out,
            "{what}  {before} recorded, {after} replayed ({})",
            change(recorded, replayed)
        )?;
    }
    let mut table = Table::new(&report.rows);
    show::group_columns(&mut table, GroupBy::Thread, |row: &ReplayRow| &row.recorded.group);
    table
        .right("RAN", |row| show::time(row.recorded.run_ns))
        .right("REPLAYED", |row| duration(row.replayed.run_ns))
        .right("CHANGE", |row| change(row.recorded.run_ns, Some(row.replayed.run_ns)))
        .right("WAITED", |row| show::time(row.recorded.wait_ns))
        .right("REPLAYED", |row| show::time(row.replayed.wait_ns))
        .right("WAITS", |row| show::count(row.recorded.waits))
        .right("REPLAYED", |row| show::count(row.replayed.waits));
    write!(out, "\n{table}")?;
    show::hidden(*hidden_rows, out)?;
    writeln!(
        out,
        "\nPriorities, weights, quotas and interrupts are not replayed, so waits can differ."
    )
}

fn change(recorded: Option<u64>, replayed: Option<u64>) -> String {
    let ratio =
        recorded.filter(|&ns| ns > 0).zip(replayed).map(|(from, to)| to as f64 / from as f64);
    show::or_absent(ratio, |ratio| format!("{:+.1}%", 100.0 * (ratio - 1.0)))
}
