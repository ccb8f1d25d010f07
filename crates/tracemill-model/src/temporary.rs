//! Room on disk for what does not fit in memory.

use std::fs::File;
use std::io;

use crate::{Error, Result};

/// A file that has no name, so that nothing is left behind however the program ends.
pub fn temporary_file() -> Result<File> {
    tempfile::tempfile().map_err(temporary_file_error)
}

/// The error for a failure to make, write or read such a file.
pub fn temporary_file_error(cause: io::Error) -> Error {
    let folder = tempfile::env::temp_dir();
    Error::io(format_args!("a temporary file in {} (TMPDIR moves it)", folder.display()), cause)
}
