//! The kernel's own tracepoints, as perf and ftrace record them, and perf's switch records.

use tracemill_model::{Event, EventType, PayloadInt, Types, View, printable};

use super::{EventDecoder, Stage, State, States, ThreadFields, lttng};

/// How a tracer names the kernel's tracepoints and their fields.
pub(super) struct Vocabulary {
    /// The kernel's own subsystem and name for an event.
    pub tracepoint: fn(&str) -> Option<(&str, &str)>,
    /// How the name of a field that holds a thread ends.
    pub thread: &'static str,
    /// What it subtracts from the kernel's priorities.
    pub prio_offset: i16,
    pub running: fn(&EventType) -> Option<PayloadInt>,
}

const KERNEL: Vocabulary = Vocabulary {
    tracepoint: |name| name.split_once(':'),
    thread: "pid",
    prio_offset: 0,
    running: |event_type| event_type.field("common_pid")?.as_payload_int(),
};

/// `None` for what is no tracepoint.
fn vocabulary(event_type: &EventType) -> Option<Vocabulary> {
    match lttng::is_spoken(event_type) {
        true => Some(lttng::VOCABULARY),
        false => (KERNEL.running)(event_type).map(|_| KERNEL),
    }
}

fn kernel_name(event_type: &EventType) -> Option<(&str, &str)> {
    (vocabulary(event_type)?.tracepoint)(&event_type.name)
}

/// What the events of a type mean, and the field that has the running thread.
pub(super) fn decoder(
    event_type: &EventType,
    types: &Types,
    view: &View,
) -> Option<(EventDecoder, Option<PayloadInt>)> {
    let has = |name: &str| types.iter().any(|other| other.name == name && !other.fields.is_empty());
    // A recording of some threads misses the switches to them, and the wakeups, from outside.
    let is_narrow = matches!(view, View::Threads | View::Cgroups);
    if event_type.auxiliary {
        let decoder = switch_record(event_type, is_narrow).filter(|_| {
            is_narrow
                || !types.iter().any(|other| kernel_name(other) == Some(("sched", "sched_switch")))
        });
        return Some((decoder?, None));
    }
    // Two of ftrace's buffers may record one tracepoint, which must be followed only once. And its
    // recording of some threads has only a few of the switches from the others.
    let is_marked =
        ["common_repeat", "common_outside"].iter().any(|f| event_type.field(f).is_some());
    let words = vocabulary(event_type).filter(|_| !is_marked)?;
    let running = (words.running)(event_type);
    let decoder = match tracepoint(event_type, &words, has) {
        Some(EventDecoder::Switch { prev, states, .. }) if is_narrow => {
            let has_records = types.iter().any(|other| other.auxiliary);
            (!has_records).then_some(EventDecoder::Departure { prev, states })
        }
        decoder => decoder.filter(|_| !is_narrow),
    };
    Some((decoder.unwrap_or(EventDecoder::Nothing), running.filter(|_| !is_narrow)))
}

fn switch_record(event_type: &EventType, is_narrow: bool) -> Option<EventDecoder> {
    let state = match event_type.name.as_str() {
        "perf:switch_out" => State::Sleeping,
        "perf:switch_out_preempted" => State::Preempted,
        // On a whole machine, the record of the thread that left has said it all.
        "perf:switch_in" if is_narrow || event_type.payload().next().is_none() => {
            return Some(EventDecoder::SwitchIn);
        }
        _ => return None,
    };
    Some(match event_type.field("next_tid").filter(|_| !is_narrow) {
        Some(next) => EventDecoder::Handover { state, next: next.as_payload_int()? },
        None => EventDecoder::SwitchOut(state),
    })
}

fn tracepoint(
    event_type: &EventType,
    words: &Vocabulary,
    has: impl Fn(&str) -> bool,
) -> Option<EventDecoder> {
    let find = |name: &str| event_type.payload().find(|field| field.name == name);
    let field = |name: &str| find(name)?.as_payload_int();
    let tid = |whose: &str| field(&format!("{whose}{}", words.thread));
    let thread = |whose: &str| {
        let prio = field(&format!("{whose}prio")).map(|prio| (prio, words.prio_offset));
        Some(ThreadFields { prio, ..ThreadFields::new(tid(whose)?, find(&format!("{whose}comm"))) })
    };
    let wakeup = |stage| {
        let thread = thread("")?;
        Some(EventDecoder::Wakeup {
            stage,
            thread,
            cpu: field("target_cpu"),
            succeeded: field("success"),
            flags: event_type.field("common_flags").and_then(|flags| flags.as_payload_int()),
        })
    };
    let (subsystem, name) = (words.tracepoint)(&event_type.name)?;
    Some(match (subsystem, name) {
        ("sched", "sched_switch") => EventDecoder::Switch {
            prev: thread("prev_")?,
            states: States::new(field("prev_state")?, classify),
            next: thread("next_")?,
        },
        ("sched", "sched_waking") => wakeup(Stage::Waking)?,
        ("sched", "sched_wakeup") => wakeup(Stage::Queued)?,
        ("sched", "sched_wakeup_new") => wakeup(Stage::QueuedNew)?,
        ("sched", "sched_migrate_task") => {
            EventDecoder::Migration { thread: thread("")?, cpu: field("dest_cpu")? }
        }
        ("sched", "sched_process_fork") => {
            EventDecoder::Fork { parent: tid("parent_")?, child: thread("child_")? }
        }
        ("sched", "sched_process_exec") => {
            EventDecoder::Exec { old_tid: tid("old_")?, tid: tid("")? }
        }
        ("timer", "hrtimer_expire_entry") => {
            EventDecoder::Timer { timer: field("hrtimer")?, function: field("function")? }
        }
        ("irq", "irq_handler_entry" | "irq_handler_exit" | "softirq_entry" | "softirq_exit")
        | ("irq_vectors" | "ipi", _) => {
            // An entry whose exit is not recorded would never end.
            let stem =
                event_type.name.strip_suffix("_entry").or(event_type.name.strip_suffix("_exit"))?;
            (has(&format!("{stem}_entry")) && has(&format!("{stem}_exit"))).then_some(())?;
            match name.ends_with("_entry") {
                true => EventDecoder::InterruptEntry {
                    number: field("irq").or(field("vec")),
                    name: interrupt_name,
                },
                false => EventDecoder::InterruptExit,
            }
        }
        _ => return None,
    })
}

/// The numbers change with the kernel, so this goes by the letters of its own `print fmt`.
fn classify(switch: &EventType, value: i64) -> State {
    let label = switch.template.as_ref().and_then(|template| template.label("prev_state", value));
    match label.as_deref() {
        _ if value == 0 => State::Runnable,
        Some(label) if label.starts_with('R') || label.ends_with('+') => State::Preempted,
        // Some 4.14 kernels store an index, and so print these impossible pairs for exits.
        Some("S|T" | "D|T") => State::Dead,
        Some(label) if label.contains(['X', 'Z', 'x']) => State::Dead,
        // `N` marks an idle kernel thread's sleep on kernels that have no `I`.
        Some(label) if label.contains('D') && !label.contains('N') => State::Uninterruptible,
        Some(_) => State::Sleeping,
        // With no letters, only the two lowest bits have always meant the same.
        None if value & 1 != 0 => State::Sleeping,
        None if value & 2 != 0 => State::Uninterruptible,
        None => State::Unknown,
    }
}

fn interrupt_name(event: &Event<'_>) -> String {
    let event_type = event.event_type();
    let name = match (event.get("irq"), event.get("name"), event.get("vec")) {
        (Some(irq), Some(name), _) => format!("irq {irq} {name}"),
        (_, _, Some(vector)) => {
            let label = || event_type.template.as_ref()?.label("vec", vector.as_i64()?);
            format!("softirq {}", label().unwrap_or_else(|| vector.to_string()))
        }
        _ => kernel_name(event_type).unwrap_or_default().1.trim_end_matches("_entry").into(),
    };
    printable(name)
}
