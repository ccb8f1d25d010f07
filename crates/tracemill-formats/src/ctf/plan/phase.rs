//! What is known of the position in a packet before any record is seen. The more is known, the
//! more padding has a fixed size and the more fields can be copied together.

use crate::ctf::metadata::{Class, Length};

/// The position in bits leaves `remainder` when divided by `modulus`, a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Phase {
    modulus: u64,
    remainder: u64,
}

impl Phase {
    pub const UNKNOWN: Self = Self { modulus: 1, remainder: 0 };
    pub const BYTE: Self = Self { modulus: 8, remainder: 0 };
    pub const PACKET_START: Self = Self { modulus: 1 << 32, remainder: 0 };

    pub fn is_on_byte(self) -> bool {
        self.modulus >= 8 && self.remainder.is_multiple_of(8)
    }

    pub fn advance(&mut self, bits: u64) {
        self.remainder = self.remainder.wrapping_add(bits) % self.modulus;
    }

    /// Moves to a multiple of `alignment`, and gives the padding if that is known.
    pub fn align(&mut self, alignment: u64) -> Option<u64> {
        if alignment > self.modulus {
            *self = Self { modulus: alignment, remainder: 0 };
            return None;
        }
        let padding = self.remainder.wrapping_neg() % alignment;
        self.advance(padding);
        Some(padding)
    }

    /// What still holds after any number of steps of `bits`.
    pub fn every(self, bits: u64) -> Self {
        let modulus = 1 << (self.modulus | bits).trailing_zeros();
        Self { modulus, remainder: self.remainder % modulus }
    }

    /// What holds if either does.
    pub fn or(self, other: Self) -> Self {
        self.every(other.modulus | (self.remainder ^ other.remainder))
    }
}

/// Whether `class` takes whole bytes when it starts on one.
pub fn is_bytewise(class: &Class) -> bool {
    match class {
        Class::Number(number) => number.bits.is_none_or(|bits| bits % 8 == 0),
        _ => class.children().all(is_bytewise),
    }
}

pub fn min_bits(class: &Class) -> u64 {
    let fixed = |length: &Length| if let Length::Fixed(count) = length { *count } else { 0 };
    match class {
        Class::Number(number) => number.bits.unwrap_or(8),
        Class::Bytes { length, .. } => length.as_ref().map_or(1, fixed).saturating_mul(8),
        Class::Array { element, length, .. } => fixed(length).saturating_mul(min_bits(element)),
        Class::Struct(_) => class.children().map(min_bits).fold(0, u64::saturating_add),
        Class::Variant(variant) if variant.is_optional => 0,
        Class::Variant(_) => class.children().map(min_bits).min().unwrap_or(0),
    }
}
