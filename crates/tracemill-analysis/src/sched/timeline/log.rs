//! The records of a timeline, as they are written.

use tracemill_model::Result;

use super::spill::Spill;
use crate::sched::state::tracker::{ThreadId, WaitKind};

const NONE: u32 = u32::MAX;
/// The flags that an enqueue may get later: its wait is certain, its CPU was a guess, and it ended
/// on a CPU that was chosen.
pub(super) const CERTAIN: u64 = 1;
pub(super) const MISPLACED: u64 = 2;
pub(super) const CHOSEN: u64 = 4;
const FLAGS_IN_A_WORD: u64 = 21;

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

/// One sleep of a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sleep {
    pub start_ns: u64,
    pub end_ns: u64,
    pub is_uninterruptible: bool,
    /// Who ended it. The idle task stands for an interrupt.
    pub waker: Option<ThreadId>,
    /// The id of the call chain with which it began.
    pub stack: Option<u32>,
}

/// A record's kind, in the low bits of its CPU's word.
pub(super) mod kind {
    pub const BITS: u32 = 3;
    pub const CURRENT: u32 = 0;
    pub const INTERRUPT: u32 = 1;
    pub const WOKEN: u32 = 2;
    pub const PREEMPTED: u32 = 3;
    pub const MIGRATED: u32 = 4;
    pub const TIMER: u32 = 5;
    /// It has the sleep's state in place of a CPU, and the rest of the sleep follows it.
    pub const SLEEP: u32 = 6;
}

#[derive(Default)]
pub(crate) struct Timeline {
    pub(super) records: Spill,
    /// Three bits for each enqueue.
    flags: Vec<u64>,
    enqueues: u64,
    /// Waits that began before the trace showed their threads: start, CPU, entity and flags.
    pub(super) early_waits: Vec<(u64, u32, u32, u64)>,
    /// These are known once it is closed.
    pub(super) entities: usize,
    cpus: u32,
    pub(super) end_ns: u64,
}

impl Timeline {
    #[inline(always)]
    fn write(&mut self, time_ns: u64, cpu: u32, kind: u32, word: u32) {
        self.records.push(time_ns, [cpu << kind::BITS | kind, word]);
    }

    /// From now on `cpu` runs `current`, and is in no interrupt.
    #[inline(always)]
    pub(super) fn run(&mut self, time_ns: u64, cpu: u32, current: Current) {
        let word = match current {
            Current::Unknown => NONE,
            Current::Idle => NONE - 1,
            Current::Thread(entity) => entity,
        };
        self.write(time_ns, cpu, kind::CURRENT, word);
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

    pub(super) fn sleep(&mut self, entity: u32, sleep: Sleep) {
        self.write(sleep.start_ns, sleep.is_uninterruptible.into(), kind::SLEEP, entity);
        self.records.push(sleep.end_ns, sleep.words());
    }

    /// Writes that a wait may begin, and returns its number. Only its end shows if it is certain.
    #[inline(always)]
    pub(super) fn enqueue(&mut self, time_ns: u64, cpu: u32, entity: u32, why: WaitKind) -> u64 {
        let kind = if why == WaitKind::Wakeup { kind::WOKEN } else { kind::PREEMPTED };
        self.write(time_ns, cpu, kind, entity);
        if self.enqueues.is_multiple_of(FLAGS_IN_A_WORD) {
            self.flags.push(0);
        }
        self.enqueues += 1;
        self.enqueues - 1
    }

    #[inline(always)]
    pub(super) fn flag(&mut self, number: u64, flags: u64) {
        self.flags[(number / FLAGS_IN_A_WORD) as usize] |=
            flags << (3 * (number % FLAGS_IN_A_WORD));
    }

    #[inline(always)]
    pub(super) fn flags(&self, number: u64) -> u64 {
        self.flags[(number / FLAGS_IN_A_WORD) as usize] >> (3 * (number % FLAGS_IN_A_WORD))
    }

    /// Ends the writing. Fails if any of it did.
    pub(super) fn close(&mut self, entities: usize, cpus: usize, end_ns: u64) -> Result<()> {
        (self.entities, self.cpus, self.end_ns) = (entities, cpus as u32, end_ns);
        self.early_waits.sort_unstable();
        self.records.close()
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

impl Sleep {
    /// Its waker and its stack.
    pub(super) fn words(&self) -> [u32; 2] {
        [self.waker.map_or(NONE, |waker| waker.0), self.stack.unwrap_or(NONE)]
    }

    pub(super) fn new(
        start_ns: u64,
        end_ns: u64,
        is_uninterruptible: bool,
        words: [u32; 2],
    ) -> Self {
        let [waker, stack] = words.map(|word| (word != NONE).then_some(word));
        Self { start_ns, end_ns, is_uninterruptible, waker: waker.map(ThreadId), stack }
    }
}
