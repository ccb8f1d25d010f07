//! Which figures a trace can support, found with as little work as that takes.

use tracemill_model::{Batch, Result, Trace, TraceInfo, View};

use super::coverage::Absent;
use super::driver::Driver;
use crate::sched::decode::decoder::Decoder;

pub(crate) struct Survey {
    driver: Driver,
    decoder: Decoder,
    followed: Result<()>,
}

impl Survey {
    pub fn new(infos: &[TraceInfo]) -> Self {
        let kernels = infos.iter().map(|info| &info.view).find(|&view| *view != View::Program);
        let driver = Driver::new(infos);
        let decoder =
            Decoder::new(kernels.cloned().unwrap_or_default(), driver.shared_tables.clone());
        Self { driver, decoder, followed: Ok(()) }
    }

    pub fn take(&mut self, batch: Batch) {
        if self.followed.is_ok() {
            // One wakeup is enough to show that they are recorded.
            let batch = self.decoder.skim(batch, self.driver.tracker.seen.wakeups == 0);
            self.followed = self.driver.feed(&batch, &mut ());
        }
    }

    /// What `trace` cannot show. The error is the one that every analysis would end with.
    pub fn finish(self, trace: &Trace) -> Result<Absent> {
        self.followed?;
        Ok(self.driver.finish(trace, &mut ())?.1.absent)
    }
}
