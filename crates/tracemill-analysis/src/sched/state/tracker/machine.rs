//! The threads and CPUs of the machine that was traced, and who the threads are.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tracemill_model::filter::Identity;
use tracemill_model::{Context, IdMap, Policy, SchedParams, Update, until_nul};

use super::thread::{Process, Thread, ThreadId};
use crate::sched::decode::event::{Prio, State};
use crate::sched::decode::tables::{Place, SharedTables, Tables, TaskId, TaskInfo, shared_name};

/// An exiting thread can sleep and be woken after the kernel has begun to show it as dead. But a
/// tid that turns up later than this is another thread's.
const MAX_EXIT_NS: u64 = 1_000_000_000;

#[derive(Clone, Debug, Default)]
pub struct Cpu {
    /// Who is running, if that is known.
    pub current: Option<ThreadId>,
    /// The interrupts in progress, the innermost last, as indices into the tables.
    pub interrupts: Vec<u32>,
    /// When the holder or the innermost interrupt last changed.
    pub changed_ns: u64,
    /// The time of its latest event, if it has had one.
    pub latest_ns: Option<u64>,
    /// Since when no switch can have been missed.
    pub since_ns: u64,
    /// When the holder was switched in, if that was seen.
    pub(super) switched_ns: Option<u64>,
    /// When a switch was last found to be missing. No wait here that began earlier is sure.
    pub(super) doubt_ns: u64,
    /// A thread that has turned up elsewhere since this CPU's latest event, with no switch here,
    /// and since when it had held this CPU.
    pub(super) escaped: Option<(ThreadId, u64)>,
    /// Whether a holder was known and then forgotten.
    pub(super) has_forgotten: bool,
    /// When a thread was first queued here, if that was before its first event.
    pub(super) first_queued_ns: Option<u64>,
    /// Whether a thread has run here while it had no events.
    pub(super) has_run_unseen: bool,
    /// Whether its events are known to be missing now. `latest_ns` is `None` meanwhile.
    pub(super) is_silent: bool,
    /// Whether its stream has ended, long before the others.
    pub(super) has_ended: bool,
    pub(super) heard_before_silence_ns: Option<u64>,
}

impl Cpu {
    /// Whether it has no event, though threads have run on it.
    pub fn is_unrecorded(&self) -> bool {
        self.has_no_events() && self.has_run_unseen
    }

    /// Whether it has no event, though threads have been queued on it. Either its events are
    /// missing, or one thread has held it all along.
    pub fn may_be_unrecorded(&self) -> bool {
        self.has_no_events() && self.first_queued_ns.is_some()
    }

    /// Whether the trace says anything of it.
    pub fn is_shown(&self) -> bool {
        !self.has_no_events() || self.first_queued_ns.is_some()
    }

    fn has_no_events(&self) -> bool {
        self.latest_ns.or(self.heard_before_silence_ns).is_none()
    }

    /// Whether it has ever been known who was running.
    pub fn has_had_current(&self) -> bool {
        self.current.is_some() || self.has_forgotten
    }
}

#[derive(Debug)]
pub struct Machine {
    /// The time of the first event.
    pub start_ns: Option<u64>,
    /// The time of the latest event. It never steps back.
    pub now_ns: u64,
    /// The end of the latest loss, or of any other stretch with missing events.
    pub(super) lost_until_ns: u64,
    /// How many CPUs' events are known to be missing now.
    pub(super) silent_cpus: u32,
    pub threads: Vec<Thread>,
    pub cpus: Vec<Cpu>,
    /// Whether switches name no CPU, and the first only stands in for it.
    pub lacks_cpus: bool,
    pub(crate) tables: Tables,
    pub context: Context,
    /// Names from a program's own recording, which the kernel may have cut short or never had.
    pub full_names: FxHashMap<ThreadId, Arc<[u8]>>,
    /// Every cgroup in which a thread was seen, once the tables are closed.
    pub(super) active_cgroups: FxHashSet<u64>,
    /// The threads and cgroups, and the highest CPU, that turn up after the chosen times.
    pub(super) later: (Context, Option<u32>),
    /// The thread that each task info was last found to be of.
    by_task: Vec<ThreadId>,
    by_tid: IdMap<ThreadId>,
    /// Tids in the recorder's pid namespace, and the same threads' tids in the tracepoints. If
    /// the two ever differ, the context is about other numbers and must not be consulted.
    pub(super) namespace: Option<FxHashMap<u32, u32>>,
    /// Places in `threads` that have been reclaimed.
    vacant: Vec<ThreadId>,
}

impl Default for Machine {
    fn default() -> Self {
        let mut idle = Thread::new(0);
        idle.is_identified = true;
        idle.name = shared_name(b"idle");
        let (now_ns, cpus, tables, context, by_task, namespace) = Default::default();
        let mut by_tid = IdMap::default();
        by_tid.insert(0u32, ThreadId::IDLE);
        Self {
            start_ns: None,
            now_ns,
            lost_until_ns: 0,
            silent_cpus: 0,
            active_cgroups: FxHashSet::default(),
            later: Default::default(),
            threads: vec![idle],
            cpus,
            lacks_cpus: false,
            tables,
            context,
            by_task,
            by_tid,
            full_names: FxHashMap::default(),
            namespace,
            vacant: Vec::new(),
        }
    }
}

impl Machine {
    pub(crate) fn extend_tables(&mut self, shared_tables: &SharedTables) {
        shared_tables.move_to(&mut self.tables);
        let more = self.tables.tasks.len() - self.by_task.len();
        crate::reserve(&mut self.by_task, more);
        self.by_task.resize(self.tables.tasks.len(), ThreadId::IDLE);
    }

    /// No wait or sleep that began before this time is sure: its thread may have run unseen.
    #[inline(always)]
    pub fn blind_ns(&self) -> u64 {
        if self.silent_cpus > 0 { u64::MAX } else { self.lost_until_ns }
    }

    /// Frees what only the reading needed.
    pub(crate) fn close_tables(&mut self) {
        for (task, &id) in self.tables.tasks.iter().zip(&self.by_task) {
            let TaskInfo { tid, ref name, place, cgroup } = *task;
            if id != ThreadId::IDLE {
                self.active_cgroups.insert(cgroup);
            } else if self.later.1.is_some() {
                let pid = if let Place::Known(_, pid) = place { Some(pid) } else { None };
                let known = self.later.0.task(tid).cloned().unwrap_or_default();
                let name = name.as_ref().map(|name| until_nul(&**name).into()).or(known.name);
                let (pid, name) = (pid.or(known.pid), name.unwrap_or_default());
                self.later.0.apply(&Update::Name { tid, pid, name });
            }
        }
        (self.tables.tasks, self.by_task) = Default::default();
    }

    #[inline(always)]
    pub(super) fn tid(&self, task_id: TaskId) -> u32 {
        self.tables.tasks[task_id.index()].tid
    }

    /// The thread that an event tells of, having taken in what it tells.
    #[inline(always)]
    pub(super) fn find(&mut self, task_id: TaskId) -> ThreadId {
        let id = self.by_task[task_id.index()];
        if self[id].task_id.contains(&Some(task_id)) { id } else { self.find_anew(task_id) }
    }

    /// The thread that `task_id` was last found to be of, which this brings into the cache.
    #[inline(always)]
    pub(crate) fn prefetch(&self, task_id: TaskId) -> ThreadId {
        let id = self.by_task[task_id.index()];
        std::hint::black_box((self[id].born_ns, self[id].cgroup, self[id].state));
        id
    }

    #[inline(never)]
    fn find_anew(&mut self, task_id: TaskId) -> ThreadId {
        let TaskInfo { tid, ref name, .. } = self.tables.tasks[task_id.index()];
        let is_still_exiting = |thread: &Thread| {
            self.now_ns - thread.since_ns < MAX_EXIT_NS && (name.is_none() || *name == thread.name)
        };
        let is_another = |thread: &Thread| {
            self.tables.limits.is_some_and(|limits| limits.has_fixed_names)
                && (name.is_some() && thread.name.is_some() && *name != thread.name)
        };
        let owner = self
            .owner(tid)
            .filter(|&id| !is_another(&self[id]))
            .filter(|&id| self[id].state != State::Dead || is_still_exiting(&self[id]));
        let id = owner.unwrap_or_else(|| self.add(tid));
        self.learn(id, task_id);
        id
    }

    /// Takes in what a task info tells of the thread `id`.
    pub(super) fn learn(&mut self, id: ThreadId, task_id: TaskId) {
        let TaskInfo { ref name, place, cgroup, .. } = self.tables.tasks[task_id.index()];
        self.by_task[task_id.index()] = id;
        let thread = &mut self.threads[id.index()];
        thread.revision = thread.revision.wrapping_add(1);
        if name.is_some() {
            if *name != thread.name {
                thread.task_id = [None; 2];
            }
            // Even an equal one, since this copy is shared.
            thread.name.clone_from(name);
        }
        if thread.state != State::Dead {
            thread.task_id[usize::from(place != Place::Untold)] = Some(task_id);
        }
        let ids = match place {
            Place::Untold => return,
            Place::Anonymous => None,
            Place::Known(own, pid) => Some((own, pid)),
        };
        // Old kernels move an exiting thread, which has lost its ids, to the root cgroup.
        if cgroup != 0 && (ids.is_some() || thread.cgroup == 0) {
            thread.cgroup = cgroup;
        }
        thread.is_identified = true;
        thread.process = match ids {
            None => thread.process,
            Some((own, pid)) if own == thread.tid => Process::Known(pid),
            Some((own, pid)) => {
                self.namespace.get_or_insert_default().insert(own, thread.tid);
                // A thread outside the recorder's namespace has the id 0 there.
                if own == 0 { Process::Unknown } else { Process::Local(pid) }
            }
        };
    }

    /// Takes in what the recorder notes. A thread that is not switched again is renamed only so.
    pub fn apply(&mut self, time_ns: u64, update: &Update) {
        self.context.apply_at(time_ns, update);
        let Update::Name { tid, ref name, .. } = *update else { return };
        let tid = self
            .namespace
            .as_ref()
            .map_or(Some(tid), |ids| ids.get(&tid).copied().filter(|_| tid != 0));
        if let Some(id) = tid
            .and_then(|tid| self.owner(tid))
            .filter(|&id| id != ThreadId::IDLE && self[id].state == State::Running)
        {
            let thread = &mut self[id];
            (thread.name, thread.task_id, thread.revision) =
                (shared_name(name), [None; 2], thread.revision.wrapping_add(1));
        }
    }

    /// Gives each thread that has never been seen to run the cgroup of the rest of its process.
    pub(super) fn place_strangers(&mut self) {
        let (placed, unplaced): (Vec<_>, Vec<_>) =
            self.thread_ids().partition(|&id| self[id].cgroup != 0);
        let mut cgroups = FxHashMap::default();
        for id in placed.into_iter().filter(|_| !unplaced.is_empty()) {
            let cgroup = self[id].cgroup;
            // A process may be spread over several cgroups, and then tells nothing.
            cgroups
                .entry(self.identity(id).pid)
                .and_modify(|known| *known *= u64::from(*known == cgroup))
                .or_insert(cgroup);
        }
        for id in unplaced {
            self[id].cgroup =
                self.identity(id).pid.and_then(|pid| cgroups.get(&Some(pid))).copied().unwrap_or(0);
        }
    }

    /// `cpu`, unless it only stands in for one.
    #[inline(always)]
    pub fn known_cpu(&self, cpu: u32) -> Option<u32> {
        (!self.lacks_cpus).then_some(cpu)
    }

    /// The thread that has `tid` now, if one has been seen.
    pub(crate) fn owner(&self, tid: u32) -> Option<ThreadId> {
        self.by_tid.get(tid)
    }

    /// A new thread, which takes `tid` from whoever had it.
    #[inline(never)]
    pub(super) fn add(&mut self, tid: u32) -> ThreadId {
        let id = self.vacant.pop().unwrap_or_else(|| {
            crate::reserve(&mut self.threads, 1);
            self.threads.push(Thread::default());
            ThreadId(self.threads.len() as u32 - 1)
        });
        self[id] = Thread::new(tid);
        self.by_tid.insert(tid, id);
        id
    }

    /// Forgets some threads, and frees their places. A free place has the tid 0.
    pub(super) fn vacate(&mut self, ids: Vec<ThreadId>) {
        for &id in &ids {
            let tid = std::mem::take(&mut self[id]).tid;
            if self.owner(tid) == Some(id) {
                self.by_tid.remove(tid);
            }
        }
        self.vacant.extend(ids);
        if let Some(namespace) = &mut self.namespace {
            namespace.retain(|_, &mut tid| self.by_tid.get(tid).is_some());
        }
    }

    pub(super) fn renumber(&mut self, id: ThreadId, tid: u32) {
        self.by_tid.remove(self.threads[id.index()].tid);
        self.by_tid.insert(tid, id);
        (self[id].tid, self[id].task_id) = (tid, [None; 2]);
    }

    /// Fixes who a thread was, before its tid can pass to another.
    #[cold]
    pub(super) fn retire(&mut self, id: ThreadId) {
        let Identity { pid, name, .. } = self.identity(id);
        let name = self[id].name.clone().or_else(|| shared_name(name?));
        let thread = &mut self[id];
        (thread.process, thread.name, thread.task_id) =
            (pid.map_or(Process::Unknown, Process::Known), name, [None; 2]);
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
        let full_name = self.full_names.get(&id).map(|name| &**name);
        let name = full_name.or_else(|| thread.name()).or_else(|| noted()?.name.as_deref());
        Identity { tid: Some(thread.tid), pid, name, cgroup: self.cgroup_path(thread.cgroup) }
    }

    /// A thread's policy and affinity, if the recorder noted them.
    pub fn sched_params(&self, id: ThreadId) -> Option<&SchedParams> {
        let tid = self[id].tid;
        (self.namespace.is_none() && self.owner(tid) == Some(id)).then_some(())?;
        self.context.task(tid)?.sched.as_ref()
    }

    /// A thread's latest priority: by its events, or else by what the recorder noted.
    pub fn prio(&self, id: ThreadId) -> Option<Prio> {
        self[id].prio.or_else(|| {
            let params = self.sched_params(id)?;
            Prio::new(match params.policy {
                Policy::Deadline => -1,
                Policy::Fifo | Policy::RoundRobin => 99 - i32::from(params.rt_priority),
                _ => 120 + i32::from(params.nice),
            })
        })
    }

    /// A number that changes whenever [`Machine::identity`] may give something else for `id`.
    #[inline(always)]
    pub fn revision(&self, id: ThreadId) -> u64 {
        let thread = &self[id];
        let leans_on_context =
            thread.name.is_none() || !matches!(thread.process, Process::Known(_));
        u64::from(thread.revision)
            + if leans_on_context && id != ThreadId::IDLE {
                self.context.revision() << 32
            } else {
                0
            }
    }

    /// A thread's process, as the recorder numbers it.
    pub fn recorders_pid(&self, id: ThreadId) -> Option<u32> {
        match self[id].process {
            Process::Local(pid) => Some(pid),
            _ => self.identity(id).pid,
        }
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
