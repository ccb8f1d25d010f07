//! printf's conversion specifications, and integers written by them as the C library does.

use tracemill_model::Text;
use winnow::Parser;
use winnow::ascii::{alphanumeric0, digit1};
use winnow::combinator::{alt, cond, opt, preceded};
use winnow::token::{any, take_while};

use super::literals::Parsed;

/// The largest width or precision that is honoured.
pub const MAX_WIDTH: usize = 1024;

/// How a value is laid out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Style {
    pub left: bool,
    pub zeros: bool,
    pub alternate: bool,
    /// What stands before a signed number that is not negative.
    pub plus: &'static str,
    pub width: usize,
    pub precision: Option<usize>,
}

/// What follows a `%`.
#[derive(Clone, Copy, Debug)]
pub struct Specification<'a> {
    pub style: Style,
    pub width_is_argument: bool,
    pub precision_is_argument: bool,
    length: &'a [u8],
    pub letter: u8,
    /// The kernel's letters after `%p`.
    pub extension: &'a [u8],
}

impl<'a> Specification<'a> {
    pub fn parse(input: &mut &'a [u8]) -> Parsed<Self> {
        let flags: &[u8] = take_while(0.., b"-+ #0").parse_next(input)?;
        let width = opt(amount).parse_next(input)?.unwrap_or(Some(0));
        let precision = opt(preceded(b'.', opt(amount))).parse_next(input)?;
        let precision = precision.map(|amount| amount.unwrap_or(Some(0)));
        let (length, letter) = (take_while(0..=2, b"hlLqjzZt"), any).parse_next(input)?;
        let extension = cond(letter == b'p', alphanumeric0).parse_next(input)?;
        let has = |flag| flags.contains(&flag);
        Ok(Self {
            style: Style {
                left: has(b'-'),
                zeros: has(b'0'),
                alternate: has(b'#'),
                plus: ["+", " "].into_iter().find(|sign| has(sign.as_bytes()[0])).unwrap_or(""),
                width: width.unwrap_or(0),
                precision: precision.flatten(),
            },
            width_is_argument: width.is_none(),
            precision_is_argument: precision == Some(None),
            length,
            letter,
            extension: extension.unwrap_or_default(),
        })
    }

    /// The size of the integer that it converts.
    pub fn size(&self, long_size: u8) -> Option<u8> {
        match self.length {
            b"hh" => Some(1),
            b"h" => Some(2),
            b"" => Some(4),
            b"l" | b"z" | b"Z" | b"t" => Some(long_size),
            b"ll" | b"L" | b"q" | b"j" => Some(8),
            _ => None,
        }
    }
}

/// A width or a precision; `None` for `*`.
fn amount(input: &mut &[u8]) -> Parsed<Option<usize>> {
    let digits = digit1.parse_to().verify(|&amount: &usize| amount <= MAX_WIDTH);
    alt((b'*'.value(None), digits.map(Some))).parse_next(input)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    Signed,
    Unsigned,
    Octal,
    Hex,
    UpperHex,
}

impl Notation {
    /// That of a conversion's letter, if it converts an integer.
    pub fn of(letter: u8) -> Option<Self> {
        Some(match letter {
            b'd' | b'i' => Self::Signed,
            b'u' => Self::Unsigned,
            b'o' => Self::Octal,
            b'x' => Self::Hex,
            b'X' => Self::UpperHex,
            _ => return None,
        })
    }
}

impl Style {
    /// Widens what was written from `start` on.
    #[inline]
    pub fn pad(&self, start: usize, out: &mut Text) {
        if self.left {
            out.spaces(self.width.saturating_sub(out.position() - start));
        } else {
            out.align_right(start, self.width, b' ');
        }
    }

    pub fn integer(&self, notation: Notation, value: i64, out: &mut Text) {
        let start = out.position();
        let is_negative = notation == Notation::Signed && value < 0;
        let magnitude = if is_negative { value.unsigned_abs() } else { value as u64 };
        out.raw(match notation {
            _ if is_negative => "-",
            Notation::Signed => self.plus,
            Notation::Hex if self.alternate && value != 0 => "0x",
            Notation::UpperHex if self.alternate && value != 0 => "0X",
            _ => "",
        });
        let digits = out.position();
        if notation == Notation::Octal && self.alternate {
            out.raw("0");
        }
        match notation {
            _ if value == 0 => {}
            Notation::Signed | Notation::Unsigned => out.unsigned(magnitude),
            Notation::Octal => out.display(format_args!("{magnitude:o}")),
            Notation::Hex => out.hex(magnitude),
            Notation::UpperHex => out.display(format_args!("{magnitude:X}")),
        }
        let fewest = match self.precision {
            None if self.zeros && !self.left => self.width.saturating_sub(digits - start).max(1),
            precision => precision.unwrap_or(1),
        };
        out.align_right(digits, fewest, b'0');
        self.pad(start, out);
    }
}
