//! Puts the records of a file in time order, in bounded memory.
//!
//! 1. The file is cut into chunks of whole records. One CPU wrote most of a chunk, so it is nearly
//!    in order already, and covers a short time.
//! 2. A chunk waits until the output reaches its first record. If too many are waiting, it is
//!    parked: only its place is kept, and it is read again when its turn comes.
//! 3. A batch takes, from each open chunk, all that comes before the next waiting one.
//!
//! So about two chunks a CPU are open at once, however long a round is. Ties keep file order.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tracemill_model::{Batch, Block, Entry, sort_by_time};

use super::parking::Parked;

/// How many bytes of waiting chunks stay in memory.
const WAITING_BYTES: usize = 16 << 20;
/// Open chunks past this mean that the file is in no useful order.
pub(super) const MAX_OPEN_BYTES: usize = 1 << 30;
/// Large enough that handing a batch to another thread costs little, and small enough for a cache.
const BATCH_ENTRIES: usize = 2048;

/// The time of a chunk's first record, and the chunk's number in the file.
type Turn = (u64, u64);

/// Some of the entries of a block.
type Run = (Arc<Block>, Range<usize>);

/// Some records, with their entries in time order.
pub(super) struct Chunk {
    block: Arc<Block>,
    released: usize,
}

impl Chunk {
    /// `batch` must be the only holder of its one block.
    pub fn new(batch: Batch) -> Self {
        let (mut blocks, mut entries) = batch.into_parts();
        sort_by_time(&mut entries);
        Arc::get_mut(&mut blocks[0]).expect("the block is new").entries = entries;
        Self { block: blocks.remove(0), released: 0 }
    }

    fn rest(&self) -> &[Entry] {
        &self.block.entries[self.released..]
    }

    fn size(&self) -> usize {
        self.block.bytes.capacity() + self.block.entries.capacity() * size_of::<Entry>()
    }
}

enum Waiting {
    InMemory(Chunk),
    Parked(Parked),
}

#[derive(Default)]
pub(super) struct Sorter {
    waiting: BTreeMap<Turn, Waiting>,
    waiting_bytes: usize,
    /// Chunks that the output has reached, with their numbers, in file order.
    open: Vec<(u64, Chunk)>,
    /// The time of their oldest record, and their size.
    open_ns: Option<u64>,
    pub open_bytes: usize,
    /// Decoded blocks that are all in batches. They are freed here, by the thread that most likely
    /// allocated them, since another would contend with it for the allocator's lock.
    spent: Vec<Arc<Block>>,
    chunks: u64,
}

impl Sorter {
    /// Whether there is no room for another chunk to wait in memory.
    pub fn is_full(&self) -> bool {
        self.waiting_bytes > WAITING_BYTES
    }

    /// Adds the next chunk of the file.
    pub fn add(&mut self, chunk: Chunk) {
        if let Some(first) = chunk.rest().first() {
            self.waiting_bytes += chunk.size();
            self.wait(first.time_ns, Waiting::InMemory(chunk));
        }
    }

    /// Adds the next chunk of the file, whose oldest record is from `first_ns`, as a parked one.
    pub fn add_parked(&mut self, first_ns: u64, parked: Parked) {
        self.wait(first_ns, Waiting::Parked(parked));
    }

    fn wait(&mut self, first_ns: u64, chunk: Waiting) {
        self.waiting.insert((first_ns, self.chunks), chunk);
        self.chunks += 1;
    }

    /// Whether any record is no newer than `settled_ns`.
    pub fn is_due(&self, settled_ns: u64) -> bool {
        let waiting = self.waiting.keys().next().map(|&(time_ns, _)| time_ns);
        waiting.into_iter().chain(self.open_ns).any(|time_ns| time_ns <= settled_ns)
    }

    /// The next entries up to `settled_ns`, as runs that are still to be merged.
    pub fn release<E>(
        &mut self,
        settled_ns: u64,
        mut fetch: impl FnMut(Parked) -> Result<Chunk, E>,
    ) -> Result<Vec<Run>, E> {
        let in_use = self.spent.iter().position(|block| Arc::strong_count(block) > 1);
        self.spent.drain(..in_use.unwrap_or(self.spent.len()));
        // Each open chunk costs a visit, so with many CPUs a batch takes more of each.
        let (mut opened, wanted) = (0, BATCH_ENTRIES.max(24 * self.open.len()));
        while let Some(next) = self.waiting.first_entry().filter(|next| next.key().0 <= settled_ns)
            && opened < wanted
        {
            let ((_, number), waiting) = next.remove_entry();
            let chunk = match waiting {
                Waiting::InMemory(chunk) => {
                    self.waiting_bytes -= chunk.size();
                    chunk
                }
                Waiting::Parked(parked) => fetch(parked)?,
            };
            opened += chunk.rest().len();
            let place = self.open.partition_point(|&(other, _)| other < number);
            self.open.insert(place, (number, chunk));
        }

        let settled = (settled_ns, u64::MAX);
        let limit = self.waiting.keys().next().map_or(settled, |&next| next.min(settled));
        let mut runs = Vec::with_capacity(self.open.len());
        (self.open_ns, self.open_bytes) = (None, 0);
        self.open.retain_mut(|(number, chunk)| {
            let (rest, is_due) = (chunk.rest(), |entry: &&Entry| (entry.time_ns, *number) < limit);
            let due = match rest.last().filter(is_due) {
                Some(_) => rest.len(),
                // With many CPUs few are due, and a binary search would only add cache misses.
                None => rest.iter().take_while(is_due).count(),
            };
            if due > 0 {
                runs.push((chunk.block.clone(), chunk.released..chunk.released + due));
                chunk.released += due;
            }
            let Some(next) = chunk.rest().first() else {
                self.spent.extend(chunk.block.decoded.is_some().then(|| chunk.block.clone()));
                return false;
            };
            self.open_ns = Some(self.open_ns.map_or(next.time_ns, |ns| ns.min(next.time_ns)));
            self.open_bytes += chunk.size();
            true
        });
        Ok(runs)
    }
}
