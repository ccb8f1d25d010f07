//! RTEMS's events with the names and fields that `rtems-record-lttng` gives them.

use tracemill_model::{
    ByteOrder, Clock, Counter, EventType, Extent, Field, Int, Kind, Scope, Setting,
};

use super::declare::{Declarer, structure};
use super::record::{Recipe, Step};
use crate::ctf::conventions::STATE_SETTING;
use crate::ctf::metadata::EventClass;
use crate::rtems::{STATES, SWITCH};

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

/// A field as it is declared, how it is written, and what its readers should know.
type Column = (Field, Step, Option<&'static str>);

pub fn settings() -> impl Iterator<Item = (String, Setting)> {
    let states = STATES.map(|(state, letter)| (format!("{STATE_SETTING}{state}"), letter));
    let all = states.into_iter().chain([("hostname".into(), "RTEMS")]);
    all.map(|(key, text)| (key, Setting::Text(text.into())))
}

/// The counter itself as the clock, where another conversion has nanoseconds.
pub fn cycles(clock: &Clock) -> Counter {
    let description = format!("Timestamps are {}.", clock.description);
    Counter {
        name: clock.name.clone(),
        description,
        frequency_hz: clock.frequency_hz,
        ..Counter::default()
    }
}

pub fn translated(event_type: &EventType, mut declarer: Declarer) -> Option<(EventClass, Recipe)> {
    let (name, columns) = columns(event_type)?;
    let fields: Vec<_> = columns.iter().map(|(field, ..)| field.clone()).collect();
    let (mut members, mut recipe) = (declarer.scope(Scope::Payload, &fields).0, Recipe::default());
    for (member, (_, step, comment)) in members.iter_mut().zip(columns) {
        member.comment = comment.map(String::from);
        recipe.push(step);
    }
    let (name, payload) = (Some(name.into()), Some(structure(members)));
    Some((EventClass { name, payload, ..EventClass::default() }, recipe))
}

fn columns(event_type: &EventType) -> Option<(&str, Vec<Column>)> {
    let number =
        |name: &str, size| Field::integer(name, 0, Int::new(size, true, ByteOrder::Little));
    let text = |name: &str| Field::new(name, 0, Extent::Rest, Kind::Text);
    let range = |name: &str| event_type.field(name)?.as_payload_range();
    // The reader's integers are little-endian, so their first bytes are their low ones.
    let copied = |field: Field, from: &str| {
        let (start, length) = (range(from)?.start, usize::from(field.kind.int()?.size));
        Some((field, Step::Run(start..start + length), None))
    };
    let thread = |whose: &str| {
        let [comm, tid, prio] = ["comm", "tid", "prio"].map(|name| format!("{whose}_{name}"));
        Some([
            (text(&comm), Step::Text(range(&comm)?), None),
            copied(number(&tid, 4), &tid)?,
            (
                number(&prio, 4),
                Step::Constant(&[0; 4]),
                Some("Always 0: RTEMS records no priority."),
            ),
        ])
    };
    let irq = || copied(number("irq", 4), "data");
    Some(match event_type.name.as_str() {
        SWITCH => {
            let (field, step, _) = copied(number("prev_state", 8), "prev_state")?;
            let meaning = "RTEMS records no reason for a switch, so this is 4, which is neither a preemption nor a \
                sleep. It is 64 for a thread that has terminated, and 1026 for an idle thread.";
            (
                SWITCH,
                thread("prev")?
                    .into_iter()
                    .chain([(field, step, Some(meaning))])
                    .chain(thread("next")?)
                    .collect(),
            )
        }
        "INTERRUPT_ENTRY" | "INTERUPT_BEGIN" => (
            "irq_handler_entry",
            vec![irq()?, (text("name"), Step::Constant(&[0]), Some("Always empty."))],
        ),
        "INTERRUPT_EXIT" | "INTERUPT_END" => (
            "irq_handler_exit",
            vec![irq()?, (number("ret", 4), Step::Constant(&[1, 0, 0, 0]), Some("Always 1."))],
        ),
        name if WITH_CODE.contains(&name) => (
            name,
            vec![(
                text("code"),
                Step::Hexadecimal(event_type.field("data")?.as_payload_int()?),
                None,
            )],
        ),
        name => (name, vec![copied(event_type.field("data")?.clone(), "data")?]),
    })
}
