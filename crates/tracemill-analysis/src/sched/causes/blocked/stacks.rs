//! The call chains of a trace, with names.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tracemill_symbols::{Frame, Symbolizer};

use super::class::{Class, WakeSource};
use crate::sched::decode::tables::{FutexWait, Stack};

/// The frames between a sleep and its tracepoint, which say nothing of it.
const SCHEDULER: [&str; 5] =
    ["perf_trace_", "trace_event_raw_event_", "__traceiter_", "__schedule", "__sched_text_start"];
/// The libraries whose functions only pass a call on to the kernel.
const SYSTEM_LIBRARIES: [&str; 6] = ["libc.", "libc-", "libpthread", "ld-", "libstdc++", "[vdso]"];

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

pub(super) fn name(stacks: &[Stack], symbolizer: &mut Symbolizer<'_>) -> Vec<NamedStack> {
    let (mut places, mut labels) = (FxHashMap::default(), FxHashSet::default());
    // Many stacks have the same names, in one process after another.
    let mut known = FxHashMap::<Arc<[Arc<str>]>, _>::default();
    let mut named = Vec::with_capacity(stacks.len());
    for Stack { addresses, pid, time_ns, futex } in stacks {
        let all = symbolizer.frames(*pid, *time_ns, addresses);
        let is_plumbing = |frame: &&Frame| {
            let name = frame.function.as_deref().unwrap_or_default();
            frame.is_kernel
                && (name == "schedule" || SCHEDULER.iter().any(|it| name.starts_with(it)))
        };
        let all = &all[all.iter().take_while(is_plumbing).count()..];
        let (kernel, user) = all.split_at(all.iter().take_while(|it| it.is_kernel).count());
        let frames: Arc<[_]> = all.iter().map(|frame| label(frame, &mut labels)).collect();
        let entry = known.entry(frames);
        let frames = entry.key().clone();
        let &mut (class, source) = entry.or_insert_with(|| {
            (Class::of(&names(kernel), &names(user)), WakeSource::of(&names(kernel)))
        });
        let next = places.len() as u32;
        named.push(NamedStack {
            frames,
            kernel: kernel.len(),
            own: kernel.len() + user.iter().take_while(|it| is_in_system_library(it)).count(),
            class,
            source,
            is_named: kernel.iter().any(|frame| frame.function.is_some()),
            futex: *futex,
            place: *places.entry((pid, addresses)).or_insert(next),
        });
    }
    named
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
