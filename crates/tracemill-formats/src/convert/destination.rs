//! An output that gets its name only when it is complete.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;
use tracemill_model::{Error, InputFile, Result};

#[cfg(unix)]
use super::permissions::Readers;
use super::replace::{OutputKind, SCRATCH_PREFIX, check, entries, spare};

/// A path to write to, and a scratch folder in which to do the writing.
pub struct Destination {
    path: PathBuf,
    kind: OutputKind,
    force: bool,
    #[cfg(unix)]
    readers: Readers,
    /// Hidden, closed to other users, and on the file system of `path` so that a rename is enough.
    /// It is removed when dropped.
    scratch: TempDir,
}

impl Destination {
    /// Refuses a path that would harm one of `inputs`, or without `force` replace anything.
    pub fn new(path: &Path, kind: OutputKind, force: bool, inputs: &[InputFile]) -> Result<Self> {
        if path.as_os_str() == "-" {
            return Err(Error::Usage(
                "this format cannot go to standard output; give a path".into(),
            ));
        }
        let failed = |cause| Error::io(path.display(), cause);
        // Links are followed, so that what is replaced is what was checked.
        let place = resolved(path).map_err(failed)?;
        inputs.iter().try_for_each(|input| spare(input, path, &place, kind))?;
        check(path, kind, force)?;
        // A folder that exists may be a mount point, so the writing is done inside it.
        let mut folders = place.ancestors().skip(usize::from(kind == OutputKind::File));
        let mut scratch = tempfile::Builder::new();
        #[cfg(unix)]
        scratch.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = folders.find(|folder| folder.is_dir()).unwrap_or(&place);
        Ok(Self {
            scratch: (scratch.prefix(SCRATCH_PREFIX).tempdir_in(folder))
                .map_err(|cause| failed(cause.kind().into()))?,
            #[cfg(unix)]
            readers: Readers::of(inputs, &place),
            path: place,
            kind,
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
        check(&self.path, self.kind, self.force)?;
        self.move_in(written).map_err(|cause| Error::io(self.path.display(), cause))
    }

    fn move_in(&self, written: &Path) -> io::Result<()> {
        #[cfg(unix)]
        self.readers.restrict_all(written)?;
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let replaced = self.scratch().join("replaced");
        if !(written.is_dir() && self.path.is_dir()) {
            let old = self.path.exists().then(|| (self.path.clone(), replaced));
            return rename_all(old.into_iter().chain([(written.into(), self.path.clone())]));
        }
        // The folder itself stays, with whoever is in it.
        fs::create_dir(&replaced)?;
        let (mut old, new) = (moves(&self.path, &replaced)?, moves(written, &self.path)?);
        #[cfg(unix)]
        if !old.is_empty() {
            // Only its owner can do this. What is in it is closed either way.
            drop(self.readers.restrict(&self.path));
        }
        old.reverse();
        rename_all(old.into_iter().chain(new))
    }
}

/// `path` from the root and without links, though its last parts may not exist yet.
fn resolved(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.canonicalize(), path.parent(), path.components().next_back()) {
        (Err(cause), Some(parent), Some(Component::Normal(name)))
            if cause.kind() == io::ErrorKind::NotFound =>
        {
            Ok(resolved(parent)?.join(name))
        }
        (found, ..) => found,
    }
}

/// The renames that empty one folder into another. The metadata, which makes it a trace, is last.
fn moves(from: &Path, to: &Path) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    let mut paths = entries(from)?;
    paths.sort_by_key(|path| path.ends_with(crate::ctf::METADATA));
    let moved = |path: PathBuf| (path.clone(), to.join(path.file_name().unwrap_or_default()));
    Ok(paths.into_iter().map(moved).collect())
}

/// If one rename fails, those before it are undone.
fn rename_all(moves: impl Iterator<Item = (PathBuf, PathBuf)>) -> io::Result<()> {
    let mut done = Vec::new();
    for (from, to) in moves {
        if let Err(cause) = fs::rename(&from, &to) {
            done.into_iter().rev().for_each(|(from, to)| drop(fs::rename(to, from)));
            return Err(cause);
        }
        done.push((from, to));
    }
    Ok(())
}
