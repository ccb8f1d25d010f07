//! Any number of streams of one trace as one sequence in time order.
//!
//! Order within a stream never changes, even where its time steps back, and ties go to the
//! earlier stream.

use std::sync::Arc;

use tracemill_model::{
    Batch, Block, Decode, Entry, Registry, Result, SidebandRecord, Tournament, Types, Update,
};

const MAX_ENTRIES: usize = 4096;
/// A batch ends once it has had this much read for it, however few items that made.
const MAX_BYTES: usize = 512 << 10;

/// Some items of one stream, in its order.
#[derive(Default)]
pub(crate) struct Run {
    pub blocks: Vec<Arc<Block>>,
    pub entries: Vec<Entry>,
}

impl Run {
    pub fn into_batch(self, types: Types) -> Batch {
        Batch::new(types, self.blocks, self.entries)
    }

    /// What `decoder` makes of it, if there is one.
    pub fn decoded(self, decoder: &mut Option<Box<dyn Decode>>, registry: &Registry) -> Self {
        let Some(decoder) = decoder else { return self };
        let (blocks, entries) = decoder.decode(&self.into_batch(registry.types())).into_parts();
        Self { blocks, entries }
    }

    /// What holds from the start of a trace.
    pub fn of_updates(updates: Vec<Update>) -> Self {
        let entries = (0..updates.len()).map(|index| Entry::sideband(index, 0, None)).collect();
        let block = Block::of_sidebands(updates.into_iter().map(SidebandRecord::Update).collect());
        Self { blocks: vec![Arc::new(block)], entries }
    }
}

#[derive(Default)]
struct Lane {
    run: Run,
    next: usize,
    /// The batch that last took the run's blocks, counted from 1, and where it has them.
    taken_by: (u64, u32),
}

pub(crate) struct Interleave {
    lanes: Vec<Lane>,
    /// Between batches, once the first has been made.
    tournament: Option<Tournament>,
    batches: u64,
}

impl Lane {
    #[inline(always)]
    fn head(&self) -> Option<u64> {
        Some(self.run.entries.get(self.next)?.time_ns)
    }

    /// The time of the stream's next item, once the run is used up.
    fn refill(
        &mut self,
        index: usize,
        read: &mut impl FnMut(usize) -> Result<Option<Run>>,
    ) -> Result<Option<u64>> {
        loop {
            *self = Self::default();
            let Some(run) = read(index)? else { return Ok(None) };
            self.run = run;
            if let head @ Some(_) = self.head() {
                return Ok(head);
            }
        }
    }
}

impl Interleave {
    pub fn new(streams: usize) -> Self {
        Self {
            lanes: (0..streams).map(|_| Lane::default()).collect(),
            tournament: None,
            batches: 0,
        }
    }

    /// The next items. `read` gives the next run of the stream with an index, or `None` at its end.
    pub fn next_run(
        &mut self,
        mut read: impl FnMut(usize) -> Result<Option<Run>>,
    ) -> Result<Option<Run>> {
        Ok(match self.lanes.len() {
            0 => None,
            1 => read(0)?,
            _ => Some(self.merge(&mut read)?).filter(|run| !run.entries.is_empty()),
        })
    }

    fn merge(&mut self, read: &mut impl FnMut(usize) -> Result<Option<Run>>) -> Result<Run> {
        let mut tournament = match self.tournament.take() {
            Some(tournament) => tournament,
            None => {
                let heads =
                    self.lanes.iter_mut().enumerate().map(|(index, lane)| lane.refill(index, read));
                Tournament::new(&heads.collect::<Result<Vec<_>>>()?)
            }
        };
        self.batches += 1;
        let (mut blocks, mut entries) = (Vec::new(), Vec::with_capacity(MAX_ENTRIES));
        let (lanes, mut bytes) = (&mut self.lanes[..], 0);
        while let Some(index) = tournament.winner()
            && entries.len() < MAX_ENTRIES
            && bytes < MAX_BYTES
        {
            let lane = &mut lanes[index];
            if lane.taken_by.0 != self.batches {
                lane.taken_by = (self.batches, blocks.len() as u32);
                blocks.extend_from_slice(&lane.run.blocks);
            }
            entries.push_mut(lane.run.entries[lane.next]).block += lane.taken_by.1;
            lane.next += 1;
            tournament.advance(match lane.head() {
                None => {
                    bytes += lane.run.blocks.iter().map(|block| block.bytes.len()).sum::<usize>();
                    lane.refill(index, read)?
                }
                head => head,
            });
        }
        self.tournament = Some(tournament);
        Ok(Run { blocks, entries })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Takes the earliest head, again and again.
    fn slowly(mut streams: Vec<Vec<u64>>) -> Vec<(u64, u32)> {
        let next = || {
            let heads = streams
                .iter()
                .enumerate()
                .filter_map(|(index, times)| Some((*times.first()?, index)));
            heads.min().map(|(_, index)| (streams[index].remove(0), index as u32))
        };
        std::iter::from_fn(next).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn items_come_as_from_the_earliest_head(
            streams in prop::collection::vec(prop::collection::vec(0..20u64, 0..12), 0..9),
            length in 1..5usize,
            step_ns in prop::sample::select(vec![1, u64::MAX / 19]),
        ) {
            let spread = |times: &Vec<u64>| times.iter().map(|time| time * step_ns).collect();
            let streams: Vec<Vec<_>> = streams.iter().map(spread).collect();
            let mut runs: Vec<_> = streams.iter().map(|times| times.chunks(length)).collect();
            let mut read = |index: usize| Ok(runs[index].next().map(|times| {
                let entry = |&time_ns| Entry { time_ns, ..Entry::default() };
                let mut block = Block::default();
                block.bytes.push(index as u8);
                Run { blocks: vec![Arc::new(block)], entries: times.iter().map(entry).collect() }
            }));
            let (mut interleave, mut merged) = (Interleave::new(streams.len()), Vec::new());
            while let Some(Run { blocks, entries }) = interleave.next_run(&mut read).unwrap() {
                let stream = |entry: &Entry| u32::from(blocks[entry.block as usize].bytes[0]);
                merged.extend(entries.iter().map(|entry| (entry.time_ns, stream(entry))));
            }
            prop_assert_eq!(merged, slowly(streams));
        }
    }
}
