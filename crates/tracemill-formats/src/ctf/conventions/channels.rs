//! Which classes of streams can lose events without hiding a wait.

use tracemill_model::Tracer;

use super::environment::{CONVERTED_BY, is_lttng};
use crate::ctf::metadata::Metadata;

/// In a conversion from another format, the classes from this id on have no events. They hold the
/// losses of the source's channels that had no events of the scheduler.
pub const FIRST_OTHER_CHANNEL: u64 = 4;

/// Parts of the names of all the events that an analysis of scheduling may need.
const STEMS: [&str; 4] = ["sched_", "irq", "ipi_", "timer"];

/// Whether the trace declares the scheduler's switches, under LTTng's name or that of LTT.
pub fn has_switches(metadata: &Metadata) -> bool {
    let events = metadata.streams.values().flat_map(|class| class.events.values());
    let mut names = events.filter_map(|event| event.name.as_deref());
    names.any(|name| name == "sched_switch" || name == "kernel.sched_schedule")
}

/// Whether a loss in a stream of `class` leaves the scheduler's events whole. An LTTng channel is a
/// class, which declares only the events that were enabled in it.
pub fn spares_switches(tracer: &Tracer, metadata: &Metadata, class: u64) -> bool {
    if tracer.text(CONVERTED_BY).is_some() {
        return class >= FIRST_OTHER_CHANNEL;
    }
    let events = metadata.streams.get(&class).into_iter().flat_map(|class| class.events.values());
    let mut names = events.filter_map(|event| event.name.as_deref());
    is_lttng(tracer) && !names.any(|name| STEMS.iter().any(|stem| name.contains(stem)))
}
