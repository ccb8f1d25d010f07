//! JFR's integers, strings and records.

use std::ops::Range;

pub const METADATA: u64 = 0;
pub const CHECKPOINT: u64 = 1;

/// Reads from `bytes`, which may go on past the record in hand so that whole words can be loaded.
/// Whoever has read a record checks that `at` has not passed its end.
#[derive(Clone, Copy)]
pub struct Wire<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
}

pub enum Chars<'a> {
    Null,
    Pooled(u64),
    Utf8(&'a [u8]),
    Converted(String),
}

impl<'a> Wire<'a> {
    pub fn new(bytes: &'a [u8], at: usize) -> Self {
        Self { bytes, at }
    }

    #[inline(always)]
    pub fn byte(&mut self) -> Option<u8> {
        let byte = *self.bytes.get(self.at)?;
        self.at += 1;
        Some(byte)
    }

    #[inline(always)]
    pub fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        let taken = self.bytes.get(self.at..)?.get(..usize::try_from(length).ok()?)?;
        self.at += taken.len();
        Some(taken)
    }

    /// Seven bits a byte, the lowest first. A ninth byte has eight.
    #[inline(always)]
    pub fn varint(&mut self) -> Option<u64> {
        if let Some(word) = self.bytes.get(self.at..self.at + 8) {
            let word = u64::from_le_bytes(*word.as_array()?);
            if word & 0x80 == 0 {
                self.at += 1;
                return Some(word & 0x7f);
            }
            let ends = !word & 0x8080_8080_8080_8080;
            if ends != 0 {
                self.at += ends.trailing_zeros() as usize / 8 + 1;
                let bits = word & (ends ^ (ends - 1));
                let bits = bits & 0x007f_007f_007f_007f | (bits & 0x7f00_7f00_7f00_7f00) >> 1;
                let bits = bits & 0x0000_3fff_0000_3fff | (bits & 0x3fff_0000_3fff_0000) >> 2;
                return Some(bits & 0x0fff_ffff | (bits >> 32) << 28);
            }
        }
        let (value, length) = varint_by_bytes(self.bytes.get(self.at..)?)?;
        self.at += length;
        Some(value)
    }

    /// The number of some things that follow, each at least a byte long.
    pub fn count(&mut self) -> Option<usize> {
        let count = usize::try_from(self.varint()?).ok()?;
        (count <= self.bytes.len().checked_sub(self.at)?).then_some(count)
    }

    #[inline(always)]
    pub fn string(&mut self) -> Option<Chars<'a>> {
        Some(match self.byte()? {
            0 => Chars::Null,
            1 => Chars::Utf8(&[]),
            2 => Chars::Pooled(self.varint()?),
            encoding @ 3..=5 => {
                let (length, start) = (self.varint()?, self.at);
                let bytes = self.take(length)?;
                // ASCII is the same in all three encodings.
                if bytes.is_ascii() {
                    return Some(Chars::Utf8(bytes));
                }
                let (text, end) = convert(encoding, bytes, Self::new(self.bytes, start))?;
                self.at = end;
                Chars::Converted(text)
            }
            _ => return None,
        })
    }
}

#[inline(never)]
fn varint_by_bytes(bytes: &[u8]) -> Option<(u64, usize)> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().enumerate() {
        let is_last = byte < 0x80 || index == 8;
        value |= u64::from(if is_last { byte } else { byte & 0x7f }) << (7 * index);
        if is_last {
            return Some((value, index + 1));
        }
    }
    None
}

/// A string of as many units as `bytes` has, and where it ends. `wire` is at its start.
#[inline(never)]
fn convert(encoding: u8, bytes: &[u8], mut wire: Wire<'_>) -> Option<(String, usize)> {
    let end = wire.at + bytes.len();
    match encoding {
        3 => Some((from_java_utf8(bytes), end)),
        4 => {
            let mut units = Vec::with_capacity(bytes.len());
            for _ in bytes {
                units.push(wire.varint()? as u16);
            }
            let mut text = "\0".repeat(3 * units.len());
            let length = encoding_rs::mem::convert_utf16_to_str(&units, &mut text);
            text.truncate(length);
            Some((text, wire.at))
        }
        _ => Some((encoding_rs::mem::decode_latin1(bytes).into_owned(), end)),
    }
}

/// The JVM writes names as it keeps them, with a NUL in two bytes and each surrogate in three.
fn from_java_utf8(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => cesu8::from_java_cesu8(bytes).unwrap_or(String::from_utf8_lossy(bytes)).into(),
    }
}

pub struct Record {
    pub type_id: u64,
    /// When it began.
    pub ticks: u64,
    /// From its size to its end.
    pub range: Range<usize>,
    /// Where the fields after its time begin.
    pub fields: usize,
}

impl Record {
    /// The record at `start`, if it ends within `bytes`.
    #[inline(always)]
    pub fn at(bytes: &[u8], start: usize) -> Option<Self> {
        let mut wire = Wire::new(bytes, start);
        let end = start.checked_add(usize::try_from(wire.varint()?).ok()?)?;
        let (type_id, ticks, fields) = (wire.varint()?, wire.varint()?, wire.at);
        (fields <= end && end <= bytes.len()).then_some(Self {
            type_id,
            ticks,
            range: start..end,
            fields,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_varint_read_by_words_is_the_one_read_by_bytes(mut bytes: [u8; 12], long in 0..12usize, length in 0..=12usize) {
            bytes[..long].iter_mut().for_each(|byte| *byte |= 0x80);
            let mut wire = Wire::new(&bytes[..length], 0);
            prop_assert_eq!(wire.varint().map(|value| (value, wire.at)), varint_by_bytes(&bytes[..length]));
        }
    }
}
