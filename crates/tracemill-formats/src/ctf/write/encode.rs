//! Values as the bytes of a packet.

use tracemill_model::{Part, Text, Value};

use crate::cursor::until_nul;

/// How to encode a field.
#[derive(Clone, Debug)]
pub enum Shape {
    /// This many bytes, as the model stores them.
    Verbatim(u32),
    /// An integer of so many bits, in little-endian with padding after it.
    Bits(u8),
    /// Text with a NUL after it.
    String,
    /// The same for a value as people read it. A null is empty, and a NUL inside becomes U+FFFD.
    Described,
    /// As the model stores them, after their number if they are counted.
    Bytes {
        is_counted: bool,
    },
    /// `is_packed` says that the elements can be copied together.
    Array {
        element: Box<Shape>,
        is_counted: bool,
        is_packed: bool,
        fixed: Option<u64>,
    },
    Struct(Vec<Shape>),
    /// An option, after its index if it is tagged.
    Variant {
        options: Vec<Shape>,
        is_tagged: bool,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Encoded {
    pub bytes: Vec<u8>,
    /// A length of `bytes` at which the last field ended short of a byte, and by how many bits.
    /// A packet's content must end with that field, or readers take the padding for an event.
    pub spare: (usize, u8),
    /// How many fields were missing from their records, and so were written as zeros.
    pub missing: u64,
    described: Text,
}

impl Encoded {
    pub fn spare_bits(&self) -> u8 {
        if self.spare.0 == self.bytes.len() { self.spare.1 } else { 0 }
    }

    /// Starts something that is aligned to a byte even if it is empty.
    #[inline(always)]
    pub fn align(&mut self) {
        self.spare.1 = 0;
    }

    pub fn append(&mut self, other: &Self) {
        self.bytes.extend_from_slice(&other.bytes);
        self.spare = (self.bytes.len(), other.spare_bits());
    }

    #[inline(always)]
    pub fn string(&mut self, text: &[u8]) {
        self.bytes.extend_from_slice(until_nul(text));
        self.bytes.push(0);
    }

    fn describe(&mut self, value: Value<'_>) {
        match value.resolved() {
            Value::Null => {}
            Value::Text(text) if text.contains(&0) => {
                let pieces: Vec<_> = text.split(|&byte| byte == 0).collect();
                self.bytes.extend(pieces.join("\u{fffd}".as_bytes()));
            }
            Value::Text(text) => self.bytes.extend_from_slice(text),
            _ => {
                self.described.rewind(0);
                value.write(&mut self.described);
                self.bytes.extend_from_slice(self.described.as_bytes());
            }
        }
        self.bytes.push(0);
    }

    fn count(&mut self, count: usize) {
        self.bytes.extend((count as u32).to_le_bytes());
    }

    fn or_missing<T: Default>(&mut self, value: Option<T>) -> T {
        self.missing += u64::from(value.is_none());
        value.unwrap_or_default()
    }

    /// Appends `part`, or what stands for it if it is missing.
    pub fn put(&mut self, shape: &Shape, part: Option<Part<'_>>) {
        match shape {
            &Shape::Verbatim(length) => {
                let (bytes, end) = (
                    self.or_missing(part.and_then(Part::bytes)),
                    self.bytes.len() + length as usize,
                );
                self.bytes.extend_from_slice(bytes);
                self.bytes.resize(end, 0);
                self.align();
            }
            &Shape::Bits(bits) => {
                let value =
                    self.or_missing(part.and_then(Part::bits)) as u64 & u64::MAX >> (64 - bits);
                self.bytes.extend_from_slice(&value.to_le_bytes()[..bits.div_ceil(8).into()]);
                self.spare = (self.bytes.len(), bits.wrapping_neg() % 8);
            }
            Shape::String => {
                let text = self.or_missing(part.and_then(Part::bytes));
                self.string(text);
            }
            Shape::Described => self.describe(part.and_then(Part::value).unwrap_or(Value::Null)),
            &Shape::Bytes { is_counted } => {
                let bytes = self.or_missing(part.and_then(Part::bytes));
                if is_counted {
                    self.count(bytes.len());
                }
                self.bytes.extend_from_slice(bytes);
                self.align();
            }
            &Shape::Array { ref element, is_counted, is_packed, fixed } => {
                let bytes = self.or_missing(part.and_then(Part::bytes));
                let count = part.map_or(0, |part| part.parts().len());
                if is_counted {
                    self.count(count);
                }
                // An array is aligned as its element is, and a variant is not aligned at all.
                if !element.is_unaligned() {
                    self.align();
                }
                match **element {
                    Shape::Verbatim(stride) if is_packed => {
                        self.bytes.extend_from_slice(&bytes[..count * stride as usize])
                    }
                    _ => part
                        .into_iter()
                        .flat_map(Part::parts)
                        .for_each(|inner| self.put(element, Some(inner))),
                }
                (count as u64..fixed.unwrap_or(0)).for_each(|_| self.put(element, None));
            }
            Shape::Struct(members) => {
                self.align();
                let mut parts = part.into_iter().flat_map(Part::parts);
                members.iter().for_each(|member| self.put(member, parts.next()));
            }
            Shape::Variant { options, is_tagged } => {
                let index = part
                    .and_then(Part::bits)
                    .map_or(options.len(), |index| options.len().min(index as usize));
                if *is_tagged {
                    self.count(index);
                }
                if let Some(option) = options.get(index) {
                    self.put(option, part.and_then(Part::chosen));
                }
            }
        }
    }
}

impl Shape {
    fn is_unaligned(&self) -> bool {
        match self {
            Self::Variant { is_tagged, .. } => !is_tagged,
            Self::Array { element, is_counted, .. } => !is_counted && element.is_unaligned(),
            _ => false,
        }
    }
}
