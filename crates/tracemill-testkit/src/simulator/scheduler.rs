//! The simulated machine's state, its main loop, and context switches.

use std::collections::VecDeque;
use std::io::{Seek, Write};

use super::lifecycle::Task;
use super::random::Random;
use super::{InterruptKind, Simulation, Slice, Truth, Wait, WaitKind};
use crate::{Moment, Recording, State, Tracepoint};

/// Far enough from 0, which perf takes to mean that a record has no time.
const START_NS: u64 = 1_000_000_000;
/// How far below its depth a run queue may fall before it is topped up.
const QUEUE_SLACK: usize = 4;

/// A live thread is in exactly one of `running`, `queue` and `sleepers`, of one CPU.
#[derive(Default)]
pub(super) struct Cpu {
    /// A tid, or 0 for idle.
    pub running: u32,
    pub queue: VecDeque<u32>,
    /// The sleeping threads that last ran here.
    pub sleepers: Vec<u32>,
    /// The interrupts that it is in and when they began, the innermost last.
    pub interrupts: Vec<(InterruptKind, u64)>,
    /// The queue length at which wakeups stop coming here.
    pub depth: usize,
    switched_ns: Option<u64>,
    /// Up to when `sched_stat_runtime` has reported the running thread's time.
    accounted_ns: u64,
}

pub(super) struct Scheduler<'a, W: Write> {
    pub settings: &'a Simulation,
    pub recording: &'a mut Recording<W>,
    pub truth: Option<Truth>,
    pub random: Random,
    pub cpus: Vec<Cpu>,
    /// By tid, from [`Simulation::FIRST_TID`].
    pub tasks: Vec<Task>,
    pub free_tids: Vec<u32>,
    pub waking_only: bool,
    /// The time of the latest event.
    pub now_ns: u64,
    first_ns: Option<u64>,
}

impl<'a, W: Write + Seek> Scheduler<'a, W> {
    pub fn new(
        settings: &'a Simulation,
        recording: &'a mut Recording<W>,
        truth: Option<Truth>,
    ) -> Self {
        assert_eq!(settings.cpus, recording.cpus(), "see Simulation::fit");
        assert!(recording.declares(Tracepoint::Switch), "a simulation needs sched_switch");
        assert!(settings.threads > 0 && settings.cgroups > 0 && settings.queue_depth > 0);
        let crowded_cpus = (settings.threads / 2 / settings.queue_depth).max(1);
        let cpus = (0..settings.cpus).map(|cpu| {
            let depth = settings.queue_depth as usize;
            Cpu { depth: if cpu < crowded_cpus { depth } else { depth.min(2) }, ..Cpu::default() }
        });
        Self {
            waking_only: settings.waking_only || !recording.declares(Tracepoint::Wakeup),
            random: Random(settings.seed),
            cpus: cpus.collect(),
            tasks: Vec::new(),
            free_tids: Vec::new(),
            now_ns: START_NS,
            first_ns: None,
            settings,
            recording,
            truth,
        }
    }

    pub fn run(mut self) -> Option<Truth> {
        self.recording.use_rings(self.settings.ring_bytes, self.settings.round_markers);
        self.populate();
        while self.recording.samples() < self.settings.events
            && self.now_ns < self.settings.until_ns
            && !self.recording.has_failed()
        {
            let cpu = self.any_cpu();
            if self.settings.lose_one_in.is_some_and(|odds| self.random.one_in(odds)) {
                self.recording.lose_next(cpu, 1 + self.random.below(self.settings.longest_loss));
            }
            self.step(cpu);
        }
        self.wind_down();
        self.close_truth()
    }

    /// Gives every interrupt its exit and every loss its LOST record.
    fn wind_down(&mut self) {
        for cpu in 0..self.settings.cpus {
            self.recording.lose_next(cpu, 0);
            while !self.cpu(cpu).interrupts.is_empty() {
                self.leave_interrupt(cpu);
            }
            // This CPU may never have another record for LOST to precede.
            self.recording.at(self.now_ns).cpu(cpu).report_loss();
        }
    }

    fn step(&mut self, cpu: u32) {
        let settings = self.settings;
        let Cpu { running, depth, .. } = *self.cpu(cpu);
        let waiting = self.cpu(cpu).queue.len();
        if !self.cpu(cpu).interrupts.is_empty() {
            return self.step_in_interrupt(cpu);
        }
        if settings.interrupts && self.random.one_in(12) {
            return self.enter_interrupt(cpu);
        }
        if waiting + QUEUE_SLACK < depth && !self.random.one_in(4) {
            return self.wake_sleeper(cpu, cpu);
        }
        if running == 0 && waiting > 0 {
            return self.switch(cpu, State::Runnable);
        }
        if running == 0 {
            // As when a timer ends a sleep.
            if self.random.one_in(3) {
                self.wake_sleeper(cpu, cpu);
            }
            return;
        }
        if self.task(running).must_exec {
            return self.exec(cpu);
        }
        match self.random.below(100) {
            0..32 => self.sleep(cpu),
            32..66 => self.wake_anywhere(cpu),
            66..82 if waiting > 0 => self.preempt(cpu),
            82..85 if settings.early_wakings => self.wake_running(cpu),
            85..90 if settings.migrations => self.migrate_waiting(cpu),
            90..92 if settings.forks => self.fork(cpu),
            92..94 if settings.forks => self.exit(cpu),
            94.. => self.account_runtime(cpu),
            _ => {}
        }
    }

    fn sleep(&mut self, cpu: u32) {
        use State::{Idle, Killable, Sleeping, Uninterruptible};
        let state =
            self.random.pick(&[Sleeping, Sleeping, Sleeping, Uninterruptible, Killable, Idle]);
        let tid = self.cpu(cpu).running;
        self.switch(cpu, state);
        self.cpu(cpu).sleepers.push(tid);
    }

    fn preempt(&mut self, cpu: u32) {
        let state = self.random.pick(&[State::Runnable, State::Preempted]);
        let tid = self.cpu(cpu).running;
        self.switch(cpu, state);
        self.begin_wait(tid, cpu, cpu, WaitKind::Preemption);
        self.cpu(cpu).queue.push_back(tid);
    }

    /// Gives `cpu` to the head of its queue, or to idle. The caller finds the old thread a place.
    pub fn switch(&mut self, cpu: u32, state: State) {
        self.account_runtime(cpu);
        let (prev, next) = (self.cpu(cpu).running, self.cpu(cpu).queue.pop_front().unwrap_or(0));
        self.event(cpu).switch(prev, state, next);
        self.end_slice(cpu, Some(state));
        let now_ns = self.now_ns;
        let switched = self.cpu(cpu);
        (switched.running, switched.switched_ns, switched.accounted_ns) =
            (next, Some(now_ns), now_ns);
        if next != 0 {
            let wait = self.task(next).wait.take().expect("a queued thread is waiting");
            if let Some(truth) = &mut self.truth {
                truth.waits.push(Wait { end_ns: now_ns, ..wait });
            }
        }
    }

    fn account_runtime(&mut self, cpu: u32) {
        let Cpu { running, accounted_ns, .. } = *self.cpu(cpu);
        if self.settings.stat_runtime && running != 0 {
            let now_ns = self.tick();
            self.recording.at(now_ns).cpu(cpu).stat_runtime(running, now_ns - accounted_ns);
            self.cpu(cpu).accounted_ns = now_ns;
        }
    }

    /// Starts a wait on `cpu` at the latest event, which was on `event_cpu`.
    pub fn begin_wait(&mut self, tid: u32, event_cpu: u32, cpu: u32, kind: WaitKind) {
        let start_ns = self.now_ns;
        let task = self.task(tid);
        task.wait = Some(Wait {
            tid,
            incarnation: task.incarnation,
            kind,
            start_ns,
            end_ns: start_ns,
            event_cpu,
            first_cpu: cpu,
            cpu,
            migrations: Vec::new(),
        });
    }

    fn end_slice(&mut self, cpu: u32, end_state: Option<State>) {
        let Cpu { running: tid, switched_ns, .. } = *self.cpu(cpu);
        let incarnation = if tid == 0 { 0 } else { self.task(tid).incarnation };
        let start_ns = switched_ns.or(self.first_ns).unwrap_or(START_NS);
        if let Some(truth) = &mut self.truth {
            truth.slices.push(Slice {
                cpu,
                tid,
                incarnation,
                start_ns,
                end_ns: self.now_ns,
                end_state,
            });
        }
    }

    fn close_truth(mut self) -> Option<Truth> {
        for cpu in 0..self.settings.cpus {
            self.end_slice(cpu, None);
        }
        let open_waits = self.tasks.into_iter().filter_map(|task| task.wait);
        Some(Truth {
            open_waits: open_waits.map(|wait| Wait { end_ns: self.now_ns, ..wait }).collect(),
            losses: self.recording.losses().to_vec(),
            samples: self.recording.samples(),
            first_ns: self.first_ns.unwrap_or(START_NS),
            last_ns: self.now_ns,
            ..self.truth?
        })
    }

    /// The moment of the next event, which is later than all before it.
    pub fn event(&mut self, cpu: u32) -> Moment<'_, W> {
        let now_ns = self.tick();
        self.recording.at(now_ns).cpu(cpu)
    }

    fn tick(&mut self) -> u64 {
        let longest_gap_ns = 2 * self.settings.mean_gap_ns / u64::from(self.settings.cpus);
        self.now_ns += 1 + self.random.below(longest_gap_ns);
        self.first_ns.get_or_insert(self.now_ns);
        self.now_ns
    }

    pub fn any_cpu(&mut self) -> u32 {
        self.random.index(self.cpus.len()) as u32
    }

    pub fn cpu(&mut self, cpu: u32) -> &mut Cpu {
        &mut self.cpus[cpu as usize]
    }

    pub fn task(&mut self, tid: u32) -> &mut Task {
        &mut self.tasks[(tid - Simulation::FIRST_TID) as usize]
    }
}
