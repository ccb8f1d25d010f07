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
