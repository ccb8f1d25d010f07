//! The observer that fills a timeline, with each thread's totals and where its time went.

use rustc_hash::FxHashMap;
use serde::Serialize;
use tracemill_model::{Result, Update};

use super::disks::Disks;
use super::log::{BRIEF, CERTAIN, CHOSEN, Early, FirstRun, MISPLACED};
use super::sleeps::Waking;
use super::{BRIEF_RUN_NS, Current, OnCpu, Sleep, ThrottleEvent, Timeline};
use crate::sched::decode::event::{RtPrio, State};
use crate::sched::decode::tables::StackId;
use crate::sched::state::tracker::{Machine, Observer, Run, Switch, ThreadId, Wait, WaitKind};
use crate::sched::stats::table::ThreadStats;
use crate::{lengthen, slot};

/// A wait counts as long from this length on.
pub(crate) const LONG_WAIT_NS: u64 = 10_000_000;

/// What an entity did besides what the table has.
#[derive(Clone, Copy, Default)]
pub(crate) struct EntityTimes {
    pub time: TimeSplit,
    /// How often it went to sleep of its own accord.
    pub sleeps: u32,
    /// Its long waits, and their time.
    pub long_waits: u32,
    pub long_ns: u64,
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
    /// By CPU: the number of the wait that the present run ended, its thread, and when.
    ended_waits: Vec<(u64, ThreadId, u64)>,
    /// Whether the switch in progress leaves a thread runnable.
    is_preempting: bool,
    keeps_sleeps: bool,
    /// The wakeups with call chains whose threads have yet to run.
    wakings: FxHashMap<ThreadId, Waking>,
    disks: Disks,
}

impl<'a> TimelineBuilder<'a> {
    pub fn new(stats: ThreadStats<'a>, keeps_sleeps: bool) -> Self {
        let (timeline, times, traces, progress, ended_waits, is_preempting) = Default::default();
        let (wakings, disks) = Default::default();
        Self {
            stats,
            timeline,
            times,
            traces,
            progress,
            ended_waits,
            is_preempting,
            keeps_sleeps,
            wakings,
            disks,
        }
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

    #[cold]
    fn note_first_run(&mut self, machine: &Machine, run: Run) {
        let current = Current::of(Some(run.thread), |id| self.entity(machine, id) as u32);
        let prio = RtPrio::of(current.thread().and_then(|_| machine.prio(run.thread)));
        let on_cpu = OnCpu { current, prio, has_preempted: false };
        let first = FirstRun { start_ns: run.start_ns, end_ns: run.end_ns, on_cpu };
        slot(&mut self.timeline.first_runs, run.cpu as usize).get_or_insert(first);
    }

    /// A new thread's first wait, which has this `number`, has ended.
    #[inline(never)]
    fn note_birth(&mut self, machine: &Machine, wait: Wait, entity: u32, number: u64) {
        let thread = &machine[wait.thread];
        if wait.has_ended && thread.is_unplaced_child() {
            self.timeline.placements.push((number, thread.cpu));
        }
        // Without stacks, a shell that awaits a child cannot be told from a client.
        if self.keeps_sleeps && !machine.tables.stacks.is_empty() {
            let (start_ns, end_ns, waker) = (wait.start_ns, wait.start_ns, thread.waker());
            let birth =
                Sleep { entity, start_ns, end_ns, waker, is_birth: true, ..Sleep::default() };
            self.timeline.sleeps.push(&birth);
        }
    }

    /// The index of the trace in which an interval that ends at `end_ns` is.
    pub fn trace_at(&self, end_ns: u64) -> usize {
        let later = self.traces.iter().skip(1).rfind(|&&(ns, _)| ns < end_ns);
        later.or(self.traces.first()).map_or(0, |&(_, trace)| trace)
    }

    /// Takes back the waits of threads that first turn up at a switch. Where wakeups are not
    /// recorded, they may as well have been asleep.
    pub fn drop_early_waits(&mut self) {
        self.timeline.early.retain(|(.., early)| matches!(early, Early::Run(_)));
        for cut in self.stats.cuts.extract_if(.., |cut| cut.wait.kind.is_none()) {
            let (times, ns) = (
                &mut self.times[cut.entity],
                self.stats.window.overlap(cut.wait.start_ns, cut.end_ns),
            );
            times.time.waiting_ns = times.time.waiting_ns.saturating_sub(ns);
            times.time.unknown_ns += ns;
            if ns > LONG_WAIT_NS {
                (times.long_waits, times.long_ns) = (times.long_waits - 1, times.long_ns - ns);
            }
        }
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
    const SHOWS_STACKS: bool = true;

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
        if !run.is_from_switch {
            self.note_first_run(machine, run);
        }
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
        let (now_ns, cpu, prio) = (machine.now_ns, machine[thread].cpu, machine[thread].prio);
        self.is_preempting = kind == WaitKind::Preemption;
        if self.is_preempting
            && let Some(&(number, of, ended_ns)) = self.ended_waits.get(cpu as usize)
            && (of == thread) & (now_ns - ended_ns < BRIEF_RUN_NS)
        {
            self.timeline.flag(number, BRIEF);
        }
        self.progress[thread.index()].wait =
            self.timeline.enqueue(now_ns, cpu, entity, kind, RtPrio::of(prio));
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
        let ns = self.stats.window.overlap(wait.start_ns, machine.now_ns);
        if ns > LONG_WAIT_NS && is_chosen {
            let times = &mut self.times[entity];
            (times.long_waits, times.long_ns) =
                (times.long_waits.saturating_add(1), times.long_ns + ns);
        }
        if wait.kind.is_none() {
            let (entity, prio) = (entity as u32, RtPrio::of(machine[wait.thread].prio));
            return self.timeline.early.push((
                wait.start_ns,
                cpu,
                Early::Wait { entity, prio, flags },
            ));
        }
        let number = self.progress[wait.thread.index()].wait;
        self.timeline.flag(number, flags);
        *slot(&mut self.ended_waits, cpu as usize) = (number, wait.thread, machine.now_ns);
        if machine[wait.thread].state == State::New {
            self.note_birth(machine, wait, entity as u32, number);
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
        let sleeps = &mut self.times[entity].sleeps;
        *sleeps = sleeps.saturating_add((state == State::Sleeping).into());
        if self.keeps_sleeps {
            let mut sleep = Sleep {
                entity: entity as u32,
                start_ns,
                end_ns,
                is_uninterruptible: state == State::Uninterruptible,
                waker: machine[thread].waker(),
                stack: machine[thread].stack.map(|stack| usize::from(stack) as u32),
                ..Sleep::default()
            };
            if !self.wakings.is_empty() {
                sleep.waking = self.wakings.remove(&thread).filter(|it| it.time_ns >= start_ns);
            }
            if sleep.is_uninterruptible {
                sleep.disk = self.disks.during(sleep.span());
            }
            self.timeline.sleeps.push(&sleep);
        }
    }

    fn waking(
        &mut self,
        machine: &Machine,
        thread: ThreadId,
        running: Option<ThreadId>,
        stack: StackId,
    ) {
        self.wakings.insert(thread, Waking::new(machine.now_ns, running, stack));
    }

    fn sampled(&mut self, machine: &Machine, cpu: u32, stack: StackId) {
        self.timeline.sample(machine.now_ns, cpu, usize::from(stack) as u32);
    }

    fn requested(&mut self, machine: &Machine, device: u32, sector: u32, is_done: bool) {
        match is_done {
            true => self.disks.complete(machine.now_ns, device, sector),
            false => self.disks.issue(machine.now_ns, device, sector),
        }
    }

    #[inline(always)]
    fn changed(&mut self, machine: &Machine, cpu: u32) {
        let state = &machine.cpus[cpu as usize];
        match state.interrupts.last() {
            Some(&source) => self.timeline.interrupt(machine.now_ns, cpu, source),
            None => {
                let current = Current::of(state.current, |id| self.entity(machine, id) as u32);
                let prio =
                    RtPrio::of(current.thread().and(state.current).and_then(|id| machine[id].prio));
                let has_preempted = std::mem::take(&mut self.is_preempting);
                self.timeline.run(machine.now_ns, cpu, OnCpu { current, prio, has_preempted });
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

    fn throttled(&mut self, machine: &Machine, cpu: u32, cgroup: u64, is_throttled: bool) {
        let time_ns = machine.now_ns;
        self.timeline.throttle_events.push(ThrottleEvent { time_ns, cgroup, cpu, is_throttled });
    }

    fn updated(&mut self, machine: &Machine, update: &Update) {
        if matches!(update, Update::Throttling { .. } | Update::CountersRead) {
            self.timeline.counted_until_ns = machine.now_ns;
        }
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
