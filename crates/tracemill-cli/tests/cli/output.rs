//! What each command shows. After a deliberate change: `INSTA_UPDATE=always cargo test --test cli`.

use std::fs;

use insta::assert_snapshot;
use tracemill_testkit::{Options, Simulation};

use crate::support::{MS, Scratch, committed, shop};

/// Each of `commands` with its output, as a terminal would have them.
fn transcript(bytes: &[u8], commands: &[&str]) -> String {
    let scratch = Scratch::new(bytes);
    let shown = |command: &&str| format!("$ tracemill {command}\n{}\n", scratch.run(command).ok());
    commands.iter().map(shown).collect()
}

#[test]
fn info() {
    let bytes = shop(Options::new().clock_data(1_000_000_000_000 * MS, 0));
    assert_snapshot!(transcript(&bytes, &["info", "info --json"]));
}

#[test]
fn print() {
    let commands = ["print", "print --format perf --to +9ms", "print --json --to +9ms"];
    assert_snapshot!(transcript(&shop(Options::new()), &commands));
}

#[test]
fn latency() {
    let commands = [
        "sched latency",
        "sched latency --by process --sort name",
        "sched latency --by cgroup --kind wakeup --histogram",
        "sched latency --by cpu --to +20ms",
        "sched latency --by name --sort run --limit 1",
        "sched latency --tid 10 --json",
    ];
    assert_snapshot!(transcript(&shop(Options::new()), &commands));
}

#[test]
fn top() {
    let commands = ["sched top", "sched top --by cpu", "sched top --name web --json"];
    assert_snapshot!(transcript(&shop(Options::new()), &commands));
}

#[test]
fn partial_recordings() {
    let shown = ["cgroup", "task"].map(|view| {
        let bytes = fs::read(committed(&format!("tests/partial-views/{view}.data.zst"))).unwrap();
        transcript(&bytes, &["sched latency", "sched top"])
    });
    assert_snapshot!(shown.concat());
}

#[test]
fn a_table_has_the_worst_rows_and_json_has_all() {
    let simulation = Simulation { threads: 40, forks: false, ..Simulation::default() };
    let scratch = Scratch::new(&simulation.record(Options::new()).0);
    assert!(scratch.run("sched latency").ok().contains("25 more rows are hidden"));
    for (sort, key) in [
        ("wait", "wait_ns"),
        ("max", "max_ns"),
        ("p99", "p99_ns"),
        ("p50", "p50_ns"),
        ("count", "waits"),
        ("run", "run_ns"),
    ] {
        let report = scratch.run(&format!("sched latency --json --sort {sort}")).json();
        let rows = report["rows"].as_array().unwrap();
        assert_eq!(rows.len(), 40);
        assert!(rows.iter().rev().map(|row| row[key].as_u64().unwrap()).is_sorted(), "{sort}");
    }
}

#[test]
fn the_readme_shows_what_its_command_prints() {
    let bytes = fs::read(committed("examples/noisy-neighbour.perf.data.zst")).unwrap();
    let shown = Scratch::new(&bytes).run("sched latency").ok();
    let start: String = shown.split_inclusive('\n').take(9).collect();
    assert!(fs::read_to_string(committed("README.md")).unwrap().contains(&start), "{start}");
}
