//! A marker's format, such as `pid %d state #2d%ld`, and the layout of the payload that it fixes.

use std::ops::Range;

use tracemill_model::{ByteOrder, Int, Radix, printable};

use super::header::Alignment;

/// More than a kernel could write of one event.
const MAX_FIELDS: usize = 256;

/// What a marker says of the kernel that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub int: u8,
    pub long: u8,
    pub pointer: u8,
    pub size_t: u8,
    pub order: ByteOrder,
    pub alignment: Alignment,
}

#[derive(Clone, Debug)]
pub struct Layout {
    /// Each field's name, and its integer unless it is text.
    pub fields: Vec<(String, Option<Int>)>,
    alignment: Alignment,
    /// The size of the largest integer.
    largest: usize,
    /// The length of the payload, unless it has text.
    pub length: Option<usize>,
}

impl Layout {
    /// `None` if the format is malformed.
    pub fn parse(mut format: &[u8], sizes: Sizes) -> Option<Self> {
        let (mut fields, mut lead) = (Vec::<(String, Option<Int>)>::new(), Vec::new());
        while let Some(&first) = format.first() {
            match format {
                [b'#', b'#', rest @ ..] | [b'%', b'%', rest @ ..] => format = rest,
                [b'#' | b'%', ..] if fields.len() < MAX_FIELDS => {
                    let int = conversion(&mut format, sizes)?;
                    let mut words = lead.split(u8::is_ascii_whitespace);
                    let word = words.find(|word: &&[u8]| !word.is_empty()).map(printable);
                    let name = word.unwrap_or_else(|| format!("field {}", fields.len() + 1));
                    let is_taken = fields.iter().any(|(other, _)| *other == name);
                    fields.push((
                        if is_taken { format!("{name}_{}", fields.len() + 1) } else { name },
                        int,
                    ));
                    lead.clear();
                    continue;
                }
                [b'#' | b'%', ..] => return None,
                _ => format = &format[1..],
            }
            lead.push(first);
        }
        let ints = || fields.iter().map(|(_, int)| Some(usize::from((*int)?.size)));
        let largest = ints().flatten().max().unwrap_or(1);
        let length = ints().try_fold(0, |at, size| Some(sizes.alignment.align(at, size?) + size?));
        Some(Self { fields, alignment: sizes.alignment, largest, length })
    }

    /// Where the payload starts in its sub-buffer, if its header ends `at`.
    #[inline(always)]
    pub fn start(&self, at: usize) -> usize {
        self.alignment.align(at, self.largest)
    }

    /// Shows `visit` where each field lies in the payload that starts `bytes`, text without its NUL,
    /// and gives the payload's length. `None` if `bytes` ends first.
    #[inline]
    pub fn walk(
        &self,
        bytes: &[u8],
        mut visit: impl FnMut(Option<Int>, Range<usize>),
    ) -> Option<usize> {
        let mut at = 0;
        for &(_, int) in &self.fields {
            let (start, length) = match int {
                Some(int) => (self.alignment.align(at, int.size.into()), int.size.into()),
                None => (at, tracemill_model::find_nul(bytes.get(at..)?)?),
            };
            at = Some(start + length + usize::from(int.is_none()))
                .filter(|&end| end <= bytes.len())?;
            visit(int, start..start + length);
        }
        Some(at)
    }
}

/// Takes an optional `#` part and a `%` part, and gives what they store: an integer, or else text.
fn conversion(format: &mut &[u8], sizes: Sizes) -> Option<Option<Int>> {
    let mut stored = None;
    if take(format, b"#") {
        let order = if take(format, b"n") { ByteOrder::Big } else { sizes.order };
        let digit = [1, 2, 4, 8].into_iter().find(|digit| take(format, &[b'0' + digit]));
        stored = Some(kind(format, digit, Sizes { order, ..sizes })?);
    }
    take(format, b"%").then_some(())?;
    while b"-+ #0".iter().any(|&flag| take(format, &[flag])) {}
    let Some(shown) = kind(format, None, sizes)? else { return Some(None) };
    let int = stored.flatten().unwrap_or(shown);
    let radix = if int.radix == Radix::Decimal && !int.signed { shown.radix } else { int.radix };
    matches!(int.size, 1 | 2 | 4 | 8).then_some(Some(Int { radix, ..int }))
}

/// Takes a length, unless `size` is given, and a letter.
fn kind(format: &mut &[u8], size: Option<u8>, sizes: Sizes) -> Option<Option<Int>> {
    let Sizes { int, long, pointer, size_t, order, .. } = sizes;
    let lengths =
        [("h", 2), ("ll", 8), ("l", long), ("L", 8), ("z", size_t), ("Z", size_t), ("t", pointer)];
    let length = || {
        lengths.into_iter().find_map(|(text, size)| take(format, text.as_bytes()).then_some(size))
    };
    let size = size.or_else(length).unwrap_or(int);
    let (size, signed, radix) = match format.split_off_first()? {
        b'd' | b'i' => (size, true, Radix::Decimal),
        b'u' => (size, false, Radix::Decimal),
        b'o' => (size, false, Radix::Octal),
        b'x' | b'X' => (size, false, Radix::Hexadecimal),
        b'c' => (1, false, Radix::Decimal),
        b'p' => (pointer, false, Radix::Hexadecimal),
        b's' => return Some(None),
        _ => return None,
    };
    Some(Some(Int { radix, ..Int::new(size.min(9), signed, order) }))
}

fn take(format: &mut &[u8], prefix: &[u8]) -> bool {
    format.strip_prefix(prefix).map(|rest| *format = rest).is_some()
}
