//! The notes of `tracemill record`, such as quotas and `cpu.stat` readings, as a perf.data has them.
//! They change with time, so an environment cannot hold them, and as events they would be counted
//! by other readers. Their times count from the clock's origin, so the offset is included.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracemill_model::filter::Window;
use tracemill_model::{
    AddressSpaces, Block, Clock, Context, SidebandRecord, Stream, TraceInfo, Update,
};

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

/// Whether `folder` is that of a trace's notes, with nothing else in it.
pub fn holds_only_notes(folder: &Path) -> io::Result<bool> {
    if !folder.ends_with(NOTES_FOLDER) {
        return Ok(false);
    }
    let entries = folder.read_dir()?.collect::<io::Result<Vec<_>>>()?;
    Ok(entries.iter().all(|entry| entry.file_name() == FILE))
}

/// A copy has no forks among its notes, so it must say outright what a child inherits.
#[derive(Default)]
pub struct Inheritance {
    /// For each source that has told of a thread's policy.
    policies: BTreeMap<usize, Context>,
    /// For each source with call chains. Nothing else needs mappings.
    spaces: BTreeMap<usize, AddressSpaces>,
}

impl Inheritance {
    pub fn new(infos: &[TraceInfo]) -> Self {
        let sources = infos.iter().enumerate().filter(|(_, info)| info.has_call_chains);
        let spaces = sources.map(|(source, _)| (source, AddressSpaces::default())).collect();
        Self { spaces, ..Self::default() }
    }

    /// Takes in `update`, and gives what the copy says in its place, if that differs.
    pub fn follow(&mut self, source: usize, time_ns: u64, update: &Update) -> Option<Vec<Update>> {
        let mut spaces = self.spaces.get_mut(&source);
        spaces.iter_mut().for_each(|spaces| spaces.apply(time_ns, update));
        match *update {
            Update::Map { .. } | Update::Exec { .. } => spaces.is_none().then(Vec::new),
            Update::Sched { .. } => {
                self.policies.entry(source).or_default().apply(update);
                None
            }
            Update::Fork { tid, pid, parent_pid, .. } => {
                let mut told = Vec::from_iter(self.policies.get_mut(&source).and_then(|context| {
                    context.apply(update);
                    Some(Update::Sched { tid, params: context.task(tid)?.sched.clone()? })
                }));
                if let Some(spaces) = spaces.filter(|_| pid != parent_pid) {
                    let mappings = spaces.at(Some(pid), u64::MAX).unwrap_or_default().iter();
                    told.push(Update::Exec { pid });
                    told.extend(
                        mappings.map(|it| Update::Map { pid: Some(pid), mapping: it.clone() }),
                    );
                }
                Some(told)
            }
            _ => None,
        }
    }
}

pub struct NoteWriter {
    folder: PathBuf,
    origin_ns: u64,
    records: Records,
    written: u64,
}

impl NoteWriter {
    /// For the trace in `folder`.
    pub fn new(folder: &Path, clock: &Clock) -> Self {
        let (folder, origin_ns) = (folder.join(NOTES_FOLDER), origin_ns(clock));
        Self { folder, origin_ns, records: Records::default(), written: 0 }
    }

    /// Whether only a note can tell of `update`, in a copy of the times in `window`.
    pub fn takes(update: &Update, time_ns: u64, window: Window, has_switch_records: bool) -> bool {
        match update {
            // A tracepoint shows a thread's last switch, and a switch record may not.
            Update::Exit { .. } if !has_switch_records => false,
            Update::Exit { .. } | Update::Watching | Update::CountersRead => {
                window.contains(time_ns)
            }
            // These still hold after their time.
            Update::Quota { .. }
            | Update::Throttling { .. }
            | Update::CgroupRemoved { .. }
            | Update::Sched { .. }
            | Update::CgroupSettings { .. }
            | Update::Pressure { .. }
            | Update::Steal { .. }
            | Update::Recorder { .. }
            | Update::SchedExt { .. }
            | Update::RtLimit { .. }
            | Update::Map { .. }
            | Update::Exec { .. }
            | Update::Function { .. }
            | Update::Device { .. }
            | Update::InnerId { .. } => time_ns <= window.to_ns,
            _ => false,
        }
    }

    pub fn add(&mut self, time_ns: u64, update: &Update) -> io::Result<()> {
        self.records.note(time_ns.wrapping_add(self.origin_ns), &Note::Update(update.clone()));
        if self.records.bytes.len() < PIECE { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> io::Result<()> {
        let bytes = std::mem::take(&mut self.records.bytes);
        self.written += bytes.len() as u64;
        fs::create_dir_all(&self.folder)?;
        OpenOptions::new().append(true).create(true).open(self.folder.join(FILE))?.write_all(&bytes)
    }

    /// Gives the length of the notes.
    pub fn finish(mut self) -> io::Result<u64> {
        self.flush().map(|()| self.written)
    }
}

pub struct NoteReader {
    file: DataFile,
    /// Any stream of their trace, which tells a writer whose they are.
    stream: Option<Arc<Stream>>,
    origin_ns: u64,
    offset: u64,
}

impl NoteReader {
    /// Reads the notes of the trace in `folder`, which should be `length` bytes.
    pub fn new(folder: &Path, length: u64, stream: Option<Arc<Stream>>, clock: &Clock) -> Self {
        let file = DataFile::new(folder.join(NOTES_FOLDER).join(FILE), length);
        Self { file, stream, origin_ns: origin_ns(clock), offset: 0 }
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
                items.push_sideband(
                    SidebandRecord::Update(update),
                    time_ns.wrapping_sub(self.origin_ns),
                    None,
                );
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
        let mut block = Block::of_sidebands(items.sidebands);
        block.stream = self.stream.clone();
        Some(Run { blocks: vec![Arc::new(block)], entries: items.entries })
    }
}
