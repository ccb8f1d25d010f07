//! Values as Python objects.

use std::collections::HashMap;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList};
use tracemill::{Reference, Value};

/// Entries of pools can refer to each other in chains longer than a stack allows.
const DEEPEST: usize = 128;

#[derive(Default)]
pub struct Objects<'py> {
    /// By pools, pool and key. An entry that is met again is the same object, so cycles are kept.
    entries: HashMap<(usize, u64, u64), Bound<'py, PyAny>>,
    depth: usize,
}

impl<'py> Objects<'py> {
    pub fn of(&mut self, py: Python<'py>, value: Value<'_>) -> PyResult<Bound<'py, PyAny>> {
        match value {
            Value::Bool(value) => value.into_bound_py_any(py),
            Value::Signed(number) => number.into_bound_py_any(py),
            Value::Unsigned(number, _) => number.into_bound_py_any(py),
            Value::Enum(number, _) => number.into_bound_py_any(py),
            Value::Float(number) => number.into_bound_py_any(py),
            Value::Text(text) => String::from_utf8_lossy(text).into_bound_py_any(py),
            Value::Bytes(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
            Value::Reference(reference) => self.entry(py, reference),
            _ => self.compound(py, value, None),
        }
    }

    fn entry(&mut self, py: Python<'py>, reference: Reference<'_>) -> PyResult<Bound<'py, PyAny>> {
        let pools = reference.pools.map_or(0, |pools| std::sync::Arc::as_ptr(pools).addr());
        let id = (pools, reference.pool, reference.key);
        match (self.entries.get(&id), Value::Reference(reference).resolved()) {
            (Some(known), _) => Ok(known.clone()),
            (_, Value::Struct(_) | Value::Array(_)) if self.depth >= DEEPEST => {
                HashMap::from([("$key", reference.key)]).into_bound_py_any(py)
            }
            (_, value @ (Value::Struct(_) | Value::Array(_))) => self.compound(py, value, Some(id)),
            (_, value) => self.of(py, value),
        }
    }

    fn compound(
        &mut self,
        py: Python<'py>,
        value: Value<'_>,
        id: Option<(usize, u64, u64)>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let object = match value {
            Value::Array(_) => PyList::empty(py).into_any(),
            Value::Struct(_) | Value::Variant(_) => PyDict::new(py).into_any(),
            _ => return Ok(py.None().into_bound(py)),
        };
        self.entries.extend(id.map(|id| (id, object.clone())));
        self.depth += 1;
        match value {
            Value::Array(array) => {
                let list = object.cast::<PyList>()?;
                array.iter().try_for_each(|element| list.append(self.of(py, element)?))?
            }
            Value::Struct(members) | Value::Variant(members) => members
                .iter()
                .try_for_each(|(name, member)| object.set_item(name, self.of(py, member)?))?,
            _ => {}
        }
        self.depth -= 1;
        Ok(object)
    }
}
