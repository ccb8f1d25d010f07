//! Reads a timeline forwards. Only the waits that proved certain are told of, and each is closed.

use tracemill_model::Result;

use super::log::{CERTAIN, CHOSEN, MISPLACED, kind};
use super::{Current, Sleep, Timeline};
use crate::sched::state::tracker::WaitKind;

/// The start or the end of an interval.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Transition {
    /// The CPU runs this, and is in no interrupt.
    Run {
        cpu: u32,
        current: Current,
    },
    Interrupt {
        cpu: u32,
        source: u32,
    },
    Enqueue(Queued),
    Dequeue(Queued, Exit),
    Timer(u32),
    /// A sleep is told of after the fact, and with the time 0.
    Sleep {
        entity: u32,
        sleep: Sleep,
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
    Queued { cpu: u32, start_ns: u64, kind: Option<WaitKind> },
}

struct Replay<'a, F> {
    timeline: &'a Timeline,
    cpus: Cpus,
    /// By entity.
    states: Vec<State>,
    enqueues: u64,
    early_waits: &'a [(u64, u32, u32, u64)],
    /// The first record of a sleep, until its second comes.
    sleep: Option<(u64, bool, u32)>,
    take: F,
}

impl Timeline {
    /// Calls `take` with each transition and its time, in order. Of waits and sleeps, it tells only
    /// those of the entities for which `is_followed`.
    #[inline(always)]
    pub fn replay(
        &self,
        cpus: Cpus,
        is_followed: impl Fn(usize) -> bool,
        take: impl FnMut(u64, Transition),
    ) -> Result<()> {
        let state = |entity| if is_followed(entity) { State::Out } else { State::Ignored };
        let (states, early_waits) = ((0..self.entities).map(state).collect(), &self.early_waits);
        let mut replay =
            Replay { timeline: self, cpus, states, enqueues: 0, early_waits, sleep: None, take };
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
        let (kind, cpu, word) = (words[0] % (1 << kind::BITS), words[0] >> kind::BITS, words[1]);
        if let Some((start_ns, is_uninterruptible, entity)) = self.sleep {
            self.sleep = None;
            if !matches!(self.states[entity as usize], State::Ignored) {
                let sleep = Sleep::new(start_ns, time_ns, is_uninterruptible, words);
                (self.take)(0, Transition::Sleep { entity, sleep });
            }
            return;
        }
        while let Some((&(start_ns, cpu, entity, flags), later)) = self.early_waits.split_first()
            && start_ns <= time_ns
        {
            self.early_waits = later;
            if flags & self.cpus as u64 != 0 {
                self.enqueue(start_ns, Queued { entity, cpu, start_ns, kind: None });
            }
        }
        match kind {
            kind::CURRENT => {
                let current = Current::from_word(word);
                if let Current::Thread(entity) = current {
                    self.dequeue(time_ns, entity, Exit::Ran);
                }
                (self.take)(time_ns, Transition::Run { cpu, current });
            }
            kind::INTERRUPT => (self.take)(time_ns, Transition::Interrupt { cpu, source: word }),
            kind::WOKEN | kind::PREEMPTED => {
                let flags = self.timeline.flags(self.enqueues);
                self.enqueues += 1;
                if flags & self.cpus as u64 != 0 {
                    let cpu = if flags & MISPLACED != 0 { self.timeline.nowhere() } else { cpu };
                    let is_woken = kind == kind::WOKEN;
                    let kind = Some(if is_woken { WaitKind::Wakeup } else { WaitKind::Preemption });
                    self.enqueue(time_ns, Queued { entity: word, cpu, start_ns: time_ns, kind });
                }
            }
            kind::MIGRATED => {
                if let Some(queued) = self.dequeue(time_ns, word, Exit::Migrated) {
                    self.enqueue(time_ns, Queued { cpu, ..queued });
                }
            }
            kind::TIMER => (self.take)(time_ns, Transition::Timer(word)),
            _ => self.sleep = Some((time_ns, cpu != 0, word)),
        }
    }

    #[inline(always)]
    fn enqueue(&mut self, time_ns: u64, queued @ Queued { entity, cpu, start_ns, kind }: Queued) {
        let state = &mut self.states[entity as usize];
        if !matches!(state, State::Ignored) {
            *state = State::Queued { cpu, start_ns, kind };
            (self.take)(time_ns, Transition::Enqueue(queued));
        }
    }

    #[inline(always)]
    fn dequeue(&mut self, time_ns: u64, entity: u32, exit: Exit) -> Option<Queued> {
        let State::Queued { cpu, start_ns, kind } = self.states[entity as usize] else {
            return None;
        };
        self.states[entity as usize] = State::Out;
        let queued = Queued { entity, cpu, start_ns, kind };
        (self.take)(time_ns, Transition::Dequeue(queued, exit));
        Some(queued)
    }
}
