//! Which threads fared badly enough to be explained, and in what order.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use crate::sched::causes::blocked::{SleepStates, SleepTimes};
use crate::sched::causes::blockers::{BlockerTable, unnamed};
use crate::sched::causes::thread_kind::ThreadKind;
use crate::sched::state::coverage::Coverage;
use crate::sched::stats::cgroup_names::short_cgroup;
use crate::sched::stats::grouping::text;
use crate::sched::timeline::builder::{TimeSplit, TimelineBuilder};

const MS: u64 = 1_000_000;
/// Any machine has a long wait now and then. They are strays if they are fewer than this, if none
/// is longer than this...
const STRAYS: (u64, u64) = (10, 50 * MS);
/// ...and if together they are no more than this long, or this share of the trace.
const STRAY_TIME: (u64, f64) = (20 * MS, 0.02);
/// Waits are a large part if they are this much of the time that threads wanted to run...
const LARGE_SHARE: f64 = 0.1;
/// ...and twice this much of the time that passed, with this much in one thread or ten times it in all.
const LARGE_SHARE_OF_TRACE: f64 = 0.01;
/// Threads are held up if their stalls fill this share of the trace...
const STALLED_SHARE: f64 = 0.08;
/// ...or if short sleeps on locks and devices fill this one, and take longer than their work.
const BLOCKED_SHARE: f64 = 0.25;
/// Without stacks, blocked time is a guess, and must be this many times the waiting to come first.
const BLIND_FACTOR: u64 = 3;
/// Undecided time casts doubt on a cause if it is this many times as long.
const UNDECIDED_FACTOR: u64 = 4;
/// A kernel thread is starved by a wait of this length.
const STARVED_NS: u64 = 100 * MS;
/// A thread that runs this long for each time that it sleeps would use any CPU time it got.
const BATCH_RUN_NS: u64 = 50 * MS;
/// Nearly every quota's period is 100 ms, and an overdraft can make a thread sit out two.
const USUAL_THROTTLE_NS: u64 = 200 * MS;

/// Some entities that are explained together.
pub(crate) struct ThreadGroup {
    pub label: String,
    pub entities: Vec<usize>,
}

/// How badly a group fared.
pub(crate) struct Severity {
    pub time: TimeSplit,
    pub slept: SleepTimes,
    pub has_stacks: bool,
    pub longest_ns: u64,
    /// How many whole waits it had, and how many more the trace should show and does not.
    pub waits: u64,
    pub hidden_waits: u64,
    /// Its waits that the trace ends in, too soon for a quota's timer to be sure to have fired.
    pub open_ns: u64,
    /// The waiting of the thread that waited most.
    most_ns: u64,
    /// Its long waits, and their time.
    long: (u64, u64),
    /// The waiting of those of its threads that often sleep, as a service's do.
    service_wait_ns: u64,
    duration_ns: u64,
}

impl Severity {
    /// The severity of each of `groups`, in a report with this `coverage`.
    pub fn of_each(
        groups: &[ThreadGroup],
        builder: &TimelineBuilder<'_>,
        sleeps: &SleepStates,
        coverage: &Coverage,
    ) -> Vec<Self> {
        let (has_stacks, has_sleeps) = (sleeps.has_stacks(), shows_sleeps(builder, coverage));
        let (stats, is_partial) = (&builder.stats, coverage.shows_only_preemptions());
        let mut longest: Vec<_> =
            stats.entities.iter().map(|entity| entity.totals.max_ns).collect();
        let mut open = vec![0; longest.len()];
        for cut in &stats.cuts {
            if !cut.wait.has_ended && cut.end_ns - cut.wait.start_ns < USUAL_THROTTLE_NS {
                open[cut.entity] = stats.window.overlap(cut.wait.start_ns, cut.end_ns);
            }
            longest[cut.entity] = longest[cut.entity].max(cut.end_ns - cut.wait.start_ns);
        }
        let severity = |group: &ThreadGroup| {
            let times = || group.entities.iter().map(|&entity| &builder.times[entity]);
            let totals = || group.entities.iter().map(|&entity| &stats.entities[entity].totals);
            // With no wakeups, each sleep shows as a wait that lacks one.
            let services = times().zip(totals()).filter(|(times, totals)| {
                let sleeps = u64::from(times.sleeps) + totals.lacking_wakeup;
                times.time.running_ns / sleeps.max(1) < BATCH_RUN_NS
            });
            Self {
                time: times().map(|times| times.time).sum(),
                longest_ns: group.entities.iter().map(|&entity| longest[entity]).max().unwrap_or(0),
                waits: totals().map(|totals| totals.all_waits().count).sum(),
                hidden_waits: totals()
                    .map(|it| it.discarded - it.lacking_wakeup * u64::from(is_partial))
                    .sum(),
                open_ns: group.entities.iter().map(|&entity| open[entity]).sum(),
                slept: group
                    .entities
                    .iter()
                    .filter(|_| has_sleeps)
                    .map(|&one| sleeps.times(one))
                    .sum(),
                has_stacks,
                most_ns: times().map(|times| times.time.waiting_ns).max().unwrap_or(0),
                long: times().fold((0, 0), |(count, ns), times| {
                    (count + u64::from(times.long_waits), times.long_ns.saturating_add(ns))
                }),
                service_wait_ns: services.map(|(it, _)| it.time).sum::<TimeSplit>().waiting_ns,
                duration_ns: coverage.duration_ns(),
            }
        };
        groups.iter().map(severity).collect()
    }

    /// Whether its waits for a CPU are too small to be anyone's problem.
    pub fn is_harmless(&self) -> bool {
        let ((count, long_ns), duration) = (self.long, self.duration_ns as f64);
        let are_strays = count < STRAYS.0
            && self.longest_ns <= STRAYS.1
            && (long_ns <= STRAY_TIME.0 || (long_ns as f64) < STRAY_TIME.1 * duration);
        let waiting = self.time.waiting_ns.saturating_sub(long_ns) as f64;
        let is_large = waiting > LARGE_SHARE * (waiting + self.time.running_ns as f64)
            && waiting > 2.0 * LARGE_SHARE_OF_TRACE * duration
            && (waiting / 10.0).max(self.most_ns as f64) > LARGE_SHARE_OF_TRACE * duration
            && waiting > (STRAY_TIME.0 as f64).min(LARGE_SHARE * duration);
        are_strays && !is_large
    }

    /// Whether its blocked time is large enough to be a problem.
    pub fn is_held_up(&self) -> bool {
        let (SleepTimes { blocked_ns, stalled_ns, asked_ns, .. }, running_ns) =
            (self.slept, self.time.running_ns);
        let (unasked_ns, duration) = (blocked_ns - asked_ns, self.duration_ns as f64);
        let is_long = stalled_ns as f64 > STALLED_SHARE * duration
            || (unasked_ns as f64 > BLOCKED_SHARE * duration && unasked_ns > running_ns);
        is_long
            && blocked_ns > STRAYS.1
            && blocked_ns as f64 > LARGE_SHARE * (blocked_ns as f64 + running_ns as f64)
    }

    /// Whether that is a larger problem than its waits for a CPU.
    pub fn is_blocked(&self) -> bool {
        let least_ns =
            self.time.waiting_ns.saturating_mul(if self.has_stacks { 1 } else { BLIND_FACTOR });
        self.is_held_up() && (self.slept.blocked_ns > least_ns || self.is_harmless())
    }

    /// Whether far more of its time is undecided than is known to be lost.
    pub fn is_undecided(&self) -> bool {
        let (ns, lost_ns) =
            (self.slept.undecided_ns, self.time.waiting_ns.max(self.slept.blocked_ns));
        ns / UNDECIDED_FACTOR > lost_ns && ns as f64 > STALLED_SHARE * self.duration_ns as f64
    }

    pub fn is_always_runnable(&self) -> bool {
        self.service_wait_ns < self.time.waiting_ns / 4
    }

    /// Whether threads of this kind are listed as victims.
    fn is_harmed(&self, kind: ThreadKind) -> bool {
        match kind {
            ThreadKind::Program => self.is_blocked() || !self.is_harmless(),
            ThreadKind::Kernel => self.longest_ns >= STARVED_NS,
            ThreadKind::Recorder => false,
        }
    }

    /// Greater is worse. A batch job waits whenever it has company, so it counts for little, unless
    /// it `is_throttled`.
    fn rank(&self, kind: ThreadKind, is_throttled: bool, is_whole: bool) -> impl Ord + use<> {
        let batch_wait_ns = self.time.waiting_ns - self.service_wait_ns;
        let (wait_ns, is_batch) = match is_throttled {
            true => (self.time.waiting_ns, false),
            false => (self.service_wait_ns + batch_wait_ns / 10, self.is_always_runnable()),
        };
        // Any script waits for its children.
        let SleepTimes { blocked_ns, child_ns, .. } = self.slept;
        let (ns, is_batch) = match self.is_held_up() && kind == ThreadKind::Program {
            true => (wait_ns.saturating_add(blocked_ns - child_ns + child_ns / 10), false),
            false => (wait_ns, is_batch),
        };
        let is_harmed = self.is_harmed(kind);
        let is_starved =
            is_harmed && !is_batch && ns as f64 > LARGE_SHARE_OF_TRACE * self.duration_ns as f64;
        // A loss may hide the long waits of one that seems well.
        let is_hidden = !is_harmed && !is_whole && self.hidden_waits > 0;
        (is_harmed, is_hidden, Reverse(kind), is_starved, ns)
    }
}

/// Whether blocked time is told. It belongs to no CPU, so it cannot be weighed against the waits for some.
pub(crate) fn shows_sleeps(builder: &TimelineBuilder<'_>, coverage: &Coverage) -> bool {
    coverage.absent.waits().is_none() && builder.stats.selection.cpus.is_empty()
}

/// Every group on the machine: each cgroup, and by process what is in the root cgroup or has none.
/// The recorder's threads are a group of their own.
pub(crate) fn everyone(blockers: &BlockerTable<'_>) -> Vec<ThreadGroup> {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Key<'a> {
        Cgroup(&'a str),
        /// Processes of one name go together, if all their threads have it.
        Process(&'a [u8], Option<u32>, ThreadKind),
        /// A thread of which the trace has no name.
        Thread(Option<u32>),
    }
    let all = || (0..blockers.len()).filter(|&entity| !blockers.is_idle(entity));
    let cgroup = |entity| blockers.who(entity).cgroup.filter(|&path| path != "/");
    let is_renamed = |&one: &usize| {
        cgroup(one).is_none() && blockers.who(one).name != blockers.process_name(one)
    };
    let mixed: FxHashSet<_> =
        all().filter(is_renamed).filter_map(|one| blockers.who(one).pid).collect();
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    for entity in all() {
        let key = match (cgroup(entity), blockers.kind(entity)) {
            (Some(path), kind) if kind != ThreadKind::Recorder => Key::Cgroup(path),
            (_, kind) => {
                let pid = blockers.who(entity).pid.filter(|pid| mixed.contains(pid));
                let name = blockers.process_name(entity);
                name.map_or(Key::Thread(blockers.who(entity).tid), |name| {
                    Key::Process(name, pid, kind)
                })
            }
        };
        groups.entry(key).or_default().push(entity);
    }
    let group = |(key, entities)| match key {
        Key::Cgroup(path) => ThreadGroup { label: short_cgroup(path), entities },
        Key::Process(name, ..) => ThreadGroup { label: text(name), entities },
        Key::Thread(tid) => ThreadGroup { label: unnamed(tid), entities },
    };
    groups.into_iter().map(group).collect()
}

/// Everyone, the worst off first.
pub(crate) struct Ranking {
    pub groups: Vec<ThreadGroup>,
    /// How many of them are victims.
    pub harmed: usize,
    /// The recorder, if it waited long.
    pub recorder: Option<Severity>,
}

impl Ranking {
    pub fn of(
        blockers: &BlockerTable<'_>,
        builder: &TimelineBuilder<'_>,
        sleeps: &SleepStates,
        coverage: &Coverage,
    ) -> Self {
        let groups = everyone(blockers);
        let severities = Severity::of_each(&groups, builder, sleeps, coverage);
        let with_kind = |(severity, group): (Severity, ThreadGroup)| {
            (blockers.kind(group.entities[0]), severity, group)
        };
        let mut all: Vec<_> = severities.into_iter().zip(groups).map(with_kind).collect();
        all.sort_by_cached_key(|(kind, severity, group)| {
            let scopes = blockers.quota_scopes(group.entities[0]);
            let throttled_ns =
                scopes.filter_map(|path| blockers.machine.context.throttled_ns(path)).max();
            let is_throttled =
                throttled_ns.unwrap_or(0) as f64 > LARGE_SHARE * coverage.duration_ns() as f64;
            Reverse(severity.rank(*kind, is_throttled, coverage.is_whole()))
        });
        let harmed = all.partition_point(|(kind, severity, _)| severity.is_harmed(*kind));
        let (mut groups, mut recorder) = (Vec::new(), None);
        for (kind, severity, group) in all {
            if kind == ThreadKind::Recorder && !severity.is_harmless() {
                recorder.get_or_insert(severity);
            }
            groups.push(group);
        }
        Self { groups, harmed, recorder }
    }
}
