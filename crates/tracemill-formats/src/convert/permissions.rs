//! Keeps an output from anyone who cannot read all of its inputs.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use tracemill_model::InputFile;

use crate::unrelated::is_hidden;

const READ: u32 = 0o4;
const SEARCH: u32 = 0o1;

/// Who may read something, besides its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readers {
    Nobody,
    Group(u32),
    Everyone,
}

impl Readers {
    /// Those who can read every one of `inputs`. A closed folder that holds `output` as well guards
    /// both, so it does not count.
    pub fn of(inputs: &[InputFile], output: &Path) -> Self {
        let of_input = |input: &InputFile| {
            let path = input.path.as_ref()?;
            let found = path.metadata().ok()?;
            // What /proc/kallsyms shows depends on who reads it, and not on its mode.
            let is_generated = found.is_file() && found.len() == 0;
            Self::of_target(path, output, true).ok().filter(|_| !is_generated)
        };
        let all = inputs.iter().map(|input| of_input(input).unwrap_or(Self::Nobody));
        all.fold(Self::Everyone, Self::and)
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Everyone, only) | (only, Self::Everyone) => only,
            _ if self == other => self,
            _ => Self::Nobody,
        }
    }

    /// Those who can get to what `path` leads to, and read all of it.
    fn of_target(path: &Path, output: &Path, follows_links: bool) -> io::Result<Self> {
        let path = path.canonicalize()?;
        let mut readers = Self::of_tree(&path, output, follows_links)?;
        for folder in path.ancestors().skip(1).take_while(|folder| !output.starts_with(folder)) {
            readers = readers.and(Self::allowed(SEARCH, folder, &folder.metadata()?));
        }
        Ok(readers)
    }

    /// Links to folders can form loops, so like the readers this follows them only one step.
    fn of_tree(path: &Path, output: &Path, follows_links: bool) -> io::Result<Self> {
        let found = path.symlink_metadata()?;
        if found.is_file() {
            return Ok(Self::allowed(READ, path, &found));
        } else if found.is_symlink() && (follows_links || !path.is_dir()) {
            return Self::of_target(path, output, false);
        } else if !found.is_dir() {
            return Ok(Self::Nobody);
        }
        let mut readers = Self::allowed(READ | SEARCH, path, &found);
        for entry in path.read_dir()? {
            let path = entry?.path();
            if readers != Self::Nobody && !is_hidden(&path) && path != output {
                readers = readers.and(Self::of_tree(&path, output, follows_links)?);
            }
        }
        Ok(readers)
    }

    fn allowed(bits: u32, path: &Path, found: &Metadata) -> Self {
        match [3, 0].map(|shift| found.mode() >> shift & bits == bits) {
            [true, _] if has_acl(path) => Self::Nobody,
            [true, true] => Self::Everyone,
            [true, false] => Self::Group(found.gid()),
            [false, _] => Self::Nobody,
        }
    }

    /// Takes away the rights of all others to `path`. It adds none, so the umask still holds.
    pub fn restrict(self, path: &Path) -> io::Result<()> {
        let found = path.metadata()?;
        let denied = match self {
            Self::Everyone => return Ok(()),
            Self::Group(gid) if gid == found.gid() && !has_acl(path) => 0o007,
            _ => 0o077,
        };
        fs::set_permissions(path, fs::Permissions::from_mode(found.mode() & !denied))
    }

    /// The same for `path` and all that is in it.
    pub fn restrict_all(self, path: &Path) -> io::Result<()> {
        if path.is_dir() {
            path.read_dir()?.try_for_each(|entry| self.restrict_all(&entry?.path()))?;
        }
        self.restrict(path)
    }
}

/// With an access control list, the group's bits are a mask, and do not say who may read.
#[cfg(target_os = "linux")]
fn has_acl(path: &Path) -> bool {
    rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0u8; 0]).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn has_acl(_: &Path) -> bool {
    false
}
