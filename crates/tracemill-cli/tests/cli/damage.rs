//! Seeded damage to the input of each parser. No command may panic, hang, take over 256 MiB, write
//! anything but text or anywhere but where it is told, or pass a short result off as whole.
#![cfg(target_os = "linux")]

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::Value;
use tracemill_testkit::specimens::{Specimen, specimens};

use crate::support::{Run, Scratch, confined};

/// About how many runs of the program each parser gets.
const RUNS: usize = 600;

#[derive(Clone, Debug)]
enum Edit {
    Cut,
    Fill { byte: u8, length: usize },
    Flip { bit: u8 },
}

fn edits() -> impl Strategy<Value = Vec<(Index, Edit)>> {
    let fill = (select(vec![0, 0, b'9', 0x7f, 0xff]), select(vec![1, 2, 4, 8, 300]));
    let edit = prop_oneof![
        1 => Just(Edit::Cut),
        3 => fill.prop_map(|(byte, length)| Edit::Fill { byte, length }),
        4 => (0..8_u8).prop_map(|bit| Edit::Flip { bit }),
    ];
    prop::collection::vec((any::<Index>(), edit), 1..4)
}

fn edited(sound: &[u8], edits: &[(Index, Edit)]) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    for (at, edit) in edits {
        let at = at.index(bytes.len());
        match *edit {
            Edit::Cut => bytes.truncate(at.max(1)),
            Edit::Fill { byte, length } => {
                bytes[at..].iter_mut().take(length).for_each(|b| *b = byte)
            }
            Edit::Flip { bit } => bytes[at] ^= 1 << bit,
        }
    }
    bytes
}

/// Runs every command, and says how `info` ended.
fn run_every_command(specimen: &Specimen, bytes: &[u8]) -> Option<i32> {
    let mut info: Option<Run> = None;
    for &command in specimen.commands {
        let scratch = Scratch::empty();
        let run = confined(specimen.arguments(command, bytes, &scratch.path("")));
        assert!(matches!(run.code, Some(0..=5)), "{command}: {:?} {}", run.code, run.err);
        assert!(run.code == Some(0) || !run.err.is_empty(), "{command} fails in silence");
        for text in [&run.out, &run.err] {
            assert!(!text.contains(|c: char| c.is_control() && !"\n\t".contains(c)), "{command}");
        }
        let is_expected = |name: &String| ["trace", "symbols", "out"].contains(&name.as_str());
        assert!(scratch.names().iter().all(is_expected), "{command}");
        if command == "info --json" {
            info = Some(run);
        } else if let Some(info) = info.as_ref().filter(|_| command == "print --json") {
            let lines = run.out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            let events = lines.filter(|line| line.get("name").is_some()).count();
            assert!(run.code != Some(0) || info.json()["events"] == events, "print is short");
        }
    }
    info?.code
}

fn check(parser: &str) {
    let scratch = Scratch::empty();
    let all = specimens(parser, &scratch.path(""), &|arguments| {
        let run = confined(arguments);
        assert_eq!(run.code, Some(0), "{}", run.err);
    });
    all.iter().for_each(|specimen| _ = run_every_command(specimen, &specimen.bytes));
    let config = Config {
        cases: (RUNS / all[0].commands.len()) as u32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&(any::<Index>(), edits()), |(index, edits)| {
        let specimen = index.get(&all);
        let bytes = edited(&specimen.bytes, &edits);
        let code = run_every_command(specimen, &bytes);
        let is_cut = specimen.is_sealed && bytes.len() < specimen.bytes.len();
        prop_assert!(!is_cut || code != Some(0), "a cut file passes as whole");
        Ok(())
    });
    outcome.unwrap();
}

macro_rules! parsers {
    ($($test:ident)*) => {$(
        #[test]
        fn $test() {
            check(&stringify!($test).trim_start_matches("r#").replace('_', "-"));
        }
    )*};
}

parsers!(perf ftrace ltt rtems jfr ctf tsdl ctf2 print_fmt r#where);
