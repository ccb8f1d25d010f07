//! An output buffer built for short pieces, which keeps text from a trace from being anything
//! but text.
//!
//! A line is some twenty pieces of a few bytes each, and a `memcpy` of unknown length for each
//! would be most of the cost of printing. So a piece is copied as a whole word or two, and the
//! excess is cut off again.

mod c_style;
mod escapes;
mod numbers;

use std::fmt;

pub use escapes::{find_nul, printable, until_nul};

const ONES: u64 = u64::from_le_bytes([1; 8]);
const HIGHS: u64 = ONES * 0x80;

/// Trusted text, prepared once to be appended many times.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Literal {
    head: [u8; 32],
    /// How much of the head, and of each part of the tail, is text.
    length: u8,
    tail: Box<[([u8; 32], u8)]>,
}

impl Literal {
    /// Prepares `text`, which is appended as it is.
    pub fn new(text: &str) -> Self {
        Self::of_bytes(text.as_bytes())
    }

    fn of_bytes(bytes: &[u8]) -> Self {
        let mut parts = bytes.chunks(32).map(|part| {
            let mut padded = [0; 32];
            padded[..part.len()].copy_from_slice(part);
            (padded, part.len() as u8)
        });
        let (head, length) = parts.next().unwrap_or_default();
        Self { head, length, tail: parts.collect() }
    }
}

/// UTF-8 output in the making.
#[derive(Clone, Debug, Default)]
pub struct Text {
    /// The text, and then room for more.
    bytes: Vec<u8>,
    length: usize,
}

impl Text {
    /// What has been written.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    /// What has been written.
    pub fn into_string(self) -> String {
        String::from_utf8_lossy(self.as_bytes()).into_owned()
    }

    /// What has been written from `position` on, to be appended again.
    pub fn literal_from(&self, position: usize) -> Literal {
        Literal::of_bytes(&self.as_bytes()[position..])
    }

    /// How many bytes have been written.
    #[inline(always)]
    pub fn position(&self) -> usize {
        self.length
    }

    /// Removes all that was written from `position` on.
    #[inline(always)]
    pub fn rewind(&mut self, position: usize) {
        self.length = self.length.min(position);
    }

    /// Appends the first `length` of `bytes`. It is fast if their number is a constant.
    #[inline(always)]
    fn prefix(&mut self, bytes: &[u8], length: usize) {
        let start = self.length;
        match self.bytes.get_mut(start..start + bytes.len()) {
            Some(room) => room.copy_from_slice(bytes),
            None => self.grow(bytes),
        }
        self.length = start + length;
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self, bytes: &[u8]) {
        self.bytes.truncate(self.length);
        self.bytes.extend_from_slice(bytes);
        // Memory that is not touched costs nothing, so only a little is cleared at a time.
        self.bytes.resize(self.bytes.len() + self.bytes.len().min(1 << 14), 0);
    }

    /// Appends text of our own. It is fastest with a constant.
    #[inline(always)]
    pub fn raw(&mut self, text: &str) {
        self.prefix(text.as_bytes(), text.len());
    }

    /// Appends prepared text.
    #[inline(always)]
    pub fn literal(&mut self, literal: &Literal) {
        self.prefix(&literal.head, literal.length.into());
        for (part, length) in &literal.tail {
            self.prefix(part, (*length).into());
        }
    }

    /// Appends a value of our own the slow way.
    pub fn display(&mut self, value: impl fmt::Display) {
        struct Writer<'a>(&'a mut Text);
        impl fmt::Write for Writer<'_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                self.0.raw(text);
                Ok(())
            }
        }
        fmt::write(&mut Writer(self), format_args!("{value}"))
            .expect("writing to memory cannot fail");
    }

    /// Appends each of `items` by `write`, with `separator` between them.
    #[inline]
    pub fn separated<T>(
        &mut self,
        separator: &str,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) {
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.raw(separator);
            }
            write(self, item);
        }
    }

    /// Appends `count` spaces.
    #[inline]
    pub fn spaces(&mut self, count: usize) {
        match count {
            ..=16 => self.prefix(&[b' '; 16], count),
            _ => self.prefix(&vec![b' '; count], count),
        }
    }

    /// Widens what was written from `position` on to `width` bytes, by putting `fill` before it.
    pub fn align_right(&mut self, position: usize, width: usize, fill: u8) {
        let end = self.length;
        if let Some(missing @ 1..) = width.checked_sub(end - position) {
            self.spaces(missing);
            self.bytes.copy_within(position..end, position + missing);
            self.bytes[position..position + missing].fill(fill);
        }
    }
}
