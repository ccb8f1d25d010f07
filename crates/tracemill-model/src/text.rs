//! An output buffer built for short pieces, which keeps text from a trace from being anything
//! but text.
//!
//! A line is some twenty pieces of a few bytes each, and a `memcpy` of unknown length for each
//! would be most of the cost of printing. So a piece is copied as a whole word or two, and the
//! excess is cut off again.

use std::fmt;
use std::io::Write;

const ONES: u64 = u64::from_le_bytes([1; 8]);
const HIGHS: u64 = ONES * 0x80;
const EIGHT_DIGITS: u64 = 100_000_000;

/// Trusted text, prepared once to be appended many times.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Literal {
    head: [u8; 32],
    length: usize,
    tail: Box<[u8]>,
}

impl Literal {
    /// Prepares `text`, which is appended as it is.
    pub fn new(text: &str) -> Self {
        let mut head = [0; 32];
        let (start, tail) = text.as_bytes().split_at(text.len().min(head.len()));
        head[..start.len()].copy_from_slice(start);
        Self { head, length: start.len(), tail: tail.into() }
    }
}

/// UTF-8 output in the making.
#[derive(Clone, Debug, Default)]
pub struct Text(Vec<u8>);

/// `bytes` as [`Text::text`] writes it: safe to send to a terminal.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = Text::default();
    text.text(bytes.as_ref());
    text.into_string()
}

impl Text {
    /// What has been written.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// What has been written.
    pub fn into_string(self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }

    /// How many bytes have been written.
    #[inline(always)]
    pub fn position(&self) -> usize {
        self.0.len()
    }

    /// Removes all that was written from `position` on.
    #[inline(always)]
    pub fn rewind(&mut self, position: usize) {
        self.0.truncate(position);
    }

    /// Appends the first `length` of `bytes`.
    #[inline(always)]
    fn prefix<const N: usize>(&mut self, bytes: &[u8; N], length: usize) {
        let end = self.0.len() + length;
        self.0.extend_from_slice(bytes);
        self.0.truncate(end);
    }

    /// Appends text of our own. It is fastest with a constant.
    #[inline(always)]
    pub fn raw(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }

    /// Appends prepared text.
    #[inline(always)]
    pub fn literal(&mut self, literal: &Literal) {
        self.prefix(&literal.head, literal.length);
        if !literal.tail.is_empty() {
            self.0.extend_from_slice(&literal.tail);
        }
    }

    /// Appends a value of our own the slow way.
    pub fn display(&mut self, value: impl fmt::Display) {
        write!(self.0, "{value}").expect("writing to memory cannot fail");
    }

    /// Appends each of `items` by `write`, with `separator` between them.
    #[inline]
    pub fn separated<T>(
        &mut self,
        separator: &str,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) {
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.raw(separator);
            }
            write(self, item);
        }
    }

    /// Appends `count` spaces.
    #[inline]
    pub fn spaces(&mut self, count: usize) {
        match count {
            ..=16 => self.prefix(&[b' '; 16], count),
            _ => self.0.resize(self.0.len() + count, b' '),
        }
    }

    /// Widens what was written from `position` on to `width` bytes, by putting `fill` before it.
    pub fn align_right(&mut self, position: usize, width: usize, fill: u8) {
        let end = self.0.len();
        if let Some(missing @ 1..) = width.checked_sub(end - position) {
            self.0.resize(end + missing, fill);
            self.0.copy_within(position..end, position + missing);
            self.0[position..position + missing].fill(fill);
        }
    }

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
        self.zero_padded(value / EIGHT_DIGITS, width.saturating_sub(8));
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
        let leading = !(u64::MAX << (8 * zeros));
        let text =
            (digits | (ONES * u64::from(b'0'))) - (leading & (ONES * u64::from(b'0' - fill)));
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

    /// Appends text from a trace. Control characters and bytes that are not UTF-8 are spelled out.
    #[inline]
    pub fn text(&mut self, bytes: &[u8]) {
        self.escaped::<false, false>(bytes);
    }

    /// As [`Text::text`], up to the first NUL.
    #[inline]
    pub fn text_to_nul(&mut self, bytes: &[u8]) {
        self.escaped::<false, true>(bytes);
    }

    /// Appends text from a trace as a JSON string, with U+FFFD for what is not UTF-8.
    #[inline]
    pub fn json_string(&mut self, bytes: &[u8]) {
        self.raw("\"");
        self.escaped::<true, false>(bytes);
        self.raw("\"");
    }

    /// As [`Text::json_string`], up to the first NUL.
    #[inline]
    pub fn json_string_to_nul(&mut self, bytes: &[u8]) {
        self.raw("\"");
        self.escaped::<true, true>(bytes);
        self.raw("\"");
    }

    #[inline(always)]
    fn escaped<const JSON: bool, const TO_NUL: bool>(&mut self, mut bytes: &[u8]) {
        while let Some((word, rest)) = bytes.split_first_chunk::<8>() {
            let plain = plain_prefix::<JSON>(u64::from_le_bytes(*word));
            self.prefix(word, plain);
            if plain < 8 {
                bytes = &bytes[plain..];
                break;
            }
            bytes = rest;
        }
        while let Some((&byte, rest)) = bytes.split_first() {
            if TO_NUL && byte == 0 {
                return;
            } else if plain_prefix::<JSON>(byte.into()) == 0 {
                let end = if TO_NUL { memchr::memchr(0, bytes) } else { None };
                return self.escaped_slowly(&bytes[..end.unwrap_or(bytes.len())], JSON);
            }
            self.0.push(byte);
            bytes = rest;
        }
    }

    #[inline(never)]
    fn escaped_slowly(&mut self, bytes: &[u8], json: bool) {
        for chunk in bytes.utf8_chunks() {
            for character in chunk.valid().chars() {
                let code = u32::from(character);
                // These reorder or break the rest of the line in many terminals.
                let is_layout = matches!(code, 0x2028..=0x202e | 0x2066..=0x2069);
                match character {
                    '"' | '\\' if json => self.0.extend([b'\\', code as u8]),
                    '\n' => self.raw("\\n"),
                    '\t' => self.raw("\\t"),
                    _ if !character.is_control() && !is_layout => {
                        self.raw(character.encode_utf8(&mut [0; 4]));
                    }
                    _ if json || code > 0x7f => self.display(format_args!("\\u{code:04x}")),
                    _ => self.display(format_args!("\\x{code:02x}")),
                }
            }
            match chunk.invalid() {
                [_, ..] if json => self.raw("\u{fffd}"),
                bad => bad.iter().for_each(|byte| self.display(format_args!("\\x{byte:02x}"))),
            }
        }
    }
}

/// How many bytes at the low end of `word` are printable ASCII that needs no escape.
#[inline(always)]
fn plain_prefix<const JSON: bool>(word: u64) -> usize {
    // A borrow or a carry can disturb only the bytes above the one that causes it.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let mut special = below(word, b' ') | word | word.wrapping_add(ONES);
    if JSON {
        special |= equal(b'"') | equal(b'\\');
    }
    (special & HIGHS).trailing_zeros() as usize / 8
}

/// The eight digits of `value`, one a byte with the most significant lowest, by splitting it into
/// halves, quarters and eighths side by side. Each multiplication and shift is a division.
#[inline(always)]
fn decimal_digits(value: u64) -> u64 {
    let halves = (value / 10_000) | ((value % 10_000) << 32);
    let hundreds = ((halves * 10_486) >> 20) & 0x7f_0000_007f;
    let quarters = hundreds | ((halves - hundreds * 100) << 16);
    let tens = ((quarters * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | ((quarters - tens * 10) << 8)
}

/// The eight hexadecimal digits of `value` in ASCII, the most significant lowest.
#[inline(always)]
fn hex_digits(value: u32) -> u64 {
    let value = u64::from(value);
    let value = (value | value << 16) & 0x0000_ffff_0000_ffff;
    let value = (value | value << 8) & 0x00ff_00ff_00ff_00ff;
    let nibbles = (value | value << 4) & (ONES * 0x0f);
    let letters = ((nibbles + ONES * 6) >> 4) & ONES;
    (nibbles + ONES * u64::from(b'0') + letters * u64::from(b'a' - b'0' - 10)).swap_bytes()
}
