//! `tracemill sched top`

use std::io::{self, Write};

use clap::Args;
use tracemill::Result;
use tracemill::sched::{GroupBy, Top, TopOptions, TopOrder};

use crate::flags::{GROUPS, Rows, Selection, Traces, one_of};
use crate::outcome::Outcome;
use crate::show::{self, Trimmed};

#[derive(Args)]
#[command(after_help = "Example:\n  tracemill sched top perf.data --by cgroup --from +1s --to +2s")]
pub struct Flags {
    #[command(flatten)]
    traces: Traces,
    /// What a row stands for
    #[arg(long, value_parser = one_of(GROUPS), default_value = "name")]
    by: GroupBy,
    /// The figure to sort by, the greatest first
    #[arg(short, long, value_parser = one_of(ORDERS), default_value = "run")]
    sort: TopOrder,
    #[command(flatten)]
    rows: Rows,
    #[command(flatten)]
    selection: Selection,
}

const ORDERS: &[(&str, TopOrder)] = &[
    ("run|share|runtime", TopOrder::Run),
    ("longest", TopOrder::Longest),
    ("switches", TopOrder::Switches),
    ("threads", TopOrder::Threads),
    ("name", TopOrder::Name),
];

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    let options = TopOptions { selection: flags.selection.into(), by: flags.by, order: flags.sort };
    let make = |outcome: &mut Outcome| {
        let mut report = Top::of(outcome.open(&flags.traces, false)?, &options)?;
        Ok(Trimmed { hidden_rows: flags.rows.trim(&mut report.rows), report })
    };
    outcome.report(flags.rows.json, make, show).map(drop)
}

fn show(Trimmed { report, hidden_rows }: &Trimmed<Top>, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", show::coverage(&report.coverage, 0))?;
    show::top::usage(report).iter().try_for_each(|line| writeln!(out, "{line}"))?;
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

    write!(out, "\n{}", show::top::rows(report))?;
    show::hidden(*hidden_rows, out)
}
