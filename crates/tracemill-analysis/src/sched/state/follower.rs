//! Takes a source through the driver a batch at a time, on the calling thread, and reclaims what
//! is known of threads and cgroups that are gone.

use std::collections::VecDeque;

use tracemill_model::{Batch, Decode, Item, Losses, Result, Source, Update};

use super::driver::Driver;
use super::tracker::{Observer, Tracker};
use crate::sched::decode::decoder::Extras;
use crate::sched::decode::tables::TaskId;

const RECLAIM_EVERY_NS: u64 = 1_000_000_000;
/// How long a removed cgroup keeps its name, for the last of its threads' time to be told.
const REMOVED_CGROUP_NS: u64 = 4_000_000_000;
/// The task infos are renewed when there are more than this, and four for each thread.
const SPARE_TASKS: usize = 4096;

pub(crate) struct Follower {
    source: Box<dyn Source>,
    /// Set if the source leaves the decoding to us.
    decoder: Option<Box<dyn Decode>>,
    driver: Driver,
    /// Task infos that only events up to a certain time refer to.
    retired: Option<(u64, Vec<TaskId>)>,
    /// Cgroups, each with a time by which it was removed.
    removed: VecDeque<(u64, u64)>,
    reclaimed_ns: u64,
}

impl Follower {
    pub fn new(mut source: Box<dyn Source>, extras: Extras) -> Self {
        let driver = Driver::new(&[source.info()], extras);
        let decoder = source.decode_with(driver.decoders[0].duplicate());
        Self { source, decoder, driver, retired: None, removed: VecDeque::new(), reclaimed_ns: 0 }
    }

    /// The next batch, decoded.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        Ok(self.source.next_batch()?.map(Batch::sorted).map(|batch| match &mut self.decoder {
            Some(decoder) => decoder.decode(&batch),
            None => batch,
        }))
    }

    pub fn feed(&mut self, batch: &Batch, observer: &mut impl Observer) -> Result<()> {
        self.driver.feed(batch, observer)?;
        for item in batch.asides() {
            if let Item::Update { update: &Update::CgroupRemoved { id }, .. } = item {
                self.removed.push_back((self.driver.decoders[0].interner().lock().newest_ns, id));
            }
        }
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
        let Driver { tracker, shared_tables, decoders, .. } = &mut self.driver;
        let now_ns = tracker.machine.now_ns;
        self.reclaimed_ns = now_ns;
        let due = self.removed.partition_point(|&(removed_ns, _)| {
            now_ns.saturating_sub(removed_ns) > REMOVED_CGROUP_NS
        });
        tracker.machine.context.forget(self.removed.drain(..due).map(|(_, id)| id));

        let threads = tracker.reclaim_threads();
        if let Some((_, tasks)) = self.retired.take_if(|(until_ns, _)| *until_ns < now_ns) {
            tracker.forget_tasks();
            shared_tables.vacate(tasks);
        }
        if self.retired.is_none()
            && let Some(tasks) = shared_tables.in_use_beyond(SPARE_TASKS + 4 * threads)
        {
            let mut interner = decoders[0].interner().lock();
            interner.forget_tasks();
            self.retired = Some((interner.newest_ns, tasks));
        }
    }
}
