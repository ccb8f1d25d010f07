//! perf.data whose events differ in the members of their samples.

use std::process::Command;

use serde_json::Value;
use tracemill::listing::{Format, Listing};
use tracemill_testkit::Member::{self, *};
use tracemill_testkit::State::*;
use tracemill_testkit::{Options, Tracepoint};

use crate::support::{MS, file, json_lines, listed, open};

const TRACEPOINTS: [Tracepoint; 3] = [Tracepoint::Switch, Tracepoint::Wakeup, Tracepoint::Migrate];
const NAMES: [&str; 3] = ["sched:sched_switch", "sched:sched_wakeup", "sched:sched_migrate_task"];
const LAYOUTS: [&[Member]; 6] = [
    &[Period, Cgroup],
    &[Period],
    &[Addr, Period, Cgroup],
    &[Period, CallChain, Cgroup],
    &[Read, CallChain, RegsUser, Cgroup],
    &[Period, RegsUser, Cgroup],
];

/// Each way to give the three tracepoints a layout, which covers each order of any three layouts.
fn every_order() -> impl Iterator<Item = [&'static [Member]; 3]> {
    let pairs = LAYOUTS.into_iter().flat_map(|first| LAYOUTS.map(|second| (first, second)));
    pairs.flat_map(|(first, second)| LAYOUTS.map(|third| [first, second, third]))
}

fn record(layouts: [&[Member]; 3]) -> Vec<u8> {
    let options = Options::new().tracepoints(&TRACEPOINTS);
    let with = |options: Options, (tracepoint, members)| options.layout(tracepoint, members);
    let mut t = TRACEPOINTS.into_iter().zip(layouts).fold(options, with).record();
    t.thread(10, "web").cgroup("/shop/web");
    t.thread(11, "batch").cgroup("/jobs");
    for start in [MS, 2 * MS, 3 * MS] {
        t.at(start).cpu(1).wakeup(10);
        t.at(start + 1000).cpu(1).switch(0, Runnable, 10);
        t.at(start + 2000).cpu(1).migrate(11, 2, 3);
        t.at(start + 3000).cpu(1).wakeup_on(11, 3);
        t.at(start + 4000).cpu(1).switch(10, Sleeping, 0);
    }
    t.bytes()
}

#[test]
fn each_sample_is_read_by_its_own_events_layout() {
    let read = |layouts| json_lines(&mut open(&record(layouts)), Listing::default()).unwrap();
    let alike = read([&[Period, CallChain, Cgroup]; 3]);
    assert_eq!((alike.len(), &alike[1]["fields"]["next_pid"]), (15, &10.into()));
    for layouts in every_order() {
        let lines = read(layouts);
        assert_eq!(lines.len(), alike.len(), "{layouts:?}");
        for (line, wanted) in lines.iter().zip(&alike) {
            let members = layouts[NAMES.iter().position(|&name| wanted["name"] == name).unwrap()];
            for key in ["name", "time_ns", "cpu", "tid", "fields"] {
                assert_eq!(line[key], wanted[key], "{key} with {layouts:?}");
            }
            let chain =
                if members.contains(&CallChain) { &wanted["call_chain"] } else { &Value::Null };
            assert_eq!(&line["call_chain"], chain, "{layouts:?}");
            if members.contains(&Cgroup) {
                assert_eq!(line["cgroup"], wanted["cgroup"], "{layouts:?}");
            }
        }
    }
}

#[test]
#[ignore = "needs perf"]
fn every_order_prints_as_perf_script_does() {
    let events = |text: &str| -> Vec<String> {
        let lines = text.lines().filter(|line| line.contains("sched:"));
        lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    };
    for layouts in every_order() {
        let bytes = record(layouts);
        let (file, mut perf) = (file(&bytes), Command::new("perf"));
        perf.args(["script", "-G", "-F", "comm,tid,cpu,time,event,trace", "-i"]).arg(file.path());
        let theirs = perf.output().expect("perf is installed");
        assert!(theirs.status.success(), "{}", String::from_utf8_lossy(&theirs.stderr));
        let listing = Listing { format: Format::Perf, ..Listing::default() };
        let ours = events(&listed(&mut open(&bytes), &listing).unwrap());
        assert_eq!(ours.len(), 15);
        assert_eq!(ours, events(&String::from_utf8_lossy(&theirs.stdout)), "{layouts:?}");
    }
}
