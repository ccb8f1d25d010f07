//! The monitor's figures, on recordings. `tests/guest` has it on a running kernel.
#![cfg(all(target_os = "linux", feature = "live"))]

use std::collections::BTreeMap;
use std::io::Cursor;

use proptest::prelude::*;
use tracemill::Input;
use tracemill::filter::{Selection, Subject};
use tracemill::live::Monitor;
use tracemill::sched::explain::{Cause, ExplainOptions, Explanation};
use tracemill::sched::{Figures, GroupBy, Latency, LatencyOptions, MeterOptions};
use tracemill_testkit::State::*;
use tracemill_testkit::{Options, Recording, Simulation, Tracepoint};

use crate::support::{MS, caused_ns, open, seeded};

/// The figures after each round.
fn rounds(bytes: &[u8], options: MeterOptions) -> Vec<Figures> {
    let input = Input::from_reader("test", Cursor::new(bytes.to_vec())).unwrap();
    let mut monitor = Monitor::of_recording(input, options).unwrap();
    std::iter::from_fn(|| monitor.advance().unwrap().cloned()).collect()
}

fn totals(bytes: &[u8]) -> Figures {
    rounds(bytes, MeterOptions::default()).pop().unwrap()
}

fn reading(t: &mut Recording, time_ns: u64, path: &str, throttled_ns: u64) {
    t.note(time_ns, [9, 0, 0, throttled_ns], path);
    t.note(time_ns, [11, 0, 0, 0], "");
}

/// Records that the cgroups `paths` have no CPU limit.
fn unlimited(t: &mut Recording, paths: &[&str]) {
    paths.iter().for_each(|path| t.note(0, [8, 0, 0, 0], path));
}

/// `/api` has a quota, and from 1 s on waits 80 ms of each of `periods` periods while a hog runs.
/// `after` is called at the end of each period, with its number from 1.
fn throttled(periods: u64, after: impl Fn(&mut Recording, u64)) -> [u64; 3] {
    let mut t = Options::new().record();
    t.thread(10, "api").cgroup("/api").running_on(0);
    t.thread(20, "hog").cgroup("/batch");
    t.note(0, [8, 20 * MS, 100 * MS, 0], "/api");
    reading(&mut t, 0, "/api", 0);
    for period in 1..=periods {
        t.at((920 + 100 * period) * MS).switch(10, Preempted, 20);
        t.at((1_000 + 100 * period) * MS).switch(20, Preempted, 10);
        after(&mut t, period);
    }
    let causes = &totals(&t.bytes()).cgroups["/api"].causes;
    [Cause::Throttled, Cause::Unknown, Cause::Neighbour].map(|cause| causes[&cause] / MS)
}

fn read_after(t: &mut Recording, period: u64) {
    reading(t, (1_001 + 100 * period) * MS, "/api", 80 * MS * period);
}

#[test]
fn stalls_wait_for_a_late_reading() {
    let split = throttled(4_000, |t, period| {
        if period % 2_000 == 0 {
            read_after(t, period);
        }
    });
    assert_eq!(split, [320_000, 0, 0]);
}

#[test]
fn stalls_that_no_reading_follows_are_unknown() {
    let killed = throttled(15, |t, period| {
        if period == 10 {
            read_after(t, period);
        }
    });
    assert_eq!(killed, [800, 400, 0]);
}

#[test]
fn a_removed_cgroups_stalls_are_known_up_to_its_last_reading() {
    let split = throttled(15, |t, period| match period {
        10 => read_after(t, period),
        12 => t.note(2_201 * MS, [9, 0, 0, 960 * MS], "/api"),
        15 => {
            let (removed, api_id) = (10, 2);
            t.note(2_501 * MS, [removed, api_id, 0, 0], "");
            t.note(2_502 * MS, [11, 0, 0, 0], "");
        }
        _ => {}
    });
    assert_eq!(split, [960, 240, 0]);
}

#[test]
fn without_quotas_whoever_held_the_cpu_is_no_culprit() {
    let mut t = Options::new().record();
    t.thread(10, "web").cgroup("/web").running_on(0);
    t.thread(11, "web").cgroup("/web");
    t.thread(20, "hog").cgroup("/batch");
    t.thread(30, "kworker").cgroup("/");
    t.at(1_000 * MS).switch(10, Preempted, 11);
    t.at(1_003 * MS).wakeup(30).switch(11, Sleeping, 20);
    t.at(1_010 * MS).switch(20, Sleeping, 0);
    t.at(1_012 * MS).switch(0, Runnable, 10);
    t.at(1_013 * MS).switch(10, Sleeping, 30);
    t.at(1_014 * MS).switch(30, Sleeping, 0);

    let figures = totals(&t.bytes());
    let (web, root) = (&figures.cgroups["/web"], &figures.cgroups["/"]);
    let causes = [(Cause::Unknown, 9 * MS), (Cause::Interrupt, 0), (Cause::Own, 3 * MS)];
    assert_eq!((&web.causes, web.culprits.len()), (&causes.into(), 0));
    assert_eq!((&*web.held_by[0].by, web.held_by[0].ns), ("/batch", 7 * MS));
    // The root can have no quota.
    assert_eq!((root.causes[&Cause::Neighbour], root.causes[&Cause::Idle]), (8 * MS, 2 * MS));
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn causes_are_those_of_explain(seed: u64, waking_only: bool) {
        let simulation = Simulation { seed, waking_only, interrupts: true, ..Simulation::default() };
        let (bytes, _) = simulation.record(Options::new());
        let figures = totals(&bytes);
        prop_assert_eq!(figures.cgroups.len(), 3);
        for (path, row) in figures.cgroups {
            let subject = Subject { cgroups: vec![path], ..Subject::default() };
            let options = ExplainOptions { selection: Selection { subject, ..Selection::default() }, ..ExplainOptions::default() };
            let victim = Explanation::of(&mut open(&bytes), None, &options).unwrap().victim;
            prop_assert_eq!(Some(row.waiting_ns()), victim.wait_ns);
            // The recording has no quotas, so the monitor only says who held the CPU.
            let sum = |causes: &[Cause]| causes.iter().map(|&cause| caused_ns(&victim, cause)).sum::<u64>();
            let expected = [
                (Cause::Unknown, sum(&[Cause::Unknown, Cause::Neighbour, Cause::Idle])),
                (Cause::Interrupt, sum(&[Cause::Interrupt])),
                (Cause::Own, sum(&[Cause::Own])),
            ];
            prop_assert_eq!(row.causes, expected.into());
            let neighbours = victim.causes.iter().filter(|share| share.cause == Cause::Neighbour);
            prop_assert_eq!(
                row.held_by.into_iter().map(|held| (Some(held.by), held.ns)).collect::<BTreeMap<_, _>>(),
                neighbours.map(|share| (share.by.clone(), share.ns)).collect()
            );
        }
    }
}

#[test]
fn reclaiming_threads_and_sightings_changes_no_figure() {
    let simulation =
        Simulation { events: 400_000, forks: true, mean_gap_ns: 2 * MS, ..Simulation::default() };
    let (bytes, truth) = simulation.record(Options::new());
    assert!(truth.threads.len() > 4000, "{}", truth.threads.len());
    let (figures, options) =
        (totals(&bytes), LatencyOptions { by: GroupBy::Cgroup, ..LatencyOptions::default() });
    let latency = Latency::of(&mut open(&bytes), &options).unwrap();
    let ours = figures
        .cgroups
        .values()
        .fold([0; 3], |sum, row| [sum[0] + row.run_ns, sum[1] + row.waits(), sum[2] + row.wait_ns]);
    let theirs = latency.rows.iter().fold([0; 3], |sum, row| {
        [sum[0] + row.run_ns.unwrap(), sum[1] + row.waits.unwrap(), sum[2] + row.wait_ns.unwrap()]
    });
    assert_eq!((ours, figures.discarded_waits), (theirs, 0));
}

#[test]
fn the_kernels_count_of_throttling_goes_to_the_long_stalls() {
    let mut t = Options::new().record();
    t.thread(10, "api").cgroup("/pod/api").running_on(0);
    t.thread(11, "log").cgroup("/pod/log");
    t.thread(20, "hog").cgroup("/batch");
    t.note(0, [8, 20 * MS, 100 * MS, 0], "/pod");
    unlimited(&mut t, &["/pod/api", "/pod/log"]);
    reading(&mut t, 0, "/pod", 500 * MS);
    // The hog takes 4 ms. Then the quota stops both cgroups for 80 ms, which the kernel counts once.
    t.at(1_000 * MS).switch(10, Preempted, 20);
    t.at(1_004 * MS).switch(20, Preempted, 10);
    t.at(1_020 * MS).switch(10, Preempted, 20);
    t.at(1_040 * MS).wakeup(11);
    t.at(1_100 * MS).switch(20, Preempted, 10);
    t.at(1_102 * MS).switch(10, Sleeping, 11);
    t.at(1_103 * MS).switch(11, Sleeping, 20);
    reading(&mut t, 1_200 * MS, "/pod", 580 * MS);

    let figures = totals(&t.bytes());
    let split = |path: &str| {
        [Cause::Throttled, Cause::Neighbour].map(|cause| figures.cgroups[path].causes[&cause])
    };
    assert_eq!([split("/pod/api"), split("/pod/log")], [[80 * MS, 4 * MS], [60 * MS, 2 * MS]]);
    assert_eq!(figures.cgroups["/pod/api"].culprits[0].by, "/pod");
    assert!(!figures.cgroups["/batch"].causes.contains_key(&Cause::Throttled));
}

#[test]
fn starvation_shows_while_it_lasts_and_a_loss_ends_it() {
    let mut t = Options::new().record();
    t.thread(10, "web").cgroup("/web").running_on(0);
    t.thread(20, "hog").cgroup("/batch");
    unlimited(&mut t, &["/web"]);
    t.at(1_000 * MS).switch(10, Preempted, 20);
    t.at(3_000 * MS).irq_entry(1, "disk").irq_exit(1);
    t.note(3_000 * MS, [11, 0, 0, 0], "");
    t.at(3_001 * MS).irq_entry(1, "disk").irq_exit(1);
    t.at(4_000 * MS).lost(7);
    t.at(5_000 * MS).switch(20, Preempted, 10);

    let figures = totals(&t.bytes());
    let web = &figures.cgroups["/web"];
    assert_eq!(
        (web.causes[&Cause::Neighbour], web.waits(), web.discarded_waits),
        (2_001 * MS, 0, 1)
    );
    assert_eq!((figures.losses.lost_events, figures.cgroups["/batch"].run_ns), (7, 3_001 * MS));
}

#[test]
fn a_cpu_that_is_only_a_guess_gets_no_blame() {
    let tracepoints = [Tracepoint::Switch, Tracepoint::Waking];
    let mut t = Options::new().cpus(2).tracepoints(&tracepoints).record();
    t.thread(10, "web").cgroup("/web").running_on(0);
    t.thread(20, "hog").cgroup("/batch");
    t.thread(30, "log").cgroup("/log").running_on(1);
    t.at(1_000 * MS).cpu(0).switch(10, Sleeping, 20);
    t.at(1_010 * MS).cpu(1).waking_on(10, 0);
    t.at(1_015 * MS).cpu(1).switch(30, Sleeping, 10);
    t.at(1_020 * MS).cpu(1).switch(10, Sleeping, 0);

    let web = &totals(&t.bytes()).cgroups["/web"];
    assert_eq!((web.causes[&Cause::Unknown], web.waiting_ns()), (5 * MS, 5 * MS));
}

#[test]
fn rows_are_bounded_and_keep_their_sum() {
    let (bytes, _) = Simulation { cgroups: 12, ..Simulation::default() }.record(Options::new());
    let summary = |options| {
        let rows = rounds(&bytes, options).pop().unwrap().cgroups;
        (rows.len(), rows.values().map(|row| row.waiting_ns()).sum::<u64>())
    };
    let (rows, waiting_ns) = summary(MeterOptions::default());
    assert!(rows > 5);
    assert_eq!(
        summary(MeterOptions { most_cgroups: 4, ..MeterOptions::default() }),
        (5, waiting_ns)
    );
    assert_eq!(
        summary(MeterOptions { depth: Some(0), ..MeterOptions::default() }),
        (1, waiting_ns)
    );
}
