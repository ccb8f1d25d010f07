//! A map for the ids that every event has, such as tids.

use rustc_hash::FxHashMap;

/// Kernels hand out ids in sequence, so those in use together rarely share their low bits.
const SLOTS: usize = 4096;

/// A hash map behind a table indexed by the key's low bits, which answers nearly every look-up
/// with one load.
#[derive(Clone, Debug)]
pub struct IdMap<V> {
    latest: Box<[Option<(u64, V)>; SLOTS]>,
    all: FxHashMap<u64, V>,
}

impl<V: Copy> Default for IdMap<V> {
    fn default() -> Self {
        Self { latest: Box::new([None; SLOTS]), all: FxHashMap::default() }
    }
}

impl<V: Copy> IdMap<V> {
    /// The value for `id`.
    #[inline(always)]
    pub fn get(&self, id: impl Into<u64>) -> Option<V> {
        let id = id.into();
        match self.latest[id as usize % SLOTS] {
            Some((held, value)) if held == id => Some(value),
            _ => self.look_up(id),
        }
    }

    #[cold]
    #[inline(never)]
    fn look_up(&self, id: u64) -> Option<V> {
        self.all.get(&id).copied()
    }

    /// Sets the value for `id`.
    pub fn insert(&mut self, id: impl Into<u64>, value: V) {
        let id = id.into();
        self.latest[id as usize % SLOTS] = Some((id, value));
        self.all.insert(id, value);
    }

    /// Forgets `id`.
    pub fn remove(&mut self, id: impl Into<u64>) {
        let id = id.into();
        self.latest[id as usize % SLOTS].take_if(|(held, _)| *held == id);
        self.all.remove(&id);
    }
}
