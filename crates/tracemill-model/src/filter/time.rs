//! Times and lengths of time as people type them.

use std::str::FromStr;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, civil};

use crate::window::Window;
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

impl Window {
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
}
