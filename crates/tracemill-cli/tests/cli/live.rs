//! What `record` and `monitor` do with no kernel events.
#![cfg(all(target_os = "linux", feature = "live"))]

use tracemill_testkit::Options;
use tracemill_testkit::State::*;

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
fn a_monitor_does_not_take_an_early_cgroup_for_a_later_one() {
    let mut t = Options::new().pipe().record();
    t.thread(10, "early").cgroup("/shop/web");
    for second in 1..20 {
        if second == 15 {
            t.thread(20, "late").cgroup("/web");
        }
        let (start_ns, tid) = (second * 1_000_000_000, if second < 15 { 10 } else { 20 });
        t.at(start_ns).wakeup(tid);
        t.at(start_ns + 1000).switch(0, Preempted, tid);
        t.at(start_ns + 2000).switch(tid, Sleeping, 0);
        t.finished_round();
    }
    let scratch = Scratch::new(&t.bytes());
    let table = scratch.run("monitor -i perf.data --cgroup /web").ok();
    assert!(table.contains("/web") && !table.contains("/shop"), "{table}");
    scratch.run("monitor -i perf.data --cgroup web").ends(1, &["web"]);
}

#[test]
fn a_monitor_gives_no_figures_for_a_recording_that_cannot_show_waits() {
    let scratch = Scratch::new(&crate::rtems::records());
    scratch.run("monitor -i perf.data").ends(1, &["waits cannot be measured"]);
}
