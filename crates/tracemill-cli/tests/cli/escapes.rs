//! Text from a trace stays text in every output.

use tracemill_testkit::Options;
use tracemill_testkit::State::*;

use crate::support::{MS, Scratch};

const NAME: &str = "a\x1b[2J\n\"\u{9b}\u{202e}";

fn scratch() -> Scratch {
    let options = Options::new().hostname(NAME).os_release(NAME).cmdline(&[NAME]).call_chains();
    let mut t = options.record();
    t.thread(10, NAME).cgroup(&format!("/{NAME}"));
    t.at(MS).wakeup(10).mmap2(10, 0x1000, 0x1000, 0, NAME);
    t.at(2 * MS).switch(0, Runnable, 10);
    t.at(3 * MS).call_chain(&[0x1800]).irq_entry(1, NAME).irq_exit(1);
    t.at(4 * MS).switch(10, Preempted, 0);
    t.at(90 * MS).stat_runtime(0, 1);
    Scratch::new(&t.bytes())
}

#[test]
fn escape_sequences_are_spelled_out() {
    let scratch = scratch();
    for command in [
        "info",
        "print",
        "print --all-fields",
        "print --format perf",
        "sched latency",
        "sched latency --by cgroup",
        "sched top --by process",
        "sched timehist --with-summary",
        "sched map",
        "explain",
        "explain --tid 10",
        "sched top --name nobody",
        "print --cgroup nowhere",
    ] {
        let run = scratch.run(command);
        let shown = run.out + &run.err;
        assert!(shown.contains(r#"a\x1b[2J\n"\u009b\u202e"#), "{command}: {shown}");
        assert!(!shown.contains(['\x1b', '\u{9b}', '\u{202e}']), "{command}: {shown:?}");
    }
}

#[test]
fn json_keeps_the_name_and_has_nothing_that_a_terminal_obeys() {
    let scratch = scratch();
    for (command, pointer) in [
        ("info --json", "/traces/0/machine/host"),
        ("print --json -e sched_wakeup", "/fields/comm"),
        ("sched latency --json", "/rows/0/name"),
        ("sched top --json", "/rows/0/name"),
        ("sched timehist --json", "/rows/1/name"),
        ("sched timehist --summary --json", "/summary/0/name"),
        ("sched map --json", "/rows/0/name"),
        ("explain --json", "/name"),
    ] {
        let run = scratch.run(command);
        assert_eq!(run.json().pointer(pointer).unwrap(), NAME, "{command}");
        assert!(!run.out.contains(['\x1b', '\u{9b}', '\u{202e}']), "{command}: {:?}", run.out);
    }
}

#[test]
#[cfg(unix)]
fn a_suggested_command_can_be_pasted_whatever_it_names() {
    let scratch = scratch();
    let verdicts = scratch.run("explain").ok();
    let (_, command) = verdicts.lines().find_map(|line| line.split_once("More: ")).unwrap();
    assert!(command.contains("$'"), "{command}");
    let pasted = command.replacen("tracemill", r#""$1""#, 1);
    scratch.with("pasted", pasted.as_bytes()).shell(r#"bash pasted "$0""#).ok();
}
