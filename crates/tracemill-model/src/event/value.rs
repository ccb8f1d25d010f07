//! Decoded values. Compound ones are views that decode their parts when asked.

use std::borrow::Cow;
use std::fmt;

use crate::event::schema::Region;
use crate::{Detail, Field, Label, Radix, Reference, Text};

/// The value of a field. It borrows from the batch that its event is in.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Value<'a> {
    /// An optional field that is absent.
    Null,
    /// True or false.
    Bool(bool),
    /// A signed integer.
    Signed(i64),
    /// An unsigned integer, and the base to show it in.
    Unsigned(u64, Radix),
    /// A floating-point number.
    Float(f64),
    /// An integer, and all the labels of its enumeration.
    Enum(i128, &'a [Label]),
    /// Text, which may not be valid UTF-8.
    Text(&'a [u8]),
    /// Bytes with no known meaning.
    Bytes(&'a [u8]),
    /// Elements of one kind.
    Array(Array<'a>),
    /// Named members.
    Struct(Struct<'a>),
    /// The chosen option of a variant, as a structure of one member.
    Variant(Struct<'a>),
    /// An entry of a constant pool.
    Reference(Reference<'a>),
}

impl<'a> Value<'a> {
    /// What a reference names, or [`Value::Null`] if that is missing. Any other value as it is.
    pub fn resolved(mut self) -> Self {
        // An entry may be only a reference itself, and such a chain may have no end.
        for _ in 0..8 {
            let Self::Reference(reference) = self else { return self };
            self = reference.resolve().unwrap_or(Self::Null);
        }
        Self::Null
    }

    /// The member called `name` of a structure, which may be behind a reference.
    pub fn member(self, name: &str) -> Option<Self> {
        let Self::Struct(members) = self.resolved() else { return None };
        members.get(name)
    }

    /// Any integer, enumeration or truth value, exactly.
    pub fn as_i128(&self) -> Option<i128> {
        match *self {
            Self::Bool(value) => Some(value.into()),
            Self::Signed(value) => Some(value.into()),
            Self::Unsigned(value, _) => Some(value.into()),
            Self::Enum(value, _) => Some(value),
            _ => None,
        }
    }

    /// An integer that fits an `i64`.
    pub fn as_i64(&self) -> Option<i64> {
        self.as_i128()?.try_into().ok()
    }

    /// An integer that fits a `u64`.
    pub fn as_u64(&self) -> Option<u64> {
        self.as_i128()?.try_into().ok()
    }

    /// Text, with U+FFFD for what is not UTF-8. It may be behind a reference.
    pub fn as_str(&self) -> Option<Cow<'a, str>> {
        match self.resolved() {
            Self::Text(bytes) => Some(String::from_utf8_lossy(bytes)),
            _ => None,
        }
    }

    /// Appends the value for people to read.
    #[doc(hidden)]
    pub fn write(&self, out: &mut Text) {
        match *self {
            Self::Null => out.raw("null"),
            Self::Bool(value) => out.raw(if value { "true" } else { "false" }),
            Self::Signed(value) => out.signed(value),
            Self::Unsigned(value, Radix::Decimal) => out.unsigned(value),
            Self::Unsigned(value, Radix::Hexadecimal) => {
                out.raw("0x");
                out.hex(value);
            }
            Self::Unsigned(value, Radix::Octal) => out.display(format_args!("{value:#o}")),
            Self::Unsigned(value, Radix::Binary) => out.display(format_args!("{value:#b}")),
            Self::Float(value) => out.raw(zmij::Buffer::new().format(value)),
            Self::Enum(value, labels) => match labels.iter().find(|l| l.values.contains(&value)) {
                Some(label) => out.text(label.name.as_bytes()),
                None => out.display(value),
            },
            Self::Text(bytes) => out.text(bytes),
            Self::Bytes(bytes) => out.hex_bytes(bytes),
            Self::Array(array) => {
                out.raw("[");
                out.separated(",", array.iter(), |out, element| element.write(out));
                out.raw("]");
            }
            Self::Struct(members) | Self::Variant(members) => {
                out.raw("{");
                out.separated(" ", members.iter(), |out, (name, value)| {
                    out.text(name.as_bytes());
                    out.raw("=");
                    value.write(out);
                });
                out.raw("}");
            }
            Self::Reference(reference) => reference.write(Detail::Whole, out),
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Text::default();
        self.write(&mut text);
        f.pad(&text.into_string())
    }
}

/// The elements of an array.
#[derive(Clone, Copy, Debug)]
pub struct Array<'a> {
    pub(crate) region: Region<'a>,
    pub(crate) element: &'a Field,
    pub(crate) stride: u32,
}

impl<'a> Array<'a> {
    /// How many elements there are.
    pub fn len(&self) -> usize {
        (self.region.end - self.region.payload).checked_div(self.stride).unwrap_or(0) as usize
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The element at `index`.
    pub fn get(&self, index: usize) -> Option<Value<'a>> {
        let stride = self.stride as usize;
        let start = index.checked_mul(stride)?.checked_add(self.region.payload as usize)?;
        let end = start.checked_add(stride).filter(|&end| end <= self.region.end as usize)?;
        self.element.value_in(self.region.nested(start..end))
    }

    /// The elements in order.
    pub fn iter(self) -> impl Iterator<Item = Value<'a>> {
        (0..self.len()).map(move |index| self.get(index).unwrap_or(Value::Null))
    }
}

/// The members of a structure.
#[derive(Clone, Copy, Debug)]
pub struct Struct<'a> {
    pub(crate) region: Region<'a>,
    pub(crate) members: &'a [Field],
}

impl<'a> Struct<'a> {
    /// The member called `name`.
    pub fn get(&self, name: &str) -> Option<Value<'a>> {
        self.members.iter().find(|member| member.name == name)?.value_in(self.region)
    }

    /// The members' names and values, in order.
    pub fn iter(self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let value = move |member: &'a Field| member.value_in(self.region).unwrap_or(Value::Null);
        self.members.iter().map(move |member| (member.name.as_str(), value(member)))
    }
}
