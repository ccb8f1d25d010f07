//! Which of several streams has the earliest item: a tree of losers, with one comparison a level
//! and no branch that depends on the times.

use std::hint::{black_box, select_unpredictable};

use crate::Entry;

/// Other keys are a time plus one, which leaves room to break ties by subtracting.
const ENDED: u64 = u64::MAX;

/// A processor foresees the reading of about this many runs at once.
pub(crate) const MAX_PREFETCHED_RUNS: usize = 16;

/// A stream, with the key of its next item.
#[derive(Clone, Copy, Debug)]
struct Player {
    key: u64,
    stream: usize,
}

/// Merges streams by time. Ties go to the earlier stream.
#[derive(Debug)]
pub struct Tournament {
    winner: Player,
    /// The loser at each inner node, from 1. Stream n is the leaf `losers.len() + n`.
    losers: Vec<Player>,
}

#[inline(always)]
fn key(head: Option<u64>) -> u64 {
    head.map_or(ENDED, |time_ns| time_ns.min(ENDED - 2) + 1)
}

impl Tournament {
    /// `heads` has the time of each stream's next item, or `None` for one that has ended.
    pub fn new(heads: &[Option<u64>]) -> Self {
        let leaves = heads.len().next_power_of_two();
        let mut losers = vec![Player { key: ENDED, stream: 0 }; leaves];
        let mut winners = losers.repeat(2);
        for (stream, &head) in heads.iter().enumerate() {
            winners[leaves + stream] = Player { key: key(head), stream };
        }
        for node in (1..leaves).rev() {
            let (left, right) = (winners[2 * node], winners[2 * node + 1]);
            (winners[node], losers[node]) =
                if right.key < left.key { (right, left) } else { (left, right) };
        }
        Self { winner: winners[1], losers }
    }

    /// The stream whose item is next, unless all have ended.
    #[inline(always)]
    pub fn winner(&self) -> Option<usize> {
        (self.winner.key != ENDED).then_some(self.winner.stream)
    }

    /// Gives the winner its next head.
    #[inline(always)]
    pub fn advance(&mut self, head: Option<u64>) {
        let (mut key, mut stream) = (key(head), self.winner.stream);
        let mut node = self.losers.len() + stream;
        while node > 1 {
            // The other comes from the node's other child, and wins a tie if that is the left one.
            let (is_right, other) = (node as u64 & 1, &mut self.losers[node / 2]);
            let Player { key: other_key, stream: other_stream } = *other;
            let is_beaten = other_key - is_right < key;
            other.key = select_unpredictable(is_beaten, key, other_key);
            other.stream = select_unpredictable(is_beaten, stream, other_stream);
            key = select_unpredictable(is_beaten, other_key, key);
            stream = select_unpredictable(is_beaten, other_stream, stream);
            node /= 2;
        }
        self.winner = Player { key, stream };
    }
}

/// The entries of `runs`, which are each in order, by time. Each comes with the index of its run,
/// and ties go to the earlier run.
#[inline(always)]
pub(crate) fn merge_runs(mut runs: Vec<&[Entry]>) -> impl Iterator<Item = (usize, &Entry)> {
    if runs.len() > MAX_PREFETCHED_RUNS {
        // Reading them in turn fills the cache far sooner than the merge's misses would.
        black_box(runs.iter().copied().flatten().map(|entry| entry.time_ns).max());
    }
    let head = |run: &[Entry]| Some(run.first()?.time_ns);
    let mut tournament = Tournament::new(&runs.iter().map(|run| head(run)).collect::<Vec<_>>());
    std::iter::from_fn(
        #[inline(always)]
        move || {
            let index = tournament.winner()?;
            let entry = runs[index].split_off_first()?;
            tournament.advance(head(runs[index]));
            Some((index, entry))
        },
    )
}

/// Sorts by time, ties in their present order. It is quickest for a few runs that are in order.
pub fn sort_by_time(entries: &mut Vec<Entry>) {
    let runs: Vec<_> = entries.chunk_by(|a, b| a.time_ns <= b.time_ns).collect();
    if runs.len() > 1 {
        let mut sorted = Vec::with_capacity(entries.len());
        merge_runs(runs).for_each(|(_, entry)| sorted.push(*entry));
        *entries = sorted;
    }
}

#[test]
fn it_sorts_as_the_standard_library_does() {
    for length in 0..200u32 {
        let entry = |record: u32| {
            let time_ns = (record * record * length % 23).into();
            Entry {
                time_ns: if time_ns == 7 { u64::MAX } else { time_ns },
                record,
                ..Entry::default()
            }
        };
        let mut entries: Vec<_> = (0..length).map(entry).collect();
        let mut wanted = entries.clone();
        wanted.sort_by_key(|entry| entry.time_ns);
        sort_by_time(&mut entries);
        assert!(entries.iter().map(|it| it.record).eq(wanted.iter().map(|it| it.record)));
    }
}
