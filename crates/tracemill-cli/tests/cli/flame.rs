//! Stacks and blocked time in each output, from the committed recording of PostgreSQL.

use std::fs;

use tracemill_testkit::{Options, State};

use crate::support::{MS, Scratch, committed, shop};

fn row_lock() -> Scratch {
    Scratch::new(&fs::read(committed("examples/row-lock.perf.data.zst")).unwrap())
}

#[test]
fn folded_stacks_sum_to_the_blocked_time_of_explain() {
    let scratch = row_lock();
    let lines = scratch.run("flame --cgroup /db --state blocked -f folded -o -").ok();
    let us = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    let blocked_us =
        scratch.run("explain --cgroup /db --json").json()["blocked_ns"].as_u64().unwrap() / 1000;
    assert!(
        lines.lines().map(us).sum::<u64>().abs_diff(blocked_us) <= lines.lines().count() as u64
    );
    let longest = lines.lines().max_by_key(|line| us(line)).unwrap();
    assert!(longest.starts_with("/db;postgres;[blocked on a lock];"), "{longest}");
    assert!(
        longest.contains(";heap_update;XactLockTableWait;")
            && longest.contains("do_epoll_wait_[k]")
    );
}

#[test]
fn a_graph_replaces_an_earlier_one_and_nothing_else() {
    let scratch = row_lock().with("notes.svg", b"<svg/>");
    scratch.run("flame").ends(0, &["flame.svg: ", "written"]);
    scratch.run("flame").ends(0, &["written"]);
    scratch.run("flame -o notes.svg").ends(1, &["--force"]);
    assert!(fs::read_to_string(scratch.path("flame.svg")).unwrap().contains("<title>ProcSleep\n"));
}

#[test]
fn names_from_a_trace_stay_text() {
    let mut t = Options::new().call_chains().record();
    t.thread(10, "<script>;\x1b");
    t.note(0, [23, u64::MAX, 0xffff_ffff_8100_0000, 0x10000], "</svg>]]>\n;\u{ffff}");
    t.at(MS).switch(10, State::Uninterruptible, 0);
    t.at(90 * MS).wakeup(10).switch(0, State::Runnable, 10);
    let scratch = Scratch::new(&t.bytes());
    let graph = scratch.run("flame -o -").ok();
    assert_eq!((graph.matches("<script>").count(), graph.matches("]]>").count()), (1, 1));
    assert!(graph.contains("&lt;/svg&gt;") && !graph.contains(['\x1b', '\u{ffff}']));
    let folded = scratch.run("flame -f folded -o -").ok();
    assert!(
        folded.lines().count() == 1 && folded.starts_with("/;<script>:\\x1b;[blocked"),
        "{folded}"
    );
}

#[test]
fn a_trace_with_no_stacks_says_how_to_get_them() {
    let scratch = Scratch::new(&shop(Options::new()));
    scratch.run("flame").ends(1, &["no stacks", "tracemill record"]);
    assert_eq!(scratch.names(), ["perf.data"]);
}

#[test]
fn timehist_shows_the_programs_frames() {
    let scratch = row_lock();
    let lines = scratch.run("sched timehist --cgroup /db").ok();
    assert!(
        lines.contains(" <- ... <- epoll_wait <- WaitEventSetWait <- WaitLatch <- ProcSleep\n")
    );
    assert!(!scratch.run("sched timehist --max-stack 0").ok().contains("<-"));
    let rows = scratch.run("sched timehist --cgroup /db --json").json();
    let has = |row: &serde_json::Value| {
        row["frames"].as_array().is_some_and(|it| it.contains(&"heap_update".into()))
    };
    assert!(rows["rows"].as_array().unwrap().iter().any(has));
}
