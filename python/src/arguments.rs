//! Keyword arguments as the library's options. They are named and written as the program's flags.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use tracemill::filter::{Query, Selection, Time, parse_duration};
use tracemill::sched::GroupBy;

use crate::errors::raised;

pub type Keywords<'py> = Bound<'py, PyDict>;

pub fn selection(keywords: Option<&Keywords<'_>>) -> PyResult<Selection> {
    let mut selection = Selection::default();
    for (key, value) in keywords.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
        match key.extract::<&str>()? {
            "start" => selection.from = Some(time(&value)?),
            "end" => selection.to = Some(time(&value)?),
            "cpu" => selection.cpus = several(&value)?,
            "cgroup" => selection.subject.cgroups = several(&value)?,
            "pid" => selection.subject.pids = several(&value)?,
            "tid" => selection.subject.tids = several(&value)?,
            "name" => selection.subject.names = several(&value)?,
            other => {
                return Err(PyTypeError::new_err(format!("unexpected keyword argument {other:?}")));
            }
        }
    }
    Ok(selection)
}

pub fn events(
    events: Vec<String>,
    condition: Option<&str>,
    keywords: Option<&Keywords<'_>>,
) -> PyResult<Query> {
    let condition = condition.map(str::parse).transpose().map_err(raised)?;
    Ok(Query { events, condition, selection: selection(keywords)? })
}

pub fn group_by(name: &str) -> PyResult<GroupBy> {
    serde_json::from_value(name.into())
        .map_err(|error| PyValueError::new_err(format!("by: {error}")))
}

/// One length of time or several, each as nanoseconds or as text such as `1.5ms`.
pub fn durations(values: Option<Bound<'_, PyAny>>) -> PyResult<Vec<i64>> {
    let values = values.as_ref().map_or(Ok(Vec::new()), each)?;
    values.iter().map(|value| parse_duration(&text(value)?).map_err(raised)).collect()
}

/// The same, for what must be longer than nothing.
pub fn lengths(values: Option<Bound<'_, PyAny>>) -> PyResult<Vec<u64>> {
    let length = |ns: i64| ns.try_into().ok().filter(|&ns| ns > 0);
    let lengths: Option<_> = durations(values)?.into_iter().map(length).collect();
    lengths.ok_or_else(|| PyValueError::new_err("a window must be longer than nothing"))
}

fn time(value: &Bound<'_, PyAny>) -> PyResult<Time> {
    text(value)?.parse().map_err(raised)
}

/// Text as it is, and any integer, such as NumPy's, as so many nanoseconds.
fn text(value: &Bound<'_, PyAny>) -> PyResult<String> {
    let ns = || value.extract::<i128>().map(|ns| format!("{ns}ns"));
    value.extract::<String>().or_else(|_| ns()).map_err(|_| {
        PyTypeError::new_err(format!(
            "{value:?} is not a time: give an integer of nanoseconds, or text such as \"6.8s\""
        ))
    })
}

/// The members of a collection, or else the one value.
fn each<'py>(value: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    match value.try_iter() {
        Ok(members) if !value.is_instance_of::<PyString>() => members.collect(),
        _ => Ok(vec![value.clone()]),
    }
}

/// The same, but at least one. With none, the library would choose everything.
fn several<'py, T: FromPyObjectOwned<'py>>(value: &Bound<'py, PyAny>) -> PyResult<Vec<T>> {
    match &each(value)?[..] {
        [] => Err(PyValueError::new_err("an empty list chooses nothing")),
        all => all.iter().map(|one| one.extract::<T>().map_err(Into::into)).collect(),
    }
}
