//! The perf.data container: everything around the records, and their way into the file.

pub(crate) mod abi;
mod attrs;
mod features;
mod header;
mod output;
mod rings;
mod stream;

pub(crate) use attrs::Attrs;
pub(crate) use output::Output;
