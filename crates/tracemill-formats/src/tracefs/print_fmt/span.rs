//! Places in a payload.

use tracemill_model::{ByteOrder, Extent, Int};

/// An integer field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub offset: u16,
    pub int: Int,
}

impl Slot {
    #[inline(always)]
    pub fn read(self, payload: &[u8]) -> Option<i64> {
        self.int.read(payload, self.offset.into())
    }

    /// Makes `payload` end with this field, holding `value`.
    pub fn store(self, value: i64, payload: &mut Vec<u8>) {
        let size = usize::from(self.int.size);
        payload.resize(self.offset.into(), 0);
        match self.int.order {
            ByteOrder::Little => payload.extend(&value.to_le_bytes()[..size]),
            ByteOrder::Big => payload.extend(&value.to_be_bytes()[8 - size..]),
        }
    }
}

/// The bytes of a field.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub offset: u16,
    pub extent: Extent,
}

impl Span {
    #[inline(always)]
    pub fn read(self, payload: &[u8]) -> Option<&[u8]> {
        let at = usize::from(self.offset);
        match self.extent {
            Extent::Fixed(length) => payload.get(at..)?.get(..length as usize),
            Extent::Rest => payload.get(at..),
            Extent::Packed { order, relative } => {
                let packed = order.u32(payload, at)? as usize;
                let start = if relative { at + 4 } else { 0 } + (packed & 0xffff);
                payload.get(start..start + (packed >> 16))
            }
            Extent::Indirect => None,
        }
    }
}
