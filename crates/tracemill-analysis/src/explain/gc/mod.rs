//! A JVM's pauses, each split into work and time lost to the kernel's reasons.

mod jvm;
mod report;

use std::cmp::Reverse;
use std::ops::Range;

use tracemill_model::filter::Window;
use tracemill_model::{Error, Result, Symbols, Trace};

use self::jvm::Jvm;
pub use self::report::*;
use super::analysis::Analysis;
use super::reasons::{Disjoint, GcCaveat, NoGc};
use crate::pauses::{Log, Pause, curve, stops};
use crate::sched::causes::cause::Share;
use crate::sched::causes::classifier::Blocker;
use crate::sched::causes::pauses::Split;
use crate::sched::causes::unseen_quota::UnseenQuota;
use crate::sched::findings::finding::QuotaDoubt;
use crate::sched::findings::victims::ThreadGroup;

const WORST: usize = 5;
/// A rise needs this many pauses on each side, this ratio of means, and this many standard errors.
const MIN_PAUSES: usize = 5;
const MIN_RATIO: f64 = 1.25;
const MIN_SCORE: f64 = 4.0;

/// What the JVM says of its pauses, if one of the traces is a JVM's.
pub(crate) fn read(trace: &mut Trace) -> Result<Option<Log>> {
    match Log::recordings(trace).len() {
        0 => Ok(None),
        count if count == trace.infos().len() => Err(Error::Unanswerable(
            "a JFR recording does not show the scheduler. Give a kernel trace of the same time too, or see `tracemill pauses`".into(),
        )),
        _ => Log::read(trace).map(Some),
    }
}

/// Explains the pauses of `log`, or says why not. If `renames`, the JVM's threads in `analysis` take
/// their Java names. `subject` has the entities of the subject, if there is one.
pub(crate) fn explain(
    analysis: &mut Analysis<'_>,
    log: &Log,
    subject: Option<&[usize]>,
    renames: bool,
    symbols: &Symbols,
) -> Result<Result<Gc, NoGc>> {
    let window = analysis.window();
    if let Some(span) =
        log.span.filter(|span| span.to_ns < window.from_ns || span.from_ns > window.to_ns)
    {
        return Err(Error::Unanswerable(Disjoint { kernel: window, jvm: span }.to_string()));
    }
    if let Some(reason) = analysis.coverage.absent.waits() {
        return Ok(Err(NoGc::NoWaits(reason.clone())));
    } else if !analysis.builder.stats.selection.cpus.is_empty() {
        return Ok(Err(NoGc::SomeCpus));
    } else if log.pauses.is_empty() {
        return Ok(Err(NoGc::NoPauses));
    }
    let inside = |shift_ns| {
        let is_inside = move |pause: &&Pause| {
            [pause.start_ns, pause.end_ns()]
                .iter()
                .all(|ns| window.contains(ns.saturating_add_signed(shift_ns)))
        };
        log.pauses.iter().filter(is_inside).collect::<Vec<_>>()
    };
    if inside(0).is_empty() {
        return Ok(Err(NoGc::AllOutside(log.pauses.len())));
    }
    let mut jvm = match Jvm::find(analysis, log, &inside(0), subject)? {
        Ok(jvm) => jvm,
        Err(reason) => return Ok(Err(reason)),
    };
    if renames {
        analysis.machine.full_names.extend(jvm.names.drain(..));
    }
    if subject.is_some_and(|subject| !subject.iter().any(|&entity| jvm.is_member[entity])) {
        return Ok(Err(NoGc::OtherSubject));
    }
    subject.into_iter().flatten().for_each(|&entity| jvm.is_member[entity] = true);
    report(analysis, log, &jvm, &inside(jvm.shift_ns), window, symbols).map(Ok)
}

fn report(
    analysis: &Analysis<'_>,
    log: &Log,
    jvm: &Jvm,
    pauses: &[&Pause],
    window: Window,
    symbols: &Symbols,
) -> Result<Gc> {
    let entities = (0..jvm.is_worker.len()).filter(|&entity| jvm.is_worker[entity]).collect();
    let workers = [ThreadGroup { label: String::new(), entities }];
    let context = analysis.context(analysis.blockers(), &workers, symbols)?;
    let blockers = &context.blockers;
    let mut latest_ns = 0;
    let apart = |pause: &&Pause| {
        let start_ns = pause.start_ns.saturating_add_signed(jvm.shift_ns).max(latest_ns);
        latest_ns = pause.end_ns().saturating_add_signed(jvm.shift_ns).max(start_ns);
        (start_ns, latest_ns)
    };
    let times: Vec<_> = pauses.iter().map(apart).collect();
    let lengths: Vec<_> = times.iter().map(|(start_ns, end_ns)| end_ns - start_ns).collect();
    let unseen = UnseenQuota::over(&context, &workers[0].entities);
    let is_own = |entity: usize| jvm.is_member[entity];
    // The blockers that are not known to be causes, since a quota may have stopped the workers.
    let is_doubtful = |blocker| {
        let (cause, by) = blockers.blame(blocker, is_own);
        let by = by.map(|by| &*blockers.culprits[by as usize]);
        unseen.as_ref().is_some_and(|quota| quota.may_explain(cause, by))
    };
    let splits = context.by_pause(&times, &is_doubtful)?;

    let known = |(blocker, ns)| (if is_doubtful(blocker) { Blocker::Unknown } else { blocker }, ns);
    let lost_in = |range: Range<usize>| {
        splits.pauses[range]
            .iter()
            .flat_map(|split| split.lost_ns.iter().map(|(&by, &ns)| (by, ns)))
    };
    let causes = |range: Range<usize>| {
        causes(&splits.pauses[range.clone()], blockers.shares(lost_in(range).map(known), is_own))
    };
    let mean = |range: Range<usize>| {
        let count = range.len() as u64;
        let causes = causes(range.clone())
            .into_iter()
            .map(|share| GcShare { ns: share.ns / count, ..share });
        MeanPause {
            pauses: count,
            mean_ns: lengths[range].iter().sum::<u64>() / count,
            causes: causes.collect(),
        }
    };
    let mut longest: Vec<_> = (0..pauses.len()).collect();
    longest.sort_by_key(|&index| Reverse(lengths[index]));
    let split_pause = |index: usize| SplitPause {
        pause: Pause { start_ns: times[index].0, ..pauses[index].clone() },
        causes: causes(index..index + 1),
    };
    let lost: Vec<u64> =
        lengths.iter().zip(&splits.pauses).map(|(ns, split)| ns - split.running_ns).collect();
    // Time lost to the kernel varies less than work does, so it shows a rise sooner.
    let rise = [&lost, &lengths].into_iter().filter_map(|series| rise(series));
    let change = rise
        .map(|at| GcChange {
            at_ns: times[at].0,
            before: mean(0..at),
            after: mean(at..pauses.len()),
        })
        .find(|change| change.after.mean_ns as f64 >= MIN_RATIO * change.before.mean_ns as f64);

    let losses = log.losses_in(window);
    let doubt =
        unseen.as_ref().map(|it| QuotaDoubt::of(it, &context.throttles, &analysis.coverage));
    let [gc_ns, stopped_ns] =
        [&log.pauses, &stops::of(log)].map(|all| curve(window, all).pause_ns());
    let caveats = [
        doubt.map(GcCaveat::Quota),
        log.may_lack_pauses(window).then_some(GcCaveat::Lost(losses)),
        (log.unplaced_ns > 0).then_some(GcCaveat::Unplaced(log.unplaced_ns)),
        (stopped_ns / 2 > gc_ns).then(|| GcCaveat::OtherStops(stopped_ns - gc_ns)),
    ];
    Ok(Gc {
        pid: jvm.pid,
        matched_by: jvm.matched_by,
        clock_shift_ns: jvm.shift_ns,
        pauses: pauses.len() as u64,
        pauses_outside: (log.pauses.len() - pauses.len()) as u64,
        pause_ns: lengths.iter().sum(),
        causes: causes(0..pauses.len()),
        held_by: blockers
            .shares(lost_in(0..pauses.len()).filter(|lost| is_doubtful(lost.0)), is_own),
        worker_waits: blockers
            .shares(splits.waits_ns.iter().map(|(&by, &ns)| (by, ns)).map(known), is_own),
        idle_elsewhere_ns: splits.idle_elsewhere_ns,
        change,
        worst: longest.into_iter().take(WORST).map(split_pause).collect(),
        caveats: caveats.iter().flatten().map(ToString::to_string).collect(),
        losses,
    })
}

fn causes(splits: &[Split], lost: Vec<Share>) -> Vec<GcShare> {
    let plain = |cause, part: fn(&Split) -> u64| GcShare {
        cause,
        by: None,
        ns: splits.iter().map(part).sum(),
        names: Vec::new(),
    };
    let lost = lost.into_iter().map(|share| GcShare {
        cause: GcCause::Lost(share.cause),
        by: share.by,
        ns: share.ns,
        names: share.names,
    });
    let own = [
        plain(GcCause::Running, |split| split.running_ns),
        plain(GcCause::Blocked, |split| split.blocked_ns),
    ];
    let mut causes: Vec<_> = own.into_iter().chain(lost).filter(|share| share.ns > 0).collect();
    causes.sort_by_key(|share| Reverse(share.ns));
    causes
}

/// The index from which `series` is clearly higher than before, if there is one.
fn rise(series: &[u64]) -> Option<usize> {
    let values = || series.iter().map(|&ns| ns as f64);
    let (count, total) = (series.len() as f64, values().sum::<f64>());
    let spread = values().map(|value| (value - total / count).powi(2)).sum::<f64>();
    let mut sum = 0.0;
    let contrasts = values().zip(1..series.len()).map(|(value, at)| {
        sum += value;
        let (before, after) = (at as f64, count - at as f64);
        (at, ((total - sum) / after - sum / before) * (before * after / count).sqrt())
    });
    let (at, contrast) = contrasts
        .filter(|&(at, _)| at >= MIN_PAUSES && series.len() - at >= MIN_PAUSES)
        .max_by(|a, b| a.1.total_cmp(&b.1))?;
    let deviation = ((spread - contrast * contrast).max(0.0) / (count - 2.0)).sqrt();
    (contrast > MIN_SCORE * deviation).then_some(at)
}
