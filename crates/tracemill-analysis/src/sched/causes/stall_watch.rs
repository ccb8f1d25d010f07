//! Notices the first stall of a subject, even one that never ends.

use std::sync::LazyLock;
use std::time::Duration;

use rustc_hash::FxHashSet;
use tracemill_model::filter::{Matcher, Subject};
use tracemill_model::{Item, Result, Source, Symbols, Update};

use super::blocked::class::BlockedOn;
use super::blocked::watch::SleepWatch;
use crate::sched::decode::decoder::Extras;
use crate::sched::decode::event::State;
use crate::sched::decode::tables::StackId;
use crate::sched::state::follower::Follower;
use crate::sched::state::tracker::{Machine, Observer, ThreadId, Wait};
use crate::sched::stats::grouping::Group;
use crate::sched::timeline::sleeps::Waking;

/// How often to look for waits that have not ended.
const SWEEP_NS: u64 = 50_000_000;

/// A live source names its own frames.
static NO_SYMBOLS: LazyLock<Symbols> = LazyLock::new(Symbols::default);

/// What counts as a stall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trigger {
    /// A wait for a CPU of this length.
    Wait(Duration),
    /// One sleep of this length, in which a program's thread is blocked. That needs stacks.
    Blocked(Duration),
}

/// A wait or a sleep that reached a limit.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stall {
    /// Who waited.
    pub thread: Group,
    /// When the wait began.
    pub start_ns: u64,
    /// How long it had lasted when it was noticed.
    pub wait_ns: u64,
    /// What the thread was blocked on, unless it waited for a CPU.
    pub on: Option<BlockedOn>,
}

/// Reads a source until a thread of a subject has stalled for a given time.
pub struct StallWatch {
    follower: Follower,
    observer: StallObserver,
    /// The processes that the subject names.
    roots: Vec<u32>,
    swept_ns: u64,
}

struct StallObserver {
    matcher: Matcher,
    /// The subject's processes and their descendants, as the recorder numbers them.
    family: Option<FxHashSet<u32>>,
    limit_ns: u64,
    /// Set if it is sleeps that count.
    sleeps: Option<SleepWatch<'static>>,
    /// Long waits of threads that had not yet shown their process and cgroup by running.
    strangers: Vec<(ThreadId, u64, u64)>,
    stall: Option<Stall>,
}

impl StallWatch {
    /// The children that the subject's processes make are part of it.
    pub fn new(source: Box<dyn Source>, subject: &Subject, trigger: Trigger) -> Self {
        let (limit, sleeps) = match trigger {
            Trigger::Wait(limit) => (limit, None),
            Trigger::Blocked(limit) => (limit, Some(SleepWatch::new(source.info(), &NO_SYMBOLS))),
        };
        let limit_ns = limit.as_nanos().try_into().unwrap_or(u64::MAX);
        let follower = Follower::new(source, Extras { stacks: sleeps.is_some(), wakers: false });
        let family = (!subject.pids.is_empty()).then(|| subject.pids.iter().copied().collect());
        let matcher = Subject { pids: Vec::new(), ..subject.clone() }.matcher();
        let observer =
            StallObserver { matcher, family, limit_ns, sleeps, strangers: Vec::new(), stall: None };
        Self { follower, observer, roots: subject.pids.clone(), swept_ns: 0 }
    }

    /// Reads one batch. Returns false at the end.
    pub fn step(&mut self) -> Result<bool> {
        let Some(batch) = self.follower.next_batch()? else { return Ok(false) };
        if let Some(family) = &mut self.observer.family {
            for item in batch.asides() {
                if let Item::Update { update, .. } = item
                    && let Update::Fork { pid, parent_pid, .. } = *update
                {
                    if family.contains(&parent_pid) {
                        family.insert(pid);
                    } else if !self.roots.contains(&pid) {
                        // The id has passed to a stranger.
                        family.remove(&pid);
                    }
                }
            }
        }
        self.follower.feed(&batch, &mut self.observer)?;
        let machine = &self.follower.tracker().machine;
        if machine.now_ns - self.swept_ns >= SWEEP_NS {
            self.swept_ns = machine.now_ns;
            if self.observer.sleeps.is_some() {
                let is_long = |&thread: &ThreadId| {
                    machine.now_ns - machine[thread].since_ns >= self.observer.limit_ns
                };
                let long: Vec<_> = self.follower.tracker().open_sleeps().filter(is_long).collect();
                for thread in long {
                    let on = self.observer.sleeps.as_mut().and_then(|it| it.open(machine, thread));
                    self.observer.consider_sleep(machine, thread, on, machine.now_ns);
                }
                return Ok(true);
            }
            for (thread, start_ns, end_ns) in std::mem::take(&mut self.observer.strangers) {
                self.observer.consider(machine, thread, start_ns, end_ns);
            }
            let ended = self.observer.strangers.len();
            for (thread, start_ns) in self.follower.tracker().open_waits() {
                self.observer.consider(machine, thread, start_ns, machine.now_ns);
            }
            // An open wait is found again next time.
            self.observer.strangers.truncate(ended);
        }
        Ok(true)
    }

    /// The first stall, if there has been one.
    pub fn stall(&self) -> Option<&Stall> {
        self.observer.stall.as_ref()
    }
}

impl StallObserver {
    fn consider_sleep(
        &mut self,
        machine: &Machine,
        thread: ThreadId,
        on: Option<BlockedOn>,
        end_ns: u64,
    ) {
        let start_ns = machine[thread].since_ns;
        let wait_ns = end_ns.saturating_sub(start_ns);
        if on.is_some()
            && (wait_ns >= self.limit_ns && self.stall.is_none())
            && self.is_subject(machine, thread)
            && self.sleeps.as_ref().is_some_and(|sleeps| sleeps.is_program(machine, thread))
        {
            let thread = Group::of_thread(machine.identity(thread));
            self.stall = Some(Stall { thread, start_ns, wait_ns, on });
        }
    }

    #[inline(always)]
    fn consider(&mut self, machine: &Machine, thread: ThreadId, start_ns: u64, end_ns: u64) {
        let wait_ns = end_ns.saturating_sub(start_ns);
        if wait_ns < self.limit_ns || self.stall.is_some() || self.sleeps.is_some() {
            return;
        }
        if self.is_subject(machine, thread) {
            let thread = Group::of_thread(machine.identity(thread));
            self.stall = Some(Stall { thread, start_ns, wait_ns, on: None });
        } else if !machine[thread].is_identified && machine[thread].tid != 0 {
            self.strangers.push((thread, start_ns, end_ns));
        }
    }

    #[cold]
    fn is_subject(&self, machine: &Machine, thread: ThreadId) -> bool {
        let is_kin = |family: &FxHashSet<_>| {
            machine.recorders_pid(thread).is_some_and(|pid| family.contains(&pid))
        };
        self.family.as_ref().is_none_or(is_kin) && self.matcher.matches(machine.identity(thread))
    }
}

impl Observer for StallObserver {
    #[inline(always)]
    fn waited(&mut self, machine: &Machine, wait: Wait) {
        self.consider(machine, wait.thread, wait.start_ns, machine.now_ns);
    }

    #[inline(always)]
    fn slept(&mut self, machine: &Machine, thread: ThreadId, _: State, _: u64, end_ns: u64) {
        if let Some(sleeps) = &mut self.sleeps {
            let on = sleeps.ended(machine, thread, end_ns);
            self.consider_sleep(machine, thread, on, end_ns);
        }
    }

    fn waking(
        &mut self,
        machine: &Machine,
        thread: ThreadId,
        running: Option<ThreadId>,
        stack: StackId,
    ) {
        if let Some(sleeps) = &mut self.sleeps {
            sleeps.wakings.insert(thread, Waking::new(machine.now_ns, running, stack));
        }
    }
}
