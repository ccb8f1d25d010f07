//! A format string cut at its conversions, each joined to its arguments.

use std::slice;

use tracemill_model::{Literal, Symbols, Text, printable};

use super::lower::{Lowering, Reads};
use super::number::Number;
use super::pointer::Pointee;
use super::printf::{MAX_WIDTH, Notation, Specification, Style};
use super::span::Span;
use super::syntax::Expr;
use super::words::{Words, prefixed_hex};
use crate::tracefs::c_type::CType;

/// Far more than any real format has. Each may get a table.
const MAX_PIECES: usize = 256;

/// A conversion, and the text before it.
#[derive(Clone, Debug)]
pub struct Piece {
    pub lead: Literal,
    pub value: Shown,
    pub reads: Reads,
    style: Style,
    /// The arguments for `*`.
    width: Option<Number>,
    precision: Option<Number>,
}

#[derive(Clone, Debug)]
pub enum Shown {
    Integer(Number, Notation),
    Character(Number),
    Words(Words),
    Address(Number),
    Symbol { address: Number, with_offset: bool },
    Pointee(Span, Pointee),
}

/// The pieces of `format`, and the text after the last.
pub fn split(
    mut format: &[u8],
    arguments: &[Expr<'_>],
    lowering: &mut Lowering<'_>,
) -> Option<(Vec<Piece>, String)> {
    let mut arguments = arguments.iter();
    let (mut pieces, mut lead) = (Vec::new(), String::new());
    while let Some(at) = memchr::memchr(b'%', format) {
        lead += &printable(&format[..at]);
        format = &format[at + 1..];
        match Specification::parse(&mut format).ok()? {
            Specification { letter: b'%', .. } => lead.push('%'),
            _ if pieces.len() == MAX_PIECES => return None,
            specification => {
                let lead = Literal::new(&std::mem::take(&mut lead));
                pieces.push(Piece::new(lead, &specification, &mut arguments, lowering)?);
            }
        }
    }
    Some((pieces, lead + &printable(format)))
}

impl Piece {
    fn new(
        lead: Literal,
        specification: &Specification<'_>,
        arguments: &mut slice::Iter<'_, Expr<'_>>,
        lowering: &mut Lowering<'_>,
    ) -> Option<Self> {
        lowering.reads = Reads::Nothing;
        let mut amount = |is_argument| match is_argument {
            true => lowering.count(arguments.next()?).map(Some),
            false => Some(None),
        };
        let width = amount(specification.width_is_argument)?;
        let precision = amount(specification.precision_is_argument)?;
        let value = Shown::new(specification, arguments.next()?, lowering)?;
        let mut style = specification.style;
        let is_cut = precision.is_some() || style.precision.is_some();
        match &value {
            Shown::Words(words) if is_cut && !words.can_be_cut() => return None,
            Shown::Pointee(_, Pointee::Buffer { .. }) => style.width = style.width.max(1),
            _ => {}
        }
        Some(Self { lead, value, reads: lowering.reads, style, width, precision })
    }

    /// The style, unless it depends on the event.
    pub fn fixed_style(&self) -> Option<Style> {
        (self.width.is_none() && self.precision.is_none()).then_some(self.style)
    }

    fn style(&self, payload: &[u8]) -> Option<Style> {
        let mut style = self.style;
        if let Some(width) = &self.width {
            let width = width.evaluate(payload)?;
            style.left |= width < 0;
            style.width = width.unsigned_abs().min(MAX_WIDTH as u64) as usize;
        }
        if let Some(precision) = &self.precision {
            style.precision = usize::try_from(precision.evaluate(payload)?).ok();
        }
        Some(style)
    }

    /// Appends the string of a `%s`, with no padding.
    pub fn write_words(&self, payload: &[u8], out: &mut Text) -> Option<()> {
        let Shown::Words(words) = &self.value else { return None };
        words.write(payload, self.style(payload)?.precision.unwrap_or(usize::MAX), out)
    }

    /// Appends the text and the conversion.
    pub fn write(&self, payload: &[u8], symbols: &Symbols, out: &mut Text) -> Option<()> {
        out.literal(&self.lead);
        let (mut style, start) = (self.style(payload)?, out.position());
        match &self.value {
            Shown::Integer(number, notation) => {
                style.precision = style.precision.map(|digits| digits.min(MAX_WIDTH));
                style.integer(*notation, number.evaluate(payload)?, out);
            }
            Shown::Character(number) => out.text(&[number.evaluate(payload)? as u8]),
            Shown::Words(words) => {
                words.write(payload, style.precision.unwrap_or(usize::MAX), out)?
            }
            Shown::Address(address) => match address.evaluate(payload)? {
                0 => out.raw("(nil)"),
                address => prefixed_hex(address as u64, out),
            },
            Shown::Symbol { address, with_offset } => {
                symbol(address.evaluate(payload)? as u64, *with_offset, symbols, out);
            }
            Shown::Pointee(span, pointee) => {
                return pointee.write(span.read(payload)?, style.width, out);
            }
        }
        if style.width > 0 {
            style.pad(start, out);
        }
        Some(())
    }
}

impl Shown {
    fn new(
        specification: &Specification<'_>,
        argument: &Expr<'_>,
        lowering: &mut Lowering<'_>,
    ) -> Option<Self> {
        let notation = match (specification.letter, specification.extension) {
            (b'c', _) => return lowering.number(argument).map(Self::Character),
            (b's', _) => return lowering.words(argument).map(Self::Words),
            (b'p', b"" | b"K" | b"x") => return lowering.address(argument).map(Self::Address),
            (b'p', extension @ (b"s" | b"f" | b"S" | b"F" | b"SR" | b"B")) => {
                let address = lowering.number(argument)?.convert(lowering.unsigned_long());
                let with_offset = extension[0].is_ascii_uppercase();
                return Some(Self::Symbol { address, with_offset });
            }
            (b'p', extension) => {
                let pointee = Pointee::parse(extension, lowering.abi.order)?;
                return Some(Self::Pointee(lowering.span(argument)?, pointee));
            }
            (letter, _) => Notation::of(letter)?,
        };
        let size = specification.size(lowering.abi.long_size)?;
        let c_type = CType::new(size, notation == Notation::Signed);
        Some(Self::Integer(lowering.number(argument)?.convert(c_type), notation))
    }
}

pub fn symbol(address: u64, with_offset: bool, symbols: &Symbols, out: &mut Text) {
    let Some((name, offset)) = symbols.find(address) else { return prefixed_hex(address, out) };
    out.text(name.as_bytes());
    if with_offset {
        out.raw("+");
        prefixed_hex(offset, out);
    }
}
