//! The quickest way to each field's text. Most are numbers or text, which need no
//! [`Value`](tracemill_model::Value) to be made.

use std::ops::Range;

use tracemill_model::{Event, Field, Int, Kind, Literal, Part, PayloadInt, Radix, Text};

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
pub(super) enum Reading {
    Signed(PayloadInt),
    Unsigned(PayloadInt),
    Text(Range<usize>),
    UnsignedElsewhere(Box<Field>, Int),
    TextElsewhere(Box<Field>),
    Double(Box<Field>, Int),
    Other(Box<Field>),
}

/// Fields, each after the text that leads up to it.
pub(super) type Readings = Vec<(Literal, Reading)>;

impl Reading {
    pub fn new<S: Style>(field: &Field) -> Self {
        let is_decimal = matches!(field.kind, Kind::Int(Int { radix: Radix::Decimal, .. }));
        let at = field.as_payload_int().filter(|_| is_decimal || S::IS_ALL_DECIMAL);
        let boxed = || Box::new(field.clone());
        match (at, field.as_payload_range(), &field.kind) {
            (Some(at), ..) if at.int.signed => Self::Signed(at),
            (Some(at), ..) => Self::Unsigned(at),
            (_, Some(range), Kind::Text) => Self::Text(range),
            (.., Kind::Text) => Self::TextElsewhere(boxed()),
            (.., &Kind::Int(int)) if is_decimal && !int.signed => {
                Self::UnsignedElsewhere(boxed(), int)
            }
            (.., &Kind::Float(int @ Int { size: 8, .. })) => Self::Double(boxed(), int),
            _ => Self::Other(boxed()),
        }
    }

    #[inline(always)]
    fn write<S: Style>(&self, event: &Event<'_>, payload: &[u8], out: &mut Text) -> Option<()> {
        match self {
            Self::Signed(at) => out.signed(at.read(payload)?),
            Self::Unsigned(at) => out.unsigned(at.read(payload)? as u64),
            Self::Text(range) => S::text_to_nul(payload.get(range.clone())?, out),
            Self::UnsignedElsewhere(field, int) => {
                out.unsigned(Part::new(field, event).int(*int)? as u64)
            }
            Self::TextElsewhere(field) => S::text_to_nul(field.bytes(event)?, out),
            Self::Double(field, int) => {
                S::float(f64::from_bits(Part::new(field, event).int(*int)? as u64), out)
            }
            Self::Other(field) => S::other(Part::new(field, event), out)?,
        }
        Some(())
    }
}

#[inline(always)]
pub(super) fn write<S: Style>(readings: &[(Literal, Reading)], event: &Event<'_>, out: &mut Text) {
    let payload = event.payload();
    for (before, reading) in readings {
        out.literal(before);
        reading.write::<S>(event, payload, out).unwrap_or_else(|| out.raw(S::MISSING));
    }
}
