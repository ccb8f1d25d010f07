//! The three shapes of a recording: a file, a pipe, and a folder from `perf record --threads`.

use std::io::Read;
use std::path::{Path, PathBuf};

use tracemill_model::{Damage, Error, Registry, Result, TraceInfo};

use super::decode::Decoder;
use super::feed::Feed;
use super::header::{self, PIPE_HEADER_SIZE};
use super::metadata::{Formats, Metadata};
use super::scan::Scanner;
use crate::input::{Content, Input};

/// The file of a folder that has the header.
const MAIN_FILE: &str = "data";

impl Formats {
    /// Takes the formats from the perf.data in `input`.
    pub fn read(input: Input) -> Result<Self> {
        if !recognises(&input) {
            return Err(Error::invalid(
                input.name,
                "it is not a perf.data, so it has no tracepoint formats to lend",
            ));
        }
        let super::Reader { info: TraceInfo { path: name, .. }, chunks, .. } =
            super::Reader::open(input, &Registry::default(), None)?;
        match chunks.own.scanner().metadata.catalog.take() {
            Some(catalog) => Ok(Self { name, catalog }),
            None => Err(Error::invalid(name, "it has no tracepoint formats to lend")),
        }
    }

    /// Refuses to stand in for the recording `name` if that would describe none of its tracepoints.
    pub(super) fn check_useful(&self, name: &str, metadata: &Metadata) -> Result<()> {
        let mut ids = metadata.events.iter().filter_map(|event| event.attr.tracepoint_id());
        if ids.clone().next().is_none() || ids.any(|id| self.catalog.event_type(id).is_some()) {
            return Ok(());
        }
        let problem = format!(
            "none of its tracepoints is in {}: the two are not from the same boot, or not of the \
             same events",
            self.name
        );
        Err(Error::invalid(name, problem))
    }
}

pub(crate) fn recognises(input: &Input) -> bool {
    match &input.content {
        Content::Folder(folder) => {
            let main = folder.join(MAIN_FILE);
            main.is_file() && Input::open(&main).map_or(true, |main| recognises(&main))
        }
        _ => header::byte_order(&input.head).is_some(),
    }
}

/// A scanner at the start of the records of `input`, and the name of its shape.
pub(super) fn scanner(mut input: Input, registry: &Registry) -> Result<(Scanner, &'static str)> {
    let folder = match &input.content {
        Content::Folder(folder) => Some(folder.clone()),
        _ => None,
    };
    if let Some(folder) = &folder {
        input = Input::open(&folder.join(MAIN_FILE))?;
    }
    let order = header::byte_order(&input.head).unwrap_or_default();
    let mut scanner = Scanner::new(Metadata::new(order), Decoder::new(order, registry.clone()));
    if order.u64(&input.head, 8) == Some(PIPE_HEADER_SIZE) {
        scanner.damage.extend(input.damage.take());
        let mut pipe = feed(input, PIPE_HEADER_SIZE)?;
        pipe.is_pipe = true;
        scanner.feeds.push_back(pipe);
        return Ok((scanner, "pipe"));
    }

    // The formats are at the end of a file, so a stream has to be spooled.
    let file = input.seekable()?;
    let sections = header::read(&input.name, &file, &input.head, &mut scanner.metadata)?;
    scanner.damage = input.damage.into_iter().chain(sections.damage).collect();
    scanner.decoder.build_ids = std::mem::take(&mut scanner.metadata.build_ids);
    scanner.is_cut = sections.is_cut;
    scanner.feeds.push_back(Feed::from_file(input.name.clone(), sections.data));
    let Some(folder) = folder else {
        if sections.has_data_files {
            let problem = "its events are in the files beside it; name the whole folder instead";
            return Err(Error::invalid(input.name, problem));
        }
        return Ok((scanner, "file"));
    };

    let mut expected = 0;
    for (number, path) in data_files(&folder)? {
        if number > expected {
            scanner.damage.extend([missing(&folder, expected)]);
            scanner.progress.skip(0);
        }
        expected = number.saturating_add(1);
        scanner.feeds.push_back(feed(Input::open(&path)?, 0)?);
    }
    scanner.after_last_file =
        sections.has_data_files.then(|| (expected, missing(&folder, expected)));
    Ok((scanner, "folder"))
}

/// The records of `input`, which start at `offset`.
fn feed(input: Input, offset: u64) -> Result<Feed> {
    match input.content {
        Content::File(file) => Ok(Feed::from_file(input.name, file.part(offset, u64::MAX))),
        Content::Stream(mut reader) => match reader.read_exact(&mut vec![0; offset as usize]) {
            Ok(()) => Ok(Feed::from_stream(input.name, offset, reader)),
            Err(cause) => Err(Error::io(input.name, cause)),
        },
        Content::Folder(_) => Err(Error::invalid(input.name, "it should be a file")),
    }
}

/// The files `data.N` of `folder`, in order, with their numbers.
fn data_files(folder: &Path) -> Result<Vec<(u32, PathBuf)>> {
    let entries = folder.read_dir().and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let numbered = |entry: std::fs::DirEntry| {
        let number = entry.file_name().to_str()?.strip_prefix("data.")?.parse().ok()?;
        Some((number, entry.path()))
    };
    let entries = entries.map_err(|cause| Error::io(folder.display(), cause))?;
    let mut files: Vec<_> = entries.into_iter().filter_map(numbered).collect();
    files.sort();
    Ok(files)
}

fn missing(folder: &Path, number: u32) -> Damage {
    let path = folder.join(format!("data.{number}")).display().to_string();
    Damage {
        path,
        offset: 0,
        problem: "this file is missing, and with it some CPUs' events".into(),
    }
}
