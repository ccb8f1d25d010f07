//! Writes any trace in Perfetto's format, for <https://ui.perfetto.dev> and its trace processor.
//!
//! ```text
//! items ─┬─▶ tracker ─▶ scheduling, interrupts, processes ─┐
//!        ├─▶ a kernel's events ─▶ tracepoints ─────────────┼─▶ packets
//!        └─▶ other events, pauses, losses ─▶ tracks ───────┘
//! a reading of its own ─▶ blocked time ───────┘
//! ```

mod annotations;
mod blocked;
mod disk;
mod interrupts;
mod output;
mod processes;
mod scheduling;
mod schema;
mod tracepoints;
mod tracks;
mod writer;

use std::path::Path;

use tracemill_formats::convert::{self, Converted, Destination};
use tracemill_model::filter::Query;
use tracemill_model::{Result, Symbols, Trace};

/// Writes what `query` chooses of `trace` as one file. `names` are a copy of kallsyms and a folder
/// of binaries, for frames that the trace does not name.
pub fn write(
    query: &Query,
    names: (&Symbols, Option<&Path>),
    trace: &mut Trace,
    to: Destination,
) -> Result<Converted> {
    let sleeps = blocked::read(query, names, trace)?;
    convert::write(query, trace, to, |scratch, infos, window| {
        writer::Perfetto::new(scratch, infos, window, sleeps)
    })
}
