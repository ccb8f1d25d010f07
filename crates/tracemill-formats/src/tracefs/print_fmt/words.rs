//! Expressions whose value is a string.

use std::sync::Arc;

use tracemill_model::{ByteOrder, Int, Literal, Text};

use super::number::Number;
use super::span::Span;
use crate::tracefs::Abi;
use crate::tracefs::kernel_strings::KernelStrings;

#[derive(Clone, Debug)]
pub enum Words {
    Constant(Vec<u8>),
    /// Characters in the payload.
    Field(Span),
    /// The address of a string in the kernel.
    Pointer(Number, Arc<KernelStrings>),
    Choice(Number, Box<[Self; 2]>),
    /// `__print_flags`: a value, a separator, and the names of masks.
    Flags(Number, Literal, Vec<(u64, Literal)>),
    /// `__print_symbolic`: a value, and the names of values.
    Symbolic(Number, Vec<(u64, Literal)>),
    /// `__print_hex`: bytes, their count and a separator.
    Hex(Span, Number, &'static str),
    /// `__print_array`: elements, their count and their layout.
    Array(Span, Number, Int),
    /// `__get_bitmask`.
    Bitmask(Span, Abi),
    /// `__get_cpumask`.
    CpuList(Span, Abi),
}

impl Words {
    /// Whether [`Words::write`] heeds its limit.
    pub fn can_be_cut(&self) -> bool {
        match self {
            Self::Constant(_) | Self::Field(_) | Self::Pointer(..) => true,
            Self::Choice(_, options) => options.iter().all(Self::can_be_cut),
            _ => false,
        }
    }

    /// Appends the string, of which only the first `limit` bytes count.
    pub fn write(&self, payload: &[u8], limit: usize, out: &mut Text) -> Option<()> {
        let mut cut = |bytes: &[u8]| out.text_to_nul(&bytes[..bytes.len().min(limit)]);
        match self {
            Self::Constant(bytes) => cut(bytes),
            Self::Field(span) => cut(span.read(payload)?),
            Self::Pointer(address, strings) => {
                let address = address.evaluate(payload)? as u64;
                match strings.get(address) {
                    Some(string) => cut(string),
                    None => out.hex(address),
                }
            }
            Self::Choice(condition, options) => {
                options[usize::from(condition.evaluate(payload)? == 0)]
                    .write(payload, limit, out)?;
            }
            Self::Flags(value, separator, names) => {
                flags(value.evaluate(payload)? as u64, separator, names, out);
            }
            Self::Symbolic(value, names) => {
                let value = value.evaluate(payload)? as u64;
                match names.iter().find(|(named, _)| *named == value) {
                    Some((_, name)) => out.literal(name),
                    None => prefixed_hex(value, out),
                }
            }
            Self::Hex(span, count, separator) => {
                hex_bytes(elements(*span, count, 1, payload)?, separator, out);
            }
            Self::Array(span, count, int) => {
                let size = usize::from(int.size);
                let elements = elements(*span, count, size, payload)?.chunks(size);
                out.raw("{");
                let values = elements.filter_map(|element| int.read(element, 0));
                out.separated(",", values, |out, value| prefixed_hex(value as u64, out));
                out.raw("}");
            }
            Self::Bitmask(span, abi) => {
                let words = mask_words(span.read(payload)?, *abi)?.rev();
                out.separated(",", words, |out, word| out.hex_bytes(&word.to_be_bytes()));
            }
            Self::CpuList(span, abi) => bit_ranges(mask_words(span.read(payload)?, *abi)?, out),
        }
        Some(())
    }
}

pub fn prefixed_hex(value: u64, out: &mut Text) {
    out.raw("0x");
    out.hex(value);
}

pub fn hex_bytes(bytes: &[u8], separator: &str, out: &mut Text) {
    out.separated(separator, bytes.chunks(1), Text::hex_bytes);
}

/// The first `count` elements of `span`, if it has as many.
fn elements<'a>(span: Span, count: &Number, size: usize, payload: &'a [u8]) -> Option<&'a [u8]> {
    let count = usize::try_from(count.evaluate(payload)?.max(0)).ok()?;
    span.read(payload)?.get(..count.checked_mul(size)?)
}

fn flags(value: u64, separator: &Literal, names: &[(u64, Literal)], out: &mut Text) {
    let mut rest = value;
    for (mask, name) in names {
        if rest & mask == *mask {
            out.literal(name);
            rest &= !mask;
            if rest == 0 {
                return;
            }
            out.literal(separator);
        }
    }
    if rest != 0 {
        prefixed_hex(rest, out);
    }
}

/// An array of `long`s in pieces of 32 bits, the least significant first.
fn mask_words(bytes: &[u8], abi: Abi) -> Option<impl DoubleEndedIterator<Item = u32>> {
    let high_half_first = usize::from(abi == Abi { order: ByteOrder::Big, long_size: 8 });
    let word = move |index: usize| abi.order.u32(bytes, 4 * (index ^ high_half_first));
    bytes.len().is_multiple_of(abi.long_size.into()).then(|| (0..bytes.len() / 4).filter_map(word))
}

/// The numbers of the bits that are set, as in `0-3,8`.
fn bit_ranges(words: impl Iterator<Item = u32>, out: &mut Text) {
    let bits = words.flat_map(|word| (0..32).map(move |bit| word >> bit & 1 == 1));
    let mut set = (0..).zip(bits).filter_map(|(number, set)| set.then_some(number)).peekable();
    let ranges = std::iter::from_fn(|| {
        let first: u64 = set.next()?;
        let mut last = first;
        while set.next_if_eq(&(last + 1)).is_some() {
            last += 1;
        }
        Some((first, last))
    });
    out.separated(",", ranges, |out, (first, last)| {
        out.unsigned(first);
        if last > first {
            out.raw("-");
            out.unsigned(last);
        }
    });
}
