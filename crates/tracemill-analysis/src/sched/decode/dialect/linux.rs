//! The kernel's own tracepoints, as perf, ftrace and LTTng record them, and perf's switch records.

use tracemill_model::dialect::Dialect;
use tracemill_model::{Event, EventType, Field, PayloadInt, Scope, Types, View, printable};

use super::{EventDecoder, Stage, State, States, ThreadFields};

/// How a tracer names the kernel's tracepoints and their fields.
struct Vocabulary {
    /// The kernel's own subsystem and name for an event.
    tracepoint: fn(&str) -> Option<(&str, &str)>,
    /// How the name of a field that holds a thread ends.
    thread: &'static str,
    /// What it subtracts from the kernel's priorities.
    prio_offset: i16,
    running: fn(&EventType) -> Option<PayloadInt>,
}

const KERNEL: Vocabulary = Vocabulary {
    tracepoint: |name| name.split_once(':'),
    thread: "pid",
    prio_offset: 0,
    running: |event_type| event_type.field("common_pid")?.as_payload_int(),
};

/// LTTng's names have changed over its versions.
const LTTNG: Vocabulary = Vocabulary {
    tracepoint: |name| {
        let after = |prefix| name.strip_prefix(prefix);
        Some(match name.split_once('_')?.0 {
            subsystem @ ("sched" | "ipi" | "block") => (subsystem, name),
            "irq" => {
                ("irq", after("irq_").filter(|rest| rest.starts_with("softirq")).unwrap_or(name))
            }
            "softirq" => ("irq", name),
            "tracemill" => ("tracemill", after("tracemill_")?),
            "timer" | "hrtimer" => ("timer", after("timer_").unwrap_or(name)),
            _ => ("irq_vectors", after("x86_irq_vectors_")?),
        })
    },
    thread: "tid",
    prio_offset: 100,
    // The running thread is there only if it was added as a context, or the trace is a conversion.
    running: |event_type| {
        let is_context = |field: &&Field| field.name == "tid" && field.scope != Scope::Payload;
        let context = || event_type.fields.iter().find(is_context);
        event_type.field("common_pid").or_else(context)?.as_payload_int()
    },
};

fn vocabulary(event_type: &EventType) -> Option<Vocabulary> {
    match event_type.dialect? {
        Dialect::Linux => Some(KERNEL),
        Dialect::Lttng => Some(LTTNG),
        _ => None,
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
    let words = vocabulary(event_type)?;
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
            states: States::new(event_type)?,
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
        ("tracemill", "throttle" | "unthrottle") => EventDecoder::Throttle {
            cgroup: field("cgroup_id")?,
            cpu: field("rq_cpu")?,
            is_throttled: name == "throttle",
        },
        ("block", "block_rq_issue" | "block_rq_complete" | "block_bio_complete") => {
            let is_done = name != "block_rq_issue";
            EventDecoder::Block { device: field("dev")?, sector: field("sector")?, is_done }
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

/// For perf's samples of CPU time that have call chains, and for ftrace's stacks.
pub(super) fn stack_decoder(event_type: &EventType) -> Option<EventDecoder> {
    let mut parts = event_type.name.split([':', '/']);
    match (parts.next()?, parts.next()) {
        _ if event_type.untimed => None,
        ("cpu-clock" | "task-clock" | "cycles" | "cpu-cycles", _) => {
            event_type.roles.call_chain.as_ref().map(|_| EventDecoder::Sample)
        }
        ("ftrace", Some("kernel_stack")) => (KERNEL.running)(event_type).map(EventDecoder::Stack),
        _ => None,
    }
}

fn interrupt_name(event: &Event<'_>) -> String {
    let event_type = event.event_type();
    let name = match (event.get("irq"), event.get("name"), event.get("vec")) {
        (Some(irq), Some(name), _) => format!("irq {irq} {name}"),
        (_, _, Some(vector)) => {
            let label = || event_type.softirq_names.get(vector.as_u64()? as usize)?.clone();
            format!("softirq {}", label().unwrap_or_else(|| vector.to_string()))
        }
        _ => kernel_name(event_type).unwrap_or_default().1.trim_end_matches("_entry").into(),
    };
    printable(name)
}
