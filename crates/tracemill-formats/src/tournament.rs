//! Which of several streams has the earliest item: a tree of losers, with one comparison a level.

use std::hint::select_unpredictable;

/// A time, and below it the index of a stream, so that ties go to the earlier stream.
type Key = u128;
const ENDED: Key = Key::MAX;

pub(crate) struct Tournament {
    winner: Key,
    /// The loser at each inner node, from 1. Stream n is the leaf `losers.len() + n`.
    losers: Vec<Key>,
}

#[inline(always)]
fn key(stream: usize, time_ns: Option<u64>) -> Key {
    time_ns.map_or(ENDED, |time_ns| Key::from(time_ns) << 64 | stream as Key)
}

impl Tournament {
    /// `heads` has the time of each stream's next item, or `None` for one that has ended.
    pub fn new(heads: &[Option<u64>]) -> Self {
        let mut losers = vec![ENDED; heads.len()];
        let mut winners = losers.clone();
        winners.extend(heads.iter().enumerate().map(|(stream, &head)| key(stream, head)));
        for node in (1..heads.len()).rev() {
            let (left, right) = (winners[2 * node], winners[2 * node + 1]);
            (winners[node], losers[node]) = (left.min(right), left.max(right));
        }
        Self { winner: winners.get(1).copied().unwrap_or(ENDED), losers }
    }

    /// The stream whose item is next, unless all have ended.
    #[inline(always)]
    pub fn winner(&self) -> Option<usize> {
        (self.winner as usize != ENDED as usize).then_some(self.winner as usize)
    }

    /// Gives the winner its next head.
    #[inline(always)]
    pub fn advance(&mut self, head: Option<u64>) {
        let stream = self.winner as usize;
        let (mut winner, mut node) = (key(stream, head), (self.losers.len() + stream) / 2);
        while node > 0 {
            let (other, is_beaten) = (self.losers[node], self.losers[node] < winner);
            self.losers[node] = select_unpredictable(is_beaten, winner, other);
            winner = select_unpredictable(is_beaten, other, winner);
            node /= 2;
        }
        self.winner = winner;
    }
}
