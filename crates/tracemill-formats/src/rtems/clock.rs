//! From a counter's ticks to nanoseconds.

use tracemill_model::Clock;
use tracemill_model::words::grouped;

/// The ticks after which a stamp repeats.
pub const WRAP: u64 = 1 << 22;
pub const CYCLES: &str = "cycles";
const NS_PER_SECOND: u128 = 1_000_000_000;
/// Far below a nanosecond, and far above the error of a [`Line`], so that a time that is a whole
/// number is not rounded down to the one before.
const BIAS: u128 = 1 << 30;

/// What the times of RTEMS records count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timebase {
    /// `CLOCK_MONOTONIC`, from the uptime that each CPU records now and then.
    #[default]
    Monotonic,
    /// The CPU's own counter.
    Cycles,
}

/// One moment on both clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Anchor {
    pub ticks: u64,
    /// In 2^-32 s.
    pub uptime: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Scale {
    pub clock: Timebase,
    pub frequency_hz: u64,
}

/// Time as a function of ticks, in 2^-64 ns, which spares each item a division.
#[derive(Clone, Copy, Debug, Default)]
pub struct Line {
    at_zero: u128,
    per_tick: u128,
}

impl Line {
    #[inline(always)]
    pub fn time_ns(&self, ticks: u64) -> u64 {
        let time = self.at_zero.wrapping_add(self.per_tick.wrapping_mul(ticks.into()));
        ((time >> 64) as i64).max(0) as u64
    }
}

impl Scale {
    pub fn line(self, anchor: Anchor) -> Line {
        let frequency = u128::from(self.frequency_hz);
        let per_tick = (NS_PER_SECOND << 64).div_ceil(frequency);
        let at_zero = match self.clock {
            Timebase::Cycles => 0,
            Timebase::Monotonic => ((u128::from(anchor.uptime) * NS_PER_SECOND) << 32)
                .wrapping_sub(per_tick.wrapping_mul(anchor.ticks.into())),
        };
        Line { at_zero: at_zero.wrapping_add(BIAS), per_tick }
    }

    /// The wraps to add to the ticks of `later` for the counter to agree with the uptime.
    pub fn missing_wraps(self, earlier: Anchor, later: Anchor) -> i64 {
        let uptime = i128::from(later.uptime) - i128::from(earlier.uptime);
        let ticks = later.ticks.wrapping_sub(earlier.ticks) as i64;
        nearest_wraps(((uptime * i128::from(self.frequency_hz)) >> 32) as i64, ticks)
    }

    pub fn wrap_ns(self) -> u64 {
        WRAP * NS_PER_SECOND as u64 / self.frequency_hz
    }

    pub fn describe(self, has_anchor: bool) -> Clock {
        let counter = format!("the CPU's counter at {} Hz", grouped(self.frequency_hz));
        let relative =
            "No uptime was recorded, so times are relative: only their differences mean anything";
        let (name, description) = match (self.clock, has_anchor) {
            (Timebase::Monotonic, true) => (
                "monotonic",
                format!(
                    "CLOCK_MONOTONIC since boot: the latest uptime that the CPU recorded, plus the ticks since then of {counter}"
                ),
            ),
            (Timebase::Monotonic, false) => ("relative", format!("{counter}. {relative}")),
            (Timebase::Cycles, true) => (
                CYCLES,
                format!(
                    "the raw cycles of {counter}. The low 22 bits are as recorded, and the rest count its wraps"
                ),
            ),
            (Timebase::Cycles, false) => {
                (CYCLES, format!("the raw cycles of {counter}. {relative}"))
            }
        };
        Clock { name: name.into(), frequency_hz: self.frequency_hz, origin_ns: None, description }
    }
}

/// The wraps that bring `ticks` nearest to `wanted`.
pub fn nearest_wraps(wanted: i64, ticks: i64) -> i64 {
    wanted.wrapping_sub(ticks).wrapping_add(WRAP as i64 / 2).div_euclid(WRAP as i64)
}

pub fn add_wraps(ticks: u64, wraps: i64) -> u64 {
    ticks.wrapping_add_signed(wraps.wrapping_mul(WRAP as i64))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_line_gives_what_division_does(
            frequency_hz in prop_oneof![32_768..1u64 << 32, Just(1_500_000_000), Just(24_000_000)],
            uptime in prop_oneof![1u64 << 48..1 << 62, Just(1 << 50)],
            ticks in 1u64 << 30..1 << 60,
            distance in -(1i64 << 28)..1 << 28,
        ) {
            let line = Scale { clock: Timebase::Monotonic, frequency_hz }.line(Anchor { ticks, uptime });
            let frequency = i128::from(frequency_hz);
            let exact = (i128::from(uptime) * frequency + (i128::from(distance) << 32)) * 1_000_000_000;
            let time_ns = line.time_ns(ticks.wrapping_add_signed(distance));
            prop_assert_eq!(i128::from(time_ns), exact / (frequency << 32));
        }
    }
}
