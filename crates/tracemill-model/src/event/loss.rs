//! Data that should be in a trace and is not.

use std::fmt;

/// A stretch of time in which data was lost. It stands in the stream at its start, so that a
/// reader knows of it before it trusts what follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    /// The last moment known to be recorded.
    pub from_ns: u64,
    /// When recording is known to have resumed.
    pub to_ns: u64,
    /// The CPU whose data is missing; `None` if it may be any.
    pub cpu: Option<u32>,
    /// What `count` counts.
    pub unit: LossUnit,
    /// How much was lost, if that is known.
    pub count: Option<u64>,
    /// Whether it is of a channel that holds no scheduler events, and so hides no wait. In a
    /// program's recording: whether it is of profiler samples alone, and so hides no pause.
    pub spares_switches: bool,
}

/// What a loss is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossUnit {
    /// Whole events.
    Events,
    /// Packets, each of an unknown number of events.
    Packets,
    /// Items, of which an event takes one or more.
    Items,
    /// Bytes.
    Bytes,
}

impl fmt::Display for LossUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Events => "events",
            Self::Packets => "packets",
            Self::Items => "items",
            Self::Bytes => "bytes",
        })
    }
}
