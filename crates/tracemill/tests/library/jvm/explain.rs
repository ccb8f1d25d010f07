//! A JVM's pauses beside the kernel's view of its threads.

use tracemill::OpenOptions;
use tracemill::pauses::{Pauses, PausesOptions};
use tracemill::sched::explain::{Cause, ExplainOptions, Explanation, Gc, GcCause, Match};
use tracemill_testkit::State::*;
use tracemill_testkit::jfr::Chunk;
use tracemill_testkit::{Options, Recording};

use super::{SECOND, START};
use crate::support::{MS, committed, in_cgroup, open, open_all};

const US: u64 = 1000;
const PAUSES: u64 = 12;
const WORKER: &str = "GC Thread#0 with a long name";

/// On the kernel's clock, which reads 1 s at `START`.
fn pause_start(index: u64) -> u64 {
    SECOND + (10 + 30 * index) * MS
}

fn hog_ns(index: u64) -> u64 {
    if index < PAUSES / 2 { 0 } else { 8 * MS }
}

/// Each pause has 4 ms of work, 1 ms of an interrupt and 1 ms of sleep. Later ones wait for a hog.
fn kernel() -> Vec<u8> {
    recording().bytes()
}

fn recording() -> Recording {
    let mut t = Options::new().cpus(1).clock_data(START, SECOND).record();
    t.thread(100, "java").cgroup("/jvm");
    t.thread(101, "VM Thread").pid(100).cgroup("/jvm");
    t.thread(102, &WORKER[..15]).pid(100).cgroup("/jvm");
    t.thread(200, "hog").cgroup("/batch");
    for index in 0..PAUSES {
        let start = pause_start(index);
        t.at(start - 50 * US).wakeup(101).switch(0, Runnable, 101);
        t.at(start + MS).wakeup(102).wakeup(200).switch(101, Sleeping, 200);
        let resumed = start + MS + hog_ns(index);
        t.at(resumed).switch(200, Sleeping, 102);
        t.at(resumed + MS).irq_entry(24, "eth0");
        t.at(resumed + 2 * MS).irq_exit(24);
        t.at(resumed + 3 * MS).switch(102, Sleeping, 0);
        t.at(resumed + 4 * MS).wakeup(101).switch(0, Runnable, 101);
        t.at(resumed + 5 * MS + 50 * US).switch(101, Sleeping, 0);
    }
    t
}

/// The JVM knows its VM Thread as `tid`, and its clock is `ahead_ns` ahead.
fn jvm(tid: u64, ahead_ns: u64) -> Chunk {
    let mut chunk = Chunk::new(START + ahead_ns);
    chunk.thread(tid, "VM Thread").thread(tid + 1, WORKER).thread(200, "not the hog");
    // The last is after the kernel's trace.
    for index in 0..=PAUSES {
        chunk.pause(
            tid,
            index,
            "G1New",
            START + ahead_ns + pause_start(index) - SECOND,
            6 * MS + hog_ns(index),
        );
    }
    chunk
}

fn explain(traces: &[&[u8]], cgroup: Option<&str>) -> tracemill::Result<Explanation> {
    let mut options = ExplainOptions::default();
    options.selection.subject.cgroups.extend(cgroup.map(String::from));
    Explanation::of(&mut open_all(OpenOptions::default(), traces)?, None, &options)
}

fn causes(gc: &Gc) -> Vec<(GcCause, Option<&str>, u64)> {
    let mut causes: Vec<_> =
        gc.causes.iter().map(|share| (share.cause, share.by.as_deref(), share.ns)).collect();
    causes.sort();
    causes
}

#[test]
fn each_pause_is_split_whichever_trace_comes_first() {
    let (kernel, jvm) = (
        kernel(),
        jvm(101, 0).event("jdk.DataLoss", START + 50 * MS, |amount| amount.int(9)).bytes(),
    );
    let alone = explain(&[&kernel], Some("/jvm")).unwrap();
    for traces in [[&kernel[..], &jvm], [&jvm, &kernel]] {
        let report = explain(&traces, Some("/jvm")).unwrap();
        let gc = report.gc.unwrap();
        assert_eq!(
            (gc.pauses, gc.pauses_outside, gc.pause_ns, gc.matched_by),
            (PAUSES, 1, 120 * MS, Match::Ids)
        );
        let expected = [
            (GcCause::Running, 48),
            (GcCause::Blocked, 12),
            (GcCause::Lost(Cause::Interrupt), 12),
            (GcCause::Lost(Cause::Neighbour), 48),
        ];
        assert_eq!(
            causes(&gc).iter().map(|&(cause, _, ns)| (cause, ns)).collect::<Vec<_>>(),
            expected.map(|(cause, ms)| (cause, ms * MS))
        );
        assert_eq!(
            (gc.worker_waits[0].by.as_deref(), &gc.worker_waits[0].names[..]),
            (Some("/batch"), &["hog".into()][..])
        );
        let change = gc.change.unwrap();
        assert_eq!(
            (change.before.pauses, change.before.mean_ns, change.after.mean_ns),
            (PAUSES / 2, 6 * MS, 14 * MS)
        );

        assert_eq!((gc.losses.lost_bytes, report.coverage.losses.lost_bytes), (9, 0));
        assert_eq!(report.victim.wait_ns, alone.victim.wait_ns);
        assert_eq!(report.victim.by_thread[0].group.name.as_deref(), Some(WORKER));
    }
}

#[test]
fn a_jvm_in_a_pid_namespace_is_found_through_the_subject_or_not_at_all() {
    let (kernel, jvm) = (kernel(), jvm(7, 0).bytes());
    let gc = explain(&[&kernel, &jvm], Some("/jvm")).unwrap().gc.unwrap();
    assert_eq!((gc.matched_by, gc.pid), (Match::Names, Some(100)));
    assert!(causes(&gc).contains(&(GcCause::Lost(Cause::Neighbour), Some("/batch"), 48 * MS)));
    for subject in [None, Some("/batch")] {
        let report = explain(&[&kernel, &jvm], subject).unwrap();
        assert!(report.gc.is_none() && report.gc_reason.unwrap().contains("VM Thread"));
    }
}

#[test]
fn a_small_error_of_clocks_is_corrected_and_a_large_one_is_told() {
    let with = |ahead_ns| explain(&[&kernel(), &jvm(101, ahead_ns).bytes()], None);
    let shift_ns = with(700 * US).unwrap().gc.unwrap().clock_shift_ns;
    assert!((-750_000..=-650_000).contains(&shift_ns), "{shift_ns}");
    assert!(with(15 * MS).unwrap().gc_reason.unwrap().contains("clocks disagree"));
    assert!(with(60 * SECOND).unwrap_err().to_string().contains("do not overlap"));
}

#[test]
fn a_kernel_trace_with_no_wall_clock_cannot_be_related() {
    let mut t = Options::new().record();
    t.at(SECOND).switch(0, Runnable, 101);
    assert!(explain(&[&t.bytes(), &jvm(101, 0).bytes()], None).is_err());
}

#[test]
fn the_ids_that_record_stores_find_a_jvm_with_no_subject() {
    let mut t = recording();
    for (tid, inner_tid) in [(101, 7), (102, 8)] {
        let (event_type, inner_id) = (65, 6);
        let words = [SECOND + 355 * MS, inner_id, tid, inner_tid, 0, 0].map(u64::to_le_bytes);
        t.raw_record(event_type, 0, &[&b"tracemil"[..], words.as_flattened()].concat());
    }
    let gc = explain(&[&t.bytes(), &jvm(7, 0).bytes()], None).unwrap().gc.unwrap();
    assert_eq!((gc.matched_by, gc.pid, gc.pause_ns), (Match::Ids, Some(100), 120 * MS));
}

#[test]
fn a_loss_in_the_kernels_trace_is_not_taken_for_sleep() {
    let mut t = Options::new().cpus(1).clock_data(START, SECOND).record();
    t.thread(101, "VM Thread");
    t.at(SECOND).wakeup(101).switch(0, Runnable, 101);
    t.at(SECOND + 2 * MS).switch(101, Sleeping, 0);
    t.at(SECOND + 5 * MS).lost(9).wakeup(101).switch(0, Runnable, 101);
    t.at(SECOND + 7 * MS).switch(101, Sleeping, 0);
    let jvm = Chunk::new(START)
        .thread(101, "VM Thread")
        .pause(101, 1, "G1New", START + MS, 5 * MS)
        .bytes();
    let gc = explain(&[&t.bytes(), &jvm], None).unwrap().gc.unwrap();
    assert_eq!(
        causes(&gc),
        [(GcCause::Running, None, 2 * MS), (GcCause::Lost(Cause::Unknown), None, 3 * MS)]
    );
}

/// A real recording of a throttled thread, with a made-up pause around each of its long waits.
#[test]
fn a_quota_takes_its_part_of_a_pause() {
    let folder = committed("tests/scenarios/other-period");
    let kernel = std::fs::read(folder.join("perf.data.zst")).unwrap();
    let selection = in_cgroup("/shop/api");
    let waits =
        Pauses::of(&mut open(&kernel), &PausesOptions { selection, ..Default::default() }).unwrap();
    let (thread, mut chunk) = (waits.thread.unwrap(), Chunk::new(waits.from_ns));
    let tid = thread.tid.unwrap().into();
    chunk.thread(tid, &thread.name.unwrap());
    let long = waits
        .pauses
        .iter()
        .filter(|wait| wait.duration_ns > 10 * MS && wait.name.ends_with("preemption"));
    for (gc_id, wait) in (0..).zip(long) {
        chunk.pause(tid, gc_id, "G1New", wait.start_ns - US, wait.duration_ns + 2 * US);
    }
    let mut trace = open_all(
        OpenOptions { offsets_ns: vec![0], ..Default::default() },
        &[&kernel, &chunk.bytes()],
    )
    .unwrap();
    let symbols = tracemill::read_symbols(folder.join("kallsyms.txt")).unwrap();
    let gc = Explanation::of(&mut trace, None, &ExplainOptions { symbols, ..Default::default() })
        .unwrap()
        .gc
        .unwrap();
    let most = &gc.causes[0];
    assert_eq!(
        (most.cause, most.by.as_deref()),
        (GcCause::Lost(Cause::Throttled), Some("/shop/api"))
    );
    assert!(gc.pauses > 20 && most.ns > gc.pause_ns / 10 * 9, "{gc:?}");

    // With no symbols, the pattern of the stalls shows the quota.
    let blind = Explanation::of(&mut trace, None, &ExplainOptions::default()).unwrap().gc.unwrap();
    assert_eq!((blind.causes[0].cause, &blind.causes[0].by), (most.cause, &most.by));
    assert!(blind.causes[0].ns.abs_diff(most.ns) < most.ns / 100, "{blind:?}");

    // One stall has no pattern, and whoever held the CPU is not blamed for it.
    let first = waits.pauses.iter().find(|wait| wait.duration_ns > 10 * MS).unwrap();
    let selection = tracemill::filter::Selection {
        to: crate::support::time(first.end_ns() + MS),
        ..Default::default()
    };
    let options = ExplainOptions { selection, ..Default::default() };
    let short = Explanation::of(&mut trace, None, &options).unwrap().gc.unwrap();
    let (most, held_ns) = (&short.causes[0], short.held_by.iter().map(|held| held.ns).sum());
    assert_eq!((most.cause, most.ns), (GcCause::Lost(Cause::Unknown), held_ns));
    assert_eq!(short.worker_waits[0].cause, Cause::Unknown);
}

#[test]
fn a_pause_that_the_marking_thread_reports_does_not_hide_the_jvm() {
    let mut jvm = jvm(101, 0);
    jvm.thread(103, "G1 Main Marker").pause(103, PAUSES + 1, "G1Old", START + 900 * MS, MS);
    assert_eq!(explain(&[&kernel(), &jvm.bytes()], None).unwrap().gc.unwrap().pauses, PAUSES);
}
