//! The ids that one decoder has lately had from the interner, which takes a lock and two hashes.

use rustc_hash::FxHashMap;
use tracemill_model::Event;

use super::interner::{Interner, SharedInterner, StackOf, Turn};
use super::stack_cache::StackCache;
use super::tables::{StackId, TaskId};

/// The table grows with the number of threads, between these sizes.
const SLOTS: (usize, usize) = (1 << 10, 1 << 17);

/// A name as it is stored, with anything after its NUL. An array would be compared through memory,
/// which stalls for longer than all the rest of the decoding takes.
pub(super) type NameKey = (u128, u128);

/// The running thread's id, its process's and its cgroup's. Absent ones are all ones, and 0.
pub(super) type PlaceKey = (u32, u32, u64);

/// What the latest events said of a thread, as they stored it, and the ids that came of it.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Slot {
    name: NameKey,
    tid: u32,
    /// The ids and the cgroup that go with `placed` and `running`.
    place: PlaceKey,
    named: Option<TaskId>,
    placed: Option<TaskId>,
    /// From an event that tells its place but not its name.
    running: Option<TaskId>,
}

impl Slot {
    #[inline(always)]
    fn is_of(&self, tid: u32, name: Option<NameKey>, place: Option<PlaceKey>) -> bool {
        // The idle tasks share a tid but not a name, which does not matter.
        self.tid == tid
            && (name.is_none() && place.is_some()
                || self.name == name.unwrap_or((0, 0))
                || tid == 0)
    }
}

pub(super) struct Cache {
    pub interner: SharedInterner,
    /// The interner's, when the slots were last emptied.
    generation: u64,
    /// By the low bits of the tid.
    slots: Vec<Slot>,
    /// How often a thread has lost its slot to another since the table last grew.
    evictions: usize,
    interrupts: FxHashMap<(usize, i64), u32>,
    stacks: StackCache,
    /// Set whenever the tables may have grown.
    pub has_missed: bool,
    pub turn: Turn,
}

impl Cache {
    pub fn new(interner: SharedInterner) -> Self {
        let (generation, slots, evictions, interrupts, stacks, has_missed, turn) =
            Default::default();
        Self { interner, generation, slots, evictions, interrupts, stacks, has_missed, turn }
    }

    /// Comes before each batch, and drops the ids that the interner has forgotten.
    pub fn refresh(&mut self) {
        let generation = self.interner.lock().generation;
        if self.slots.is_empty() || generation != self.generation {
            (self.slots, self.generation) = (vec![Slot::default(); SLOTS.0], generation);
        }
    }

    /// The id for a thread, in its `place` if it is running, if that is cached.
    #[inline(always)]
    pub fn find(&self, tid: u32, name: Option<NameKey>, place: Option<PlaceKey>) -> Option<TaskId> {
        let slot = self.slots.get(self.index(tid, name.is_none() && place.is_none()))?;
        match (name, place) {
            _ if !slot.is_of(tid, name, place) => None,
            (_, None) => slot.named,
            (_, Some(place)) if slot.place != place => None,
            (Some(_), _) => slot.placed,
            (None, _) => slot.running,
        }
    }

    /// Whether the table is too large for the processor's cache.
    pub fn is_large(&self) -> bool {
        size_of_val(&self.slots[..]) > 1 << 20
    }

    /// Brings the slot of a thread into that cache.
    #[inline(always)]
    pub fn prefetch(&self, tid: u32) {
        std::hint::black_box(self.slots[self.index(tid, false)].tid);
    }

    /// What [`Cache::find`] lacks, from the interner. It is then cached.
    #[inline(never)]
    pub fn add(
        &mut self,
        (tid, is_idle): (u32, bool),
        name: Option<NameKey>,
        running: Option<&Event<'_>>,
    ) -> TaskId {
        let (place, is_bare) = (running.map(place_key), name.is_none() && running.is_none());
        self.evictions +=
            usize::from(![0, tid].contains(&self.slots[self.index(tid, is_bare)].tid));
        if self.evictions > self.slots.len() / 8 && self.slots.len() < SLOTS.1 {
            // Each half gets a copy. A slot in the wrong half is never found, and is soon replaced.
            self.slots.extend_from_within(..);
            self.evictions = 0;
        }
        let (index, stored) = (self.index(tid, is_bare), name.unwrap_or((0, 0)));
        let bytes = [stored.0.to_le_bytes(), stored.1.to_le_bytes()];
        let id = self.intern(|interner, _| {
            interner.task(if is_idle { 0 } else { tid }, bytes.as_flattened(), running)
        });
        let slot = &mut self.slots[index];
        if !slot.is_of(tid, name, place) {
            *slot = Slot { tid, name: stored, ..Slot::default() };
        }
        if let Some(place) = place.filter(|&place| place != slot.place) {
            (slot.place, slot.placed, slot.running) = (place, None, None);
        }
        *match (name, place) {
            (_, None) => &mut slot.named,
            (Some(_), _) => &mut slot.placed,
            (None, _) => &mut slot.running,
        } = Some(id);
        id
    }

    #[inline(always)]
    fn index(&self, tid: u32, is_bare: bool) -> usize {
        // Some systems number each kind of thread from 1, and have the kind in the top byte. And
        // events that give only a tid must not take the slot of those that give a name.
        (tid ^ (tid >> 24 << 8) ^ (u32::from(is_bare) << 9)) as usize & (self.slots.len() - 1)
    }

    /// The index of the interrupt with this number in the type of `event`.
    #[inline(never)]
    pub fn interrupt(
        &mut self,
        event: &Event<'_>,
        number: i64,
        name: fn(&Event<'_>) -> String,
    ) -> Option<u32> {
        let key = (event.type_index(), number);
        self.interrupts.get(&key).copied().or_else(|| {
            let index =
                self.intern(|interner, turn| interner.interrupt(key, || name(event), turn))?;
            self.interrupts.insert(key, index);
            Some(index)
        })
    }

    /// The id of the call chain of `event`.
    #[inline(never)]
    pub fn stack(&mut self, event: &Event<'_>, of: StackOf) -> Option<StackId> {
        let mut stacks = std::mem::take(&mut self.stacks);
        let intern = || self.intern(|interner, turn| interner.stack(event, of, turn));
        let id = stacks.get(event, of, intern);
        self.stacks = stacks;
        id
    }

    /// Asks the interner itself.
    #[inline(never)]
    pub fn intern<T>(&mut self, ask: impl FnOnce(&mut Interner, &mut Turn) -> T) -> T {
        self.has_missed = true;
        ask(&mut self.interner.lock(), &mut self.turn)
    }
}

/// The key of a name that is stored in one of the usual lengths.
#[inline(always)]
pub(super) fn name_key(name: &[u8]) -> Option<NameKey> {
    let half = |at: usize| Some(u128::from_le_bytes(*name[at..].first_chunk()?));
    match name.len() {
        16 => Some((half(0)?, 0)),
        32 => Some((half(0)?, half(16)?)),
        length => (length == 0).then_some((0, 0)),
    }
}

#[inline(always)]
pub(super) fn place_key(event: &Event<'_>) -> PlaceKey {
    let (tid, pid) = (event.tid().unwrap_or(u32::MAX), event.pid().unwrap_or(u32::MAX));
    (tid, pid, event.cgroup_id().unwrap_or(0))
}
