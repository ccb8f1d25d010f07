//! The sentences and tables about pauses, for the terminal and for the HTML page alike.

use tracemill::pauses::{Difference, Lengths, Pause, Pauses};
use tracemill::printable;
use tracemill_model::words::{counted, duration, grouped, percent};

use crate::show::{self, Table};

/// How the pauses stand against the goal, if there is one, and what G1 made of them.
pub fn verdict(report: &Pauses) -> Vec<String> {
    let Some(goal) = &report.goal else { return Vec::new() };
    let whose = if goal.is_own { "The recording's goal" } else { "The goal" };
    let worst = duration(goal.worst.map_or(0, |worst| worst.gc_time_ns));
    let result = match goal.violations.len() as u64 {
        0 if !goal.met => "was missed through pauses that were not recorded".into(),
        0 if report.complete && report.caveats.is_empty() => "was met".into(),
        0 => "was met by the pauses that were recorded".into(),
        count => format!("was missed after {}", counted(count, "pause")),
    };
    let verdict =
        format!("{whose}, at most {}, {result}. The worst slice holds {worst}.", goal.goal);
    let Some((own_ns, own_violations)) = goal.own_worst_ns.zip(goal.own_violations) else {
        return vec![verdict];
    };
    let reason = goal.worst.and_then(|worst| match worst.own {
        Some(own) => own.difference,
        None => Some(Difference::UncountedPauses),
    });
    let said = match own_violations {
        0 => "met".into(),
        count => format!("missed after {}", counted(count, "pause")),
    };
    let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    vec![
        verdict,
        format!("By G1's own figures it was {said}, with {} at worst{reason}.", duration(own_ns)),
    ]
}

/// How many pauses there are, and what share of the time they take.
pub fn total(report: &Pauses) -> String {
    let (count, span_ns) = (report.pauses.len() as u64, report.to_ns - report.from_ns);
    let what = match &report.thread {
        Some(thread) => format!(
            "{} ({}): {}",
            show::name(thread.name.as_deref()),
            show::id(thread.tid),
            counted(count, "wait")
        ),
        None => counted(count, "pause"),
    };
    let share = |ns| percent(ns as f64 / span_ns.max(1) as f64, 1);
    let what = report.pause_ns.map_or("No pause is recorded in".into(), |ns| {
        format!("{what}, {} in all: {} of", duration(ns), share(ns))
    });
    format!("{what} {}", duration(span_ns))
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

/// What stops threads and is no pause.
pub fn beside(report: &Pauses) -> Vec<Lengths> {
    let all = [&report.time_to_safepoint, &report.safepoints, &report.allocation_stalls];
    all.into_iter().flatten().cloned().collect()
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
