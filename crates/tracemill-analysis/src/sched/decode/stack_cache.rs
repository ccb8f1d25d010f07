//! The call chains that one decoder has lately had interned, by their bytes as they are stored.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use tracemill_model::Event;

use super::interner::StackOf;
use super::tables::{FutexWait, StackId};

const SLOTS: usize = 1 << 12;
/// A longer chain is not kept.
const MAX_BYTES: usize = 2 << 10;

/// All else on which the id of a chain depends, after the index of the event's type.
type Tag = (usize, Option<u32>, FutexWait);

#[derive(Clone)]
struct Slot {
    tag: Tag,
    bytes: Vec<u8>,
    id: StackId,
}

#[derive(Default)]
pub(super) struct StackCache(Vec<Option<Slot>>);

impl StackCache {
    /// The id of the chain of `event`, from `intern` unless it is cached.
    #[inline(always)]
    pub fn get(
        &mut self,
        event: &Event<'_>,
        of: StackOf,
        intern: impl FnOnce() -> Option<StackId>,
    ) -> Option<StackId> {
        let chain = event.event_type().roles.call_chain.as_ref();
        let bytes = chain.and_then(|chain| chain.bytes(event)).filter(|it| it.len() <= MAX_BYTES);
        let Some(bytes) = bytes else { return intern() };
        let tag = (event.type_index(), event.pid(), of.futex(event));
        if self.0.is_empty() {
            self.0 = vec![None; SLOTS];
        }
        let slot = &mut self.0[FxBuildHasher.hash_one((bytes, tag.1)) as usize % SLOTS];
        match slot {
            Some(slot) if slot.tag == tag && slot.bytes == bytes => Some(slot.id),
            _ => Some(slot.insert(Slot { tag, id: intern()?, bytes: bytes.into() }).id),
        }
    }
}
