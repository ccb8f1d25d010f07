//! What only `top` books: long runs, interrupts, and time off the CPUs, whatever the reason for it.

use crate::sched::decode::event::State;
use crate::sched::state::tracker::{Machine, Observer, Run, Switch, ThreadId};
use crate::sched::stats::table::ThreadStats;
use crate::slot;

#[derive(Clone, Copy, Default)]
pub(super) struct Stretches {
    pub longest_run_ns: u64,
    /// The part of its runs that interrupts took.
    pub interrupt_ns: u64,
    /// From leaving a CPU to getting one again, if any such stretch is known.
    pub off_cpu_ns: Option<u64>,
    pub longest_off_cpu_ns: Option<u64>,
}

impl Stretches {
    #[inline(always)]
    pub fn and(self, other: Self) -> Self {
        Self {
            longest_run_ns: self.longest_run_ns.max(other.longest_run_ns),
            interrupt_ns: self.interrupt_ns.saturating_add(other.interrupt_ns),
            off_cpu_ns: (other.off_cpu_ns)
                .map(|ns| ns.saturating_add(self.off_cpu_ns.unwrap_or(0)))
                .or(self.off_cpu_ns),
            longest_off_cpu_ns: self.longest_off_cpu_ns.max(other.longest_off_cpu_ns),
        }
    }
}

pub(super) struct TopObserver<'a> {
    stats: ThreadStats<'a>,
    /// By entity.
    stretches: Vec<Stretches>,
    /// When and where each thread left a CPU, if it has not been seen on one since.
    left: Vec<Option<(u64, u32)>>,
}

impl<'a> TopObserver<'a> {
    pub fn new(stats: ThreadStats<'a>) -> Self {
        Self { stats, stretches: Vec::new(), left: Vec::new() }
    }

    /// The table and each entity's stretches, with the threads that are off the CPUs at the end.
    pub fn finish(mut self, machine: &Machine) -> (ThreadStats<'a>, Vec<Stretches>) {
        for thread in machine.thread_ids().filter(|&thread| machine[thread].state != State::Dead) {
            self.end_time_off(machine, thread);
        }
        self.stretches.resize(self.stats.entities.len(), Stretches::default());
        (self.stats, self.stretches)
    }

    #[inline(always)]
    fn book(&mut self, machine: &Machine, thread: ThreadId, cpu: u32, more: Stretches) {
        if let Some(entity) = self.stats.chosen(machine, thread, cpu) {
            let stretches = slot(&mut self.stretches, entity);
            *stretches = stretches.and(more);
        }
    }

    #[inline(always)]
    fn end_time_off(&mut self, machine: &Machine, thread: ThreadId) {
        if let Some((start_ns, cpu)) = slot(&mut self.left, thread.index()).take()
            && start_ns >= machine.blind_ns()
        {
            let ns = Some(self.stats.window.overlap(start_ns, machine.now_ns));
            let off = Stretches { off_cpu_ns: ns, longest_off_cpu_ns: ns, ..Stretches::default() };
            self.book(machine, thread, cpu, off);
        }
    }
}

impl Observer for TopObserver<'_> {
    #[inline(always)]
    fn ran(&mut self, machine: &Machine, run: Run) {
        // If its switch-in was not seen, neither was the end of its time off.
        *slot(&mut self.left, run.thread.index()) = None;
        self.stats.ran(machine, run);
        let longest_run_ns = self.stats.window.overlap(run.start_ns, run.end_ns);
        self.book(machine, run.thread, run.cpu, Stretches { longest_run_ns, ..Default::default() });
    }

    #[inline(always)]
    fn changing(&mut self, machine: &Machine, cpu: u32) {
        let state = &machine.cpus[cpu as usize];
        if let Some(holder) = state.current.filter(|_| !state.interrupts.is_empty()) {
            let interrupt_ns = self.stats.window.overlap(state.changed_ns, machine.now_ns);
            self.book(machine, holder, cpu, Stretches { interrupt_ns, ..Stretches::default() });
        }
    }

    #[inline(always)]
    fn switched(&mut self, machine: &Machine, switch: Switch) {
        self.stats.switched(machine, switch);
        if let Some(prev) = switch.prev.filter(|&prev| prev != ThreadId::IDLE) {
            *slot(&mut self.left, prev.index()) = Some((machine.now_ns, switch.cpu));
        }
        if let Some(next) = switch.next {
            self.end_time_off(machine, next);
        }
    }
}
