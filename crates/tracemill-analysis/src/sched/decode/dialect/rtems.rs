//! RTEMS's event records, as they were recorded or converted to CTF.

use tracemill_model::{Event, EventType, PayloadInt};

use super::{EventDecoder, Limits, Stage, States, ThreadFields};

pub(super) const LIMITS: Limits = Limits {
    waits: "RTEMS records no wakeups and no reason for a switch, so a thread that is ready cannot \
        be told from one that is blocked. `sched top` gives run time, time off the CPU and interrupt load",
    interrupts: "Define CONFIGURE_RECORD_INTERRUPTS_ENABLED in the application",
    // A CPU may record a switch, and then spin until another has let go of the thread.
    has_overlaps: true,
    has_fixed_names: true,
};

/// The running thread, in the events that can be the first to tell it. A conversion lacks it.
pub(super) fn running(event_type: &EventType) -> Option<PayloadInt> {
    let executing =
        event_type.field("executing").filter(|_| event_type.name.starts_with("THREAD_"));
    executing?.as_payload_int()
}

pub(super) fn decoder(event_type: &EventType) -> Option<EventDecoder> {
    let field = |name: &str| event_type.field(name)?.as_payload_int();
    let thread = |whose: &str| {
        Some(ThreadFields::new(
            field(&format!("{whose}_tid"))?,
            event_type.field(&format!("{whose}_comm")),
        ))
    };
    Some(match event_type.name.as_str() {
        "sched_switch" => EventDecoder::Switch {
            prev: thread("prev")?,
            states: States::new(event_type)?,
            next: thread("next")?,
        },
        // The one moment at which a thread is known to become ready. Its id may have been another's.
        "THREAD_START" => EventDecoder::Wakeup {
            stage: Stage::QueuedNew,
            thread: ThreadFields {
                is_idle: |id| id >> 24 & 7 == 1,
                ..ThreadFields::new(field("data")?, None)
            },
            cpu: None,
            succeeded: None,
            flags: None,
        },
        "INTERRUPT_ENTRY" | "INTERUPT_BEGIN" | "irq_handler_entry" => {
            EventDecoder::InterruptEntry {
                number: field("data").or(field("irq")),
                name: interrupt_name,
            }
        }
        "INTERRUPT_EXIT" | "INTERUPT_END" | "irq_handler_exit" => EventDecoder::InterruptExit,
        _ => return None,
    })
}

fn interrupt_name(event: &Event<'_>) -> String {
    let vector = event.get("data").or(event.get("irq")).and_then(|vector| vector.as_u64());
    format!("irq {}", vector.unwrap_or_default())
}
