//! Where a recording goes.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use tracemill_model::{Error, Result};

/// A file that is written as events come, or standard output for `-`. Only its owner may read it,
/// and an earlier file is kept as `FILE.old`.
#[derive(Clone, Debug)]
pub struct Output {
    path: PathBuf,
}

impl Output {
    /// Fails now if writing would fail later, and changes nothing.
    pub fn checked(path: &Path) -> Result<Self> {
        let output = Self { path: path.into() };
        if output.is_standard() && io::stdout().is_terminal() {
            return Err(Error::Usage("a recording is binary; send it to a file or a pipe".into()));
        } else if path.is_dir() {
            return Err(Error::invalid(path.display(), "it is a folder; name a file to write"));
        } else if !output.is_stream() {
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

    /// Whether it is standard output.
    pub fn is_standard(&self) -> bool {
        self.path.as_os_str() == "-"
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    fn old(&self) -> PathBuf {
        self.path.with_added_extension("old")
    }

    /// Whether it is standard output, a device or a named pipe, and so cannot be read back.
    pub fn is_stream(&self) -> bool {
        self.is_standard()
            || self.path.starts_with("/dev/fd")
            || self.path == Path::new("/dev/stdout")
            || self.path.metadata().is_ok_and(|file| !file.is_file())
    }

    /// Opens it, with no buffer.
    pub fn create(&self) -> Result<File> {
        let create = || {
            let mut options = File::options();
            if self.is_standard() {
                return standard_output();
            } else if self.is_stream() {
                return options.write(true).open(&self.path);
            } else if self.path.symlink_metadata().is_ok() {
                fs::rename(&self.path, self.old())?;
            }
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            options.write(true).create_new(true).open(&self.path)
        };
        create().map_err(|cause| self.error(cause))
    }

    /// Makes a file of a new name in the same folder, for a recording that exists nowhere else.
    pub fn create_beside(&self) -> io::Result<(File, PathBuf)> {
        Ok(tempfile::Builder::new().prefix("perf.data.").tempfile_in(self.folder())?.keep()?)
    }

    /// The error for a failure to write.
    pub fn error(&self, cause: io::Error) -> Error {
        match self.is_standard() {
            true => Error::Output(cause),
            false => Error::io(self.path.display(), cause),
        }
    }

    /// The same once some events have been written.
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

fn standard_output() -> io::Result<File> {
    #[cfg(unix)]
    let copy = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned();
    #[cfg(windows)]
    let copy = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned();
    copy.map(File::from)
}
