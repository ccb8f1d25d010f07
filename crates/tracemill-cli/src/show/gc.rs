//! A JVM's pauses as `explain` shows them.

use std::io::{self, Write};

use tracemill::printable;
use tracemill::sched::explain::{
    Cause, Explanation, Gc, GcCause, GcChange, GcShare, MeanPause, SplitPause,
};
use tracemill::words::{counted, duration, grouped, percent};

use super::explain::blamed;
use super::{Table, cgroup, first, more};

/// Less of the pause time than this is not worth a remark.
const NOTABLE: f64 = 0.1;

/// `time` writes a moment as the rest of the report does.
pub fn write(gc: &Gc, time: impl Fn(u64) -> String, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}\n{}", headline(gc, &time), extent(gc).join("\n"))?;
    write!(out, "\n{}{}", causes(gc), more(&gc.causes, "cause"))?;
    worker_waits(gc).iter().try_for_each(|line| writeln!(out, "\n{line}"))?;
    idle_elsewhere(gc).iter().try_for_each(|line| writeln!(out, "{line}"))?;
    writeln!(out, "\nLongest pauses:")?;
    gc.worst.iter().try_for_each(|one| writeln!(out, "  {}", split_pause(one, &time)))
}

pub fn reason(report: &Explanation) -> Option<String> {
    Some(format!("GC pauses are not explained: {}.", printable(report.gc_reason.as_ref()?)))
}

fn share(gc: &Gc, ns: u64) -> f64 {
    ns as f64 / gc.pause_ns.max(1) as f64
}

pub fn headline(gc: &Gc, time: impl Fn(u64) -> String) -> String {
    let lost = gc.causes.iter().find(|cause| cause.cause != GcCause::Running);
    match (&gc.change, lost.filter(|lost| share(gc, lost.ns) >= NOTABLE)) {
        (Some(change), _) => growth(change, time),
        (None, Some(lost)) => format!(
            "{} of GC pause time was not GC work: {}.",
            percent(share(gc, lost.ns), 0),
            label(lost)
        ),
        (None, None) => {
            let running_ns = part(&gc.causes, |cause| cause.cause == GcCause::Running);
            format!(
                "GC pauses are GC work: its threads ran for {} of them.",
                percent(share(gc, running_ns), 0)
            )
        }
    }
}

/// Which pauses are covered, and what limits the figures.
pub fn extent(gc: &Gc) -> Vec<String> {
    let outside = match gc.pauses_outside {
        0 => String::new(),
        count => format!(" ({} outside the kernel's trace or the chosen times)", grouped(count)),
    };
    let mut lines = vec![format!(
        "{} of {} covered{outside}, {} in all",
        grouped(gc.pauses),
        counted(gc.pauses + gc.pauses_outside, "pause"),
        duration(gc.pause_ns)
    )];
    if gc.clock_shift_ns != 0 {
        lines.push(format!(
            "Note: the JVM's clock was {} off the kernel's, which has been corrected.",
            duration(gc.clock_shift_ns.unsigned_abs())
        ));
    }
    let holders = gc.held_by.iter().take(3).map(|held| {
        let holder = match held.cause {
            Cause::Neighbour => cgroup(held.by.as_deref()),
            Cause::Own => "its other threads".into(),
            _ => "nobody".into(),
        };
        format!("{holder} for {}", duration(held.ns))
    });
    if !gc.held_by.is_empty() {
        let holders = holders.collect::<Vec<_>>().join(", ");
        lines.push(format!("Where the cause is not shown, the CPU was held by {holders}."));
    }
    lines.extend(gc.caveats.iter().map(|caveat| format!("Note: {caveat}.")));
    lines
}

pub fn causes(gc: &Gc) -> Table<'_, GcShare> {
    let mut table = Table::new(first(&gc.causes));
    table
        .left("PAUSE TIME", label)
        .right("TOTAL", |cause| duration(cause.ns))
        .right("SHARE", |cause| percent(share(gc, cause.ns), 1));
    for (title, mean) in gc
        .change
        .iter()
        .flat_map(|change| [("EACH BEFORE", &change.before), ("EACH AFTER", &change.after)])
    {
        table.right(title, |cause| duration(like(mean, cause)));
    }
    table.bars(|cause| Some(share(gc, cause.ns)));
    table
}

pub fn worker_waits(gc: &Gc) -> Option<String> {
    let waited_ns = gc.worker_waits.iter().fold(0u64, |sum, wait| sum.saturating_add(wait.ns));
    let parts = gc.worker_waits.iter().take(3).filter(|wait| wait.ns >= waited_ns / 50);
    let parts: Vec<_> = parts
        .map(|wait| format!("{} {}", duration(wait.ns), blamed(wait.cause, &wait.by)))
        .collect();
    (share(gc, waited_ns) >= NOTABLE).then(|| {
        format!(
            "In those pauses GC threads waited {} for a CPU, summed over threads: {}.",
            duration(waited_ns),
            parts.join(", ")
        )
    })
}

pub fn idle_elsewhere(gc: &Gc) -> Option<String> {
    let share = share(gc, gc.idle_elsewhere_ns);
    (share >= NOTABLE).then(|| format!("Also: for {} of pause time a GC thread waited while another CPU was idle. Check the cpuset or affinity.", percent(share, 0)))
}

pub fn split_pause(
    SplitPause { pause, causes, .. }: &SplitPause,
    time: impl Fn(u64) -> String,
) -> String {
    let parts = causes.iter().filter(|cause| cause.ns >= pause.duration_ns / 50).take(3);
    let parts: Vec<_> =
        parts.map(|cause| format!("{} {}", duration(cause.ns), short_label(cause))).collect();
    format!(
        "{}  {}: {}",
        time(pause.start_ns),
        super::pauses::described(pause, "  "),
        parts.join(", ")
    )
}

fn part(causes: &[GcShare], is_it: impl Fn(&GcShare) -> bool) -> u64 {
    causes.iter().find(|cause| is_it(cause)).map_or(0, |cause| cause.ns)
}

/// The part of the mean pause that has the same cause and culprit as `other`.
fn like(mean: &MeanPause, other: &GcShare) -> u64 {
    part(&mean.causes, |cause| (cause.cause, &cause.by) == (other.cause, &other.by))
}

fn growth(
    GcChange { at_ns, before, after, .. }: &GcChange,
    time: impl Fn(u64) -> String,
) -> String {
    let growth = |cause: &GcShare| cause.ns.saturating_sub(like(before, cause));
    let most = after.causes.iter().max_by_key(|cause| growth(cause));
    let [work_before, work_after] =
        [before, after].map(|mean| part(&mean.causes, |cause| cause.cause == GcCause::Running));
    let why = match most {
        Some(most) if most.cause != GcCause::Running => {
            let work = match work_before.abs_diff(work_after) as f64 / before.mean_ns.max(1) as f64
            {
                ..NOTABLE => "did not change".into(),
                _ => format!("went from {} to {}", duration(work_before), duration(work_after)),
            };
            format!(
                "{} (+{} a pause). GC work per pause {work}",
                label(most),
                duration(growth(most))
            )
        }
        _ => "the collector did more work".into(),
    };
    format!(
        "GC pauses grew {:.1}x at {}, from {} to {}: {why}.",
        after.mean_ns as f64 / before.mean_ns.max(1) as f64,
        time(*at_ns),
        duration(before.mean_ns),
        duration(after.mean_ns)
    )
}

fn short_label(share: &GcShare) -> String {
    match share.cause {
        GcCause::Running => "running".into(),
        GcCause::Blocked => "blocked".into(),
        GcCause::Lost(cause) => blamed(cause, &share.by),
    }
}

fn label(share: &GcShare) -> String {
    let by = cgroup(share.by.as_deref());
    let names = share
        .names
        .iter()
        .filter(|&name| Some(name) != share.by.as_ref())
        .map(printable)
        .collect::<Vec<_>>()
        .join(", ");
    let names = if names.is_empty() { names } else { format!(" ({names})") };
    match share.cause {
        GcCause::Running => "GC threads running".into(),
        GcCause::Blocked => "GC threads asleep".into(),
        GcCause::Lost(Cause::Neighbour) => format!("CPU taken by {by}{names}"),
        GcCause::Lost(Cause::Realtime) => format!("CPU taken by real-time {by}{names}"),
        GcCause::Lost(Cause::RtThrottled) => "stopped by the limit on real-time threads".into(),
        GcCause::Lost(Cause::Own) => format!("CPU taken by its other threads{names}"),
        GcCause::Lost(Cause::Throttled) => format!("throttled by the quota of {by}"),
        GcCause::Lost(Cause::Interrupt) => format!("interrupted by {by}"),
        GcCause::Lost(Cause::Idle) => "waiting on an idle CPU".into(),
        GcCause::Lost(_) => "a cause that the trace does not show".into(),
    }
}
