//! The whole text of a step, worked out beforehand for the common values of its one field.

use tracemill_model::{Literal, Symbols, Text};

use super::piece::Piece;
use super::span::Slot;

const MAX_ENTRY_BYTES: usize = 256;

/// Text for each value below `dense`, then for some powers of two from there on.
#[derive(Debug)]
pub struct Table {
    dense: u64,
    entries: Box<[Literal]>,
}

impl Table {
    /// Enumerations count up from 0, and a task's state is nearly always a single bit.
    pub fn of_names(slot: Slot, pieces: &[Piece]) -> Self {
        Self::new(slot, pieces, 16, 12)
    }

    /// For priorities and CPUs.
    pub fn of_small_numbers(slot: Slot, pieces: &[Piece]) -> Self {
        Self::new(slot, pieces, 128, 0)
    }

    /// `dense` must be a power of two. The table ends at the first value that cannot be shown.
    fn new(slot: Slot, pieces: &[Piece], dense: u64, powers: u32) -> Self {
        let (symbols, mut payload, mut text) = (Symbols::default(), Vec::new(), Text::default());
        let entry = |value: u64| {
            slot.store(value as i64, &mut payload);
            text.rewind(0);
            pieces.iter().try_for_each(|piece| piece.write(&payload, &symbols, &mut text))?;
            let text = str::from_utf8(text.as_bytes()).ok()?;
            (text.len() <= MAX_ENTRY_BYTES).then(|| Literal::new(text))
        };
        let values = (0..dense).chain((0..powers).map(|power| dense << power));
        Self { dense, entries: values.map_while(entry).collect() }
    }

    #[inline(always)]
    pub fn get(&self, value: u64) -> Option<&Literal> {
        let index = if value < self.dense {
            value
        } else if value.is_power_of_two() {
            self.dense + u64::from(value.trailing_zeros() - self.dense.trailing_zeros())
        } else {
            return None;
        };
        self.entries.get(index as usize)
    }
}
