//! Always-on figures for each cgroup, and their way to Prometheus.

mod metrics;
mod server;

use std::time::Duration;

use tracemill_analysis::followers::{Aggregator, TraceBackend};
use tracemill_analysis::sched::{Figures, MeterOptions};
use tracemill_formats::{Input, Options};
use tracemill_model::{Error, Registry, Result, TraceInfo, View};

pub use self::server::MetricsServer;
use crate::kernel::cgroupfs;
use crate::session::{CaptureOptions, Session, Setup, Stopper};

/// Follows the whole machine's scheduling on the calling thread. Keep calling [`Monitor::advance`]:
/// what does not fit in the rings meanwhile is lost, and counted.
pub struct Monitor {
    aggregator: Aggregator,
    stopper: Stopper,
    notices: Vec<String>,
}

impl Monitor {
    /// Starts to capture. The cgroups of `options` must exist. The other two
    /// are as in [`CaptureOptions`].
    pub fn start(
        mut options: MeterOptions,
        buffer_bytes: Option<u64>,
        duration: Option<Duration>,
    ) -> Result<Self> {
        let hierarchy = cgroupfs::required()?;
        options.cgroups = options
            .cgroups
            .iter()
            .map(|wanted| hierarchy.resolve(wanted))
            .collect::<Result<_>>()?;
        let capture = CaptureOptions {
            scheduling: true,
            buffer_bytes,
            duration,
            ..CaptureOptions::default()
        };
        let (session, _) = Session::start(&capture, Setup { is_whole: false, ..Setup::default() })?;
        let (stopper, notices) = (session.stopper(), session.notices.clone());
        let source = session.follow(&Registry::default(), |_, _| {})?;
        Ok(Self {
            aggregator: Aggregator::new(TraceBackend::new(source), options),
            stopper,
            notices,
        })
    }

    /// Takes a recording in place of the running kernel, as fast as it can be read.
    pub fn of_recording(input: Input, options: MeterOptions) -> Result<Self> {
        let source = tracemill_formats::open(input, &Registry::default(), &Options::default())?;
        if let TraceInfo {
            path,
            view: View::Cpus(_) | View::Cgroups | View::Threads | View::Filtered,
            ..
        } = source.info()
        {
            return Err(Error::invalid(
                path,
                "it is not of the whole machine, so it cannot show waits",
            ));
        }
        Ok(Self {
            aggregator: Aggregator::new(TraceBackend::new(source), options),
            stopper: Stopper::default(),
            notices: Vec::new(),
        })
    }

    /// Waits about a second for newer totals. `None` follows the last, once it has been stopped.
    pub fn advance(&mut self) -> Result<Option<&Figures>> {
        self.aggregator.advance()
    }

    /// Reads to the end, and gives the totals. It fails if what was read cannot show waits, or lacks
    /// a chosen cgroup.
    pub fn totals(&mut self) -> Result<Figures> {
        while self.advance()?.is_some() {}
        self.aggregator.checked().cloned()
    }

    /// A handle that stops the monitor from any thread.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// What this machine does not let the monitor know, each with any remedy.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// The machine and the clock, and for a recording any damage so far.
    pub fn info(&self) -> TraceInfo {
        self.aggregator.info()
    }
}
