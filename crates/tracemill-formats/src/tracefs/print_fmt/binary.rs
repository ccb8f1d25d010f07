//! The message of a `trace_printk`, whose arguments the kernel packs and leaves unformatted.

use tracemill_model::{Int, Symbols, Text};

use super::piece::symbol;
use super::printf::{MAX_WIDTH, Notation, Specification};
use super::words::prefixed_hex;
use crate::tracefs::Abi;

/// Arguments in order. A number is aligned to its size, but to no more than 4; text is in place.
struct Arguments<'a> {
    bytes: &'a [u8],
    at: usize,
    abi: Abi,
}

impl<'a> Arguments<'a> {
    fn number(&mut self, size: u8, signed: bool) -> Option<i64> {
        let at = self.at.next_multiple_of(size.min(4).into());
        self.at = at + usize::from(size);
        Int::new(size, signed, self.abi.order).read(self.bytes, at)
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        let rest = self.bytes.get(self.at..)?;
        let text = &rest[..memchr::memchr(0, rest)?];
        self.at += text.len() + 1;
        Some(text)
    }

    /// Since 4.17, the kernel stores the text for a `%p` that follows its pointer.
    fn is_text_next(&self) -> bool {
        let text = Self { ..*self }.text().unwrap_or_default();
        !text.is_empty() && text.iter().all(|byte| (b' '..=b'~').contains(byte))
    }
}

/// Appends `format`, as `printk_formats` has it, filled in with `arguments`. With no arguments it
/// is plain text. `None` if the two do not fit each other.
pub fn write_binary<'s>(
    mut format: &[u8],
    arguments: Option<&[u8]>,
    abi: Abi,
    symbols: impl Fn() -> &'s Symbols,
    out: &mut Text,
) -> Option<()> {
    let mut arguments = arguments.map(|bytes| Arguments { bytes, at: 0, abi });
    while let Some(at) = memchr::memchr(b'%', format)
        && let Some(arguments) = &mut arguments
    {
        unescape(&format[..at], out);
        format = &format[at + 1..];
        convert(Specification::parse(&mut format).ok()?, arguments, &symbols, out)?;
    }
    unescape(format, out);
    Some(())
}

/// Of the kernel's escapes, only that of a quotation mark is not how we would spell it too.
fn unescape(mut text: &[u8], out: &mut Text) {
    while let Some(at) = memchr::memmem::find(text, b"\\\"") {
        out.text(&text[..at]);
        text = &text[at + 1..];
    }
    out.text(text);
}

fn convert<'s>(
    specification: Specification<'_>,
    arguments: &mut Arguments<'_>,
    symbols: impl Fn() -> &'s Symbols,
    out: &mut Text,
) -> Option<()> {
    let (mut style, start, long) = (specification.style, out.position(), arguments.abi.long_size);
    if specification.width_is_argument {
        let width = arguments.number(4, true)?;
        (style.left, style.width) =
            (style.left || width < 0, (width.unsigned_abs() as usize).min(MAX_WIDTH));
    }
    if specification.precision_is_argument {
        let precision = usize::try_from(arguments.number(4, true)?).ok();
        style.precision = precision.map(|precision| precision.min(MAX_WIDTH));
    }
    match (specification.letter, specification.extension) {
        (b'%', _) => out.raw("%"),
        (b'c', _) => out.text(&[arguments.number(1, false)? as u8]),
        (b's', _) => {
            let text = arguments.text()?;
            out.text(&text[..text.len().min(style.precision.unwrap_or(usize::MAX))]);
        }
        (b'p', extension @ ([b's' | b'S' | b'F', ..] | b"f")) => {
            let address = arguments.number(long, false)? as u64;
            symbol(address, extension[0].is_ascii_uppercase(), symbols(), out);
        }
        (b'p', [first, ..]) if !b"xKe".contains(first) && arguments.is_text_next() => {
            // The width has been used already, as the length of what is shown.
            out.text(arguments.text()?);
            return Some(());
        }
        (b'p', _) => match arguments.number(long, false)? {
            0 => out.raw("(nil)"),
            address => prefixed_hex(address as u64, out),
        },
        (letter, _) => {
            let notation = Notation::of(letter)?;
            let value =
                arguments.number(specification.size(long)?, notation == Notation::Signed)?;
            style.integer(notation, value, out);
        }
    }
    style.pad(start, out);
    Some(())
}
