//! Quotas of which the kernel itself tells: by an event at each stop, or by the sums in `cpu.stat`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tracemill_model::Context;
use tracemill_model::filter::{Window, ancestors};

use super::finding::{Basis, Quota, QuotaFinding, Stop};
use super::long_stalls::LongStall;
use super::periods::PROMPT_NS;
use super::stalls::USUAL_PERIOD_NS;
use crate::sched::causes::blockers::BlockerTable;
use crate::sched::timeline::{ThrottleEvent, Timeline};

/// The kernel tells of a cgroup and all its descendants within this time.
const WALK_NS: u64 = 2_000_000;
/// A quota's stalls are about equally long. One that is this many times shorter has another cause.
const MAX_SPREAD: u64 = 8;

/// The quotas that the kernel's events show.
pub(super) fn from_events(
    blockers: &BlockerTable<'_>,
    timeline: &Timeline,
    window: Window,
) -> Vec<Quota> {
    let (context, has_gaps) = (&blockers.machine.context, blockers.machine.blind_ns() > 0);
    let mut series = BTreeMap::<_, Vec<_>>::new();
    for event in timeline.throttle_events.iter().filter(|event| event.cpu < timeline.nowhere()) {
        if let Some(path) = context.cgroup_path(event.cgroup) {
            series.entry((&**path, event.cpu)).or_default().push(event);
        }
    }
    let mut stops = BTreeMap::<_, Vec<Stop>>::new();
    for (&(path, cpu), events) in &series {
        let parent = ancestors(path).nth_back(1).and_then(|parent| series.get(&(parent, cpu)));
        let own = without_inherited(events, parent.map_or(&[], Vec::as_slice));
        // Where events are missing, a stop cannot be taken to last for more than a period.
        let longest_ns = if has_gaps { period_ns(context, path) } else { u64::MAX };
        let (mut start_ns, mut found) = (Some(0), Vec::new());
        for event in own.iter().filter(|_| context.quota(path) != Some(None)) {
            let before_ns =
                std::mem::replace(&mut start_ns, event.is_throttled.then_some(event.time_ns));
            if let Some(from_ns) = before_ns.filter(|_| !event.is_throttled) {
                found.push((
                    cpu,
                    from_ns.max(event.time_ns.saturating_sub(longest_ns)),
                    event.time_ns,
                ));
            }
        }
        let open = start_ns.filter(|&ns| ns > 0);
        found.extend(open.map(|ns| (cpu, ns, timeline.end_ns.min(ns.saturating_add(longest_ns)))));
        stops.entry(path).or_default().extend(found);
    }
    stops.into_iter().filter_map(|(path, stops)| quota(path, stops, blockers, window)).collect()
}

/// A cgroup's `events` on one CPU, less one for each that its parent had just then.
fn without_inherited<'a>(
    events: &[&'a ThrottleEvent],
    parents: &[&ThrottleEvent],
) -> Vec<&'a ThrottleEvent> {
    let mut unmatched = [false, true].map(|is_throttled| {
        parents.iter().filter(move |it| it.is_throttled == is_throttled).peekable()
    });
    let is_own = |event: &&ThrottleEvent| {
        let parents = &mut unmatched[usize::from(event.is_throttled)];
        while parents.next_if(|it| it.time_ns + WALK_NS < event.time_ns).is_some() {}
        parents.next_if(|it| it.time_ns <= event.time_ns + WALK_NS).is_none()
    };
    events.iter().copied().filter(is_own).collect()
}

/// Assigns the throttled time in the `cpu.stat` of `path` to its longest stalls: a quota stops a
/// cgroup for the rest of a period, and a neighbour only for a time slice.
pub(super) fn from_counters(
    path: &str,
    stalls: &[LongStall],
    blockers: &BlockerTable<'_>,
    timeline: &Timeline,
    window: Window,
) -> Option<Quota> {
    let context = &blockers.machine.context;
    let (first, last) = context.throttling(path)?;
    let is_habit = 2 * last.throttled_periods.saturating_sub(first.throttled_periods)
        >= last.periods.saturating_sub(first.periods);
    let mut stalls: Vec<_> = stalls.iter().collect();
    stalls.sort_by_key(|stall| {
        (!stall.saw_cpu_go_idle, stall.is_a_neighbours, Reverse(stall.length_ns()))
    });
    let longest_ns =
        stalls.iter().map(|stall| stall.length_ns()).max()?.min(period_ns(context, path));
    let (mut left_ns, mut stops) = (context.throttled_ns(path)?, Vec::new());
    // The kernel also counts time in which nobody waits, so not all of it need have a stall.
    let least_ns = context
        .quota(path)
        .flatten()
        .filter(|it| it.period_ns <= USUAL_PERIOD_NS)
        .map_or(0, |it| it.quota_ns / 2);
    let first_ns = blockers.machine.start_ns.unwrap_or(0) + USUAL_PERIOD_NS;
    let could_be = |stall: &&LongStall| {
        let has_run = stall.begin.recent_ns >= least_ns || stall.begin.start_ns < first_ns;
        stall.saw_cpu_go_idle || (has_run && stall.length_ns() >= longest_ns / MAX_SPREAD)
    };
    for stall in stalls.into_iter().filter(could_be) {
        // The kernel counts a stop once it has ended.
        let ns = match stall.end_ns < timeline.counted_until_ns.min(timeline.end_ns) {
            true => stall.length_ns().min(left_ns),
            false if is_habit => {
                stops.push((stall.begin.cpu, stall.begin.start_ns, stall.end_ns));
                continue;
            }
            false => 0,
        };
        left_ns -= ns;
        stops.push((stall.begin.cpu, stall.begin.start_ns, stall.begin.start_ns + ns));
    }
    quota(path, stops, blockers, window)
}

fn period_ns(context: &Context, path: &str) -> u64 {
    context.quota(path).flatten().map_or(USUAL_PERIOD_NS, |limit| limit.period_ns).max(1)
}

fn quota(
    path: &str,
    mut stops: Vec<Stop>,
    blockers: &BlockerTable<'_>,
    window: Window,
) -> Option<Quota> {
    let context = &blockers.machine.context;
    stops.retain(|(_, from_ns, to_ns)| from_ns < to_ns);
    stops.sort_by_key(|&(.., to_ns)| to_ns);
    let span_ns = stops.last()?.2 - stops.first()?.2;
    let (limit, period_ns) = (context.quota(path).flatten(), period_ns(context, path));
    let shown = &stops[stops.partition_point(|&(.., to_ns)| to_ns < window.from_ns)..];
    let together_ns = PROMPT_NS[3].min(period_ns / 2);
    let throttled_periods = shown.chunk_by(|a, b| b.2 - a.2 < together_ns).count() as u64;
    let counted =
        context.throttling(path).map(|(first, last)| last.periods.saturating_sub(first.periods));
    let passed = (window.to_ns - window.from_ns).div_ceil(period_ns);
    // A cgroup that lived between two readings has no `cpu.max` in the trace.
    let used_ns = || blockers.run_ns_within(path) / (span_ns / period_ns + 1);
    let finding = QuotaFinding {
        cgroup: path.into(),
        or_ancestor: None,
        quota_ns: limit.map_or_else(used_ns, |limit| limit.quota_ns),
        period_ns,
        periods: counted
            .filter(|&count| count > 0)
            .unwrap_or(passed)
            .min(passed)
            .max(throttled_periods),
        throttled_periods,
        basis: if limit.is_some() { Basis::Measured } else { Basis::Inferred },
    };
    Some(Quota { finding, stops })
}
