//! The events of one chunk in the order of their starts.

use rustc_hash::{FxHashMap, FxHashSet};
use tracemill_model::{Damage, Loss};

use super::builder::BlockWriter;
use super::cache::ChunkDecoder;
use super::chunk::{Chunk, HEADER};
use super::schema::{EventPlan, Schema};
use super::wire::{CHECKPOINT, Record};

/// It passes from one run to the next.
#[derive(Default)]
pub struct Memory {
    bytes: Vec<u8>,
    /// The time and offset of each event.
    keys: Vec<(u64, u32)>,
    /// The offset of each event that tells of a loss.
    losses: Vec<u32>,
}

/// What is to be taken from a chunk. It owns its parts, so that another thread can see to it.
pub struct Order {
    pub chunk: Chunk,
    /// Earlier events are read apart.
    pub due_ns: u64,
    /// The ids of the types, and how many events they have.
    pub wanted: FxHashSet<u64>,
    pub events: usize,
    pub is_all: bool,
}

pub struct Run {
    pub decoder: ChunkDecoder,
    pub memory: Memory,
    next: usize,
    /// The offset of the first record that did not hold its fields, and how many did not.
    pub broken: Option<(usize, u64)>,
}

/// The plans of the types, by an id that is mostly that of the record before.
struct Plans<'a> {
    all: &'a FxHashMap<u64, EventPlan>,
    latest: (u64, Option<&'a EventPlan>),
}

impl<'a> Plans<'a> {
    fn new(schema: &'a Schema) -> Self {
        Self { all: &schema.events, latest: (CHECKPOINT, None) }
    }

    #[inline(always)]
    fn get(&mut self, type_id: u64) -> Option<&'a EventPlan> {
        if self.latest.0 != type_id {
            self.latest = (type_id, self.all.get(&type_id).filter(|_| type_id > CHECKPOINT));
        }
        self.latest.1
    }
}

impl Run {
    pub fn new(decoder: ChunkDecoder, mut memory: Memory) -> Self {
        memory.keys.clear();
        memory.losses.clear();
        Self { decoder, memory, next: 0, broken: None }
    }

    /// Reads the chunk, and puts its events in order.
    pub fn load(&mut self, order: &Order) -> Result<(), Damage> {
        let Order { chunk, due_ns, wanted, events, is_all } = order;
        let (Memory { bytes, keys, losses }, mut plans) =
            (&mut self.memory, Plans::new(&self.decoder.schema));
        chunk.read(0..chunk.size, bytes)?;
        keys.reserve(*events);
        let (mut at, clock) = (HEADER, chunk.clock);
        while let Some(record) = Record::at(bytes, at) {
            if let Some(of) = plans.get(record.type_id) {
                let time_ns = clock.time_ns(record.ticks);
                if of.lost.is_some() {
                    losses.push(at as u32);
                }
                if time_ns >= *due_ns && (*is_all || wanted.contains(&record.type_id)) {
                    keys.push((time_ns, at as u32));
                }
            }
            at = record.range.end;
        }
        // Each thread's buffer is nearly in order, which this sort makes use of.
        keys.sort_by_key(|&(time_ns, _)| time_ns);
        Ok(())
    }

    /// The losses that the chunk reports, which may reach back to `from_ns`.
    pub fn losses(&self, from_ns: u64, writer: &mut BlockWriter<'_>) -> Vec<Loss> {
        let Memory { bytes, losses, .. } = &self.memory;
        let read = |&at: &u32| {
            let record = Record::at(bytes, at as usize)?;
            writer.read_loss(bytes, &record, &self.decoder.schema.events[&record.type_id], from_ns)
        };
        losses.iter().filter_map(read).collect()
    }

    pub fn next_ns(&self) -> Option<u64> {
        Some(self.memory.keys.get(self.next)?.0)
    }

    /// Adds events up to `until_ns`, while there is room.
    pub fn write(&mut self, until_ns: u64, writer: &mut BlockWriter<'_>) {
        let (Memory { bytes, keys, .. }, mut plans) =
            (&self.memory, Plans::new(&self.decoder.schema));
        for &(time_ns, at) in &keys[self.next..] {
            if time_ns > until_ns || !writer.has_room() {
                break;
            }
            self.next += 1;
            if let Some(record) = Record::at(bytes, at as usize)
                && let Some(of) = plans.get(record.type_id)
                && writer.event(bytes, &record, of, time_ns).is_none()
            {
                self.broken.get_or_insert((at as usize, 0)).1 += 1;
            }
        }
    }
}
