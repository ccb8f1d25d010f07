//! Events boiled down to what one analysis needs, as soon as they are read.
//!
//! Moving a record's bytes to another core can cost more than all the work that is then done on
//! them. A digest is made while the record is still in the reading core's cache, and fits in the
//! entry that it replaces. The record's buffer is then free for the next read.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::batch::Held;
use super::{Batch, Block, Entry, Event, Item, Trace};
use crate::{Result, Types};

/// Turns a batch into its [digests](Batch::condense). Batches may come in any order, and some
/// more than once.
pub type Condenser = Box<dyn FnMut(Batch) -> Condensed + Send>;

/// What an analysis keeps of an event, besides its time and CPU: a tag and three words. It is
/// packed so that it travels in two registers, even inside an `Option`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(NonZeroU64, u64);

impl Digest {
    /// A digest of these parts.
    #[inline(always)]
    pub fn new(tag: u16, words: [u32; 3]) -> Self {
        const MARK: NonZeroU64 = NonZeroU64::new(1 << 16).unwrap();
        let [first, second, third] = words.map(u64::from);
        Self(MARK | u64::from(tag) | (first << 32), second | (third << 32))
    }

    /// What [`Digest::new`] was given.
    #[inline(always)]
    pub fn parts(self) -> (u16, [u32; 3]) {
        (self.0.get() as u16, [(self.0.get() >> 32) as u32, self.1 as u32, (self.1 >> 32) as u32])
    }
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
    /// A loss or an update, after its time.
    SidebandRecord(u64, Item<'a>),
}

#[doc(hidden)]
impl Batch {
    /// Replaces each event by what `digest` makes of it, and drops those of which it makes nothing.
    /// It is also shown the event's entry and the next one.
    ///
    /// `is_needless` is asked first about each entry but the first, the last and those after an
    /// sideband record or another CPU's, and is shown the next one too. If it has no branches, dropping an
    /// event that way costs next to nothing.
    #[inline(always)]
    pub fn condense(
        mut self,
        is_needless: impl Fn(&Entry, &Entry) -> bool,
        mut digest: impl FnMut(Event<'_>, &Entry, Option<&Entry>) -> Option<Digest>,
    ) -> Condensed {
        let (mut needed, mut count, mut is_first) = (vec![0; self.entries.len()], 0, true);
        for (index, [entry, next]) in self.entries.array_windows().enumerate() {
            needed[count] = index as u32;
            count += usize::from(!is_needless(entry, next) | is_first);
            is_first = (entry.type_index == Entry::SIDEBAND) | (entry.cpu != next.cpu);
        }
        needed.truncate(count);
        needed.extend((self.entries.len() as u32).checked_sub(1));

        let mut entries = Vec::with_capacity(needed.len());
        for index in needed.into_iter().map(|index| index as usize) {
            let entry = &self.entries[index];
            let Item::Event(event) = self.item(entry) else {
                entries.push(*entry);
                continue;
            };
            if let Some(digest) = digest(event, entry, self.entries.get(index + 1)) {
                let (tag, [record, payload, end]) = digest.parts();
                entries.push(Entry { type_index: tag.into(), record, payload, end, ..*entry });
            }
        }
        for Held { block, .. } in &mut self.blocks {
            let sidebands = Arc::get_mut(block).map(|block| std::mem::take(&mut block.sidebands));
            *block =
                Arc::new(Block::of_sidebands(sidebands.unwrap_or_else(|| block.sidebands.clone())));
        }
        Condensed(Self { entries, ..self })
    }
}

impl Condensed {
    /// A batch from a source that has [kept a condenser](crate::Source::condense_with).
    pub fn from_batch(batch: Batch) -> Self {
        Self(batch.sorted())
    }

    /// The items in time order.
    #[inline(always)]
    pub fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        self.0.entries.iter().map(
            #[inline(always)]
            |entry| match u16::try_from(entry.type_index) {
                Ok(tag) => Step::Digest {
                    time_ns: entry.time_ns,
                    cpu: entry.cpu(),
                    trace: self.0.blocks[entry.block as usize].trace,
                    digest: Digest::new(tag, [entry.record, entry.payload, entry.end]),
                },
                Err(_) => Step::SidebandRecord(entry.time_ns, self.0.item(entry)),
            },
        )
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
