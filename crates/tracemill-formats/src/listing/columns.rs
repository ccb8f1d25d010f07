//! The columns that the text formats share.

use tracemill_model::{Event, EventType, Field, Literal, Part, Scope, Text, Value, printable};

use super::LineContext;
use super::reading::{FieldWriters, Style};

/// How the kernel's own mapping starts; perf adds the name of a symbol to it.
const KERNEL: &[u8] = b"[kernel.kallsyms]";

/// The payload as its producer lays it out, or else as `name=value`.
pub(super) struct Payload(FieldWriters);

impl Payload {
    pub fn new(event_type: &EventType, around: &LineContext<'_>) -> Self {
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
    pub fn write(&self, event: &Event<'_>, around: &LineContext<'_>, out: &mut Text) {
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

pub(super) fn is_shown(field: &Field, around: &LineContext<'_>) -> bool {
    field.scope == Scope::Payload || around.listing.all_fields
}

/// A line for each frame, each after a newline. Says whether the event has a call chain.
#[inline(always)]
pub(super) fn call_chain(event: &Event<'_>, around: &LineContext<'_>, out: &mut Text) -> bool {
    event.event_type().roles.call_chain.is_some() && frames(event, around, out)
}

fn frames(event: &Event<'_>, around: &LineContext<'_>, out: &mut Text) -> bool {
    let Some(frames) = event.call_chain() else { return false };
    let pid = event.pid();
    for frame in frames {
        out.raw("\n\t");
        place(frame, pid, true, around, out);
    }
    true
}

/// `address symbol+offset (file)`. With `in_file`, an address of a process becomes an offset in
/// its file, which is what `addr2line` takes.
pub(super) fn place(
    address: u64,
    pid: Option<u32>,
    in_file: bool,
    around: &LineContext<'_>,
    out: &mut Text,
) {
    let in_kernel = around.context.mapping(None, address);
    let in_process = pid
        .filter(|_| in_kernel.is_none())
        .and_then(|pid| around.context.mapping(Some(pid), address));
    let shown = match in_process.filter(|mapping| in_file && !mapping.path.starts_with(b"//anon")) {
        Some(mapping) => (address - mapping.start).wrapping_add(mapping.file_offset),
        None => address,
    };
    out.spaces(16 - Text::hex_length(shown));
    out.hex(shown);
    match around.symbols().find(address).filter(|_| in_process.is_none()) {
        Some((name, offset)) => {
            out.raw(" ");
            out.text(name.as_bytes());
            out.raw("+0x");
            out.hex(offset);
            out.raw(" (");
        }
        None => out.raw(" [unknown] ("),
    }
    match in_process.or(in_kernel) {
        Some(mapping) if mapping.path.starts_with(KERNEL) => out.raw("[kernel.kallsyms]"),
        Some(mapping) => out.text(&mapping.path),
        None => out.raw("[unknown]"),
    }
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
