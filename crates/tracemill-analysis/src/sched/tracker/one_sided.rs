//! Recordings of some threads only, in which a switch tells of one of its two threads.

use super::{Leaving, Observer, Run, State, Switch, ThreadId, Tracker};
use crate::sched::dictionary::Sighted;

impl Tracker {
    pub(super) fn switch_in(&mut self, cpu: u32, sighted: Sighted, observer: &mut impl Observer) {
        self.seen.switch_ins += 1;
        let id = self.machine.find(sighted);
        self.enter(id, cpu, observer);
        observer.switched(&self.machine, Switch { cpu, prev: None, next: Some(id), letter: 0 });
    }

    pub(super) fn switch_out(
        &mut self,
        cpu: u32,
        sighted: Sighted,
        Leaving { state, letter }: Leaving,
        observer: &mut impl Observer,
    ) {
        let id = self.machine.find(sighted);
        self.end_lone_run(id, observer);
        self.machine[id].cpu = cpu;
        self.leave(id, state, observer);
        observer.switched(&self.machine, Switch { cpu, prev: Some(id), next: None, letter });
    }

    /// A thread stops being recorded when it exits, so no switch follows.
    pub fn exit(&mut self, time_ns: u64, tid: u32, observer: &mut impl Observer) {
        if let Some(id) = self.machine.owner(tid).filter(|_| self.seen.switch_ins > 0) {
            self.machine.now_ns = self.machine.now_ns.max(time_ns);
            self.end_lone_run(id, observer);
            self.leave(id, State::Dead, observer);
        }
    }

    pub(super) fn end_lone_run(&mut self, id: ThreadId, observer: &mut impl Observer) {
        let thread = &self.machine[id];
        if thread.state == State::Running && thread.since_ns >= self.blind_ns {
            let (start_ns, end_ns) = (thread.since_ns, self.machine.now_ns);
            observer.ran(
                &self.machine,
                Run { thread: id, cpu: thread.cpu, start_ns, end_ns, is_from_switch: true },
            );
        }
    }
}
