//! The ways to name a trace, and to pack one.

use std::io::Write;

use tracemill_testkit::{Options, Simulation};

use crate::support::{Scratch, shop};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

#[test]
fn a_trace_is_the_same_packed_or_on_standard_input() {
    // A part of a cgroup's path makes `print` read its input twice.
    for command in ["sched latency", "print --cgroup batch"] {
        let expected = Scratch::new(&shop(Options::new())).run(command).ok();
        for plain in [shop(Options::new()), shop(Options::new().pipe())] {
            let (head, tail) = plain.split_at(1_000);
            let in_two_frames = [zstd(head), zstd(tail)].concat();
            for bytes in [gzip(&plain), zstd(&plain), in_two_frames, plain] {
                let scratch = Scratch::new(b"").with("any.name", &bytes);
                assert_eq!(scratch.run(&format!("{command} any.name")).ok(), expected);
                assert_eq!(scratch.run(&format!("{command} -i any.name")).ok(), expected);
                assert_eq!(scratch.feed(&format!("{command} -"), &bytes).ok(), expected);
            }
        }
    }
}

#[test]
fn a_packed_file_that_is_cut_gives_what_is_intact() {
    for options in [Options::new(), Options::new().pipe()] {
        let (plain, _) = Simulation::default().record(options);
        for packed in [gzip(&plain), zstd(&plain)] {
            let run = Scratch::new(&packed[..packed.len() * 3 / 4]).run("info --json");
            assert!(run.ends(3, &["cannot be read"]).json()["events"].as_u64() > Some(2_000));
        }
    }
}

#[test]
fn an_offset_shifts_the_second_trace() {
    let lines = Scratch::new(&shop(Options::new()))
        .run("print perf.data perf.data --offset -5ms -e irq_handler_entry")
        .ok();
    let starts: Vec<_> = lines.lines().map(|line| &line.trim_start()[..14]).collect();
    assert_eq!(starts, ["1.025000000 #1", "1.030000000 #0"]);
}

#[test]
fn kallsyms_names_kernel_addresses() {
    let mut t = Options::new().record();
    t.at(1).hrtimer_expire(0x10, 0xffff_ffff_8100_0000);
    let scratch = Scratch::new(&t.bytes()).with("k.gz", &gzip(b"ffffffff81000000 t tick\n"));
    assert!(scratch.run("print").ok().contains("function=0xffffffff81000000"));
    assert!(scratch.run("print --kallsyms k.gz").ok().contains("function=tick"));
}
