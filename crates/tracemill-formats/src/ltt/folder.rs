//! The files of a trace: one for each channel and CPU, which only its name tells.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::header::{self, Header};
use crate::input::FileSlice;
use crate::unrelated::is_hidden;

pub const METADATA: &str = "metadata";
const FLIGHT: &str = "flight-";
/// Channels may be in a folder of their own, and the trace in the folder that was named.
const MAX_DEPTH: usize = 2;
/// As many as Linux allows.
const MAX_CPUS: u32 = 8192;

#[derive(Clone, Debug)]
pub(crate) struct ChannelFile {
    pub(crate) path: PathBuf,
    pub(super) channel: String,
    pub(super) cpu: u32,
    /// Whether its oldest sub-buffers were overwritten as it filled.
    pub(super) is_flight: bool,
    pub(super) length: u64,
    pub(super) has_magic: bool,
    first: Result<Header, String>,
}

impl ChannelFile {
    fn new(path: &Path) -> Option<Self> {
        let (channel, cpu) = path.file_name()?.to_str()?.rsplit_once('_')?;
        let cpu = cpu.parse().ok().filter(|&cpu| cpu < MAX_CPUS)?;
        let (is_flight, channel) =
            (channel.starts_with(FLIGHT), channel.trim_start_matches(FLIGHT));
        let length = path.metadata().ok().filter(|found| found.is_file())?.len();
        let mut head = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take(header::SIZE as u64).read_to_end(&mut head));
        let first = read.map_err(|cause| cause.to_string()).and_then(|_| Header::parse(&head));
        let (path, channel, has_magic) = (path.into(), channel.into(), header::is_part(&head));
        Some(Self { path, channel, cpu, is_flight, length, has_magic, first })
    }

    /// When its last sub-buffer was closed, or the last before a bad header.
    pub(super) fn last_cycles(&self, main: &Header) -> Option<u64> {
        let file = FileSlice::new(Arc::new(File::open(&self.path).ok()?), 0..self.length);
        let (mut offset, mut bytes) = (0, Vec::new());
        let next_end = || {
            file.part(offset, header::SIZE as u64).read_after(0, &mut bytes).ok()?;
            let header = Header::parse(&bytes).ok().filter(|header| header.is_like(main))?;
            offset += u64::from(header.size);
            Some(header.end)
        };
        std::iter::from_fn(next_end).last()
    }

    /// Puts in `out` as much as it has of the `length` bytes at `offset`. It is open only for this,
    /// so there can be any number of files.
    pub(super) fn read(&self, offset: u64, length: usize, out: &mut Vec<u8>) -> io::Result<()> {
        let file = FileSlice::new(Arc::new(File::open(&self.path)?), 0..self.length);
        file.part(offset, length as u64).read_after(0, out)
    }
}

/// The files below `root` that are named as a trace's are, by channel and CPU; or none, if none
/// of them starts as a trace's does.
pub(crate) fn files(root: &Path) -> io::Result<Vec<ChannelFile>> {
    let (mut files, mut unvisited) = (Vec::new(), vec![(root.to_path_buf(), 0)]);
    while let Some((folder, depth)) = unvisited.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            match entry.file_type()?.is_dir() {
                _ if is_hidden(&entry.path()) => {}
                true => unvisited.extend((depth < MAX_DEPTH).then(|| (entry.path(), depth + 1))),
                false => files.extend(ChannelFile::new(&entry.path())),
            }
        }
    }
    if !files.iter().any(|file| file.has_magic) {
        files.clear();
    }
    files.sort_by(|a, b| (&a.channel, a.cpu, &a.path).cmp(&(&b.channel, b.cpu, &b.path)));
    Ok(files)
}

/// The first header of the metadata, which speaks for the whole trace, with the trace's end.
pub fn main_header(files: &[ChannelFile]) -> Result<Header, String> {
    let metadata = || files.iter().filter(|file| file.channel == METADATA);
    let folders = metadata().filter(|file| file.has_magic).filter_map(|file| file.path.parent());
    if let Some((one, other)) = folders.clone().min().zip(folders.max()).filter(|(a, b)| a != b) {
        let (one, other) = (one.display(), other.display());
        return Err(format!("it holds several LTT traces; name one, such as {one} or {other}"));
    }
    let all =
        || metadata().chain(files).filter(|file| file.has_magic).map(|file| file.first.clone());
    let header = all().find(Result::is_ok).or_else(|| all().next()).ok_or("it is empty")??;
    match metadata().next() {
        Some(_) => {
            let ends = files.iter().filter_map(|file| file.last_cycles(&header));
            Ok(Header { end: ends.fold(header.end, u64::max), ..header })
        }
        None => Err("it has no metadata_0, without which no LTT event can be read".into()),
    }
}

/// If the start of `file` was overwritten, the earliest cycle that its channel still has. A file
/// that never filled was opened before the trace's first event, which is at `first_cycles`.
pub fn overwritten_from(file: &ChannelFile, all: &[ChannelFile], first_cycles: u64) -> Option<u64> {
    let begin = |file: &ChannelFile| Some(file.first.as_ref().ok()?.begin.max(first_cycles));
    (file.is_flight && begin(file)? > first_cycles).then_some(())?;
    all.iter().filter(|other| other.channel == file.channel).filter_map(begin).min()
}

/// If `file` starts long after the metadata of its CPU, when that starts. The tracer opens all the
/// files of a CPU together, so the start of this one was cut off.
pub fn cut_off_from(file: &ChannelFile, all: &[ChannelFile]) -> Option<u64> {
    let metadata = all.iter().find(|other| other.channel == METADATA && other.cpu == file.cpu)?;
    let (opened, first) = (metadata.first.as_ref().ok()?, file.first.as_ref().ok()?);
    (!file.is_flight && first.begin.saturating_sub(opened.begin) > opened.margin())
        .then_some(opened.begin)
}
