//! The ids that one decoder has lately had from the interner, which takes a lock and two hashes.

use rustc_hash::FxHashMap;
use tracemill_model::Event;

use super::interner::{Interner, SharedInterner, Turn};
use super::tables::TaskId;

/// The table grows with the number of threads, between these sizes.
const SLOTS: (usize, usize) = (1 << 10, 1 << 17);

/// A name as it is stored, with anything after its NUL. An array would be compared through memory,
/// which stalls for longer than all the rest of the decoding takes.
pub(super) type NameKey = (u128, u128);

/// What the latest events said of a thread, as they stored it, and the ids that came of it.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Slot {
    name: NameKey,
    tid: u32,
    /// The ids and the cgroup that go with `placed`.
    place: (u32, u32, u64),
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
    pub turn: Turn,
}

impl Cache {
    pub fn new(interner: SharedInterner) -> Self {
        let (generation, slots, evictions, interrupts, has_missed, turn) = Default::default();
        Self { interner, generation, slots, evictions, interrupts, has_missed, turn }
    }

    /// Comes before each batch, and drops the ids that the interner has forgotten.
    pub fn refresh(&mut self) {
        let generation = self.interner.lock().generation;
        if self.slots.is_empty() || generation != self.generation {
            (self.slots, self.generation) = (vec![Slot::default(); SLOTS.0], generation);
        }
    }

    /// The id for a thread, and for its place if `running` is an event of its own, if it is cached.
    #[inline(always)]
    pub fn find(
        &self,
        tid: u32,
        name: Option<NameKey>,
        running: Option<&Event<'_>>,
    ) -> Option<TaskId> {
        let slot = self.slots.get(self.index(tid, name))?;
        // The idle tasks share a tid but not a name, which does not matter.
        if slot.tid != tid || (slot.name != name.unwrap_or((0, 0)) && tid != 0) {
            return None;
        }
        match running {
            Some(event) if slot.place == place_key(event) => slot.placed,
            Some(_) => None,
            None => slot.named,
        }
    }

    /// The same from the interner, which is then cached.
    #[inline(never)]
    pub fn add(
        &mut self,
        (tid, is_idle): (u32, bool),
        name: Option<NameKey>,
        running: Option<&Event<'_>>,
    ) -> TaskId {
        self.evictions += usize::from(![0, tid].contains(&self.slots[self.index(tid, name)].tid));
        if self.evictions > self.slots.len() / 2 && self.slots.len() < SLOTS.1 {
            // Each half gets a copy. A slot in the wrong half is never found, and is soon replaced.
            self.slots.extend_from_within(..);
            self.evictions = 0;
        }
        let (index, name) = (self.index(tid, name), name.unwrap_or((0, 0)));
        let bytes = [name.0.to_le_bytes(), name.1.to_le_bytes()];
        let id = self.intern(|interner, _| {
            interner.task(if is_idle { 0 } else { tid }, bytes.as_flattened(), running)
        });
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
    fn index(&self, tid: u32, name: Option<NameKey>) -> usize {
        // Some systems number each kind of thread from 1, and have the kind in the top byte. And
        // events that give no name must not take the slot of those that do.
        (tid ^ (tid >> 24 << 8) ^ (u32::from(name.is_none()) << 9)) as usize
            & (self.slots.len() - 1)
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

    /// Asks the interner itself.
    #[inline(never)]
    pub fn intern<T>(&mut self, ask: impl FnOnce(&mut Interner, &mut Turn) -> T) -> T {
        self.has_missed = true;
        ask(&mut self.interner.lock(), &mut self.turn)
    }
}

#[inline(always)]
fn place_key(event: &Event<'_>) -> (u32, u32, u64) {
    let (tid, pid) = (event.tid().unwrap_or(u32::MAX), event.pid().unwrap_or(u32::MAX));
    (tid, pid, event.cgroup_id().unwrap_or(0))
}
