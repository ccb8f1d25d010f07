//! A seeded machine that schedules as Linux 6.1 does, and knows when each cgroup was throttled.
//!
//! It has ticks, weights, real-time threads and CPU quotas. It leaves out interrupts, forks, the
//! real-time limit, `cpu.max.burst`, and all load balancing but that of a CPU that becomes idle.

mod bandwidth;
mod fair;
mod kernel;
mod seeded;

use crate::{Options, Tracepoint};

const MS: u64 = 1_000_000;

/// A machine and its load. The same host always gives the same bytes.
#[derive(Clone, Debug)]
pub struct Host {
    /// Chooses the lengths of bursts and sleeps.
    pub seed: u64,
    /// How many CPUs.
    pub cpus: u32,
    /// The time between two ticks.
    pub tick_ns: u64,
    /// For how long it is recorded. At first every CPU is idle and every thread asleep.
    pub duration_ns: u64,
    /// Every cgroup but the root, each after its parent.
    pub cgroups: Vec<Cgroup>,
    /// The threads. Their tids count up from [`Self::FIRST_TID`].
    pub tasks: Vec<Task>,
    /// Whether the recording has each cgroup's `cpu.max`.
    pub has_cpu_max: bool,
    /// Whether it has each cgroup's `cpu.stat`, from its start and its end.
    pub has_cpu_stat: bool,
}

/// A cgroup with the CPU controller.
#[derive(Clone, Debug)]
pub struct Cgroup {
    /// Its absolute path.
    pub path: String,
    /// Its `cpu.weight`, of which the default is 100.
    pub weight: u64,
    /// Its `cpu.max`.
    pub quota: Option<Quota>,
}

/// A limit on CPU time.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    /// The CPU time of one period.
    pub quota_ns: u64,
    /// The period.
    pub period_ns: u64,
    /// How long after a multiple of the period its timer fires. In Linux 6.1 this is 0.
    pub offset_ns: u64,
}

/// A thread.
#[derive(Clone, Debug)]
pub struct Task {
    /// The path of its cgroup.
    pub cgroup: String,
    /// How it is scheduled.
    pub policy: Policy,
    /// The one CPU that it may run on, if it is pinned.
    pub cpu: Option<u32>,
    /// When it wants to run.
    pub load: Load,
}

/// A scheduling policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// `SCHED_OTHER`, with a nice value from -20 to 19.
    Nice(i32),
    /// `SCHED_FIFO`, with a priority from 1 to 99. No quota applies to it.
    Fifo(u32),
}

impl Policy {
    /// The priority in the kernel's events, where lower is stronger.
    pub fn prio(self) -> u32 {
        match self {
            Self::Nice(nice) => (120 + nice) as u32,
            Self::Fifo(priority) => 99 - priority,
        }
    }
}

/// When a thread wants to run.
#[derive(Clone, Copy, Debug)]
pub enum Load {
    /// Always.
    Hog,
    /// For a fixed time at the start of each period. It skips the periods that it has missed.
    Periodic {
        /// The CPU time of one job.
        run_ns: u64,
        /// The time from one job's start to the next.
        period_ns: u64,
    },
    /// For random times, with random sleeps between.
    Bursty {
        /// The mean CPU time of a burst.
        run_ns: u64,
        /// The mean sleep.
        sleep_ns: u64,
    },
}

/// What really happened on a [`Host`].
#[derive(Clone, Debug)]
pub struct Truth {
    /// In the order of [`Host::tasks`].
    pub tasks: Vec<TaskTimes>,
    /// In the order of [`Host::cgroups`].
    pub cgroups: Vec<CpuStat>,
    /// Each stop of a cgroup on a CPU, in order of ending. The end of the recording ends the last.
    pub throttles: Vec<Throttle>,
}

/// How a thread spent its time.
#[derive(Clone, Debug, Default)]
pub struct TaskTimes {
    /// On a CPU.
    pub run_ns: u64,
    /// Runnable, and not running.
    pub wait_ns: u64,
    /// The part of `wait_ns` in which a quota stopped it.
    pub throttled_ns: u64,
}

/// A cgroup's `cpu.stat`.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuStat {
    /// How often its period timer fired.
    pub periods: u64,
    /// How often it was then throttled on some CPU.
    pub throttled_periods: u64,
    /// The length of the throttles that have ended, summed over CPUs.
    pub throttled_ns: u64,
}

/// A time in which a cgroup's own quota stopped it on one CPU.
#[derive(Clone, Copy, Debug)]
pub struct Throttle {
    /// Its place in [`Host::cgroups`].
    pub cgroup: usize,
    /// Where.
    pub cpu: u32,
    /// From when.
    pub start_ns: u64,
    /// Until when.
    pub end_ns: u64,
}

impl Host {
    /// The tid of the first of [`Self::tasks`].
    pub const FIRST_TID: u32 = 1000;

    /// Simulates into a perf.data file, which names the period timers' function itself.
    pub fn record(&self) -> (Vec<u8>, Truth) {
        use Tracepoint::{HrtimerExpire, Migrate, Switch, Wakeup};
        self.record_with(Options::new().tracepoints(&[Switch, Wakeup, Migrate, HrtimerExpire]))
    }

    /// The same, with the tracepoints and the layout of `options`.
    pub fn record_with(&self, options: Options) -> (Vec<u8>, Truth) {
        kernel::Kernel::new(self, options.cpus(self.cpus).record()).run()
    }
}
