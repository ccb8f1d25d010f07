//! `sched replay`, which needs no privilege.
#![cfg(all(target_os = "linux", feature = "live"))]

use tracemill_testkit::Options;
use tracemill_testkit::State::*;

use crate::support::{MS, Scratch, shop};

#[test]
fn a_replay_uses_the_recorded_cpu_time_and_keeps_the_sleeps() {
    let report = Scratch::new(&shop(Options::new())).run("sched replay --json").ends(0, &[]).json();
    assert_eq!((&report["finished"], &report["threads"]), (&true.into(), &3.into()));
    for row in report["rows"].as_array().unwrap() {
        let [recorded, replayed] = [row, &row["replayed"]].map(|of| of["run_ns"].as_f64().unwrap());
        assert!((recorded..1.05 * recorded).contains(&replayed), "{row}");
    }
    assert!(report["replayed_ns"].as_u64().unwrap() >= 100 * MS);
}

#[test]
fn a_dry_run_plays_nothing_and_a_timeout_ends_a_long_sleep() {
    let mut t = Options::new().record();
    t.thread(10, "sleeper");
    for start_ns in [1_000 * MS, 3_600_000 * MS] {
        t.at(start_ns).wakeup(10).switch(0, Runnable, 10);
        t.at(start_ns + MS).switch(10, Sleeping, 0);
    }
    let scratch = Scratch::new(&t.bytes());
    let plan = scratch.run("sched replay --dry-run --json").json();
    assert_eq!((&plan["run_ns"], &plan["rows"][0]["timed_sleeps"]), (&(2 * MS).into(), &1.into()));
    assert!(scratch.run("sched replay --timeout 50ms").ok().contains("STOPPED EARLY"));
}
