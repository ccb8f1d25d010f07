//! One page of the kernel's ring buffer.
//!
//! ```text
//! page:   time u64 │ commit long │ events … │ [count of lost events, long] │ unused
//! event:  kind 5 bits, ticks since the one before 27 bits │ [u32] │ payload
//! ```

use std::ops::Range;

use tracemill_model::{ByteOrder, Int, PayloadInt};

use crate::tracefs::Sections;

/// Flags in `commit`, above the length of the events.
const FOLLOWS_LOSS: u32 = 1 << 31;
const HAS_LOST_COUNT: u32 = 1 << 30;

const DELTA_BITS: u32 = 27;
/// Kinds from 1 up to this are the length of the payload in words.
const TYPE_DATA_LEN_MAX: u32 = 28;
const PADDING: u32 = 29;
const TIME_EXTEND: u32 = 30;
/// An absolute time has room for this many bits, and keeps the others.
const ABSOLUTE_BITS: u32 = 59;

#[derive(Clone, Copy, Debug)]
pub struct PageFormat {
    time: PayloadInt,
    commit: PayloadInt,
    /// Where the events start.
    data: usize,
}

pub struct Page {
    pub ticks: u64,
    /// Whether events were lost before it, and how many if the page had room to say.
    pub lost: Option<Option<u64>>,
    pub events: Range<usize>,
}

impl PageFormat {
    pub fn new(sections: &Sections<'_>) -> Result<Self, String> {
        let field = |name| sections.page_fields.iter().find(|field| field.name == name);
        let int = |name, size| {
            Some(PayloadInt {
                offset: field(name)?.offset,
                int: Int::new(size, false, sections.abi.order),
            })
        };
        let format = || {
            let (time, commit) = (int("timestamp", 8)?, int("commit", sections.abi.long_size)?);
            Some(Self { time, commit, data: field("data")?.offset as usize })
        };
        let is_current = memchr::memmem::find(sections.header_event, b"type_len").is_some();
        format()
            .filter(|_| is_current)
            .ok_or_else(|| "its pages are not laid out as they have been since Linux 2.6.31".into())
    }

    /// The header of the page that starts `bytes`, which may be cut short of `size`. `None` if
    /// it is damaged.
    #[inline]
    pub fn read(&self, bytes: &[u8], size: usize) -> Option<Page> {
        let (ticks, commit) = (self.time.read(bytes)? as u64, self.commit.read(bytes)? as u32);
        let end = self.data + (commit & !(FOLLOWS_LOSS | HAS_LOST_COUNT)) as usize;
        let count = || self.commit.int.read(bytes, end).filter(|_| commit & HAS_LOST_COUNT != 0);
        let lost = (commit & FOLLOWS_LOSS != 0).then(|| count().map(|count| count as u64));
        (end <= size && !self.is_zeroed(bytes)).then_some(Page {
            ticks,
            lost,
            events: self.data..end,
        })
    }

    /// Whether the page that starts `bytes` has only zeros for a header, which no kernel writes.
    #[inline]
    pub fn is_zeroed(&self, bytes: &[u8]) -> bool {
        self.time.read(bytes) == Some(0) && self.commit.read(bytes) == Some(0)
    }

    /// Gives `visit` the ticks and the payload of each event in `page`, whose bytes are `bytes`.
    /// The error is the place of an event that does not fit.
    #[inline(always)]
    pub fn each_event(
        &self,
        bytes: &[u8],
        page: &Page,
        visit: impl FnMut(u64, Range<usize>),
    ) -> Result<(), usize> {
        // A constant order takes the tests out of the loop.
        match self.time.int.order {
            ByteOrder::Little => walk(ByteOrder::Little, bytes, page, visit),
            ByteOrder::Big => walk(ByteOrder::Big, bytes, page, visit),
        }
    }
}

#[inline(always)]
fn walk(
    order: ByteOrder,
    bytes: &[u8],
    page: &Page,
    mut visit: impl FnMut(u64, Range<usize>),
) -> Result<(), usize> {
    let bytes = &bytes[..page.events.end.min(bytes.len())];
    let (mut at, mut ticks) = (page.events.start, page.ticks);
    while at < page.events.end {
        let word = order.u32(bytes, at).ok_or(at)?;
        let (kind, delta) = match order {
            ByteOrder::Little => (word & 31, word >> 5),
            ByteOrder::Big => (word >> DELTA_BITS, word & ((1 << DELTA_BITS) - 1)),
        };
        let mut payload = at + 4..at + 4 + 4 * kind as usize;
        if !(1..=TYPE_DATA_LEN_MAX).contains(&kind) {
            if (kind, delta) == (PADDING, 0) {
                break;
            }
            let second = order.u32(bytes, at + 4).ok_or(at)?;
            if kind > PADDING {
                let long = u64::from(second) << DELTA_BITS | u64::from(delta);
                let high = ticks >> ABSOLUTE_BITS << ABSOLUTE_BITS;
                (at, ticks) = (
                    at + 8,
                    if kind == TIME_EXTEND { ticks.wrapping_add(long) } else { high | long },
                );
                continue;
            }
            // This length counts itself.
            payload = at + 8..(at + 4).saturating_add(second as usize).saturating_add(3) & !3;
            if payload.end < payload.start + if kind == PADDING { 0 } else { 4 } {
                return Err(at);
            }
        }
        if payload.end > bytes.len() {
            return Err(at);
        }
        (at, ticks) = (payload.end, ticks.wrapping_add(delta.into()));
        // The kernel turns an event that a filter rejects into padding.
        if kind != PADDING {
            visit(ticks, payload);
        }
    }
    Ok(())
}
