//! The simulated kernel's state and main loop: its clock, wakeups and context switches.

use super::bandwidth::Bandwidth;
use super::fair::{Entity, GroupQueue};
use super::{CpuStat, Host, Load, MS, Policy, TaskTimes, Truth};
use crate::simulator::random::Random;
use crate::{Moment, Recording, State, Tracepoint};

/// Far enough from 0, which perf takes to mean that a record has no time.
const START_NS: u64 = 1_000 * MS;
pub(super) const NEVER: u64 = u64::MAX;
/// The addresses of the timers' functions.
pub(super) const PERIOD_TIMER: u64 = 0xffff_ffff_8100_1000;
pub(super) const SLACK_TIMER: u64 = 0xffff_ffff_8100_2000;
const TICK_TIMER: u64 = 0xffff_ffff_8100_3000;
/// The tags of the recorder's notes.
const SYMBOL: u64 = 7;
const CPU_MAX: u64 = 8;
const CPU_STAT: u64 = 9;
const COUNTERS_READ: u64 = 11;

pub(super) struct Thread {
    /// The cgroups that it is in, the innermost first. Empty for a real-time thread.
    pub groups: Vec<usize>,
    pub cpu: usize,
    /// Whether it is runnable or running.
    pub is_queued: bool,
    pub vruntime: i64,
    /// The CPU time that it needs before it sleeps.
    work_ns: u64,
    /// Its next wakeup, or its latest while it is queued.
    wakeup_ns: u64,
}

#[derive(Clone, Default)]
pub(super) struct Cpu {
    pub curr: Option<usize>,
    /// When `curr` was picked, and up to when it has been charged.
    pub picked_ns: u64,
    pub charged_ns: u64,
    pub need_resched: bool,
    /// By cgroup, and then the root's.
    pub queues: Vec<GroupQueue>,
}

pub(super) struct Kernel<'a> {
    pub host: &'a Host,
    pub now_ns: u64,
    pub threads: Vec<Thread>,
    pub cpus: Vec<Cpu>,
    /// By cgroup, and then the root's.
    pub children: Vec<Vec<Entity>>,
    /// By cgroup.
    pub bandwidths: Vec<Option<Bandwidth>>,
    pub truth: Truth,
    recording: Recording,
    random: Random,
}

impl<'a> Kernel<'a> {
    pub fn new(host: &'a Host, mut recording: Recording) -> Self {
        let (mut random, root) = (Random(!host.seed), host.cgroups.len());
        let place = |path: &str| host.cgroups.iter().position(|cgroup| cgroup.path == path);
        let parent = |&group: &usize| place(host.cgroups[group].path.rsplit_once('/')?.0);
        let mut children = vec![Vec::new(); root + 1];
        for group in 0..root {
            children[parent(&group).unwrap_or(root)].push(Entity::Group(group));
        }
        let mut threads = Vec::new();
        for (index, task) in host.tasks.iter().enumerate() {
            // Each cgroup runs one process, and another program than the rest.
            let first = host.tasks.iter().position(|other| other.cgroup == task.cgroup);
            let name = format!("app{}x-{index}", first.unwrap_or(0));
            let thread = recording.thread(tid(Some(index)), &name).pid(tid(first));
            thread.cgroup(&task.cgroup).prio(task.policy.prio());
            let mut groups = Vec::new();
            if let Policy::Nice(_) = task.policy {
                groups.extend(std::iter::successors(place(&task.cgroup), parent));
                children[groups.first().copied().unwrap_or(root)].push(Entity::Thread(index));
            }
            threads.push(Thread {
                groups,
                cpu: task.cpu.unwrap_or(index as u32 % host.cpus) as usize,
                is_queued: false,
                vruntime: 0,
                work_ns: 0,
                wakeup_ns: START_NS + MS + random.below(100 * MS),
            });
        }
        let cpu = Cpu { queues: vec![GroupQueue::default(); root + 1], ..Cpu::default() };
        Self {
            now_ns: START_NS,
            cpus: vec![cpu; host.cpus as usize],
            bandwidths: host.cgroups.iter().map(|it| it.quota.map(Bandwidth::new)).collect(),
            truth: Truth {
                tasks: vec![TaskTimes::default(); threads.len()],
                cgroups: vec![CpuStat::default(); root],
                throttles: Vec::new(),
            },
            host,
            threads,
            children,
            recording,
            random,
        }
    }

    pub fn run(mut self) -> (Vec<u8>, Truth) {
        self.recording.note(0, [SYMBOL, PERIOD_TIMER, 0, 0], "sched_cfs_period_timer");
        for cgroup in self.host.cgroups.iter().filter(|_| self.host.has_cpu_max) {
            let (quota_ns, period_ns) =
                cgroup.quota.map_or((0, 0), |quota| (quota.quota_ns, quota.period_ns));
            self.recording.note(0, [CPU_MAX, quota_ns, period_ns, 0], &cgroup.path);
        }
        self.mark_edge();
        let mut tick_ns = START_NS;
        while self.now_ns < START_NS + self.host.duration_ns {
            self.advance(self.next_event_ns().min(tick_ns));
            self.fire_timers();
            if tick_ns <= self.now_ns {
                tick_ns += self.host.tick_ns;
                (0..self.cpus.len()).for_each(|cpu| self.tick(cpu));
            }
            for thread in 0..self.threads.len() {
                let Thread { is_queued, wakeup_ns, .. } = self.threads[thread];
                if !is_queued && wakeup_ns <= self.now_ns {
                    self.wake(thread);
                }
            }
            (0..self.cpus.len()).for_each(|cpu| self.schedule(cpu));
        }
        self.mark_edge();
        self.close_throttles();
        (self.recording.bytes(), self.truth)
    }

    /// Writes a tick of each CPU, which shows that it is recorded, and reads `cpu.stat`.
    fn mark_edge(&mut self) {
        for cpu in 0..self.cpus.len() {
            let running = tid(self.cpus[cpu].curr);
            match self.recording.declares(Tracepoint::StatRuntime) {
                true => _ = self.event(cpu).stat_runtime(running, 0),
                false => self.fire(cpu, 0x1000 + cpu as u64, TICK_TIMER),
            }
        }
        if self.host.has_cpu_stat {
            for (cgroup, stat) in self.host.cgroups.iter().zip(&self.truth.cgroups) {
                let words = [CPU_STAT, stat.periods, stat.throttled_periods, stat.throttled_ns];
                self.recording.note(self.now_ns, words, &cgroup.path);
            }
            self.recording.note(self.now_ns, [COUNTERS_READ, 0, 0, 0], "");
        }
    }

    pub fn fire(&mut self, cpu: usize, timer: u64, function: u64) {
        let is_recorded = self.recording.declares(Tracepoint::HrtimerExpire);
        let moment = self.event(cpu);
        if is_recorded {
            moment.hrtimer_expire(timer, function);
        }
    }

    fn next_event_ns(&self) -> u64 {
        let running = self.cpus.iter().filter_map(|cpu| cpu.curr);
        let sleeps = running.map(|curr| self.now_ns.saturating_add(self.threads[curr].work_ns));
        let wakeups = self.threads.iter().filter(|it| !it.is_queued).map(|it| it.wakeup_ns);
        let timers = self.bandwidths.iter().flatten().map(Bandwidth::next_timer_ns);
        sleeps.chain(wakeups).chain(timers).min().unwrap_or(NEVER)
    }

    /// Moves the clock on, and books the time between in the truth.
    fn advance(&mut self, to_ns: u64) {
        let elapsed_ns = to_ns.saturating_sub(self.now_ns);
        self.now_ns += elapsed_ns;
        for index in 0..self.threads.len() {
            let Thread { cpu, is_queued, .. } = self.threads[index];
            if self.cpus[cpu].curr == Some(index) {
                self.truth.tasks[index].run_ns += elapsed_ns;
                let work_ns = &mut self.threads[index].work_ns;
                *work_ns = work_ns.saturating_sub(elapsed_ns);
            } else if is_queued {
                self.truth.tasks[index].wait_ns += elapsed_ns;
                if self.is_throttled(index, cpu) {
                    self.truth.tasks[index].throttled_ns += elapsed_ns;
                }
            }
        }
    }

    /// The moment of the next event, a few microseconds after the one before.
    pub fn event(&mut self, cpu: usize) -> Moment<'_, std::io::Cursor<Vec<u8>>> {
        let time_ns = self.now_ns + 1_000 + self.random.below(4_000);
        self.advance(time_ns);
        self.recording.at(time_ns).cpu(cpu as u32)
    }

    fn wake(&mut self, thread: usize) {
        self.threads[thread].work_ns = match self.host.tasks[thread].load {
            Load::Hog => NEVER,
            Load::Periodic { run_ns, .. } => run_ns,
            Load::Bursty { run_ns, .. } => 1 + self.random.below(2 * run_ns),
        };
        let last = self.threads[thread].cpu;
        let is_idle = |&cpu: &usize| self.cpus[cpu].curr.is_none() && self.pick(cpu, 0).is_none();
        let idle = [last].into_iter().chain(0..self.cpus.len()).find(is_idle);
        let cpu = idle.filter(|_| self.host.tasks[thread].cpu.is_none()).unwrap_or(last);
        self.migrate(thread, cpu);
        // The interrupt is not recorded, but the wakeup has its flag.
        self.event(cpu).local_timer_entry().wakeup(tid(Some(thread))).local_timer_exit();
        self.enqueue(thread);
        self.check_preempt(thread);
    }

    /// Leaves the thread on no queue.
    fn migrate(&mut self, thread: usize, to: usize) {
        let from = self.threads[thread].cpu;
        if from != to {
            self.event(to).migrate(tid(Some(thread)), from as u32, to as u32);
            if self.threads[thread].is_queued {
                self.dequeue(thread);
            }
            self.move_vruntime(thread, from, to);
            self.threads[thread].cpu = to;
        }
    }

    /// Switches threads, if the current one has done its work or must make way.
    fn schedule(&mut self, cpu: usize) {
        let prev = self.cpus[cpu].curr;
        let sleeper = prev.filter(|&prev| self.threads[prev].work_ns == 0);
        if sleeper.is_none() && !self.cpus[cpu].need_resched {
            return;
        }
        self.update_curr(cpu);
        if let Some(thread) = sleeper {
            self.dequeue(thread);
            self.threads[thread].wakeup_ns = self.next_wakeup_ns(thread);
        }
        if let Some(prev) = prev {
            self.throttle_exhausted(prev);
        }
        let next = self.pick(cpu, 0).or_else(|| self.pull(cpu));
        if next != prev {
            let state = if sleeper.is_some() { State::Sleeping } else { State::Runnable };
            self.event(cpu).switch(tid(prev), state, tid(next));
        }
        let (cpu, now_ns) = (&mut self.cpus[cpu], self.now_ns);
        (cpu.curr, cpu.need_resched, cpu.picked_ns, cpu.charged_ns) = (next, false, now_ns, now_ns);
    }

    fn next_wakeup_ns(&mut self, thread: usize) -> u64 {
        match self.host.tasks[thread].load {
            Load::Hog => NEVER,
            Load::Periodic { period_ns, .. } => {
                let latest_ns = self.threads[thread].wakeup_ns;
                latest_ns + (self.now_ns + 1 - latest_ns).next_multiple_of(period_ns)
            }
            Load::Bursty { sleep_ns, .. } => self.now_ns + self.random.below(2 * sleep_ns),
        }
    }

    /// A CPU with nothing to run takes a thread that waits elsewhere, and is throttled on neither.
    fn pull(&mut self, cpu: usize) -> Option<usize> {
        let thread = (0..self.threads.len()).find(|&thread| {
            let Thread { cpu: from, is_queued, .. } = self.threads[thread];
            is_queued
                && self.host.tasks[thread].cpu.is_none()
                && self.cpus[from].curr.is_some_and(|curr| curr != thread)
                && !self.is_throttled(thread, from)
                && !self.is_throttled(thread, cpu)
        })?;
        self.migrate(thread, cpu);
        self.enqueue(thread);
        self.pick(cpu, 0)
    }
}

/// The tid of a thread, or of idle.
fn tid(thread: Option<usize>) -> u32 {
    thread.map_or(0, |thread| Host::FIRST_TID + thread as u32)
}
