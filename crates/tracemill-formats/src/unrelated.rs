//! What people and their tools leave in a trace's folder.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// A name that starts with one of these, in any case, is of no trace.
const NAMES: [&str; 7] =
    ["readme", "license", "licence", "copying", "makefile", "thumbs.db", "desktop.ini"];
/// Text, pictures, archives, and what tracemill writes.
const EXTENSIONS: &str = "txt md rst log html htm pdf csv tsv json jsonl xml yaml yml toml tsdl sh \
    py png jpg jpeg gif svg tar tgz gz bz2 xz zst zip parquet pftrace perfetto-trace";
/// An ext4 file system has this at its top, and only root can list it.
pub(crate) const LOST_AND_FOUND: &str = "lost+found";

/// Whether readers pass over `path` whatever it holds, as they do `.DS_Store` and `._NAME`.
pub(crate) fn is_hidden(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b".") || name == LOST_AND_FOUND)
}

/// Whether the name of the file `path` says that it is no part of a trace.
pub(crate) fn has_unrelated_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let extension = name.rsplit_once('.').map(|(_, extension)| extension);
    is_hidden(path)
        || NAMES.iter().any(|known| name.starts_with(known))
        || EXTENSIONS.split(' ').any(|known| Some(known) == extension)
}

/// Enough of a file's start to tell what it is.
pub(crate) fn head(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    File::open(path)?.take(4096).read_to_end(&mut head)?;
    Ok(head)
}

pub(crate) fn is_text(head: &[u8]) -> bool {
    // The head may end inside a character.
    str::from_utf8(head).err().is_none_or(|error| error.error_len().is_none())
        && head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}
