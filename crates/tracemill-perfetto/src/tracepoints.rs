//! A kernel's events under their own names, as Perfetto keeps those that it has no message for:
//! each type is described once, and its events are then as short as its own.

use tracemill_model::{Event, EventType, Field, Kind, PerType, Text, Value, Word};

use crate::output::{MOST_SHORT, Output};
use crate::proto::{Proto, Tag};
use crate::schema::{bundle, descriptor, field_descriptor, ftrace_event, generic_descriptor};

/// Perfetto ignores a description with more.
const MOST_FIELDS: usize = 31;
/// So many fields are sure to fit a short event, since none takes more than 18 bytes.
const MOST_QUICK: usize = MOST_SHORT / 18;

/// The quick way to a field.
#[derive(Clone, Copy)]
enum Column {
    Number(Word),
    /// The offset of 16 bytes of text.
    Name(usize),
}

struct Layout {
    id: u32,
    tag: Tag,
    fields: Vec<Field>,
    /// If there is a quick way to every field: those, and the length of payload that they need.
    quick: Option<(Vec<Column>, usize)>,
}

#[derive(Default)]
pub struct Tracepoints {
    layouts: PerType<Option<Layout>>,
    described: u32,
    text: Text,
}

impl Tracepoints {
    /// Writes `event`, unless it has too many fields for this form.
    #[inline(always)]
    pub fn write(&mut self, event: &Event<'_>, at: (u64, u32, u32), out: &mut Output) -> bool {
        let layout = self.layouts.get(event, |event_type| {
            self.described += 1;
            Layout::describe(event_type, ftrace_event::FIRST_GENERIC + self.described, at.1, out)
        });
        let Some(layout) = layout else { return false };
        if layout.write_quickly(event, at, out).is_none() {
            layout.write(event, at, &mut self.text, out);
        }
        true
    }
}

impl Layout {
    fn describe(event_type: &EventType, id: u32, cpu: u32, out: &mut Output) -> Option<Self> {
        let fields: Vec<_> = event_type.payload().chain(&event_type.roles.call_chain).collect();
        (fields.len() <= MOST_FIELDS).then_some(())?;
        let describe_field = |number: u32, field: &Field, out: &mut Proto| {
            let [int64, uint64, string] = [3u32, 4, 9];
            out.text(field_descriptor::NAME, &field.name);
            out.uint(field_descriptor::NUMBER, number);
            let kind = match field.kind {
                Kind::Int(int) if int.signed => int64,
                Kind::Int(_) => uint64,
                _ => string,
            };
            out.uint(field_descriptor::TYPE, kind);
        };
        out.about_cpu(cpu, |out| {
            out.message(bundle::GENERIC_DESCRIPTORS, |out| {
                out.uint(generic_descriptor::FIELD_ID, id);
                out.message(generic_descriptor::DESCRIPTOR, |out| {
                    out.text(descriptor::NAME, own_name(event_type));
                    for (number, field) in (1..).zip(&fields) {
                        out.message(descriptor::FIELD, |out| describe_field(number, field, out));
                    }
                });
            })
        });
        let fields: Vec<_> = fields.into_iter().cloned().collect();
        Some(Self { id, tag: Tag::of(id), quick: columns(&fields), fields })
    }

    #[inline(always)]
    fn write_quickly(
        &self,
        event: &Event<'_>,
        at: (u64, u32, u32),
        out: &mut Output,
    ) -> Option<()> {
        let (columns, reach) = self.quick.as_ref()?;
        let bytes = event.onward(*reach);
        out.short_kernel_event(
            at,
            self.tag,
            #[inline(always)]
            |out| {
                for (number, column) in (1..).zip(columns) {
                    match *column {
                        Column::Number(word) => out.uint(number % 16, word.read(bytes)? as u64),
                        Column::Name(at) => {
                            out.name(number % 16, bytes.get(at..)?.first_chunk()?)?
                        }
                    }
                }
                Some(())
            },
        )
    }

    #[inline(never)]
    fn write(&self, event: &Event<'_>, at: (u64, u32, u32), text: &mut Text, out: &mut Output) {
        out.kernel_event(at, self.id, |out| {
            for (number, field) in (1..).zip(&self.fields) {
                match (&field.kind, field.value(event)) {
                    (_, None | Some(Value::Null)) => {}
                    (Kind::Int(_), _) => out.int(number, field.int(event).unwrap_or(0)),
                    (_, Some(Value::Text(bytes))) => out.text(number, bytes),
                    (_, Some(value)) => {
                        text.rewind(0);
                        value.write(text);
                        out.text(number, text.as_bytes());
                    }
                }
            }
        });
    }
}

/// Perfetto's own events have no prefix, and its queries would take a namesake for one of them.
fn own_name(event_type: &EventType) -> String {
    let has_prefix = event_type.name.contains([':', '.']);
    format!("{}{}", if has_prefix { "" } else { "kernel:" }, event_type.name)
}

fn columns(fields: &[Field]) -> Option<(Vec<Column>, usize)> {
    let column = |field: &Field| match (&field.kind, field.as_payload_range()?) {
        (Kind::Int(_), place) => {
            Some((Column::Number(Word::new(field.as_payload_int()?)?), place.end))
        }
        (Kind::Text, place) if place.len() == 16 => Some((Column::Name(place.start), place.end)),
        _ => None,
    };
    let (columns, ends): (Vec<_>, Vec<_>) = fields.iter().map(column).collect::<Option<_>>()?;
    (columns.len() <= MOST_QUICK).then(|| (columns, ends.into_iter().max().unwrap_or(0)))
}
