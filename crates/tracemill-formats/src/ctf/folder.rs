//! Finds the traces below a folder, and the streams in each.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracemill_model::{Error, Result, Stream};

use super::annex::{Lengths, Span};
use super::metadata::{Metadata, Role};
use super::plan::TracePlan;
use super::stream::index::{self, LostFile};
use super::stream::packet::{HEAD, Heads, Packet};
use super::stream::window::{DataFile, Window};
use super::stream::{Cursor, head_problem};
use crate::damage::Damages;
use crate::input::unreadable;

pub const METADATA: &str = "metadata";
/// That of a kernel trace with every event and system call is under 1 MB.
const LARGEST_METADATA: u64 = 32 << 20;

/// A folder of traces has few other files, so only so many are looked into.
const MOST_OTHERS: usize = 4096;

/// By class, id, and a number if it stands alone: files, each after its start and its first
/// packet's sequence number.
type Streams = BTreeMap<(u64, Option<u64>, Option<usize>), Vec<((u64, Option<u64>), DataFile)>>;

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
                } else if kind.is_file() && found.others.len() < MOST_OTHERS {
                    found.others.push(path);
                }
            }
        }
    }
    found.traces.sort();
    found.others.sort();
    Ok(found)
}

pub fn is_trace(folder: &Path) -> bool {
    folder.join(METADATA).is_file()
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// The traces in `folders`, in the order that decides ties: by UUID, then by path.
pub fn traces(folders: Vec<PathBuf>) -> Result<Vec<Found>> {
    let mut traces = BTreeMap::new();
    for folder in folders {
        let (path, mut bytes) = (folder.join(METADATA), Vec::new());
        let read = fs::File::open(&path)
            .and_then(|file| file.take(LARGEST_METADATA + 1).read_to_end(&mut bytes));
        if read.map_err(|cause| Error::io(path.display(), cause))? as u64 > LARGEST_METADATA {
            return Err(Error::invalid(
                path.display(),
                format!("it is past the limit of {LARGEST_METADATA} bytes"),
            ));
        }
        let metadata =
            Metadata::parse(&bytes).map_err(|problem| Error::invalid(path.display(), problem))?;
        let key = metadata.identity.clone().ok_or_else(|| folder.clone());
        let mut chunk = Found { metadata, metadata_length: bytes.len(), folders: vec![folder] };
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

/// The streams in `folders`, by class and id. A file with no sound packet is added to `damage`.
pub fn streams(
    folders: &[PathBuf],
    plan: &Arc<TracePlan>,
    lengths: &Lengths,
    damage: &mut Damages,
) -> Result<Vec<Cursor>> {
    let (mut window, mut registers) = (Window::default(), vec![0; plan.registers]);
    let mut heads = Heads { plan, window: &mut window, registers: &mut registers };
    let mut streams = Streams::new();
    for (number, mut file) in data_files(folders, damage)?.into_iter().enumerate() {
        let first =
            first_packet(&mut heads, &mut file).unwrap_or_else(|cause| Err(unreadable(&cause)));
        file.close();
        match first {
            // Only a stream's id and its packets' times can tell that files belong together.
            Ok(packet) => {
                let id = packet.marks.value(Role::Stream);
                let alone = (id.is_none() || packet.begin().is_none()).then_some(number);
                file.resume = (0, packet.clock);
                let order = (packet.clock, packet.marks.value(Role::Sequence));
                streams.entry((packet.class, id, alone)).or_default().push((order, file));
            }
            Err(problem) => {
                damage.add(file.path.display(), 0, format!("{problem}; the whole file is lost"))
            }
        }
    }
    add_missing(&mut streams, folders, lengths);
    streams.retain(|(class, ..), _| plan.streams.contains_key(class));
    let mut cursors = Vec::new();
    for (((class, id, _), mut files), number) in streams.into_iter().zip(0..) {
        files.sort_by_key(|&(order, _)| order);
        let found = files.iter().map(|(_, file)| file.length).sum();
        let written = id.and_then(|id| lengths.streams.get(&[class, id]));
        if let Some((&written, (_, last))) = written.zip(files.last_mut()) {
            last.missing = Some(Span { bytes: written.bytes.saturating_sub(found), ..written });
        }
        let name = match files[0].1.path.file_name().filter(|_| found > 0) {
            Some(name) => name.to_string_lossy().into_owned(),
            None => "missing".into(),
        };
        let stream =
            Stream { class: plan.streams[&class].class.clone(), id: id.unwrap_or(number), name };
        cursors.push(Cursor::new(
            stream,
            plan.clone(),
            files.into_iter().map(|(_, file)| file).collect(),
        ));
    }
    Ok(cursors)
}

/// Adds a stream with an empty file for each that only `lengths` or an index tells of.
fn add_missing(streams: &mut Streams, folders: &[PathBuf], lengths: &Lengths) {
    let starts: HashSet<_> = (streams.iter())
        .flat_map(|(&(class, ..), files)| files.iter().map(move |&((first, _), _)| (class, first)))
        .collect();
    for &[class, id] in lengths.streams.keys() {
        let key = |alone| (class, Some(id), alone);
        if streams.range(key(None)..=key(Some(usize::MAX))).next().is_none() {
            streams.insert(key(None), vec![((0, None), DataFile::new(folders[0].clone(), 0))]);
        }
    }
    let mut lost: Vec<_> = folders.iter().flat_map(|folder| index::lost_files(folder)).collect();
    lost.sort_by(|one, other| one.path.cmp(&other.path));
    for (number, LostFile { path, class, id, span }) in lost.into_iter().enumerate() {
        let others = || streams.get(&(class, id, None)).into_iter().flatten().map(|file| file.0.0);
        // Sequence numbers tell of a gap between two files.
        let is_between = others().any(|at| at < span.first) && others().any(|at| at > span.first);
        let is_renamed = starts.contains(&(class, span.first));
        if !is_between && !is_renamed {
            let mut file = DataFile::new(path, 0);
            file.missing = Some(span);
            streams.insert((class, None, Some(usize::MAX - number)), vec![((0, None), file)]);
        }
    }
}

fn first_packet(heads: &mut Heads<'_>, file: &mut DataFile) -> io::Result<Result<Packet, String>> {
    heads.window.clear();
    Ok(match heads.read(file, 0, 0, HEAD)? {
        Ok(packet) => Ok(packet),
        Err(fault) => heads.search(file, 1, 0)?.ok_or_else(|| head_problem(fault)),
    })
}

fn data_files(folders: &[PathBuf], damage: &mut Damages) -> Result<Vec<DataFile>> {
    let mut files = Vec::new();
    for folder in folders {
        for entry in fs::read_dir(folder).map_err(|cause| Error::io(folder.display(), cause))? {
            let path = entry.map_err(|cause| Error::io(folder.display(), cause))?.path();
            if is_hidden(&path) || path.ends_with(METADATA) {
                continue;
            }
            match path.metadata() {
                Ok(found) if found.is_file() && found.len() > 0 => {
                    files.push(DataFile::new(path, found.len()));
                }
                Ok(_) => {}
                Err(cause) => damage.add(path.display(), 0, unreadable(&cause)),
            }
        }
    }
    files.sort_by(|one, other| one.path.cmp(&other.path));
    Ok(files)
}
