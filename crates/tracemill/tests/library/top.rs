//! Who used the CPUs.

use tracemill::sched::{Top, TopOptions};
use tracemill_testkit::Recording;
use tracemill_testkit::State::*;

use crate::support::{MS, open};

fn top(t: Recording) -> Top {
    Top::of(&mut open(&t.bytes()), &TopOptions::default()).unwrap()
}

#[test]
fn eight_thousand_short_threads_show_as_one_hog() {
    let mut t = Recording::new();
    t.thread(10, "cron").running_on(0);
    for (tid, start_ns) in (100..8_100).zip((MS..).step_by(MS as usize)) {
        t.at(start_ns).fork(10, tid).wakeup_new(tid).switch(10, Preempted, tid);
        t.at(start_ns + 1).exec(tid, "/bin/job");
        t.at(start_ns + 900_000).exit(tid).switch(tid, Dead, 10);
    }
    let report = top(t);
    let [job, _cron] = &report.rows[..] else { panic!("{} rows", report.rows.len()) };
    assert_eq!((job.group.name.as_deref(), job.group.threads), (Some("job"), 8_000));
    assert_eq!((job.run_ns, job.longest_run_ns), (Some(7_200 * MS), Some(900_000)));
    assert!((job.share.unwrap() - 0.9).abs() < 0.001);
    assert_eq!(report.interrupt_ns, None);
}

#[test]
fn nested_interrupts_are_counted_once() {
    let mut t = Recording::new();
    t.at(MS).switch(0, Runnable, 10);
    t.at(2 * MS).softirq_entry(3);
    t.at(3 * MS).irq_entry(24, "eth0");
    t.at(4 * MS).irq_exit(24);
    t.at(5 * MS).softirq_exit(3);
    t.at(6 * MS).switch(10, Sleeping, 0);
    t.at(7 * MS).local_timer_entry();
    t.at(9 * MS).local_timer_exit();
    let report = top(t);
    assert_eq!((report.cpu_ns, report.idle_ns), (Some(8 * MS), Some(3 * MS)));
    assert_eq!((report.interrupt_ns, report.rows[0].interrupt_ns), (Some(5 * MS), Some(3 * MS)));
}

#[test]
fn time_that_a_loss_hides_is_nobodys() {
    let mut t = Recording::new();
    t.at(MS).switch(0, Runnable, 10);
    t.at(3 * MS).stat_runtime(10, 1);
    t.at(100 * MS).lost(9).stat_runtime(10, 1);
    t.at(104 * MS).switch(10, Sleeping, 0);
    let report = top(t);
    assert_eq!((report.rows[0].run_ns, report.cpu_ns), (Some(6 * MS), Some(6 * MS)));
}
