//! Takes a source through the tracker a batch at a time, on the calling thread, and reclaims what
//! is known of threads and cgroups that are gone.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tracemill_model::{Batch, Condensed, Condenser, Item, Losses, Result, Source, Step, Update};

use super::driver::Driver;
use super::tracker::{Observer, Tracker};
use crate::sched::decode::decoder::Decoder;
use crate::sched::decode::tables::TaskId;

const RECLAIM_EVERY_NS: u64 = 1_000_000_000;
/// How long a removed cgroup keeps its name, for the last of its threads' time to be told.
const AFTERLIFE_NS: u64 = 4_000_000_000;
/// The tables is renewed when it has more task infos than this, and four for each thread.
const SPARE_SIGHTINGS: usize = 4096;

pub(crate) struct Follower {
    source: Box<dyn Source>,
    /// Set if the source leaves the condensing to us.
    condenser: Option<Condenser>,
    condensing: Arc<Mutex<Condensing>>,
    driver: Driver,
    /// Sightings that only digests up to a certain time refer to.
    retired: Option<(u64, Vec<TaskId>)>,
    /// Cgroups, each with the time of its removal.
    removed: VecDeque<(u64, u64)>,
    reclaimed_ns: u64,
}

struct Condensing {
    decoder: Decoder,
    /// The time of the newest digest, which is ahead of the tracker's.
    newest_ns: u64,
    removed: Vec<u64>,
}

impl Condensing {
    fn condense(&mut self, batch: Batch) -> Condensed {
        let condensed = self.decoder.condense(batch);
        for step in condensed.steps() {
            match step {
                Step::Digest { time_ns, .. } => self.newest_ns = self.newest_ns.max(time_ns),
                Step::SidebandRecord(
                    _,
                    Item::Update { update: &Update::CgroupRemoved { id }, .. },
                ) => self.removed.push(id),
                Step::SidebandRecord(..) => {}
            }
        }
        condensed
    }
}

impl Follower {
    pub fn new(mut source: Box<dyn Source>) -> Self {
        let info = source.info();
        let driver = Driver::new(std::slice::from_ref(&info));
        let decoder = Decoder::new(info.view, driver.shared_tables.clone());
        let condensing =
            Arc::new(Mutex::new(Condensing { decoder, newest_ns: 0, removed: Vec::new() }));
        let theirs = condensing.clone();
        let condenser = source.condense_with(Box::new(move |batch| lock(&theirs).condense(batch)));
        Self {
            source,
            condenser,
            condensing,
            driver,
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
        self.driver.feed(batch, observer)?;
        if self.driver.tracker.machine.now_ns - self.reclaimed_ns >= RECLAIM_EVERY_NS {
            self.reclaim();
        }
        Ok(())
    }

    pub fn source(&self) -> &dyn Source {
        &*self.source
    }

    pub fn tracker(&self) -> &Tracker {
        &self.driver.tracker
    }

    pub fn losses(&self) -> Losses {
        self.driver.losses
    }

    fn reclaim(&mut self) {
        let (Driver { tracker, shared_tables, .. }, mut condensing) =
            (&mut self.driver, lock(&self.condensing));
        let (now_ns, newest_ns) = (tracker.machine.now_ns, condensing.newest_ns);
        self.reclaimed_ns = now_ns;
        self.removed.extend(condensing.removed.drain(..).map(|id| (newest_ns, id)));
        let due = self
            .removed
            .partition_point(|&(removed_ns, _)| now_ns.saturating_sub(removed_ns) > AFTERLIFE_NS);
        tracker.machine.context.forget(self.removed.drain(..due).map(|(_, id)| id));

        let threads = tracker.reclaim_threads();
        if let Some((_, tasks)) = self.retired.take_if(|(until_ns, _)| *until_ns < now_ns) {
            tracker.forget_tasks();
            shared_tables.vacate(tasks);
        }
        if self.retired.is_none()
            && let Some(tasks) = shared_tables.in_use_beyond(SPARE_SIGHTINGS + 4 * threads)
        {
            condensing.decoder.forget_tasks();
            self.retired = Some((newest_ns, tasks));
        }
    }
}

fn lock(condensing: &Mutex<Condensing>) -> MutexGuard<'_, Condensing> {
    condensing.lock().unwrap_or_else(PoisonError::into_inner)
}
