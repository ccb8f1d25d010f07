//! What must hold between a whole trace and the same with a part removed.

use std::collections::{BTreeMap, BTreeSet};

use tracemill::filter::Selection;
use tracemill::pauses::{Pauses, PausesOptions};
use tracemill::sched::explain::{Cause, Waits};
use tracemill::sched::{
    Check, CheckOptions, GroupBy, Latency, LatencyOptions, Limit, Metric, Status, Top, TopOptions,
};
use tracemill::{Symbols, Trace};

use super::formats::Pair;
use crate::support::{explain, verdict};

fn open(pair: &Pair) -> [Trace; 2] {
    ["whole", "less"].map(|name| tracemill::open(pair.0.path().join(name)).unwrap())
}

pub fn scheduling(pair: Pair) {
    let [mut whole, mut less] = open(&pair);
    let latency = |trace: &mut Trace| Latency::of(trace, &LatencyOptions::default()).unwrap();
    let (before, after) = (latency(&mut whole), latency(&mut less));
    assert!(before.coverage.is_whole(), "{:?}", before.coverage);
    assert_runs_are_true(&mut whole, &mut less);
    if before.total.waits.is_none() {
        return;
    }
    if after.total.waits.is_some() {
        assert_waits_are_true(&mut whole, &mut less);
        let is_unqualified = after.coverage.is_whole() && after.discarded_waits == 0;
        assert!(
            !is_unqualified || after.total.wait_ns == before.total.wait_ns,
            "{:?}",
            after.total
        );
    }

    let total = &before.total;
    for (metric, value_ns) in [
        (Metric::P50, total.p50_ns),
        (Metric::P99, total.p99_ns),
        (Metric::Mean, total.mean_ns()),
        (Metric::Max, total.max_ns),
        (Metric::Total, total.wait_ns),
    ] {
        let limits = vec![Limit(metric, value_ns.unwrap() - 1)];
        let options = CheckOptions { limits, ..CheckOptions::default() };
        assert_eq!(Check::of(&mut whole, None, &options).unwrap().status, Status::Failed);
        let check = Check::of(&mut less, None, &options).unwrap();
        assert_ne!(check.status, Status::Passed, "{check:?}");
    }
    let is_all_clear = |trace: &mut Trace| {
        let report = explain(trace, Selection::default(), &Symbols::default());
        verdict(&report.victim) == Some((Cause::None, None))
    };
    assert!(is_all_clear(&mut whole) || !is_all_clear(&mut less));
}

/// Each whole wait is one of the whole trace's, and each cut one is a part of one.
fn assert_waits_are_true(whole: &mut Trace, less: &mut Trace) {
    let [truth, found] = [whole, less].map(|trace| {
        let (everything, mut all) = (Selection::default(), BTreeSet::new());
        let waits = Waits::of(trace, &everything, &Symbols::default()).unwrap();
        let result = waits.each(|wait| {
            all.insert((wait.thread.tid, wait.start_ns, wait.start_ns + wait.wait_ns, wait.is_cut));
            Ok(())
        });
        result.map(|()| all).unwrap()
    });
    for &(tid, start_ns, end_ns, is_cut) in found.difference(&truth) {
        let holds_it =
            |real: &(_, u64, u64, _)| real.0 == tid && real.1 <= start_ns && end_ns <= real.2;
        assert!(
            is_cut && (start_ns == end_ns || truth.iter().any(holds_it)),
            "{tid:?} never waited from {start_ns} to {end_ns} (cut: {is_cut})"
        );
    }
}

/// No thread ran, idled or stayed off the CPUs for longer than in the whole trace.
fn assert_runs_are_true(whole: &mut Trace, less: &mut Trace) {
    let [truth, found] = [whole, less].map(|trace| {
        let top =
            Top::of(trace, &TopOptions { by: GroupBy::Thread, ..Default::default() }).unwrap();
        let mut threads = BTreeMap::from([(Some(0), [top.idle_ns.unwrap_or(0), 0, 0])]);
        for row in top.rows {
            let [run, longest, off] = threads.entry(row.group.tid).or_default();
            *run += row.run_ns.unwrap_or(0);
            *longest = row.longest_run_ns.unwrap_or(0).max(*longest);
            *off = row.longest_off_cpu_ns.unwrap_or(0).max(*off);
        }
        threads
    });
    for (tid, figures) in found {
        let is_true = figures.iter().zip(truth[&tid]).all(|(&found, truth)| found <= truth);
        assert!(is_true, "{tid:?}: {figures:?}, where the whole trace has {:?}", truth[&tid]);
    }
}

pub fn pauses(pair: Pair) {
    let [mut whole, mut less] = open(&pair);
    let all = Pauses::of(&mut whole, &PausesOptions::default()).unwrap();
    let lengths = |report: &Pauses| -> BTreeSet<_> {
        report.pauses.iter().map(|pause| (pause.start_ns, pause.duration_ns)).collect()
    };
    let longest_ns = all.pauses.iter().map(|pause| pause.duration_ns).max().unwrap();
    let goal = Some(format!("{}ns/200ms", longest_ns - 1).parse().unwrap());
    let options = PausesOptions { goal, ..PausesOptions::default() };
    let is_met = |report: &Pauses| serde_json::to_value(&report.goal).unwrap()["met"] == true;
    assert!(!is_met(&Pauses::of(&mut whole, &options).unwrap()));
    let rest = Pauses::of(&mut less, &options).unwrap();
    assert!(lengths(&rest).is_subset(&lengths(&all)) && !is_met(&rest), "{rest:?}");
}
