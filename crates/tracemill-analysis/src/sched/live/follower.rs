//! Takes a source through the tracker a batch at a time, on the calling thread, and reclaims what
//! is known of threads and cgroups that are gone.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tracemill_model::{Batch, Condensed, Condenser, Item, Losses, Result, Source, Step, Update};

use crate::sched::Pass;
use crate::sched::dictionary::Sighted;
use crate::sched::digester::Digester;
use crate::sched::tracker::{Observer, Tracker};

const RECLAIM_EVERY_NS: u64 = 1_000_000_000;
/// How long a removed cgroup keeps its name, for the last of its threads' time to be told.
const AFTERLIFE_NS: u64 = 4_000_000_000;
/// The dictionary is renewed when it has more sightings than this, and four for each thread.
const SPARE_SIGHTINGS: usize = 4096;

pub(super) struct Follower {
    source: Box<dyn Source>,
    /// Set if the source leaves the condensing to us.
    condenser: Option<Condenser>,
    condensing: Arc<Mutex<Condensing>>,
    pass: Pass,
    /// Sightings that only digests up to a certain time refer to.
    retired: Option<(u64, Vec<Sighted>)>,
    /// Cgroups, each with the time of its removal.
    removed: VecDeque<(u64, u64)>,
    reclaimed_ns: u64,
}

struct Condensing {
    digester: Digester,
    /// The time of the newest digest, which is ahead of the tracker's.
    newest_ns: u64,
    removed: Vec<u64>,
}

impl Condensing {
    fn condense(&mut self, batch: Batch) -> Condensed {
        let condensed = self.digester.condense(batch);
        for step in condensed.steps() {
            match step {
                Step::Digest { time_ns, .. } => self.newest_ns = self.newest_ns.max(time_ns),
                Step::Aside(_, Item::Update { update: &Update::CgroupRemoved { id }, .. }) => {
                    self.removed.push(id)
                }
                Step::Aside(..) => {}
            }
        }
        condensed
    }
}

impl Follower {
    pub fn new(mut source: Box<dyn Source>) -> Self {
        let info = source.info();
        let pass = Pass::new(std::slice::from_ref(&info));
        let digester = Digester::new(info.view, pass.additions.clone());
        let condensing =
            Arc::new(Mutex::new(Condensing { digester, newest_ns: 0, removed: Vec::new() }));
        let theirs = condensing.clone();
        let condenser = source.condense_with(Box::new(move |batch| lock(&theirs).condense(batch)));
        Self {
            source,
            condenser,
            condensing,
            pass,
            retired: None,
            removed: VecDeque::new(),
            reclaimed_ns: 0,
        }
    }

    pub fn next_batch(&mut self) -> Result<Option<Condensed>> {
        Ok(self.source.next_batch()?.map(|batch| match &mut self.condenser {
            Some(condense) => condense(batch.sorted()),
            None => Condensed::from_batch(batch),
        }))
    }

    pub fn feed(&mut self, batch: &Condensed, observer: &mut impl Observer) -> Result<()> {
        self.pass.feed(batch, observer)?;
        if self.pass.tracker.machine.now_ns - self.reclaimed_ns >= RECLAIM_EVERY_NS {
            self.reclaim();
        }
        Ok(())
    }

    pub fn source(&self) -> &dyn Source {
        &*self.source
    }

    pub fn tracker(&self) -> &Tracker {
        &self.pass.tracker
    }

    pub fn losses(&self) -> Losses {
        self.pass.losses
    }

    fn reclaim(&mut self) {
        let (Pass { tracker, additions, .. }, mut condensing) =
            (&mut self.pass, lock(&self.condensing));
        let (now_ns, newest_ns) = (tracker.machine.now_ns, condensing.newest_ns);
        self.reclaimed_ns = now_ns;
        self.removed.extend(condensing.removed.drain(..).map(|id| (newest_ns, id)));
        let due = self
            .removed
            .partition_point(|&(removed_ns, _)| now_ns.saturating_sub(removed_ns) > AFTERLIFE_NS);
        tracker.machine.context.forget(self.removed.drain(..due).map(|(_, id)| id));

        let threads = tracker.reclaim_threads();
        if let Some((_, sightings)) = self.retired.take_if(|(until_ns, _)| *until_ns < now_ns) {
            tracker.forget_sightings();
            additions.vacate(sightings);
        }
        if self.retired.is_none()
            && let Some(sightings) = additions.in_use_beyond(SPARE_SIGHTINGS + 4 * threads)
        {
            condensing.digester.forget_sightings();
            self.retired = Some((newest_ns, sightings));
        }
    }
}

fn lock(condensing: &Mutex<Condensing>) -> MutexGuard<'_, Condensing> {
    condensing.lock().unwrap_or_else(PoisonError::into_inner)
}
