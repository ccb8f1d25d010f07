//! Finds the traces below a folder, and the streams in each.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracemill_model::words::counted;
use tracemill_model::{Error, Result, Stream};

use super::annex::{Lengths, Member};
use super::metadata::{Metadata, Role};
use super::plan::TracePlan;
use super::stream::packet::{HEAD, Heads, Packet};
use super::stream::window::{DataFile, Window};
use super::stream::{Cursor, head_problem};
use crate::damage::Damages;
use crate::input::unreadable;

pub const METADATA: &str = "metadata";
/// That of a kernel trace with every event and system call is under 1 MB.
const LARGEST_METADATA: u64 = 32 << 20;

/// One trace. A session that was rotated has a folder for each chunk.
pub struct Found {
    pub metadata: Metadata,
    metadata_length: usize,
    /// The first is the one with the metadata.
    pub folders: Vec<PathBuf>,
}

/// The folders at or below `root` that have metadata, in order of name. Links to folders are not
/// followed further than one step, since they can form loops.
pub fn trace_folders(root: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut found, mut unvisited) = (Vec::new(), vec![(root.to_path_buf(), true)]);
    while let Some((folder, may_descend)) = unvisited.pop() {
        if is_trace(&folder) {
            found.push(folder);
        } else if may_descend {
            for entry in fs::read_dir(&folder)? {
                let (kind, path) =
                    entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
                if !is_hidden(&path) && (kind.is_dir() || kind.is_symlink()) {
                    unvisited.push((path, kind.is_dir()));
                }
            }
        }
    }
    found.sort();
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

/// The streams in `folders`, by class and id. A file with no sound packet is added to `damage`,
/// and so is a stream that only `lengths` has.
pub fn streams(
    folders: &[PathBuf],
    plan: &Arc<TracePlan>,
    mut lengths: Lengths,
    damage: &mut Damages,
) -> Result<Vec<Cursor>> {
    let (mut window, mut registers) = (Window::default(), vec![0; plan.registers]);
    let mut heads = Heads { plan, window: &mut window, registers: &mut registers };
    let mut streams = BTreeMap::<_, Vec<_>>::new();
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
    let mut cursors = Vec::new();
    for (((class, id, _), mut files), number) in streams.into_iter().zip(0..) {
        files.sort_by_key(|&(order, _)| order);
        let written = id.and_then(|id| lengths.0.remove(&Member::Stream { class, id }));
        let found = files.iter().map(|(_, file)| file.length).sum();
        if let Some((written, (_, last))) = written.zip(files.last_mut()) {
            last.missing = written.saturating_sub(found);
        }
        let name = files[0].1.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let stream =
            Stream { class: plan.streams[&class].class.clone(), id: id.unwrap_or(number), name };
        cursors.push(Cursor::new(
            stream,
            plan.clone(),
            files.into_iter().map(|(_, file)| file).collect(),
        ));
    }
    for (member, length) in lengths.0 {
        if let (Member::Stream { class, id }, 1..) = (member, length) {
            let lost = counted(length, "byte");
            let problem = format!("no file holds stream {id} of class {class}; {lost} lost");
            damage.add(folders[0].display(), 0, problem);
        }
    }
    Ok(cursors)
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
