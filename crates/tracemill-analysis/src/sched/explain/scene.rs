//! All that is known before any wait is given its causes.

use rustc_hash::FxHashMap;
use tracemill_model::filter::Window;

use super::cast::{Blocker, Cast};
use super::journal::Journal;
use super::quota::Throttles;
use super::report::Share;

/// The blockers that have one culprit, name and subject, as an index. No report tells them apart,
/// and there are far fewer of these than there have been threads.
pub(super) type Kind = usize;

pub(super) struct Scene<'a> {
    pub cast: &'a Cast<'a>,
    pub journal: &'a Journal,
    pub throttles: &'a Throttles,
    /// The subject of each account, if it has one.
    pub subjects: &'a [Option<u32>],
    /// From the start of the report to its end.
    pub window: Window,
    /// By kind, one of its blockers.
    pub examples: Vec<Blocker>,
    /// By blocker.
    kinds: Vec<u32>,
}

impl<'a> Scene<'a> {
    pub fn new(
        cast: &'a Cast<'a>,
        journal: &'a Journal,
        throttles: &'a Throttles,
        subjects: &'a [Option<u32>],
        window: Window,
    ) -> Self {
        let (mut examples, mut known) = (Vec::new(), FxHashMap::default());
        let kind = |blocker| {
            let key = (cast.blame(blocker, |_| false), cast.name(blocker), subjects.get(blocker));
            *known.entry(key).or_insert_with(|| {
                examples.push(blocker);
                examples.len() as u32 - 1
            })
        };
        let kinds = (0..cast.blockers()).map(kind).collect();
        Self { cast, journal, throttles, subjects, window, examples, kinds }
    }

    #[inline(always)]
    pub fn kind(&self, blocker: Blocker) -> Kind {
        self.kinds[blocker] as usize
    }

    /// Times by kind as `subject` sees them.
    pub fn shares(&self, times: &[u64], subject: u32) -> Vec<Share> {
        let times = self.examples.iter().copied().zip(times.iter().copied());
        self.cast.shares(times, |account| self.subjects[account] == Some(subject))
    }
}
