//! The columns of each table that is worked out from a trace. They are named as in JSON.

use std::collections::HashMap;

use tracemill::pauses::{Pause, Pauses};
use tracemill::sched::explain::{Cause, Part, Sleep, SleepState, Sleeps, Wait, Waits};
use tracemill::sched::{Group, WaitKind};
use tracemill::{Loss, Result};

use crate::Origin;
use crate::table::{Column, Kind, Sheet, Sink, Table};

impl<'a, R, S: Sink> Sheet<'a, R, S> {
    pub fn threads(self, of: impl Fn(&R) -> &'a Group + Copy + 'a) -> Self {
        self.int("tid", move |row| of(row).tid)
            .int("pid", move |row| of(row).pid)
            .text("name", move |row| of(row).name.as_deref())
            .text("cgroup", move |row| of(row).cgroup.as_deref())
    }
}

pub fn waits<'a, S: Sink>(
    waits: &'a Waits<'_>,
    origins: &'a [Origin],
    sink: S,
) -> Result<Table<S>> {
    let mut sheet = Sheet::new(sink, origins, |wait: &Wait<'a>| wait.trace)
        .threads(|wait| wait.thread)
        .int("cpu", |wait| Some(wait.cpu))
        .int("start_ns", |wait| Some(wait.start_ns))
        .int("wait_ns", |wait| Some(wait.wait_ns))
        .text("kind", |wait| wait.kind.map(WaitKind::name))
        .flag("is_cut", |wait| wait.is_cut)
        .text("cause", |wait| Some(wait.causes[0].cause.name()))
        .text("culprit", |wait| wait.causes[0].by);
    let known = Cause::ALL.into_iter().filter(|&cause| cause != Cause::Unknown);
    for cause in known.chain([Cause::Unknown]) {
        let is_visible = match cause {
            Cause::Interrupt => waits.coverage().absent.interrupt_time.is_none(),
            Cause::Realtime | Cause::RtThrottled => waits.has_priorities(),
            _ => true,
        };
        let needs_quotas =
            cause == Cause::Throttled || cause.may_be_throttling(cause == Cause::Own);
        // A column that is given no values is null.
        sheet = sheet.column(Column::new(format!("{cause}_ns"), Kind::Int), move |wait, column| {
            if is_visible {
                let ns = wait.causes.iter().map(|part| part.ns * u64::from(part.cause == cause));
                let is_absent = |&ns: &u64| ns == 0 && needs_quotas && wait.may_be_throttled;
                let ns = Some(ns.sum::<u64>()).filter(|ns| !is_absent(ns));
                column.push(ns.and_then(|ns| ns.try_into().ok()));
            }
        });
    }
    let mut sheet = sheet
        .column(parts("causes", ["cause", "culprit"]), |wait, list| push_parts(&wait.causes, list))
        .column(parts("held_by", ["kind", "holder"]), |wait, list| push_parts(&wait.held_by, list));
    waits.each(|wait| sheet.push(wait))?;
    sheet.with([])
}

/// A row for each sleep that is blocked or undecided.
pub fn blocked<S: Sink>(sleeps: &Sleeps<'_>, origins: &[Origin], sink: S) -> Result<Table<S>> {
    // By the address of its frames, which alike stacks share.
    let mut stacks = HashMap::new();
    for time in sleeps.by_stack().filter(|it| it.state != SleepState::Idle && !it.frames.is_empty())
    {
        stacks.entry(time.frames.as_ptr()).or_insert_with(|| time.frames.join("\n"));
    }
    let mut sheet = Sheet::new(sink, origins, |sleep: &Sleep<'_>| sleep.trace)
        .threads(|sleep| sleep.time.thread)
        .int("start_ns", |sleep| Some(sleep.start_ns))
        .int("sleep_ns", |sleep| Some(sleep.time.ns))
        .flag("is_cut", |sleep| sleep.is_cut)
        .text("state", |sleep| Some(sleep.time.state.name()))
        .text("blocked_on", |sleep| Some(sleep.time.state.on()?.name()))
        .flag("is_uninterruptible", |sleep| sleep.is_uninterruptible)
        .int("waker_tid", |sleep| sleep.waker?.tid)
        .text("waker_name", |sleep| sleep.waker?.name.as_deref())
        .text("waker_cgroup", |sleep| sleep.waker?.cgroup.as_deref())
        .text("stack", |sleep| stacks.get(&sleep.time.frames.as_ptr()).map(String::as_str));
    sleeps.each(
        |sleep| if sleep.time.state == SleepState::Idle { Ok(()) } else { sheet.push(sleep) },
    )?;
    sheet.with([])
}

/// A list of [`Part`]s, with these names for the cause and the culprit.
fn parts(name: &str, [cause, by]: [&str; 2]) -> Column {
    let members = [(cause, Kind::Text), (by, Kind::Text), ("ns", Kind::Int)];
    let part = Column::structure("", members.map(|(name, kind)| Column::new(name, kind)).into());
    Column::list(name, part)
}

fn push_parts(parts: &[Part<'_>], list: &mut Column) {
    list.push(Some(parts.len() as i64));
    let members = &mut list.children[0];
    for part in parts {
        members.push(Some(0));
        members.children[0].push_lasting(Some(part.cause.name()));
        members.children[1].push_lasting(part.by);
        members.children[2].push(part.ns.try_into().ok());
    }
}

pub fn pauses<S: Sink>(pauses: &Pauses, origins: &[Origin], sink: S) -> Result<Table<S>> {
    let trace = origins.iter().position(|origin| origin.is_program == pauses.thread.is_none());
    Sheet::new(sink, origins, move |_: &&Pause| trace.unwrap_or(0))
        .int("start_ns", |pause| Some(pause.start_ns))
        .int("duration_ns", |pause| Some(pause.duration_ns))
        .int("gc_id", |pause| pause.gc_id)
        .text("name", |pause| Some(&pause.name))
        .text("collector", |pause| pause.collector.as_deref())
        .text("cause", |pause| pause.cause.as_deref())
        .with(&pauses.pauses)
}

/// A row is the index of a trace, and one of its losses.
pub fn losses<S: Sink>(origins: &[Origin], sink: S) -> Sheet<'_, (usize, Loss), S> {
    Sheet::new(sink, origins, |&(trace, _): &(usize, Loss)| trace)
        .int("from_ns", |(_, loss)| Some(loss.from_ns))
        .int("to_ns", |(_, loss)| Some(loss.to_ns))
        .int("cpu", |(_, loss)| loss.cpu)
        .int("lost", |(_, loss)| loss.count)
        .column(Column::new("unit", Kind::Text), |(_, loss), column| {
            column.push_known(loss.unit as u128, || Some(loss.unit.to_string()))
        })
}
