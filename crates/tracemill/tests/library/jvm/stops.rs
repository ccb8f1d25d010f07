//! What counts as a stop, and when a recording cannot show that a goal was met.

use proptest::prelude::*;
use tracemill::filter::Time;
use tracemill::pauses::{Difference, Pauses, PausesOptions};
use tracemill::{Error, Summary};
use tracemill_testkit::jfr::Chunk;

use super::pauses::{report, young};
use super::{SECOND, START};
use crate::support::{MS, losses, open, seeded};

fn with_goal(goal: &str) -> PausesOptions {
    PausesOptions { goal: goal.parse().ok(), windows_ns: vec![100 * MS], ..Default::default() }
}

fn safepoint(chunk: &mut Chunk, tid: u64, id: u64, start_ms: u64, length_ms: u64) {
    chunk.thread(tid, "VM Thread").event("jdk.SafepointBegin", START + start_ms * MS, |fields| {
        fields.int(length_ms * MS).int(tid).int(id)
    });
}

fn operation(chunk: &mut Chunk, at_safepoint: bool, id: u64, start_ms: u64, length_ms: u64) {
    chunk.event("jdk.ExecuteVMOperation", START + start_ms * MS, |fields| {
        fields.int(length_ms * MS).raw(&[at_safepoint.into()]).int(id)
    });
}

/// A second with two short pauses, which are the collections `gc_id` and the next.
fn quiet(start_ns: u64, gc_id: u64) -> Chunk {
    let mut chunk = Chunk::new(start_ns);
    chunk.pause(1, gc_id, "G1New", start_ns, MS);
    chunk.pause(1, gc_id + 1, "G1New", start_ns + 900 * MS, MS);
    chunk
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_figures_are_those_of_a_slow_count_of_stopped_milliseconds(
        events in prop::collection::vec((0..5, 0..900_usize, 1..60_usize), 1..25),
    ) {
        let (mut chunk, mut is_stopped) = (Chunk::new(START), [false; 1000]);
        chunk.mark(START, 0, 0).mark(START + SECOND, 0, 0).pause(1, 0, "Z", START, 0);
        for (id, &(kind, start, length)) in (1..).zip(&events) {
            let (start_ms, length_ms) = (start as u64, length as u64);
            let (start_ns, length_ns) = (START + start_ms * MS, length_ms * MS);
            match kind {
                0 => _ = chunk.event("jdk.GCPhasePause", start_ns, |f| f.int(length_ns).int(1).int(0).text("Pause")),
                1 => _ = chunk.event("jdk.ZAllocationStall", start_ns, |f| f.int(length_ns)),
                2 => safepoint(&mut chunk, 1, id, start_ms, length_ms),
                _ => operation(&mut chunk, kind == 3, id, start_ms, length_ms),
            }
            is_stopped[start..start + length].iter_mut().for_each(|ms| *ms |= kind != 4);
        }
        let stopped = |times: &[bool]| times.iter().filter(|&&is| is).count() as u64 * MS;
        let worst_ns = is_stopped.windows(100).map(stopped).max().unwrap();

        let report = report(&chunk.bytes(), with_goal("50ms/100ms"));
        prop_assert_eq!(report.pause_ns, Some(stopped(&is_stopped)));
        prop_assert_eq!(report.pause_ns, Some(report.counted().iter().map(|stop| stop.duration_ns).sum()));
        prop_assert_eq!(report.mmu[0].worst[0].pause_ns, worst_ns);
        let goal = report.goal.unwrap();
        prop_assert_eq!((goal.worst.unwrap().gc_time_ns, goal.met), (worst_ns, Some(worst_ns <= 50 * MS)));
    }
}

#[test]
fn a_slow_safepoint_misses_a_goal_that_its_gc_pause_meets() {
    let mut chunk = Chunk::new(START);
    safepoint(&mut chunk, 1, 7, 0, 400);
    operation(&mut chunk, true, 7, 401, 12);
    young(&mut chunk, 1, 402, 10, 10);
    // A thread dump, in a safepoint whose end is recorded.
    safepoint(&mut chunk, 1, 8, 950, 1);
    operation(&mut chunk, true, 8, 952, 5);
    chunk.event("jdk.SafepointEnd", START + 958 * MS, |fields| fields.int(MS).int(8));

    let all = report(&chunk.bytes(), PausesOptions::default());
    let stops: Vec<_> =
        all.counted().iter().map(|stop| (&*stop.name, stop.gc_id, stop.duration_ns / MS)).collect();
    assert_eq!(stops, [("time to safepoint", Some(1), 413), ("VM operation", None, 9)]);
    assert_eq!((all.pause_ns, all.gc_pause_ns), (Some(422 * MS), Some(10 * MS)));
    let goal = all.goal.unwrap();
    assert_eq!(
        (goal.met, goal.worst.unwrap().own.unwrap().difference),
        (Some(false), Some(Difference::OtherStops))
    );

    let gc = report(&chunk.bytes(), PausesOptions { gc_only: true, ..Default::default() });
    assert_eq!((gc.pause_ns, gc.goal.unwrap().met), (Some(10 * MS), Some(true)));
}

#[test]
fn a_safepoint_is_not_closed_by_another_after_a_missing_chunk() {
    let mut before = quiet(START, 0);
    safepoint(&mut before, 1, 7, 950, 1);
    let mut after = quiet(START + 9 * SECOND, 2);
    operation(&mut after, true, 40, 9_010, 5);
    after.event("jdk.SafepointEnd", START + 9_016 * MS, |fields| fields.int(MS).int(40));

    let report = report(&[before.bytes(), after.bytes()].concat(), PausesOptions::default());
    let others = report.counted().iter().filter(|stop| stop.gc_id.is_none());
    let others: Vec<_> = others.map(|stop| (&*stop.name, stop.duration_ns / MS)).collect();
    assert_eq!(others, [("time to safepoint", 1), ("VM operation", 5)]);
}

#[test]
fn missing_data_can_miss_a_goal_but_never_meet_it() {
    let met = |bytes: &[u8]| {
        ["50ms/100ms", "0.5ms/100ms"].map(|goal| report(bytes, with_goal(goal)).goal.unwrap().met)
    };
    let whole = quiet(START, 0);
    assert_eq!(met(&whole.bytes()), [Some(true), Some(false)]);

    let (mut lost, mut unfinished, mut unplaced) = (whole.clone(), whole.clone(), whole.clone());
    lost.event("jdk.DataLoss", START + 500 * MS, |amount| amount.int(9));
    unfinished.is_finished = false;
    unplaced.event("jdk.GarbageCollection", START + 100 * MS, |fields| {
        fields.int(500 * MS).int(2).text("G1Old").int(90 * MS)
    });
    let then = |later: Chunk| [whole.bytes(), later.bytes()].concat();
    let (gap, skipped) = (then(quiet(START + 9 * SECOND, 2)), then(quiet(START + SECOND, 7)));
    for bytes in [lost.bytes(), unfinished.bytes(), unplaced.bytes(), gap, skipped] {
        assert_eq!(met(&bytes), [None, Some(false)]);
    }
    // The 90 ms that cannot be placed would fit anywhere.
    assert_eq!(report(&unplaced.bytes(), with_goal("95ms/100ms")).goal.unwrap().met, Some(true));
}

#[test]
fn a_loss_of_all_the_time_leaves_the_figures_absent() {
    let bytes = [quiet(START, 0).bytes(), quiet(START + 9 * SECOND, 2).bytes()].concat();
    let mut options = with_goal("50ms/100ms");
    options.selection.from = Some(Time::Clock(START + 2 * SECOND));
    options.selection.to = Some(Time::Clock(START + 8 * SECOND));
    let report = report(&bytes, options);
    assert_eq!(
        (report.pause_ns, report.mmu[0].utilization, report.goal.unwrap().met),
        (None, None, None)
    );
}

#[test]
fn lost_samples_are_a_loss_that_hides_no_pause() {
    let mut chunk = quiet(START, 0);
    for (at_ms, count) in [(600, 70), (300, 2)] {
        chunk.event("jdk.CPUTimeSamplesLost", START + at_ms * MS, |fields| fields.int(count));
    }
    let mut trace = open(&chunk.bytes());
    let listed: Vec<_> = losses(&mut trace).iter().map(|loss| (loss.from_ns, loss.count)).collect();
    assert_eq!(listed, [(START + 300 * MS, Some(2)), (START + 600 * MS, Some(70))]);
    assert_eq!(Summary::of(&mut trace).unwrap().losses.to_string(), "72 events lost");

    let report = report(&chunk.bytes(), with_goal("50ms/100ms"));
    assert_eq!((report.losses.lost_events, report.caveats.len()), (72, 0));
    assert_eq!((report.pause_ns, report.goal.unwrap().met), (Some(2 * MS), Some(true)));
}

#[test]
fn the_chunks_of_two_jvms_are_refused() {
    let refusal = |gc_ids: [u64; 2], pids: [u64; 2], vm_tids: [u64; 2]| {
        let chunk = |index: usize| {
            let start_ms = 1000 * index as u64;
            let mut chunk = quiet(START + start_ms * MS, gc_ids[index]);
            safepoint(&mut chunk, vm_tids[index], 1, start_ms + 5, 1);
            chunk.event("jdk.JVMInformation", chunk.start_ns, |of| of.int(1).int(pids[index]));
            chunk.bytes()
        };
        match Pauses::of(&mut open(&[chunk(0), chunk(1)].concat()), &Default::default()) {
            Err(Error::Usage(refusal)) => refusal,
            result => result.map(|_| String::new()).unwrap(),
        }
    };
    assert_eq!(refusal([0, 2], [5, 5], [6, 6]), "");
    assert!(refusal([0, 2], [5, 9], [6, 6]).contains("pids differ"));
    assert!(refusal([0, 2], [5, 5], [6, 9]).contains("VM Threads differ"));
    assert!(refusal([0, 0], [5, 5], [6, 6]).contains("GC ids repeat"));
    assert!(refusal([50, 0], [5, 5], [6, 6]).contains("go back"));
}
