//! Takes a source through the tracker a batch at a time, on the calling thread.

use tracemill_model::{Condensed, Condenser, Result, Source};

use crate::sched::Pass;
use crate::sched::tracker::{Machine, Observer, ThreadId};

pub(super) struct Follower {
    source: Box<dyn Source>,
    /// Set if the source leaves the condensing to us.
    condenser: Option<Condenser>,
    pass: Pass,
}

impl Follower {
    pub fn new(mut source: Box<dyn Source>) -> Self {
        let info = source.info();
        let pass = Pass::new(std::slice::from_ref(&info));
        Self { condenser: source.condense_with(pass.condenser(&info)), source, pass }
    }

    pub fn next_batch(&mut self) -> Result<Option<Condensed>> {
        Ok(self.source.next_batch()?.map(|batch| match &mut self.condenser {
            Some(condense) => condense(batch.sorted()),
            None => Condensed::from_batch(batch),
        }))
    }

    pub fn feed(&mut self, batch: &Condensed, observer: &mut impl Observer) -> Result<()> {
        self.pass.feed(batch, observer)
    }

    pub fn open_waits(&self) -> impl Iterator<Item = (ThreadId, u64)> {
        self.pass.tracker.open_waits()
    }

    pub fn machine(&self) -> &Machine {
        &self.pass.tracker.machine
    }
}
