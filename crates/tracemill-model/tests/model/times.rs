//! Times as people type and read them.

use tracemill_model::filter::{Selection, Time, Window, parse_duration};
use tracemill_model::words::{duration, percent, seconds};
use tracemill_model::{Clock, TraceInfo};

#[test]
fn lengths_are_exact_in_any_unit() {
    for (text, ns) in [
        ("1.5", 1_500_000_000),
        ("1500 ms", 1_500_000_000),
        ("-200µs", -200_000),
        ("200μs", 200_000),
        ("50us", 50_000),
        ("-.5S", -500_000_000),
        ("2m", 120_000_000_000),
        ("9007199.254740993", 9_007_199_254_740_993),
    ] {
        assert_eq!(parse_duration(text).unwrap(), ns, "{text}");
    }
    for text in ["", "soon", "1,5s", "1:30", "1e3", "99999999999999999999"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

#[test]
fn each_kind_of_time_is_told_by_its_form() {
    let time = |text: &str| text.parse::<Time>().ok();
    assert_eq!(time("8.324511"), Some(Time::Clock(8_324_511_000)));
    assert_eq!(time("8324511000ns"), Some(Time::Clock(8_324_511_000)));
    assert_eq!(time("+1.5s"), Some(Time::FromStart(1_500_000_000)));
    assert_eq!(time("1970-01-01T01:00:00+01:00"), Some(Time::Wall(jiff::Timestamp::UNIX_EPOCH)));
    assert_eq!(time("09:13:18.5"), Some(Time::OfDay(jiff::civil::time(9, 13, 18, 500_000_000))));
    assert_eq!((time("-1s"), time("25:00")), (None, None));
}

#[test]
fn wall_clock_time_needs_a_clock_with_an_origin() {
    let selection = Selection { from: "1970-01-01T00:01:40Z".parse().ok(), ..Selection::default() };
    let window = |origin_ns| {
        let info =
            TraceInfo { clock: Clock { origin_ns, ..Clock::default() }, ..Default::default() };
        selection.window(Some(0), &[info])
    };
    assert_eq!(window(Some(99_000_000_000)).unwrap().from_ns, 1_000_000_000);
    assert!(window(None).unwrap_err().to_string().contains("-k CLOCK_MONOTONIC"));
}

#[test]
fn a_window_includes_both_ends() {
    let window = Window { from_ns: 10, to_ns: 20 };
    assert_eq!([9, 10, 20, 21].map(|ns| window.contains(ns)), [false, true, true, false]);
    assert_eq!(
        [(0, 5), (5, 15), (0, 99), (25, 30)].map(|(a, b)| window.overlap(a, b)),
        [0, 5, 10, 0]
    );
}

#[test]
fn rounding_never_misleads() {
    let shown = [999, 9_996, 999_499, 999_500, 1_234_000_000_000].map(duration);
    assert_eq!(shown, ["999 ns", "10.0 µs", "999 µs", "1.00 ms", "1,234 s"]);
    assert_eq!(seconds(1_999_999_999), "1.999999");
    let shown = [0.0, 0.0001, 0.9999, 1.0].map(|share| percent(share, 1));
    assert_eq!(shown, ["0.0%", "<0.1%", "99.9%", "100.0%"]);
}
