//! A compact record of who held each CPU and who was queued for it, to be read several times.
//!
//! Causes can be given only once the whole trace has told who the victims are and when quotas ran
//! out. The timeline is a tenth of the size of a trace, and needs neither merging nor tracking.

pub mod builder;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::{Mutex, PoisonError};

use tracemill_model::{Result, temporary_file, temporary_file_error};

use crate::sched::state::tracker::WaitKind;

const RECORD: usize = 16;
/// The timeline moves to a temporary file when it outgrows this.
const MAX_IN_MEMORY: usize = 16 << 20;
/// From then on it is written and read in pieces that stay in the cache.
const PIECE: usize = 256 << 10;
const NOBODY: u32 = u32::MAX;
/// The marks that a [`Record::Queued`] may get later: its wait is sure, its CPU was a guess, and it
/// ended on a CPU that was chosen.
const SURE: u64 = 1;
const MISPLACED: u64 = 2;
const CHOSEN: u64 = 4;
const MARKS_IN_A_WORD: u64 = 21;

/// What is written. Threads are known by their entities in the table.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Record {
    /// The CPU is held by this entity, if that is known, and is in no interrupt.
    Held(Option<u32>),
    Interrupted {
        source: u32,
    },
    /// A wait may begin. Whether it is sure is known only when it ends.
    Queued(u32, WaitKind),
    Moved(u32),
    Fired {
        timer: u32,
    },
    /// This line has a length in place of its time, and the waking thread in place of its CPU.
    Slept(u32),
}

/// What is read: the same, with only the sure waits, and each of them closed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Transition {
    Held {
        cpu: u32,
        entity: Option<u32>,
    },
    Interrupted {
        cpu: u32,
        source: u32,
    },
    /// A thread is queued on `cpu` from now on, in the wait that began at `start_ns`. That may be
    /// [`Timeline::nowhere`].
    Joined {
        cpu: u32,
        entity: u32,
        start_ns: u64,
    },
    /// It no longer is.
    Left {
        cpu: u32,
        entity: u32,
        start_ns: u64,
        /// Why the wait began, unless that was before the trace.
        kind: Option<WaitKind>,
        exit: Exit,
    },
    Fired {
        timer: u32,
    },
    /// `waker` is the index of a thread, or 0 for an interrupt.
    Slept {
        entity: u32,
        waker: u32,
        length_ns: u64,
    },
}

/// How a thread leaves a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    /// It joins another at once.
    Moved,
    Ran,
    /// The trace, or the chosen time, ends.
    Cut,
}

#[derive(Default)]
pub(crate) struct Timeline {
    records: Vec<[u8; RECORD]>,
    file: Mutex<Option<File>>,
    records_in_file: u64,
    failure: Option<tracemill_model::Error>,
    /// Three bits for each [`Record::Queued`].
    marks: Vec<u64>,
    queuings: u64,
    /// Waits that began before the trace showed their threads: start, CPU, entity and marks.
    unannounced: Vec<(u64, u32, u32, u64)>,
    /// These are known once it is closed.
    entities: usize,
    cpus: u32,
    end_ns: u64,
}

impl Timeline {
    #[inline(always)]
    pub fn write(&mut self, time_ns: u64, cpu: u32, record: Record) {
        let (kind, word) = match record {
            Record::Held(entity) => (0, entity.unwrap_or(NOBODY)),
            Record::Interrupted { source } => (1, source),
            Record::Queued(entity, WaitKind::Wakeup) => (2, entity),
            Record::Moved(entity) => (3, entity),
            Record::Fired { timer } => (4, timer),
            Record::Slept(entity) => (5, entity),
            Record::Queued(entity, WaitKind::Preemption) => (6, entity),
        };
        let rest = u64::from(word) << 32 | u64::from(cpu << 3 | kind);
        self.records.push((u128::from(rest) << 64 | u128::from(time_ns)).to_le_bytes());
        if self.records.len() * RECORD
            >= if self.records_in_file > 0 { PIECE } else { MAX_IN_MEMORY }
        {
            self.spill();
        }
    }

    /// Writes that a wait may begin, and returns its number.
    #[inline(always)]
    pub fn queue(&mut self, time_ns: u64, cpu: u32, entity: u32, kind: WaitKind) -> u64 {
        self.write(time_ns, cpu, Record::Queued(entity, kind));
        if self.queuings.is_multiple_of(MARKS_IN_A_WORD) {
            self.marks.push(0);
        }
        self.queuings += 1;
        self.queuings - 1
    }

    #[inline(always)]
    pub fn confirm(&mut self, number: u64, is_chosen: bool) {
        self.mark(number, sure(is_chosen));
    }

    pub fn misplace(&mut self, number: u64) {
        self.mark(number, MISPLACED);
    }

    #[inline(always)]
    fn mark(&mut self, number: u64, mark: u64) {
        self.marks[(number / MARKS_IN_A_WORD) as usize] |= mark << (3 * (number % MARKS_IN_A_WORD));
    }

    pub fn confirm_unannounced(&mut self, start_ns: u64, cpu: u32, entity: u32, is_chosen: bool) {
        self.unannounced.push((start_ns, cpu, entity, sure(is_chosen)));
    }

    #[cold]
    fn spill(&mut self) {
        let mut write = || {
            let held = self.file.get_mut().unwrap_or_else(PoisonError::into_inner);
            let file = held.take().map_or_else(temporary_file, Ok)?;
            held.insert(file).write_all(self.records.as_flattened()).map_err(temporary_file_error)
        };
        if self.failure.is_none() {
            self.failure = write().err();
        }
        self.records_in_file += self.records.len() as u64;
        self.records.clear();
        self.records.shrink_to(PIECE / RECORD);
    }

    /// Ends the writing. Fails if any of it did.
    pub fn close(&mut self, entities: usize, cpus: usize, end_ns: u64) -> Result<()> {
        (self.entities, self.cpus, self.end_ns) = (entities, cpus as u32, end_ns);
        self.unannounced.sort_unstable();
        self.failure.take().map_or(Ok(()), Err)
    }

    /// The queue of threads whose CPU the trace does not show. It is numbered like one more CPU,
    /// which nobody is ever known to hold.
    pub fn nowhere(&self) -> u32 {
        self.cpus
    }

    /// How many queues there are, that one included.
    pub fn queues(&self) -> usize {
        self.cpus as usize + 1
    }

    /// Calls `take` with each happening and its time, in order. Of waits and sleeps, it tells only
    /// those of the accounts for which `is_followed`, and only the waits on the chosen CPUs.
    #[inline(always)]
    pub fn replay(
        &self,
        is_followed: impl Fn(usize) -> bool,
        take: impl FnMut(u64, Transition),
    ) -> Result<()> {
        self.replay_marked(CHOSEN, is_followed, take)
    }

    /// The same with the waits on every CPU.
    #[inline(always)]
    pub fn replay_everywhere(
        &self,
        is_followed: impl Fn(usize) -> bool,
        take: impl FnMut(u64, Transition),
    ) -> Result<()> {
        self.replay_marked(SURE, is_followed, take)
    }

    #[inline(always)]
    fn replay_marked(
        &self,
        wanted: u64,
        is_followed: impl Fn(usize) -> bool,
        take: impl FnMut(u64, Transition),
    ) -> Result<()> {
        let state = |entity| if is_followed(entity) { State::Out } else { State::Ignored };
        let mut replay = Replay {
            timeline: self,
            wanted,
            states: (0..self.entities).map(state).collect(),
            queuings: 0,
            unannounced: &self.unannounced,
            take,
        };
        let (mut piece, mut read) = (Vec::new(), 0);
        loop {
            let count = (self.records_in_file - read).min((PIECE / RECORD) as u64);
            piece.resize(count as usize, [0; RECORD]);
            self.read(read, &mut piece).map_err(temporary_file_error)?;
            for &record in if count > 0 { &piece } else { &self.records } {
                replay.record(u128::from_le_bytes(record));
            }
            read += count;
            if count == 0 {
                break;
            }
        }
        (0..self.entities as u32)
            .for_each(|entity| _ = replay.leave(self.end_ns, entity, Exit::Cut));
        Ok(())
    }

    fn read(&self, first: u64, piece: &mut [[u8; RECORD]]) -> std::io::Result<()> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(file) = &mut *file else { return Ok(()) };
        file.seek(SeekFrom::Start(first * RECORD as u64))?;
        file.read_exact(piece.as_flattened_mut())
    }
}

#[inline(always)]
fn sure(is_chosen: bool) -> u64 {
    SURE | (CHOSEN * u64::from(is_chosen))
}

#[derive(Clone, Copy)]
enum State {
    Ignored,
    Out,
    Queued { cpu: u32, start_ns: u64, kind: Option<WaitKind> },
}

struct Replay<'a, F> {
    timeline: &'a Timeline,
    /// The mark of the waits that are told of.
    wanted: u64,
    /// By entity.
    states: Vec<State>,
    queuings: u64,
    unannounced: &'a [(u64, u32, u32, u64)],
    take: F,
}

impl<F: FnMut(u64, Transition)> Replay<'_, F> {
    #[inline(always)]
    fn record(&mut self, record: u128) {
        let (time_ns, rest) = (record as u64, (record >> 64) as u64);
        let (kind, cpu, word) = (rest % 8, rest as u32 >> 3, (rest >> 32) as u32);
        while let Some((&(start_ns, cpu, entity, marks), later)) = self.unannounced.split_first()
            && start_ns <= time_ns
            && kind != 5
        {
            self.unannounced = later;
            if marks & self.wanted != 0 {
                self.join(start_ns, cpu, entity, start_ns, None);
            }
        }
        match kind {
            0 => {
                let entity = (word != NOBODY).then_some(word);
                if let Some(entity) = entity {
                    self.leave(time_ns, entity, Exit::Ran);
                }
                (self.take)(time_ns, Transition::Held { cpu, entity });
            }
            1 => (self.take)(time_ns, Transition::Interrupted { cpu, source: word }),
            2 | 6 => {
                let marks = self.timeline.marks[(self.queuings / MARKS_IN_A_WORD) as usize]
                    >> (3 * (self.queuings % MARKS_IN_A_WORD));
                self.queuings += 1;
                if marks & self.wanted != 0 {
                    let cpu = if marks & MISPLACED != 0 { self.timeline.nowhere() } else { cpu };
                    let kind = if kind == 2 { WaitKind::Wakeup } else { WaitKind::Preemption };
                    self.join(time_ns, cpu, word, time_ns, Some(kind));
                }
            }
            3 => {
                if let State::Queued { start_ns, kind, .. } = self.leave(time_ns, word, Exit::Moved)
                {
                    self.join(time_ns, cpu, word, start_ns, kind);
                }
            }
            4 => (self.take)(time_ns, Transition::Fired { timer: word }),
            _ if matches!(self.states[word as usize], State::Ignored) => {}
            _ => (self.take)(0, Transition::Slept { entity: word, waker: cpu, length_ns: time_ns }),
        }
    }

    #[inline(always)]
    fn join(&mut self, time_ns: u64, cpu: u32, entity: u32, start_ns: u64, kind: Option<WaitKind>) {
        let state = &mut self.states[entity as usize];
        if !matches!(state, State::Ignored) {
            *state = State::Queued { cpu, start_ns, kind };
            (self.take)(time_ns, Transition::Joined { cpu, entity, start_ns });
        }
    }

    /// Returns the state that the entity was in.
    #[inline(always)]
    fn leave(&mut self, time_ns: u64, entity: u32, exit: Exit) -> State {
        let before = self.states[entity as usize];
        if let State::Queued { cpu, start_ns, kind } = before {
            self.states[entity as usize] = State::Out;
            (self.take)(time_ns, Transition::Left { cpu, entity, start_ns, kind, exit });
        }
        before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_go_on_from_the_file_into_memory() {
        let (mut timeline, waits) =
            (Timeline::default(), (MAX_IN_MEMORY + 3 * PIECE) as u64 / 32 + 9);
        let long = timeline.queue(0, 1, 1, WaitKind::Preemption);
        timeline.confirm(long, true);
        for start_ns in 0..waits {
            let number = timeline.queue(start_ns, 0, 0, WaitKind::Wakeup);
            if start_ns % 3 == 0 {
                timeline.confirm(number, true);
            }
            timeline.write(start_ns + 1, 0, Record::Held(Some(0)));
        }
        timeline.close(2, 2, waits).unwrap();
        assert!(timeline.records_in_file > 0 && !timeline.records.is_empty());

        let mut found = Vec::new();
        let take = |time_ns, transition| {
            if let Transition::Left { start_ns, exit, .. } = transition {
                found.push((start_ns, time_ns, exit));
            }
        };
        timeline.replay(|_| true, take).unwrap();
        let sure = (0..waits).step_by(3).map(|start_ns| (start_ns, start_ns + 1, Exit::Ran));
        assert!(found.into_iter().eq(sure.chain([(0, waits, Exit::Cut)])));
    }
}
