//! The scripts that `sched replay` plays.

use proptest::prelude::*;
use tracemill::filter::{Selection, Subject};
use tracemill::sched::Act::*;
use tracemill::sched::{Act, Script};
use tracemill_testkit::State::*;
use tracemill_testkit::{Options, Simulation};

use crate::support::{MS, open, seeded};

fn acts(bytes: &[u8], tids: &[u32]) -> Vec<Vec<Act>> {
    let subject = Subject { tids: tids.into(), ..Subject::default() };
    let script = Script::of(&mut open(bytes), &Selection { subject, ..Selection::default() });
    script.unwrap().parts.into_iter().map(|part| part.acts).collect()
}

#[test]
fn a_script_has_timed_sleeps_and_wakeups_but_no_idling_or_preemption() {
    let mut t = Options::new().record();
    t.thread(10, "server");
    t.thread(11, "helper");
    t.at(1_000 * MS).wakeup(10).switch(0, Runnable, 10);
    t.at(1_003 * MS).wakeup(11);
    t.at(1_004 * MS).switch(10, Preempted, 11);
    t.at(1_006 * MS).switch(11, Sleeping, 10);
    t.at(1_008 * MS).switch(10, Sleeping, 0);
    t.at(1_050 * MS).wakeup(10);
    t.at(1_051 * MS).switch(0, Runnable, 10);
    t.at(1_052 * MS).switch(10, Sleeping, 0);
    let bytes = t.bytes();

    let nap = Sleep { until_ns: 50 * MS, for_ns: 42 * MS };
    let server = vec![Run(3 * MS), Wake(1), Run(3 * MS), nap, Run(MS)];
    assert_eq!(acts(&bytes, &[]), [server, vec![Await, Run(2 * MS)]]);
    // With its waker left out, a thread wakes by the clock.
    assert_eq!(acts(&bytes, &[11]), [[Sleep { until_ns: 3 * MS, for_ns: 3 * MS }, Run(2 * MS)]]);
}

/// Plays a script with no clock, and says whether every part reaches its end.
fn ends(script: &Script) -> bool {
    let mut rests: Vec<_> = script.parts.iter().map(|part| &part.acts[..]).collect();
    let mut given = vec![0u32; rests.len()];
    let is_free =
        |rest: &[Act], given: u32| rest.first().is_some_and(|&act| act != Await || given > 0);
    while let Some(part) = (0..rests.len()).find(|&part| is_free(rests[part], given[part])) {
        match rests[part].split_off_first() {
            Some(Await) => given[part] -= 1,
            Some(&Wake(other)) => given[other] += 1,
            _ => {}
        }
    }
    rests.iter().all(|rest| rest.is_empty()) && given.iter().all(|&left| left == 0)
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn every_script_ends_and_has_the_recorded_work(seed: u64, is_lossy: bool, early_wakings: bool) {
        let lose_one_in = is_lossy.then_some(100);
        let simulation = Simulation { seed, lose_one_in, early_wakings, forks: true, events: 2000, ..Simulation::default() };
        let (bytes, truth) = simulation.record(Options::new());
        let script = Script::of(&mut open(&bytes), &Selection::default()).unwrap();
        prop_assert!(ends(&script));
        prop_assert!(script.parts.iter().any(|part| part.woken_sleeps > 0));
        let all = script.parts.iter().flat_map(|part| &part.acts);
        let planned: u64 = all.map(|act| if let Run(ns) = act { *ns } else { 0 }).sum();
        let busy = truth.slices.iter().filter(|slice| slice.tid != 0);
        let worked: u64 = busy.map(|slice| slice.end_ns - slice.start_ns).sum();
        prop_assert!(planned == worked || (is_lossy && planned < worked), "{planned} of {worked}");
    }
}
