//! The binaries that call chains pass through, read when they are first met.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use tracemill_model::{FileId, Mapping, ModuleId};
use tracemill_symbols::{CallFrames, Elf, FunctionTable, debug_path};

use super::file_worker::FileWorker;
use crate::kernel::process_files::{Viewers, open_mapped};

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
    /// The binary of `mapping`, which the thread of `viewers` has.
    pub fn get(
        &mut self,
        mapping: &Mapping,
        viewers: &Viewers,
        time_ns: u64,
        files: &mut FileWorker,
    ) -> Option<&Binary> {
        let (module, tid) = (mapping.module(), viewers.tid);
        if !self.loaded.contains_key(&module) && !self.missing.contains(&(module, tid)) {
            let (mapping, viewers) = (mapping.clone(), viewers.clone());
            let load = || files.run(move || Binary::load(&mapping, &viewers));
            match self.make_room(time_ns).then(load).flatten() {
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
    pub fn identify(&mut self, mapping: &mut Mapping, tid: u32, files: &mut FileWorker) {
        if self.build_ids.len() >= MAX_CACHED {
            self.build_ids.clear();
        }
        let (copy, viewers) = (mapping.clone(), Viewers { tid, ..Viewers::default() });
        let read = || files.run(move || open(&copy, &viewers)?.build_id.map(FileId::Build));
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
    fn load(mapping: &Mapping, viewers: &Viewers) -> Option<Self> {
        let elf = open(mapping, viewers)?;
        let functions = elf.functions(|id| viewers.open(debug_path(id).as_os_str().as_bytes()));
        Some(Self { functions, call_frames: elf.call_frames(), used_ns: 0 })
    }

    fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.functions.bytes()
            + self.call_frames.as_ref().map_or(0, CallFrames::bytes)
    }
}

/// The file of `mapping`, and no other that has since taken its addresses or its path.
fn open(mapping: &Mapping, viewers: &Viewers) -> Option<Elf> {
    let checked = |file: File| match mapping.file_id {
        FileId::Build(id) => Elf::new(file).filter(|elf| elf.build_id == Some(id)),
        // On overlayfs and Btrfs, a mapping and its file differ in their device.
        FileId::Inode { inode, .. } if file.metadata().ok()?.ino() == inode => Elf::new(file),
        _ => None,
    };
    let mapped = open_mapped(mapping.is_file().then_some(viewers.tid)?, mapping);
    mapped.and_then(checked).or_else(|| checked(viewers.open(&mapping.path)?))
}
