//! Searches a timeline by thread and time.
//!
//! Its intervals are closed in one replay, and stored in segments that are each sorted by thread
//! and time. A search is then a binary one in each segment that may have what it looks for.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tracemill_model::Result;
use tracemill_model::filter::Window;

use super::replay::{Cpus, Transition};
use super::spill::Spill;
use super::{Current, OnCpu, Timeline};

const INTERVALS_IN_A_SEGMENT: usize = 1 << 17;
const RUNNING: u32 = 0;
const RUNNABLE: u32 = 1;
const SLEEPING: u32 = 2;
const UNINTERRUPTIBLE: u32 = 3;

/// A stretch in which a thread stayed in one state. Where none covers a time, the state is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Interval {
    pub span: Window,
    pub state: ThreadState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ThreadState {
    Running {
        cpu: u32,
    },
    /// The CPU may be [`Timeline::nowhere`].
    Runnable {
        cpu: u32,
    },
    Sleeping {
        is_uninterruptible: bool,
    },
}

#[derive(Default)]
pub(crate) struct ThreadIndex {
    /// Two records an interval: its end, entity and state; its start, and the rest.
    records: Spill,
    /// The time that each segment's intervals lie in, and their numbers.
    segments: Vec<(Window, Range<u64>)>,
    unsorted: Vec<(u32, Interval)>,
}

impl ThreadIndex {
    /// An index of the entities for which `is_followed`, with those intervals that `keeps`.
    pub fn new(
        timeline: &Timeline,
        is_followed: impl Fn(usize) -> bool,
        keeps: impl Fn(u32, &Interval) -> bool,
    ) -> Result<Self> {
        let mut index = Self::default();
        let mut add = |entity: u32, from_ns, to_ns, state| {
            let interval = Interval { span: Window { from_ns, to_ns }, state };
            if is_followed(entity as usize) && keeps(entity, &interval) {
                index.add(entity, interval);
            }
        };
        let mut cpus = vec![(0, Current::Unknown); timeline.queues()];
        let mut enqueued_ns = FxHashMap::default();
        timeline.replay(Cpus::All, &is_followed, |time_ns, transition| match transition {
            Transition::Run { cpu, on_cpu: OnCpu { current, .. } }
                if current != cpus[cpu as usize].1 =>
            {
                let before = std::mem::replace(&mut cpus[cpu as usize], (time_ns, current));
                if let (from_ns, Current::Thread(entity)) = before {
                    add(entity, from_ns, time_ns, ThreadState::Running { cpu });
                }
            }
            Transition::Enqueue(queued) => _ = enqueued_ns.insert(queued.entity, time_ns),
            Transition::Dequeue(queued, _) => {
                let from_ns = enqueued_ns.remove(&queued.entity).unwrap_or(time_ns);
                add(queued.entity, from_ns, time_ns, ThreadState::Runnable { cpu: queued.cpu });
            }
            _ => {}
        })?;
        timeline.sleeps.for_each(|sleep| {
            let state = ThreadState::Sleeping { is_uninterruptible: sleep.is_uninterruptible };
            add(sleep.entity, sleep.start_ns, sleep.end_ns, state);
        })?;
        for (cpu, (from_ns, current)) in (0..).zip(cpus) {
            if let Current::Thread(entity) = current {
                add(entity, from_ns, timeline.end_ns, ThreadState::Running { cpu });
            }
        }
        index.end_segment();
        index.records.close().map(|()| index)
    }

    fn add(&mut self, entity: u32, interval: Interval) {
        self.unsorted.push((entity, interval));
        if self.unsorted.len() == INTERVALS_IN_A_SEGMENT {
            self.end_segment();
        }
    }

    fn end_segment(&mut self) {
        let hull = self.unsorted.iter().map(|(_, interval)| interval.span).reduce(Window::hull);
        let first = self.records.len() / 2;
        self.unsorted.sort_by_key(|(entity, interval)| (*entity, interval.span.to_ns));
        for (entity, Interval { span, state }) in self.unsorted.drain(..) {
            let (state, rest) = match state {
                ThreadState::Running { cpu } => (RUNNING, [cpu, 0]),
                ThreadState::Runnable { cpu } => (RUNNABLE, [cpu, 0]),
                ThreadState::Sleeping { is_uninterruptible } => {
                    (SLEEPING + u32::from(is_uninterruptible), [0; 2])
                }
            };
            self.records.push(span.to_ns, [entity, state]);
            self.records.push(span.from_ns, rest);
        }
        self.segments.extend(hull.map(|hull| (hull, first..self.records.len() / 2)));
    }

    /// The intervals of `entity` that meet `window`, in order.
    pub fn during(&self, entity: u32, window: Window) -> Result<Vec<Interval>> {
        let mut found = Vec::new();
        let meets = |span: Window| span.from_ns <= window.to_ns && span.to_ns >= window.from_ns;
        for (_, numbers) in self.segments.iter().filter(|(hull, _)| meets(*hull)) {
            let (mut low, mut high) = (numbers.start, numbers.end);
            while low < high {
                let (middle, wanted) = (low.midpoint(high), (entity, window.from_ns));
                let (end_ns, [its, _]) = self.records.get(2 * middle)?;
                (low, high) =
                    if (its, end_ns) < wanted { (middle + 1, high) } else { (low, middle) };
            }
            for number in low..numbers.end {
                match self.interval(number)? {
                    (its, interval) if its == entity && meets(interval.span) => {
                        found.push(interval)
                    }
                    _ => break,
                }
            }
        }
        found.sort_by_key(|interval| (interval.span.from_ns, interval.span.to_ns));
        Ok(found)
    }

    fn interval(&self, number: u64) -> Result<(u32, Interval)> {
        let (to_ns, [entity, state]) = self.records.get(2 * number)?;
        let (from_ns, rest) = self.records.get(2 * number + 1)?;
        let state = match state {
            RUNNING => ThreadState::Running { cpu: rest[0] },
            RUNNABLE => ThreadState::Runnable { cpu: rest[0] },
            _ => ThreadState::Sleeping { is_uninterruptible: state == UNINTERRUPTIBLE },
        };
        Ok((entity, Interval { span: Window { from_ns, to_ns }, state }))
    }
}

#[cfg(test)]
mod tests {
    use super::super::log::CERTAIN;
    use super::super::spill::MAX_IN_MEMORY;
    use super::*;
    use crate::sched::state::tracker::WaitKind;
    use crate::sched::timeline::Sleep;

    /// Seven threads take turns on one CPU, for so long that the log and the index go to files.
    #[test]
    fn a_search_finds_what_a_scan_of_all_intervals_does() {
        let (mut timeline, mut all, turns) =
            (Timeline::default(), Vec::new(), MAX_IN_MEMORY as u64 / 2);
        for turn in 0..turns {
            let (entity, at) = ((turn % 7) as u32, 10 * turn + 70);
            let is_uninterruptible = turn % 5 == 0;
            let sleep = Sleep {
                entity,
                start_ns: at - 61,
                end_ns: at,
                is_uninterruptible,
                ..Sleep::default()
            };
            let number = timeline.enqueue(at, 0, entity, WaitKind::Wakeup, Default::default());
            timeline.sleeps.push(&sleep);
            timeline.run(at + 4, 0, OnCpu { current: Current::Thread(entity), ..OnCpu::default() });
            timeline.run(at + 9, 0, OnCpu { current: Current::Idle, ..OnCpu::default() });
            let mut expect = |from_ns, to_ns, state| {
                all.push((entity, Interval { span: Window { from_ns, to_ns }, state }));
            };
            expect(sleep.start_ns, at, ThreadState::Sleeping { is_uninterruptible });
            // The other waits are never found to be certain.
            if turn % 2 == 0 {
                timeline.flag(number, CERTAIN);
                expect(at, at + 4, ThreadState::Runnable { cpu: 0 });
            }
            expect(at + 4, at + 9, ThreadState::Running { cpu: 0 });
        }
        timeline.close(7, 1, 10 * turns + 70).unwrap();
        let index = ThreadIndex::new(&timeline, |entity| entity != 6, |_, _| true).unwrap();
        assert!(index.segments.len() > 2 && index.records.len() > MAX_IN_MEMORY as u64);

        let edges = index.segments.iter().map(|(hull, _)| hull.to_ns - 100);
        for (entity, from_ns) in (0..7).cycle().zip(edges.chain((0..20).map(|step| step * 131_101)))
        {
            let window = Window { from_ns, to_ns: from_ns + 500 };
            let is_it = |(its, Interval { span, .. }): &&(u32, Interval)| {
                *its == entity
                    && entity != 6
                    && span.from_ns <= window.to_ns
                    && span.to_ns >= from_ns
            };
            let expected: Vec<_> =
                all.iter().filter(is_it).map(|(_, interval)| *interval).collect();
            assert_eq!(index.during(entity, window).unwrap(), expected);
        }
    }
}
