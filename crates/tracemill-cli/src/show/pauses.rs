//! The sentences and tables about pauses, for the terminal and for the HTML page alike.

use tracemill::pauses::{Difference, Lengths, Pause, Pauses};
use tracemill::printable;
use tracemill::words::{counted, duration, grouped, percent};

use crate::show::{self, Table};

/// How the pauses stand against the goal, if there is one, and what G1 made of them.
pub fn verdict(report: &Pauses) -> Vec<String> {
    let Some(goal) = &report.goal else { return Vec::new() };
    let whose = if goal.is_own { "The recording's goal" } else { "The goal" };
    let result = match goal.violations.len() as u64 {
        0 if goal.met.is_none() => "cannot be checked, since pauses may be missing".into(),
        0 if goal.met == Some(false) => "was missed through pauses that were not recorded".into(),
        0 if report.caveats.is_empty() => "was met".into(),
        0 => "was met by the pauses that were recorded".into(),
        count => format!("was missed after {}", counted(count, noun(report))),
    };
    let worst = match (goal.worst.map(|worst| worst.gc_time_ns), report.may_lack_pauses) {
        (None, true) => String::new(),
        (ns, _) => {
            format!(" The worst slice holds {}{}.", at_least(report), duration(ns.unwrap_or(0)))
        }
    };
    let verdict = format!("{whose}, at most {}, {result}.{worst}", goal.goal);
    let Some((own_ns, own_violations)) = goal.own_worst_ns.zip(goal.own_violations) else {
        return vec![verdict];
    };
    let reason = goal.worst.and_then(|worst| match worst.own {
        Some(own) => own.difference,
        None if worst.gc_id.is_none() && report.stops.is_some() => Some(Difference::OtherStops),
        None => Some(Difference::UncountedPauses),
    });
    let said = match own_violations {
        0 if goal.met.is_none() => "not missed in what was recorded".into(),
        0 => "met".into(),
        count => format!("missed after {}", counted(count, "pause")),
    };
    let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    vec![
        verdict,
        format!("By G1's own figures it was {said}, with {} at worst{reason}.", duration(own_ns)),
    ]
}

/// Whether the report counts more than GC pauses.
fn has_other_stops(report: &Pauses) -> bool {
    report.stops.is_some() && !beside(report).1.is_empty()
}

/// What the goal and the curve count.
pub fn noun(report: &Pauses) -> &'static str {
    if has_other_stops(report) { "stop" } else { "pause" }
}

fn at_least(report: &Pauses) -> &'static str {
    if report.may_lack_pauses { "at least " } else { "" }
}

/// How many pauses there are, and what share of the time they take.
pub fn total(report: &Pauses) -> String {
    let (count, span_ns) = (report.counted().len() as u64, report.to_ns - report.from_ns);
    let what = match &report.thread {
        Some(thread) => format!(
            "{} ({}): {}",
            show::name(thread.name.as_deref()),
            show::id(thread.tid),
            counted(count, "wait")
        ),
        None => counted(count, noun(report)),
    };
    let share = |ns| percent(ns as f64 / span_ns.max(1) as f64, 1);
    let what = match report.pause_ns {
        Some(ns) => {
            format!("{what}, {}{} in all: {} of", at_least(report), duration(ns), share(ns))
        }
        None if count == 0 => "No pause is recorded in".into(),
        None => format!("{what} recorded in"),
    };
    let gc_ns = report.gc_pause_ns.filter(|_| has_other_stops(report));
    let gc = gc_ns.map(|ns| format!(", with {} in GC pauses", duration(ns)));
    format!("{what} {}{}", duration(span_ns), gc.unwrap_or_default())
}

/// The same, and what is missing.
pub fn summary(report: &Pauses) -> String {
    let damaged = if report.complete { "" } else { ", the trace is damaged" };
    format!("{}; {}{damaged}", total(report), report.losses)
}

pub fn notes(report: &Pauses) -> impl Iterator<Item = String> {
    report.caveats.iter().map(|caveat| format!("Note: {caveat}."))
}

/// The kind of `pause` and its length, with `gap` between them.
pub fn described(pause: &Pause, gap: &str) -> String {
    let kind = printable(&**pause.collector.as_ref().unwrap_or(&pause.name));
    format!("{kind}{gap}{}", duration(pause.duration_ns))
}

/// What stops threads besides GC pauses, and a title for it.
pub fn beside(report: &Pauses) -> (&'static str, Vec<Lengths>) {
    let Pauses { time_to_safepoint, safepoints, vm_operations, allocation_stalls, .. } = report;
    let all = [time_to_safepoint, vm_operations, safepoints, allocation_stalls];
    let title = if report.stops.is_some() { "ALSO COUNTED" } else { "NOT IN THE CURVE" };
    (title, all.into_iter().flatten().cloned().collect())
}

pub fn lengths<'a>(title: &str, rows: &'a [Lengths]) -> Table<'a, Lengths> {
    let mut table = Table::new(rows);
    table
        .left(title, |row| printable(&row.name))
        .right("COUNT", |row| grouped(row.count))
        .right("TOTAL", |row| duration(row.total_ns))
        .right("P50", |row| duration(row.p50_ns))
        .right("P90", |row| duration(row.p90_ns))
        .right("P99", |row| duration(row.p99_ns))
        .right("MAX", |row| duration(row.max_ns));
    table
}
