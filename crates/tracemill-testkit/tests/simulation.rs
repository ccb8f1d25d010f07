//! The simulator's promises about its own history.

use std::collections::HashSet;

use tracemill_testkit::{Options, Simulation, Truth, WaitKind};

fn truth_of(simulation: Simulation) -> Truth {
    simulation.record(Options::new()).1
}

#[test]
fn the_seed_alone_decides_the_bytes() {
    let simulation = Simulation::default();
    let mut without_truth = simulation.fit(Options::new()).record();
    simulation.run(&mut without_truth);
    let bytes = without_truth.bytes();
    assert!(bytes == simulation.record(Options::new()).0);
    assert!(bytes != Simulation { seed: 2, ..simulation }.record(Options::new()).0);
}

#[test]
fn slices_tile_each_cpu_and_each_follows_a_wait() {
    for (cpus, threads) in [(1, 1), (8, 2), (4, 24)] {
        let truth =
            truth_of(Simulation { cpus, threads, interrupts: true, ..Simulation::default() });
        let mut reached = vec![truth.first_ns; cpus as usize];
        for slice in &truth.slices {
            assert_eq!(slice.start_ns, reached[slice.cpu as usize]);
            reached[slice.cpu as usize] = slice.end_ns;
        }
        assert!(reached.iter().all(|&end_ns| end_ns == truth.last_ns));

        let busy = truth.slices.iter().filter(|slice| slice.tid != 0);
        let starts: HashSet<_> = busy.map(|s| (s.tid, s.incarnation, s.cpu, s.start_ns)).collect();
        let ends = truth.waits.iter().map(|w| (w.tid, w.incarnation, w.cpu, w.end_ns)).collect();
        assert_eq!(starts, ends);
    }
}

#[test]
fn a_short_run_has_every_hard_case() {
    let truth = truth_of(Simulation::default());
    assert!(truth.waits.iter().any(|wait| wait.kind == WaitKind::Preemption));
    assert!(truth.waits.iter().any(|wait| !wait.migrations.is_empty()));
    assert!(truth.waits.iter().any(|wait| wait.incarnation > 1));
    assert!(truth.slices.iter().filter(|slice| slice.tid == 0).count() > 50);
    assert!(!truth.open_waits.is_empty());
}

#[test]
fn queues_reach_their_depth() {
    let deep =
        Simulation { threads: 4_000, queue_depth: 1_000, events: 50_000, ..Simulation::default() };
    let truth = truth_of(deep);
    assert!(truth.open_waits.iter().filter(|wait| wait.cpu == 0).count() > 990);
}
