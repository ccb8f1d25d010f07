//! Which of several streams has the earliest item: a tree of losers, with one comparison a level
//! and no branch that depends on the times.

use std::hint::black_box;

use crate::Entry;

/// The key of a stream that has ended, or whose next item is too far ahead to have a key.
const OUT: u64 = u64::MAX;

/// A processor foresees the reading of about this many runs at once.
pub(crate) const MAX_PREFETCHED_RUNS: usize = 16;

/// Merges streams by time. Ties go to the earlier stream.
///
/// A key is the time since `base_ns`, with the stream's index in the low bits. So one comparison
/// orders two streams and breaks their tie.
#[derive(Debug)]
pub struct Tournament {
    winner: u64,
    /// The loser at each inner node, from 1. Stream n is the leaf `losers.len() + n`.
    losers: Vec<u64>,
    base_ns: u64,
    /// By stream, the times that are too late for a key. They play once all others are out.
    distant: Vec<Option<u64>>,
}

impl Tournament {
    /// `heads` has the time of each stream's next item, or `None` for one that has ended.
    pub fn new(heads: &[Option<u64>]) -> Self {
        let leaves = heads.len().next_power_of_two();
        // It is before every head, so a stream that steps back beyond it ties with none.
        let base_ns = heads.iter().flatten().min().map_or(0, |first| first.saturating_sub(1));
        let (losers, distant) = (vec![OUT; leaves], vec![None; heads.len()]);
        let mut tree = Self { winner: OUT, losers, base_ns, distant };
        let mut winners = vec![OUT; 2 * leaves];
        for (stream, &head) in heads.iter().enumerate() {
            winners[leaves + stream] = tree.key(stream, head);
        }
        for node in (1..leaves).rev() {
            let (left, right) = (winners[2 * node], winners[2 * node + 1]);
            (winners[node], tree.losers[node]) = (left.min(right), left.max(right));
        }
        Self { winner: winners[1], ..tree }
    }

    #[inline(always)]
    fn key(&mut self, stream: usize, head: Option<u64>) -> u64 {
        let Some(time_ns) = head else { return OUT };
        let scaled = time_ns.saturating_sub(self.base_ns).saturating_mul(self.losers.len() as u64);
        let key = scaled | stream as u64;
        if key == OUT {
            std::hint::cold_path();
            self.distant[stream] = head;
        }
        key
    }

    /// The stream whose item is next, unless all have ended.
    #[inline(always)]
    pub fn winner(&self) -> Option<usize> {
        (self.winner != OUT).then_some(self.winner as usize & (self.losers.len() - 1))
    }

    /// Gives the winner its next head.
    #[inline(always)]
    pub fn advance(&mut self, head: Option<u64>) {
        let stream = self.winner as usize & (self.losers.len() - 1);
        let mut key = self.key(stream, head);
        let mut node = (self.losers.len() + stream) / 2;
        while node > 0 {
            let other = &mut self.losers[node];
            (key, *other) = (key.min(*other), key.max(*other));
            node /= 2;
        }
        self.winner = key;
        if key == OUT {
            self.start_again();
        }
    }

    #[cold]
    fn start_again(&mut self) {
        *self = Self::new(&self.distant);
    }
}

/// The entries of some runs, which are each in order, by time. Each comes with the index of its
/// run, and ties go to the earlier run.
pub(crate) struct Merged<'a>(Vec<&'a [Entry]>, Tournament);

impl<'a> Merged<'a> {
    pub fn new(runs: Vec<&'a [Entry]>) -> Self {
        if runs.len() > MAX_PREFETCHED_RUNS {
            // Reading them in turn fills the cache far sooner than the merge's misses would.
            black_box(runs.iter().copied().flatten().map(|entry| entry.time_ns).max());
        }
        let heads: Vec<_> = runs.iter().map(|run| Some(run.first()?.time_ns)).collect();
        Self(runs, Tournament::new(&heads))
    }
}

impl<'a> Iterator for Merged<'a> {
    type Item = (usize, &'a Entry);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let Self(runs, tournament) = self;
        let index = tournament.winner()?;
        let entry = runs[index].split_off_first()?;
        tournament.advance(runs[index].first().map(|next| next.time_ns));
        Some((index, entry))
    }
}

/// Sorts by time, ties in their present order. It is quickest for a few runs that are in order.
pub fn sort_by_time(entries: &mut Vec<Entry>) {
    let Some(last) = entries.array_windows().position(|[a, b]| a.time_ns > b.time_ns) else {
        return;
    };
    let (first, rest) = entries.split_at(last + 1);
    let mut runs = vec![first];
    runs.extend(rest.chunk_by(|a, b| a.time_ns <= b.time_ns));
    // The end of one CPU's round is mostly later than the start of the next CPU's.
    if runs.len() == 2 && rest[rest.len() - 1].time_ns < first[0].time_ns {
        return entries.rotate_left(last + 1);
    }
    let mut sorted = Vec::with_capacity(entries.len());
    Merged::new(runs).for_each(|(_, entry)| sorted.push(*entry));
    *entries = sorted;
}

#[test]
fn two_runs_keep_their_ties_in_order() {
    for (times, order) in [([5, 6, 3, 4], [2, 3, 0, 1]), ([5, 6, 3, 5], [2, 0, 3, 1])] {
        let entry = |(time_ns, record)| Entry { time_ns, record, ..Entry::default() };
        let mut entries = times.into_iter().zip(0..).map(entry).collect();
        sort_by_time(&mut entries);
        assert!(entries.iter().map(|it| it.record).eq(order));
    }
}

#[test]
fn it_sorts_as_the_standard_library_does() {
    for length in 0..200u32 {
        let entry = |record: u32| {
            let time_ns = u64::from(record * record * length % 23);
            Entry {
                time_ns: match time_ns {
                    7 => u64::MAX,
                    // These are too far apart for the keys of one tournament.
                    8..16 => time_ns << 60,
                    _ => time_ns,
                },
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
