//! The threads and CPUs of the machine that was traced, and who the threads are.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use tracemill_model::filter::Identity;
use tracemill_model::{Context, Event};

use super::thread::{Process, State, Thread, ThreadId};
use crate::sched::dialect::Named;

/// An exiting thread can sleep and be woken after the kernel has begun to show it as dead. But a
/// tid that turns up later than this is another thread's.
const LONGEST_EXIT_NS: u64 = 1_000_000_000;

#[derive(Clone, Debug, Default)]
pub struct Cpu {
    /// Who is running, if that is known.
    pub holder: Option<ThreadId>,
    /// The interrupts in progress, the innermost last, as indices into [`Machine::interrupts`].
    pub interrupts: Vec<u32>,
    /// When the holder or the innermost interrupt last changed.
    pub changed_ns: u64,
    /// The time of its latest event, if it has had one.
    pub latest_ns: Option<u64>,
    /// Since when no switch can have been missed.
    pub(super) since_ns: u64,
    /// When a switch was last found to be missing. No wait here that began earlier is sure.
    pub(super) doubt_ns: u64,
    /// A thread that has turned up elsewhere since this CPU's latest event, with no switch here.
    pub(super) escaped: Option<ThreadId>,
    /// Whether the next event should be asked who is running, or in which process and cgroup.
    pub(super) is_curious: bool,
}

#[derive(Debug)]
pub struct Machine {
    /// The time of the latest event. It never steps back.
    pub now_ns: u64,
    pub threads: Vec<Thread>,
    pub cpus: Vec<Cpu>,
    /// The names of the sources of interrupts.
    pub interrupts: Vec<String>,
    pub context: Context,
    by_tid: FxHashMap<u32, ThreadId>,
    /// Tids in the recorder's pid namespace, and the same threads' tids in the tracepoints. If
    /// the two ever differ, the context is about other numbers and must not be consulted.
    namespace: Option<FxHashMap<u32, u32>>,
}

impl Default for Machine {
    fn default() -> Self {
        let mut idle = Thread::new(0);
        idle.is_identified = true;
        idle.rename(b"idle");
        let (cpus, interrupts, context) = Default::default();
        let by_tid = FxHashMap::from_iter([(0, ThreadId::IDLE)]);
        Self { now_ns: 0, threads: vec![idle], cpus, interrupts, context, by_tid, namespace: None }
    }
}

impl Machine {
    /// The thread that an event names, which then has that name.
    #[inline(always)]
    pub(super) fn find(&mut self, named: Named<'_>) -> ThreadId {
        let id = match self.by_tid.get(&named.tid) {
            Some(&id) if self[id].state != State::Dead || self.is_still_exiting(id, named) => id,
            _ => self.add(named.tid),
        };
        self.rename(id, named);
        id
    }

    #[inline(always)]
    pub(super) fn rename(&mut self, id: ThreadId, named: Named<'_>) {
        if let Some(name) = named.name.filter(|_| id != ThreadId::IDLE) {
            self[id].rename(name);
        }
    }

    fn is_still_exiting(&self, id: ThreadId, named: Named<'_>) -> bool {
        let is_recent = self.now_ns - self[id].since_ns < LONGEST_EXIT_NS;
        is_recent && named.name.is_none_or(|name| self[id].is_called(name))
    }

    /// The thread that has `tid` now, if one has been seen.
    pub(super) fn owner(&self, tid: u32) -> Option<ThreadId> {
        self.by_tid.get(&tid).copied()
    }

    /// A new thread, which takes `tid` from whoever had it.
    #[inline(never)]
    pub(super) fn add(&mut self, tid: u32) -> ThreadId {
        let id = ThreadId(self.threads.len() as u32);
        self.threads.push(Thread::new(tid));
        self.by_tid.insert(tid, id);
        id
    }

    pub(super) fn renumber(&mut self, id: ThreadId, tid: u32) {
        self.by_tid.remove(&self.threads[id.index()].tid);
        self.by_tid.insert(tid, id);
        self[id].tid = tid;
    }

    /// Learns a thread's cgroup and process from an event that happened while it ran.
    #[inline(always)]
    pub(super) fn identify(&mut self, id: ThreadId, event: &Event<'_>) {
        if let Some(cgroup) = event.cgroup_id() {
            self[id].cgroup = cgroup;
        }
        if !self[id].is_identified {
            self.learn_process(id, event);
        }
    }

    #[cold]
    fn learn_process(&mut self, id: ThreadId, event: &Event<'_>) {
        let tid = self[id].tid;
        self[id].is_identified = true;
        self[id].process = match event.tid().zip(event.pid()) {
            None => Process::Unknown,
            Some((own, pid)) if own == tid => Process::Known(pid),
            Some((own, pid)) => {
                self.namespace.get_or_insert_default().insert(own, tid);
                // A thread outside the recorder's namespace has the id 0 there.
                if own == 0 { Process::Unknown } else { Process::Local(pid) }
            }
        };
    }

    /// Fixes who a thread was, before its tid can pass to another.
    #[cold]
    pub(super) fn retire(&mut self, id: ThreadId) {
        let Identity { pid, name, .. } = self.identity(id);
        let name = name.unwrap_or_default().to_vec();
        self[id].process = pid.map_or(Process::Unknown, Process::Known);
        self[id].rename(&name);
    }

    /// Who a thread is: by what its own events say, or else by what the recorder noted.
    pub fn identity(&self, id: ThreadId) -> Identity<'_> {
        let thread = &self[id];
        let is_comparable = || self.namespace.is_none() && self.owner(thread.tid) == Some(id);
        let noted = || self.context.task(thread.tid).filter(|_| is_comparable());
        let pid = match thread.process {
            Process::Known(pid) => Some(pid),
            Process::Local(pid) => self.namespace.as_ref().and_then(|ids| ids.get(&pid).copied()),
            Process::Unknown => noted().and_then(|task| task.pid),
        };
        let name = thread.name().or_else(|| noted()?.name.as_deref());
        Identity { tid: Some(thread.tid), pid, name, cgroup: self.cgroup_path(thread.cgroup) }
    }

    /// The name of the process `pid`, which is that of its first thread.
    pub fn process_name(&self, pid: u32) -> Option<&[u8]> {
        match self.owner(pid) {
            Some(leader) => self.identity(leader).name,
            None => self.context.name(pid).filter(|_| self.namespace.is_none()),
        }
    }

    pub fn cgroup_path(&self, id: u64) -> Option<&str> {
        self.context.cgroup_path(id).map(|path| &**path)
    }

    /// Every thread but the idle one.
    pub fn thread_ids(&self) -> impl Iterator<Item = ThreadId> + use<> {
        (1..self.threads.len() as u32).map(ThreadId)
    }
}

impl Index<ThreadId> for Machine {
    type Output = Thread;

    #[inline(always)]
    fn index(&self, id: ThreadId) -> &Thread {
        &self.threads[id.index()]
    }
}

impl IndexMut<ThreadId> for Machine {
    #[inline(always)]
    fn index_mut(&mut self, id: ThreadId) -> &mut Thread {
        &mut self.threads[id.index()]
    }
}
