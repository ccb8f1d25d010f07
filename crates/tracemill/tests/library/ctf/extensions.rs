//! What a copy has beyond CTF: the lengths of its streams, and the recorder's notes.

use std::fs;

use tracemill::convert::Conversion;
use tracemill::filter::Selection;
use tracemill::sched::Latency;
use tracemill::{Context, Item, LossUnit, Policy, Quota, Steal, Trace, Update};
use tracemill_testkit::{Options, Scope};

use super::support::{FORMATS, Folder, Packet, converted};
use crate::support::{
    MS, collect, losses, one_wait, open, packets, row, time, times, wait_and_run,
};

const WALL_NS: u64 = 1_700_000_000_000 * MS;

/// Two streams, of which the first has several packets because of its losses.
fn source() -> Folder {
    let first = [Packet::ticks(0, 0, &[10, 20]), Packet::ticks(0, 2, &[30, 40])];
    Folder::ticks(&[&first, &[Packet::ticks(1, 0, &[15, 35])]])
}

fn problems(folder: &Folder) -> Vec<String> {
    let mut trace = folder.open();
    times(&mut trace);
    trace.infos()[0].damage.iter().map(|damage| damage.problem.clone()).collect()
}

#[test]
fn every_cut_is_noticed_and_its_bytes_are_counted_once() {
    for format in FORMATS {
        let mut copy = source().converted(format);
        let whole = fs::read(copy.join("chan_0")).unwrap();
        let starts: Vec<_> = packets(&mut copy.open()).iter().map(|packet| packet.offset).collect();
        assert!(starts[1] > 0 && problems(&copy).is_empty());
        for length in 0..whole.len() {
            copy = copy.with("chan_0", &whole[..length]);
            assert!(!problems(&copy).is_empty(), "{length}");
        }
        // Between two packets, and in the second event, which takes 16 bytes.
        for (length, sound) in [(starts[1], starts[1]), (starts[1] - 3, starts[1] - 16)] {
            copy = copy.with("chan_0", &whole[..length as usize]);
            let cuts = losses(&mut copy.open()).into_iter().filter(|of| of.unit == LossUnit::Bytes);
            assert_eq!(cuts.flat_map(|loss| loss.count).sum::<u64>(), whole.len() as u64 - sound);
        }
    }
}

#[test]
fn a_stream_may_be_renamed_but_not_left_behind() {
    let copy = source().converted(FORMATS[0]);
    fs::rename(copy.join("chan_1"), copy.join("other")).unwrap();
    assert!(problems(&copy).is_empty());
    let length = copy.join("other").metadata().unwrap().len();
    fs::remove_file(copy.join("other")).unwrap();
    assert_eq!(problems(&copy), [format!("no file holds stream 1; {length} bytes lost")]);
    for trace in [&mut copy.open(), &mut copy.converted(FORMATS[0]).open()] {
        let spans: Vec<_> =
            losses(trace).iter().map(|loss| (loss.cpu, loss.from_ns, loss.to_ns)).collect();
        assert_eq!(spans, [(Some(1), 15, 35), (Some(0), 20, 30)]);
    }
}

#[test]
fn streams_that_have_lost_their_metadata_are_damage() {
    let both = Folder::empty();
    for name in ["a", "b"] {
        Conversion::default().write(&mut source().open(), both.join(name)).unwrap();
    }
    let both = both.with("README", "not a stream");
    assert!(problems(&both).is_empty());
    fs::remove_file(both.join("b/metadata")).unwrap();
    assert_eq!(
        problems(&both),
        ["this stream has no metadata beside it; the whole file is lost"; 2]
    );
}

#[test]
fn lengths_that_were_copied_from_another_trace_mean_nothing() {
    let copy = source().converted(FORMATS[0]).metadata();
    let setting = copy.lines().find(|line| line.contains("bytes_written =")).unwrap();
    let other = Folder::ticks(&[&[Packet::ticks(0, 0, &[10])]]);
    let metadata = format!("{}env {{ {setting} }};", other.metadata());
    assert!(problems(&other.with("metadata", metadata)).is_empty());
}

/// More notes than are read at a time.
fn recording() -> Vec<u8> {
    let mut t = Options::new().clock_data(WALL_NS, MS).record();
    t.thread(10, "web").cgroup("/shop/web");
    t.note(0, [8, 20 * MS, 100 * MS, 0], "/shop");
    t.note(0, [6, 10, 1, 0], "");
    for round in 1..1000 {
        wait_and_run(&mut t, 10, round * 10 * MS, 2 * MS);
        t.note(round * 10 * MS + MS, [9, round, round / 2, round * MS], "/shop");
        t.note(round * 10 * MS + MS, [11, 0, 0, 0], "");
    }
    t.bytes()
}

/// Each note, after the time of the event before it.
fn notes(trace: &mut Trace) -> Vec<(Option<u64>, Update)> {
    let mut latest_ns = None;
    collect(trace, |item| match item {
        Item::Event(event) => {
            latest_ns = event.time_ns();
            None
        }
        Item::Update { update, .. } => {
            use Update::*;
            matches!(update, Quota { .. } | InnerId { .. } | Throttling { .. } | CountersRead)
                .then(|| (latest_ns, update.clone()))
        }
        Item::Loss(_) => None,
    })
}

#[test]
fn the_recorders_notes_keep_their_places_in_a_copy_of_a_copy() {
    let mut trace = open(&recording());
    let copy = converted(&mut trace, &Conversion::default());
    let wanted = notes(&mut trace);
    assert_eq!(wanted.len(), 2000);
    assert_eq!(notes(&mut copy.open()), wanted);
    assert_eq!(notes(&mut copy.converted(FORMATS[1]).open()), wanted);

    let replace = |copy: &Folder| {
        let forced = Conversion { force: true, ..Conversion::default() };
        forced.write(&mut open(&recording()), copy.path())
    };
    replace(&copy).unwrap();
    assert!(replace(&copy.with("tracemill/thesis", "precious")).is_err());
}

#[test]
fn a_copy_has_the_settings_and_what_a_child_inherited() {
    let mut t = Options::new().record();
    t.thread(10, "web").cgroup("/shop");
    for (words, text) in [
        ([14, 10, 0x32_fb_01, 0], "1,4-5"),
        ([15, 0, 0, 0], "/shop\nweight 7\nlater key\nmemory_max max\nio_max 8:0 1 max max 2"),
        ([17, 5, 3, 1], "/shop"),
        ([19, 1, 100, 1000], ""),
        ([19, 1, 140, 1100], ""),
        ([20, 99, 0, 0], ""),
        ([21, 0, 0, 0], "lavd"),
        ([22, 950, 1000, 0], ""),
    ] {
        t.note(0, words, text);
    }
    wait_and_run(&mut t, 10, MS, MS);
    t.at(5 * MS).fork(10, 11);
    let facts = |trace: &mut Trace| {
        let mut of = Context::default();
        collect(trace, |item| match item {
            Item::Update { update, .. } => Some(update.clone()),
            _ => None,
        })
        .iter()
        .for_each(|update| of.apply(update));
        let child = of.task(11).and_then(|task| task.sched.clone()).unwrap();
        assert_eq!((child.policy, child.nice, child.rt_priority), (Policy::Fifo, -5, 50));
        assert_eq!(child.affinity.to_string(), "1,4-5");
        assert_eq!((of.recorder_pid(), of.sched_ext()), (Some(99), Some("lavd")));
        assert_eq!(of.steal(1), Some(Steal { steal_ns: 40, of_ns: 100 }));
        assert_eq!(of.rt_limit(), Some(Some(Quota { quota_ns: 950, period_ns: 1000 })));
        let settings = of.cgroup_settings("/shop").unwrap().clone();
        assert_eq!(
            (settings.weight, settings.memory_high, settings.memory_max),
            (Some(7), None, Some(None))
        );
        (settings, of.pressure("/shop").unwrap().memory.unwrap())
    };
    let bytes = t.bytes();
    let copy = converted(&mut open(&bytes), &Conversion::default());
    assert_eq!(facts(&mut copy.open()), facts(&mut open(&bytes)));
}

#[test]
fn notes_stay_with_their_own_trace() {
    let (both, plain) = (Folder::empty(), one_wait(Options::new().clock_data(WALL_NS, MS), MS));
    for (name, bytes) in [("a", &plain), ("b", &recording()), ("c", &plain)] {
        Conversion::default().write(&mut open(bytes), both.join(name)).unwrap();
    }
    let copy = both.converted(FORMATS[0]);
    let count = |name| notes(&mut tracemill::open(copy.join(name)).unwrap()).len();
    assert_eq!(["a", "b", "c"].map(count), [0, 2000, 0]);
}

#[test]
fn a_copy_of_some_times_has_no_run_outside_them() {
    let mut t = Options::new().scope(Scope::Threads(vec![10])).switch_events().record();
    t.thread(10, "busy");
    for start_ns in (1..10).map(|turn| turn * 10 * MS) {
        t.note(start_ns, [13, 0, 0, 0], "");
        t.at(start_ns + MS).switch_in(10);
        t.at(start_ns + 5 * MS).switch_out(10, false);
    }
    t.at(500 * MS).switch_in(10).exit_record(10);
    let selection = Selection { from: time(43 * MS), to: time(63 * MS), ..Selection::default() };
    let conversion = Conversion { query: selection.into(), ..Conversion::default() };
    let copy = converted(&mut open(&t.bytes()), &conversion);
    let latency = Latency::of(&mut copy.open(), &Default::default()).unwrap();
    assert_eq!((row(&latency, 10).run_ns, latency.coverage.to_ns), (Some(4 * MS), 61 * MS));
}

#[test]
fn a_thread_that_is_followed_alone_stops_running_when_it_exits() {
    let mut t = Options::new().scope(Scope::Threads(vec![10, 20])).switch_events().record();
    t.thread(10, "brief");
    t.thread(20, "late");
    t.at(MS).switch_in(10);
    t.at(2 * MS).exit_record(10);
    t.at(300 * MS).switch_in(20);
    t.at(301 * MS).switch_out(20, false);
    let mut source = open(&t.bytes());
    let copy = converted(&mut source, &Conversion::default());
    for trace in [&mut source, &mut copy.open()] {
        let latency = Latency::of(trace, &Default::default()).unwrap();
        assert_eq!(row(&latency, 10).run_ns, Some(MS));
    }
}

#[test]
fn notes_that_are_cut_or_missing_are_damage_and_cost_no_event() {
    let mut copy = converted(&mut open(&recording()), &Conversion::default());
    let (whole, events) =
        (fs::read(copy.join("tracemill/notes")).unwrap(), times(&mut copy.open()));
    for length in [0, 56, 60, whole.len() - 1] {
        copy = copy.with("tracemill/notes", &whole[..length]);
        assert_eq!(problems(&copy), ["the recorder's notes are damaged or cut short"]);
    }
    assert_eq!(notes(&mut copy.open()).len(), 1999);
    fs::remove_dir_all(copy.join("tracemill")).unwrap();
    assert_eq!((problems(&copy).len(), times(&mut copy.open())), (1, events));
}
