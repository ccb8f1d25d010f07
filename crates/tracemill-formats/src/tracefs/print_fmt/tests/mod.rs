//! Tests of whole formats, through the catalog.

mod damaged;
mod examples;
#[cfg(all(target_os = "linux", target_endian = "little", target_pointer_width = "64"))]
mod oracles;

use tracemill_model::{ByteOrder, EventType, Symbols, Text};

use crate::tracefs::Catalog;
use crate::tracefs::fixtures::{format_file, tracing_data, with_event};

type Fields<'a> = &'a [(&'a str, u32)];

const SWITCH_FIELDS: Fields<'static> =
    &[("long prev_state", 8), ("char comm[16]", 16), ("pid_t pid", 4), ("int prio", 4)];

/// `sched_switch` as 3.18 has it, with fewer fields.
const SWITCH: &str = r#""comm=%s pid=%d prio=%d prev_state=%s%s ==>", REC->comm, REC->pid, REC->prio,
    REC->prev_state & (1024-1) ? __print_flags(REC->prev_state & (1024-1), "|", { 1, "S"} ,
    { 2, "D" }, { 4, "T" }, { 128, "K" }) : "R", REC->prev_state & 1024 ? "+" : """#;

fn event_type(order: ByteOrder, fields: Fields<'_>, print_fmt: &str) -> EventType {
    let strings = "0xffffffff81000100 : \"Start RCU core\\n\"\nrubbish\n";
    let data = tracing_data(order, &[&format_file("event", 1, fields, print_fmt)], strings);
    Catalog::from_tracing_data(&data).unwrap().event_type(1).unwrap()
}

fn written(event_type: &EventType, payload: &[u8]) -> Option<String> {
    let symbols = Symbols::from_kallsyms("ffffffff81000000 T schedule").unwrap();
    let (template, mut text) = (event_type.template.as_ref()?, Text::default());
    with_event(event_type, payload, |event| template.write(event, &symbols, &mut text))?;
    Some(text.into_string())
}

fn shown(fields: Fields<'_>, print_fmt: &str, payload: &[u8]) -> Option<String> {
    written(&event_type(ByteOrder::Little, fields, print_fmt), payload)
}

/// A xorshift generator, so that a failure can be repeated.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 8) as usize % bound
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }
}
