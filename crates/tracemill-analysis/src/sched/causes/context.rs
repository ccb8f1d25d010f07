//! All that is known before any wait is given its causes.

use rustc_hash::FxHashMap;
use tracemill_model::filter::Window;

use super::blockers::{Blocker, BlockerTable};
use super::cause::Share;
use super::quota::Throttles;
use crate::sched::timeline::Timeline;

/// The blockers that have one culprit, name and subject, as an index. No report tells them apart,
/// and there are far fewer of these than there have been threads.
pub(crate) type Kind = usize;

pub(crate) struct AttributionContext<'a> {
    pub blockers: &'a BlockerTable<'a>,
    pub timeline: &'a Timeline,
    pub throttles: &'a Throttles,
    /// The subject of each entity, if it has one.
    pub subjects: &'a [Option<u32>],
    /// From the start of the report to its end.
    pub window: Window,
    /// By kind, one of its blockers.
    pub examples: Vec<Blocker>,
    /// By blocker.
    kinds: Vec<u32>,
}

impl<'a> AttributionContext<'a> {
    pub fn new(
        blockers: &'a BlockerTable<'a>,
        timeline: &'a Timeline,
        throttles: &'a Throttles,
        subjects: &'a [Option<u32>],
        window: Window,
    ) -> Self {
        let (mut examples, mut known) = (Vec::new(), FxHashMap::default());
        let kind = |blocker| {
            let key =
                (blockers.blame(blocker, |_| false), blockers.name(blocker), subjects.get(blocker));
            *known.entry(key).or_insert_with(|| {
                examples.push(blocker);
                examples.len() as u32 - 1
            })
        };
        let kinds = (0..blockers.blockers()).map(kind).collect();
        Self { blockers, timeline, throttles, subjects, window, examples, kinds }
    }

    #[inline(always)]
    pub fn kind(&self, blocker: Blocker) -> Kind {
        self.kinds[blocker] as usize
    }

    /// Times by kind as `subject` sees them.
    pub fn shares(&self, times: &[u64], subject: u32) -> Vec<Share> {
        let times = self.examples.iter().copied().zip(times.iter().copied());
        self.blockers.shares(times, |entity| self.subjects[entity] == Some(subject))
    }
}
