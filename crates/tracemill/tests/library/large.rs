//! Files of many chunks. What they show must not depend on where a chunk ends.

use tracemill::sched::{Latency, LatencyOptions, Moment, each_switch};
use tracemill::{Trace, filter::Selection};
use tracemill_testkit::{Options, Simulation, Tracepoint};

use crate::support::{self, MS, file, open, row};

fn large(lose_one_in: Option<u64>) -> Vec<u8> {
    let simulation = Simulation {
        cpus: 8,
        threads: 400,
        events: 100_000,
        stat_runtime: true,
        ring_bytes: 1 << 16,
        lose_one_in,
        ..Simulation::default()
    };
    simulation.record(Options::default()).0
}

fn latency(trace: &mut Trace) -> serde_json::Value {
    let mut report = serde_json::to_value(Latency::of(trace, &LatencyOptions::default()).unwrap());
    report.as_mut().unwrap()["counts"] = format!("{:?}", trace.infos()[0].records).into();
    report.unwrap()
}

#[test]
fn a_file_gives_what_a_pipe_does() {
    for bytes in [large(None), large(Some(20_000))] {
        let file = file(&bytes);
        let from_file = latency(&mut tracemill::open(&file).unwrap());
        assert!(from_file == latency(&mut open(&bytes)));
    }
}

#[test]
fn a_waker_has_its_cgroup_before_it_first_leaves_its_cpu() {
    let (file, mut wakers) = (file(&large(None)), 0);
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
