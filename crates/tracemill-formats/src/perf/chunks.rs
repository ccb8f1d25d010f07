//! Makes decoded records into chunks for the sorter, and gets their buffers back afterwards.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use tracemill_model::{Batch, Block, Condenser, Registry};

use super::decode::Items;
use super::sorter::Chunk;

/// More than are ever in use at once.
const MOST_SPARE_BUFFERS: usize = 1024;

pub(super) struct ChunkMaker {
    pub registry: Registry,
    pub condenser: Option<Condenser>,
    recycler: SyncSender<Vec<u8>>,
    spare: Receiver<Vec<u8>>,
}

impl ChunkMaker {
    pub fn new(registry: Registry) -> Self {
        let (recycler, spare) = sync_channel(MOST_SPARE_BUFFERS);
        Self { registry, condenser: None, recycler, spare }
    }

    pub fn buffer(&self) -> Vec<u8> {
        std::iter::from_fn(|| self.spare.try_recv().ok())
            .find(|spare| spare.capacity() > 0)
            .unwrap_or_default()
    }

    pub fn recycle(&self, bytes: Vec<u8>) {
        drop(self.block(bytes, Vec::new()));
    }

    fn block(&self, bytes: Vec<u8>, asides: Vec<tracemill_model::Aside>) -> Block {
        Block { bytes, asides, pools: None, stream: None, recycler: Some(self.recycler.clone()) }
    }

    pub fn make(&mut self, bytes: Vec<u8>, items: Items) -> Chunk {
        let block = Arc::new(self.block(bytes, items.asides));
        let Some(condense) = &mut self.condenser else { return Chunk::new(block, items.entries) };
        let batch = Batch::new(self.registry.types(), vec![block], items.entries);
        let (mut blocks, entries) = condense(batch).into_batch().into_parts();
        Chunk::new(blocks.remove(0), entries)
    }
}
