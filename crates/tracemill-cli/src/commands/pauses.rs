//! `tracemill pauses`

use std::cmp::Reverse;
use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use tracemill::pauses::{Goal, Pauses, PausesOptions, Slice};
use tracemill::words::{duration, percent, seconds};
use tracemill::{Error, Result};

use crate::flags::amounts::length;
use crate::flags::{Selection, Traces, limit};
use crate::outcome::{Outcome, say};
use crate::show::{self, Table, pauses};

#[derive(Args)]
#[command(
    after_help = "Examples:\n  tracemill pauses app.jfr --goal 10ms/100ms\n  tracemill pauses perf.data --tid 140"
)]
pub struct Flags {
    #[command(flatten)]
    traces: Traces,
    /// At most this much pause time in any such slice [default: the recording's own]
    #[arg(long, value_name = "TIME/SLICE")]
    goal: Option<Goal>,
    /// Give the curve at these lengths, such as 2ms,5ms [default: from 1ms to the whole trace]
    #[arg(short, long, value_name = "TIMES", value_delimiter = ',', value_parser = length)]
    window: Vec<Duration>,
    /// Count only GC pauses, as the JVM's logs do, and not safepoints or allocation stalls
    #[arg(long)]
    gc_only: bool,
    /// List the slice that ends with each pause, and nothing else
    #[arg(long)]
    events: bool,
    /// Show this many violations, the worst first; JSON has them all
    #[arg(short = 'n', long, value_name = "N", value_parser = limit, default_value_t = 10)]
    limit: usize,
    /// Write JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(serde::Serialize)]
struct Events {
    events: Vec<Slice>,
    caveats: Vec<String>,
    #[serde(flatten)]
    losses: tracemill::Losses,
    complete: bool,
}

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    let options = PausesOptions {
        selection: flags.selection.clone().into(),
        goal: flags.goal,
        windows_ns: flags.window.iter().map(|window| window.as_nanos() as u64).collect(),
        gc_only: flags.gc_only,
    };
    let read = |outcome: &mut Outcome| Pauses::of(outcome.open(&flags.traces, true)?, &options);
    if !flags.events {
        return outcome
            .report(flags.json, read, |report, out| show(report, flags.limit, out))
            .map(drop);
    }
    let events = |outcome: &mut Outcome| {
        let report = read(outcome)?;
        if report.goal.is_none() && !report.counted().is_empty() {
            return Err(Error::Unanswerable(
                "the trace states no pause goal. Give one: --goal 10ms/100ms".into(),
            ));
        }
        let Pauses { goal, caveats, losses, complete, .. } = report;
        Ok(Events {
            events: goal.map(|goal| goal.events).unwrap_or_default(),
            caveats,
            losses,
            complete,
        })
    };
    let listed = outcome
        .report(flags.json, events, |listed, out| write!(out, "{}", slices(&listed.events)))?;
    if !listed.losses.is_empty() {
        say(listed.losses);
    }
    listed.caveats.iter().for_each(say);
    Ok(())
}

fn show(report: &Pauses, limit: usize, out: &mut dyn Write) -> io::Result<()> {
    let lines = pauses::verdict(report).into_iter().chain([pauses::summary(report)]);
    lines.chain(pauses::notes(report)).try_for_each(|line| writeln!(out, "{line}"))?;
    let (title, others) = pauses::beside(report);
    for (title, rows) in [("KIND", &report.kinds), (title, &others)] {
        if !rows.is_empty() {
            write!(out, "\n{}", pauses::lengths(title, rows))?;
        }
    }

    let mut table = Table::new(&report.mmu);
    table
        .right("WINDOW", |point| duration(point.window_ns))
        .right("MMU", |point| show::or_absent(point.utilization, |share| percent(share, 1)))
        .bars(|point| Some(point.utilization.unwrap_or(0.0)))
        .left("WORST WINDOWS START AT", |point| match &point.worst[..] {
            [] => "(longer than the trace)".into(),
            worst => {
                worst.iter().map(|window| seconds(window.start_ns)).collect::<Vec<_>>().join("  ")
            }
        });
    if report.pause_ns.is_some() && !report.counted().is_empty() && !report.mmu.is_empty() {
        write!(out, "\n{table}")?;
    }

    let mut violations =
        report.goal.iter().flat_map(|goal| &goal.violations).copied().collect::<Vec<_>>();
    violations.sort_by_key(|slice| Reverse(slice.gc_time_ns));
    if !violations.is_empty() {
        write!(
            out,
            "\nViolations, the worst first:\n{}",
            slices(&violations[..limit.min(violations.len())])
        )?;
    }
    show::hidden(violations.len().saturating_sub(limit), out)
}

fn slices(rows: &[Slice]) -> Table<'_, Slice> {
    let has_own = rows.iter().any(|slice| slice.own.is_some());
    let mut table = Table::new(rows);
    table
        .right("ENDS AT", |slice| seconds(slice.end_ns))
        .right("GC ID", |slice| show::or_absent(slice.gc_id, |id| id.to_string()))
        .right("SLICE", |slice| duration(slice.goal.time_slice_ns))
        .right("PAUSED", |slice| duration(slice.gc_time_ns))
        .right("ALLOWED", |slice| duration(slice.goal.max_gc_time_ns))
        .right("G1 SAYS", |slice| show::time(slice.own.map(|own| own.gc_time_ns)))
        .left("WHY THEY DIFFER", |slice| match slice.own {
            None if has_own => "G1 does not count this pause".into(),
            own => show::or_absent(own.and_then(|own| own.difference), |why| why.to_string()),
        });
    table
}
