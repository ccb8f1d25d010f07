//! From the ring buffer's ticks to nanoseconds.

use tracemill_model::Clock;

use super::options::Options;
use crate::cursor::Cursor;
use crate::tracefs::what_clock_counts;

const GIGAHERTZ: u64 = 1_000_000_000;

pub struct Timing {
    name: String,
    counts: &'static str,
    /// A multiplier and a shift; `None` if the clock does not count time at a known rate.
    scale: Option<(u32, u32)>,
    guest_shift: Option<GuestShift>,
    offset_ns: i64,
    origin_ns: Option<i128>,
}

/// Readings that put a guest's ticks on its host's clock.
#[derive(Clone)]
pub struct GuestShift {
    interpolates: bool,
    /// For each CPU, in order of time.
    readings: Vec<Vec<Reading>>,
}

#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    offset: i64,
    multiplier: u64,
    shift: u64,
}

impl GuestShift {
    pub fn read(mut data: Cursor<'_>) -> Option<Self> {
        let (_host, flags, mut readings) = (data.u64()?, data.u32()?, Vec::new());
        for _ in 0..data.u32()? {
            let length = 8 * u64::from(data.u32()?);
            let mut column = || Some(Cursor::new(data.bytes(length)?, data.order));
            let (mut ticks, mut offsets, mut multipliers) = (column()?, column()?, column()?);
            let reading = || {
                let (ticks, offset) = (ticks.u64()?, offsets.u64()? as i64);
                Some(Reading { ticks, offset, multiplier: multipliers.u64()?, shift: 0 })
            };
            readings.push(std::iter::from_fn(reading).collect::<Vec<_>>());
        }
        for of_cpu in &mut readings {
            // Early versions have no shifts.
            of_cpu.iter_mut().for_each(|reading| reading.shift = data.u64().unwrap_or(0).min(127));
            of_cpu.sort_by_key(|reading| reading.ticks);
            of_cpu.dedup_by_key(|reading| reading.ticks);
        }
        Some(Self { interpolates: flags & 1 != 0, readings })
    }

    fn on_host(&self, ticks: u64, cpu: u32) -> Option<u64> {
        let readings = self.readings.get(cpu as usize)?;
        let after = readings.partition_point(|reading| reading.ticks <= ticks);
        let (from, to) = match readings[..] {
            [] => return None,
            [only] => return Some(ticks.saturating_add_signed(only.offset)),
            _ => readings[after.clamp(1, readings.len() - 1) - 1..]
                .first_chunk()
                .map(|&[a, b]| (a, b))?,
        };
        let length = i128::from(to.ticks - from.ticks);
        let drift = (i128::from(ticks) - i128::from(from.ticks))
            .checked_mul(i128::from(to.offset) - i128::from(from.offset))?
            .checked_add(length / 2)?
            / length;
        let scaled =
            u64::try_from((u128::from(ticks) * u128::from(from.multiplier)) >> from.shift).ok()?;
        let shifted = i128::from(scaled) + i128::from(from.offset);
        shifted.checked_add(if self.interpolates { drift } else { 0 })?.try_into().ok()
    }
}

impl Timing {
    /// For the kernel's clock `name`.
    pub fn new(name: &str, options: &Options) -> Self {
        let name = match name {
            "" => "local",
            "mono" => "CLOCK_MONOTONIC",
            "mono_raw" => "CLOCK_MONOTONIC_RAW",
            "boot" => "CLOCK_BOOTTIME",
            "tai" => "CLOCK_TAI",
            _ => name,
        };
        let (counts, scale) = match (name, what_clock_counts(name)) {
            (_, Some(counts)) => (counts, Some((1, 0))),
            ("uptime", _) => ("time since boot, by the timer tick", Some((10_000_000, 0))),
            ("counter", _) => ("a count of events", None),
            _ => ("a counter of the processor's", None),
        };
        let (guest_shift, scale) = (options.guest_shift.clone(), options.scale.or(scale));
        let Options { offset_ns, origin_ns, .. } = *options;
        Self { name: name.into(), counts, scale, guest_shift, offset_ns, origin_ns }
    }

    pub fn is_timed(&self) -> bool {
        self.scale.is_some()
    }

    /// Whether ticks are the time as they stand.
    pub fn is_plain(&self) -> bool {
        self.scale == Some((1, 0)) && self.guest_shift.is_none() && self.offset_ns == 0
    }

    /// The time; or for a clock that tells none, a number that keeps events in order.
    #[inline]
    pub fn time_ns(&self, ticks: u64, cpu: u32) -> u64 {
        let on_host = self.guest_shift.as_ref().and_then(|shift| shift.on_host(ticks, cpu));
        let (multiplier, shift) = self.scale.unwrap_or((1, 0));
        let scaled = (u128::from(on_host.unwrap_or(ticks)) * u128::from(multiplier)) >> shift;
        u64::try_from(scaled).unwrap_or(u64::MAX).saturating_add_signed(self.offset_ns)
    }

    pub fn clock(&self) -> Clock {
        let counts = self.counts;
        let (frequency_hz, mut description) = match self.scale {
            None => (0, format!("{counts}, at no known rate, so events have ticks and no time")),
            Some((1, 0)) => (GIGAHERTZ, format!("nanoseconds as the kernel wrote them: {counts}")),
            Some((multiplier, shift)) => (
                ((u128::from(GIGAHERTZ) << shift) / u128::from(multiplier))
                    .clamp(1, u64::MAX.into()) as u64,
                format!("nanoseconds are ticks * {multiplier} / 2^{shift}: {counts}"),
            ),
        };
        if self.guest_shift.is_some() {
            description += "; moved onto the host's clock";
        }
        if self.offset_ns != 0 {
            description += &format!("; {} ns added, as asked when recording", self.offset_ns);
        }
        let origin_ns = self.origin_ns.filter(|_| self.is_timed());
        Clock { name: self.name.clone(), frequency_hz, origin_ns, description }
    }
}
