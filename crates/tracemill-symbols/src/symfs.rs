//! The binaries of a recording, under a folder that stands for the root of its machine.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use tracemill_model::{FileId, Function, Mapping, ModuleId};

use crate::{Elf, FunctionTable, debug_path};

/// Once the tables take this much, no further binary is read.
const MAX_BYTES: usize = 256 << 20;

#[derive(Debug)]
pub struct Symfs {
    /// With no link in it.
    root: PathBuf,
    tables: HashMap<ModuleId, FunctionTable>,
    bytes: usize,
}

impl Symfs {
    pub fn new(root: &Path) -> Option<Self> {
        Some(Self { root: root.canonicalize().ok()?, tables: HashMap::new(), bytes: 0 })
    }

    /// The function at `offset` in the file of `mapping`.
    pub fn function(&mut self, mapping: &Mapping, offset: u64) -> Option<Function> {
        let module = mapping.module();
        if !self.tables.contains_key(&module) && self.bytes < MAX_BYTES {
            let table =
                self.binary(mapping).map(|elf| elf.functions(|id| self.open(&debug_path(id))));
            let table = self.tables.entry(module).or_insert(table.unwrap_or_default());
            self.bytes += size_of::<FunctionTable>() + table.bytes();
        }
        self.tables.get(&module)?.find(offset)
    }

    /// The file at the mapping's path, or else at its last part, unless that has another build id.
    fn binary(&self, mapping: &Mapping) -> Option<Elf> {
        let path = String::from_utf8_lossy(&mapping.path);
        let path = path.strip_suffix(" (deleted)").unwrap_or(&path).trim_start_matches('/');
        let fits = |elf: &Elf| match mapping.file_id {
            FileId::Build(wanted) => elf.build_id.is_some_and(|id| id.matches(&wanted)),
            _ => true,
        };
        let places = [path, path.rsplit('/').next()?];
        places.into_iter().filter_map(|place| Elf::new(self.open(place.as_ref())?)).find(fits)
    }

    /// The path is the trace's word, so it may lead to no device, and nowhere outside.
    fn open(&self, path: &Path) -> Option<File> {
        let path = self.root.join(path).canonicalize().ok()?;
        (path.starts_with(&self.root) && path.is_file()).then(|| File::open(path).ok())?
    }
}
