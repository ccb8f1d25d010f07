//! What a report covers, which stands above its figures, and why some are absent.

use std::io::{self, Write};

use tracemill::sched::Coverage;
use tracemill::words::{counted, duration, grouped, percent};

use crate::progress::say;

/// `4.48 s, 2 CPUs, no events lost`, and whatever else limits the figures.
pub fn coverage(coverage: &Coverage, discarded_waits: u64) -> String {
    let Coverage { cpus, covered, losses, missed_switches, out_of_order, complete, .. } = *coverage;
    let cpus = match coverage.unshown_cpus {
        _ if cpus == 0 => "CPUs not recorded".into(),
        0 => counted(cpus as u64, "CPU"),
        unshown => format!("{} of {} shown", cpus - unshown, counted(cpus as u64, "CPU")),
    };
    let mut parts = vec![duration(coverage.duration_ns()), cpus, losses.to_string()];
    if covered < 1.0 {
        parts.push(format!("{} of the time covered", percent(covered, 1)));
    }
    if missed_switches > 0 {
        parts.push(format!(
            "{} missing",
            if missed_switches == 1 {
                "1 switch".into()
            } else {
                format!("{} switches", grouped(missed_switches))
            }
        ));
    }
    if out_of_order > 0 {
        parts.push(format!("{} out of order", counted(out_of_order, "event")));
    }
    if discarded_waits > 0 {
        parts.push(format!("{} of unknown length left out", counted(discarded_waits, "wait")));
    }
    if !complete {
        parts.push("the trace is damaged".into());
    }
    parts.extend(coverage.inactive.iter().map(|value| format!("{value} never ran")));
    parts.join(", ")
}

/// A line for each reason, with the figures that it takes away.
pub fn absences(figures: &[(&str, &Option<String>)], out: &mut dyn Write) -> io::Result<()> {
    let absent: Vec<_> =
        figures.iter().filter_map(|(figure, reason)| Some((*figure, reason.as_ref()?))).collect();
    for group in absent.chunk_by(|a, b| a.1 == b.1) {
        let figures: Vec<_> = group.iter().map(|(figure, _)| *figure).collect();
        writeln!(out, "Unknown ({}): {}", figures.join(", "), group[0].1)?;
    }
    Ok(())
}

/// After a stream of switches, says on standard error whatever limits it.
pub fn stream_notes(covered: &Coverage, is_empty: bool) {
    if is_empty {
        say("there is no switch of the chosen threads at the chosen times on the chosen CPUs");
    }
    if !covered.is_whole() || !covered.inactive.is_empty() || covered.out_of_order > 0 {
        say(coverage(covered, 0));
    }
    covered
        .absent
        .waits()
        .into_iter()
        .for_each(|reason| say(format!("some figures are unknown: {reason}")));
}
