//! Choosing events, threads and times.

use tracemill::filter::{Selection, Subject};
use tracemill::listing::Listing;
use tracemill::sched::{Latency, LatencyOptions, Top, TopOptions};
use tracemill::{Result, Trace};
use tracemill_testkit::Options;
use tracemill_testkit::State::*;

use crate::support::{
    MS, json_lines, listing_meeting, listing_named, listing_of, open, time, wait_and_run,
};

/// An event each millisecond, from 1 to 9. The wall clock is at 2001-09-09T01:46:40Z at 0.
fn trace() -> Trace {
    let mut t = Options::new().clock_data(1_000_000_000_000 * MS, 0).record();
    t.thread(10, "web-0").cgroup("/shop/web");
    t.thread(11, "web-1").pid(10).cgroup("/shop/web/pool");
    t.thread(20, "cron").cgroup("/shop/website");
    t.at(MS).wakeup(10);
    t.at(2 * MS).switch(0, Runnable, 10);
    t.at(3 * MS).wakeup_on(11, 1);
    t.at(4 * MS).wakeup(20);
    t.at(5 * MS).cpu(1).switch(0, Runnable, 11);
    t.at(6 * MS).cpu(1).switch(11, Uninterruptible, 0);
    t.at(7 * MS).switch(10, Sleeping, 20);
    t.at(8 * MS).migrate(11, 1, 0);
    t.at(9 * MS).switch(20, Sleeping, 0);
    open(&t.bytes())
}

/// The milliseconds of the events that are listed.
fn chosen(listing: Listing) -> Result<Vec<u64>> {
    let lines = json_lines(&mut trace(), listing)?;
    Ok(lines.iter().map(|line| line["time_ns"].as_u64().unwrap() / MS).collect())
}

fn selected(selection: &Selection) -> Result<Vec<u64>> {
    chosen(listing_of(selection.clone()))
}

/// The threads that have a wait.
fn waiters(selection: &Selection) -> Result<Vec<u32>> {
    let options = LatencyOptions { selection: selection.clone(), ..Default::default() };
    let rows = Latency::of(&mut trace(), &options)?.rows;
    Ok(rows.iter().rev().filter(|row| row.waits > Some(0)).flat_map(|row| row.group.tid).collect())
}

fn subject(edit: impl FnOnce(&mut Subject)) -> Selection {
    let mut selection = Selection::default();
    edit(&mut selection.subject);
    selection
}

fn window(from: &str, to: &str) -> Selection {
    let (from, to) = (Some(from.parse().unwrap()), Some(to.parse().unwrap()));
    Selection { from, to, ..Selection::default() }
}

#[test]
fn events_are_chosen_by_name_with_or_without_their_subsystem() {
    let named = |glob: &str| chosen(listing_named(glob));
    assert_eq!(named("sched_wakeup").unwrap(), [1, 3, 4]);
    assert_eq!(named("sched:*migrate*").unwrap(), [8]);
    assert!(named("sched_swich").unwrap_err().to_string().contains("Nearest: sched:sched_switch"));
}

#[test]
fn events_are_chosen_by_their_fields() {
    let meeting = |text: &str| chosen(listing_meeting(text));
    assert_eq!(meeting(r#"prev_state == "D""#).unwrap(), [6]);
    assert_eq!(meeting("next_comm ~ web-* && cpu == 0 || orig_cpu > dest_cpu").unwrap(), [2, 8]);
    assert!(meeting("prev_pdi == 1").unwrap_err().to_string().contains("Nearest: prev_pid"));
}

#[test]
fn a_subject_chooses_the_events_that_it_ran_and_the_waits_that_it_had() {
    for (selection, events, tids) in [
        (subject(|s| s.tids = vec![11, 20]), &[6, 8, 9][..], &[11, 20][..]),
        (subject(|s| s.pids = vec![10]), &[3, 4, 6, 7], &[10, 11]),
        (subject(|s| s.names = vec!["web-?".into()]), &[3, 4, 6, 7], &[10, 11]),
        (subject(|s| s.cgroups = vec!["/shop/web".into()]), &[3, 4, 6, 7], &[10, 11]),
        (subject(|s| s.cgroups = vec!["pool".into()]), &[6], &[11]),
        (subject(|s| (s.pids, s.names) = (vec![10], vec!["*1".into()])), &[6], &[11]),
        (Selection { cpus: vec![1], ..Selection::default() }, &[5, 6], &[11]),
    ] {
        assert_eq!(selected(&selection).unwrap(), events, "{selection:?}");
        assert_eq!(waiters(&selection).unwrap(), tids, "{selection:?}");
    }
}

#[test]
fn a_subject_that_matches_nothing_is_an_error_with_near_matches() {
    for (selection, near) in [
        (subject(|s| s.names = vec!["corn".into()]), "cron"),
        (subject(|s| s.tids = vec![21]), "20 (cron)"),
        (subject(|s| s.cgroups = vec!["/shop/wbe".into()]), "/shop/web"),
    ] {
        for error in [selected(&selection).unwrap_err(), waiters(&selection).unwrap_err()] {
            let message = error.to_string();
            assert!(message.split_once("Nearest").unwrap().1.contains(near), "{message}");
        }
    }
}

#[test]
fn each_value_that_matches_nothing_is_an_error() {
    let cpus = |cpus: &[u32]| Selection { cpus: cpus.into(), ..Selection::default() };
    for (selection, problem) in [
        (subject(|s| s.tids = vec![10, 99_999]), "matches --tid 99999"),
        (subject(|s| s.pids = vec![10, 77]), "matches --pid 77"),
        (subject(|s| s.names = vec!["web-*".into(), "db".into()]), "matches --name db"),
        (subject(|s| s.cgroups = vec!["/shop".into(), "/shop/webs".into()]), "/shop/webs"),
        (cpus(&[7]), "no CPU 7"),
        (cpus(&[0, 4]), "no CPU 4"),
    ] {
        for error in [selected(&selection).unwrap_err(), waiters(&selection).unwrap_err()] {
            assert!(error.to_string().contains(problem), "{error}");
        }
    }
    // The machine has a CPU 3, on which nothing happened.
    assert_eq!(waiters(&cpus(&[1, 3])).unwrap(), [11]);
    assert!(waiters(&cpus(&[3])).unwrap_err().to_string().contains("no events from the chosen"));
}

#[test]
fn a_thread_that_exists_and_never_ran_is_told_so() {
    let mut t = Options::new().record();
    t.thread(10, "web");
    t.thread(30, "spare").cgroup("/spare");
    wait_and_run(&mut t, 10, MS, MS);
    t.thread(40, "late").unannounced();
    wait_and_run(&mut t, 40, 900 * MS, MS);
    let bytes = t.bytes();
    let report = |selection| {
        Latency::of(&mut open(&bytes), &LatencyOptions { selection, ..Default::default() })
    };
    let early = |tids: &[u32]| Selection { to: time(9 * MS), ..subject(|s| s.tids = tids.into()) };
    for selection in [
        subject(|s| s.tids = vec![30]),
        subject(|s| s.cgroups = vec!["/spare".into()]),
        early(&[40]),
    ] {
        let error = report(selection).unwrap_err().to_string();
        assert!(error.contains("exists, but the trace never shows it running"), "{error}");
    }
    assert_eq!(report(early(&[10, 30, 40])).unwrap().coverage.inactive, ["--tid 30", "--tid 40"]);
    let listed =
        listing_of(subject(|s| s.tids = vec![10, 30])).write(&mut open(&bytes), &mut Vec::new());
    assert_eq!(listed.unwrap().inactive_values, 1);
}

#[test]
fn a_window_is_the_same_however_its_times_are_written() {
    for selection in [
        window("0.004", "0.006"),
        window("+3ms", "6000000ns"),
        window("2001-09-09T01:46:40.004Z", "2001-09-09T03:46:40.006+02:00"),
    ] {
        assert_eq!(selected(&selection).unwrap(), [4, 5, 6]);
        assert_eq!(waiters(&selection).unwrap(), [11]);
    }
}

#[test]
fn a_run_counts_for_its_part_in_the_window() {
    let options = TopOptions { selection: window("4ms", "6.5ms"), ..Default::default() };
    let top = Top::of(&mut trace(), &options).unwrap();
    assert_eq!((top.rows[0].run_ns, top.cpu_ns), (Some(2_500_000), Some(5 * MS)));
}

#[test]
fn a_window_outside_the_trace_is_an_error() {
    for (selection, problem) in [
        (window("5", "6"), "after the last event"),
        (window("0", "1us"), "before the first event"),
        (window("6ms", "5ms"), "is after --to"),
    ] {
        for error in [selected(&selection).unwrap_err(), waiters(&selection).unwrap_err()] {
            assert!(error.to_string().contains(problem), "{error}");
        }
    }
}
