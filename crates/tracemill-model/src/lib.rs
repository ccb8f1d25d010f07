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
pub mod filter;
mod ids;
mod info;
mod pools;
mod schema;
mod stream;
mod temporary;
mod text;
mod threads;
mod value;
mod window;
pub mod words;

pub use context::{Context, Mapping, Quota, SymbolTable, Symbols, Task, Throttling, Update};
pub use error::{Error, Result};
pub use ids::IdMap;
pub use info::{Clock, Damage, InputFile, Machine, Packet, PassedOver, TraceInfo, View};
pub use pools::{Detail, PoolEntry, Pools, Reference};
pub use schema::{
    Access, Accesses, Anchor, ByteOrder, EventType, Extent, Field, FieldHandle, Int, Kind, Label,
    Locate, PayloadInt, PerType, Radix, Registry, Roles, Scope, ShortCuts, Template, Types, Word,
};
pub use schema::{Counter, EventClass, Link, Location, Part, Setting, Stream, StreamClass, Tracer};
pub use stream::{
    Batch, Block, Decode, Decoded, Entry, Event, Item, Loss, LossUnit, Losses, Merge,
    SidebandRecord, Source, Tournament, Trace, Wanted, sort_by_time,
};
pub use temporary::{temporary_file, temporary_file_error};
pub use text::{Literal, Text, find_nul, printable, until_nul};
pub use threads::{joined, side_by_side};
pub use value::{Array, Struct, Value};
