//! Versions, layouts, chunks, losses and damage.

use std::io::Read;

use proptest::prelude::*;
use tracemill::convert::Conversion;
use tracemill::sched::{Top, TopOptions};
use tracemill::{Input, Item, OpenOptions, Summary, Trace};
use tracemill_testkit::rtems::{Board, Header, IDLE, Stream, Switch, TASK, dump};

use super::{S, US, assert_says, items, items_of, lost, marks};
use crate::support::{collect, losses, open, open_all, seeded, text};

fn switches(trace: &mut Trace) -> Vec<Switch> {
    collect(trace, |item| {
        let Item::Event(event) = item else { return None };
        let next = event.get("next_tid")?.as_u64()? as u32;
        Some(Switch { time_ns: event.time_ns()?, cpu: event.cpu()?, next })
    })
}

fn board(version: usize, layout: u8) -> Board {
    let (is_big_endian, is_wide) = (layout & 1 == 1, layout & 2 == 2);
    Board {
        header: Header { version, is_big_endian, is_wide, ..Board::default().header },
        ..Board::default()
    }
}

#[test]
fn every_version_and_layout_gives_the_true_switches() {
    for (version, layout) in
        (1..=10).flat_map(|version| (0..4).map(move |layout| (version, layout)))
    {
        let (bytes, truth) = board(version, layout).record();
        let mut trace = open(&bytes);
        assert_eq!(switches(&mut trace), truth, "version {version}, layout {layout}");
        assert!(
            trace.is_complete()
                && lost(&mut trace).is_empty()
                && trace.infos()[0].warnings.is_empty()
        );
        assert_eq!(text(&mut trace).contains("next_comm=worker-11"), version >= 5);
    }
}

#[test]
fn there_may_be_more_than_32_cpus_and_rings_larger_than_memory() {
    // Each of 300 CPUs may keep only 512 records in memory.
    let header = Header { cpus: 300, ring: 1 << 13, ..Board::default().header };
    let (bytes, truth) =
        Board { header, rounds: 1, longest_pause: 4_000, ..Board::default() }.record();
    assert!(switches(&mut open(&bytes)) == truth);
}

/// A chunk of CPU 0 whose items are the marks numbered up to `head`, a microsecond apart.
fn marked(stream: &mut Stream, tail: u32, head: u32) {
    stream.chunk(0, tail, head);
    for number in tail.max(head.saturating_sub(7))..head {
        stream.item("USER_0", number.into(), number.into());
    }
}

fn ring_of_8(chunks: &[(u32, u32)]) -> (Vec<u64>, Trace) {
    let mut stream = Header { version: 9, ring: 8, ..Header::default() }.start();
    chunks.iter().for_each(|&(tail, head)| marked(&mut stream, tail, head));
    let mut trace = open(&stream.bytes);
    (marks(&mut trace).into_iter().map(|(_, number)| number).collect(), trace)
}

#[test]
fn suspects_after_an_overflow_are_dropped_and_counted() {
    let (numbers, mut trace) = ring_of_8(&[(0, 20), (20, 22)]);
    assert_eq!((numbers, lost(&mut trace)), ((15..22).collect(), vec![Some(13 + 2)]));
    // All of a chunk is suspect if the next overflows too.
    let (numbers, mut trace) = ring_of_8(&[(0, 20), (20, 40)]);
    assert_eq!((numbers, lost(&mut trace)), ((33..40).collect(), vec![Some(33)]));
}

#[test]
fn suspects_that_were_passed_on_are_only_counted() {
    let (numbers, mut trace) = ring_of_8(&[(0, 5), (5, 9)]);
    assert_eq!((numbers, lost(&mut trace)), ((0..9).collect(), vec![Some(2)]));
    assert_says(&trace, "2 items may have been overwritten");
}

#[test]
fn a_chunk_that_never_came_is_a_loss() {
    assert_eq!(lost(&mut ring_of_8(&[(0, 2), (5, 7)]).1), [Some(3)]);
}

#[test]
fn a_loss_lies_between_its_neighbours_and_splits_a_switch() {
    let mut s = Header { cpus: 2, ..Header::default() }.start();
    s.cpu(0).anchor(0, S).item("THREAD_SWITCH_OUT", 10, TASK.into());
    s.cpu(0).item("PER_CPU_OVERFLOW", 0, 40).item("THREAD_SWITCH_IN", 10, IDLE.into());
    s.anchor(20, S + 20 * US + 4_194_304_000);
    s.cpu(1).item("PER_CPU_OVERFLOW", 0, 7).anchor(500, S + 500 * US);
    let mut trace = open(&s.bytes);
    let found: Vec<_> = losses(&mut trace)
        .iter()
        .map(|loss| (loss.cpu, loss.from_ns, loss.to_ns, loss.count))
        .collect();
    let later = S + 10 * US + 4_194_304_000;
    assert_eq!(
        found,
        [(Some(1), S, S + 500 * US, Some(7)), (Some(0), S + 10 * US, later, Some(40))]
    );
    let names: Vec<_> = Summary::of(&mut trace).unwrap().counts.into_keys().collect();
    assert_eq!(names, ["THREAD_SWITCH_IN", "THREAD_SWITCH_OUT"]);
}

#[test]
fn a_bad_header_is_refused_with_its_cause() {
    let with = |at: usize, data: u32| {
        let mut bytes = Header::default().start().bytes;
        bytes[12 + 8 * at..][..4].copy_from_slice(&data.to_le_bytes());
        bytes
    };
    let cases = [
        (with(0, 11), "version 11"),
        (with(1, u32::MAX), "number of CPUs is 4294967296"),
        (with(2, 0), "ring size is 0"),
        (with(3, 0), "frequency is 0"),
        (with(3, 1)[..30].into(), "ends without the ring size"),
    ];
    for (bytes, cause) in cases {
        let error = open_all(OpenOptions::default(), &[&bytes]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn chunks_after_a_damaged_one_are_read() {
    let mut s = Header::default().start();
    s.cpu(0)
        .anchor(0, S)
        .item("USER_0", 1, 1)
        .cpu(9)
        .item("USER_0", 2, 2)
        .cpu(0)
        .item("USER_0", 3, 3);
    s.bytes.extend([0; 5]);
    let mut trace = open(&s.bytes);
    assert_eq!(
        (marks(&mut trace), lost(&mut trace)),
        (vec![(S + US, 1), (S + 3 * US, 3)], vec![None, None])
    );
    assert_says(&trace, "a chunk is of CPU 9");
    assert_says(&trace, "5 bytes into an item");

    let mut s = Header { version: 9, ..Header::default() }.start();
    s.chunk(0, 0, 3).item("USER_0", 1, 1).chunk(0, 3, 4).item("USER_0", 2, 2);
    let mut trace = open(&s.bytes);
    assert_eq!(marks(&mut trace).len(), 2);
    assert_says(&trace, "2 items too few");
}

#[test]
fn a_stream_that_is_cut_inside_a_chunk_is_damaged() {
    let mut s = Header { version: 9, ..Header::default() }.start();
    s.chunk(0, 0, 3).item("USER_0", 1, 1);
    let mut trace = open(&s.bytes);
    assert_eq!(lost(&mut trace), [None]);
    assert_says(&trace, "2 items too few");
}

#[test]
fn a_cpu_whose_items_end_early_has_lost_the_rest() {
    for (seconds, is_cut, wanted) in [(2, false, false), (2, true, true), (30, false, true)] {
        let mut s = Header { cpus: 2, ..Header::default() }.start();
        s.cpu(1).anchor(0, S).switch(5, IDLE + 1, TASK).cpu(0);
        (0..seconds).for_each(|second| _ = s.anchor(second * 1_000_000, (1 + second) * S));
        s.bytes.extend(is_cut.then_some(0));
        let all = losses(&mut open(&s.bytes));
        let loss = all.iter().find(|loss| loss.cpu == Some(1));
        assert_eq!(
            loss.map(|loss| (loss.from_ns, loss.to_ns, loss.count)),
            wanted.then_some((S + 5 * US, seconds * S, None))
        );
    }
}

#[test]
fn a_capture_may_be_appended_to_another() {
    let [(first, one), (second, other)] = [board(9, 3).record(), board(10, 0).record()];
    assert_eq!(switches(&mut open(&[first, second].concat())), [one, other].concat());
}

/// Gives its bytes in reads of the lengths that it is told.
struct Pieces(std::io::Cursor<Vec<u8>>, std::iter::Cycle<std::vec::IntoIter<usize>>);

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = self.1.next().unwrap().min(buffer.len());
        self.0.read(&mut buffer[..length])
    }
}

/// A stream with a loss, raw or in a log.
fn sample(version: usize, layout: u8, form: u8) -> Vec<u8> {
    let board = board(version, layout);
    let mut s = board.header.start();
    s.bytes = board.record().0;
    s.cpu(1)
        .item("PER_CPU_OVERFLOW", 0, 5)
        .create(9, TASK, "a-long-name")
        .switch(9, IDLE, TASK)
        .anchor(99, 9 * S);
    if version < 10 {
        s.bytes.truncate(s.bytes.len() - board.header.item_size());
    }
    if form == 0 { s.bytes } else { dump(&s.bytes, form == 2).replace('\n', "\r\n").into() }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn it_does_not_matter_where_reads_end(
        (version, layout, form) in (9..=10usize, 0..4u8, 0..3u8),
        lengths in prop::collection::vec(1..40usize, 1..5),
    ) {
        let bytes = sample(version, layout, form);
        let pieces = Pieces(std::io::Cursor::new(bytes.clone()), lengths.into_iter().cycle());
        let mut trace = OpenOptions::default().open_inputs([Input::from_reader("test", pieces).unwrap()]).unwrap();
        prop_assert_eq!(items(&mut trace), items_of(bytes));
    }

    #[test]
    fn damage_causes_no_panic(
        (version, layout, form) in (9..=10usize, 0..4u8, 0..3u8),
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>(), 0..8u8), 1..12),
    ) {
        let mut bytes = sample(version, layout, form);
        for (place, byte, kind) in changes {
            let at = place.index(bytes.len());
            match kind {
                0 => drop(bytes.remove(at)),
                1 => bytes[at % 64] = byte,
                _ => bytes[at] = byte,
            }
        }
        if let Ok(mut trace) = open_all(OpenOptions::default(), &[&bytes]) {
            let events = Summary::of(&mut trace).unwrap().events;
            let _ = Top::of(&mut trace, &TopOptions::default());
            trace.rewind().unwrap();
            let folder = tempfile::tempdir().unwrap();
            let converted = Conversion::default().write(&mut trace, folder.path().join("ctf"));
            prop_assert_eq!(converted.unwrap().events, events);
        }
    }
}
