//! `tracemill check`

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{ArgGroup, Args};
use tracemill::sched::{Check, CheckOptions, Limit, Status};
use tracemill::words::counted;
use tracemill::{Result, printable};

use crate::flags::{Names, Selection, Traces};
use crate::outcome::{Outcome, say};
use crate::show::{self, Table};

const MAX_NAMES: usize = 10;

#[derive(Args)]
#[command(
    after_help = "Example:\n  tracemill check perf.data --cgroup /shop/web --max p99=5ms --baseline good.data --max-regression 20%"
)]
#[command(group = ArgGroup::new("limits").args(["max", "baseline"]).required(true).multiple(true))]
pub struct Flags {
    #[command(flatten)]
    traces: Traces,
    /// A limit on the waits, such as p99=5ms, for p50, p99, mean, max or total; or on blocked time, as in blocked=100ms
    #[arg(long, value_name = "FIGURE=TIME", value_delimiter = ',')]
    max: Vec<Limit>,
    /// A good recording, whose threads are matched by cgroup and name
    #[arg(long, value_name = "TRACE")]
    baseline: Option<PathBuf>,
    /// How much the mean, the p99 and the blocked time may exceed the baseline's
    #[arg(long, value_name = "PERCENT", value_parser = percentage, default_value = "20%", requires = "baseline")]
    max_regression: f64,
    /// With fewer waits than this, nothing is concluded
    #[arg(long, value_name = "N", default_value_t = CheckOptions::default().min_waits)]
    min_waits: u64,
    /// Write JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    names: Names,
}

/// A bare `0.2` could mean a fifth or a five-hundredth, so the sign is required.
fn percentage(text: &str) -> std::result::Result<f64, &'static str> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .map(|number| number / 100.0)
        .ok_or("write it as in 20%")
}

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    let Flags { traces, max: limits, baseline, max_regression, min_waits, json, selection, names } =
        flags;
    let (selection, symbols, symfs) = (selection.into(), names.kallsyms()?, names.symfs()?);
    let options = CheckOptions { selection, limits, max_regression, min_waits, symbols, symfs };
    let make = |outcome: &mut Outcome| {
        let (trace, baseline) = outcome.open_with_baseline(&traces, baseline.as_deref())?;
        let check = Check::of(trace, baseline, &options)?;
        // This is settled before any output, so that a closed pipe cannot turn it into a pass.
        outcome.conclude(check.status);
        Ok(check)
    };
    match outcome.report(json, make, show)?.status {
        Status::Passed => {}
        Status::Inconclusive => say("the check is inconclusive"),
        Status::Failed => say("the check failed"),
    }
    Ok(())
}

fn show(check: &Check, out: &mut dyn Write) -> io::Result<()> {
    let word = |status| match status {
        Status::Passed => "passed",
        Status::Inconclusive => "INCONCLUSIVE",
        Status::Failed => "FAILED",
    };
    let waits =
        check.waits.map(|waits| format!("{} in ", counted(waits, "wait"))).unwrap_or_default();
    writeln!(
        out,
        "{}: {waits}{}",
        word(check.status),
        show::coverage(&check.coverage, check.discarded_waits)
    )?;
    for doubt in &check.doubts {
        writeln!(out, "  {}", printable(doubt))?;
    }
    if !check.new_threads.is_empty() {
        let (named, rest) = check.new_threads.split_at(check.new_threads.len().min(MAX_NAMES));
        let rest =
            if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        let named = printable(named.join(", "));
        writeln!(out, "  counted, though the baseline has no thread so named: {named}{rest}")?;
    }
    let mut table = Table::new(&check.checks);
    table
        .left("FIGURE", |finding| finding.metric.to_string())
        .right("VALUE", |finding| show::time(finding.value_ns))
        .right("CUT OFF", |finding| show::time(finding.cut_ns))
        .right("LIMIT", |finding| show::time(finding.limit_ns))
        .right("BASELINE", |finding| show::time(finding.baseline_ns))
        .left("", |finding| word(finding.status).into());
    write!(out, "\n{table}")
}
