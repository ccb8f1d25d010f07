//! The sleeps of all threads, in the order in which those ran again.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::ops::Range;

use tracemill_model::filter::Window;
use tracemill_model::{Error, Result};

pub(crate) use super::disks::DiskUse;
use super::spill::Spill;
use crate::sched::decode::tables::StackId;
use crate::sched::state::tracker::ThreadId;

const NONE: u32 = u32::MAX;
const UNINTERRUPTIBLE: u32 = 1;
const BIRTH: u32 = 2;
const MARKED: u32 = 4;
const HAS_WAKING: u32 = 8;
const HAS_DISK: u32 = 16;
const SLEEPS_IN_A_SEGMENT: usize = 1 << 16;

/// One sleep of a thread, up to its wakeup or the end of the trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sleep {
    pub entity: u32,
    pub start_ns: u64,
    pub end_ns: u64,
    pub is_uninterruptible: bool,
    /// Whether it only stands for a fork, of which the waker is the parent.
    pub is_birth: bool,
    /// A bit for the reader's own use.
    pub is_marked: bool,
    /// Who ended it. The idle task stands for an interrupt.
    pub waker: Option<ThreadId>,
    /// The index of the call chain with which it began.
    pub stack: Option<u32>,
    pub waking: Option<Waking>,
    pub disk: Option<DiskUse>,
}

/// The start of a wakeup that has a call chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Waking {
    pub time_ns: u64,
    /// Who held that CPU, in an interrupt or not.
    pub running: ThreadId,
    pub stack: u32,
}

impl Waking {
    pub fn new(time_ns: u64, running: Option<ThreadId>, stack: StackId) -> Self {
        Self {
            time_ns,
            running: running.unwrap_or(ThreadId::IDLE),
            stack: usize::from(stack) as u32,
        }
    }
}

impl Sleep {
    pub fn span(&self) -> Window {
        Window { from_ns: self.start_ns, to_ns: self.end_ns }
    }

    pub fn length_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }
}

/// Two records a sleep, and one more each for its waking and its disk.
#[derive(Default)]
pub(crate) struct SleepLog(Spill);

impl SleepLog {
    #[inline(always)]
    pub fn push(&mut self, sleep: &Sleep) {
        let flags = (UNINTERRUPTIBLE * u32::from(sleep.is_uninterruptible))
            | (BIRTH * u32::from(sleep.is_birth))
            | (MARKED * u32::from(sleep.is_marked))
            | (HAS_WAKING * u32::from(sleep.waking.is_some()))
            | (HAS_DISK * u32::from(sleep.disk.is_some()));
        self.0.push(sleep.start_ns, [sleep.entity, sleep.stack.unwrap_or(NONE)]);
        self.0.push(sleep.end_ns, [sleep.waker.map_or(NONE, |waker| waker.0), flags]);
        if let Some(Waking { time_ns, running, stack }) = sleep.waking {
            self.0.push(time_ns, [running.0, stack]);
        }
        if let Some(DiskUse { device, percents }) = sleep.disk {
            self.0.push(device.into(), percents.map_or([NONE; 2], |it| it.map(u32::from)));
        }
    }

    pub(super) fn close(&mut self) -> Result<()> {
        self.0.close()
    }

    #[inline(always)]
    pub fn for_each(&self, mut take: impl FnMut(&Sleep)) -> Result<()> {
        let failure = OnceCell::new();
        for sleep in self.range(0..self.0.len(), &failure) {
            take(&sleep);
        }
        failure.into_inner().map_or(Ok(()), Err)
    }

    #[inline(always)]
    fn range<'a>(
        &'a self,
        numbers: Range<u64>,
        failure: &'a OnceCell<Error>,
    ) -> impl Iterator<Item = Sleep> {
        let mut records = self.0.range(numbers, failure);
        std::iter::from_fn(move || {
            let (start_ns, [entity, stack]) = records.next()?;
            let (end_ns, [waker, flags]) = records.next()?;
            let mut more = |flag: u32| (flags & flag != 0).then(|| records.next()).flatten();
            Some(Sleep {
                entity,
                start_ns,
                end_ns,
                is_uninterruptible: flags & UNINTERRUPTIBLE != 0,
                is_birth: flags & BIRTH != 0,
                is_marked: flags & MARKED != 0,
                waker: (waker != NONE).then_some(ThreadId(waker)),
                stack: (stack != NONE).then_some(stack),
                waking: more(HAS_WAKING).map(|(time_ns, [running, stack])| Waking {
                    time_ns,
                    running: ThreadId(running),
                    stack,
                }),
                disk: more(HAS_DISK).map(|(device, percents)| DiskUse {
                    device: device as u32,
                    percents: (percents[0] != NONE).then(|| percents.map(|it| it as u8)),
                }),
            })
        })
    }
}

/// Sorts any number of sleeps by their starts, as segments that are then merged.
#[derive(Default)]
pub(crate) struct SleepsByStart {
    log: SleepLog,
    segments: Vec<Range<u64>>,
    unsorted: Vec<Sleep>,
}

impl SleepsByStart {
    pub fn push(&mut self, sleep: Sleep) {
        self.unsorted.push(sleep);
        if self.unsorted.len() == SLEEPS_IN_A_SEGMENT {
            self.end_segment();
        }
    }

    fn end_segment(&mut self) {
        let first = self.log.0.len();
        // A sleep is large, so only its key is moved about.
        let mut order: Vec<_> = self.unsorted.iter().map(|it| it.start_ns).zip(0u32..).collect();
        order.sort_unstable_by_key(|&(start_ns, _)| start_ns);
        order.into_iter().for_each(|(_, index)| self.log.push(&self.unsorted[index as usize]));
        self.unsorted.clear();
        self.segments.push(first..self.log.0.len());
    }

    /// Gives `read` them all, in order.
    pub fn read<T>(
        mut self,
        read: impl FnOnce(&mut dyn Iterator<Item = Sleep>) -> Result<T>,
    ) -> Result<T> {
        self.end_segment();
        self.log.close()?;
        let failure = OnceCell::new();
        let open = |numbers| self.log.range(numbers, &failure).peekable();
        let mut segments: Vec<_> = self.segments.into_iter().map(open).collect();
        let mut heads: BinaryHeap<_> = (segments.iter_mut().enumerate())
            .filter_map(|(index, segment)| Some(Reverse((segment.peek()?.start_ns, index))))
            .collect();
        let result = read(&mut std::iter::from_fn(move || {
            let mut head = heads.peek_mut()?;
            let segment = &mut segments[head.0.1];
            let sleep = segment.next();
            match segment.peek() {
                Some(next) => head.0.0 = next.start_ns,
                None => _ = PeekMut::pop(head),
            }
            sleep
        }));
        failure.into_inner().map_or(result, Err)
    }
}

#[cfg(test)]
mod tests {
    use super::super::spill::MAX_IN_MEMORY;
    use super::*;

    #[test]
    fn more_sleeps_than_memory_holds_come_back_whole_and_in_order() {
        let sleep = |number: u32| Sleep {
            entity: number,
            start_ns: u64::from(number.wrapping_mul(2_654_435_761)),
            end_ns: u64::from(number),
            is_marked: number.is_multiple_of(7),
            waker: number.is_multiple_of(2).then_some(ThreadId(number)),
            waking: number.is_multiple_of(3).then_some(Waking {
                time_ns: 5,
                running: ThreadId(6),
                stack: number,
            }),
            disk: number.is_multiple_of(5).then_some(DiskUse {
                device: number,
                percents: number.is_multiple_of(2).then_some([1, 2]),
            }),
            ..Sleep::default()
        };
        let mut all: Vec<_> = (0..MAX_IN_MEMORY as u32 / 2).map(sleep).collect();
        let mut sorted = SleepsByStart::default();
        all.iter().for_each(|&sleep| sorted.push(sleep));
        all.sort_by_key(|sleep| sleep.start_ns);
        assert!(sorted.read(|sleeps| Ok(sleeps.eq(all))).unwrap());
    }
}
