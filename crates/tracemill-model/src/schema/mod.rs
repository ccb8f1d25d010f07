//! Event types: what fields an event has, and where their bytes are.

mod event_type;
mod field;
mod int;
mod registry;

pub use event_type::{EventType, Roles, ShortCuts, Template};
pub(crate) use field::Region;
pub use field::{Anchor, Extent, Field, Kind, Label, Locate, Scope};
pub use int::{ByteOrder, Int, PayloadInt, Radix};
pub use registry::{FieldHandle, PerType, Registry, Types};
