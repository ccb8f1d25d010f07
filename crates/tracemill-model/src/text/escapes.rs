//! Text from a trace, made harmless eight bytes at a time.

use super::{HIGHS, ONES, Text};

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
pub(super) fn special<const JSON: bool>(word: u64) -> u64 {
    // A borrow or a carry can disturb only the bytes above the one that causes it.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let mut special = below(word, b' ') | word | word.wrapping_add(ONES);
    if JSON {
        special |= equal(b'"') | equal(b'\\');
    }
    special & HIGHS
}
