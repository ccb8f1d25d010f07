//! The first eight bytes of a stream, and the items that follow them.

use std::fmt;

use tracemill_model::ByteOrder;

pub const PREAMBLE: usize = 8;
const MAGIC: u32 = 0x82e1_4ec1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    order: ByteOrder,
    /// The bytes in an item's data.
    pub width: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Item {
    pub number: u16,
    /// The low 22 bits of the CPU's counter.
    pub stamp: u32,
    pub data: u64,
}

impl Layout {
    /// The layout of the stream that `bytes` are the start of, if they are.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let (order, width) = match ByteOrder::Little.u32(bytes, 0)? {
            0x1111_1111 => (ByteOrder::Little, 4),
            0x2222_2222 => (ByteOrder::Little, 8),
            0x3333_3333 => (ByteOrder::Big, 4),
            0x4444_4444 => (ByteOrder::Big, 8),
            _ => return None,
        };
        (order.u32(bytes, 4)? == MAGIC).then_some(Self { order, width })
    }

    /// Calls `work` with this layout as a constant, so that its loops need not ask which it is.
    #[inline(always)]
    pub fn specialised<R>(self, work: impl FnOnce(Self) -> R) -> R {
        match (self.order, self.width) {
            (ByteOrder::Little, 4) => work(Self { order: ByteOrder::Little, width: 4 }),
            (ByteOrder::Little, _) => work(Self { order: ByteOrder::Little, width: 8 }),
            (ByteOrder::Big, 4) => work(Self { order: ByteOrder::Big, width: 4 }),
            (ByteOrder::Big, _) => work(Self { order: ByteOrder::Big, width: 8 }),
        }
    }

    #[inline(always)]
    pub fn item_size(self) -> usize {
        4 + self.width
    }

    /// The item at the start of `bytes`, unless they end first or another stream starts there.
    #[inline(always)]
    pub fn item(self, bytes: &[u8]) -> Option<Item> {
        let word = self.order.u32(bytes, 0)?;
        let data = match self.width {
            4 => self.order.u32(bytes, 4)?.into(),
            _ => self.order.u64(bytes, 4)?,
        };
        let is_preamble = word == word.rotate_left(4) && Self::of(bytes).is_some();
        (!is_preamble).then_some(Item { number: word as u16 & 0x3ff, stamp: word >> 10, data })
    }
}

/// The piece of a string that an item's data holds, whatever the byte order.
pub fn characters(data: u64) -> impl Iterator<Item = u8> {
    data.to_le_bytes().into_iter().take_while(|&byte| byte != 0)
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}-bit", self.order, 8 * self.width)
    }
}
