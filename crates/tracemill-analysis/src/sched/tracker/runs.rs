//! Who holds each CPU: switches, interrupts, and what to do when a switch is missing.

use tracemill_model::Event;

use super::thread::Wake;
use super::{Cpu, Observer, Run, State, Switch, ThreadId, Tracker};
use crate::sched::dialect::Named;

/// Interrupts nest three deep at most. More means that their exits are missing.
const DEEPEST_INTERRUPT: usize = 8;

impl Tracker {
    #[inline(always)]
    pub fn switch(
        &mut self,
        cpu: u32,
        (prev, state): (Named<'_>, State),
        next: Named<'_>,
        event: &Event<'_>,
        observer: &mut impl Observer,
    ) {
        let now_ns = self.machine.now_ns;
        self.seen.switches += 1;
        let holder = self.cpu(cpu).holder.filter(|&holder| self.machine[holder].tid == prev.tid);
        let left = holder.unwrap_or_else(|| self.adopt(cpu, prev, observer));
        self.machine.rename(left, prev);
        // Old kernels move an exiting thread to the root cgroup.
        if state != State::Dead || !self.machine[left].is_identified {
            self.machine.identify(left, event);
        }
        self.end_run(cpu, now_ns, observer);
        let entered = self.machine.find(next);
        let is_curious = !self.machine[entered].is_identified;
        let taken = self.change(cpu, observer);
        (taken.holder, taken.is_curious) = (Some(entered), is_curious);
        taken.since_ns = taken.since_ns.max(now_ns);
        taken.interrupts.clear();

        self.leave(left, state, observer);
        self.enter(entered, cpu, observer);
        observer.switched(&self.machine, Switch { cpu, prev: Some(left), next: Some(entered) });
    }

    /// Whether [`Tracker::running`] has anything to learn from an event on `cpu`.
    #[inline(always)]
    pub fn is_curious(&self, cpu: u32) -> bool {
        self.machine.cpus[cpu as usize].is_curious
    }

    /// `event` happened on `cpu` while `tid` was running.
    pub fn running(&mut self, cpu: u32, tid: u32, event: &Event<'_>, observer: &mut impl Observer) {
        let holder = self.cpu(cpu).holder;
        let holder = holder.unwrap_or_else(|| self.adopt(cpu, Named { tid, name: None }, observer));
        // Just after a switch, the outgoing thread may still cause an event.
        if self.machine[holder].tid == tid {
            self.machine.identify(holder, event);
            self.cpu(cpu).is_curious = false;
        }
    }

    #[inline(always)]
    pub fn enter_interrupt(&mut self, cpu: u32, source: u32, observer: &mut impl Observer) {
        self.seen.interrupts += 1;
        if self.cpu(cpu).interrupts.len() == DEEPEST_INTERRUPT {
            self.cpu(cpu).interrupts.clear();
        }
        self.change(cpu, observer).interrupts.push(source);
    }

    #[inline(always)]
    pub fn exit_interrupt(&mut self, cpu: u32, observer: &mut impl Observer) {
        self.change(cpu, observer).interrupts.pop();
    }

    /// Tells of the run on `cpu`, which is known to have lasted until `end_ns`.
    #[inline(always)]
    pub(super) fn end_run(&mut self, cpu: u32, end_ns: u64, observer: &mut impl Observer) {
        let Cpu { holder, since_ns, .. } = *self.cpu(cpu);
        if let Some(thread) = holder.filter(|_| since_ns <= end_ns) {
            observer.ran(&self.machine, Run { thread, cpu, start_ns: since_ns, end_ns });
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

    /// Makes `named` the holder of `cpu`, though its switch-in was not seen.
    #[cold]
    fn adopt(&mut self, cpu: u32, named: Named<'_>, observer: &mut impl Observer) -> ThreadId {
        let now_ns = self.machine.now_ns;
        self.count_escape(cpu, observer);
        if self.cpu(cpu).holder.is_some() {
            self.seen.missed_switches += u64::from(self.cpu(cpu).since_ns <= now_ns);
            self.doubt(cpu, observer);
        }
        let id = self.machine.find(named);
        if id != ThreadId::IDLE {
            self.release(id, cpu, observer);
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
        self.change(cpu, observer).holder = Some(id);
        id
    }

    /// A thread that turns up on `cpu` has left any other that it held. Says whether it held one.
    #[inline(always)]
    pub(super) fn release(&mut self, id: ThreadId, cpu: u32, observer: &mut impl Observer) -> bool {
        let (state, other) = (self.machine[id].state, self.machine[id].cpu);
        let has_escaped = state == State::Running && other != cpu && self.cpu(other).holder == Some(id);
        if has_escaped {
            self.doubt(other, observer);
            self.cpu(other).escaped = Some(id);
        }
        has_escaped
    }

    /// `cpu` is still recording, so if a thread left it unseen, a switch is missing.
    pub(super) fn count_escape(&mut self, cpu: u32, observer: &mut impl Observer) {
        if let Some(id) = self.cpu(cpu).escaped.take() {
            self.seen.missed_switches += u64::from(self.all_blind_ns < self.cpu(cpu).doubt_ns);
            observer.discarded(&self.machine, id, false);
        }
    }

    /// The holder of `cpu` has left it at some unknown time, and others may have run there since.
    #[cold]
    pub(super) fn doubt(&mut self, cpu: u32, observer: &mut impl Observer) {
        let now_ns = self.machine.now_ns;
        self.cpu(cpu).interrupts.clear();
        self.forget_holder(cpu, now_ns, observer);
        self.cpu(cpu).doubt_ns = now_ns;
    }

    /// Makes it unknown who holds `cpu`, and says that switches may be missing up to `until_ns`.
    pub(super) fn forget_holder(&mut self, cpu: u32, until_ns: u64, observer: &mut impl Observer) {
        let forgotten = self.change(cpu, observer);
        (forgotten.since_ns, forgotten.is_curious) = (forgotten.since_ns.max(until_ns), true);
        forgotten.interrupts.clear();
        if let Some(holder) = forgotten.holder.take().filter(|&holder| holder != ThreadId::IDLE) {
            let now_ns = self.machine.now_ns;
            self.machine[holder].forget(now_ns);
        }
    }
}
