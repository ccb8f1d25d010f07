//! A JSON object for each event and each loss.

use tracemill_model::{Event, EventType, Field, Literal, Loss, Part, PerType, Text};

use super::reading::{FieldWriters, Style};
use super::threads::ThreadColumns;
use super::{LineContext, Lines, columns, json_values};

#[derive(Default)]
pub(super) struct JsonLines {
    plans: PerType<Plan>,
    threads: ThreadColumns,
}

struct Plan {
    /// From the end of the time to the start of the CPU.
    name: Literal,
    /// Each field, after its key.
    fields: FieldWriters,
}

impl Plan {
    fn new(event_type: &EventType, around: &LineContext<'_, '_>) -> Self {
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
        let mut fields = FieldWriters::default();
        for (index, field) in shown.enumerate() {
            fields.push::<JsonLines>(
                between(if index == 0 { "" } else { "," }, &field.name, ":"),
                field,
            );
        }
        Self { name: between(",\"name\":", &event_type.name, ",\"cpu\":"), fields }
    }
}

impl Lines for JsonLines {
    #[inline]
    fn event(&mut self, event: &Event<'_>, around: &LineContext<'_, '_>, out: &mut Text) {
        let plan = self.plans.get(event, |event_type| Plan::new(event_type, around));
        out.raw("{\"time_ns\":");
        out.json_number(event.time_ns());
        out.literal(&plan.name);
        out.json_number(event.cpu());
        self.threads.write(event, around, false, out, thread);
        plan.fields.write::<Self>(event, out);
        if let Some(frames) = event.call_chain() {
            out.raw("},\"call_chain\":[");
            out.separated(",", frames, Text::unsigned);
            out.raw("]}\n");
        } else {
            out.raw("}}\n");
        }
    }

    fn loss(&mut self, loss: &Loss, out: &mut Text) {
        let Loss { from_ns, to_ns, cpu, unit, count, .. } = *loss;
        out.raw("{\"lost\":");
        out.json_number(count);
        out.display(format_args!(
            ",\"unit\":\"{unit}\",\"from_ns\":{from_ns},\"to_ns\":{to_ns},\"cpu\":"
        ));
        out.json_number(cpu);
        out.raw("}\n");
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
fn thread(event: &Event<'_>, around: &LineContext<'_, '_>, out: &mut Text) {
    out.raw(",\"tid\":");
    let tid = event.tid();
    out.json_number(tid);
    out.raw(",\"pid\":");
    out.json_number(event.pid());
    out.raw(",\"comm\":");
    string(tid.and_then(|tid| around.context.name(tid)), out);
    if let Some(id) = event.cgroup_id() {
        out.raw(",\"cgroup\":");
        string(around.context.cgroup_path(id).map(|path| path.as_bytes()), out);
    }
    if around.infos.len() > 1 {
        out.raw(",\"trace\":");
        out.unsigned(event.trace() as u64);
    }
    out.raw(",\"fields\":{");
}

impl Style for JsonLines {
    const MISSING: &str = "null";
    const IS_ALL_DECIMAL: bool = true;

    #[inline(always)]
    fn text_to_nul(bytes: &[u8], out: &mut Text) {
        out.json_string_to_nul(bytes);
    }

    fn float(number: f64, out: &mut Text) {
        json_values::float(number, out);
    }

    fn other(part: Part<'_>, out: &mut Text) -> Option<()> {
        part.value().map(|value| json_values::write(value, out))
    }
}
