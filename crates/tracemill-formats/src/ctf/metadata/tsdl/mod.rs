//! TSDL, the metadata language of CTF 1.8.

mod attributes;
mod blocks;
mod declarations;
mod emit;
mod lexer;
mod roles;
mod types;

use std::collections::HashMap;

use tracemill_model::ByteOrder;

pub use self::blocks::parse;
pub use self::emit::emit;
use self::lexer::{Tokens, is_in_word};
use super::{Budget, Class, Meaning, Metadata};

/// Words that can name neither a type nor a field.
const KEYWORDS: [&str; 15] = [
    "align",
    "callsite",
    "clock",
    "enum",
    "env",
    "event",
    "floating_point",
    "integer",
    "stream",
    "string",
    "struct",
    "trace",
    "typealias",
    "typedef",
    "variant",
];
/// Words of C, which only an alias can give a meaning.
const TYPE_WORDS: [&str; 13] = [
    "const",
    "char",
    "double",
    "float",
    "int",
    "long",
    "short",
    "signed",
    "unsigned",
    "void",
    "_Bool",
    "_Complex",
    "_Imaginary",
];

struct Parser<'a> {
    tokens: Tokens<'a>,
    /// The trace's byte order.
    native: ByteOrder,
    /// The blocks that are open, outermost first.
    blocks: Vec<Block>,
    /// How many structures have begun.
    structures: usize,
    budget: Budget,
    metadata: Metadata,
}

/// What has been declared between a pair of braces.
#[derive(Default)]
struct Block {
    types: HashMap<String, Class>,
    /// The structure's identity, if the block is one.
    identity: Option<usize>,
    /// Its members so far, with the meaning of those that are numbers.
    members: HashMap<String, Option<Meaning>>,
}

/// Whether `name` can be written as the name of a field.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(is_in_word)
        && !KEYWORDS.contains(&name)
        && !TYPE_WORDS.contains(&name)
}

/// A field's name for people: TSDL allows an underscore in front, to make keywords safe.
pub fn unescaped(name: &str) -> &str {
    name.strip_prefix('_').unwrap_or(name)
}

/// `name` with an underscore for each character that TSDL does not allow in one.
pub fn spelled(name: &str) -> String {
    name.chars().map(|character| if is_in_word(character) { character } else { '_' }).collect()
}
