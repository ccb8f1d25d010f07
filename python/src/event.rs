//! Events one at a time.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tracemill::filter::Sieve;
use tracemill::{Batch, Item, Trace};

use crate::errors::{Doubts, Error, raised};
use crate::values::Objects;
use crate::worker;

/// So many events are fetched at a time, at least, that starting a thread for it costs little.
const AT_ONCE: usize = 8192;

/// One event. `event["name"]` is a field of its payload or of a context, decoded when asked for.
#[pyclass(frozen, mapping, module = "tracemill")]
pub struct Event {
    chosen: Arc<Chosen>,
    /// Its index among the rows.
    row: usize,
}

/// A batch, and a row for each of its chosen events.
struct Chosen {
    batch: Batch,
    rows: Vec<Row>,
}

/// The index of an item, and what was known of its thread at the time.
struct Row {
    item: usize,
    thread_name: Option<Arc<[u8]>>,
    cgroup: Option<Arc<str>>,
}

impl Event {
    fn row(&self) -> &Row {
        &self.chosen.rows[self.row]
    }

    fn inner(&self) -> tracemill::Event<'_> {
        match self.chosen.batch.get(self.row().item) {
            Some(Item::Event(event)) => event,
            _ => unreachable!("only events get rows"),
        }
    }

    fn find<'py>(&self, py: Python<'py>, name: &str) -> Option<PyResult<Bound<'py, PyAny>>> {
        let event = self.inner();
        let value = event.event_type().field(name)?.value(&event);
        Some(Objects::default().of(py, value.unwrap_or(tracemill::Value::Null)))
    }
}

#[pymethods]
impl Event {
    /// The full name, such as `sched:sched_switch`.
    #[getter]
    fn name(&self) -> &str {
        self.inner().name()
    }

    /// Nanoseconds on the trace's clock.
    #[getter]
    fn time_ns(&self) -> Option<u64> {
        self.inner().time_ns()
    }

    /// The CPU that it happened on.
    #[getter]
    fn cpu(&self) -> Option<u32> {
        self.inner().cpu()
    }

    /// The running thread.
    #[getter]
    fn tid(&self) -> Option<u32> {
        self.inner().tid()
    }

    /// The running thread's process.
    #[getter]
    fn pid(&self) -> Option<u32> {
        self.inner().pid()
    }

    /// The running thread's name at the time.
    #[getter]
    fn comm(&self) -> Option<Cow<'_, str>> {
        self.row().thread_name.as_deref().map(String::from_utf8_lossy)
    }

    /// The path of the running thread's cgroup.
    #[getter]
    fn cgroup(&self) -> Option<&str> {
        self.row().cgroup.as_deref()
    }

    /// The index of its trace, among those that were opened together.
    #[getter]
    fn trace(&self) -> usize {
        self.inner().trace()
    }

    /// The addresses of its call chain, innermost first.
    #[getter]
    fn call_chain(&self) -> Option<Vec<u64>> {
        self.inner().call_chain().map(Iterator::collect)
    }

    /// The fields of the payload.
    #[getter]
    fn fields<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (fields, mut objects) = (PyDict::new(py), Objects::default());
        for (name, value) in self.inner().fields() {
            fields.set_item(name, objects.of(py, value)?)?;
        }
        Ok(fields)
    }

    /// The field called `name`, or else `default`.
    #[pyo3(signature = (name, default = None))]
    fn get<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        default: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        Ok(self.find(py, name).transpose()?.or(default))
    }

    fn __getitem__<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        self.find(py, name).unwrap_or_else(|| Err(PyKeyError::new_err(name.to_string())))
    }

    fn __contains__(&self, name: &str) -> bool {
        self.inner().event_type().field(name).is_some()
    }

    fn __repr__(&self) -> String {
        let time = self.time_ns().map(|ns| format!(" at {ns} ns")).unwrap_or_default();
        format!("<tracemill.Event {}{time}>", tracemill::printable(self.name()))
    }
}

/// An iterator over events. When it ends, it warns of any loss or damage.
#[pyclass(module = "tracemill")]
pub struct Events {
    /// The batches that have been fetched, the next one last, and the index of its next row.
    fetched: Vec<Arc<Chosen>>,
    row: usize,
    state: std::sync::Mutex<State>,
    stop: Arc<AtomicBool>,
}

enum State {
    Open(Box<(Trace, Sieve)>),
    /// A fetch has failed or was interrupted, and its events are gone.
    Broken,
    Ended,
}

impl Events {
    pub fn new(trace: Trace, sieve: Sieve, stop: Arc<AtomicBool>) -> Self {
        let state = State::Open(Box::new((trace, sieve))).into();
        Self { fetched: Vec::new(), row: 0, state, stop }
    }

    #[cold]
    fn fetch(&mut self, py: Python<'_>) -> PyResult<()> {
        let state = self.state.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner);
        let mut reading = match std::mem::replace(state, State::Broken) {
            State::Open(reading) => reading,
            State::Broken => return Err(Error::new_err("this iteration failed, and cannot go on")),
            State::Ended => {
                *state = State::Ended;
                return Ok(());
            }
        };
        let (fetched, reading) = worker::run(py, &self.stop, move || {
            let (trace, sieve) = &mut *reading;
            (choose(trace, sieve), reading)
        })?;
        self.fetched = fetched.map_err(raised)?;
        if !self.fetched.is_empty() {
            *state = State::Open(reading);
            return Ok(());
        }
        *state = State::Ended;
        Doubts::new(reading.1.losses(), []).warn(py, reading.0.infos())
    }
}

/// The next batches that have chosen events, the first one last. None are left if there are none.
fn choose(trace: &mut Trace, sieve: &mut Sieve) -> tracemill::Result<Vec<Arc<Chosen>>> {
    let (mut all, mut seen) = (Vec::new(), 0);
    while (all.is_empty() || seen < AT_ONCE)
        && let Some(batch) = sieve.next_batch(trace)?
    {
        let mut rows = Vec::new();
        for (index, item) in batch.items().enumerate() {
            seen += 1;
            if let (true, Item::Event(event)) = (sieve.admits(&item), item) {
                let context = sieve.context(event.trace());
                rows.push(Row {
                    item: index,
                    thread_name: event.tid().and_then(|tid| context.shared_name(tid)).cloned(),
                    cgroup: event.cgroup_id().and_then(|id| context.cgroup_path(id)).cloned(),
                });
            }
        }
        all.extend((!rows.is_empty()).then(|| Arc::new(Chosen { batch, rows })));
    }
    all.reverse();
    Ok(all)
}

#[pymethods]
impl Events {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<Event>> {
        if self.fetched.is_empty() {
            // A loop in C, such as that of list(), heeds no signal by itself.
            py.check_signals()?;
            self.fetch(py)?;
        }
        let Some(chosen) = self.fetched.last() else { return Ok(None) };
        let event = Event { chosen: chosen.clone(), row: self.row };
        self.row += 1;
        if self.row == chosen.rows.len() {
            self.row = 0;
            self.fetched.pop();
        }
        Ok(Some(event))
    }
}
