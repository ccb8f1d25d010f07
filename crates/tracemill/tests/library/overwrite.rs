//! `perf record --overwrite`, whose rings keep only their newest records.

use std::ops::Range;

use tracemill::{Item, Trace};
use tracemill_testkit::State::*;
use tracemill_testkit::{Options, Recording, Tracepoint};

use crate::ftrace::gaps;
use crate::support::{MS, collect, latency, open, row, times};

fn recording(options: Options, ring_bytes: usize) -> Recording {
    let mut t = options.overwrite().record();
    t.use_rings(ring_bytes, true);
    t
}

/// In those milliseconds, 10 runs briefly on CPU 1 in each, and 11 on CPU 0 in every hundredth.
fn work(t: &mut Recording, milliseconds: Range<u64>) {
    for ms in milliseconds {
        for (cpu, tid) in [(1, 10), (0, 11)].into_iter().take(if ms % 100 == 0 { 2 } else { 1 }) {
            t.at(ms * MS).cpu(cpu).wakeup(tid);
            t.at(ms * MS + 1000).cpu(cpu).switch(0, Runnable, tid);
            t.at(ms * MS + 2000).cpu(cpu).switch(tid, Sleeping, 0);
        }
    }
}

fn times_on(cpu: u32, trace: &mut Trace) -> Vec<u64> {
    collect(trace, |item| match item {
        Item::Event(event) if event.cpu() == Some(cpu) => event.time_ns(),
        _ => None,
    })
}

#[test]
fn the_time_before_a_wrapped_ring_starts_is_lost() {
    let new = Options::new;
    for options in [new(), new().pipe(), new().zstd(), new().big_endian().call_chains()] {
        let mut t = recording(options, 16 << 10);
        work(&mut t, 100..1000);
        let bytes = t.bytes();
        let mut trace = open(&bytes);
        let start_ns = times_on(1, &mut trace)[0];
        assert!(start_ns > 900 * MS);
        assert_eq!(gaps(&mut trace), [(Some(1), 100 * MS, start_ns, None)]);
        let report = latency(&bytes);
        assert!(report.coverage.covered < 0.6 && row(&report, 10).run_ns < Some(MS), "{report:?}");
    }
}

#[test]
fn rings_that_never_filled_have_lost_nothing() {
    let mut t = recording(Options::new(), 1 << 20);
    work(&mut t, 101..1000);
    // perf counts what the kernel dropped while it copied the rings at the end.
    t.closing_lost_samples(Tracepoint::Switch, 1, 3);
    assert_eq!(gaps(&mut open(&t.bytes())), []);
}

#[test]
fn each_snapshot_loses_what_was_overwritten_or_dropped_since_the_one_before() {
    let mut t = recording(Options::new(), 16 << 10);
    work(&mut t, 100..110);
    t.snapshot();
    work(&mut t, 110..1000);
    t.snapshot();
    work(&mut t, 1000..1010);
    t.snapshot();
    t.at(1020 * MS).cpu(1).lost(30);
    work(&mut t, 1020..1030);
    let mut trace = open(&t.bytes());
    let resumed_ns = times_on(1, &mut trace)[30];
    let wanted = [
        (Some(1), 109 * MS + 2000, resumed_ns, None),
        (Some(1), 1009 * MS + 2000, 1020 * MS, Some(30)),
    ];
    assert_eq!(gaps(&mut trace), wanted);
    assert!(times(&mut trace).is_sorted() && trace.is_complete());
}
