//! The call chains of a trace, with names.

use std::hash::BuildHasher;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tracemill_model::{Context, Symbols};
use tracemill_symbols::{Frame, Resolver};

use super::class::{Class, WakeSource};
use crate::sched::decode::tables::{FutexWait, Stack};
use crate::sched::state::tracker::Machine;

/// The frames between a sleep and its tracepoint, which say nothing of it.
const SCHEDULER: [&str; 5] =
    ["perf_trace_", "trace_event_raw_event_", "__traceiter_", "__schedule", "__sched_text_start"];
/// With the tracer's own functions, they are among this many.
const MAX_PLUMBING: usize = 8;
/// The libraries whose functions only pass a call on to the kernel.
const SYSTEM_LIBRARIES: [&str; 6] = ["libc.", "libc-", "libpthread", "ld-", "libstdc++", "[vdso]"];
const THREAD_STARTS: &str = "_start __libc_start start_thread clone __clone std::thread::_State_impl \
    std::sys::backtrace core::ops::function";

pub(crate) struct NamedStack {
    /// The innermost first. A frame with no name is its binary and its offset, or its address.
    pub frames: Arc<[Arc<str>]>,
    /// How many of them are the kernel's.
    pub kernel: usize,
    /// The first that is the program's own, and not the kernel's or the C library's.
    pub own: usize,
    pub class: Class,
    pub source: WakeSource,
    /// Whether any kernel frame has a name.
    pub is_named: bool,
    pub futex: FutexWait,
    /// The same for all stacks with these addresses in one process.
    pub place: u32,
}

impl NamedStack {
    /// How far inside the program it is, or 0 if that is not recorded.
    pub fn depth(&self) -> usize {
        self.frames.len() - self.own
    }
}

/// Names a machine's stacks as they come.
pub(crate) struct StackNamer<'a> {
    /// By the index of each.
    pub named: Vec<NamedStack>,
    resolver: Resolver<'a>,
    places: FxHashMap<(Option<u32>, u64), u32>,
    labels: FxHashSet<Arc<str>>,
    /// Many stacks have the same names, in one process after another.
    known: FxHashMap<Arc<[Arc<str>]>, (Class, WakeSource)>,
}

impl<'a> StackNamer<'a> {
    pub fn new(kallsyms: &'a Symbols, symfs: Option<&Path>) -> Self {
        let (named, places, labels, known) = Default::default();
        Self { named, resolver: Resolver::new(kallsyms, symfs), places, labels, known }
    }

    /// Names those that `machine` has gained.
    #[inline]
    pub fn catch_up(&mut self, machine: &Machine) {
        for stack in &machine.tables.stacks[self.named.len()..] {
            let named = self.name(&machine.context, stack);
            self.named.push(named);
        }
    }

    pub fn name(&mut self, context: &Context, stack: &Stack) -> NamedStack {
        let Stack { addresses, pid, time_ns, futex } = stack;
        let all = self.resolver.frames(context, *pid, *time_ns, addresses.iter().copied());
        let all: Vec<_> = all.collect();
        let is_plumbing = |frame: &Frame| {
            let name = frame.function.as_deref().unwrap_or_default();
            frame.is_kernel
                && (name == "schedule" || SCHEDULER.iter().any(|it| name.starts_with(it)))
        };
        let last = all.iter().take(MAX_PLUMBING).rposition(is_plumbing);
        let all = &all[last.map_or(0, |last| last + 1)..];
        let (kernel, user) = all.split_at(all.iter().take_while(|it| it.is_kernel).count());
        let frames: Arc<[_]> = all.iter().map(|frame| label(frame, &mut self.labels)).collect();
        let entry = self.known.entry(frames);
        let frames = entry.key().clone();
        let &mut (class, source) = entry.or_insert_with(|| {
            (Class::of(&names(kernel), &names(user)), WakeSource::of(&names(kernel)))
        });
        let next = self.places.len() as u32;
        NamedStack {
            frames,
            kernel: kernel.len(),
            own: kernel.len() + user.iter().take_while(|it| is_in_system_library(it)).count(),
            class,
            source,
            is_named: kernel.iter().any(|frame| frame.function.is_some()),
            futex: *futex,
            place: *self.places.entry((*pid, FxBuildHasher.hash_one(addresses))).or_insert(next),
        }
    }
}

/// Whether a frame has a name, and that is not one with which every thread begins.
pub(crate) fn is_informative(frame: &str) -> bool {
    !frame.starts_with("0x")
        && !frame.contains("+0x")
        && !THREAD_STARTS.split(' ').any(|start| frame.starts_with(start))
}

fn names(frames: &[Frame]) -> Vec<&str> {
    frames.iter().filter_map(|frame| frame.function.as_deref()).collect()
}

fn file_name(frame: &Frame) -> Option<&str> {
    frame.module.as_deref()?.rsplit('/').next()
}

fn is_in_system_library(frame: &Frame) -> bool {
    file_name(frame).is_some_and(|name| SYSTEM_LIBRARIES.iter().any(|it| name.starts_with(it)))
}

fn label(frame: &Frame, labels: &mut FxHashSet<Arc<str>>) -> Arc<str> {
    let made = match (frame.function.as_ref(), file_name(frame).zip(frame.file_offset)) {
        // The compiler's suffixes, as in `.isra.0`, tell nothing.
        (Some(name), _) if frame.is_kernel => name.split('.').next().unwrap_or(name).into(),
        (Some(name), _) => return name.clone(),
        (None, Some((file, offset))) => format!("{file}+{offset:#x}"),
        (None, None) => format!("{:#x}", frame.address),
    };
    labels.get(&*made).cloned().unwrap_or_else(|| {
        let label = Arc::<str>::from(made);
        labels.insert(label.clone());
        label
    })
}
