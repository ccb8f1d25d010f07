//! Writes any trace in Perfetto's format, for <https://ui.perfetto.dev> and its trace processor.
//!
//! ```text
//! items ─┬─▶ tracker ─▶ scheduling, interrupts, processes ─┐
//!        ├─▶ a kernel's events ─▶ tracepoints ─────────────┼─▶ packets
//!        └─▶ other events, pauses, losses ─▶ tracks ───────┘
//! ```

mod annotations;
mod disk;
mod interrupts;
mod output;
mod processes;
mod proto;
mod scheduling;
mod schema;
mod tracepoints;
mod tracks;
mod writer;

use tracemill_formats::convert::{self, Converted, Destination};
use tracemill_model::filter::Query;
use tracemill_model::{Result, Trace};

/// Writes what `query` chooses of `trace` as one file.
pub fn write(query: &Query, trace: &mut Trace, to: Destination) -> Result<Converted> {
    convert::write(query, trace, to, writer::Perfetto::new)
}
