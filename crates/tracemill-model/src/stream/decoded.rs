//! Batches whose events have been decoded into an analysis's own type, as soon as they were read.
//!
//! Moving a record's bytes to another core can cost more than all the work that is then done on
//! them. So an event is decoded while it is in the cache of the core that read it, and its buffer
//! is then free for the next read.

use std::any::Any;
use std::sync::Arc;

use crate::event::batch::Held;
use crate::event::tournament::merge_runs;
use crate::{Batch, Block, Entry, Event, Item};

/// Decodes the batches of one trace for an analysis. They may come in any order.
pub trait Decode: Send {
    /// What [`Batch::decode`] makes of `batch`.
    fn decode(&mut self, batch: &Batch) -> Batch;

    /// The same while earlier batches may be undecoded; or `None` if the result could then differ
    /// from that of decoding in order.
    fn decode_ahead(&mut self, batch: &Batch) -> Option<Batch>;

    /// A decoder of the same trace, for another thread.
    fn duplicate(&self) -> Box<dyn Decode>;
}

/// One item of a decoded batch.
#[derive(Clone, Copy, Debug)]
pub enum Decoded<'a, T> {
    /// An event.
    Event {
        /// When it happened.
        time_ns: u64,
        /// Where.
        cpu: Option<u32>,
        /// The index of its trace.
        trace: usize,
        /// What it was decoded into.
        event: &'a T,
    },
    /// A loss or an update, after its time.
    Sideband(u64, Item<'a>),
}

#[doc(hidden)]
impl Batch {
    /// The batch with what `decode` pushes for each event, and without those for which it pushes
    /// nothing. It is also shown the event's entry and the next one.
    ///
    /// `is_needless` is asked first about each entry but the first, the last and those after a
    /// sideband record or another CPU's, and is shown the next one too. If it has no branches,
    /// dropping an event that way costs next to nothing.
    #[inline(always)]
    pub fn decode<T: Any + Send + Sync>(
        &self,
        is_needless: impl Fn(&Entry, &Entry) -> bool,
        mut decode: impl FnMut(Event<'_>, &Entry, Option<&Entry>, &mut Vec<T>),
    ) -> Self {
        let (mut needed, mut count, mut is_first) = (vec![0; self.entries.len()], 0, true);
        for (index, [entry, next]) in self.entries.array_windows().enumerate() {
            needed[count] = index as u32;
            count += usize::from(!is_needless(entry, next) | is_first);
            is_first = (entry.type_index == Entry::SIDEBAND) | (entry.cpu != next.cpu);
        }
        needed.truncate(count);
        needed.extend((self.entries.len() as u32).checked_sub(1));

        let mut entries = Vec::with_capacity(needed.len());
        let mut events = Vec::with_capacity(needed.len());
        for index in needed.into_iter().map(|index| index as usize) {
            let entry = &self.entries[index];
            let Item::Event(event) = self.item(entry) else {
                entries.push(*entry);
                continue;
            };
            let record = events.len();
            decode(event, entry, self.entries.get(index + 1), &mut events);
            if events.len() > record {
                entries.push(Entry { record: record as u32, ..*entry });
            }
        }
        let events = Arc::new(events);
        let blocks = self.blocks.iter().map(|held| {
            let mut block = Block::of_sidebands(held.block.sidebands.clone());
            block.decoded = Some(events.clone());
            Held { block: Arc::new(block), ..*held }
        });
        Self { types: self.types.clone(), blocks: blocks.collect(), entries, runs: Vec::new() }
    }

    /// The items in time order, of a batch whose events were decoded into `T`. It need not have been
    /// sorted: merging waits on each comparison, so it costs less between other work.
    #[inline(always)]
    pub fn decoded<T: Any>(&self) -> impl Iterator<Item = Decoded<'_, T>> {
        let blocks = self.blocks.iter().map(|held| {
            let events: Option<&Vec<T>> =
                held.block.decoded.as_ref().and_then(|events| events.downcast_ref());
            (events.map_or(&[][..], Vec::as_slice), held.trace)
        });
        let blocks: Vec<_> = blocks.collect();
        merge_runs(self.runs()).map(
            #[inline(always)]
            move |(run, entry)| {
                let block = run + entry.block as usize;
                if entry.type_index == Entry::SIDEBAND {
                    return Decoded::Sideband(
                        entry.time_ns,
                        Self::sideband(&self.blocks[block], entry),
                    );
                }
                let (events, trace) = blocks[block];
                let event = &events[entry.record as usize];
                Decoded::Event { time_ns: entry.time_ns, cpu: entry.cpu(), trace, event }
            },
        )
    }
}
