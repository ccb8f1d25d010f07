//! The scheduler's state machine.
//!
//! ```text
//!              wakeup                switch in
//!   sleeping ─────────▶ waiting ◀───────────────▶ running ──▶ sleeping, dead
//!   new                          switch out, runnable
//! ```
//!
//! Any other step means that events are missing. So does a recorded loss, on whichever CPU, since
//! a waiting thread may have run there and come back. What is then unknown is dropped and counted.

mod machine;
mod observer;
mod thread;

use tracemill_model::{Event, Loss};

pub use self::machine::{Cpu, Machine};
pub use self::observer::{Observer, Run, Switch, Wait};
use self::thread::Wake;
pub use self::thread::{State, ThreadId, WaitKind};
use super::dialect::{Named, Stage};

/// A bound on CPU numbers, so that a damaged one cannot size a table. Linux allows 8,192.
pub(super) const MOST_CPUS: u32 = 1 << 16;

/// How often the tracker saw each thing that bears on what a trace can show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seen {
    /// Switches with both threads recorded.
    pub switches: u64,
    /// Those whose outgoing thread was not the one last seen on that CPU, with no loss recorded.
    pub missed_switches: u64,
    /// Switches with one thread recorded, by direction.
    pub switch_ins: u64,
    pub switch_outs: u64,
    pub preemptions: u64,
    pub wakeups: u64,
    /// Switch-ins of threads that were asleep and had no wakeup.
    pub missed_wakeups: u64,
    pub interrupts: u64,
    pub out_of_order: u64,
}

#[derive(Debug, Default)]
pub struct Tracker {
    pub machine: Machine,
    pub seen: Seen,
    /// The time of the first event.
    pub start_ns: Option<u64>,
    /// When the last CPU to do so began recording.
    all_recording_ns: u64,
    /// The end of the latest loss. Nothing off a CPU that began earlier is sure.
    blind_ns: u64,
    /// The end of the latest loss that may have been any CPU's.
    all_blind_ns: u64,
}

impl Tracker {
    /// Moves on to the time of an event on `cpu`. Call it before any other method for the event.
    #[inline(always)]
    pub fn advance(&mut self, time_ns: u64, cpu: u32) {
        if time_ns < self.machine.now_ns {
            // The event should have come earlier, so what is open now was judged without it.
            self.seen.out_of_order += 1;
            self.blind_ns = self.blind_ns.max(self.machine.now_ns.saturating_add(1));
        } else {
            self.machine.now_ns = time_ns;
        }
        if !self.machine.cpus.get(cpu as usize).is_some_and(|cpu| cpu.is_seen) {
            self.meet(cpu);
        }
    }

    #[cold]
    fn meet(&mut self, number: u32) {
        let start_ns =
            *self.start_ns.get_or_insert(self.machine.now_ns).max(&mut self.all_blind_ns);
        self.all_recording_ns = self.machine.now_ns;
        let cpu = self.cpu(number);
        (cpu.is_seen, cpu.is_curious, cpu.since_ns) = (true, true, cpu.since_ns.max(start_ns));
    }

    #[inline(always)]
    fn cpu(&mut self, number: u32) -> &mut Cpu {
        if number as usize >= self.machine.cpus.len() {
            self.machine.cpus.resize_with(number as usize + 1, Cpu::default);
        }
        &mut self.machine.cpus[number as usize]
    }

    /// Whether [`Tracker::running`] has anything to learn from an event on `cpu`.
    #[inline(always)]
    pub fn is_curious(&self, cpu: u32) -> bool {
        self.machine.cpus[cpu as usize].is_curious
    }

    /// `event` happened on `cpu` while `tid` was running.
    pub fn running(&mut self, cpu: u32, tid: u32, event: &Event<'_>, observer: &mut impl Observer) {
        let holder = self
            .cpu(cpu)
            .holder
            .unwrap_or_else(|| self.adopt(cpu, Named { tid, name: None }, observer));
        // Just after a switch, the outgoing thread may still cause an event.
        if self.machine[holder].tid == tid {
            self.machine.identify(holder, event);
            self.cpu(cpu).is_curious = false;
        }
    }

    #[inline(always)]
    pub fn switch(
        &mut self,
        cpu: u32,
        (prev, state): (Named<'_>, State),
        next: Named<'_>,
        event: &Event<'_>,
        observer: &mut impl Observer,
    ) {
        self.seen.switches += 1;
        let holder = self.cpu(cpu).holder.filter(|&holder| self.machine[holder].tid == prev.tid);
        let left = holder.unwrap_or_else(|| self.adopt(cpu, prev, observer));
        self.machine.rename(left, prev);
        // Old kernels move an exiting thread to the root cgroup.
        if state != State::Dead || !self.machine[left].is_identified {
            self.machine.identify(left, event);
        }
        self.vacate(cpu, self.machine.now_ns, observer);
        self.leave(left, state, observer);

        let entered = self.machine.find(next);
        self.enter(entered, cpu, observer);
        let (now_ns, is_curious) = (self.machine.now_ns, !self.machine[entered].is_identified);
        let taken = self.cpu(cpu);
        (taken.holder, taken.since_ns, taken.is_curious) =
            (Some(entered), taken.since_ns.max(now_ns), is_curious);
        observer.switched(&self.machine, Switch { cpu, prev: Some(left), next: Some(entered) });
    }

    /// Ends the run on `cpu`, as far as it is known up to `end_ns`.
    #[inline(always)]
    fn vacate(&mut self, cpu: u32, end_ns: u64, observer: &mut impl Observer) {
        let Cpu { holder, since_ns, .. } = *self.cpu(cpu);
        if let Some(thread) = holder.filter(|_| since_ns <= end_ns) {
            observer.ran(&self.machine, Run { thread, cpu, start_ns: since_ns, end_ns });
        }
        let vacated = self.change(cpu, observer);
        (vacated.holder, vacated.is_curious) = (None, true);
        vacated.interrupts.clear();
    }

    #[inline(always)]
    fn change(&mut self, cpu: u32, observer: &mut impl Observer) -> &mut Cpu {
        observer.changing(&self.machine, cpu);
        let now_ns = self.machine.now_ns;
        let cpu = self.cpu(cpu);
        cpu.changed_ns = now_ns;
        cpu
    }

    /// Makes `named` the holder of `cpu`, though its switch-in was not seen.
    #[cold]
    fn adopt(&mut self, cpu: u32, named: Named<'_>, observer: &mut impl Observer) -> ThreadId {
        let now_ns = self.machine.now_ns;
        if self.cpu(cpu).holder.is_some() {
            self.miss_switch(cpu, observer);
        }
        let id = self.machine.find(named);
        if id != ThreadId::IDLE {
            self.release_elsewhere(id, observer);
            let was = self.machine[id].clone();
            // A wakeup of a thread not seen before may have found it running, as it now turns
            // out. And a CPU that has only now begun recording has missed nothing.
            if was.is_waiting() && was.state != State::Unknown && now_ns > self.all_recording_ns {
                observer.discarded(&self.machine, id, false);
            }
            let thread = &mut self.machine[id];
            thread.wake = if matches!(was.wake, Wake::Begun(_)) && was.state == State::Unknown {
                Wake::Early
            } else {
                Wake::None
            };
            (thread.state, thread.cpu) = (State::Running, cpu);
            let earliest_ns = if was.state == State::Unknown { was.since_ns } else { now_ns };
            self.cpu(cpu).since_ns = self.cpu(cpu).since_ns.max(earliest_ns);
        }
        self.change(cpu, observer).holder = Some(id);
        id
    }

    /// The holder of `cpu` has left it at some unknown time.
    #[cold]
    fn miss_switch(&mut self, cpu: u32, observer: &mut impl Observer) {
        let now_ns = self.machine.now_ns;
        self.seen.missed_switches +=
            u64::from(self.cpu(cpu).since_ns <= now_ns && self.all_blind_ns < now_ns);
        self.cpu(cpu).interrupts.clear();
        self.forget_holder(cpu, None, observer);
        let cpu = self.cpu(cpu);
        (cpu.since_ns, cpu.doubt_ns) = (cpu.since_ns.max(now_ns), now_ns);
    }

    /// Makes the holder of `cpu` unknown. It ran until `known_until_ns`, if that is known.
    fn forget_holder(
        &mut self,
        cpu: u32,
        known_until_ns: Option<u64>,
        observer: &mut impl Observer,
    ) {
        let holder = self.cpu(cpu).holder;
        if known_until_ns.is_none() {
            self.change(cpu, observer).holder = None;
        }
        self.vacate(cpu, known_until_ns.unwrap_or(0), observer);
        if let Some(holder) = holder.filter(|&holder| holder != ThreadId::IDLE) {
            let now_ns = self.machine.now_ns.max(known_until_ns.unwrap_or(0));
            let thread = &mut self.machine[holder];
            (thread.state, thread.since_ns, thread.wake) = (State::Unknown, now_ns, Wake::None);
        }
    }

    /// A thread that turns up on one CPU is no longer running on another.
    #[inline(always)]
    fn release_elsewhere(&mut self, id: ThreadId, observer: &mut impl Observer) {
        let thread = &self.machine[id];
        if thread.state == State::Running
            && self.machine.cpus[thread.cpu as usize].holder == Some(id)
        {
            self.miss_switch(thread.cpu, observer);
        }
    }

    #[inline(always)]
    fn leave(&mut self, id: ThreadId, state: State, observer: &mut impl Observer) {
        if id == ThreadId::IDLE {
            return;
        }
        let now_ns = self.machine.now_ns;
        let thread = &mut self.machine[id];
        (thread.state, thread.since_ns, thread.is_in_doubt) = (state, now_ns, false);
        if let Some((kind, _)) = thread.wait() {
            self.seen.preemptions += u64::from(kind == WaitKind::Preemption);
            observer.queued(&self.machine, id);
        }
        if state == State::Dead {
            self.machine.retire(id);
        }
    }

    #[inline(always)]
    fn enter(&mut self, id: ThreadId, cpu: u32, observer: &mut impl Observer) {
        if id == ThreadId::IDLE {
            return;
        }
        self.release_elsewhere(id, observer);
        self.place(id, cpu, observer);
        if self.machine[id].wait().is_some() {
            self.end_wait(id, true, observer);
        } else {
            self.enter_unannounced(id, observer);
        }
        let now_ns = self.machine.now_ns;
        let thread = &mut self.machine[id];
        (thread.state, thread.since_ns, thread.wake) = (State::Running, now_ns, Wake::None);
    }

    #[inline(always)]
    fn end_wait(&mut self, id: ThreadId, has_ended: bool, observer: &mut impl Observer) {
        let thread = &self.machine[id];
        let Some((kind, start_ns)) = thread.wait() else { return };
        if kind == WaitKind::Wakeup {
            self.end_sleep(id, start_ns, observer);
        }
        if start_ns < self.blind_ns || self.is_in_doubt(id, start_ns) {
            observer.discarded(&self.machine, id, false);
        } else {
            observer
                .waited(&self.machine, Wait { thread: id, kind: Some(kind), start_ns, has_ended });
        }
    }

    #[inline(always)]
    fn is_in_doubt(&self, id: ThreadId, start_ns: u64) -> bool {
        let thread = &self.machine[id];
        thread.is_in_doubt
            || self.machine.cpus.get(thread.cpu as usize).is_some_and(|cpu| start_ns < cpu.doubt_ns)
    }

    #[inline(always)]
    fn end_sleep(&self, id: ThreadId, end_ns: u64, observer: &mut impl Observer) {
        let thread = &self.machine[id];
        if matches!(thread.state, State::Sleeping | State::Uninterruptible)
            && thread.since_ns >= self.blind_ns
        {
            observer.slept(&self.machine, id, thread.state, thread.since_ns, end_ns);
        }
    }

    /// A thread gets a CPU, though it was not known to want one.
    #[inline(never)]
    fn enter_unannounced(&mut self, id: ThreadId, observer: &mut impl Observer) {
        let thread = &self.machine[id];
        let is_first_sight = thread.state == State::Unknown && thread.since_ns == 0;
        if is_first_sight && self.blind_ns == 0 && !self.is_in_doubt(id, 0) {
            let wait =
                Wait { thread: id, kind: None, start_ns: self.all_recording_ns, has_ended: true };
            return observer.waited(&self.machine, wait);
        }
        let lacks_wakeup = thread.state != State::Unknown;
        self.seen.missed_wakeups += u64::from(lacks_wakeup);
        observer.discarded(&self.machine, id, lacks_wakeup);
    }

    /// Puts a thread that is not running on the queue of `cpu`.
    #[inline(always)]
    fn place(&mut self, id: ThreadId, cpu: u32, observer: &mut impl Observer) {
        let thread = &self.machine[id];
        let from = thread.cpu;
        if from == cpu || thread.state == State::Running {
            return;
        }
        let start_ns = thread.wait().map(|(_, start_ns)| start_ns);
        self.machine[id].is_in_doubt =
            start_ns.is_some_and(|start_ns| self.is_in_doubt(id, start_ns));
        self.machine[id].cpu = cpu;
        self.cpu(cpu);
        if start_ns.is_some() {
            observer.moved(&self.machine, id, from);
        }
    }

    /// A thread is woken by whoever runs on `waker_cpu`, to be queued on `cpu` if that is recorded.
    #[inline(always)]
    pub fn wake(
        &mut self,
        stage: Stage,
        named: Named<'_>,
        waker_cpu: u32,
        cpu: Option<u32>,
        observer: &mut impl Observer,
    ) {
        let id = match stage {
            _ if named.tid == 0 => return,
            Stage::QueuedNew => self.new_thread(named, false, observer),
            _ => self.machine.find(named),
        };
        self.seen.wakeups += u64::from(stage != Stage::QueuedNew);
        let now_ns = self.machine.now_ns;
        let here = &self.machine.cpus[waker_cpu as usize];
        let waker =
            here.holder.filter(|&holder| holder != ThreadId::IDLE && here.interrupts.is_empty());
        let thread = &mut self.machine[id];
        let is_waking = stage == Stage::Waking;
        match (thread.state, thread.wake) {
            (State::Running, _) => {
                (thread.wake, thread.waker) =
                    (if is_waking { Wake::Early } else { Wake::None }, waker);
                return;
            }
            // It was preempted on its way to sleep, and has been on its queue all along.
            (State::Preempted, Wake::None | Wake::Early) | (State::Preempted, Wake::Begun(_))
                if !is_waking || !matches!(thread.wake, Wake::Begun(_)) =>
            {
                thread.wake = if is_waking { Wake::Begun(now_ns) } else { Wake::Queued(now_ns) };
                return;
            }
            // The enqueue may be done on another CPU, so the waker is taken from the first stage.
            (State::Runnable, Wake::Early) if !is_waking => return thread.wake = Wake::None,
            (State::Runnable | State::Preempted, _) => self.restart(id, observer),
            (_, Wake::Begun(_) | Wake::Early) if !is_waking => {}
            (_, Wake::Begun(_) | Wake::Queued(_)) => self.restart(id, observer),
            (_, Wake::None | Wake::Early) => thread.waker = waker,
        }
        let thread = &mut self.machine[id];
        thread.wake = if is_waking { Wake::Begun(now_ns) } else { Wake::Queued(now_ns) };
        (thread.cpu, thread.is_in_doubt) = (cpu.unwrap_or(thread.cpu), false);
        let cpu = thread.cpu;
        self.cpu(cpu);
        observer.queued(&self.machine, id);
    }

    /// A waiting thread is woken again, so it has run and slept unseen.
    #[cold]
    fn restart(&mut self, id: ThreadId, observer: &mut impl Observer) {
        // A thread not seen before may have been running all along.
        if self.machine[id].state != State::Unknown || self.machine[id].since_ns != 0 {
            observer.discarded(&self.machine, id, false);
        }
        let now_ns = self.machine.now_ns;
        let thread = &mut self.machine[id];
        let since_ns = if thread.since_ns == 0 { 0 } else { now_ns };
        (thread.state, thread.since_ns, thread.waker) = (State::Unknown, since_ns, None);
    }

    #[inline(always)]
    pub fn migrate(&mut self, named: Named<'_>, cpu: u32, observer: &mut impl Observer) {
        if named.tid != 0 {
            let id = self.machine.find(named);
            self.place(id, cpu, observer);
        }
    }

    /// The thread that a fork or a first wakeup is about: a new one, unless the fork came before.
    fn new_thread(
        &mut self,
        named: Named<'_>,
        is_fork: bool,
        observer: &mut impl Observer,
    ) -> ThreadId {
        let id = match self.machine.owner(named.tid) {
            Some(id) if !is_fork && self.machine[id].state == State::New => return id,
            // Only a migration has named it, as one does when the fork is not recorded.
            Some(id)
                if self.machine[id].since_ns == 0
                    && self.machine[id].state == State::Unknown
                    && self.machine[id].wake == Wake::None =>
            {
                id
            }
            owner => {
                owner.into_iter().for_each(|owner| self.bury(owner, observer));
                self.machine.add(named.tid)
            }
        };
        self.machine.rename(id, named);
        (self.machine[id].state, self.machine[id].since_ns) = (State::New, self.machine.now_ns);
        id
    }

    /// A thread's tid has passed to another, so it has ended, whether that was seen or not.
    fn bury(&mut self, id: ThreadId, observer: &mut impl Observer) {
        self.release_elsewhere(id, observer);
        if self.machine[id].is_waiting() {
            observer.discarded(&self.machine, id, false);
        }
        (self.machine[id].state, self.machine[id].wake) = (State::Dead, Wake::None);
    }

    /// A new thread waits from now on, unless its first wakeup is recorded too.
    pub fn fork(&mut self, cpu: u32, parent: u32, child: Named<'_>, observer: &mut impl Observer) {
        if child.tid == 0 {
            return;
        }
        let (parent, id) = (self.machine.owner(parent), self.new_thread(child, true, observer));
        let (now_ns, cgroup) =
            (self.machine.now_ns, parent.map_or(0, |parent| self.machine[parent].cgroup));
        let thread = &mut self.machine[id];
        (thread.wake, thread.waker, thread.cpu, thread.cgroup) =
            (Wake::Begun(now_ns), parent, cpu, cgroup);
        observer.queued(&self.machine, id);
    }

    pub fn exec(&mut self, old_tid: u32, tid: u32, observer: &mut impl Observer) {
        if let Some(id) =
            self.machine.owner(old_tid).filter(|_| old_tid != tid && old_tid != 0 && tid != 0)
        {
            self.machine.owner(tid).into_iter().for_each(|leader| self.bury(leader, observer));
            self.machine.renumber(id, tid);
        }
    }

    /// A recorded thread gets a CPU, and who had it is not recorded.
    pub fn switch_in(
        &mut self,
        cpu: u32,
        tid: u32,
        event: &Event<'_>,
        observer: &mut impl Observer,
    ) {
        self.seen.switch_ins += 1;
        let id = self.machine.find(Named { tid, name: None });
        self.machine.identify(id, event);
        if self.machine[id].state == State::Running {
            self.machine[id].state = State::Unknown;
        }
        self.enter(id, cpu, observer);
        observer.switched(&self.machine, Switch { cpu, prev: None, next: Some(id) });
    }

    /// A recorded thread leaves its CPU, and who gets it is not recorded.
    pub fn switch_out(
        &mut self,
        cpu: u32,
        named: Named<'_>,
        state: State,
        event: &Event<'_>,
        observer: &mut impl Observer,
    ) {
        self.seen.switch_outs += 1;
        let id = self.machine.find(named);
        self.machine.identify(id, event);
        self.end_lone_run(id, observer);
        self.machine[id].cpu = cpu;
        self.leave(id, state, observer);
        observer.switched(&self.machine, Switch { cpu, prev: Some(id), next: None });
    }

    /// Ends a run that began with [`Tracker::switch_in`].
    fn end_lone_run(&mut self, id: ThreadId, observer: &mut impl Observer) {
        let thread = &self.machine[id];
        if thread.state == State::Running && thread.since_ns >= self.blind_ns {
            let (start_ns, end_ns) = (thread.since_ns, self.machine.now_ns);
            observer.ran(&self.machine, Run { thread: id, cpu: thread.cpu, start_ns, end_ns });
        }
    }

    /// A recorded thread exits. In a recording of some threads, no switch follows that.
    pub fn exit(&mut self, tid: u32, observer: &mut impl Observer) {
        if let Some(id) = self.machine.owner(tid).filter(|_| self.seen.switch_ins > 0) {
            self.end_lone_run(id, observer);
            self.leave(id, State::Dead, observer);
        }
    }

    #[inline(always)]
    pub fn enter_interrupt(&mut self, cpu: u32, source: u32, observer: &mut impl Observer) {
        // Interrupts nest three deep at most. More means that exits are missing.
        const DEEPEST: usize = 8;
        self.seen.interrupts += 1;
        if self.cpu(cpu).interrupts.len() == DEEPEST {
            self.cpu(cpu).interrupts.clear();
        }
        self.change(cpu, observer).interrupts.push(source);
    }

    #[inline(always)]
    pub fn exit_interrupt(&mut self, cpu: u32, observer: &mut impl Observer) {
        self.change(cpu, observer).interrupts.pop();
    }

    pub fn lose(&mut self, loss: &Loss, observer: &mut impl Observer) {
        // A loss of no length still hides events from whatever spans it.
        self.blind_ns = self.blind_ns.max(loss.to_ns).max(1);
        let cpus = match loss.cpu.filter(|&cpu| cpu < MOST_CPUS) {
            Some(cpu) => cpu..cpu + 1,
            None => {
                self.all_blind_ns = self.all_blind_ns.max(loss.to_ns);
                0..self.machine.cpus.len() as u32
            }
        };
        for cpu in cpus {
            self.forget_holder(cpu, Some(loss.from_ns), observer);
            self.cpu(cpu).since_ns = self.cpu(cpu).since_ns.max(loss.to_ns);
        }
    }

    /// Ends everything that is still open at `end_ns`.
    pub fn finish(&mut self, end_ns: u64, observer: &mut impl Observer) {
        self.machine.now_ns = self.machine.now_ns.max(end_ns);
        for id in self.machine.thread_ids() {
            match self.machine[id].state {
                State::Running if self.seen.switch_ins > 0 => self.end_lone_run(id, observer),
                // With no switch on its CPU, a thread not seen before may have been running.
                State::Unknown
                    if self
                        .machine
                        .cpus
                        .get(self.machine[id].cpu as usize)
                        .is_none_or(|cpu| cpu.holder.is_none()) => {}
                _ if self.machine[id].is_waiting() => self.end_wait(id, false, observer),
                _ => self.end_sleep(id, self.machine.now_ns, observer),
            }
        }
        for cpu in 0..self.machine.cpus.len() as u32 {
            self.vacate(cpu, self.machine.now_ns, observer);
        }
    }
}
