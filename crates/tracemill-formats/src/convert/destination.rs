//! An output that gets its name only when it is complete.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tracemill_model::{Error, Result, TraceInfo};

pub struct Destination {
    path: PathBuf,
    force: bool,
    /// Hidden, and beside `path` so that a rename is enough. It is removed when dropped.
    scratch: TempDir,
}

impl Destination {
    pub fn new(path: &Path, force: bool, inputs: &[TraceInfo]) -> Result<Self> {
        if path.as_os_str() == "-" {
            return Err(Error::Usage(
                "this format cannot go to standard output; give a path".into(),
            ));
        }
        // A link is followed, so that what is replaced is what was checked.
        let real = path.canonicalize().ok();
        let is_inside = |input: &TraceInfo| {
            Path::new(&input.path)
                .canonicalize()
                .ok()
                .zip(real.as_ref())
                .is_some_and(|(input, real)| input.starts_with(real))
        };
        if let Some(input) = inputs.iter().find(|input| is_inside(input)) {
            return Err(Error::invalid(
                path.display(),
                format!("writing it would destroy the input, {}", input.path),
            ));
        }
        check(path, force)?;
        let path = real.unwrap_or_else(|| path.into());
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
            true => fs::rename(&self.path, &replaced).and_then(|()| {
                fs::rename(written, &self.path)
                    .inspect_err(|_| drop(fs::rename(&replaced, &self.path)))
            }),
            false => fs::rename(written, &self.path),
        };
        moved.map_err(|cause| Error::io(self.path.display(), cause))
    }
}

/// Whether something at `path` is to be replaced. An empty folder holds nothing to lose.
fn check(path: &Path, force: bool) -> Result<bool> {
    let refuse = |problem| Err(Error::invalid(path.display(), problem));
    let failed = |cause| Error::io(path.display(), cause);
    match path.metadata() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound && !path.is_symlink() => Ok(false),
        Ok(found) if found.is_dir() && path.read_dir().map_err(failed)?.next().is_none() => {
            Ok(true)
        }
        _ if !force => refuse("it exists already. --force replaces it"),
        Ok(found)
            if found.is_file() || found.is_dir() && holds_only_traces(path).map_err(failed)? =>
        {
            Ok(true)
        }
        Ok(_) => refuse(
            "it is neither a file nor a folder of traces alone, so even --force does not replace it",
        ),
        Err(cause) => Err(failed(cause)),
    }
}

fn holds_only_traces(folder: &Path) -> io::Result<bool> {
    let is_trace = crate::ctf::is_trace(folder);
    for entry in folder.read_dir()? {
        let (is_folder, path) =
            entry.and_then(|entry| Ok((entry.file_type()?.is_dir(), entry.path())))?;
        let belongs = if is_folder {
            is_trace && path.ends_with("index") || holds_only_traces(&path)?
        } else {
            is_trace
        };
        if !belongs {
            return Ok(false);
        }
    }
    Ok(true)
}
