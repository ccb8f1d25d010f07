//! The library's errors as exceptions, and what a trace lacks as warnings.

use std::ffi::CString;

use pyo3::exceptions::{PyException, PyOSError, PyUserWarning, PyValueError};
use pyo3::prelude::*;
use pyo3::{PyTypeInfo, create_exception};
use tracemill::{Losses, TraceInfo, printable};

create_exception!(tracemill, Error, PyException, "A trace could not be read or analysed.");
create_exception!(tracemill, InvalidTraceError, Error, "A file is not what it should be.");
create_exception!(tracemill, UnanswerableError, Error, "The trace lacks what was asked for.");
create_exception!(tracemill, TraceWarning, PyUserWarning, "A result may mislead.");
create_exception!(tracemill, LossWarning, TraceWarning, "The tracer lost data.");
create_exception!(tracemill, DamageWarning, TraceWarning, "Only part of a trace is intact.");

/// The library's advice names the program's flags. This is what each is in Python.
const KEYWORDS: [(&str, &str); 12] = [
    ("--from", "`start`, where an integer is nanoseconds"),
    ("--to", "`end`, where an integer is nanoseconds"),
    ("--cpu", "`cpu`"),
    ("--cgroup", "`cgroup`"),
    ("--pid", "`pid`"),
    ("--tid", "`tid`"),
    ("--name", "`name`"),
    ("--force", "`force=True`"),
    ("--gc-only", "`gc_only=True`"),
    ("--kallsyms", "`kallsyms`"),
    ("--formats-from", "`formats_from`"),
    ("--offset", "`offsets`"),
];

/// `message` as it is, and then the keyword for each flag that it names.
fn in_python(message: &str) -> String {
    let words = || message.split(|letter: char| !letter.is_alphanumeric() && letter != '-');
    let named = KEYWORDS.iter().filter(|(flag, _)| words().any(|word| word == *flag));
    match &named.map(|(flag, keyword)| format!("{flag} is {keyword}")).collect::<Vec<_>>()[..] {
        [] => message.into(),
        named => format!("{message} (In Python, {}.)", named.join("; ")),
    }
}

pub fn raised(error: tracemill::Error) -> PyErr {
    use tracemill::Error::{Invalid, Io, Output, Unanswerable, Usage};
    let message = in_python(&error.to_string());
    match error {
        // Given a number, Python picks the subclass, such as FileNotFoundError.
        Io { path, cause } if let Some(number) = cause.raw_os_error() => {
            PyOSError::new_err((number, cause.to_string(), path))
        }
        Io { .. } | Output(_) => PyOSError::new_err(message),
        Invalid { .. } => InvalidTraceError::new_err(message),
        Unanswerable(_) => UnanswerableError::new_err(message),
        Usage(_) => PyValueError::new_err(message),
        _ => Error::new_err(message),
    }
}

/// All that the program would say beside a result.
#[derive(Default)]
pub struct Doubts {
    pub losses: Losses,
    pub remarks: Vec<String>,
}

impl Doubts {
    pub fn new(losses: Losses, remarks: impl IntoIterator<Item = String>) -> Self {
        Self { losses, remarks: remarks.into_iter().collect() }
    }

    pub fn warn(&self, py: Python<'_>, infos: &[TraceInfo]) -> PyResult<()> {
        let paths = infos.iter().map(|info| &*info.path).collect::<Vec<_>>().join(", ");
        let mut damage = infos.iter().flat_map(|info| &info.damage);
        if let Some(first) = damage.next() {
            let unlisted: u64 = infos.iter().map(|info| info.unlisted_damage).sum();
            let more = Some(damage.count() as u64 + unlisted).filter(|&more| more > 0);
            let more = more.map(|more| format!(" (and {more} more: see info())"));
            warn::<DamageWarning>(py, format!("{first}{}", more.unwrap_or_default()))?;
        }
        if !self.losses.is_empty() {
            warn::<LossWarning>(py, format!("{paths}: {}", self.losses))?;
        }
        let skipped: Vec<_> = infos.iter().flat_map(|info| info.skipped("decoded")).collect();
        let mut remarks =
            infos.iter().flat_map(|info| &info.warnings).chain(&skipped).chain(&self.remarks);
        remarks.try_for_each(|remark| warn::<TraceWarning>(py, format!("{paths}: {remark}")))
    }
}

fn warn<W: PyTypeInfo>(py: Python<'_>, message: String) -> PyResult<()> {
    PyErr::warn(py, &py.get_type::<W>(), &CString::new(printable(in_python(&message)))?, 1)
}
