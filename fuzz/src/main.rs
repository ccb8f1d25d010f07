//! Fuzzes the parser that `PARSER` names. `fuzz/run` builds and runs this.
//!
//! An input's first byte chooses a specimen and its second a command. The rest takes the place of
//! the specimen's bytes.
#![no_main]

use std::ffi::OsString;
use std::sync::LazyLock;

use tempfile::tempdir;
use tracemill_testkit::specimens::{Specimen, specimens};

static SPECIMENS: LazyLock<Vec<Specimen>> = LazyLock::new(|| {
    let parser = std::env::var("PARSER").expect("PARSER names a parser");
    specimens(&parser, tempdir().unwrap().path(), &run)
});

fn run(arguments: Vec<OsString>) {
    tracemill_cli::run(["tracemill".into()].into_iter().chain(arguments));
}

/// Writes the sound inputs to the current folder.
fn write_seeds() {
    for (index, specimen) in (0u8..).zip(SPECIMENS.iter()) {
        for command in 0..specimen.commands.len() as u8 {
            let input = [&[index, command], &specimen.bytes[..]].concat();
            std::fs::write(format!("seed-{index}-{command}"), input).unwrap();
        }
    }
}

libfuzzer_sys::fuzz_target!(init: if std::env::var_os("SEED").is_some() { write_seeds() }, |input: &[u8]| {
    let &[index, command, ref bytes @ ..] = input else { return };
    let specimen = &SPECIMENS[usize::from(index) % SPECIMENS.len()];
    let command = specimen.commands[usize::from(command) % specimen.commands.len()];
    run(specimen.arguments(command, bytes, tempdir().unwrap().path()));
});
