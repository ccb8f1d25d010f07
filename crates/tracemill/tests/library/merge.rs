//! Several traces as one.

use tracemill::sched::{Latency, LatencyOptions};
use tracemill::{Item, OpenOptions, Result, Trace};
use tracemill_testkit::State::*;
use tracemill_testkit::{Options, Simulation};

use crate::ctf::support::Folder;
use crate::support::{MS, collect, one_wait, open, open_all, row, times, waits};

fn merged(traces: &[&[u8]], offsets_ns: &[i64]) -> Result<Trace> {
    open_all(OpenOptions { offsets_ns: offsets_ns.into(), ..Default::default() }, traces)
}

fn sources(trace: &mut Trace) -> Vec<(u64, usize)> {
    collect(trace, |item| match item {
        Item::Event(event) => Some((event.time_ns()?, event.trace())),
        _ => None,
    })
}

#[test]
fn traces_merge_by_time_and_ties_go_to_the_first() {
    let record = |seed| {
        Simulation { seed, events: 12_000, ..Simulation::default() }.record(Options::new()).0
    };
    let (one, other) = (record(1), record(2));
    let (traces, offsets_ns) = ([&one[..], &other, &one], [0, -5_000, 0]);
    let mut expected = Vec::new();
    for (index, (bytes, offset_ns)) in traces.into_iter().zip(offsets_ns).enumerate() {
        let shifted = |time_ns: u64| (time_ns.strict_add_signed(offset_ns), index);
        expected.extend(times(&mut open(bytes)).into_iter().map(shifted));
    }
    expected.sort();
    assert!(sources(&mut merged(&traces, &offsets_ns[1..]).unwrap()) == expected);
}

#[test]
fn each_trace_keeps_its_own_ids() {
    let [one, other] = [300, 301].map(|id| one_wait(Options::new().base_id(id), MS));
    let names = collect(&mut merged(&[&one, &other], &[1]).unwrap(), |item| match item {
        Item::Event(event) => Some(event.event_type().short_name().to_owned()),
        _ => None,
    });
    assert_eq!(names, [&["sched_wakeup"; 2][..], &["sched_switch"; 4]].concat());
}

#[test]
fn wall_clocks_relate_two_machines() {
    let one = one_wait(Options::new().hostname("a").clock_data(5_000 * MS, 0), MS);
    let other = one_wait(Options::new().hostname("b").clock_data(5_100 * MS, 0), MS);
    let expected = [1, 3, 4, 101, 103, 104].map(|ms| ms * MS);
    assert_eq!(times(&mut merged(&[&one, &other], &[]).unwrap()), expected);
}

#[test]
fn unrelated_clocks_and_unusable_offsets_are_refused() {
    let bytes = one_wait(Options::new(), MS);
    let problem = |offsets_ns: &[i64]| {
        let read = |trace: Trace| trace.collect::<Result<Vec<_>>>();
        merged(&[&bytes, &bytes], offsets_ns).and_then(read).unwrap_err().to_string()
    };
    assert!(problem(&[]).contains("--offset"));
    assert!(problem(&[0, 0]).contains("one offset for each"));
    assert!(problem(&[-2_000_000]).contains("outside the range"));
}

#[test]
fn no_wait_spans_the_gap_between_two_recordings() {
    let (mut one, mut other) = (Options::new().record(), Options::new().record());
    one.at(MS).wakeup(10);
    one.at(3 * MS).switch(0, Runnable, 10);
    one.at(4 * MS).switch(10, Preempted, 0);
    other.at(5_000 * MS).switch(0, Runnable, 10);
    other.at(5_001 * MS).switch(10, Sleeping, 0);
    let mut trace = merged(&[&one.bytes(), &other.bytes()], &[0]).unwrap();
    let report = Latency::of(&mut trace, &LatencyOptions::default()).unwrap();
    assert_eq!(waits(row(&report, 10)), (1, 2 * MS, 2 * MS));
    assert!(report.discarded_waits == 1 && report.coverage.covered < 0.01);
}

#[test]
fn the_schedulers_of_two_machines_are_not_mixed() {
    let [one, other] = ["a", "b"].map(|host| one_wait(Options::new().hostname(host), MS));
    let mut trace = merged(&[&one, &other], &[1]).unwrap();
    let error = Latency::of(&mut trace, &LatencyOptions::default()).unwrap_err();
    assert!(error.to_string().contains("one at a time"), "{error}");
}

#[test]
fn two_boots_of_one_machine_are_not_mixed() {
    let first = one_wait(Options::new().clock_data(5_000 * MS, 0), MS);
    let read = |options: Options| {
        let later = one_wait(options, 100 * MS);
        Latency::of(&mut merged(&[&first, &later], &[]).unwrap(), &LatencyOptions::default())
    };
    let same_boot = || Options::new().clock_data(5_020 * MS, 0);
    assert!(read(same_boot()).unwrap().coverage.to_ns > 100 * MS);
    for other in [Options::new().clock_data(90_000 * MS, 0), same_boot().os_release("6.1.1")] {
        let error = read(other).unwrap_err().to_string();
        assert!(error.contains("different boots") && error.contains("--baseline"), "{error}");
    }
}

#[test]
fn a_file_that_is_named_twice_is_read_once() {
    let jfr = tracemill_testkit::jfr::Chunk::new(1).bytes();
    let folder = Folder::empty().with("a", one_wait(Options::new(), MS)).with("jvm/a.jfr", jfr);
    let folder = folder.with("jvm/._a.jfr", [0, 5, 0x16, 7]).with("jvm/README", "text");
    std::fs::hard_link(folder.join("a"), folder.join("b")).unwrap();
    for names in [["a", "a"], ["a", "b"], ["jvm/a.jfr", "jvm"], ["jvm", "jvm"]] {
        let mut twice = OpenOptions::default().open(names.map(|name| folder.join(name))).unwrap();
        assert_eq!(times(&mut twice), times(&mut tracemill::open(folder.join(names[1])).unwrap()));
        assert!(twice.infos().len() == 1 && twice.is_complete());
    }
}
