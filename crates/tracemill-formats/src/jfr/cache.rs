//! The chunks of a recording, and the types and pools of those that were used lately.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use tracemill_model::{Damage, Pools};

use super::chunk::{Chunk, ChunkClock};
use super::pools::{Table, Tables};
use super::schema::{Catalog, Schema};
use super::survey::Survey;
use super::wire::{Record, Wire};

const MAX_KEPT: usize = 4;

/// What is needed to decode a chunk's events.
#[derive(Clone)]
pub struct ChunkDecoder {
    pub chunk: usize,
    pub clock: ChunkClock,
    pub schema: Arc<Schema>,
    pub table: Arc<Table>,
    pub pools: Arc<dyn Pools>,
}

pub struct ChunkCache {
    pub chunks: Vec<Chunk>,
    pub surveys: Vec<Survey>,
    pub catalog: Catalog,
    pub damage: Vec<Damage>,
    kept: VecDeque<(usize, Arc<Schema>, Arc<Table>)>,
    /// A chunk may be loaded more than once, but its damage is reported once.
    loaded: HashSet<usize>,
}

impl ChunkCache {
    pub fn new(chunks: Vec<Chunk>, catalog: Catalog, damage: Vec<Damage>) -> Self {
        let (surveys, kept, loaded) = Default::default();
        Self { chunks, surveys, catalog, damage, kept, loaded }
    }

    pub fn decoder(&mut self, chunk: usize) -> ChunkDecoder {
        let before = chunk
            .checked_sub(1)
            .filter(|&before| self.chunks[chunk].continues(&self.chunks[before]));
        let earlier =
            before.map(|before| Arc::new(Tables { own: self.load(before).1, earlier: None }) as _);
        let (schema, table) = self.load(chunk);
        let pools = Arc::new(Tables { own: table.clone(), earlier });
        ChunkDecoder { chunk, clock: self.chunks[chunk].clock, schema, table, pools }
    }

    fn load(&mut self, index: usize) -> (Arc<Schema>, Arc<Table>) {
        let found = self.kept.iter().position(|(held, ..)| *held == index);
        let (_, schema, table) = found.and_then(|at| self.kept.remove(at)).unwrap_or_else(|| {
            let mut damage = Vec::new();
            let (schema, table) = self.read(index, &mut damage).unwrap_or_default();
            if self.loaded.insert(index) {
                self.damage.append(&mut damage);
            }
            (index, schema, Arc::new(table))
        });
        self.kept.push_front((index, schema.clone(), table.clone()));
        self.kept.truncate(MAX_KEPT);
        (schema, table)
    }

    fn read(&mut self, index: usize, damage: &mut Vec<Damage>) -> Option<(Arc<Schema>, Table)> {
        let (chunk, survey, mut bytes) = (&self.chunks[index], &self.surveys[index], Vec::new());
        let schema = survey.metadata.clone().and_then(|range| {
            chunk.read(range, &mut bytes).ok()?;
            self.catalog.schema(Wire::new(&bytes, Record::at(&bytes, 0)?.fields))
        });
        let is_declared = |id| schema.as_ref().is_some_and(|schema| schema.events.contains_key(id));
        let unknown: u64 =
            survey.counts.iter().filter(|(id, _)| !is_declared(*id)).map(|(_, count)| count).sum();
        if unknown > 0 || schema.is_none() {
            let why =
                if schema.is_some() { "does not describe them" } else { "is missing or damaged" };
            let events = tracemill_model::words::counted(unknown, "event");
            damage.push(
                chunk.damage(
                    0,
                    format!("{events} of this chunk cannot be read: its metadata {why}"),
                ),
            );
        }
        let table = Table::load(chunk, &survey.checkpoints, schema.as_ref()?, damage);
        Some((schema?, table))
    }
}
