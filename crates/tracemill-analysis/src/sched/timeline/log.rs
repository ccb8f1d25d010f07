//! The records of a timeline, as they are written.

use rustc_hash::FxHashSet;
use tracemill_model::Result;

use super::sleeps::SleepLog;
use super::spill::Spill;
use crate::sched::decode::event::RtPrio;
use crate::sched::state::tracker::{ThreadId, WaitKind};

const NONE: u32 = u32::MAX;
/// The flags that an enqueue may get later: its wait is certain, its CPU was a guess, it ended on a
/// CPU that was chosen, and the run that followed was preempted within [`BRIEF_RUN_NS`].
pub(super) const CERTAIN: u64 = 1;
pub(super) const MISPLACED: u64 = 2;
pub(super) const CHOSEN: u64 = 4;
pub(super) const BRIEF: u64 = 8;
const FLAGS_IN_A_WORD: u64 = 16;

/// From Linux 6.18 a throttled thread runs until it returns to user space, which takes less than this.
pub(crate) const BRIEF_RUN_NS: u64 = 500_000;

/// What a CPU runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Current<T = u32> {
    #[default]
    Unknown,
    Idle,
    Thread(T),
}

impl<T> Current<T> {
    /// What the tracker says of a CPU, with a thread as `key` names it.
    #[inline(always)]
    pub fn of(current: Option<ThreadId>, key: impl FnOnce(ThreadId) -> T) -> Self {
        match current {
            None => Self::Unknown,
            Some(ThreadId::IDLE) => Self::Idle,
            Some(thread) => Self::Thread(key(thread)),
        }
    }

    #[inline(always)]
    pub fn thread(self) -> Option<T> {
        if let Self::Thread(thread) = self { Some(thread) } else { None }
    }
}

/// What has a CPU from some moment on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct OnCpu<T = u32> {
    pub current: Current<T>,
    pub prio: RtPrio,
    /// Whether the thread that it has just replaced is still runnable.
    pub has_preempted: bool,
}

/// A CPU's first run. Only its end need show whose it was, and at what priority.
#[derive(Clone, Copy, Debug)]
pub(super) struct FirstRun {
    pub start_ns: u64,
    pub end_ns: u64,
    pub on_cpu: OnCpu,
}

/// What is known to have begun before any record of it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Early {
    Wait { entity: u32, prio: RtPrio, flags: u64 },
    Run(OnCpu),
}

/// The kernel's report that a quota stops a cgroup on a CPU, or lets it go on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ThrottleEvent {
    pub time_ns: u64,
    pub cgroup: u64,
    pub cpu: u32,
    pub is_throttled: bool,
}

/// A record's first word has its kind, then its CPU, and in the highest bits these.
pub(super) const HAS_PREEMPTED: u32 = 1 << 23;
pub(super) const PRIO_SHIFT: u32 = 24;

pub(super) mod kind {
    pub const BITS: u32 = 3;
    pub const CURRENT: u32 = 0;
    pub const INTERRUPT: u32 = 1;
    pub const WOKEN: u32 = 2;
    pub const PREEMPTED: u32 = 3;
    pub const MIGRATED: u32 = 4;
    pub const TIMER: u32 = 5;
    pub const SAMPLE: u32 = 6;
}

#[derive(Default)]
pub(crate) struct Timeline {
    pub(super) records: Spill,
    /// Apart from the records, since most replays have no use for them.
    pub sleeps: SleepLog,
    /// Four bits for each enqueue.
    flags: Vec<u64>,
    enqueues: u64,
    /// Each with its start and its CPU.
    pub(super) early: Vec<(u64, u32, Early)>,
    /// By CPU.
    pub(super) first_runs: Vec<Option<FirstRun>>,
    /// The numbers of new threads' first enqueues, each with the CPU on which the thread then ran.
    pub(super) placements: Vec<(u64, u32)>,
    /// The entities that have run at a real-time priority.
    pub realtime: FxHashSet<u32>,
    pub throttle_events: Vec<ThrottleEvent>,
    /// When `cpu.stat` was last read.
    pub counted_until_ns: u64,
    /// These are known once it is closed.
    pub(super) entities: usize,
    cpus: u32,
    pub end_ns: u64,
}

impl Timeline {
    #[inline(always)]
    fn write(&mut self, time_ns: u64, cpu: u32, kind: u32, word: u32) {
        self.records.push(time_ns, [cpu << kind::BITS | kind, word]);
    }

    /// From now on `cpu` runs this, and is in no interrupt.
    #[inline(always)]
    pub(super) fn run(&mut self, time_ns: u64, cpu: u32, on_cpu: OnCpu) {
        let OnCpu { current, prio, has_preempted } = on_cpu;
        let rest = u32::from(prio.0) << PRIO_SHIFT | (HAS_PREEMPTED * u32::from(has_preempted));
        let word = match current {
            Current::Unknown => NONE,
            Current::Idle => NONE - 1,
            Current::Thread(entity) => entity,
        };
        if prio.is_realtime() {
            self.realtime.insert(word);
        }
        self.write(time_ns, cpu, kind::CURRENT | rest, word);
    }

    #[inline(always)]
    pub(super) fn interrupt(&mut self, time_ns: u64, cpu: u32, source: u32) {
        self.write(time_ns, cpu, kind::INTERRUPT, source);
    }

    pub(super) fn migrate(&mut self, time_ns: u64, cpu: u32, entity: u32) {
        self.write(time_ns, cpu, kind::MIGRATED, entity);
    }

    pub(super) fn fire(&mut self, time_ns: u64, cpu: u32, timer: u32) {
        self.write(time_ns, cpu, kind::TIMER, timer);
    }

    pub(super) fn sample(&mut self, time_ns: u64, cpu: u32, stack: u32) {
        self.write(time_ns, cpu, kind::SAMPLE, stack);
    }

    /// Writes that a wait may begin, and returns its number. Only its end shows if it is certain.
    #[inline(always)]
    pub(super) fn enqueue(
        &mut self,
        time_ns: u64,
        cpu: u32,
        entity: u32,
        why: WaitKind,
        prio: RtPrio,
    ) -> u64 {
        let kind = if why == WaitKind::Wakeup { kind::WOKEN } else { kind::PREEMPTED };
        self.write(time_ns, cpu, kind | u32::from(prio.0) << PRIO_SHIFT, entity);
        if self.enqueues.is_multiple_of(FLAGS_IN_A_WORD) {
            self.flags.push(0);
        }
        self.enqueues += 1;
        self.enqueues - 1
    }

    #[inline(always)]
    pub(super) fn flag(&mut self, number: u64, flags: u64) {
        self.flags[(number / FLAGS_IN_A_WORD) as usize] |=
            flags << (4 * (number % FLAGS_IN_A_WORD));
    }

    #[inline(always)]
    pub(super) fn flags(&self, number: u64) -> u64 {
        self.flags[(number / FLAGS_IN_A_WORD) as usize] >> (4 * (number % FLAGS_IN_A_WORD))
    }

    /// Ends the writing. Fails if any of it did.
    pub(super) fn close(&mut self, entities: usize, cpus: usize, end_ns: u64) -> Result<()> {
        (self.entities, self.cpus, self.end_ns) = (entities, cpus as u32, end_ns);
        let runs = (0..).zip(&self.first_runs).filter_map(|(cpu, run)| Some((cpu, (*run)?)));
        self.early.extend(runs.map(|(cpu, run)| (run.start_ns, cpu, Early::Run(run.on_cpu))));
        let first = self.first_runs.iter().flatten().filter(|run| run.on_cpu.prio.is_realtime());
        self.realtime.extend(first.filter_map(|run| run.on_cpu.current.thread()));
        self.early.sort_by_key(|&(start_ns, cpu, _)| (start_ns, cpu));
        self.placements.sort_unstable();
        self.sleeps.close().and(self.records.close())
    }

    /// The queue of threads whose CPU the trace does not show. It is numbered like one more CPU,
    /// on which nobody is ever known to run.
    pub fn nowhere(&self) -> u32 {
        self.cpus
    }

    /// How many queues there are, that one included.
    pub fn queues(&self) -> usize {
        self.cpus as usize + 1
    }
}

impl Current {
    #[inline(always)]
    pub(super) fn from_word(word: u32) -> Self {
        match NONE - word {
            0 => Self::Unknown,
            1 => Self::Idle,
            _ => Self::Thread(word),
        }
    }
}
