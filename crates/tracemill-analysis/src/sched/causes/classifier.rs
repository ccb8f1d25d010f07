//! The one rule that gives a moment of a wait its cause, and the replay that applies it.
//!
//! The tables of `explain`, the list of waits and GC pauses are [`Sink`]s of a replay. The monitor
//! keeps a [`CpuState`] as events arrive, and asks the same questions of it.

use tracemill_model::Result;

use super::cause::Cause;
use super::quota::{QuotaId, ThrottleChange, Throttles};
use crate::sched::decode::event::RtPrio;
use crate::sched::timeline::replay::{Cpus, Exit, Queued, Transition};
use crate::sched::timeline::{Current, OnCpu, Timeline};

/// What keeps a runnable thread from its CPU at one moment. `T` names another thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Blocker<T = u32> {
    /// Another thread has the CPU.
    Thread(T),
    /// An interrupt has, by the index of its source.
    Interrupt(u32),
    /// The CPU is idle.
    Idle,
    /// The CPU, or what it is doing, is not shown.
    #[default]
    Unknown,
    /// A quota has run out, by its index.
    Quota(QuotaId),
    /// A real-time thread of higher priority has the CPU.
    Realtime(T),
    /// The CPU's real-time threads have used up their time.
    RtLimit,
}

impl<T> Blocker<T> {
    pub(crate) fn map<U>(self, name: impl FnOnce(T) -> U) -> Blocker<U> {
        match self {
            Self::Thread(thread) => Blocker::Thread(name(thread)),
            Self::Interrupt(source) => Blocker::Interrupt(source),
            Self::Idle => Blocker::Idle,
            Self::Unknown => Blocker::Unknown,
            Self::Quota(quota) => Blocker::Quota(quota),
            Self::Realtime(thread) => Blocker::Realtime(name(thread)),
            Self::RtLimit => Blocker::RtLimit,
        }
    }

    /// The thread that has the CPU, if that is the blocker.
    #[inline(always)]
    pub fn thread(self) -> Option<T> {
        if let Self::Thread(thread) | Self::Realtime(thread) = self { Some(thread) } else { None }
    }

    /// `is_own` says whether a thread is of the same subject as the one that waits.
    #[inline(always)]
    pub fn cause(self, is_own: impl FnOnce(T) -> bool) -> Cause {
        match self {
            Self::Quota(_) => Cause::Throttled,
            Self::Unknown => Cause::Unknown,
            Self::Interrupt(_) => Cause::Interrupt,
            Self::Thread(thread) => {
                if is_own(thread) {
                    Cause::Own
                } else {
                    Cause::Neighbour
                }
            }
            Self::Idle => Cause::Idle,
            Self::Realtime(_) => Cause::Realtime,
            Self::RtLimit => Cause::RtThrottled,
        }
    }
}

/// What a CPU is doing, as far as it bears on those who wait for it.
#[derive(Clone, Debug)]
pub(crate) struct CpuState<T = u32> {
    /// It stays the same during an interrupt.
    pub current: Current<T>,
    /// What has the CPU: that, or the innermost interrupt.
    pub on_cpu: Blocker<T>,
    /// That of the current thread.
    pub prio: RtPrio,
    /// The priority of a real-time thread that has had to give the CPU to a lower class. Only the
    /// real-time limit, or the end of a deadline thread's runtime, does that.
    rt_stopped: Option<RtPrio>,
    /// The quotas that have run out here.
    throttled: Vec<QuotaId>,
}

impl<T> Default for CpuState<T> {
    fn default() -> Self {
        let (prio, rt_stopped, throttled) = Default::default();
        Self { current: Current::Unknown, on_cpu: Blocker::Unknown, prio, rt_stopped, throttled }
    }
}

impl<T: Copy> CpuState<T> {
    /// [`CpuState::rt_stopped`] once `next` has the CPU.
    #[inline(always)]
    fn rt_stopped_by(&self, next: &OnCpu<T>) -> Option<RtPrio> {
        if !self.prio.is_realtime() && self.rt_stopped.is_none() {
            return None;
        }
        let stopped =
            Some(self.prio).filter(|&prio| next.has_preempted && class(prio) < class(next.prio));
        // The kernel's stopper threads look like the highest real-time ones, and are under no limit.
        let goes_on = |&prio: &RtPrio| {
            let is_exempt = next.prio == RtPrio::TOP && prio != RtPrio::TOP;
            !matches!(next.current, Current::Unknown)
                && (class(prio) != class(next.prio) || is_exempt)
        };
        stopped.or(self.rt_stopped).filter(goes_on)
    }

    /// Whether the real-time limit begins or ends when `next` gets the CPU.
    #[inline(always)]
    pub fn changes_limit(&self, next: &OnCpu<T>) -> bool {
        self.rt_stopped_by(next) != self.rt_stopped
    }

    #[inline(always)]
    pub fn run(&mut self, next: OnCpu<T>) {
        self.rt_stopped = self.rt_stopped_by(&next);
        (self.current, self.prio, self.on_cpu) = (next.current, next.prio, on_cpu(next.current));
    }

    #[inline(always)]
    pub fn interrupt(&mut self, source: u32) {
        self.on_cpu = Blocker::Interrupt(source);
    }

    /// What has the CPU, as a thread of priority `prio` that waits for it sees that.
    #[inline(always)]
    pub fn ahead_of(&self, prio: RtPrio) -> Blocker<T> {
        match self.on_cpu {
            Blocker::Thread(thread) if self.prio < prio => Blocker::Realtime(thread),
            other => other,
        }
    }

    /// The real-time limit, if that stops threads of priority `prio` here.
    #[inline(always)]
    pub fn rt_limit(&self, prio: RtPrio) -> Option<Blocker<T>> {
        self.rt_stopped.filter(|&stopped| class(stopped) == class(prio)).map(|_| Blocker::RtLimit)
    }

    /// The innermost of `quotas` that has run out.
    #[inline(always)]
    fn quota<'a>(&self, quotas: impl FnOnce() -> &'a [QuotaId]) -> Option<Blocker<T>> {
        (!self.throttled.is_empty()).then_some(())?;
        quotas().iter().copied().find(|quota| self.throttled.contains(quota)).map(Blocker::Quota)
    }
}

/// Threads of one class are blocked by the same thing whenever they wait for the same CPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Class {
    pub prio: RtPrio,
    /// As in [`Throttles::class`].
    quotas: u32,
}

/// The scheduling class of a priority: deadline, real-time or fair, in that order.
#[inline(always)]
fn class(prio: RtPrio) -> u8 {
    u8::from(prio > RtPrio::DEADLINE) + u8::from(!prio.is_realtime())
}

#[inline(always)]
fn on_cpu<T>(current: Current<T>) -> Blocker<T> {
    match current {
        Current::Unknown => Blocker::Unknown,
        Current::Idle => Blocker::Idle,
        Current::Thread(thread) => Blocker::Thread(thread),
    }
}

/// Adds up time by what blocked it. Each call is about the moment [`Classifier::now_ns`].
#[allow(unused_variables)]
pub(crate) trait Sink {
    /// Nothing changes from now until `time_ns`.
    fn elapse(&mut self, classifier: &Classifier<'_>, time_ns: u64) {}

    /// `next` is about to have `cpu`.
    fn switch(&mut self, classifier: &Classifier<'_>, cpu: u32, next: Blocker) {}

    /// A quota or the real-time limit is about to run out on `cpu`, or to be refilled.
    fn throttle(&mut self, classifier: &Classifier<'_>, cpu: u32) {}

    fn enqueue(&mut self, classifier: &Classifier<'_>, queued: Queued) {}

    /// `time_ns` is earlier than now if it is before the chosen times.
    fn dequeue(&mut self, classifier: &Classifier<'_>, queued: Queued, exit: Exit, time_ns: u64) {}

    /// The profiler finds the holder of `cpu` in the stack with this index.
    fn sampled(&mut self, classifier: &Classifier<'_>, cpu: u32, stack: u32) {}
}

/// The state of every CPU, at one moment of a timeline.
pub(crate) struct Classifier<'a> {
    /// It starts at the chosen times and never goes back, so nothing before them is counted.
    pub now_ns: u64,
    pub cpus: Vec<CpuState>,
    pub idle_cpus: u32,
    /// For how long so far at least one CPU has been idle.
    any_idle_ns: u64,
    throttles: &'a Throttles,
    changes: &'a [ThrottleChange],
}

impl<'a> Classifier<'a> {
    pub fn new(timeline: &Timeline, throttles: &'a Throttles, now_ns: u64) -> Self {
        let (cpus, changes) = (vec![CpuState::default(); timeline.queues()], &throttles.changes);
        Self { now_ns, cpus, idle_cpus: 0, any_idle_ns: 0, throttles, changes }
    }

    #[inline(always)]
    pub fn class(&self, Queued { entity, prio, .. }: Queued) -> Class {
        // Quotas do not apply to real-time threads.
        Class { prio, quotas: if prio.is_realtime() { 0 } else { self.throttles.class(entity) } }
    }

    /// What blocks the threads of `class` on `cpu` whoever has that, if anything does.
    #[inline(always)]
    pub fn limit(&self, cpu: u32, class: Class) -> Option<Blocker> {
        let state = &self.cpus[cpu as usize];
        state.quota(|| self.throttles.over(class.quotas)).or_else(|| state.rt_limit(class.prio))
    }

    /// What blocks a waiting thread now.
    #[inline(always)]
    pub fn blocker(&self, queued: Queued) -> Blocker {
        let state = &self.cpus[queued.cpu as usize];
        self.limit(queued.cpu, self.class(queued)).unwrap_or(state.ahead_of(queued.prio))
    }

    /// For how long at least one CPU will have been idle at `time_ns`, if nothing changes.
    #[inline(always)]
    pub fn any_idle_ns(&self, time_ns: u64) -> u64 {
        self.any_idle_ns + (time_ns - self.now_ns) * u64::from(self.idle_cpus > 0)
    }

    /// Replays `timeline` up to `end_ns`, with the waits of the entities for which `is_followed`.
    #[inline(always)]
    pub fn run(
        &mut self,
        timeline: &Timeline,
        end_ns: u64,
        is_followed: impl Fn(usize) -> bool,
        sink: &mut impl Sink,
    ) -> Result<()> {
        timeline.replay(
            Cpus::Chosen,
            is_followed,
            #[inline(always)]
            |time_ns, transition| {
                self.advance(time_ns, sink);
                match transition {
                    Transition::Run { cpu, on_cpu: next } => {
                        if self.cpus[cpu as usize].changes_limit(&next) {
                            sink.throttle(self, cpu);
                        }
                        self.switch(cpu, on_cpu(next.current), sink).run(next)
                    }
                    Transition::Interrupt { cpu, source } => {
                        self.switch(cpu, Blocker::Interrupt(source), sink).interrupt(source)
                    }
                    Transition::Enqueue(queued) => sink.enqueue(self, queued),
                    Transition::Dequeue(queued, exit) => sink.dequeue(self, queued, exit, time_ns),
                    Transition::Sample { cpu, stack } => sink.sampled(self, cpu, stack),
                    Transition::Timer(_) => {}
                }
            },
        )?;
        self.advance(end_ns, sink);
        Ok(())
    }

    /// Tells `sink` that `next` is about to have `cpu`, and gives the state that is to be changed.
    #[inline(always)]
    fn switch(&mut self, cpu: u32, next: Blocker, sink: &mut impl Sink) -> &mut CpuState {
        sink.switch(self, cpu, next);
        let state = &mut self.cpus[cpu as usize];
        self.idle_cpus -= u32::from(state.on_cpu == Blocker::Idle);
        self.idle_cpus += u32::from(next == Blocker::Idle);
        state
    }

    #[inline(always)]
    fn advance(&mut self, time_ns: u64, sink: &mut impl Sink) {
        if self.changes.first().is_some_and(|change| change.time_ns <= time_ns) {
            self.apply_changes(time_ns, sink);
        }
        self.set_clock(time_ns, sink);
    }

    #[cold]
    fn apply_changes(&mut self, time_ns: u64, sink: &mut impl Sink) {
        while let Some((change, later)) = self.changes.split_first()
            && change.time_ns <= time_ns
        {
            self.changes = later;
            self.set_clock(change.time_ns, sink);
            sink.throttle(self, change.cpu);
            let throttled = &mut self.cpus[change.cpu as usize].throttled;
            throttled.retain(|&quota| quota != change.quota);
            throttled.extend(change.is_throttled.then_some(change.quota));
        }
    }

    #[inline(always)]
    fn set_clock(&mut self, time_ns: u64, sink: &mut impl Sink) {
        let time_ns = time_ns.max(self.now_ns);
        sink.elapse(self, time_ns);
        (self.any_idle_ns, self.now_ns) = (self.any_idle_ns(time_ns), time_ns);
    }
}
