//! Values as the arguments of a slice, and the strings that are written only once.

use rustc_hash::FxHashMap;
use tracemill_model::{Text, Value};

use crate::schema::{annotation, interned, interned_data};
use tracemill_formats::proto::Proto;

/// A shorter value costs little more than its number would.
const MIN_INTERNED_BYTES: usize = 24;
/// Once the tables hold this many bytes, a string that is not in them is written each time.
const MAX_KEPT: usize = 48 << 20;
/// What an entry costs besides its text.
const ENTRY: usize = 64;
/// Perfetto gives each element a key, so a longer array is better off as text.
const MAX_ELEMENTS: usize = 64;

#[derive(Clone, Copy)]
pub enum Table {
    EventNames,
    Keys,
    Values,
}

#[derive(Default)]
pub struct Strings {
    tables: [FxHashMap<Box<[u8]>, u64>; 3],
    kept: usize,
    /// The entries that the next packet must carry.
    pub fresh: Proto,
    text: Text,
}

impl Strings {
    /// Appends `text` by its number as the first of `fields`, or else in full as the second.
    pub fn write(&mut self, table: Table, text: &[u8], fields: [u32; 2], out: &mut Proto) {
        let known = &mut self.tables[table as usize];
        if let Some(&number) = known.get(text) {
            return out.uint(fields[0], number);
        } else if self.kept + text.len() > MAX_KEPT {
            return out.text(fields[1], text);
        }
        let number = known.len() as u64 + 1;
        known.insert(text.into(), number);
        self.kept += text.len() + ENTRY;
        let lists =
            [interned_data::EVENT_NAMES, interned_data::ANNOTATION_NAMES, interned_data::STRINGS];
        self.fresh.message(lists[table as usize], |out| {
            out.uint(interned::IID, number);
            out.text(interned::TEXT, text);
        });
        out.uint(fields[0], number);
    }

    /// Appends an annotation as `field`, unless there is no value.
    pub fn annotate(&mut self, field: u32, key: &str, value: Value<'_>, out: &mut Proto) {
        let is_absent = match value {
            Value::Reference(reference) => reference.resolve().is_none(),
            _ => matches!(value, Value::Null),
        };
        if !is_absent {
            out.message(field, |out| {
                self.write(
                    Table::Keys,
                    key.as_bytes(),
                    [annotation::NAME_IID, annotation::NAME],
                    out,
                );
                self.value(value, out);
            });
        }
    }

    fn value(&mut self, value: Value<'_>, out: &mut Proto) {
        match value {
            Value::Bool(value) => out.uint(annotation::BOOL, value),
            Value::Signed(value) => out.int(annotation::INT, value),
            Value::Unsigned(value, tracemill_model::Radix::Hexadecimal) => {
                out.uint(annotation::POINTER, value)
            }
            Value::Unsigned(value, _) => out.uint(annotation::UINT, value),
            Value::Float(value) => out.double(annotation::DOUBLE, value),
            Value::Text(text) => self.string(text, out),
            Value::Array(array) if (1..=MAX_ELEMENTS).contains(&array.len()) => {
                for element in array.iter() {
                    out.message(annotation::ARRAY_VALUES, |out| self.value(element, out));
                }
            }
            Value::Struct(members) | Value::Variant(members)
                if members.iter().any(|(_, value)| !matches!(value.resolved(), Value::Null)) =>
            {
                for (name, value) in members.iter() {
                    self.annotate(annotation::DICT_ENTRIES, name, value, out);
                }
            }
            _ => {
                let mut text = std::mem::take(&mut self.text);
                text.rewind(0);
                value.write(&mut text);
                self.string(text.as_bytes(), out);
                self.text = text;
            }
        }
    }

    fn string(&mut self, text: &[u8], out: &mut Proto) {
        match text.len() {
            ..MIN_INTERNED_BYTES => out.text(annotation::STRING, text),
            _ => self.write(Table::Values, text, [annotation::STRING_IID, annotation::STRING], out),
        }
    }
}
