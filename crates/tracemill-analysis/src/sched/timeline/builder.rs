//! The observer that fills a timeline, with each thread's totals and where its time went.

use serde::Serialize;
use tracemill_model::Result;

use super::log::{CERTAIN, CHOSEN, MISPLACED};
use super::{Current, Sleep, Timeline};
use crate::lengthen;
use crate::sched::decode::event::State;
use crate::sched::state::tracker::{Machine, Observer, Run, Switch, ThreadId, Wait, WaitKind};
use crate::sched::stats::table::ThreadStats;

/// What an entity did besides what the table has.
#[derive(Clone, Copy, Default)]
pub(crate) struct EntityTimes {
    pub time: TimeSplit,
    /// How often it went to sleep of its own accord.
    pub sleeps: u64,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    /// The number in the timeline of its latest wait.
    wait: u64,
    /// Its time is accounted for up to here, or not at all yet if 0.
    until_ns: u64,
}

pub(crate) struct TimelineBuilder<'a> {
    pub stats: ThreadStats<'a>,
    pub timeline: Timeline,
    /// By entity.
    pub times: Vec<EntityTimes>,
    /// The index of each trace that has switches, after the time from which it is followed.
    pub traces: Vec<(u64, usize)>,
    /// By thread.
    progress: Vec<Progress>,
    keeps_sleeps: bool,
}

impl<'a> TimelineBuilder<'a> {
    pub fn new(mut stats: ThreadStats<'a>, keeps_sleeps: bool) -> Self {
        // The timeline has them.
        stats.keeps_lengths = false;
        let (timeline, times, traces, progress) = Default::default();
        Self { stats, timeline, times, traces, progress, keeps_sleeps }
    }

    #[inline(always)]
    fn entity(&mut self, machine: &Machine, thread: ThreadId) -> usize {
        let entity = self.stats.entity(machine, thread, 0);
        if entity >= self.times.len() || thread.index() >= self.progress.len() {
            self.make_room(machine);
        }
        entity
    }

    #[cold]
    fn make_room(&mut self, machine: &Machine) {
        lengthen(&mut self.times, self.stats.entities.len());
        lengthen(&mut self.progress, machine.threads.len());
    }

    /// Accounts for a thread's time up to `end_ns`: from `start_ns` under `part`, and before that
    /// as unknown.
    #[inline(always)]
    fn spend(
        &mut self,
        machine: &Machine,
        thread: ThreadId,
        (start_ns, end_ns): (u64, u64),
        part: fn(&mut TimeSplit) -> &mut u64,
    ) -> usize {
        let entity = self.entity(machine, thread);
        let until_ns = &mut self.progress[thread.index()].until_ns;
        let from_ns = match std::mem::replace(until_ns, end_ns.max(*until_ns)) {
            0 => machine[thread].born_ns.or(machine.start_ns).unwrap_or(0).min(start_ns),
            until_ns => until_ns,
        };
        let (time, window) = (&mut self.times[entity].time, self.stats.window);
        time.unknown_ns += window.overlap(from_ns, start_ns);
        *part(time) += window.overlap(start_ns.max(from_ns), end_ns);
        entity
    }

    /// Accounts for what is left of each thread's time, and ends the timeline.
    pub fn close(&mut self, machine: &Machine) -> Result<()> {
        for thread in machine.thread_ids() {
            let end_ns = machine[thread].ended_ns().unwrap_or(machine.now_ns);
            self.spend(machine, thread, (end_ns, end_ns), |time| &mut time.unknown_ns);
        }
        self.make_room(machine);
        self.progress = Vec::new();
        self.timeline.close(self.times.len(), machine.cpus.len(), machine.now_ns)
    }
}

impl Observer for TimelineBuilder<'_> {
    #[inline(always)]
    fn prefetch(&self, thread: ThreadId) {
        self.stats.prefetch(thread);
        std::hint::black_box(self.progress.get(thread.index()).map(|progress| progress.wait));
        let times = self.times.get(self.stats.latest(thread).unwrap_or(0));
        std::hint::black_box(times.map(|times| (times.time.running_ns, times.sleeps)));
    }

    #[inline(always)]
    fn ran(&mut self, machine: &Machine, run: Run) {
        self.stats.ran(machine, run);
        if run.thread != ThreadId::IDLE && self.stats.selection.has_cpu(Some(run.cpu)) {
            self.spend(machine, run.thread, (run.start_ns, run.end_ns), |time| {
                &mut time.running_ns
            });
        }
    }

    #[inline(always)]
    fn queued(&mut self, machine: &Machine, thread: ThreadId) {
        let entity = self.entity(machine, thread) as u32;
        let kind = machine[thread].wait().map_or(WaitKind::Wakeup, |(kind, _)| kind);
        self.progress[thread.index()].wait =
            self.timeline.enqueue(machine.now_ns, machine[thread].cpu, entity, kind);
    }

    fn misplaced(&mut self, thread: ThreadId) {
        self.timeline.flag(self.progress[thread.index()].wait, MISPLACED);
    }

    fn moved(&mut self, machine: &Machine, thread: ThreadId) {
        let entity = self.entity(machine, thread) as u32;
        self.timeline.migrate(machine.now_ns, machine[thread].cpu, entity);
    }

    #[inline(always)]
    fn waited(&mut self, machine: &Machine, wait: Wait) {
        self.stats.waited(machine, wait);
        let cpu = machine[wait.thread].cpu;
        let is_chosen = self.stats.selection.has_cpu(Some(cpu));
        let entity = match is_chosen {
            true => self.spend(machine, wait.thread, (wait.start_ns, machine.now_ns), |time| {
                &mut time.waiting_ns
            }),
            false => self.entity(machine, wait.thread),
        };
        let flags = CERTAIN | (CHOSEN * u64::from(is_chosen));
        match wait.kind {
            Some(_) => self.timeline.flag(self.progress[wait.thread.index()].wait, flags),
            None => self.timeline.early_waits.push((wait.start_ns, cpu, entity as u32, flags)),
        }
    }

    fn discarded(&mut self, machine: &Machine, thread: ThreadId, lacks_wakeup: bool) {
        self.stats.discarded(machine, thread, lacks_wakeup);
    }

    #[inline(always)]
    fn slept(
        &mut self,
        machine: &Machine,
        thread: ThreadId,
        state: State,
        start_ns: u64,
        end_ns: u64,
    ) {
        let entity = match state {
            State::Uninterruptible => {
                self.spend(machine, thread, (start_ns, end_ns), |time| &mut time.uninterruptible_ns)
            }
            _ => self.spend(machine, thread, (start_ns, end_ns), |time| &mut time.sleeping_ns),
        };
        self.times[entity].sleeps += u64::from(state == State::Sleeping);
        if self.keeps_sleeps {
            let (is_uninterruptible, waker) =
                (state == State::Uninterruptible, machine[thread].waker());
            let stack = machine[thread].stack.map(|stack| usize::from(stack) as u32);
            let sleep = Sleep { start_ns, end_ns, is_uninterruptible, waker, stack };
            self.timeline.sleep(entity as u32, sleep);
        }
    }

    #[inline(always)]
    fn changed(&mut self, machine: &Machine, cpu: u32) {
        let state = &machine.cpus[cpu as usize];
        match state.interrupts.last() {
            Some(&source) => self.timeline.interrupt(machine.now_ns, cpu, source),
            None => {
                let current = Current::of(state.current, |id| self.entity(machine, id) as u32);
                self.timeline.run(machine.now_ns, cpu, current);
            }
        }
    }

    #[inline(always)]
    fn switched(&mut self, machine: &Machine, switch: Switch) {
        self.stats.switched(machine, switch);
    }

    fn entered(&mut self, machine: &Machine, trace: usize) {
        self.traces.push((machine.now_ns, trace));
    }

    fn timer(&mut self, machine: &Machine, cpu: u32, timer: u32) {
        self.timeline.fire(machine.now_ns, cpu, timer);
    }
}

/// Where threads' time went while they were alive and in the subject. The parts sum to the whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TimeSplit {
    /// On a CPU.
    pub running_ns: u64,
    /// Waiting for one.
    pub waiting_ns: u64,
    /// Asleep: on a lock, a timer, a socket and the like.
    pub sleeping_ns: u64,
    /// In uninterruptible sleep, which is mostly disk or network storage.
    pub uninterruptible_ns: u64,
    /// Before the trace first shows them, hidden by a loss, or on a CPU that was not chosen.
    pub unknown_ns: u64,
}

impl TimeSplit {
    /// The parts with their names.
    pub fn parts(&self) -> [(&'static str, u64); 5] {
        [
            ("running", self.running_ns),
            ("waiting", self.waiting_ns),
            ("sleeping", self.sleeping_ns),
            ("uninterruptible", self.uninterruptible_ns),
            ("unknown", self.unknown_ns),
        ]
    }

    /// The sum of the parts.
    pub fn span_ns(&self) -> u64 {
        self.parts().iter().fold(0, |sum, (_, ns)| sum.saturating_add(*ns))
    }
}

impl std::iter::Sum for TimeSplit {
    fn sum<I: Iterator<Item = Self>>(splits: I) -> Self {
        splits.fold(Self::default(), |a, b| Self {
            running_ns: a.running_ns.saturating_add(b.running_ns),
            waiting_ns: a.waiting_ns.saturating_add(b.waiting_ns),
            sleeping_ns: a.sleeping_ns.saturating_add(b.sleeping_ns),
            uninterruptible_ns: a.uninterruptible_ns.saturating_add(b.uninterruptible_ns),
            unknown_ns: a.unknown_ns.saturating_add(b.unknown_ns),
        })
    }
}
