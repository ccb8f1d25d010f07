//! A table that any library for data frames can take, through the Arrow C stream interface.

use arrow_array::ffi::FFI_ArrowSchema;
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tracemill_arrow::Frame;

use crate::errors::Error;

/// Rows in memory. Give it to pandas, Polars, DuckDB or PyArrow as often as you like.
#[pyclass(frozen, module = "tracemill")]
pub struct Table {
    frame: Frame,
    json: String,
}

impl Table {
    pub fn new(frame: Frame, report: &impl serde::Serialize) -> Self {
        Self { frame, json: json(report) }
    }
}

pub fn json(report: &impl serde::Serialize) -> String {
    serde_json::to_string(report).expect("a report has only text for keys")
}

pub fn from_json<'py>(py: Python<'py>, json: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("json")?.call_method1("loads", (json,))
}

#[pymethods]
impl Table {
    /// The names of the columns.
    #[getter]
    fn columns(&self) -> Vec<&str> {
        self.frame.schema.fields().iter().map(|field| field.name().as_str()).collect()
    }

    /// What the matching command prints with `--json`: the verdict, the coverage and the losses.
    #[getter]
    fn report<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        from_json(py, &self.json)
    }

    /// The table as a `pandas.DataFrame`. This needs PyArrow too.
    fn to_pandas<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("tracemill._frames")?.call_method1("to_pandas", (this,))
    }

    /// The table as a `polars.DataFrame`.
    fn to_polars<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("polars")?.call_method1("DataFrame", (this,))
    }

    /// The interface lets a producer ignore the schema that is asked for.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let stream = FFI_ArrowArrayStream::new(Box::new(self.frame.reader()));
        PyCapsule::new_with_value(py, stream, c"arrow_array_stream")
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = FFI_ArrowSchema::try_from(&*self.frame.schema);
        let schema = schema.map_err(|error| Error::new_err(error.to_string()))?;
        PyCapsule::new_with_value(py, schema, c"arrow_schema")
    }

    fn __len__(&self) -> usize {
        self.frame.rows()
    }

    fn __repr__(&self) -> String {
        format!("<tracemill.Table of {} rows: {}>", self.frame.rows(), self.columns().join(", "))
    }
}
