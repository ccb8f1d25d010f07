//! Who holds each CPU: switches, interrupts, and what to do when a switch is missing.

use super::thread::Wake;
use super::{Cpu, Observer, Run, Switch, ThreadId, Tracker};
use crate::sched::decode::event::{PrevState, Prio, State};
use crate::sched::decode::tables::{StackId, TaskId};

/// Interrupts nest three deep at most. More means that their exits are missing.
const DEEPEST_INTERRUPT: usize = 8;

impl Tracker {
    #[inline(always)]
    pub(super) fn switch(
        &mut self,
        cpu: u32,
        (prev, prev_state, stack): (Option<TaskId>, PrevState, Option<StackId>),
        next: TaskId,
        [prev_prio, next_prio]: [Option<Prio>; 2],
        observer: &mut impl Observer,
    ) {
        let (now_ns, current) = (self.machine.now_ns, self.cpu(cpu).current);
        self.seen.switches += 1;
        let (left, PrevState { state, letter }) = match (prev, current) {
            (Some(prev), _) => (self.machine.find(prev), prev_state),
            (None, Some(current)) => (current, State::Dead.into()),
            (None, None) => return self.doubt(cpu, observer),
        };
        (self.machine[left].prio, self.machine[left].stack) = (prev_prio, stack);
        if current != Some(left) {
            self.adopt(cpu, left, observer);
        }
        self.end_run(cpu, now_ns, observer);
        let entered = self.machine.find(next);
        self.machine[entered].prio = next_prio;
        let taken = self.change(cpu, observer);
        (taken.current, taken.since_ns) = (Some(entered), taken.since_ns.max(now_ns));
        taken.switched_ns = Some(now_ns);
        taken.interrupts.clear();

        self.leave(left, state, observer);
        self.enter(entered, cpu, observer);
        observer.changed(&self.machine, cpu);
        observer
            .switched(&self.machine, Switch { cpu, prev: Some(left), next: Some(entered), letter });
    }

    /// An event on `cpu` says who is running. That is news only until a switch says so too.
    #[inline(never)]
    pub(super) fn running(&mut self, cpu: u32, task_id: TaskId, observer: &mut impl Observer) {
        match self.machine.cpus[cpu as usize].current {
            None => {
                let id = self.machine.find(task_id);
                self.adopt(cpu, id, observer);
            }
            // Just after a switch, the outgoing thread may still cause an event.
            Some(id)
                if !self.machine[id].is_identified
                    && self.machine[id].tid == self.machine.tid(task_id) =>
            {
                self.machine.learn(id, task_id);
            }
            Some(_) => {}
        }
    }

    #[inline(always)]
    pub(super) fn enter_interrupt(&mut self, cpu: u32, source: u32, observer: &mut impl Observer) {
        self.seen.interrupts += 1;
        if self.cpu(cpu).interrupts.len() == DEEPEST_INTERRUPT {
            self.cpu(cpu).interrupts.clear();
        }
        self.change(cpu, observer).interrupts.push(source);
        observer.changed(&self.machine, cpu);
    }

    #[inline(always)]
    pub(super) fn exit_interrupt(&mut self, cpu: u32, observer: &mut impl Observer) {
        self.change(cpu, observer).interrupts.pop();
        observer.changed(&self.machine, cpu);
    }

    /// Tells of the run on `cpu`, which is known to have lasted until `end_ns`.
    #[inline(always)]
    pub(super) fn end_run(&mut self, cpu: u32, end_ns: u64, observer: &mut impl Observer) {
        let Cpu { current, since_ns, switched_ns, .. } = *self.cpu(cpu);
        if let Some(thread) = current.filter(|_| since_ns <= end_ns) {
            if since_ns < end_ns {
                self.seen.ran_until_ns = end_ns;
            }
            observer.ran(
                &self.machine,
                Run {
                    thread,
                    cpu,
                    start_ns: since_ns,
                    end_ns,
                    is_from_switch: switched_ns == Some(since_ns),
                },
            );
        }
    }

    /// `cpu`, ready for its holder or its interrupts to be changed.
    #[inline(always)]
    pub(super) fn change(&mut self, cpu: u32, observer: &mut impl Observer) -> &mut Cpu {
        observer.changing(&self.machine, cpu);
        let changed = &mut self.machine.cpus[cpu as usize];
        changed.changed_ns = self.machine.now_ns;
        changed
    }

    /// Makes `id` the holder of `cpu`, though its switch-in was not seen.
    #[cold]
    fn adopt(&mut self, cpu: u32, id: ThreadId, observer: &mut impl Observer) {
        let now_ns = self.machine.now_ns;
        self.count_escape(cpu, observer);
        if self.cpu(cpu).current.is_some() {
            let since_ns = self.cpu(cpu).since_ns;
            self.seen.missed_switches += u64::from(since_ns <= now_ns);
            self.gaps.add(since_ns, now_ns);
            self.doubt(cpu, observer);
        }
        if id != ThreadId::IDLE {
            self.release(id, cpu, observer);
            let thread = &self.machine[id];
            if thread.state != State::Unknown {
                let absent_ns = thread.wait().map_or(thread.since_ns, |(_, start_ns)| start_ns);
                self.note_late_start(cpu, absent_ns);
            }
            let thread = &self.machine[id];
            let was_unknown = thread.state == State::Unknown;
            // A wakeup of a thread not seen before may have found it running, as now turns out.
            // And a CPU that has only now begun recording has missed nothing.
            if thread.is_waiting() && !was_unknown && now_ns > self.all_recording_ns {
                observer.discarded(&self.machine, id, false);
            }
            let thread = &mut self.machine[id];
            let is_waking = was_unknown && matches!(thread.wake, Wake::Begun(_));
            let earliest_ns = if was_unknown { thread.since_ns } else { now_ns };
            thread.wake = if is_waking { Wake::Early } else { Wake::None };
            (thread.state, thread.cpu) = (State::Running, cpu);
            self.cpu(cpu).since_ns = self.cpu(cpu).since_ns.max(earliest_ns);
        }
        self.change(cpu, observer).current = Some(id);
        observer.changed(&self.machine, cpu);
    }

    /// A thread that turns up on `cpu` has left any other that it held. Says whether it held one.
    #[inline(always)]
    pub(super) fn release(&mut self, id: ThreadId, cpu: u32, observer: &mut impl Observer) -> bool {
        let (state, other) = (self.machine[id].state, self.machine[id].cpu);
        let has_escaped = state == State::Running
            && other != cpu
            && self.cpu(other).current == Some(id)
            && !self.machine.tables.limits.is_some_and(|limits| limits.has_overlaps);
        if has_escaped {
            let since_ns = self.cpu(other).since_ns;
            self.doubt(other, observer);
            self.cpu(other).escaped = Some((id, since_ns));
        }
        has_escaped
    }

    /// `cpu` is still recording, so if a thread left it unseen, a switch is missing.
    pub(super) fn count_escape(&mut self, cpu: u32, observer: &mut impl Observer) {
        if let Some((id, since_ns)) = self.cpu(cpu).escaped.take() {
            if self.all_blind_ns < self.cpu(cpu).doubt_ns {
                self.seen.missed_switches += 1;
                self.gaps.add(since_ns, self.machine.now_ns);
                self.cpu(cpu).doubt_ns = self.machine.now_ns;
            }
            observer.discarded(&self.machine, id, false);
        }
    }

    /// The holder of `cpu` has left it at some unknown time, and others may have run there since.
    #[cold]
    pub(super) fn doubt(&mut self, cpu: u32, observer: &mut impl Observer) {
        let now_ns = self.machine.now_ns;
        self.cpu(cpu).interrupts.clear();
        self.forget_current(cpu, now_ns, observer);
        self.cpu(cpu).doubt_ns = now_ns;
    }

    /// Makes it unknown who holds `cpu`, and says that switches may be missing up to `until_ns`.
    pub(super) fn forget_current(&mut self, cpu: u32, until_ns: u64, observer: &mut impl Observer) {
        let forgotten = self.change(cpu, observer);
        forgotten.since_ns = forgotten.since_ns.max(until_ns);
        forgotten.switched_ns = None;
        forgotten.has_forgotten |= forgotten.current.is_some();
        forgotten.interrupts.clear();
        if let Some(current) = forgotten.current.take().filter(|&current| current != ThreadId::IDLE)
        {
            let now_ns = self.machine.now_ns;
            self.machine[current].forget(now_ns);
        }
        observer.changed(&self.machine, cpu);
    }
}
