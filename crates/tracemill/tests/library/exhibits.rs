//! The figures behind a report, against what the simulator knows to have happened.

use proptest::prelude::*;
use tracemill::Activity;
use tracemill::filter::Selection;
use tracemill::sched::explain::{Cause, Exhibits, ExplainOptions, Explanation, Holder, Lane};
use tracemill_testkit::State::*;
use tracemill_testkit::{Options, Simulation};

use crate::simulated::simulations;
use crate::support::{MS, caused_ns, open, seeded};

fn exhibits(bytes: &[u8]) -> (Explanation, Exhibits) {
    Explanation::with_exhibits(&mut open(bytes), None, &ExplainOptions::default()).unwrap()
}

/// The start and the end of each slice.
fn spans(lane: &Lane, mut end_ns: u64) -> impl Iterator<Item = (u64, u64)> {
    lane.slices.iter().map(move |slice| {
        end_ns += slice.length_ns;
        (end_ns - slice.length_ns, end_ns)
    })
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { max_shrink_iters: 0, ..seeded(30) })]

    #[test]
    fn a_small_trace_is_drawn_exactly(simulation in simulations()) {
        let (bytes, truth) = Simulation { interrupts: false, ..simulation }.record(Options::new());
        let (report, exhibits) = exhibits(&bytes);
        for (victim, profile) in report.victims.iter().flatten().zip(&exhibits.profiles) {
            for cause in [Cause::Own, Cause::Neighbour, Cause::Idle, Cause::Unknown] {
                let drawn_ns: u64 = profile.stretches.iter().map(|part| part.wait_ns(cause)).sum();
                prop_assert_eq!(drawn_ns, caused_ns(victim, cause));
            }
            let counted: u64 = profile.histogram.iter().map(|bucket| bucket.count).sum();
            prop_assert_eq!(Some(counted), victim.waits);
        }
        let timeline = exhibits.timeline.unwrap();
        for (&(rank, index), queuings) in exhibits.stalls.iter().zip(&timeline.queuings) {
            let stall = &report.victims.as_ref().unwrap()[rank].worst[index];
            let queued_ns: u64 = queuings.iter().map(|(_, span)| span.to_ns - span.from_ns).sum();
            prop_assert_eq!((queued_ns, queuings.last().map(|last| last.0)), (stall.wait_ns, stall.group.cpu));
        }
        for run in truth.slices.iter().filter(|run| run.end_state.is_some() && run.start_ns > truth.first_ns) {
            let lane = timeline.lanes.iter().find(|lane| lane.cpu == run.cpu).unwrap();
            let mut slices = spans(lane, report.coverage.from_ns).zip(&lane.slices);
            let Some((_, slice)) = slices.find(|((from, to), _)| (*from..*to).contains(&run.start_ns)) else { continue };
            match &timeline.holders[slice.holder] {
                _ if run.start_ns == run.end_ns => {}
                Holder::Thread { group, .. } => prop_assert_eq!(group.tid, Some(run.tid)),
                holder => prop_assert_eq!((holder, run.tid), (&Holder::Idle, 0)),
            }
        }
    }
}

#[test]
fn a_large_trace_is_summed_up_but_not_at_its_stall() {
    let mut t = Options::new().cpus(1).record();
    t.thread(10, "victim");
    t.thread(11, "busy");
    let at = |step: u64| MS + step * 40_000;
    for step in 0..100_000 {
        t.at(at(step)).wakeup(11).switch(0, Runnable, 11);
        let now = t.at(at(step) + 10_000).switch(11, Sleeping, 0);
        match step {
            50_000 => _ = now.wakeup(10),
            50_500 => _ = now.switch(0, Runnable, 10).switch(10, Sleeping, 0),
            _ => {}
        }
    }
    let (report, exhibits) = exhibits(&t.bytes());
    let lane = &exhibits.timeline.unwrap().lanes[0];
    let sum = |part: fn(&_) -> u64| lane.slices.iter().map(part).sum::<u64>();
    assert!(lane.slices.len() < 70_000);
    assert_eq!(sum(|slice| slice.length_ns), report.coverage.duration_ns());
    assert_eq!((sum(|slice| slice.runs), sum(|slice| slice.idle_ns)), (199_999, 99_999 * 30_000));
    assert_eq!(report.victim.worst[0].wait_ns, 20 * MS);
    let slices = spans(lane, report.coverage.from_ns).zip(&lane.slices);
    let near = slices.filter(|((from_ns, _), _)| (at(49_750)..at(50_750)).contains(from_ns));
    assert_eq!(near.map(|(_, slice)| slice.runs).collect::<Vec<_>>(), [1; 2000]);
}

#[test]
fn thousands_of_losses_are_joined_and_none_is_dropped() {
    let mut t = Options::new().cpus(1).record();
    t.thread(10, "a");
    for step in 1..=10_000 {
        t.at(step * MS).wakeup(10);
        t.at(step * MS + 1000).lost(3);
    }
    let activity = Activity::of(&mut open(&t.bytes()), &Selection::default()).unwrap();
    let is_covered =
        |ns| activity.gaps.iter().any(|gap| (gap.loss.from_ns..gap.loss.to_ns).contains(&ns));
    assert!(activity.gaps.len() <= 4096 && (1..=10_000).all(|step| is_covered(step * MS + 500)));
    assert_eq!(activity.gaps.iter().map(|gap| gap.losses).sum::<u64>(), 10_000);
    let counts = &activity.series[0].counts;
    let first = activity.stretch_ns.div_ceil(MS);
    assert_eq!(
        (counts.iter().sum(), counts[0], activity.losses.lost_events),
        (10_000, first, 30_000)
    );
}
