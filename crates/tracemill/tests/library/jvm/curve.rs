//! The tracker and the curve, against twins that count every nanosecond.

use proptest::collection::vec;
use proptest::prelude::*;
use tracemill::filter::Window;
use tracemill::pauses::{Curve, Goal, MmuEvent, MmuTracker};

use crate::support::seeded;

/// Starts and ends, in order and apart.
fn pauses() -> impl Strategy<Value = Vec<(u64, u64)>> {
    vec((0..30u64, 0..20u64), 0..25).prop_map(|steps| {
        let place = |now: &mut u64, (gap, length)| {
            *now += gap + length;
            Some((*now - length, *now))
        };
        steps.into_iter().scan(0, place).collect()
    })
}

fn paused(pauses: &[(u64, u64)], from: u64, to: u64) -> u64 {
    (from..to)
        .filter(|moment| pauses.iter().any(|(start, end)| (start..end).contains(&moment)))
        .count() as u64
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_curve_is_the_least_of_all_windows(pauses in pauses(), from_ns in 0..60u64, length in 0..400u64, window_ns in 1..150u64) {
        let to_ns = from_ns + length;
        let point = Curve::new(Window { from_ns, to_ns }, pauses.clone()).at(window_ns);
        let starts = (from_ns..).take_while(|start| start + window_ns <= to_ns);
        let most = starts.map(|start| paused(&pauses, start, start + window_ns)).max();
        prop_assert_eq!(point.utilization, most.map(|most| (window_ns - most) as f64 / window_ns as f64));
        for (rank, window) in point.worst.iter().enumerate() {
            prop_assert_eq!(window.pause_ns, paused(&pauses, window.start_ns, window.start_ns + window_ns));
            prop_assert!(point.worst[..rank].iter().all(|worse| worse.start_ns.abs_diff(window.start_ns) >= window_ns));
        }
    }

    #[test]
    fn the_tracker_reports_each_slice_and_the_least_delay(pauses in pauses(), max_gc_time_ns in 1..40u64, spare in 1..80u64, next in 1..50u64, later in 0..20u64) {
        let (time_slice_ns, mut events) = (max_gc_time_ns + spare, Vec::new());
        let mut tracker = MmuTracker::new(Goal { max_gc_time_ns, time_slice_ns }, |event| events.push(event));
        (0..).zip(&pauses).for_each(|(id, &(start, end))| tracker.add_pause(id, start, end));

        let (now, length) = (pauses.last().map_or(0, |last| last.1) + later, next.min(max_gc_time_ns));
        let fits = |delay: &u64| paused(&pauses, (now + delay + length).saturating_sub(time_slice_ns), now) + length <= max_gc_time_ns;
        prop_assert_eq!(Some(tracker.delay_ns(now, next)), (0..).find(fits));

        let event = |(gc_id, &(_, end)): (u64, &(u64, u64))| {
            MmuEvent { gc_id, time_slice_ns, gc_time_ns: paused(&pauses, end.saturating_sub(time_slice_ns), end), max_gc_time_ns }
        };
        prop_assert_eq!(events, (0..).zip(&pauses).map(event).collect::<Vec<_>>());
    }
}

#[test]
fn time_in_two_pauses_counts_once() {
    let (pauses, mut times) = ([(10, 30), (20, 40), (25, 35)], Vec::new());
    let mut tracker =
        MmuTracker::new("10ns/100ns".parse().unwrap(), |event| times.push(event.gc_time_ns));
    pauses.iter().for_each(|&(start, end)| tracker.add_pause(0, start, end));
    assert_eq!(times, [20, 30, 30]);
    assert_eq!(Curve::new(Window { from_ns: 0, to_ns: 100 }, pauses).pause_ns(), 30);
}
