//! Random machines, against what the simulator knows to have happened.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use tracemill::sched::{Edge, Group, GroupBy, Latency, LatencyOptions, Top, TopOptions};
use tracemill_testkit::{Kernel, Options, Simulation, Slice, Truth, Wait, WaitKind};

use crate::support::{MS, latency, open, seeded};

const EVERY_GROUPING: [GroupBy; 5] =
    [GroupBy::Thread, GroupBy::Process, GroupBy::Name, GroupBy::Cgroup, GroupBy::Cpu];

prop_compose! {
    pub fn simulations()(
        seed in 0..1_000_000_u64,
        (cpus, threads, cgroups, queue_depth) in (1..7_u32, 1..60_u32, 1..6_u32, 1..6_u32),
        mean_gap_ns in select(vec![2_000, 100_000, 3 * MS]),
        ring_bytes in select(vec![1 << 10, 1 << 14, 1 << 20]),
        [waking_only, interrupts, stat_runtime, round_markers] in any::<[bool; 4]>(),
    ) -> Simulation {
        Simulation {
            seed, cpus, threads, cgroups, queue_depth, mean_gap_ns, ring_bytes,
            waking_only, interrupts, stat_runtime, round_markers,
            events: 3_000,
            ..Simulation::default()
        }
    }
}

fn shown(group: &Group, by: GroupBy) -> String {
    let Group { tid, pid, name, cgroup, cpu, .. } = group;
    match by {
        GroupBy::Thread => format!("{tid:?} {pid:?} {name:?} {cgroup:?}"),
        GroupBy::Process => format!("{pid:?}"),
        GroupBy::Name => format!("{name:?}"),
        GroupBy::Cgroup => format!("{cgroup:?}"),
        GroupBy::Cpu => format!("{cpu:?}"),
        _ => unreachable!("{by:?}"),
    }
}

/// The waits and runs that belong in one row.
#[derive(Default)]
struct TrueRow<'a> {
    waits: Vec<&'a Wait>,
    slices: Vec<&'a Slice>,
}

/// The rows by their labels, which two lives of one tid may share.
fn true_rows(truth: &Truth, by: GroupBy) -> impl Iterator<Item = (String, TrueRow<'_>)> {
    let threads: BTreeMap<_, _> =
        truth.threads.iter().map(|t| ((t.tid, t.incarnation), t)).collect();
    let key = |tid, incarnation, cpu| {
        let thread = threads[&(tid, incarnation)].clone();
        let mut group = Group::default();
        (group.tid, group.pid, group.cpu) = (Some(tid), Some(thread.pid), Some(cpu));
        (group.name, group.cgroup) = (Some(thread.name), Some(thread.cgroup));
        (shown(&group, by), if by == GroupBy::Thread { incarnation } else { 0 })
    };
    let mut rows = BTreeMap::<_, TrueRow>::new();
    for wait in &truth.waits {
        rows.entry(key(wait.tid, wait.incarnation, wait.cpu)).or_default().waits.push(wait);
    }
    for slice in truth.slices.iter().filter(|slice| slice.tid != 0) {
        rows.entry(key(slice.tid, slice.incarnation, slice.cpu)).or_default().slices.push(slice);
    }
    rows.into_iter().map(|((label, _), row)| (label, row))
}

fn length(wait: &Wait) -> u64 {
    wait.end_ns - wait.start_ns
}

/// The time in `slice` that interrupts took, by taking only those that lie in no other.
fn interrupted(truth: &Truth, slice: &Slice) -> u64 {
    let inside: Vec<_> = (truth.interrupts.iter())
        .filter(|i| i.cpu == slice.cpu && slice.start_ns <= i.start_ns && i.end_ns <= slice.end_ns)
        .collect();
    let is_outermost =
        |start_ns, end_ns| !inside.iter().any(|o| o.start_ns < start_ns && end_ns < o.end_ns);
    inside
        .iter()
        .filter(|i| is_outermost(i.start_ns, i.end_ns))
        .map(|i| i.end_ns - i.start_ns)
        .sum()
}

fn assert_same<T: Ord + std::fmt::Debug>(by: GroupBy, mut ours: Vec<T>, mut truth: Vec<T>) {
    ours.sort();
    truth.sort();
    let only = |one: &[T], other: &[T]| {
        format!("{:?}", one.iter().filter(|row| !other.contains(row)).collect::<Vec<_>>())
    };
    assert!(ours == truth, "by {by:?}: {} should be {}", only(&ours, &truth), only(&truth, &ours));
}

fn assert_exact_latency(report: &Latency, truth: &Truth) {
    let (by, to_ns) = (report.by, report.coverage.to_ns);
    let ours = report.rows.iter().filter(|row| row.waits > Some(0)).map(|row| {
        let figures = [
            row.wakeup_waits,
            row.wakeup_wait_ns,
            row.preemption_waits,
            row.preemption_wait_ns,
            row.max_ns,
            row.run_ns,
        ];
        (shown(&row.group, by), figures.map(|figure| figure.unwrap_or(0)))
    });
    let expected = true_rows(truth, by).map(|(label, TrueRow { waits, slices })| {
        let of = |kind| waits.iter().filter(move |wait| wait.kind == kind).map(|wait| length(wait));
        let (woken, preempted) = (of(WaitKind::Wakeup), of(WaitKind::Preemption));
        let figures = [
            woken.clone().count() as u64,
            woken.sum(),
            preempted.clone().count() as u64,
            preempted.sum(),
            waits.iter().map(|wait| length(wait)).max().unwrap(),
            slices.iter().map(|slice| slice.end_ns.min(to_ns) - slice.start_ns).sum(),
        ];
        (label, figures)
    });
    assert_same(by, ours.collect(), expected.collect());
    assert_eq!((report.discarded_waits, report.coverage.missed_switches), (0, 0));

    let mut lengths: Vec<_> = truth.waits.iter().map(length).collect();
    lengths.sort();
    for (percent, ours) in [(50, report.total.p50_ns), (99, report.total.p99_ns)] {
        let exact = lengths[(lengths.len() * percent).div_ceil(100) - 1];
        assert!(ours.unwrap().abs_diff(exact) <= exact / 125, "p{percent}: {ours:?}, not {exact}");
    }
    let cuts = report.cut_waits.iter().map(|cut| (cut.group.tid.unwrap(), cut.start_ns));
    let open = truth.open_waits.iter().filter(|wait| wait.start_ns < to_ns);
    let open: BTreeSet<_> = open.map(|wait| (wait.tid, wait.start_ns)).collect();
    // Until it runs, a thread that was woken before it left its CPU may as well be asleep.
    let left: BTreeSet<_> = truth.slices.iter().map(|slice| (slice.tid, slice.end_ns)).collect();
    let cuts: BTreeSet<_> = cuts.collect();
    assert!(cuts.is_subset(&open) && (&open - &cuts).is_subset(&left), "{cuts:?} {open:?}");
}

fn assert_exact_top(report: &Top, truth: &Truth) {
    let (by, from_ns, to_ns) = (report.by, report.coverage.from_ns, report.coverage.to_ns);
    let held = |slice: &Slice| slice.end_ns.min(to_ns) - slice.start_ns.max(from_ns);
    let ours = report.rows.iter().filter(|row| row.group.threads > 0).map(|row| {
        let taken = row.interrupt_ns.filter(|_| by != GroupBy::Cpu);
        (shown(&row.group, by), [row.run_ns, row.longest_run_ns, taken].map(|ns| ns.unwrap_or(0)))
    });
    let expected = true_rows(truth, by).map(|(label, TrueRow { slices, .. })| {
        let runs = || slices.iter().map(|slice| held(slice));
        let taken = slices.iter().filter(|_| by != GroupBy::Cpu).map(|s| interrupted(truth, s));
        (label, [runs().sum(), runs().max().unwrap(), taken.sum()])
    });
    // A thread that gets its CPU at the very end has not run.
    assert_same(by, ours.collect(), expected.filter(|(_, [run_ns, ..])| *run_ns > 0).collect());

    // A CPU that has had no event may not have been recorded.
    let is_seen = |cpu| truth.slices.iter().any(|slice| slice.cpu == cpu && slice.tid != 0);
    if truth.slices.iter().all(|slice| is_seen(slice.cpu)) {
        let idle = truth.slices.iter().filter(|slice| slice.tid == 0);
        assert_eq!(report.idle_ns, Some(idle.map(held).sum()));
        assert_eq!(report.cpu_ns, Some(truth.slices.iter().map(held).sum()));
    }
    let taken: u64 = truth.slices.iter().map(|slice| interrupted(truth, slice)).sum();
    assert_eq!(report.interrupt_ns, (taken > 0).then_some(taken));
}

/// Every maximum is a true wait, every cut wait is a part of one, and no sum is too great.
fn assert_nothing_invented(report: &Latency, truth: &Truth) {
    let mut sums = BTreeMap::<u32, [u64; 3]>::new();
    for row in &report.rows {
        let tid = row.group.tid.unwrap();
        if let Some((max_ns, at_ns)) = row.max_ns.zip(row.max_at_ns) {
            let is_it =
                |wait: &Wait| (wait.tid, wait.start_ns, length(wait)) == (tid, at_ns, max_ns);
            assert!(truth.waits.iter().any(is_it), "{row:?}");
        }
        let figures = [row.waits, row.wait_ns, row.run_ns].map(|figure| figure.unwrap_or(0));
        sums.entry(tid).or_default().iter_mut().zip(figures).for_each(|(sum, more)| *sum += more);
    }
    for (tid, [count, wait_ns, run_ns]) in sums {
        let waits = || truth.waits.iter().filter(|wait| wait.tid == tid).map(length);
        let runs = truth.slices.iter().filter(|s| s.tid == tid).map(|s| s.end_ns - s.start_ns);
        assert!(count <= waits().count() as u64 && wait_ns <= waits().sum(), "waits of {tid}");
        assert!(run_ns <= runs.sum(), "run time of {tid}");
    }
    for cut in &report.cut_waits {
        let holds_it = |wait: &Wait| {
            // `sched_waking` stands in for a `sched_wakeup` that the trace ends before.
            Some(wait.tid) == cut.group.tid
                && (wait.start_ns <= cut.start_ns || cut.cut_by == Edge::End)
                && cut.start_ns + cut.at_least_ns <= wait.end_ns
        };
        assert!(truth.waits.iter().chain(&truth.open_waits).any(holds_it), "{cut:?}");
    }
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { max_shrink_iters: 0, ..seeded(100) })]

    #[test]
    fn without_loss_every_figure_is_exact(
        simulation in simulations(),
        kernel in select(vec![Kernel::V6_1, Kernel::Old]),
    ) {
        let (bytes, truth) = simulation.record(Options::new().kernel(kernel));
        let mut trace = open(&bytes);
        for by in EVERY_GROUPING {
            let report = Latency::of(&mut trace, &LatencyOptions { by, ..Default::default() })?;
            let span = (report.coverage.from_ns, report.coverage.to_ns);
            prop_assert!(simulation.waking_only || span == (truth.first_ns, truth.last_ns));
            assert_exact_latency(&report, &truth);
            let few = Latency::of(&mut trace, &LatencyOptions { by, most_rows: 2, ..Default::default() })?;
            prop_assert!(few.rows.iter().map(|row| &row.group).eq(report.rows.iter().take(2).map(|row| &row.group)));
            prop_assert_eq!((few.rows.len() + few.hidden_rows, few.total.wait_ns), (report.rows.len(), report.total.wait_ns));
            assert_exact_top(&Top::of(&mut trace, &TopOptions { by, ..Default::default() })?, &truth);
        }
    }

    #[test]
    fn with_loss_nothing_is_invented(simulation in simulations(), one_in in 60..600_u64) {
        let (bytes, truth) =
            Simulation { lose_one_in: Some(one_in), ..simulation }.record(Options::new());
        let report = latency(&bytes);
        assert_nothing_invented(&report, &truth);
        let lost: u64 = truth.losses.iter().map(|loss| loss.records).sum();
        prop_assert_eq!(report.coverage.losses.lost_events, lost);
        prop_assert_eq!(report.coverage.missed_switches, 0);
        prop_assert!(report.total.waits > Some(0));
    }

    #[test]
    fn in_a_cut_pipe_nothing_is_invented(simulation in simulations(), cut: Index) {
        let (bytes, truth) = simulation.record(Options::new().pipe());
        // An odd length is inside a record. A cut between two may leave no sign.
        let length = (bytes.len() / 2 + cut.index(bytes.len() / 2 - 2)) | 1;
        let report = latency(&bytes[..length]);
        assert_nothing_invented(&report, &truth);
        prop_assert!(!report.coverage.complete);
    }
}
