//! `convert --format perfetto`, read back field by field. `.ci/compare-perfetto` has Perfetto
//! itself read it.

use std::fs;

use tracemill_testkit::Options;
use tracemill_testkit::State::*;
use tracemill_testkit::jfr::Chunk;

use crate::support::{MS, Scratch, shop};

const STAND_IN: u64 = 2_000_000_000;

#[derive(Clone, Copy)]
struct Message<'a>(&'a [u8]);

impl<'a> Message<'a> {
    /// Each field's number, its value or length, and its bytes.
    fn fields(self) -> impl Iterator<Item = (u64, u64, Self)> {
        fn varint(rest: &mut &[u8]) -> u64 {
            let length = rest.iter().position(|&byte| byte < 0x80).unwrap() + 1;
            let bytes = rest.split_off(..length).unwrap();
            bytes.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f))
        }
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let tag = (!rest.is_empty()).then(|| varint(&mut rest))?;
            let value = if tag % 8 == 1 { 8 } else { varint(&mut rest) };
            let length = if tag % 8 == 0 { 0 } else { value as usize };
            Some((tag / 8, value, Self(rest.split_off(..length).unwrap())))
        })
    }

    fn all(self, field: u64) -> impl Iterator<Item = Self> {
        self.fields().filter(move |found| found.0 == field).map(|found| found.2)
    }

    fn int(self, field: u64) -> u64 {
        self.fields().find(|found| found.0 == field).unwrap().1
    }

    fn text(self, field: u64) -> &'a str {
        std::str::from_utf8(self.all(field).next().unwrap().0).unwrap()
    }
}

fn convert(scratch: &Scratch, arguments: &str) -> Vec<u8> {
    scratch.run(&format!("convert --format perfetto -o out {arguments}")).ends(0, &["written"]);
    fs::read(scratch.path("out")).unwrap()
}

/// The kernel events that have this field, each after its time in µs and its CPU.
fn kernel_events(file: &[u8], field: u64) -> Vec<(u64, u64, Message<'_>)> {
    let mut found = Vec::new();
    for bundle in Message(file).all(1).flat_map(|packet| packet.all(1)) {
        for event in bundle.all(2) {
            found.extend(event.all(field).map(|body| (event.int(1) / 1000, bundle.int(1), body)));
        }
    }
    found.sort_by_key(|event| event.0);
    found
}

/// The time and the two tids of each switch on CPU 0.
fn switches(file: &[u8]) -> Vec<(u64, u64, u64)> {
    let on_first = kernel_events(file, 4).into_iter().filter(|event| event.1 == 0);
    on_first.map(|(us, _, switch)| (us, switch.int(2), switch.int(6))).collect()
}

/// The time in µs and the type of each event on the tracks called `name`.
fn track(file: &[u8], name: &str) -> Vec<(u64, u64)> {
    let packets = || Message(file).all(1);
    let tracks = packets().flat_map(|packet| packet.all(60));
    let named = tracks.filter(|track| track.all(2).any(|text| text.0 == name.as_bytes()));
    let uuids: Vec<_> = named.map(|track| track.int(1)).collect();
    let events = packets().flat_map(|packet| packet.all(11).map(move |event| (packet, event)));
    let own = events.filter(|(_, event)| uuids.contains(&event.int(11)));
    own.map(|(packet, event)| (packet.int(8) / 1000, event.int(9))).collect()
}

#[test]
fn switches_wakeups_interrupts_and_processes_are_native() {
    let file = convert(&Scratch::new(&shop(Options::default())), "");
    let expected =
        [(1_008_000, 20, 10), (1_010_000, 10, 20), (1_051_000, 20, 10), (1_100_000, 10, 20)];
    assert_eq!(switches(&file), expected);
    let wakeups = kernel_events(&file, 20).into_iter().map(|(us, _, event)| (us, event.text(1)));
    let expected = [(1_000_000, "web"), (1_020_000, "hog"), (1_030_000, "db"), (1_050_000, "web")];
    assert_eq!(wakeups.collect::<Vec<_>>(), expected);
    let [entered, left] = [36, 37].map(|field| kernel_events(&file, field)[0]);
    assert_eq!(
        (entered.0, entered.1, entered.2.text(2), left.0),
        (1_030_000, 1, "24 eth0", 1_031_000)
    );
    let trees = Message(&file).all(1).flat_map(|packet| packet.all(2));
    let mut threads = trees.flat_map(|tree| tree.all(2));
    assert!(
        threads.any(|thread| (thread.int(1), thread.int(3), thread.text(2)) == (21, 20, "hog"))
    );
}

#[test]
fn a_subject_keeps_its_runs_whole_and_their_wakeups() {
    let file = convert(&Scratch::new(&shop(Options::default())), "--tid 10 --from 1.04");
    assert_eq!(switches(&file), [(1_051_000, STAND_IN, 10), (1_100_000, 10, 20)]);
    let wakeups = kernel_events(&file, 20).into_iter().map(|(us, _, event)| (us, event.int(2)));
    assert_eq!(wakeups.collect::<Vec<_>>(), [(1_050_000, 10)]);
}

#[test]
fn nobody_is_said_to_run_during_a_loss() {
    let mut t = Options::new().cpus(1).record();
    t.thread(10, "a");
    t.thread(11, "b");
    t.at(10 * MS).switch(0, Runnable, 10);
    t.at(12 * MS).stat_runtime(10, 1);
    t.at(20 * MS).lost(7);
    t.at(21 * MS).switch(11, Sleeping, 0);
    let file = convert(&Scratch::new(&t.bytes()), "");
    let expected =
        [(10_000, 0, 10), (12_000, 10, STAND_IN), (20_000, STAND_IN, 11), (21_000, 11, 0)];
    assert_eq!(switches(&file), expected);
    assert_eq!(track(&file, "Lost on CPU 0"), [(12_000, 1), (20_000, 2)]);
}

#[test]
fn a_tracepoint_is_described_once_and_keeps_a_name_that_is_not_ascii() {
    let mut t = Options::new().cpus(1).record();
    t.thread(10, "plain");
    t.thread(11, "größe");
    t.at(MS).stat_runtime(10, 5).stat_runtime(11, u64::MAX);
    let file = convert(&Scratch::new(&t.bytes()), "");
    let bundles = Message(&file).all(1).flat_map(|packet| packet.all(1));
    let [described] = bundles.flat_map(|bundle| bundle.all(11)).collect::<Vec<_>>()[..] else {
        panic!("one type, one description")
    };
    assert_eq!(described.all(2).next().unwrap().text(1), "sched:sched_stat_runtime");
    let events = kernel_events(&file, described.int(1));
    let fields: Vec<_> = events.iter().map(|(_, _, event)| (event.text(1), event.int(3))).collect();
    assert_eq!(fields, [("plain", 5), ("größe", u64::MAX)]);
}

#[test]
fn a_call_chain_is_a_field_of_its_tracepoint() {
    let mut t = Options::new().cpus(1).call_chains().record();
    t.at(MS).call_chain(&[0xabc1, 0xabc2]).stat_runtime(10, 5);
    let file = convert(&Scratch::new(&t.bytes()), "");
    let bundles = Message(&file).all(1).flat_map(|packet| packet.all(1));
    let described = bundles.flat_map(|bundle| bundle.all(11)).next().unwrap();
    let mut fields = described.all(2).flat_map(|descriptor| descriptor.all(2));
    let number = fields.find(|field| field.text(1) == "call_chain").unwrap().int(3);
    let (_, _, event) = kernel_events(&file, described.int(1))[0];
    assert_eq!(event.text(number), "[0xabc1,0xabc2]");
}

#[test]
fn pauses_have_a_track_and_events_that_overlap_get_another_lane() {
    let mut chunk = Chunk::new(0);
    chunk.thread(101, "VM Thread");
    chunk.pause(101, 1, "G1New", 10 * MS, 4 * MS);
    chunk.pause(101, 2, "G1New", 12 * MS, 4 * MS);
    let file = convert(&Scratch::new(&chunk.bytes()), "");
    assert_eq!(track(&file, "GC pauses"), [(10_000, 1), (14_000, 2), (12_000, 1), (16_000, 2)]);
    assert_eq!(track(&file, "Overlapping events")[..2], [(12_000, 1), (16_000, 2)]);
}

#[test]
fn a_pause_that_touches_the_chosen_times_is_there_whoever_is_chosen() {
    let mut chunk = Chunk::new(0);
    chunk.thread(101, "VM Thread").thread(102, "main").mark(13 * MS, 102, 1);
    chunk.pause(101, 1, "G1New", MS, MS).pause(101, 2, "G1New", 10 * MS, 4 * MS);
    let file = convert(&Scratch::new(&chunk.bytes()), "--tid 102 --from 0.012");
    assert_eq!(track(&file, "GC pauses"), [(10_000, 1), (14_000, 2)]);
}
