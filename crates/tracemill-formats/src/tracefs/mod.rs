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
