//! A runtime's use of the tracker: a million pauses, each put off until it fits the goal, and then
//! their curve.

use tracemill::filter::Window;
use tracemill::pauses::{Curve, MmuEvent, MmuTracker};

fn main() -> tracemill::Result<()> {
    let (mut pauses, mut now_ns, mut worst_ns) = (Vec::new(), 0, 0);
    let report = |event: MmuEvent| worst_ns = event.gc_time_ns.max(worst_ns);
    let mut tracker = MmuTracker::new("10ms/100ms".parse()?, report);
    for gc_id in 0..1_000_000 {
        let length_ns = 100_000 + gc_id * 7_919 % 3_000_000;
        let start_ns = now_ns + tracker.delay_ns(now_ns, length_ns);
        now_ns = start_ns + length_ns;
        tracker.add_pause(gc_id, start_ns, now_ns);
        pauses.push((start_ns, now_ns));
    }
    println!("at most {worst_ns} ns of pauses in a slice");

    let curve = Curve::new(Window { from_ns: 0, to_ns: now_ns }, pauses);
    for window_ns in curve.usual_windows_ns() {
        println!("{window_ns} ns: {:?}", curve.at(window_ns).utilization);
    }
    Ok(())
}
