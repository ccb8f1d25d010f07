//! What a wait is, and the ways in which one can be invented.

use tracemill::sched::{Edge, GroupBy, Latency, LatencyOptions, WaitKind};
use tracemill_testkit::State::*;
use tracemill_testkit::{Kernel, Options, Recording, Tracepoint};

use crate::support::{MS, latency, open, row, wait_and_run, waits};

#[test]
fn wakeup_and_preemption_waits_are_told_apart() {
    for kernel in [Kernel::V6_1, Kernel::Old] {
        let mut t = Options::new().kernel(kernel).record();
        t.at(MS).waking(10);
        t.at(2 * MS).wakeup(10).wakeup(20);
        t.at(5 * MS).switch(0, Runnable, 10);
        t.at(6 * MS).switch(10, Preempted, 20);
        t.at(13 * MS).switch(20, Killable, 10);
        t.at(15 * MS).switch(10, Sleeping, 0);
        let bytes = t.bytes();
        let report = latency(&bytes);
        let web = row(&report, 10);
        assert_eq!((web.wakeup_waits, web.wakeup_wait_ns), (Some(1), Some(3 * MS)));
        assert_eq!((web.preemption_waits, web.preemption_wait_ns), (Some(1), Some(7 * MS)));
        assert_eq!((web.run_ns, web.max_at_ns), (Some(3 * MS), Some(6 * MS)));
        assert!(report.cut_waits.is_empty());

        let options = LatencyOptions { kind: Some(WaitKind::Wakeup), ..Default::default() };
        let woken = Latency::of(&mut open(&bytes), &options).unwrap();
        assert_eq!(waits(row(&woken, 10)), (1, 3 * MS, 3 * MS));
    }
}

#[test]
fn a_switch_missing_between_two_wakeups_is_no_881_ms_wait() {
    let mut t = Recording::new();
    wait_and_run(&mut t, 10, MS, 20_000);
    t.at(10 * MS).wakeup(10);
    wait_and_run(&mut t, 10, 891 * MS, 30_000);
    let report = latency(&t.bytes());
    assert_eq!(waits(row(&report, 10)), (2, 50_000, 30_000));
    assert_eq!(report.discarded_waits, 1);
}

#[test]
fn events_are_taken_in_time_order_so_there_is_no_9_s_wait() {
    let mut t = Recording::new();
    // The file has all of CPU 0 and then all of CPU 1, as perf copies them.
    t.at(MS).cpu(0).wakeup_on(10, 1);
    t.at(9_001 * MS).cpu(0).switch(0, Runnable, 10);
    t.at(2 * MS).cpu(1).switch(0, Runnable, 10);
    t.at(3 * MS).cpu(1).switch(10, Sleeping, 0);
    t.at(9_000 * MS).cpu(1).wakeup_on(10, 0);
    let report = latency(&t.bytes());
    assert_eq!(waits(row(&report, 10)), (2, 2 * MS, MS));
    assert_eq!((report.discarded_waits, report.coverage.out_of_order), (0, 0));
}

#[test]
fn the_idle_task_never_waits() {
    let mut t = Recording::new();
    t.at(MS).wakeup(10);
    t.at(MS + 5_000).switch(0, Preempted, 10);
    t.at(2 * MS).wakeup(0);
    t.at(900 * MS).switch(10, Sleeping, 0);
    let options = LatencyOptions { histogram: true, ..Default::default() };
    let report = Latency::of(&mut open(&t.bytes()), &options).unwrap();
    assert_eq!(report.rows.len(), 1);
    let buckets = report.total.histogram.unwrap();
    let buckets: Vec<_> = buckets.iter().map(|b| (b.from_ns, b.below_ns, b.count)).collect();
    assert_eq!(buckets, [(4096, 8192, 1)]);
}

#[test]
fn a_timestamp_one_step_back_is_no_wait_near_2_to_the_64() {
    let mut t = Recording::new();
    wait_and_run(&mut t, 10, MS, 7_000);
    t.at(10 * MS).cpu(1).wakeup_on(10, 0);
    t.at(10 * MS - 1).switch(0, Runnable, 10);
    t.at(11 * MS).switch(10, Sleeping, 0);
    let report = latency(&t.bytes());
    assert_eq!(waits(row(&report, 10)), (1, 7_000, 7_000));
    assert_eq!(report.discarded_waits, 1);
}

#[test]
fn an_event_too_late_to_be_sorted_is_counted_and_starts_no_wait() {
    let mut t = Recording::new();
    for second in 1..=5 {
        wait_and_run(&mut t, 10, second * 1_000 * MS, 7_000);
        // Enough to be read, sorted and released before the late event is reached.
        (0..3_000).for_each(|step| _ = t.at((second * 1_000 + 9) * MS + step).stat_runtime(0, 1));
        t.finished_round();
    }
    t.at(1_500 * MS).wakeup(10);
    wait_and_run(&mut t, 10, 6_000 * MS, 7_000);
    let report = latency(&t.bytes());
    assert_eq!((report.total.max_ns, report.coverage.out_of_order), (Some(7_000), 1));
}

#[test]
fn a_tid_is_never_shown_under_the_name_of_its_waker_or_its_process() {
    let mut t = Recording::new();
    t.thread(10, "server").running_on(1);
    t.thread(11, "worker").pid(10).unannounced();
    t.at(MS).cpu(1).wakeup_on(11, 0).fork_thread(10, 12).wakeup_new_on(12, 0);
    t.at(2 * MS).switch(0, Runnable, 11);
    t.at(3 * MS).switch(11, Sleeping, 12);
    t.at(4 * MS).rename(12, "logger");
    t.at(5 * MS).switch(12, Sleeping, 0);
    let report = latency(&t.bytes());
    for (tid, name) in [(10, "server"), (11, "worker"), (12, "logger")] {
        let group = &row(&report, tid).group;
        assert_eq!((group.name.as_deref(), group.pid), (Some(name), Some(10)));
    }
}

#[test]
fn a_thread_that_runs_to_the_end_has_the_name_that_it_took_last() {
    let mut t = Recording::new();
    t.thread(10, "bash");
    t.at(MS).wakeup(10);
    t.at(2 * MS).switch(0, Runnable, 10);
    t.at(3 * MS).exec(10, "/bin/hog");
    t.at(900 * MS).stat_runtime(10, MS);
    assert_eq!(row(&latency(&t.bytes()), 10).group.name.as_deref(), Some("hog"));
}

#[test]
fn a_wait_that_spans_a_loss_is_discarded_and_counted() {
    for losing_cpu in [0, 1] {
        let mut t = Recording::new();
        wait_and_run(&mut t, 10, MS, 5_000);
        t.at(10 * MS).wakeup(10).cpu(1).stat_runtime(0, 1);
        t.at(500 * MS).cpu(losing_cpu).lost(40);
        t.at(501 * MS).switch(0, Runnable, 10);
        t.at(502 * MS).switch(10, Sleeping, 0);
        wait_and_run(&mut t, 10, 600 * MS, 6_000);
        let report = latency(&t.bytes());
        assert_eq!(waits(row(&report, 10)), (2, 11_000, 6_000));
        assert_eq!((report.discarded_waits, report.coverage.losses.lost_events), (1, 40));
        assert!(report.coverage.covered < 0.2 && report.coverage.complete);
    }
}

#[test]
fn a_reused_tid_has_a_row_for_each_life() {
    let mut t = Recording::new();
    t.thread(5, "shell").cgroup("/new").running_on(1);
    t.thread(10, "old").cgroup("/old");
    t.at(MS).wakeup(10);
    t.at(4 * MS).switch(0, Runnable, 10);
    t.at(5 * MS).exit(10).sample_ids(-1, -1).switch(10, Dead, 0);
    t.at(6 * MS).cpu(1).fork(5, 10).wakeup_new_on(10, 0);
    t.at(7 * MS).switch(0, Runnable, 10).exec(10, "/bin/new");
    t.at(8 * MS).switch(10, Sleeping, 0);
    let report = latency(&t.bytes());
    let lives: Vec<_> = (report.rows.iter().filter(|row| row.group.tid == Some(10)))
        .map(|row| (row.group.name.as_deref(), row.group.cgroup.as_deref(), row.wait_ns))
        .collect();
    assert_eq!(
        lives,
        [(Some("old"), Some("/old"), Some(3 * MS)), (Some("new"), Some("/new"), Some(MS))]
    );
}

#[test]
fn threads_starved_from_the_start_or_to_the_end_are_shown_apart() {
    let mut t = Recording::new();
    t.thread(20, "hog").running_on(0);
    t.at(MS).stat_runtime(20, 1);
    t.at(300 * MS).switch(20, Preempted, 30);
    t.at(301 * MS).wakeup(10).switch(30, Sleeping, 20);
    t.at(2_301 * MS).stat_runtime(20, 1);
    let report = latency(&t.bytes());
    let cuts: Vec<_> = (report.cut_waits.iter())
        .map(|cut| (cut.group.tid.unwrap(), cut.cut_by, cut.start_ns, cut.at_least_ns))
        .collect();
    assert_eq!(cuts, [(10, Edge::End, 301 * MS, 2_000 * MS), (30, Edge::Start, MS, 299 * MS)]);
    assert_eq!(waits(&report.total), (1, MS, MS));
}

#[test]
fn a_wakeup_of_a_running_thread_starts_no_wait() {
    let mut t = Recording::new();
    t.at(MS).wakeup(10).switch(0, Runnable, 10);
    t.at(2 * MS).waking(10).wakeup(10);
    t.at(3 * MS).switch(10, Sleeping, 0);
    wait_and_run(&mut t, 10, 500 * MS, 4_000);
    assert_eq!(waits(row(&latency(&t.bytes()), 10)), (2, 4_000, 4_000));
}

#[test]
fn a_waking_just_before_the_switch_out_starts_a_wait_there() {
    let mut t = Options::new().tracepoints(&Tracepoint::PERF_SCHED).record();
    t.at(MS).waking(10).switch(0, Runnable, 10);
    t.at(2 * MS).cpu(1).waking_on(10, 0);
    t.at(3 * MS).switch(10, Sleeping, 0);
    t.at(7 * MS).switch(0, Runnable, 10);
    assert_eq!(waits(row(&latency(&t.bytes()), 10)), (2, 4 * MS, 4 * MS));
}

#[test]
fn without_wakeup_new_a_first_wait_starts_at_the_fork() {
    let mut t = Options::new().without(Tracepoint::WakeupNew).record();
    t.at(MS).wakeup(10).switch(0, Runnable, 10);
    t.at(2 * MS).fork(10, 11).wakeup_new(11);
    t.at(5 * MS).switch(10, Sleeping, 11);
    assert_eq!(waits(row(&latency(&t.bytes()), 11)), (1, 3 * MS, 3 * MS));
}

#[test]
fn a_thread_that_changes_cgroup_waits_in_each() {
    let mut t = Recording::new();
    t.thread(10, "web").cgroup("/before");
    wait_and_run(&mut t, 10, MS, 5_000);
    t.at(10 * MS).wakeup(10).switch(0, Runnable, 10);
    t.at(11 * MS).cgroup_attach(10, "/after").switch(10, Sleeping, 0);
    wait_and_run(&mut t, 10, 20 * MS, 3_000);
    let options = LatencyOptions { by: GroupBy::Cgroup, ..Default::default() };
    let report = Latency::of(&mut open(&t.bytes()), &options).unwrap();
    let rows: Vec<_> = report.rows.iter().map(|r| (r.group.cgroup.as_deref(), r.wait_ns)).collect();
    assert_eq!(rows, [(Some("/before"), Some(5_000)), (Some("/after"), Some(3_000))]);
}

#[test]
fn a_thread_that_runs_after_a_loss_is_not_taken_to_be_waiting() {
    let mut t = Recording::new();
    t.at(MS).switch(0, Runnable, 10);
    t.at(MS + 1_000).wakeup(20);
    t.at(MS + 2_000).lost(3).wakeup(21);
    t.at(MS + 3_000).cpu(1).waking_on(10, 0);
    t.at(30 * MS).cpu(1).wakeup(22);
    let report = latency(&t.bytes());
    assert!(report.cut_waits.iter().all(|cut| cut.group.tid != Some(10)), "{:?}", report.cut_waits);
}
