//! The flags that several commands share.

mod rows;
mod selection;
mod traces;

pub use rows::{By, Rows, limit};
pub use selection::Selection;
pub use traces::{Kallsyms, Traces};
