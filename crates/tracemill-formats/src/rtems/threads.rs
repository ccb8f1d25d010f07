//! The names of the threads, and who is running, as of the latest record in time order.

use rustc_hash::FxHashMap;
use tracemill_model::{Update, until_nul};

use super::layout::characters;

/// The target has room for no more of a name than this.
pub const NAME_BYTES: usize = 32;
/// The `tid` of a thread that is not known.
pub const UNKNOWN: u32 = u32::MAX;
/// More ids than this are damage, and are not remembered.
const MAX_THREADS: usize = 1 << 16;

pub type Name = [u8; NAME_BYTES];

#[derive(Clone, Copy)]
pub struct Thread {
    pub name: Name,
    pub has_terminated: bool,
}

#[derive(Clone, Copy)]
pub struct Cpu {
    /// The `tid` of the running thread.
    pub executing: u32,
    /// The thread whose name is being spelled, and how much of it there is.
    selected: Option<(u32, usize)>,
    idle: Thread,
}

#[derive(Default)]
pub struct Threads {
    pub cpus: Vec<Cpu>,
    by_id: FxHashMap<u32, Thread>,
    /// The threads whose names have changed since they were last reported.
    pub renamed: Vec<u32>,
}

/// A thread's id, or 0 for an idle thread as on Linux. Those alone are of the internal API.
#[inline(always)]
pub fn tid(id: u32) -> u32 {
    if id >> 24 & 7 == 1 { 0 } else { id }
}

impl Thread {
    fn new(name: &str) -> Self {
        let mut padded = Name::default();
        padded[..name.len()].copy_from_slice(name.as_bytes());
        Self { name: padded, has_terminated: false }
    }

    /// RTEMS itself shows a thread by its id in hexadecimal.
    fn unnamed(id: u32) -> Self {
        Self::new(&format!("{id:#010x}"))
    }
}

impl Threads {
    pub fn new(cpus: usize) -> Self {
        let cpu = |cpu| Cpu {
            executing: UNKNOWN,
            selected: None,
            idle: Thread::new(&format!("IDLE/{cpu}")),
        };
        let by_id = [(0, Thread::new("IDLE"))].into_iter().collect();
        Self { cpus: (0..cpus).map(cpu).collect(), by_id, renamed: vec![0] }
    }

    #[inline(always)]
    pub fn with<R>(&mut self, cpu: usize, tid: u32, look: impl FnOnce(&Thread) -> R) -> R {
        let known = if tid == 0 { Some(&self.cpus[cpu].idle) } else { self.by_id.get(&tid) };
        match known {
            Some(thread) => look(thread),
            None => look(&self.add(tid)),
        }
    }

    #[cold]
    fn add(&mut self, id: u32) -> Thread {
        let thread = Thread::unnamed(id);
        if self.by_id.len() < MAX_THREADS || self.by_id.contains_key(&id) {
            self.by_id.insert(id, thread);
            self.note_renamed(id);
        }
        thread
    }

    fn note_renamed(&mut self, id: u32) {
        if !self.renamed.iter().rev().take(1).eq([&id]) && self.renamed.len() <= MAX_THREADS {
            self.renamed.push(id);
        }
    }

    /// `id` is a new thread, or is about to be named again.
    pub fn select(&mut self, cpu: usize, id: u32) {
        self.cpus[cpu].selected = (tid(id) != 0).then(|| {
            self.add(id);
            (id, 0)
        });
    }

    /// Adds a piece to the name of the thread that `cpu` has selected.
    pub fn spell(&mut self, cpu: usize, piece: u64) {
        let Some((id, length)) = &mut self.cpus[cpu].selected else { return };
        let Some(thread) = self.by_id.get_mut(id) else { return };
        for character in characters(piece).take(NAME_BYTES - *length) {
            thread.name[*length..].fill(0);
            thread.name[*length] = character;
            *length += 1;
        }
        let id = *id;
        self.note_renamed(id);
    }

    pub fn executes(&mut self, cpu: usize, id: u32, is_terminating: bool) {
        self.with(cpu, tid(id), |_| ());
        self.cpus[cpu].executing = tid(id);
        self.by_id.entry(id).and_modify(|thread| thread.has_terminated |= is_terminating);
    }

    /// Items of `cpu` were lost.
    pub fn forget(&mut self, cpu: usize) {
        (self.cpus[cpu].executing, self.cpus[cpu].selected) = (UNKNOWN, None);
    }

    /// What tells of the names that have changed.
    pub fn updates(&mut self) -> impl Iterator<Item = Update> {
        let update =
            |tid| Update::Name { tid, pid: None, name: until_nul(&self.by_id[&tid].name).into() };
        self.renamed.drain(..).map(update)
    }
}
