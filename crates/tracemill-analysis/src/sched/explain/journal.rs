//! A compact record of who held each CPU and who was queued for it, to be read several times.
//!
//! Causes can be given only once the whole trace has told who the victims are and when quotas ran
//! out. The journal is a tenth of the size of a trace, and needs neither merging nor tracking.

use std::fs::File;
use std::io::{Read, Seek, Write};

use tracemill_model::{Result, temporary_file, temporary_file_error};

use crate::sched::WaitKind;

const LINE: usize = 16;
/// The journal moves to a temporary file when it outgrows this.
const MOST_IN_MEMORY: usize = 4 << 20;
/// From then on it is written and read in pieces that stay in the cache.
const PIECE: usize = 256 << 10;
const NOBODY: u32 = u32::MAX;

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
    /// A thread is queued on `cpu` from now on, in the wait that began at `start_ns`.
    Joined {
        cpu: u32,
        account: u32,
        start_ns: u64,
        /// Why the wait began, if it begins now and the trace shows why.
        kind: Option<WaitKind>,
    },
    /// It no longer is. Unless `is_last`, it joins another queue at once.
    Left {
        cpu: u32,
        account: u32,
        start_ns: u64,
        is_last: bool,
    },
    Fired {
        cpu: u32,
        timer: u32,
    },
    /// `waker` is the index of a thread, or 0 for an interrupt.
    Slept {
        account: u32,
        waker: u32,
        length_ns: u64,
    },
}

#[derive(Default)]
pub(super) struct Journal {
    lines: Vec<[u8; LINE]>,
    file: Option<File>,
    lines_in_file: u64,
    failure: Option<tracemill_model::Error>,
    /// A bit for each [`Line::Queued`]: whether that wait is sure.
    sure: Vec<u64>,
    queuings: u64,
    /// Waits that began before the trace showed their threads: start, CPU and account.
    unannounced: Vec<(u64, u32, u32)>,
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
        if self.lines.len() * LINE >= if self.file.is_some() { PIECE } else { MOST_IN_MEMORY } {
            self.spill();
        }
    }

    /// Writes that a wait may begin, and returns its number.
    #[inline(always)]
    pub fn queue(&mut self, time_ns: u64, cpu: u32, account: u32, kind: WaitKind) -> u64 {
        self.write(time_ns, cpu, Line::Queued(account, kind));
        if self.queuings.is_multiple_of(64) {
            self.sure.push(0);
        }
        self.queuings += 1;
        self.queuings - 1
    }

    #[inline(always)]
    pub fn confirm(&mut self, number: u64) {
        self.sure[(number / 64) as usize] |= 1 << (number % 64);
    }

    pub fn confirm_unannounced(&mut self, start_ns: u64, cpu: u32, account: u32) {
        self.unannounced.push((start_ns, cpu, account));
    }

    #[cold]
    fn spill(&mut self) {
        let mut write = || {
            let file = self.file.take().map_or_else(temporary_file, Ok)?;
            self.file
                .insert(file)
                .write_all(self.lines.as_flattened())
                .map_err(temporary_file_error)
        };
        if self.failure.is_none() {
            self.failure = write().err();
        }
        self.lines_in_file += self.lines.len() as u64;
        self.lines.clear();
    }

    /// Ends the writing. Fails if any of it did.
    pub fn close(&mut self) -> Result<()> {
        self.unannounced.sort_unstable();
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Calls `take` with each happening and its time, in order. Waits still open end at `end_ns`.
    #[inline(always)]
    pub fn replay(
        &self,
        accounts: usize,
        end_ns: u64,
        take: impl FnMut(u64, Happening),
    ) -> Result<()> {
        let mut replay = Replay {
            journal: self,
            waits: vec![None; accounts],
            queuings: 0,
            unannounced: &self.unannounced,
            take,
        };
        let (mut piece, mut unread) = (Vec::new(), self.lines_in_file);
        if let Some(mut file) = self.file.as_ref() {
            file.rewind().map_err(temporary_file_error)?;
        }
        loop {
            let count = unread.min((PIECE / LINE) as u64);
            unread -= count;
            piece.resize(count as usize, [0; LINE]);
            if let Some(mut file) = self.file.as_ref() {
                file.read_exact(piece.as_flattened_mut()).map_err(temporary_file_error)?;
            }
            for &line in if count > 0 { &piece } else { &self.lines } {
                replay.line(u128::from_le_bytes(line));
            }
            if count == 0 {
                break;
            }
        }
        (0..accounts as u32).for_each(|account| replay.leave(end_ns, account));
        Ok(())
    }
}

struct Replay<'a, F> {
    journal: &'a Journal,
    /// The CPU and the start of each account's sure wait, if it is in one.
    waits: Vec<Option<(u32, u64)>>,
    queuings: u64,
    unannounced: &'a [(u64, u32, u32)],
    take: F,
}

impl<F: FnMut(u64, Happening)> Replay<'_, F> {
    #[inline(always)]
    fn line(&mut self, line: u128) {
        let (time_ns, rest) = (line as u64, (line >> 64) as u64);
        let (kind, cpu, word) = (rest % 8, rest as u32 >> 3, (rest >> 32) as u32);
        if kind == 5 {
            return (self.take)(
                0,
                Happening::Slept { account: word, waker: cpu, length_ns: time_ns },
            );
        }
        while let Some((&(start_ns, cpu, account), later)) = self.unannounced.split_first()
            && start_ns <= time_ns
        {
            self.unannounced = later;
            self.join(start_ns, cpu, account, start_ns, None);
        }
        match kind {
            0 => {
                let account = (word != NOBODY).then_some(word);
                account.into_iter().for_each(|account| self.leave(time_ns, account));
                (self.take)(time_ns, Happening::Held { cpu, account });
            }
            1 => (self.take)(time_ns, Happening::Interrupted { cpu, source: word }),
            2 | 6 => {
                if self.journal.sure[(self.queuings / 64) as usize] >> (self.queuings % 64) & 1 == 1
                {
                    let kind = if kind == 2 { WaitKind::Wakeup } else { WaitKind::Preemption };
                    self.join(time_ns, cpu, word, time_ns, Some(kind));
                }
                self.queuings += 1;
            }
            3 => {
                if let Some((from, start_ns)) = self.waits[word as usize] {
                    (self.take)(
                        time_ns,
                        Happening::Left { cpu: from, account: word, start_ns, is_last: false },
                    );
                    self.join(time_ns, cpu, word, start_ns, None);
                }
            }
            _ => (self.take)(time_ns, Happening::Fired { cpu, timer: word }),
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
        self.waits[account as usize] = Some((cpu, start_ns));
        (self.take)(time_ns, Happening::Joined { cpu, account, start_ns, kind });
    }

    #[inline(always)]
    fn leave(&mut self, time_ns: u64, account: u32) {
        if let Some((cpu, start_ns)) = self.waits[account as usize].take() {
            (self.take)(time_ns, Happening::Left { cpu, account, start_ns, is_last: true });
        }
    }
}
