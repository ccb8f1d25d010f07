//! `tracemill explain`

use std::io::{self, Write};

use clap::Args;
use tracemill::sched::explain::{Blocking, Cause, Explanation, Share, Stall, TimeSplit, Victim};
use tracemill::words::{counted, duration, grouped, percent};
use tracemill::{Result, printable};

use crate::flags::Question;
use crate::outcome::Outcome;
use crate::show::explain::is_blocked;
use crate::show::{self, Table, Wording, blocked, explain, first, more};

#[derive(Args)]
#[command(
    after_help = "Example:\n  tracemill explain perf.data --cgroup /shop/api --kallsyms kallsyms.txt"
)]
pub struct Flags {
    /// Write JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    question: Question,
}

struct Page<'a>(Wording<'a>);

pub fn run(Flags { json, question }: Flags, outcome: &mut Outcome) -> Result<()> {
    let options = question.options()?;
    let clock = std::cell::OnceCell::new();
    let make = |outcome: &mut Outcome| {
        let (trace, baseline) =
            outcome.open_with_baseline(&question.traces, question.baseline.as_deref())?;
        clock.get_or_init(|| trace.infos()[0].clock.clone());
        Explanation::of(trace, baseline, &options)
    };
    let show = |report: &Explanation, out: &mut dyn Write| {
        let clock = clock.get().cloned().unwrap_or_default();
        Page(Wording { question: &question, clock: &clock, coverage: &report.coverage })
            .show(report, out)
    };
    outcome.report(json, make, show).map(drop)
}

impl Page<'_> {
    fn show(&self, report: &Explanation, out: &mut dyn Write) -> io::Result<()> {
        if let Some(gc) = &report.gc {
            show::gc::write(gc, |time_ns| self.0.time(time_ns), out)?;
            writeln!(out)?;
        } else if let Some(reason) = show::gc::reason(report) {
            writeln!(out, "{reason}\n")?;
        }
        let headline = explain::headline(report).to_string();
        let coverage = [&[explain::covered(report)], &report.notes[..]].concat().join("\n");
        let Some(victims) = &report.victims else {
            writeln!(out, "{headline}\n{coverage}")?;
            self.reasons(&report.victim, "", out)?;
            return self.details(&report.victim, out);
        };
        match &report.victim.verdict {
            Some(verdict) if verdict.cause == Cause::None => {
                let most = report.victim.waited_most().map(|most| format!("\n\n{most}"));
                writeln!(out, "{headline}\n{coverage}{}", most.unwrap_or_default())?;
                return explain::comparison(&report.victim)
                    .map_or(Ok(()), |line| writeln!(out, "{line}"));
            }
            None if report.victim.explained_ns().is_none() => {
                return writeln!(out, "{headline}\n{coverage}");
            }
            _ if !report.coverage.is_whole() => writeln!(out, "{coverage}\n")?,
            _ => {}
        }
        for (rank, victim) in (1..).zip(victims) {
            writeln!(out, "{rank}. {}", explain::verdict(victim))?;
            let longest = victim.worst.first().map(|stall| stall.wait_ns);
            let [ran, waited, p99, longest] =
                [victim.time.map(|time| time.running_ns), victim.wait_ns, victim.p99_ns, longest]
                    .map(show::time);
            let threads = counted(victim.group.threads, "thread");
            match victim.preemption_wait_ns.map(duration) {
                Some(waited) => writeln!(
                    out,
                    "   {threads} waited {waited} after preemptions: longest {longest}"
                )?,
                None if is_blocked(victim) => {
                    let longest = victim.blocking.worst_blocked.first().map(|it| it.blocked_ns);
                    let [blocked, longest] = [victim.blocking.blocked_ns, longest].map(show::time);
                    writeln!(
                        out,
                        "   {threads}: running {ran}, runnable {waited}, blocked {blocked}; longest stall {longest}"
                    )?
                }
                None => writeln!(
                    out,
                    "   {threads} ran {ran} and waited {waited}: p99 {p99}, longest {longest}"
                )?,
            }
            self.reasons(victim, "   ", out)?;
            writeln!(out, "   More: {}\n", self.0.command_for(victim))?;
        }
        explain::hidden_victims(report).iter().try_for_each(|line| writeln!(out, "{line}"))?;
        if report.coverage.is_whole() { writeln!(out, "{coverage}") } else { Ok(()) }
    }

    /// The evidence, what changed, and what to try next.
    fn reasons(&self, victim: &Victim, indent: &str, out: &mut dyn Write) -> io::Result<()> {
        let (mut lines, gap) = (Vec::new(), if indent.is_empty() { "\n" } else { "" });
        if let Some(verdict) = &victim.verdict {
            lines.push(format!("{}:", explain::basis(verdict)));
            lines.extend(verdict.evidence.iter().map(|evidence| format!("  {evidence}")));
        }
        lines.extend(self.0.change(victim));
        lines.extend(explain::comparison(victim));
        lines.extend(victim.verdict.as_ref().map(|verdict| format!("Next: {}", verdict.next)));
        write!(out, "{}", if lines.is_empty() { "" } else { gap })?;
        lines.iter().try_for_each(|line| writeln!(out, "{indent}{line}"))
    }

    fn details(&self, victim: &Victim, out: &mut dyn Write) -> io::Result<()> {
        let Some(wait_ns) = victim.explained_ns() else { return Ok(()) };
        victim.time.iter().try_for_each(|&time| self.times(victim, time, out))?;
        // The larger part comes first, and the smaller only if it is not far smaller.
        let blocked_ns = victim.blocking.blocked_ns.unwrap_or(0);
        if is_blocked(victim) {
            self.blocked(&victim.blocking, out)?;
        }
        if !is_blocked(victim) || wait_ns > blocked_ns / 10 {
            self.waits(victim, wait_ns, out)?;
        }
        if !is_blocked(victim) && blocked_ns > wait_ns / 10 {
            self.blocked(&victim.blocking, out)?;
        }
        let stacks = &blocked::by_place(&victim.blocking.undecided_stacks);
        if victim.blocking.undecided_ns > Some(wait_ns.max(blocked_ns) / 10) {
            write!(out, "\n{}{}", blocked::stacks(first(stacks)), more(stacks, "stack"))?;
        }
        if is_blocked(victim) && !victim.blocking.stacks.is_empty() {
            writeln!(out, "\nFlame graph: {}", self.0.command_to_draw(victim))?;
        }
        Ok(())
    }

    fn blocked(&self, blocking: &Blocking, out: &mut dyn Write) -> io::Result<()> {
        let Blocking { roots, stacks, worst_blocked, .. } = blocking;
        let stacks = &blocked::by_place(stacks);
        let table = blocked::roots(first(roots), blocking.blocked_ns.unwrap_or(0));
        write!(out, "\n{table}{}", more(roots, "row"))?;
        if !stacks.is_empty() {
            write!(out, "\n{}{}", blocked::stacks(first(stacks)), more(stacks, "stack"))?;
        }
        writeln!(out, "\nLongest blocked:")?;
        for stall in worst_blocked {
            writeln!(out, "  {}  {}", self.0.time(stall.start_ns), blocked::stall(stall))?;
            let lines = blocked::chains(stall);
            for (index, line) in (1..).zip(&lines) {
                writeln!(out, "    {} {line}", if index < lines.len() { '├' } else { '└' })?;
            }
        }
        Ok(())
    }

    fn waits(&self, victim: &Victim, wait_ns: u64, out: &mut dyn Write) -> io::Result<()> {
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
            .bars(|cause| Some(share(cause)));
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

    fn times(&self, victim: &Victim, time: TimeSplit, out: &mut dyn Write) -> io::Result<()> {
        let why = match self.0.coverage.is_whole() {
            _ if self.0.question.selection.has_cpus() => {
                "on other CPUs, or before a thread's first event"
            }
            true => "before a thread's first event",
            false => "events are missing",
        };
        let known_ns = (time.span_ns() - time.unknown_ns) as f64;
        let part = |(name, ns)| match name {
            "unknown" => format!("{name} {} ({why})", duration(ns)),
            _ => format!("{name} {} ({})", duration(ns), percent(ns as f64 / known_ns, 0)),
        };
        let Blocking { blocked_ns, idle_ns, undecided_ns, .. } = victim.blocking;
        let parts = explain::parts(
            time,
            [blocked_ns, idle_ns, undecided_ns].map(Option::unwrap_or_default),
        );
        let parts: Vec<_> = parts.into_iter().filter(|&(_, ns)| ns > 0).map(part).collect();
        writeln!(
            out,
            "\nTime of {}: {}",
            counted(victim.group.threads, "thread"),
            parts.join(", ")
        )?;
        if victim.by_thread.len() > 1 {
            let table = explain::threads(first(&victim.by_thread));
            write!(out, "\n{table}{}", more(&victim.by_thread, "thread"))?;
        }
        Ok(())
    }

    fn stall(&self, stall: &Stall, out: &mut dyn Write) -> io::Result<()> {
        let (at, who) = (self.0.time(stall.start_ns), explain::stalled(stall));
        writeln!(
            out,
            "  {at}  {who}  {} = {}",
            duration(stall.wait_ns),
            explain::stall_causes(stall)
        )?;
        writeln!(out, "    {}", self.0.command_to_show(stall))
    }
}
