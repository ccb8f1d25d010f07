//! What `record` and `monitor` do with no kernel events.
#![cfg(all(target_os = "linux", feature = "live"))]

use tracemill_testkit::Options;

use crate::support::{Scratch, shop};

#[test]
fn an_output_that_cannot_be_kept_as_old_is_refused_at_once() {
    let scratch = Scratch::new(b"earlier");
    std::os::unix::fs::symlink("perf.data", scratch.path("link")).unwrap();
    scratch.run("record --own-only -o link -- true").ends(1, &["it is a link"]);
    assert!(scratch.path("link").is_symlink());
    std::fs::create_dir(scratch.path("perf.data.old")).unwrap();
    scratch.run("record --own-only --keep 1s -- true").ends(1, &["perf.data.old: it is a folder"]);
}

#[test]
fn a_monitor_of_a_recording_takes_a_part_of_a_cgroups_path() {
    let scratch = Scratch::new(&shop(Options::new()));
    let table = scratch.run("monitor -i perf.data --cgroup web").ok();
    assert!(table.contains("/shop/web") && !table.contains("/shop/db"), "{table}");
    assert_eq!(scratch.feed("monitor -i - --cgroup web", &shop(Options::new().pipe())).ok(), table);
    scratch.run("monitor -i perf.data --cgroup nowhere").ends(1, &["nowhere"]);
    scratch.run("monitor -i perf.data --cgroup b").ends(1, &["is part of 3 cgroups"]);
}

#[test]
fn a_monitor_gives_no_figures_for_a_recording_that_cannot_show_waits() {
    let scratch = Scratch::new(&crate::rtems::records());
    scratch.run("monitor -i perf.data").ends(1, &["waits cannot be measured"]);
}
