//! Makes decoded records into chunks for the sorter, and gets their buffers back afterwards.

use std::sync::Arc;

use tracemill_model::{Batch, Decode, Registry};

use super::decode::Items;
use super::sorter::Chunk;
use crate::buffers::Buffers;

/// More than are ever in use at once.
const MAX_SPARE_BUFFERS: usize = 1024;

pub(super) struct ChunkMaker {
    pub registry: Registry,
    pub decoder: Option<Box<dyn Decode>>,
    buffers: Buffers,
}

impl ChunkMaker {
    pub fn new(registry: Registry) -> Self {
        Self { registry, decoder: None, buffers: Buffers::new(MAX_SPARE_BUFFERS) }
    }

    pub fn buffer(&self) -> Vec<u8> {
        self.buffers.take()
    }

    pub fn recycle(&self, bytes: Vec<u8>) {
        drop(self.buffers.block(bytes, Vec::new()));
    }

    pub fn make(&mut self, bytes: Vec<u8>, items: Items) -> Chunk {
        let block = Arc::new(self.buffers.block(bytes, items.sidebands));
        let Some(decoder) = &mut self.decoder else { return Chunk::new(block, items.entries) };
        let batch = Batch::new(self.registry.types(), vec![block], items.entries);
        let (mut blocks, entries) = decoder.decode(&batch).into_parts();
        Chunk::new(blocks.remove(0), entries)
    }
}
