//! Which CPUs there are.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use tracemill_model::{Error, Result};

const FOLDER: &str = "/sys/devices/system/cpu";

/// The CPUs that are `online`, `present` or `possible`.
pub fn that_are(state: &str) -> Result<BTreeSet<u32>> {
    let path = format!("{FOLDER}/{state}");
    let text = std::fs::read_to_string(&path).map_err(|cause| Error::io(&path, cause))?;
    parse(&text).ok_or_else(|| Error::invalid(path, "it is not a list of CPUs"))
}

/// A number that changes when `cpu` goes offline, even if it has come back since: the kernel
/// removes this folder and makes it anew. Asking the events instead would interrupt the CPU.
pub fn incarnation(cpu: u32) -> Option<u64> {
    Some(std::fs::metadata(format!("{FOLDER}/cpu{cpu}/topology")).ok()?.ino())
}

fn parse(text: &str) -> Option<BTreeSet<u32>> {
    let mut cpus = BTreeSet::new();
    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

#[test]
fn lists_have_ranges_and_holes() {
    assert_eq!(parse("0,2-4,7\n"), Some([0, 2, 3, 4, 7].into()));
    assert_eq!(parse("0-x"), None);
}
