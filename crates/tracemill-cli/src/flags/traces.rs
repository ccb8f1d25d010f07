//! What to read.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};

use clap::Args;
use tracemill::filter::parse_duration;
use tracemill::rtems::{Target, Timebase, Until};
use tracemill::{Error, OpenOptions, Result, Symbols, Trace, printable};

use crate::stop;

#[derive(Args)]
pub struct Traces {
    /// Files, folders, - for standard input, or rtems://HOST[:PORT]; several merge by time [default: perf.data]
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
    /// What the times of RTEMS records count: the target's uptime (the default), or its raw counter
    #[arg(long, value_parser = super::one_of(CLOCKS), help_heading = "Input")]
    clock: Option<Timebase>,
    #[arg(skip)]
    pub rounds_as_babeltrace: bool,
}

const CLOCKS: &[(&str, Timebase)] =
    &[("monotonic", Timebase::Monotonic), ("cycles", Timebase::Cycles)];

impl Traces {
    pub fn are_several(&self) -> bool {
        self.input.len() + self.paths.len() > 1
    }

    /// Whether one is a running target, which has no end but Ctrl-C.
    pub fn is_live(&self) -> bool {
        self.input.iter().chain(&self.paths).any(Target::is_address)
    }

    /// Whether none of them is a pipe or a target.
    pub fn are_files(&self) -> bool {
        self.input.iter().chain(&self.paths).all(|path| path.is_file() || path.is_dir())
    }

    pub fn open(&self, rewindable: bool) -> Result<Trace> {
        let mut paths = [&self.input[..], &self.paths].concat();
        if paths.is_empty() {
            paths.push("perf.data".into());
        } else if paths.iter().filter(|path| path.as_os_str() == "-").count() > 1 {
            return Err(Error::Usage("standard input can be named only once".into()));
        }
        let (formats_from, offsets_ns) = (self.formats_from.clone(), self.offset.clone());
        let trace = OpenOptions {
            timebase: self.clock.unwrap_or_default(),
            // A target is left at Ctrl-C, and what it has sent is still used.
            until: Until {
                flag: self.is_live().then(stop::on_signal).unwrap_or_default(),
                ..Until::default()
            },
            formats_from,
            offsets_ns,
            rewindable,
            rounds_as_babeltrace: self.rounds_as_babeltrace,
        }
        .open(paths)?;
        if self.clock.is_some() && trace.infos().iter().all(|info| info.format != "rtems") {
            return Err(Error::Usage(
                "--clock is for RTEMS records; other traces have only one clock".into(),
            ));
        }
        Ok(trace)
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

/// The same flags again, each after a space, for a command that a report suggests.
impl fmt::Display for Traces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.input.iter().chain(&self.paths).try_for_each(|path| argument(f, "", path))?;
        self.formats_from.iter().try_for_each(|path| argument(f, "--formats-from ", path))?;
        f.write_str(if self.clock == Some(Timebase::Cycles) { " --clock cycles" } else { "" })?;
        self.offset.iter().try_for_each(|offset| write!(f, " --offset {offset}ns"))
    }
}

/// As for [`Traces`].
impl fmt::Display for Kallsyms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kallsyms.iter().try_for_each(|path| argument(f, "--kallsyms ", path))
    }
}

pub(super) fn argument(f: &mut fmt::Formatter<'_>, flag: &str, path: &Path) -> fmt::Result {
    write!(f, " {flag}{}", quoted(path))
}

/// `word` as a shell takes it, for a command that may be pasted.
pub fn quoted(word: impl AsRef<OsStr>) -> String {
    let (bytes, shown) = (word.as_ref().as_encoded_bytes(), word.as_ref().to_string_lossy());
    match shlex::try_quote(&shown) {
        Ok(quoted) if printable(bytes) == shown => quoted.into_owned(),
        _ => format!("$'{}'", bytes.escape_ascii()),
    }
}
