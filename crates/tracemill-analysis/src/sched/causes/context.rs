//! All that is known before any wait is given its causes.

use rustc_hash::FxHashMap;
use tracemill_model::filter::Window;
use tracemill_model::{Result, Symbols};

use super::blockers::{BlockerTable, ByBlocker};
use super::cause::Share;
use super::classifier::{Blocker, Classifier, Sink};
use super::quota::Throttles;
use crate::sched::timeline::Timeline;

/// The blockers that have one culprit, name and subject, as an index. No report tells them apart,
/// and there are far fewer of these than there have been threads.
pub(crate) type Kind = usize;

pub(crate) struct AttributionContext<'a> {
    pub blockers: BlockerTable<'a>,
    pub timeline: &'a Timeline,
    pub throttles: Throttles,
    /// The subject of each entity, if it has one.
    pub subjects: Vec<Option<u32>>,
    /// From the start of the report to its end.
    pub window: Window,
    /// By kind, one of its blockers.
    pub examples: Vec<Blocker>,
    kinds: ByBlocker<u32>,
}

impl<'a> AttributionContext<'a> {
    /// It knows of no quotas yet.
    pub fn new(
        blockers: BlockerTable<'a>,
        timeline: &'a Timeline,
        subjects: Vec<Option<u32>>,
        window: Window,
    ) -> Self {
        let (mut examples, mut known) = (Vec::new(), FxHashMap::default());
        let kinds = blockers.map(|blocker| {
            let subject = blocker.thread().and_then(|one| subjects[one as usize]);
            let key = (blockers.blame(blocker, |_| false), blockers.name(blocker), subject);
            *known.entry(key).or_insert_with(|| {
                examples.push(blocker);
                examples.len() as u32 - 1
            })
        });
        let throttles = Throttles::default();
        Self { blockers, timeline, throttles, subjects, window, examples, kinds }
    }

    /// Finds the quotas over the entities that have a subject, and over those whose threads are marked
    /// in `others`.
    pub fn find_quotas(&self, symbols: &Symbols, others: Option<&[bool]>) -> Result<Throttles> {
        let is_wanted = |entity: usize| {
            self.subjects[entity].is_some()
                || others.is_some_and(|others| others[self.blockers.thread(entity).index()])
        };
        Throttles::find(&self.blockers, self.timeline, &is_wanted, symbols, self.window)
    }

    pub fn with_quotas(mut self, throttles: Throttles) -> Self {
        for (quota, finding) in (0..).zip(&throttles.findings) {
            self.blockers.add_quota(&finding.cgroup);
            self.kinds.add_quota(self.examples.len() as u32);
            self.examples.push(Blocker::Quota(quota));
        }
        Self { throttles, ..self }
    }

    /// Tells `sink` of the waits of the entities for which `is_followed`.
    #[inline(always)]
    pub fn classify(
        &self,
        is_followed: impl Fn(usize) -> bool,
        sink: &mut impl Sink,
    ) -> Result<Classifier<'_>> {
        let mut classifier = Classifier::new(self.timeline, &self.throttles, self.window.from_ns);
        classifier.run(self.timeline, self.window.to_ns, is_followed, sink).map(|()| classifier)
    }

    #[inline(always)]
    pub fn kind(&self, blocker: Blocker) -> Kind {
        self.kinds[blocker] as usize
    }

    /// The one blocker that stands for all of its kind.
    #[inline(always)]
    pub fn example(&self, blocker: Blocker) -> Blocker {
        self.examples[self.kind(blocker)]
    }

    /// Times by kind as `subject` sees them.
    pub fn shares(&self, times: &[u64], subject: u32) -> Vec<Share> {
        let times = self.examples.iter().copied().zip(times.iter().copied());
        self.blockers.shares(times, |entity| self.subjects[entity] == Some(subject))
    }
}
