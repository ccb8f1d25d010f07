//! Gives each wait its own causes.
//!
//! A CPU logs what has had it since its oldest wait began, and a thread reads its stretch of that
//! log once, when it leaves. So a switch costs the same however many threads are queued.

use rustc_hash::FxHashMap;
use tracemill_model::Result;
use tracemill_model::filter::Window;

use super::blockers::ByBlocker;
use super::cause::Cause;
use super::classifier::{Blocker, Class, Classifier, CpuState, Sink};
use super::context::AttributionContext;
use super::quota::Throttles;
use crate::sched::decode::event::RtPrio;
use crate::sched::timeline::Timeline;
use crate::sched::timeline::replay::{Exit, Queued};

/// When a log is this long, all its readers catch up and it starts afresh.
const MAX_LOG: usize = 4096;

/// A blocker's subject, and its index in [`WaitCauses::blames`] for that subject and for others.
#[derive(Clone, Copy)]
struct Role {
    subject: Option<u32>,
    blames: [u32; 2],
}

/// What has a CPU: its role, its priority, and its blame for threads of lower priority.
#[derive(Clone, Copy)]
struct Holder {
    role: Role,
    prio: RtPrio,
    realtime_blame: u32,
}

/// What is kept of an [`AttributionContext`] to list waits, as often as is wanted.
pub(crate) struct WaitCauses {
    pub throttles: Throttles,
    /// By entity.
    pub subjects: Vec<Option<u32>>,
    /// Each cause with each of its culprits.
    pub blames: Vec<(Cause, Option<String>)>,
    roles: ByBlocker<Role>,
    window: Window,
}

#[derive(Clone, Default)]
struct RunQueue {
    /// Each blocker that came before the present one, and when it stopped.
    log: Vec<(Holder, u64)>,
    waiters: Vec<Waiter>,
}

#[derive(Clone)]
struct Waiter {
    entity: u32,
    class: Class,
    /// How far it has read its CPU's log, by index and by time.
    read: usize,
    read_ns: u64,
    /// Its wait up to there, by blame.
    times: Vec<(u32, u64)>,
}

struct WaitSink<'a, F> {
    causes: &'a WaitCauses,
    queues: Vec<RunQueue>,
    /// By entity: its index in its CPU's queue.
    indices: Vec<u32>,
    /// By blame: where it may be in the `times` that are being added to.
    places: Vec<usize>,
    /// Lists of times for the next waiters. The last has the wait so far of one that is migrating.
    spare: Vec<Vec<(u32, u64)>>,
    take: F,
}

impl WaitCauses {
    pub fn new(context: AttributionContext<'_>) -> Self {
        let AttributionContext { blockers, throttles, subjects, window, .. } = context;
        let (mut blames, mut indices) = (Vec::new(), FxHashMap::default());
        let mut index = |(cause, by)| {
            *indices.entry((cause, by)).or_insert_with(|| {
                blames.push((cause, blockers.culprit(by)));
                blames.len() as u32 - 1
            })
        };
        let roles = blockers.map(|blocker| Role {
            subject: blocker.thread().and_then(|one| subjects[one as usize]),
            blames: [false, true].map(|is_own| index(blockers.blame(blocker, |_| is_own))),
        });
        Self { throttles, subjects, blames, roles, window }
    }

    /// Calls `take` at the end of each wait of a subject, with its time and its parts by blame.
    pub fn each(
        &self,
        timeline: &Timeline,
        take: impl FnMut(Queued, Exit, u64, &[(u32, u64)]),
    ) -> Result<()> {
        let mut sink = WaitSink {
            causes: self,
            queues: vec![RunQueue::default(); timeline.queues()],
            indices: vec![0; self.subjects.len()],
            places: vec![0; self.blames.len()],
            spare: Vec::new(),
            take,
        };
        let mut classifier = Classifier::new(timeline, &self.throttles, self.window.from_ns);
        classifier.run(timeline, self.window.to_ns, |one| self.subjects[one].is_some(), &mut sink)
    }

    #[inline(always)]
    fn holder(&self, cpu: &CpuState) -> Holder {
        let role = self.roles[cpu.on_cpu];
        match cpu.ahead_of(RtPrio::FAIR) {
            blocker @ Blocker::Realtime(_) => {
                Holder { role, prio: cpu.prio, realtime_blame: self.roles[blocker].blames[0] }
            }
            _ => Holder { role, prio: RtPrio::FAIR, realtime_blame: 0 },
        }
    }

    /// What each holder is to `entity`, for as long as no limit on `cpu` runs out or is refilled.
    #[inline(always)]
    fn blamer(
        &self,
        classifier: &Classifier<'_>,
        cpu: u32,
        entity: u32,
        class: Class,
    ) -> impl Fn(Holder) -> u32 + use<> {
        let limit = classifier.limit(cpu, class).map(|limit| self.roles[limit].blames[0]);
        let subject = self.subjects[entity as usize];
        move |Holder { role, prio, realtime_blame }| {
            let blame = role.blames[usize::from(role.subject == subject)];
            limit.unwrap_or(if prio < class.prio { realtime_blame } else { blame })
        }
    }
}

impl<F: FnMut(Queued, Exit, u64, &[(u32, u64)])> Sink for WaitSink<'_, F> {
    #[inline]
    fn switch(&mut self, classifier: &Classifier<'_>, cpu: u32, _: Blocker) {
        let queue = &mut self.queues[cpu as usize];
        if !queue.waiters.is_empty() {
            let before = self.causes.holder(&classifier.cpus[cpu as usize]);
            queue.log.push((before, classifier.now_ns));
            if queue.log.len() >= MAX_LOG {
                self.throttle(classifier, cpu);
            }
        }
    }

    /// Has every waiter catch up, and starts the log afresh.
    #[cold]
    fn throttle(&mut self, classifier: &Classifier<'_>, cpu: u32) {
        for index in 0..self.queues[cpu as usize].waiters.len() {
            self.catch_up(classifier, cpu, index);
        }
        self.queues[cpu as usize].log.clear();
    }

    #[inline]
    fn enqueue(&mut self, classifier: &Classifier<'_>, queued: Queued) {
        let (Queued { entity, cpu, .. }, class) = (queued, classifier.class(queued));
        let RunQueue { log, waiters } = &mut self.queues[cpu as usize];
        self.indices[entity as usize] = waiters.len() as u32;
        let times = self.spare.pop().unwrap_or_default();
        waiters.push(Waiter { entity, class, read: log.len(), read_ns: classifier.now_ns, times });
    }

    #[inline]
    fn dequeue(&mut self, classifier: &Classifier<'_>, queued: Queued, exit: Exit, time_ns: u64) {
        let (cpu, index) = (queued.cpu, self.indices[queued.entity as usize] as usize);
        self.catch_up(classifier, cpu, index);
        let RunQueue { log, waiters } = &mut self.queues[cpu as usize];
        let mut times = waiters.swap_remove(index).times;
        if let Some(moved) = waiters.get(index) {
            self.indices[moved.entity as usize] = index as u32;
        } else if waiters.is_empty() {
            log.clear();
        }
        if exit != Exit::Migrated {
            // A wait of no length has what blocks it now.
            if times.is_empty() {
                let blame_for =
                    self.causes.blamer(classifier, cpu, queued.entity, classifier.class(queued));
                times.push((blame_for(self.causes.holder(&classifier.cpus[cpu as usize])), 0));
            }
            (self.take)(queued, exit, time_ns, &times);
            times.clear();
        }
        self.spare.push(times);
    }
}

impl<F> WaitSink<'_, F> {
    /// Adds all of the log of `cpu` to the times of its waiter at `index`, for the last time.
    #[inline]
    fn catch_up(&mut self, classifier: &Classifier<'_>, cpu: u32, index: usize) {
        let RunQueue { log, waiters } = &mut self.queues[cpu as usize];
        let Waiter { entity, class, read, read_ns, times } = &mut waiters[index];
        let blame_for = self.causes.blamer(classifier, cpu, *entity, *class);
        for (place, &(blame, _)) in times.iter().enumerate() {
            self.places[blame as usize] = place;
        }
        let mut add = |(holder, end_ns): (Holder, u64)| {
            let (blame, ns) = (blame_for(holder), end_ns - std::mem::replace(read_ns, end_ns));
            let place = &mut self.places[blame as usize];
            match times.get_mut(*place) {
                Some((held, sum)) if *held == blame => *sum += ns,
                _ if ns == 0 => {}
                _ => {
                    *place = times.len();
                    times.push((blame, ns));
                }
            }
        };
        log[std::mem::take(read)..].iter().copied().for_each(&mut add);
        add((self.causes.holder(&classifier.cpus[cpu as usize]), classifier.now_ns));
    }
}
