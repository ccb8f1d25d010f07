//! Threads that begin, and tids that pass from one thread to another.

use super::thread::Wake;
use super::{Observer, ThreadId, Tracker};
use crate::sched::decode::event::State;
use crate::sched::decode::tables::TaskId;

impl Tracker {
    /// A new thread waits from now on, unless its first wakeup is recorded too.
    pub(super) fn fork(
        &mut self,
        cpu: u32,
        parent: u32,
        child: TaskId,
        observer: &mut impl Observer,
    ) {
        if self.machine.tid(child) == 0 {
            return;
        }
        let (parent, id) = (self.machine.owner(parent), self.new_thread(child, true, observer));
        let (now_ns, cgroup) =
            (self.machine.now_ns, parent.map_or(0, |parent| self.machine[parent].cgroup));
        let thread = &mut self.machine[id];
        (thread.wake, thread.waker, thread.cpu, thread.cgroup) =
            (Wake::Begun(now_ns), parent, cpu, cgroup);
        observer.queued(&self.machine, id);
        // The kernel chooses its CPU only after the fork, and since 4.8 records no migration then.
        observer.misplaced(id);
    }

    /// A thread that runs a new program takes the tid of its process's first thread.
    pub(super) fn exec(&mut self, old_tid: u32, tid: u32, observer: &mut impl Observer) {
        if let Some(id) =
            self.machine.owner(old_tid).filter(|_| old_tid != tid && old_tid != 0 && tid != 0)
        {
            self.bury(tid, observer);
            self.machine.renumber(id, tid);
        }
    }

    /// The thread that a fork or a first wakeup is about: a new one, unless the fork came before.
    pub(super) fn new_thread(
        &mut self,
        task_id: TaskId,
        is_fork: bool,
        observer: &mut impl Observer,
    ) -> ThreadId {
        let id = match self.machine.owner(self.machine.tid(task_id)) {
            Some(id) if !is_fork && self.machine[id].state == State::New => return id,
            // Only a migration has named it, as one does when the fork is not recorded.
            Some(id) if self.machine[id].is_stranger() && self.machine[id].wake == Wake::None => id,
            _ => {
                self.bury(self.machine.tid(task_id), observer);
                self.machine.add(self.machine.tid(task_id))
            }
        };
        let now_ns = self.machine.now_ns;
        self.machine.learn(id, task_id);
        let thread = &mut self.machine[id];
        (thread.state, thread.since_ns, thread.born_ns) = (State::New, now_ns, Some(now_ns));
        id
    }

    /// `tid` passes to another thread, so its owner has ended, whether that was seen or not.
    fn bury(&mut self, tid: u32, observer: &mut impl Observer) {
        let Some(id) = self.machine.owner(tid).filter(|&id| self.machine[id].state != State::Dead)
        else {
            return;
        };
        let (cpu, now_ns) = (self.machine[id].cpu, self.machine.now_ns);
        if self.machine[id].is_waiting() {
            observer.discarded(&self.machine, id, false);
        } else if self.cpu(cpu).current == Some(id) {
            self.doubt(cpu, observer);
        }
        self.machine[id].forget(now_ns);
        (self.machine[id].state, self.machine[id].task_id) = (State::Dead, [None; 2]);
    }
}
