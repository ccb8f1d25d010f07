//! Integers, eight digits at a time.

use super::{ONES, Text};

const EIGHT_DIGITS: u64 = 100_000_000;

/// The four digits of each number below 10,000, one a byte, the most significant lowest.
static FOUR_DIGITS: [u32; 10_000] = {
    let (mut table, mut n) = ([0; 10_000], 0);
    while n < 10_000 {
        table[n as usize] = u32::from_le_bytes([
            (n / 1000) as u8,
            (n / 100 % 10) as u8,
            (n / 10 % 10) as u8,
            (n % 10) as u8,
        ]);
        n += 1;
    }
    table
};

impl Text {
    /// Appends a number in decimal.
    #[inline(always)]
    pub fn unsigned(&mut self, value: u64) {
        self.zero_padded(value, 1);
    }

    /// Appends a number in decimal.
    #[inline(always)]
    pub fn signed(&mut self, value: i64) {
        if value < 0 {
            self.raw("-");
        }
        self.unsigned(value.unsigned_abs());
    }

    /// Appends a number as JSON, in which an absent one is null.
    #[inline(always)]
    pub fn json_number(&mut self, value: Option<impl Into<u64>>) {
        match value {
            Some(value) => self.unsigned(value.into()),
            None => self.raw("null"),
        }
    }

    /// Appends a number in decimal, with zeros before it to make `width` digits.
    #[inline(always)]
    pub fn zero_padded(&mut self, value: u64, width: usize) {
        if value < EIGHT_DIGITS && width <= 8 {
            self.digits(decimal_digits(value), width, b'0');
        } else {
            self.long_number(value, width);
        }
    }

    fn long_number(&mut self, value: u64, width: usize) {
        let (high, width) = (value / EIGHT_DIGITS, width.saturating_sub(8));
        if high < EIGHT_DIGITS && width <= 8 {
            self.digits(decimal_digits(high), width, b'0');
        } else {
            self.long_number(high, width);
        }
        self.digits(decimal_digits(value % EIGHT_DIGITS), 8, b'0');
    }

    /// Appends a number in decimal, with spaces before it to make `width` characters.
    #[inline(always)]
    pub fn space_padded(&mut self, value: u64, width: usize) {
        if value < EIGHT_DIGITS && width <= 8 {
            self.digits(decimal_digits(value), width, b' ');
        } else {
            self.spaces(width.saturating_sub(value.checked_ilog10().unwrap_or(0) as usize + 1));
            self.unsigned(value);
        }
    }

    /// Appends the last `width` of eight digits, or more if they are not zero.
    #[inline(always)]
    fn digits(&mut self, digits: u64, width: usize, fill: u8) {
        let zeros = (digits | 1 << 56).trailing_zeros() as usize / 8;
        let mut text = digits | (ONES * u64::from(b'0'));
        if fill != b'0' {
            text -= !(u64::MAX << (8 * zeros)) & (ONES * u64::from(b'0' - fill));
        }
        let skipped = zeros.min(8 - width);
        self.prefix(&(text >> (8 * skipped)).to_le_bytes(), 8 - skipped);
    }

    /// Appends a number in lower-case hexadecimal, with no prefix.
    #[inline]
    pub fn hex(&mut self, value: u64) {
        let length = Self::hex_length(value);
        let aligned = value << (4 * (16 - length));
        let text = u128::from(hex_digits((aligned >> 32) as u32))
            | u128::from(hex_digits(aligned as u32)) << 64;
        self.prefix(&text.to_le_bytes(), length);
    }

    /// How many digits [`Text::hex`] writes for `value`.
    #[inline]
    pub fn hex_length(value: u64) -> usize {
        (value | 1).ilog2() as usize / 4 + 1
    }

    /// Appends two hexadecimal digits for each byte.
    pub fn hex_bytes(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.prefix(&hex_digits(u32::from(byte) << 24).to_le_bytes(), 2);
        }
    }
}

/// The eight digits of `value`, which has no more, one a byte with the most significant lowest.
#[inline(always)]
fn decimal_digits(value: u64) -> u64 {
    let (high, low) = (value as u32 / 10_000, value as u32 % 10_000);
    u64::from(FOUR_DIGITS[high as usize]) | u64::from(FOUR_DIGITS[low as usize]) << 32
}

/// The eight hexadecimal digits of `value` in ASCII, the most significant lowest.
#[inline(always)]
pub(super) fn hex_digits(value: u32) -> u64 {
    let value = u64::from(value);
    let value = (value | value << 16) & 0x0000_ffff_0000_ffff;
    let value = (value | value << 8) & 0x00ff_00ff_00ff_00ff;
    let nibbles = (value | value << 4) & (ONES * 0x0f);
    let letters = ((nibbles + ONES * 6) >> 4) & ONES;
    (nibbles + ONES * u64::from(b'0') + letters * u64::from(b'a' - b'0' - 10)).swap_bytes()
}
