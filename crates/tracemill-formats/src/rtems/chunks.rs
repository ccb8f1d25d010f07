//! Where a stream may be left. Up to version 9 a chunk announces its items, and a stream that ends
//! before the last of them is damaged.

use super::layout::Item;
use super::numbering::{Numbering, Role, VERSIONS};

/// The items in a chunk with this tail and head, from a ring of this size.
pub fn sent(tail: u32, head: u32, ring: u64) -> u64 {
    u64::from(head.wrapping_sub(tail)).min(ring.saturating_sub(1))
}

#[derive(Debug, Default)]
pub struct Chunks {
    numbering: Option<Numbering>,
    ring: u64,
    tail: u32,
    /// The items that have been announced and are still to come.
    pub owed: u64,
}

impl Chunks {
    /// Takes the stream's next item.
    pub fn follow(&mut self, Item { number, data, .. }: Item) {
        self.owed = self.owed.saturating_sub(1);
        let Some(numbering) = &self.numbering else {
            self.numbering = VERSIONS.contains(&data).then(|| Numbering::new(data));
            return;
        };
        match numbering.roles[usize::from(number)] {
            Role::RingSize => self.ring = data,
            Role::Tail => self.tail = data as u32,
            Role::Head => self.owed = sent(self.tail, data as u32, self.ring),
            _ => {}
        }
    }
}
