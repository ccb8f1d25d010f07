//! A short cut for the usual event: a header of the usual form, then only whole bytes and strings.
//! It does what the general steps would, with its state in registers. Anything else, a fault
//! included, it leaves to them.

use tracemill_model::find_nul;

use super::{Decoder, Reading, STRING_UNIT};
use crate::ctf::plan::op::Piece;
use crate::ctf::plan::quick_header::{QuickHeader, REACH};
use crate::ctf::plan::{EventPlan, StreamPlan};

/// The positions and the clock of a decoder that is on a byte.
#[derive(Clone, Copy)]
pub struct Flat {
    at: usize,
    pub used: usize,
    pub clock: u64,
}

impl<'a> Decoder<'a> {
    /// The bytes up to the end, and the state, if the short cut can start here.
    #[inline(always)]
    pub fn flatten(&self) -> Option<(&'a [u8], Flat)> {
        let flat = Flat { at: (self.at / 8) as usize, used: self.out.used, clock: self.clock };
        self.at.is_multiple_of(8).then(|| (&self.bytes[..(self.end / 8) as usize], flat))
    }

    #[inline(always)]
    pub fn resume(&mut self, flat: Flat) {
        (self.at, self.out.used, self.clock) = (8 * flat.at as u64, flat.used, flat.clock);
    }
}

impl Flat {
    /// Decodes one event. Gives the state after it, its plan and the offset of its payload.
    #[inline(always)]
    pub fn event<'p>(
        self,
        header: &QuickHeader,
        plan: &'p StreamPlan,
        input: &[u8],
        out: &mut [u8],
    ) -> Option<(Self, &'p EventPlan, usize)> {
        let head = input.get(self.at..self.at + REACH)?.as_array()?;
        let event = plan.event(header.id.read(head)).filter(|_| header.fits(head))?;
        let clock =
            Reading { value: header.time.read(head), mask: header.time.mask }.after(self.clock);
        let payload = self.used + plan.header_size as usize;
        let (mut at, mut used) =
            (self.at + (header.bits / 8) as usize, payload + event.size as usize);
        let mut to = payload;
        for &Piece { length, has_string } in event.pieces.as_deref()? {
            let length = length as usize;
            out.get_mut(to..to + length)?.copy_from_slice(input.get(at..at + length)?);
            (at, to) = (at + length, to + length);
            if has_string {
                let rest = &input[at..];
                let length = find_nul(rest)?;
                let padded = (length + 1).next_multiple_of(STRING_UNIT);
                let room = out.get_mut(used..used + padded)?;
                match rest.first_chunk().filter(|_| padded == STRING_UNIT) {
                    // In one piece, as a name is read again at once, and would wait for several.
                    Some(&unit) => {
                        let text = u128::from_le_bytes(unit) & !(u128::MAX << (8 * length));
                        room[..STRING_UNIT].copy_from_slice(&text.to_le_bytes());
                    }
                    None => {
                        room[padded - STRING_UNIT..].fill(0);
                        room[..length].copy_from_slice(&rest[..length]);
                    }
                }
                out.get_mut(to..to + 8)?
                    .copy_from_slice(&(used as u64 | (padded as u64) << 32).to_le_bytes());
                (at, to, used) = (at + length + 1, to + 8, used + padded);
            }
        }
        (used <= out.len()).then_some((Self { at, used, clock }, event, payload))
    }
}
