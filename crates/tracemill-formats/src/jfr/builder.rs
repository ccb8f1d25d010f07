//! Builds a batch from the events of one or more chunks.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracemill_model::filter::Window;
use tracemill_model::{
    Batch, ByteOrder, Entry, Loss, LossUnit, Reference, SidebandRecord, Types, Update,
};

use super::cache::ChunkDecoder;
use super::plan::Out;
use super::schema::{EventPlan, Lost, PREAMBLE};
use super::wire::{Record, Wire};
use super::{gaps, pools};
use crate::buffers::Buffers;

const MAX_ENTRIES: usize = 2048;
const MAX_BYTES: usize = 1 << 20;
/// Each block keeps its chunk's pools alive.
const MAX_BLOCKS: usize = 4;
const NO_TID: u32 = u32::MAX;

/// The part of a batch that is from one chunk.
struct PendingBlock {
    decoder: ChunkDecoder,
    out: Out,
    sidebands: Vec<SidebandRecord>,
}

pub struct BatchBuilder {
    blocks: Vec<PendingBlock>,
    entries: Vec<Entry>,
    buffers: Buffers,
    /// The latest name given to each tid.
    names: FxHashMap<u32, Arc<[u8]>>,
    /// The tid of each thread key that this chunk's events have had.
    tids: (usize, FxHashMap<u64, u32>),
}

/// Adds the items of one chunk to its block.
pub struct BlockWriter<'a> {
    pending: &'a mut PendingBlock,
    block: u32,
    entries: &'a mut Vec<Entry>,
    names: &'a mut FxHashMap<u32, Arc<[u8]>>,
    tids: &'a mut FxHashMap<u64, u32>,
}

impl BatchBuilder {
    pub fn new() -> Self {
        let (blocks, entries, names, tids) = Default::default();
        Self { blocks, entries, buffers: Buffers::new(32), names, tids }
    }

    pub fn is_full(&self) -> bool {
        let has_much = self.blocks.len() >= MAX_BLOCKS
            || self.blocks.iter().any(|pending| pending.out.length >= MAX_BYTES);
        has_much || self.entries.len() >= MAX_ENTRIES
    }

    pub fn writer(&mut self, decoder: &ChunkDecoder) -> BlockWriter<'_> {
        let found = self.blocks.iter().position(|pending| pending.decoder.chunk == decoder.chunk);
        let block = found.unwrap_or_else(|| {
            let out = Out { bytes: self.buffers.take(), length: 0 };
            self.blocks.push(PendingBlock { decoder: decoder.clone(), out, sidebands: Vec::new() });
            self.blocks.len() - 1
        });
        if std::mem::replace(&mut self.tids.0, decoder.chunk) != decoder.chunk {
            self.tids.1.clear();
        }
        let Self { blocks, entries, names, tids: (_, tids), .. } = self;
        BlockWriter { pending: &mut blocks[block], block: block as u32, entries, names, tids }
    }

    /// What has been added, unless that is nothing.
    pub fn take(&mut self, types: Types) -> Option<Batch> {
        let block = |PendingBlock { decoder, out, sidebands }| {
            let mut block = self.buffers.block(out.bytes, sidebands);
            block.pools = Some(decoder.pools);
            Arc::new(block)
        };
        let blocks = self.blocks.drain(..).map(block).collect();
        let entries = std::mem::replace(&mut self.entries, Vec::with_capacity(MAX_ENTRIES));
        (!entries.is_empty()).then(|| Batch::new(types, blocks, entries))
    }
}

impl BlockWriter<'_> {
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.entries.len() < MAX_ENTRIES && self.pending.out.length < MAX_BYTES
    }

    /// Rewrites the fields of `record`, and says where.
    #[inline(always)]
    fn rewrite(&mut self, bytes: &[u8], record: &Record, of: &EventPlan) -> Option<usize> {
        let (PendingBlock { decoder, out, .. }, mut wire) =
            (&mut *self.pending, Wire::new(bytes, record.fields));
        let start = out.reserve(PREAMBLE + of.plan.size as usize)?;
        let is_whole = of.plan.run(&mut wire, &decoder.clock, out, start + PREAMBLE).is_some()
            && wire.at <= record.range.end;
        if !is_whole {
            out.length = start;
        }
        is_whole.then_some(start + PREAMBLE)
    }

    #[inline(always)]
    fn word(&self, payload: usize, offset: u32) -> Option<u64> {
        ByteOrder::Little.u64(&self.pending.out.bytes, payload + offset as usize)
    }

    /// `None` if the record does not hold its fields.
    #[inline(always)]
    pub fn event(
        &mut self,
        bytes: &[u8],
        record: &Record,
        of: &EventPlan,
        time_ns: u64,
    ) -> Option<()> {
        let payload = self.rewrite(bytes, record, of)?;
        let tid = of.thread.and_then(|offset| self.word(payload, offset)).map_or(NO_TID, |key| {
            self.tids.get(&key).copied().unwrap_or_else(|| self.add_thread(key, time_ns))
        });
        let start = payload - PREAMBLE;
        self.pending.out.put(start, tid.into());
        self.pending.out.put(start + 8, record.ticks);
        let offsets = [start, payload, payload + of.plan.size as usize];
        let entry = Entry::event(time_ns, of.index, Entry::NO_CPU, offsets);
        self.entries.push(Entry { block: self.block, ..entry });
        Some(())
    }

    /// The loss that `record` reports, in a chunk that is needed from `from_ns`.
    pub fn read_loss(
        &mut self,
        bytes: &[u8],
        record: &Record,
        of: &EventPlan,
        from_ns: u64,
    ) -> Option<Loss> {
        let (lost, offset) = of.lost?;
        let count = self.rewrite(bytes, record, of).and_then(|payload| self.word(payload, offset));
        let to_ns = self.pending.decoder.clock.time_ns(record.ticks).max(from_ns);
        let loss = Loss { count, ..gaps::loss(Window { from_ns, to_ns }) };
        Some(match lost {
            // The JVM does not say when the lost events were, so any time until now may lack some.
            Lost::Bytes => Loss { unit: LossUnit::Bytes, ..loss },
            // No time is hidden: every other type of event was still recorded.
            Lost::Samples => Loss { from_ns: to_ns, spares_switches: true, ..loss },
        })
    }

    pub fn loss(&mut self, Loss { from_ns, to_ns, unit, count, spares_switches, .. }: Loss) {
        let entry = self
            .sideband(SidebandRecord::Loss { duration_ns: to_ns - from_ns, unit, count }, from_ns);
        if spares_switches {
            entry.payload = Entry::SPARES_SWITCHES;
        }
    }

    /// Names the chunk's new threads, since some have no event.
    pub fn introduce_threads(&mut self, time_ns: u64) {
        for key in self.pending.decoder.table.keys(self.pending.decoder.schema.threads) {
            if let Some((tid, name)) =
                self.thread(key).filter(|(tid, _)| !self.names.contains_key(tid))
            {
                self.name(tid, name, time_ns);
            }
        }
    }

    #[cold]
    fn add_thread(&mut self, key: u64, time_ns: u64) -> u32 {
        let tid = self.thread(key).map_or(NO_TID, |(tid, name)| {
            self.name(tid, name, time_ns);
            tid
        });
        self.tids.insert(key, tid);
        tid
    }

    fn thread(&self, key: u64) -> Option<(u32, Arc<[u8]>)> {
        let ChunkDecoder { pools, schema, .. } = &self.pending.decoder;
        pools::thread(Reference { pools: Some(pools), pool: schema.threads, key })
    }

    fn name(&mut self, tid: u32, name: Arc<[u8]>, time_ns: u64) {
        if !name.is_empty() && self.names.insert(tid, name.clone()).as_ref() != Some(&name) {
            self.sideband(SidebandRecord::Update(Update::Name { tid, pid: None, name }), time_ns);
        }
    }

    fn sideband(&mut self, sideband: SidebandRecord, time_ns: u64) -> &mut Entry {
        let entry = Entry::sideband(self.pending.sidebands.len(), time_ns, None);
        self.pending.sidebands.push(sideband);
        self.entries.push_mut(Entry { block: self.block, ..entry })
    }
}
