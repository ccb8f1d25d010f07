//! The first scan: where each chunk's metadata and pools are, and which of its events began before
//! it did. Those few are all that keeps the chunks from being read one after another.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tracemill_model::filter::Window;
use tracemill_model::{Damage, joined};

use super::chunk::{Chunk, HEADER};
use super::wire::{CHECKPOINT, METADATA, Record, Wire};

/// With more early events than this, the whole chunk is held from the time of the first.
const MAX_EARLY: usize = 1024;
/// This much is read at a time, so that it is scanned in the cache.
const PIECE: usize = 256 << 10;
const MAX_THREADS: usize = 4;
/// The JVM's own types and the first of a program's have ids below this.
const COMMON_IDS: usize = 4096;

#[derive(Default)]
pub struct Survey {
    pub metadata: Option<Range<usize>>,
    pub checkpoints: Vec<Range<usize>>,
    pub metadata_records: u64,
    /// How many events there are of each type id.
    pub counts: FxHashMap<u64, u64>,
    pub span: Option<Window>,
    /// The time from which the chunk is needed, and the time and place of each event before that.
    pub due_ns: u64,
    pub early: Vec<(u64, Range<usize>)>,
    pub damage: Option<Damage>,
}

/// Surveys `chunks` on several threads.
pub fn all(chunks: &[Chunk]) -> Vec<Survey> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let each = |chunks: &[Chunk]| {
        let mut bytes = Vec::new();
        chunks.iter().map(|chunk| Survey::of(chunk, &mut bytes)).collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        let mut shares = chunks.chunks(chunks.len().div_ceil(threads).max(1));
        let own = shares.next().unwrap_or_default();
        let others: Vec<_> = shares.map(|share| scope.spawn(move || each(share))).collect();
        let mut surveys = each(own);
        for other in others {
            surveys.extend(joined(other.join()));
        }
        surveys
    })
}

impl Survey {
    fn of(chunk: &Chunk, bytes: &mut Vec<u8>) -> Self {
        let mut survey = Self { due_ns: chunk.clock.start_ns, ..Self::default() };
        let mut common = vec![0; COMMON_IDS];
        survey.damage = survey.scan(chunk, bytes, &mut common).err();
        let counted = (0..).zip(common).filter(|&(_, count)| count > 0);
        survey.counts.extend(counted.map(|(id, count)| (id, count.into())));
        if let Some(span) = survey.span.filter(|_| survey.early.len() > MAX_EARLY) {
            (survey.due_ns, survey.early) = (span.from_ns, Vec::new());
        }
        survey
    }

    fn scan(
        &mut self,
        chunk: &Chunk,
        bytes: &mut Vec<u8>,
        common: &mut [u32],
    ) -> Result<(), Damage> {
        let (mut at, mut length) = (HEADER, PIECE);
        while at < chunk.size {
            let end = chunk.size.min(at + length);
            chunk.read(at..end, bytes)?;
            match self.take_records(bytes, at, chunk, common) {
                taken @ 1.. => (at, length) = (at + taken, PIECE),
                0 if end < chunk.size => length *= 2,
                0 if chunk.is_cut => break,
                0 => {
                    chunk.read(0..chunk.size, bytes)?;
                    self.salvage(bytes, at, chunk);
                    let rest = chunk.size - at;
                    return Err(chunk.damage(at, format!("a record's size is impossible, so the events in the last {rest} bytes of the chunk are lost")));
                }
            }
        }
        Ok(())
    }

    /// Takes in the whole records of `bytes`, which lie at `base`, and says how long they are.
    fn take_records(
        &mut self,
        bytes: &[u8],
        base: usize,
        chunk: &Chunk,
        common: &mut [u32],
    ) -> usize {
        let (mut at, clock) = (0, chunk.clock);
        let Window { mut from_ns, mut to_ns } =
            self.span.unwrap_or(Window { from_ns: u64::MAX, to_ns: 0 });
        while let Some(Record { type_id, ticks, range, .. }) = Record::at(bytes, at) {
            at = range.end;
            let range = base + range.start..base + range.end;
            match type_id {
                METADATA => self.add_metadata(range, chunk),
                CHECKPOINT => self.checkpoints.push(range),
                _ => {
                    match common.get_mut(type_id as usize) {
                        Some(count) => *count += 1,
                        None => *self.counts.entry(type_id).or_default() += 1,
                    }
                    let time_ns = clock.time_ns(ticks);
                    (from_ns, to_ns) = (from_ns.min(time_ns), to_ns.max(time_ns));
                    if time_ns < clock.start_ns && self.early.len() <= MAX_EARLY {
                        self.early.push((time_ns, range));
                    }
                }
            }
        }
        self.span = (from_ns <= to_ns).then_some(Window { from_ns, to_ns });
        at
    }

    /// The one that the header names counts; failing that, the last.
    fn add_metadata(&mut self, range: Range<usize>, chunk: &Chunk) {
        self.metadata_records += 1;
        if self.metadata.as_ref().is_none_or(|held| held.start as u64 != chunk.metadata_offset) {
            self.metadata = Some(range);
        }
    }

    /// Finds through the header the metadata and the pools that lie beyond damage at `from`.
    fn salvage(&mut self, bytes: &[u8], from: usize, chunk: &Chunk) {
        let record = |at: u64, type_id| {
            let record = Record::at(
                bytes,
                usize::try_from(at).ok().filter(|&at| from < at && at < bytes.len())?,
            )?;
            (record.type_id == type_id).then_some(record)
        };
        if let Some(metadata) = record(chunk.metadata_offset, METADATA) {
            self.add_metadata(metadata.range, chunk);
        }
        let last = record(chunk.checkpoint_offset, CHECKPOINT);
        let chain = std::iter::successors(last, |later| {
            let mut wire = Wire::new(bytes, later.fields);
            let (_duration, back) = (wire.varint()?, wire.varint()? as i64);
            let earlier = record((later.range.start as u64).checked_add_signed(back)?, CHECKPOINT)?;
            (earlier.range.end <= later.range.start).then_some(earlier)
        });
        self.checkpoints.extend(chain.map(|record| record.range));
        self.checkpoints.sort_by_key(|range| range.start);
    }
}
