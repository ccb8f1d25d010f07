//! The functions of one binary, or of one process's compiled code.

use tracemill_model::{Function, until_nul};

/// Of a longer name, only this much is kept.
const MAX_NAME_BYTES: usize = 2048;

/// Functions by where they start.
#[derive(Debug, Default)]
pub struct FunctionTable {
    /// In order.
    entries: Vec<Entry>,
    /// Each name ends with a NUL.
    names: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub start: u64,
    pub size: u32,
    /// Its offset among the names.
    pub name: u32,
}

impl FunctionTable {
    /// Of the `entries` that start together, the last is kept.
    pub(crate) fn new(mut entries: Vec<Entry>, names: Vec<u8>) -> Self {
        entries.reverse();
        entries.sort_by_key(|entry| entry.start);
        entries.dedup_by_key(|entry| entry.start);
        entries.shrink_to_fit();
        Self { entries, names }
    }

    /// The function that holds `at`.
    pub fn find(&self, at: u64) -> Option<Function> {
        let after = self.entries.partition_point(|entry| entry.start <= at);
        let &Entry { start, size, name } = self.entries[..after].last()?;
        let name = self.names.get(name as usize..).filter(|_| at - start < size.into())?;
        let name = until_nul(&name[..name.len().min(MAX_NAME_BYTES)]);
        // A version, as in `read@@GLIBC_2.2.5`, is no part of a function's name.
        let name = name.split(|&byte| byte == b'@').next()?;
        let name = (!name.is_empty()).then(|| String::from_utf8_lossy(name).into())?;
        Some(Function { start, size: size.into(), name })
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.entries) + self.names.len()
    }
}
