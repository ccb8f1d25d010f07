//! Gathers a stream's decoded records into blocks.

use std::sync::Arc;

use tracemill_model::{Entry, SidebandRecord, Stream, Update};

use crate::buffers::Buffers;
use crate::ctf::conventions::{NameCache, ThreadUpdate};
use crate::ctf::decode::Output;
use crate::interleave::Run;

const MAX_SPARE_BUFFERS: usize = 32;
/// A packet whose fields differ from the last one's starts a block.
const MAX_BLOCKS: usize = 16;
const NAME_SLOTS: usize = 1024;

pub struct RunBuilder {
    pub out: Output,
    pub run: Run,
    sidebands: Vec<SidebandRecord>,
    /// By the low bits of a tid: where in `sidebands` its name may be.
    names: Box<[u32; NAME_SLOTS]>,
    /// The length of the packet's fields at the start of `out`, once they are there.
    fields: Option<usize>,
    /// Bytes of the file that are read at a time.
    pub length: usize,
    buffers: Buffers,
}

impl RunBuilder {
    pub fn new(length: usize) -> Self {
        let (out, run, sidebands) = Default::default();
        let (names, buffers) = (Box::new([0; _]), Buffers::new(MAX_SPARE_BUFFERS));
        Self { out, run, sidebands, names, fields: None, length, buffers }
    }

    pub fn max_entries(&self) -> usize {
        self.length / 24
    }

    pub fn max_bytes(&self) -> usize {
        2 * self.length
    }

    pub fn is_full(&self) -> bool {
        self.run.entries.len() >= self.max_entries()
            || self.out.used >= self.max_bytes() && !self.run.entries.is_empty()
            || self.run.blocks.len() >= MAX_BLOCKS
    }

    /// The index that the open block will have.
    pub fn block(&self) -> u32 {
        self.run.blocks.len() as u32
    }

    #[inline(always)]
    pub fn add_sideband(&mut self, sideband: SidebandRecord, time_ns: u64, cpu: Option<u32>) {
        self.refer_to(self.sidebands.len(), time_ns, cpu);
        self.sidebands.push(sideband);
    }

    /// A thread is named each time that it runs, but its block need hold the name only once.
    #[inline(always)]
    pub fn add_update(&mut self, update: ThreadUpdate<'_>, time_ns: u64, names: &mut NameCache) {
        let update = match update {
            ThreadUpdate::Fork(update) => update,
            ThreadUpdate::Name { tid, pid, name } => {
                let slot = &mut self.names[tid as usize % NAME_SLOTS];
                let index = *slot as usize;
                if let Some(SidebandRecord::Update(Update::Name { tid: t, pid: p, name: held })) =
                    self.sidebands.get(index)
                    && (*t, *p, &**held) == (tid, pid, name)
                {
                    return self.refer_to(index, time_ns, None);
                }
                *slot = self.sidebands.len() as u32;
                Update::Name { tid, pid, name: names.shared_name(tid, name) }
            }
        };
        self.add_sideband(SidebandRecord::Update(update), time_ns, None);
    }

    #[inline(always)]
    fn refer_to(&mut self, sideband: usize, time_ns: u64, cpu: Option<u32>) {
        self.run
            .entries
            .push(Entry { block: self.block(), ..Entry::sideband(sideband, time_ns, cpu) });
    }

    /// Makes the open block one that starts with these fields of a packet.
    pub fn enter(&mut self, fields: &[u8], stream: &Arc<Stream>) {
        match self.fields {
            Some(length) if self.out.bytes[..length] == *fields => return,
            Some(_) => self.close_block(stream),
            None => {}
        }
        if self.out.bytes.is_empty() {
            self.out.bytes = self.buffers.take();
        }
        self.out.bytes.resize(self.out.bytes.len().max(fields.len()), 0);
        self.out.put(0, fields);
        (self.out.used, self.fields) = (fields.len(), Some(fields.len()));
        self.run.entries.reserve(self.max_entries().saturating_sub(self.run.entries.len()));
    }

    fn close_block(&mut self, stream: &Arc<Stream>) {
        let used = std::mem::take(&mut self.out.used);
        self.fields = None;
        if self.run.entries.last().is_none_or(|last| last.block != self.block()) {
            return;
        }
        // A few records are not worth holding on to a whole buffer for.
        let is_copied = used < self.out.bytes.len() / 4;
        let bytes = if is_copied {
            self.out.bytes[..used].to_vec()
        } else {
            std::mem::take(&mut self.out.bytes)
        };
        let is_usual = !is_copied && bytes.len() <= 2 * self.max_bytes();
        let sidebands = Vec::with_capacity(self.sidebands.len() * 5 / 4);
        let mut block =
            self.buffers.block(bytes, std::mem::replace(&mut self.sidebands, sidebands));
        block.recycler.take_if(|_| !is_usual);
        block.stream = Some(stream.clone());
        self.run.blocks.push(Arc::new(block));
    }

    /// What has been gathered, unless that is nothing.
    pub fn finish(&mut self, stream: &Arc<Stream>) -> Option<Run> {
        self.close_block(stream);
        let mut run = std::mem::take(&mut self.run);
        if run.entries.len() < run.entries.capacity() / 4 {
            run.entries.shrink_to_fit();
        }
        (!run.entries.is_empty()).then_some(run)
    }
}
