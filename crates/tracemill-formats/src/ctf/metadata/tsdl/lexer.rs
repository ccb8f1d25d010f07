//! TSDL text as tokens, and a cursor over them.

use std::fmt;

use winnow::combinator::{alt, opt, preceded, repeat};
use winnow::prelude::*;
use winnow::token::{any, none_of, one_of, take_till, take_until, take_while};

use crate::ctf::metadata::{MetadataError, Position};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Word(&'a str),
    Number(u64),
    Text(String),
    Mark(&'a str),
    End,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Word(text) | Self::Mark(text) => write!(f, "`{text:.40}`"),
            Self::Number(number) => write!(f, "`{number}`"),
            Self::Text(_) => f.write_str("a string"),
            Self::End => f.write_str("the end of the file"),
        }
    }
}

/// Reads one token at a time, so a clone is a cheap way to look ahead.
#[derive(Clone)]
pub struct Tokens<'a> {
    length: usize,
    rest: &'a str,
    pub next: Token<'a>,
    pub position: Position,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Result<Self, MetadataError> {
        if let Some(offset) = text.find('\0') {
            return Err(Position(offset).error("a NUL byte is not text"));
        }
        let mut tokens =
            Self { length: text.len(), rest: text, next: Token::End, position: Position(0) };
        tokens.advance()?;
        Ok(tokens)
    }

    /// Takes the next token.
    pub fn advance(&mut self) -> Result<Token<'a>, MetadataError> {
        let _ = blanks(&mut self.rest);
        self.position = Position(self.length - self.rest.len());
        let (token, problem) = match self.rest.as_bytes() {
            [] => (Ok(Token::End), ""),
            [b'/', b'*', ..] => return Err(self.position.error("this comment never ends")),
            [b'0'..=b'9', ..] => (number(&mut self.rest), "this is not a number that fits 64 bits"),
            [b'"' | b'\'', ..] | [b'L', b'"' | b'\'', ..] => {
                (quoted(&mut self.rest), "this string never ends")
            }
            _ => (word_or_mark(&mut self.rest), "this character has no meaning in TSDL"),
        };
        let token = token.map_err(|_| self.position.error(problem))?;
        Ok(std::mem::replace(&mut self.next, token))
    }

    /// Whether the next token is the mark or the word `text`.
    pub fn is(&self, text: &str) -> bool {
        matches!(self.next, Token::Word(next) | Token::Mark(next) if next == text)
    }

    /// Takes the next token if it is the mark or the word `text`.
    pub fn take(&mut self, text: &str) -> Result<bool, MetadataError> {
        if self.is(text) { self.advance().map(|_| true) } else { Ok(false) }
    }

    pub fn expect(&mut self, text: &str) -> Result<(), MetadataError> {
        if self.take(text)? { Ok(()) } else { Err(self.unexpected(&format!("`{text}`"))) }
    }

    pub fn word(&mut self) -> Result<&'a str, MetadataError> {
        let Token::Word(word) = self.next else { return Err(self.unexpected("a name")) };
        self.advance().map(|_| word)
    }

    /// Words with dots between them.
    pub fn path(&mut self) -> Result<Vec<&'a str>, MetadataError> {
        let mut path = vec![self.word()?];
        while self.take(".")? || self.take("->")? {
            path.push(self.word()?);
        }
        Ok(path)
    }

    /// A number, which may have a sign.
    pub fn integer(&mut self) -> Result<i128, MetadataError> {
        let sign = if !self.take("+")? && self.take("-")? { -1 } else { 1 };
        let Token::Number(number) = self.next else { return Err(self.unexpected("a number")) };
        self.advance().map(|_| sign * i128::from(number))
    }

    /// The token after the next.
    pub fn second(&self) -> Result<Token<'a>, MetadataError> {
        let mut ahead = self.clone();
        ahead.advance().map(|_| ahead.next)
    }

    pub fn unexpected(&self, wanted: &str) -> MetadataError {
        self.position.error(format_args!("expected {wanted}, found {}", self.next))
    }
}

fn blanks(text: &mut &str) -> winnow::Result<()> {
    let spaces = take_while(1.., char::is_whitespace);
    let (line, block) = (("//", take_till(0.., '\n')), ("/*", take_until(0.., "*/"), "*/"));
    repeat(0.., alt((spaces.void(), line.void(), block.void()))).parse_next(text)
}

pub fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn word_or_mark<'a>(text: &mut &'a str) -> winnow::Result<Token<'a>> {
    let single = one_of(|mark| "{}[]()<>;,.=:*+-".contains(mark)).take();
    let mark = alt((":=", "...", "->", single)).map(Token::Mark);
    alt((take_while(1.., is_in_word).map(Token::Word), mark)).parse_next(text)
}

fn number<'a>(text: &mut &'a str) -> winnow::Result<Token<'a>> {
    let value = |word: &str| {
        let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
        match digits.as_bytes() {
            [b'0', b'x' | b'X', ..] => u64::from_str_radix(&digits[2..], 16),
            [b'0', ..] => u64::from_str_radix(digits, 8),
            _ => digits.parse(),
        }
    };
    take_while(1.., is_in_word).try_map(value).map(Token::Number).parse_next(text)
}

fn quoted<'a>(text: &mut &'a str) -> winnow::Result<Token<'a>> {
    let quote = preceded(opt('L'), any).parse_next(text)?;
    let piece = alt((preceded('\\', escape), none_of([quote, '\\']).map(utf8)));
    let pieces = repeat(0.., piece).fold(Vec::new, |mut all: Vec<u8>, (bytes, length)| {
        all.extend(&bytes[..length]);
        all
    });
    let (bytes, _) = (pieces, quote).parse_next(text)?;
    Ok(Token::Text(String::from_utf8_lossy(&bytes).into_owned()))
}

fn utf8(character: char) -> ([u8; 4], usize) {
    let mut bytes = [0; 4];
    let length = character.encode_utf8(&mut bytes).len();
    (bytes, length)
}

/// What follows a backslash, as in C.
fn escape(text: &mut &str) -> winnow::Result<([u8; 4], usize)> {
    let code = |lengths, radix| {
        take_while(lengths, move |digit: char| digit.is_digit(radix))
            .try_map(move |digits| u32::from_str_radix(digits, radix))
    };
    let byte = alt((code(1..=3, 8), preceded('x', code(1..=2, 16))));
    let wide = alt((preceded('u', code(4..=4, 16)), preceded('U', code(8..=8, 16))));
    let letter = any.map(|letter| {
        "abfnrtv".find(letter).map_or(letter, |index| b"\x07\x08\x0c\n\r\t\x0b"[index].into())
    });
    let character = alt((wide.verify_map(char::from_u32), letter));
    alt((byte.map(|byte| ([byte as u8; 4], 1)), character.map(utf8))).parse_next(text)
}
