//! Following a pause goal as pauses happen, for a runtime to embed.

use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use tracemill_model::filter::parse_duration;
use tracemill_model::words::duration;
use tracemill_model::{Error, Result};

/// At most so much pause time in any slice of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Goal {
    /// The most pause time that a slice may hold.
    pub max_gc_time_ns: u64,
    /// The length of a slice.
    pub time_slice_ns: u64,
}

/// `10ms/100ms`.
impl FromStr for Goal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let misused = || {
            Error::Usage(
                "write a goal as 10ms/100ms: the most pause time, then the longer slice".into(),
            )
        };
        let (most, slice) = text.split_once('/').ok_or_else(misused)?;
        match (parse_duration(most)?, parse_duration(slice)?) {
            (most @ 0.., slice) if most < slice => {
                Ok(Self { max_gc_time_ns: most as u64, time_slice_ns: slice as u64 })
            }
            _ => Err(misused()),
        }
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in any {}", duration(self.max_gc_time_ns), duration(self.time_slice_ns))
    }
}

/// How the slice that ends with a pause stands against the goal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct MmuEvent {
    /// The id that the pause was added with.
    pub gc_id: u64,
    /// The length of the slice.
    pub time_slice_ns: u64,
    /// The pause time in it, this pause included.
    pub gc_time_ns: u64,
    /// The most that the goal allows.
    pub max_gc_time_ns: u64,
}

/// Keeps the pauses of the latest slice, however many, and tells `reporter` of each new one.
/// Times are nanoseconds on any one clock.
#[derive(Clone, Debug)]
pub struct MmuTracker<R> {
    goal: Goal,
    reporter: R,
    pauses: VecDeque<Held>,
    /// The length of all pauses so far, and the end of the latest.
    total_ns: u64,
    end_ns: u64,
    most_pauses: usize,
}

#[derive(Clone, Copy, Debug)]
struct Held {
    start_ns: u64,
    end_ns: u64,
    /// The length of all the pauses before it.
    before_ns: u64,
}

impl<R: FnMut(MmuEvent)> MmuTracker<R> {
    /// A tracker that has seen no pause.
    pub fn new(goal: Goal, reporter: R) -> Self {
        Self {
            goal,
            reporter,
            pauses: VecDeque::new(),
            total_ns: 0,
            end_ns: 0,
            most_pauses: usize::MAX,
        }
    }

    /// Counts only the latest `pauses` pauses, to reproduce a runtime that does so.
    pub(super) fn remembering(self, pauses: usize) -> Self {
        Self { most_pauses: pauses.max(1), ..self }
    }

    /// Adds the next pause and reports it. Whatever part of it is before the end of the one
    /// before does not count.
    pub fn add_pause(&mut self, gc_id: u64, start_ns: u64, end_ns: u64) {
        let start_ns = start_ns.max(self.end_ns);
        self.end_ns = end_ns.max(start_ns);
        self.pauses.push_back(Held { start_ns, end_ns: self.end_ns, before_ns: self.total_ns });
        self.total_ns += self.end_ns - start_ns;

        let Goal { max_gc_time_ns, time_slice_ns } = self.goal;
        let from_ns = self.end_ns.saturating_sub(time_slice_ns);
        while self.pauses.len() > self.most_pauses || self.pauses[0].end_ns < from_ns {
            self.pauses.pop_front();
        }
        let oldest = self.pauses[0];
        let gc_time_ns = self.total_ns - oldest.before_ns - from_ns.saturating_sub(oldest.start_ns);
        (self.reporter)(MmuEvent { gc_id, time_slice_ns, gc_time_ns, max_gc_time_ns });
    }

    /// How long from `now_ns` until a pause of `length_ns` could start and keep to the goal. One
    /// that is too long for any slice is taken to be as long as the goal allows.
    pub fn delay_ns(&self, now_ns: u64, length_ns: u64) -> u64 {
        let Goal { max_gc_time_ns, time_slice_ns } = self.goal;
        let length_ns = length_ns.min(max_gc_time_ns);
        // The slice must start after this much of the pause time so far.
        let excess_ns = self.total_ns.saturating_sub(max_gc_time_ns - length_ns);
        let cut = self.pauses.partition_point(|pause| pause.before_ns < excess_ns).checked_sub(1);
        let start_ns = cut.map_or(0, |index| {
            let slice_from_ns =
                self.pauses[index].start_ns + (excess_ns - self.pauses[index].before_ns);
            slice_from_ns.saturating_add(time_slice_ns).saturating_sub(length_ns)
        });
        start_ns.max(self.end_ns).saturating_sub(now_ns)
    }
}
