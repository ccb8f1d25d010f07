//! Readers and writers, one folder a format. [`open`] picks the reader by content.

mod buffers;
pub mod convert;
mod ctf;
mod cursor;
mod damage;
mod detect;
mod dialect;
mod ftrace;
mod input;
mod interleave;
mod jfr;
pub mod listing;
mod ltt;
mod output;
mod overlap;
mod perf;
pub mod proto;
pub mod rtems;
mod sieve;
mod tracefs;
mod unrelated;
mod writer;

pub use detect::{Options, open};
pub use input::Input;
pub use output::Output;
pub use overlap::without_overlap;
pub use perf::{Formats, write as perf_writer};
pub use sieve::Sieve;
