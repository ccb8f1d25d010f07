//! Where file systems are mounted.

use std::path::PathBuf;

#[derive(Debug, PartialEq, Eq)]
pub struct Mount {
    pub point: PathBuf,
    pub kind: String,
    pub options: Vec<String>,
}

/// This process's mounts; none if `/proc` is not among them.
pub fn all() -> Vec<Mount> {
    let text = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    String::from_utf8_lossy(&text).lines().filter_map(parse).collect()
}

fn parse(line: &str) -> Option<Mount> {
    let (place, system) = line.split_once(" - ")?;
    let mut system = system.split(' ');
    Some(Mount {
        point: place.split(' ').nth(4)?.replace("\\040", " ").into(),
        kind: system.next()?.into(),
        options: system.nth(1)?.split(',').map(String::from).collect(),
    })
}

#[test]
fn a_line_may_have_optional_fields_and_spaces() {
    let mount = parse("35 25 0:30 /a /my\\040cg rw shared:9 master:1 - cgroup none rw,cpu,cpuacct");
    let options = ["rw", "cpu", "cpuacct"].map(String::from).into();
    assert_eq!(mount, Some(Mount { point: "/my cg".into(), kind: "cgroup".into(), options }));
}
