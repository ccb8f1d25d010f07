//! Interrupts. A CPU does not switch while it is in one, though the others carry on.

use std::io::{Seek, Write};

use super::Interrupt;
use super::InterruptKind::{self, Hard, LocalTimer, Soft};
use super::scheduler::Scheduler;

const HARD: [InterruptKind; 3] = [Hard(24), Hard(25), LocalTimer];
/// TIMER, NET_RX and RCU.
const SOFT: [InterruptKind; 3] = [Soft(1), Soft(3), Soft(9)];

impl<W: Write + Seek> Scheduler<'_, W> {
    pub fn step_in_interrupt(&mut self, cpu: u32) {
        let in_soft = matches!(self.cpu(cpu).interrupts.last(), Some((Soft(_), _)));
        match self.random.below(8) {
            0 | 1 => self.wake_anywhere(cpu),
            2 if in_soft => self.enter_interrupt(cpu),
            _ => self.leave_interrupt(cpu),
        }
    }

    pub fn enter_interrupt(&mut self, cpu: u32) {
        let may_be_soft = self.cpu(cpu).interrupts.is_empty();
        let kinds = if may_be_soft && self.random.one_in(2) { SOFT } else { HARD };
        let kind = self.random.pick(&kinds);
        match kind {
            Hard(irq) => self.event(cpu).irq_entry(irq, "virtio0"),
            LocalTimer => self.event(cpu).local_timer_entry(),
            Soft(vector) => self.event(cpu).softirq_entry(vector),
        };
        let start_ns = self.now_ns;
        self.cpu(cpu).interrupts.push((kind, start_ns));
    }

    pub fn leave_interrupt(&mut self, cpu: u32) {
        let (kind, start_ns) = self.cpu(cpu).interrupts.pop().expect("the CPU is in an interrupt");
        match kind {
            Hard(irq) => self.event(cpu).irq_exit(irq),
            LocalTimer => self.event(cpu).local_timer_exit(),
            Soft(vector) => self.event(cpu).softirq_exit(vector),
        };
        if let Some(truth) = &mut self.truth {
            truth.interrupts.push(Interrupt { cpu, kind, start_ns, end_ns: self.now_ns });
        }
    }
}
