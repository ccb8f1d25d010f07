//! The fields of a line. Most are numbers or text, which need no
//! [`Value`](tracemill_model::Value) to be made.

use tracemill_model::{Access, Event, Field, Kind, Literal, Part, Radix, Text};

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

/// Fields, each after the text that leads up to it.
#[derive(Default)]
pub(super) struct FieldWriters {
    all: Vec<(Literal, Access, Field)>,
    /// The accesses hold for a payload of this many bytes or more.
    reach: usize,
}

impl FieldWriters {
    pub fn push<S: Style>(&mut self, before: Literal, field: &Field) {
        let access = match field.kind {
            Kind::Enum(int, _) if S::IS_ALL_DECIMAL => {
                Access::new(&Field { kind: Kind::Int(int), ..field.clone() })
            }
            Kind::Int(int) if int.radix != Radix::Decimal && !S::IS_ALL_DECIMAL => Access::Other,
            _ => Access::new(field),
        };
        self.reach = self.reach.max(access.reach());
        self.all.push((before, access, field.clone()));
    }

    #[inline(always)]
    pub fn write<S: Style>(&self, event: &Event<'_>, out: &mut Text) {
        let onward = event.onward(self.reach);
        for (before, access, field) in &self.all {
            out.literal(before);
            quickly::<S>(access, event, onward, out)
                .unwrap_or_else(|| slowly::<S>(field, event, out));
        }
    }
}

/// `None`, with nothing written, if `access` does not lead to the field.
#[inline(always)]
fn quickly<S: Style>(
    access: &Access,
    event: &Event<'_>,
    onward: &[u8],
    out: &mut Text,
) -> Option<()> {
    match *access {
        Access::Signed(word) => out.signed(word.read(onward)?),
        Access::Unsigned(word, _) => out.unsigned(word.read(onward)? as u64),
        Access::InBlock(word, _) => out.unsigned(word.read(event.block())? as u64),
        Access::Double(word) => S::float(f64::from_bits(word.read(onward)? as u64), out),
        Access::Text { offset, .. } => {
            S::text_to_nul(onward.get(offset as usize..access.reach())?, out)
        }
        Access::IndirectText(word) => S::text_to_nul(word.follow(onward, event.block())?, out),
        _ => return None,
    }
    Some(())
}

#[inline(never)]
fn slowly<S: Style>(field: &Field, event: &Event<'_>, out: &mut Text) {
    S::other(Part::new(field, event), out).unwrap_or_else(|| out.raw(S::MISSING));
}
