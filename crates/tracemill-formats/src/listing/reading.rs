//! The quickest way to each field's text. Most are numbers or text, which need no
//! [`Value`](tracemill_model::Value) to be made.

use std::ops::Range;

use tracemill_model::{
    Anchor, ByteOrder, Event, Extent, Field, Int, Kind, Literal, Part, PayloadInt, Radix, Text,
    Word,
};

/// How one format writes values.
pub(super) trait Style {
    /// What stands for a field that its record is too short for.
    const MISSING: &str;
    /// Whether an enumeration, or an integer in another base, is a decimal number like any other.
    const IS_ALL_DECIMAL: bool = false;

    fn text_to_nul(bytes: &[u8], out: &mut Text);
    fn float(number: f64, out: &mut Text);
    fn other(part: Part<'_>, out: &mut Text) -> Option<()>;
}

#[repr(u8)]
enum Way {
    Signed(Word),
    Unsigned(Word),
    Double(Word),
    Text(Range<usize>),
    /// The offset and the length of text in the block.
    IndirectText(Word),
    UnsignedElsewhere(Int),
    Other,
}

/// Fields, each after the text that leads up to it.
#[derive(Default)]
pub(super) struct Readings {
    all: Vec<(Literal, Way, Field)>,
    /// The ways hold for a payload of this many bytes or more.
    reach: usize,
}

impl Way {
    fn new<S: Style>(field: &Field) -> Option<Self> {
        let is_decimal = matches!(field.kind, Kind::Int(Int { radix: Radix::Decimal, .. }));
        let word = |int| Word::new(PayloadInt { offset: field.offset, int });
        Some(match (&field.anchor, &field.kind) {
            (Anchor::Payload, &(Kind::Int(int) | Kind::Enum(int, _)))
                if is_decimal || S::IS_ALL_DECIMAL =>
            {
                if int.signed {
                    Self::Signed(word(int)?)
                } else {
                    Self::Unsigned(word(int)?)
                }
            }
            (Anchor::Payload, &Kind::Float(int @ Int { size: 8, .. })) => Self::Double(word(int)?),
            (Anchor::Payload, Kind::Text) if field.extent == Extent::Indirect => {
                Self::IndirectText(word(Int::new(8, false, ByteOrder::Little))?)
            }
            (_, Kind::Text) => Self::Text(field.as_payload_range()?),
            (_, &Kind::Int(int)) if is_decimal && !int.signed => Self::UnsignedElsewhere(int),
            _ => return None,
        })
    }

    /// `None`, with nothing written, if this way does not lead to the field.
    #[inline(always)]
    fn write<S: Style>(
        &self,
        field: &Field,
        event: &Event<'_>,
        onward: &[u8],
        out: &mut Text,
    ) -> Option<()> {
        match self {
            Self::Signed(word) => out.signed(word.read(onward)?),
            Self::Unsigned(word) => out.unsigned(word.read(onward)? as u64),
            Self::Double(word) => S::float(f64::from_bits(word.read(onward)? as u64), out),
            Self::Text(range) => S::text_to_nul(onward.get(range.clone())?, out),
            Self::IndirectText(word) => S::text_to_nul(word.follow(onward, event.block())?, out),
            Self::UnsignedElsewhere(int) => out.unsigned(Part::new(field, event).int(*int)? as u64),
            Self::Other => return None,
        }
        Some(())
    }
}

impl Readings {
    pub fn push<S: Style>(&mut self, before: Literal, field: &Field) {
        let way = Way::new::<S>(field).unwrap_or(Way::Other);
        self.reach = self.reach.max(match &way {
            Way::Signed(word)
            | Way::Unsigned(word)
            | Way::Double(word)
            | Way::IndirectText(word) => word.end(),
            Way::Text(range) => range.end,
            Way::UnsignedElsewhere(_) | Way::Other => 0,
        });
        self.all.push((before, way, field.clone()));
    }

    #[inline(always)]
    pub fn write<S: Style>(&self, event: &Event<'_>, out: &mut Text) {
        #[inline(never)]
        fn slowly<S: Style>(field: &Field, event: &Event<'_>, out: &mut Text) {
            S::other(Part::new(field, event), out).unwrap_or_else(|| out.raw(S::MISSING));
        }
        let onward = event.onward(self.reach);
        for (before, way, field) in &self.all {
            out.literal(before);
            way.write::<S>(field, event, onward, out)
                .unwrap_or_else(|| slowly::<S>(field, event, out));
        }
    }
}
