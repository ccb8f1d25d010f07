//! trace.dat files of some threads, as from `trace-cmd record -P`.

use proptest::prelude::*;
use tracemill::View;
use tracemill_testkit::State::{self, *};
use tracemill_testkit::trace_dat::TraceDat;
use tracemill_testkit::{Options, Simulation};

use crate::ftrace::{SHAPES, shaped};
use crate::support::{MS, latency, open, plain_history, seeded};

enum Step {
    Switch(u32, State, u32),
    Runtime(u32),
}
use Step::*;

/// A machine with two CPUs, of which one repeats `steps` 20 times, with `step_ns` between them.
fn repeating(steps: &[Step], step_ns: u64) -> Vec<u8> {
    let mut t = TraceDat::new(Options::new());
    t.notes.push((8, 2_u32.to_le_bytes().into()));
    t.names = [(10, "web".into()), (11, "batch".into()), (12, "trace-cmd".into())].into();
    for (n, step) in (1..).zip(steps.iter().cycle().take(20 * steps.len())) {
        let payload = match *step {
            Switch(prev, state, next) => t.switch(prev, state, next),
            Runtime(tid) => t.stat_runtime(tid),
        };
        t.ring("", 1).event(n * step_ns, &payload);
    }
    t.bytes()
}

fn view(bytes: &[u8]) -> View {
    open(bytes).infos()[0].view.clone()
}

/// The threads that have figures, each with its switches.
fn switches(bytes: &[u8]) -> Vec<(u32, u64)> {
    let report = latency(bytes);
    assert!(report.coverage.absent.waits().is_some() && report.coverage.absent.idle_time.is_some());
    let mut rows: Vec<_> =
        report.rows.iter().map(|row| (row.group.tid.unwrap(), row.switches)).collect();
    rows.sort();
    rows
}

#[test]
fn a_thread_that_runs_with_no_events_of_its_own_was_filtered_out() {
    let (to_web, to_batch) = (|| Switch(11, Preempted, 10), || Switch(10, Sleeping, 11));
    let filtered = repeating(&[to_web(), Runtime(10), to_batch()], 1000);
    assert_eq!((view(&filtered), switches(&filtered)), (View::Threads, vec![(10, 20)]));
    // A chosen thread can have a run that is too short to be accounted.
    let brief = repeating(&[to_web(), Runtime(10), to_batch(), to_web(), to_batch()], 1000);
    assert_eq!(switches(&brief), [(10, 40)]);
    for step_ns in [1000, 30 * MS] {
        let whole = repeating(&[to_web(), Runtime(10), to_batch(), Runtime(11)], step_ns);
        assert_eq!(view(&whole), View::Machine);
    }
}

#[test]
fn no_machine_runs_only_one_thread_for_long() {
    let steps = [Switch(0, Runnable, 10), Switch(10, Sleeping, 0)];
    assert_eq!(view(&repeating(&steps, 30 * MS)), View::Threads);
    assert_eq!(view(&repeating(&steps, 10 * MS)), View::Machine);
}

#[test]
fn what_a_whole_machines_trace_lacks_is_no_filter() {
    let work = || [Runtime(10), Switch(10, Preempted, 11), Runtime(11)];
    // trace-cmd leaves out its own events.
    let recorder = [Switch(11, Preempted, 12), Switch(12, Sleeping, 10)];
    // Some kernels miss the switches from idle.
    let from_idle = [Switch(11, Sleeping, 0), Switch(13, Sleeping, 0), Switch(0, Runnable, 10)];
    for rest in [Vec::from(recorder), Vec::from(from_idle)] {
        let steps: Vec<_> = work().into_iter().chain(rest).collect();
        assert_eq!(view(&repeating(&steps, MS)), View::Machine);
    }
}

#[test]
fn only_the_chosen_threads_have_figures() {
    let truth = plain_history(3000);
    let all = latency(&TraceDat::new(Options::new()).replaying(&truth).bytes());
    for (shape, count) in SHAPES.into_iter().zip([1, 2, 3, 2]) {
        let tids: Vec<_> = truth.threads[..count].iter().map(|thread| thread.tid).collect();
        let bytes = shaped(shape, Options::new()).replaying_only(&tids, &truth).bytes();
        let whole = |&tid: &u32| (tid, crate::support::row(&all, tid).switches);
        assert_eq!(view(&bytes), View::Threads);
        assert_eq!(switches(&bytes), tids.iter().map(whole).collect::<Vec<_>>());
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_whole_machine_is_never_taken_for_some_threads(seed: u64, events in 10_u64..400) {
        let simulation = Simulation { seed, events, forks: false, migrations: false, ..Simulation::default() };
        let truth = simulation.record(Options::new()).1;
        prop_assert_ne!(view(&shaped(SHAPES[0], Options::new()).replaying(&truth).bytes()), View::Threads);
    }
}
