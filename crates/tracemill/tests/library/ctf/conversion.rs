//! perf.data as CTF, and what any conversion promises.

use proptest::prelude::*;
use serde_json::Value;
use tracemill::convert::Conversion;
use tracemill::filter::{Query, Selection};
use tracemill::sched::{Latency, LatencyOptions, Moment, each_switch};
use tracemill::{Trace, View};
use tracemill_testkit::{Options, Simulation};

use super::support::{FORMATS, Folder, Packet, converted};
use crate::support::{MS, committed, losses, one_wait, open, seeded, times};

/// The rows of `sched latency`, but for the time run, whose start after a loss is only sampled.
fn waits(trace: &mut Trace) -> Value {
    let mut report =
        serde_json::to_value(Latency::of(trace, &LatencyOptions::default()).unwrap()).unwrap();
    report["rows"].as_array_mut().unwrap().iter_mut().for_each(|row| drop(row["run_ns"].take()));
    [report["rows"].take(), report["discarded_waits"].take()].into()
}

#[test]
fn recordings_give_the_same_waits_and_losses_as_ctf() {
    for path in [
        "examples/noisy-neighbour.perf.data.zst",
        "tests/scenarios/interrupt-storm/perf.data.zst",
        "tests/partial-views/task.data.zst",
    ] {
        let bytes = std::fs::read(committed(path)).unwrap();
        let wanted = waits(&mut open(&bytes));
        for format in FORMATS {
            let copy =
                converted(&mut open(&bytes), &Conversion { format, ..Conversion::default() });
            assert_eq!(waits(&mut copy.open()), wanted, "{path}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn losses_of_perf_keep_their_times_and_counts(gaps in prop::collection::vec((0..2u32, 0..3u64), 1..20)) {
        let mut t = Options::default().cpus(2).record();
        t.thread(10, "web");
        for (&(cpu, count), step) in gaps.iter().zip(1..) {
            t.at(step * MS).cpu(cpu).wakeup(10);
            if count > 0 {
                t.at(step * MS + 500).cpu(cpu).lost(count);
            }
        }
        let bytes = t.bytes();
        let copy = converted(&mut open(&bytes), &Conversion::default());
        let sorted = |trace: &mut Trace| {
            let mut all = losses(trace);
            all.sort_by_key(|loss| (loss.cpu, loss.from_ns));
            all
        };
        prop_assert_eq!(sorted(&mut copy.open()), sorted(&mut open(&bytes)));
    }
}

#[test]
fn scheduler_events_get_lttngs_names_and_the_metadata_explains_itself() {
    let copy = converted(&mut open(&one_wait(Options::default(), MS)), &Conversion::default());
    let switch = copy.json().into_iter().find(|line| line["name"] == "sched_switch").unwrap();
    assert_eq!([&switch["fields"]["next_tid"], &switch["fields"]["next_prio"]], [10, 20]);
    let metadata = copy.metadata();
    for wanted in [
        r#"tracer_name = "lttng-modules";"#,
        r#"domain = "kernel";"#,
        "freq = 1000000000;",
        "Timestamps are nanoseconds",
        "The offset is",
    ] {
        assert!(metadata.contains(wanted), "{wanted} in {metadata}");
    }
    assert_eq!(
        metadata.matches("/* Set by ").count() + metadata.matches("/* Read from ").count(),
        13
    );
    assert_eq!(metadata.to_lowercase().matches("ctf").count(), 1, "only in the first line");
}

#[test]
fn time_that_steps_back_starts_a_stream() {
    let folder = Folder::ticks(&[&[Packet::ticks(0, 0, &[10, 30, 20, 40, 25, 50, 35])]]);
    let copy = Folder::empty();
    let written = Conversion::default().write(&mut folder.open(), copy.path()).unwrap();
    assert_eq!(written.remarks, ["time steps back in the source, which took 2 extra streams"]);
    assert_eq!(times(&mut copy.open()), [10, 20, 25, 30, 35, 40, 50]);
}

#[test]
fn a_filtered_copy_says_how_little_it_shows() {
    let folder = Folder::ticks(&[&[Packet::ticks(0, 0, &[1, 3])], &[Packet::ticks(1, 0, &[2, 4])]]);
    let selection = Selection { cpus: vec![1], ..Selection::default() };
    let shown = |query| {
        let copy = converted(&mut folder.open(), &Conversion { query, ..Conversion::default() });
        (times(&mut copy.open()), copy.open().infos()[0].view.clone())
    };
    assert_eq!(shown(selection.clone().into()), (vec![2, 4], View::Cpus(vec![1])));
    let query = Query { condition: Some("n > 2".parse().unwrap()), ..selection.into() };
    assert_eq!(shown(query), (vec![4], View::Filtered));
}

#[test]
fn a_condition_that_hides_a_cpu_leaves_no_waits_that_never_end() {
    let simulation = Simulation { events: 2000, ..Simulation::default() };
    let query = Query { condition: Some("cpu == 0".parse().unwrap()), ..Query::default() };
    let mut trace = open(&simulation.record(Options::new()).0);
    let copy = converted(&mut trace, &Conversion { query, ..Conversion::default() });
    let latency = Latency::of(&mut copy.open(), &Default::default()).unwrap();
    assert!(latency.cut_waits.is_empty() && latency.rows.iter().all(|row| row.waits.is_none()));
    let visit = |moment: Moment<'_>| {
        assert!(!matches!(moment, Moment::Switch(switch) if switch.delay_ns.is_some()));
        Ok(())
    };
    each_switch(&mut copy.open(), &Selection::default(), visit).unwrap();
}

#[test]
fn a_copy_beside_its_source_is_another_trace() {
    let source = Folder::ticks(&[&[Packet::ticks(0, 0, &[1, 2])]]);
    let both = Folder::empty();
    for name in ["a", "b"] {
        Conversion::default().write(&mut source.open(), both.join(name)).unwrap();
    }
    assert_eq!(times(&mut both.open()), [1, 1, 2, 2]);
}
