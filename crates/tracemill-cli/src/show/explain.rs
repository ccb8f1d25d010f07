//! The sentences of an explanation, for the terminal and for the HTML page alike.

use tracemill::sched::explain::{
    Basis, Cause, Comparison, Explanation, MOST_VICTIMS, Rise, Share, Stall, ThreadTime, TimeSplit,
    Verdict, Victim,
};
use tracemill::sched::{Coverage, GroupBy};
use tracemill::words::{counted, duration, seconds};
use tracemill::{Clock, printable};

use crate::flags::Question;
use crate::show::{self, Table};

/// What some sentences need besides the report.
pub struct Wording<'a> {
    pub question: &'a Question,
    pub clock: &'a Clock,
    pub coverage: &'a Coverage,
}

/// A verdict, or the want of one and the reason.
pub struct Headline(pub String, pub Option<String>);

impl std::fmt::Display for Headline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)?;
        self.1.iter().try_for_each(|reason| write!(f, " {reason}"))
    }
}

/// The verdict on the subject, or on the whole machine.
pub fn headline(report: &Explanation) -> Headline {
    let Explanation { victim, victims, .. } = report;
    let Headline(own, reason) = verdict(victim);
    let headline = match &victim.verdict {
        Some(verdict) if victims.is_some() && verdict.cause == Cause::None => match verdict.partial {
            true => "Preemption is not the problem: no thread waited long after one. The trace has no wakeups, so other waits are unknown.".into(),
            false if report.has_stacks => "The scheduler is not the problem: no thread waited long for a CPU, or was blocked for long.".into(),
            false => "The scheduler is not the problem: no thread waited long for a CPU.".into(),
        },
        None if victims.is_some() && victim.explained_ns().is_none() => "No verdict.".into(),
        _ => own,
    };
    Headline(headline, reason)
}

pub fn is_blocked(victim: &Victim) -> bool {
    victim.verdict.as_ref().is_some_and(|verdict| verdict.cause == Cause::Blocked)
}

pub fn verdict(victim: &Victim) -> Headline {
    let none = || format!("No verdict for {}.", printable(&victim.subject));
    let summary = victim.verdict.as_ref().map_or_else(none, |verdict| verdict.summary.clone());
    Headline(summary, victim.reason.as_ref().map(printable))
}

/// What the report covers, and where its waits start.
pub fn covered(report: &Explanation) -> String {
    let Explanation { victim, victims, coverage, wait_start, .. } = report;
    let is_counted = victims.is_none() && victim.wait_ns.is_some();
    let start = wait_start.as_ref().map(|event| format!("; waits start at {event}"));
    show::coverage(coverage, victim.discarded_waits * u64::from(is_counted))
        + &start.unwrap_or_default()
}

/// The heading of the evidence.
pub fn basis(verdict: &Verdict) -> String {
    let basis = match (verdict.basis, verdict.cause) {
        (Basis::Measured, _) => "measured",
        (Basis::Inferred, Cause::Throttled) => "inferred; cpu.max was not recorded",
        (Basis::Inferred, _) => "inferred",
    };
    format!("Evidence ({basis}{})", if verdict.partial { "; partial" } else { "" })
}

pub fn hidden_victims(report: &Explanation) -> Option<String> {
    let others = counted(report.hidden_victims as u64, "other");
    (report.hidden_victims > 0)
        .then(|| format!("{others} waited less badly; --limit all explains up to {MOST_VICTIMS}."))
}

/// Where some threads' time went, given how much of their sleep was blocked, idle and undecided.
pub fn parts(time: TimeSplit, [blocked, idle, undecided]: [u64; 3]) -> [(&'static str, u64); 6] {
    [
        ("running", time.running_ns),
        ("runnable", time.waiting_ns),
        ("blocked", blocked),
        ("idle", idle),
        ("undecided", undecided),
        ("unknown", time.unknown_ns),
    ]
}

/// Where the time of each of `threads` went. It has a column for each part that any has.
pub fn threads(threads: &[ThreadTime]) -> Table<'_, ThreadTime> {
    let of = |it: &ThreadTime| parts(it.time, [it.blocked_ns, it.idle_ns, it.undecided_ns]);
    let mut table = Table::new(threads);
    show::group_columns(&mut table, GroupBy::Thread, |thread| &thread.group);
    for (index, (name, _)) in parts(TimeSplit::default(), [0; 3]).into_iter().enumerate() {
        if threads.iter().any(|thread| of(thread)[index].1 > 0) {
            table.right(&name.to_uppercase(), |thread| duration(of(thread)[index].1));
        }
    }
    table
}

pub fn stalled(Stall { group, .. }: &Stall) -> String {
    format!("{} ({})", show::name(group.name.as_deref()), show::id(group.tid))
}

/// The parts that a stall is the sum of.
pub fn stall_causes(Stall { wait_ns, is_open, causes, .. }: &Stall) -> String {
    let main = causes.iter().take(2).filter(|share| share.ns >= wait_ns / 50);
    let mut parts: Vec<_> = main
        .clone()
        .map(|share| format!("{} {}", duration(share.ns), blamed_share(share)))
        .collect();
    let other_ns = wait_ns - main.map(|share| share.ns).sum::<u64>();
    let other = match parts.len() {
        0 => format!("in {}", counted(causes.len() as u64, "small part")),
        _ => "other".into(),
    };
    parts.extend((other_ns > wait_ns / 200).then(|| format!("{} {other}", duration(other_ns))));
    parts.join(" + ") + if *is_open { ", and still waiting" } else { "" }
}

impl Wording<'_> {
    pub fn change(&self, victim: &Victim) -> Option<String> {
        let change = victim.change.as_ref()?;
        let until = change.until_ns.map(|until_ns| format!(" until {}", seconds(until_ns)));
        let (at, until) = (self.time(change.at_ns), until.unwrap_or_default());
        Some(format!("Changed: at {at}{until}, waiting {}", rise(&change.rise, victim)))
    }

    /// The command that explains `victim` alone, from the same times and CPUs.
    pub fn command_for(&self, victim: &Victim) -> String {
        let Question { traces, names, baseline, .. } = self.question;
        let baseline = baseline.as_ref().map(|path| option("--baseline", &path.to_string_lossy()));
        format!(
            "tracemill explain{traces}{names}{}{}",
            baseline.unwrap_or_default(),
            self.flags_for(victim)
        )
    }

    /// The command that draws where `victim` slept.
    pub fn command_to_draw(&self, victim: &Victim) -> String {
        let Question { traces, names, .. } = self.question;
        format!("tracemill flame{traces}{names}{} -o blocked.svg", self.flags_for(victim))
    }

    fn flags_for(&self, victim: &Victim) -> String {
        let subject = match (&victim.group.cgroup, victim.group.name.as_deref(), victim.group.pid) {
            (Some(cgroup), ..) if cgroup != "/" => option("--cgroup", short_argument(cgroup)),
            (_, None, _) if let Some(tid) = victim.group.tid => option("--tid", &tid.to_string()),
            (_, None, Some(pid)) => option("--pid", &pid.to_string()),
            (_, name, _) => option("--name", name.unwrap_or("*")),
        };
        self.question.selection.scope(self.coverage) + &subject
    }

    pub fn command_to_show(&self, stall: &Stall) -> String {
        let Question { traces, selection, .. } = self.question;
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
    pub fn time(&self, time_ns: u64) -> String {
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

/// A flag and its value after a space, such that a shell and the program both take it as it is.
fn option(flag: &str, value: &str) -> String {
    // What cannot be printed cannot be pasted, but in a name a wildcard can stand for it.
    let is_lost =
        |c: char| c == char::REPLACEMENT_CHARACTER || printable(c.to_string()) != c.to_string();
    let value = if flag == "--name" { value.replace(is_lost, "*") } else { value.into() };
    format!(
        " {flag}{}{}",
        if value.starts_with('-') { '=' } else { ' ' },
        crate::flags::quoted(&value)
    )
}

/// A container's cgroup by the start of its id, which is unique and far shorter than its path.
fn short_argument(path: &str) -> &str {
    let short = tracemill::sched::short_cgroup(path);
    let is_id = |id: &str| id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let id = short.rsplit(['/', ' ']).next().filter(|id| is_id(id.trim_start_matches("conmon-")));
    id.and_then(|id| path.get(path.find(id)?..)?.get(..id.len())).unwrap_or(path)
}

fn blamed_share(share: &Share) -> String {
    match share.culprit().filter(|_| share.by.as_deref() == Some("/")) {
        Some(names) => format!("{} {names}", share.cause),
        None => blamed(share.cause, &share.by),
    }
}

pub fn blamed(cause: Cause, by: &Option<String>) -> String {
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

pub fn comparison(victim: &Victim) -> Option<String> {
    let baseline = victim.baseline.as_ref()?;
    let Comparison { rise: change, p99_ns, reason, coverage, .. } = baseline;
    let Some(change) = change else {
        return Some(format!("Baseline: {}.", printable(reason.as_deref().unwrap_or_default())));
    };
    let flaws = if coverage.is_whole() {
        String::new()
    } else {
        format!(" ({})", show::coverage(coverage, 0))
    };
    let (before, now) = (show::time(*p99_ns), show::time(victim.p99_ns));
    let blocked = (baseline.blocked_before_ns_per_s.zip(baseline.blocked_after_ns_per_s))
        .filter(|&(before, after)| before.max(after) > change.after_ns_per_s / 10)
        .map(|(before, after)| {
            format!(" Blocked time went from {} to {} a second.", duration(before), duration(after))
        });
    Some(format!(
        "Baseline{flaws}: p99 was {before}, and is {now}. Waiting {}{}",
        rise(change, victim),
        blocked.unwrap_or_default()
    ))
}
