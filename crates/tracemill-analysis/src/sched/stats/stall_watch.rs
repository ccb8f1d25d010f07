//! Notices the first long wait of a subject, even one that never ends.

use rustc_hash::FxHashSet;
use tracemill_model::filter::{Matcher, Subject};
use tracemill_model::{Item, Result, Source, Update};

use super::grouping::Group;
use crate::sched::state::follower::Follower;
use crate::sched::state::tracker::{Machine, Observer, ThreadId, Wait};

/// How often to look for waits that have not ended.
const SWEEP_NS: u64 = 50_000_000;

/// A wait that reached a limit.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stall {
    /// Who waited.
    pub thread: Group,
    /// When the wait began.
    pub start_ns: u64,
    /// How long it had lasted when it was noticed.
    pub wait_ns: u64,
}

/// Reads a source until a thread of a subject has waited for a given time.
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
    /// Long waits of threads that had not yet shown their process and cgroup by running.
    strangers: Vec<(ThreadId, u64, u64)>,
    stall: Option<Stall>,
}

impl StallWatch {
    /// A watch for waits of `limit_ns`. The children that the subject's processes make are part of it.
    pub fn new(source: Box<dyn Source>, subject: &Subject, limit_ns: u64) -> Self {
        let family = (!subject.pids.is_empty()).then(|| subject.pids.iter().copied().collect());
        let matcher = Subject { pids: Vec::new(), ..subject.clone() }.matcher();
        let observer =
            StallObserver { matcher, family, limit_ns, strangers: Vec::new(), stall: None };
        Self { follower: Follower::new(source), observer, roots: subject.pids.clone(), swept_ns: 0 }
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
    #[inline(always)]
    fn consider(&mut self, machine: &Machine, thread: ThreadId, start_ns: u64, end_ns: u64) {
        let wait_ns = end_ns.saturating_sub(start_ns);
        if wait_ns < self.limit_ns || self.stall.is_some() {
            return;
        }
        if self.is_subject(machine, thread) {
            let thread = Group::of_thread(machine.identity(thread));
            self.stall = Some(Stall { thread, start_ns, wait_ns });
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
}
