//! The commands on RTEMS records, from a file and from a server on the loopback interface.

use std::io::Write;
use std::net::TcpListener;

use tracemill_testkit::Options;
use tracemill_testkit::rtems::{Header, IDLE, TASK};

use crate::support::{Scratch, shop};

pub fn records() -> Vec<u8> {
    let mut s = Header::default().start();
    s.text("ARCH", 0, "SPARC")
        .text("BSP", 0, "leon3")
        .thread(TASK, "UI1 ")
        .cpu(0)
        .anchor(0, 1_000_000_000);
    s.switch(10, IDLE, TASK).item("INTERRUPT_ENTRY", 20, 7).item("INTERRUPT_EXIT", 25, 7).item(
        "CALLER",
        30,
        0x4000_1234,
    );
    s.create(40, TASK + 1, "a-rather-long-thread-name").switch(50, TASK, TASK + 1).switch(
        80,
        TASK + 1,
        TASK,
    );
    s.item("PER_CPU_OVERFLOW", 0, 12).anchor(900, 1_000_900_000).switch(950, TASK, IDLE);
    s.bytes
}

/// The address of a server that sends `bytes` and disconnects.
fn serve(bytes: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("rtems://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.accept().unwrap().0.write_all(&bytes));
    address
}

#[test]
fn reports() {
    let commands = [
        "info",
        "print",
        "sched top",
        "sched latency",
        "explain",
        "convert -o ctf",
        "print ctf -f babeltrace -e *",
    ];
    insta::assert_snapshot!(Scratch::new(&records()).transcript(&commands));
}

#[test]
fn record_saves_the_stream_and_keeps_an_earlier_file() {
    let scratch = Scratch::new(b"earlier");
    scratch
        .run(&format!("record {} -o perf.data", serve(records())))
        .ends(0, &["wrote perf.data: 9 events, 12 items lost"]);
    let read = |name| std::fs::read(scratch.path(name)).unwrap();
    assert_eq!((read("perf.data"), read("perf.data.old")), (records(), b"earlier".into()));
    assert_eq!(scratch.run(&format!("print {}", serve(records()))).ok(), scratch.run("print").ok());

    scratch
        .run(&format!("record -d 1min {}", serve(records()[..99].into())))
        .ends(3, &["in the middle of an item"]);
    assert_eq!(read("rtems.bin"), records()[..99]);
    scratch.run(&format!("record {}", serve(Vec::new()))).ends(1, &["closed the connection"]);
    assert_eq!(read("rtems.bin").len(), 99);
}

#[test]
#[cfg(unix)]
fn a_recording_is_private_and_goes_through_no_link() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let scratch = Scratch::new(b"earlier");
    scratch.run(&format!("record {}", serve(records()))).ok();
    assert_eq!(scratch.path("rtems.bin").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    symlink("perf.data", scratch.path("link")).unwrap();
    scratch.run(&format!("record -o link {}", serve(records()))).ends(1, &["it is a link"]);
    assert_eq!(std::fs::read(scratch.path("perf.data")).unwrap(), b"earlier");
}

#[test]
fn a_thread_is_chosen_by_its_id_as_printed() {
    let scratch = Scratch::new(&records());
    let decimal = format!("print --tid {TASK}");
    assert_eq!(scratch.run("print --tid 0x0a010001").ok(), scratch.run(&decimal).ok());
}

#[test]
fn misuse_is_2() {
    let scratch = Scratch::new(&shop(Options::new()));
    scratch.run("convert --clock cycles -o ctf").ends(2, &["--clock is for RTEMS"]);
    scratch
        .run(&format!("record {} --keep 1s", serve(records())))
        .ends(2, &["cannot be used with"]);
    scratch.run("record make").ends(2, &["tracemill record -- make"]);
    scratch.run("info rtems://").ends(2, &["rtems://HOST:PORT"]);
}

#[test]
fn a_cpu_that_never_shows_who_ran_is_not_counted_as_shown() {
    let mut s = Header { cpus: 2, ..Header::default() }.start();
    s.cpu(0).anchor(0, 1_000_000_000).switch(10, IDLE, TASK).switch(50, TASK, IDLE);
    s.cpu(1).anchor(0, 1_000_000_000).item("CALLER", 30, 0x4000_1234);
    let scratch = Scratch::new(&s.bytes);
    assert!(scratch.run("sched top").ok().contains("1 of 2 CPUs shown"));
    assert_eq!(scratch.run("sched top --json").json()["unshown_cpus"], 1);
}
