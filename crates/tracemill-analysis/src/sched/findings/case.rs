//! All that a verdict on one victim rests on.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use tracemill_model::filter::{ancestors, is_within};
use tracemill_model::{CgroupSettings, Context, CpuSet, SchedParams, Steal};

use super::finding::Owner;
use super::report::Victim;
use super::victims::Severity;
use crate::sched::causes::blocked::roots::Root;
use crate::sched::causes::blockers::BlockerTable;
use crate::sched::causes::breakdown::WaitBreakdown;
use crate::sched::causes::cause::{Cause, Share};
use crate::sched::causes::context::AttributionContext;
use crate::sched::causes::quota::{QuotaFinding, Throttles};
use crate::sched::causes::thread_kind::ThreadKind;
use crate::sched::causes::unseen_quota::UnseenQuota;
use crate::sched::state::coverage::Coverage;
use crate::sched::timeline::builder::TimelineBuilder;

/// Of the threads that held a victim's CPUs, this many are looked at, by name.
const MAX_HOLDERS: usize = 32;
/// A CPU counts as one of the victim's with this share of its waiting.
const MIN_SHARE_OF_A_CPU: f64 = 0.02;

pub(crate) struct Case<'a> {
    pub victim: &'a Victim,
    pub severity: &'a Severity,
    /// The roots of its time on what it was blocked on most.
    pub roots: &'a [Root],
    pub throttles: &'a Throttles,
    pub context: &'a Context,
    pub coverage: &'a Coverage,
    /// The cgroups of the threads that waited; `None` if the trace has none.
    pub cgroups: Option<BTreeSet<&'a str>>,
    /// Set if a quota may have stopped them without the trace showing when.
    pub unseen_quota: Option<UnseenQuota>,
    /// Whether no CPUs were chosen.
    pub has_all_cpus: bool,
    /// The thread that lost most time.
    pub thread: Option<Thread<'a>>,
    /// The threads that caused its waiting, the worst first.
    pub holders: Vec<Holder<'a>>,
    pub quota_user: Option<QuotaUser<'a>>,
    /// The CPUs for which it waited.
    pub cpus: CpuSet,
    /// Its waiting for a CPU that the trace does not name.
    pub unplaced_ns: u64,
    pub machine_cpus: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Thread<'a> {
    pub name: &'a [u8],
    pub kind: ThreadKind,
    /// As the kernel counts it.
    pub prio: Option<i16>,
    pub params: Option<&'a SchedParams>,
    pub cgroup: Option<&'a str>,
}

impl Thread<'_> {
    pub fn nice(&self) -> Option<i16> {
        self.prio.filter(|&prio| prio >= 100).map(|prio| prio - 120)
    }

    pub fn is_realtime(&self) -> bool {
        self.prio.is_some_and(|prio| prio < 100)
    }
}

/// A cgroup that is not the victim's, and that uses most of a quota that the two share.
#[derive(Clone, Copy)]
pub(crate) struct QuotaUser<'a> {
    pub quota: &'a str,
    pub cgroup: &'a str,
    pub share: f64,
}

impl<'a> QuotaUser<'a> {
    fn of(
        quota: &'a str,
        own: &BTreeSet<&str>,
        blockers: &BlockerTable<'a>,
        builder: &TimelineBuilder<'_>,
    ) -> Option<Self> {
        let mut used = BTreeMap::<_, f64>::new();
        for (who, times) in blockers.everyone().zip(&builder.times) {
            if let Some(cgroup) = who.cgroup.filter(|path| is_within(path, quota)) {
                *used.entry(cgroup).or_default() += times.time.running_ns as f64;
            }
        }
        let all: f64 = used.values().sum();
        let (cgroup, ns) = used.into_iter().find(|&(_, ns)| ns > all / 2.0)?;
        let is_other = !own.iter().any(|path| is_within(path, cgroup));
        is_other.then_some(Self { quota, cgroup, share: ns / all })
    }
}

/// The threads of one name and culprit that held the victim's CPUs.
pub(crate) struct Holder<'a> {
    pub thread: Thread<'a>,
    pub cause: Cause,
    pub by: Option<&'a str>,
    pub ns: u64,
    /// Whether they are of the victim's own process.
    pub is_sibling: bool,
}

/// The cgroups in which the victim and a neighbour compete: the children of the last that has both.
#[derive(Clone, Copy)]
pub(crate) struct Rivals<'a> {
    pub own: &'a str,
    /// `None` if the neighbour is a thread of that parent.
    pub other: Option<&'a str>,
}

impl<'a> Case<'a> {
    pub fn new(
        (victim, severity, breakdown, roots): (
            &'a Victim,
            &'a Severity,
            &WaitBreakdown,
            &'a [Root],
        ),
        entities: &[usize],
        attribution: &'a AttributionContext<'a>,
        builder: &TimelineBuilder<'_>,
        coverage: &'a Coverage,
    ) -> Self {
        let (blockers, machine) = (&attribution.blockers, attribution.blockers.machine);
        let thread = |entity: usize| Thread {
            name: blockers.who(entity).name.unwrap_or_default(),
            kind: blockers.kind(entity),
            prio: machine.prio(blockers.thread(entity)).map(i16::from),
            params: machine.sched_params(blockers.thread(entity)),
            cgroup: blockers.who(entity).cgroup,
        };
        let time = |entity: usize| builder.times[entity].time;
        let lost_ns = |&entity: &usize| match severity.is_blocked() {
            true => time(entity).uninterruptible_ns,
            false => time(entity).waiting_ns,
        };
        let worst = entities.iter().copied().max_by_key(lost_ns);
        let waiters = entities.iter().filter(|&&entity| time(entity).waiting_ns > 0);
        let cgroups: BTreeSet<_> = waiters.filter_map(|&one| blockers.who(one).cgroup).collect();

        let process =
            |entity: usize| blockers.who(entity).pid.ok_or_else(|| blockers.program(entity));
        let processes: BTreeSet<_> = entities.iter().map(|&entity| process(entity)).collect();
        let subject = worst.and_then(|entity| attribution.subjects[entity]);
        let mut kinds: Vec<_> = (attribution.examples.iter().zip(&breakdown.caused_ns))
            .filter_map(|(&blocker, &ns)| Some((ns, blocker, blocker.thread().filter(|_| ns > 0)?)))
            .collect();
        kinds.sort_by_key(|&(ns, ..)| Reverse(ns));
        let holder = |(ns, blocker, entity): (u64, _, u32)| {
            let (cause, by) = blockers.blame(blocker, |one| attribution.subjects[one] == subject);
            let (thread, by) =
                (thread(entity as usize), by.map(|by| &*blockers.culprits[by as usize]));
            Holder {
                thread,
                cause,
                by,
                ns,
                is_sibling: processes.contains(&process(entity as usize)),
            }
        };

        let (nowhere, waiting_ns) =
            (attribution.timeline.nowhere(), severity.time.waiting_ns as f64);
        let is_used = |&cpu: &u32| {
            breakdown
                .queued_ns
                .get(cpu as usize)
                .is_some_and(|&ns| ns as f64 > MIN_SHARE_OF_A_CPU * waiting_ns)
        };
        let quota = victim.quotas.first().filter(|quota| quota.or_ancestor.is_none());
        Self {
            quota_user: quota.and_then(|it| QuotaUser::of(&it.cgroup, &cgroups, blockers, builder)),
            victim,
            severity,
            roots,
            throttles: &attribution.throttles,
            context: &machine.context,
            coverage,
            cgroups: Some(cgroups).filter(|cgroups| blockers.has_cgroups && !cgroups.is_empty()),
            unseen_quota: UnseenQuota::over(attribution, entities),
            has_all_cpus: builder.stats.selection.cpus.is_empty(),
            thread: worst.map(thread),
            holders: kinds.into_iter().take(MAX_HOLDERS).map(holder).collect(),
            cpus: (0..nowhere).filter(is_used).collect(),
            unplaced_ns: breakdown.queued_ns.get(nowhere as usize).copied().unwrap_or(0),
            machine_cpus: blockers.info.machine.cpus.map_or(coverage.cpus, |cpus| cpus as usize),
        }
    }

    pub fn total(&self, cause: Cause) -> u64 {
        let shares = self.victim.causes.iter().filter(|share| share.cause == cause);
        shares.fold(0, |sum, share| sum.saturating_add(share.ns))
    }

    /// `ns` as a share of its waiting.
    pub fn share(&self, ns: u64) -> f64 {
        ns as f64 / self.severity.time.waiting_ns.max(1) as f64
    }

    /// `ns` as a share of its threads' time.
    pub fn share_of_time(&self, ns: u64) -> f64 {
        let mut time = self.severity.time;
        time.unknown_ns *= u64::from(self.coverage.shows_only_preemptions());
        ns as f64 / time.span_ns().max(1) as f64
    }

    /// The quota that `share` is the time of, if it is one's.
    pub fn quota(&self, share: &Share) -> Option<&'a QuotaFinding> {
        let by = share.by.as_ref().filter(|_| share.cause == Cause::Throttled)?;
        self.victim.quotas.iter().find(|quota| quota.cgroup == *by)
    }

    /// Whose quota `share` is the time of, if it is one's.
    pub fn owner(&self, share: &Share) -> Owner<'a> {
        let is_own = |path: &&str| Some(*path) == share.by.as_deref();
        match (&self.cgroups, self.quota(share).and_then(|quota| quota.or_ancestor.as_deref())) {
            (None, _) => Owner::Unknown,
            (_, Some(ancestor)) => Owner::OrAncestor(ancestor),
            (Some(cgroups), _) if cgroups.iter().all(is_own) => Owner::Own,
            _ => Owner::Other,
        }
    }

    /// The threads that `share` is the time of.
    pub fn holders_of(&self, share: &Share) -> impl Iterator<Item = &Holder<'a>> + Clone {
        self.holders.iter().filter(|it| (it.cause, it.by) == (share.cause, share.by.as_deref()))
    }

    /// Each cgroup that the victim's threads are in or under, the root apart.
    pub fn enclosing(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let all = self.cgroups.iter().flatten().flat_map(|&path| ancestors(path));
        all.filter(|&path| path != "/").collect::<BTreeSet<_>>().into_iter()
    }

    /// Whether the trace shows that no quota stopped the victim. The root cgroup can have none.
    pub fn is_surely_free(&self) -> bool {
        let is_free = |path| self.throttles.counted_ns(self.context, path) == Some(0);
        self.thread.is_some_and(|it| it.kind == ThreadKind::Kernel || it.is_realtime())
            || (self.cgroups.is_some() && self.enclosing().all(is_free))
    }

    pub fn settings(&self, path: &str) -> Option<&'a CgroupSettings> {
        self.context.cgroup_settings(path)
    }

    /// A weight counts only among siblings. `None` if the two compete as threads, or may.
    pub fn rivals(&self, neighbour: &'a Share) -> Option<Rivals<'a>> {
        let by = neighbour.by.as_deref()?;
        let branch = |path: &'a str, other: &str| {
            ancestors(path).find(|&it| it != "/" && !is_within(other, it))
        };
        let mut branches = self.cgroups.iter().flatten().map(|&path| branch(path, by));
        let own = branches.next()?.filter(|&first| branches.all(|other| other == Some(first)))?;
        // With no weight, it has no CPU controller.
        let has_weight = self.settings(own).is_none_or(|settings| settings.weight.is_some());
        has_weight.then(|| Rivals { own, other: branch(by, own) })
    }

    /// The CPUs to which its worst thread is confined, if the trace says that it is.
    pub fn affinity(&self) -> Option<&'a CpuSet> {
        Some(&self.thread?.params?.affinity).filter(|it| (1..self.machine_cpus).contains(&it.len()))
    }

    /// Of the CPUs that it used, the one of which the hypervisor took most.
    pub fn steal(&self) -> Option<(u32, f64)> {
        let share = |Steal { steal_ns, of_ns }| steal_ns as f64 / of_ns as f64;
        let each = self.cpus.iter().filter_map(|cpu| Some((cpu, share(self.context.steal(cpu)?))));
        each.max_by(|a, b| a.1.total_cmp(&b.1))
    }
}
