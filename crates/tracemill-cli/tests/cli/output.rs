//! What each command shows. After a deliberate change: `INSTA_UPDATE=always cargo test --test cli`.

use std::fs;

use insta::assert_snapshot;
use tracemill_testkit::{Options, Simulation};

use crate::support::{MS, Scratch, committed, shop};

fn transcript(bytes: &[u8], commands: &[&str]) -> String {
    Scratch::new(bytes).transcript(commands)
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
fn timehist_and_map() {
    let commands = [
        "sched timehist --with-summary",
        "sched timehist --tid 10 --json",
        "sched map",
        "sched map --cpu 1 --json",
    ];
    assert_snapshot!(transcript(&shop(Options::new()), &commands));
}

#[test]
fn explain() {
    let commands = ["explain", "explain --name db", "explain --tid 21", "explain --tid 10 --json"];
    assert_snapshot!(transcript(&shop(Options::new()), &commands));
}

#[test]
fn explain_a_quota() {
    let read =
        |name| fs::read(committed(&format!("tests/scenarios/quota-lowered/{name}"))).unwrap();
    let scratch = Scratch::new(&read("perf.data.zst")).with("kallsyms", &read("kallsyms.txt"));
    let commands = ["explain --cgroup api --kallsyms kallsyms --from 8.1", "explain --cgroup api"];
    assert_snapshot!(scratch.transcript(&commands));
}

#[test]
fn partial_recordings() {
    let shown = ["cgroup", "task"].map(|view| {
        let bytes = fs::read(committed(&format!("tests/partial-views/{view}.data.zst"))).unwrap();
        transcript(&bytes, &["sched latency", "sched top", "explain"])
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
