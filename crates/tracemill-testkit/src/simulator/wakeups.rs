//! The ways in which a thread gets onto a run queue, or moves to another.

use std::io::{Seek, Write};

use super::scheduler::Scheduler;
use super::{Migration, WaitKind};
use crate::State;

impl<W: Write + Seek> Scheduler<'_, W> {
    /// Whatever runs on `cpu` wakes a thread, here or elsewhere.
    pub fn wake_anywhere(&mut self, cpu: u32) {
        let target = if self.random.one_in(2) { cpu } else { self.any_cpu() };
        self.wake_sleeper(cpu, target);
    }

    /// Whatever runs on `cpu` wakes a thread onto `target`, if there is room and one to wake.
    pub fn wake_sleeper(&mut self, cpu: u32, target: u32) {
        if self.cpu(target).queue.len() >= self.cpu(target).depth {
            return;
        }
        let from_afar = self.cpu(target).sleepers.is_empty() || self.random.one_in(8);
        let home = if from_afar && self.settings.migrations { self.any_cpu() } else { target };
        if let Some(tid) = self.random.take(&mut self.cpus[home as usize].sleepers) {
            self.event(cpu).waking_on(tid, home);
            self.complete_wakeup(cpu, tid, home, target);
        }
    }

    /// Another CPU wakes the thread on `cpu`, which is about to sleep but has not yet left.
    pub fn wake_running(&mut self, cpu: u32) {
        let (tid, waker_cpu) = (self.cpu(cpu).running, self.any_cpu());
        if waker_cpu == cpu {
            return;
        }
        self.event(waker_cpu).waking_on(tid, cpu);
        if !self.random.one_in(3) {
            self.switch(cpu, State::Sleeping);
            self.complete_wakeup(waker_cpu, tid, cpu, cpu);
        } else if !self.waking_only {
            // The wakeup came in time: the thread never leaves, and so never waits.
            self.event(waker_cpu).wakeup_on(tid, cpu);
        }
    }

    /// All that follows `sched_waking`, once the thread is off its CPU `home`.
    fn complete_wakeup(&mut self, waker_cpu: u32, tid: u32, home: u32, target: u32) {
        if self.waking_only {
            self.begin_wait(tid, waker_cpu, home, WaitKind::Wakeup);
        }
        if home != target {
            self.migrate(waker_cpu, tid, home, target);
        }
        if !self.waking_only {
            // The kernel either enqueues the thread itself or asks the target CPU to.
            let cpu = self.random.pick(&[waker_cpu, target]);
            self.event(cpu).wakeup_on(tid, target);
            self.begin_wait(tid, cpu, target, WaitKind::Wakeup);
        }
        self.cpu(target).queue.push_back(tid);
    }

    /// Moves the last thread in the queue of `from` to another CPU.
    pub fn migrate_waiting(&mut self, from: u32) {
        let to = self.any_cpu();
        if to != from
            && let Some(tid) = self.cpu(from).queue.pop_back()
        {
            let balancing_cpu = self.random.pick(&[from, to]);
            self.migrate(balancing_cpu, tid, from, to);
            self.cpu(to).queue.push_back(tid);
        }
    }

    fn migrate(&mut self, cpu: u32, tid: u32, from: u32, to: u32) {
        self.event(cpu).migrate(tid, from, to);
        let time_ns = self.now_ns;
        if let Some(wait) = &mut self.task(tid).wait {
            wait.cpu = to;
            wait.migrations.push(Migration { time_ns, cpu: to });
        }
    }
}
