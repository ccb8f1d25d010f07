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
    scratch.run("convert -o copy").ends(0, &["copy: 11 events written as CTF 1.8; no events lost"]);
    for command in ["sched latency", "sched top", "sched timehist", "sched map", "explain"] {
        assert_eq!(
            scratch.run(&format!("{command} copy")).ok(),
            scratch.run(&format!("{command} perf.data")).ok().replace("perf.data", "copy")
        );
    }
}

#[test]
fn the_name_of_the_output_implies_a_format_unless_one_is_given() {
    let scratch = Scratch::new(&shop(Options::default()));
    for (flags, format, file) in [
        ("a.parquet", "as Parquet tables", "a.parquet/traces.parquet"),
        ("a.pftrace", "as a Perfetto trace", "a.pftrace"),
        ("a.perfetto-trace", "as a Perfetto trace", "a.perfetto-trace"),
        ("b.parquet -f ctf2", "as CTF 2", "b.parquet/metadata"),
    ] {
        scratch.run(&format!("convert -o {flags}")).ends(0, &[format]);
        assert!(scratch.path(file).is_file(), "{file}");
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
    scratch.run("convert -o perf.data/out").ends(1, &["perf.data/out: Not a directory"]);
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

#[test]
fn force_spares_parts_of_the_input_and_files_beside_a_trace() {
    let scratch = Scratch::new(&shop(Options::default()));
    scratch.run("convert -o copy").ends(0, &[]);
    scratch.run("convert copy -o copy/metadata --force").ends(1, &["destroy the input"]);
    let scratch = scratch.with("copy/notes.txt", b"precious");
    scratch.run("convert -o copy --force").ends(1, &["even --force"]);
    assert_eq!(fs::read(scratch.path("copy/notes.txt")).unwrap(), b"precious");
}

#[cfg(unix)]
#[test]
fn an_empty_folder_is_filled_and_a_broken_link_costs_no_stream() {
    use std::os::unix::fs::{MetadataExt, symlink};
    let scratch = Scratch::new(&shop(Options::default()));
    fs::create_dir(scratch.path("copy")).unwrap();
    let inode = || scratch.path("copy").metadata().unwrap().ino();
    let before = inode();
    scratch.run("convert -o copy").ends(0, &[]);
    assert_eq!(inode(), before);
    symlink("nowhere", scratch.path("copy/broken")).unwrap();
    assert_eq!(scratch.run("info copy --json").ends(3, &["broken"]).json()["events"], 11);
}

#[test]
fn a_packet_that_claims_the_next_hides_no_event() {
    let metadata = "typealias integer { size = 32; } := u32;
        trace { byte_order = le; packet.header := struct { u32 magic; }; };
        stream { packet.context := struct { u32 content_size; u32 packet_size; }; };
        event { name = e; fields := struct { u32 n; }; };";
    let packet = |claimed: u32| {
        let mut bytes = [0xc1fc_1fc1, 128, claimed * 8, 7].map(u32::to_le_bytes).concat();
        bytes.resize(128, 0);
        bytes
    };
    let scratch = Scratch::new(&[]);
    fs::create_dir(scratch.path("t")).unwrap();
    let scratch = scratch.with("t/metadata", metadata.as_bytes());
    let scratch = scratch.with("t/stream", &[256, 128, 128].map(packet).concat());
    let run = scratch.run("info t --json").ends(3, &["claims 128 bytes of the next"]);
    assert_eq!(run.json()["events"], 3);
}

#[test]
fn info_lists_the_packets_of_the_copy_and_perf_data_has_none() {
    let scratch = Scratch::new(&shop(Options::default()));
    scratch.run("info --packets").ends(1, &["the perf format has no packets"]);
    scratch.run("convert -o copy").ends(0, &[]);
    let info = scratch.run("info copy --packets --json").json();
    let (first, length) =
        (&info["packets"][0], fs::metadata(scratch.path("copy/cpu_0")).unwrap().len());
    assert_eq!((&first["stream"], &first["data_size"]), (&"cpu_0".into(), &length.into()));
    assert_eq!((&first["lost_events"], &info["events"]), (&0.into(), &11.into()));
    assert!(scratch.run("info copy --packets").ok().contains("LOST PACKETS  STREAM\n"));
}
