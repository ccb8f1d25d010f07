//! Quota inference on seeded machines that schedule as Linux does, against what really happened.
//!
//! Inference still makes mistakes. A periodic neighbour in step with a period timer looks like a
//! quota, and of two nested quotas that run out together only one is reported. Each limit here is
//! the present count of such mistakes, and may only fall.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use tracemill::filter::Selection;
use tracemill::sched::explain::{Cause, QuotaFinding, Victim, Waits};
use tracemill::{Item, Symbols};
use tracemill_testkit::cfs::{Cgroup, Host, Load, Policy, Quota, Task, TaskTimes, Truth};

use crate::support::{MS, caused_ns, collect, explain, open, verdict};

const HOSTS: u64 = 2_000;

struct Case {
    host: Host,
    truth: Truth,
    victims: Vec<Victim>,
    /// What `Waits` lists, by cgroup and cause.
    listed: BTreeMap<(String, Cause), u64>,
}

static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    std::thread::scope(|scope| {
        let part =
            |first| scope.spawn(move || Vec::from_iter((first..HOSTS).step_by(4).map(Case::new)));
        [0, 1, 2, 3].map(part).into_iter().flat_map(|part| part.join().unwrap()).collect()
    })
});

impl Case {
    fn new(seed: u64) -> Self {
        let host = Host::seeded(seed);
        let (bytes, truth) = host.record();
        let (mut trace, everyone, symbols) =
            (open(&bytes), Selection::default(), Symbols::default());
        let victims = explain(&mut trace, everyone.clone(), &symbols).victims.unwrap();
        let mut listed = BTreeMap::new();
        let waits = Waits::of(&mut trace, &everyone, &symbols).unwrap();
        let each = waits.each(|wait| {
            let cgroup = wait.thread.cgroup.clone().unwrap_or_default();
            for part in &wait.causes {
                *listed.entry((cgroup.clone(), part.cause)).or_default() += part.ns;
            }
            Ok(())
        });
        each.unwrap();
        Self { host, truth, victims, listed }
    }

    /// The sum of the true times of the threads in `cgroup`.
    fn times(&self, cgroup: &str) -> TaskTimes {
        let all = self.host.tasks.iter().zip(&self.truth.tasks);
        all.filter(|(task, _)| task.cgroup == cgroup).fold(TaskTimes::default(), |sum, (_, it)| {
            TaskTimes {
                run_ns: sum.run_ns + it.run_ns,
                wait_ns: sum.wait_ns + it.wait_ns,
                throttled_ns: sum.throttled_ns + it.throttled_ns,
            }
        })
    }

    /// Whether the quota of `path` itself ever ran out.
    fn was_throttled(&self, path: &str) -> bool {
        self.truth.throttles.iter().any(|it| self.host.cgroups[it.cgroup].path == path)
    }

    /// Whether the two cgroups hold the same threads, so that no event can tell them apart.
    fn are_alike(&self, a: &str, b: &str) -> bool {
        self.host.tasks.iter().all(|it| is_within(&it.cgroup, a) == is_within(&it.cgroup, b))
    }

    /// Whether `finding` names `path`, or, where `cpu.max` is not recorded, its only child.
    fn names(&self, finding: &QuotaFinding, path: &str) -> bool {
        finding.cgroup == path
            || finding.or_ancestor.as_deref() == Some(path)
            || (!self.host.has_cpu_max && self.are_alike(&finding.cgroup, path))
    }

    fn findings(&self) -> impl Iterator<Item = &QuotaFinding> {
        let all = self.victims.iter().flat_map(|victim| &victim.quotas);
        all.map(|quota| (&quota.cgroup, quota)).collect::<BTreeMap<_, _>>().into_values()
    }
}

fn is_within(path: &str, ancestor: &str) -> bool {
    std::path::Path::new(path).starts_with(ancestor)
}

/// Every victim, with its true times.
fn victims() -> impl Iterator<Item = (&'static Case, (&'static Victim, TaskTimes))> {
    CASES.iter().flat_map(|case| {
        let times = |victim: &Victim| case.times(victim.group.cgroup.as_ref().unwrap());
        case.victims.iter().map(move |victim| (case, (victim, times(victim))))
    })
}

/// Those that were throttled for two thirds of their waiting or more.
fn throttled_victims() -> impl Iterator<Item = (&'static Case, (&'static Victim, TaskTimes))> {
    victims().filter(|(_, (_, times))| 3 * times.throttled_ns > 2 * times.wait_ns)
}

fn findings() -> impl Iterator<Item = (&'static Case, &'static QuotaFinding)> {
    CASES.iter().flat_map(|case| case.findings().map(move |finding| (case, finding)))
}

/// The quotas that ran out in eight periods or more, each with the finding that names it.
fn quotas()
-> impl Iterator<Item = (&'static Case, (&'static Cgroup, Option<&'static QuotaFinding>))> {
    CASES.iter().flat_map(|case| {
        let all = case.host.cgroups.iter().zip(&case.truth.cgroups);
        all.filter(|(_, stat)| stat.throttled_periods >= 8).map(move |(cgroup, _)| {
            let named = case.findings().filter(|it| case.names(it, &cgroup.path));
            (case, (cgroup, named.max_by_key(|it| it.cgroup == cgroup.path)))
        })
    })
}

/// Checks how many of `all` are wrong: with no notes, with `cpu.max`, and with `cpu.stat` too.
#[track_caller]
fn assert_at_most<T>(
    limits: [usize; 3],
    all: impl Iterator<Item = (&'static Case, T)>,
    is_wrong: impl Fn(&Case, T) -> bool,
) {
    let (mut counts, mut seeds) = ([0; 3], [const { Vec::new() }; 3]);
    for (case, item) in all {
        let notes = usize::from(case.host.has_cpu_max) + usize::from(case.host.has_cpu_stat);
        counts[notes] += 1;
        seeds[notes].extend(is_wrong(case, item).then_some(case.host.seed));
    }
    let wrong = seeds.each_ref().map(Vec::len);
    println!("line {}: {wrong:?} of {counts:?}", std::panic::Location::caller().line());
    assert!(counts.iter().all(|&count| count >= 400), "{counts:?}");
    assert!(wrong.iter().zip(limits).all(|(&count, limit)| count <= limit), "seeds {seeds:?}");
}

#[test]
fn both_reports_have_the_true_waiting() {
    assert_at_most([0; 3], victims(), |case, (victim, times)| {
        let cgroup = victim.group.cgroup.clone().unwrap();
        let listed = case.listed.iter().filter(|((of, _), _)| *of == cgroup).map(|(_, ns)| ns);
        [victim.wait_ns.unwrap(), listed.sum()] != [times.wait_ns; 2]
    });
}

#[test]
fn a_neighbour_is_not_blamed_for_a_quota() {
    assert_at_most([2, 0, 0], throttled_victims(), |_, (victim, _)| {
        !matches!(verdict(victim), None | Some((Cause::Throttled | Cause::None, _)))
    });
    assert_at_most([3, 0, 0], throttled_victims(), |case, (victim, times)| {
        let key = (victim.group.cgroup.clone().unwrap(), Cause::Neighbour);
        let blamed_ns = case.listed.get(&key).copied().unwrap_or(0);
        blamed_ns > times.wait_ns - times.throttled_ns + times.wait_ns / 3
    });
}

#[test]
fn a_throttled_victim_has_a_verdict() {
    assert_at_most([8, 2, 0], throttled_victims(), |_, (victim, _)| victim.verdict.is_none());
}

#[test]
fn nobody_is_blocked() {
    assert_at_most([0; 3], victims(), |_, (victim, _)| victim.blocking.blocked_ns != Some(0));
}

#[test]
fn a_quota_is_not_invented() {
    assert_at_most([14, 0, 0], findings(), |case, finding| {
        let is_related =
            |path| is_within(path, &finding.cgroup) || is_within(&finding.cgroup, path);
        !case.host.cgroups.iter().any(|it| is_related(&it.path) && case.was_throttled(&it.path))
    });
    assert_at_most([4, 1, 1], victims(), |_, (victim, times)| {
        3 * times.throttled_ns < times.wait_ns
            && matches!(verdict(victim), Some((Cause::Throttled, _)))
    });
}

#[test]
fn a_quota_is_given_to_its_owner() {
    assert_at_most([57, 1, 0], findings(), |case, finding| {
        let mut paths = case.host.cgroups.iter().map(|it| &it.path);
        !paths.any(|path| case.names(finding, path) && case.was_throttled(path))
    });
}

#[test]
fn quotas_are_found_with_their_period_and_size() {
    assert_at_most([66, 24, 3], quotas(), |_, (_, finding)| finding.is_none());
    assert_at_most([96, 24, 3], quotas(), |_, (cgroup, finding)| {
        let Quota { quota_ns, period_ns, .. } = cgroup.quota.unwrap();
        finding.is_none_or(|it| {
            let is_off = it.period_ns.abs_diff(period_ns) > period_ns / 100
                || it.quota_ns.abs_diff(quota_ns) > quota_ns / 10;
            is_off && it.cgroup == cgroup.path
        })
    });
}

#[test]
fn throttled_time_is_within_a_tenth_of_the_waiting() {
    assert_at_most([112, 37, 22], victims(), |_, (victim, times)| {
        caused_ns(victim, Cause::Throttled).abs_diff(times.throttled_ns) > times.wait_ns / 10
    });
}

/// One CPU for 10 s. A cgroup is a weight and a quota, and a task names its cgroup by index.
fn host(cgroups: &[(u64, Option<Quota>)], tasks: &[(usize, Policy, Load)]) -> Host {
    let cgroup = |(index, &(weight, quota))| Cgroup { path: format!("/{index}"), weight, quota };
    let task =
        |&(index, policy, load)| Task { cgroup: format!("/{index}"), policy, cpu: None, load };
    Host {
        cpus: 1,
        tick_ns: 4 * MS,
        duration_ns: 10_000 * MS,
        cgroups: cgroups.iter().enumerate().map(cgroup).collect(),
        tasks: tasks.iter().map(task).collect(),
        ..Host::seeded(0)
    }
}

#[test]
fn the_simulator_shares_a_cpu_by_weight_priority_and_quota() {
    let assert_percent = |host: Host, expected: [u64; 2]| {
        for (times, expected) in host.record().1.tasks.iter().zip(expected) {
            assert!((times.run_ns / (100 * MS)).abs_diff(expected) <= 2, "{times:?} in {host:?}");
        }
    };
    let hog = |cgroup, nice| (cgroup, Policy::Nice(nice), Load::Hog);
    assert_percent(host(&[(100, None)], &[hog(0, 0), hog(0, 5)]), [75, 25]);
    assert_percent(host(&[(100, None), (400, None)], &[hog(0, -20), hog(1, 0)]), [20, 80]);
    let quota = Some(Quota { quota_ns: 10 * MS, period_ns: 100 * MS, offset_ns: 0 });
    assert_percent(host(&[(100, quota), (100, None)], &[hog(0, 0), hog(1, 0)]), [10, 90]);
    let audio = (0, Policy::Fifo(1), Load::Periodic { run_ns: 7 * MS, period_ns: 10 * MS });
    assert_percent(host(&[(1, quota), (100, None)], &[audio, hog(1, -20)]), [70, 30]);
}

#[test]
fn the_simulators_priorities_are_in_its_events() {
    let load = Load::Bursty { run_ns: MS, sleep_ns: 50 * MS };
    let tasks = [(0, Policy::Nice(-5), load), (0, Policy::Fifo(80), load)];
    let mut trace = open(&host(&[(100, None)], &tasks).record().0);
    for [tid, prio] in [["pid", "prio"], ["prev_pid", "prev_prio"], ["next_pid", "next_prio"]] {
        let seen = collect(&mut trace, |item| {
            let Item::Event(event) = item else { return None };
            let thread = event.get(tid)?.as_u64()?.checked_sub(Host::FIRST_TID.into())?;
            Some((thread, event.get(prio)?.as_u64()?))
        });
        assert_eq!(BTreeSet::from_iter(seen), [(0, 115), (1, 19)].into());
    }
}
