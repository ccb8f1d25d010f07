//! Verdicts on seeded machines that were recorded as most are: with no timers and no cgroups.
//!
//! The pattern of the stalls cannot always tell a quota from contention. Each limit here is the
//! present count of mistakes, and may only fall.

use std::sync::LazyLock;

use tracemill::Symbols;
use tracemill::filter::Selection;
use tracemill::sched::explain::Cause;
use tracemill_testkit::cfs::Host;
use tracemill_testkit::{Options, Tracepoint};

use crate::support::{explain, open};

const HOSTS: u64 = 1_000;

#[derive(Debug)]
struct Case {
    /// The host's seed, and the victim's process.
    id: (u64, u32),
    /// The true share of its waiting.
    throttled: f64,
    verdict: Option<Cause>,
}

static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| (0..HOSTS).flat_map(cases).collect());

fn cases(seed: u64) -> Vec<Case> {
    use Tracepoint::{Migrate, StatRuntime, Switch, Wakeup};
    let host = Host { has_cpu_max: false, has_cpu_stat: false, ..Host::seeded(seed) };
    let options =
        Options::new().cgroups(false).tracepoints(&[Switch, Wakeup, Migrate, StatRuntime]);
    let (bytes, truth) = host.record_with(options);
    let report = explain(&mut open(&bytes), Selection::default(), &Symbols::default());
    let case = |victim: &tracemill::sched::explain::Victim| {
        let pid = victim.group.pid.unwrap();
        let cgroup = &host.tasks[(pid - Host::FIRST_TID) as usize].cgroup;
        let own = || host.tasks.iter().zip(&truth.tasks).filter(|(task, _)| task.cgroup == *cgroup);
        let wait_ns: u64 = own().map(|(_, times)| times.wait_ns).sum();
        assert_eq!(victim.wait_ns, Some(wait_ns), "seed {seed}");
        let throttled =
            own().map(|(_, times)| times.throttled_ns).sum::<u64>() as f64 / wait_ns as f64;
        Case { id: (seed, pid), throttled, verdict: victim.verdict.as_ref().map(|it| it.cause) }
    };
    report.victims.unwrap().iter().map(case).collect()
}

#[track_caller]
fn assert_at_most(limit: usize, is_chosen: fn(&Case) -> bool, is_wrong: fn(Option<Cause>) -> bool) {
    let chosen = || CASES.iter().filter(|case| is_chosen(case));
    let wrong: Vec<_> =
        chosen().filter(|case| is_wrong(case.verdict)).map(|case| case.id).collect();
    let count = chosen().count();
    println!("line {}: {} of {count}", std::panic::Location::caller().line(), wrong.len());
    assert!(count >= 500 && wrong.len() <= limit, "{} of {count}: {wrong:?}", wrong.len());
}

fn is_throttled(case: &Case) -> bool {
    case.throttled > 2.0 / 3.0
}

fn is_free(case: &Case) -> bool {
    case.throttled < 1.0 / 3.0
}

#[test]
fn a_neighbour_is_not_blamed_for_a_quota() {
    assert_at_most(3, is_throttled, |verdict| !matches!(verdict, None | Some(Cause::Throttled)));
}

#[test]
fn a_quota_is_not_blamed_for_a_neighbour() {
    assert_at_most(12, is_free, |verdict| verdict == Some(Cause::Throttled));
}

#[test]
fn nearly_every_victim_has_a_verdict() {
    assert_at_most(138, |_| true, |verdict| verdict.is_none());
}
