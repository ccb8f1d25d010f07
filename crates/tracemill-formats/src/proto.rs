//! As much of protobuf's encoding as Perfetto's traces and pprof's profiles need.
#![allow(missing_docs, clippy::len_without_is_empty, reason = "it is only for tracemill's writers")]

/// The fields of a message, appended to one buffer that is used again and again.
#[derive(Clone, Default)]
pub struct Proto {
    /// It is all initialised, so that a number can be stored as one word whatever its length.
    buffer: Vec<u8>,
    length: usize,
}

const VARINT: u32 = 0;
const FIXED_64: u32 = 1;
const DELIMITED: u32 = 2;

impl Proto {
    #[inline(always)]
    pub fn as_bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn clear(&mut self) {
        self.length = 0;
    }

    #[inline(always)]
    pub fn uint(&mut self, field: u32, value: impl Into<u64>) {
        self.varint((field << 3 | VARINT).into());
        self.varint(value.into());
    }

    #[inline(always)]
    pub fn int(&mut self, field: u32, value: i64) {
        self.uint(field, value as u64);
    }

    pub fn double(&mut self, field: u32, value: f64) {
        self.fixed(field, value.to_bits());
    }

    pub fn fixed(&mut self, field: u32, value: u64) {
        self.varint((field << 3 | FIXED_64).into());
        self.raw(&value.to_le_bytes());
    }

    /// A string, with U+FFFD for what is not UTF-8.
    #[inline(always)]
    pub fn text(&mut self, field: u32, text: impl AsRef<[u8]>) {
        match text.as_ref() {
            text if text.is_ascii() => self.bytes(field, text),
            text => self.bytes(field, String::from_utf8_lossy(text).as_bytes()),
        }
    }

    #[inline(always)]
    pub fn bytes(&mut self, field: u32, bytes: &[u8]) {
        self.announce(field, bytes.len());
        self.raw(bytes);
    }

    /// Says that `length` bytes of `field` follow.
    #[inline(always)]
    pub fn announce(&mut self, field: u32, length: usize) {
        self.varint((field << 3 | DELIMITED).into());
        self.varint(length as u64);
    }

    /// A nested message, whose fields `fill` appends.
    #[inline(always)]
    pub fn message(&mut self, field: u32, fill: impl FnOnce(&mut Self)) {
        self.announce(field, 0);
        let start = self.length;
        fill(self);
        match self.length - start {
            length @ ..0x80 => self.buffer[start - 1] = length as u8,
            length => self.widen(start, length),
        }
    }

    /// Fields that are encoded already.
    #[inline(always)]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.room(bytes.len()).copy_from_slice(bytes);
        self.length += bytes.len();
    }

    /// Gives the message at `start` a length of more than one byte.
    #[inline(never)]
    fn widen(&mut self, start: usize, length: usize) {
        self.varint(length as u64);
        let width = self.length - start - length;
        let mut prefix = [0; 10];
        prefix[..width].copy_from_slice(&self.buffer[start + length..self.length]);
        self.buffer.copy_within(start..start + length, start - 1 + width);
        self.buffer[start - 1..][..width].copy_from_slice(&prefix[..width]);
        self.length -= 1;
    }

    /// Appends what `fill` writes, unless it gives up.
    #[inline(always)]
    pub fn short(&mut self, fill: impl FnOnce(&mut Short<'_>) -> Option<()>) -> Option<()> {
        let mut short = Short { window: self.room(WINDOW).as_mut_array()?, at: 0 };
        fill(&mut short)?;
        self.length += usize::from(short.at);
        Some(())
    }

    #[inline(always)]
    pub fn varint(&mut self, value: u64) {
        self.short(
            #[inline(always)]
            |short| {
                short.varint(value);
                Some(())
            },
        );
    }

    #[inline(always)]
    fn room(&mut self, count: usize) -> &mut [u8] {
        if self.length + count > self.buffer.len() {
            self.grow(count);
        }
        &mut self.buffer[self.length..self.length + count]
    }

    #[cold]
    fn grow(&mut self, count: usize) {
        self.buffer.resize((self.length + count) * 3 / 2, 0);
    }
}

/// No piece at an offset of one byte can leave a window of this size, which saves the checks.
const WINDOW: usize = 256 + 64;

/// Fields that are known to take less than 256 bytes in all, as most events do.
pub struct Short<'a> {
    window: &'a mut [u8; WINDOW],
    at: u8,
}

/// The number of a field that holds a message, encoded, and room for the message's length.
#[derive(Clone, Copy)]
pub struct Tag([u8; 8], u8);

impl Tag {
    pub const fn of(field: u32) -> Self {
        let (word, length) = long_varint((field << 3 | DELIMITED) as u64);
        Self(word.to_le_bytes(), length + 2)
    }
}

impl Short<'_> {
    #[inline(always)]
    pub fn uint(&mut self, field: u32, value: impl Into<u64>) {
        self.varint((field << 3 | VARINT).into());
        self.varint(value.into());
    }

    /// Starts a nested message, and gives what [`Short::close`] needs.
    #[inline(always)]
    pub fn open(&mut self, tag: Tag) -> u8 {
        self.put(&tag.0, tag.1);
        self.at
    }

    /// A length may have more bytes than it needs, so it always has two.
    #[inline(always)]
    pub fn close(&mut self, start: u8) {
        let length = self.at - start;
        self.window[usize::from(start - 2)..][..2].copy_from_slice(&[length | 0x80, length >> 7]);
    }

    /// A name of up to 16 bytes that ends at a NUL, unless it is not all ASCII.
    #[inline(always)]
    pub fn name(&mut self, field: u32, name: &[u8; 16]) -> Option<()> {
        let (word, ones) = (u128::from_le_bytes(*name), u128::from_le_bytes([1; 16]));
        let length = (word.wrapping_sub(ones) & ones << 7).trailing_zeros() as u8 / 8;
        self.varint((field << 3 | DELIMITED).into());
        self.put(&[length], 1);
        self.put(name, length);
        (word & ones << 7 == 0).then_some(())
    }

    /// The first `length` of `bytes`, which are encoded already.
    #[inline(always)]
    pub fn put<const N: usize>(&mut self, bytes: &[u8; N], length: u8) {
        self.window[usize::from(self.at)..][..N].copy_from_slice(bytes);
        self.at += length;
    }

    #[inline(always)]
    fn varint(&mut self, value: u64) {
        if value < 1 << 7 {
            self.put(&[value as u8], 1);
        } else if value < 1 << 14 {
            self.put(&[value as u8 | 0x80, (value >> 7) as u8], 2);
        } else if value < 1 << 56 {
            let (word, length) = long_varint(value);
            self.put(&word.to_le_bytes(), length);
        } else {
            self.put(&(seven_bits_each(value) | CONTINUED).to_le_bytes(), 8);
            self.put(&[(value >> 56) as u8, 1], 1 + (value >> 63) as u8);
        }
    }
}

const CONTINUED: u64 = 0x8080_8080_8080_8080;

/// The bytes and the length of a number from 1 to 2^56 - 1.
#[inline(always)]
const fn long_varint(value: u64) -> (u64, u8) {
    // The same as dividing by 7, for so small a number.
    let continued = value.ilog2() * 37 / 256;
    (seven_bits_each(value) | CONTINUED & ((1 << (8 * continued)) - 1), continued as u8 + 1)
}

/// The low 56 bits of `value`, spread over eight bytes.
#[inline(always)]
const fn seven_bits_each(value: u64) -> u64 {
    let word = value & 0x0fff_ffff | (value & 0x00ff_ffff_f000_0000) << 4;
    let word = word & 0x0000_3fff_0000_3fff | (word & 0x0fff_c000_0fff_c000) << 2;
    word & 0x007f_007f_007f_007f | (word & 0x3f80_3f80_3f80_3f80) << 1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slow_varint(mut value: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        while value >= 0x80 {
            bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        [bytes, vec![value as u8]].concat()
    }

    #[test]
    fn numbers_of_every_length_match_the_plain_loop() {
        for shift in 0..64 {
            for value in [1 << shift, u64::MAX >> shift, 0x9e37_79b9_7f4a_7c15 >> shift] {
                let mut proto = Proto::default();
                proto.uint(1, value);
                assert_eq!(proto.as_bytes(), [vec![8], slow_varint(value)].concat(), "{value:#x}");
            }
        }
    }

    #[test]
    fn a_message_of_any_length_is_the_same_as_its_bytes() {
        for length in [0, 1, 127, 128, 16_383, 16_384, 3_000_000] {
            let content: Vec<_> = (0..length).map(|index| index as u8).collect();
            let mut proto = Proto::default();
            proto.message(1, |proto| proto.raw(&content));
            assert!(proto.as_bytes() == [vec![10], slow_varint(length), content].concat());
        }
    }
}
