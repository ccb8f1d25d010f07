//! `convert`, and CTF from the command line.

use std::fs;
use std::process::Command;

use tracemill_testkit::Options;

use crate::support::{Scratch, shop};

fn names(scratch: &Scratch) -> Vec<String> {
    let entries = fs::read_dir(scratch.path("")).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn every_analysis_says_the_same_of_the_copy() {
    let scratch = Scratch::new(&shop(Options::default()));
    scratch.run("convert -o copy").ends(0, &["copy: 11 events written; no events lost"]);
    for command in ["sched latency", "sched top", "sched timehist", "sched map", "explain"] {
        assert_eq!(
            scratch.run(&format!("{command} copy")).ok(),
            scratch.run(&format!("{command} perf.data")).ok().replace("perf.data", "copy")
        );
    }
}

#[test]
fn nothing_is_overwritten_without_force_and_only_traces_with_it() {
    let scratch = Scratch::new(&shop(Options::default())).with("file", b"precious");
    scratch.run("convert -o file").ends(1, &["file: it exists already", "--force"]);
    assert_eq!(fs::read(scratch.path("file")).unwrap(), b"precious");
    scratch.run("convert -o file --force -e sched_switch").ends(0, &[]);
    scratch.run("convert -o file").ends(1, &["exists already"]);
    scratch.run("convert -o file --force --format ctf2").ends(0, &[]);
    assert_eq!(scratch.run("info file --json").json()["events"], 11);
    scratch.run("convert file -o file --force").ends(1, &["destroy the input"]);
    fs::create_dir(scratch.path("home")).unwrap();
    let scratch = scratch.with("home/thesis", b"precious");
    scratch.run("convert -o home --force").ends(1, &["even --force"]);
    scratch.run("convert -o missing/out").ends(1, &["missing: No such file"]);
    assert_eq!(names(&scratch), ["file", "home", "perf.data"]);
}

#[test]
fn a_failure_leaves_nothing_behind_and_the_old_output_as_it_was() {
    let scratch = Scratch::new(&shop(Options::default())).with("old", b"precious");
    scratch.run("convert -o new -e mistyped").ends(1, &["no event in the trace matches"]);
    scratch.run("convert -o old --force --name mistyped").ends(1, &["mistyped"]);
    assert_eq!(names(&scratch), ["old", "perf.data"]);
    assert_eq!(fs::read(scratch.path("old")).unwrap(), b"precious");
}

#[test]
fn a_cut_stream_gives_exit_3_and_its_conversion_tells_of_the_loss() {
    let scratch = Scratch::new(&shop(Options::default()));
    scratch.run("convert -o copy").ends(0, &[]);
    let bytes = fs::read(scratch.path("copy/cpu_0")).unwrap();
    let scratch = scratch.with("copy/cpu_0", &bytes[..bytes.len() - 9]);
    let run = scratch.run("print copy --format babeltrace").ends(3, &["cpu_0", "cut short"]);
    assert_eq!(run.out.lines().count(), 10);
    scratch.run("convert copy -o again").ends(3, &["written as one lost packet"]);
    assert_eq!(scratch.run("info again --json").json()["lost_packets"], 1);
}

#[cfg(unix)]
#[test]
fn five_thousand_streams_need_few_descriptors() {
    let metadata = "trace { byte_order = le; }; typealias integer { size = 16; } := u16;
        stream { event.header := struct { u16 timestamp; }; }; event { name = e; };";
    let scratch = Scratch::new(&[]);
    fs::create_dir(scratch.path("many")).unwrap();
    let stream = |scratch: Scratch, n: u16| {
        scratch.with(&format!("many/{n}"), &[n, n + 5000].map(u16::to_le_bytes).concat())
    };
    let scratch = (0..5000).fold(scratch.with("many/metadata", metadata.as_bytes()), stream);
    let script = r#"ulimit -n 1024 && "$0" convert many -o copy && "$0" info copy --json"#;
    let done = Command::new("sh")
        .args(["-c", script, env!("CARGO_BIN_EXE_tracemill")])
        .current_dir(scratch.path(""))
        .output()
        .unwrap();
    let info: serde_json::Value =
        serde_json::from_slice(&done.stdout).unwrap_or_else(|_| panic!("{done:?}"));
    assert_eq!([&info["events"], &info["out_of_order"]], [10_000, 0]);
}
