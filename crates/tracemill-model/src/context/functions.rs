//! The functions that a recorder has named.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ModuleId;

/// What they may take together. Those that come later are left out.
const MAX_BYTES: usize = 32 << 20;
/// Roughly what one takes besides its name.
const ENTRY_BYTES: usize = 128;

/// A named stretch of code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// Where it starts: in a file an offset, and elsewhere an address.
    pub start: u64,
    /// Its length in bytes.
    pub size: u64,
    /// Its symbol, which may be mangled.
    pub name: Arc<str>,
}

/// Functions by where they are, in bounded memory.
#[derive(Clone, Debug, Default)]
pub struct Functions {
    by_start: BTreeMap<(ModuleId, u64), Function>,
    bytes: usize,
}

impl Functions {
    /// Adds `function`, in place of any that starts where it does.
    pub fn add(&mut self, module: ModuleId, function: &Function) {
        if self.bytes < MAX_BYTES {
            self.bytes += ENTRY_BYTES + function.name.len();
            let replaced = self.by_start.insert((module, function.start), function.clone());
            self.bytes -= replaced.map_or(0, |old| ENTRY_BYTES + old.name.len());
        }
    }

    /// Forgets those of `module`.
    pub fn remove(&mut self, module: ModuleId) {
        for (_, old) in self.by_start.extract_if((module, 0)..=(module, u64::MAX), |_, _| true) {
            self.bytes -= ENTRY_BYTES + old.name.len();
        }
    }

    /// The one of `module` that holds `at`.
    pub fn find(&self, module: ModuleId, at: u64) -> Option<&Function> {
        let (_, function) = self.by_start.range((module, 0)..=(module, at)).next_back()?;
        (at - function.start < function.size).then_some(function)
    }
}
