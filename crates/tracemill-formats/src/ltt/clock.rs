//! From cycles to nanoseconds, exactly and without dividing.

use tracemill_model::Clock;

use super::header::Header;

const NS_PER_SECOND: u64 = 1_000_000_000;

/// A cycle lasts `whole + rest / frequency` nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Cycles {
    whole: u64,
    rest: u64,
    frequency: u64,
    /// `rest / frequency` in units of 2^-64, rounded down.
    fraction: u64,
}

impl Cycles {
    pub fn new(header: &Header) -> Result<Self, String> {
        let Header { frequency, frequency_scale, .. } = *header;
        Self::of(frequency, frequency_scale)
            .ok_or_else(|| format!("its counter cannot run at {frequency} / {frequency_scale} Hz"))
    }

    fn of(frequency: u64, scale: u32) -> Option<Self> {
        (scale > 0 && (1..1 << 63).contains(&frequency)).then_some(())?;
        let second = NS_PER_SECOND * u64::from(scale);
        let (whole, rest) = (second / frequency, second % frequency);
        let fraction = ((u128::from(rest) << 64) / u128::from(frequency)) as u64;
        Some(Self { whole, rest, frequency, fraction })
    }

    #[inline(always)]
    pub fn time_ns(&self, cycles: u64) -> u64 {
        // This is one short at most, which the remainder shows.
        let part = ((u128::from(cycles) * u128::from(self.fraction)) >> 64) as u64;
        let remainder =
            cycles.wrapping_mul(self.rest).wrapping_sub(part.wrapping_mul(self.frequency));
        cycles
            .saturating_mul(self.whole)
            .saturating_add(part + u64::from(remainder >= self.frequency))
    }

    /// `first` is the first header of the metadata, which was opened as the trace started.
    pub fn clock(&self, first: &Header) -> Clock {
        let Header { frequency, frequency_scale, start_seconds, start_microseconds, .. } = *first;
        let start_ns =
            1000 * (1_000_000 * i128::from(start_seconds) + i128::from(start_microseconds));
        Clock {
            name: "cycles".into(),
            frequency_hz: (frequency / u64::from(frequency_scale)).max(1),
            origin_ns: (start_ns > 0).then(|| start_ns - i128::from(self.time_ns(first.begin))),
            description: format!(
                "the cycle counter, from about the time of boot; nanoseconds are cycles * 10^9 * \
                 {frequency_scale} / {frequency}, rounded down. The wall-clock time is approximate"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5000, ..ProptestConfig::default() })]

        #[test]
        fn times_are_those_of_long_division(cycles: u64, frequency: u64, scale in 1..5u32, shifts: (u8, u8)) {
            let frequency = (frequency >> (1 + shifts.0 % 63)).max(1);
            // A whole number of nanoseconds is where an estimate falls short.
            for cycles in [cycles >> (shifts.1 % 64), frequency] {
                let exact = u128::from(cycles) * u128::from(NS_PER_SECOND * u64::from(scale)) / u128::from(frequency);
                let time_ns = Cycles::of(frequency, scale).unwrap().time_ns(cycles);
                prop_assert_eq!(time_ns, exact.try_into().unwrap_or(u64::MAX));
            }
        }
    }
}
