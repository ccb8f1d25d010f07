//! The kernel's tracepoints under LTTng's names, which have changed over its versions.

use tracemill_model::{EventType, PayloadInt, Scope};

use super::linux::Vocabulary;

pub(super) const VOCABULARY: Vocabulary =
    Vocabulary { tracepoint, thread: "tid", prio_offset: 100, running };

fn tracepoint(name: &str) -> Option<(&str, &str)> {
    let after = |prefix| name.strip_prefix(prefix);
    Some(match name.split_once('_')?.0 {
        subsystem @ ("sched" | "ipi") => (subsystem, name),
        "irq" => ("irq", after("irq_").filter(|rest| rest.starts_with("softirq")).unwrap_or(name)),
        "softirq" => ("irq", name),
        "timer" | "hrtimer" => ("timer", after("timer_").unwrap_or(name)),
        _ => ("irq_vectors", after("x86_irq_vectors_")?),
    })
}

/// The running thread is there only if it was added as a context, or the trace is a conversion.
fn running(event_type: &EventType) -> Option<PayloadInt> {
    let context = || {
        event_type.fields.iter().find(|field| field.name == "tid" && field.scope != Scope::Payload)
    };
    event_type.field("common_pid").or_else(context)?.as_payload_int()
}

/// Whether LTTng's kernel tracer wrote events of this type, or one that imitates it.
pub(super) fn is_spoken(event_type: &EventType) -> bool {
    let Some(class) = event_type.class.as_ref().filter(|_| !event_type.name.contains(':')) else {
        return false;
    };
    class.stream.tracer.text("domain") == Some("kernel") || event_type.name.starts_with("sched_")
}
