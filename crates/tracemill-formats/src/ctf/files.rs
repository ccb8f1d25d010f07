//! Which files of a trace make up each stream, and what is missing from them.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use tracemill_model::words::counted;
use tracemill_model::{Error, Result, Stream, Tracer};

use super::extensions::{Lengths, Span};
use super::folder::METADATA;
use super::metadata::Role;
use super::plan::TracePlan;
use super::stream::index::{self, LostFile};
use super::stream::packet::{HEAD, HeaderReader, Packet};
use super::stream::start::mark_starts;
use super::stream::window::{DataFile, Window};
use super::stream::{Cursor, head_problem};
use crate::damage::Damages;
use crate::input::unreadable;
use crate::unrelated::{has_unrelated_name, head, is_hidden, is_text};

/// By class, id, and a number if it stands alone: files, each after its start and its first
/// packet's sequence number.
type Streams = BTreeMap<(u64, Option<u64>, Option<usize>), Vec<((u64, Option<u64>), DataFile)>>;

/// The streams in `folders`, by class and id. A file with no sound packet is added to `damage`.
pub fn streams(
    folders: &[PathBuf],
    plan: &Arc<TracePlan>,
    tracer: &Tracer,
    lengths: &Lengths,
    damage: &mut Damages,
) -> Result<Vec<Cursor>> {
    let (mut window, mut registers) = (Window::default(), vec![0; plan.registers]);
    let mut headers = HeaderReader { plan, window: &mut window, registers: &mut registers };
    let (mut streams, mut unsound) = (Streams::new(), Vec::new());
    for (number, mut file) in data_files(folders, damage)?.into_iter().enumerate() {
        let first =
            first_packet(&mut headers, &mut file).unwrap_or_else(|cause| Err(unreadable(&cause)));
        file.close();
        match first {
            // Only a stream's id and its packets' times can tell that files belong together.
            Ok(packet) => {
                let id = packet.marks.value(Role::Stream);
                let alone = (id.is_none() || packet.begin().is_none()).then_some(number);
                file.resume = (0, packet.clock);
                file.sequence = packet.marks.value(Role::Sequence).filter(|_| packet.start == 0);
                let cpu = plan.streams.get(&packet.class).and_then(|class| class.cpu);
                file.cpu = cpu.and_then(|cpu| cpu.read(&packet.fields)?.try_into().ok());
                file.missing = index::missing_from(&file, &packet);
                let order = (packet.clock, packet.marks.value(Role::Sequence));
                streams.entry((packet.class, id, alone)).or_default().push((order, file));
            }
            Err(problem) => unsound.push((file.path, problem)),
        }
    }
    let sound: Vec<_> = streams.values().flatten().map(|(_, file)| &*file.path).collect();
    for (path, problem) in unsound.iter().filter(|(path, _)| may_be_stream(path, &sound)) {
        damage.add(path.display(), 0, format!("{problem}; the whole file is lost"));
    }
    add_missing(&mut streams, folders, lengths, damage);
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
    mark_starts(&mut cursors, tracer);
    Ok(cursors)
}

/// Whether its magic number or an index shows that the file `path` is a stream.
fn is_known_stream(path: &Path) -> bool {
    index::path_of(path).is_file() || head(path).is_ok_and(|head| super::is_stream(&head))
}

/// Whether a file with no sound packet may be a damaged stream, beside those that are `sound`.
fn may_be_stream(path: &Path, sound: &[&Path]) -> bool {
    let pattern = |path: &Path| {
        match path.extension() {
            Some(extension) => extension.to_string_lossy().into_owned(),
            None => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        }
        .replace(|letter: char| letter.is_ascii_digit(), "")
    };
    sound.is_empty()
        || is_known_stream(path)
        || sound.iter().any(|other| pattern(other) == pattern(path))
        || path.extension().is_none() && !head(path).is_ok_and(|head| is_text(&head))
        || pattern(path).ends_with('_')
}

/// Adds a stream with an empty file for each that only `lengths` or an index tells of.
fn add_missing(
    streams: &mut Streams,
    folders: &[PathBuf],
    lengths: &Lengths,
    damage: &mut Damages,
) {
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
        if is_between && !is_renamed {
            let lost = counted(span.bytes, "byte");
            damage.add(path.display(), 0, format!("the file is missing or empty; {lost} lost"));
        } else if !is_renamed {
            let mut file = DataFile::new(path, 0);
            file.missing = Some(span);
            streams.insert((class, None, Some(usize::MAX - number)), vec![((0, None), file)]);
        }
    }
}

fn first_packet(
    headers: &mut HeaderReader<'_>,
    file: &mut DataFile,
) -> io::Result<Result<Packet, String>> {
    headers.window.clear();
    Ok(match headers.read(file, 0, 0, HEAD)? {
        Ok(packet) => Ok(packet),
        Err(fault) => headers.search(file, 1, 0)?.ok_or_else(|| head_problem(fault)),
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
                    let is_taken = !has_unrelated_name(&path) || is_known_stream(&path);
                    files.extend(is_taken.then(|| DataFile::new(path, found.len())));
                }
                Ok(_) => {}
                Err(_) if has_unrelated_name(&path) => {}
                Err(cause) => damage.add(path.display(), 0, unreadable(&cause)),
            }
        }
    }
    files.sort_by(|one, other| one.path.cmp(&other.path));
    Ok(files)
}
