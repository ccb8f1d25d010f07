//! The flags that several commands share.

pub mod amounts;
mod events;
mod names;
mod question;
mod rows;
mod selection;
mod traces;

pub use events::Events;
pub use names::Names;
pub use question::Question;
pub use rows::{GROUPS, Rows, limit, one_of};
pub use selection::Selection;
pub use traces::{Traces, quoted};
