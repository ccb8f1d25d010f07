//! The ids that one decoder has lately had from the interner, which takes a lock and two hashes.

use rustc_hash::FxHashMap;
use tracemill_model::Event;

use super::interner::{Interner, SharedInterner};
use super::tables::{TaskId, padded};

/// The table grows with the number of threads, between these sizes.
const SLOTS: (usize, usize) = (1 << 10, 1 << 17);

/// What the latest events said of a thread, as they stored it, and the ids that came of it.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Slot {
    name: [u128; 2],
    tid: u32,
    /// The ids and the cgroup that go with `placed`.
    place: (u64, u64),
    named: Option<TaskId>,
    placed: Option<TaskId>,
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
    /// Set whenever the tables may have grown.
    pub has_missed: bool,
}

impl Cache {
    pub fn new(interner: SharedInterner) -> Self {
        let (generation, slots, evictions, interrupts, has_missed) = Default::default();
        Self { interner, generation, slots, evictions, interrupts, has_missed }
    }

    /// Comes before each batch, and drops the ids that the interner has forgotten.
    pub fn refresh(&mut self) {
        let generation = self.interner.lock().generation;
        if self.slots.is_empty() || generation != self.generation {
            (self.slots, self.generation) = (vec![Slot::default(); SLOTS.0], generation);
        }
    }

    /// The id for a thread of this name, and for its place if `running` is an event of its own.
    #[inline(always)]
    pub fn task(
        &mut self,
        (tid, name): (u32, &[u8]),
        is_idle: fn(u32) -> bool,
        running: Option<&Event<'_>>,
    ) -> TaskId {
        let (slot, key) = (&self.slots[self.index(tid, name)], name_key(name));
        // The idle tasks share a tid but not a name, which does not matter.
        let is_same = (slot.tid == tid) & ((slot.name == key) | (tid == 0));
        let known = match running {
            Some(event) => slot.placed.filter(|_| slot.place == place_key(event)),
            None => slot.named,
        };
        known.filter(|_| is_same).unwrap_or_else(|| self.miss((tid, name), is_idle, running))
    }

    #[cold]
    #[inline(never)]
    fn miss(
        &mut self,
        (tid, name): (u32, &[u8]),
        is_idle: fn(u32) -> bool,
        running: Option<&Event<'_>>,
    ) -> TaskId {
        let id = self.interner().task(if is_idle(tid) { 0 } else { tid }, name, running);
        self.evictions += usize::from(![0, tid].contains(&self.slots[self.index(tid, name)].tid));
        if self.evictions > self.slots.len() / 2 && self.slots.len() < SLOTS.1 {
            // Each half gets a copy. A slot in the wrong half is never found, and is soon replaced.
            self.slots.extend_from_within(..);
            self.evictions = 0;
        }
        let (index, name) = (self.index(tid, name), name_key(name));
        let slot = &mut self.slots[index];
        if slot.tid != tid || (slot.name != name && tid != 0) {
            *slot = Slot { tid, name, ..Slot::default() };
        }
        match running {
            Some(event) => (slot.placed, slot.place) = (Some(id), place_key(event)),
            None => slot.named = Some(id),
        }
        id
    }

    #[inline(always)]
    fn index(&self, tid: u32, name: &[u8]) -> usize {
        // Some systems number each kind of thread from 1, and have the kind in the top byte. And
        // events that give no name must not take the slot of those that do.
        (tid ^ (tid >> 24 << 8) ^ (u32::from(name.is_empty()) << 9)) as usize
            & (self.slots.len() - 1)
    }

    /// The index of the interrupt with this number in the type of `event`.
    #[inline(never)]
    pub fn interrupt(
        &mut self,
        event: &Event<'_>,
        number: i64,
        name: fn(&Event<'_>) -> String,
    ) -> u32 {
        let key = (event.type_index(), number);
        self.interrupts.get(&key).copied().unwrap_or_else(|| {
            let index = self.interner().interrupt(key, || name(event));
            self.interrupts.insert(key, index);
            index
        })
    }

    /// For what is not cached.
    pub fn interner(&mut self) -> std::sync::MutexGuard<'_, Interner> {
        self.has_missed = true;
        self.interner.lock()
    }
}

/// A name as it is stored, which may have anything after its NUL.
#[inline(always)]
fn name_key(name: &[u8]) -> [u128; 2] {
    let half = |half: &[u8]| half.first_chunk().map_or(0, |&half| u128::from_le_bytes(half));
    let halves = |name: &[u8]| [half(name), half(&name[16..])];
    match name.len() {
        16 => [half(name), 0],
        0 => [0; 2],
        32 => halves(name),
        _ => halves(&padded(name)),
    }
}

#[inline(always)]
fn place_key(event: &Event<'_>) -> (u64, u64) {
    let id = |id: Option<u32>| u64::from(id.unwrap_or(u32::MAX));
    (id(event.tid()) << 32 | id(event.pid()), event.cgroup_id().unwrap_or(0))
}
