//! Input past a limit is refused with the limit's name, and in 256 MiB. Other input fits there.
#![cfg(target_os = "linux")]

use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};

use tracemill_testkit::{Options, Simulation, State};

use crate::support::{Run, Scratch, confined, shop};

fn info(scratch: &Scratch, name: &str) -> Run {
    confined(vec!["info".into(), scratch.path(name).into()])
}

#[test]
fn metadata_that_is_too_large_or_deep() {
    let tsdl = |text: String| format!("/* CTF 1.8 */ {text}");
    let doubled = (0..40).map(|n| format!("struct s{} {{ struct s{n} a, b; }};", n + 1));
    for text in [
        tsdl(" ".repeat(33 << 20)),
        tsdl(format!("typealias {}", "struct { ".repeat(100_000))),
        tsdl(format!("struct s0 {{ string a; }}; {}", doubled.collect::<String>())),
        tsdl(format!("env {{ {} }};", "a=1;".repeat(7 << 20))),
        tsdl("event{a=1;};".repeat(2 << 20)),
        tsdl(format!("enum : integer {{ size = 32; }} {{ {} }};", "a,".repeat(15 << 20))),
        format!("\x1e{}", "[".repeat(100_000)),
        format!("\x1e[{}1]", r#"{"a":1},"#.repeat(3 << 20)),
    ] {
        info(&Scratch::empty().with("metadata", text.as_bytes()), "").ends(1, &["limit"]);
    }
}

#[test]
fn a_file_that_unpacks_without_end() {
    let zeros = zstd::encode_all(&vec![0; 32 << 20][..], 1).unwrap();
    let bytes = [zstd::encode_all(&shop(Options::new())[..], 1).unwrap(), zeros.repeat(1000)];
    let run = info(&Scratch::new(&bytes.concat()), "perf.data").ends(3, &["500 times its size"]);
    assert!(run.out.contains("sched:sched_switch"));
}

#[test]
fn a_section_that_is_too_large() {
    let mut bytes = shop(Options::new());
    // The length of the attributes, which the file then really has.
    bytes[32..40].copy_from_slice(&(1u64 << 30).to_le_bytes());
    let scratch = Scratch::new(&bytes);
    let file = fs::File::options().write(true).open(scratch.path("perf.data")).unwrap();
    file.set_len(2 << 30).unwrap();
    info(&scratch, "perf.data").ends(1, &["limit"]);
}

#[test]
fn a_condition_that_is_too_deep() {
    let scratch = Scratch::new(&shop(Options::new()));
    let flag = format!("--where={}", "(".repeat(100_000));
    let run = confined(vec!["print".into(), scratch.path("perf.data").into(), flag.into()]);
    run.ends(2, &["100"]);
}

#[test]
fn commands_give_the_same_result_under_ulimit_v() {
    let simulation = Simulation { events: 200_000, ..Simulation::default() };
    let scratch = Scratch::new(&simulation.record(Options::new()).0);
    let limited = |command: &str| scratch.shell(&format!("ulimit -v 262144; tracemill {command}"));
    for command in ["print", "sched latency", "explain", "report -o -"] {
        assert!(limited(command).ok() == scratch.run(command).ok(), "{command}");
    }
    for format in ["ctf", "perfetto", "parquet"] {
        limited(&format!("convert -f {format} -o {format}")).ends(0, &["written"]);
    }
}

/// This limit counts addresses, of which glibc would set 64 MiB aside for each thread.
#[test]
fn under_ulimit_v_no_thread_reserves_a_heap() {
    let simulation = Simulation { events: 100_000, ..Simulation::default() };
    let scratch = Scratch::new(&simulation.record(Options::new()).0);
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -v 4000000; exec "$0" print"#, env!("CARGO_BIN_EXE_tracemill")]);
    let mut child = shell.current_dir(scratch.path("")).stdout(Stdio::piped()).spawn().unwrap();
    // Its threads have now done some work, and it waits for the pipe to be read.
    let mut output = child.stdout.take().unwrap();
    output.read_exact(&mut vec![0; 1 << 20]).unwrap();
    let maps = fs::read_to_string(format!("/proc/{}/maps", child.id())).unwrap();
    drop(output);
    assert!(child.wait().unwrap().success());

    let address = |text| u64::from_str_radix(text, 16).unwrap();
    let reserved = maps.lines().filter_map(|line| line.split_once(" ---p ")?.0.split_once('-'));
    let reserved: u64 = reserved.map(|(start, end)| address(end) - address(start)).sum();
    assert!(reserved < 32 << 20, "{maps}");
}

#[test]
fn three_hundred_thousand_short_processes() {
    let scratch = Scratch::empty();
    let file = fs::File::create(scratch.path("perf.data")).unwrap();
    let mut t = Options::new().cpus(1).record_to(file);
    t.thread(10, "make").cgroup("/build").running_on(0);
    for (tid, at_ns) in (100..300_100).zip((1_000_000_000..).step_by(100_000)) {
        t.at(at_ns).fork(10, tid).wakeup_new(tid);
        t.at(at_ns + 20_000).switch(10, State::Preempted, tid).exec(tid, "/bin/cc");
        t.at(at_ns + 60_000).exit(tid).switch(tid, State::Dead, 10);
        if tid % 1000 == 0 {
            t.finished_round();
        }
    }
    t.finish().unwrap();
    let limited = |command: &str| scratch.shell(&format!("ulimit -v 262144; tracemill {command}"));
    let run = |command| limited(command).ok();
    assert!(run("explain").contains("300,001 threads"));
    run("explain --cgroup /build");
    run("report -o -");
    limited("convert -f parquet -o tables").ends(0, &["written"]);
}
