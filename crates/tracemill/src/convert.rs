//! A trace written out in another format, whole or filtered.

use std::path::Path;

pub use tracemill_formats::convert::Converted;
use tracemill_formats::convert::{CtfVersion, Destination, OutputKind, to_ctf};

use crate::filter::Query;
use crate::{Result, Symbols, Trace};

/// A format that can be written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A folder of CTF 1.8, which Trace Compass and every Babeltrace read.
    #[default]
    Ctf,
    /// A folder of CTF 2, which Babeltrace reads from version 2.1 on.
    Ctf2,
    /// One file for <https://ui.perfetto.dev> and Perfetto's trace processor.
    Perfetto,
}

/// What to write, and how.
#[derive(Clone, Debug, Default)]
pub struct Conversion {
    /// The format.
    pub format: Format,
    /// The events to write.
    pub query: Query,
    /// Replace a file, a single CTF trace or an earlier conversion that is in the way.
    pub force: bool,
}

impl Conversion {
    /// Writes the rest of `trace` to `path`. Nothing has that name until it is complete. What is
    /// intact of a damaged trace is written, so check [`Trace::is_complete`] afterwards.
    ///
    /// Only those who can read all of the inputs can read the output.
    pub fn write(&self, trace: &mut Trace, path: impl AsRef<Path>) -> Result<Converted> {
        self.write_with_names(trace, path, &Symbols::default(), None)
    }

    /// The same for a trace that does not name its own frames, as in
    /// [`ExplainOptions`](crate::sched::explain::ExplainOptions). Only Perfetto's blocked time uses them.
    pub fn write_with_names(
        &self,
        trace: &mut Trace,
        path: impl AsRef<Path>,
        symbols: &Symbols,
        symfs: Option<&Path>,
    ) -> Result<Converted> {
        let kind = if self.format == Format::Perfetto { OutputKind::File } else { OutputKind::Ctf };
        let to = Destination::new(path.as_ref(), kind, self.force, trace.inputs())?;
        match self.format {
            Format::Ctf => to_ctf(CtfVersion::V1_8, &self.query, trace, to),
            Format::Ctf2 => to_ctf(CtfVersion::V2, &self.query, trace, to),
            Format::Perfetto => tracemill_perfetto::write(&self.query, (symbols, symfs), trace, to),
        }
    }
}
