//! The one bounds-checked way through binary metadata.

use tracemill_model::ByteOrder;
pub(crate) use tracemill_model::until_nul;

/// Reads numbers and strings from the front of a slice. Every method returns `None`, and consumes
/// nothing, if the slice ends first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cursor<'a> {
    pub rest: &'a [u8],
    pub order: ByteOrder,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8], order: ByteOrder) -> Self {
        Self { rest: bytes, order }
    }

    pub fn bytes(&mut self, length: u64) -> Option<&'a [u8]> {
        self.rest.split_off(..usize::try_from(length).ok()?)
    }

    pub fn u8(&mut self) -> Option<u8> {
        Some(self.bytes(1)?[0])
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.order.u16(self.bytes(2)?, 0)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.order.u32(self.bytes(4)?, 0)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.order.u64(self.bytes(8)?, 0)
    }

    /// The bytes up to the next NUL, which is consumed too.
    pub fn c_string(&mut self) -> Option<&'a [u8]> {
        let length = memchr::memchr(0, self.rest)?;
        Some(&self.bytes(length as u64 + 1)?[..length])
    }
}
