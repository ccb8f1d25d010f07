//! The native part of the Python package: arguments in, library calls, objects out.

mod arguments;
mod errors;
mod event;
mod table;
mod trace;
mod values;
mod worker;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::errors::{
        DamageWarning, Error, InvalidTraceError, LossWarning, TraceWarning, UnanswerableError,
    };
    #[pymodule_export]
    use crate::event::{Event, Events};
    #[pymodule_export]
    use crate::table::Table;
    #[pymodule_export]
    use crate::trace::{Trace, open};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `tracemill` program, and gives its exit status.
    #[pyfunction]
    fn run(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| tracemill_cli::run(arguments))
    }
}
