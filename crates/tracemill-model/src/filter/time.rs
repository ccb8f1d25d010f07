//! Times and lengths of time as people type them.

use std::str::FromStr;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, civil};

use crate::words::seconds;
use crate::{Clock, Error, Result};

/// Nanoseconds from text such as `1.5s`, `1500 ms` or `-200µs`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<i64> {
    let text = text.trim();
    let plain = text.to_ascii_lowercase().replace('μ', "µ");
    let (sign, rest) = plain.split_at(plain.starts_with(['+', '-']).into());
    let zero = if rest.starts_with('.') { "0" } else { "" };
    let unit = if rest.ends_with(|last: char| last.is_ascii_digit()) { "s" } else { "" };
    let duration = format!("{sign}{zero}{rest}{unit}")
        .parse::<SignedDuration>()
        .ok()
        .filter(|_| !text.contains([':', ',']));
    duration.and_then(|duration| duration.as_nanos().try_into().ok()).ok_or_else(|| {
        Error::Usage(format!("{text:?} is not a length of time such as 1.5s, 200ms or 50us"))
    })
}

/// A moment in a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Time {
    /// Nanoseconds on the trace's clock: `8.324511`, or `8324511000ns`.
    Clock(u64),
    /// Nanoseconds after the first event: `+1.5s`.
    FromStart(u64),
    /// Wall-clock time: `2027-01-02T09:13:18Z`, or with no zone for the local one.
    Wall(Timestamp),
    /// The local time of day that is nearest to the first event: `09:13:18.5`.
    OfDay(civil::Time),
}

impl FromStr for Time {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let length = || u64::try_from(parse_duration(text).ok()?).ok();
        let local = || TimeZone::system().to_timestamp(text.parse().ok()?).ok();
        let time = match text {
            _ if text.starts_with('+') => length().map(Self::FromStart),
            _ if !text.contains(':') => length().map(Self::Clock),
            _ => (text.parse().ok().or_else(local).map(Self::Wall))
                .or_else(|| text.parse().ok().map(Self::OfDay)),
        };
        time.ok_or_else(|| {
            Error::Usage(format!(
                "{text:?} is not a time. Write seconds as printed (8.324511), nanoseconds \
                 (8324511000ns), a time from the start (+1.5s) or wall-clock time (09:13:18.5)"
            ))
        })
    }
}

impl Time {
    fn resolve(self, start_ns: u64, clock: &Clock) -> Result<u64> {
        let wall = match self {
            Self::Clock(time_ns) => return Ok(time_ns),
            Self::FromStart(after_ns) => return Ok(start_ns.saturating_add(after_ns)),
            Self::Wall(wall) => Some(wall),
            Self::OfDay(time) => clock.wall_time(start_ns).and_then(|start| nearest(time, start)),
        };
        let Some((wall, origin_ns)) = wall.zip(clock.origin_ns) else {
            return Err(Error::Unanswerable(
                "this trace does not tie its clock to the wall clock (`-k CLOCK_MONOTONIC` makes \
                 perf do so). Give seconds as printed, or a time from the start such as +1.5s"
                    .into(),
            ));
        };
        Ok((wall.as_nanosecond() - origin_ns).clamp(0, u64::MAX.into()) as u64)
    }
}

/// The moment nearest to `start` at which local clocks read `time`.
fn nearest(time: civil::Time, start: Timestamp) -> Option<Timestamp> {
    let zone = TimeZone::system();
    let today = zone.to_datetime(start).date();
    let days = [today.yesterday().ok()?, today, today.tomorrow().ok()?];
    let moments = days.into_iter().filter_map(|day| zone.to_timestamp(day.to_datetime(time)).ok());
    moments.min_by_key(|moment| moment.duration_since(start).abs())
}

/// A stretch of a trace's clock, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The first nanosecond.
    pub from_ns: u64,
    /// The last nanosecond.
    pub to_ns: u64,
}

impl Window {
    /// All of time.
    pub const ALL: Self = Self { from_ns: 0, to_ns: u64::MAX };

    pub(super) fn resolve(
        from: Option<Time>,
        to: Option<Time>,
        start_ns: u64,
        clock: &Clock,
    ) -> Result<Self> {
        let resolve =
            |time: Option<Time>, or| time.map_or(Ok(or), |time| time.resolve(start_ns, clock));
        let (from_ns, to_ns) = (resolve(from, 0)?, resolve(to, u64::MAX)?);
        if from_ns > to_ns {
            let (from, to) = (seconds(from_ns), seconds(to_ns));
            return Err(Error::Usage(format!("--from ({from}) is after --to ({to})")));
        }
        Ok(Self { from_ns, to_ns })
    }

    /// Whether `time_ns` is in the window.
    #[inline(always)]
    pub fn contains(&self, time_ns: u64) -> bool {
        self.from_ns <= time_ns && time_ns <= self.to_ns
    }

    /// How much of the time from `start_ns` to `end_ns` is in the window.
    #[inline(always)]
    pub fn overlap(&self, start_ns: u64, end_ns: u64) -> u64 {
        end_ns.min(self.to_ns).saturating_sub(start_ns.max(self.from_ns))
    }

    /// The least window that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self { from_ns: self.from_ns.min(other.from_ns), to_ns: self.to_ns.max(other.to_ns) }
    }
}

#[doc(hidden)]
impl Window {
    /// Fails if the window ends before `first_ns`, the time of a trace's first event.
    pub fn check_begun(&self, first_ns: u64) -> Result<()> {
        if first_ns <= self.to_ns {
            return Ok(());
        }
        let (to, first) = (seconds(self.to_ns), seconds(first_ns));
        let advice = "For a time from the start, write it as +1.5s";
        Err(Error::Unanswerable(format!(
            "--to ({to}) is before the first event ({first}). {advice}"
        )))
    }

    /// Fails if the window starts after `last_ns`, the time of a trace's last event.
    pub fn check_reached(&self, last_ns: u64) -> Result<()> {
        if self.from_ns <= last_ns {
            return Ok(());
        }
        let (from, last) = (seconds(self.from_ns), seconds(last_ns));
        Err(Error::Unanswerable(format!(
            "--from ({from}) is after the last event ({last}). A bare number is seconds; \
             end nanoseconds with `ns`. `info` gives the trace's times, and its time of day"
        )))
    }
}
