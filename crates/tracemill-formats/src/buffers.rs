//! Buffers that come back to their reader when the last batch that has them is dropped.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use tracemill_model::{Aside, Block, Pools};

pub(crate) struct Buffers {
    recycler: SyncSender<Vec<u8>>,
    spare: Receiver<Vec<u8>>,
}

impl Buffers {
    pub fn new(most_spare: usize) -> Self {
        let (recycler, spare) = sync_channel(most_spare);
        Self { recycler, spare }
    }

    /// A buffer, with whatever it held before.
    pub fn take(&self) -> Vec<u8> {
        self.spare.try_iter().find(|spare| spare.capacity() > 0).unwrap_or_default()
    }

    pub fn block(&self, bytes: Vec<u8>, asides: Vec<Aside>) -> Arc<Block> {
        self.pooled_block(bytes, asides, None)
    }

    pub fn pooled_block(
        &self,
        bytes: Vec<u8>,
        asides: Vec<Aside>,
        pools: Option<Arc<dyn Pools>>,
    ) -> Arc<Block> {
        let recycler = Some(self.recycler.clone());
        Arc::new(Block { bytes, asides, pools, stream: None, recycler })
    }
}
