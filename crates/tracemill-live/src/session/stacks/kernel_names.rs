//! Notes the kernel's functions as call chains come to use them.

use std::collections::HashSet;

use tracemill_formats::perf_writer::Records;
use tracemill_model::{Mapping, ModuleId, Symbols, Update};

const SLOT_BITS: u32 = 12;

pub struct KernelNames {
    symbols: Symbols,
    /// Where the functions start that have been noted.
    told: HashSet<u64>,
    /// Recent addresses, each with whether it shows that the system call is `futex`.
    recent: Box<[(u64, bool); 1 << SLOT_BITS]>,
}

impl KernelNames {
    /// It names nothing if the kernel hides its addresses.
    pub fn load() -> Self {
        let text = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        let symbols = Symbols::from_kallsyms(&text).unwrap_or_default();
        Self { symbols, told: HashSet::new(), recent: Box::new([(0, false); _]) }
    }

    pub fn is_empty(&self) -> bool {
        self.symbols.is_empty()
    }

    /// Tells where the kernel is, as perf does, and has each function noted again at its next use.
    pub fn restate(&mut self, out: &mut Records) {
        self.told.clear();
        self.recent.fill((0, false));
        if let Some(start) = self.symbols.address_of("_text") {
            let (end, path) = (u64::MAX, b"[kernel.kallsyms]_text"[..].into());
            let mapping = Mapping { start, end, file_offset: start, path, ..Mapping::default() };
            out.update(0, Update::Map { pid: None, mapping });
        }
    }

    /// Notes the function at `address` if need be, and says whether it is the system call `futex`.
    #[inline]
    pub fn note(&mut self, address: u64, out: &mut Records) -> bool {
        let slot = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize;
        if self.recent[slot].0 != address {
            self.recent[slot] = (address, self.look_up(address, out));
        }
        self.recent[slot].1
    }

    #[cold]
    fn look_up(&mut self, address: u64, out: &mut Records) -> bool {
        let Some(function) = self.symbols.function(address) else { return false };
        let name = function.name.split('.').next().unwrap_or_default();
        let is_futex =
            name.ends_with("_sys_futex") || ["do_futex", "futex_wait_restart"].contains(&name);
        if self.told.insert(function.start) {
            out.update(0, Update::Function { module: ModuleId::KERNEL, function });
        }
        is_futex
    }
}
