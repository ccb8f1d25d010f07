//! The report on pauses.

use tracemill::pauses::{Difference, Pauses, PausesOptions};
use tracemill_testkit::Options;
use tracemill_testkit::jfr::Chunk;

use super::START;
use crate::support::{MS, open, wait_and_run};

/// A young pause, and G1's figure at its end, against a goal of 50 ms in 500.
pub fn young(chunk: &mut Chunk, gc_id: u64, start_ms: u64, length_ms: u64, own_ms: u64) {
    chunk.pause(1, gc_id, "G1New", START + start_ms * MS, length_ms * MS);
    chunk.event("jdk.G1MMU", START + (start_ms + length_ms) * MS, |fields| {
        fields.int(500).int(own_ms).int(50)
    });
}

pub fn report(bytes: &[u8], options: PausesOptions) -> Pauses {
    Pauses::of(&mut open(bytes), &options).unwrap()
}

#[test]
fn a_full_gc_misses_a_goal_that_g1_says_was_met() {
    let mut chunk = Chunk::new(START);
    young(&mut chunk, 1, 0, 10, 10);
    chunk.pause(1, 2, "G1Full", START + 600 * MS, 100 * MS);
    young(&mut chunk, 3, 800, 20, 20);
    chunk.event("jdk.SafepointBegin", START + 799 * MS, |fields| fields.int(MS).int(1).int(1));
    let windows_ns = vec![100 * MS, 400 * MS, 900 * MS];
    let options = PausesOptions { windows_ns, gc_only: true, ..Default::default() };
    let report = report(&chunk.bytes(), options);

    let kinds: Vec<_> = report
        .kinds
        .iter()
        .map(|kind| (&*kind.name, kind.count, kind.total_ns / MS, kind.p50_ns / MS))
        .collect();
    assert_eq!(kinds, [("G1Full", 1, 100, 100), ("G1New", 2, 30, 10)]);
    assert_eq!(
        report.mmu.iter().map(|point| point.utilization).collect::<Vec<_>>(),
        [Some(0.0), Some(0.7), None]
    );
    assert_eq!(
        (report.time_to_safepoint.unwrap().max_ns, report.allocation_stalls.is_none()),
        (MS, true)
    );
    let goal = report.goal.unwrap();
    assert_eq!(
        (goal.met, goal.own_violations, goal.own_worst_ns),
        (Some(false), Some(0), Some(20 * MS))
    );
    let violations: Vec<_> = goal
        .violations
        .iter()
        .map(|slice| (slice.gc_id, slice.gc_time_ns / MS, slice.own.and_then(|own| own.difference)))
        .collect();
    assert_eq!(
        violations,
        [(Some(2), 100, None), (Some(3), 120, Some(Difference::UncountedPauses))]
    );
}

#[test]
fn a_slice_may_hold_more_pauses_than_g1_remembers() {
    let mut chunk = Chunk::new(START);
    (0..200).for_each(|index| young(&mut chunk, index, 4 * index, 1, 64.min(index + 1)));
    let last = report(&chunk.bytes(), PausesOptions::default()).goal.unwrap().events[199];
    let own = last.own.unwrap();
    assert_eq!(
        (last.gc_time_ns, own.recomputed_ns, own.difference),
        (125 * MS, Some(64 * MS), Some(Difference::ForgottenPauses))
    );
}

#[test]
fn collections_stand_in_for_missing_pause_events_only_if_they_are_all_pause() {
    let mut chunk = Chunk::new(START);
    chunk.event("jdk.GarbageCollection", START, |fields| {
        fields.int(9 * MS).int(1).text("G1New").int(9 * MS)
    });
    chunk.event("jdk.GarbageCollection", START + 10 * MS, |fields| {
        fields.int(90 * MS).int(2).text("G1Old").int(3 * MS)
    });
    let report = report(&chunk.bytes(), PausesOptions::default());
    assert_eq!((report.pauses.len(), report.pause_ns), (1, Some(9 * MS)));
    assert!(
        report.caveats[0].starts_with("3.00 ms of pauses are left out"),
        "{:?}",
        report.caveats
    );
}

#[test]
fn a_recording_with_no_gc_events_has_no_curve() {
    let bytes = Chunk::new(START).mark(START, 0, 0).mark(START + 9 * MS, 0, 0).bytes();
    let report =
        report(&bytes, PausesOptions { goal: "1ms/2ms".parse().ok(), ..Default::default() });
    assert!(
        report.goal.is_none()
            && report.mmu.len() == 3
            && report.mmu.iter().all(|point| point.utilization.is_none())
    );
}

#[test]
fn a_threads_waits_are_its_pauses() {
    let mut t = Options::new().record();
    wait_and_run(&mut t, 10, 1000 * MS, 2 * MS);
    wait_and_run(&mut t, 10, 1005 * MS, 3 * MS);
    wait_and_run(&mut t, 11, 1020 * MS, 9 * MS);
    let mut options = PausesOptions {
        goal: "4ms/10ms".parse().ok(),
        windows_ns: vec![10 * MS],
        ..Default::default()
    };
    let bytes = t.bytes();
    assert_eq!(report(&bytes, options.clone()).thread.unwrap().tid, Some(11));
    options.selection.subject.tids = vec![10];
    let report = report(&bytes, options);
    assert_eq!(
        (report.pause_ns, report.mmu[0].utilization, report.mmu[0].start_ns),
        (Some(5 * MS), Some(0.5), Some(1000 * MS))
    );
    assert_eq!(report.goal.unwrap().violations.len(), 1);
}

#[test]
fn collections_that_left_no_event_are_told_of() {
    let caveats = |collector, ids: [u64; 4]| {
        let mut chunk = Chunk::new(START);
        ids.into_iter().for_each(|id| _ = chunk.pause(1, id, collector, START + id * 50 * MS, MS));
        report(&chunk.bytes(), PausesOptions::default()).caveats
    };
    assert_eq!(caveats("DefNew", [1, 2, 4, 5]), [""; 0]);
    assert_eq!(caveats("SerialOld", [2, 4, 6, 8]), [""; 0]);
    assert!(
        caveats("DefNew", [1, 2, 9, 10])[0].starts_with("the pauses of 6 collections are missing")
    );
}

#[test]
fn a_pause_that_only_g1_counted_needs_room_in_the_goal() {
    let met = |own_ms, goal: &str| {
        let mut chunk = Chunk::new(START);
        young(&mut chunk, 1, 0, 10, 10);
        chunk.event("jdk.G1MMU", START + 100 * MS, |fields| fields.int(500).int(own_ms).int(50));
        let options = PausesOptions { goal: goal.parse().ok(), ..Default::default() };
        let report = report(&chunk.bytes(), options);
        assert!(report.may_lack_pauses);
        report.goal.unwrap().met
    };
    assert_eq!(met(30, "5ms/1s"), Some(false));
    assert_eq!(met(30, "20ms/1s"), None);
    assert_eq!(met(30, "50ms/1s"), Some(true));
    assert_eq!(met(500, "900ms/1s"), None);
}

#[test]
fn a_short_chunk_that_is_missing_leaves_the_goal_unchecked() {
    let chunk = |id: u64| {
        let mut chunk = Chunk::new(START + 40 * id * MS);
        chunk.duration_ns = 40 * MS;
        chunk.pause(1, id, "G1New", START + 40 * id * MS, 10 * MS).bytes()
    };
    let met = |ids: &[u64]| {
        let bytes: Vec<_> = ids.iter().flat_map(|&id| chunk(id)).collect();
        let options = PausesOptions { goal: "25ms/1s".parse().ok(), ..Default::default() };
        report(&bytes, options).goal.unwrap().met
    };
    assert_eq!([met(&[0, 1]), met(&[0, 1, 2]), met(&[0, 2])], [Some(true), Some(false), None]);
}
