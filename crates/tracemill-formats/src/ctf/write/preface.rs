//! What the metadata says to the people who read it.

use tracemill_model::words::grouped;
use tracemill_model::{Clock, Counter, TraceInfo};

use crate::ctf::metadata::Metadata;

pub const PROGRAM: &str = concat!("tracemill ", env!("CARGO_PKG_VERSION"));

/// The description of a clock whose readings were turned into nanoseconds on the way.
pub fn time_line(clock: &Clock) -> String {
    let source = match clock.frequency_hz {
        1_000_000_000 => String::new(),
        frequency => format!(", converted from ticks at {} Hz", grouped(frequency)),
    };
    let offset = offset(clock.origin_ns.is_some(), true);
    format!("Nanoseconds of {}{source}. {offset} In the source: {}", clock.name, clock.description)
}

fn offset(is_from_epoch: bool, is_zero: bool) -> &'static str {
    match (is_from_epoch, is_zero) {
        (true, _) => {
            "The offset is the wall-clock time, from the Unix epoch, at which the clock read zero."
        }
        (false, true) => {
            "The offset is zero because the wall-clock time is not known, so any time of day that a viewer shows is only the clock's reading."
        }
        (false, false) => {
            "The offset is the time at which the clock read zero, from an origin that is not known to be the Unix epoch."
        }
    }
}

fn meaning(counter: &Counter) -> String {
    let unit = match counter.frequency_hz {
        1_000_000_000 => "nanoseconds (1,000,000,000 Hz)".into(),
        frequency => format!("ticks at {} Hz", grouped(frequency)),
    };
    let offset = offset(counter.is_from_epoch, counter.offset_ns() == 0);
    format!("Timestamps are {unit} of the clock \"{}\". {offset}", counter.name)
}

/// What its tracer said of `counter`, or else what is known.
pub fn description(counter: &Counter) -> String {
    if counter.description.is_empty() { meaning(counter) } else { counter.description.clone() }
}

/// `is_copy` says whether the source is CTF too.
pub fn paragraphs(
    metadata: &Metadata,
    info: &TraceInfo,
    is_copy: bool,
    has_kernel_events: bool,
) -> Vec<String> {
    let recorder =
        info.machine.recorder.as_ref().map(|recorder| format!(", recorded by {recorder}"));
    let mut paragraphs = vec![format!(
        "Converted by {PROGRAM} from a trace in the {} format{}. Below, the tracer is what recorded \
         the events and the converter is tracemill, which laid out the packets afterwards.",
        if is_copy { "same" } else { info.format },
        recorder.unwrap_or_default()
    )];
    paragraphs.extend(metadata.clocks.values().map(meaning));
    paragraphs.push(
        "The setting bytes_written has the trace's UUID, then for each stream its class, id, bytes, \
         first time, last time and CPU, so that a reader can tell whether any is missing or cut short."
            .into(),
    );
    if has_kernel_events {
        paragraphs.push(
            "LTTng did not record this. The environment names it, and the kernel's scheduler, interrupt \
             and timer events have its names, because Trace Compass runs its kernel analyses only then. \
             Each prev_state_N setting gives the kernel's letters for the thread state N."
                .into(),
        );
    }
    paragraphs
}
