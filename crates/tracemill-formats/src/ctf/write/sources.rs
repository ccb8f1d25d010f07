//! What the events and the clock of each other format are called in CTF.

use tracemill_model::{Clock, Counter, EventType, Setting, TraceInfo};

use super::fields::Declarer;
use super::record::Recipe;
use super::{events, lttng, rtems};
use crate::ctf::metadata::EventClass;

pub struct Translation {
    /// The source's own counter, if that is to be the clock in place of nanoseconds.
    pub counter: fn(&Clock) -> Option<Counter>,
    pub event: fn(&EventType, Declarer) -> (EventClass, Recipe),
    /// Whether the trace should pass for LTTng's once it has such an event.
    pub is_kernel_event: fn(&EventType) -> bool,
    /// What to add to the environment.
    pub settings: fn() -> Vec<(String, Setting)>,
}

/// For a format that is not in [`BY_FORMAT`].
static DEFAULT: Translation = Translation {
    counter: |_| None,
    event: events::translated,
    // Babeltrace 2.0 aborts on a trace that names LTTng and has no clock.
    is_kernel_event: |event_type| !event_type.untimed && lttng::event_name(event_type).is_some(),
    settings: Vec::new,
};

static BY_FORMAT: [(&str, Translation); 1] = [(
    crate::rtems::FORMAT,
    Translation {
        counter: rtems::cycles,
        event: rtems::translated,
        is_kernel_event: |_| true,
        settings: rtems::settings,
    },
)];

pub fn translation(source: &TraceInfo) -> &'static Translation {
    let listed = BY_FORMAT.iter().find(|(format, _)| *format == source.format);
    listed.map_or(&DEFAULT, |(_, translation)| translation)
}
