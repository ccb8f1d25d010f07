//! A JVM's recordings: reading them, their pauses, and those beside the kernel's view.

mod curve;
mod explain;
mod pauses;
mod reader;
mod stops;

/// When the recordings begin, from the Unix epoch.
const START: u64 = 1_700_000_000_000_000_000;
const SECOND: u64 = 1_000_000_000;
