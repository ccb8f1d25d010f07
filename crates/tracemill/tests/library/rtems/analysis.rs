//! The scheduler's figures, from the records and from their CTF.

use tracemill::convert::Conversion;
use tracemill::sched::{GroupBy, Top, TopOptions};
use tracemill::{Summary, Trace};
use tracemill_testkit::rtems::{Header, IDLE, Stream, TASK, dump};

use super::{S, US};
use crate::support::{latency, open};

const LONG_NAMES: [&str; 2] = ["a-name-longer-than-linuxs-1", "a-name-longer-than-linuxs-2"];

/// `net` runs throughout. The id after its own passes from one thread to another.
fn day() -> Stream {
    let (net, other) = (TASK, TASK + 1);
    let mut s = Header::default().start();
    s.thread(IDLE, "IDLE").thread(net, "net").thread(other, LONG_NAMES[0]);
    s.cpu(0).anchor(0, S).switch(0, IDLE, net).item("INTERRUPT_ENTRY", 10, 5).item(
        "INTERRUPT_EXIT",
        14,
        5,
    );
    s.switch(100, net, other).item("THREAD_TERMINATE", 120, other.into()).switch(130, other, net);
    s.create(150, other, LONG_NAMES[1])
        .switch(200, net, other)
        .switch(270, other, IDLE)
        .switch(400, IDLE, net);
    s.item("USER_0", 500, 0);
    s
}

/// Each thread's name, and its microseconds on and off the CPU.
fn rows(trace: &mut Trace) -> Vec<(String, u64, Option<u64>)> {
    let top = Top::of(trace, &TopOptions { by: GroupBy::Thread, ..TopOptions::default() }).unwrap();
    top.rows
        .into_iter()
        .map(|row| {
            (row.group.name.unwrap(), row.run_ns.unwrap() / US, row.off_cpu_ns.map(|ns| ns / US))
        })
        .collect()
}

#[test]
fn top_has_run_time_time_off_the_cpu_and_interrupts_before_and_after_conversion() {
    let (mut trace, folder) = (open(&day().bytes), tempfile::tempdir().unwrap());
    Conversion::default().write(&mut trace, folder.path()).unwrap();
    for mut trace in [trace, tracemill::open(folder.path()).unwrap()] {
        let wanted = [
            ("net".into(), 270, Some(230)),
            (LONG_NAMES[1].into(), 70, Some(230)),
            (LONG_NAMES[0].into(), 30, None),
        ];
        assert_eq!(rows(&mut trace), wanted);
        let top = Top::of(&mut trace, &TopOptions::default()).unwrap();
        assert_eq!((top.idle_ns, top.interrupt_ns), (Some(130 * US), Some(4 * US)));
        assert_eq!(top.rows[0].longest_off_cpu_ns, Some(200 * US));
        assert!(!Summary::of(&mut trace).unwrap().analyses["sched latency"].supported);
    }
}

#[test]
fn waits_are_absent_with_the_reason() {
    let report = latency(&day().bytes);
    assert!(report.coverage.absent.waits().unwrap().contains("RTEMS records no wakeups"));
    assert!(report.rows.iter().all(|row| (row.waits, row.preemption_waits) == (None, None)));
}

#[test]
fn dumps_of_two_boots_add_up() {
    let log = dump(&day().bytes, false).repeat(2);
    assert_eq!(rows(&mut open(log.as_bytes()))[0], ("net".into(), 540, Some(460)));
}

#[test]
fn an_id_with_another_name_in_a_later_dump_is_another_thread() {
    let mut s = Header::default().start();
    s.thread(TASK, "disk").cpu(0).anchor(0, S).switch(0, IDLE, TASK).switch(900, TASK, IDLE);
    let log = dump(&day().bytes, false) + &dump(&s.bytes, true);
    let rows = rows(&mut open(log.as_bytes()));
    assert_eq!(rows[..2], [("disk".into(), 900, Some(0)), ("net".into(), 270, Some(230))]);
}

#[test]
fn time_off_the_cpu_leaves_out_what_a_loss_on_any_cpu_may_hide() {
    let mut s = Header { cpus: 2, ..Header::default() }.start();
    s.cpu(0)
        .anchor(0, S)
        .switch(0, IDLE, TASK)
        .switch(10, TASK, IDLE)
        .switch(50, IDLE, TASK)
        .switch(60, TASK, IDLE)
        .switch(67, IDLE, TASK);
    s.cpu(1).anchor(20, S + 20 * US).item("PER_CPU_OVERFLOW", 0, 6).anchor(30, S + 30 * US);
    assert_eq!(rows(&mut open(&s.bytes)), [("0x0a010001".into(), 20, Some(7))]);
}

#[test]
fn a_thread_is_named_and_followed_across_cpus() {
    let mut s = Header { cpus: 2, ..Header::default() }.start();
    // It is made on the CPU whose chunk comes second, and is switched in before it is out.
    s.cpu(0).anchor(0, S).switch(99, IDLE, TASK).switch(200, TASK, IDLE);
    s.cpu(1).anchor(0, S).create(5, TASK, "TA1 ").switch(10, IDLE + 1, TASK).switch(
        100,
        TASK,
        IDLE + 1,
    );
    assert_eq!(rows(&mut open(&s.bytes)), [("TA1 ".into(), 191, Some(0))]);
}
