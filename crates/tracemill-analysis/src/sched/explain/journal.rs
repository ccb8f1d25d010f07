//! A compact record of who held each CPU and who was queued for it, to be read several times.
//!
//! Causes can be given only once the whole trace has told who the victims are and when quotas ran
//! out. The journal is a tenth of the size of a trace, and needs neither merging nor tracking.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::{Mutex, PoisonError};

use tracemill_model::{Result, temporary_file, temporary_file_error};

use crate::sched::WaitKind;

const LINE: usize = 16;
/// The journal moves to a temporary file when it outgrows this.
const MOST_IN_MEMORY: usize = 16 << 20;
/// From then on it is written and read in pieces that stay in the cache.
const PIECE: usize = 256 << 10;
const NOBODY: u32 = u32::MAX;
/// The marks that a [`Line::Queued`] may get later: its wait is sure, its CPU was a guess, and it
/// ended on a CPU that was chosen.
const SURE: u64 = 1;
const MISPLACED: u64 = 2;
const CHOSEN: u64 = 4;
const MARKS_IN_A_WORD: u64 = 21;

/// What is written. Threads are known by their accounts in the ledger.
#[derive(Clone, Copy, Debug)]
pub(super) enum Line {
    /// The CPU is held by this account, if that is known, and is in no interrupt.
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
pub(super) enum Happening {
    Held {
        cpu: u32,
        account: Option<u32>,
    },
    Interrupted {
        cpu: u32,
        source: u32,
    },
    /// A thread is queued on `cpu` from now on, in the wait that began at `start_ns`. That may be
    /// [`Journal::nowhere`].
    Joined {
        cpu: u32,
        account: u32,
        start_ns: u64,
    },
    /// It no longer is.
    Left {
        cpu: u32,
        account: u32,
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
        account: u32,
        waker: u32,
        length_ns: u64,
    },
}

/// How a thread leaves a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    /// It joins another at once.
    Moved,
    Ran,
    /// The trace, or the chosen time, ends.
    Cut,
}

#[derive(Default)]
pub(super) struct Journal {
    lines: Vec<[u8; LINE]>,
    file: Mutex<Option<File>>,
    lines_in_file: u64,
    failure: Option<tracemill_model::Error>,
    /// Three bits for each [`Line::Queued`].
    marks: Vec<u64>,
    queuings: u64,
    /// Waits that began before the trace showed their threads: start, CPU, account and marks.
    unannounced: Vec<(u64, u32, u32, u64)>,
    /// These are known once it is closed.
    accounts: usize,
    cpus: u32,
    end_ns: u64,
}

impl Journal {
    #[inline(always)]
    pub fn write(&mut self, time_ns: u64, cpu: u32, line: Line) {
        let (kind, word) = match line {
            Line::Held(account) => (0, account.unwrap_or(NOBODY)),
            Line::Interrupted { source } => (1, source),
            Line::Queued(account, WaitKind::Wakeup) => (2, account),
            Line::Moved(account) => (3, account),
            Line::Fired { timer } => (4, timer),
            Line::Slept(account) => (5, account),
            Line::Queued(account, WaitKind::Preemption) => (6, account),
        };
        let rest = u64::from(word) << 32 | u64::from(cpu << 3 | kind);
        self.lines.push((u128::from(rest) << 64 | u128::from(time_ns)).to_le_bytes());
        if self.lines.len() * LINE >= if self.lines_in_file > 0 { PIECE } else { MOST_IN_MEMORY } {
            self.spill();
        }
    }

    /// Writes that a wait may begin, and returns its number.
    #[inline(always)]
    pub fn queue(&mut self, time_ns: u64, cpu: u32, account: u32, kind: WaitKind) -> u64 {
        self.write(time_ns, cpu, Line::Queued(account, kind));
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

    pub fn confirm_unannounced(&mut self, start_ns: u64, cpu: u32, account: u32, is_chosen: bool) {
        self.unannounced.push((start_ns, cpu, account, sure(is_chosen)));
    }

    #[cold]
    fn spill(&mut self) {
        let mut write = || {
            let held = self.file.get_mut().unwrap_or_else(PoisonError::into_inner);
            let file = held.take().map_or_else(temporary_file, Ok)?;
            held.insert(file).write_all(self.lines.as_flattened()).map_err(temporary_file_error)
        };
        if self.failure.is_none() {
            self.failure = write().err();
        }
        self.lines_in_file += self.lines.len() as u64;
        self.lines.clear();
        self.lines.shrink_to(PIECE / LINE);
    }

    /// Ends the writing. Fails if any of it did.
    pub fn close(&mut self, accounts: usize, cpus: usize, end_ns: u64) -> Result<()> {
        (self.accounts, self.cpus, self.end_ns) = (accounts, cpus as u32, end_ns);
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
        take: impl FnMut(u64, Happening),
    ) -> Result<()> {
        self.replay_marked(CHOSEN, is_followed, take)
    }

    /// The same with the waits on every CPU.
    #[inline(always)]
    pub fn replay_everywhere(
        &self,
        is_followed: impl Fn(usize) -> bool,
        take: impl FnMut(u64, Happening),
    ) -> Result<()> {
        self.replay_marked(SURE, is_followed, take)
    }

    #[inline(always)]
    fn replay_marked(
        &self,
        wanted: u64,
        is_followed: impl Fn(usize) -> bool,
        take: impl FnMut(u64, Happening),
    ) -> Result<()> {
        let state = |account| if is_followed(account) { State::Out } else { State::Ignored };
        let mut replay = Replay {
            journal: self,
            wanted,
            states: (0..self.accounts).map(state).collect(),
            queuings: 0,
            unannounced: &self.unannounced,
            take,
        };
        let (mut piece, mut read) = (Vec::new(), 0);
        loop {
            let count = (self.lines_in_file - read).min((PIECE / LINE) as u64);
            piece.resize(count as usize, [0; LINE]);
            self.read(read, &mut piece).map_err(temporary_file_error)?;
            for &line in if count > 0 { &piece } else { &self.lines } {
                replay.line(u128::from_le_bytes(line));
            }
            read += count;
            if count == 0 {
                break;
            }
        }
        (0..self.accounts as u32)
            .for_each(|account| _ = replay.leave(self.end_ns, account, Exit::Cut));
        Ok(())
    }

    fn read(&self, first: u64, piece: &mut [[u8; LINE]]) -> std::io::Result<()> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(file) = &mut *file else { return Ok(()) };
        file.seek(SeekFrom::Start(first * LINE as u64))?;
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
    journal: &'a Journal,
    /// The mark of the waits that are told of.
    wanted: u64,
    /// By account.
    states: Vec<State>,
    queuings: u64,
    unannounced: &'a [(u64, u32, u32, u64)],
    take: F,
}

impl<F: FnMut(u64, Happening)> Replay<'_, F> {
    #[inline(always)]
    fn line(&mut self, line: u128) {
        let (time_ns, rest) = (line as u64, (line >> 64) as u64);
        let (kind, cpu, word) = (rest % 8, rest as u32 >> 3, (rest >> 32) as u32);
        while let Some((&(start_ns, cpu, account, marks), later)) = self.unannounced.split_first()
            && start_ns <= time_ns
            && kind != 5
        {
            self.unannounced = later;
            if marks & self.wanted != 0 {
                self.join(start_ns, cpu, account, start_ns, None);
            }
        }
        match kind {
            0 => {
                let account = (word != NOBODY).then_some(word);
                if let Some(account) = account {
                    self.leave(time_ns, account, Exit::Ran);
                }
                (self.take)(time_ns, Happening::Held { cpu, account });
            }
            1 => (self.take)(time_ns, Happening::Interrupted { cpu, source: word }),
            2 | 6 => {
                let marks = self.journal.marks[(self.queuings / MARKS_IN_A_WORD) as usize]
                    >> (3 * (self.queuings % MARKS_IN_A_WORD));
                self.queuings += 1;
                if marks & self.wanted != 0 {
                    let cpu = if marks & MISPLACED != 0 { self.journal.nowhere() } else { cpu };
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
            4 => (self.take)(time_ns, Happening::Fired { timer: word }),
            _ if matches!(self.states[word as usize], State::Ignored) => {}
            _ => (self.take)(0, Happening::Slept { account: word, waker: cpu, length_ns: time_ns }),
        }
    }

    #[inline(always)]
    fn join(
        &mut self,
        time_ns: u64,
        cpu: u32,
        account: u32,
        start_ns: u64,
        kind: Option<WaitKind>,
    ) {
        let state = &mut self.states[account as usize];
        if !matches!(state, State::Ignored) {
            *state = State::Queued { cpu, start_ns, kind };
            (self.take)(time_ns, Happening::Joined { cpu, account, start_ns });
        }
    }

    /// Returns the state that the account was in.
    #[inline(always)]
    fn leave(&mut self, time_ns: u64, account: u32, exit: Exit) -> State {
        let before = self.states[account as usize];
        if let State::Queued { cpu, start_ns, kind } = before {
            self.states[account as usize] = State::Out;
            (self.take)(time_ns, Happening::Left { cpu, account, start_ns, kind, exit });
        }
        before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_go_on_from_the_file_into_memory() {
        let (mut journal, waits) =
            (Journal::default(), (MOST_IN_MEMORY + 3 * PIECE) as u64 / 32 + 9);
        let long = journal.queue(0, 1, 1, WaitKind::Preemption);
        journal.confirm(long, true);
        for start_ns in 0..waits {
            let number = journal.queue(start_ns, 0, 0, WaitKind::Wakeup);
            if start_ns % 3 == 0 {
                journal.confirm(number, true);
            }
            journal.write(start_ns + 1, 0, Line::Held(Some(0)));
        }
        journal.close(2, 2, waits).unwrap();
        assert!(journal.lines_in_file > 0 && !journal.lines.is_empty());

        let mut found = Vec::new();
        let take = |time_ns, happening| {
            if let Happening::Left { start_ns, exit, .. } = happening {
                found.push((start_ns, time_ns, exit));
            }
        };
        journal.replay(|_| true, take).unwrap();
        let sure = (0..waits).step_by(3).map(|start_ns| (start_ns, start_ns + 1, Exit::Ran));
        assert!(found.into_iter().eq(sure.chain([(0, waits, Exit::Cut)])));
    }
}
