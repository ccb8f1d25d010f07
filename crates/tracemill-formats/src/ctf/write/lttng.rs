//! The kernel's events under the names that LTTng gives them, which Trace Compass's analyses need.

use tracemill_model::{EventType, Setting};

/// Trace Compass picks the names to look for by these.
pub fn settings() -> [(String, Setting); 5] {
    let text = |key: &str, text: &str| (key.into(), Setting::Text(text.into()));
    let number = |key: &str, number| (key.into(), Setting::Number(number));
    [
        text("domain", "kernel"),
        text("sysname", "Linux"),
        text("tracer_name", "lttng-modules"),
        number("tracer_major", 2),
        number("tracer_minor", 12),
    ]
}

/// LTTng's name for a tracepoint that bears on scheduling.
pub fn event_name(event_type: &EventType) -> Option<String> {
    let (subsystem, name) =
        event_type.name.split_once(':').filter(|_| event_type.field("common_pid").is_some())?;
    match subsystem {
        "irq_vectors" => Some(format!("x86_irq_vectors_{name}")),
        "sched" | "irq" | "ipi" | "timer" => Some(format!(
            "{subsystem}_{}",
            name.strip_prefix(&format!("{subsystem}_")).unwrap_or(name)
        )),
        _ => None,
    }
}

/// LTTng's name for a field of the event that it calls `event`. The kernel's `pid` is a thread.
pub fn field_name(event: &str, name: &str) -> String {
    match name.strip_suffix("pid") {
        Some(stem) if event.starts_with("sched_") && (stem.is_empty() || stem.ends_with('_')) => {
            format!("{stem}tid")
        }
        _ => name.into(),
    }
}

/// Whether LTTng gives this field less 100, so that ordinary threads have 20.
pub fn is_priority(event: &str, name: &str) -> bool {
    event.starts_with("sched_")
        && matches!(name, "prio" | "prev_prio" | "next_prio" | "oldprio" | "newprio")
}
