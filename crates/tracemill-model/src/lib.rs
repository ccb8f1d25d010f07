//! The one model that every reader fills and every writer and analysis reads.
//!
//! A [`Source`] yields [`Batch`]es of [`Item`]s in time order. An [`Event`] is a view of bytes
//! that its batch owns; its [`EventType`] says where each [`Field`] lies, so nothing is decoded
//! until it is asked for.
//!
//! Programs use the crate `tracemill`, which shows some of these types. What only readers, writers
//! and analyses need of them is `#[doc(hidden)]`.

mod context;
pub mod dialect;
mod error;
mod event;
pub mod filter;
mod ids;
mod info;
mod stream;
mod temporary;
mod text;
mod threads;
mod window;
pub mod words;

pub use context::{
    AddressSpaces, BuildId, CgroupSettings, Context, CpuSet, FileId, Function, Functions, IoLimit,
    Mapping, ModuleId, Policy, Pressure, PressureTotals, Quota, Resource, SchedParams, Steal,
    StealReading, SymbolTable, Symbols, Task, Throttling, Update,
};
pub use error::{Error, Result};
pub use event::batch::{Batch, Block, Entry, Item, SidebandRecord};
pub use event::loss::{Loss, LossUnit};
pub use event::pools::{Detail, PoolEntry, Pools, Reference};
pub use event::schema::{
    Access, Accesses, Anchor, ByteOrder, EventType, Extent, Field, FieldHandle, Int, Kind, Label,
    Locate, PayloadInt, PerType, Radix, Registry, Roles, Scope, ShortCuts, SyscallArgs, Template,
    Types, Word,
};
pub use event::schema::{
    Counter, EventClass, Link, Location, Part, Setting, Stream, StreamClass, Tracer,
};
pub use event::tournament::{Tournament, sort_by_time};
pub use event::value::{Array, Struct, Value};
pub use event::view::Event;
pub use ids::IdMap;
pub use info::{Clock, Damage, InputFile, Machine, Packet, PassedOver, TraceInfo, View};
pub use stream::{Decode, Decoded, Decoding, Helper, Losses, Merge, Source, Trace, Wanted};
pub use temporary::{temporary_file, temporary_file_error};
pub use text::{Literal, Text, find_nul, printable, until_nul};
pub use threads::{joined, side_by_side};
