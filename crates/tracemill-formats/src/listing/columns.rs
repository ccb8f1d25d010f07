//! The columns that the text formats share.

use tracemill_model::{Event, EventType, Field, Literal, Part, Scope, Text, Value, printable};
use tracemill_symbols::Frame;

use super::LineContext;
use super::reading::{FieldWriters, Style};

/// The payload as its producer lays it out, or else as `name=value`.
pub(super) struct Payload(FieldWriters);

impl Payload {
    pub fn new(event_type: &EventType, around: &LineContext<'_, '_>) -> Self {
        let mut readings = FieldWriters::default();
        for (index, field) in
            event_type.fields.iter().filter(|field| is_shown(field, around)).enumerate()
        {
            let name = format!("{}{}=", if index == 0 { "" } else { " " }, printable(&field.name));
            readings.push::<Self>(Literal::new(&name), field);
        }
        Self(readings)
    }

    #[inline(always)]
    pub fn write(&self, event: &Event<'_>, around: &LineContext<'_, '_>, out: &mut Text) {
        let (event_type, listing) = (event.event_type(), around.listing);
        if let Some(template) = event_type.template.as_ref().filter(|_| !listing.all_fields) {
            let start = out.position();
            if template.write(event, around.symbols(), out).is_some() {
                return;
            }
            out.rewind(start);
        }
        self.write_named(event, out);
    }

    #[inline(never)]
    fn write_named(&self, event: &Event<'_>, out: &mut Text) {
        self.0.write::<Self>(event, out);
    }
}

impl Style for Payload {
    const MISSING: &str = "null";

    #[inline(always)]
    fn text_to_nul(bytes: &[u8], out: &mut Text) {
        out.text_to_nul(bytes);
    }

    fn float(number: f64, out: &mut Text) {
        Value::Float(number).write(out);
    }

    fn other(part: Part<'_>, out: &mut Text) -> Option<()> {
        part.value().map(|value| value.write(out))
    }
}

pub(super) fn is_shown(field: &Field, around: &LineContext<'_, '_>) -> bool {
    field.scope == Scope::Payload || around.listing.all_fields
}

/// A line for each frame, each after a newline. Says whether the event has a call chain.
#[inline(always)]
pub(super) fn call_chain(event: &Event<'_>, around: &LineContext<'_, '_>, out: &mut Text) -> bool {
    event.event_type().roles.call_chain.is_some() && frames(event, around, out)
}

fn frames(event: &Event<'_>, around: &LineContext<'_, '_>, out: &mut Text) -> bool {
    let Some(chain) = event.call_chain() else { return false };
    for frame in around.resolver.borrow_mut().frames(around.context, event.pid(), u64::MAX, chain) {
        out.raw("\n\t");
        // An offset in the file is what `addr2line` takes.
        write_frame(frame.file_offset.unwrap_or(frame.address), &frame, out);
    }
    true
}

/// The place at which `event` was sampled.
pub(super) fn place(address: u64, event: &Event<'_>, around: &LineContext<'_, '_>, out: &mut Text) {
    let mut resolver = around.resolver.borrow_mut();
    for frame in resolver.frames(around.context, event.pid(), u64::MAX, [address].into_iter()) {
        write_frame(address, &frame, out);
    }
}

/// `address symbol+offset (file)`.
fn write_frame(address: u64, frame: &Frame, out: &mut Text) {
    out.spaces(16 - Text::hex_length(address));
    out.hex(address);
    match &frame.function {
        Some(name) => {
            out.raw(" ");
            out.text(name.as_bytes());
            out.raw("+0x");
            out.hex(frame.function_offset);
            out.raw(" (");
        }
        None => out.raw(" [unknown] ("),
    }
    out.text(frame.module.as_deref().unwrap_or("[unknown]").as_bytes());
    out.raw(")");
}

/// Seconds, at least `width` wide before the point, with `decimals` of 6 or 9 after it.
#[inline(always)]
pub(super) fn time(time_ns: u64, width: usize, decimals: u32, out: &mut Text) {
    out.space_padded(time_ns / 1_000_000_000, width);
    out.raw(".");
    out.zero_padded(time_ns % 1_000_000_000 / 10u64.pow(9 - decimals), decimals as usize);
}

/// `[002] `.
#[inline(always)]
pub(super) fn cpu(cpu: u32, out: &mut Text) {
    out.raw("[");
    out.zero_padded(cpu.into(), 3);
    out.raw("] ");
}

/// A thread's name, after enough spaces to make `width` bytes.
#[inline(always)]
pub(super) fn name(name: &[u8], width: usize, out: &mut Text) {
    out.spaces(width.saturating_sub(name.len()));
    out.text(name);
}
