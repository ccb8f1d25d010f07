//! Pieces of reports for people. Whatever comes from a trace passes through `printable` here.

pub mod blocked;
mod coverage;
pub mod explain;
mod facts;
pub mod gc;
pub mod json;
pub mod pauses;
pub mod stream;
mod table;
pub mod top;

use serde::Serialize;
use tracemill::printable;
use tracemill::sched::{Group, GroupBy, short_cgroup};
use tracemill::words::{counted, duration, grouped};

pub use coverage::{absences, coverage, stream_notes};
pub use explain::Wording;
pub use facts::{flaws, skipped, trace_facts};
pub use table::{Cell, Table};

/// What stands for a figure that is absent.
const ABSENT: &str = "-";

/// The most rows in each of the tables about one subject.
const ROWS: usize = 6;

/// A report with some of its rows left out.
#[derive(Serialize)]
pub struct Trimmed<R> {
    #[serde(flatten)]
    pub report: R,
    pub hidden_rows: usize,
}

pub fn or_absent<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| ABSENT.into(), show)
}

pub fn time(ns: Option<u64>) -> String {
    or_absent(ns, duration)
}

pub fn count(number: Option<u64>) -> String {
    or_absent(number, grouped)
}

pub fn id(id: Option<u32>) -> String {
    or_absent(id, |id| id.to_string())
}

pub fn name(name: Option<&str>) -> String {
    printable(name.unwrap_or("(unknown)"))
}

pub fn cgroup(path: Option<&str>) -> String {
    or_absent(path, |path| printable(short_cgroup(path)))
}

/// A bar for a share of 1, up to `width` characters long.
pub fn bar(share: f64, width: usize) -> String {
    match (share.clamp(0.0, 1.0) * width as f64).round() as usize {
        0 if share > 0.0 => "▏".into(),
        length => "█".repeat(length),
    }
}

/// The columns that say who a row is about.
pub fn group_columns<R>(table: &mut Table<'_, R>, by: GroupBy, group: fn(&R) -> &Group) {
    let named = |row: &R| name(group(row).name.as_deref());
    let in_cgroup = |row: &R| cgroup(group(row).cgroup.as_deref());
    match by {
        GroupBy::Thread => table.left("THREAD", named).right("TID", |row| id(group(row).tid)),
        GroupBy::Process => table.left("PROCESS", named).right("PID", |row| id(group(row).pid)),
        GroupBy::Cgroup => table
            .left("CGROUP", |row| name(group(row).cgroup.as_deref().map(short_cgroup).as_deref())),
        GroupBy::Cpu => table.right("CPU", |row| id(group(row).cpu)),
        _ => table.left("NAME", named),
    };
    if by != GroupBy::Cgroup {
        table.left("CGROUP", in_cgroup);
    }
    if by != GroupBy::Thread {
        table.right("THREADS", |row| grouped(group(row).threads));
    }
}

/// The rows that an explanation has room for.
pub fn first<T>(rows: &[T]) -> &[T] {
    &rows[..rows.len().min(ROWS)]
}

/// The line, if any, that counts the rest.
pub fn more<T>(rows: &[T], noun: &str) -> String {
    match rows.len().saturating_sub(ROWS) {
        0 => String::new(),
        hidden => format!("and {}, in --json\n", counted(hidden as u64, &format!("more {noun}"))),
    }
}

/// The line that follows a table from which rows were left out.
pub fn hidden(rows: usize, out: &mut dyn std::io::Write) -> std::io::Result<()> {
    match rows {
        0 => Ok(()),
        1 => writeln!(out, "1 more row is hidden; --limit all shows it."),
        _ => {
            writeln!(out, "{} more rows are hidden; --limit all shows them.", grouped(rows as u64))
        }
    }
}
