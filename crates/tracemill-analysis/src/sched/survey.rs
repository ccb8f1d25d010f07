//! Which figures a trace can support, found with as little work as that takes.

use tracemill_model::{Batch, Result, Trace, TraceInfo, View};

use super::digester::Digester;
use super::{Absent, Pass};

pub(crate) struct Survey {
    pass: Pass,
    digester: Digester,
    followed: Result<()>,
}

impl Survey {
    pub fn new(infos: &[TraceInfo]) -> Self {
        let kernels = infos.iter().map(|info| &info.view).find(|&view| *view != View::Program);
        let pass = Pass::new(infos);
        let digester = Digester::new(kernels.cloned().unwrap_or_default(), pass.additions.clone());
        Self { pass, digester, followed: Ok(()) }
    }

    pub fn take(&mut self, batch: Batch) {
        if self.followed.is_ok() {
            // One wakeup is enough to show that they are recorded.
            let batch = self.digester.skim(batch, self.pass.tracker.seen.wakeups == 0);
            self.followed = self.pass.feed(&batch, &mut ());
        }
    }

    /// What `trace` cannot show. The error is the one that every analysis would end with.
    pub fn finish(self, trace: &Trace) -> Result<Absent> {
        self.followed?;
        Ok(self.pass.finish(trace, &mut ())?.1.absent)
    }
}
