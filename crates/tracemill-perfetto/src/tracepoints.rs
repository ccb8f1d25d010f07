//! A kernel's events under their own names, as Perfetto keeps those that it has no message for:
//! each type is described once, and its events are then as short as its own.

use tracemill_model::{Access, Event, EventType, Field, Kind, PerType, Text, Value};

use crate::output::{MAX_SHORT, Output};
use crate::schema::{bundle, descriptor, field_descriptor, ftrace_event, generic_descriptor};
use tracemill_formats::proto::{Proto, Tag};

/// Perfetto ignores a description with more.
const MAX_FIELDS: usize = 31;
/// So many fields are sure to fit a short event, since none takes more than 18 bytes.
const MAX_QUICK: usize = MAX_SHORT / 18;

struct Layout {
    id: u32,
    tag: Tag,
    fields: Vec<Field>,
    /// If there is a quick way to every field: those, and the length of payload that they need.
    quick: Option<(Vec<Access>, usize)>,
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
        (fields.len() <= MAX_FIELDS).then_some(())?;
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
        Some(Self { id, tag: Tag::of(id), quick: accesses(&fields), fields })
    }

    #[inline(always)]
    fn write_quickly(
        &self,
        event: &Event<'_>,
        at: (u64, u32, u32),
        out: &mut Output,
    ) -> Option<()> {
        let (accesses, reach) = self.quick.as_ref()?;
        let bytes = event.onward(*reach);
        out.short_kernel_event(
            at,
            self.tag,
            #[inline(always)]
            |out| {
                for (number, access) in (1..).zip(accesses) {
                    match *access {
                        Access::Signed(word) | Access::Unsigned(word, _) => {
                            out.uint(number % 16, word.read(bytes)? as u64)
                        }
                        Access::Text { offset, .. } => {
                            out.name(number % 16, bytes.get(offset as usize..)?.first_chunk()?)?
                        }
                        _ => return None,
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

fn accesses(fields: &[Field]) -> Option<(Vec<Access>, usize)> {
    let all: Vec<_> = fields.iter().map(Access::new).collect();
    let is_short = |access: &Access| {
        matches!(access, Access::Signed(_) | Access::Unsigned(..) | Access::Text { length: 16, .. })
    };
    let reach = all.iter().map(|access| access.reach()).max().unwrap_or(0);
    (all.len() <= MAX_QUICK && all.iter().all(is_short)).then_some((all, reach))
}
