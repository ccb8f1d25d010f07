//! Values as JSON, with what their references name written in place.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracemill_model::{Pools, Reference, Text, Value};

/// References are followed this deep, and until one field is this long. Entries that share others
/// can stand for more text than any disk holds.
const MAX_DEPTH: usize = 128;
const MAX_FIELD_BYTES: usize = 16 << 20;
const MAX_KEPT_BYTES: usize = 8 << 20;

thread_local! {
    /// A listing's threads end with it, and so free this.
    static VALUES: RefCell<JsonValues> = RefCell::default();
}

pub(super) fn write(value: Value<'_>, out: &mut Text) {
    VALUES.with_borrow_mut(|values| {
        values.start = out.position();
        values.write(value, out);
    });
}

pub(super) fn float(number: f64, out: &mut Text) {
    match number.is_finite() {
        true => out.raw(zmij::Buffer::new().format_finite(number)),
        // JSON has no such numbers.
        false => out.display(format_args!("\"{number}\"")),
    }
}

#[derive(Default)]
struct JsonValues {
    /// The pool and key of each reference that is being written, and where the field began.
    open: Vec<(u64, u64)>,
    start: usize,
    /// The text of fields that are references into `pools`. A stack trace is kilobytes, and recurs.
    kept: FxHashMap<(u64, u64), Box<str>>,
    kept_bytes: usize,
    pools: Option<Arc<dyn Pools>>,
}

impl JsonValues {
    fn write(&mut self, value: Value<'_>, out: &mut Text) {
        match value {
            Value::Bool(_) | Value::Signed(_) => value.write(out),
            Value::Unsigned(number, _) => out.unsigned(number),
            Value::Enum(number, _) => out.display(number),
            Value::Float(number) => float(number, out),
            Value::Text(bytes) => out.json_string(bytes),
            Value::Bytes(bytes) => {
                out.raw("\"");
                out.hex_bytes(bytes);
                out.raw("\"");
            }
            Value::Array(array) => {
                out.raw("[");
                out.separated(",", array.iter(), |out, element| self.write(element, out));
                out.raw("]");
            }
            Value::Struct(members) | Value::Variant(members) => {
                out.raw("{");
                out.separated(",", members.iter(), |out, (name, member)| {
                    out.json_string(name.as_bytes());
                    out.raw(":");
                    self.write(member, out);
                });
                out.raw("}");
            }
            Value::Reference(reference) => self.reference(reference, out),
            _ => out.raw("null"),
        }
    }

    fn reference(&mut self, reference: Reference<'_>, out: &mut Text) {
        if out.position() > self.start {
            return self.follow(reference, out);
        }
        let pools = reference.pools.zip(self.pools.as_ref());
        if self.kept_bytes > MAX_KEPT_BYTES
            || !pools.is_some_and(|(its, kept)| Arc::ptr_eq(its, kept))
        {
            self.kept.clear();
            (self.kept_bytes, self.pools) = (0, reference.pools.cloned());
        }
        let id = (reference.pool, reference.key);
        if let Some(text) = self.kept.get(&id) {
            return out.raw(text);
        }
        self.follow(reference, out);
        let text = String::from_utf8_lossy(&out.as_bytes()[self.start..]);
        self.kept_bytes += text.len() + size_of::<((u64, u64), Box<str>)>();
        self.kept.insert(id, text.into());
    }

    fn follow(&mut self, reference: Reference<'_>, out: &mut Text) {
        let id = (reference.pool, reference.key);
        if self.open.contains(&id)
            || self.open.len() >= MAX_DEPTH
            || out.position() - self.start > MAX_FIELD_BYTES
        {
            return out.display(format_args!("{{\"$key\":{}}}", reference.key));
        }
        self.open.push(id);
        self.write(reference.resolve().unwrap_or(Value::Null), out);
        self.open.pop();
    }
}
