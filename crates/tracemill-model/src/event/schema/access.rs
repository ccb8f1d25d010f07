//! The quickest way to each field of a type, worked out once.

use super::{Anchor, ByteOrder, Extent, Field, Int, Kind, PayloadInt, Radix, Region};
use crate::{Event, Reference, Value, until_nul};

/// A little-endian integer that is read as eight bytes and cut to size, with no branch.
#[derive(Clone, Copy, Debug)]
pub struct Word {
    offset: u32,
    spare: u8,
    mask: u64,
}

impl Word {
    /// The short cut to `at`, if it has one.
    pub fn new(PayloadInt { offset, int }: PayloadInt) -> Option<Self> {
        let spare = 64 - 8 * int.size;
        let mask = if int.signed { u64::MAX } else { u64::MAX >> spare };
        (int.order == ByteOrder::Little).then_some(Self { offset, spare, mask })
    }

    /// The offset of the byte after it.
    pub fn end(self) -> usize {
        self.offset as usize + 8 - usize::from(self.spare / 8)
    }

    /// Its value as [`Int::read`] gives it, unless `bytes` ends within eight bytes of its start.
    #[inline(always)]
    pub fn read(self, bytes: &[u8]) -> Option<i64> {
        let start = self.offset as usize;
        let word = i64::from_le_bytes(*bytes.get(start..start + 8)?.as_array()?);
        Some(word << self.spare >> self.spare & self.mask as i64)
    }

    /// The part of `block` that it points to, if it is an [`Extent::Indirect`].
    #[inline(always)]
    pub fn follow<'a>(self, bytes: &[u8], block: &'a [u8]) -> Option<&'a [u8]> {
        let place = self.read(bytes)? as u64;
        block.get(place as u32 as usize..)?.get(..(place >> 32) as usize)
    }
}

/// The quick way to a field. Its words are in the payload, unless it says otherwise.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Access {
    /// A signed integer.
    Signed(Word),
    /// An unsigned integer.
    Unsigned(Word, Radix),
    /// The same among the fields of the packet.
    InBlock(Word, Radix),
    /// A signed integer that counts from the start of the record.
    InRecord(Word),
    /// The bits of an `f64`.
    Double(Word),
    /// Text in place.
    Text {
        /// Where it starts.
        offset: u32,
        /// Its bytes, padding included.
        length: u32,
    },
    /// The place of text in the block.
    IndirectText(Word),
    /// True unless zero.
    Bool(Word),
    /// A [`Kind::String`], with its pool.
    String(Option<u32>),
    /// A key, and its pool.
    Reference(Word, u32),
    /// A signed integer that is present if the byte at this offset is zero.
    Optional(Word, u32),
    /// There is no quick way.
    Other,
}

/// Left at its default by a reader, and worked out by the [`Registry`](super::Registry).
#[derive(Clone, Debug, Default)]
pub struct Accesses {
    /// One for each field.
    pub(crate) all: Vec<Access>,
    /// They hold for a payload of this many bytes or more.
    pub(crate) reach: usize,
}

impl Accesses {
    pub(super) fn new(fields: &[Field]) -> Self {
        let all: Vec<_> = fields.iter().map(Access::new).collect();
        Self { reach: all.iter().map(|access| access.reach()).max().unwrap_or(0), all }
    }
}

impl Access {
    /// The way to `field`.
    pub fn new(field: &Field) -> Self {
        Self::quick(field).unwrap_or(Self::Other)
    }

    /// How long a payload must be for this way to hold.
    pub fn reach(self) -> usize {
        match self {
            Self::Signed(word)
            | Self::Unsigned(word, _)
            | Self::Double(word)
            | Self::Bool(word)
            | Self::Reference(word, _)
            | Self::IndirectText(word) => word.end(),
            Self::Optional(word, mark) => word.end().max(mark as usize + 1),
            Self::Text { offset, length } => offset as usize + length as usize,
            Self::InBlock(..) | Self::InRecord(_) | Self::String(_) | Self::Other => 0,
        }
    }

    fn quick(field: &Field) -> Option<Self> {
        let word = |int| Word::new(PayloadInt { offset: field.offset, int });
        Some(match (&field.anchor, &field.kind, field.extent) {
            (Anchor::Payload, &Kind::Int(int), _) if int.signed => Self::Signed(word(int)?),
            (Anchor::Payload, &Kind::Int(int), _) => Self::Unsigned(word(int)?, int.radix),
            (Anchor::Block, &Kind::Int(int), _) if !int.signed => {
                Self::InBlock(word(int)?, int.radix)
            }
            (Anchor::Record, &Kind::Int(int), _) if int.signed => Self::InRecord(word(int)?),
            (Anchor::Payload, &Kind::Float(int @ Int { size: 8, .. }), _) => {
                Self::Double(word(int)?)
            }
            (Anchor::Payload, Kind::Text, Extent::Fixed(length)) => {
                Self::Text { offset: field.offset, length }
            }
            (Anchor::Payload, Kind::Text, Extent::Indirect) => {
                Self::IndirectText(word(Int::new(8, false, ByteOrder::Little))?)
            }
            (_, &Kind::String { pool }, _) => {
                Self::String(pool.map(u32::try_from).transpose().ok()?)
            }
            (Anchor::Payload, &Kind::Bool(int), _) => Self::Bool(word(int)?),
            (Anchor::Payload, &Kind::Reference { key, pool }, _) => {
                Self::Reference(word(key)?, pool.try_into().ok()?)
            }
            (Anchor::Payload, Kind::Optional(Int { size: 1, .. }, content), _) => {
                let Self::Signed(word) = Self::quick(content)? else { return None };
                Self::Optional(word, field.offset)
            }
            _ => return None,
        })
    }

    /// Gives the value to `take`, if this way leads there. `onward` is the part of the event's
    /// block from the payload on. Each arm has its own call, so that no value is copied.
    #[inline(always)]
    pub(crate) fn read<'a, T>(
        self,
        field: &Field,
        event: &Event<'a>,
        onward: &'a [u8],
        take: impl FnOnce(Value<'a>) -> T,
    ) -> Option<T> {
        let block = event.block();
        Some(match self {
            Self::Signed(word) => take(Value::Signed(word.read(onward)?)),
            Self::Unsigned(word, radix) => take(Value::Unsigned(word.read(onward)? as u64, radix)),
            Self::InBlock(word, radix) => take(Value::Unsigned(word.read(block)? as u64, radix)),
            Self::InRecord(word) => {
                let Region { record, end, .. } = event.region();
                let onward = block.get(record as usize..)?;
                let is_whole = record as usize + word.end() <= end as usize;
                take(Value::Signed(word.read(onward).filter(|_| is_whole)?))
            }
            Self::Double(word) => take(Value::Float(f64::from_bits(word.read(onward)? as u64))),
            Self::Text { offset, length } => take(Value::Text(until_nul(
                onward.get(offset as usize..offset as usize + length as usize)?,
            ))),
            Self::IndirectText(word) => take(Value::Text(until_nul(word.follow(onward, block)?))),
            Self::String(pool) => {
                take(Value::Text(field.string_in(pool.map(u64::from), event.region())?))
            }
            Self::Bool(word) => take(Value::Bool(word.read(onward)? != 0)),
            Self::Reference(word, pool) => {
                let (pools, key) = (event.region().pools, word.read(onward)? as u64);
                take(Value::Reference(Reference { pools, pool: pool.into(), key }))
            }
            Self::Optional(word, mark) => match onward.get(mark as usize)? {
                0 => take(Value::Signed(word.read(onward)?)),
                _ => take(Value::Null),
            },
            Self::Other => return None,
        })
    }
}
