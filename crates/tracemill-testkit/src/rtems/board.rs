//! A seeded target whose CPUs switch threads and take interrupts, and whose server sends rounds.

use super::{Header, IDLE, Stream, TASK, WRAP};
use crate::simulator::random::Random;

const THREADS_PER_CPU: u32 = 6;
/// The uptime when the counter read zero.
const BOOT_NS: u64 = 5_000_000_000;

/// What to simulate.
#[derive(Clone, Copy, Debug)]
pub struct Board {
    /// The target.
    pub header: Header,
    /// The same seed gives the same stream.
    pub seed: u64,
    /// How often the server visits the CPUs.
    pub rounds: u64,
    /// The ticks between its visits.
    pub period: u64,
    /// The most ticks between two things that a CPU does.
    pub longest_pause: u64,
}

/// A switch that really happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Switch {
    /// The uptime.
    pub time_ns: u64,
    /// Where.
    pub cpu: u32,
    /// The thread that got the CPU, or 0 for an idle one.
    pub next: u32,
}

#[derive(Clone, Default)]
struct Cpu {
    ticks: u64,
    anchor_due: u64,
    running: u32,
    head: u32,
}

impl Default for Board {
    fn default() -> Self {
        let header = Header { cpus: 2, frequency_hz: 50_000_000, ..Header::default() };
        Self { header, seed: 1, rounds: 8, period: 2_000_000, longest_pause: 200_000 }
    }
}

impl Board {
    /// What the target sends, and its switches in time order. Its rings must not overflow.
    pub fn record(&self) -> (Vec<u8>, Vec<Switch>) {
        self.record_without(|_, _| false)
    }

    /// The same, less the chunks for whose round (from 1) and CPU `is_left_out` holds.
    pub fn record_without(
        &self,
        is_left_out: impl Fn(u64, usize) -> bool,
    ) -> (Vec<u8>, Vec<Switch>) {
        let (mut stream, mut random, mut switches) =
            (self.header.start(), Random(self.seed), Vec::new());
        for index in
            (0..THREADS_PER_CPU * self.header.cpus as u32).filter(|_| self.header.version >= 5)
        {
            stream.thread(Self::id(index), &format!("worker-{index}"));
        }
        // The heads of the rings start just short of wrapping.
        let mut cpus = vec![Cpu { head: u32::MAX - 100, ..Cpu::default() }; self.header.cpus];
        for (round, index) in (1..=self.rounds)
            .flat_map(|round| (0..self.header.cpus).map(move |index| (round, index)))
        {
            let (cpu, mut items) =
                (&mut cpus[index], Stream { header: self.header, bytes: Vec::new() });
            while cpu.ticks < round * self.period {
                self.step(index as u32, cpu, &mut random, &mut items, &mut switches);
            }
            let (tail, count) = (cpu.head, items.bytes.len() / self.header.item_size());
            assert!((count as u64) < self.header.ring / 2, "{count} items in a chunk");
            cpu.head = tail.wrapping_add(count as u32);
            if is_left_out(round, index) {
                continue;
            }
            match self.header.version {
                10 => stream.cpu(index),
                _ => stream.chunk(index, tail, cpu.head),
            };
            stream.bytes.append(&mut items.bytes);
        }
        switches.sort();
        (stream.bytes, switches)
    }

    /// Classic tasks and POSIX threads in turn.
    fn id(index: u32) -> u32 {
        TASK + index / 2 + ((index % 2) << 24)
    }

    fn step(
        &self,
        index: u32,
        cpu: &mut Cpu,
        random: &mut Random,
        items: &mut Stream,
        switches: &mut Vec<Switch>,
    ) {
        let ns = |ticks| {
            BOOT_NS
                + (u128::from(ticks) * 1_000_000_000 / u128::from(self.header.frequency_hz)) as u64
        };
        cpu.ticks += 2 + random.below(self.longest_pause);
        let ticks = cpu.ticks;
        if ticks >= cpu.anchor_due + self.longest_pause {
            items.anchor(ticks - 1, ns(ticks - 1));
            cpu.anchor_due += WRAP * 3 / 4;
        }
        match random.below(4) {
            0 => drop(items.item("USER_0", ticks, random.below(1 << 32))),
            1 => drop(items.item("INTERRUPT_ENTRY", ticks - 1, 7).item("INTERRUPT_EXIT", ticks, 7)),
            _ => {
                let other = 1 + random.below(THREADS_PER_CPU.into()) as u32;
                let (prev, next) = (cpu.running, (cpu.running + other) % (THREADS_PER_CPU + 1));
                let id = |slot| {
                    if slot == 0 {
                        IDLE + index
                    } else {
                        Self::id(index * THREADS_PER_CPU + slot - 1)
                    }
                };
                items.switch(ticks, id(prev), id(next));
                switches.push(Switch {
                    time_ns: ns(ticks),
                    cpu: index,
                    next: if next == 0 { 0 } else { id(next) },
                });
                cpu.running = next;
            }
        }
    }
}
