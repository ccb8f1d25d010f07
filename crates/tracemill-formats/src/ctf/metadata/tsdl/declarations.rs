//! Declarations of types and fields, and the names that they bind.

use tracemill_model::Setting;

use super::attributes::{Attributes, Value};
use super::blocks::once;
use super::lexer::Token;
use super::{Block, KEYWORDS, Parser, TYPE_WORDS, is_identifier};
use crate::ctf::metadata::{
    Budget, Class, Encoding, Length, Meaning, Member, MetadataError, Position, Reference, SCOPES,
    Start,
};

/// An `env` has a few for each cgroup of the machine.
const MAX_ENTRIES: usize = 200_000;

impl Parser<'_> {
    /// Runs `parse` on each entry between a pair of braces.
    pub(super) fn braces(
        &mut self,
        identity: Option<usize>,
        mut parse: impl FnMut(&mut Self) -> Result<(), MetadataError>,
    ) -> Result<(), MetadataError> {
        Budget::check_depth(self.blocks.len())
            .map_err(|problem| self.tokens.position.error(problem))?;
        self.tokens.expect("{")?;
        self.blocks.push(Block { identity, ..Block::default() });
        while !self.tokens.take("}")? {
            let position = self.tokens.position;
            self.budget
                .spend(usize::from(identity.is_some()))
                .map_err(|problem| position.error(problem))?;
            parse(self)?;
        }
        self.blocks.pop();
        Ok(())
    }

    pub(super) fn attributes(&mut self) -> Result<Attributes, MetadataError> {
        let mut attributes = Attributes { position: self.tokens.position, entries: Vec::new() };
        self.braces(None, |parser| {
            if ["typealias", "typedef", "struct", "variant", "enum"]
                .iter()
                .any(|word| parser.tokens.is(word))
            {
                return parser.declaration().map(drop);
            }
            let (position, name) = (parser.tokens.position, parser.tokens.path()?.join("."));
            let value = match parser.tokens.take(":=")? {
                true => Value::Type(parser.specifier(false)?),
                false => {
                    parser.tokens.expect("=").and_then(|()| Value::parse(&mut parser.tokens))?
                }
            };
            if attributes.entries.len() == MAX_ENTRIES {
                let problem = format!("a block has more than the limit of {MAX_ENTRIES} entries");
                return Err(position.error(problem));
            }
            attributes.entries.push((name, position, value));
            parser.tokens.expect(";")
        })?;
        Ok(attributes)
    }

    /// One declaration, with the fields that it declares.
    pub(super) fn declaration(&mut self) -> Result<Vec<Member>, MetadataError> {
        if self.tokens.take("typealias")? {
            let class = self.specifier(false)?;
            let class = self.dimensions(class)?;
            self.tokens.expect(":=")?;
            let (position, name) = (self.tokens.position, self.type_name(false)?);
            self.define(name, class, position)?;
            return self.tokens.expect(";").map(|()| Vec::new());
        }
        let is_typedef = self.tokens.take("typedef")?;
        let (class, mut members) = (self.specifier(true)?, Vec::new());
        // The grammar lets types follow each other in one declaration, so the `;` may be left out.
        let is_followed = matches!(self.tokens.next, Token::Word(word) if KEYWORDS.contains(&word));
        if self.blocks.len() == 1 && !is_typedef && is_followed {
            return Ok(members);
        }
        let mut has_more = is_typedef || !self.tokens.is(";");
        while has_more {
            let (position, name) = (self.tokens.position, self.identifier()?);
            let class = self.copy(&class, position)?;
            let class = self.dimensions(class)?;
            if is_typedef {
                self.define(name, class, position)?;
            } else if matches!(&class, Class::Variant(variant) if variant.selector.path.is_empty())
            {
                return Err(position.error("this variant needs a tag, as in `variant <tag>`"));
            } else {
                let meaning = if let Class::Number(number) = &class {
                    Some(number.meaning.clone())
                } else {
                    None
                };
                let replaced = self.innermost().members.insert(name.clone(), meaning);
                once(replaced, position, &format!("a field called `{name}`"))?;
                members.push(Member::new(name, class));
            }
            has_more = self.tokens.take(",")?;
        }
        self.tokens.expect(";").map(|()| members)
    }

    pub(super) fn identifier(&mut self) -> Result<String, MetadataError> {
        let (position, word) = (self.tokens.position, self.tokens.word()?);
        match is_identifier(word) {
            true => Ok(word.into()),
            false => {
                Err(position.error(format_args!("`{word}` is a keyword, so it cannot be a name")))
            }
        }
    }

    /// A name such as `unsigned long` or `char *`. A field's name may be the last of the words.
    pub(super) fn type_name(&mut self, is_before_name: bool) -> Result<String, MetadataError> {
        let mut words = Vec::new();
        while let Token::Word(word) | Token::Mark(word @ "*") = self.tokens.next
            && !KEYWORDS.contains(&word)
        {
            let is_last =
                || Ok(!matches!(self.tokens.second()?, Token::Word(_) | Token::Mark("*")));
            let is_type = words.is_empty() || word == "*" || TYPE_WORDS.contains(&word);
            if is_before_name && !is_type && is_last()? {
                break;
            }
            words.push(word);
            self.tokens.advance()?;
        }
        if words.is_empty() {
            Err(self.tokens.unexpected("a type's name"))
        } else {
            Ok(words.join(" "))
        }
    }

    fn innermost(&mut self) -> &mut Block {
        self.blocks.last_mut().expect("the top level is never closed")
    }

    pub(super) fn define(
        &mut self,
        name: String,
        class: Class,
        position: Position,
    ) -> Result<(), MetadataError> {
        let what = format!("a type called `{name}`");
        once(self.innermost().types.insert(name, class), position, &what)
    }

    pub(super) fn named(&mut self, name: &str, position: Position) -> Result<Class, MetadataError> {
        let found = self.blocks.iter().rev().find_map(|block| block.types.get(name));
        let found =
            found.ok_or_else(|| position.error(format_args!("no type is called `{name}`")))?;
        self.budget.copy(found, self.blocks.len()).map_err(|problem| position.error(problem))
    }

    pub(super) fn copy(
        &mut self,
        class: &Class,
        position: Position,
    ) -> Result<Class, MetadataError> {
        self.budget.copy(class, self.blocks.len()).map_err(|problem| position.error(problem))
    }

    /// `element` inside an array for each pair of brackets that follows.
    fn dimensions(&mut self, element: Class) -> Result<Class, MetadataError> {
        let mut lengths = Vec::new();
        while self.tokens.take("[")? {
            Budget::check_depth(lengths.len())
                .map_err(|problem| self.tokens.position.error(problem))?;
            lengths.push(self.length()?);
            self.tokens.expect("]")?;
        }
        Ok(lengths.into_iter().rev().fold(element, |element, length| match element {
            Class::Number(number)
                if matches!(number.meaning, Meaning::Character)
                    && number.bits == Some(8)
                    && number.alignment == 8 =>
            {
                Class::Bytes { encoding: Some(Encoding::UTF8), length: Some(length), role: None }
            }
            element => Class::Array { element: Box::new(element), length, alignment: 1 },
        }))
    }

    fn length(&mut self) -> Result<Length, MetadataError> {
        let position = self.tokens.position;
        let number = match self.tokens.next {
            Token::Word("env") => {
                let key = self.tokens.path()?[1..].join(".");
                match self.metadata.environment.iter().find(|(name, _)| *name == key) {
                    Some((_, Setting::Number(number))) => *number,
                    _ => {
                        return Err(
                            position.error(format_args!("`env` has no number called `{key}`"))
                        );
                    }
                }
            }
            Token::Word(_) => return self.reference().map(Length::Of),
            _ => self.tokens.integer()?,
        };
        number
            .try_into()
            .map(Length::Fixed)
            .map_err(|_| position.error("a length cannot be negative"))
    }

    /// A name is bound here if an enclosing structure has it, and otherwise where it is used.
    pub(super) fn reference(&mut self) -> Result<Reference, MetadataError> {
        let (position, path) = (self.tokens.position, self.tokens.path()?);
        let root = SCOPES.iter().find_map(|&(scope, name, _)| {
            let root: Vec<_> = name.split('.').collect();
            Some((Start::Root(scope), path.strip_prefix(&root[..])?))
        });
        let (start, names) = match root {
            Some(root) => root,
            None if self.blocks.len() == 1 || !is_identifier(path[0]) => {
                return Err(position.error(format_args!("no field is called `{}`", path[0])));
            }
            None => {
                let holder = self.holder(path[0]).and_then(|block| block.identity);
                (holder.map_or(Start::Nearest, Start::Struct), &path[..])
            }
        };
        Ok(Reference { start, path: names.iter().map(|&name| name.into()).collect(), position })
    }

    /// The innermost structure that has a member `name` so far.
    pub(super) fn holder(&self, name: &str) -> Option<&Block> {
        let mut blocks = self.blocks.iter().rev();
        blocks.find(|block| block.identity.is_some() && block.members.contains_key(name))
    }
}
