//! The notes of `tracemill record`, such as quotas and `cpu.stat` readings, as a perf.data has them.
//! They change with time, so an environment cannot hold them, and as events they would be counted
//! by other readers. Their times count from the clock's origin, so the offset is included.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracemill_model::{Aside, Block, Clock, Update};

use crate::buffers::Items;
use crate::ctf::stream::Shared;
use crate::ctf::stream::window::DataFile;
use crate::input::unreadable;
use crate::interleave::Run;
use crate::perf::write::{Note, Records};

/// Every file beside the metadata is a stream, so the notes are in a folder.
pub const NOTES_FOLDER: &str = "tracemill";
const FILE: &str = "notes";
/// How much is written or read at a time. No note is longer.
const PIECE: usize = 64 << 10;

fn origin_ns(clock: &Clock) -> u64 {
    clock.origin_ns.unwrap_or(0) as u64
}

pub struct NoteWriter {
    path: PathBuf,
    origin_ns: u64,
    records: Records,
    written: u64,
}

impl NoteWriter {
    /// The notes are kept at `path` until their trace is known.
    pub fn new(path: PathBuf, clock: &Clock) -> Self {
        Self { path, origin_ns: origin_ns(clock), records: Records::default(), written: 0 }
    }

    /// Passes over an update that is no note.
    pub fn add(&mut self, time_ns: u64, update: &Update) -> io::Result<()> {
        self.records.note(time_ns.wrapping_add(self.origin_ns), &Note::Update(update.clone()));
        if self.records.bytes.len() < PIECE { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> io::Result<()> {
        let bytes = std::mem::take(&mut self.records.bytes);
        self.written += bytes.len() as u64;
        OpenOptions::new().append(true).create(true).open(&self.path)?.write_all(&bytes)
    }

    /// Moves the notes into the trace in `folder` and gives their length, if there are any.
    pub fn finish(mut self, folder: &Path) -> io::Result<Option<u64>> {
        if self.written == 0 && self.records.bytes.is_empty() {
            return Ok(None);
        }
        self.flush()?;
        fs::create_dir(folder.join(NOTES_FOLDER))?;
        fs::rename(&self.path, folder.join(NOTES_FOLDER).join(FILE))?;
        Ok(Some(self.written))
    }
}

pub struct NoteReader {
    file: DataFile,
    origin_ns: u64,
    offset: u64,
}

impl NoteReader {
    /// Reads the notes of the trace in `folder`, which should be `length` bytes.
    pub fn new(folder: &Path, length: u64, clock: &Clock) -> Self {
        let file = DataFile::new(folder.join(NOTES_FOLDER).join(FILE), length);
        Self { file, origin_ns: origin_ns(clock), offset: 0 }
    }

    /// The next updates, or `None` at the end.
    pub fn next_run(&mut self, shared: &mut Shared) -> Option<Run> {
        let Shared { window, damage, .. } = shared;
        let (start, mut items) = (self.offset, Items::default());
        if start == self.file.length {
            return None;
        }
        let present = self.file.path.metadata().map(|found| found.len().saturating_sub(start));
        let loaded = present.and_then(|length| {
            window.load(&mut self.file, start, length.min(PIECE as u64) as usize)
        });
        self.file.close();
        while loaded.is_ok()
            && let Some((length, time_ns, note)) =
                Note::first_in(&window.from(self.offset)[..window.loaded(self.offset)])
        {
            if let Note::Update(update) = note {
                items.push_aside(Aside::Update(update), time_ns.wrapping_sub(self.origin_ns), None);
            }
            self.offset += length as u64;
        }
        if self.offset == start {
            let problem = loaded.map_or_else(
                |cause| unreadable(&cause),
                |()| "the recorder's notes are damaged or cut short".into(),
            );
            damage.add(self.file.path.display(), start, problem);
            self.offset = self.file.length;
        }
        Some(Run { blocks: vec![Arc::new(Block::of_asides(items.asides))], entries: items.entries })
    }
}
