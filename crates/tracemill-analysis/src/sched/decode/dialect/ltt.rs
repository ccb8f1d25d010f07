//! The markers of LTTng 0.x. They name no thread, so names come from the reader's updates.

use tracemill_model::{Event, EventType, Types};

use super::{EventDecoder, Stage, States, ThreadFields};

pub(super) fn decoder(event_type: &EventType, types: &Types) -> Option<EventDecoder> {
    let name = event_type.name.strip_prefix("kernel.")?;
    let field = |name| event_type.field(name)?.as_payload_int();
    let thread = |name| Some(ThreadFields::new(field(name)?, None));
    let wakeup = |stage| {
        let (thread, cpu) = (thread("pid")?, field("cpu_id"));
        Some(EventDecoder::Wakeup { stage, thread, cpu, succeeded: None, flags: None })
    };
    // An entry whose exit is not recorded would never end.
    let has = |name| types.iter().any(|other| other.name == name);
    let has_irqs = || has("kernel.irq_entry") && has("kernel.irq_exit");
    let has_softirqs = || has("kernel.softirq_entry") && has("kernel.softirq_exit");
    Some(match name {
        "sched_schedule" => EventDecoder::Switch {
            prev: thread("prev_pid")?,
            states: States::new(event_type)?,
            next: thread("next_pid")?,
        },
        "sched_try_wakeup" => wakeup(Stage::Queued)?,
        "sched_wakeup_new_task" => wakeup(Stage::QueuedNew)?,
        "sched_migrate_task" => {
            EventDecoder::Migration { thread: thread("pid")?, cpu: field("dest_cpu")? }
        }
        "process_fork" => {
            EventDecoder::Fork { parent: field("parent_pid")?, child: thread("child_pid")? }
        }
        "irq_entry" if has_irqs() => EventDecoder::InterruptEntry {
            number: field("irq_id"),
            name: |event| interrupt_name("irq", event),
        },
        "softirq_entry" if has_softirqs() => EventDecoder::InterruptEntry {
            number: field("softirq_id"),
            name: |event| interrupt_name("softirq", event),
        },
        "irq_exit" if has_irqs() => EventDecoder::InterruptExit,
        "softirq_exit" if has_softirqs() => EventDecoder::InterruptExit,
        _ => return None,
    })
}

/// The soft interrupts were numbered anew in 2.6.32, and a trace does not say which kernel it is of.
fn interrupt_name(kind: &str, event: &Event<'_>) -> String {
    match event.get(&format!("{kind}_id")) {
        Some(number) => format!("{kind} {number}"),
        None => kind.into(),
    }
}
