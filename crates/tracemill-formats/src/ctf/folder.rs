//! Finds the traces below a folder.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tracemill_model::{Error, Result, Tracer};

use super::extensions::Lengths;
use super::metadata::Metadata;
use crate::input::file_id;
use crate::unrelated::is_hidden;

pub const METADATA: &str = "metadata";
/// That of a kernel trace with every event and system call is under 1 MB.
const MAX_METADATA_BYTES: u64 = 32 << 20;

/// A folder of traces has few other files, so only so many are looked into.
const MAX_OTHERS: usize = 4096;

/// One trace. A session that was rotated has a folder for each chunk.
pub struct Found {
    pub metadata: Metadata,
    metadata_length: usize,
    /// The first is the one with the metadata.
    pub folders: Vec<PathBuf>,
}

/// What is at or below a folder.
#[derive(Default)]
pub struct Contents {
    /// The folder that all of it is in.
    pub root: PathBuf,
    /// The folders that have metadata, in order of name.
    pub traces: Vec<PathBuf>,
    /// The files that are in none of those.
    others: Vec<PathBuf>,
}

impl Contents {
    /// Streams that cannot be read for want of metadata.
    pub fn orphans(&self) -> impl Iterator<Item = &PathBuf> {
        self.others.iter().filter(|path| {
            let mut head = [0; 4];
            fs::File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok()
                && super::is_stream(&head)
        })
    }
}

/// Links to folders are not followed further than one step, since they can form loops.
pub fn contents(root: &Path) -> io::Result<Contents> {
    let (mut found, mut unvisited) = (Contents::default(), vec![(root.to_path_buf(), true)]);
    while let Some((folder, may_descend)) = unvisited.pop() {
        if is_trace(&folder) {
            found.traces.push(folder);
        } else if may_descend {
            for entry in fs::read_dir(&folder)? {
                let (kind, path) =
                    entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
                if is_hidden(&path) {
                    continue;
                } else if kind.is_dir() || kind.is_symlink() {
                    unvisited.push((path, kind.is_dir()));
                } else if kind.is_file() && found.others.len() < MAX_OTHERS {
                    found.others.push(path);
                }
            }
        }
    }
    found.traces.sort();
    found.others.sort();
    Ok(Contents { root: root.into(), ..found })
}

/// The contents of several folders, as if they were alone in the folder above them. A trace that
/// two paths lead to is taken once.
pub fn contents_of_all<'a>(roots: impl Iterator<Item = &'a PathBuf>) -> io::Result<Contents> {
    let (mut roots, mut all): (Vec<_>, _) = (roots.cloned().collect(), Contents::default());
    if roots.len() > 1 {
        roots = roots.iter().map(|root| root.canonicalize()).collect::<io::Result<_>>()?;
    }
    roots.sort();
    for root in &roots {
        let Contents { traces, others, .. } = contents(root)?;
        all.traces.extend(traces);
        all.others.extend(others);
    }
    let mut seen = HashSet::new();
    all.traces.retain(|folder| file_id(folder).is_none_or(|id| seen.insert(id)));
    let mut above = roots.iter().flat_map(|root| root.ancestors());
    let root = above.find(|folder| roots.iter().all(|root| root.starts_with(folder)));
    Ok(Contents { root: root.unwrap_or(Path::new("")).into(), ..all })
}

pub fn is_trace(folder: &Path) -> bool {
    folder.join(METADATA).is_file()
}

/// The metadata of the trace in `folder`, and its length.
fn metadata(folder: &Path) -> Result<(Metadata, usize)> {
    let (path, mut bytes) = (folder.join(METADATA), Vec::new());
    let read = fs::File::open(&path)
        .and_then(|file| file.take(MAX_METADATA_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| Error::io(path.display(), cause))? as u64 > MAX_METADATA_BYTES {
        let problem = format!("it is past the limit of {MAX_METADATA_BYTES} bytes");
        return Err(Error::invalid(path.display(), problem));
    }
    let metadata = Metadata::parse(&bytes);
    Ok((metadata.map_err(|problem| Error::invalid(path.display(), problem))?, bytes.len()))
}

/// What the chunks and snapshots of the trace in `folder` have in common.
pub fn identity(folder: &Path) -> Option<String> {
    metadata(folder).ok()?.0.identity
}

/// Whether tracemill wrote the trace in `folder`.
pub fn is_conversion(folder: &Path) -> bool {
    metadata(folder).is_ok_and(|(Metadata { uuid, environment, .. }, _)| {
        Lengths::are_stated_by(&Tracer { folder: String::new(), uuid, environment })
    })
}

/// The traces in `folders`, in the order that decides ties: by UUID, then by path.
pub fn traces(folders: Vec<PathBuf>) -> Result<Vec<Found>> {
    let mut traces = BTreeMap::new();
    for folder in folders {
        let (metadata, metadata_length) = metadata(&folder)?;
        let key = metadata.identity.clone().ok_or_else(|| folder.clone());
        let mut chunk = Found { metadata, metadata_length, folders: vec![folder] };
        if let Some(mut other) = traces.remove(&key) {
            // Metadata only grows, so the longest describes every chunk.
            let Found { metadata_length, .. } = other;
            if metadata_length > chunk.metadata_length {
                std::mem::swap(&mut chunk, &mut other);
            }
            chunk.folders.extend(other.folders);
        }
        traces.insert(key, chunk);
    }
    Ok(traces.into_values().collect())
}
