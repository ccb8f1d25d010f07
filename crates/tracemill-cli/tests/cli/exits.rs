//! Exit codes, and the messages that go with them.

use std::io::Read;

use tracemill_testkit::{Options, Simulation, Tracepoint};

use crate::support::{Scratch, shop};

const COMMANDS: [&str; 8] = [
    "info",
    "print",
    "sched latency",
    "sched top",
    "sched timehist",
    "sched map",
    "explain",
    "check --max p99=1s",
];

#[test]
fn a_file_that_is_no_trace_says_so_and_how_to_record_one() {
    for content in [&b""[..], b"hello\n", b"PERF"] {
        for command in COMMANDS {
            let run = Scratch::new(content).run(command);
            assert_eq!(run.ends(1, &["perf.data", "not a trace", "tracemill record"]).out, "");
        }
    }
    Scratch::new(b"").run("info .").ends(1, &["holds no trace"]);
}

#[test]
fn a_trace_with_no_scheduler_events_gets_a_message_and_no_empty_table() {
    let scratch = Scratch::new(&shop(Options::new().tracepoints(&[Tracepoint::IrqEntry])));
    for command in ["sched latency", "sched top", "sched latency --json"] {
        let run = scratch.run(command).ends(1, &["no scheduler events", "tracemill record"]);
        assert_eq!(run.out, "");
    }
    let info = scratch.run("info --json").ends(0, &[]).json();
    assert_eq!(info["analyses"]["sched latency"]["supported"], false);
}

#[test]
fn what_cannot_be_done_is_1() {
    let scratch = Scratch::new(&shop(Options::new().cgroups(false)));
    scratch.run("info perf.data absent.data").ends(1, &["absent.data"]);
    std::fs::copy(scratch.path("perf.data"), scratch.path("other.data")).unwrap();
    scratch.run("info perf.data other.data").ends(1, &["--offset"]);
    scratch.run("sched latency --name webs").ends(1, &["Nearest: web"]);
    scratch.run("sched top --by cgroup").ends(1, &["no cgroups", "tracemill record"]);
    scratch.run("print --kallsyms perf.data").ends(1, &["not a copy of /proc/kallsyms"]);
}

#[test]
fn wrong_usage_is_2() {
    let scratch = Scratch::new(&shop(Options::new()));
    for arguments in [
        "",
        "sched latency --by colour",
        "sched latency --limit many",
        "sched top --from soon",
        "sched top --from 2 --to 1",
        "print --cpu 3-1",
        "print --where pid==",
        "info - -",
        "info --offset 1s",
    ] {
        let run = scratch.run(arguments).ends(2, &[]);
        assert!(run.out.is_empty() && !run.err.is_empty(), "{arguments}");
    }
}

#[test]
fn a_cut_file_is_3_and_gives_what_is_intact() {
    let (whole, truth) = Simulation::default().record(Options::new());
    let scratch = Scratch::new(&whole[..whole.len() / 2]).with("other.data", &shop(Options::new()));
    let info = scratch.run("info --json").ends(3, &["cut short", "--formats-from"]).json();
    let events = info["events"].as_u64().unwrap();
    assert!(info["complete"] == false && (truth.samples / 3..truth.samples).contains(&events));

    let lines = scratch.run("print --format perf").ends(3, &["cut short"]).out;
    assert_eq!(lines.lines().count() as u64, events);
    let refusal = scratch.run("sched latency --json").ends(3, &["--formats-from"]).json();
    assert_eq!(refusal["complete"], false);

    let decoded = scratch.run("print --format perf --formats-from other.data").ends(3, &[]).out;
    assert_eq!(decoded.lines().count() as u64, events);
    assert!(Scratch::new(&whole).run("print --format perf").ok().contains(&decoded[..10_000]));
    let table = scratch.run("sched latency --formats-from other.data").ends(3, &["cut short"]).out;
    assert!(table.contains("the trace is damaged") && table.contains("svc-0"), "{table}");
}

#[test]
fn a_killed_recording_is_3() {
    let scratch = Scratch::new(&shop(Options::new().killed()));
    assert_eq!(scratch.run("info --json").ends(3, &["killed"]).json()["events"], 11);
}

#[test]
fn a_recorded_loss_is_reported_and_is_no_failure() {
    let simulation = Simulation { lose_one_in: Some(500), ..Simulation::default() };
    let (bytes, truth) = simulation.record(Options::new());
    let lost: u64 = truth.losses.iter().map(|loss| loss.records).sum();
    let scratch = Scratch::new(&bytes);
    for command in ["info", "sched latency", "sched top", "explain"] {
        assert!(scratch.run(command).ok().contains(&format!("{lost} events lost")), "{command}");
        assert_eq!(scratch.run(&format!("{command} --json")).json()["lost_events"], lost);
    }
    scratch.run("print --format perf").ends(0, &[&format!("{lost} events lost")]);
    assert_eq!(scratch.run("print").ok().matches(" LOST ").count(), truth.losses.len());
}

#[test]
fn a_closed_pipe_is_quiet() {
    let simulation = Simulation { threads: 3_000, events: 30_000, ..Simulation::default() };
    let scratch = Scratch::new(&simulation.record(Options::new()).0);
    for command in [
        "print",
        "sched timehist",
        "sched map",
        "sched latency --limit all",
        "sched latency --json",
    ] {
        let mut child = scratch.command(command).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{command}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_1() {
    let scratch = Scratch::new(&shop(Options::new()));
    for command in COMMANDS {
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let output = scratch.command(command).stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{command}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write the output"));
    }
}
