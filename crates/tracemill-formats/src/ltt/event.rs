//! The header of an event, in its four forms.

use tracemill_model::ByteOrder;

use super::header::Alignment;

/// The bits of the counter that each event has.
pub const LOW_BITS: u32 = 27;
pub const LOW_MASK: u64 = (1 << LOW_BITS) - 1;
/// Tags below this are ids.
const WITH_CYCLES: u32 = 29;
const WITH_SIZE: u32 = 30;

/// What precedes a payload.
pub struct EventHeader {
    pub id: u16,
    pub size: Option<usize>,
    pub low: u64,
    pub cycles: Option<u64>,
    pub end: usize,
}

impl EventHeader {
    #[inline(always)]
    pub fn read(bytes: &[u8], at: usize, order: ByteOrder, alignment: Alignment) -> Option<Self> {
        let at = alignment.align(at, 4);
        let word = order.u32(bytes, at)?;
        let (tag, low) = (word >> LOW_BITS, u64::from(word) & LOW_MASK);
        let mut header = Self { id: tag as u16, size: None, low, cycles: None, end: at + 4 };
        if tag >= WITH_CYCLES {
            (header.id, header.end) = (order.u16(bytes, at + 4)?, at + 6);
        }
        if tag == WITH_CYCLES || tag == WITH_SIZE {
            (header.size, header.end) = match order.u16(bytes, at + 6)? {
                u16::MAX => (Some(order.u32(bytes, at + 8)? as usize), at + 12),
                size => (Some(size.into()), at + 8),
            };
        }
        if tag == WITH_CYCLES {
            let at = alignment.align(header.end, 8);
            (header.cycles, header.end) = (Some(order.u64(bytes, at)?), at + 8);
        }
        Some(header)
    }
}
