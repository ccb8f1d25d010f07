//! Each lost event is counted once, and placed in time.

use tracemill::filter::Selection;
use tracemill::{Item, Loss, LossUnit, Summary};
use tracemill_testkit::{Recording, Tracepoint};

use crate::support::{MS, collect, explain, latency, losses, open, time, wait_and_run};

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
    assert!(victim.verdict.is_none() && victim.reason.unwrap().contains("0.0% of the time"));
}
