//! Buffers that come back to their reader when the last batch that has them is dropped.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use tracemill_model::{Block, Entry, SidebandRecord};

use crate::interleave::Run;

pub(crate) struct Buffers {
    recycler: SyncSender<Vec<u8>>,
    spare: Receiver<Vec<u8>>,
}

/// The items of one block, in the making.
#[derive(Default)]
pub(crate) struct Items {
    pub entries: Vec<Entry>,
    pub sidebands: Vec<SidebandRecord>,
}

impl Items {
    pub fn push_sideband(
        &mut self,
        sideband: SidebandRecord,
        time_ns: u64,
        cpu: Option<u32>,
    ) -> &mut Entry {
        self.sidebands.push(sideband);
        self.entries.push_mut(Entry::sideband(self.sidebands.len() - 1, time_ns, cpu))
    }
}

impl Buffers {
    pub fn new(max_spare: usize) -> Self {
        let (recycler, spare) = sync_channel(max_spare);
        Self { recycler, spare }
    }

    /// A buffer, with whatever it held before.
    pub fn take(&self) -> Vec<u8> {
        self.spare.try_iter().find(|spare| spare.capacity() > 0).unwrap_or_default()
    }

    /// A block that gives `bytes` back.
    pub fn block(&self, bytes: Vec<u8>, sidebands: Vec<SidebandRecord>) -> Block {
        let mut block = Block::of_sidebands(sidebands);
        (block.bytes, block.recycler) = (bytes, Some(self.recycler.clone()));
        block
    }

    pub fn run(&self, bytes: Vec<u8>, Items { entries, sidebands }: Items) -> Run {
        Run { blocks: vec![Arc::new(self.block(bytes, sidebands))], entries }
    }
}
