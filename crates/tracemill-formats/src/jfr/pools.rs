//! A chunk's constant pools: threads, classes, methods, stack traces and strings.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use tracemill_model::{Block, Damage, Detail, Field, PoolEntry, Pools, Reference, Text, Value};

use super::chunk::Chunk;
use super::plan::Out;
use super::schema::Schema;
use super::show;
use super::wire::{Record, Wire};

/// The most text of one chunk's entries that is kept.
const MAX_SHOWN_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
struct Slot {
    offset: u32,
    /// Its number among the entries of all pools.
    index: u32,
}

/// An entry in brief and whole, each once it has been shown.
type Shown = [OnceLock<Box<str>>; 2];

struct Pool {
    layout: Field,
    slots: FxHashMap<u64, Slot>,
}

/// The pools of one chunk, by their numbers.
#[derive(Default)]
pub struct Table {
    pools: Vec<Option<Pool>>,
    block: Block,
    slots: u32,
    /// By slot. Many events share a stack, and many stacks a method.
    shown: OnceLock<Box<[Shown]>>,
    shown_bytes: AtomicUsize,
}

/// A chunk's table, and that of the chunk before, which has a few entries that it lacks.
pub struct Tables {
    pub own: Arc<Table>,
    pub earlier: Option<Arc<dyn Pools>>,
}

impl Table {
    pub fn load(
        chunk: &Chunk,
        checkpoints: &[Range<usize>],
        schema: &Schema,
        damage: &mut Vec<Damage>,
    ) -> Self {
        let (mut table, mut out, mut bytes) = (Self::default(), Out::default(), Vec::new());
        // Where a key repeats, the earliest checkpoint counts, as it does for the JDK.
        for range in checkpoints.iter().rev() {
            let problem =
                "a checkpoint cannot be decoded, so some threads, stacks and names may be missing";
            let added = chunk.read(range.clone(), &mut bytes).and_then(|()| {
                table
                    .add(&bytes, chunk, schema, &mut out)
                    .ok_or_else(|| chunk.damage(range.start, problem))
            });
            damage.extend(added.err());
        }
        table.block.bytes = out.bytes;
        table
    }

    fn add(
        &mut self,
        checkpoint: &[u8],
        chunk: &Chunk,
        schema: &Schema,
        out: &mut Out,
    ) -> Option<()> {
        let mut wire = Wire::new(checkpoint, Record::at(checkpoint, 0)?.fields);
        let (_duration, _back, _purpose) = (wire.varint()?, wire.varint()?, wire.byte()?);
        for _ in 0..wire.count()? {
            let (type_id, count @ 1..) = (wire.varint()?, wire.count()?) else { continue };
            let of = schema.pools.get(&type_id)?;
            self.pools.resize_with(self.pools.len().max(of.number as usize + 1), || None);
            let pool = self.pools[of.number as usize].get_or_insert_with(|| Pool {
                layout: of.layout.clone(),
                slots: FxHashMap::default(),
            });
            for _ in 0..count {
                let (key, at) = (wire.varint()?, out.reserve(of.plan.size as usize)?);
                of.plan.run(&mut wire, &chunk.clock, out, at)?;
                pool.slots.insert(key, Slot { offset: at as u32, index: self.slots });
                self.slots += 1;
            }
        }
        Some(())
    }

    pub fn keys(&self, pool: u64) -> Vec<u64> {
        let mut keys: Vec<_> =
            self.pool(pool).into_iter().flat_map(|pool| pool.slots.keys()).copied().collect();
        keys.sort_unstable();
        keys
    }

    #[inline]
    fn pool(&self, number: u64) -> Option<&Pool> {
        self.pools.get(number as usize)?.as_ref()
    }

    #[inline]
    fn slot(&self, pool: u64, key: u64) -> Option<(&Field, Slot)> {
        let pool = self.pool(pool)?;
        Some((&pool.layout, *pool.slots.get(&key)?))
    }

    fn show(&self, slot: Slot, reference: Reference<'_>, detail: Detail, out: &mut Text) {
        let all = self.shown.get_or_init(|| vec![Shown::default(); self.slots as usize].into());
        let shown = &all[slot.index as usize][usize::from(detail == Detail::Whole)];
        if let Some(text) = shown.get() {
            return out.raw(text);
        }
        let start = out.position();
        show::entry(Value::Reference(reference), detail, out);
        let text = &out.as_bytes()[start..];
        if self.shown_bytes.load(Ordering::Relaxed) < MAX_SHOWN_BYTES {
            self.shown_bytes.fetch_add(text.len(), Ordering::Relaxed);
            shown.get_or_init(|| String::from_utf8_lossy(text).into());
        }
    }
}

impl Pools for Tables {
    fn find(&self, pool: u64, key: u64) -> Option<PoolEntry<'_>> {
        let Some((layout, slot)) = self.own.slot(pool, key) else {
            let pools = self.earlier.as_ref();
            return Some(PoolEntry { pools, ..pools?.find(pool, key)? });
        };
        Some(PoolEntry { layout, block: &self.own.block, offset: slot.offset, pools: None })
    }

    fn write(&self, reference: Reference<'_>, detail: Detail, out: &mut Text) {
        match self.own.slot(reference.pool, reference.key) {
            Some((_, slot)) => self.own.show(slot, reference, detail, out),
            None => Reference { pools: self.earlier.as_ref(), ..reference }.write(detail, out),
        }
    }
}

/// The kernel's id for a thread, unless it is virtual, and its name.
pub fn thread(reference: Reference<'_>) -> Option<(u32, Arc<[u8]>)> {
    let thread = reference.resolve()?;
    let tid = thread.member("osThreadId")?.as_u64()?.try_into().ok().filter(|&tid| tid != 0)?;
    Some((tid, show::thread_name(thread).unwrap_or_default().into()))
}
