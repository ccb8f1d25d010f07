//! The verdict on a victim that is blocked, with its evidence and its advice.

use tracemill_model::Resource;
use tracemill_model::filter::ancestors;

use super::case::Case;
use super::finding::{
    Activity, Advice, Conclusion, Evidence, Finding, MainBlock, Owner, Size, Target, Undecided,
};
use crate::sched::causes::blocked::class::{BlockedOn, is_gil};
use crate::sched::causes::blocked::roots::{FULL_ROOTS, Root, RootCause};
use crate::sched::causes::cause::Cause;
use crate::sched::causes::quota::{Basis, QuotaFinding};

/// A root is worth a mention from this share on, and is then preferred to a larger unknown one.
const NOTABLE: f64 = 0.2;
/// A limit may be what blocks a cgroup if this share of its blocked time is in the pressure file.
const MIN_PRESSURE: f64 = 0.3;

fn time_ns<'a>(roots: impl Iterator<Item = &'a Root>) -> u64 {
    roots.fold(0, |sum, root| sum.saturating_add(root.ns))
}

/// Whether one sentence tells of both.
fn are_alike(a: &Root, b: &Root) -> bool {
    (a.cause, &a.by) == (b.cause, &b.by)
        && (a.thread == b.thread || !matches!(a.cause, RootCause::Running | RootCause::Timer))
}

impl<'a> Case<'a> {
    pub(super) fn blocked(&self) -> Option<Finding<'a>> {
        let (blocking, waiting_ns) = (&self.victim.blocking, self.severity.time.waiting_ns);
        let class = blocking.blocked.first().filter(|_| self.severity.is_blocked())?;
        let (root, blocked_ns) = (self.main_root()?, self.severity.slept.blocked_ns);
        let is_alike = |it: &&Root| are_alike(it, root);
        let size = |ns: u64| Size {
            ns,
            share: ns as f64 / (blocked_ns as f64 + waiting_ns as f64),
            share_of_time: self.share_of_time(ns),
        };
        let [whole, class_part, roots_part] =
            [blocked_ns, class.ns, time_ns(self.roots.iter().filter(is_alike))].map(size);

        let stacks: Vec<_> = blocking.stacks.iter().filter(|it| it.on == Some(class.on)).collect();
        let is_gil = stacks.first().is_some_and(|most| {
            is_gil(&most.stack.frames.iter().map(String::as_str).collect::<Vec<_>>())
        });
        let mut evidence = Vec::from_iter((!stacks.is_empty()).then_some(Evidence::Stacks(stacks)));
        evidence.extend(is_gil.then_some(Evidence::Gil));
        evidence.extend((!root.frames.is_empty()).then_some(Evidence::RootsCode(root)));
        let share = |root: &Root| root.ns as f64 / class.ns as f64;
        let others =
            self.roots.iter().take(FULL_ROOTS).filter(|it| !is_alike(it) && share(it) >= NOTABLE);
        evidence.extend(others.map(|it| Evidence::Root(it, share(it))));
        let (limits, quota) = (self.limits(class.on, root), self.roots_quota(root));
        let advice = match is_gil && root.cause == RootCause::Running {
            true => vec![Advice::ShareGil(root)],
            false => self.against_root(class.on, root, &limits),
        };
        let is_measured = self.severity.has_stacks
            && class.on != BlockedOn::Reply
            && quota.is_none_or(|quota| quota.basis == Basis::Measured)
            && !matches!(limits[..], [Evidence::IdleDevice]);
        evidence.extend(quota.map(Evidence::Quota).into_iter().chain(limits));
        evidence.push(match self.victim.causes.first().filter(|_| !self.severity.is_harmless()) {
            Some(top) => Evidence::AlsoWaited(waiting_ns, top),
            None => self.small_waits(),
        });
        evidence.extend(self.quotas().into_iter().filter(|_| quota.is_none()));
        evidence
            .extend(self.severity.is_undecided().then(|| Evidence::Undecided(self.undecided())));
        evidence.extend((!self.severity.has_stacks).then_some(Evidence::NoStacks));

        let main = MainBlock { on: class.on, root, whole, class_part, roots_part };
        let basis = if is_measured { Basis::Measured } else { Basis::Inferred };
        Some(Finding { basis, ..self.finding(Conclusion::Blocked(main), evidence, advice) })
    }

    /// The largest root, with those that are like it.
    fn main_root(&self) -> Option<&'a Root> {
        let of_cause = |root: &Root| time_ns(self.roots.iter().filter(|it| it.cause == root.cause));
        let with_alike = |root: &Root| time_ns(self.roots.iter().filter(|it| are_alike(it, root)));
        let least = NOTABLE * time_ns(self.roots.iter()) as f64;
        let known =
            self.roots.iter().take(FULL_ROOTS).filter(|root| root.cause != RootCause::Unknown);
        let notable = known.filter(|root| of_cause(root) as f64 >= least);
        notable.min_by_key(|root| std::cmp::Reverse(with_alike(root))).or(self.roots.first())
    }

    fn roots_quota(&self, root: &Root) -> Option<&'a QuotaFinding> {
        let by =
            root.by.as_ref().filter(|_| root.cause == RootCause::Runnable(Cause::Throttled))?;
        self.throttles.findings.iter().find(|quota| quota.cgroup == *by)
    }

    /// What is said of its sleep in a verdict of another kind.
    pub(super) fn sleep_beside(&self) -> impl Iterator<Item = Evidence<'a>> + use<'a> {
        let class = self.victim.blocking.blocked.first().filter(|_| self.severity.is_held_up());
        let root = self.main_root().filter(|root| root.cause != RootCause::Unknown);
        let blocked = class.map(|class| Evidence::AlsoBlocked(class.ns, class.on, root));
        blocked
            .into_iter()
            .chain(self.severity.is_undecided().then(|| Evidence::Undecided(self.undecided())))
    }

    pub(super) fn undecided(&self) -> Undecided<'a> {
        Undecided(self.severity.slept.undecided_ns, self.victim.blocking.undecided_stacks.first())
    }

    /// The limit behind `root`. Where no stack tells, those that the pressure files point to.
    fn limits(&self, on: BlockedOn, root: &'a Root) -> Vec<Evidence<'a>> {
        let memory = |path: &'a str, file| {
            let settings = self.settings(path)?;
            let bytes =
                if file == "memory.high" { settings.memory_high } else { settings.memory_max };
            Some(Evidence::MemoryLimit(path, file, bytes??))
        };
        let io = |path: &'a str| {
            let limit = self.settings(path)?.io_max.as_ref()?.first()?;
            let (major, minor) = limit.device;
            Some(Evidence::IoLimit(path, limit, self.context.device_name(major, minor)))
        };
        match root.by.as_deref().zip(root.limit) {
            Some((path, "io.max")) => return vec![io(path).unwrap_or(Evidence::IdleDevice)],
            Some((path, file)) => return Vec::from_iter(memory(path, file)),
            None => {}
        }
        let (mut evidence, path) = (Vec::new(), self.thread.and_then(|thread| thread.cgroup));
        let Some(path) =
            path.filter(|_| matches!(on, BlockedOn::Uninterruptible | BlockedOn::Fault))
        else {
            return evidence;
        };
        let pressure = self.context.pressure(path).copied().unwrap_or_default();
        // A pressure file counts wall time, however many threads are stalled.
        let blocked_ns = self.severity.time.uninterruptible_ns.min(self.coverage.duration_ns());
        for (resource, readings) in
            [(Resource::Memory, pressure.memory), (Resource::Io, pressure.io)]
        {
            let ns = readings.map_or(0, |(first, last)| last.some_ns.saturating_sub(first.some_ns));
            if (ns as f64) < MIN_PRESSURE * blocked_ns as f64 {
                continue;
            }
            evidence.push(Evidence::Pressure(path, resource, ns));
            evidence.extend(ancestors(path).rev().find_map(|path| match resource {
                Resource::Memory => memory(path, "memory.high").or(memory(path, "memory.max")),
                _ if root.cause != RootCause::Unknown => None,
                _ => io(path),
            }));
        }
        evidence
    }

    /// There is at least one step.
    fn against_root(
        &self,
        on: BlockedOn,
        root: &'a Root,
        limits: &[Evidence<'a>],
    ) -> Vec<Advice<'a>> {
        let raise = |evidence: &Evidence<'a>| match *evidence {
            Evidence::MemoryLimit(path, ..) => Some(Advice::RaiseMemoryLimit(path)),
            Evidence::IoLimit(path, ..) => Some(Advice::RaiseIoLimit(path)),
            _ => None,
        };
        let mut steps: Vec<_> =
            limits.iter().filter_map(raise).filter(|_| root.limit.is_none()).collect();
        let (by, thread) = (root.by.as_deref(), root.thread.as_deref().unwrap_or_default());
        let is_shared = |by: &&str| *by == "/" || self.enclosing().any(|own| own == *by);
        let thread = || Target::Thread(thread.as_bytes());
        let is_lock = on == BlockedOn::Lock;
        steps.extend(match (root.cause, by.filter(|_| root.limit.is_some())) {
            (RootCause::Disk, Some(path)) => Some(Advice::RaiseIoLimit(path)),
            (RootCause::Disk, None) => Some(Advice::CheckDevice(on, by)),
            (RootCause::Reclaim, path) => {
                Some(path.map_or(Advice::AddMemory, Advice::RaiseMemoryLimit))
            }
            (RootCause::Frozen, _) => Some(Advice::StopFreezing(root)),
            (RootCause::Runnable(cause), _) => Some(match cause {
                Cause::Throttled => {
                    let owner = if by.is_some() { Owner::Other } else { Owner::Unknown };
                    Advice::RaiseQuota(owner, by.unwrap_or_default(), self.roots_quota(root))
                }
                Cause::Neighbour if root.is_program => Advice::LimitNeighbour(vec![
                    by.filter(|by| !is_shared(by)).map_or_else(thread, Target::Group),
                ]),
                Cause::Realtime if root.is_program => Advice::MoveRealtime(vec![thread()]),
                Cause::Own => Advice::AddCpus,
                Cause::RtThrottled => Advice::RaiseRtLimit { is_deadline: false },
                Cause::Interrupt => Advice::against_interrupt(by.unwrap_or_default()),
                Cause::Idle => Advice::LimitIdleStates { knows_steal: false },
                _ => Advice::ProfileKernel,
            }),
            _ if is_lock || !steps.is_empty() => None,
            (RootCause::Running, _) if root.is_program => Some(Advice::ProfileWaker(root)),
            _ if on == BlockedOn::Uninterruptible => {
                Some(Advice::LookAt(Activity::Uninterruptible))
            }
            (RootCause::Running, _) => Some(Advice::ProfileKernel),
            _ => Some(Advice::LookAtWaker(root.via.as_ref().map(|_| root))),
        });
        steps.extend(
            is_lock.then(|| Advice::ShortenCriticalSection(root.via.as_ref().map(|_| root))),
        );
        steps.extend(
            (!self.severity.has_stacks && root.cause == RootCause::Unknown && limits.is_empty())
                .then_some(Advice::RecordStacks),
        );
        steps
    }
}
