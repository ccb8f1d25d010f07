//! The kernel's descriptions of its tracepoints, which perf.data and trace.dat both carry.

mod c_type;
mod catalog;
#[cfg(test)]
mod fixtures;
mod format;
mod kernel_strings;
mod print_fmt;
mod sections;

pub(crate) use catalog::Catalog;
pub(crate) use print_fmt::{write_binary, write_symbol};
pub(crate) use sections::{MAGIC, Preamble, Reader as SectionReader, Sections};
use tracemill_model::ByteOrder;

/// What the layout of an event depends on in the kernel that wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Abi {
    pub order: ByteOrder,
    /// Bytes in a `long` or a pointer: 4 or 8.
    pub long_size: u8,
}

impl Default for Abi {
    fn default() -> Self {
        Self { order: ByteOrder::Little, long_size: 8 }
    }
}

/// What the kernel's clock of this name counts, if it is one that counts nanoseconds.
pub(crate) fn what_clock_counts(name: &str) -> Option<&'static str> {
    Some(match name {
        "local" => "each CPU's scheduler clock, from about the time of boot",
        "global" => "the scheduler clock, kept in order across CPUs",
        "perf" => "the kernel's scheduler clock, from about the time of boot",
        "CLOCK_REALTIME" => "the wall clock, from the Unix epoch",
        "CLOCK_MONOTONIC" => "time since boot, suspension left out",
        "CLOCK_MONOTONIC_RAW" => "time since boot, with no adjustment of its rate",
        "CLOCK_BOOTTIME" => "time since boot, suspension included",
        "CLOCK_TAI" => "atomic time, from the Unix epoch",
        _ => return None,
    })
}
