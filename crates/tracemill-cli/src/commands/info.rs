//! `tracemill info`

use std::io::{self, Write};

use clap::Args;
use tracemill::words::{counted, duration, grouped, seconds};
use tracemill::{Result, Summary, printable};

use crate::flags::Traces;
use crate::outcome::Outcome;
use crate::show::{self, Table};

#[derive(Args)]
#[command(after_help = "Example:\n  tracemill info perf.data")]
pub struct Flags {
    #[command(flatten)]
    traces: Traces,
    /// Also list each CTF packet, LTT sub-buffer or trace.dat page, with its data size and losses
    #[arg(long)]
    packets: bool,
    /// Write JSON
    #[arg(long)]
    json: bool,
}

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    if flags.packets {
        let trace = outcome.open(&flags.traces, true)?;
        let summary = Summary::of(trace)?;
        return super::packets::list(trace, &summary, flags.json, show);
    }
    outcome
        .report(flags.json, |outcome| Summary::of(outcome.open(&flags.traces, false)?), show)
        .map(drop)
}

fn show(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let mut facts: Vec<_> = summary.traces.iter().flat_map(show::trace_facts).collect();
    if let Some((first_ns, last_ns)) = summary.first_ns.zip(summary.last_ns) {
        let wall =
            summary.traces[0].clock.wall_time(first_ns).map(|wall| format!(", starting {wall:.6}"));
        let (length, first, last) =
            (duration(last_ns - first_ns), seconds(first_ns), seconds(last_ns));
        facts.push((
            "Time",
            format!("{length}, from {first} to {last}{}", wall.unwrap_or_default()),
        ));
    }
    let mut events = format!("{}, {}", grouped(summary.events), summary.losses);
    if !summary.losses.is_empty() {
        events += &format!(" in {}", counted(summary.losses.losses, "place"));
    }
    if summary.out_of_order > 0 {
        events += &format!(", {} out of order", grouped(summary.out_of_order));
    }
    facts.push(("Events", events));
    for (analysis, support) in &summary.analyses {
        facts.push((
            analysis,
            support.reason.as_ref().map_or("yes".into(), |reason| format!("no: {reason}")),
        ));
    }
    for (label, fact) in facts.iter().filter(|(_, fact)| !fact.is_empty()) {
        writeln!(out, "{label:<14} {}", printable(fact))?;
    }

    let mut counts: Vec<_> = summary.counts.iter().collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let mut table = Table::new(&counts);
    table.right("COUNT", |&(_, &count)| grouped(count)).left("EVENT", |(name, _)| printable(name));
    write!(out, "{}{table}", if counts.is_empty() { "" } else { "\n" })
}
