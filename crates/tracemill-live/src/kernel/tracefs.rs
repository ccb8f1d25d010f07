//! The running kernel's tracepoints and their formats.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use tracemill_formats::perf_writer::TracingData;
use tracemill_model::words::near_matches;
use tracemill_model::{Error, Result};
use wildmatch::WildMatch;

use super::{mounts, refusal};

const USUAL_PLACES: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

/// The names of the running kernel's tracepoints, each as `subsystem:name`, in order.
pub fn tracepoints() -> Result<Vec<String>> {
    Tracefs::find()?.names()
}

#[derive(Debug)]
pub struct Tracefs {
    pub root: PathBuf,
    /// The formats of the tracepoints that have been loaded.
    pub data: TracingData,
}

impl Tracefs {
    pub fn find() -> Result<Self> {
        let mounted = || {
            let all = std::iter::once_with(mounts::all).flatten();
            all.filter(|mount| mount.kind == "tracefs").map(|mount| mount.point)
        };
        for root in USUAL_PLACES.map(PathBuf::from).into_iter().chain(mounted()) {
            let header_page = match read(&root.join("events/header_page")) {
                // debugfs is closed to most users, whether tracefs is below it or not.
                Err(cause)
                    if cause.kind() == ErrorKind::NotFound
                        || (root == Path::new(USUAL_PLACES[1])
                            && !mounted().any(|at| at == root)) =>
                {
                    continue;
                }
                read => read.map_err(|cause| refusal::of_tracefs(&root, cause))?,
            };
            let mut tracefs = Self { root, data: TracingData::default() };
            tracefs.data.page_size = rustix::param::page_size() as u32;
            tracefs.data.header_page = header_page;
            tracefs.data.header_event = tracefs.read("events/header_event")?.unwrap_or_default();
            return Ok(tracefs);
        }
        Err(refusal::of_missing_tracefs(mounted().next().as_deref(), USUAL_PLACES[0]))
    }

    /// The tracepoints that `pattern` names. It may have wildcards, and may lack the subsystem.
    pub fn matching(&self, pattern: &str) -> Result<Vec<String>> {
        if self.format_path(pattern).is_some_and(|path| self.root.join(path).exists()) {
            return Ok(vec![pattern.into()]);
        }
        let (all, glob) = (self.names()?, WildMatch::new(pattern));
        let fits = |name: &&String| {
            glob.matches(name) || name.split_once(':').is_some_and(|(_, short)| glob.matches(short))
        };
        match all.iter().filter(fits).cloned().collect::<Vec<_>>() {
            none if none.is_empty() => Err(Error::Refused(format!(
                "this kernel has no tracepoint {pattern:?}; `tracemill record --list` shows those \
                 that it has.{}",
                near_matches(pattern, &all)
            ))),
            some => Ok(some),
        }
    }

    /// Adds the format of the tracepoint `name` to the data, and returns its id if it exists.
    pub fn load(&mut self, name: &str) -> Result<Option<u64>> {
        let Some((path, (subsystem, _))) = self.format_path(name).zip(name.split_once(':')) else {
            return Ok(None);
        };
        let Some(format) = self.read(&path)? else { return Ok(None) };
        let text = String::from_utf8_lossy(&format);
        let id = text.lines().find_map(|line| line.strip_prefix("ID: ")?.parse().ok());
        let loaded = self.data.formats.entry(subsystem.into()).or_default();
        if !loaded.contains(&format) {
            loaded.push(format);
        }
        Ok(id)
    }

    /// Where `field` lies in the records of the tracepoint `name`, which has been loaded.
    pub fn place_of(&self, name: &str, field: &str) -> Option<Range<usize>> {
        let (subsystem, short) = name.split_once(':')?;
        let start = format!("name: {short}\n");
        let format =
            self.data.formats.get(subsystem)?.iter().find(|of| of.starts_with(start.as_bytes()))?;
        let (_, rest) = str::from_utf8(format).ok()?.split_once(&format!(" {field};\toffset:"))?;
        let (offset, rest) = rest.split_once(";\tsize:")?;
        let (offset, size) = (offset.parse().ok()?, rest.split_once(';')?.0.parse::<usize>().ok()?);
        Some(offset..offset + size)
    }

    /// Adds the strings to which some tracepoints hold only a pointer, if they may be read.
    pub fn load_strings(&mut self) {
        self.data.kernel_strings = self.read("printk_formats").ok().flatten().unwrap_or_default();
    }

    fn format_path(&self, name: &str) -> Option<String> {
        let (subsystem, short) = name.split_once(':').filter(|_| !name.contains(['/', '.']))?;
        Some(format!("events/{subsystem}/{short}/format"))
    }

    fn names(&self) -> Result<Vec<String>> {
        let text = self.read("available_events")?.unwrap_or_default();
        let mut names: Vec<_> = String::from_utf8_lossy(&text).lines().map(String::from).collect();
        names.sort();
        Ok(names)
    }

    fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let is_absent = |cause: &io::Error| {
            matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        };
        match read(&self.root.join(path)) {
            Err(cause) if is_absent(&cause) => Ok(None),
            read => read.map(Some).map_err(|cause| refusal::of_tracefs(&self.root, cause)),
        }
    }
}

/// Some of these files end after one read, however small, and `fs::read` begins with a small one.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let (mut reader, mut bytes) =
        (BufReader::with_capacity(1 << 16, File::open(path)?), Vec::new());
    reader.fill_buf()?;
    reader.read_to_end(&mut bytes).map(|_| bytes)
}
