//! Events as lines: text, JSON, or the layouts of `perf script` and `babeltrace2`.

mod babeltrace;
mod columns;
mod json;
mod json_values;
mod ordered;
mod perf_script;
mod pipeline;
mod reading;
mod text;
mod threads;

use std::cell::RefCell;
use std::io::Write;
use std::path::PathBuf;

use tracemill_model::filter::Query;
use tracemill_model::{
    Context, Event, Loss, Losses, Result, Symbols, Text, Trace, TraceInfo, Types,
};
use tracemill_symbols::Resolver;

/// The layout of a line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Time to the nanosecond, CPU, thread, event and payload. Losses have lines too.
    #[default]
    Text,
    /// A JSON object for each event and each loss.
    Json,
    /// The default columns of `perf script`, which has no line for a loss.
    Perf,
    /// The default text of `babeltrace2`, which has no line for a loss either. To match it byte
    /// for byte, open the trace with `rounds_as_babeltrace`.
    Babeltrace,
}

/// What to list, and how.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// The layout.
    pub format: Format,
    /// The events to list.
    pub query: Query,
    /// Names for kernel addresses.
    pub symbols: Symbols,
    /// The folder that has the recorded machine's binaries, to name frames in user space.
    pub symfs: Option<PathBuf>,
    /// Show every field as `name=value`, not only the payload as its producer lays it out.
    pub all_fields: bool,
}

/// What a listing covered.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Listed {
    /// How many events were written.
    pub events: u64,
    /// The losses within the chosen times and CPUs.
    pub losses: Losses,
    /// How many of the chosen threads, processes, names and cgroups exist and never ran.
    pub inactive_values: usize,
}

/// What a line may need besides its event.
struct LineContext<'a, 'b> {
    listing: &'a Listing,
    context: &'a Context,
    resolver: &'a RefCell<Resolver<'b>>,
    types: &'a Types,
    infos: &'a [TraceInfo],
}

impl LineContext<'_, '_> {
    /// The symbols that were given, or else the trace's own.
    #[inline(always)]
    fn symbols(&self) -> &Symbols {
        let given = &self.listing.symbols;
        if given.is_empty() { self.context.all_symbols().unwrap_or(given) } else { given }
    }
}

/// One of the formats. Each thread has its own, in which to keep what it works out per type.
trait Lines: Default + Send {
    fn event(&mut self, event: &Event<'_>, around: &LineContext<'_, '_>, out: &mut Text);
    fn loss(&mut self, loss: &Loss, out: &mut Text);

    /// Ends a page. Its lines may lack something that only the page before can tell.
    fn take_seam(&mut self) -> Option<babeltrace::PendingDelta> {
        None
    }
}

impl Listing {
    /// Writes the rest of `trace` to `out`, formatting on every core.
    pub fn write(&self, trace: &mut Trace, out: &mut (dyn Write + Send)) -> Result<Listed> {
        let run = match self.format {
            Format::Text => pipeline::run::<text::TextLines>,
            Format::Json => pipeline::run::<json::JsonLines>,
            Format::Babeltrace => pipeline::run::<babeltrace::BabeltraceLines>,
            Format::Perf => pipeline::run::<perf_script::PerfLines>,
        };
        run(self, trace, out)
    }
}
