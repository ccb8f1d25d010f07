//! An output buffer built for short pieces, which keeps text from a trace from being anything
//! but text.
//!
//! A line is some twenty pieces of a few bytes each, and a `memcpy` of unknown length for each
//! would be most of the cost of printing. So a piece is copied as a whole word or two, and the
//! excess is cut off again.

mod c_style;

use std::fmt;

const ONES: u64 = u64::from_le_bytes([1; 8]);
const HIGHS: u64 = ONES * 0x80;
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

/// Trusted text, prepared once to be appended many times.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Literal {
    head: [u8; 32],
    /// How much of the head, and of each part of the tail, is text.
    length: u8,
    tail: Box<[([u8; 32], u8)]>,
}

impl Literal {
    /// Prepares `text`, which is appended as it is.
    pub fn new(text: &str) -> Self {
        Self::of_bytes(text.as_bytes())
    }

    fn of_bytes(bytes: &[u8]) -> Self {
        let mut parts = bytes.chunks(32).map(|part| {
            let mut padded = [0; 32];
            padded[..part.len()].copy_from_slice(part);
            (padded, part.len() as u8)
        });
        let (head, length) = parts.next().unwrap_or_default();
        Self { head, length, tail: parts.collect() }
    }
}

/// UTF-8 output in the making.
#[derive(Clone, Debug, Default)]
pub struct Text {
    /// The text, and then room for more.
    bytes: Vec<u8>,
    length: usize,
}

/// `bytes` as [`Text::text`] writes it: safe to send to a terminal.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = Text::default();
    text.text(bytes.as_ref());
    text.into_string()
}

/// The index of the first NUL. Most text is too short to be worth a call to `memchr`.
#[inline(always)]
pub fn find_nul(bytes: &[u8]) -> Option<usize> {
    let Some((head, rest)) = bytes.split_first_chunk::<16>() else {
        return bytes.iter().position(|&byte| byte == 0);
    };
    let (word, ones) = (u128::from_le_bytes(*head), u128::from_le_bytes([1; 16]));
    match word.wrapping_sub(ones) & !word & ones << 7 {
        0 => memchr::memchr(0, rest).map(|index| head.len() + index),
        zeros => Some(zeros.trailing_zeros() as usize / 8),
    }
}

/// `bytes` up to the first NUL, if there is one.
#[inline(always)]
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..find_nul(bytes).unwrap_or(bytes.len())]
}

impl Text {
    /// What has been written.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    /// What has been written.
    pub fn into_string(self) -> String {
        String::from_utf8_lossy(self.as_bytes()).into_owned()
    }

    /// What has been written from `position` on, to be appended again.
    pub fn literal_from(&self, position: usize) -> Literal {
        Literal::of_bytes(&self.as_bytes()[position..])
    }

    /// How many bytes have been written.
    #[inline(always)]
    pub fn position(&self) -> usize {
        self.length
    }

    /// Removes all that was written from `position` on.
    #[inline(always)]
    pub fn rewind(&mut self, position: usize) {
        self.length = self.length.min(position);
    }

    /// Appends the first `length` of `bytes`. It is fast if their number is a constant.
    #[inline(always)]
    fn prefix(&mut self, bytes: &[u8], length: usize) {
        let start = self.length;
        match self.bytes.get_mut(start..start + bytes.len()) {
            Some(room) => room.copy_from_slice(bytes),
            None => self.grow(bytes),
        }
        self.length = start + length;
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self, bytes: &[u8]) {
        self.bytes.truncate(self.length);
        self.bytes.extend_from_slice(bytes);
        // Memory that is not touched costs nothing, so only a little is cleared at a time.
        self.bytes.resize(self.bytes.len() + self.bytes.len().min(1 << 14), 0);
    }

    /// Appends text of our own. It is fastest with a constant.
    #[inline(always)]
    pub fn raw(&mut self, text: &str) {
        self.prefix(text.as_bytes(), text.len());
    }

    /// Appends prepared text.
    #[inline(always)]
    pub fn literal(&mut self, literal: &Literal) {
        self.prefix(&literal.head, literal.length.into());
        for (part, length) in &literal.tail {
            self.prefix(part, (*length).into());
        }
    }

    /// Appends a value of our own the slow way.
    pub fn display(&mut self, value: impl fmt::Display) {
        struct Writer<'a>(&'a mut Text);
        impl fmt::Write for Writer<'_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                self.0.raw(text);
                Ok(())
            }
        }
        fmt::write(&mut Writer(self), format_args!("{value}"))
            .expect("writing to memory cannot fail");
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
            _ => self.prefix(&vec![b' '; count], count),
        }
    }

    /// Widens what was written from `position` on to `width` bytes, by putting `fill` before it.
    pub fn align_right(&mut self, position: usize, width: usize, fill: u8) {
        let end = self.length;
        if let Some(missing @ 1..) = width.checked_sub(end - position) {
            self.spaces(missing);
            self.bytes.copy_within(position..end, position + missing);
            self.bytes[position..position + missing].fill(fill);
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

    /// Appends text from a trace. Control characters and bytes that are not UTF-8 are spelled out.
    #[inline]
    pub fn text(&mut self, bytes: &[u8]) {
        self.escaped::<false, false>(bytes);
    }

    /// As [`Text::text`], up to the first NUL.
    #[inline(always)]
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
    #[inline(always)]
    pub fn json_string_to_nul(&mut self, bytes: &[u8]) {
        self.raw("\"");
        self.escaped::<true, true>(bytes);
        self.raw("\"");
    }

    #[inline(always)]
    fn escaped<const JSON: bool, const TO_NUL: bool>(&mut self, bytes: &[u8]) {
        // The kernel's names of threads, which are in every line, end within 16 bytes.
        if let Some(head) = bytes.first_chunk::<16>().filter(|_| TO_NUL) {
            let word = u128::from_le_bytes(*head);
            let special = u128::from(special::<JSON>(word as u64))
                | u128::from(special::<JSON>((word >> 64) as u64)) << 64;
            let plain = special.trailing_zeros() as usize / 8;
            if head.get(plain) == Some(&0) {
                return self.prefix(head, plain);
            }
        }
        self.escaped_by_words::<JSON, TO_NUL>(bytes);
    }

    fn escaped_by_words<const JSON: bool, const TO_NUL: bool>(&mut self, mut bytes: &[u8]) {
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
            self.prefix(&[byte], 1);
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
                    '"' | '\\' if json => self.prefix(&[b'\\', code as u8], 2),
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
    special::<JSON>(word).trailing_zeros() as usize / 8
}

/// The high bit is set in the lowest byte of `word` that is not such, and in none below it.
#[inline(always)]
fn special<const JSON: bool>(word: u64) -> u64 {
    // A borrow or a carry can disturb only the bytes above the one that causes it.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let mut special = below(word, b' ') | word | word.wrapping_add(ONES);
    if JSON {
        special |= equal(b'"') | equal(b'\\');
    }
    special & HIGHS
}

/// The eight digits of `value`, which has no more, one a byte with the most significant lowest.
#[inline(always)]
fn decimal_digits(value: u64) -> u64 {
    let (high, low) = (value as u32 / 10_000, value as u32 % 10_000);
    u64::from(FOUR_DIGITS[high as usize]) | u64::from(FOUR_DIGITS[low as usize]) << 32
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
