//! Time, order, losses and seeking.

use proptest::prelude::*;
use tracemill::filter::{Selection, Time};
use tracemill::listing::Listing;
use tracemill::{Loss, LossUnit, OpenOptions};

use super::support::{Folder, LTTNG, Packet, TICK, file};
use crate::support::{collect, json_lines, listing_meeting, listing_of, losses, seeded, times};

pub fn loss(from_ns: u64, to_ns: u64, unit: LossUnit, count: Option<u64>) -> Loss {
    Loss { from_ns, to_ns, cpu: Some(0), unit, count, spares_switches: false }
}

#[test]
fn short_timestamps_wrap_and_long_ones_replace_them() {
    let wanted = [(1 << 27) - 2, (1 << 27) + 3, (1 << 28) + 2, 1 << 40, (1 << 40) + 1];
    let folder = Folder::ticks(&[&[Packet::ticks(0, 0, &wanted)]]);
    let mut trace = folder.open();
    assert_eq!(times(&mut trace), wanted);
    assert_eq!(trace.infos()[0].clock.origin_ns, Some(1_700_000_000_000_000_000));
}

#[test]
fn ticks_become_nanoseconds_exactly_unless_babeltrace_is_to_be_matched() {
    let (ticks, metadata) =
        (4_536_688_456_365_975, LTTNG.replace("offset = 1700000000000000000", "freq = 2800130166"));
    let folder = Folder::new(metadata + TICK).with("chan", file(&[Packet::ticks(0, 0, &[ticks])]));
    let exact = (u128::from(ticks) * 1_000_000_000 / 2_800_130_166) as u64;
    for folder in [&folder.converted(Default::default()), &folder] {
        let read = |item: tracemill::Item<'_>| {
            if let tracemill::Item::Event(event) = item {
                event.time_ns().zip(event.ticks())
            } else {
                None
            }
        };
        assert_eq!(collect(&mut folder.open(), read), [(exact, ticks)]);
    }
    let options = OpenOptions { rounds_as_babeltrace: true, ..OpenOptions::default() };
    assert_eq!(times(&mut options.open([folder.path()]).unwrap()), [exact + 1]);
}

#[test]
fn traces_in_one_folder_merge_by_their_clocks() {
    let later = LTTNG.replace("00000000000;", "00000000010;").replace("0001\"", "0002\"") + TICK;
    let folder = Folder::empty()
        .with("kernel/metadata", [LTTNG, TICK].concat())
        .with("kernel/chan", file(&[Packet::ticks(0, 0, &[5, 15, 25])]))
        .with("ust/uid/0/metadata", later)
        .with("ust/uid/0/chan", file(&[Packet::ticks(1, 0, &[5, 10])]));
    let order = |folder: &Folder| {
        folder
            .json()
            .iter()
            .map(|line| format!("{}@{}", line["cpu"], line["time_ns"]))
            .collect::<Vec<_>>()
    };
    assert_eq!(order(&folder), ["0@5", "0@15", "1@15", "1@20", "0@25"]);
    let copy = folder.converted(Default::default());
    assert!(copy.join("ust/uid/0/metadata").exists());
    assert_eq!(times(&mut copy.open()), [5, 15, 15, 20, 25]);
}

#[test]
fn rotated_files_and_chunks_are_one_stream_and_overlap_is_read_once() {
    let packets: Vec<_> = (0..5).map(|n| Packet::ticks(0, n, &[10 * n, 10 * n + 1])).collect();
    let folder = Folder::empty()
        .with("a/metadata", LTTNG)
        .with("a/chan_1", file(&packets[..1]))
        .with("a/chan_0", file(&packets[1..4]))
        .with("b/metadata", [LTTNG, TICK].concat())
        .with("b/chan_0", file(&packets[2..]));
    let mut trace = folder.open();
    assert_eq!(times(&mut trace), [0, 1, 10, 11, 20, 21, 30, 31, 40, 41]);
    assert!(
        losses(&mut trace).is_empty() && trace.infos()[0].variant.contains("1 stream in 1 trace")
    );
}

pub fn lossy() -> Folder {
    Folder::ticks(&[&[
        Packet::ticks(0, 7, &[10, 20]).with(|packet| packet.discarded = 250),
        Packet::ticks(0, 8, &[30, 40]).with(|packet| packet.discarded = 4),
        Packet::ticks(0, 11, &[70, 80]).with(|packet| packet.discarded = 5),
        Packet::new(0, 12, 90).with(|packet| (packet.end, packet.discarded) = (95, 7)),
    ]])
}

#[test]
fn counters_become_losses_even_when_they_wrap() {
    let wanted = [
        loss(10, 20, LossUnit::Events, None),
        loss(20, 40, LossUnit::Events, Some(10)),
        loss(40, 70, LossUnit::Packets, Some(2)),
        loss(40, 80, LossUnit::Events, Some(1)),
        loss(80, 95, LossUnit::Events, Some(2)),
    ];
    let folder = lossy();
    for folder in
        super::support::FORMATS.map(|format| folder.converted(format)).iter().chain([&folder])
    {
        assert_eq!(losses(&mut folder.open()), wanted);
        assert_eq!(times(&mut folder.open()), [10, 20, 30, 40, 70, 80]);
    }
}

#[test]
fn a_hole_after_a_full_packet_is_a_loss_where_lttng_numbers_no_packets() {
    // 121 ticks leave 3 of 1,024 bytes.
    let packet = |begin: u64, ticks: u64| {
        let times: Vec<_> = (begin..begin + ticks).collect();
        Packet::ticks(0, 0, &times).with(|packet| packet.end = begin + 1000)
    };
    let lost = |tracer: &str, packets: &[Packet]| {
        let metadata = LTTNG.replace("packet_seq_num", "unused") + TICK;
        let folder = Folder::new(format!("{metadata}env {{ tracer_name = \"{tracer}\"; }};"))
            .with("chan_0", file(packets));
        let found = losses(&mut folder.open());
        // A copy has a loss of unknown size as one skipped packet.
        let as_packet = |lost: &Loss| loss(lost.from_ns, lost.to_ns, LossUnit::Packets, Some(1));
        let copied = losses(&mut folder.converted(Default::default()).open());
        assert_eq!(copied, found.iter().map(as_packet).collect::<Vec<_>>());
        found
    };
    let holed = [packet(0, 121), packet(1000, 121), packet(3000, 5)];
    assert_eq!(lost("lttng-modules", &holed), [loss(2000, 3000, LossUnit::Events, None)]);
    assert_eq!(lost("barectf", &holed), []);
    let closed_late = [packet(0, 121), Packet::new(0, 0, 9000)];
    let flushed = [packet(0, 50), packet(2000, 121), packet(4000, 121)];
    for whole in [&holed[..2], &closed_late, &flushed] {
        assert_eq!(lost("lttng-modules", whole), []);
    }
}

#[test]
fn wrong_packet_times_cost_nothing() {
    let folder = Folder::ticks(&[&[
        Packet::ticks(0, 0, &[10, 20]).with(|packet| packet.end = 15),
        Packet::new(0, 1, 35).event(0, 30, &[0; 4]),
        Packet::ticks(0, 2, &[50, 60]).with(|packet| packet.end = 0),
    ]]);
    let mut trace = folder.open();
    assert_eq!(times(&mut trace), [10, 20, 30, 50, 60]);
    assert!(trace.is_complete());
}

#[test]
fn an_event_may_be_larger_than_what_is_read_at_a_time() {
    let text = "x".repeat(1 << 20);
    let packet =
        Packet::ticks(0, 0, &[1]).event(1, 2, format!("{text}\0").as_bytes()).event(0, 3, &[0; 4]);
    let metadata =
        [LTTNG, TICK, "event { name = long; id = 1; fields := struct { string s; }; };"].concat();
    let fields =
        Folder::new(metadata).with("chan", packet.bytes()).converted(Default::default()).fields();
    assert!(fields.len() == 3 && fields[1]["s"] == text);
}

#[test]
fn a_delta_is_right_across_batches_and_filters() {
    let all: Vec<_> = (1..40_000).map(|n| 7 * n).collect();
    let folder = Folder::ticks(&[&[Packet::ticks(0, 0, &all)]]);
    let listing =
        Listing { format: tracemill::listing::Format::Babeltrace, ..listing_meeting("n & 1") };
    let text = crate::support::listed(&mut folder.open(), &listing).unwrap();
    assert!(
        text.lines()
            .next()
            .unwrap()
            .ends_with(":20.000000007] (+?.?????????) tick: { cpu_id = 0 }, { n = 7 }")
    );
    assert_eq!(text.matches("] (+0.000000014) tick").count(), 19_999);
}

/// LTTng's index of `packets`, with `error` added to each offset.
pub fn index(packets: &[Packet], error: u64) -> Vec<u8> {
    let (mut bytes, mut offset) =
        ([0xc1f1_dcc1_u32, 1, 1, 72].map(u32::to_be_bytes).concat(), error);
    for packet in packets {
        let bits = 8 * packet.bytes().len() as u64;
        bytes.extend(
            [offset, bits, bits, packet.begin, packet.end, 0, 0].map(u64::to_be_bytes).concat(),
        );
        bytes.extend([packet.cpu.into(), packet.sequence].map(u64::to_be_bytes).concat());
        offset += bits / 8;
    }
    bytes
}

#[test]
fn seeking_does_not_read_what_it_passes_over() {
    let mut packets: Vec<_> = (0..20_000).map(|n| Packet::ticks(0, n, &[10 * n + 1])).collect();
    packets[19_000] = Packet::new(0, 19_000, 190_001).event(9, 190_001, &[]);
    let selection = Selection { from: Some(Time::Clock(199_990)), ..Selection::default() };
    let mut folder = Folder::ticks(&[&packets]);
    for _ in 0..2 {
        let mut opened = folder.open();
        assert_eq!(json_lines(&mut opened, listing_of(selection.clone())).unwrap().len(), 1);
        assert!(opened.is_complete());
        assert!(times(&mut opened).len() == 19_999 && !opened.is_complete());
        folder = folder.with("index/chan_0.idx", index(&packets, 0));
    }
}

fn between(trace: &mut tracemill::Trace, from_ns: u64, to_ns: u64) -> Vec<u64> {
    let (from, to) = (Some(Time::Clock(from_ns)), Some(Time::Clock(to_ns)));
    let selection = Selection { from, to, ..Selection::default() };
    let lines = json_lines(trace, listing_of(selection)).unwrap();
    lines.iter().filter_map(|line| line["time_ns"].as_u64()).collect()
}

#[test]
fn a_bad_index_is_warned_of() {
    let packets: Vec<_> = (0..50).map(|n| Packet::ticks(0, n, &[10 * n])).collect();
    for (bytes, warning) in [
        (index(&packets, 0), None),
        (index(&packets, 64), Some("chan_0.idx is not used: it does not agree")),
        (b"noise".into(), Some("chan_0.idx is not used: its header")),
    ] {
        let folder = Folder::ticks(&[&packets]).with("index/chan_0.idx", bytes);
        let mut trace = folder.open();
        assert_eq!(between(&mut trace, 300, 310), [300, 310]);
        match (&trace.infos()[0].warnings[..], warning) {
            ([found], Some(warning)) => assert!(found.contains(warning), "{found}"),
            (found, _) => assert!(found.is_empty() && warning.is_none(), "{found:?}"),
        }
    }
}

#[test]
fn a_window_has_the_events_on_both_sides_of_a_step_back() {
    let all: Vec<_> = (100..30_000).chain(0..20_000).collect();
    for length in [100, 7_000, all.len()] {
        let packet = |(times, n): (&[u64], _)| {
            Packet::ticks(0, n, times).with(|packet| packet.end = times[times.len() - 1])
        };
        let packets: Vec<_> = all.chunks(length).zip(0..).map(packet).collect();
        let folder = Folder::ticks(&[&packets]).with("index/chan_0.idx", index(&packets, 0));
        assert_eq!(between(&mut folder.open(), 5_000, 5_001), [5_000, 5_001, 5_000, 5_001]);
        assert_eq!(between(&mut folder.open(), 7, 8), [7, 8]);
    }
}

#[test]
fn packets_after_a_window_are_not_decoded() {
    let mut packets: Vec<_> = (0..9).map(|n| Packet::ticks(0, n, &[10 * n])).collect();
    packets[5] = Packet::new(0, 5, 50).event(9, 50, &[]);
    let folder = Folder::ticks(&[&packets]);
    let mut trace = folder.open();
    assert!(between(&mut trace, 0, 25) == [0, 10, 20] && trace.is_complete());
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn seeking_gives_what_filtering_does(
        sizes in prop::collection::vec((0..4u64, 0..2u8), 1..60),
        (from_ns, length) in (0..600u64, 0..100u64),
        index_error in prop::option::of(prop::sample::select(vec![0, 0, 3, 64])),
    ) {
        let packet = |(&(events, discarded), n): (&(u64, u8), u64)| {
            let packet = (0..events).fold(Packet::new(0, n, 10 * n), |packet, at| packet.event(0, 10 * n + 5 * at.min(2), &[0; 4]));
            packet.with(|packet| packet.discarded = discarded + n as u8)
        };
        let packets: Vec<_> = sizes.iter().zip(0..).map(packet).collect();
        let mut folder = Folder::ticks(&[&packets, &[Packet::ticks(1, 0, &[0, 1000])]]);
        if let Some(error) = index_error {
            folder = folder.with("index/chan_0.idx", index(&packets, error));
        }
        let to_ns = from_ns + length;
        let is_inside = |line: &serde_json::Value| {
            let time = |key| line["time_ns"].as_u64().or(line[key].as_u64()).unwrap();
            time("from_ns") <= to_ns && from_ns <= time("to_ns")
        };
        let selection = Selection { from: Some(Time::Clock(from_ns)), to: Some(Time::Clock(to_ns)), ..Selection::default() };
        let sought = json_lines(&mut folder.open(), listing_of(selection)).unwrap();
        prop_assert_eq!(sought, folder.json().into_iter().filter(is_inside).collect::<Vec<_>>());
    }
}
