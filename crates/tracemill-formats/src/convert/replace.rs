//! What an output may replace, and where it may not go.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use tracemill_model::{Error, InputFile, Result};

use crate::ctf;
use crate::unrelated::{LOST_AND_FOUND, has_unrelated_name, head};

pub(super) const SCRATCH_PREFIX: &str = ".tracemill-partial-";

/// What is to be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputKind {
    /// One file.
    File,
    /// A folder of CTF.
    Ctf,
    /// A folder of Parquet files.
    Tables,
}

/// Fails if writing `output` would destroy `input`, or change what it reads as. `place` is the
/// output's path without links.
pub fn spare(input: &InputFile, output: &Path, place: &Path, kind: OutputKind) -> Result<()> {
    let input = input.path.as_deref().unwrap_or(Path::new(&input.name));
    let Ok(read) = input.canonicalize() else { return Ok(()) };
    let is_inside = place.starts_with(&read);
    let is_unrelated = match place.is_dir() {
        true => is_empty(place).unwrap_or(false) || holds_only_tables(place).unwrap_or(false),
        false => has_unrelated_name(place) && !head(place).is_ok_and(|head| ctf::is_part(&head)),
    };
    let would_be_read = match kind {
        OutputKind::File => !is_unrelated && place.parent().is_some_and(ctf::is_trace),
        OutputKind::Ctf => !ctf::is_trace(&read),
        OutputKind::Tables => false,
    };
    let input = input.display();
    let problem = if read.starts_with(place) || is_inside && place.exists() && !is_unrelated {
        format!("writing it would destroy the input, {input}")
    } else if is_inside && would_be_read {
        format!("it would be read as part of the input, {input}; write it outside that folder")
    } else {
        return Ok(());
    };
    Err(Error::invalid(output.display(), problem))
}

/// Fails unless an output of `kind` may take the place of whatever is at `path`.
pub fn check(path: &Path, kind: OutputKind, force: bool) -> Result<()> {
    let problem = || {
        let found = match path.metadata() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
                return Ok(None);
            }
            found => found?,
        };
        Ok(if found.is_dir() && is_empty(path)? {
            (kind == OutputKind::File).then_some("it is a folder; name a file to write")
        } else if found.is_file() || found.is_dir() && is_replaceable(path)? {
            (!force).then_some("it exists already. --force replaces it")
        } else {
            Some(
                "it exists already, and is not a file, a single CTF trace or an output of \
                 tracemill, so even --force does not replace it",
            )
        })
    };
    match problem().map_err(|cause| Error::io(path.display(), cause))? {
        Some(problem) => Err(Error::invalid(path.display(), problem)),
        None => Ok(()),
    }
}

/// What is in `folder`, apart from scratch folders and the file system's own.
pub fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in folder.read_dir()? {
        let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        if name != LOST_AND_FOUND && !name.as_encoded_bytes().starts_with(SCRATCH_PREFIX.as_bytes())
        {
            paths.push(path);
        }
    }
    Ok(paths)
}

fn is_empty(folder: &Path) -> io::Result<bool> {
    Ok(entries(folder)?.is_empty())
}

fn all(folder: &Path, mut test: impl FnMut(&Path) -> io::Result<bool>) -> io::Result<bool> {
    entries(folder)?.iter().try_fold(true, |so_far, path| Ok(so_far && test(path)?))
}

fn is_replaceable(folder: &Path) -> io::Result<bool> {
    let mut traces = Vec::new();
    Ok(holds_only_tables(folder)?
        || holds_only_traces(folder, &mut traces)?
            && (traces.len() == 1 || traces.iter().all(|trace| ctf::is_conversion(trace))))
}

/// Whether it has nothing but what a conversion to Parquet writes.
fn holds_only_tables(folder: &Path) -> io::Result<bool> {
    let belongs = |path: &Path| match path.file_name().and_then(|name| name.to_str()) {
        Some("events") => Ok(path.is_dir() && all(path, is_our_table)?),
        Some(
            "traces.parquet" | "losses.parquet" | "waits.parquet" | "blocked.parquet"
            | "pauses.parquet",
        ) => is_our_table(path),
        _ => Ok(false),
    };
    Ok(folder.join("traces.parquet").is_file() && all(folder, belongs)?)
}

/// A Parquet file names its writer near the end of its footer, before a few bytes for each column.
fn is_our_table(path: &Path) -> io::Result<bool> {
    const TAIL: u64 = 64 << 10;
    let mut tail = Vec::new();
    if path.is_file() && path.extension() == Some("parquet".as_ref()) {
        let mut file = std::fs::File::open(path)?;
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL)))?;
        file.read_to_end(&mut tail)?;
    }
    Ok(memchr::memmem::find(&tail, b"tracemill version ").is_some())
}

/// Whether it has nothing but CTF traces, which are added to `traces`.
fn holds_only_traces(folder: &Path, traces: &mut Vec<PathBuf>) -> io::Result<bool> {
    let is_trace = ctf::is_trace(folder);
    traces.extend(is_trace.then(|| folder.into()));
    let is_index = |path: &Path| Ok(path.is_file() && path.extension() == Some("idx".as_ref()));
    all(folder, |path| {
        Ok(if !path.symlink_metadata()?.is_dir() {
            is_trace && path.is_file() && head(path).map(|it| it.is_empty() || ctf::is_part(&it))?
        } else if is_trace && path.ends_with("index") {
            all(path, is_index)?
        } else {
            is_trace && ctf::holds_only_notes(path)? || holds_only_traces(path, traces)?
        })
    })
}
