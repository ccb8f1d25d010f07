//! Distributions of durations, small enough to keep one for each of 50,000 threads.

use serde::Serialize;

/// Up to this many values are kept as they are.
const MAX_EXACT: u32 = 256;
/// Each power of two is split into 2^6 buckets, so a bucket's middle is within 0.8% of its values.
const PRECISION: u32 = 6;

/// Durations in nanoseconds. Quantiles are exact for up to 256 values, and beyond that within 0.8%.
#[derive(Clone, Debug)]
pub struct Histogram(Form);

#[derive(Clone, Debug)]
enum Form {
    /// Seven bits to a byte, the lowest first. A set top bit says that more follow.
    Exact { count: u32, bytes: Vec<u8> },
    /// Counts for the buckets from `first` on: only the span that is in use.
    Buckets { first: u32, counts: Vec<u32> },
}

/// How many durations lie between two neighbouring powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Bucket {
    /// The least duration in the bucket.
    pub from_ns: u64,
    /// The least duration in the next one.
    pub below_ns: u64,
    /// How many there are.
    pub count: u64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self(Form::Exact { count: 0, bytes: Vec::new() })
    }
}

impl Histogram {
    /// Adds one duration.
    #[inline(always)]
    pub fn add(&mut self, ns: u64) {
        if let Form::Buckets { first, counts } = &mut self.0
            && let Some(count) = counts.get_mut(bucket(ns).wrapping_sub(*first) as usize)
        {
            *count = count.saturating_add(1);
        } else {
            self.add_many(ns, 1);
        }
    }

    #[inline(never)]
    fn add_many(&mut self, mut ns: u64, times: u32) {
        match &mut self.0 {
            Form::Exact { count, bytes } if times == 1 && *count < MAX_EXACT => {
                while ns >= 0x80 {
                    bytes.push(ns as u8 | 0x80);
                    ns >>= 7;
                }
                bytes.push(ns as u8);
                *count += 1;
            }
            Form::Exact { bytes, .. } => {
                let bytes = std::mem::take(bytes);
                self.0 = Form::Buckets { first: bucket(ns), counts: vec![times] };
                unpacked(&bytes).for_each(|ns| self.add(ns));
            }
            Form::Buckets { first, counts } => {
                let index = bucket(ns);
                // The span grows by whole powers of two, so that it seldom has to.
                let octave = index >> PRECISION << PRECISION;
                let below = first.saturating_sub(octave);
                let above =
                    (octave + (1 << PRECISION)).saturating_sub(*first + counts.len() as u32);
                if below + above > 0 {
                    let zeros = |count: u32| vec![0; count as usize];
                    *counts = [&zeros(below)[..], counts, &zeros(above)].concat();
                    *first -= below;
                }
                let count = &mut counts[(index - *first) as usize];
                *count = count.saturating_add(times);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn is_exact(&self) -> bool {
        matches!(self.0, Form::Exact { .. })
    }

    /// Adds all the durations of `other`.
    pub fn merge(&mut self, other: &Self) {
        match (&self.0, &other.0) {
            (Form::Exact { count: 0, .. }, _) => self.clone_from(other),
            (_, Form::Exact { bytes, .. }) => unpacked(bytes).for_each(|ns| self.add(ns)),
            _ => other.values().into_iter().for_each(|(ns, times)| self.add_many(ns, times)),
        }
    }

    /// Each duration, or the middle of each bucket, and how often it occurs; in order.
    fn values(&self) -> Vec<(u64, u32)> {
        match &self.0 {
            Form::Exact { count, bytes } => {
                let mut values = Vec::with_capacity(*count as usize);
                values.extend(unpacked(bytes).map(|ns| (ns, 1)));
                values.sort_unstable_by_key(|&(ns, _)| ns);
                values
            }
            Form::Buckets { first, counts } => {
                let used = (*first..).zip(counts).filter(|&(_, &count)| count > 0);
                used.map(|(index, &count)| (middle(index), count)).collect()
            }
        }
    }

    /// For each of `shares` (0 to 1), the least duration that so many of them do not exceed.
    /// `None` if there are no durations.
    pub fn quantiles<const N: usize>(&self, shares: [f64; N]) -> Option<[u64; N]> {
        let values = self.values();
        let &(greatest, _) = values.last()?;
        let total: u64 = values.iter().map(|&(_, times)| u64::from(times)).sum();
        Some(shares.map(|share| {
            // 0.99 × 100 must be rank 99, whichever way the product was rounded.
            let (rank, mut seen) = ((share * total as f64 - 1e-6).ceil() as u64, 0);
            let found = values.iter().find(|&&(_, times)| {
                seen += u64::from(times);
                seen >= rank
            });
            found.map_or(greatest, |&(ns, _)| ns)
        }))
    }

    /// Counts by power of two, from the first bucket that is used to the last.
    pub fn buckets(&self) -> Vec<Bucket> {
        let mut buckets: Vec<Bucket> = Vec::new();
        let starting =
            |from_ns: u64| Bucket { from_ns, below_ns: from_ns.saturating_mul(2).max(1), count: 0 };
        for (ns, times) in self.values() {
            let from_ns = ns.checked_ilog2().map_or(0, |power| 1 << power);
            while buckets.last().is_none_or(|last| last.from_ns < from_ns) {
                buckets.push(starting(buckets.last().map_or(from_ns, |last| last.below_ns)));
            }
            buckets.last_mut().expect("one was just added").count += u64::from(times);
        }
        buckets
    }
}

fn unpacked(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let value = |bytes: &[u8]| bytes.iter().rfold(0, |ns, &byte| ns << 7 | u64::from(byte & 0x7f));
    bytes.split_inclusive(|&byte| byte < 0x80).map(value)
}

#[inline(always)]
fn bucket(ns: u64) -> u32 {
    let shift = (ns | 1 << PRECISION).ilog2() - PRECISION;
    (shift << PRECISION) + (ns >> shift) as u32
}

fn middle(bucket: u32) -> u64 {
    let shift = (bucket >> PRECISION).saturating_sub(1);
    (u64::from(bucket - (shift << PRECISION)) << shift) + ((1 << shift) >> 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn durations() -> impl Strategy<Value = Vec<u64>> {
        prop::collection::vec(
            (any::<u64>(), 0..64u32).prop_map(|(bits, shift)| bits >> shift),
            1..400,
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn merged_quantiles_agree_with_a_sorted_list(left in durations(), right in durations()) {
            let mut histograms = [Histogram::default(), Histogram::default()];
            for (histogram, values) in histograms.iter_mut().zip([&left, &right]) {
                values.iter().for_each(|&ns| histogram.add(ns));
            }
            let [mut merged, other] = histograms;
            merged.merge(&other);
            let mut all = [left, right].concat();
            all.sort_unstable();

            for percent in [1, 50, 99, 100] {
                let exact = all[(percent * all.len()).div_ceil(100) - 1];
                let [got] = merged.quantiles([percent as f64 / 100.0]).unwrap();
                let allowed = if all.len() <= MAX_EXACT as usize { 0 } else { exact / 128 };
                prop_assert!(got.abs_diff(exact) <= allowed, "p{percent}: {got} for {exact}");
            }
            for Bucket { from_ns, below_ns, count } in merged.buckets() {
                let inside = |&&ns: &&u64| from_ns <= ns && (ns < below_ns || below_ns == u64::MAX);
                prop_assert_eq!(count as usize, all.iter().filter(inside).count());
            }
        }
    }
}
