//! Input past a limit is refused with the limit's name, and in 256 MiB.
#![cfg(target_os = "linux")]

use std::fs;

use tracemill_testkit::Options;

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
