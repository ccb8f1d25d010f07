//! Values as Babeltrace writes them.

use tracemill_model::{Int, Kind, Label, Part, Radix, Text, Value};

use crate::listing::reading::Style;

pub struct Values;

impl Style for Values {
    const MISSING: &str = "<none>";

    #[inline(always)]
    fn text_to_nul(bytes: &[u8], out: &mut Text) {
        out.c_string_to_nul(bytes);
    }

    fn float(number: f64, out: &mut Text) {
        out.general(number);
    }

    fn other(part: Part<'_>, out: &mut Text) -> Option<()> {
        match part.field.kind {
            Kind::Int(int) => part.int(int).map(|bits| integer(int, bits, out)),
            _ => write_rare(part, out),
        }
    }
}

fn write(part: Part<'_>, out: &mut Text) {
    Values::other(part, out).unwrap_or_else(|| out.raw(Values::MISSING));
}

#[inline(never)]
fn write_rare(part: Part<'_>, out: &mut Text) -> Option<()> {
    match &part.field.kind {
        &Kind::Enum(int, ref labels) => {
            let (bits, value) = (part.bits()?, part.value()?.as_i128()?);
            out.raw("( ");
            let mut matching = labels.iter().filter(|label| label.values.contains(&value));
            match (matching.next(), matching.next()) {
                (None, _) => out.raw("<unknown>"),
                (Some(only), None) => out.c_string_to_nul(only.name.as_bytes()),
                _ => names(labels, |label| label.values.contains(&value), false, out),
            }
            out.raw(" : container = ");
            integer(int, bits, out);
            out.raw(" )");
        }
        &Kind::Flags(int, ref labels) => {
            let bits = part.bits()?;
            let is_set = |label: &Label| {
                (0..64).any(|bit| bits >> bit & 1 == 1 && label.values.contains(&bit))
            };
            integer(int, bits, out);
            if labels.iter().any(is_set) {
                out.raw(" ");
                names(labels, is_set, true, out);
            }
        }
        Kind::Struct(_) | Kind::Array { .. } => {
            let is_array = matches!(part.field.kind, Kind::Array { .. });
            out.raw(if is_array { "[" } else { "{" });
            for (index, inner) in part.parts().enumerate() {
                if index > 0 {
                    out.raw(",");
                }
                if is_array {
                    out.raw(" [");
                    out.unsigned(index as u64);
                    out.raw("] = ");
                } else {
                    out.raw(" ");
                    out.text(inner.field.name.as_bytes());
                    out.raw(" = ");
                }
                write(inner, out);
            }
            out.raw(if is_array { " ]" } else { " }" });
        }
        Kind::Variant(..) | Kind::Optional(..) => {
            let chosen = part.chosen()?;
            out.raw("{ ");
            write(chosen, out);
            out.raw(" }");
        }
        _ => match part.value()? {
            Value::Float(number) => out.general(number),
            Value::Text(bytes) => out.c_string_to_nul(bytes),
            Value::Bytes(bytes) => {
                out.raw("{ ");
                for byte in bytes {
                    out.hex_bytes(&[*byte]);
                    out.raw(" ");
                }
                out.raw("}");
            }
            value => value.write(out),
        },
    }
    Some(())
}

/// The names of the chosen labels, once each. Braces go round them if there are several.
fn names(labels: &[Label], is_chosen: impl Fn(&Label) -> bool, needs_braces: bool, out: &mut Text) {
    let mut names: Vec<_> =
        labels.iter().filter(|label| is_chosen(label)).map(|label| &label.name).collect();
    names.sort();
    names.dedup();
    let (open, close) = if needs_braces || names.len() > 1 { ("{ ", " }") } else { ("", "") };
    out.raw(open);
    out.separated(", ", names, |out, name| out.c_string_to_nul(name.as_bytes()));
    out.raw(close);
}

#[inline(always)]
fn integer(int: Int, bits: i64, out: &mut Text) {
    match (int.radix, int.signed) {
        (Radix::Decimal, true) => out.signed(bits),
        (Radix::Decimal, false) => out.unsigned(bits as u64),
        _ => other_base(int, bits, out),
    }
}

/// A negative number shows as many digits as its width takes.
fn other_base(int: Int, bits: i64, out: &mut Text) {
    let digits_of =
        |size: u8| bits as u64 & u64::MAX >> 64u8.saturating_sub(int.bits.next_multiple_of(size));
    match int.radix {
        Radix::Binary => out.display(format_args!("0b{:01$b}", digits_of(1), int.bits.into())),
        Radix::Octal => out.display(format_args!("0{:o}", digits_of(3))),
        _ => {
            out.raw("0x");
            out.upper_hex(digits_of(4));
        }
    }
}
