//! How a run ends: its output, its messages and its exit status.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde::Serialize;
use tracemill::sched::Status;
use tracemill::words::counted;
use tracemill::{Error, Result, Trace, TraceInfo};

use crate::flags::Traces;
pub use crate::progress::say;
use crate::show::{self, json};
use crate::{progress, stop};

const FAILED: u8 = 1;
const MISUSED: u8 = 2;
const DAMAGED: u8 = 3;
const OVER_LIMIT: u8 = 4;
const INCONCLUSIVE: u8 = 5;

pub const STATUSES: [(u8, &str); 6] = [
    (0, "Done. Losses that the tracer recorded are reported, and are no failure."),
    (FAILED, "It could not be done."),
    (MISUSED, "Wrong usage."),
    (DAMAGED, "A trace is damaged or cut short. What was intact has been output."),
    (OVER_LIMIT, "For check: a figure is over its limit."),
    (INCONCLUSIVE, "For check: the trace cannot tell."),
];

/// What a command leaves for the end of the run.
#[derive(Default)]
pub struct Outcome {
    /// The traces that it opened, whose damage decides the exit status.
    traces: Vec<Trace>,
    /// The same for what it read by other means.
    infos: Vec<TraceInfo>,
    /// Whether standard output is to be one JSON document.
    is_json: bool,
    /// The exit status of a check that did not pass.
    verdict: Option<u8>,
    /// Whether nothing goes to standard output while the traces are read.
    is_silent: bool,
}

impl Outcome {
    pub fn open(&mut self, traces: &Traces, rewindable: bool) -> Result<&mut Trace> {
        let read_ns = (self.is_silent || progress::is_output_apart()).then(progress::show);
        let trace = self.traces.push_mut(traces.open(rewindable)?);
        trace.show_progress_in(read_ns.unwrap_or_default());
        Ok(trace)
    }

    /// The same for a command that writes a file. A signal then stops the reading, so that no part
    /// of the file is left behind.
    pub fn open_to_write(&mut self, traces: &Traces, rewindable: bool) -> Result<&mut Trace> {
        self.is_silent = true;
        let trace = self.open(traces, rewindable)?;
        if !traces.is_live() {
            trace.stop_on(stop::on_signal());
        }
        Ok(trace)
    }

    /// One of those two, for a command that writes to `output`, which may be `-`.
    pub fn open_for(
        &mut self,
        output: &Path,
        traces: &Traces,
        rewindable: bool,
    ) -> Result<&mut Trace> {
        match output.as_os_str() == "-" {
            true => self.open(traces, rewindable),
            false => self.open_to_write(traces, rewindable),
        }
    }

    /// Opens the traces, and a good recording to compare them with.
    pub fn open_with_baseline(
        &mut self,
        traces: &Traces,
        baseline: Option<&Path>,
    ) -> Result<(&mut Trace, Option<&mut Trace>)> {
        let baseline = baseline.map(tracemill::open).transpose()?;
        // A JVM's recording beside a kernel's takes a pass of its own.
        self.open(traces, traces.are_several())?;
        self.traces.extend(baseline);
        let (trace, rest) = self.traces.split_at_mut(1);
        Ok((&mut trace[0], rest.first_mut()))
    }

    pub fn conclude(&mut self, status: Status) {
        self.verdict = match status {
            Status::Passed => None,
            Status::Inconclusive => Some(INCONCLUSIVE),
            Status::Failed => Some(OVER_LIMIT),
        };
    }

    pub fn note(&mut self, info: TraceInfo) {
        self.infos.push(info);
    }

    /// Writes the report that `make` gives: as JSON, or as `show` lays it out.
    pub fn report<R: Serialize>(
        &mut self,
        is_json: bool,
        make: impl FnOnce(&mut Self) -> Result<R>,
        show: impl FnOnce(&R, &mut dyn Write) -> io::Result<()>,
    ) -> Result<R> {
        (self.is_json, self.is_silent) = (is_json, true);
        let report = make(self)?;
        progress::hide();
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        let written =
            if is_json { json::write(&report, &mut out) } else { show(&report, &mut out) };
        written.and_then(|()| out.flush()).map_err(Error::Output)?;
        Ok(report)
    }

    pub fn finish(self, result: Result<()>) -> u8 {
        progress::hide();
        if matches!(result, Err(Error::Stopped)) {
            say("stopped; nothing was written");
            stop::pass_signal_on();
            return FAILED;
        }
        let infos = || self.traces.iter().flat_map(Trace::infos).chain(&self.infos);
        let damage: Vec<_> = infos().flat_map(|info| &info.damage).collect();
        if matches!(&result, Err(Error::Output(cause)) if cause.kind() == io::ErrorKind::BrokenPipe)
        {
            return self.verdict.unwrap_or(0);
        }
        show::flaws(infos()).iter().for_each(say);
        let Err(error) = result else {
            for info in infos().filter(|info| !info.undescribed_types.is_empty()) {
                say(format!(
                    "{}: the formats of {} are missing, so their fields cannot be decoded. \
                     --formats-from OTHER.data takes them from another recording of the same boot",
                    info.path,
                    counted(info.undescribed_types.len() as u64, "tracepoint")
                ));
            }
            return match self.verdict {
                Some(OVER_LIMIT) => OVER_LIMIT,
                _ if !damage.is_empty() => DAMAGED,
                verdict => verdict.unwrap_or(0),
            };
        };
        say(&error);
        match error {
            Error::Usage(_) => MISUSED,
            // What was asked for may be in the part that is missing.
            Error::Invalid { .. } | Error::Unanswerable(_) if !damage.is_empty() => {
                if self.is_json {
                    let report = serde_json::json!({"complete": false, "error": error.to_string()});
                    let _ = json::write(&report, &mut io::stdout());
                }
                DAMAGED
            }
            _ => FAILED,
        }
    }
}
