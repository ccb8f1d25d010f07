//! The usual form of an event header, read with a few shifts instead of step by step.
//!
//! LTTng's header is a variant whose first option is the short one, and most others are two plain
//! integers. Either way the id and the time are at fixed bits.

use tracemill_model::ByteOrder;

use super::op::{NumberOp, Op};
use crate::ctf::metadata::Role;

/// The most bytes that a header may reach into.
pub const REACH: usize = 24;

/// Bits within the eight bytes at an offset. The default has none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slice {
    offset: u8,
    shift: u8,
    is_big: bool,
    pub mask: u64,
}

#[derive(Clone, Debug, Default)]
pub struct QuickHeader {
    pub alignment: u64,
    pub bits: u64,
    pub id: Slice,
    pub time: Slice,
    /// The header has this form if the selector is at most `spread` above `lowest`.
    selector: Slice,
    lowest: u64,
    spread: u64,
}

impl Slice {
    fn new(at: u64, number: &NumberOp) -> Option<Self> {
        let bits = u64::from(number.bits?);
        let spare = 64u64.checked_sub(at % 8 + bits).filter(|_| at / 8 < 16)?;
        let is_big = number.order == ByteOrder::Big;
        let shift = if is_big { spare } else { at % 8 } as u8;
        let is_plain = !number.signed && !number.is_reversed && number.to.is_none();
        is_plain.then_some(Self {
            offset: (at / 8) as u8,
            shift,
            is_big,
            mask: u64::MAX >> (64 - bits),
        })
    }

    #[inline(always)]
    pub fn read(self, header: &[u8; REACH]) -> u64 {
        let offset = usize::from(self.offset % 16);
        let word = u64::from_le_bytes(header[offset..offset + 8].try_into().unwrap_or_default());
        (if self.is_big { word.swap_bytes() } else { word }) >> self.shift & self.mask
    }
}

impl QuickHeader {
    /// The short cut for a header that `ops` decode, when it starts on a byte.
    pub fn new(ops: &[Op]) -> Option<Self> {
        let (alignment, ops) = match ops {
            [Op::Align(alignment), rest @ ..] => (*alignment, rest),
            _ => (1, ops),
        };
        let mut header = Self { alignment, ..Self::default() };
        header.follow(ops, &mut Vec::new()).map(|()| header)
    }

    fn follow(&mut self, ops: &[Op], registers: &mut Vec<(Option<u32>, Slice)>) -> Option<()> {
        for op in ops {
            match op {
                Op::Skip(bits) => self.bits += bits,
                Op::Align(alignment @ ..=8) => self.bits = self.bits.next_multiple_of(*alignment),
                Op::Number(number) => {
                    let slice = Slice::new(self.bits, number)?;
                    match number.roles[..] {
                        [Role::EventClass] => self.id = slice,
                        [Role::Timestamp] if self.time.mask == 0 => self.time = slice,
                        _ => return None,
                    }
                    registers.push((number.register, slice));
                    self.bits += u64::from(number.bits?);
                }
                Op::Variant(variant) if self.selector.mask == 0 && variant.to.is_none() => {
                    let (values, option) = variant.choices.first()?;
                    self.selector =
                        registers.iter().rfind(|(held, _)| *held == Some(variant.register))?.1;
                    self.lowest = (*values.start()).try_into().ok()?;
                    self.spread = (values.end() - values.start()).try_into().ok()?;
                    self.follow(&variant.options[*option as usize], registers)?;
                }
                _ => return None,
            }
        }
        Some(())
    }

    /// Whether it takes whole bytes, and no padding after a byte.
    pub fn is_flat(&self) -> bool {
        self.alignment <= 8
            && (8..=8 * REACH as u64).contains(&self.bits)
            && self.bits.is_multiple_of(8)
    }

    #[inline(always)]
    pub fn fits(&self, header: &[u8; REACH]) -> bool {
        self.selector.read(header).wrapping_sub(self.lowest) <= self.spread
    }
}
