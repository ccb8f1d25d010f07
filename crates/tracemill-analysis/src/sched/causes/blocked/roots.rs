//! The ends of chains of wakeups, and their names.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};
use tracemill_model::CgroupSettings;
use tracemill_model::filter::ancestors;

use super::SleepStates;
use super::class::{BlockedOn, Class, WakeSource};
use super::sites::{Site, SleepState};
use super::stacks::is_informative;
use crate::sched::causes::blockers::unnamed;
use crate::sched::causes::cause::Cause;
use crate::sched::causes::classifier::Blocker;
use crate::sched::causes::context::AttributionContext;
use crate::sched::causes::thread_kind::ThreadKind;
use crate::sched::causes::unseen_quota::UnseenQuota;
use crate::sched::state::tracker::ThreadId;
use crate::sched::stats::grouping::text;
use crate::sched::timeline::Sleep;
use crate::sched::timeline::sleeps::DiskUse;

/// A request was held back if the device had it for less than this share of the sleep, in percent.
const HELD_BACK: u8 = 30;
/// In a shorter sleep, the way to and from a fast device can take as much.
const MIN_HELD_NS: u64 = 5_000_000;
/// A root names this many frames of the code that its thread ran or slept in.
const FRAMES_OF_A_ROOT: usize = 3;
/// Only this many roots keep `via` and `frames`, since there can be one for each pair of threads.
pub(crate) const FULL_ROOTS: usize = 100;
/// Beyond this many ends, the waits for a CPU are added up before they are named, which is slow.
const NAMED_ENDS: usize = 10 * FULL_ROOTS;

/// What the thread at the end of a chain is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum End {
    Running,
    Runnable(Blocker),
    /// With whether the device was mostly without any request, and without this one.
    Disk(Option<u32>, [bool; 2]),
    Remote(&'static str),
    Reclaim(Option<&'static str>),
    /// With the thread that thawed it.
    Frozen(Option<ThreadId>),
    /// These two with the index of its stack.
    Timer(Option<u32>),
    Idle(Option<u32>),
}

impl End {
    /// What `sleep` is, unless a chain goes on to its waker.
    pub fn of(sleeps: &SleepStates, sleep: &Sleep, site: &Site) -> Option<Self> {
        let disk = || {
            let percents = sleep.disk.and_then(|disk| disk.percents);
            let is_held = |percent| percent < HELD_BACK && sleep.length_ns() >= MIN_HELD_NS;
            let device = sleep.disk.map(|DiskUse { device, .. }| device);
            Self::Disk(device, percents.map_or([false; 2], |percents| percents.map(is_held)))
        };
        let source = sleep.waking.map(|it| sleeps.stacks[it.stack as usize].source);
        Some(match (site.class, site.state(sleep.is_marked)) {
            (Class::Frozen, _) => Self::Frozen(sleeps.waker(sleep)),
            (Class::Reclaim(limit), _) => Self::Reclaim(limit),
            (Class::Disk | Class::FaultOnDisk, _) => disk(),
            (Class::Remote(name), _) => Self::Remote(name),
            (Class::Timer, _) => Self::Timer(sleep.stack),
            (_, SleepState::Blocked(BlockedOn::Uninterruptible))
                if sleep.disk.is_some()
                    && sleeps.waker(sleep).is_none()
                    && source != Some(WakeSource::Timer) =>
            {
                disk()
            }
            (_, SleepState::Blocked(_)) | (Class::Child, _) => return None,
            _ if source == Some(WakeSource::Timer) => Self::Timer(sleep.stack),
            (_, SleepState::Idle) => Self::Idle(sleep.stack),
            (_, SleepState::Undecided) => return None,
        })
    }
}

/// What held a blocked thread up, at the end of its chain of wakeups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum RootCause {
    /// The work of the thread that it waited for.
    Running,
    /// That thread waited for a CPU.
    Runnable(Cause),
    /// Storage, or a limit on it.
    Disk,
    /// The freeing of memory, for a limit or for the machine.
    Reclaim,
    /// A frozen cgroup, or a stopped process.
    Frozen,
    /// That thread slept by choice.
    Timer,
    /// The trace does not show it.
    Unknown,
}

impl RootCause {
    /// Its name, as in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Runnable(cause) => cause.name(),
            Self::Disk => "disk",
            Self::Reclaim => "reclaim",
            Self::Frozen => "frozen",
            Self::Timer => "timer",
            Self::Unknown => "unknown",
        }
    }
}

impl Serialize for RootCause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// The blocked time that one root accounts for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Root {
    /// The cause.
    pub cause: RootCause,
    /// The cgroup or process of `thread`; or the cgroup with the limit, the device or the interrupt.
    pub by: Option<String>,
    /// The thread that ran, slept or was throttled; for a neighbour, the one that held the CPU.
    pub thread: Option<String>,
    /// The last thread of the chain, unless that is the blocked one itself.
    pub via: Option<String>,
    /// The file that sets the limit of `by`, if a limit on memory or I/O is the cause.
    pub limit: Option<&'static str>,
    /// The thread that thawed a frozen one.
    pub thawed_by: Option<String>,
    /// The time.
    pub ns: u64,
    /// The named functions in which `via` mostly ran or slept, innermost first.
    pub frames: Vec<String>,
    /// The cgroup or process of `via`, if that is not one of the victim's threads.
    #[serde(skip)]
    pub(crate) via_by: Option<String>,
    /// Whether `thread` is a program's, which a user can move.
    #[serde(skip)]
    pub(crate) is_program: bool,
}

impl Root {
    pub(crate) fn unknown(ns: u64) -> Self {
        let (by, thread, via, via_by, limit, thawed_by, frames, is_program) = Default::default();
        Self {
            cause: RootCause::Unknown,
            by,
            thread,
            via,
            via_by,
            limit,
            thawed_by,
            ns,
            frames,
            is_program,
        }
    }
}

/// Names the ends of one subject's chains.
pub(crate) struct RootNamer<'a> {
    pub context: &'a AttributionContext<'a>,
    pub sleeps: &'a SleepStates,
    pub subject: u32,
    /// The profiler's samples, as in [`Chains`](super::chains::Chains).
    pub samples: &'a FxHashMap<(u32, u32, u32), u64>,
}

impl RootNamer<'_> {
    /// `total_ns` by root: the largest, and then the rest [`merged`]. Each of `ends` has what is
    /// blocked on, and an entity.
    pub fn roots(
        &self,
        ends: impl Iterator<Item = (BlockedOn, u32, End, u64)>,
        total_ns: u64,
    ) -> Vec<Root> {
        let mut ends: Vec<_> = ends.collect();
        let mut rest = self.take_small_waits(&mut ends);
        // Each with its time, and by how much each stack stands for it.
        let mut roots = BTreeMap::<Root, (u64, BTreeMap<Vec<&str>, u64>)>::new();
        let mut sampled = FxHashMap::<_, Vec<_>>::default();
        for (&(_, entity, stack), &count) in self.samples.iter().filter(|it| it.0.0 == self.subject)
        {
            sampled.entry(entity).or_default().push((stack, count));
        }
        for (on, entity, end, ns) in ends {
            let (sum, stacks) = roots.entry(self.root(on, entity, end)).or_default();
            *sum = sum.saturating_add(ns);
            let weights = match end {
                End::Timer(Some(stack)) | End::Idle(Some(stack)) => vec![(stack, ns)],
                End::Running => sampled.remove(&entity).unwrap_or_default(),
                _ => Vec::new(),
            };
            for (stack, weight) in weights {
                let stack = &self.sleeps.stacks[stack as usize];
                let own = stack.frames[stack.own..].iter().map(|frame| &**frame);
                let named = own.filter(|frame| is_informative(frame)).take(FRAMES_OF_A_ROOT);
                *stacks.entry(named.collect()).or_default() += weight;
            }
        }
        let known = roots.values().map(|&(ns, _)| ns).chain(rest.iter().map(|root| root.ns));
        let known_ns = known.fold(0, u64::saturating_add);
        roots.entry(Root::unknown(0)).or_default().0 += total_ns.saturating_sub(known_ns);
        let finish = |(root, (ns, stacks)): (Root, (u64, BTreeMap<Vec<&str>, u64>))| {
            let frames = stacks.into_iter().max_by_key(|&(_, weight)| weight).unwrap_or_default().0;
            Root { ns, frames: frames.iter().map(|it| it.to_string()).collect(), ..root }
        };
        let mut roots: Vec<_> = roots.into_iter().map(finish).filter(|root| root.ns > 0).collect();
        roots.sort_by_key(|root| Reverse(root.ns));
        rest.extend(roots.drain(roots.len().min(FULL_ROOTS)..));
        roots.extend(merged(rest));
        roots.shrink_to_fit();
        roots
    }

    /// Takes the waits behind a thread out of all but the largest `ends`, and gives their roots.
    fn take_small_waits(&self, ends: &mut Vec<(BlockedOn, u32, End, u64)>) -> Vec<Root> {
        if ends.len() <= NAMED_ENDS {
            return Vec::new();
        }
        ends.select_nth_unstable_by_key(NAMED_ENDS, |&(.., ns)| Reverse(ns));
        let mut sums = FxHashMap::<_, (_, _, u64)>::default();
        let is_behind = |end: End| matches!(end, End::Runnable(by) if by.thread().is_some());
        for (on, entity, end, ns) in ends.extract_if(NAMED_ENDS.., |it| is_behind(it.2)) {
            // But for `via`, who waited matters only where a quota may have stopped it.
            let unseen = UnseenQuota::over(self.context, &[entity as usize]);
            let scope = unseen.map(|_| self.context.blockers.culprit_of(entity));
            let (.., sum) = sums.entry((end, scope)).or_insert((on, entity, 0));
            *sum = sum.saturating_add(ns);
        }
        let root = |((end, _), (on, entity, ns))| Root { ns, ..self.root(on, entity, end) };
        // What is not known is the remainder of the total.
        sums.into_iter().map(root).filter(|root| root.cause != RootCause::Unknown).collect()
    }

    pub fn name(&self, entity: u32) -> String {
        let who = self.context.blockers.who(entity as usize);
        who.name.map_or_else(|| unnamed(who.tid), text)
    }

    /// The root, with no time, for a victim that is blocked `on` something.
    pub fn root(&self, on: BlockedOn, entity: u32, end: End) -> Root {
        let AttributionContext { blockers, subjects, .. } = self.context;
        let is_own = |entity: usize| subjects[entity] == Some(self.subject);
        let is_itself =
            matches!(
                on,
                BlockedOn::Disk
                    | BlockedOn::Fault
                    | BlockedOn::Reclaim
                    | BlockedOn::Frozen
                    | BlockedOn::Uninterruptible
            ) && matches!(end, End::Disk(..) | End::Remote(_) | End::Reclaim(_) | End::Frozen(_))
                && is_own(entity as usize);
        let of = |cause, thread: u32| Root {
            cause,
            by: blockers.culprit(Some(blockers.culprit_of(thread))),
            thread: Some(self.name(thread)),
            via: (!is_itself).then(|| self.name(entity)),
            via_by: blockers
                .culprit(Some(blockers.culprit_of(entity)).filter(|_| !is_own(entity as usize))),
            is_program: blockers.kind(thread as usize) == ThreadKind::Program,
            ..Root::unknown(0)
        };
        let own = |cause| of(cause, entity);
        match end {
            End::Running => own(RootCause::Running),
            End::Runnable(blocker) => {
                let (cause, by) = blockers.blame(blocker, is_own);
                let by = blockers.culprit(by);
                let unseen = UnseenQuota::over(self.context, &[entity as usize]);
                if cause == Cause::Unknown
                    || unseen.is_some_and(|it| it.may_explain(cause, by.as_deref()))
                {
                    return Root::unknown(0);
                }
                // With no cgroups, a quota is known only by the program that it stops.
                let by = by.filter(|_| cause != Cause::Throttled || blockers.has_cgroups);
                Root { by, ..of(RootCause::Runnable(cause), blocker.thread().unwrap_or(entity)) }
            }
            End::Disk(device, held) => {
                let limited =
                    device.and_then(|device| self.io_limit(entity, numbers(device), held));
                let name = device.map(numbers).map(|(major, minor)| {
                    let name = blockers.machine.context.device_name(major, minor);
                    name.map_or_else(|| format!("{major}:{minor}"), String::from)
                });
                let limit = limited.map(|_| "io.max");
                Root { by: limited.map(String::from).or(name), limit, ..own(RootCause::Disk) }
            }
            End::Remote(name) => Root { by: Some(name.into()), ..own(RootCause::Disk) },
            End::Reclaim(limit) => {
                let has_it = |it: &CgroupSettings| {
                    (if limit == Some("memory.high") { it.memory_high } else { it.memory_max })
                        .flatten()
                        .is_some()
                };
                let cgroup = self.limited(entity, has_it).or(blockers.who(entity as usize).cgroup);
                Root { by: limit.and(cgroup).map(String::from), limit, ..own(RootCause::Reclaim) }
            }
            End::Frozen(waker) => {
                let thawed_by = waker.and_then(|it| blockers.machine.identity(it).name).map(text);
                Root { thawed_by, ..own(RootCause::Frozen) }
            }
            End::Timer(_) => own(RootCause::Timer),
            End::Idle(_) => own(RootCause::Unknown),
        }
    }

    /// The innermost cgroup over `entity` whose settings are known, and have a limit.
    fn limited(&self, entity: u32, has_limit: impl Fn(&CgroupSettings) -> bool) -> Option<&str> {
        let blockers = &self.context.blockers;
        let settings = |path| blockers.machine.context.cgroup_settings(path);
        ancestors(blockers.who(entity as usize).cgroup?)
            .rfind(|path| settings(path).is_some_and(&has_limit))
    }

    /// The cgroup whose `io.max` held a request back, if one did.
    fn io_limit(
        &self,
        entity: u32,
        device: (u32, u32),
        [is_idle, is_late]: [bool; 2],
    ) -> Option<&str> {
        let has_limit =
            |it: &CgroupSettings| it.io_max.iter().flatten().any(|it| it.device == device);
        let cgroup = self.context.blockers.who(entity as usize).cgroup.filter(|&path| path != "/");
        match self.limited(entity, |_| true) {
            Some(_) => self.limited(entity, has_limit).filter(|_| is_idle || is_late),
            // With no settings, only a device that had nothing to do tells.
            None => cgroup.filter(|_| is_idle),
        }
    }
}

/// `roots` with no `via` or `frames`, the largest first.
fn merged(roots: Vec<Root>) -> Vec<Root> {
    let mut sums = BTreeMap::<_, u64>::new();
    for root in roots {
        let ns = root.ns;
        let key = Root { via: None, via_by: None, frames: Vec::new(), ns: 0, ..root };
        sums.entry(key).and_modify(|sum| *sum = sum.saturating_add(ns)).or_insert(ns);
    }
    let mut roots: Vec<_> = sums.into_iter().map(|(root, ns)| Root { ns, ..root }).collect();
    roots.sort_by_key(|root| Reverse(root.ns));
    roots
}

/// A device's major and minor number.
fn numbers(device: u32) -> (u32, u32) {
    (device >> 20, device & 0xf_ffff)
}
