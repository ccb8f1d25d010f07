//! Reads a timeline forwards. Only the waits that proved certain are told of, and each is closed.

use tracemill_model::Result;

use super::log::{BRIEF, CERTAIN, CHOSEN, Early, HAS_PREEMPTED, MISPLACED, PRIO_SHIFT, kind};
use super::{Current, OnCpu, Timeline};
use crate::sched::decode::event::RtPrio;
use crate::sched::state::tracker::WaitKind;

/// The start or the end of an interval.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Transition {
    /// The CPU runs this, and is in no interrupt.
    Run {
        cpu: u32,
        on_cpu: OnCpu,
    },
    Interrupt {
        cpu: u32,
        source: u32,
    },
    Enqueue(Queued),
    Dequeue(Queued, Exit),
    Timer(u32),
    /// The profiler finds the CPU's holder in the stack with this index.
    Sample {
        cpu: u32,
        stack: u32,
    },
}

/// A thread on a run queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Queued {
    pub entity: u32,
    /// It may be [`Timeline::nowhere`].
    pub cpu: u32,
    /// When its wait began, which may have been on another queue.
    pub start_ns: u64,
    /// Why, unless that was before the trace.
    pub kind: Option<WaitKind>,
    pub prio: RtPrio,
    /// Whether the run that ends its wait is preempted almost at once.
    pub runs_briefly: bool,
}

/// How a thread leaves a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    /// It joins another at once.
    Migrated,
    Ran,
    /// The trace, or the chosen time, ends.
    Cut,
}

/// Which waits to tell of.
#[derive(Clone, Copy)]
pub(crate) enum Cpus {
    Chosen = CHOSEN as isize,
    All = CERTAIN as isize,
}

#[derive(Clone, Copy)]
enum State {
    Ignored,
    Out,
    Queued { cpu: u32, start_ns: u64, kind: Option<WaitKind>, prio: RtPrio, runs_briefly: bool },
}

struct Replay<'a, F> {
    timeline: &'a Timeline,
    cpus: Cpus,
    /// By entity.
    states: Vec<State>,
    enqueues: u64,
    early: &'a [(u64, u32, Early)],
    /// When the last of the CPUs' first runs ends.
    first_runs_end_ns: u64,
    take: F,
}

impl Timeline {
    /// Calls `take` with each transition and its time, in order. Of waits, it tells only
    /// those of the entities for which `is_followed`.
    #[inline(always)]
    pub fn replay(
        &self,
        cpus: Cpus,
        is_followed: impl Fn(usize) -> bool,
        take: impl FnMut(u64, Transition),
    ) -> Result<()> {
        let state = |entity| if is_followed(entity) { State::Out } else { State::Ignored };
        let mut replay = Replay {
            timeline: self,
            cpus,
            states: (0..self.entities).map(state).collect(),
            enqueues: 0,
            early: &self.early,
            first_runs_end_ns: self
                .first_runs
                .iter()
                .flatten()
                .map(|run| run.end_ns)
                .fold(0, u64::max),
            take,
        };
        self.records.for_each(
            #[inline(always)]
            |time_ns, words| replay.record(time_ns, words),
        )?;
        (0..self.entities as u32).for_each(|one| _ = replay.dequeue(self.end_ns, one, Exit::Cut));
        Ok(())
    }
}

impl<F: FnMut(u64, Transition)> Replay<'_, F> {
    #[inline(always)]
    fn record(&mut self, time_ns: u64, words: [u32; 2]) {
        let [head, word] = words;
        let (kind, cpu) = (head % (1 << kind::BITS), (head % HAS_PREEMPTED) >> kind::BITS);
        let prio = RtPrio((head >> PRIO_SHIFT) as u8);
        if self.early.first().is_some_and(|early| early.0 <= time_ns) {
            self.begin_early(time_ns);
        }
        match kind {
            kind::CURRENT => {
                let current = Current::from_word(word);
                if let Current::Thread(entity) = current {
                    self.dequeue(time_ns, entity, Exit::Ran);
                }
                let mut on_cpu = OnCpu { current, prio, has_preempted: head & HAS_PREEMPTED != 0 };
                if time_ns <= self.first_runs_end_ns
                    && let Some(Some(first)) = self.timeline.first_runs.get(cpu as usize)
                    && (first.start_ns..=first.end_ns).contains(&time_ns)
                    && (time_ns < first.end_ns || current == first.on_cpu.current)
                {
                    on_cpu = first.on_cpu;
                }
                (self.take)(time_ns, Transition::Run { cpu, on_cpu });
            }
            kind::INTERRUPT => (self.take)(time_ns, Transition::Interrupt { cpu, source: word }),
            kind::WOKEN | kind::PREEMPTED => {
                let flags = self.timeline.flags(self.enqueues);
                self.enqueues += 1;
                if flags & self.cpus as u64 != 0 {
                    let cpu = if flags & MISPLACED != 0 { self.placement() } else { cpu };
                    let is_woken = kind == kind::WOKEN;
                    let kind = Some(if is_woken { WaitKind::Wakeup } else { WaitKind::Preemption });
                    let (entity, start_ns, runs_briefly) = (word, time_ns, flags & BRIEF != 0);
                    self.enqueue(
                        time_ns,
                        Queued { entity, cpu, start_ns, kind, prio, runs_briefly },
                    );
                }
            }
            kind::MIGRATED => {
                if let Some(queued) = self.dequeue(time_ns, word, Exit::Migrated) {
                    self.enqueue(time_ns, Queued { cpu, ..queued });
                }
            }
            kind::TIMER => (self.take)(time_ns, Transition::Timer(word)),
            _ => (self.take)(time_ns, Transition::Sample { cpu, stack: word }),
        }
    }

    /// Tells of what is known to have begun by `time_ns`, though no record says so.
    #[cold]
    fn begin_early(&mut self, time_ns: u64) {
        while let Some((&(start_ns, cpu, early), later)) = self.early.split_first()
            && start_ns <= time_ns
        {
            self.early = later;
            match early {
                Early::Run(on_cpu) => (self.take)(start_ns, Transition::Run { cpu, on_cpu }),
                Early::Wait { entity, prio, flags } if flags & self.cpus as u64 != 0 => {
                    let (kind, runs_briefly) = (None, false);
                    self.enqueue(
                        start_ns,
                        Queued { entity, cpu, start_ns, kind, prio, runs_briefly },
                    )
                }
                Early::Wait { .. } => {}
            }
        }
    }

    /// The queue of the latest enqueue, whose own CPU was only a guess.
    #[cold]
    fn placement(&self) -> u32 {
        let placements = &self.timeline.placements;
        let found = placements.binary_search_by_key(&(self.enqueues - 1), |&(number, _)| number);
        found.map_or(self.timeline.nowhere(), |index| placements[index].1)
    }

    #[inline(always)]
    fn enqueue(&mut self, time_ns: u64, queued: Queued) {
        let Queued { entity, cpu, start_ns, kind, prio, runs_briefly } = queued;
        let state = &mut self.states[entity as usize];
        if !matches!(state, State::Ignored) {
            *state = State::Queued { cpu, start_ns, kind, prio, runs_briefly };
            (self.take)(time_ns, Transition::Enqueue(queued));
        }
    }

    #[inline(always)]
    fn dequeue(&mut self, time_ns: u64, entity: u32, exit: Exit) -> Option<Queued> {
        let State::Queued { cpu, start_ns, kind, prio, runs_briefly } =
            self.states[entity as usize]
        else {
            return None;
        };
        self.states[entity as usize] = State::Out;
        let queued = Queued { entity, cpu, start_ns, kind, prio, runs_briefly };
        (self.take)(time_ns, Transition::Dequeue(queued, exit));
        Some(queued)
    }
}
