//! Verdicts on small timelines: when there is one, when there is none, and what it advises.

use tracemill::Symbols;
use tracemill::filter::Selection;
use tracemill::sched::explain::{Basis, Cause, ExplainOptions, Explanation, Victim};
use tracemill_testkit::State::*;
use tracemill_testkit::{Options, Recording, Simulation, Tracepoint};

use crate::support::{MS, caused_ns, explain, in_cgroup, open, verdict, wait_and_run};

const PERIOD_TIMER: u64 = 0xffff_ffff_8100_1000;

pub fn symbols() -> Symbols {
    Symbols::from_kallsyms(&format!("{PERIOD_TIMER:x} t sched_cfs_period_timer")).unwrap()
}

/// `api` runs for 20 ms in each period, and then an innocent hog has its CPU until the next.
pub fn throttled(options: Options, periods: u64) -> Vec<u8> {
    let mut t = options.record();
    t.thread(10, "api").cgroup("/shop/api");
    t.thread(20, "hog").cgroup("/batch").running_on(0);
    t.at(1_000 * MS).wakeup(10).switch(20, Preempted, 10);
    for start_ns in (10..10 + periods).map(|period| period * 100 * MS) {
        t.at(start_ns + 20 * MS).switch(10, Preempted, 20);
        if t.declares(Tracepoint::HrtimerExpire) {
            t.at(start_ns + 100 * MS - 50_000).hrtimer_expire(0x5000, PERIOD_TIMER);
        }
        t.at(start_ns + 100 * MS).switch(20, Preempted, 10);
    }
    t.at((1_001 + periods * 100) * MS).switch(10, Sleeping, 20);
    t.bytes()
}

fn victim(bytes: &[u8], name: &str, symbols: &Symbols) -> Victim {
    let mut selection = Selection::default();
    selection.subject.names.push(name.into());
    explain(&mut open(bytes), selection, symbols).victim
}

/// `web`, in `cgroup`, waits `wait_ms` in every 50 behind a hog. So does a namesake, for 30.
fn contended(tid: u32, cgroup: &str, wait_ms: u64) -> Vec<u8> {
    let mut t = Options::new().cpus(2).record();
    t.thread(tid, "web").cgroup(cgroup);
    t.thread(5, "web").cgroup("/other");
    t.thread(20, "hog").cgroup("/batch").running_on(0);
    for start_ns in (1..=40).map(|round| round * 50 * MS) {
        t.at(start_ns).wakeup(tid).cpu(1).wakeup(5);
        t.at(start_ns + wait_ms * MS).switch(20, Preempted, tid);
        t.at(start_ns + wait_ms * MS + MS).switch(tid, Sleeping, 20);
        t.at(start_ns + 30 * MS).cpu(1).switch(0, Runnable, 5);
        t.at(start_ns + 31 * MS).cpu(1).switch(5, Sleeping, 0);
    }
    t.bytes()
}

#[test]
fn a_quota_is_blamed_and_not_the_hog_that_held_the_cpu() {
    let api = victim(&throttled(Options::new(), 30), "api", &symbols());
    assert_eq!(verdict(&api), Some((Cause::Throttled, Some("/shop/api"))));
    assert_eq!(caused_ns(&api, Cause::Throttled), 30 * (80 * MS - 50_000));
    assert_eq!(caused_ns(&api, Cause::Neighbour), 30 * 50_000);
    let (quota, holder) = (&api.quotas[0], &api.held_by[0]);
    assert_eq!((quota.quota_ns, quota.period_ns, quota.throttled_periods), (20 * MS, 100 * MS, 30));
    assert_eq!((holder.by.as_deref(), Some(holder.ns)), (Some("/batch"), api.wait_ns));
}

/// The ways in which a trace can lack the timers of a cgroup, each with the hog's name and the remedy.
fn blind_recordings() -> [(Options, Symbols, &'static str, &'static str); 4] {
    let foreign = Symbols::from_kallsyms("1000 t sched_cfs_period_timer\n2000 t hrtimer_wakeup");
    [
        (Options::new().without(Tracepoint::HrtimerExpire), symbols(), "/batch", "no timer events"),
        (Options::new(), Symbols::default(), "/batch", "--kallsyms"),
        (Options::new(), foreign.unwrap(), "/batch", "do not name its timers"),
        (Options::new().cgroups(false), symbols(), "hog", "has no cgroups"),
    ]
}

#[test]
fn without_timers_symbols_or_cgroups_the_pattern_shows_a_quota() {
    for (options, symbols, hog, _) in blind_recordings() {
        let bytes = throttled(options, 30);
        let api = victim(&bytes, "api", &symbols);
        assert_eq!(
            verdict(&api),
            Some((Cause::Throttled, (hog == "/batch").then_some("/shop/api")))
        );
        assert_eq!(caused_ns(&api, Cause::Throttled), 30 * 80 * MS);
        assert_eq!((api.quotas[0].quota_ns, api.quotas[0].period_ns), (20 * MS, 100 * MS));
        // The hog's stalls are as regular, and are not taken for a quota of its own.
        let hog = victim(&bytes, "hog", &symbols);
        assert_eq!(caused_ns(&hog, Cause::Throttled), 0);
    }
}

#[test]
fn where_the_stalls_are_too_few_for_a_pattern_both_candidates_are_given() {
    for (options, symbols, hog, remedy) in blind_recordings() {
        let api = victim(&throttled(options, 2), "api", &symbols);
        let candidates: Vec<_> =
            api.candidates.iter().map(|it| (it.cause, it.by.as_deref())).collect();
        assert_eq!(candidates, [(Cause::Throttled, None), (Cause::Neighbour, Some(hog))]);
        let reason = api.reason.unwrap();
        assert!(reason.starts_with("Either a CPU quota") && reason.contains(remedy), "{reason}");
    }
}

#[test]
fn too_few_periods_never_put_the_blame_on_the_hog() {
    for periods in 1..12 {
        for symbols in [symbols(), Symbols::default()] {
            let api = victim(&throttled(Options::new(), periods), "api", &symbols);
            assert!(
                matches!(verdict(&api), None | Some((Cause::Throttled, _))),
                "{periods}: {api:?}"
            );
        }
    }
}

#[test]
fn a_periodic_neighbour_that_sleeps_is_no_quota() {
    let mut t = Options::new().without(Tracepoint::HrtimerExpire).record();
    t.thread(10, "api").running_on(0);
    t.thread(20, "backup");
    for start_ns in (10..40).map(|period| period * 100 * MS) {
        t.at(start_ns).wakeup(20).switch(10, Preempted, 20);
        t.at(start_ns + 80 * MS).switch(20, Sleeping, 10);
    }
    let api = victim(&t.bytes(), "api", &symbols());
    assert_eq!(verdict(&api), Some((Cause::Neighbour, Some("backup"))));
}

#[test]
fn threads_that_run_briefly_while_throttled_do_not_end_the_throttling() {
    for symbols in [symbols(), Symbols::default()] {
        let mut t = Recording::new();
        t.thread(10, "api").cgroup("/api");
        t.thread(11, "api").pid(10).cgroup("/api");
        t.thread(20, "hog").cgroup("/batch").running_on(0);
        t.at(1_000 * MS).wakeup(10).switch(20, Preempted, 10);
        for start_ns in (10..40).map(|period| period * 100 * MS) {
            t.at(start_ns + 20 * MS).switch(10, Preempted, 20);
            t.at(start_ns + 50 * MS).wakeup(11).switch(20, Preempted, 11);
            t.at(start_ns + 50 * MS + 100_000).switch(11, Preempted, 20);
            t.at(start_ns + 100 * MS - 1).hrtimer_expire(0x5000, PERIOD_TIMER);
            t.at(start_ns + 100 * MS).switch(20, Preempted, 11);
            t.at(start_ns + 101 * MS).switch(11, Sleeping, 10);
        }
        let api = victim(&t.bytes(), "api", &symbols);
        assert_eq!(verdict(&api), Some((Cause::Throttled, Some("/api"))));
        assert_eq!(caused_ns(&api, Cause::Neighbour) / MS, 0);
    }
}

#[test]
fn switches_alone_give_a_partial_verdict() {
    let mut t = Options::new().tracepoints(&[Tracepoint::Switch]).record();
    t.thread(10, "web");
    t.thread(20, "hog").running_on(0);
    for start_ns in (1..=40).map(|round| round * round * MS + round * 20 * MS) {
        t.at(start_ns).switch(20, Preempted, 10);
        t.at(start_ns + MS).switch(10, Preempted, 20);
        t.at(start_ns + 7 * MS).switch(20, Preempted, 10);
        t.at(start_ns + 8 * MS).switch(10, Sleeping, 20);
    }
    let web = victim(&t.bytes(), "web", &symbols());
    assert_eq!((web.wait_ns, web.preemption_wait_ns), (None, Some(40 * 6 * MS)));
    assert_eq!(caused_ns(&web, Cause::Neighbour), 40 * 6 * MS);
    assert_eq!(verdict(&web), Some((Cause::Neighbour, Some("hog"))));
    assert!(web.verdict.unwrap().partial);
}

#[test]
fn a_cpus_first_switch_tells_who_ran_before_it_and_at_what_priority() {
    for (prio, cause) in [(120, Cause::Neighbour), (49, Cause::Realtime)] {
        let mut t = Options::new().cpus(2).record();
        t.thread(10, "web");
        t.thread(20, "hog").prio(prio).running_on(1);
        t.at(1_000 * MS).wakeup_on(10, 1);
        (1..90).for_each(|round| wait_and_run(&mut t, 30, 1_000 * MS + round * 10 * MS, 1));
        t.at(1_900 * MS).cpu(1).switch(20, Sleeping, 10);
        assert_eq!(caused_ns(&victim(&t.bytes(), "web", &symbols()), cause), 900 * MS);
    }
}

#[test]
fn a_thread_starved_from_before_the_start_or_to_the_end_is_a_victim() {
    let mut t = Recording::new();
    t.thread(10, "early").cgroup("/early");
    t.thread(11, "late").pid(12).cgroup("/late");
    t.thread(12, "leader").cgroup("/late");
    t.thread(20, "hog").cgroup("/batch").running_on(0);
    t.at(1_000 * MS).wakeup(12).switch(20, Preempted, 12);
    t.at(1_000 * MS).switch(12, Sleeping, 20);
    t.at(1_700 * MS).switch(20, Preempted, 10);
    t.at(1_701 * MS).switch(10, Sleeping, 20);
    t.at(2_000 * MS).wakeup(11);
    t.at(4_000 * MS).stat_runtime(20, MS);
    let report = explain(&mut open(&t.bytes()), Selection::default(), &symbols());
    let victims = report.victims.unwrap();
    let stalls = victims.iter().map(|v| (&*v.subject, v.worst[0].wait_ns / MS, v.worst[0].is_open));
    // `late` never runs, so it has the cgroup of the rest of its process.
    assert_eq!(stalls.collect::<Vec<_>>(), [("/late", 2_000, true), ("/early", 700, false)]);
    assert!(victims.iter().all(|v| verdict(v) == Some((Cause::Neighbour, Some("/batch")))));
}

#[test]
fn small_waits_acquit_the_scheduler_unless_a_loss_hides_one() {
    let record = |is_lossy: bool| {
        let mut t = Recording::new();
        t.thread(10, "web").cgroup("/web");
        t.thread(11, "db").cgroup("/db");
        (1..50).for_each(|round| wait_and_run(&mut t, 10, round * 10 * MS, 20_000));
        t.at(600 * MS).wakeup(11);
        if is_lossy {
            t.at(700 * MS).lost(5);
        }
        let end_ns = if is_lossy { 900 * MS } else { 600 * MS + 10_000 };
        t.at(end_ns).switch(0, Runnable, 11);
        t.at(end_ns + MS).switch(11, Sleeping, 0);
        explain(&mut open(&t.bytes()), Selection::default(), &symbols()).victim
    };
    let healthy = record(false).verdict.unwrap();
    assert!(healthy.cause == Cause::None && healthy.summary.contains("asleep"), "{healthy:?}");
    let hidden = record(true);
    assert_eq!((&*hidden.subject, verdict(&hidden)), ("/db", None));
}

#[test]
fn a_cpu_is_called_idle_only_if_its_interrupts_are_recorded() {
    let judge = |options: Options| {
        let mut t = options.record();
        t.thread(10, "web").cgroup("/web");
        t.at(MS).local_timer_entry().local_timer_exit();
        (1..50).for_each(|round| wait_and_run(&mut t, 10, round * 50 * MS, 30 * MS));
        let verdict = victim(&t.bytes(), "web", &symbols()).verdict.unwrap();
        assert_eq!(verdict.cause, Cause::Idle);
        (verdict.summary.split_once(" for 1.47 s:").unwrap().0.to_owned(), verdict.basis)
    };
    let idle = "web waits for an idle CPU to start running it";
    assert_eq!(judge(Options::new()), (idle.into(), Basis::Measured));
    let no_interrupts = [Tracepoint::Switch, Tracepoint::Wakeup, Tracepoint::HrtimerExpire];
    let either = "web waits for a CPU that is idle, or in interrupts that were not recorded,";
    assert_eq!(judge(Options::new().tracepoints(&no_interrupts)), (either.into(), Basis::Inferred));
}

#[test]
fn weight_is_advised_where_it_competes_with_the_culprit() {
    for (cgroup, advice) in [
        ("/shop/web", "Limit or move /batch, or give /shop more weight"),
        ("/batch/web", "Limit or move hog, or give /batch/web more weight"),
        ("/batch", "Limit or move hog, or give web (10) a higher priority"),
    ] {
        let mut selection = Selection::default();
        selection.subject.tids.push(10);
        let report = explain(&mut open(&contended(10, cgroup, 20)), selection, &symbols());
        let next = report.victim.verdict.unwrap().next;
        assert!(next.starts_with(advice), "{next}");
    }
}

#[test]
fn a_baseline_is_matched_by_cgroup_and_name() {
    let compare = |good: Vec<u8>| {
        let options = ExplainOptions { selection: in_cgroup("/pod-new"), ..Default::default() };
        let mut trace = open(&contended(10, "/pod-new", 20));
        Explanation::of(&mut trace, Some(&mut open(&good)), &options)
            .unwrap()
            .victim
            .baseline
            .unwrap()
    };
    // The namesake in `/other` is in both recordings, so it is someone else.
    for cgroup in ["/pod-new", "/pod-old"] {
        let baseline = compare(contended(77, cgroup, 2));
        assert_eq!((baseline.threads, baseline.p99_ns), (1, Some(2 * MS)), "{cgroup}");
        let rise = baseline.rise.unwrap();
        assert_eq!((rise.cause, rise.by.as_deref()), (Some(Cause::Neighbour), Some("/batch")));
        assert!((9..=10).contains(&(rise.after_ns_per_s / rise.before_ns_per_s)), "{rise:?}");
    }
    let unrelated = compare(throttled(Options::new(), 3));
    assert!(unrelated.rise.is_none() && unrelated.reason.unwrap().contains("no thread"));
}

#[test]
fn in_a_crowd_no_one_neighbour_is_named_and_victims_are_bounded() {
    let (threads, cgroups, queue_depth, mean_gap_ns) = (300, 150, 100, MS);
    let crowd =
        Simulation { cpus: 1, threads, cgroups, queue_depth, mean_gap_ns, ..Default::default() };
    let report =
        explain(&mut open(&crowd.record(Options::new()).0), Selection::default(), &symbols());
    assert_eq!((report.victims.unwrap().len(), report.hidden_victims), (100, 50));
    let verdict = report.victim.verdict.unwrap();
    assert!(verdict.summary.contains("many neighbours") && verdict.next.contains("overcommitted"));
}
