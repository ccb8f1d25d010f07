//! Event types: what fields an event has, and where their bytes are.

mod access;
mod class;
mod event_type;
mod field;
mod int;
mod link;
mod part;
mod registry;

pub use access::{Access, Accesses, Word};
pub use class::{Counter, EventClass, Setting, Stream, StreamClass, Tracer};
pub use event_type::{EventType, Roles, ShortCuts, SyscallArgs, Template};
pub(crate) use field::Region;
pub use field::{Anchor, Extent, Field, Kind, Label, Locate};
pub use int::{ByteOrder, Int, PayloadInt, Radix};
pub use link::{Link, Location, Scope};
pub use part::Part;
pub use registry::{FieldHandle, PerType, Registry, Types};
