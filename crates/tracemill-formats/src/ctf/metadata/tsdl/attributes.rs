//! The `name = value;` entries of a block, and the values that each kind of name allows.

use tracemill_model::{ByteOrder, Radix};

use super::lexer::{Token, Tokens};
use crate::ctf::metadata::{Class, MetadataError, Position, parse_uuid};

pub enum Value {
    Number(i128),
    Text(String),
    /// A bare word, or several with dots between them.
    Words(String),
    Type(Class),
}

/// Entries that nobody asks for are ignored, as the specification allows.
pub struct Attributes {
    pub position: Position,
    pub entries: Vec<(String, Position, Value)>,
}

impl Value {
    pub fn parse(tokens: &mut Tokens<'_>) -> Result<Self, MetadataError> {
        match &tokens.next {
            Token::Text(text) => {
                let text = text.clone();
                tokens.advance().map(|_| Self::Text(text))
            }
            Token::Word(_) => Ok(Self::Words(tokens.path()?.join("."))),
            Token::Number(_) | Token::Mark("+" | "-") => tokens.integer().map(Self::Number),
            _ => Err(tokens.unexpected("a value")),
        }
    }
}

pub fn byte_order(word: &str) -> Option<ByteOrder> {
    match word {
        "le" => Some(ByteOrder::Little),
        "be" | "network" => Some(ByteOrder::Big),
        _ => None,
    }
}

pub fn alignment(bits: i128) -> Option<u64> {
    u32::try_from(bits).ok().filter(|bits| bits.is_power_of_two()).map(u64::from)
}

impl Attributes {
    /// The entry `name` as `convert` takes it. `wanted` says what that would take.
    pub fn get<T>(
        &mut self,
        name: &str,
        wanted: &str,
        convert: impl FnOnce(Value) -> Option<T>,
    ) -> Result<Option<T>, MetadataError> {
        let mut found = self.entries.extract_if(.., |(key, ..)| key == name);
        let Some((_, position, value)) = found.next() else { return Ok(None) };
        if let Some((_, again, _)) = found.next() {
            return Err(again.error(format_args!("`{name}` is set twice")));
        }
        convert(value)
            .map(Some)
            .ok_or_else(|| position.error(format_args!("`{name}` must be {wanted}")))
    }

    pub fn required<T>(&self, name: &str, value: Option<T>) -> Result<T, MetadataError> {
        value.ok_or_else(|| self.position.error(format_args!("this block needs `{name}`")))
    }

    pub fn number<T>(
        &mut self,
        name: &str,
        wanted: &str,
        convert: impl FnOnce(i128) -> Option<T>,
    ) -> Result<Option<T>, MetadataError> {
        self.get(name, wanted, |value| match value {
            Value::Number(number) => convert(number),
            _ => None,
        })
    }

    pub fn unsigned(&mut self, name: &str) -> Result<Option<u64>, MetadataError> {
        self.number(name, "a number that is not negative", |number| number.try_into().ok())
    }

    pub fn positive(&mut self, name: &str) -> Result<Option<u64>, MetadataError> {
        self.number(name, "a number above zero", |number| number.try_into().ok().filter(|&n| n > 0))
    }

    pub fn alignment(&mut self) -> Result<Option<u64>, MetadataError> {
        self.number("align", "a power of two", alignment)
    }

    /// A value that is a bare word or a number, by its spelling.
    pub fn word<T>(
        &mut self,
        name: &str,
        wanted: &str,
        convert: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, MetadataError> {
        self.get(name, &format!("{wanted}, with no quotes"), |value| match value {
            Value::Words(word) => convert(&word),
            Value::Number(number) => convert(&number.to_string()),
            _ => None,
        })
    }

    pub fn truth(&mut self, name: &str) -> Result<bool, MetadataError> {
        let truth = self.word(name, "true or false", |word| match word {
            "true" | "TRUE" | "1" => Some(true),
            "false" | "FALSE" | "0" => Some(false),
            _ => None,
        });
        Ok(truth?.unwrap_or(false))
    }

    pub fn byte_order(&mut self, native: ByteOrder) -> Result<ByteOrder, MetadataError> {
        let convert = |word: &str| if word == "native" { Some(native) } else { byte_order(word) };
        Ok(self.word("byte_order", "le, be, network or native", convert)?.unwrap_or(native))
    }

    pub fn radix(&mut self) -> Result<Radix, MetadataError> {
        let radix = self.word("base", "2, 8, 10 or 16, or a name for one", |word| match word {
            "decimal" | "dec" | "d" | "i" | "u" | "10" => Some(Radix::Decimal),
            "hexadecimal" | "hex" | "x" | "X" | "p" | "16" => Some(Radix::Hexadecimal),
            "octal" | "oct" | "o" | "8" => Some(Radix::Octal),
            "binary" | "bin" | "b" | "2" => Some(Radix::Binary),
            _ => None,
        });
        Ok(radix?.unwrap_or_default())
    }

    /// Whether there is an encoding.
    pub fn is_encoded(&mut self) -> Result<bool, MetadataError> {
        let convert = |word: &str| match word.to_ascii_lowercase().as_str() {
            "none" => Some(false),
            "utf8" | "ascii" => Some(true),
            _ => None,
        };
        Ok(self.word("encoding", "none, UTF8 or ASCII", convert)?.unwrap_or(false))
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>, MetadataError> {
        self.get(name, "a string", |value| match value {
            Value::Text(text) | Value::Words(text) => Some(text),
            _ => None,
        })
    }

    pub fn uuid(&mut self) -> Result<Option<[u8; 16]>, MetadataError> {
        self.get("uuid", "a UUID in quotes", |value| match value {
            Value::Text(text) => parse_uuid(&text),
            _ => None,
        })
    }

    pub fn scope(&mut self, name: &str) -> Result<Option<Class>, MetadataError> {
        self.get(name, "a structure", |value| match value {
            Value::Type(class @ Class::Struct(_)) => Some(class),
            _ => None,
        })
    }
}
