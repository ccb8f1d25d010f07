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

mod gaps;
mod lifecycle;
mod lookup;
mod machine;
mod observer;
mod one_sided;
mod reclaim;
mod runs;
mod silence;
mod thread;
mod waits;

use tracemill_model::Loss;

use self::gaps::Gaps;
pub use self::machine::{Cpu, Machine};
pub use self::observer::{Observer, Run, Switch, Wait};
pub use self::thread::{ThreadId, WaitKind};
use crate::sched::decode::event::{EventKind, MAX_CPUS, SchedEvent, State};
use crate::slot;

/// How often the tracker saw each thing that bears on what a trace can show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seen {
    /// Switches with both threads recorded.
    pub switches: u64,
    /// Switches that must have happened, though neither they nor a loss are recorded.
    pub missed_switches: u64,
    /// Switch-ins with nothing about the outgoing thread.
    pub switch_ins: u64,
    pub wakeups: u64,
    /// Switch-ins of threads that were asleep and had no wakeup.
    pub missed_wakeups: u64,
    pub interrupts: u64,
    pub out_of_order: u64,
    /// The end of the latest run that is known to have had any length.
    pub ran_until_ns: u64,
}

#[derive(Debug, Default)]
pub struct Tracker {
    pub machine: Machine,
    pub seen: Seen,
    /// Whether new threads go unrecorded, so that one which turns up need not have been there.
    pub hides_births: bool,
    /// Whether the recorder says that it has followed its threads from the start.
    pub is_watched: bool,
    /// The time that losses and missing switches hide.
    pub gaps: Gaps,
    /// Times, each with its CPU: the streams' starts, and the early ends to come, the next last.
    stream_starts: Vec<(u64, u32)>,
    early_ends: Vec<(u64, u32)>,
    /// When the last CPU to do so began recording.
    all_recording_ns: u64,
    /// The end of the latest loss that may have been any CPU's.
    all_blind_ns: u64,
}

impl Tracker {
    /// Takes the next event, which happened on `cpu`.
    #[inline(always)]
    pub(crate) fn take(
        &mut self,
        time_ns: u64,
        cpu: u32,
        event: &SchedEvent,
        observer: &mut impl Observer,
    ) {
        self.advance(time_ns, cpu, observer);
        if let Some(running) = event.running {
            self.running(cpu, running, observer);
        }
        match event.kind {
            EventKind::Nothing => {}
            EventKind::Switch { prev, state, next, prios } => {
                self.switch(cpu, (prev, state, event.stack), next, prios, observer)
            }
            EventKind::SwitchIn(thread) => self.switch_in(cpu, thread, observer),
            EventKind::SwitchOut(thread, state, prio) => {
                self.switch_out(cpu, (thread, state, event.stack), prio, observer)
            }
            EventKind::Wakeup { stage, is_in_interrupt, thread, prio, cpu: target } => {
                let waker = (cpu, is_in_interrupt, event.stack);
                self.wake(stage, waker, (thread, prio), target.map(u32::from), observer)
            }
            EventKind::Migration { thread, cpu } => self.migrate(thread, cpu.into(), observer),
            EventKind::Fork { parent_tid, child } => self.fork(cpu, parent_tid, child, observer),
            EventKind::Exec { old_tid, tid } => self.exec(old_tid, tid, observer),
            EventKind::InterruptEntry(source) => self.enter_interrupt(cpu, source, observer),
            EventKind::InterruptExit => self.exit_interrupt(cpu, observer),
            EventKind::Timer(timer) => observer.timer(&self.machine, cpu, timer),
            EventKind::Block { device, sector, is_done } => {
                observer.requested(&self.machine, device, sector, is_done)
            }
            EventKind::Sample => event
                .stack
                .into_iter()
                .for_each(|stack| observer.sampled(&self.machine, cpu, stack)),
            EventKind::Stack(thread) => self.take_stack(thread, event.stack),
            EventKind::Throttle { cgroup: [low, high], cpu, is_throttled } => {
                let cgroup = u64::from(high) << 32 | u64::from(low);
                observer.throttled(&self.machine, cpu.into(), cgroup, is_throttled)
            }
        }
    }

    #[inline(always)]
    pub(crate) fn advance(&mut self, time_ns: u64, cpu: u32, observer: &mut impl Observer) {
        if time_ns < self.machine.now_ns {
            // The event should have come earlier, so what is open now was judged without it.
            self.seen.out_of_order += 1;
            let after_ns = self.machine.now_ns.saturating_add(1);
            self.machine.lost_until_ns = self.machine.lost_until_ns.max(after_ns);
        } else {
            self.machine.now_ns = time_ns;
        }
        match self.machine.cpus.get_mut(cpu as usize).and_then(|cpu| cpu.latest_ns.as_mut()) {
            Some(latest_ns) => *latest_ns = time_ns,
            None => self.hear(cpu, observer),
        }
        if self.early_ends.last().is_some_and(|&(end_ns, _)| end_ns < time_ns) {
            self.end_streams(observer);
        }
    }

    #[inline(always)]
    fn cpu(&mut self, cpu: u32) -> &mut Cpu {
        slot(&mut self.machine.cpus, cpu as usize)
    }

    pub fn lose(&mut self, loss: &Loss, observer: &mut impl Observer) {
        self.machine.lost_until_ns = self.machine.lost_until_ns.max(loss.to_ns).max(1);
        let cpus = match loss.cpu.filter(|&cpu| cpu < MAX_CPUS) {
            Some(cpu) => cpu..cpu + 1,
            None => {
                self.all_blind_ns = self.all_blind_ns.max(loss.to_ns);
                0..self.machine.cpus.len() as u32
            }
        };
        for cpu in cpus {
            self.end_run(cpu, loss.from_ns, observer);
            self.forget_current(cpu, loss.to_ns, observer);
        }
        observer.went_blind(&self.machine);
    }

    /// Ends everything that is still open at `end_ns`, or at the last event if that is later.
    pub fn finish(&mut self, end_ns: u64, observer: &mut impl Observer) {
        let end_ns = self.machine.now_ns.max(end_ns);
        self.machine.now_ns = end_ns;
        self.machine.place_strangers();
        self.settle_silences(observer);
        for id in self.machine.thread_ids() {
            match self.machine[id].state {
                State::Running if self.seen.switch_ins > 0 => self.end_lone_run(id, observer),
                _ if self.machine[id].is_waiting() => self.end_wait(id, false, observer),
                _ => self.end_sleep(id, end_ns, observer),
            }
        }
        for cpu in 0..self.machine.cpus.len() as u32 {
            self.end_run(cpu, end_ns, observer);
            self.change(cpu, observer);
        }
    }
}
