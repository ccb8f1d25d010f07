//! Names for kernel addresses.

use std::ops::{Deref, Range};
use std::sync::{Arc, LazyLock};

use super::Function;
use crate::InputFile;

/// No function is this long. Without a bound, every address after the last symbol of a short
/// list would get that symbol's name.
const MAX_SYMBOL_BYTES: u64 = 1 << 20;

/// A kernel's symbol table.
#[derive(Clone, Debug, Default)]
pub struct Symbols {
    names: String,
    /// Addresses in order, each with the place of its name.
    table: Vec<(u64, Range<usize>)>,
    source: InputFile,
}

/// All the symbols of a kernel, which are read only if they are asked for.
#[derive(Clone, Debug)]
pub struct SymbolTable(Arc<LazyLock<Symbols, Loader>>);

type Loader = Box<dyn FnOnce() -> Symbols + Send>;

impl SymbolTable {
    /// The table that `load` gives.
    pub fn new(load: impl FnOnce() -> Symbols + Send + 'static) -> Self {
        Self(Arc::new(LazyLock::new(Box::new(load))))
    }
}

impl Deref for SymbolTable {
    type Target = Symbols;

    #[inline]
    fn deref(&self) -> &Symbols {
        &self.0
    }
}

impl PartialEq for SymbolTable {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for SymbolTable {}

impl Symbols {
    /// Reads the text of `/proc/kallsyms` or `System.map`: an address, a letter and a name on
    /// each line. The error says what is wrong.
    pub fn from_kallsyms(text: &str) -> Result<Self, String> {
        let mut symbols = Self::default();
        let lines = text.lines().flat_map(|line| line.split('\r'));
        for (index, line) in lines.enumerate().filter(|(_, line)| !line.trim().is_empty()) {
            let mut words = line.split_ascii_whitespace();
            let address = words.next().and_then(|word| u64::from_str_radix(word, 16).ok());
            let (Some(address), Some(name)) = (address, words.nth(1)) else {
                return Err(format!(
                    "not a copy of /proc/kallsyms: line {} is not `ADDRESS TYPE NAME`",
                    index + 1
                ));
            };
            // Arm's assembler marks where code and data begin with names such as `$x`.
            if name.starts_with('$') {
                continue;
            }
            let start = symbols.names.len();
            symbols.names.push_str(name);
            symbols.table.push((address, start..symbols.names.len()));
        }
        if symbols.is_empty() {
            return Err("it is empty; copy it with `sudo cat /proc/kallsyms`".into());
        }
        symbols.table.retain(|&(address, _)| address != 0);
        if symbols.is_empty() {
            return Err("every address in it is 0, because the kernel hid them from whoever read it. Copy it \
                 with `sudo cat /proc/kallsyms`; if root gets zeros too, set kernel.kptr_restrict to 1".into());
        }
        symbols.table.sort_by_key(|&(address, _)| address);
        Ok(symbols)
    }

    /// The same table, known to have been read from `source`.
    #[doc(hidden)]
    pub fn read_from(self, source: InputFile) -> Self {
        Self { source, ..self }
    }

    /// Where its symbols were read from, if it has any.
    #[doc(hidden)]
    pub fn source(&self) -> Option<InputFile> {
        (!self.is_empty()).then(|| self.source.clone())
    }

    /// Adds a symbol, unless one starts at `address` already.
    pub fn insert(&mut self, address: u64, name: &str) {
        if let Err(place) = self.table.binary_search_by_key(&address, |&(start, _)| start) {
            let start = self.names.len();
            self.names.push_str(name);
            self.table.insert(place, (address, start..self.names.len()));
        }
    }

    /// Whether the table has no symbols.
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// Where the symbol `name` starts.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.table
            .iter()
            .find(|(_, place)| self.names[place.clone()] == *name)
            .map(|&(address, _)| address)
    }

    /// How far the kernel of `own` lies from that of these symbols, if both say where it starts.
    /// It moves as a whole at each boot, so symbols from another boot still serve.
    pub fn slide_to(&self, own: &Self) -> Option<u64> {
        let moved = |name| Some(own.address_of(name)?.wrapping_sub(self.address_of(name)?));
        moved("_text").or_else(|| moved("_stext"))
    }

    /// The function that `address` is in, which reaches to the next symbol.
    pub fn function(&self, address: u64) -> Option<Function> {
        let (name, offset) = self.find(address)?;
        let start = address - offset;
        let next = self.table.get(self.table.partition_point(|&(start, _)| start <= address));
        let size = next.map_or(MAX_SYMBOL_BYTES, |(next, _)| MAX_SYMBOL_BYTES.min(next - start));
        Some(Function { start, size, name: name.into() })
    }

    /// The symbol that `address` is in, and how far into it.
    #[inline]
    pub fn find(&self, address: u64) -> Option<(&str, u64)> {
        let after = self.table.partition_point(|&(start, _)| start <= address);
        let (start, name) = &self.table[after.checked_sub(1)?];
        (address - start < MAX_SYMBOL_BYTES).then(|| (&self.names[name.clone()], address - start))
    }
}
