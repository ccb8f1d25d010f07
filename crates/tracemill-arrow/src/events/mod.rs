//! Events as rows.
//!
//! The events of a batch are first sorted into their tables. Each column is then filled by a loop
//! of its own, in which nothing depends on the type of a value.

mod layout;
mod values;

use std::collections::HashMap;
use std::hint::black_box;

use tracemill::filter::Sieve;
use tracemill::{Batch, Event, EventType, Item, Loss, Result, Trace};
use tracemill_model::PerType;

use self::layout::{EventTable, Layout};
use crate::Origin;
use crate::table::{Sink, Table};

/// The bytes of this many events stay in the cache while their columns are filled.
const AT_ONCE: usize = 256;
/// When all tables together hold this much, the largest is shrunk.
const MAX_BYTES: usize = 48 << 20;

/// What decides the table of an event.
#[derive(Clone, Copy)]
pub enum Split {
    ByName,
    /// There is one table, with the columns of all types.
    #[cfg(feature = "frames")]
    Not,
}

pub struct EventTables<'a, S, F> {
    origins: &'a [Origin],
    split: Split,
    /// Makes the sink for a table of this name.
    make_sink: F,
    tables: Vec<EventTable<S>>,
    by_name: HashMap<String, usize>,
    /// For each type, its table and the index of its layout.
    places: PerType<(usize, usize)>,
    layouts: Vec<Layout>,
    /// By table, and their sum.
    bytes: Vec<usize>,
    all_bytes: usize,
    /// How many events each trace has given.
    pub counts: Vec<u64>,
}

/// The events that wait for each table, each after the index of its layout, and the tables that
/// have any.
#[derive(Default)]
struct Pending<'a> {
    events: Vec<Vec<(usize, Event<'a>)>>,
    tables: Vec<usize>,
}

impl<'a, S: Sink, F: FnMut(&str) -> S> EventTables<'a, S, F> {
    pub fn new(origins: &'a [Origin], split: Split, make_sink: F) -> Self {
        let (tables, by_name, places, layouts, bytes, all_bytes) = Default::default();
        let counts = vec![0; origins.len()];
        Self {
            origins,
            split,
            make_sink,
            tables,
            by_name,
            places,
            layouts,
            bytes,
            all_bytes,
            counts,
        }
    }

    /// Adds the chosen events, and shows `lose` the chosen losses, each after its trace's index.
    pub fn read(
        &mut self,
        trace: &mut Trace,
        sieve: &mut Sieve,
        mut lose: impl FnMut(usize, Loss) -> Result<()>,
    ) -> Result<()> {
        while let Some(batch) = sieve.next_batch(trace)? {
            let mut pending = Pending::default();
            fetch(&batch);
            for (block, item) in batch.items_with_blocks() {
                match item {
                    _ if !sieve.admits(&item) => {}
                    Item::Event(event) => self.add(event, &mut pending, sieve)?,
                    Item::Loss(loss) => lose(batch.block(block).0, loss)?,
                    Item::Update { .. } => {}
                }
            }
            let Pending { mut events, tables } = pending;
            tables.into_iter().try_for_each(|table| self.fill(table, &mut events[table]))?;
            self.shrink()?;
        }
        Ok(())
    }

    /// The table for `event_type`, which then has its columns, and the index of its layout.
    pub fn place(&mut self, event_type: &EventType) -> (usize, usize) {
        let name = match self.split {
            Split::ByName => &event_type.name[..],
            #[cfg(feature = "frames")]
            Split::Not => "",
        };
        let table = *self.by_name.entry(name.into()).or_insert_with(|| {
            self.tables.push(EventTable::new((self.make_sink)(name)));
            self.bytes.push(0);
            self.tables.len() - 1
        });
        self.layouts.push(self.tables[table].lay_out(event_type));
        (table, self.layouts.len() - 1)
    }

    pub fn into_tables(self) -> impl Iterator<Item = Table<S>> {
        self.tables.into_iter().map(|events| events.table)
    }

    #[inline(always)]
    fn add<'e>(
        &mut self,
        event: Event<'e>,
        pending: &mut Pending<'e>,
        sieve: &Sieve,
    ) -> Result<()> {
        const UNPLACED: (usize, usize) = (usize::MAX, 0);
        let mut place = *self.places.get(&event, |_| UNPLACED);
        if place == UNPLACED {
            place = self.place(event.event_type());
            *self.places.get(&event, |_| UNPLACED) = place;
        }
        let (table, layout) = place;
        if table >= pending.events.len() {
            pending.events.resize_with(table + 1, Vec::new);
        }
        let events = &mut pending.events[table];
        if events.is_empty() {
            events.reserve(AT_ONCE);
            pending.tables.push(table);
        }
        events.push((layout, event));
        self.tables[table].name(&event, sieve.context(event.trace()));
        if events.len() >= AT_ONCE { self.fill(table, events) } else { Ok(()) }
    }

    #[inline(never)]
    fn fill(&mut self, table: usize, events: &mut Vec<(usize, Event<'_>)>) -> Result<()> {
        for run in events.chunk_by(|a, b| a.1.trace() == b.1.trace()) {
            let trace = run[0].1.trace();
            self.counts[trace] += run.len() as u64;
            self.tables[table].fill(run, &self.layouts, &self.origins[trace]);
        }
        events.clear();
        let bytes = self.tables[table].table.pass_on()?;
        self.all_bytes = self.all_bytes - std::mem::replace(&mut self.bytes[table], bytes) + bytes;
        Ok(())
    }

    /// No row may be half filled.
    fn shrink(&mut self) -> Result<()> {
        while self.all_bytes > MAX_BYTES
            && let Some(largest) = (0..self.bytes.len()).max_by_key(|&table| self.bytes[table])
        {
            let bytes = self.tables[largest].table.shrink()?;
            self.all_bytes -= std::mem::replace(&mut self.bytes[largest], bytes) - bytes;
        }
        Ok(())
    }
}

/// Another core read the records. Asked for together, their bytes come many lines at a time.
fn fetch(batch: &Batch) {
    black_box(batch.events().fold(0, |all, event| {
        let (payload, id) = (event.payload(), event.tid().unwrap_or(0) as u8);
        all ^ id
            ^ payload.get(payload.len() / 2).unwrap_or(&0)
            ^ event.onward(0).get(payload.len() + 7).unwrap_or(&0)
    }));
}
