//! A ledger that also books each thread's time off the CPUs, whatever the reason for it.

use tracemill_model::Loss;

use super::ledger::Ledger;
use super::tracker::{Machine, Observer, Run, State, Switch, ThreadId};

pub(super) struct OffCpu<'a> {
    pub ledger: Ledger<'a>,
    /// When and where each thread left a CPU, if it has not been seen on one since.
    left: Vec<Option<(u64, u32)>>,
    /// The end of the latest loss. A thread that left earlier may have run unseen.
    blind_ns: u64,
}

impl<'a> OffCpu<'a> {
    pub fn new(ledger: Ledger<'a>) -> Self {
        Self { ledger, left: Vec::new(), blind_ns: 0 }
    }

    /// The ledger, with the threads that are still off the CPUs at the end.
    pub fn finish(mut self, machine: &Machine) -> Ledger<'a> {
        for thread in machine.thread_ids().filter(|&thread| machine[thread].state != State::Dead) {
            self.end(machine, thread);
        }
        self.ledger
    }

    #[inline(always)]
    fn end(&mut self, machine: &Machine, thread: ThreadId) {
        let left = self.left.get_mut(thread.index()).and_then(Option::take);
        let Some((start_ns, cpu)) = left.filter(|&(start_ns, _)| start_ns >= self.blind_ns) else {
            return;
        };
        let length_ns = self.ledger.window.overlap(start_ns, machine.now_ns);
        if let Some(totals) = self.ledger.totals(machine, thread, cpu) {
            totals.off_cpu_ns = Some(totals.off_cpu_ns.unwrap_or(0).saturating_add(length_ns));
            totals.longest_off_cpu_ns = totals.longest_off_cpu_ns.max(Some(length_ns));
        }
    }
}

impl Observer for OffCpu<'_> {
    #[inline(always)]
    fn ran(&mut self, machine: &Machine, run: Run) {
        // If its switch-in was not seen, neither was the end of its time off.
        self.left.get_mut(run.thread.index()).and_then(Option::take);
        self.ledger.ran(machine, run);
    }

    #[inline(always)]
    fn changing(&mut self, machine: &Machine, cpu: u32) {
        self.ledger.changing(machine, cpu);
    }

    #[inline(always)]
    fn switched(&mut self, machine: &Machine, switch: Switch) {
        self.ledger.switched(machine, switch);
        if let Some(prev) = switch.prev.filter(|&prev| prev != ThreadId::IDLE) {
            self.left.resize(self.left.len().max(prev.index() + 1), None);
            self.left[prev.index()] = Some((machine.now_ns, switch.cpu));
        }
        if let Some(next) = switch.next {
            self.end(machine, next);
        }
    }

    fn lost(&mut self, loss: &Loss) {
        self.blind_ns = self.blind_ns.max(loss.to_ns);
    }
}
