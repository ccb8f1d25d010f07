//! The events of one chunk in the order of their starts.

use rustc_hash::{FxHashMap, FxHashSet};
use tracemill_model::Damage;

use super::chunk::{Chunk, HEADER};
use super::draft::Pen;
use super::schema::{EventPlan, Schema};
use super::shelf::Decoding;
use super::survey::Survey;
use super::wire::{CHECKPOINT, Record};

/// It passes from one run to the next.
#[derive(Default)]
pub struct Memory {
    bytes: Vec<u8>,
    /// The time and offset of each event.
    keys: Vec<(u64, u32)>,
}

pub struct Run {
    pub decoding: Decoding,
    pub memory: Memory,
    next: usize,
    /// The offset of the first record that did not hold its fields, and how many did not.
    pub broken: Option<(usize, u64)>,
}

/// The plans of the types, by an id that is mostly that of the record before.
struct Plans<'a> {
    all: &'a FxHashMap<u64, EventPlan>,
    latest: (u64, Option<&'a EventPlan>),
}

impl<'a> Plans<'a> {
    fn new(schema: &'a Schema) -> Self {
        Self { all: &schema.events, latest: (CHECKPOINT, None) }
    }

    #[inline(always)]
    fn get(&mut self, type_id: u64) -> Option<&'a EventPlan> {
        if self.latest.0 != type_id {
            self.latest = (type_id, self.all.get(&type_id).filter(|_| type_id > CHECKPOINT));
        }
        self.latest.1
    }
}

impl Run {
    pub fn new(decoding: Decoding, mut memory: Memory) -> Self {
        memory.keys.clear();
        Self { decoding, memory, next: 0, broken: None }
    }

    /// Reads the chunk, if it has a loss or one of the `wanted` type ids, and puts its losses in
    /// `pen`.
    pub fn load(
        &mut self,
        chunk: &Chunk,
        survey: &Survey,
        wanted: &FxHashSet<u64>,
        pen: &mut Pen<'_>,
    ) -> Result<(), Damage> {
        let (Memory { bytes, keys }, mut plans) =
            (&mut self.memory, Plans::new(&self.decoding.schema));
        let is_loss = |&id: &u64| plans.get(id).is_some_and(|of| of.lost_bytes.is_some());
        if wanted.is_empty() && !survey.counts.keys().any(is_loss) {
            return Ok(());
        }
        chunk.read(0..chunk.size, bytes)?;
        keys.reserve(wanted.iter().map(|id| survey.counts[id] as usize).sum());
        let (mut at, clock, is_all) = (HEADER, chunk.clock, wanted.len() == survey.counts.len());
        while let Some(record) = Record::at(bytes, at) {
            if let Some(of) = plans.get(record.type_id) {
                let time_ns = clock.time_ns(record.ticks);
                if of.lost_bytes.is_some() {
                    pen.loss(bytes, &record, of, survey.due_ns);
                }
                if time_ns >= survey.due_ns && (is_all || wanted.contains(&record.type_id)) {
                    keys.push((time_ns, at as u32));
                }
            }
            at = record.range.end;
        }
        // Each thread's buffer is nearly in order, which this sort makes use of.
        keys.sort_by_key(|&(time_ns, _)| time_ns);
        Ok(())
    }

    pub fn next_ns(&self) -> Option<u64> {
        Some(self.memory.keys.get(self.next)?.0)
    }

    /// Adds events up to `until_ns`, while there is room.
    pub fn write(&mut self, until_ns: u64, pen: &mut Pen<'_>) {
        let (Memory { bytes, keys }, mut plans) = (&self.memory, Plans::new(&self.decoding.schema));
        for &(time_ns, at) in &keys[self.next..] {
            if time_ns > until_ns || !pen.has_room() {
                break;
            }
            self.next += 1;
            if let Some(record) = Record::at(bytes, at as usize)
                && let Some(of) = plans.get(record.type_id)
                && pen.event(bytes, &record, of, time_ns).is_none()
            {
                self.broken.get_or_insert((at as usize, 0)).1 += 1;
            }
        }
    }
}
