//! Stamps, anchors and the two clocks. The counter runs at 1 MHz.

use tracemill::convert::Conversion;
use tracemill::filter::Selection;
use tracemill::rtems::Timebase;
use tracemill::{Item, OpenOptions};
use tracemill_testkit::rtems::{Header, Stream, WRAP};

use super::{S, US, assert_says, marks};
use crate::support::{collect, listed, listing_of, open, open_all, time};

fn stream() -> Stream {
    Header::default().start()
}

fn times(stream: &Stream) -> (Vec<u64>, tracemill::Trace) {
    let mut trace = open(&stream.bytes);
    (marks(&mut trace).into_iter().map(|(time_ns, _)| time_ns).collect(), trace)
}

#[test]
fn items_wait_for_an_anchor_in_a_later_chunk_and_go_on_past_two_seconds() {
    let mut s = stream();
    s.cpu(0).item("USER_0", WRAP - 5, 0).item("UPTIME_HIGH", WRAP - 1, 77);
    s.cpu(0).anchor(WRAP + 5, 10 * S).thread(1, "untimed").item("USER_0", WRAP + 4_000_005, 0);
    let (times, trace) = times(&s);
    assert_eq!(times, [10 * S - 10 * US, 14 * S]);
    assert_eq!(
        (trace.infos()[0].clock.name.as_str(), &trace.infos()[0].warnings[..]),
        ("monotonic", &[][..])
    );
}

#[test]
fn with_no_anchor_times_are_relative() {
    let mut s = Header { cpus: 2, ..Header::default() }.start();
    s.cpu(0).item("USER_0", WRAP - 10, 0).item("USER_0", WRAP + 20, 0).cpu(1).item(
        "USER_0",
        WRAP + 5,
        0,
    );
    let (times, trace) = times(&s);
    assert_eq!([times[1] - times[0], times[2] - times[0]], [15 * US, 30 * US]);
    assert_eq!(trace.infos()[0].clock.name, "relative");
    assert_says(&trace, "times are relative");
}

#[test]
fn a_stretch_with_no_anchor_says_so() {
    let mut s = stream();
    s.cpu(0)
        .anchor(0, S)
        .item("PER_CPU_OVERFLOW", 0, 9)
        .item("USER_0", 100, 0)
        .item("USER_0", 130, 0);
    let (times, trace) = times(&s);
    assert_eq!(times[1] - times[0], 30 * US);
    assert_says(&trace, "no uptime holds 2 events");
}

#[test]
fn time_stands_still_at_an_anchor_that_is_early() {
    let mut s = stream();
    s.cpu(0)
        .anchor(0, S)
        .item("USER_0", 100, 0)
        .anchor(101, S + 95 * US)
        .item("USER_0", 102, 0)
        .item("USER_0", 111, 0);
    let (times, trace) = times(&s);
    assert_eq!(times, [100, 100, 105].map(|us| S + us * US));
    assert_says(&trace, "held still for 1 event");
}

#[test]
fn after_the_counter_steps_back_items_count_back_from_the_next_anchor() {
    let mut s = stream();
    s.cpu(0)
        .anchor(1000, S)
        .item("USER_0", 1600, 0)
        .item("USER_0", 1200, 0)
        .item("USER_0", 2200, 0);
    s.anchor(500_200, S + 500_000 * US);
    let (times, trace) = times(&s);
    assert_eq!(times, [600, 1000, 2000].map(|us| S + us * US));
    assert_says(&trace, "steps back in 1 place");
}

/// A quiet CPU whose clock ticks every 10 s.
fn missing_two_wraps() -> Stream {
    let mut s = stream();
    s.cpu(0).anchor(S / US, S).item("USER_0", S / US + 7, 0).anchor(11 * S / US, 11 * S).item(
        "USER_0",
        11 * S / US + 3,
        0,
    );
    s
}

#[test]
fn an_anchor_makes_up_for_missed_wraps() {
    let (times, trace) = times(&missing_two_wraps());
    assert_eq!(times, [S + 7 * US, 11 * S + 3 * US]);
    assert_says(&trace, "wrapped unseen in 1 place");
}

#[test]
fn cycles_are_the_counter_unwrapped_and_the_metadata_says_which_clock() {
    let mut s = missing_two_wraps();
    // The uptime drifts, and the counter takes no notice.
    s.anchor(12 * S / US, 12 * S + 50 * US).item("USER_0", 12 * S / US, 0);
    let cases = [
        (Timebase::Cycles, [1_000_007, 11_000_003, 12_000_000], ["freq = 1000000;", "raw cycles"]),
        (
            Timebase::Monotonic,
            [S + 7 * US, 11 * S + 3 * US, 12 * S + 50 * US],
            ["freq = 1000000000;", "CLOCK_MONOTONIC"],
        ),
    ];
    for (timebase, wanted, said) in cases {
        let mut trace =
            open_all(OpenOptions { timebase, ..OpenOptions::default() }, &[&s.bytes]).unwrap();
        let folder = tempfile::tempdir().unwrap();
        Conversion::default().write(&mut trace, folder.path()).unwrap();
        let stamps = collect(&mut tracemill::open(folder.path()).unwrap(), |item| match item {
            Item::Event(event) if event.name() == "USER_0" => event.ticks(),
            _ => None,
        });
        assert_eq!(stamps, wanted);
        let metadata = std::fs::read_to_string(folder.path().join("metadata")).unwrap();
        assert!(said.iter().all(|part| metadata.contains(part)), "{metadata}");
    }
}

#[test]
fn chosen_times_are_looked_for_after_time_starts_again() {
    let boot = |second| stream().cpu(0).anchor(0, second * S).item("USER_0", 1, 0).bytes.clone();
    let bytes = [5, 9, 2].map(boot).concat();
    let up_to = |second| {
        let selection = Selection { to: time(second * S), ..Selection::default() };
        let text = listed(&mut open(&bytes), &listing_of(selection));
        text.ok().map(|text| text.matches("USER_0").count())
    };
    assert_eq!([6, 3, 1].map(up_to), [Some(2), Some(1), None]);
}

#[test]
fn a_conversion_puts_a_later_boot_after_the_first() {
    let boot =
        |second, mark| stream().cpu(0).anchor(0, second * S).item("USER_0", 1, mark).bytes.clone();
    let bytes = [boot(5, 1), boot(2, 2)].concat();
    let copy = crate::ctf::support::converted(&mut open(&bytes), &Conversion::default());
    let [(first_ns, 1), (second_ns, 2)] = marks(&mut copy.open())[..] else { panic!() };
    assert!(first_ns == 5 * S + US && second_ns >= first_ns);
}
