//! RTEMS's events with the names and fields that `rtems-record-lttng` gives them.

use std::io::Write;

use tracemill_model::{
    ByteOrder, Clock, Counter, EventType, Extent, Field, Int, Kind, Scope, Setting, until_nul,
};

use super::fields::{Declarer, structure};
use super::record::{Recipe, Step};
use crate::ctf::conventions::STATE_SETTING;
use crate::ctf::metadata::EventClass;
use crate::rtems::{CYCLES, NAME_BYTES, STATES, SWITCH, at};

/// The events whose data is a place in the code.
const WITH_CODE: [&str; 8] = [
    "CALLER",
    "LINE",
    "FUNCTION_ENTRY",
    "FUNCTION_EXIT",
    "ISR_DISABLE",
    "ISR_ENABLE",
    "THREAD_DISPATCH_DISABLE",
    "THREAD_DISPATCH_ENABLE",
];

/// A field, and what its readers should know.
type Column = (Field, Option<&'static str>);

pub fn settings() -> Vec<(String, Setting)> {
    let states = STATES.map(|(state, letter)| (format!("{STATE_SETTING}{state}"), letter));
    let all = states.into_iter().chain([("hostname".into(), "RTEMS")]);
    all.map(|(key, text)| (key, Setting::Text(text.into()))).collect()
}

/// The counter itself as the clock, where another conversion has nanoseconds.
pub fn cycles(clock: &Clock) -> Option<Counter> {
    let description = format!("Timestamps are {}.", clock.description);
    (clock.name == CYCLES).then(|| Counter {
        name: clock.name.clone(),
        description,
        frequency_hz: clock.frequency_hz,
        ..Counter::default()
    })
}

pub fn translated(event_type: &EventType, mut declarer: Declarer) -> (EventClass, Recipe) {
    let (name, columns, step) = columns(event_type);
    let (fields, comments): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let (mut members, mut recipe) = (declarer.scope(Scope::Payload, &fields).0, Recipe::default());
    for (member, comment) in members.iter_mut().zip(comments) {
        member.comment = comment.map(String::from);
    }
    recipe.push(step);
    let (name, payload) = (Some(name.into()), Some(structure(members)));
    (EventClass { name, payload, ..EventClass::default() }, recipe)
}

fn columns(event_type: &EventType) -> (&str, Vec<Column>, Step) {
    let number =
        |name: &str, size| Field::integer(name, 0, Int::new(size, true, ByteOrder::Little));
    let text = |name: &str| Field::new(name, 0, Extent::Rest, Kind::Text);
    let thread = |whose: &str| {
        [
            (text(&format!("{whose}_comm")), None),
            (number(&format!("{whose}_tid"), 4), None),
            (number(&format!("{whose}_prio"), 4), Some("Always 0: RTEMS records no priority.")),
        ]
    };
    let irq = (number("irq", 4), None);
    match event_type.name.as_str() {
        SWITCH => {
            let meaning = "RTEMS records no reason for a switch, so this is 4, which is neither a preemption nor a \
                sleep. It is 64 for a thread that has terminated, and 1026 for an idle thread.";
            let state = (number("prev_state", 8), Some(meaning));
            (SWITCH, [&thread("prev")[..], &[state], &thread("next")].concat(), Step::Whole(switch))
        }
        "INTERRUPT_ENTRY" | "INTERUPT_BEGIN" => {
            let columns = vec![irq, (text("name"), Some("Always empty."))];
            ("irq_handler_entry", columns, Step::Whole(|payload, out| interrupt(payload, [0], out)))
        }
        "INTERRUPT_EXIT" | "INTERUPT_END" => {
            let columns = vec![irq, (number("ret", 4), Some("Always 1."))];
            (
                "irq_handler_exit",
                columns,
                Step::Whole(|payload, out| interrupt(payload, 1i32.to_le_bytes(), out)),
            )
        }
        name if WITH_CODE.contains(&name) => (name, vec![(text("code"), None)], Step::Whole(code)),
        name => (
            name,
            event_type.payload().map(|data| (data.clone(), None)).collect(),
            Step::Run(at::DATA..at::DATA + 8),
        ),
    }
}

/// Copies are of fixed sizes, since for a few bytes a call is most of the cost.
fn switch(payload: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (payload, start) = (payload.first_chunk::<{ at::END }>()?, out.len());
    out.extend_from_slice(&[0; 128]);
    let room = out.last_chunk_mut::<128>()?;
    let mut thread = |from: usize, to: usize| {
        let (name, tid) = payload[from..][..NAME_BYTES + 4].split_at(NAME_BYTES);
        room[to..][..NAME_BYTES].copy_from_slice(name);
        let end = to + until_nul(name).len() + 1;
        room[end..][..4].copy_from_slice(tid);
        // A name is padded with zeros, and so its NUL and the priority are there already.
        end + 8
    };
    let state = thread(at::PREV, 0);
    let end = thread(at::NEXT, state + 8);
    room[state..][..8].copy_from_slice(&payload[at::STATE..][..8]);
    out.truncate(start + end);
    Some(())
}

fn interrupt<const N: usize>(payload: &[u8], rest: [u8; N], out: &mut Vec<u8>) -> Option<()> {
    out.extend_from_slice(payload.get(at::DATA..at::DATA + 4)?);
    out.extend_from_slice(&rest);
    Some(())
}

fn code(payload: &[u8], out: &mut Vec<u8>) -> Option<()> {
    write!(out, "{:#x}\0", ByteOrder::Little.u64(payload, at::DATA)?).ok()
}
