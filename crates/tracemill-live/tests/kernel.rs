//! The library against a real kernel. These need root and change cgroups, so `tests/guest/run`
//! runs them, one at a time, in a throwaway machine.
#![cfg(target_os = "linux")]

use std::future::Future;
use std::path::Path;
use std::pin::pin;
use std::process::Command;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tracemill_analysis::sched::{Latency, LatencyOptions};
use tracemill_live::{Capture, CaptureOptions, Target};
use tracemill_model::{Batch, Item, Result};

const GETPPID: &str = "syscalls:sys_enter_getppid";

fn need_guest() {
    assert!(Path::new("/run/guest").exists(), "run this through tests/guest/run");
}

fn cause(events: u64) {
    (0..events).for_each(|_| _ = std::os::unix::process::parent_id());
}

fn of_this_process() -> CaptureOptions {
    need_guest();
    CaptureOptions { target: Target::Process(std::process::id()), ..CaptureOptions::new([GETPPID]) }
}

/// How many events were read and how many lost. It also checks their order.
fn tally(batches: impl IntoIterator<Item = Result<Batch>>) -> (u64, u64) {
    let (mut read, mut lost, mut latest_ns) = (0, 0, 0);
    for batch in batches {
        for item in batch.unwrap().items() {
            let time_ns = match item {
                Item::Event(event) => (read += 1, event.time_ns().unwrap()).1,
                Item::Loss(loss) => (lost += loss.count.unwrap(), loss.from_ns).1,
                Item::Update { .. } => continue,
            };
            assert!(time_ns >= latest_ns, "{item:?} is out of order");
            latest_ns = time_ns;
        }
    }
    (read, lost)
}

fn stopped(capture: Capture) -> Capture {
    capture.stopper().stop();
    capture
}

/// This process's descriptors, threads and rings.
fn holdings() -> [usize; 3] {
    let count = |folder| fs::read_dir(folder).unwrap().count();
    let rings = fs::read_to_string("/proc/self/maps").unwrap().matches("perf_event").count();
    [count("/proc/self/fd"), count("/proc/self/task"), rings]
}

fn soon(mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() && start.elapsed() < Duration::from_secs(10) {
        thread::sleep(Duration::from_millis(20));
    }
    holds()
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut future) = (Waker::from(Arc::new(Unpark(thread::current()))), pin!(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
        }
    }
}

#[test]
#[ignore = "needs the guest"]
fn a_cgroup_is_captured_alone_and_can_be_freed_afterwards() {
    need_guest();
    // The parent hands down no controller: the memory controller's charges would keep a child alive.
    let (parent, child) =
        (Path::new("/sys/fs/cgroup/leak"), Path::new("/sys/fs/cgroup/leak/child"));
    fs::create_dir_all(child).unwrap();
    let is_freed = || {
        fs::read_to_string(parent.join("cgroup.stat")).unwrap().contains("nr_dying_descendants 0")
    };
    let before = holdings();
    let options = CaptureOptions {
        target: Target::Cgroup("/leak/child".into()),
        ..CaptureOptions::new(["sched_process_exec"])
    };
    let mut capture = options.start().unwrap();
    let stopper = capture.stopper();

    Command::new("true").status().unwrap();
    let script = "echo $$ >/sys/fs/cgroup/leak/child/cgroup.procs; exec true";
    let mut member = Command::new("sh").args(["-c", script]).spawn().unwrap();
    member.wait().unwrap();
    let first =
        capture.find_map(|batch| batch.unwrap().events().next()?.get("common_pid")?.as_u64());
    assert_eq!(first, Some(member.id().into()));

    fs::remove_dir(child).unwrap();
    assert!(!is_freed(), "the running capture should hold the cgroup");
    drop(capture);
    assert!(soon(|| holdings() == before), "{:?} is not {before:?}", holdings());
    assert!(soon(is_freed));
    stopper.stop();
    fs::remove_dir(parent).unwrap();
}

#[test]
#[ignore = "needs the guest"]
fn with_a_tiny_ring_read_and_lost_add_up() {
    let capture = CaptureOptions { buffer_bytes: Some(4096), ..of_this_process() }.start().unwrap();
    let stopper = capture.stopper();
    let reader = thread::spawn(|| tally(capture));
    // The threads' births and ends are dropped too, and are no events.
    for pause_ms in [0, 400, 0, 0] {
        let workers: Vec<_> = (0..4).map(|_| thread::spawn(|| cause(2500))).collect();
        workers.into_iter().for_each(|worker| worker.join().unwrap());
        thread::sleep(Duration::from_millis(pause_ms));
    }
    stopper.stop();
    let (read, lost) = reader.join().unwrap();
    assert!(read > 0 && lost > 0, "{read} read, {lost} lost");
    assert_eq!(read + lost, 40_000);
}

#[test]
#[ignore = "needs the guest"]
fn captures_run_side_by_side() {
    let first = of_this_process().start().unwrap();
    cause(100);
    let second = of_this_process().start().unwrap();
    cause(20);
    assert_eq!(tally(stopped(first)), (120, 0));
    cause(3);
    assert_eq!(tally(stopped(second)), (23, 0));
}

#[test]
#[ignore = "needs the guest"]
fn a_lone_event_arrives_though_nothing_follows_it() {
    let mut capture = of_this_process().start().unwrap();
    cause(1);
    block_on(async {
        while capture.receive().await.unwrap().unwrap().events().next().is_none() {}
    });
}

#[test]
#[ignore = "needs the guest"]
fn a_future_ends_with_the_duration_or_when_dropped() {
    let options = CaptureOptions { duration: Some(Duration::from_secs(1)), ..of_this_process() };
    let future = options.start().unwrap().gather();
    cause(7);
    assert_eq!(tally(block_on(future).unwrap().into_iter().map(Ok)), (7, 0));

    assert!(soon(|| holdings()[1] <= 2));
    let before = holdings();
    let mut endless = Box::pin(of_this_process().start().unwrap().gather());
    assert!(endless.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    drop(endless);
    assert_eq!((holdings()[0], holdings()[2]), (before[0], 0));
    assert!(soon(|| holdings() == before));
}

#[test]
#[ignore = "needs the guest"]
fn a_command_is_captured_with_its_children_and_no_others() {
    need_guest();
    let mut command = Command::new("sh");
    command.args(["-c", "/bin/true; /bin/true; sleep 0.3"]);
    let (capture, mut child) =
        CaptureOptions::new(["sched:sched_process_exec"]).spawn(&mut command).unwrap();
    Command::new("true").status().unwrap();
    assert_eq!(tally(capture), (4, 0));
    assert!(child.wait().unwrap().success());
}

#[test]
#[ignore = "needs the guest"]
fn a_capture_can_be_analysed_as_a_trace() {
    need_guest();
    let options = CaptureOptions { scheduling: true, ..CaptureOptions::default() };
    let capture = options.start().unwrap();
    let napper = thread::Builder::new().name("napper".into());
    let naps = napper.spawn(|| (0..20).for_each(|_| thread::sleep(Duration::from_millis(5))));
    naps.unwrap().join().unwrap();
    let latency =
        Latency::of(&mut stopped(capture).into_trace().unwrap(), &LatencyOptions::default())
            .unwrap();
    let row = latency.rows.iter().find(|row| row.group.name.as_deref() == Some("napper")).unwrap();
    assert!(row.waits >= Some(20) && row.group.cgroup.as_deref() == Some("/"), "{row:?}");
}

#[test]
#[ignore = "needs the guest"]
fn a_capture_ends_on_time_though_no_one_reads_it() {
    let duration = Some(Duration::from_secs(4));
    let capture = CaptureOptions { duration, ..of_this_process() }.start().unwrap();
    // Ticks fill the backlog in about three seconds.
    for _ in 0..35 {
        cause(1);
        thread::sleep(Duration::from_millis(100));
    }
    thread::sleep(Duration::from_millis(1500));
    cause(1000);
    let (read, lost) = tally(capture);
    assert!((1..=35).contains(&read) && lost == 0, "{read} read, {lost} lost");
}
