//! Batches: the unit in which items travel between threads.
//!
//! ```text
//! Batch ── entries, in time order ──┐ (block, offset)
//!   ├───── blocks ◀─────────────────┘ bytes as read from the file, shared with other batches
//!   └───── types                      shared with every batch
//! ```

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use super::tournament::Merged;
use crate::{Event, Loss, LossUnit, Pools, Stream, Types, Update};

/// One thing that happened, in a stream ordered by time.
#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    /// An event.
    Event(Event<'a>),
    /// Data is missing.
    Loss(Loss),
    /// Something became known about a thread, a cgroup or an address.
    Update {
        /// The index of the trace that it comes from.
        trace: usize,
        /// What became known.
        update: &'a Update,
    },
}

/// An item that is no event, as a [`Block`] keeps it. Its [`Entry`] has the time and the CPU.
#[derive(Clone, Debug)]
pub enum SidebandRecord {
    /// A [`Loss`].
    Loss {
        /// How long it lasted.
        duration_ns: u64,
        /// What `count` counts.
        unit: LossUnit,
        /// How much was lost, if that is known.
        count: Option<u64>,
    },
    /// An [`Update`].
    Update(Update),
}

/// Records as a reader loaded them. Several batches may refer to one block.
#[derive(Default)]
pub struct Block {
    /// The events' bytes.
    pub bytes: Vec<u8>,
    /// In place of the bytes, a `Vec` of what an analysis has [decoded](crate::Decode) from them.
    pub decoded: Option<Arc<dyn Any + Send + Sync>>,
    /// Its entries in time order, if it is for [`Batch::unsorted`].
    pub entries: Vec<Entry>,
    /// The other items.
    pub sidebands: Vec<SidebandRecord>,
    /// The pools that the events refer to.
    pub pools: Option<Arc<dyn Pools>>,
    /// The stream that all of it is from, in a format that declares its streams.
    pub stream: Option<Arc<Stream>>,
    /// Where `bytes` goes when the block is dropped. Fresh memory costs a page fault for every
    /// few dozen events, which is more than decoding them.
    pub recycler: Option<SyncSender<Vec<u8>>>,
}

impl Block {
    /// A block with no events.
    pub fn of_sidebands(sidebands: Vec<SidebandRecord>) -> Self {
        let mut block = Self::default();
        block.sidebands = sidebands;
        block
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(recycler) = &self.recycler {
            // If the reader has enough buffers, or is gone, this one is simply freed.
            let _ = recycler.try_send(std::mem::take(&mut self.bytes));
        }
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Block({} bytes, {} sidebands)", self.bytes.len(), self.sidebands.len())
    }
}

/// Where and when one item is. Readers order these, never the items themselves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    /// Nanoseconds on the trace's clock; for an untimed event, any value that keeps it in order.
    pub time_ns: u64,
    /// The index of the event's type, or [`Entry::SIDEBAND`].
    pub type_index: u32,
    /// The CPU, or [`Entry::NO_CPU`].
    pub cpu: u32,
    /// The index of the block in its batch.
    pub block: u32,
    /// The offset of the record in the block, or the index of the sideband record or decoded event.
    pub record: u32,
    /// The offset of the payload in the block.
    pub payload: u32,
    /// The offset of the payload's end.
    pub end: u32,
}

impl Entry {
    /// The `type_index` of an item that is no event.
    pub const SIDEBAND: u32 = u32::MAX;
    /// The `cpu` of an item that names none.
    pub const NO_CPU: u32 = u32::MAX;

    /// The `payload` of a loss that [spares switches](Loss::spares_switches).
    pub const SPARES_SWITCHES: u32 = u32::MAX;

    /// The entry for an event of the first block, whose record, payload and end are at `offsets`.
    #[inline(always)]
    pub fn event(time_ns: u64, type_index: u32, cpu: u32, offsets: [usize; 3]) -> Self {
        let [record, payload, end] = offsets.map(|offset| offset as u32);
        Self { time_ns, type_index, cpu, block: 0, record, payload, end }
    }

    /// The entry for the sideband record at `index` of its block.
    pub fn sideband(index: usize, time_ns: u64, cpu: Option<u32>) -> Self {
        let cpu = cpu.unwrap_or(Self::NO_CPU);
        Self { time_ns, type_index: Self::SIDEBAND, cpu, record: index as u32, ..Self::default() }
    }

    /// The CPU, if the item names one.
    #[inline(always)]
    pub fn cpu(&self) -> Option<u32> {
        (self.cpu != Self::NO_CPU).then_some(self.cpu)
    }
}

/// A block, and the index of the trace that it was read from.
#[derive(Clone, Debug)]
pub(crate) struct Held {
    pub block: Arc<Block>,
    pub trace: usize,
}

/// Some thousands of items in time order. It owns their bytes, so it can go to another thread.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub(crate) types: Types,
    pub(crate) blocks: Vec<Held>,
    pub(crate) entries: Vec<Entry>,
    /// Until it is sorted, in place of `entries`: which of each block's own entries it has.
    pub(crate) runs: Vec<Range<usize>>,
}

impl Batch {
    pub(crate) fn may_have_loss(&self) -> bool {
        self.blocks
            .iter()
            .flat_map(|held| &held.block.sidebands)
            .any(|sideband| matches!(sideband, SidebandRecord::Loss { .. }))
    }

    /// The items in time order.
    #[inline]
    pub fn items(&self) -> impl DoubleEndedIterator<Item = Item<'_>> {
        self.entries.iter().map(|entry| self.item(entry))
    }

    /// The item at `index` of [`Batch::items`].
    #[inline]
    pub fn get(&self, index: usize) -> Option<Item<'_>> {
        Some(self.item(self.entries.get(index)?))
    }

    /// The events in time order. This passes over losses; [`Batch::items`] has them.
    #[inline]
    pub fn events(&self) -> impl DoubleEndedIterator<Item = Event<'_>> {
        self.items().filter_map(|item| match item {
            Item::Event(event) => Some(event),
            _ => None,
        })
    }

    /// The losses and the updates in time order. Most batches have none, which takes no search.
    pub fn asides(&self) -> impl Iterator<Item = Item<'_>> {
        let has_any = self.blocks.iter().any(|held| !held.block.sidebands.is_empty());
        let entries = if has_any { &self.entries[..] } else { &[] };
        entries
            .iter()
            .filter(|entry| entry.type_index == Entry::SIDEBAND)
            .map(|entry| self.item(entry))
    }

    /// The time of the last event, if there is one and it has a time.
    pub fn last_ns(&self) -> Option<u64> {
        self.events().next_back()?.time_ns()
    }

    /// The event types that were known when the batch was made.
    pub fn types(&self) -> &Types {
        &self.types
    }

    #[inline(always)]
    pub(crate) fn sideband<'a>(held: &'a Held, entry: &Entry) -> Item<'a> {
        match held.block.sidebands[entry.record as usize] {
            SidebandRecord::Update(ref update) => Item::Update { trace: held.trace, update },
            SidebandRecord::Loss { duration_ns, unit, count } => {
                let (from_ns, to_ns) = (entry.time_ns, entry.time_ns.saturating_add(duration_ns));
                let spares_switches = entry.payload == Entry::SPARES_SWITCHES;
                Item::Loss(Loss { from_ns, to_ns, cpu: entry.cpu(), unit, count, spares_switches })
            }
        }
    }
}

#[doc(hidden)]
impl Batch {
    /// A batch of `entries`, whose indices must be valid for `types` and `blocks`.
    pub fn new(types: Types, blocks: Vec<Arc<Block>>, entries: Vec<Entry>) -> Self {
        let blocks = blocks.into_iter().map(|block| Held { block, trace: 0 }).collect();
        Self { types, blocks, entries, runs: Vec::new() }
    }

    /// A batch of some of each block's own entries, which are still to be merged by time. A
    /// [`Trace`](crate::Trace) does that on whichever of its threads has time for it.
    pub fn unsorted(types: Types, runs: Vec<(Arc<Block>, Range<usize>)>) -> Self {
        let (blocks, runs) = runs.into_iter().unzip();
        Self { runs, ..Self::new(types, blocks, Vec::new()) }
    }

    /// The batch with its entries in order, as a [`Trace`](crate::Trace) yields it.
    pub fn sorted(mut self) -> Self {
        if !self.runs.is_empty() {
            let mut entries = Vec::with_capacity(self.runs.iter().map(Range::len).sum());
            Merged::new(self.runs())
                .for_each(|(block, entry)| entries.push(Entry { block: block as u32, ..*entry }));
            (self.entries, self.runs) = (entries, Vec::new());
        }
        self
    }

    /// Its entries, as one run if it is sorted. An entry's block counts from the index of its run.
    pub(crate) fn runs(&self) -> Vec<&[Entry]> {
        if self.runs.is_empty() {
            return vec![&self.entries];
        }
        self.blocks
            .iter()
            .zip(&self.runs)
            .map(|(held, run)| &held.block.entries[run.clone()])
            .collect()
    }

    /// What [`Batch::new`] was given, apart from the types.
    pub fn into_parts(self) -> (Vec<Arc<Block>>, Vec<Entry>) {
        (self.blocks.into_iter().map(|held| held.block).collect(), self.entries)
    }

    /// Its entries in time order.
    #[inline]
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The item at one of its entries.
    #[inline(always)]
    pub fn item<'a>(&'a self, entry: &'a Entry) -> Item<'a> {
        let held = &self.blocks[entry.block as usize];
        if let Some(event_type) = self.types.get(entry.type_index as usize) {
            return Item::Event(Event { entry, held, event_type });
        }
        Self::sideband(held, entry)
    }

    /// The items in time order, each after its entry.
    #[inline]
    pub fn items_with_entries(&self) -> impl Iterator<Item = (&Entry, Item<'_>)> {
        self.entries.iter().map(|entry| (entry, self.item(entry)))
    }

    /// The same, each after the index of the block that holds it.
    #[inline]
    pub fn items_with_blocks(&self) -> impl Iterator<Item = (usize, Item<'_>)> {
        self.items_with_entries().map(|(entry, item)| (entry.block as usize, item))
    }

    /// The block at `index`, after the index of the trace that it was read from.
    #[inline]
    pub fn block(&self, index: usize) -> (usize, &Block) {
        (self.blocks[index].trace, &self.blocks[index].block)
    }
}
