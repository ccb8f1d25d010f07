//! A field: a name, a place and a kind.
//!
//! One layout language serves every format. A format whose records already fit it, as the
//! kernel's do, is read in place. Any other reader rewrites each record into it while it looks
//! for the record's end.

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::{ByteOrder, Int, Link, PayloadInt, Scope};
use crate::event::value::{Array, Struct};
use crate::{Block, Event, Pools, Reference, Value, until_nul};

/// One named value in an event, a structure or a variant.
#[derive(Clone, Debug)]
pub struct Field {
    /// The name that the trace gives it.
    pub name: String,
    /// The part of the event that it belongs to.
    pub scope: Scope,
    /// What `offset` counts from.
    #[doc(hidden)]
    pub anchor: Anchor,
    /// Bytes from the anchor.
    #[doc(hidden)]
    pub offset: u32,
    /// How to find the bytes of text, a blob, an array or a structure.
    #[doc(hidden)]
    pub extent: Extent,
    /// What the bytes mean.
    pub kind: Kind,
    /// Where its length or choice came from, if the trace declares that.
    #[doc(hidden)]
    pub link: Option<Arc<Link>>,
}

/// Finds a field's bytes in a record whose layout varies. It is given the bytes from the start of
/// the record on.
pub trait Locate: fmt::Debug + Send + Sync {
    /// Where the field lies in `record`.
    fn locate(&self, record: &[u8]) -> Option<Range<usize>>;
}

/// The position that a field's offset counts from.
#[derive(Clone, Debug)]
#[repr(u8)]
pub enum Anchor {
    /// The start of the payload, or of the enclosing structure or array element.
    Payload,
    /// The start of the record.
    Record,
    /// The end of the payload.
    Trailer,
    /// The start of the block, where a packet's own fields are.
    Block,
    /// Wherever a search of the record finds it.
    Found(Arc<dyn Locate>),
}

/// How many bytes a field has, and whether they are in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// This many, in place.
    Fixed(u32),
    /// All up to the end of the payload, or of what was [found](Anchor::Found).
    Rest,
    /// A `u32` holds their length (high half) and offset (low half): the kernel's `__data_loc`.
    Packed {
        /// The byte order of the `u32`.
        order: ByteOrder,
        /// Whether the offset counts from the end of the `u32`, not from the anchor.
        relative: bool,
    },
    /// Two little-endian `u32`s hold their offset in the block and their length.
    Indirect,
}

/// What a field's bytes mean.
#[derive(Clone, Debug)]
#[repr(u8)]
pub enum Kind {
    /// An integer.
    Int(Int),
    /// An integer with names for ranges of its values. Ranges may overlap.
    Enum(Int, Arc<[Label]>),
    /// An integer with names for ranges of its bits, by their index from the lowest.
    Flags(Int, Arc<[Label]>),
    /// An integer that is true unless zero.
    Bool(Int),
    /// An IEEE 754 number whose bits are this integer of 4 or 8 bytes.
    Float(Int),
    /// Text up to the first NUL, if there is one. It should be UTF-8, but nothing ensures that.
    Text,
    /// Text that may hold a NUL, be null, or be kept in a pool. It takes nine bytes, of which the
    /// last says what the others are: 0 nothing, 1 as in [`Extent::Indirect`], 2 a little-endian key.
    String {
        /// The pool of such keys. Its own entries must have none.
        pool: Option<u64>,
    },
    /// Bytes with no known meaning.
    Bytes,
    /// As many elements as fit.
    Array {
        /// The layout of one element, counted from the element's start.
        element: Box<Field>,
        /// Bytes from one element to the next.
        stride: u32,
    },
    /// Named members, counted from the structure's start.
    Struct(Vec<Field>),
    /// One of several options. An integer gives the index of the one present; an index past the
    /// last means none. Options count from where the variant does.
    Variant(Int, Vec<Field>),
    /// A field that is present if an integer is zero. It counts from where the integer does.
    Optional(Int, Box<Field>),
    /// The key of an entry in one of the block's [pools](crate::Pools).
    Reference {
        /// The layout of the key.
        key: Int,
        /// Which pool.
        pool: u64,
    },
}

impl Kind {
    /// The integer that a value is stored as, if it is stored as one.
    #[inline(always)]
    pub fn int(&self) -> Option<Int> {
        match *self {
            Self::Int(int)
            | Self::Enum(int, _)
            | Self::Flags(int, _)
            | Self::Bool(int)
            | Self::Float(int)
            | Self::Variant(int, _)
            | Self::Optional(int, _)
            | Self::Reference { key: int, .. } => Some(int),
            Self::Text
            | Self::String { .. }
            | Self::Bytes
            | Self::Array { .. }
            | Self::Struct(_) => None,
        }
    }
}

/// A name for a range of an enumeration's values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    /// The name.
    pub name: String,
    /// The values that have it.
    pub values: RangeInclusive<i128>,
}

/// The positions in a block that anchors refer to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region<'a> {
    pub block: &'a Block,
    /// What the references in it mean.
    pub pools: Option<&'a Arc<dyn Pools>>,
    pub record: u32,
    pub payload: u32,
    pub end: u32,
}

impl Region<'_> {
    /// The region of a value that lies at `range` of the same block.
    pub fn nested(self, range: Range<usize>) -> Self {
        Self { payload: range.start as u32, end: range.end as u32, ..self }
    }
}

impl Field {
    /// The field's value in `event`, which must be of the type that the field came from.
    /// `None` if the record is too short to hold it.
    #[inline]
    pub fn value<'a>(&'a self, event: &Event<'a>) -> Option<Value<'a>> {
        self.value_in(event.region())
    }

    /// The value of an integer or an enumeration, by the shortest path. An unsigned 64-bit value
    /// keeps its bits, so cast the result to get it back.
    #[inline(always)]
    pub fn int(&self, event: &Event<'_>) -> Option<i64> {
        match self.kind {
            Kind::Int(int) | Kind::Enum(int, _) => self.int_in(int, event.region()),
            _ => None,
        }
    }

    /// The field's bytes as they are stored, a text's NUL and padding included.
    #[inline(always)]
    pub fn bytes<'a>(&self, event: &Event<'a>) -> Option<&'a [u8]> {
        let region = event.region();
        region.block.bytes.get(self.range_in(region)?)
    }

    /// The part of the block that the field's offset counts into.
    #[inline(always)]
    fn frame(&self, region: Region<'_>) -> Option<Range<usize>> {
        let (end, length) = (region.end as usize, region.block.bytes.len());
        match self.anchor {
            Anchor::Payload => Some(region.payload as usize..end),
            Anchor::Record => Some(region.record as usize..end),
            Anchor::Trailer => Some(end..length),
            Anchor::Block => Some(0..length),
            Anchor::Found(ref finder) => found_frame(&**finder, region),
        }
    }

    #[inline(always)]
    pub(super) fn int_in(&self, int: Int, region: Region<'_>) -> Option<i64> {
        int.read(region.block.bytes.get(self.frame(region)?)?, self.offset as usize)
    }

    #[inline(always)]
    pub(crate) fn range_in(&self, region: Region<'_>) -> Option<Range<usize>> {
        let frame = self.frame(region)?;
        let (bytes, at) = (&region.block.bytes, frame.start + self.offset as usize);
        let (start, length) = match self.extent {
            Extent::Fixed(length) => (at, length as usize),
            Extent::Rest => (at, frame.end.checked_sub(at)?),
            Extent::Packed { order, relative } => {
                let packed = order.u32(bytes.get(..frame.end)?, at)? as usize;
                (if relative { at + 4 } else { frame.start } + (packed & 0xffff), packed >> 16)
            }
            Extent::Indirect => {
                let start = ByteOrder::Little.u32(bytes, at)? as usize;
                return Some(start..start + ByteOrder::Little.u32(bytes, at + 4)? as usize);
            }
        };
        (start + length <= frame.end).then_some(start..start + length)
    }

    pub(crate) fn value_in<'a>(&'a self, region: Region<'a>) -> Option<Value<'a>> {
        let bytes = || region.block.bytes.get(self.range_in(region)?);
        let nested = || Some(region.nested(self.range_in(region)?));
        Some(match &self.kind {
            Kind::Int(int) if int.signed => Value::Signed(self.int_in(*int, region)?),
            Kind::Int(int) | Kind::Flags(int, _) => {
                Value::Unsigned(self.int_in(*int, region)? as u64, int.radix)
            }
            Kind::Text => Value::Text(until_nul(bytes()?)),
            Kind::Float(int) if int.size == 8 => {
                Value::Float(f64::from_bits(self.int_in(*int, region)? as u64))
            }
            Kind::Enum(int, labels) => {
                let bits = self.int_in(*int, region)?;
                Value::Enum(if int.signed { bits.into() } else { (bits as u64).into() }, labels)
            }
            Kind::Bool(int) => Value::Bool(self.int_in(*int, region)? != 0),
            Kind::Float(int) => {
                Value::Float(f32::from_bits(self.int_in(*int, region)? as u32).into())
            }
            Kind::Bytes => Value::Bytes(bytes()?),
            Kind::Array { element, stride } => {
                Value::Array(Array { region: nested()?, element, stride: *stride })
            }
            Kind::Struct(members) => Value::Struct(Struct { region: nested()?, members }),
            Kind::Variant(int, options) => match options.get(self.int_in(*int, region)? as usize) {
                Some(option) => {
                    Value::Variant(Struct { region, members: std::slice::from_ref(option) })
                }
                None => Value::Null,
            },
            Kind::Optional(int, content) => match self.int_in(*int, region)? {
                0 => return content.value_in(region),
                _ => Value::Null,
            },
            &Kind::String { pool } => self.string_in(pool, region).map_or(Value::Null, Value::Text),
            &Kind::Reference { key, pool } => {
                let key = self.int_in(key, region)? as u64;
                Value::Reference(Reference { pools: region.pools, pool, key })
            }
        })
    }

    /// A slice comes back in registers, where a whole value would be copied through memory.
    #[inline(never)]
    pub(super) fn string_in<'a>(&self, pool: Option<u64>, region: Region<'a>) -> Option<&'a [u8]> {
        let bytes = &region.block.bytes;
        let (&form, place) = bytes.get(self.range_in(region)?)?.split_last()?;
        let word = ByteOrder::Little.u64(place, 0)?;
        let (start, length) = (word as u32 as usize, (word >> 32) as usize);
        match form {
            1 => bytes.get(start..start + length),
            2 => match (Reference { pools: region.pools, pool: pool?, key: word }).resolve() {
                Some(Value::Text(text)) => Some(text),
                _ => None,
            },
            _ => None,
        }
    }
}

#[doc(hidden)]
impl Field {
    /// A payload field of `extent` bytes at `offset`.
    pub fn new(name: impl Into<String>, offset: u32, extent: Extent, kind: Kind) -> Self {
        let name = name.into();
        Self {
            name,
            scope: Scope::Payload,
            anchor: Anchor::Payload,
            offset,
            extent,
            kind,
            link: None,
        }
    }

    /// A payload integer at `offset`.
    pub fn integer(name: impl Into<String>, offset: u32, int: Int) -> Self {
        Self::new(name, offset, Extent::Fixed(int.size.into()), Kind::Int(int))
    }

    /// A payload array of integers at `offset`.
    pub fn integers(name: impl Into<String>, offset: u32, extent: Extent, int: Int) -> Self {
        let element = Box::new(Self::integer("", 0, int));
        Self::new(name, offset, extent, Kind::Array { element, stride: int.size.into() })
    }

    /// The field as an integer at a fixed place in the payload, if that is what it is.
    pub fn as_payload_int(&self) -> Option<PayloadInt> {
        match (&self.anchor, &self.kind) {
            (Anchor::Payload, &(Kind::Int(int) | Kind::Enum(int, _))) => {
                Some(PayloadInt { offset: self.offset, int })
            }
            _ => None,
        }
    }

    /// The field's bytes in the payload, if they are at a fixed place there.
    pub fn as_payload_range(&self) -> Option<Range<usize>> {
        let (Anchor::Payload, Extent::Fixed(length)) = (&self.anchor, self.extent) else {
            return None;
        };
        Some(self.offset as usize..self.offset as usize + length as usize)
    }
}

#[inline(never)]
fn found_frame(finder: &dyn Locate, region: Region<'_>) -> Option<Range<usize>> {
    let record = region.record as usize;
    let found = finder.locate(region.block.bytes.get(record..)?)?;
    Some(record + found.start..record + found.end)
}
