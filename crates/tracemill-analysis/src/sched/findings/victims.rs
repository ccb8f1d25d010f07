//! Which threads waited badly enough to be explained, and in what order.

use std::collections::BTreeMap;

use crate::sched::causes::blockers::BlockerTable;
use crate::sched::state::coverage::Coverage;
use crate::sched::stats::cgroup_names::short_cgroup;
use crate::sched::stats::grouping::text;
use crate::sched::timeline::builder::{TimeSplit, TimelineBuilder};

/// No wait up to this long is a problem, unless waits are a large part of the time.
pub(crate) const HARMLESS_WAIT_NS: u64 = 10_000_000;
/// Waits are a large part if they are this much of the time that threads wanted to run...
const LARGE_SHARE: f64 = 0.1;
/// ...and this much of the time that passed.
const LARGE_SHARE_OF_TRACE: f64 = 0.01;
/// A thread that runs this long for each time that it sleeps would use any CPU time it got.
const BATCH_RUN_NS: u64 = 50_000_000;
/// Nearly every quota's period is 100 ms, and an overdraft can make a thread sit out two.
const USUAL_THROTTLE_NS: u64 = 200_000_000;

/// Some entities that are explained together.
pub(crate) struct ThreadGroup {
    pub label: String,
    pub entities: Vec<usize>,
}

/// How badly a group fared.
pub(crate) struct Severity {
    pub time: TimeSplit,
    pub longest_ns: u64,
    /// Its waits that the trace ends in, too soon for a quota's timer to be sure to have fired.
    pub undecided_ns: u64,
    /// The waiting of those of its threads that often sleep, as a service's do.
    service_wait_ns: u64,
    /// Whether a loss hides some of its waits, which may have been the long ones.
    is_hidden: bool,
    duration_ns: u64,
}

impl Severity {
    /// The severity of each of `groups`, in a report with this `coverage`.
    pub fn of_each(
        groups: &[ThreadGroup],
        builder: &TimelineBuilder<'_>,
        coverage: &Coverage,
    ) -> Vec<Self> {
        let mut longest: Vec<_> =
            builder.stats.entities.iter().map(|entity| entity.totals.max_ns).collect();
        let mut undecided = vec![0; longest.len()];
        for cut in &builder.stats.cuts {
            if !cut.wait.has_ended && cut.end_ns - cut.wait.start_ns < USUAL_THROTTLE_NS {
                undecided[cut.entity] = builder.stats.window.overlap(cut.wait.start_ns, cut.end_ns);
            }
            longest[cut.entity] = longest[cut.entity].max(cut.end_ns - cut.wait.start_ns);
        }
        let has_discarded = |&entity: &usize| builder.stats.entities[entity].totals.discarded > 0;
        let severity = |group: &ThreadGroup| {
            let times = || group.entities.iter().map(|&entity| &builder.times[entity]);
            let services =
                times().filter(|times| times.time.running_ns / times.sleeps.max(1) < BATCH_RUN_NS);
            Self {
                time: times().map(|times| times.time).sum(),
                longest_ns: group.entities.iter().map(|&entity| longest[entity]).max().unwrap_or(0),
                undecided_ns: group.entities.iter().map(|&entity| undecided[entity]).sum(),
                service_wait_ns: services.map(|times| times.time).sum::<TimeSplit>().waiting_ns,
                is_hidden: !coverage.is_whole() && group.entities.iter().any(has_discarded),
                duration_ns: coverage.duration_ns(),
            }
        };
        groups.iter().map(severity).collect()
    }

    /// Whether its waits are too small to be anyone's problem.
    pub fn is_harmless(&self) -> bool {
        let (waiting, running) = (self.time.waiting_ns as f64, self.time.running_ns as f64);
        let is_large = waiting > LARGE_SHARE * (waiting + running)
            && waiting > LARGE_SHARE_OF_TRACE * self.duration_ns as f64;
        self.longest_ns <= HARMLESS_WAIT_NS && !is_large
    }

    pub fn is_always_runnable(&self) -> bool {
        self.service_wait_ns < self.time.waiting_ns / 4
    }

    /// Greater is worse. A batch job waits whenever it has company, so it counts for little.
    fn rank(&self) -> impl Ord + use<> {
        let batch_wait_ns = self.time.waiting_ns - self.service_wait_ns;
        let is_starved = self.service_wait_ns as f64
            > LARGE_SHARE_OF_TRACE * self.duration_ns as f64
            && !self.is_always_runnable();
        let is_harmless = self.is_harmless();
        (
            !is_harmless,
            is_starved,
            is_harmless && self.is_hidden,
            self.service_wait_ns + batch_wait_ns / 10,
        )
    }
}

/// Every group on the machine: each cgroup, and by name what is in the root cgroup or has none.
pub(crate) fn everyone(blockers: &BlockerTable<'_>) -> Vec<ThreadGroup> {
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    for (entity, who) in blockers.everyone().enumerate().filter(|&(one, _)| !blockers.is_idle(one))
    {
        let key = who.cgroup.filter(|&path| path != "/").ok_or(who.name.unwrap_or(b"(unknown)"));
        groups.entry(key).or_default().push(entity);
    }
    let group = |(key, entities): (Result<&str, &[u8]>, _)| ThreadGroup {
        label: key.map_or_else(text, short_cgroup),
        entities,
    };
    groups.into_iter().map(group).collect()
}

/// Everyone, the worst off first, and how many of them are not harmless.
pub(crate) fn ranked(
    blockers: &BlockerTable<'_>,
    builder: &TimelineBuilder<'_>,
    coverage: &Coverage,
) -> (Vec<ThreadGroup>, usize) {
    let groups = everyone(blockers);
    let mut ranked: Vec<_> =
        Severity::of_each(&groups, builder, coverage).into_iter().zip(groups).collect();
    ranked.sort_by_cached_key(|(severity, _)| std::cmp::Reverse(severity.rank()));
    let harmed = ranked.partition_point(|(severity, _)| !severity.is_harmless());
    (ranked.into_iter().map(|(_, group)| group).collect(), harmed)
}
