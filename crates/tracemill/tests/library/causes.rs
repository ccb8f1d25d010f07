//! The causes of waits on random machines, against a slow walk over what really happened.

use std::collections::BTreeMap;
use std::ops::Range;

use proptest::prelude::*;
use tracemill::Symbols;
use tracemill::filter::{Selection, Subject};
use tracemill::sched::explain::{Cause, Explanation, Share, TimeSplit, Victim, Waits};
use tracemill_testkit::{
    InterruptKind, Options, Recording, Simulation, State, Thread, Truth, Wait,
};

use crate::simulated::simulations;
use crate::support::{MS, caused_ns, explain, in_cgroup, open, seeded, time};

type Causes = BTreeMap<(Cause, Option<String>), u64>;

/// What happened to some threads within a stretch of time.
struct Twin<'a> {
    truth: &'a Truth,
    window: Range<u64>,
    subject: &'a Subject,
}

impl Twin<'_> {
    fn thread(&self, tid: u32, incarnation: u32) -> &Thread {
        self.truth.threads.iter().find(|t| (t.tid, t.incarnation) == (tid, incarnation)).unwrap()
    }

    fn is_chosen(&self, thread: &Thread) -> bool {
        self.subject.tids.contains(&thread.tid) || self.subject.cgroups.contains(&thread.cgroup)
    }

    fn length(&self, start_ns: u64, end_ns: u64) -> u64 {
        end_ns.min(self.window.end).saturating_sub(start_ns.max(self.window.start))
    }

    fn all_waits(&self) -> impl Iterator<Item = &Wait> {
        self.truth.waits.iter().chain(&self.truth.open_waits)
    }

    fn waits(&self) -> impl Iterator<Item = &Wait> {
        self.all_waits().filter(|wait| self.is_chosen(self.thread(wait.tid, wait.incarnation)))
    }

    /// Cuts `wait` wherever anything happens, and asks of each piece what its CPU was doing.
    fn walk(&self, wait: &Wait, causes: &mut Causes) {
        let overlaps = |start_ns, end_ns| start_ns < wait.end_ns && wait.start_ns < end_ns;
        let Truth { slices, interrupts, .. } = self.truth;
        let slices: Vec<_> = slices.iter().filter(|s| overlaps(s.start_ns, s.end_ns)).collect();
        let interrupts: Vec<_> =
            interrupts.iter().filter(|i| overlaps(i.start_ns, i.end_ns)).collect();
        let mut cuts = vec![wait.start_ns, wait.end_ns];
        cuts.extend(wait.migrations.iter().map(|migration| migration.time_ns));
        cuts.extend(slices.iter().map(|slice| slice.end_ns));
        cuts.extend(interrupts.iter().flat_map(|i| [i.start_ns, i.end_ns]));
        cuts.retain(|ns| (wait.start_ns..=wait.end_ns).contains(ns));
        cuts.sort();
        for piece in cuts.windows(2).filter(|piece| self.length(piece[0], piece[1]) > 0) {
            let moved = wait.migrations.iter().rfind(|migration| migration.time_ns <= piece[0]);
            let cpu = moved.map_or(wait.first_cpu, |migration| migration.cpu);
            let is_here = |on, during: Range<u64>| on == cpu && during.contains(&piece[0]);
            let slice = slices.iter().find(|s| is_here(s.cpu, s.start_ns..s.end_ns)).unwrap();
            // The innermost ends first.
            let blame = match interrupts.iter().find(|i| is_here(i.cpu, i.start_ns..i.end_ns)) {
                Some(interrupt) => (Cause::Interrupt, Some(name(interrupt.kind))),
                None if slice.tid == 0 => (Cause::Idle, None),
                None => match self.thread(slice.tid, slice.incarnation) {
                    holder if self.is_chosen(holder) => (Cause::Own, None),
                    holder => (Cause::Neighbour, Some(holder.cgroup.clone())),
                },
            };
            *causes.entry(blame).or_default() += self.length(piece[0], piece[1]);
        }
    }

    fn causes<'w>(&self, waits: impl Iterator<Item = &'w Wait>) -> Causes {
        let mut causes = Causes::new();
        waits.for_each(|wait| self.walk(wait, &mut causes));
        causes
    }

    /// What is unknown is the time before the thread is first woken.
    fn time(&self, thread: &Thread) -> TimeSplit {
        let life = (thread.tid, thread.incarnation);
        let waits: Vec<_> = self.all_waits().filter(|w| (w.tid, w.incarnation) == life).collect();
        let next_wait = |ns| {
            let later = waits.iter().map(|wait| wait.start_ns).find(|&start_ns| start_ns >= ns);
            later.unwrap_or(u64::MAX)
        };
        let mut time = TimeSplit::default();
        time.unknown_ns = self.length(thread.forked_ns.unwrap_or(0), next_wait(0));
        time.waiting_ns = waits.iter().map(|wait| self.length(wait.start_ns, wait.end_ns)).sum();
        for slice in self.truth.slices.iter().filter(|s| (s.tid, s.incarnation) == life) {
            time.running_ns += self.length(slice.start_ns, slice.end_ns);
            let off_ns = self.length(slice.end_ns, next_wait(slice.end_ns));
            match slice.end_state {
                Some(State::Sleeping | State::Idle) => time.sleeping_ns += off_ns,
                Some(State::Uninterruptible | State::Killable) => time.uninterruptible_ns += off_ns,
                _ => {}
            }
        }
        time
    }

    fn total_time(&self) -> TimeSplit {
        let threads = self.truth.threads.iter().filter(|thread| self.is_chosen(thread));
        threads.map(|thread| self.time(thread)).sum()
    }
}

fn name(kind: InterruptKind) -> String {
    match kind {
        InterruptKind::Hard(irq) => format!("irq {irq} virtio0"),
        InterruptKind::LocalTimer => "local_timer".into(),
        InterruptKind::Soft(1) => "softirq TIMER".into(),
        InterruptKind::Soft(3) => "softirq NET_RX".into(),
        InterruptKind::Soft(_) => "softirq RCU".into(),
    }
}

/// A simulated CPU is idle until its first event, which no reader can know.
fn found(shares: &[Share]) -> Causes {
    summed(shares.iter().map(|share| (share.cause, share.by.as_deref(), share.ns)))
}

fn summed<'a>(parts: impl Iterator<Item = (Cause, Option<&'a str>, u64)>) -> Causes {
    let mut causes = Causes::new();
    for (cause, by, ns) in parts {
        let cause = if cause == Cause::Unknown { Cause::Idle } else { cause };
        *causes.entry((cause, by.map(String::from))).or_default() += ns;
    }
    causes
}

fn assert_sums(victim: &Victim) {
    // Where a loss hides all of a victim's waits, it has no sum and no parts.
    let sum = |shares: &[Share]| {
        (victim.wait_ns.is_some() || !shares.is_empty())
            .then(|| shares.iter().map(|share| share.ns).sum())
    };
    assert_eq!([sum(&victim.causes), sum(&victim.held_by)], [victim.wait_ns; 2]);
    assert_eq!(victim.time.map_or(0, |time| time.waiting_ns), victim.wait_ns.unwrap_or(0));
    if !victim.by_thread.is_empty() {
        assert_eq!(Some(victim.by_thread.iter().map(|thread| thread.time).sum()), victim.time);
        victim.worst.iter().for_each(|stall| assert_eq!(sum(&stall.causes), Some(stall.wait_ns)));
    }
}

fn twin<'a>(report: &Explanation, truth: &'a Truth, subject: &'a Subject) -> Twin<'a> {
    Twin { truth, window: report.coverage.from_ns..report.coverage.to_ns, subject }
}

fn assert_exact(report: &Explanation, truth: &Truth, subject: &Subject) {
    let (victim, twin) = (&report.victim, twin(report, truth, subject));
    assert_sums(victim);
    assert_eq!(found(&victim.causes), twin.causes(twin.waits()));
    let mut lengths: Vec<_> = twin.waits().map(|w| twin.length(w.start_ns, w.end_ns)).collect();
    lengths.sort();
    let longest = lengths.into_iter().rev().filter(|&ns| ns > 0).take(5);
    assert!(victim.worst.iter().map(|stall| stall.wait_ns).eq(longest), "{:?}", victim.worst);
    for stall in &victim.worst {
        let end_ns = stall.start_ns + stall.wait_ns;
        let is_it = |wait: &&Wait| {
            Some(wait.tid) == stall.group.tid
                && (wait.start_ns..wait.end_ns).contains(&stall.start_ns)
        };
        assert_eq!(found(&stall.causes), twin.causes(twin.waits().filter(is_it)));
        assert!(stall.is_open || truth.slices.iter().any(|slice| slice.start_ns == end_ns));
    }
    assert_eq!(victim.time, Some(twin.total_time()));
    let is_whole = |wait: &&Wait| {
        (twin.window.start..=twin.window.end).contains(&wait.end_ns)
            && twin.is_chosen(twin.thread(wait.tid, wait.incarnation))
    };
    let whole = truth.waits.iter().filter(is_whole);
    let mut lengths: Vec<_> = whole.map(|wait| wait.end_ns - wait.start_ns).collect();
    lengths.sort();
    let median_ns = lengths.get(lengths.len().saturating_sub(1) / 2).copied().unwrap_or(0);
    assert!(victim.p50_ns.unwrap_or(0).abs_diff(median_ns) <= median_ns / 128);
}

fn of_threads(tids: impl IntoIterator<Item = u32>) -> Selection {
    let tids = tids.into_iter().map(|index| Simulation::FIRST_TID + index).collect();
    Selection { subject: Subject { tids, ..Subject::default() }, ..Selection::default() }
}

/// Few enough threads that each has run, and so shown its cgroup, by the middle of the trace.
fn crowded(simulation: Simulation) -> Simulation {
    // Until it runs, a thread that was woken before it left its CPU may as well be asleep.
    let early_wakings = !simulation.waking_only;
    Simulation { threads: simulation.threads.clamp(3, 12), early_wakings, ..simulation }
}

/// Ends of a window. The second is at a switch, and so not between the two stages of a wakeup.
fn window(truth: &Truth, (from, to): (f64, f64)) -> (u64, u64) {
    let switch = |share| truth.waits[(truth.waits.len() as f64 * share) as usize].end_ns;
    (switch(from) - 1, switch(to))
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { max_shrink_iters: 0, ..seeded(60) })]

    #[test]
    fn without_loss_causes_and_states_are_exact(
        simulation in simulations().prop_map(crowded),
        ends in prop::option::of((0.1..0.5, 0.6..0.9)),
    ) {
        let (bytes, truth) = simulation.record(Options::new());
        let (from, to) = ends.map(|ends| window(&truth, ends)).unzip();
        let (from, to, mut trace) = (from.and_then(time), to.and_then(time), open(&bytes));
        // Tid 13 is one that is used again and again.
        let mut threads = of_threads([0, 2, 13]);
        threads.subject.tids.retain(|&tid| truth.threads.iter().any(|thread| thread.tid == tid));
        for selection in [in_cgroup("/slice-0/group-0"), threads] {
            let selection = Selection { from, to, ..selection };
            let report = explain(&mut trace, selection.clone(), &Symbols::default());
            assert_exact(&report, &truth, &selection.subject);
        }
        let report = explain(&mut trace, Selection { from, to, ..Default::default() }, &Symbols::default());
        for victim in report.victims.as_ref().unwrap() {
            let subject = in_cgroup(victim.group.cgroup.as_ref().unwrap()).subject;
            let twin = twin(&report, &truth, &subject);
            assert_sums(victim);
            assert_eq!(found(&victim.causes), twin.causes(twin.waits()));
        }
    }

    #[test]
    fn each_wait_has_its_own_causes(
        simulation in simulations().prop_map(crowded),
        ends in prop::option::of((0.1..0.5, 0.6..0.9)),
    ) {
        let (bytes, truth) = simulation.record(Options::new());
        let (from, to) = ends.map(|ends| window(&truth, ends)).unzip();
        let (from, to, mut trace) = (from.and_then(time), to.and_then(time), open(&bytes));
        let everyone = Selection { from, to, ..Selection::default() };
        let report = explain(&mut trace, everyone.clone(), &Symbols::default());
        let waits = Waits::of(&mut trace, &everyone, &Symbols::default()).unwrap();
        let (mut listed, mut unplaced) = (Vec::new(), Vec::new());
        waits.each(|wait| {
            let parts = wait.causes.iter().map(|part| (part.cause, part.by, part.ns));
            let row = (wait.thread.tid.unwrap(), wait.start_ns, summed(parts));
            // The cgroup of a thread that never ran is unknown, and so is who its own are.
            unplaced.extend(wait.thread.cgroup.is_none().then_some((row.0, row.1)));
            listed.extend((wait.wait_ns > 0).then_some(row));
            Ok(())
        }).unwrap();

        let anyone = twin(&report, &truth, &everyone.subject);
        let true_wait = |wait: &Wait| {
            let own = in_cgroup(&anyone.thread(wait.tid, wait.incarnation).cgroup).subject;
            let causes = twin(&report, &truth, &own).causes([wait].into_iter());
            (!causes.is_empty()).then(|| (wait.tid, wait.start_ns.max(anyone.window.start), causes))
        };
        let mut expected: Vec<_> = anyone.all_waits().filter_map(true_wait).collect();
        for rows in [&mut expected, &mut listed] {
            rows.retain(|row| !unplaced.contains(&(row.0, row.1)));
            rows.sort();
        }
        prop_assert_eq!(listed, expected);
    }

    #[test]
    fn with_loss_the_sums_hold_and_nothing_is_invented(
        simulation in simulations().prop_map(crowded),
        one_in in 100..900_u64,
        ends in prop::option::of((0.1..0.5, 0.6..0.9)),
        cpus in prop::collection::vec(Just(0), 0..2),
    ) {
        let (bytes, truth) =
            Simulation { lose_one_in: Some(one_in), ..simulation }.record(Options::new());
        let (from, to) = ends.map(|ends| window(&truth, ends)).unzip();
        let (from, to, mut trace) = (from.and_then(time), to.and_then(time), open(&bytes));
        let everyone = Selection { from, to, cpus, ..Selection::default() };
        let selection = Selection { subject: of_threads([0]).subject, ..everyone.clone() };
        let report = explain(&mut trace, selection.clone(), &Symbols::default());
        let (victim, twin) = (&report.victim, twin(&report, &truth, &selection.subject));
        assert_sums(victim);

        let (ours, true_time) = (victim.time.unwrap(), twin.total_time());
        prop_assert_eq!(ours.span_ns(), report.coverage.duration_ns());
        for ((part, ns), (_, true_ns)) in ours.parts().into_iter().zip(true_time.parts()).take(4) {
            prop_assert!(ns <= true_ns, "{part}: {ours:?} but {true_time:?}");
        }
        let causes = twin.causes(twin.waits());
        for cause in [Cause::Throttled, Cause::Interrupt, Cause::Own] {
            let true_ns = causes.iter().filter(|(blame, _)| blame.0 == cause).map(|(_, ns)| ns);
            prop_assert!(caused_ns(victim, cause) <= true_ns.sum(), "{cause}");
        }
        explain(&mut trace, everyone, &Symbols::default()).victims.unwrap().iter().for_each(assert_sums);
    }
}

/// The causes of the waits of thread 10, which `timeline` makes ready at 1 s while a hog holds CPU 0.
fn causes_beside_a_hog(timeline: impl Fn(&mut Recording)) -> [u64; 3] {
    let mut t = Options::new().cpus(2).record();
    t.thread(20, "hog").running_on(0);
    t.at(999 * MS).switch(0, State::Runnable, 20).cpu(1).switch(30, State::Sleeping, 0);
    timeline(&mut t);
    t.at(1_010 * MS).switch(20, State::Sleeping, 0);
    let (mut trace, mut selection) = (open(&t.bytes()), Selection::default());
    selection.subject.tids.push(10);
    let victim = explain(&mut trace, selection.clone(), &Symbols::default()).victim;
    assert_sums(&victim);
    let mut listed = Vec::new();
    let waits = Waits::of(&mut trace, &selection, &Symbols::default()).unwrap();
    let list = |wait: &tracemill::sched::explain::Wait<'_>| {
        listed.extend(wait.causes.iter().map(|part| (part.cause, part.ns)));
        Ok(())
    };
    waits.each(list).unwrap();
    assert!(victim.causes.iter().map(|share| (share.cause, share.ns)).eq(listed));
    [Cause::Unknown, Cause::Neighbour, Cause::Idle].map(|cause| caused_ns(&victim, cause) / MS)
}

#[test]
fn a_new_thread_waits_where_it_first_runs_unless_it_migrated() {
    let forked = |then: fn(&mut Recording)| {
        causes_beside_a_hog(|t| {
            t.at(1_000 * MS).fork(20, 10);
            then(t);
        })
    };
    fn runs_on_1(t: &mut Recording) {
        t.at(1_003 * MS).cpu(1).switch(0, State::Runnable, 10);
    }
    assert_eq!(forked(runs_on_1), [0, 0, 3]);
    let migrates_first = |t: &mut Recording| {
        t.at(1_002 * MS).migrate(10, 0, 1);
        runs_on_1(t);
    };
    assert_eq!(forked(migrates_first), [2, 0, 1]);
    assert_eq!(forked(|_| {}), [10, 0, 0]);
    assert_eq!(forked(|t| _ = t.at(1_001 * MS).migrate(10, 0, 0)), [1, 9, 0]);
    assert_eq!(forked(|t| _ = t.at(1_001 * MS).wakeup_new_on(10, 1)), [0, 0, 9]);
}

#[test]
fn a_waker_names_only_the_cpu_on_which_a_thread_last_ran() {
    let woken = |is_migration_recorded, cpu, prev| {
        causes_beside_a_hog(|t| {
            let now = t.at(1_000 * MS).waking_on(10, 0);
            if is_migration_recorded {
                now.migrate(10, 0, cpu);
            }
            t.at(1_003 * MS).cpu(cpu).switch(prev, State::Preempted, 10);
            t.at(1_004 * MS).cpu(cpu).switch(10, State::Sleeping, prev);
        })
    };
    assert_eq!(woken(false, 0, 20), [0, 3, 0]);
    assert_eq!(woken(true, 1, 0), [0, 0, 3]);
    assert_eq!(woken(false, 1, 0), [3, 0, 0]);
}

#[test]
fn cpu_stat_decides_whether_a_listed_wait_is_throttling() {
    let cause = |options: Options, throttled_ns| {
        let mut t = options.record();
        t.thread(10, "web").cgroup("/web").running_on(0);
        t.thread(20, "hog").cgroup("/batch");
        t.note(0, [9, 0, 0, 0], "/web");
        t.at(1_000 * MS).switch(10, State::Preempted, 20);
        t.at(1_080 * MS).switch(20, State::Sleeping, 10);
        t.note(1_081 * MS, [9, 1, 1, throttled_ns], "/web");
        let (mut trace, selection, mut cause) = (open(&t.bytes()), in_cgroup("/web"), None);
        let waits = Waits::of(&mut trace, &selection, &Symbols::default()).unwrap();
        let listed = waits.each(|wait| {
            cause = Some(wait.causes[0].cause);
            Ok(())
        });
        listed.map(|()| cause.unwrap()).unwrap()
    };
    for options in
        [Options::new(), Options::new().without(tracemill_testkit::Tracepoint::HrtimerExpire)]
    {
        assert_eq!(cause(options.clone(), 0), Cause::Neighbour);
        assert_eq!(cause(options, 80 * MS), Cause::Throttled);
    }
}
