//! A damaged stream costs only its damaged packets.

use proptest::prelude::*;
use proptest::sample::Index;
use tracemill::LossUnit;
use tracemill::convert::Conversion;
use tracemill::filter::{Selection, Time};

use super::support::{FORMATS, Folder, HEAD, LTTNG, Packet, TICK, file};
use crate::support::{json_lines, listing_of, losses, seeded, times};

pub fn problems(folder: &Folder) -> Vec<String> {
    let mut trace = folder.open();
    times(&mut trace);
    trace.infos()[0].damage.iter().map(ToString::to_string).collect()
}

/// Three packets of 128 bytes.
fn sound() -> Vec<u8> {
    file(&[0, 1, 2].map(|n| Packet::ticks(0, n, &[10 * n + 1, 10 * n + 2, 10 * n + 3])))
}

#[track_caller]
fn check(damage: impl FnOnce(&mut Vec<u8>), survivors: &[u64], problem: &str) {
    let mut bytes = sound();
    damage(&mut bytes);
    let folder = Folder::ticks(&[&[], &[Packet::ticks(1, 0, &[0, 99])]]).with("chan_0", bytes);
    let mut trace = folder.open();
    assert_eq!(times(&mut trace), [&[0], survivors, &[99]].concat());
    let found = problems(&folder);
    assert!(
        found.len() == 1 && found[0].contains("chan_0") && found[0].contains(problem),
        "{found:?}"
    );
    let lost: Vec<_> = losses(&mut trace).into_iter().filter(|loss| loss.count.is_some()).collect();
    assert!(lost.iter().all(|loss| loss.unit == LossUnit::Bytes), "{lost:?}");
    assert_eq!(lost.len(), usize::from(survivors.len() < 9));
}

#[test]
fn each_kind_of_damage_is_named_and_the_rest_is_read() {
    let (second, all) = (128, [1, 2, 3, 11, 12, 13, 21, 22, 23]);
    check(
        |bytes| bytes[second + HEAD + 8] |= 9,
        &[1, 2, 3, 11, 21, 22, 23],
        "at byte 189: the metadata has no event with the id 9; 16 bytes lost",
    );
    check(
        |bytes| bytes[second] = 0,
        &[1, 2, 3, 21, 22, 23],
        "at byte 128: a packet starts with 0xc1fc1f00",
    );
    check(|bytes| bytes[0] = 0, &all[3..], "at byte 0: a packet starts with");
    check(|bytes| bytes[second + 33] = 0, &[1, 2, 3, 21, 22, 23], "sizes are impossible");
    check(|bytes| bytes[second + 36] = 1, &all, "more than the file has");
    check(|bytes| bytes.truncate(2 * second + HEAD + 10), &all[..7], "cut short");
    check(|bytes| bytes.truncate(2 * second + 20), &all[..6], "ends inside a packet's header");
    check(|bytes| bytes.truncate(3 * second - 1), &all, "more than the file has");
}

#[test]
fn a_stream_that_breaks_off_is_lost_until_the_others_end() {
    // In an event, in a header, and in padding.
    for (length, last_ns) in [(128 + HEAD + 10, 11), (128 + 20, 3), (2 * 128 - 1, 13)] {
        let other = [Packet::ticks(1, 0, &[0, 50]), Packet::ticks(1, 1, &[99])];
        let folder = Folder::ticks(&[&[], &other]).with("chan_0", &sound()[..length]);
        let [loss] = losses(&mut folder.open())[..] else { panic!("{length}") };
        assert_eq!((loss.cpu, loss.from_ns, loss.to_ns), (Some(0), last_ns, 99));
    }
}

#[test]
fn an_index_tells_of_a_file_that_is_missing_or_empty() {
    let header = [0xc1f1_dcc1_u32, 1, 0, 56].map(u32::to_be_bytes).concat();
    let entries = [[0, 1024, 0, 5, 20, 0, 0], [128, 1024, 0, 20, 70_u64, 0, 0]];
    let index =
        [header, entries.as_flattened().iter().flat_map(|word| word.to_be_bytes()).collect()];
    let folder =
        Folder::ticks(&[&[Packet::ticks(0, 0, &[1, 99])]]).with("index/chan_1.idx", index.concat());
    for folder in [folder.converted(FORMATS[0]), folder] {
        let [loss] = losses(&mut folder.open())[..] else { panic!() };
        assert_eq!((loss.from_ns, loss.to_ns), (5, 70));
        if folder.join("index").exists() {
            assert!(problems(&folder)[0].ends_with("missing or empty; 256 bytes lost"));
            let folder = folder.with("chan_1", "");
            assert_eq!(problems(&folder).len(), 1);
            let renamed = folder.with("other", Packet::ticks(1, 0, &[5, 70]).bytes());
            assert!(problems(&renamed).is_empty());
        }
    }
}

#[test]
fn a_false_start_time_dates_no_event_in_silence() {
    const S: u64 = 1 << 30;
    let with_start = |begin| {
        let mut packets = [1, 2, 3].map(|n| Packet::ticks(0, n, &[n * S, n * S + 9]));
        packets[1].begin = begin;
        packets[1..].iter_mut().for_each(|packet| packet.discarded = 5);
        Folder::ticks(&[&packets])
    };
    for (begin, problem) in [(1 << 50, "is after its end"), (7, "is long before")] {
        let folder = with_start(begin);
        assert_eq!(times(&mut folder.open()), [S, S + 9, 3 * S, 3 * S + 9]);
        let lost = losses(&mut folder.open());
        assert!(lost.iter().all(|loss| (loss.from_ns, loss.to_ns) == (S + 9, 2 * S + 9)));
        assert!(lost.len() == 2 && lost[1].count == Some(5));
        assert!(problems(&folder)[0].contains(problem));

        let mut trace = folder.open();
        let from = Some(Time::Clock(2 * S + 1));
        json_lines(&mut trace, listing_of(Selection { from, ..Selection::default() })).unwrap();
        assert!(!trace.is_complete());
    }
    let found = problems(&with_start(2 * S + 1));
    assert!(found.len() == 1 && found[0].contains("134 ms after its end"), "{found:?}");
}

#[test]
fn damage_past_the_limit_is_counted() {
    let packets: Vec<_> = (0..1234).map(|n| Packet::new(0, n, n).event(9, n, &[])).collect();
    let folder = Folder::ticks(&[&packets]);
    let mut trace = folder.open();
    assert_eq!(losses(&mut trace).len(), 1234);
    assert_eq!((trace.infos()[0].damage.len(), trace.infos()[0].unlisted_damage), (1000, 234));
}

#[test]
fn a_file_of_noise_is_reported_and_a_huge_length_allocates_nothing() {
    let list =
        "event { name = list; id = 1; fields := struct { unsigned long n; struct {} none[n]; }; };";
    let packet = Packet::ticks(0, 0, &[1]).event(1, 2, &[0xff; 8]);
    let folder = Folder::new([LTTNG, TICK, list].concat())
        .with("chan", packet.bytes())
        .with("chan_1", "x".repeat(99));
    assert_eq!(times(&mut folder.open()), [1]);
    let found = problems(&folder);
    assert!(
        found[0].contains("the whole file is lost") && found[1].contains("larger than the limit"),
        "{found:?}"
    );
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_change_to_any_file_causes_a_panic_or_an_unreadable_conversion(
        changes in prop::collection::vec((any::<Index>(), any::<u8>()), 1..4),
        is_in_metadata: bool,
        version in 0..3usize,
    ) {
        let mut folder = Folder::ticks(&[]).with("chan_0", sound());
        if let Some(&format) = FORMATS.get(version) {
            folder = folder.converted(format);
        }
        let name = if is_in_metadata { "metadata" } else { "chan_0" };
        let mut bytes = std::fs::read(folder.join(name)).unwrap();
        for (at, byte) in changes {
            // A digit changes what metadata means, where anything else mostly ends its parsing.
            let places: Vec<_> = (0..bytes.len()).filter(|&at| !is_in_metadata || byte > 200 || bytes[at].is_ascii_digit()).collect();
            bytes[*at.get(&places)] = if is_in_metadata && byte <= 200 { b'0' + byte % 10 } else { byte };
        }
        let folder = folder.with(name, bytes);
        if let Ok(mut trace) = folder.try_open() {
            let copy = Folder::empty();
            let written = Conversion::default().write(&mut trace, copy.path()).unwrap();
            let (is_whole, mut trace) = (trace.is_complete(), copy.open());
            let events = crate::support::collect(&mut trace, |item| matches!(item, tracemill::Item::Event(_)).then_some(()));
            prop_assert!(events.len() as u64 == written.events);
            let damage = &trace.infos()[0].damage;
            prop_assert!(damage.iter().all(|it| it.problem.contains("converted from a damaged")));
            prop_assert_eq!(damage.is_empty(), is_whole);
        }
    }
}
