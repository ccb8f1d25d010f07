//! Where a recording goes.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use tracemill_formats::perf_writer::{Description, Writer};
use tracemill_model::{Error, Result};

#[derive(Clone, Debug)]
pub struct Output {
    path: PathBuf,
    zstd_level: Option<i32>,
}

impl Output {
    /// Fails now if writing would fail later, and changes nothing.
    pub fn checked(path: &Path, zstd_level: Option<i32>) -> Result<Self> {
        let output = Self { path: path.into(), zstd_level };
        if output.is_standard() && io::stdout().is_terminal() {
            return Err(Error::Usage("a recording is binary; send it to a file or a pipe".into()));
        } else if path.is_dir() {
            return Err(Error::invalid(path.display(), "it is a folder; name a file to write"));
        } else if !output.is_standard() && !output.is_special() {
            if path.is_symlink() {
                return Err(Error::invalid(path.display(), "it is a link; name the file itself"));
            } else if path.exists() && output.old().is_dir() {
                let problem = "it is a folder, so the earlier recording cannot be kept there";
                return Err(Error::invalid(output.old().display(), problem));
            }
            let folder = output.folder();
            let probe = folder.metadata().and_then(|_| tempfile::tempfile_in(folder));
            probe.map_err(|cause| output.error(cause))?;
        }
        Ok(output)
    }

    pub fn is_standard(&self) -> bool {
        self.path.as_os_str() == "-"
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    fn old(&self) -> PathBuf {
        self.path.with_added_extension("old")
    }

    /// Whether it is a device or a named pipe, which must not be renamed.
    fn is_special(&self) -> bool {
        self.path.starts_with("/dev/fd")
            || self.path == Path::new("/dev/stdout")
            || self.path.metadata().is_ok_and(|file| !file.is_file())
    }

    /// Writes all that precedes the events. An earlier file becomes `.old`.
    pub fn create(&self, description: &Description) -> Result<Writer> {
        let create = || {
            if self.is_standard() {
                let unbuffered = File::from(io::stdout().as_fd().try_clone_to_owned()?);
                return Writer::to_pipe(unbuffered, description, self.zstd_level);
            } else if self.is_special() {
                let pipe = File::options().write(true).open(&self.path)?;
                return Writer::to_pipe(pipe, description, self.zstd_level);
            } else if self.path.symlink_metadata().is_ok() {
                fs::rename(&self.path, self.old())?;
            }
            let file = File::options().write(true).create_new(true).mode(0o600).open(&self.path)?;
            Writer::to_file(file, description, self.zstd_level)
        };
        create().map_err(|cause| self.error(cause))
    }

    /// The same under a new name in the same folder, for a recording that exists nowhere else.
    pub fn create_beside(&self, description: &Description) -> io::Result<(Writer, PathBuf)> {
        let file = tempfile::Builder::new().prefix("perf.data.").tempfile_in(self.folder())?;
        let (file, path) = file.keep()?;
        Ok((Writer::to_file(file, description, self.zstd_level)?, path))
    }

    pub fn error(&self, cause: io::Error) -> Error {
        match self.is_standard() {
            true => Error::Output(cause),
            false => Error::io(self.path.display(), cause),
        }
    }

    /// The same once some rounds have been written.
    pub fn error_midway(&self, cause: io::Error) -> Error {
        match self.error(cause) {
            Error::Io { path, cause } => Error::invalid(
                path,
                format!("{cause}. The recording ends here; tracemill can read what was written"),
            ),
            other => other,
        }
    }
}
