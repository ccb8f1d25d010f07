//! Rings, snapshots and chunks, the folders that they are in, and what else is there.

use tracemill::{Loss, LossUnit, OpenOptions, Trace};

use super::damage::problems;
use super::streams::{index, loss};
use super::support::{FORMATS, Folder, LTTNG, Packet, TICK, file};
use crate::support::{losses, times};

const ENV: &str = r#"env { tracer_name = "lttng-modules"; };"#;

/// Each has one event, at ten times its number.
fn packets(cpu: u32, numbers: std::ops::Range<u64>) -> Vec<Packet> {
    numbers.map(|n| Packet::ticks(cpu, n, &[10 * n])).collect()
}

/// An LTTng trace in `place`, with or without an index for each of `files`.
fn lttng(place: &str, files: &[(&str, Vec<Packet>)], is_indexed: bool) -> Folder {
    let folder = Folder::empty().with(&format!("{place}/metadata"), [LTTNG, ENV, TICK].concat());
    files.iter().fold(folder, |folder, (name, packets)| {
        let folder = folder.with(&format!("{place}/{name}"), file(packets));
        match is_indexed {
            true => folder.with(&format!("{place}/index/{name}.idx"), index(packets, 0)),
            false => folder,
        }
    })
}

fn gaps(folder: &Folder) -> Vec<(Option<u32>, u64, u64)> {
    losses(&mut folder.open()).iter().map(|it| (it.cpu, it.from_ns, it.to_ns)).collect()
}

#[test]
fn an_index_shows_a_cut_between_two_packets() {
    let cut = file(&packets(0, 0..2));
    let lost = [loss(10, 40, LossUnit::Bytes, Some(192))];
    let whole = lttng("k", &[("chan_0", packets(0, 0..5))], true);
    assert!(problems(&whole).is_empty());
    let ring = lttng("k", &[("chan_0_0", packets(0, 0..5)), ("chan_0_1", packets(0, 5..7))], true);
    for folder in [whole.with("k/chan_0", &cut), ring.with("k/chan_0_0", &cut)] {
        assert_eq!(losses(&mut folder.open()), lost);
        let found = problems(&folder);
        assert!(found.len() == 1 && found[0].ends_with("cut short; 192 bytes lost"), "{found:?}");
    }
}

#[test]
fn an_index_shows_a_file_that_is_missing_between_two_others() {
    let files = [("c_0_0", 0..2), ("c_0_1", 2..4), ("c_0_2", 4..6)];
    let folder = lttng("k", &files.map(|(name, numbers)| (name, packets(0, numbers))), true);
    std::fs::remove_file(folder.join("k/c_0_1")).unwrap();
    assert_eq!(losses(&mut folder.open()), [loss(10, 40, LossUnit::Packets, Some(2))]);
    assert!(problems(&folder)[0].contains("c_0_1: at byte 0: the file is missing"));
}

#[test]
fn the_time_before_an_overwritten_stream_starts_is_lost() {
    let trace = |place, [one, other]: [&'static str; 2], first, is_indexed| {
        lttng(place, &[(one, packets(0, first..9)), (other, packets(1, 5..9))], is_indexed)
    };
    let (plain, ring) = (["chan_0", "chan_1"], ["chan_0_0", "chan_1_0"]);
    let both = [(Some(0), 20, 20), (Some(1), 20, 50)];
    for (folder, wanted) in [
        (trace("snapshot", plain, 2, false), &both[..]),
        (trace("ring", ring, 2, true), &both),
        (trace("overwrite", plain, 0, true), &[(Some(1), 0, 50)]),
        (trace("chunk", plain, 2, true), &[]),
        (trace("archives/chunk", ring, 2, true), &[]),
        (trace("archives/chunk", ["chan_0_0", "chan_1_3"], 2, true), &both[1..]),
    ] {
        assert_eq!(gaps(&folder), wanted);
        assert_eq!(gaps(&folder.converted(FORMATS[0])), wanted);
        assert!(problems(&folder).is_empty());
    }
}

#[test]
fn a_damaged_first_packet_is_lost_from_the_start_of_the_trace() {
    let mut bytes = file(&packets(1, 0..3));
    bytes[0] = 0;
    let folder = Folder::ticks(&[&packets(0, 0..3)]).with("chan_1", bytes);
    assert!(matches!(gaps(&folder)[..], [(_, 0, 10)]));
}

#[test]
fn only_a_channel_with_the_schedulers_events_can_lose_a_switch() {
    let switch = "event { name = sched_switch; id = 1; };";
    let lossy = [Packet::ticks(0, 0, &[1]), Packet::ticks(0, 2, &[9])];
    let program = [&LTTNG.replace("0001\"", "0002\""), ENV, TICK].concat();
    let folder = Folder::empty()
        .with("kernel/metadata", [LTTNG, ENV, TICK, switch].concat())
        .with("kernel/chan_0", file(&lossy))
        .with("ust/metadata", program)
        .with("ust/chan_0", file(&lossy));
    let spared: Vec<_> = losses(&mut folder.open()).iter().map(|it| it.spares_switches).collect();
    assert_eq!(spared, [false, true]);
}

#[test]
fn a_copy_of_a_damaged_trace_is_not_whole() {
    let folder = Folder::ticks(&[&packets(0, 0..2)]).with("chan_1", [0; 64]);
    for format in FORMATS {
        let copy = folder.converted(format);
        for found in [problems(&copy), problems(&copy.converted(format))] {
            assert!(found.len() == 1 && found[0].ends_with("the whole file is lost)"), "{found:?}");
            assert_eq!(found[0].matches("converted from a damaged trace").count(), 1);
        }
    }
}

fn open(folder: &Folder, names: &str, offsets_ns: &[i64]) -> Trace {
    let options = OpenOptions { offsets_ns: offsets_ns.into(), ..OpenOptions::default() };
    options.open(names.split(' ').map(|name| folder.join(name))).unwrap()
}

#[test]
fn snapshots_and_chunks_give_the_same_as_their_folder() {
    let mut folder = Folder::empty();
    for (name, numbers) in [("a", 0..4), ("b", 2..6), ("c", 8..10)] {
        folder = folder
            .with(&format!("{name}/kernel/metadata"), [LTTNG, ENV, TICK].concat())
            .with(&format!("{name}/kernel/chan_0"), file(&packets(0, numbers)));
    }
    let read =
        |mut trace: Trace| -> (Vec<u64>, Vec<Loss>) { (times(&mut trace), losses(&mut trace)) };
    let wanted = read(folder.open());
    assert_eq!(wanted.0, [0, 10, 20, 30, 40, 50, 80, 90]);
    assert_eq!(wanted.1, [loss(50, 80, LossUnit::Packets, Some(2))]);
    for names in ["a b c", "c a/kernel b", "a b c a b/kernel", ". a", "b .", ". a/.."] {
        assert_eq!(read(open(&folder, names, &[])), wanted, "{names}");
    }
    assert_eq!(times(&mut open(&folder, "a a a", &[0, 1])), [0, 1, 10, 11, 20, 21, 30, 31]);
}

#[test]
fn files_that_are_no_streams_are_passed_over() {
    let stream = file(&packets(0, 0..2));
    let others: [(&str, &[u8]); 8] = [
        ("README", b"Recorded on Monday.\n"),
        ("TODO", b"Look at CPU 1.\n"),
        ("notes.txt", b"\xff\xfeU\0T\0F\0"),
        ("report.html", b"<!doctype html>"),
        (".DS_Store", &[0, 0, 0, 1]),
        ("._chan_0", &[0, 5, 0x16, 7]),
        ("plot.webp", &[1, 2, 3]),
        ("backup.tar", &[&[0; 512][..], &stream].concat()),
    ];
    let trace = || Folder::ticks(&[&packets(0, 0..2)]);
    let folder = others.iter().fold(trace(), |folder, (name, bytes)| folder.with(name, bytes));
    assert_eq!((times(&mut folder.open()), problems(&folder)), (vec![0, 10], vec![]));
    for (name, bytes) in [("chan_1", &b"text\n"[..]), ("stream", &[0; 99]), ("a.txt", &stream[..9])]
    {
        assert!(problems(&trace().with(name, bytes))[0].contains(name));
    }
    // With no magic number, any bytes would pass for events.
    let bare = "trace { byte_order = le; }; event { name = e; fields := struct { integer { size = 8; } n; }; };";
    assert_eq!(Folder::new(bare).with("stream", "a").with("README.md", "text").fields().len(), 1);
}
