//! Events boiled down to what one analysis needs, as soon as they are read.
//!
//! Moving a record's bytes to another core can cost more than all the work that is then done on
//! them. A digest is made while the record is still in the reading core's cache, and fits in the
//! entry that it replaces. The record's buffer is then free for the next read.

use std::sync::Arc;

use super::batch::Held;
use super::{Batch, Block, Entry, Event, Item, Trace};
use crate::{Result, Types};

/// Turns a batch into its [digests](Batch::condense). Batches may come in any order, and some
/// more than once.
pub type Condenser = Box<dyn FnMut(Batch) -> Condensed + Send>;

/// What an analysis keeps of an event, besides its time and CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest {
    /// What kind of thing happened.
    pub tag: u16,
    /// The details.
    pub words: [u32; 3],
}

/// A batch in which digests have taken the place of events.
#[derive(Debug)]
pub struct Condensed(Batch);

/// One item of a [`Condensed`] batch.
#[derive(Clone, Copy, Debug)]
pub enum Step<'a> {
    /// What is left of an event.
    Digest {
        /// When it happened.
        time_ns: u64,
        /// Where.
        cpu: Option<u32>,
        /// The index of its trace.
        trace: usize,
        /// What the condenser made of it.
        digest: Digest,
    },
    /// A loss or an update.
    Aside(Item<'a>),
}

impl Batch {
    /// Replaces each event by what `digest` makes of it, and drops those of which it makes nothing.
    /// `digest` is also told whether the next item is an event on the same CPU.
    #[inline(always)]
    pub fn condense(
        mut self,
        mut digest: impl FnMut(Event<'_>, bool) -> Option<Digest>,
    ) -> Condensed {
        let mut entries = Vec::with_capacity(self.entries.len());
        for (index, entry) in self.entries.iter().enumerate() {
            let Item::Event(event) = self.item(entry) else {
                entries.push(*entry);
                continue;
            };
            let next = self.entries.get(index + 1);
            let is_followed =
                next.is_some_and(|next| next.cpu == entry.cpu && next.type_index != Entry::ASIDE);
            if let Some(Digest { tag, words: [record, payload, end] }) = digest(event, is_followed)
            {
                entries.push(Entry { type_index: tag.into(), record, payload, end, ..*entry });
            }
        }
        entries.shrink_to_fit();
        for Held { block, .. } in &mut self.blocks {
            let asides = Arc::get_mut(block).map(|block| std::mem::take(&mut block.asides));
            *block = Arc::new(Block::of_asides(asides.unwrap_or_else(|| block.asides.clone())));
        }
        Condensed(Self { entries, ..self })
    }
}

impl Condensed {
    /// The items in time order.
    #[inline(always)]
    pub fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        self.0.entries.iter().map(|entry| match u16::try_from(entry.type_index) {
            Ok(tag) => Step::Digest {
                time_ns: entry.time_ns,
                cpu: entry.cpu(),
                trace: self.0.blocks[entry.block as usize].trace,
                digest: Digest { tag, words: [entry.record, entry.payload, entry.end] },
            },
            Err(_) => Step::Aside(self.0.item(entry)),
        })
    }

    /// The event types that were known when the batch was made.
    pub fn types(&self) -> &Types {
        self.0.types()
    }

    /// For a source that orders digests as it would events: the entries are valid only for that.
    pub fn into_batch(self) -> Batch {
        self.0
    }
}

/// A [`Trace`] that is being read in condensed form.
#[derive(Debug)]
pub struct Digests<'a>(pub(super) &'a mut Trace);

impl Digests<'_> {
    /// The time of the first digest.
    pub fn start_ns(&mut self) -> Result<Option<u64>> {
        self.0.peek_start()
    }
}

impl Iterator for Digests<'_> {
    type Item = Result<Condensed>;

    fn next(&mut self) -> Option<Result<Condensed>> {
        Some(self.0.next_batch()?.map(Condensed))
    }
}
