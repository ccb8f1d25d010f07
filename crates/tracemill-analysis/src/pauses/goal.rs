//! Each pause against a goal, and G1's own figure beside the true one.

use super::log::G1Reading;
use super::{Difference, Goal, GoalReport, MmuEvent, MmuTracker, OwnFigure, Pause, Slice};

/// G1 forgets all but this many pauses.
const G1_MEMORY: usize = 64;
/// G1 cuts its figure to whole milliseconds, and times a little less than a pause's event does.
const ROUNDING_NS: u64 = 2_000_000;

/// The pause time in the slice that ends with each of `pauses`, which are starts and ends.
fn track(goal: Goal, memory: usize, pauses: impl Iterator<Item = (u64, u64)>) -> Vec<u64> {
    let mut times = Vec::new();
    let mut tracker =
        MmuTracker::new(goal, |event: MmuEvent| times.push(event.gc_time_ns)).remembering(memory);
    pauses.for_each(|(start_ns, end_ns)| tracker.add_pause(0, start_ns, end_ns));
    times
}

/// The slice that ends with each pause.
fn plain_slices(goal: Goal, pauses: &[Pause]) -> Vec<Slice> {
    let times =
        track(goal, usize::MAX, pauses.iter().map(|pause| (pause.start_ns, pause.end_ns())));
    let slice = |(pause, gc_time_ns): (&Pause, u64)| Slice {
        gc_id: pause.gc_id,
        end_ns: pause.end_ns(),
        goal,
        gc_time_ns,
        own: None,
    };
    pauses.iter().zip(times).map(slice).collect()
}

/// The slice that ends with each stop, with G1's figure for its last GC pause that has one.
/// `of_pauses` are the [`slices`] of the GC pauses.
pub(super) fn stop_slices(goal: Goal, stops: &[Pause], of_pauses: &[Slice]) -> Vec<Slice> {
    let mut slices = plain_slices(goal, stops);
    for gc in of_pauses {
        let index = stops.partition_point(|stop| stop.end_ns() < gc.end_ns);
        let (Some(own), Some(slice)) = (gc.own, slices.get_mut(index)) else { continue };
        let other_ns = slice.gc_time_ns.saturating_sub(gc.gc_time_ns);
        let difference = match slice.gc_time_ns.abs_diff(own.gc_time_ns) {
            ..ROUNDING_NS => None,
            _ if other_ns > gc.gc_time_ns.abs_diff(own.gc_time_ns) => Some(Difference::OtherStops),
            _ => own.difference.or(Some(Difference::Timing)),
        };
        slice.own = Some(OwnFigure { difference, ..own });
    }
    slices
}

/// The index of the pause in which G1 took `reading`. Ids cannot pair them, since JDK 8 gives a
/// reading the next one.
fn pause_of(reading: &G1Reading, pauses: &[Pause]) -> Option<usize> {
    let latest = pauses.partition_point(|pause| pause.start_ns <= reading.time_ns).checked_sub(1);
    latest.filter(|&index| reading.time_ns <= pauses[index].end_ns())
}

/// The most that the pauses can have lasted which G1 counted and the recording lacks. Each is part
/// of G1's figure for its slice, unless it fills that slice.
pub(super) fn max_unrecorded_ns(pauses: &[Pause], readings: &[G1Reading]) -> u64 {
    let unrecorded = readings.iter().filter(|reading| pause_of(reading, pauses).is_none());
    unrecorded.fold(0, |sum, reading| match reading.gc_time_ns.saturating_add(ROUNDING_NS) {
        ns if ns < reading.goal.time_slice_ns => sum.saturating_add(ns),
        _ => u64::MAX,
    })
}

/// The slice that ends with each pause, with G1's figure, and how many of `readings` lie in no pause.
pub(super) fn slices(goal: Goal, pauses: &[Pause], readings: &[G1Reading]) -> (Vec<Slice>, u64) {
    let mut slices = plain_slices(goal, pauses);
    let (mut counted, mut strays) = (Vec::new(), Vec::new());
    for reading in readings {
        match pause_of(reading, pauses) {
            Some(index) => counted.push((index, reading)),
            None => strays.push(reading.time_ns),
        }
    }
    let as_g1 = |memory| {
        track(
            goal,
            memory,
            counted.iter().map(|&(index, reading)| (pauses[index].start_ns, reading.time_ns)),
        )
    };
    let whole = track(
        goal,
        usize::MAX,
        counted.iter().map(|&(index, _)| (pauses[index].start_ns, pauses[index].end_ns())),
    );
    let figures = as_g1(G1_MEMORY).into_iter().zip(as_g1(usize::MAX)).zip(whole);
    for (&(index, reading), ((limited_ns, unlimited_ns), whole_ns)) in counted.iter().zip(figures) {
        let from_ns = reading.time_ns.saturating_sub(goal.time_slice_ns);
        let has_stray = strays
            .get(strays.partition_point(|&ns| ns < from_ns))
            .is_some_and(|&ns| ns < reading.time_ns);
        let is_checkable = !has_stray && from_ns >= pauses[0].start_ns;
        let (true_ns, own_ns) = (slices[index].gc_time_ns, reading.gc_time_ns);
        let gaps = [
            (true_ns.saturating_sub(whole_ns), Difference::UncountedPauses),
            (unlimited_ns - limited_ns, Difference::ForgottenPauses),
            (
                (whole_ns.saturating_sub(unlimited_ns))
                    .saturating_add(limited_ns.saturating_sub(own_ns)),
                Difference::Timing,
            ),
        ];
        let difference = match gaps.into_iter().max_by_key(|gap| gap.0) {
            _ if true_ns.abs_diff(own_ns) < ROUNDING_NS => None,
            _ if own_ns > true_ns && !is_checkable => Some(Difference::UnrecordedPauses),
            Some((_, largest)) if own_ns < true_ns => Some(largest),
            _ => Some(Difference::Timing),
        };
        let own = OwnFigure {
            gc_time_ns: own_ns,
            recomputed_ns: is_checkable.then_some(limited_ns),
            difference,
        };
        slices[index].own = (reading.goal.time_slice_ns == goal.time_slice_ns).then_some(own);
    }
    (slices, strays.len() as u64)
}

impl GoalReport {
    /// `readings` are all that the collector gave at the chosen times.
    pub(super) fn new(
        goal: Goal,
        is_own: bool,
        slices: Vec<Slice>,
        readings: &[G1Reading],
    ) -> Self {
        let violations: Vec<_> =
            slices.iter().filter(|slice| slice.gc_time_ns > goal.max_gc_time_ns).copied().collect();
        let own = || {
            readings
                .iter()
                .filter(|reading| reading.goal.time_slice_ns == goal.time_slice_ns)
                .map(|reading| reading.gc_time_ns)
        };
        Self {
            goal,
            is_own,
            // G1 may have counted pauses from before the recording.
            met: Some(violations.is_empty() && own().all(|ns| ns <= goal.max_gc_time_ns)),
            worst: slices.iter().rev().max_by_key(|slice| slice.gc_time_ns).copied(),
            own_worst_ns: own().max(),
            own_violations: own()
                .next()
                .map(|_| own().filter(|&ns| ns >= goal.max_gc_time_ns).count() as u64),
            violations,
            events: slices,
        }
    }
}
