//! Batches whose events have been decoded into an analysis's own type, as soon as they were read.
//!
//! Moving a record's bytes to another core can cost more than all the work that is then done on
//! them. So an event is decoded while it is in the cache of the core that read it, and its buffer
//! is then free for the next read.

use std::any::Any;
use std::sync::Arc;

use crate::event::batch::Held;
use crate::event::tournament::Merged;
use crate::{Batch, Block, Entry, Item};

/// Decodes the batches of one trace for an analysis. They may come in any order.
pub trait Decode: Send {
    /// The [`Decoding`] of `batch`.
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

/// A decoded batch in the making.
pub struct Decoding<'a, T> {
    batch: &'a Batch,
    entries: Vec<Entry>,
    events: Vec<T>,
}

impl<'a, T: Any + Send + Sync> Decoding<'a, T> {
    /// One with none of the items of `batch` yet.
    pub fn new(batch: &'a Batch) -> Self {
        let most = batch.entries.len();
        Self { batch, entries: Vec::with_capacity(most), events: Vec::with_capacity(most) }
    }

    /// Keeps `event` in place of the event at `entry`.
    #[inline(always)]
    pub fn push(&mut self, entry: &Entry, event: T) {
        self.entries.push_mut(*entry).record = self.events.len() as u32;
        self.events.push(event);
    }

    /// Keeps the loss or the update at `entry`.
    pub fn push_sideband(&mut self, entry: &Entry) {
        self.entries.push(*entry);
    }

    /// The batch of what was kept.
    pub fn finish(self) -> Batch {
        let Self { batch, mut entries, mut events } = self;
        entries.shrink_to_fit();
        events.shrink_to_fit();
        let events = Arc::new(events);
        let blocks = batch.blocks.iter().map(|held| {
            let mut block = Block::of_sidebands(held.block.sidebands.clone());
            block.decoded = Some(events.clone());
            Held { block: Arc::new(block), ..*held }
        });
        Batch { types: batch.types.clone(), blocks: blocks.collect(), entries, runs: Vec::new() }
    }
}

impl Held {
    fn decoded<T: Any>(&self) -> &[T] {
        let events = self.block.decoded.as_ref().and_then(|events| events.downcast_ref::<Vec<T>>());
        events.map_or(&[], Vec::as_slice)
    }
}

#[doc(hidden)]
impl Batch {
    /// The event, if any, of each item that [`Batch::decoded`] gives; or none at all if the batch
    /// has not been sorted.
    pub fn decoded_events<T: Any>(&self) -> impl Iterator<Item = Option<&T>> {
        let blocks: Vec<_> = self.blocks.iter().map(Held::decoded).collect();
        self.entries.iter().map(move |entry| {
            let event = blocks[entry.block as usize].get(entry.record as usize);
            event.filter(|_| entry.type_index != Entry::SIDEBAND)
        })
    }

    /// The items in time order, of a batch whose events were decoded into `T`. It need not have been
    /// sorted: merging waits on each comparison, so it costs less between other work.
    #[inline(always)]
    pub fn decoded<T: Any>(&self) -> impl Iterator<Item = Decoded<'_, T>> {
        let blocks: Vec<_> = self.blocks.iter().map(|held| (held.decoded(), held.trace)).collect();
        Merged::new(self.runs()).map(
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
