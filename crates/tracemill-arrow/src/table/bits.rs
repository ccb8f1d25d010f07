//! A set of small numbers.

use std::ops::Range;

/// A bit for each number. Those past the last word are clear, so an empty set costs nothing.
#[derive(Default)]
pub struct Bits(pub Vec<u64>);

impl Bits {
    #[inline(always)]
    pub fn contains(&self, number: usize) -> bool {
        self.0.get(number / 64).is_some_and(|word| word >> (number % 64) & 1 == 1)
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    #[inline(always)]
    pub fn insert(&mut self, number: usize) {
        self.reach(number + 1);
        self.0[number / 64] |= 1 << (number % 64);
    }

    pub fn insert_all(&mut self, Range { mut start, end }: Range<usize>) {
        while start < end {
            let count = (end - start).min(64 - start % 64);
            self.reach(end);
            self.0[start / 64] |= u64::MAX >> (64 - count) << (start % 64);
            start += count;
        }
    }

    /// Says whether it was there.
    #[inline(always)]
    pub fn remove(&mut self, number: usize) -> bool {
        let was_there = self.contains(number);
        if was_there {
            self.0[number / 64] ^= 1 << (number % 64);
        }
        was_there
    }

    #[inline(always)]
    fn reach(&mut self, end: usize) {
        if self.0.len() * 64 < end {
            self.0.resize(end.div_ceil(64), 0);
        }
    }
}
