//! `tracemill monitor`

use std::cmp::Reverse;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use serde::Serialize;
use signal_hook::consts::{SIGINT, SIGTERM};
use tracemill::live::{MetricsServer, Monitor};
use tracemill::sched::explain::Cause;
use tracemill::sched::{CgroupFigures, Figures, MeterOptions, short_cgroup};
use tracemill::words::{counted, duration, grouped, percent};
use tracemill::{Input, Result, printable};

use super::Caught;
use crate::flags::Rows;
use crate::flags::amounts::{length, size};
use crate::outcome::{Outcome, say};
use crate::show::{self, Table};

/// Figures come about once a second, so an interval may end this much early.
const SLACK: Duration = Duration::from_millis(400);

#[derive(Args)]
#[command(
    after_help = "Examples:\n  tracemill monitor --interval 2s\n  tracemill monitor --listen"
)]
pub struct Flags {
    /// Serve /metrics instead of printing. A bare port is on loopback [default: 127.0.0.1:9778]
    #[arg(short, long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "9778", value_parser = address)]
    listen: Option<SocketAddr>,
    /// The time that each table covers, in whole seconds or so
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = length)]
    interval: Duration,
    /// Stop after this long [default: at Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = length)]
    duration: Option<Duration>,
    /// Only this cgroup and those below it, by its path or a unique part of that
    #[arg(long, value_name = "PATH")]
    cgroup: Vec<String>,
    /// Count each cgroup with its ancestor this many levels below the root
    #[arg(long, value_name = "N")]
    depth: Option<usize>,
    /// Beyond this many cgroups, count further ones together as (other)
    #[arg(long, value_name = "N", default_value_t = MeterOptions::default().most_cgroups)]
    max_cgroups: usize,
    /// The size of each CPU's buffer [default: 4M, less with many CPUs]
    #[arg(short = 'm', long, alias = "buffer-size", value_name = "SIZE", value_parser = size)]
    buffer: Option<u64>,
    /// Read a recording in place of the running kernel, and print or serve its totals
    #[arg(short, long, value_name = "TRACE", conflicts_with_all = ["interval", "duration", "buffer"])]
    input: Option<PathBuf>,
    #[command(flatten)]
    rows: Rows,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.trim_start_matches(':').parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found =
        text.to_socket_addrs().map_err(|cause| format!("{cause}; write it as 127.0.0.1:9778"));
    found?.next().ok_or_else(|| "that name has no address".into())
}

/// The growth of the figures in one interval.
#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    figures: Figures,
    hidden_rows: usize,
}

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    let options =
        MeterOptions { cgroups: flags.cgroup, depth: flags.depth, most_cgroups: flags.max_cgroups };
    let print = |outcome: &mut Outcome, mut figures: Figures| {
        let mut rows: Vec<_> = std::mem::take(&mut figures.cgroups).into_iter().collect();
        rows.retain(|(_, row)| row.run_ns > 0 || row.waiting_ns() > 0);
        rows.sort_by_key(|(_, row)| Reverse(row.waiting_ns()));
        let hidden_rows = flags.rows.trim(&mut rows);
        figures.cgroups.extend(rows);
        outcome.report(flags.rows.json, |_| Ok(Report { figures, hidden_rows }), show).map(drop)
    };
    if let Some(path) = &flags.input {
        let mut monitor = Monitor::of_recording(Input::open(path)?, options)?;
        let totals = monitor.totals();
        outcome.note(monitor.info());
        let totals = totals?;
        let Some(address) = flags.listen else { return print(outcome, totals) };
        let (mut signals, server) =
            (Caught::new(&[SIGINT, SIGTERM])?, MetricsServer::start(address)?);
        server.publish(totals);
        announce(&server);
        signals.0.forever().next();
        return Ok(());
    }

    let signals = Caught::new(&[SIGINT, SIGTERM])?;
    let server = flags.listen.map(MetricsServer::start).transpose()?;
    let mut monitor = Monitor::start(options, flags.buffer, flags.duration)?;
    let stopper = monitor.stopper();
    signals.then(move || stopper.stop())?;
    monitor.notices().iter().for_each(say);
    if let Some(server) = server {
        announce(&server);
        while let Some(figures) = monitor.advance()? {
            server.publish(figures.clone());
        }
        return Ok(());
    }
    let (mut printed, mut latest) = (Figures::default(), Figures::default());
    while let Some(figures) = monitor.advance()? {
        latest.clone_from(figures);
        if Duration::from_nanos(latest.to_ns - printed.to_ns.max(latest.from_ns)) + SLACK
            >= flags.interval
            && latest.to_ns > printed.to_ns
        {
            print(outcome, latest.since(&printed))?;
            printed.clone_from(&latest);
        }
    }
    if latest.to_ns > printed.to_ns { print(outcome, latest.since(&printed)) } else { Ok(()) }
}

fn announce(server: &MetricsServer) {
    say(format!("serving http://{}/metrics", server.address()));
}

fn show(Report { figures, hidden_rows }: &Report, out: &mut dyn Write) -> io::Result<()> {
    let (length_ns, losses) = (figures.to_ns - figures.from_ns, figures.losses);
    write!(out, "{}, {} switches, {losses}", duration(length_ns), grouped(figures.switches))?;
    if figures.uncovered_ns > 0 {
        let covered =
            1.0 - figures.uncovered_ns as f64 / length_ns.max(figures.uncovered_ns) as f64;
        write!(out, ", {} of the time covered", percent(covered, 1))?;
    }
    if figures.discarded_waits > 0 {
        write!(out, ", {} of unknown length left out", counted(figures.discarded_waits, "wait"))?;
    }
    writeln!(out)?;
    if figures.cgroups.values().all(|row| !row.causes.contains_key(&Cause::Throttled))
        && !figures.cgroups.is_empty()
    {
        writeln!(
            out,
            "Quotas are unknown, so waiting that may be throttling has the cause unknown."
        )?;
    }

    let mut rows: Vec<_> = figures.cgroups.iter().collect();
    rows.sort_by_key(|(_, row)| Reverse(row.waiting_ns()));
    let mut table = Table::new(&rows);
    table
        .left("CGROUP", |(path, _)| show::cgroup(Some(path)))
        .right("RAN", |(_, row)| duration(row.run_ns))
        .right("WAITED", |(_, row)| duration(row.waiting_ns()))
        .right("WAITS", |(_, row)| grouped(row.waits()))
        .right("P99", |(_, row)| p99(row))
        .left("MAIN CAUSE", |(_, row)| main_cause(row));
    write!(out, "\n{table}")?;
    show::hidden(*hidden_rows, out)?;
    writeln!(out)
}

/// The bound of the bucket that holds the 99th percentile.
fn p99(row: &CgroupFigures) -> String {
    let (rank, mut so_far) = ((99 * row.waits()).div_ceil(100), 0);
    let bucket = row.buckets.iter().position(|count| {
        so_far += count;
        so_far >= rank.max(1)
    });
    show::or_absent(bucket, |bucket| match Figures::BOUNDS_NS.get(bucket) {
        Some(&bound_ns) => format!("≤ {}", duration(bound_ns)),
        None => format!("> {}", duration(Figures::BOUNDS_NS[bucket - 1])),
    })
}

fn main_cause(row: &CgroupFigures) -> String {
    let largest = row.causes.iter().filter(|&(_, &ns)| ns > 0).max_by_key(|&(_, ns)| ns);
    show::or_absent(largest, |(&cause, &ns)| {
        let culprit = row
            .culprits
            .iter()
            .chain(&row.held_by)
            .filter(|culprit| culprit.cause == cause)
            .max_by_key(|culprit| culprit.ns);
        let link = if cause == Cause::Unknown { "; CPU held by" } else { ":" };
        let by = culprit.map(|culprit| format!("{link} {}", printable(short_cgroup(&culprit.by))));
        format!(
            "{:>4} {cause}{}",
            percent(ns as f64 / row.waiting_ns() as f64, 0),
            by.unwrap_or_default()
        )
    })
}
