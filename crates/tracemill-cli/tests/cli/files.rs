//! Files with odd names, files that change while they are read, and runs that are cut short.
#![cfg(unix)]

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use tracemill_testkit::{Options, Simulation};

use crate::support::{Run, Scratch, shop};

const OUTPUTS: [&str; 4] =
    ["convert -f ctf", "convert -f perfetto", "convert -f parquet", "report"];

#[test]
#[cfg(target_os = "linux")]
fn a_path_may_have_spaces_and_any_bytes() {
    let scratch = Scratch::new(&shop(Options::new()));
    let expected = scratch.run("sched latency").ok();
    let odd = r#"odd=$(printf 'a b\377')"#;
    let run = |line: &str| scratch.shell(&format!("{odd}; {line}"));
    assert_eq!(run(r#"mv perf.data "$odd"; tracemill sched latency "$odd""#).ok(), expected);
    run(r#"tracemill info "$odd" --json"#).ends(0, &[]).json();
    for command in OUTPUTS {
        run(&format!(r#"tracemill {command} "$odd" -o "$odd out" && rm -r "$odd out""#)).ok();
        // An input is known by its path, not by how that is shown.
        run(&format!(r#"tracemill {command} "$odd" -o "$odd" --force"#)).ends(1, &["destroy"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn no_file_that_is_read_is_replaced() {
    let bytes = shop(Options::new());
    let scratch = Scratch::new(&bytes).with("other.data", &bytes).with("symbols", b"1 t a\n");
    for command in OUTPUTS {
        for flags in [
            "- -o other.data <other.data",
            "--formats-from other.data -o other.data",
            "--kallsyms symbols -o symbols",
        ] {
            scratch.shell(&format!("tracemill {command} --force {flags}")).ends(1, &["destroy"]);
        }
    }
}

#[test]
fn a_limit_on_the_size_of_files_leaves_nothing_behind() {
    let scratch = Scratch::new(&shop(Options::new()));
    scratch.shell("ulimit -f 1; tracemill report").ends(1, &["too large"]);
    assert_eq!(scratch.names(), ["perf.data"]);
}

#[test]
fn a_folder_of_several_formats_is_not_read_in_part() {
    let scratch = Scratch::new(&shop(Options::new()));
    scratch.run("convert -o copy").ends(0, &[]);
    scratch.run("info .").ends(1, &["holds perf.data"]);
    std::fs::remove_file(scratch.path("perf.data")).unwrap();
    scratch.run("info .").ok();
    let jfr = tracemill_testkit::jfr::Chunk::new(1).bytes();
    scratch.with("app.jfr", &jfr).run("info .").ends(1, &["holds copy"]);
}

#[test]
fn an_output_is_not_given_another_format_than_its_name_says() {
    let scratch = Scratch::new(&shop(Options::new()));
    scratch.run("convert -o a.json").ends(2, &["print --json"]);
    scratch.run("convert -o A.PARQUET").ends(0, &["Parquet"]);
}

/// Prints a long trace, and changes its file once the first lines have come.
fn print_while(options: Options, change: impl FnOnce(File)) -> Run {
    let simulation = Simulation { events: 400_000, ..Simulation::default() };
    let scratch = Scratch::new(&simulation.record(options).0);
    let mut child = scratch.command("print").spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    change(File::options().append(true).open(scratch.path("perf.data")).unwrap());
    child.wait_with_output().unwrap().into()
}

#[test]
fn a_file_that_shrinks_is_damaged() {
    print_while(Options::new(), |file| file.set_len(1 << 20).unwrap()).ends(3, &["shrank"]);
}

#[test]
fn a_file_that_grows_is_read_as_it_was() {
    let grow = |mut file: File| file.write_all(&[0xff; 100]).unwrap();
    let printed = print_while(Options::new().pipe(), grow).ends(0, &[]).out;
    assert!(printed.lines().count() >= 400_000);
}

#[test]
fn an_interrupted_output_leaves_nothing() {
    let (bytes, _) = Simulation::default().record(Options::new().pipe());
    for command in &OUTPUTS[..2] {
        let scratch = Scratch::empty();
        let mut child = scratch.command(&format!("{command} - -o out")).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        input.write_all(&bytes).unwrap();
        while scratch.names().is_empty() {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_millis(5));
        }
        scratch.shell(&format!("kill -TERM {}", child.id())).ok();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.signal(), scratch.names()), (Some(15), vec![]), "{output:?}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_hang_up_leaves_nothing_unless_it_is_ignored() {
    use std::process::{Command, Stdio};

    let (bytes, _) = Simulation::default().record(Options::new().pipe());
    let hang_up = |disposition: &str| {
        let scratch = Scratch::empty();
        // The tests may run under `nohup` themselves, so neither case is left to what is inherited.
        let mut command = Command::new("env");
        command.args([disposition, env!("CARGO_BIN_EXE_tracemill"), "convert", "-", "-o", "out"]);
        command.current_dir(scratch.path("")).stdin(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        input.write_all(&bytes).unwrap();
        while scratch.names().is_empty() {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_millis(5));
        }
        scratch.shell(&format!("kill -HUP {}", child.id())).ok();
        let open_input = disposition.contains("default").then_some(input);
        let status = child.wait().unwrap();
        drop(open_input);
        (status.signal(), status.code(), scratch.names())
    };
    assert_eq!(hang_up("--default-signal=HUP"), (Some(1), None, vec![]));
    assert_eq!(hang_up("--ignore-signal=HUP"), (None, Some(0), vec!["out".into()]));
}

#[test]
fn a_report_that_waits_on_a_full_pipe_can_be_ended() {
    let simulation = Simulation { events: 100_000, ..Simulation::default() };
    let scratch = Scratch::new(&simulation.record(Options::new()).0);
    let mut child = scratch.command("report -o -").spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    scratch.shell(&format!("kill -TERM {}", child.id())).ok();
    assert_eq!(child.wait_with_output().unwrap().status.signal(), Some(15));
}

#[test]
fn an_output_that_does_not_fit_leaves_nothing() {
    let scratch = Scratch::new(&Simulation::default().record(Options::new()).0);
    for command in OUTPUTS {
        let line = format!("trap '' XFSZ; ulimit -f 8; tracemill {command} -o out");
        scratch.shell(&line).ends(1, &["out", "too large"]);
        assert_eq!(scratch.names(), ["perf.data"], "{command}");
    }
}
