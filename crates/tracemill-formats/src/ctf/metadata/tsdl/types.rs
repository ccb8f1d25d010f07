//! Type specifiers: numbers, strings, enumerations, structures and variants.

use tracemill_model::{Label, Radix};

use super::Parser;
use super::attributes::alignment;
use super::lexer::Token;
use crate::ctf::metadata::resolve::ranges_by_label;
use crate::ctf::metadata::{
    Class, Encoding, Meaning, Member, MetadataError, Number, Position, Reference, Start, Struct,
    Variant,
};

impl Parser<'_> {
    /// A type. `is_before_name` says that a field's name may follow it.
    pub(super) fn specifier(&mut self, is_before_name: bool) -> Result<Class, MetadataError> {
        let position = self.tokens.position;
        let parse = match self.tokens.next {
            Token::Word("integer") => Self::integer,
            Token::Word("floating_point") => Self::float,
            Token::Word("string") => Self::string,
            Token::Word("enum") => Self::enumeration,
            Token::Word("struct") => Self::structure,
            Token::Word("variant") => Self::variant,
            _ => {
                return self.type_name(is_before_name).and_then(|name| self.named(&name, position));
            }
        };
        self.tokens.advance()?;
        parse(self, position)
    }

    fn integer(&mut self, _: Position) -> Result<Class, MetadataError> {
        let mut block = self.attributes()?;
        let bits = block.positive("size")?;
        let bits = block.required("size", bits)?;
        let clock = |path: &str| Some(path.strip_prefix("clock.")?.strip_suffix(".value")?.into());
        Ok(Class::Number(Number {
            alignment: block.alignment()?.unwrap_or(if bits % 8 == 0 { 8 } else { 1 }),
            signed: block.truth("signed")?,
            radix: block.radix()?,
            meaning: if block.is_encoded()? { Meaning::Character } else { Meaning::Integer },
            clock: block.word("map", "clock.NAME.value", clock)?,
            ..Number::new(Some(bits), block.byte_order(self.native)?)
        }))
    }

    fn float(&mut self, _: Position) -> Result<Class, MetadataError> {
        let mut block = self.attributes()?;
        let (exponent, mantissa) = (block.positive("exp_dig")?, block.positive("mant_dig")?);
        let digits = (block.required("exp_dig", exponent)?, block.required("mant_dig", mantissa)?);
        let bits = digits.0.saturating_add(digits.1);
        // Any other shape is shown as its bits.
        let is_known = matches!(digits, (5, 11) | (8, 24) | (11, 53));
        Ok(Class::Number(Number {
            alignment: block.alignment()?.unwrap_or(if bits % 8 == 0 { 8 } else { 1 }),
            radix: Radix::Hexadecimal,
            meaning: if is_known { Meaning::Float } else { Meaning::Integer },
            ..Number::new(Some(bits), block.byte_order(self.native)?)
        }))
    }

    fn string(&mut self, _: Position) -> Result<Class, MetadataError> {
        if self.tokens.is("{") {
            self.attributes()?.is_encoded()?;
        }
        Ok(Class::Bytes { encoding: Some(Encoding::UTF8), length: None, role: None })
    }

    /// The name after `struct`, `variant` or `enum`, with that word in front.
    fn tag(&mut self, kind: &str) -> Result<Option<String>, MetadataError> {
        let Token::Word(_) = self.tokens.next else { return Ok(None) };
        Ok(Some(format!("{kind} {}", self.identifier()?)))
    }

    /// The type that `body` parses, under `name` if it has one; or with no body, the named one.
    fn declared(
        &mut self,
        name: Option<String>,
        position: Position,
        body: impl FnOnce(&mut Self) -> Result<Class, MetadataError>,
    ) -> Result<Class, MetadataError> {
        match name {
            Some(name) if !self.tokens.is("{") && !self.tokens.is(":") => {
                self.named(&name, position)
            }
            Some(name) => {
                let class = body(self)?;
                let copy = self.copy(&class, position)?;
                self.define(name, copy, position).map(|()| class)
            }
            None => body(self),
        }
    }

    fn members(&mut self, identity: Option<usize>) -> Result<Vec<Member>, MetadataError> {
        let mut members = Vec::new();
        self.braces(identity, |parser| parser.declaration().map(|more| members.extend(more)))?;
        Ok(members)
    }

    fn structure(&mut self, position: Position) -> Result<Class, MetadataError> {
        let name = self.tag("struct")?;
        self.declared(name, position, |parser| {
            parser.structures += 1;
            let identity = parser.structures;
            let mut class =
                Struct { members: parser.members(Some(identity))?, alignment: 1, identity };
            if parser.tokens.take("align")? {
                parser.tokens.expect("(")?;
                let (position, bits) = (parser.tokens.position, parser.tokens.integer()?);
                class.alignment = alignment(bits)
                    .ok_or_else(|| position.error("`align` must be a power of two"))?;
                parser.tokens.expect(")")?;
            }
            Ok(Class::Struct(class))
        })
    }

    fn variant(&mut self, position: Position) -> Result<Class, MetadataError> {
        let name = self.tag("variant")?;
        let mut selector = None;
        if self.tokens.take("<")? {
            selector = Some(self.reference()?);
            self.tokens.expect(">")?;
        }
        let mut class = self.declared(name, position, |parser| {
            let unset = Reference { start: Start::Nearest, path: Vec::new(), position };
            let (selector, options) = (selector.clone().unwrap_or(unset), parser.members(None)?);
            Ok(Class::Variant(Variant { selector, options, ranges: None, is_optional: false }))
        })?;
        if let (Class::Variant(variant), Some(selector)) = (&mut class, selector) {
            // A type that nothing uses is never resolved, so what is known already is checked here.
            if let (Start::Struct(_), [name]) = (selector.start, &selector.path[..]) {
                let meaning = self.holder(name).and_then(|block| block.members[name].as_ref());
                ranges_by_label(&variant.options, meaning.unwrap_or(&Meaning::Integer)).map_err(
                    |problem| selector.position.error(format_args!("`{name}` {problem}")),
                )?;
            }
            variant.selector = selector;
        }
        Ok(class)
    }

    fn enumeration(&mut self, position: Position) -> Result<Class, MetadataError> {
        let name = self.tag("enum")?;
        self.declared(name, position, |parser| {
            let container = match parser.tokens.take(":")? {
                true if parser.tokens.is("enum") => None,
                true => Some(parser.specifier(false)?),
                false => Some(parser.named("int", position)?),
            };
            let Some(Class::Number(
                number @ Number { meaning: Meaning::Integer | Meaning::Character, .. },
            )) = container
            else {
                return Err(position.error("an enumeration must be stored in an integer"));
            };
            let meaning = Meaning::Enum(parser.labels(&number)?.into());
            Ok(Class::Number(Number { meaning, ..number }))
        })
    }

    fn labels(&mut self, container: &Number) -> Result<Vec<Label>, MetadataError> {
        let (tokens, mut labels, mut next) = (&mut self.tokens, Vec::new(), 0);
        tokens.expect("{")?;
        loop {
            let position = tokens.position;
            let name = match &tokens.next {
                Token::Word(word) => word.to_string(),
                Token::Text(text) => text.clone(),
                _ => return Err(tokens.unexpected("a label")),
            };
            tokens.advance()?;
            let low = if tokens.take("=")? { tokens.integer()? } else { next };
            let high = if tokens.take("...")? { tokens.integer()? } else { low };
            if low > high || !container.range().contains(&low) || !container.range().contains(&high)
            {
                return Err(position.error(format_args!(
                    "the values of `{name}` do not fit the enumeration's integer"
                )));
            }
            self.budget.spend(1).map_err(|over| position.error(over))?;
            labels.push(Label { name, values: low..=high });
            next = high + 1;
            if !tokens.take(",")? || tokens.is("}") {
                return tokens.expect("}").map(|()| labels);
            }
        }
    }
}
