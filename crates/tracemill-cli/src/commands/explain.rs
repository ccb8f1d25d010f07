//! `tracemill explain`

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use tracemill::sched::explain::{
    Basis, Cause, Comparison, ExplainOptions, Explanation, MOST_VICTIMS, Rise, Share, Stall, Victim,
};
use tracemill::sched::{Coverage, GroupBy};
use tracemill::text::{counted, duration, grouped, percent, printable, seconds};
use tracemill::{Clock, Result};

use crate::flags::{Kallsyms, Selection, Traces, limit};
use crate::outcome::Outcome;
use crate::show::{self, Table};

/// The most rows in each of the tables about one subject.
const ROWS: usize = 6;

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
    coverage: &'a Coverage,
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
        let clock = clock.get().cloned().unwrap_or_default();
        Page { flags: &flags, clock, coverage: &report.coverage }.show(report, out)
    };
    outcome.report(flags.json, make, show).map(drop)
}

impl Page<'_> {
    fn show(&self, report: &Explanation, out: &mut dyn Write) -> io::Result<()> {
        if let Some(gc) = &report.gc {
            show::gc(gc, |time_ns| self.time(time_ns), out)?;
            writeln!(out)?;
        } else if let Some(reason) = &report.gc_reason {
            writeln!(out, "GC pauses are not explained: {}.\n", printable(reason))?;
        }
        let Some(victims) = &report.victims else {
            self.verdict(&report.victim, out)?;
            writeln!(out, "{}", show::coverage(&report.coverage, report.victim.discarded_waits))?;
            self.reasons(&report.victim, "", out)?;
            return self.details(&report.victim, out);
        };
        let coverage = show::coverage(&report.coverage, 0);
        match &report.victim.verdict {
            Some(verdict) if verdict.cause == Cause::None => {
                writeln!(
                    out,
                    "The scheduler is not the problem: no thread waited long for a CPU.\n{coverage}\n\n{} waited most: {}.",
                    printable(&report.victim.subject),
                    verdict.evidence.join("; ").trim_start_matches("it waited ")
                )?;
                return comparison(&report.victim).map_or(Ok(()), |line| writeln!(out, "{line}"));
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
            writeln!(out, "   More: {}\n", self.command_for(victim))?;
        }
        if report.hidden_victims > 0 {
            writeln!(
                out,
                "{} waited less badly; --limit all explains up to {MOST_VICTIMS}.",
                counted(report.hidden_victims as u64, "other")
            )?;
        }
        if report.coverage.losses.is_empty() { writeln!(out, "{coverage}") } else { Ok(()) }
    }

    /// The command that explains `victim` alone, from the same times and CPUs.
    fn command_for(&self, victim: &Victim) -> String {
        let Flags { traces, kallsyms, selection, baseline, .. } = self.flags;
        let subject = match (&victim.group.cgroup, victim.group.name.as_deref().unwrap_or("*")) {
            (Some(cgroup), _) if cgroup != "/" => option("--cgroup", short_argument(cgroup)),
            (_, name) => option("--name", name),
        };
        let baseline = baseline.as_ref().map(|path| option("--baseline", &path.to_string_lossy()));
        let (baseline, scope) = (baseline.unwrap_or_default(), selection.scope(self.coverage));
        format!("tracemill explain{traces}{kallsyms}{baseline}{scope}{subject}")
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
        lines.extend(comparison(victim));
        lines.extend(victim.verdict.as_ref().map(|verdict| format!("Next: {}", verdict.next)));
        write!(out, "{}", if lines.is_empty() { "" } else { gap })?;
        lines.iter().try_for_each(|line| writeln!(out, "{indent}{line}"))
    }

    fn details(&self, victim: &Victim, out: &mut dyn Write) -> io::Result<()> {
        let (Some(time), Some(wait_ns)) = (victim.time, victim.wait_ns) else { return Ok(()) };
        let known_ns = (time.span_ns() - time.unknown_ns) as f64;
        let part = |(name, ns)| match name {
            "unknown" => format!("{name} {}", duration(ns)),
            _ => format!("{name} {} ({})", duration(ns), percent(ns as f64 / known_ns, 0)),
        };
        let parts: Vec<_> = time.parts().into_iter().filter(|&(_, ns)| ns > 0).map(part).collect();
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
        // Without a verdict, whoever held the CPU may be innocent.
        let [what, who] =
            if victim.verdict.is_some() { ["CAUSE", "BY"] } else { ["ON ITS CPU", "WHO"] };
        table
            .left(what, |cause| cause.cause.to_string())
            .left(who, |cause| cause.culprit().unwrap_or_default())
            .right("WAITED", |cause| duration(cause.ns))
            .right("SHARE", |cause| percent(share(cause), 1))
            .left("", |cause| show::bar(share(cause), 20));
        if !victim.causes.is_empty() {
            write!(out, "\n{table}{}", more(&victim.causes, "row"))?;
        }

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
        let Stall { group, start_ns, wait_ns, is_open, causes, .. } = stall;
        let main = causes.iter().take(2).filter(|share| share.ns >= wait_ns / 50);
        let mut parts: Vec<_> = main
            .clone()
            .map(|share| format!("{} {}", duration(share.ns), blamed_share(share)))
            .collect();
        let other_ns = wait_ns - main.map(|share| share.ns).sum::<u64>();
        parts.extend((other_ns > wait_ns / 200).then(|| format!("{} other", duration(other_ns))));
        let (who, open) =
            (show::name(group.name.as_deref()), if *is_open { ", and still waiting" } else { "" });
        writeln!(
            out,
            "  {}  {who} ({})  {} = {}{open}",
            self.time(*start_ns),
            show::id(group.tid),
            duration(*wait_ns),
            parts.join(" + ")
        )?;
        writeln!(out, "    {}", self.command_to_show(stall))
    }

    fn command_to_show(&self, stall: &Stall) -> String {
        let Flags { traces, selection, .. } = self.flags;
        let Stall { group, start_ns, wait_ns, .. } = stall;
        let (tid, from) = (show::id(group.tid), seconds(*start_ns));
        let up_to = |end_ns: u64| seconds(end_ns.saturating_add(999));
        // A thread's line in the history, with its delay, stands at the end of the run that follows.
        match stall.run_end_ns {
            Some(end_ns) => {
                let (cpu, to) = (show::id(group.cpu), up_to(end_ns));
                format!("tracemill sched timehist{traces} --cpu {cpu} --from {from} --to {to}")
            }
            None if stall.is_open => {
                format!(
                    "tracemill sched latency{traces}{} --tid {tid}",
                    selection.scope(self.coverage)
                )
            }
            None => {
                let to = up_to(start_ns + wait_ns);
                format!("tracemill sched latency{traces} --tid {tid} --from {from} --to {to}")
            }
        }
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

/// A flag and its value after a space, such that a shell and the program both take it as it is.
fn option(flag: &str, value: &str) -> String {
    // What cannot be printed cannot be pasted, but in a name a wildcard can stand for it.
    let is_lost =
        |c: char| c == char::REPLACEMENT_CHARACTER || printable(c.to_string()) != c.to_string();
    let value = if flag == "--name" { value.replace(is_lost, "*") } else { value.into() };
    format!(" {flag}{}{}", if value.starts_with('-') { '=' } else { ' ' }, show::quoted(&value))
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

fn blamed_share(share: &Share) -> String {
    match share.culprit().filter(|_| share.by.as_deref() == Some("/")) {
        Some(names) => format!("{} {names}", share.cause),
        None => blamed(share.cause, &share.by),
    }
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
    let gain_ns = most.after_ns_per_s - most.before_ns_per_s;
    if gain_ns < (rise.after_ns_per_s - rise.before_ns_per_s) / 5 {
        return format!("rose from {before} to {after} a second, with no one main culprit.");
    }
    // Without a verdict, whoever held the CPU may be innocent.
    let (why, cause) = if victim.verdict.is_some() {
        ("mostly from", blamed(most.cause, &most.by))
    } else {
        (
            "mostly behind",
            most.by.as_deref().map_or(most.cause.to_string(), |by| show::cgroup(Some(by))),
        )
    };
    format!("rose from {before} to {after} a second, {why} {cause} (+{}).", duration(gain_ns))
}

fn comparison(victim: &Victim) -> Option<String> {
    let Comparison { rise: change, p99_ns, reason, coverage, .. } = victim.baseline.as_ref()?;
    let Some(change) = change else {
        return Some(format!("Baseline: {}.", printable(reason.as_deref().unwrap_or_default())));
    };
    let is_whole = coverage.losses.is_empty() && coverage.complete;
    let flaws =
        if is_whole { String::new() } else { format!(" ({})", show::coverage(coverage, 0)) };
    let (before, now) = (show::time(*p99_ns), show::time(victim.p99_ns));
    Some(format!(
        "Baseline{flaws}: p99 was {before}, and is {now}. Waiting {}",
        rise(change, victim)
    ))
}
