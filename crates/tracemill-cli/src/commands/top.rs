//! `tracemill sched top`

use std::io::{self, Write};

use clap::{Args, ValueEnum};
use tracemill::Result;
use tracemill::sched::{Top, TopOptions, TopOrder};
use tracemill::text::{duration, grouped, percent};

use crate::flags::{By, Rows, Selection, Traces};
use crate::outcome::Outcome;
use crate::show::{self, Table, Trimmed};

#[derive(Args)]
#[command(after_help = "Example:\n  tracemill sched top perf.data --by cgroup --from +1s --to +2s")]
pub struct Flags {
    #[command(flatten)]
    traces: Traces,
    /// What a row stands for
    #[arg(long, value_enum, default_value_t = By::Name)]
    by: By,
    /// The figure to sort by, the greatest first
    #[arg(short, long, value_enum, default_value_t = Sort::Run)]
    sort: Sort,
    #[command(flatten)]
    rows: Rows,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, ValueEnum)]
enum Sort {
    #[value(aliases = ["share", "runtime"])]
    Run,
    Longest,
    Switches,
    Threads,
    Name,
}

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    let order = match flags.sort {
        Sort::Run => TopOrder::Run,
        Sort::Longest => TopOrder::Longest,
        Sort::Switches => TopOrder::Switches,
        Sort::Threads => TopOrder::Threads,
        Sort::Name => TopOrder::Name,
    };
    let options = TopOptions { selection: flags.selection.into(), by: flags.by.into(), order };
    let make = |outcome: &mut Outcome| {
        let mut report = Top::of(outcome.open(&flags.traces, false)?, &options)?;
        Ok(Trimmed { hidden_rows: flags.rows.trim(&mut report.rows), report })
    };
    outcome.report(flags.rows.json, make, show).map(drop)
}

fn show(Trimmed { report, hidden_rows }: &Trimmed<Top>, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", show::coverage(&report.coverage, 0))?;
    if let Some((cpu_ns, idle_ns)) = report.cpu_ns.zip(report.idle_ns) {
        let share = |ns: u64| percent(ns as f64 / cpu_ns.max(1) as f64, 1);
        let interrupts =
            report.interrupt_ns.map(|ns| format!("; interrupts took {} out of the two", share(ns)));
        let (busy, idle) = (share(cpu_ns - idle_ns), share(idle_ns));
        writeln!(
            out,
            "{} of CPU time: {busy} busy, {idle} idle{}",
            duration(cpu_ns),
            interrupts.unwrap_or_default()
        )?;
    }
    let absent = &report.coverage.absent;
    show::absences(
        &[
            ("run time", &absent.run_time),
            ("idle time", &absent.idle_time),
            ("interrupt time", &absent.interrupt_time),
        ],
        out,
    )?;
    if report.rows.is_empty() && *hidden_rows == 0 {
        return writeln!(
            out,
            "None of the chosen threads ran at the chosen times on the chosen CPUs."
        );
    }

    let mut table = Table::new(&report.rows);
    show::group_columns(&mut table, report.by, |row| &row.group);
    table
        .right("RAN", |row| show::time(row.run_ns))
        .right("LONGEST RUN", |row| show::time(row.longest_run_ns))
        .right("OFF CPU", |row| show::time(row.off_cpu_ns))
        .right("LONGEST OFF", |row| show::time(row.longest_off_cpu_ns))
        .right("SWITCHES", |row| grouped(row.switches))
        .right("IDLE", |row| show::time(row.idle_ns))
        .right("INTERRUPTS", |row| show::time(row.interrupt_ns))
        .right("SHARE", |row| show::or_absent(row.share, |share| percent(share, 1)))
        .left("", |row| show::or_absent(row.share, |share| show::bar(share, 20)));
    write!(out, "\n{table}")?;
    show::hidden(*hidden_rows, out)
}
