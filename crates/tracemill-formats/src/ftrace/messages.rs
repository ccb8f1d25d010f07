//! The tracer's own events, whose `print fmt` does not say how to show them: markers,
//! `trace_printk` and stacks.

use std::sync::Arc;

use tracemill_model::{
    Anchor, Event, EventType, Extent, Field, Int, Kind, PayloadInt, SymbolTable, Symbols, Template,
    Text, Value, until_nul,
};

use crate::tracefs::{Abi, Catalog, write_binary, write_symbol};

/// Where the head that an event is given has the place of its message.
const MESSAGE: u32 = 8;

/// Where an event has the address of its format, and its packed arguments if it takes any.
pub struct Printk {
    format: PayloadInt,
    arguments: Option<usize>,
    abi: Abi,
}

/// `function: text`.
#[derive(Debug)]
struct Message {
    ip: Field,
    text: Field,
}

/// `=> function => caller`.
#[derive(Debug)]
struct Stack(Field);

/// Gives `event_type` what it lacks, and says how to make its message if that is not stored.
pub fn adapt(event_type: &mut EventType, abi: Abi) -> Option<Printk> {
    let field = |name| event_type.field(name).cloned();
    let (format, arguments) = match event_type.name.strip_prefix("ftrace:")? {
        "bprint" => (field("fmt")?, Some(field("buf")?.offset as usize)),
        "bputs" => (field("str")?, None),
        "print" => {
            event_type.template = Some(Arc::new(Message { ip: field("ip")?, text: field("buf")? }));
            return None;
        }
        "kernel_stack" | "user_stack" => {
            // A stack is as long as its event, whatever the format says.
            let frames = event_type.fields.iter_mut().find(|field| field.name == "caller")?;
            let address = Int::new(abi.long_size, false, abi.order).hexadecimal();
            *frames = Field::integers("caller", frames.offset, Extent::Rest, address);
            event_type.template = Some(Arc::new(Stack(frames.clone())));
            return None;
        }
        _ => return None,
    };
    let (ip, format) = (field("ip")?, format.as_payload_int()?);
    let text = Field::new("message", MESSAGE, Extent::Indirect, Kind::Text);
    let text = Field { anchor: Anchor::Record, ..text };
    event_type.fields.push(text.clone());
    event_type.template = Some(Arc::new(Message { ip, text }));
    Some(Printk { format, arguments, abi })
}

impl Printk {
    pub fn write(&self, payload: &[u8], catalog: &Catalog, symbols: &SymbolTable, out: &mut Text) {
        let address = self.format.read(payload).unwrap_or(0) as u64;
        let Some(format) = catalog.string(address) else {
            return out.display(format_args!("(NO FORMAT FOUND at {address:x})"));
        };
        let arguments = self.arguments.map(|at| payload.get(at..).unwrap_or_default());
        if write_binary(format, arguments, self.abi, || symbols, out).is_none() {
            out.raw("(ARGUMENTS DO NOT FIT THE FORMAT)");
        }
    }
}

impl Template for Message {
    fn write(&self, event: &Event<'_>, symbols: &Symbols, out: &mut Text) -> Option<()> {
        write_symbol(self.ip.int(event)? as u64, false, symbols, out);
        out.raw(": ");
        let text = until_nul(self.text.bytes(event)?);
        out.text(text.strip_suffix(b"\n").unwrap_or(text));
        Some(())
    }

    fn label(&self, _: &str, _: i64) -> Option<String> {
        None
    }
}

impl Template for Stack {
    fn write(&self, event: &Event<'_>, symbols: &Symbols, out: &mut Text) -> Option<()> {
        let Value::Array(frames) = self.0.value(event)? else { return None };
        let is_frame = |&frame: &u64| ![0, u32::MAX.into(), u64::MAX].contains(&frame);
        let frames = frames.iter().map_while(|frame| frame.as_u64().filter(is_frame));
        out.separated(" ", frames, |out, frame| {
            out.raw("=> ");
            write_symbol(frame, false, symbols, out);
        });
        Some(())
    }

    fn label(&self, _: &str, _: i64) -> Option<String> {
        None
    }
}
