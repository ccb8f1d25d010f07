//! Rewriting values from the wire into the layout that their [`Field`](tracemill_model::Field)s
//! describe. A number takes a little-endian word, whatever its type.

use super::chunk::ChunkClock;
use super::wire::{Chars, Wire};

/// Offsets in a block have 32 bits.
const MAX_BLOCK_BYTES: usize = 2 << 30;

/// What a time is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    Ticks,
    /// Ticks that stand for a moment, not a length.
    Instant,
    Nanoseconds(i64),
}

/// Reads one value, and writes it after the one before.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Varint,
    Byte,
    /// A big-endian number of this many bytes.
    Float(u8),
    Char,
    String,
    /// Nanoseconds, and then a byte that is 1 if there is no value.
    Time {
        unit: Unit,
        is_int: bool,
    },
    /// The offset and the length of its elements.
    Array(Box<Plan>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Plan {
    ops: Vec<Op>,
    /// The bytes that it writes, apart from text and elements.
    pub size: u32,
}

/// A block in the making. Its buffer is reused without being cleared.
#[derive(Default)]
pub struct Out {
    pub bytes: Vec<u8>,
    pub length: usize,
}

impl Out {
    /// Sets `size` bytes sideband, and says where.
    #[inline(always)]
    pub fn reserve(&mut self, size: usize) -> Option<usize> {
        let (start, end) = (self.length, self.length.checked_add(size)?);
        if end > self.bytes.len() {
            self.grow(end)?;
        }
        self.length = end;
        Some(start)
    }

    #[cold]
    fn grow(&mut self, end: usize) -> Option<()> {
        (end < MAX_BLOCK_BYTES).then(|| self.bytes.resize(end + end.min(1 << 16), 0))
    }

    #[inline(always)]
    pub fn put(&mut self, at: usize, word: u64) {
        self.bytes[at..at + 8].copy_from_slice(&word.to_le_bytes());
    }

    /// Appends `text`, and gives its place.
    #[inline(always)]
    fn text(&mut self, text: &[u8]) -> Option<u64> {
        let start = self.reserve(text.len())?;
        self.bytes[start..start + text.len()].copy_from_slice(text);
        Some(place(start, text.len()))
    }
}

fn place(start: usize, length: usize) -> u64 {
    start as u64 | (length as u64) << 32
}

impl Plan {
    /// Adds `op`, and gives the offset of what it writes.
    pub fn push(&mut self, op: Op) -> u32 {
        let offset = self.size;
        self.size += if matches!(op, Op::Char | Op::String | Op::Time { .. }) { 9 } else { 8 };
        self.ops.push(op);
        offset
    }

    /// Rewrites a value at `at`, where room has been reserved for it.
    #[inline(always)]
    pub fn run(
        &self,
        wire: &mut Wire<'_>,
        clock: &ChunkClock,
        out: &mut Out,
        mut at: usize,
    ) -> Option<()> {
        for op in &self.ops {
            let (word, mark) = match op {
                Op::Varint => (wire.varint()?, None),
                Op::Byte => (wire.byte()?.into(), None),
                &Op::Float(size) => (
                    wire.take(size.into())?
                        .iter()
                        .fold(0, |bits, &byte| bits << 8 | u64::from(byte)),
                    None,
                ),
                Op::Char => {
                    let character =
                        char::from_u32((wire.varint()? as u16).into()).unwrap_or('\u{fffd}');
                    (out.text(character.encode_utf8(&mut [0; 4]).as_bytes())?, Some(1))
                }
                Op::String => match wire.string()? {
                    Chars::Null => (0, Some(0)),
                    Chars::Utf8(text) => (out.text(text)?, Some(1)),
                    Chars::Converted(text) => (out.text(text.as_bytes())?, Some(1)),
                    Chars::Pooled(key) => (key, Some(2)),
                },
                Op::Time { unit, is_int } => match (
                    wire.varint()
                        .map(|bits| if *is_int { (bits as i32).into() } else { bits as i64 })?,
                    unit,
                ) {
                    (i64::MIN, _) => (0, Some(1)),
                    // This stands for "for ever".
                    (i64::MAX, _) => (i64::MAX as u64, Some(0)),
                    (ticks, Unit::Ticks) => (clock.length_ns(ticks) as u64, Some(0)),
                    (ticks, Unit::Instant) => (clock.time_ns(ticks as u64), Some(0)),
                    (count, &Unit::Nanoseconds(each)) => {
                        (count.saturating_mul(each) as u64, Some(0))
                    }
                },
                Op::Array(element) => {
                    let (elements, rest) = element.run_array(*wire, clock, out)?;
                    wire.at = rest;
                    (elements, None)
                }
            };
            out.put(at, word);
            at += 8;
            if let Some(mark) = mark {
                out.bytes[at] = mark;
                at += 1;
            }
        }
        Some(())
    }

    /// The place of the elements, and where the wire goes on.
    #[inline(never)]
    fn run_array(
        &self,
        mut wire: Wire<'_>,
        clock: &ChunkClock,
        out: &mut Out,
    ) -> Option<(u64, usize)> {
        let (count, stride) = (wire.count()?, self.size as usize);
        if count.checked_mul(self.ops.len())? > wire.bytes.len() - wire.at {
            return None;
        }
        let start = out.reserve(count * stride)?;
        for at in (start..start + count * stride).step_by(stride.max(1)) {
            self.run(&mut wire, clock, out, at)?;
        }
        Some((place(start, count * stride), wire.at))
    }
}
