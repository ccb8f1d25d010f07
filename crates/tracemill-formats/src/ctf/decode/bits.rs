//! Moving through a packet, and numbers that are not whole bytes.

use tracemill_model::ByteOrder;

use super::{Decoder, Fault};

impl<'a> Decoder<'a> {
    #[inline(always)]
    pub(super) fn padding(&self, alignment: u64) -> u64 {
        (self.origin + self.at).wrapping_neg() & (alignment - 1)
    }

    #[inline(always)]
    pub(super) fn need(&self, bits: u64) -> Result<(), Fault> {
        if bits > self.end - self.at {
            Err(Fault::Short(self.at.saturating_add(bits)))
        } else {
            Ok(())
        }
    }

    /// Moves on by `bits`, and gives the position before.
    #[inline(always)]
    pub(super) fn skip(&mut self, bits: u64) -> Result<u64, Fault> {
        self.need(bits)?;
        self.at += bits;
        Ok(self.at - bits)
    }

    /// The bytes that are left. The position must be on a byte, here and in [`Decoder::take`].
    #[inline(always)]
    pub(super) fn rest(&self) -> &'a [u8] {
        &self.bytes[(self.at / 8) as usize..(self.end / 8) as usize]
    }

    #[inline(always)]
    pub(super) fn take(&mut self, length: u64) -> Result<&'a [u8], Fault> {
        let start = (self.skip(length.saturating_mul(8))? / 8) as usize;
        Ok(&self.bytes[start..start + length as usize])
    }

    /// From 1 to 64 bits. Little-endian fills a byte from its lowest bit, big-endian from its highest.
    #[inline]
    pub(super) fn bits(&mut self, width: u8, order: ByteOrder) -> Result<u64, Fault> {
        let at = self.skip(width.into())?;
        let (rest, used) = (&self.bytes[(at / 8) as usize..], (at % 8) as u8);
        if self.order.replace(order).is_some_and(|before| before != order) && used > 0 {
            return Err(Fault::MixedOrder);
        }
        let word = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 16];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        let value = match order {
            ByteOrder::Little => u128::from_le_bytes(word) >> used,
            ByteOrder::Big => u128::from_be_bytes(word) >> (128 - used - width),
        };
        Ok(value as u64 & u64::MAX >> (64 - width))
    }

    /// The low bits of an integer of seven bits a byte, and how many of them there are.
    pub(super) fn leb128(&mut self, signed: bool) -> Result<(u64, u8), Fault> {
        let (mut value, mut width) = (0u128, 0);
        loop {
            let byte = self.take(1)?[0];
            value |= u128::from(byte & 0x7f) << width;
            width += 7;
            let extended = (value << (128 - width)) as i128 >> (128 - width);
            let fits = if signed { i64::try_from(extended).is_ok() } else { value >> 64 == 0 };
            match (byte & 0x80 == 0, fits) {
                (true, true) => return Ok((value as u64, width.min(64))),
                (false, _) if width < 120 => {}
                _ => return Err(Fault::WideInteger),
            }
        }
    }
}

/// The value of an IEEE 754 number of 16 bits.
pub fn from_half(bits: u16) -> f32 {
    let (exponent, fraction) = (i32::from(bits >> 10 & 0x1f), f32::from(bits & 0x3ff));
    let magnitude = match exponent {
        0 => fraction * 2f32.powi(-24),
        31 if fraction == 0.0 => f32::INFINITY,
        31 => f32::NAN,
        _ => (1024.0 + fraction) * 2f32.powi(exponent - 25),
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}
