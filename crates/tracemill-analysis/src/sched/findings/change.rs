//! When waiting rose, and which cause grew.

use std::collections::BTreeMap;

use super::report::{Change, Growth, Rise};
use crate::sched::causes::blockers::BlockerTable;
use crate::sched::causes::breakdown::Bin;
use crate::sched::causes::cause::{Cause, Share};

/// A subject is active once it has had this share of all its running and waiting, and until as
/// little is left. A recording usually starts before the work does, and ends after it.
const FRINGE: f64 = 0.01;
/// The time before a rise must be at least this share of the active time.
const MIN_SHARE_BEFORE: f64 = 0.1;
const MIN_RATIO: f64 = 1.5;
/// By how many standard errors the two means must differ.
const MIN_SCORE: f64 = 4.0;
/// A rise that is over sooner than this is a stall, and not a change.
const MIN_LENGTH_NS: u64 = 150_000_000;

/// Waiting by cause and culprit, in nanoseconds a second.
pub(crate) struct Rates {
    total: f64,
    causes: BTreeMap<(Cause, Option<String>), f64>,
}

impl Rates {
    /// The rates of `causes` over the time that their subject was active.
    pub fn overall(causes: &[Share], bins: &[Bin]) -> Self {
        let seconds = seconds(active(bins));
        let causes: BTreeMap<_, _> = causes
            .iter()
            .map(|share| ((share.cause, share.by.clone()), share.ns as f64 / seconds))
            .collect();
        Self { total: causes.values().sum(), causes }
    }

    fn within(bins: &[Bin], blockers: &BlockerTable<'_>) -> Self {
        let (seconds, mut causes) = (seconds(bins), BTreeMap::new());
        for &((cause, by), ns) in bins.iter().flat_map(|bin| &bin.causes) {
            *causes.entry((cause, blockers.culprit(by))).or_default() += ns as f64 / seconds;
        }
        Self { total: bins.iter().map(|bin| bin.wait_ns as f64).sum::<f64>() / seconds, causes }
    }

    /// From these rates to `after`.
    pub fn rise_to(&self, after: &Self) -> Rise {
        let rate = |rates: &Self, key: &(Cause, Option<String>)| {
            rates.causes.get(key).map_or(0, |&rate| rate as u64)
        };
        let keys: std::collections::BTreeSet<_> =
            self.causes.keys().chain(after.causes.keys()).collect();
        let growth = |key: &(Cause, Option<String>)| Growth {
            cause: key.0,
            by: key.1.clone(),
            before_ns_per_s: rate(self, key),
            after_ns_per_s: rate(after, key),
        };
        let gain = |growth: &Growth| {
            i128::from(growth.after_ns_per_s) - i128::from(growth.before_ns_per_s)
        };
        let mut causes: Vec<_> = keys.into_iter().map(growth).collect();
        causes.sort_by_key(|growth| -gain(growth));
        // Many neighbours who each add a little are one cause.
        let of_cause =
            |cause| causes.iter().filter(|growth| growth.cause == cause).map(gain).sum::<i128>();
        let most = causes
            .iter()
            .take(100)
            .min_by_key(|growth| -of_cause(growth.cause))
            .filter(|most| gain(most) > 0);
        let (cause, by) = (most.map(|most| most.cause), most.and_then(|most| most.by.clone()));
        Rise {
            before_ns_per_s: self.total as u64,
            after_ns_per_s: after.total as u64,
            cause,
            by,
            causes,
        }
    }
}

fn seconds(bins: &[Bin]) -> f64 {
    bins.iter().map(|bin| bin.end_ns - bin.start_ns).sum::<u64>().max(1) as f64 / 1e9
}

/// `bins` without those at either end in which the subject hardly ran or waited.
pub(crate) fn active(bins: &[Bin]) -> &[Bin] {
    let demand = |bin: &Bin| bin.run_ns as f64 + bin.wait_ns as f64;
    let fringe = FRINGE * bins.iter().map(demand).sum::<f64>();
    let quiet = |bins: &mut dyn Iterator<Item = &Bin>| {
        let sums = bins.scan(0.0, |sum, bin| {
            *sum += demand(bin);
            Some(*sum)
        });
        sums.take_while(|&sum| sum < fringe).count()
    };
    &bins[quiet(&mut bins.iter())..bins.len() - quiet(&mut bins.iter().rev())]
}

/// The stretch whose waiting stands out most from all that came before it, if one does.
/// `cycle_ns` is the length of any cycle in the subject's waiting, such as a quota's period.
pub(crate) fn find(bins: &[Bin], cycle_ns: u64, blockers: &BlockerTable<'_>) -> Option<Change> {
    let bins = &in_cycles(active(bins), cycle_ns)[..];
    // Running sums of the waits and of their squares.
    let mut sums = vec![(0.0, 0.0)];
    for wait in bins.iter().map(|bin| bin.wait_ns as f64) {
        let (sum, squares) = sums[sums.len() - 1];
        sums.push((sum + wait, squares + wait * wait));
    }
    let describe = |from: usize, to: usize| {
        let count = (to - from) as f64;
        let mean = (sums[to].0 - sums[from].0) / count;
        (count, mean, (sums[to].1 - sums[from].1 - count * mean * mean).max(0.0))
    };
    let contrast = |&(start, end): &(usize, usize)| {
        let ((n, before, _), (m, after, _)) = (describe(0, start), describe(start, end));
        (after - before) * (n * m / (n + m)).sqrt()
    };
    let first = ((MIN_SHARE_BEFORE * bins.len() as f64) as usize).max(3);
    let stretches =
        (first..bins.len()).flat_map(|start| (start + 2..=bins.len()).map(move |end| (start, end)));
    let (start, end) = stretches.max_by(|a, b| contrast(a).total_cmp(&contrast(b)))?;

    let ((n, before, spread_before), (m, after, spread_after)) =
        (describe(0, start), describe(start, end));
    let deviation = ((spread_before + spread_after) / (n + m - 2.0)).sqrt();
    // Neighbouring bins that share a long wait are not independent, so they count for less.
    let residual =
        |index: usize| bins[index].wait_ns as f64 - if index < start { before } else { after };
    let correlation = (1..end).map(|index| residual(index - 1) * residual(index)).sum::<f64>()
        / (spread_before + spread_after).max(1.0);
    let inflation =
        ((1.0 + correlation.clamp(0.0, 0.9)) / (1.0 - correlation.clamp(0.0, 0.9))).sqrt();
    let is_clear = contrast(&(start, end)) > MIN_SCORE * deviation * inflation
        && after > MIN_RATIO * before
        && bins[end - 1].end_ns - bins[start].start_ns >= MIN_LENGTH_NS;
    let has_fallen =
        bins.len() - end >= first && describe(end, bins.len()).1 < (before + after) / 2.0;
    is_clear.then(|| Change {
        at_ns: bins[start].start_ns,
        until_ns: has_fallen.then(|| bins[end].start_ns),
        rise: Rates::within(&bins[..start], blockers)
            .rise_to(&Rates::within(&bins[start..end], blockers)),
    })
}

/// `bins` joined into ones that are about `cycle_ns` long, so that the cycle is not taken for noise.
fn in_cycles(bins: &[Bin], cycle_ns: u64) -> Vec<Bin> {
    let count =
        (cycle_ns as f64 / 1e9 / seconds(bins) * bins.len() as f64).round().max(1.0) as usize;
    let join = |parts: &[Bin]| Bin {
        start_ns: parts[0].start_ns,
        end_ns: parts[count - 1].end_ns,
        run_ns: parts.iter().fold(0, |sum, part| sum.saturating_add(part.run_ns)),
        wait_ns: parts.iter().fold(0, |sum, part| sum.saturating_add(part.wait_ns)),
        causes: parts.iter().flat_map(|part| part.causes.iter().copied()).collect(),
        ..Bin::default()
    };
    bins.chunks_exact(count).map(join).collect()
}
