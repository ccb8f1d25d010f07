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

use std::path::Path;

use tracemill_formats::convert::{Conversion, Converted};
use tracemill_model::{Result, Trace};

/// Writes what `conversion` chooses of `trace` to the file `path`, as [`Conversion::write`] does
/// for its own formats.
pub fn write(conversion: &Conversion, trace: &mut Trace, path: &Path) -> Result<Converted> {
    conversion.write_with(trace, path, writer::Perfetto::new)
}
