//! The flags that several commands share.

mod events;
mod rows;
mod selection;
mod traces;

pub use events::Events;
pub use rows::{By, Rows, limit};
pub use selection::Selection;
pub use traces::{Kallsyms, Traces};
