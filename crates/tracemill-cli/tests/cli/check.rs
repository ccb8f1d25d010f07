//! Each way in which `check` ends.

use insta::assert_snapshot;
use tracemill_testkit::State::*;
use tracemill_testkit::{Options, Recording, Tracepoint};

use crate::support::{MS, Scratch};

/// `web`, as `tid`, waits `wait_ms` fifty times. Then `ending` has its say, from 2 s on.
fn web(options: Options, tid: u32, wait_ms: u64, ending: fn(&mut Recording)) -> Vec<u8> {
    let has_wakeups = options.clone().record().declares(Tracepoint::Wakeup);
    let mut t = options.record();
    t.thread(tid, "web").cgroup("/shop/web");
    for start_ns in (1..=50).map(|round| round * 20 * MS) {
        if has_wakeups {
            t.at(start_ns).wakeup(tid);
        }
        t.at(start_ns + wait_ms * MS).switch(0, Runnable, tid);
        t.at(start_ns + wait_ms * MS + MS).switch(tid, Sleeping, 0);
        t.finished_round();
    }
    ending(&mut t);
    t.bytes()
}

fn plain(tid: u32, wait_ms: u64) -> Vec<u8> {
    web(Options::new(), tid, wait_ms, |_| {})
}

fn lossy(wait_ms: u64) -> Vec<u8> {
    web(Options::new(), 10, wait_ms, |t| _ = t.at(2_000 * MS).lost(3))
}

#[test]
fn within_a_limit_is_0_and_beyond_it_is_4() {
    let scratch = Scratch::new(&plain(10, 4));
    for (figure, ms) in [("p50", 4), ("p99", 4), ("mean", 4), ("max", 4), ("total", 200)] {
        scratch.run(&format!("check --max {figure}={ms}ms")).ok();
        let report = scratch.run(&format!("check --json --max {figure}={}us", ms * 1000 - 1));
        let report = report.ends(4, &["failed"]).json();
        assert_eq!(
            (&report["status"], &report["checks"][0]["value_ns"]),
            (&"failed".into(), &(ms * MS).into())
        );
    }
}

#[test]
fn a_regression_is_4_though_the_tids_differ() {
    let scratch = Scratch::new(&plain(10, 5)).with("good.data", &plain(77, 4));
    scratch.run("check --baseline good.data --max-regression 25%").ok();
    scratch.run("check good.data --baseline perf.data").ok();
    let run =
        scratch.run("check --cgroup web --max p99=5ms --baseline good.data --max-regression 20%");
    assert_snapshot!(run.ends(4, &["failed"]).out);
}

#[test]
fn what_the_trace_cannot_tell_is_5_and_never_a_pass() {
    let starved = web(Options::new(), 10, 4, |t| {
        t.at(2_000 * MS).wakeup(10);
        t.at(3_000 * MS).stat_runtime(0, 1);
    });
    let no_wakeups = Options::new().without(Tracepoint::Wakeup).without(Tracepoint::Waking);
    for (bytes, flags, doubt) in [
        (plain(10, 4), "--min-waits 51", "50 waits, and at least 51"),
        (plain(10, 4), "--to +100ms", "at least 20"),
        (lossy(4), "", "3 events lost"),
        (starved, "", "cuts off a wait of at least 1.00 s"),
        (web(no_wakeups, 10, 4, |_| {}), "", "cannot show waits"),
        (plain(10, 4), "--baseline lossy.data", "the baseline"),
    ] {
        let scratch = Scratch::new(&bytes).with("lossy.data", &lossy(4));
        let out =
            scratch.run(&format!("check --max p99=5ms {flags}")).ends(5, &["inconclusive"]).out;
        assert!(out.starts_with("INCONCLUSIVE") && out.contains(doubt), "{out}");
    }
}

#[test]
fn with_loss_only_what_cannot_shrink_fails() {
    let scratch = Scratch::new(&lossy(4));
    scratch.run("check --max p99=1ms").ends(5, &[]);
    scratch.run("check --max max=1ms").ends(4, &[]);
}

#[test]
fn damage_is_3_unless_a_limit_is_surely_passed() {
    let whole = web(Options::new().pipe(), 10, 4, |_| {});
    let scratch = Scratch::new(&whole[..whole.len() - 3]).with("whole.data", &whole);
    scratch.run("check --max p99=5ms").ends(3, &["inconclusive"]);
    scratch.run("check whole.data --baseline perf.data").ends(3, &["inconclusive"]);
    scratch.run("check --max max=1ms").ends(4, &[]);
}

#[test]
fn a_missing_subject_is_1_and_wrong_usage_is_2() {
    let scratch = Scratch::new(&plain(10, 4));
    scratch.run("check --max p99=5ms --name webs").ends(1, &["Nearest: web"]);
    scratch.run("check --baseline absent.data").ends(1, &["absent.data"]);
    for flags in [
        "",
        "--max p99=5",
        "--max p42=5ms",
        "--max p99=5ms --max-regression 5%",
        "--baseline perf.data --max-regression 0.2",
    ] {
        scratch.run(&format!("check {flags}")).ends(2, &[]);
    }
}

/// `steady` waits 1 ms fifty times, and so does a thread called `name`, for `wait_ms`.
fn pool(name: &str, wait_ms: u64) -> Vec<u8> {
    let mut t = Recording::new();
    t.thread(10, "steady").cgroup("/shop/web");
    t.thread(11, name).cgroup("/shop/web");
    for start_ns in (1..=50).map(|round| round * 50 * MS) {
        for (cpu, tid, wait_ns) in [(0, 10, MS), (1, 11, wait_ms * MS)] {
            t.at(start_ns).cpu(cpu).wakeup(tid);
            t.at(start_ns + wait_ns).cpu(cpu).switch(0, Runnable, tid);
            t.at(start_ns + wait_ns + MS).cpu(cpu).switch(tid, Sleeping, 0);
        }
    }
    t.bytes()
}

#[test]
fn threads_that_the_baseline_lacks_count_and_are_named() {
    for subject in ["", "--cgroup /shop/web", "--cgroup shop"] {
        let check = |now_ms, before_ms| {
            let scratch = Scratch::new(&pool("pool-2", now_ms));
            let scratch = scratch.with("good.data", &pool("pool-1", before_ms));
            scratch.run(&format!("check --baseline good.data --json {subject}"))
        };
        assert_eq!(check(20, 1).ends(4, &[]).json()["new_threads"], serde_json::json!(["pool-2"]));
        // A new name alone is no regression.
        check(20, 20).ok();
    }
    let scratch = Scratch::new(&pool("pool-2", 20)).with("good.data", &pool("pool-1", 1));
    assert!(scratch.run("check --baseline good.data --tid 11").ends(5, &[]).out.contains("pool-2"));
}

#[test]
fn the_total_is_that_of_sched_latency_and_cut_waits_count_beside_it() {
    let scratch = Scratch::new(&web(Options::new(), 10, 4, |t| {
        t.at(2_000 * MS).wakeup(10);
        t.at(2_030 * MS).stat_runtime(0, 1);
    }));
    let latency = scratch.run("sched latency --json").ends(0, &[]).json();
    let check = &scratch.run("check --json --max total=229ms").ends(4, &[]).json()["checks"][0];
    assert_eq!(check["value_ns"], latency["total"]["wait_ns"]);
    assert_eq!(check["cut_ns"], latency["cut_waits"][0]["at_least_ns"]);
    scratch.run("check --max total=230ms").ok();
}
