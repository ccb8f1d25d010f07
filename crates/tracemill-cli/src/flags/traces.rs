//! What to read.

use std::path::PathBuf;

use clap::Args;
use tracemill::filter::parse_duration;
use tracemill::{Error, OpenOptions, Result, Symbols, Trace};

#[derive(Args)]
pub struct Traces {
    /// Files or folders, or - for standard input; several merge by time [default: perf.data]
    #[arg(value_name = "TRACE")]
    paths: Vec<PathBuf>,
    /// The same as TRACE
    #[arg(short, long, value_name = "TRACE", help_heading = "Input")]
    input: Vec<PathBuf>,
    /// Decode a cut or killed recording with the formats of another from the same boot
    #[arg(long, value_name = "OTHER.data", help_heading = "Input")]
    formats_from: Option<PathBuf>,
    /// Add this to the times of the second trace; repeat it for each further one
    #[arg(long, value_name = "TIME", value_parser = parse_duration, allow_hyphen_values = true, help_heading = "Input")]
    offset: Vec<i64>,
}

impl Traces {
    pub fn open(&self, rewindable: bool) -> Result<Trace> {
        let mut paths = [&self.input[..], &self.paths].concat();
        if paths.is_empty() {
            paths.push("perf.data".into());
        } else if paths.iter().filter(|path| path.as_os_str() == "-").count() > 1 {
            return Err(Error::Usage("standard input can be named only once".into()));
        }
        let (formats_from, offsets_ns) = (self.formats_from.clone(), self.offset.clone());
        OpenOptions { formats_from, offsets_ns, rewindable }.open(paths)
    }
}

#[derive(Args)]
pub struct Kallsyms {
    /// A copy of /proc/kallsyms from the boot that was recorded, to name kernel addresses
    #[arg(long, value_name = "FILE", help_heading = "Input")]
    kallsyms: Option<PathBuf>,
}

impl Kallsyms {
    pub fn read(&self) -> Result<Symbols> {
        self.kallsyms.as_ref().map_or(Ok(Symbols::default()), tracemill::read_symbols)
    }
}
