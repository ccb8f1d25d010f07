//! The binaries that call chains pass through, read when they are first met.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use tracemill_model::{FileId, Mapping, ModuleId};
use tracemill_symbols::{CallFrames, Elf, FunctionTable, debug_path};

use crate::kernel::process_files::{open_in_root, open_mapped};

/// Once they take this much, another is read only if some have not been needed for a while.
const MAX_BYTES: usize = 256 << 20;
const UNUSED_NS: u64 = 10_000_000_000;
/// A cache starts afresh when it has this many entries.
const MAX_CACHED: usize = 1 << 16;

pub struct Binary {
    pub functions: FunctionTable,
    pub call_frames: Option<CallFrames>,
    used_ns: u64,
}

#[derive(Default)]
pub struct Binaries {
    loaded: HashMap<ModuleId, Binary>,
    bytes: usize,
    /// Those that could not be had, each with the thread through which that was tried.
    missing: HashSet<(ModuleId, u32)>,
    build_ids: HashMap<ModuleId, FileId>,
}

impl Binaries {
    /// The binary of `mapping`. `tids` are a thread that has it, and then others that may share
    /// its root, since it may have ended.
    pub fn get(&mut self, mapping: &Mapping, tids: &[u32], time_ns: u64) -> Option<&Binary> {
        let (module, tid) = (mapping.module(), *tids.first()?);
        if !self.loaded.contains_key(&module) && !self.missing.contains(&(module, tid)) {
            match self.make_room(time_ns).then(|| Binary::load(mapping, tids)).flatten() {
                Some(binary) => {
                    self.bytes += binary.bytes();
                    self.loaded.insert(module, binary);
                }
                None if self.missing.len() >= MAX_CACHED => self.missing.clear(),
                None => drop(self.missing.insert((module, tid))),
            }
        }
        let binary = self.loaded.get_mut(&module)?;
        binary.used_ns = time_ns;
        Some(binary)
    }

    /// Gives `mapping`, which is from `/proc`, the build id of its file if that has one.
    pub fn identify(&mut self, mapping: &mut Mapping, tid: u32) {
        if self.build_ids.len() >= MAX_CACHED {
            self.build_ids.clear();
        }
        let read = || open(mapping, &[tid])?.build_id.map(FileId::Build);
        let known = self.build_ids.entry(mapping.module());
        mapping.file_id = *known.or_insert_with(|| read().unwrap_or(mapping.file_id));
    }

    /// Says whether there is room for another.
    fn make_room(&mut self, time_ns: u64) -> bool {
        if self.bytes >= MAX_BYTES {
            self.loaded.retain(|_, binary| binary.used_ns + UNUSED_NS > time_ns);
            self.bytes = self.loaded.values().map(Binary::bytes).sum();
        }
        self.bytes < MAX_BYTES
    }
}

impl Binary {
    fn load(mapping: &Mapping, tids: &[u32]) -> Option<Self> {
        let elf = open(mapping, tids)?;
        let functions = elf.functions(|id| {
            tids.iter().find_map(|&tid| open_in_root(tid, debug_path(id).as_os_str().as_bytes()))
        });
        Some(Self { functions, call_frames: elf.call_frames(), used_ns: 0 })
    }

    fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.functions.bytes()
            + self.call_frames.as_ref().map_or(0, CallFrames::bytes)
    }
}

/// The file of `mapping`, and no other that has since taken its addresses or its path.
fn open(mapping: &Mapping, tids: &[u32]) -> Option<Elf> {
    let checked = |file: File| match mapping.file_id {
        FileId::Build(id) => Elf::new(file).filter(|elf| elf.build_id == Some(id)),
        // On overlayfs and Btrfs, a mapping and its file differ in their device.
        FileId::Inode { inode, .. } if file.metadata().ok()?.ino() == inode => Elf::new(file),
        _ => None,
    };
    let mapped = open_mapped(*tids.first().filter(|_| mapping.is_file())?, mapping);
    let by_path = tids.iter().filter_map(|&tid| open_in_root(tid, &mapping.path));
    mapped.into_iter().chain(by_path).find_map(checked)
}
