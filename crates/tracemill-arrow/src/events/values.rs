//! Any field as a column, and any value as an entry in one.

use std::sync::{Arc, Weak};

use tracemill_model::{Detail, Field, Int, Kind as Stored, Part, Pools, Reference, Text, Value};

use crate::table::{Column, Kind, Names};

/// What is nested deeper than this is written as text. Readers of Parquet have their limits.
const DEEPEST: usize = 16;

pub fn column_for(field: &Field) -> Column {
    nested(&field.name, field, 0)
}

fn nested(name: &str, field: &Field, depth: usize) -> Column {
    let integer = |int: &Int| if int.signed || int.bits < 64 { Kind::Int } else { Kind::Unsigned };
    let kind = match &field.kind {
        Stored::Int(int) | Stored::Enum(int, _) | Stored::Flags(int, _) => integer(int),
        Stored::Bool(_) => Kind::Bool,
        Stored::Float(_) => Kind::Float,
        Stored::Bytes => Kind::Bytes,
        Stored::Reference { .. } => Kind::SharedText,
        Stored::Optional(_, content) => return nested(name, content, depth),
        Stored::Array { element, .. } if depth < DEEPEST => {
            return Column::list(name, nested("", element, depth + 1));
        }
        // Parquet has no structure without members.
        Stored::Struct(members) | Stored::Variant(_, members)
            if depth < DEEPEST && !members.is_empty() =>
        {
            let mut names = Names::default();
            let member = |member: &Field| nested(&names.take(&member.name), member, depth + 1);
            return Column::structure(name, members.iter().map(member).collect());
        }
        _ => Kind::Text,
    };
    Column::new(name, kind)
}

/// Pushes values. It knows the pools that recent references were into.
#[derive(Default)]
pub struct Filler {
    /// Each with a number that no other has had. While one is here, no other gets its address.
    pools: Vec<(Weak<dyn Pools>, u32)>,
    serial: u32,
}

impl Filler {
    const MAX_POOLS: usize = 16;

    /// Pushes what `part` holds to the column that was made for its field.
    pub fn push(&mut self, part: Part<'_>, column: &mut Column) {
        match (&part.field.kind, column.kind) {
            (Stored::Optional(..), _) => match part.chosen() {
                Some(content) => self.push(content, column),
                None => column.push(None),
            },
            (Stored::Variant(..), Kind::Struct) => match part.chosen().zip(part.bits()) {
                Some((option, index)) => {
                    self.push(option, &mut column.children[index as usize]);
                    column.words.push(0);
                    column.pad(column.words.len());
                }
                None => column.push(None),
            },
            (_, Kind::Struct | Kind::List) if part.bytes().is_none() => column.push(None),
            (_, Kind::Struct) => {
                column.words.push(0);
                part.parts().zip(&mut column.children).for_each(|(part, to)| self.push(part, to));
            }
            (_, Kind::List) => {
                let elements = part.parts();
                column.words.push(elements.len() as i64);
                elements.for_each(|element| self.push(element, &mut column.children[0]));
            }
            _ => self.push_plain(part.value().unwrap_or(Value::Null), column),
        }
    }

    #[inline(always)]
    fn push_plain(&mut self, value: Value<'_>, column: &mut Column) {
        match value {
            Value::Null => column.push(None),
            Value::Float(number) => column.push(Some(number.to_bits() as i64)),
            Value::Text(bytes) | Value::Bytes(bytes) => column.push_text(Some(bytes)),
            Value::Reference(reference) => {
                column.push_known(self.key(reference), || entry(reference))
            }
            _ if column.kind.is_coded() => column.push_text(Some(value.to_string())),
            _ => column.push(value.as_i128().map(|number| number as i64)),
        }
    }

    fn key(&mut self, reference: Reference<'_>) -> u128 {
        let serial = reference.pools.map_or(0, |pools| {
            let known = self
                .pools
                .iter()
                .find(|(known, _)| std::ptr::addr_eq(known.as_ptr(), Arc::as_ptr(pools)));
            known.map(|&(_, serial)| serial).unwrap_or_else(|| {
                self.serial += 1;
                self.pools.truncate(Self::MAX_POOLS - 1);
                self.pools.insert(0, (Arc::downgrade(pools), self.serial));
                self.serial
            })
        });
        u128::from(serial) << 96 ^ u128::from(reference.pool) << 64 ^ u128::from(reference.key)
    }
}

/// The whole of what `reference` names, as people read it. A stack has a line for each frame.
fn entry(reference: Reference<'_>) -> Option<Vec<u8>> {
    match Value::Reference(reference).resolved() {
        Value::Null => None,
        Value::Text(text) => Some(text.into()),
        _ => {
            let mut text = Text::default();
            reference.write(Detail::Whole, &mut text);
            Some(text.into_string().replace("\n\t", "\n").trim_start().into())
        }
    }
}
