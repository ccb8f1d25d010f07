//! Files of many chunks. What they show must not depend on where a chunk ends.

use std::io::Cursor;

use tracemill::filter::Selection;
use tracemill::listing::Listing;
use tracemill::sched::{Latency, LatencyOptions, Moment, each_switch};
use tracemill::{Input, OpenOptions, Trace};
use tracemill_testkit::{Options, Simulation, Tracepoint};

use crate::support::{self, MS, file, row};

fn large(lose_one_in: Option<u64>, options: Options) -> Vec<u8> {
    let simulation = Simulation {
        cpus: 8,
        threads: 400,
        events: 100_000,
        stat_runtime: true,
        ring_bytes: 1 << 16,
        lose_one_in,
        ..Simulation::default()
    };
    simulation.record(options).0
}

/// The report of waits, and a line for each event and loss.
fn shown(open: impl Fn() -> Trace) -> (String, Vec<u8>) {
    let (latency, mut lines) = (Latency::of(&mut open(), &LatencyOptions::default()), Vec::new());
    Listing::default().write(&mut open(), &mut lines).unwrap();
    (serde_json::to_string(&latency.unwrap()).unwrap(), lines)
}

#[test]
fn a_file_gives_what_a_pipe_does() {
    for lose_one_in in [None, Some(20_000)] {
        let file = file(&large(lose_one_in, Options::new()));
        let (latency, lines) = shown(|| tracemill::open(&file).unwrap());
        assert!(lines.iter().filter(|&&byte| byte == b'\n').count() > 90_000);
        // Only pipe mode that is not rewindable is read as it comes, and not from a copy in a file.
        let piped = large(lose_one_in, Options::new().pipe());
        let input = || Input::from_reader("pipe", Cursor::new(piped.clone())).unwrap();
        assert!(
            (latency, lines) == shown(|| OpenOptions::default().open_inputs([input()]).unwrap())
        );
    }
}

#[test]
fn a_waker_has_its_cgroup_before_it_first_leaves_its_cpu() {
    let (file, mut wakers) = (file(&large(None, Options::new())), 0);
    each_switch(&mut tracemill::open(&file).unwrap(), &Selection::default(), |moment| {
        if let Moment::Switch(switch) = moment
            && let Some(waker) = switch.waker.map(|waker| waker.identity())
            && waker.tid != Some(0)
        {
            assert!(waker.cgroup.is_some(), "{waker:?} at {}", switch.time_ns);
            wakers += 1;
        }
        Ok(())
    })
    .unwrap();
    assert!(wakers > 1000);
}

#[test]
fn switch_records_need_no_sample_however_many_there_are() {
    let mut t = Options::new().tracepoints(&[Tracepoint::Wakeup]).switch_events().record();
    t.thread(10, "web");
    for start_ns in (1..=10_000).map(|index| 2 * index * MS) {
        t.at(start_ns).cpu_wide_switch_out(0, true, 10).cpu_wide_switch_in(10, 0);
        t.at(start_ns + MS).cpu_wide_switch_out(10, false, 0).cpu_wide_switch_in(0, 10);
    }
    assert_eq!(row(&support::latency(&t.bytes()), 10).run_ns, Some(10_000 * MS));
}
