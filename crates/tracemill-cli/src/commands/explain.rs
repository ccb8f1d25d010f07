//! `tracemill explain`

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use tracemill::sched::GroupBy;
use tracemill::sched::explain::{
    Basis, Cause, Comparison, ExplainOptions, Explanation, Rise, Share, Stall, Victim,
};
use tracemill::text::{counted, duration, grouped, percent, printable, seconds};
use tracemill::{Clock, Result};

use crate::flags::{Kallsyms, Selection, Traces, limit};
use crate::outcome::Outcome;
use crate::show::{self, Table};

/// The most rows in each of the tables about one subject.
const ROWS: usize = 6;

/// Why a subject was not running; with no subject, the worst victims
#[derive(Args)]
#[command(
    after_help = "Example:\n  tracemill explain perf.data --cgroup /shop/api --kallsyms kallsyms.txt"
)]
pub struct Flags {
    #[command(flatten)]
    traces: Traces,
    /// A good recording to compare with, whose threads are matched by cgroup and name
    #[arg(long, value_name = "TRACE")]
    baseline: Option<PathBuf>,
    /// With no subject, explain this many victims
    #[arg(short = 'n', long, value_name = "N", value_parser = limit, default_value_t = ExplainOptions::default().victims)]
    limit: usize,
    /// Write JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    kallsyms: Kallsyms,
}

/// What the layout needs besides the report.
struct Page<'a> {
    flags: &'a Flags,
    clock: Clock,
}

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    let options = ExplainOptions {
        selection: flags.selection.clone().into(),
        symbols: flags.kallsyms.read()?,
        victims: flags.limit,
    };
    let clock = std::cell::OnceCell::new();
    let make = |outcome: &mut Outcome| {
        let (trace, baseline) =
            outcome.open_with_baseline(&flags.traces, flags.baseline.as_deref())?;
        clock.get_or_init(|| trace.infos()[0].clock.clone());
        Explanation::of(trace, baseline, &options)
    };
    let show = |report: &Explanation, out: &mut dyn Write| {
        Page { flags: &flags, clock: clock.get().cloned().unwrap_or_default() }.show(report, out)
    };
    outcome.report(flags.json, make, show).map(drop)
}

impl Page<'_> {
    fn show(&self, report: &Explanation, out: &mut dyn Write) -> io::Result<()> {
        let Some(victims) = &report.victims else {
            self.verdict(&report.victim, out)?;
            writeln!(out, "{}", show::coverage(&report.coverage, report.victim.discarded_waits))?;
            self.reasons(&report.victim, "", out)?;
            return self.details(&report.victim, out);
        };
        let coverage = show::coverage(&report.coverage, 0);
        match &report.victim.verdict {
            Some(verdict) if verdict.cause == Cause::None => {
                return writeln!(
                    out,
                    "The scheduler is not the problem: no thread waited long for a CPU.\n{coverage}\n\nThe most was {}: {}.",
                    printable(&report.victim.subject),
                    verdict.evidence.join("; ")
                );
            }
            None if report.victim.wait_ns.is_none() => {
                return writeln!(
                    out,
                    "No verdict. {}\n{coverage}",
                    printable(report.victim.reason.as_deref().unwrap_or_default())
                );
            }
            _ if !report.coverage.losses.is_empty() => writeln!(out, "{coverage}\n")?,
            _ => {}
        }
        for (rank, victim) in (1..).zip(victims) {
            write!(out, "{rank}. ")?;
            self.verdict(victim, out)?;
            let longest = victim.worst.first().map(|stall| stall.wait_ns);
            let [ran, waited, p99, longest] =
                [victim.time.map(|time| time.running_ns), victim.wait_ns, victim.p99_ns, longest]
                    .map(show::time);
            writeln!(
                out,
                "   {} ran {ran} and waited {waited}: p99 {p99}, longest {longest}",
                counted(victim.group.threads, "thread")
            )?;
            self.reasons(victim, "   ", out)?;
            let subject = match (&victim.group.cgroup, &victim.group.name) {
                (Some(cgroup), _) if cgroup != "/" => {
                    format!("--cgroup {}", show::quoted(short_argument(cgroup)))
                }
                (_, name) => format!("--name {}", show::quoted(name.as_deref().unwrap_or("?"))),
            };
            writeln!(
                out,
                "   More: tracemill explain{}{} {subject}\n",
                self.flags.traces, self.flags.kallsyms
            )?;
        }
        if report.hidden_victims > 0 {
            writeln!(
                out,
                "{} waited less badly; --limit all explains them.",
                counted(report.hidden_victims as u64, "other")
            )?;
        }
        if report.coverage.losses.is_empty() { writeln!(out, "{coverage}") } else { Ok(()) }
    }

    fn verdict(&self, victim: &Victim, out: &mut dyn Write) -> io::Result<()> {
        match &victim.verdict {
            Some(verdict) => writeln!(out, "{}", verdict.summary),
            None => writeln!(
                out,
                "No verdict for {}. {}",
                printable(&victim.subject),
                printable(victim.reason.as_deref().unwrap_or_default())
            ),
        }
    }

    /// The evidence, what changed, and what to try next.
    fn reasons(&self, victim: &Victim, indent: &str, out: &mut dyn Write) -> io::Result<()> {
        let (mut lines, gap) = (Vec::new(), if indent.is_empty() { "\n" } else { "" });
        if let Some(verdict) = &victim.verdict {
            let basis = match (verdict.basis, verdict.cause) {
                (Basis::Measured, _) => "measured",
                (Basis::Inferred, Cause::Throttled) => "inferred; cpu.max was not recorded",
                (Basis::Inferred, _) => "inferred",
            };
            lines.push(format!("Evidence ({basis}):"));
            lines.extend(verdict.evidence.iter().map(|evidence| format!("  {evidence}")));
        }
        if let Some(change) = &victim.change {
            let until = change
                .until_ns
                .map(|until_ns| format!(" until {}", seconds(until_ns)))
                .unwrap_or_default();
            lines.push(format!(
                "Changed: at {}{until}, waiting {}",
                self.time(change.at_ns),
                rise(&change.rise, victim)
            ));
        }
        lines.extend(
            victim
                .baseline
                .as_ref()
                .map(|baseline| format!("Baseline: {}", comparison(baseline, victim))),
        );
        lines.extend(victim.verdict.as_ref().map(|verdict| format!("Next: {}", verdict.next)));
        write!(out, "{}", if lines.is_empty() { "" } else { gap })?;
        lines.iter().try_for_each(|line| writeln!(out, "{indent}{line}"))
    }

    fn details(&self, victim: &Victim, out: &mut dyn Write) -> io::Result<()> {
        let (Some(time), Some(wait_ns)) = (victim.time, victim.wait_ns) else { return Ok(()) };
        let parts = time.parts().into_iter().filter(|&(_, ns)| ns > 0);
        let parts: Vec<_> = parts
            .map(|(name, ns)| {
                format!(
                    "{name} {} ({})",
                    duration(ns),
                    percent(ns as f64 / time.span_ns() as f64, 0)
                )
            })
            .collect();
        writeln!(
            out,
            "\nTime of {}: {}",
            counted(victim.group.threads, "thread"),
            parts.join(", ")
        )?;
        if victim.by_thread.len() > 1 {
            let mut table = Table::new(first(&victim.by_thread));
            show::group_columns(&mut table, GroupBy::Thread, |thread| &thread.group);
            for (index, (name, _)) in
                time.parts().into_iter().enumerate().filter(|(_, (_, ns))| *ns > 0)
            {
                table.right(&name.to_uppercase(), |thread| duration(thread.time.parts()[index].1));
            }
            write!(out, "\n{table}{}", more(&victim.by_thread, "thread"))?;
        }

        let (mut table, share) =
            (Table::new(first(&victim.causes)), |cause: &Share| cause.ns as f64 / wait_ns as f64);
        table
            .left("CAUSE", |cause| cause.cause.to_string())
            .left("BY", |cause| cause.culprit().unwrap_or_default())
            .right("WAITED", |cause| duration(cause.ns))
            .right("SHARE", |cause| percent(share(cause), 1))
            .left("", |cause| show::bar(share(cause), 20));
        write!(out, "\n{table}{}", more(&victim.causes, "cause"))?;

        let mut table = Table::new(first(&victim.wakers));
        table
            .left("WOKEN BY", |waker| {
                waker.name.as_deref().map_or("(an interrupt)".into(), printable)
            })
            .right("WAKEUPS", |waker| grouped(waker.wakeups))
            .right("AFTER SLEEPING", |waker| duration(waker.slept_ns));
        if !victim.wakers.is_empty() {
            write!(out, "\n{table}{}", more(&victim.wakers, "waker"))?;
        }
        if !victim.worst.is_empty() {
            writeln!(out, "\nWorst stalls:")?;
        }
        victim.worst.iter().try_for_each(|stall| self.stall(stall, out))
    }

    fn stall(&self, stall: &Stall, out: &mut dyn Write) -> io::Result<()> {
        let Stall { group, start_ns, wait_ns, is_open, causes } = stall;
        let main = causes.iter().take(2).filter(|share| share.ns >= wait_ns / 50);
        let mut parts: Vec<_> = main
            .clone()
            .map(|share| format!("{} {}", duration(share.ns), blamed(share.cause, &share.by)))
            .collect();
        let other_ns = wait_ns - main.map(|share| share.ns).sum::<u64>();
        parts.extend((other_ns >= wait_ns / 200).then(|| format!("{} other", duration(other_ns))));
        let (who, cpu, open) = (
            show::name(group.name.as_deref()),
            show::id(group.cpu),
            if *is_open { ", and still waiting" } else { "" },
        );
        writeln!(
            out,
            "  {}  {who} ({})  {} = {}{open}",
            self.time(*start_ns),
            show::id(group.tid),
            duration(*wait_ns),
            parts.join(" + ")
        )?;
        // A line of the history stands at the end of a run, so the victim's own comes a little later.
        let (from, to) = (
            seconds(*start_ns),
            seconds((start_ns + wait_ns).saturating_add((wait_ns / 4).max(5_000_000))),
        );
        writeln!(
            out,
            "    tracemill sched timehist{} --cpu {cpu} --from {from} --to {to}",
            self.flags.traces
        )
    }

    /// A time as the other commands print it, with the local time of day if the trace has that.
    fn time(&self, time_ns: u64) -> String {
        match self
            .clock
            .wall_time(time_ns)
            .map(|wall| jiff::tz::TimeZone::system().to_datetime(wall).time())
        {
            Some(of_day) => format!("{} ({of_day:.3})", seconds(time_ns)),
            None => seconds(time_ns),
        }
    }
}

fn first<T>(rows: &[T]) -> &[T] {
    &rows[..rows.len().min(ROWS)]
}

fn more<T>(rows: &[T], noun: &str) -> String {
    match rows.len().saturating_sub(ROWS) {
        0 => String::new(),
        hidden => format!("and {}, in --json\n", counted(hidden as u64, &format!("more {noun}"))),
    }
}

/// A container's cgroup by the start of its id, which is unique and far shorter than its path.
fn short_argument(path: &str) -> &str {
    let short = tracemill::sched::short_cgroup(path);
    let id = short
        .rsplit(['/', ' '])
        .next()
        .filter(|id| id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
    id.and_then(|id| path.get(path.find(id)?..)?.get(..id.len())).unwrap_or(path)
}

fn blamed(cause: Cause, by: &Option<String>) -> String {
    by.as_deref().map_or(cause.to_string(), |by| format!("{cause} {}", show::cgroup(Some(by))))
}

fn rise(rise: &Rise, victim: &Victim) -> String {
    let (before, after) = (duration(rise.before_ns_per_s), duration(rise.after_ns_per_s));
    let is_most = |growth: &&tracemill::sched::explain::Growth| {
        (Some(growth.cause), &growth.by) == (rise.cause, &rise.by)
    };
    let Some(most) =
        rise.causes.iter().find(is_most).filter(|_| rise.after_ns_per_s > rise.before_ns_per_s)
    else {
        return format!("went from {before} to {after} a second.");
    };
    // Without a verdict, whoever held the CPU may be innocent.
    let (why, cause) = if victim.verdict.is_some() {
        ("mostly from", blamed(most.cause, &most.by))
    } else {
        (
            "mostly behind",
            most.by.as_deref().map_or(most.cause.to_string(), |by| show::cgroup(Some(by))),
        )
    };
    format!(
        "rose from {before} to {after} a second, {why} {cause} (+{}).",
        duration(most.after_ns_per_s - most.before_ns_per_s)
    )
}

fn comparison(baseline: &Comparison, victim: &Victim) -> String {
    match &baseline.rise {
        Some(change) => format!(
            "p99 was {}, and is {}. Waiting {}",
            show::time(baseline.p99_ns),
            show::time(victim.p99_ns),
            rise(change, victim)
        ),
        None => printable(baseline.reason.as_deref().unwrap_or_default()),
    }
}
