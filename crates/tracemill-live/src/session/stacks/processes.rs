//! Follows what each process has mapped, and finds the rule and the name for an address in one.

use std::collections::HashSet;

use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;
use tracemill_formats::perf_writer::Records;
use tracemill_model::{AddressSpaces, Function, ModuleId, Update};
use tracemill_symbols::Rule;

use super::binaries::Binaries;
use super::file_worker::FileWorker;
use super::jit::JitMaps;
use crate::kernel::process_files::{self, Viewers};
use crate::kernel::{now_ns, procfs};
use crate::session::records::{self, TRAILER, half, word};

/// A cache starts afresh when it has this many entries.
const MAX_CACHED: usize = 1 << 17;
/// How often `/proc` may be read for a process that runs code of which no record told.
const REREAD_NS: u64 = 1_000_000_000;
/// Through how many ancestors the root of a process that has ended is sought.
const MAX_ANCESTORS: usize = 3;

/// A thread at the time of a sample.
#[derive(Clone, Copy)]
pub struct Sampled {
    pub pid: u32,
    pub tid: u32,
    pub time_ns: u64,
}

#[derive(Clone, Copy, Default)]
struct Process {
    /// Stands for its mappings since `changed_ns`, among the rules.
    epoch: u64,
    changed_ns: u64,
    read_ns: u64,
    parent: Option<u32>,
    mount_namespace: Option<u64>,
    /// Whether the file has its mappings.
    is_told: bool,
}

#[derive(Default)]
pub struct Processes {
    /// Whether `/proc` has the ids that records have.
    has_procfs: bool,
    spaces: AddressSpaces,
    by_pid: FxHashMap<u32, Process>,
    ended: Vec<u32>,
    epochs: u64,
    /// By epoch and address. The function of each has been noted.
    rules: FxHashMap<(u64, u64), Rule>,
    told: HashSet<(ModuleId, u64)>,
    binaries: Binaries,
    jit_maps: JitMaps,
    files: FileWorker,
}

impl Processes {
    pub fn new() -> Self {
        Self { has_procfs: procfs::is_ours(), ..Self::default() }
    }

    /// Has each mapping and each function told again at its next use.
    pub fn restate(&mut self) {
        self.by_pid.values_mut().for_each(|process| process.is_told = false);
        self.rules.clear();
        self.told.clear();
    }

    /// Takes in the changes of a whole round, since a sample may precede them in another CPU's ring.
    pub fn begin_round(&mut self, round: &[u8], out: &mut Records) {
        let mut changes: Vec<_> = records::each(round).filter_map(change).collect();
        changes.sort_by_key(|(by, _)| by.time_ns);
        for (by, change) in changes {
            let update = match change {
                Change::Mappings(update) => update,
                Change::MountNamespace(namespace) => {
                    self.by_pid.entry(by.pid).and_modify(|it| it.mount_namespace = Some(namespace));
                    continue;
                }
            };
            let changed = match update {
                Update::Exit { pid, .. } => {
                    self.ended.push(pid);
                    None
                }
                Update::Fork { pid, parent_pid, .. } => {
                    self.introduce(by, out);
                    self.ended.retain(|&ended| ended != pid);
                    let mount_namespace =
                        self.by_pid.get(&parent_pid).and_then(|it| it.mount_namespace);
                    let child = Process { mount_namespace, is_told: true, ..Process::default() };
                    self.by_pid.insert(pid, Process { parent: Some(parent_pid), ..child });
                    Some(pid)
                }
                // By now /proc has the new program.
                Update::Exec { pid } if !self.by_pid.contains_key(&pid) => {
                    let mount_namespace = process_files::mount_namespace(pid);
                    self.by_pid.insert(
                        pid,
                        Process { mount_namespace, is_told: true, ..Process::default() },
                    );
                    Some(pid)
                }
                _ => {
                    self.introduce(by, out);
                    Some(by.pid)
                }
            };
            self.spaces.apply(by.time_ns, &update);
            if let Some(process) = changed.and_then(|pid| self.by_pid.get_mut(&pid)) {
                self.epochs += 1;
                (process.epoch, process.changed_ns) = (self.epochs, by.time_ns);
            }
        }
    }

    /// Notes the compiled code that has a name by now, and forgets the processes that have ended.
    pub fn end_round(&mut self, is_last: bool, out: &mut Records) {
        for pid in self.ended.drain(..) {
            self.jit_maps.ended(pid);
            self.by_pid.remove(&pid);
        }
        let told = &mut self.told;
        self.jit_maps.resolve(now_ns(), is_last, &mut self.files, |module, function| {
            note(told, module, function, out)
        });
    }

    /// Gives the rule for an address in the stack of `thread`, or `None` if it is no code, and notes
    /// its function. `ip` is where the thread is.
    #[inline]
    pub fn rules<'a>(
        &'a mut self,
        thread: Sampled,
        ip: u64,
        out: &'a mut Records,
    ) -> impl FnMut(u64) -> Option<Rule> + 'a {
        let Process { epoch, changed_ns, .. } = self.introduce(thread, out);
        let is_current = thread.time_ns >= changed_ns;
        move |address| match self.rules.get(&(epoch, address)) {
            Some(&rule) if is_current => Some(rule),
            _ => {
                let rule = self.look_up(thread, address, address == ip, out)?;
                if self.rules.len() >= MAX_CACHED {
                    self.rules.clear();
                }
                self.rules.extend(is_current.then_some(((epoch, address), rule)));
                Some(rule)
            }
        }
    }

    /// Makes sure that both this and the file know the mappings of the process of `thread`.
    #[inline]
    fn introduce(&mut self, thread: Sampled, out: &mut Records) -> Process {
        match self.by_pid.get(&thread.pid) {
            Some(&process) if process.is_told => process,
            _ => self.tell(thread, out),
        }
    }

    #[cold]
    fn tell(&mut self, thread: Sampled, out: &mut Records) -> Process {
        self.epochs += 1;
        let process = self.by_pid.entry(thread.pid).or_insert_with(|| Process {
            epoch: self.epochs,
            mount_namespace: process_files::mount_namespace(thread.tid),
            ..Process::default()
        });
        process.is_told = true;
        let (process, pid) = (*process, Some(thread.pid));
        match self.spaces.at(pid, thread.time_ns) {
            Some(known) => known.iter().for_each(|mapping| {
                out.update(0, Update::Map { pid, mapping: mapping.clone() });
            }),
            None => self.read_mappings(thread, 0, out),
        }
        process
    }

    /// Adds the mappings that only `/proc` knows, as of `time_ns`.
    fn read_mappings(&mut self, thread: Sampled, time_ns: u64, out: &mut Records) {
        let pid = Some(thread.pid);
        self.by_pid.entry(thread.pid).and_modify(|process| process.read_ns = thread.time_ns);
        if !self.has_procfs {
            return;
        }
        let listed = |id| Some(process_files::mappings(id)).filter(|all| !all.is_empty());
        let listed = self.files.run(move || listed(thread.tid).or_else(|| listed(thread.pid)));
        for mut mapping in listed.into_iter().flatten() {
            let known = self.spaces.at(pid, u64::MAX).unwrap_or_default();
            if AddressSpaces::find(known, mapping.end - 1).is_none() {
                self.binaries.identify(&mut mapping, thread.tid, &mut self.files);
                let update = Update::Map { pid, mapping };
                self.spaces.apply(time_ns, &update);
                out.update(time_ns, update);
            }
        }
    }

    #[cold]
    fn look_up(
        &mut self,
        thread: Sampled,
        address: u64,
        is_ip: bool,
        out: &mut Records,
    ) -> Option<Rule> {
        let Sampled { pid, tid, time_ns } = thread;
        let find = |spaces: &AddressSpaces| {
            AddressSpaces::find(spaces.at(Some(pid), time_ns)?, address).cloned()
        };
        let mut mapping = find(&self.spaces);
        // Its record was lost, or is in a ring that has yet to be read.
        if mapping.is_none() && is_ip && time_ns >= self.by_pid.get(&pid)?.read_ns + REREAD_NS {
            self.read_mappings(thread, time_ns - 1, out);
            mapping = find(&self.spaces);
        }
        let mapping = mapping?;
        let parent = |pid: &u32| self.by_pid.get(pid)?.parent;
        let ancestors = std::iter::successors(Some(pid), parent).take(1 + MAX_ANCESTORS);
        let others = ancestors.chain([std::process::id()]).collect();
        let namespace = self.by_pid.get(&pid).and_then(|process| process.mount_namespace);
        let viewers = Viewers { tid, namespace, others };
        if !self.has_procfs {
            return Some(Rule::Unknown);
        }
        let Some(binary) = self.binaries.get(&mapping, &viewers, time_ns, &mut self.files) else {
            if !mapping.path.starts_with(b"[vdso") {
                self.jit_maps.want(pid, &viewers, address);
            }
            return Some(Rule::Unknown);
        };
        let offset = mapping.offset_of(address);
        if let Some(function) = binary.functions.find(offset) {
            note(&mut self.told, mapping.module(), function, out);
        }
        Some(binary.call_frames.as_ref().and_then(|all| all.rule(offset)).unwrap_or(Rule::Unknown))
    }
}

fn note(
    told: &mut HashSet<(ModuleId, u64)>,
    module: ModuleId,
    function: Function,
    out: &mut Records,
) {
    if told.len() >= MAX_CACHED {
        told.clear();
    }
    if told.insert((module, function.start)) {
        out.update(0, Update::Function { module, function });
    }
}

enum Change {
    Mappings(Update),
    MountNamespace(u64),
}

/// What a record changes in a process, after the thread that did it.
#[inline]
fn change((kind, record): (u32, &[u8])) -> Option<(Sampled, Change)> {
    let id = |index: usize| half(record, 8 + 4 * index);
    let misc = u32::from(u16::from_ne_bytes([record[4], record[5]]));
    let time_ns = || word(record, record.len() - TRAILER + 8);
    let (pid, tid, update) = match kind {
        // After the ids and a count, each namespace has a device and an inode.
        sys::PERF_RECORD_NAMESPACES if id(0) == id(1) => {
            let inode = word(record, 24 + 16 * sys::MNT_NS_INDEX as usize + 8);
            let by = Sampled { pid: id(0), tid: id(1), time_ns: time_ns() };
            return Some((by, Change::MountNamespace(inode)));
        }
        sys::PERF_RECORD_MMAP2 => (id(0), id(1), Records::mapping_in(record)?),
        sys::PERF_RECORD_COMM if misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0 => {
            (id(0), id(1), Update::Exec { pid: id(0) })
        }
        sys::PERF_RECORD_FORK if id(0) != id(1) => {
            let [pid, parent_pid, tid, parent_tid] = [0, 1, 2, 3].map(id);
            (parent_pid, parent_tid, Update::Fork { tid, pid, parent_tid, parent_pid })
        }
        sys::PERF_RECORD_EXIT if id(0) == id(2) => {
            (id(0), id(2), Update::Exit { tid: id(2), pid: id(0) })
        }
        _ => return None,
    };
    // All processes outside this pid namespace have the id 0.
    (pid != 0).then(|| (Sampled { pid, tid, time_ns: time_ns() }, Change::Mappings(update)))
}
