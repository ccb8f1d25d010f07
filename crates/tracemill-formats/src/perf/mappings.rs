//! MMAP and MMAP2 records, and the build ids that a file lists apart from them.

use std::collections::HashMap;

use tracemill_model::{BuildId, FileId, Mapping, Update};

use super::record::{Record, kind};
use crate::cursor::{Cursor, until_nul};

const MISC_CPU_MODE: u16 = 7;
pub(super) const MISC_KERNEL: u16 = 1;
pub(super) const MISC_USER: u16 = 2;
pub(super) const MISC_MMAP_BUILD_ID: u16 = 1 << 14;
const MISC_BUILD_ID_SIZE: u16 = 1 << 15;
const MAX_BUILD_IDS: usize = 1 << 16;

/// The build id of each path, from the header or from BUILD_ID records.
#[derive(Debug, Default)]
pub(super) struct BuildIds(HashMap<Box<[u8]>, FileId>);

impl BuildIds {
    /// Takes in the entries of `list`, as far as they are whole. Each is laid out as a record.
    pub fn add(&mut self, mut list: Cursor<'_>) -> Option<()> {
        while self.0.len() < MAX_BUILD_IDS {
            let (_, misc, size) = (list.u32()?, list.u16()?, list.u16()?);
            let mut entry = Cursor::new(list.bytes(size.checked_sub(8)?.into())?, list.order);
            let (_pid, id) = (entry.u32()?, entry.bytes(24)?);
            let length = if misc & MISC_BUILD_ID_SIZE == 0 { 20 } else { id[20].into() };
            let Some(id) = id.get(..length).and_then(BuildId::new) else { continue };
            // Two containers can have different files at one path.
            let held = self.0.entry(until_nul(entry.rest).into()).or_insert(FileId::Build(id));
            if *held != FileId::Build(id) {
                *held = FileId::Unknown;
            }
        }
        None
    }
}

/// What `record` says, given its `body` without the trailer. `None` if it is too short.
pub(super) fn decode(
    record: &Record<'_>,
    mut body: Cursor<'_>,
    listed: &BuildIds,
) -> Option<Update> {
    let (pid, _tid) = (body.u32()?, body.u32()?);
    let (start, length, file_offset) = (body.u64()?, body.u64()?, body.u64()?);
    let mut own = FileId::Unknown;
    if record.kind == kind::MMAP2 {
        let mut id = Cursor::new(body.bytes(32)?, body.order);
        own = if record.misc & MISC_MMAP_BUILD_ID == 0 {
            FileId::Inode { device: [id.u32()?, id.u32()?], inode: id.u64()? }
        } else {
            let bytes = id.rest[4..].get(..id.rest[0].into());
            bytes.and_then(BuildId::new).map_or(FileId::Unknown, FileId::Build)
        };
    }
    let path = until_nul(body.rest);
    let file_id = match (own, listed.0.get(path)) {
        (FileId::Unknown | FileId::Inode { .. }, Some(&id @ FileId::Build(_))) => id,
        _ => own,
    };
    let pid = (record.misc & MISC_CPU_MODE != MISC_KERNEL).then_some(pid);
    let (end, path) = (start.saturating_add(length), path.into());
    Some(Update::Map { pid, mapping: Mapping { start, end, file_offset, path, file_id } })
}
