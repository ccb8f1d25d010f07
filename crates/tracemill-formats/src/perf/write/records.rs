//! The records that a recorder adds to the kernel's.

use tracemill_model::{FileId, Mapping, Update};

use super::ORDER;
use crate::cursor::Cursor;
use crate::perf::mappings::{self, BuildIds, MISC_KERNEL, MISC_MMAP_BUILD_ID, MISC_USER};
use crate::perf::note::{Note, SIGNATURE};
use crate::perf::record::{Frame, HEADER_SIZE, Record, kind};

/// Far beyond `PATH_MAX`, and short enough for a record.
const MAX_TEXT_BYTES: usize = 16 << 10;
/// The size of perf's own EVENT_TYPE record. perf 7.3 warns about each one that is smaller.
const MIN_NOTE_SIZE: usize = 80;
const PROT_READ_EXEC: u32 = 5;
const MAP_PRIVATE: u32 = 2;

/// A run of records. The events must all have `sample_id_all`, and a trailer of thread, time, CPU
/// and identifier.
#[derive(Clone, Debug, Default)]
pub struct Records {
    /// The records so far. The kernel's are appended here as they are.
    pub bytes: Vec<u8>,
}

impl Records {
    /// Adds `update`, as one of the kernel's own records if there is one that says it.
    /// What was so before the recording began has time 0.
    pub fn update(&mut self, time_ns: u64, update: Update) {
        match update {
            Update::Name { tid, pid, name } => self.stamped(kind::COMM, time_ns, None, |body| {
                body.halves([pid.unwrap_or(tid), tid]);
                body.text(&name);
            }),
            Update::Cgroup { id, path } => self.stamped(kind::CGROUP, time_ns, None, |body| {
                body.words([id]);
                body.text(path.as_bytes());
            }),
            Update::Map { pid, mapping } => self.mapping(time_ns, pid, &mapping),
            other => self.note(time_ns, &Note::Update(other)),
        }
    }

    /// Adds a note, which perf passes over.
    pub fn note(&mut self, time_ns: u64, note: &Note) {
        let Some((words, text)) = note.encode() else { return };
        let start = self.bytes.len();
        record(&mut self.bytes, kind::EVENT_TYPE, |body| {
            body.extend_from_slice(SIGNATURE);
            body.words([time_ns]);
            body.words(words);
            body.text(text.as_bytes());
            body.resize(body.len().max(start + MIN_NOTE_SIZE), 0);
        });
    }

    /// Says that `count` events did not fit in the ring of `cpu`, since its last record.
    pub fn lost(&mut self, time_ns: u64, cpu: u32, count: u64) {
        let id = super::Description::id(0);
        self.stamped(kind::LOST, time_ns, Some(cpu), |body| body.words([id, count]));
    }

    /// Says that every ring has been emptied once more.
    pub fn end_round(&mut self) {
        record(&mut self.bytes, kind::FINISHED_ROUND, |_| {});
    }

    /// What the kernel's MMAP2 record `bytes` says.
    pub fn mapping_in(bytes: &[u8]) -> Option<Update> {
        let Frame::Whole(record) = Record::frame(bytes, ORDER) else { return None };
        mappings::decode(&record, Cursor::new(record.body(), ORDER), &BuildIds::default())
    }

    fn mapping(&mut self, time_ns: u64, pid: Option<u32>, mapping: &Mapping) {
        let (start, mut misc) = (self.bytes.len(), pid.map_or(MISC_KERNEL, |_| MISC_USER));
        self.stamped(kind::MMAP2, time_ns, None, |body| {
            body.halves([pid.unwrap_or(u32::MAX), pid.unwrap_or(0)]);
            body.words([mapping.start, mapping.end - mapping.start, mapping.file_offset]);
            let end = body.len() + 24;
            match mapping.file_id {
                FileId::Build(id) => {
                    body.extend([id.bytes().len() as u8, 0, 0, 0].iter().chain(id.bytes()));
                    misc |= MISC_MMAP_BUILD_ID;
                }
                FileId::Inode { device, inode } => {
                    body.halves(device);
                    body.words([inode]);
                }
                _ => {}
            }
            body.resize(end, 0);
            body.halves([PROT_READ_EXEC, MAP_PRIVATE]);
            body.text(&mapping.path);
        });
        self.bytes[start + 4..start + 6].copy_from_slice(&misc.to_ne_bytes());
    }

    fn stamped(
        &mut self,
        kind: u32,
        time_ns: u64,
        cpu: Option<u32>,
        fill: impl FnOnce(&mut Vec<u8>),
    ) {
        record(&mut self.bytes, kind, |body| {
            fill(body);
            body.words([0, time_ns]);
            body.halves([cpu.unwrap_or(u32::MAX), 0]);
            body.words([super::Description::id(0)]);
        });
    }
}

/// Adds a record whose body is what `fill` appends.
pub(super) fn record(bytes: &mut Vec<u8>, kind: u32, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = bytes.len();
    bytes.resize(start + HEADER_SIZE, 0);
    fill(bytes);
    set_header(&mut bytes[start..], kind);
}

pub(super) fn set_header(record: &mut [u8], kind: u32) {
    let size = record.len() as u16;
    record[..4].copy_from_slice(&kind.to_ne_bytes());
    record[6..8].copy_from_slice(&size.to_ne_bytes());
}

/// Appending in this machine's byte order.
pub(super) trait Put: Extend<u8> {
    fn words(&mut self, words: impl IntoIterator<Item = u64>) {
        self.extend(words.into_iter().flat_map(u64::to_ne_bytes));
    }

    fn halves(&mut self, halves: impl IntoIterator<Item = u32>) {
        self.extend(halves.into_iter().flat_map(u32::to_ne_bytes));
    }

    /// `bytes`, and zeros up to a whole number of words.
    fn padded(&mut self, bytes: &[u8]) {
        let padding = bytes.len().next_multiple_of(8) - bytes.len();
        self.extend(bytes.iter().copied().chain(std::iter::repeat_n(0, padding)));
    }

    /// The same, with at least one zero.
    fn text(&mut self, text: &[u8]) {
        self.padded(&[&text[..text.len().min(MAX_TEXT_BYTES)], &[0]].concat());
    }
}

impl Put for Vec<u8> {}
