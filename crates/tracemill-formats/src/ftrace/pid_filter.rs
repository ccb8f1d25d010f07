//! Recognises a recording of some threads, as from `trace-cmd record -P` or `-F`. No option of the
//! file tells of that.
//!
//! The kernel keeps the events of the chosen threads, the wakeups of them, and the switches to and
//! from them. So other threads do appear, but with events missing, and never on both sides of a
//! switch. A whole machine's trace can lack an event too, but it has such switches.

use rustc_hash::{FxHashMap, FxHashSet};
use tracemill_model::{EventType, PayloadInt};

/// One missing switch may be a fault of the kernel's.
const MIN_MISSED_SWITCHES: u64 = 2;
/// A very short run has no `sched_stat_runtime`, but not each of this many.
const MIN_UNACCOUNTED_RUNS: u64 = 3;
/// A quiet machine can have one thread in every switch for some tenths of a second, but not for this.
const MIN_LONE_NS: u64 = 1_000_000_000;
/// Past this many different switches, threads are no longer told apart.
const MAX_PAIRS: usize = 1 << 20;
/// Threads with a priority below this are real-time, and have no `sched_stat_runtime`.
const MAX_RT_PRIO: i64 = 100;

/// The fields of a tracepoint that show whether the recording was filtered by pid.
pub enum SchedFields {
    Switch { prev: PayloadInt, prio: PayloadInt, comm: usize, next: PayloadInt },
    Runtime { running: PayloadInt },
    Wakeup { running: PayloadInt },
}

impl SchedFields {
    pub fn of(event_type: &EventType) -> Option<Self> {
        let int = |name| event_type.field(name)?.as_payload_int();
        Some(match event_type.name.as_str() {
            "sched:sched_switch" => Self::Switch {
                prev: int("prev_pid")?,
                prio: int("prev_prio")?,
                comm: event_type.field("prev_comm")?.offset as usize,
                next: int("next_pid")?,
            },
            "sched:sched_stat_runtime" => Self::Runtime { running: int("common_pid")? },
            "sched:sched_waking" | "sched:sched_wakeup" => {
                Self::Wakeup { running: int("common_pid")? }
            }
            _ => return None,
        })
    }
}

#[derive(Default)]
pub struct Evidence {
    /// The two threads of each switch.
    pairs: FxHashSet<(i64, i64)>,
    /// Threads that have events which the filter would have dropped, were they not chosen.
    shown: FxHashSet<i64>,
    /// Threads that got or left a CPU with no switch, and how often that was seen.
    hidden: FxHashSet<i64>,
    missed_switches: u64,
    /// By thread, its runs with no `sched_stat_runtime`.
    unaccounted: FxHashMap<i64, u64>,
    /// trace-cmd filters out some events of its own processes.
    recorders: FxHashSet<i64>,
    /// The first switch and the last, in ticks.
    span: Option<(u64, u64)>,
    cpu: Cpu,
}

/// What is known of the CPU whose events are being taken.
#[derive(Default)]
struct Cpu {
    current: Option<i64>,
    /// Whether `current` has had a `sched_stat_runtime`, once any thread has.
    is_accounted: Option<bool>,
    /// Threads that ran without one. A later one shows that the tracepoint was still on.
    unaccounted: FxHashMap<i64, u64>,
}

impl Evidence {
    /// The next event is of another CPU, or follows a loss.
    pub fn restart(&mut self) {
        self.cpu = Cpu::default();
    }

    pub fn add(&mut self, fields: &SchedFields, ticks: u64, payload: &[u8]) -> Option<()> {
        if self.pairs.len().max(self.shown.len()).max(self.hidden.len()) >= MAX_PAIRS {
            return None;
        }
        match fields {
            SchedFields::Wakeup { running } => self.see_running(running.read(payload)?),
            SchedFields::Runtime { running } => {
                self.shown.insert(running.read(payload)?);
                self.cpu.is_accounted = Some(true);
                for (tid, runs) in self.cpu.unaccounted.drain() {
                    *self.unaccounted.entry(tid).or_default() += runs;
                }
            }
            SchedFields::Switch { prev, prio, comm, next } => {
                let (prev, next) = (prev.read(payload)?, next.read(payload)?);
                self.see_running(prev);
                if payload.get(*comm..)?.starts_with(b"trace-cmd\0") {
                    self.recorders.insert(prev);
                } else if self.cpu.is_accounted == Some(false)
                    && prev != 0
                    && prio.read(payload)? >= MAX_RT_PRIO
                {
                    *self.cpu.unaccounted.entry(prev).or_default() += 1;
                }
                self.cpu.is_accounted = self.cpu.is_accounted.map(|_| false);
                self.cpu.current = Some(next);
                self.pairs.insert((prev, next));
                let (first, last) = self.span.unwrap_or((ticks, ticks));
                self.span = Some((first.min(ticks), last.max(ticks)));
            }
        }
        Some(())
    }

    fn see_running(&mut self, tid: i64) {
        if let Some(current) = self.cpu.current.as_mut().filter(|current| **current != tid) {
            self.hidden.extend([std::mem::replace(current, tid), tid]);
            self.missed_switches += 1;
        }
    }

    /// Whether the events so far fit a filter, so that the rest are worth reading.
    pub fn is_suspect(&self) -> bool {
        self.lone_thread().is_some() || self.chosen_by_missing_events().is_some()
    }

    /// The threads that the filter chose, if there was one. `length_ns` is the time between ticks.
    pub fn chosen(&self, cpus: u32, length_ns: impl Fn(u64, u64) -> u64) -> Option<FxHashSet<i64>> {
        let is_long = length_ns(self.span?.0, self.span?.1) >= MIN_LONE_NS;
        let lone = self.lone_thread().filter(|_| cpus > 1 && is_long);
        self.chosen_by_missing_events().or(lone.map(|tid| FxHashSet::from_iter([tid])))
    }

    fn chosen_by_missing_events(&self) -> Option<FxHashSet<i64>> {
        let is_unaccounted =
            |tid| self.unaccounted.contains_key(&tid) && !self.shown.contains(&tid);
        let is_hidden = |tid: i64| tid == 0 || self.hidden.contains(&tid) || is_unaccounted(tid);
        let is_refuted = self.pairs.iter().any(|&(prev, next)| is_hidden(prev) && is_hidden(next))
            || self.shown.iter().any(|&tid| is_hidden(tid));
        let lacks_switches = self.missed_switches >= MIN_MISSED_SWITCHES
            && self.hidden.iter().any(|tid| *tid != 0 && !self.recorders.contains(tid));
        let lacks_runtime = (self.unaccounted.iter())
            .any(|(&tid, &runs)| runs >= MIN_UNACCOUNTED_RUNS && is_unaccounted(tid));
        let sides = self.pairs.iter().flat_map(|&(prev, next)| [(prev, next), (next, prev)]);
        let partners = sides.filter(|&(_, other)| is_hidden(other)).map(|(tid, _)| tid);
        ((lacks_switches || lacks_runtime) && !is_refuted)
            .then(|| partners.chain(self.shown.iter().copied()).collect())
    }

    /// The thread that is in every switch, if no other has events of its own.
    fn lone_thread(&self) -> Option<i64> {
        let &(prev, next) = self.pairs.iter().next()?;
        [prev, next].into_iter().find(|&tid| {
            tid != 0
                && !self.hidden.contains(&tid)
                && self.pairs.iter().all(|&(prev, next)| tid == prev || tid == next)
                && self.shown.iter().all(|&other| other == tid)
        })
    }
}
