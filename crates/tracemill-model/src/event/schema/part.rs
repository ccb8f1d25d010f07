//! A field in its place, for code that follows a layout as well as its values.

use super::{Field, Int, Kind, Region};
use crate::{Block, Event, Value};

/// A field of one event, or a member, element or option of such a field.
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    /// Its layout.
    pub field: &'a Field,
    region: Region<'a>,
}

impl<'a> Part<'a> {
    /// `field` in `event`, which must be of the type that the field came from.
    #[inline(always)]
    pub fn new(field: &'a Field, event: &Event<'a>) -> Self {
        Self { field, region: event.region() }
    }

    /// `field` of the packet that `block` was read from.
    pub fn in_block(field: &'a Field, block: &'a Block) -> Self {
        Self {
            field,
            region: Region { block, pools: block.pools.as_ref(), record: 0, payload: 0, end: 0 },
        }
    }

    /// Its value; `None` if the record is too short to hold it.
    #[inline]
    pub fn value(self) -> Option<Value<'a>> {
        self.field.value_in(self.region)
    }

    /// Its bytes as they are stored.
    #[inline(always)]
    pub fn bytes(self) -> Option<&'a [u8]> {
        self.region.block.bytes.get(self.field.range_in(self.region)?)
    }

    /// As [`Part::bits`], for a caller that has its kind's integer at hand.
    #[inline(always)]
    pub fn int(self, int: Int) -> Option<i64> {
        self.field.int_in(int, self.region)
    }

    /// The bits of the integer that it is stored as, which for a variant is the option's index.
    #[inline(always)]
    pub fn bits(self) -> Option<i64> {
        self.int(self.field.kind.int()?)
    }

    /// What is present of a variant or an optional field.
    pub fn chosen(self) -> Option<Self> {
        let field = match &self.field.kind {
            Kind::Variant(_, options) => options.get(self.bits()? as usize)?,
            Kind::Optional(_, content) if self.bits()? == 0 => content,
            _ => return None,
        };
        Some(Self { field, ..self })
    }

    /// The members of a structure or the elements of an array. Anything else has none.
    pub fn parts(self) -> impl ExactSizeIterator<Item = Self> {
        let range = self.field.range_in(self.region);
        let (fields, stride, count) = match (&self.field.kind, &range) {
            (Kind::Struct(members), Some(_)) => (&members[..], 0, members.len()),
            (Kind::Array { element, stride: stride @ 1.. }, Some(range)) => {
                let stride = *stride as usize;
                (std::slice::from_ref(&**element), stride, range.len() / stride)
            }
            _ => (&[][..], 0, 0),
        };
        let range = range.unwrap_or_default();
        (0..count).map(move |index| {
            let start = range.start + index * stride;
            let (field, end) = if stride == 0 {
                (&fields[index], range.end)
            } else {
                (&fields[0], start + stride)
            };
            Self { field, region: self.region.nested(start..end) }
        })
    }
}
