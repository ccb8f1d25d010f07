//! Reads traces from any machine, and says why a thread was not running.
//!
//! [`open`] gives a [`Trace`]: an iterator over [`Batch`]es, each of which owns some thousands of
//! events in time order. An [`Event`] decodes a field only when it is asked for.
//!
//! ```
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/noisy-neighbour.perf.data.zst");
//! let mut trace = tracemill::open(path)?;
//! let mut next_pid = tracemill::FieldHandle::new("next_pid");
//! let mut to_idle = 0;
//! for batch in &mut trace {
//!     for event in batch?.events() {
//!         // By name each time, or through a handle that looks the name up once per type.
//!         assert!(event.get("common_pid").is_some());
//!         to_idle += u32::from(next_pid.int(&event) == Some(0));
//!     }
//! }
//! assert!(to_idle > 0 && trace.is_complete());
//! # Ok::<(), tracemill::Error>(())
//! ```
//!
//! [`Batch::items`] has the losses and the context updates too. A [`filter::Query`] chooses events
//! for a [`listing`] or to [`convert`]. The analyses are in [`sched`] and [`pauses`]:
//!
//! ```
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/noisy-neighbour.perf.data.zst");
//! use tracemill::sched::{Latency, LatencyOptions};
//!
//! let latency = Latency::of(&mut tracemill::open(path)?, &LatencyOptions::default())?;
//! assert_eq!(latency.rows[0].group.name.as_deref(), Some("victim-0"));
//! # Ok::<(), tracemill::Error>(())
//! ```

pub mod convert;
mod open;

pub use open::{OpenOptions, open, read_symbols};
pub use tracemill_analysis::{Activity, Bucket, Gap, Series, Summary, Support, pauses};
pub use tracemill_formats::{Input, listing, rtems};
/// The running kernel: capture, record, monitor and replay. Only on Linux.
#[cfg(all(target_os = "linux", feature = "live"))]
pub use tracemill_live as live;
pub use tracemill_model::{
    Array, Batch, ByteOrder, Clock, Context, Damage, Error, Event, EventType, Field, FieldHandle,
    Int, Item, Kind, Label, Loss, LossUnit, Losses, Machine, Mapping, Packet, PassedOver, Quota,
    Radix, Reference, Result, Scope, Struct, SymbolTable, Symbols, Task, Throttling, Trace,
    TraceInfo, Update, Value, View, printable,
};

/// Scheduling: who ran, who waited for a CPU, for how long, and why.
pub mod sched {
    pub use tracemill_analysis::explain;
    pub use tracemill_analysis::sched::*;
}

/// Choosing events, threads and times.
pub mod filter {
    pub use tracemill_formats::Sieve;
    pub use tracemill_model::filter::{
        Expression, Identity, Query, Selection, Subject, Time, Window, parse_duration,
    };
}

#[cfg(all(doctest, target_os = "linux", feature = "live"))]
#[doc = include_str!("../../../docs/library.md")]
struct Manual;
