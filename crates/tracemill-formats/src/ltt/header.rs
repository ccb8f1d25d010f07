//! The header that each sub-buffer starts with.

use tracemill_model::ByteOrder;

use crate::cursor::Cursor;

pub const SIZE: usize = 68;
const MAGIC: u32 = 0x00d6_b7ed;
pub const MAGIC_AT: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// The counter when the sub-buffer was opened, and when it was closed.
    pub begin: u64,
    pub end: u64,
    pub order: ByteOrder,
    pub minor: u8,
    pub pointer_size: u8,
    pub alignment: u8,
    pub start_seconds: u64,
    pub start_microseconds: u64,
    pub frequency: u64,
    pub frequency_scale: u32,
    /// Where its events end, and where the next sub-buffer starts.
    pub data_size: u32,
    pub size: u32,
    /// These two count from the start of the trace, and wrap.
    pub events_lost: u32,
    pub corrupt: u32,
}

/// The most that anything is aligned to: 1 in a packed trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alignment(usize);

impl Alignment {
    /// By the alignment byte of a header or a marker, in version 2.`minor`.
    pub fn new(byte: u8, minor: u8) -> Option<Self> {
        match (byte, minor) {
            (0, _) => Some(Self(1)),
            (_, 4 | 5) => Some(Self(8)),
            _ => byte.is_power_of_two().then_some(Self(byte.into())),
        }
    }

    /// Where something of `size` bytes goes, if the last thing ended `at`.
    #[inline(always)]
    pub fn align(self, at: usize, size: usize) -> usize {
        let mask = size.min(self.0) - 1;
        (at + mask) & !mask
    }
}

pub fn magic(order: ByteOrder) -> [u8; 4] {
    if order == ByteOrder::Big { MAGIC.to_be_bytes() } else { MAGIC.to_le_bytes() }
}

fn order_at(head: &[u8], at: usize) -> Option<ByteOrder> {
    [ByteOrder::Little, ByteOrder::Big].into_iter().find(|order| order.u32(head, at) == Some(MAGIC))
}

/// Whether a file that starts with `head` is one of a trace's. Before version 2 the magic number
/// came later.
pub(crate) fn is_part(head: &[u8]) -> bool {
    (MAGIC_AT..SIZE).step_by(4).any(|at| order_at(head, at).is_some())
}

impl Header {
    /// The tracer opens all files together, and closes them together, within this many cycles.
    pub fn margin(&self) -> u64 {
        self.frequency / u64::from(self.frequency_scale.max(1)) / 10
    }

    /// The header that starts `bytes`. The error says what is wrong with it.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let order = match order_at(bytes, MAGIC_AT) {
            Some(order) => order,
            None if bytes.len() < SIZE => return Err(CUT.into()),
            None if is_part(bytes) => return Err(unsupported("older than 2.0")),
            None => return Err("a sub-buffer lacks the magic number".into()),
        };
        match bytes.get(20..22) {
            Some([2, 3..=6]) | None => {}
            Some(version) => return Err(unsupported(&format!("{}.{}", version[0], version[1]))),
        }
        let mut header = Self::fields(Cursor::new(bytes, order)).ok_or(CUT)?;
        let (stated, size) = (header.data_size, header.size);
        if header.minor <= 4 {
            header.data_size = size.wrapping_sub(stated);
        }
        if !(SIZE as u32..=size).contains(&header.data_size) {
            let what = if header.minor <= 4 { "unused" } else { "of data" };
            return Err(format!("a sub-buffer of {size} bytes claims {stated} {what}"));
        }
        match Alignment::new(header.alignment, header.minor) {
            Some(_) => Ok(header),
            None => Err(format!("a sub-buffer claims an alignment of {}", header.alignment)),
        }
    }

    fn fields(mut cursor: Cursor<'_>) -> Option<Self> {
        let (begin, end, _magic_and_major) = (cursor.u64()?, cursor.u64()?, cursor.bytes(5)?);
        Some(Self {
            begin,
            end,
            order: cursor.order,
            minor: cursor.u8()?,
            pointer_size: cursor.u8()?,
            alignment: cursor.u8()?,
            start_seconds: cursor.u64()?,
            start_microseconds: cursor.u64()?,
            frequency: cursor.u64()?,
            frequency_scale: cursor.u32()?,
            data_size: cursor.u32()?,
            size: cursor.u32()?,
            events_lost: cursor.u32()?,
            corrupt: cursor.u32()?,
        })
    }

    /// Whether the two can be of one trace.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.order, self.minor) == (other.order, other.minor)
    }

    /// That of its events' headers.
    pub fn event_alignment(&self) -> Alignment {
        Alignment::new(self.alignment, self.minor).unwrap_or(Alignment(1))
    }
}

const CUT: &str = "the file ends inside a sub-buffer's header";

fn unsupported(version: &str) -> String {
    format!("its LTT format is {version}, and only 2.3 to 2.6 are read")
}
