//! From the addresses of a call chain to frames with names.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use tracemill_model::{AddressSpaces, Context, Function, Mapping, ModuleId, Symbols};

use crate::demangle::demangle;
use crate::symfs::Symfs;

/// From here up, a word of a chain says whose frames follow.
const MARKERS: u64 = -4095i64 as u64;
/// How the kernel's own mapping starts; perf adds the name of a symbol to it.
const KERNEL: &str = "[kernel.kallsyms]";
/// A cache starts afresh when it has this many names.
const MAX_CACHED: usize = 1 << 16;

/// One frame of a call chain. Its names come from the trace, so they may hold any character.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Frame {
    /// The address as it was recorded.
    pub address: u64,
    /// Whether it is in the kernel.
    pub is_kernel: bool,
    /// The function, demangled and without parameters.
    pub function: Option<Arc<str>>,
    /// How far into the function the address is, or 0 with no function.
    pub function_offset: u64,
    /// The path of the binary, or a name such as `[kernel.kallsyms]`.
    pub module: Option<Arc<str>>,
    /// The address as an offset in the binary, if it is in one of user space.
    pub file_offset: Option<u64>,
}

/// Names the frames of a trace's call chains.
#[derive(Debug)]
pub struct Symbolizer<'a> {
    context: &'a Context,
    resolver: Resolver<'a>,
}

impl<'a> Symbolizer<'a> {
    /// Names come from what the recorder noted in `context`, which must be one
    /// [with mappings](Context::with_mappings). The rest come from `kallsyms`, which may be empty or
    /// from another boot, and from the binaries under `symfs`. No other file is read.
    pub fn new(context: &'a Context, kallsyms: &'a Symbols, symfs: Option<&Path>) -> Self {
        Self { context, resolver: Resolver::new(kallsyms, symfs) }
    }

    /// The frames, innermost first, of a `chain` that the process `pid` had at `time_ns`.
    pub fn frames(&mut self, pid: Option<u32>, time_ns: u64, chain: &[u64]) -> Vec<Frame> {
        self.resolver.frames(self.context, pid, time_ns, chain.iter().copied()).collect()
    }
}

/// A [`Symbolizer`] for a reader whose context is still changing. It serves one trace. Its
/// clones share the binaries that have been read.
#[derive(Clone, Debug)]
pub struct Resolver<'a> {
    kallsyms: &'a Symbols,
    /// How far the recorded kernel lies from `kallsyms`, once a frame has needed that.
    slide: Option<u64>,
    symfs: Option<Arc<Mutex<Symfs>>>,
    /// What has been found in `kallsyms` and `symfs`.
    found: FxHashMap<(ModuleId, u64), Option<Function>>,
    demangled: HashMap<Arc<str>, Arc<str>>,
    /// By the place of a mapping's path, which is held here so that no other can take it.
    modules: FxHashMap<usize, (Mapping, ModuleId, Arc<str>)>,
}

impl<'a> Resolver<'a> {
    /// As [`Symbolizer::new`].
    pub fn new(kallsyms: &'a Symbols, symfs: Option<&Path>) -> Self {
        let (slide, found, demangled, modules) = Default::default();
        let symfs = symfs.and_then(Symfs::new).map(|symfs| Arc::new(Mutex::new(symfs)));
        Self { kallsyms, slide, symfs, found, demangled, modules }
    }

    /// As [`Symbolizer::frames`].
    pub fn frames(
        &mut self,
        context: &Context,
        pid: Option<u32>,
        time_ns: u64,
        chain: impl Iterator<Item = u64>,
    ) -> impl Iterator<Item = Frame> {
        let process = pid.map_or(&[][..], |pid| context.mappings(Some(pid), time_ns));
        let kernel = context.mappings(None, time_ns);
        let mut was_kernel = None;
        chain.filter(|&address| address < MARKERS).map(move |address| {
            let in_process = AddressSpaces::find(process, address);
            let mapping = in_process.or_else(|| AddressSpaces::find(kernel, address));
            // Only its symbols may show where a 32-bit kernel is.
            let is_kernel = in_process.is_none()
                && (mapping.is_some()
                    || address >> 63 == 1
                    || was_kernel != Some(false)
                        && self.in_kernel(context, None, address).is_some());
            // A return address is after its call, which may have been the end of a function.
            let back = u64::from(was_kernel.replace(is_kernel) == Some(is_kernel));
            let (id, module) = mapping.map(|mapping| self.module(mapping)).unzip();
            let file = in_process.filter(|mapping| mapping.is_file());
            let at = address.wrapping_sub(back);
            let found = match is_kernel {
                true => self.in_kernel(context, mapping, at),
                false => file
                    .zip(id)
                    .and_then(|(file, id)| self.in_file(context, file, id, file.offset_of(at)))
                    .or_else(|| noted(context, ModuleId::jit(pid?), at)),
            };
            Frame {
                address,
                is_kernel,
                function_offset: found.as_ref().map_or(0, |(_, offset)| offset + back),
                function: found.map(|(name, _)| if is_kernel { name } else { self.plain(name) }),
                module,
                file_offset: in_process
                    .filter(|it| it.is_file() || *it.path == *b"[vdso]")
                    .map(|it| it.offset_of(address)),
            }
        })
    }

    fn in_kernel(
        &mut self,
        context: &Context,
        mapping: Option<&Mapping>,
        at: u64,
    ) -> Option<Found> {
        noted(context, ModuleId::KERNEL, at).or_else(|| {
            let symbols =
                if self.kallsyms.is_empty() { context.all_symbols()? } else { self.kallsyms };
            let slide =
                *self.slide.get_or_insert_with(|| symbols.slide_to(context.symbols()).unwrap_or(0));
            // The kernel's modules do not move with it.
            if slide != 0 && mapping.is_some_and(|of| !of.path.starts_with(KERNEL.as_bytes())) {
                return None;
            }
            let at = at.wrapping_sub(slide);
            cached(&mut self.found, (ModuleId::KERNEL, at), || symbols.function(at))
        })
    }

    fn in_file(
        &mut self,
        context: &Context,
        file: &Mapping,
        id: ModuleId,
        at: u64,
    ) -> Option<Found> {
        noted(context, id, at).or_else(|| {
            let symfs = self.symfs.as_ref()?;
            let lock = || symfs.lock().unwrap_or_else(PoisonError::into_inner);
            cached(&mut self.found, (id, at), || lock().function(file, at))
        })
    }

    fn module(&mut self, mapping: &Mapping) -> (ModuleId, Arc<str>) {
        let key = mapping.path.as_ptr().addr();
        if let Some((held, id, name)) = self.modules.get(&key)
            && held.file_id == mapping.file_id
        {
            return (*id, name.clone());
        }
        let name = String::from_utf8_lossy(&mapping.path);
        let name: Arc<str> = if name.starts_with(KERNEL) { KERNEL.into() } else { name.into() };
        if self.modules.len() >= MAX_CACHED {
            self.modules.clear();
        }
        self.modules.insert(key, (mapping.clone(), mapping.module(), name.clone()));
        (mapping.module(), name)
    }

    fn plain(&mut self, symbol: Arc<str>) -> Arc<str> {
        if self.demangled.len() >= MAX_CACHED {
            self.demangled.clear();
        }
        let plain = |symbol: &Arc<str>| demangle(symbol).map_or_else(|| symbol.clone(), Arc::from);
        self.demangled.entry(symbol).or_insert_with_key(plain).clone()
    }
}

/// A symbol, and an offset into it.
type Found = (Arc<str>, u64);

fn noted(context: &Context, module: ModuleId, at: u64) -> Option<Found> {
    context.function(module, at).map(|function| (function.name.clone(), at - function.start))
}

fn cached(
    cache: &mut FxHashMap<(ModuleId, u64), Option<Function>>,
    key: (ModuleId, u64),
    find: impl FnOnce() -> Option<Function>,
) -> Option<Found> {
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    let function = cache.entry(key).or_insert_with(find).as_ref()?;
    Some((function.name.clone(), key.1 - function.start))
}
