//! The examples in the README and the tutorial print what those show. The guest's tests run the
//! ones that record.
#![cfg(unix)]

use std::fs;

use crate::support::{Scratch, committed};

/// A folder that looks like the root of the checkout.
fn checkout() -> Scratch {
    let scratch = Scratch::empty();
    for folder in ["examples", "tests"] {
        std::os::unix::fs::symlink(committed(folder), scratch.path(folder)).unwrap();
    }
    scratch
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(committed(page)).unwrap();
    let starts = text.split(language).skip(1);
    starts.map(|rest| rest.split("```").next().unwrap().into()).collect()
}

/// In `shown`, a line of dots stands for any lines.
fn assert_prints(scratch: &Scratch, command: &str, shown: &str) {
    let printed = scratch.shell(command).ok();
    let mut rest = printed.as_str();
    for part in shown.split("...\n") {
        let found = rest.split_once(part.trim_end_matches("..."));
        (_, rest) = found.unwrap_or_else(|| panic!("{command}\n{part}\nis not in\n{printed}"));
    }
}

#[test]
fn the_readme() {
    let readme = fs::read_to_string(committed("README.md")).unwrap();
    let flags = readme.lines().filter_map(|line| line.strip_prefix("    cargo run --release -- "));
    let shown = blocks("README.md", "```text\n");
    assert_eq!((flags.clone().count(), shown.len()), (2, 2));
    for (flags, shown) in flags.zip(shown) {
        assert_prints(&checkout(), &format!("tracemill {flags}"), &shown);
    }
}

#[test]
fn the_tutorial() {
    let (scratch, blocks) = (checkout(), blocks("docs/tutorial.md", "```console"));
    assert!(blocks.len() >= 6);
    for example in blocks.iter().flat_map(|block| block.split("\n$ ").skip(1)) {
        let (command, shown) = example.split_once('\n').unwrap_or((example, ""));
        assert_prints(&scratch, command, shown);
    }
}
