//! What runs for each event: a flat list of steps, with short cuts for the common conversions.

use std::ops::Range;

use tracemill_model::{Event, Kind, Literal, Symbols, Template, Text};

use super::lower::Reads;
use super::piece::{Piece, Shown};
use super::printf::{Notation, Style};
use super::span::{Slot, Span};
use super::table::Table;
use super::words::Words;
use crate::tracefs::format::Format;

/// An event whose text grows beyond this is shown as names and values.
const MAX_OUTPUT_BYTES: usize = 1 << 18;

#[derive(Debug)]
pub struct Program {
    steps: Box<[Step]>,
    end: Option<Literal>,
    pieces: Box<[Piece]>,
    /// The integer fields by name.
    slots: Box<[(String, Slot)]>,
}

/// A conversion and the text before it.
#[derive(Debug)]
#[repr(u8)]
enum Step {
    /// `%d` of a 32-bit field, which is most of what the scheduler records.
    Int32(Slot, Literal),
    Signed(Slot, Literal),
    Unsigned(Slot, Literal),
    /// `%lx` or `%08lx` of a field.
    Hex(Slot, usize, Literal),
    /// `%s` of a field.
    Characters(Span, Literal),
    /// Pieces that depend on one field alone, and their text for its common values.
    Tabled(Slot, Table, Range<usize>),
    Pieces(Range<usize>),
}

/// The field whose value `piece` puts into words, if it depends on no other.
fn named_slot(piece: &Piece) -> Option<Slot> {
    match (&piece.value, piece.reads) {
        (Shown::Words(_), Reads::Only(slot)) => Some(slot),
        _ => None,
    }
}

impl Step {
    /// A faster way to write `pieces`, which are at `range` of the program's.
    fn short_cut(pieces: &[Piece], range: Range<usize>, slots: &[(String, Slot)]) -> Option<Self> {
        let piece = pieces.first()?;
        if let Some(slot) = named_slot(piece) {
            return Some(Self::Tabled(slot, Table::of_names(slot, pieces), range));
        }
        let (style, lead) = (piece.fixed_style()?, piece.lead.clone());
        let is_plain = style == Style::default();
        let (slot, notation) = match &piece.value {
            &Shown::Words(Words::Field(span)) if is_plain => {
                return Some(Self::Characters(span, lead));
            }
            Shown::Integer(number, notation) => (number.as_field()?, notation),
            _ => return None,
        };
        let is_small = slots.iter().any(|(name, named)| {
            named.offset == slot.offset && (name.ends_with("prio") || name.ends_with("cpu"))
        });
        let is_zero_padded = style == Style { zeros: true, width: style.width, ..Style::default() };
        let is_int32 = slot.int.size == 4 && slot.int.signed;
        Some(match notation {
            _ if is_small => Self::Tabled(slot, Table::of_small_numbers(slot, pieces), range),
            Notation::Signed if is_plain && is_int32 => Self::Int32(slot, lead),
            Notation::Signed if is_plain => Self::Signed(slot, lead),
            Notation::Unsigned if is_plain => Self::Unsigned(slot, lead),
            Notation::Hex if is_plain || is_zero_padded => Self::Hex(slot, style.width, lead),
            _ => return None,
        })
    }
}

impl Program {
    pub fn new(pieces: Vec<Piece>, end: &str, format: &Format) -> Self {
        let slots = format.fields.iter().filter_map(|field| {
            let Kind::Int(int) = field.kind else { return None };
            Some((field.name.clone(), Slot { offset: field.offset.try_into().ok()?, int }))
        });
        let slots: Box<[_]> = slots.collect();
        let name_one_field = |first: &Piece, next: &Piece| {
            named_slot(first).is_some() && named_slot(first) == named_slot(next)
        };
        let mut range = 0..0;
        let steps = pieces.chunk_by(name_one_field).map(|run| {
            range = range.end..range.end + run.len();
            Step::short_cut(run, range.clone(), &slots).unwrap_or(Step::Pieces(range.clone()))
        });
        let (steps, end) = (steps.collect(), (!end.is_empty()).then(|| Literal::new(end)));
        Self { steps, end, pieces: pieces.into(), slots }
    }
}

impl Template for Program {
    fn write(&self, event: &Event<'_>, symbols: &Symbols, out: &mut Text) -> Option<()> {
        let (payload, limit) = (event.payload(), out.position() + MAX_OUTPUT_BYTES);
        let in_full = |range: &Range<usize>, out: &mut Text| {
            self.pieces[range.clone()].iter().try_for_each(|piece| {
                piece.write(payload, symbols, out).filter(|()| out.position() <= limit)
            })
        };
        for step in &self.steps {
            match step {
                Step::Int32(Slot { offset, int }, lead) => {
                    out.literal(lead);
                    out.signed((int.order.u32(payload, (*offset).into())? as i32).into());
                }
                Step::Signed(slot, lead) => {
                    out.literal(lead);
                    out.signed(slot.read(payload)?);
                }
                Step::Unsigned(slot, lead) => {
                    out.literal(lead);
                    out.unsigned(slot.read(payload)? as u64);
                }
                Step::Hex(slot, width, lead) => {
                    out.literal(lead);
                    let start = out.position();
                    out.hex(slot.read(payload)? as u64);
                    if out.position() - start < *width {
                        out.align_right(start, *width, b'0');
                    }
                }
                Step::Characters(span, lead) => {
                    out.literal(lead);
                    out.text_to_nul(span.read(payload)?);
                }
                Step::Tabled(slot, table, range) => match table.get(slot.read(payload)? as u64) {
                    Some(text) => out.literal(text),
                    None => in_full(range, out)?,
                },
                Step::Pieces(range) => in_full(range, out)?,
            }
        }
        if let Some(end) = &self.end {
            out.literal(end);
        }
        (out.position() <= limit).then_some(())
    }

    fn label(&self, field: &str, value: i64) -> Option<String> {
        let &(_, slot) = self.slots.iter().find(|(name, _)| name == field)?;
        let (mut payload, mut label) = (Vec::new(), None);
        slot.store(value, &mut payload);
        for piece in self.pieces.iter().filter(|piece| named_slot(piece) == Some(slot)) {
            piece.write_words(&payload, label.get_or_insert_default())?;
        }
        label.map(Text::into_string)
    }
}
