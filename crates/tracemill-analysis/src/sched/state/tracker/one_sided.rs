//! Recordings of some threads only, in which a switch tells of one of its two threads.

use super::{Observer, Run, Switch, ThreadId, Tracker};
use crate::sched::decode::event::{PrevState, Prio, State};
use crate::sched::decode::tables::{StackId, TaskId};

impl Tracker {
    pub(super) fn switch_in(&mut self, cpu: u32, task_id: TaskId, observer: &mut impl Observer) {
        self.seen.switch_ins += 1;
        let id = self.machine.find(task_id);
        self.enter(id, cpu, observer);
        observer.switched(&self.machine, Switch { cpu, prev: None, next: Some(id), letter: 0 });
    }

    pub(super) fn switch_out(
        &mut self,
        cpu: u32,
        (task_id, PrevState { state, letter }, stack): (TaskId, PrevState, Option<StackId>),
        prio: Option<Prio>,
        observer: &mut impl Observer,
    ) {
        let id = self.machine.find(task_id);
        let thread = &mut self.machine[id];
        (thread.cpu, thread.prio, thread.stack) = (cpu, prio, stack);
        if let Some(start_ns) =
            self.machine.start_ns.filter(|_| self.is_watched && self.machine[id].is_stranger())
        {
            let (start_ns, end_ns) = (start_ns.max(self.machine.blind_ns()), self.machine.now_ns);
            let run = Run {
                thread: id,
                cpu,
                start_ns: start_ns.min(end_ns),
                end_ns,
                is_from_switch: false,
            };
            observer.ran(&self.machine, run);
        }
        self.end_lone_run(id, observer);
        self.leave(id, state, observer);
        observer.switched(&self.machine, Switch { cpu, prev: Some(id), next: None, letter });
    }

    /// A thread stops being recorded when it exits, so no switch follows.
    pub fn exit(&mut self, time_ns: u64, tid: u32, observer: &mut impl Observer) {
        if let Some(id) = self.machine.owner(tid).filter(|_| self.seen.switch_ins > 0) {
            self.machine.now_ns = self.machine.now_ns.max(time_ns);
            self.end_lone_run(id, observer);
            let (cpu, PrevState { state, letter }) = (self.machine[id].cpu, State::Dead.into());
            let was_running = self.machine[id].state == State::Running;
            self.leave(id, state, observer);
            if was_running {
                observer
                    .switched(&self.machine, Switch { cpu, prev: Some(id), next: None, letter });
            }
        }
    }

    /// The recorder says that it is still there.
    pub fn watch(&mut self, time_ns: u64) {
        self.machine.now_ns = self.machine.now_ns.max(time_ns);
        self.machine.start_ns = self.machine.start_ns.or(Some(time_ns));
        self.is_watched = true;
    }

    /// The first thread of the process `pid` is named. If it has ended, another has run a new
    /// program and taken its tid.
    pub fn name_leader(&mut self, pid: u32, observer: &mut impl Observer) {
        let machine = &self.machine;
        let is_heir = |&id: &ThreadId| {
            machine[id].state == State::Running && machine.identity(id).pid == Some(pid)
        };
        if self.seen.switch_ins > 0
            && machine.owner(pid).is_some_and(|id| machine[id].state == State::Dead)
            && let Some(heir) = machine.thread_ids().find(is_heir)
        {
            self.exec(machine[heir].tid, pid, observer);
        }
    }

    pub(super) fn end_lone_run(&mut self, id: ThreadId, observer: &mut impl Observer) {
        let thread = &self.machine[id];
        if thread.state == State::Running && thread.since_ns >= self.machine.blind_ns() {
            let (start_ns, end_ns) = (thread.since_ns, self.machine.now_ns);
            self.seen.ran_until_ns = end_ns;
            observer.ran(
                &self.machine,
                Run { thread: id, cpu: thread.cpu, start_ns, end_ns, is_from_switch: true },
            );
        }
    }
}
