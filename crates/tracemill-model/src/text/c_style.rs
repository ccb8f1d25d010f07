//! Values as C writes them, for formats that must match a program in C byte for byte.

use super::escapes::special;
use super::numbers::hex_digits;
use super::{HIGHS, ONES, Text};

/// The powers of ten that a double holds exactly.
const POWERS: [f64; 23] = {
    let (mut powers, mut index) = ([1.0; 23], 1);
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10.0;
        index += 1;
    }
    powers
};

impl Text {
    /// Appends a number as `%X` does.
    #[inline]
    pub fn upper_hex(&mut self, value: u64) {
        let length = Self::hex_length(value);
        let aligned = value << (4 * (16 - length));
        // Only letters have the seventh bit, and clearing the sixth makes them capitals.
        let upper = |digits: u64| u128::from(digits & !(digits >> 1 & (ONES * 0x20)));
        let text =
            upper(hex_digits((aligned >> 32) as u32)) | upper(hex_digits(aligned as u32)) << 64;
        self.prefix(&text.to_le_bytes(), length);
    }

    /// Appends text up to the first NUL as a string of C. Bytes above ASCII are left as they are,
    /// but for the control characters among them.
    #[inline(always)]
    pub fn c_string_to_nul(&mut self, bytes: &[u8]) {
        self.raw("\"");
        let mut rest = bytes;
        while let Some((word, after)) = rest.split_first_chunk::<8>() {
            let plain = plain_prefix(u64::from_le_bytes(*word));
            self.prefix(word, plain);
            if plain < 8 {
                rest = &rest[plain..];
                break;
            }
            rest = after;
        }
        if rest.first().is_some_and(|&byte| byte != 0) {
            self.c_escaped(rest);
        }
        self.raw("\"");
    }

    fn c_escaped(&mut self, bytes: &[u8]) {
        let mut bytes = bytes.iter().copied().peekable();
        while let Some(byte) = bytes.next() {
            match byte {
                0 => return,
                0xc2 if let Some(control) = bytes.next_if(|next| (0x80..0xa0).contains(next)) => {
                    self.display(format_args!("\\u{control:04x}"))
                }
                b'\\' | b'\'' | b'"' | b'?' => self.prefix(&[b'\\', byte], 2),
                7..=13 => self.prefix(&[b'\\', b"abtnvfr"[usize::from(byte - 7)]], 2),
                0x1b => self.raw("\\e"),
                ..0x20 | 0x7f => self.display(format_args!("\\x{byte:02x}")),
                _ => self.prefix(&[byte], 1),
            }
        }
    }

    /// Appends a number as `%g` does: six significant digits, with no zeros at the end.
    pub fn general(&mut self, value: f64) {
        if value.is_sign_negative() {
            self.raw("-");
        }
        let value = value.abs();
        if value == 0.0 || !value.is_finite() {
            return self.raw(if value == 0.0 {
                "0"
            } else if value.is_nan() {
                "nan"
            } else {
                "inf"
            });
        }
        let (digits, exponent) = six_digits_quickly(value).unwrap_or_else(|| six_digits(value));
        let is_plain = (-4..6).contains(&exponent);
        let decimals = if is_plain { 5 - exponent } else { 5 } as usize;
        let unit = POWERS[decimals] as u32;
        self.unsigned((digits / unit).into());
        if digits % unit > 0 {
            self.raw(".");
            self.zero_padded((digits % unit).into(), decimals);
            while self.bytes[self.length - 1] == b'0' {
                self.length -= 1;
            }
        }
        if !is_plain {
            self.raw(if exponent < 0 { "e-" } else { "e+" });
            self.zero_padded(exponent.unsigned_abs().into(), 2);
        }
    }
}

#[inline(always)]
fn plain_prefix(word: u64) -> usize {
    let equal = |byte: u8| {
        let difference = word ^ (ONES * u64::from(byte));
        difference.wrapping_sub(ONES) & !difference & HIGHS
    };
    (special::<true>(word) | equal(b'\'') | equal(b'?')).trailing_zeros() as usize / 8
}

/// The first six digits of `value`, correctly rounded, and the power of ten of the first.
fn six_digits(value: f64) -> (u32, i32) {
    let text = format!("{value:.5e}").replace('.', "");
    let (digits, exponent) = text.split_once('e').unwrap_or_default();
    (digits.parse().unwrap_or(0), exponent.parse().unwrap_or(0))
}

/// The same by one multiplication, unless its rounding error could change the last digit.
#[inline(always)]
fn six_digits_quickly(value: f64) -> Option<(u32, i32)> {
    let scale = |exponent: i32| {
        let power = POWERS.get((5 - exponent).unsigned_abs() as usize)?;
        Some(if exponent <= 5 { value * power } else { value / power })
    };
    // 1233 / 4096 is just under log10(2).
    let estimate = (((value.to_bits() >> 52) as i32 - 1023) * 1233) >> 12;
    let exponent = estimate + i32::from(scale(estimate)? >= 1e6);
    let scaled = scale(exponent)?;
    let (digits, is_near_half) =
        ((scaled + 0.5) as u32, (scaled - f64::from(scaled as u32) - 0.5).abs() < 1e-7);
    (scaled >= 1e5 && digits < 1_000_000 && !is_near_half).then_some((digits, exponent))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn written(write: impl FnOnce(&mut Text)) -> String {
        let mut text = Text::default();
        write(&mut text);
        text.into_string()
    }

    /// The right-hand sides are what glibc's `printf` gives.
    #[test]
    fn general_numbers_are_as_in_c() {
        for (value, text) in [
            (0.0, "0"),
            (-0.0, "-0"),
            (2222.0, "2222"),
            (0.1, "0.1"),
            (100000.0, "100000"),
            (999999.5, "1e+06"),
            (1234565.0, "1.23456e+06"),
            (1234575.0, "1.23458e+06"),
            (0.0001, "0.0001"),
            (0.00009999995, "0.0001"),
            (0.000012345, "1.2345e-05"),
            (-1.5e300, "-1.5e+300"),
            (5e-324, "4.94066e-324"),
            (f64::INFINITY, "inf"),
        ] {
            assert_eq!(written(|out| out.general(value)), text);
        }
    }

    #[test]
    fn strings_are_escaped_as_in_c() {
        let text = written(|out| {
            out.c_string_to_nul("a plain start: 'é'? \"\\\x1b\t\x01\x7f\0hidden".as_bytes())
        });
        assert_eq!(text, r#""a plain start: \'é\'\? \"\\\e\t\x01\x7f""#);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn quick_digits_are_the_exact_ones(digits in 1..100_000_000u32, power in -30..30, number: u64) {
            let value = f64::from(digits) * 10f64.powi(power);
            prop_assert!(six_digits_quickly(value).is_none_or(|quick| quick == six_digits(value)));
            let number = number >> (digits % 64);
            prop_assert_eq!(written(|out| out.upper_hex(number)), format!("{number:X}"));
        }
    }
}
