//! Where the names of addresses come from.

use std::fmt;
use std::path::PathBuf;

use clap::Args;
use tracemill::{Error, Result, Symbols};

use super::traces::{Kallsyms, argument};

#[derive(Args)]
pub struct Names {
    #[command(flatten)]
    kallsyms: Kallsyms,
    /// A folder with the recorded machine's binaries at their paths, to name frames in user space
    #[arg(long, value_name = "DIR", help_heading = "Input")]
    symfs: Option<PathBuf>,
}

impl Names {
    pub fn kallsyms(&self) -> Result<Symbols> {
        self.kallsyms.read()
    }

    /// The folder, if one was given. It must be readable.
    pub fn symfs(&self) -> Result<Option<PathBuf>> {
        let check = |path: &PathBuf| match path.read_dir() {
            Ok(_) => Ok(path.clone()),
            Err(cause) => Err(Error::io(path.display(), cause)),
        };
        self.symfs.as_ref().map(check).transpose()
    }
}

/// The same flags again, each after a space, for a command that a report suggests.
impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kallsyms.fmt(f)?;
        self.symfs.iter().try_for_each(|path| argument(f, "--symfs ", path))
    }
}
