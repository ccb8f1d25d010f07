//! What `sched timehist` and `sched map` show, against the simulator's history.

use proptest::prelude::*;
use tracemill::filter::Selection;
use tracemill::sched::{Moment, RunSummary, Switch, Thread, each_switch};
use tracemill_testkit::{Options, Simulation, Slice, Truth};

use crate::simulated::simulations;
use crate::support::{open, seeded};

fn tid(thread: Option<Thread<'_>>) -> Option<u32> {
    thread?.identity().tid
}

/// The run that `switch` ends, and the true time off the CPU, delay and run time.
fn true_run<'a>(truth: &'a Truth, switch: &Switch<'_>) -> (&'a Slice, [Option<u64>; 3]) {
    let ends_here =
        |slice: &&Slice| (Some(slice.cpu), slice.end_ns) == (switch.cpu, switch.time_ns);
    let run = truth.slices.iter().find(ends_here).unwrap();
    let before = truth.slices.iter().rfind(|slice| {
        (slice.tid, slice.incarnation) == (run.tid, run.incarnation) && slice.end_ns <= run.start_ns
    });
    let wait = truth.waits.iter().find(|wait| (wait.tid, wait.end_ns) == (run.tid, run.start_ns));
    let is_first = run.tid == 0 && run.start_ns == truth.first_ns;
    let figures = [
        before.filter(|_| run.tid != 0).map(|before| run.start_ns - before.end_ns),
        wait.map(|wait| wait.end_ns - wait.start_ns),
        (!is_first).then_some(run.end_ns - run.start_ns),
    ];
    (run, figures)
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { max_shrink_iters: 0, ..seeded(40) })]

    #[test]
    fn each_figure_is_true_and_only_a_loss_takes_one_away(
        simulation in simulations(),
        lose_one_in in prop::option::of(100..600_u64),
    ) {
        let (bytes, truth) = Simulation { lose_one_in, ..simulation }.record(Options::new());
        let (mut switches, mut losses, mut runs, mut run_ns) = (0, 0, RunSummary::default(), 0);
        each_switch(&mut open(&bytes), &Selection::default(), |moment| {
            let Moment::Switch(switch) = moment else {
                losses += 1;
                return Ok(());
            };
            let (run, figures) = true_run(&truth, switch);
            assert_eq!(tid(switch.prev), Some(run.tid));
            for (ours, truly) in [switch.off_ns, switch.delay_ns, switch.run_ns].into_iter().zip(figures) {
                assert!(ours == truly || (ours.is_none() && losses > 0), "{ours:?} {truly:?} {run:?}");
            }
            for (cpu, holder) in (0..).zip(switch.holders()).filter(|(_, holder)| holder.is_some()) {
                let mut later = truth.slices.iter().filter(|slice| slice.cpu == cpu);
                let held = later.rfind(|slice| slice.start_ns <= switch.time_ns).unwrap();
                assert_eq!(tid(holder), Some(held.tid), "CPU {cpu} at {}", switch.time_ns);
            }
            runs.add(switch);
            run_ns += switch.run_ns.filter(|_| run.tid != 0).unwrap_or(0);
            switches += 1;
            Ok(())
        })?;
        prop_assert_eq!(losses, truth.losses.len());
        prop_assert!(losses > 0 || switches == truth.slices.len() - simulation.cpus as usize);
        prop_assert_eq!(runs.rows().iter().map(|row| row.run_ns).sum::<u64>(), run_ns);
    }
}
