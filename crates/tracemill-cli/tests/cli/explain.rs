//! The commands that `explain` suggests, and its temporary file.

use std::fs;

use tracemill_testkit::State::*;
use tracemill_testkit::{Options, Recording, Simulation};

use crate::support::{MS, Scratch, committed, shop};

/// The arguments of each command in `text`.
fn suggested(text: &str) -> Vec<&str> {
    let commands = text.lines().map(|line| line.trim_start().trim_start_matches("More: "));
    commands.filter_map(|line| line.strip_prefix("tracemill ")).collect()
}

/// Follows each victim's command, and from there each stall's. Returns how many stalls that was.
fn follow(scratch: &Scratch, flags: &str) -> usize {
    let ranking = scratch.run(&format!("explain {flags}")).ok();
    let victims = scratch.run(&format!("explain {flags} --json")).json();
    let mut stalls = 0;
    for (command, victim) in suggested(&ranking).iter().zip(victims["victims"].as_array().unwrap())
    {
        let (page, report) =
            (scratch.run(command).ok(), scratch.run(&format!("{command} --json")).json());
        assert_eq!(report["wait_ns"], victim["wait_ns"], "{command}");
        for (command, stall) in suggested(&page).iter().zip(report["worst"].as_array().unwrap()) {
            let shown = scratch.run(&format!("{command} --json")).ends(0, &[]).json();
            let (rows, length) = match stall["is_open"].as_bool().unwrap() {
                true => (&shown["cut_waits"], "at_least_ns"),
                false if stall["run_end_ns"].is_null() => (&shown["rows"], "max_ns"),
                false => (&shown["rows"], "delay_ns"),
            };
            let is_it = |row: &serde_json::Value| {
                row["tid"] == stall["tid"] && row[length].as_u64() >= stall["wait_ns"].as_u64()
            };
            assert!(rows.as_array().unwrap().iter().any(is_it), "{command}: {stall} in {shown}");
            stalls += 1;
        }
    }
    stalls
}

#[test]
fn each_suggested_command_runs_and_shows_its_stall() {
    let read = |name| fs::read(committed(&format!("tests/scenarios/migrating/{name}"))).unwrap();
    let scratch = Scratch::new(&shop(Options::new()))
        .with("a trace", &read("perf.data.zst"))
        .with("kallsyms", &read("kallsyms.txt"));
    assert!(follow(&scratch, "") >= 3);
    assert!(follow(&scratch, "'a trace' --kallsyms kallsyms --limit 1") == 5);
    assert!(follow(&scratch, "'a trace' --limit 1 --from +1s --cpu 1-2") == 5);
}

#[test]
fn an_awkward_name_survives_in_a_suggested_command() {
    for name in ["-bash", "it's $HOME", "a\x1b[2J", "[x]"] {
        let mut t = Recording::new();
        t.thread(10, name);
        t.at(MS).wakeup(10);
        t.at(200 * MS).switch(0, Runnable, 10);
        t.at(900 * MS).switch(10, Sleeping, 0);
        assert_eq!(follow(&Scratch::new(&t.bytes()), ""), 1, "{name}");
    }
}

#[test]
fn a_baseline_tells_of_its_losses() {
    let simulation = Simulation { mean_gap_ns: MS, ..Simulation::default() };
    let lossy =
        Simulation { lose_one_in: Some(500), ..simulation.clone() }.record(Options::new()).0;
    let scratch = Scratch::new(&simulation.record(Options::new()).0).with("good.data", &lossy);
    let page = scratch.run("explain --cgroup group-0 --baseline good.data").ok();
    let line = page.lines().find(|line| line.starts_with("Baseline")).unwrap();
    assert!(line.contains("of the time covered") && line.contains("p99 was"), "{line}");
}

#[test]
#[cfg(unix)]
fn only_a_long_trace_needs_a_temporary_file() {
    for (events, code) in [(5_000, 0), (1_500_000, 1)] {
        let scratch =
            Scratch::new(&Simulation { events, ..Simulation::default() }.record(Options::new()).0);
        let output = scratch.command("explain").env("TMPDIR", "absent").output().unwrap();
        assert_eq!(output.status.code(), Some(code));
        assert_eq!(String::from_utf8_lossy(&output.stderr).contains("temporary file"), code == 1);
    }
}

#[test]
fn the_command_for_a_container_or_its_monitor_explains_just_that() {
    let id = "a1b2c3d4e5f60718".repeat(4);
    let mut t = tracemill_testkit::Recording::new();
    t.thread(10, "app").cgroup(&format!("/machine.slice/libpod-{id}.scope"));
    t.thread(20, "conmon").cgroup(&format!("/machine.slice/libpod-conmon-{id}.scope"));
    t.at(MS).wakeup(10).wakeup(20);
    t.at(300 * MS).switch(0, Runnable, 20);
    t.at(301 * MS).switch(20, Sleeping, 10);
    t.at(302 * MS).switch(10, Sleeping, 0);
    let scratch = Scratch::new(&t.bytes());
    let out = scratch.run("explain").ok();
    let commands = out.lines().filter_map(|line| line.trim().strip_prefix("More: tracemill "));
    let name =
        |command| scratch.run(&format!("{command} --json")).ends(0, &[]).json()["name"].clone();
    assert_eq!(Vec::from_iter(commands.map(name)), ["app", "conmon"]);
}
