//! Describes a thread that existed before the recording began.

use super::machine::Machine;

/// The rest of a thread's description. See [`Recording::thread`](crate::Recording::thread).
pub struct ThreadSetup<'a> {
    pub(super) machine: &'a mut Machine,
    pub(super) to_announce: &'a mut Vec<u32>,
    pub(super) tid: u32,
}

impl ThreadSetup<'_> {
    /// Its process. By default that is its own tid.
    pub fn pid(self, pid: u32) -> Self {
        self.machine.task(self.tid, 0).pid = pid;
        self
    }

    /// Its cgroup's absolute path. By default that is `/`.
    pub fn cgroup(self, path: &str) -> Self {
        self.machine.task(self.tid, 0).cgroup_id = self.machine.cgroup_id(path);
        self
    }

    /// Its kernel priority. By default that is 120.
    pub fn prio(self, prio: u32) -> Self {
        self.machine.task(self.tid, 0).prio = prio;
        self
    }

    /// Says that it is already running on `cpu`. No record tells of that.
    pub fn running_on(self, cpu: u32) -> Self {
        self.machine.cpus[cpu as usize].running = self.tid;
        self
    }

    /// Writes no FORK and COMM for it, so that only tracepoint fields give its name.
    pub fn unannounced(self) -> Self {
        self.to_announce.retain(|&tid| tid != self.tid);
        self
    }
}
