//! The first threads, and the birth and death of the others.

use std::io::{Seek, Write};

use super::scheduler::Scheduler;
use super::{Simulation, Thread, Wait, WaitKind};
use crate::State;

/// The present holder of a tid.
#[derive(Default)]
pub(super) struct Task {
    pub incarnation: u32,
    pub wait: Option<Wait>,
    /// A new process takes a name of its own when it first runs.
    pub must_exec: bool,
    /// Its process, or 0 if the tid has never been used.
    pid: u32,
    /// The first processes' leaders never exit, and only those processes have more than one thread.
    /// So no tid is reused while it is still someone's pid.
    immortal: bool,
    /// Its place in [`Truth::threads`](super::Truth::threads).
    truth_index: usize,
}

impl<W: Write + Seek> Scheduler<'_, W> {
    pub fn populate(&mut self) {
        let Simulation { threads, cgroups, cpus, .. } = *self.settings;
        let process_size = (threads / cgroups).clamp(1, 4);
        for index in 0..threads {
            let (tid, process) = (Simulation::FIRST_TID + index, index / process_size);
            let pid = tid - index % process_size;
            let group = process % cgroups;
            let (name, cgroup) =
                (format!("svc-{process}"), format!("/slice-{}/group-{group}", group / 16));
            self.recording.thread(tid, &name).pid(pid).cgroup(&cgroup);
            let (immortal, truth_index) = (tid == pid, index as usize);
            self.tasks.push(Task { pid, immortal, truth_index, ..Task::default() });
            self.cpu(index % cpus).sleepers.push(tid);
            if let Some(truth) = &mut self.truth {
                let (incarnation, forked_ns, exited_ns) = (0, None, None);
                truth.threads.push(Thread {
                    tid,
                    incarnation,
                    pid,
                    name,
                    cgroup,
                    forked_ns,
                    exited_ns,
                });
            }
        }
        // Few spare tids, so that even a short trace reuses them.
        for spare in 0..2 + threads / 16 {
            self.free_tids.push(Simulation::FIRST_TID + threads + spare);
            self.tasks.push(Task::default());
        }
    }

    /// The thread on `cpu` makes a thread or a process, if a tid is free.
    pub fn fork(&mut self, cpu: u32) {
        let Some(tid) = self.random.take(&mut self.free_tids) else { return };
        let parent = self.cpu(cpu).running;
        let Task { pid: parent_pid, truth_index: parent_index, .. } = *self.task(parent);
        let is_thread = self.task(parent_pid).immortal && self.random.one_in(2);
        let pid = if is_thread { parent_pid } else { tid };
        if is_thread {
            self.event(cpu).fork_thread(parent, tid);
        } else {
            self.event(cpu).fork(parent, tid);
        }

        let previous = self.task(tid);
        let incarnation = if previous.pid == 0 { 0 } else { previous.incarnation + 1 };
        let mut task = Task { incarnation, pid, must_exec: !is_thread, ..Task::default() };
        if let Some(truth) = &mut self.truth {
            task.truth_index = truth.threads.len();
            let inherited = truth.threads[parent_index].clone();
            truth.threads.push(Thread {
                tid,
                incarnation,
                pid,
                forked_ns: Some(self.now_ns),
                ..inherited
            });
        }
        *self.task(tid) = task;

        let target = if self.random.one_in(2) { cpu } else { self.any_cpu() };
        self.event(cpu).wakeup_new_on(tid, target);
        self.begin_wait(tid, cpu, target, WaitKind::Wakeup);
        self.cpu(target).queue.push_back(tid);
    }

    pub fn exec(&mut self, cpu: u32) {
        let tid = self.cpu(cpu).running;
        let name = format!("job-{}", self.random.below(16));
        self.event(cpu).exec(tid, &format!("/usr/bin/{name}"));
        self.task(tid).must_exec = false;
        if let Some(thread) = self.true_thread(tid) {
            thread.name = name;
        }
    }

    /// The thread on `cpu` exits, if it may.
    pub fn exit(&mut self, cpu: u32) {
        let tid = self.cpu(cpu).running;
        if self.task(tid).immortal {
            return;
        }
        self.event(cpu).exit(tid);
        let now_ns = self.now_ns;
        if let Some(thread) = self.true_thread(tid) {
            thread.exited_ns = Some(now_ns);
        }
        let state = if self.task(tid).pid == tid { State::Zombie } else { State::Dead };
        self.switch(cpu, state);
        self.free_tids.push(tid);
    }

    fn true_thread(&mut self, tid: u32) -> Option<&mut Thread> {
        let index = self.task(tid).truth_index;
        Some(&mut self.truth.as_mut()?.threads[index])
    }
}
