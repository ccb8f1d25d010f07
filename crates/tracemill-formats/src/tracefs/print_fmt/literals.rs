//! C's tokens. Each parser also consumes the space after its token.

use winnow::Parser;
use winnow::ascii::multispace0;
use winnow::combinator::{alt, delimited, preceded, repeat, terminated};
use winnow::error::EmptyError;
use winnow::stream::AsChar;
use winnow::token::{any, none_of, take_while};

use crate::tracefs::c_type::CType;

/// A format that does not parse is shown as names and values, so no one reads why.
pub type Parsed<T> = Result<T, EmptyError>;

/// An integer as it is written, which with the size of a `long` decides its type.
#[derive(Clone, Copy, Debug)]
pub struct Integer {
    pub value: u64,
    decimal: bool,
    unsigned: bool,
    longs: usize,
}

impl Integer {
    /// The first of the types that C allows for this spelling that holds the value.
    pub fn c_type(self, long_size: u8) -> CType {
        let sizes = [4, long_size, 8].into_iter().skip(self.longs);
        let types = sizes.flat_map(|size| [CType::new(size, true), CType::new(size, false)]);
        types
            .filter(|to| if to.signed { !self.unsigned } else { self.unsigned || !self.decimal })
            .find(|to| self.value <= u64::MAX >> (64 - 8 * to.size + u8::from(to.signed)))
            .unwrap_or(CType::new(8, false))
    }
}

/// The punctuation `text`.
pub fn mark<'a>(text: &'static str) -> impl Parser<&'a str, &'a str, EmptyError> {
    terminated(text, multispace0)
}

/// A name, a keyword or a number.
pub fn word<'a>(input: &mut &'a str) -> Parsed<&'a str> {
    terminated(take_while(1.., (AsChar::is_alphanum, '_')), multispace0).parse_next(input)
}

pub fn identifier<'a>(input: &mut &'a str) -> Parsed<&'a str> {
    word.verify(|word: &str| !word.starts_with(AsChar::is_dec_digit)).parse_next(input)
}

pub fn integer(input: &mut &str) -> Parsed<Integer> {
    let word = word(input)?;
    let number = word.trim_end_matches(['u', 'U', 'l', 'L']);
    let suffix = &word[number.len()..];
    let (digits, radix) = match number.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&number[2..], 16),
        [b'0', b'b' | b'B', ..] => (&number[2..], 2),
        [b'0', ..] => (number, 8),
        _ => (number, 10),
    };
    Ok(Integer {
        value: u64::from_str_radix(digits, radix).map_err(|_| EmptyError)?,
        decimal: radix == 10,
        unsigned: suffix.contains(['u', 'U']),
        longs: suffix.matches(['l', 'L']).count(),
    })
}

pub fn character(input: &mut &str) -> Parsed<Integer> {
    let plain = none_of(['\'', '\\']).verify_map(|plain: char| u8::try_from(plain).ok());
    let byte = delimited('\'', alt((escape, plain)), mark("'")).parse_next(input)?;
    Ok(Integer { value: byte.into(), decimal: true, unsigned: false, longs: 0 })
}

/// One string, or several side by side, up to the first NUL.
pub fn string(input: &mut &str) -> Parsed<Vec<u8>> {
    let mut bytes = Vec::new();
    let quoted = |input: &mut &str| {
        '"'.parse_next(input)?;
        loop {
            let plain: &str = take_while(0.., |c| c != '"' && c != '\\').parse_next(input)?;
            bytes.extend_from_slice(plain.as_bytes());
            if !input.starts_with('\\') {
                return mark("\"").void().parse_next(input);
            }
            bytes.push(escape(input)?);
        }
    };
    repeat::<_, _, (), _, _>(1.., quoted).parse_next(input)?;
    bytes.truncate(memchr::memchr(0, &bytes).unwrap_or(bytes.len()));
    Ok(bytes)
}

fn escape(input: &mut &str) -> Parsed<u8> {
    let in_radix = |radix| move |digits: &str| u8::from_str_radix(digits, radix).ok();
    let octal = take_while(1..=3, AsChar::is_oct_digit).verify_map(in_radix(8));
    let hexadecimal = preceded('x', take_while(1.., AsChar::is_hex_digit)).verify_map(in_radix(16));
    let letter = any.verify_map(|letter: char| match letter {
        'a' => Some(0x07),
        'b' => Some(0x08),
        'e' => Some(0x1b),
        'f' => Some(0x0c),
        'n' => Some(b'\n'),
        'r' => Some(b'\r'),
        't' => Some(b'\t'),
        'v' => Some(0x0b),
        _ => letter.is_ascii_punctuation().then_some(letter as u8),
    });
    preceded('\\', alt((octal, hexadecimal, letter))).parse_next(input)
}
