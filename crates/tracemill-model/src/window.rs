//! A range of times.

use crate::words::seconds;
use crate::{Error, Result};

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
