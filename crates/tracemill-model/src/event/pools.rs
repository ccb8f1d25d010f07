//! Values that many events share and refer to by key, such as stack traces.

use std::fmt;
use std::sync::Arc;

use crate::event::schema::Region;
use crate::{Block, Field, Kind, Struct, Text, Value};

/// Tables of shared values, each with a number.
pub trait Pools: Send + Sync {
    /// The entry `key` of `pool`.
    fn find(&self, pool: u64, key: u64) -> Option<PoolEntry<'_>>;

    /// Appends what `reference`, which is into these pools, names. Only a format knows how much of
    /// an entry people want, since entries can refer to each other without end.
    fn write(&self, reference: Reference<'_>, _detail: Detail, out: &mut Text) {
        out.raw("#");
        out.unsigned(reference.key);
    }
}

impl fmt::Debug for dyn Pools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pools")
    }
}

/// Where an entry of a pool is.
#[derive(Clone, Copy, Debug)]
pub struct PoolEntry<'a> {
    /// Its layout.
    pub layout: &'a Field,
    /// The block that holds it.
    pub block: &'a Block,
    /// Its offset there.
    pub offset: u32,
    /// What its own references mean, if that is not the pools that were asked.
    pub pools: Option<&'a Arc<dyn Pools>>,
}

/// How much of a long value to show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Its start, such as the innermost frames of a stack.
    Brief,
    /// All of it.
    Whole,
}

/// A key into a constant pool, looked up only when asked.
#[derive(Clone, Copy, Debug)]
pub struct Reference<'a> {
    /// The pools, if the block has any. The same pool and key in them always name the same value.
    #[doc(hidden)]
    pub pools: Option<&'a Arc<dyn Pools>>,
    /// Which pool.
    pub pool: u64,
    /// The key as it is stored.
    pub key: u64,
}

impl<'a> Reference<'a> {
    /// The entry that the key names, if the pool has it.
    #[inline]
    pub fn resolve(&self) -> Option<Value<'a>> {
        let PoolEntry { layout, block, offset, pools } = self.pools?.find(self.pool, self.key)?;
        let (pools, end) = (pools.or(self.pools), block.bytes.len() as u32);
        let region = Region { block, pools, record: offset, payload: offset, end };
        // Nearly every entry is a structure, which is quickest made here.
        match &layout.kind {
            Kind::Struct(members) => Some(Value::Struct(Struct {
                region: region.nested(layout.range_in(region)?),
                members,
            })),
            _ => layout.value_in(region),
        }
    }

    /// Appends the entry for people to read.
    #[doc(hidden)]
    #[inline]
    pub fn write(self, detail: Detail, out: &mut Text) {
        match self.pools {
            Some(pools) => pools.write(self, detail, out),
            None => out.raw("null"),
        }
    }
}
