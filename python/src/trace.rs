//! An open trace. Each method reads it afresh, so calls may overlap.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use tracemill::filter::{Query, Sieve};
use tracemill::pauses::{Pauses, PausesOptions};
use tracemill::sched::explain::{ExplainOptions, Explanation, Sleeps, Waits};
use tracemill::sched::{Latency, LatencyOptions};
use tracemill::{OpenOptions, Result, Summary, Symbols};
use tracemill_arrow::{DataSet, Frame, Labels, Origin};

use crate::arguments::{self, Keywords};
use crate::errors::{Doubts, raised};
use crate::event::Events;
use crate::table::{self, Table};
use crate::worker;

/// One trace, or several merged by time.
#[pyclass(frozen, module = "tracemill")]
pub struct Trace(Arc<Opened>);

struct Opened {
    /// It is never read, only duplicated.
    trace: Mutex<tracemill::Trace>,
    symbols: Symbols,
    symfs: Option<PathBuf>,
    labels: Labels,
    origins: Vec<Origin>,
}

/// Opens files or folders in any format that tracemill reads. Several are merged by time.
#[pyfunction]
#[pyo3(signature = (path, *more, kallsyms = None, symfs = None, formats_from = None, offsets = None, host = None, label = None))]
#[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn open(
    py: Python<'_>,
    path: PathBuf,
    more: Vec<PathBuf>,
    kallsyms: Option<PathBuf>,
    symfs: Option<PathBuf>,
    formats_from: Option<PathBuf>,
    offsets: Option<Bound<'_, PyAny>>,
    host: Option<String>,
    label: Option<String>,
) -> PyResult<Trace> {
    let offsets_ns = arguments::durations(offsets)?;
    let options = OpenOptions { formats_from, offsets_ns, rewindable: true, ..Default::default() };
    let opened = worker::run(py, &Arc::default(), move || {
        let symbols = kallsyms.map(tracemill::read_symbols).transpose()?.unwrap_or_default();
        for folder in symfs.iter() {
            folder.read_dir().map_err(|cause| tracemill::Error::io(folder.display(), cause))?;
        }
        let trace = options.open([path].into_iter().chain(more))?;
        let labels = Labels { host, trace: label };
        Ok(Opened { origins: labels.origins(&trace), trace: trace.into(), symbols, symfs, labels })
    });
    Ok(Trace(Arc::new(opened?.map_err(raised)?)))
}

impl Opened {
    fn reading(&self, stop: Arc<AtomicBool>) -> Result<tracemill::Trace> {
        let mut trace = self.trace.lock().unwrap_or_else(PoisonError::into_inner).duplicate()?;
        trace.stop_on(stop);
        Ok(trace)
    }
}

impl Trace {
    /// Gives `work` a reading of its own. Damage is told of even if it fails, as that may be why.
    fn read<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut tracemill::Trace, &Opened) -> Result<(T, Doubts)> + Send + 'static,
    ) -> PyResult<T> {
        let (opened, stop) = (self.0.clone(), Arc::<AtomicBool>::default());
        let done = worker::run(py, &stop.clone(), move || {
            let mut trace = opened.reading(stop)?;
            Ok((work(&mut trace, &opened), trace.infos().to_vec()))
        });
        let (result, infos) = done?.map_err(raised)?;
        result.as_ref().map_or(&Doubts::default(), |(_, doubts)| doubts).warn(py, &infos)?;
        Ok(result.map_err(raised)?.0)
    }

    fn sift(
        &self,
        py: Python<'_>,
        wanted: Query,
        frame: fn(&mut tracemill::Trace, &mut Sieve, &[Origin]) -> Result<Frame>,
    ) -> PyResult<Table> {
        self.read(py, move |trace, opened| {
            let mut sieve = Sieve::new(&wanted, trace)?;
            let frame = frame(trace, &mut sieve, &opened.origins)?;
            let mut report = serde_json::json!(sieve.losses());
            report["complete"] = trace.is_complete().into();
            Ok((Table::new(frame, &report), Doubts::new(sieve.losses(), [])))
        })
    }
}

#[pymethods]
impl Trace {
    /// What `tracemill info --json` prints.
    fn info<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let summary =
            |trace: &mut _, _: &_| Ok((table::json(&Summary::of(trace)?), Doubts::default()));
        table::from_json(py, &self.read(py, summary)?)
    }

    /// The events whose names match one of the globs `events`, or all, one at a time.
    #[pyo3(signature = (*events, r#where = None, **selection))]
    fn select(
        &self,
        py: Python<'_>,
        events: Vec<String>,
        r#where: Option<&str>,
        selection: Option<&Keywords<'_>>,
    ) -> PyResult<Events> {
        let wanted = arguments::events(events, r#where, selection)?;
        let (opened, stop) = (self.0.clone(), Arc::<AtomicBool>::default());
        let events = worker::run(py, &stop.clone(), move || {
            let mut trace = opened.reading(stop.clone())?;
            let sieve = Sieve::new(&wanted, &mut trace)?;
            Ok(Events::new(trace, sieve, stop))
        });
        events?.map_err(raised)
    }

    fn __iter__(&self, py: Python<'_>) -> PyResult<Events> {
        self.select(py, Vec::new(), None, None)
    }

    /// The same as a table, with a column for each field that any of them has.
    #[pyo3(signature = (*events, r#where = None, **selection))]
    fn events(
        &self,
        py: Python<'_>,
        events: Vec<String>,
        r#where: Option<&str>,
        selection: Option<&Keywords<'_>>,
    ) -> PyResult<Table> {
        self.sift(py, arguments::events(events, r#where, selection)?, Frame::of_events)
    }

    /// A row for each stretch of time in which the tracer lost data.
    #[pyo3(signature = (**selection))]
    fn losses(&self, py: Python<'_>, selection: Option<&Keywords<'_>>) -> PyResult<Table> {
        self.sift(py, arguments::events(Vec::new(), None, selection)?, Frame::of_losses)
    }

    /// The rows of `tracemill sched latency`.
    #[pyo3(signature = (*, by = "thread", **selection))]
    fn latency(
        &self,
        py: Python<'_>,
        by: &str,
        selection: Option<&Keywords<'_>>,
    ) -> PyResult<Table> {
        let (selection, by) = (arguments::selection(selection)?, arguments::group_by(by)?);
        self.read(py, move |trace, opened| {
            let latency =
                Latency::of(trace, &LatencyOptions { selection, by, ..Default::default() })?;
            let frame = Frame::of_latency(&latency, &opened.origins)?;
            let coverage = &latency.coverage;
            let remarks = match coverage.absent.waits() {
                Some(reason) => vec![reason.clone()],
                None => coverage.omissions(latency.discarded_waits),
            };
            let doubts = Doubts::new(coverage.losses, remarks);
            Ok((Table::new(frame, &latency), doubts))
        })
    }

    /// A row for each cause of each victim of `tracemill explain`.
    #[pyo3(signature = (*, limit = 5, **selection))]
    fn explain(
        &self,
        py: Python<'_>,
        limit: usize,
        selection: Option<&Keywords<'_>>,
    ) -> PyResult<Table> {
        let selection = arguments::selection(selection)?;
        self.read(py, move |trace, opened| {
            let options = ExplainOptions {
                selection,
                symbols: opened.symbols.clone(),
                symfs: opened.symfs.clone(),
                victims: limit,
            };
            let found = Explanation::of(trace, None, &options)?;
            let frame = Frame::of_explanation(&found, &opened.origins)?;
            let victims = found.victims.as_deref().unwrap_or(std::slice::from_ref(&found.victim));
            let omissions =
                found.coverage.omissions(victims.iter().map(|of| of.discarded_waits).sum());
            let remarks = found.victim.reason.clone().into_iter().chain(omissions);
            let doubts = Doubts::new(found.coverage.losses, remarks);
            Ok((Table::new(frame, &found), doubts))
        })
    }

    /// A row for each wait for a CPU, with its causes.
    #[pyo3(signature = (**selection))]
    fn waits(&self, py: Python<'_>, selection: Option<&Keywords<'_>>) -> PyResult<Table> {
        let selection = arguments::selection(selection)?;
        self.read(py, move |trace, opened| {
            let waits = Waits::of(trace, &selection, &opened.symbols)?;
            let (frame, scope) = (Frame::of_waits(&waits, &opened.origins)?, waits.scope());
            Ok((Table::new(frame, &scope), Doubts::new(scope.coverage.losses, scope.remarks())))
        })
    }

    /// A row for each sleep that is blocked or undecided, with its waker and its stack.
    #[pyo3(signature = (**selection))]
    fn blocked(&self, py: Python<'_>, selection: Option<&Keywords<'_>>) -> PyResult<Table> {
        let selection = arguments::selection(selection)?;
        self.read(py, move |trace, opened| {
            let sleeps = Sleeps::of(trace, &selection, &opened.symbols, opened.symfs.as_deref())?;
            let (frame, coverage) =
                (Frame::of_blocked(&sleeps, &opened.origins)?, sleeps.coverage());
            let mut report = serde_json::json!(coverage);
            report["has_stacks"] = sleeps.has_stacks().into();
            let lack = "the trace has no stacks with names, so most blocked time looks idle";
            let remarks = (!sleeps.has_stacks()).then(|| lack.into()).into_iter();
            let doubts = Doubts::new(coverage.losses, remarks.chain(coverage.omissions(0)));
            Ok((Table::new(frame, &report), doubts))
        })
    }

    /// A row for each GC pause, or wait, of `tracemill pauses`.
    #[pyo3(signature = (*, goal = None, windows = None, gc_only = false, **selection))]
    fn pauses(
        &self,
        py: Python<'_>,
        goal: Option<&str>,
        windows: Option<Bound<'_, PyAny>>,
        gc_only: bool,
        selection: Option<&Keywords<'_>>,
    ) -> PyResult<Table> {
        let options = PausesOptions {
            selection: arguments::selection(selection)?,
            goal: goal.map(str::parse).transpose().map_err(raised)?,
            windows_ns: arguments::lengths(windows)?,
            gc_only,
        };
        self.read(py, move |trace, opened| {
            let pauses = Pauses::of(trace, &options)?;
            let frame = Frame::of_pauses(&pauses, &opened.origins)?;
            Ok((Table::new(frame, &pauses), Doubts::new(pauses.losses, pauses.caveats)))
        })
    }

    /// Writes the folder that `tracemill convert --format parquet` does, in bounded memory.
    #[pyo3(signature = (path, *events, r#where = None, force = false, **selection))]
    fn to_parquet(
        &self,
        py: Python<'_>,
        path: PathBuf,
        events: Vec<String>,
        r#where: Option<&str>,
        force: bool,
        selection: Option<&Keywords<'_>>,
    ) -> PyResult<()> {
        let query = arguments::events(events, r#where, selection)?;
        self.read(py, move |trace, opened| {
            let (symbols, labels) = (opened.symbols.clone(), opened.labels.clone());
            let symfs = opened.symfs.clone();
            let written = DataSet { query, force, symbols, symfs, labels }.write(trace, path)?;
            Ok(((), Doubts::new(written.losses, written.remarks)))
        })
    }

    fn __repr__(&self) -> String {
        let names: Vec<_> = self.0.origins.iter().map(|origin| &*origin.trace).collect();
        format!("<tracemill.Trace {}>", names.join(", "))
    }
}
