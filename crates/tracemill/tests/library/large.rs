//! A large file is read by two threads, and a pipe by one. Both must give the same.

use tracemill::sched::{Latency, LatencyOptions, Moment, each_switch};
use tracemill::{Trace, filter::Selection};
use tracemill_testkit::{Options, Simulation};

use crate::support::{file, open};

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
    let (bytes, _) = simulation.record(Options::default());
    assert!(bytes.len() > 9 << 20, "too small for a second thread");
    bytes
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
