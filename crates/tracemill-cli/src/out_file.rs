//! An output that is made in memory, and goes to a file or to standard output.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use tracemill::output::{Destination, InputFile, OutputKind};
use tracemill::{Error, Result};

use crate::progress::say;

pub struct OutFile<'a> {
    path: &'a Path,
    /// `None` for standard output.
    destination: Option<Destination>,
}

impl<'a> OutFile<'a> {
    /// Without `force`, it replaces only an empty file or one that has this `start`.
    pub fn new(path: &'a Path, force: bool, start: &str, inputs: &[InputFile]) -> Result<Self> {
        let force = force || is_expendable(path, start);
        let destination = (path.as_os_str() != "-")
            .then(|| Destination::new(path, OutputKind::File, force, inputs));
        Ok(Self { path, destination: destination.transpose()? })
    }

    /// Says that it is `done` if it is a file.
    pub fn write(self, bytes: &[u8], done: &str) -> Result<()> {
        let Some(destination) = self.destination else {
            return io::stdout().write_all(bytes).map_err(Error::Output);
        };
        let written = destination.scratch().join("output");
        fs::write(&written, bytes).map_err(|cause| Error::io(self.path.display(), cause))?;
        destination.publish(&written)?;
        say(format!("{}: {done}", self.path.display()));
        Ok(())
    }
}

fn is_expendable(path: &Path, start: &str) -> bool {
    let (mut head, most) = (Vec::new(), start.len() as u64);
    path.is_file()
        && File::open(path).and_then(|file| file.take(most).read_to_end(&mut head)).is_ok()
        && (head.is_empty() || head == start.as_bytes())
}
