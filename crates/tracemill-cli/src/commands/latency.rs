//! `tracemill sched latency`

use std::io::{self, Write};

use clap::Args;
use tracemill::sched::{
    CutWait, Edge, GroupBy, Latency, LatencyOptions, LatencyOrder, LatencyRow, WaitKind,
};
use tracemill::words::{counted, duration, grouped, seconds};
use tracemill::{Bucket, Result};

use crate::flags::{GROUPS, Rows, Selection, Traces, one_of};
use crate::outcome::Outcome;
use crate::show::{self, Table, Trimmed};

/// A recording always starts and ends in the middle of a few short waits, which tell nothing.
const NOTABLE_CUT_NS: u64 = 10_000_000;
const MAX_CUTS_SHOWN: usize = 5;

#[derive(Args)]
#[command(
    after_help = "Example:\n  tracemill sched latency perf.data --by cgroup --sort p99 --histogram"
)]
pub struct Flags {
    #[command(flatten)]
    traces: Traces,
    /// What a row stands for
    #[arg(long, value_parser = one_of(GROUPS), default_value = "thread")]
    by: GroupBy,
    /// The figure to sort by, the greatest first
    #[arg(short, long, value_parser = one_of(ORDERS), default_value = "wait")]
    sort: LatencyOrder,
    /// Count only the waits that follow a wakeup, or a preemption
    #[arg(long, value_parser = one_of(KINDS))]
    kind: Option<WaitKind>,
    /// Show the distribution of the waits
    #[arg(long)]
    histogram: bool,
    #[command(flatten)]
    rows: Rows,
    #[command(flatten)]
    selection: Selection,
}

const ORDERS: &[(&str, LatencyOrder)] = &[
    ("wait|total", LatencyOrder::Wait),
    ("max", LatencyOrder::Max),
    ("p99", LatencyOrder::P99),
    ("p50", LatencyOrder::P50),
    ("mean|avg", LatencyOrder::Mean),
    ("count|waits", LatencyOrder::Count),
    ("run|runtime", LatencyOrder::Run),
    ("name", LatencyOrder::Name),
];
const KINDS: &[(&str, WaitKind)] =
    &[("wakeup", WaitKind::Wakeup), ("preemption", WaitKind::Preemption)];

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    let options = LatencyOptions {
        selection: flags.selection.into(),
        by: flags.by,
        order: flags.sort,
        kind: flags.kind,
        histogram: flags.histogram,
        most_rows: flags.rows.most(),
    };
    let make = |outcome: &mut Outcome| {
        let report = Latency::of(outcome.open(&flags.traces, false)?, &options)?;
        Ok(Trimmed { hidden_rows: report.hidden_rows, report })
    };
    outcome.report(flags.rows.json, make, show).map(drop)
}

fn show(Trimmed { report, hidden_rows }: &Trimmed<Latency>, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", show::coverage(&report.coverage, report.discarded_waits))?;
    let absent = &report.coverage.absent;
    let figures = [
        ("run time", &absent.run_time),
        ("waits after wakeup", &absent.wakeup_waits),
        ("waits after preemption", &absent.preemption_waits),
    ];
    show::absences(&figures, out)?;
    if let LatencyRow {
        waits: Some(waits), wait_ns, p50_ns, p99_ns, max_ns: Some(max_ns), ..
    } = report.total
    {
        let [total, p50, p99] = [wait_ns, p50_ns, p99_ns].map(show::time);
        writeln!(
            out,
            "{}, {total} in all: p50 {p50}, p99 {p99}, max {}",
            counted(waits, "wait"),
            duration(max_ns)
        )?;
    }
    cut_waits(&report.cut_waits, out)?;
    if report.rows.is_empty() && *hidden_rows == 0 {
        return writeln!(
            out,
            "None of the chosen threads ran or waited at the chosen times on the chosen CPUs."
        );
    }
    write!(out, "\n{}", table(report))?;
    show::hidden(*hidden_rows, out)?;
    report.total.histogram.as_deref().map_or(Ok(()), |buckets| histogram(buckets, out))
}

fn table(report: &Latency) -> Table<'_, LatencyRow> {
    let of_kind = |count: Option<u64>, ns| {
        show::or_absent(count.zip(ns), |(count, ns)| {
            format!("{} in {}", duration(ns), grouped(count))
        })
    };
    let mut table = Table::new(&report.rows);
    show::group_columns(&mut table, report.by, |row| &row.group);
    table.right("RAN", |row| show::time(row.run_ns));
    if report.total.waits.is_none() {
        table.right("SWITCHES", |row| grouped(row.switches));
    }
    table
        .right("WAITED", |row| show::time(row.wait_ns))
        .right("WAITS", |row| show::count(row.waits))
        .right("P50", |row| show::time(row.p50_ns))
        .right("P99", |row| show::time(row.p99_ns))
        .right("MAX", |row| show::time(row.max_ns))
        .right("MAX AT", |row| show::or_absent(row.max_at_ns, seconds))
        .right("AFTER WAKEUP", |row| of_kind(row.wakeup_waits, row.wakeup_wait_ns))
        .right("PREEMPTED", |row| of_kind(row.preemption_waits, row.preemption_wait_ns));
    table
}

/// A thread that is starved to the end is the worst case there is, so these stand above the rest.
fn cut_waits(cuts: &[CutWait], out: &mut dyn Write) -> io::Result<()> {
    let notable = cuts.partition_point(|cut| cut.at_least_ns >= NOTABLE_CUT_NS);
    let shown = &cuts[..notable.min(MAX_CUTS_SHOWN)];
    let rest = match cuts.get(shown.len()) {
        Some(next) => format!(
            "{} cut off by the ends of the trace, with up to {} inside it",
            counted(
                (cuts.len() - shown.len()) as u64,
                if shown.is_empty() { "wait" } else { "more wait" }
            ),
            duration(next.at_least_ns)
        ),
        None => String::new(),
    };
    if !shown.is_empty() {
        let mut table = Table::new(shown);
        show::group_columns(&mut table, GroupBy::Thread, |cut| &cut.group);
        table
            .right("CPU", |cut| show::id(cut.group.cpu))
            .right("AT LEAST", |cut| duration(cut.at_least_ns));
        table.left("", |cut| match cut.cut_by {
            Edge::Start => format!(
                "waiting from before the start until {}",
                seconds(cut.start_ns + cut.at_least_ns)
            ),
            Edge::End => format!("still waiting at the end, since {}", seconds(cut.start_ns)),
        });
        write!(
            out,
            "\nThese waits are cut off by the trace, and are in no other figure:\n{table}"
        )?;
    }
    if !rest.is_empty() {
        writeln!(out, "Left out: {rest}")?;
    }
    if cuts.len() > 1 {
        let sum_ns = cuts.iter().fold(0, |sum, cut| cut.at_least_ns.saturating_add(sum));
        writeln!(out, "Together the cut waits add at least {}.", duration(sum_ns))?;
    }
    Ok(())
}

fn histogram(buckets: &[Bucket], out: &mut dyn Write) -> io::Result<()> {
    let most = buckets.iter().map(|bucket| bucket.count).max().unwrap_or(1) as f64;
    let mut table = Table::new(buckets);
    table
        .right("FROM", |bucket| duration(bucket.from_ns))
        .right("BELOW", |bucket| duration(bucket.below_ns))
        .right("WAITS", |bucket| grouped(bucket.count))
        .left("", |bucket| show::bar(bucket.count as f64 / most, 40));
    write!(out, "\n{table}")
}
