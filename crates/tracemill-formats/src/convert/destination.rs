//! An output that gets its name only when it is complete.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tracemill_model::{Error, Result, TraceInfo};

/// A path to write to, and a scratch folder in which to do the writing.
pub struct Destination {
    path: PathBuf,
    force: bool,
    /// Hidden, and beside `path` so that a rename is enough. It is removed when dropped.
    scratch: TempDir,
}

impl Destination {
    /// Refuses a path that holds one of `inputs`, or without `force` anything else.
    pub fn new(path: &Path, force: bool, inputs: &[TraceInfo]) -> Result<Self> {
        if path.as_os_str() == "-" {
            return Err(Error::Usage(
                "this format cannot go to standard output; give a path".into(),
            ));
        }
        for input in inputs {
            spare(input.file.as_deref().unwrap_or(Path::new(&input.path)), path)?;
        }
        check(path, force)?;
        // A link is followed, so that what is replaced is what was checked.
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        let parent =
            path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let scratch = parent.metadata().and_then(|_| {
            tempfile::Builder::new().prefix(".tracemill-partial-").tempdir_in(parent)
        });
        Ok(Self {
            scratch: scratch.map_err(|cause| Error::io(parent.display(), cause))?,
            path,
            force,
        })
    }

    /// The scratch folder.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// `error` with the output's name, if writing is what failed.
    pub fn blame(&self, error: Error) -> Error {
        match error {
            Error::Output(cause) => Error::io(self.path.display(), cause),
            other => other,
        }
    }

    /// Gives the final name to `written`, which is in the scratch folder.
    pub fn publish(self, written: &Path) -> Result<()> {
        let replaced = self.scratch().join("replaced");
        let moved = match check(&self.path, self.force)? {
            true if written.is_dir() && is_empty(&self.path).unwrap_or(false) => {
                fill(&self.path, written)
            }
            true => fs::rename(&self.path, &replaced).and_then(|()| {
                fs::rename(written, &self.path)
                    .inspect_err(|_| drop(fs::rename(&replaced, &self.path)))
            }),
            false => fs::rename(written, &self.path),
        };
        moved.map_err(|cause| Error::io(self.path.display(), cause))
    }
}

/// Fails if writing `output` would destroy `input`, or a part of it.
pub fn spare(input: &Path, output: &Path) -> Result<()> {
    match (input.canonicalize(), output.canonicalize()) {
        (Ok(read), Ok(written)) if read.starts_with(&written) || written.starts_with(&read) => {
            let problem = format!("writing it would destroy the input, {}", input.display());
            Err(Error::invalid(output.display(), problem))
        }
        _ => Ok(()),
    }
}

/// Whether something at `path` is to be replaced. An empty folder holds nothing to lose.
fn check(path: &Path, force: bool) -> Result<bool> {
    let refuse = |problem| Err(Error::invalid(path.display(), problem));
    let failed = |cause| Error::io(path.display(), cause);
    match path.metadata() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound && !path.is_symlink() => Ok(false),
        Ok(found) if found.is_dir() && is_empty(path).map_err(failed)? => Ok(true),
        Ok(found)
            if !(found.is_file() || found.is_dir() && is_replaceable(path).map_err(failed)?) =>
        {
            refuse(
                "it exists already, and is neither a file nor a folder of traces alone, so even --force does not replace it",
            )
        }
        Ok(_) if force => Ok(true),
        Ok(_) => refuse("it exists already. --force replaces it"),
        Err(cause) => Err(failed(cause)),
    }
}

fn is_empty(folder: &Path) -> io::Result<bool> {
    Ok(folder.read_dir()?.next().is_none())
}

/// Keeps `folder` itself, with its mode and whoever is in it. It is a trace once it has metadata.
fn fill(folder: &Path, written: &Path) -> io::Result<()> {
    let names = written.read_dir()?.map(|entry| Ok(entry?.file_name()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort_by_key(|name| name == crate::ctf::METADATA);
    names.iter().try_for_each(|name| fs::rename(written.join(name), folder.join(name)))
}

fn is_part_of_trace(file: &Path) -> io::Result<bool> {
    let mut head = Vec::new();
    if file.is_file() {
        fs::File::open(file)?.take(4096).read_to_end(&mut head)?;
    }
    Ok(file.is_file() && (head.is_empty() || crate::ctf::is_part(&head)))
}

fn is_replaceable(folder: &Path) -> io::Result<bool> {
    if folder.join("traces.parquet").is_file() {
        holds_only_tables(folder)
    } else {
        holds_only_traces(folder)
    }
}

/// Whether it has nothing but what a conversion to Parquet writes.
fn holds_only_tables(folder: &Path) -> io::Result<bool> {
    let list = |folder: &Path| folder.read_dir()?.collect::<io::Result<Vec<_>>>();
    let is_table = |path: &Path| path.is_file() && path.extension() == Some("parquet".as_ref());
    for entry in list(folder)? {
        let belongs = match entry.file_name().to_str() {
            Some("events") => list(&entry.path())?.iter().all(|table| is_table(&table.path())),
            Some("traces.parquet" | "losses.parquet" | "waits.parquet" | "pauses.parquet") => {
                is_table(&entry.path())
            }
            _ => false,
        };
        if !belongs {
            return Ok(false);
        }
    }
    Ok(true)
}

fn holds_only_traces(folder: &Path) -> io::Result<bool> {
    let is_trace = crate::ctf::is_trace(folder);
    for entry in folder.read_dir()? {
        let (is_folder, path) =
            entry.and_then(|entry| Ok((entry.file_type()?.is_dir(), entry.path())))?;
        let belongs = if is_folder {
            let is_annex = path.ends_with("index") || crate::ctf::holds_only_notes(&path)?;
            is_trace && is_annex || holds_only_traces(&path)?
        } else {
            is_trace && is_part_of_trace(&path)?
        };
        if !belongs {
            return Ok(false);
        }
    }
    Ok(true)
}
