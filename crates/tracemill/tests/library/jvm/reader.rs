//! Values, order and damage.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};
use tracemill::listing::Listing;
use tracemill::pauses::Pauses;
use tracemill::{Item, LossUnit, OpenOptions, Summary, Trace};
use tracemill_testkit::jfr::{Chunk, Wire};

use super::{SECOND, START};
use crate::support::{
    MS, collect, json_lines, listing_named, losses, open, open_all, seeded, text,
};

fn lines(bytes: &[u8]) -> Vec<Value> {
    json_lines(&mut open(bytes), Listing::default()).unwrap()
}

fn ids(trace: &mut Trace) -> Vec<u64> {
    collect(
        trace,
        |item| if let Item::Event(event) = item { event.get("id")?.as_u64() } else { None },
    )
}

/// The chunk of the second `index`, with one mark whose id is that.
fn marked(index: u64) -> Chunk {
    let mut chunk = Chunk::new(START + index * SECOND);
    chunk.thread(7, "main").mark(chunk_middle(index), 7, index);
    chunk
}

fn chunk_middle(index: u64) -> u64 {
    START + index * SECOND + 500 * MS
}

fn values(chunk: &mut Chunk, wait: i64, text: impl FnOnce(Wire) -> Wire) {
    chunk.event("test.Values", chunk.start_ns, |fields| {
        text(fields.int(1).int(u32::MAX.into()).raw(&1.5f64.to_be_bytes())).int(wait as u64)
    });
}

fn with_stack(mut chunk: Chunk) -> Chunk {
    chunk.entry("jdk.types.Symbol", 1, |value| value.text("run"));
    chunk.entry("jdk.types.Symbol", 2, |value| value.text("()V"));
    chunk.entry("jdk.types.Method", 1, |value| value.int(1).int(2));
    chunk.entry("jdk.types.StackTrace", 1, |value| value.int(1).int(1).int(42));
    chunk
}

#[test]
fn fields_have_their_signs_units_and_pool_entries() {
    let mut chunk = with_stack(Chunk::new(START));
    values(&mut chunk, -2, |text| text.text("a\x1b"));
    let frame = json!({"method": {"name": "run", "descriptor": "()V"}, "lineNumber": 42});
    assert_eq!(
        lines(&chunk.bytes())[0]["fields"],
        json!({"stackTrace": {"frames": [frame]}, "small": -1, "real": 1.5, "text": "a\x1b", "wait": -2_000_000_000})
    );
    assert_eq!(
        text(&mut open(&chunk.bytes())),
        "1700000000.000000000 test.Values: small=-1 real=1.5 text=a\\x1b wait=-2000000000ns\n\trun()V line 42\n"
    );
}

#[test]
fn strings_come_in_six_forms() {
    let cases: [(&[u8], Value); 8] = [
        (&[0], Value::Null),
        (&[1], "".into()),
        (&[2, 9], "pooled".into()),
        (&[2, 10], Value::Null),
        (&[3, 3, b'a', 0, b'b'], "a\0b".into()),
        (&[3, 8, 0xc0, 0x80, 0xed, 0xa0, 0xb4, 0xed, 0xb4, 0x9e], "\0𝄞".into()),
        (&[4, 3, 0xb4, 0xb0, 3, 0x9e, 0xba, 3, 0x80, 0xb0, 3], "𝄞\u{fffd}".into()),
        (&[5, 1, 0xfc], "ü".into()),
    ];
    let mut chunk = Chunk::new(START);
    chunk.entry("java.lang.String", 9, |value| value.text("pooled"));
    chunk.entry("java.lang.String", 10, |itself| itself.raw(&[2, 10]));
    cases.iter().for_each(|(bytes, _)| values(&mut chunk, i64::MIN, |text| text.raw(bytes)));
    let lines = lines(&chunk.bytes());
    assert!(lines.iter().all(|line| line["fields"]["wait"].is_null()));
    assert_eq!(
        lines.iter().map(|line| line["fields"]["text"].clone()).collect::<Vec<_>>(),
        cases.map(|case| case.1)
    );
}

#[test]
fn ids_rates_and_keys_belong_to_a_chunk() {
    let mut second = Chunk::new(START + SECOND);
    (second.first_id, second.tick_ns) = (5000, 10);
    second.entry("java.lang.Thread", 7, |value| value.raw(&[0]).int(8).text("other")).mark(
        chunk_middle(1),
        7,
        1,
    );
    let bytes = [marked(0).bytes(), second.bytes()].concat();
    let seen: Vec<_> = lines(&bytes)
        .iter()
        .map(|line| json!([line["time_ns"], line["tid"], line["comm"]]))
        .collect();
    assert_eq!(seen, [json!([chunk_middle(0), 7, "main"]), json!([chunk_middle(1), 8, "other"])]);

    let types = |bytes: &[u8]| open(bytes).last().unwrap().unwrap().types().len();
    assert_eq!(types(&bytes), types(&marked(0).bytes()));
}

#[test]
fn an_entry_may_be_only_in_the_chunk_before_and_keeps_its_meaning() {
    let mut second = Chunk::new(START + SECOND);
    second.entry("jdk.types.Symbol", 1, |value| value.text("another"));
    values(&mut second, 0, |text| text.text(""));
    let lines = lines(&[with_stack(Chunk::new(START)).bytes(), second.bytes()].concat());
    assert_eq!(lines[0]["fields"]["stackTrace"]["frames"][0]["method"]["name"], "run");
}

#[test]
fn entries_that_refer_to_each_other_come_to_an_end() {
    let mut chunk = Chunk::new(START);
    chunk.entry("test.Node", 1, |next| next.int(2)).entry("test.Node", 2, |next| next.int(1));
    let bytes = chunk.event("test.Linked", START, |node| node.int(1)).bytes();
    assert_eq!(lines(&bytes)[0]["fields"]["node"], json!({"next": {"next": {"$key": 1}}}));
    assert!(text(&mut open(&bytes)).contains("{next=...}"));
}

#[test]
fn a_data_loss_covers_its_chunk_so_far_and_shows_in_every_result() {
    let mut chunk = marked(0);
    chunk.pause(7, 1, "G1New", START + MS, MS);
    let mut trace =
        open(&chunk.event("jdk.DataLoss", START + 600 * MS, |amount| amount.int(4096)).bytes());
    let [loss] = losses(&mut trace)[..] else { panic!() };
    assert_eq!(
        (loss.from_ns, loss.to_ns, loss.unit, loss.count),
        (START, START + 600 * MS, LossUnit::Bytes, Some(4096))
    );
    let summary = Summary::of(&mut trace).unwrap();
    assert_eq!(
        (summary.losses.lost_bytes, summary.counts["jdk.DataLoss"], summary.complete),
        (4096, 1, true)
    );
    assert_eq!(Pauses::of(&mut trace, &Default::default()).unwrap().losses.lost_bytes, 4096);
    assert!(text(&mut trace).contains("LOST 4096 bytes"));
}

#[test]
fn damage_costs_only_its_own_part() {
    let [first, second, third] = [0, 1, 2].map(|index| marked(index).bytes());
    let mut unfinished = marked(1);
    unfinished.is_finished = false;
    let mut bad_size = marked(1).mark(chunk_middle(1) + 1, 7, 9).bytes();
    let next = 68 + usize::from(bad_size[68] & 0x7f);
    bad_size[next..next + 4].fill(0);
    // As a JVM does at each flush.
    let copy = [&[1, 1, 68], &second[..68]].concat();
    let flushed = marked(1)
        .event("test.Mark", chunk_middle(1), |fields| fields.int(7).int(9).raw(&copy))
        .bytes();
    let cases = [
        (unfinished.bytes(), &[0, 1, 2][..], "unfinished"),
        (second[..second.len() - 3].to_vec(), &[0, 1, 2], "cut short"),
        (second[..200].to_vec(), &[0, 2], "cut short"),
        (flushed[..flushed.len() - 3].to_vec(), &[0, 1, 9, 2], "cut short: 3 of"),
        (second[1..].to_vec(), &[0, 2], "not a chunk"),
        (bad_size, &[0, 1, 2], "size is impossible"),
        (
            marked(1).event("test.Mark", chunk_middle(1), |short| short).bytes(),
            &[0, 1, 2],
            "left out 1 event",
        ),
    ];
    for (middle, expected, problem) in cases {
        let mut trace = open(&[&first[..], &middle, &third].concat());
        assert_eq!(ids(&mut trace), expected, "{problem}");
        assert!(
            trace.infos()[0].damage[0].problem.contains(problem),
            "{:?}",
            trace.infos()[0].damage
        );
    }
}

#[test]
fn version_0_9_is_refused_with_the_reason() {
    let bytes = [&b"FLR\0\0\0\0\x09"[..], &[0; 100]].concat();
    let error = open_all(OpenOptions::default(), &[&bytes]).unwrap_err();
    assert!(error.to_string().contains("JFR 0.9, from Oracle's JDK"), "{error}");
}

#[test]
fn a_repository_is_one_recording() {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in
        [("b.jfr", marked(0).bytes()), ("a.jfr", marked(1).bytes()), ("c.part", Vec::new())]
    {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    let mut trace = tracemill::open(&folder).unwrap();
    assert_eq!(ids(&mut trace), [0, 1]);
    assert!(trace.infos()[0].damage[0].path.ends_with("c.part"));
}

#[test]
fn a_wrong_tick_rate_gets_a_warning() {
    let warnings = |last_ns| {
        Summary::of(&mut open(&marked(0).mark(last_ns, 7, 1).bytes())).unwrap().traces[0]
            .warnings
            .len()
    };
    assert_eq!([START + SECOND, START + 3 * SECOND].map(warnings), [0, 1]);
}

proptest! {
    #![proptest_config(seeded(16))]

    /// Some chunks have a few events from before their start, and some too many to list.
    #[test]
    fn events_come_in_the_order_of_their_starts(chunks in vec((0..3000u64, 0..3u64, any::<u64>()), 1..7)) {
        let (mut bytes, mut marks) = (Vec::new(), Vec::new());
        for (index, (count, kind, seed)) in (10..).zip(chunks) {
            let mut chunk = Chunk::new(START + index * SECOND);
            for number in 1..=count {
                let random = (seed ^ number).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 8;
                let back = if number % [10_000, 100, 2][kind as usize] == 0 { random % 8 } else { 0 };
                let mark = (chunk.start_ns - back * SECOND + random % (1100 * MS), marks.len() as u64);
                chunk.mark(mark.0, 0, mark.1);
                marks.push(mark);
            }
            bytes.extend(chunk.bytes());
        }
        let mut trace = open(&bytes);
        let mut read = collect(&mut trace, |item| if let Item::Event(event) = item { event.time_ns().zip(event.get("id")?.as_u64()) } else { None });
        prop_assert!(read.is_sorted_by_key(|mark| mark.0));
        read.sort_unstable();
        marks.sort_unstable();
        prop_assert_eq!(&read, &marks);
        let summary = Summary::of(&mut trace).unwrap();
        prop_assert_eq!((summary.events, summary.first_ns), (marks.len() as u64, marks.first().map(|mark| mark.0)));
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_damage_causes_a_panic(changes in vec((any::<Index>(), any::<u8>(), 1..10usize), 1..4), is_near_start: bool) {
        let mut chunk = with_stack(marked(0));
        values(&mut chunk, 1, |text| text.text("ü"));
        chunk.pause(7, 1, "G1New", START, 5 * MS).event("jdk.G1MMU", START + MS, |fields| fields.int(100).int(5).int(10));
        let mut bytes = [chunk.event("jdk.DataLoss", START, |amount| amount.int(1)).bytes(), marked(1).bytes()].concat();
        for (at, byte, length) in changes {
            let at = at.index(if is_near_start { 260 } else { bytes.len() });
            bytes[at..].iter_mut().take(length).for_each(|old| *old = byte);
        }
        if let Ok(mut trace) = open_all(OpenOptions::default(), &[&bytes]) {
            let listed = json_lines(&mut trace, Listing::default()).unwrap().into_iter().filter(|line| line.get("name").is_some()).count();
            let is_complete = trace.is_complete();
            text(&mut trace);
            let _ = Pauses::of(&mut trace, &Default::default());
            prop_assert!(!is_complete || Summary::of(&mut trace).unwrap().events == listed as u64);
        }
    }
}

#[test]
fn events_are_chosen_with_or_without_their_package() {
    let bytes = marked(0).pause(7, 1, "G1New", START, MS).bytes();
    let all = json_lines(&mut open(&bytes), Listing::default()).unwrap();
    for name in ["GCPhasePause", "jdk.GCPhasePause", "Mark"] {
        let wanted = all.iter().find(|line| line["name"].as_str().unwrap().ends_with(name));
        let chosen = json_lines(&mut open(&bytes), listing_named(name)).unwrap();
        assert_eq!(chosen, [wanted.unwrap().clone()]);
    }
}
