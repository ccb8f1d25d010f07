//! Each lost event is counted once, and placed in time.

use tracemill::filter::Selection;
use tracemill::sched::{Latency, LatencyOptions, Top, TopOptions};
use tracemill::{Item, Loss, LossUnit, Summary};
use tracemill_testkit::State::*;
use tracemill_testkit::trace_dat::TraceDat;
use tracemill_testkit::{Options, Recording, Tracepoint};

use crate::support::{
    MS, collect, explain, latency, losses, one_wait, open, open_all, row, time, wait_and_run,
};

/// The lost events of a recording that has events at 10 and 90, and `between` them.
fn lost_events(between: impl FnOnce(&mut Recording)) -> u64 {
    let mut t = Recording::new();
    t.at(10).wakeup(1);
    between(&mut t);
    t.at(90).wakeup(2);
    let summary = Summary::of(&mut open(&t.bytes())).unwrap();
    assert!(summary.complete);
    summary.losses.lost_events
}

#[test]
fn an_overflow_lasts_from_its_cpus_last_record_and_stands_at_its_start() {
    let mut t = Recording::new();
    t.at(10).cpu(1).wakeup(1);
    t.at(20).cpu(0).wakeup(2);
    t.at(30).cpu(1).lost(7).wakeup(3);
    let mut trace = open(&t.bytes());
    let (unit, count) = (LossUnit::Events, Some(7));
    assert_eq!(
        losses(&mut trace),
        [Loss { from_ns: 10, to_ns: 30, cpu: Some(1), unit, count, spares_switches: false }]
    );
    let order = collect(&mut trace, |item| match item {
        Item::Event(event) => Some(event.time_ns()),
        Item::Loss(_) => Some(None),
        Item::Update { .. } => None,
    });
    assert_eq!(order, [Some(10), None, Some(20), Some(30)]);
}

#[test]
fn a_loss_before_a_cpus_first_record_begins_with_the_trace() {
    let mut t = Recording::new();
    t.at(30).cpu(0).lost(7).wakeup(1);
    t.at(10).cpu(1).wakeup(2);
    let lost = losses(&mut open(&t.bytes()));
    assert_eq!((lost[0].from_ns, lost[0].to_ns), (10, 30));
}

#[test]
fn closing_totals_that_repeat_an_overflow_add_nothing() {
    let lost = lost_events(|t| {
        t.at(50).lost(7);
        t.closing_lost_samples(Tracepoint::Switch, 0, 4);
        t.closing_lost_samples(Tracepoint::Wakeup, 0, 3);
    });
    assert_eq!(lost, 7);
}

#[test]
fn a_ring_that_stayed_full_is_known_from_the_closing_totals() {
    let lost = lost_events(|t| {
        t.at(50).lost(7);
        t.closing_lost_samples(Tracepoint::Switch, 1, 12);
    });
    assert_eq!(lost, 12);
}

#[test]
fn samples_that_the_kernel_dropped_add_to_overflows() {
    assert_eq!(lost_events(|t| _ = t.at(50).lost(7).lost_samples(Tracepoint::Switch, 2)), 9);
}

#[test]
fn samples_that_a_filter_rejected_are_not_lost() {
    assert_eq!(lost_events(|t| t.bpf_lost_samples(Tracepoint::Switch, 500)), 0);
}

#[test]
fn huge_counts_do_not_wrap() {
    assert_eq!(lost_events(|t| _ = t.at(50).lost(u64::MAX).lost(5)), u64::MAX);
}

#[test]
fn only_lost_time_between_the_first_event_and_the_last_is_uncovered() {
    let mut t = Recording::new();
    wait_and_run(&mut t, 10, MS, 7 * MS);
    t.at(10 * MS).cpu(1).wakeup(20);
    t.at(11 * MS).cpu(0).wakeup(30);
    t.at(500 * MS).cpu(1).lost(7);
    assert_eq!(latency(&t.bytes()).coverage.covered, 0.9);
}

#[test]
fn a_time_that_is_mostly_lost_acquits_nobody() {
    let mut t = Recording::new();
    wait_and_run(&mut t, 10, MS, 1000);
    t.at(500 * MS).lost(7).wakeup(20);
    let selection = Selection { from: time(100 * MS), to: time(400 * MS), ..Selection::default() };
    let victim = explain(&mut open(&t.bytes()), selection, &Default::default()).victim;
    assert!(victim.verdict.is_none() && victim.wait_ns.is_none());
    assert!(victim.reason.unwrap().contains("missing all through it"));
}

#[test]
fn a_loss_that_covers_the_whole_trace_leaves_no_figure() {
    let mut t = Recording::new();
    wait_and_run(&mut t, 10, MS, 1000);
    t.at(500 * MS).lost(7).switch(20, Sleeping, 10);
    let (bytes, selection) =
        (t.bytes(), Selection { from: time(100 * MS), ..Selection::default() });
    let options = LatencyOptions { selection: selection.clone(), ..Default::default() };
    let report = Latency::of(&mut open(&bytes), &options).unwrap();
    for row in report.rows.iter().chain([&report.total]) {
        assert_eq!([row.run_ns, row.waits, row.wait_ns, row.preemption_wait_ns], [None; 4]);
    }
    assert!(report.coverage.absent.run_time.unwrap().contains("perf record -m"));
    let top = Top::of(&mut open(&bytes), &TopOptions { selection, ..Default::default() }).unwrap();
    assert_eq!(
        [top.cpu_ns, top.idle_ns, top.rows[0].run_ns, top.rows[0].longest_run_ns],
        [None; 4]
    );
}

#[test]
fn a_thread_whose_waits_are_all_hidden_has_not_waited_for_0_ns() {
    let mut t = Recording::new();
    wait_and_run(&mut t, 10, MS, 1000);
    t.at(9 * MS).wakeup(20);
    t.at(10 * MS).lost(7).switch(0, Runnable, 20);
    let report = latency(&t.bytes());
    assert_eq!([10, 20].map(|tid| row(&report, tid).wait_ns), [Some(1000), None]);
}

/// Fifty short waits, and then `ending`.
fn calm(ending: impl FnOnce(&mut Recording)) -> Vec<u8> {
    let mut t = Options::new().cpus(1).pipe().record();
    (1..=50).for_each(|turn| wait_and_run(&mut t, 10, turn * 20 * MS, 1000));
    ending(&mut t);
    wait_and_run(&mut t, 10, 1_100 * MS, 1000);
    t.bytes()
}

#[test]
fn no_all_clear_comes_from_damage_or_a_gap_that_could_hide_a_long_wait() {
    let reason = |bytes: &[u8]| {
        explain(&mut open(bytes), Selection::default(), &Default::default()).victim.reason
    };
    let whole = calm(|_| {});
    assert_eq!(reason(&whole), None);
    assert_eq!(reason(&calm(|t| _ = t.at(1_003 * MS).lost(3))), None);
    let cut = reason(&whole[..whole.len() - 3]).unwrap();
    assert!(cut.contains("whole copy") && !cut.contains("buffers"), "{cut}");
    assert!(reason(&calm(|t| _ = t.at(1_090 * MS).lost(3))).unwrap().contains("perf record -m"));
    let missed = reason(&calm(|t| _ = t.at(1_090 * MS).switch(30, Sleeping, 0))).unwrap();
    assert!(missed.contains("of the time is covered"), "{missed}");
}

#[test]
fn the_remedy_for_a_loss_is_in_the_words_of_the_recorder() {
    let mut file =
        TraceDat::new(Options::new().tracepoints(&[Tracepoint::Switch, Tracepoint::Wakeup]));
    let (woken, run) = (file.wakeup(0, 10, 0), file.switch(0, Runnable, 10));
    let sleep = file.switch(10, Sleeping, 0);
    let ring = file.ring("", 0).event(MS, &woken).event(2 * MS, &run).event(3 * MS, &sleep);
    ring.lose(Some(9)).event(900 * MS, &woken).event(901 * MS, &run);
    let report = explain(&mut open(&file.bytes()), Selection::default(), &Default::default());
    assert!(report.victim.reason.unwrap().contains("trace-cmd record -b"));
}

#[test]
fn a_loss_that_opens_a_later_recording_makes_no_idle_time_before_it() {
    let options = || Options::new().cpus(1).clock_data(1_700_000_000_000 * MS, 0);
    let mut later = options().record();
    later.at(9_000 * MS).wakeup(20);
    later.at(9_001 * MS).lost(3).switch(0, Runnable, 20);
    let mut both =
        open_all(Default::default(), &[&one_wait(options(), MS), &later.bytes()]).unwrap();
    assert_eq!(Top::of(&mut both, &TopOptions::default()).unwrap().idle_ns, Some(2 * MS));
}
