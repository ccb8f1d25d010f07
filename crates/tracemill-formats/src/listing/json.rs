//! A JSON object for each event and each loss.

use std::ops::Range;

use tracemill_model::{
    Event, EventType, Field, Kind, Literal, Loss, PayloadInt, PerType, Text, Value,
};

use super::threads::ThreadColumns;
use super::{Lines, Surroundings, columns};

/// How deep references are followed. Pools can refer to each other without end.
const DEEPEST_REFERENCE: u8 = 8;

#[derive(Default)]
pub(super) struct JsonLines {
    plans: PerType<Plan>,
    threads: ThreadColumns,
}

struct Plan {
    /// From the end of the time to the start of the CPU.
    name: Literal,
    /// Each field, after its key.
    fields: Vec<(Literal, Reading)>,
}

impl Plan {
    fn new(event_type: &EventType, around: &Surroundings<'_>) -> Self {
        let between = |before, name: &str, after| {
            let mut text = Text::default();
            text.raw(before);
            text.json_string(name.as_bytes());
            text.raw(after);
            Literal::new(&text.into_string())
        };
        // A name that an inner scope has too would be a second key of one spelling.
        let is_reached = |field: &&Field| {
            event_type.field(&field.name).is_some_and(|found| std::ptr::eq(found, *field))
        };
        let shown = event_type
            .fields
            .iter()
            .filter(|field| columns::is_shown(field, around))
            .filter(is_reached);
        let keyed = |(index, field): (usize, &Field)| {
            (between(if index == 0 { "" } else { "," }, &field.name, ":"), Reading::new(field))
        };
        Self {
            name: between(",\"name\":", &event_type.name, ",\"cpu\":"),
            fields: shown.enumerate().map(keyed).collect(),
        }
    }
}

impl Lines for JsonLines {
    #[inline]
    fn event(&mut self, event: &Event<'_>, around: &Surroundings<'_>, out: &mut Text) {
        let plan = self.plans.get(event, |event_type| Plan::new(event_type, around));
        out.raw("{\"time_ns\":");
        number(event.time_ns(), out);
        out.literal(&plan.name);
        number(event.cpu(), out);
        self.threads.write(event, around, false, out, thread);
        let payload = event.payload();
        for (key, reading) in &plan.fields {
            out.literal(key);
            reading.write(event, payload, out).unwrap_or_else(|| out.raw("null"));
        }
        if let Some(frames) = event.call_chain() {
            out.raw("},\"call_chain\":[");
            out.separated(",", frames, Text::unsigned);
            out.raw("]}\n");
        } else {
            out.raw("}}\n");
        }
    }

    fn loss(&mut self, loss: &Loss, out: &mut Text) {
        let Loss { from_ns, to_ns, cpu, unit, count } = *loss;
        out.raw("{\"lost\":");
        number(count, out);
        out.display(format_args!(
            ",\"unit\":\"{unit}\",\"from_ns\":{from_ns},\"to_ns\":{to_ns},\"cpu\":"
        ));
        number(cpu, out);
        out.raw("}\n");
    }
}

#[inline(always)]
fn number(number: Option<impl Into<u64>>, out: &mut Text) {
    match number {
        Some(number) => out.unsigned(number.into()),
        None => out.raw("null"),
    }
}

#[inline(always)]
fn string(text: Option<&[u8]>, out: &mut Text) {
    match text {
        Some(text) => out.json_string(text),
        None => out.raw("null"),
    }
}

/// From the thread's id to the start of the fields.
fn thread(event: &Event<'_>, around: &Surroundings<'_>, out: &mut Text) {
    out.raw(",\"tid\":");
    let tid = event.tid();
    number(tid, out);
    out.raw(",\"pid\":");
    number(event.pid(), out);
    out.raw(",\"comm\":");
    string(tid.and_then(|tid| around.context.name(tid)), out);
    if let Some(id) = event.cgroup_id() {
        out.raw(",\"cgroup\":");
        string(around.context.cgroup_path(id).map(|path| path.as_bytes()), out);
    }
    if around.has_several_traces {
        out.raw(",\"trace\":");
        out.unsigned(event.trace() as u64);
    }
    out.raw(",\"fields\":{");
}

/// Most fields are integers or text at a fixed place, which need no [`Value`] to be made.
#[repr(u8)]
enum Reading {
    Signed(PayloadInt),
    Unsigned(PayloadInt),
    Text(Range<usize>),
    Value(Box<Field>),
}

impl Reading {
    fn new(field: &Field) -> Self {
        match (field.as_payload_int(), field.as_payload_range(), &field.kind) {
            (Some(at), ..) if at.int.signed => Self::Signed(at),
            (Some(at), ..) => Self::Unsigned(at),
            (_, Some(range), Kind::Text) => Self::Text(range),
            _ => Self::Value(Box::new(field.clone())),
        }
    }

    #[inline(always)]
    fn write(&self, event: &Event<'_>, payload: &[u8], out: &mut Text) -> Option<()> {
        match self {
            Self::Signed(at) => out.signed(at.read(payload)?),
            Self::Unsigned(at) => out.unsigned(at.read(payload)? as u64),
            Self::Text(range) => out.json_string_to_nul(payload.get(range.clone())?),
            Self::Value(field) => write_value(field.value(event)?, DEEPEST_REFERENCE, out),
        }
        Some(())
    }
}

fn write_value(value: Value<'_>, references: u8, out: &mut Text) {
    match value {
        Value::Bool(_) | Value::Signed(_) => value.write(out),
        Value::Unsigned(number, _) => out.unsigned(number),
        Value::Enum(number, _) => out.display(number),
        Value::Float(number) if number.is_finite() => {
            out.raw(zmij::Buffer::new().format_finite(number))
        }
        // JSON has no such numbers.
        Value::Float(number) => out.display(format_args!("\"{number}\"")),
        Value::Text(bytes) => out.json_string(bytes),
        Value::Bytes(bytes) => {
            out.raw("\"");
            out.hex_bytes(bytes);
            out.raw("\"");
        }
        Value::Array(array) => {
            out.raw("[");
            out.separated(",", array.iter(), |out, element| write_value(element, references, out));
            out.raw("]");
        }
        Value::Struct(members) | Value::Variant(members) => {
            out.raw("{");
            out.separated(",", members.iter(), |out, (name, member)| {
                out.json_string(name.as_bytes());
                out.raw(":");
                write_value(member, references, out);
            });
            out.raw("}");
        }
        Value::Reference(reference) if references > 0 => {
            write_value(reference.resolve().unwrap_or(Value::Null), references - 1, out);
        }
        _ => out.raw("null"),
    }
}
