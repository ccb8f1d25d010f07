//! Events as lines: text, JSON, or the columns of `perf script`.

mod babeltrace;
mod columns;
mod json;
mod json_values;
mod perf_script;
mod pipeline;
mod reading;
mod text;
mod threads;
mod turns;

use std::io::Write;

use tracemill_model::filter::{Expression, Selection};
use tracemill_model::{
    Context, Event, Loss, Losses, Result, Symbols, Text, Trace, TraceInfo, Types,
};

use crate::choice::{self, Choice};

/// The layout of a line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// Time to the nanosecond, CPU, thread, event and payload. Losses have lines too.
    #[default]
    Text,
    /// A JSON object for each event and each loss.
    Json,
    /// The default columns of `perf script`, which has no line for a loss.
    Perf,
    /// The default text of `babeltrace2`, which has no line for a loss either. See
    /// [`Options::rounds_as_babeltrace`](crate::Options::rounds_as_babeltrace).
    Babeltrace,
}

/// What to list, and how.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// The layout.
    pub format: Format,
    /// Only events whose names match one of these globs, unless there are none.
    pub events: Vec<String>,
    /// Only events that meet this.
    pub condition: Option<Expression>,
    /// Only these times, CPUs and running threads.
    pub selection: Selection,
    /// Names for kernel addresses.
    pub symbols: Symbols,
    /// Show every field as `name=value`, not only the payload as its producer lays it out.
    pub all_fields: bool,
}

/// What a listing covered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Listed {
    /// How many events were written.
    pub events: u64,
    /// The losses within the chosen times and CPUs.
    pub losses: Losses,
}

/// What a line may need besides its event.
struct Surroundings<'a> {
    listing: &'a Listing,
    context: &'a Context,
    types: &'a Types,
    infos: &'a [TraceInfo],
    has_several_traces: bool,
}

impl Surroundings<'_> {
    /// The symbols that were given, or else the trace's own.
    #[inline(always)]
    fn symbols(&self) -> &Symbols {
        let given = &self.listing.symbols;
        if given.is_empty() { self.context.all_symbols().unwrap_or(given) } else { given }
    }
}

/// One of the formats. Each thread has its own, in which to keep what it works out per type.
trait Lines: Default + Send {
    fn event(&mut self, event: &Event<'_>, around: &Surroundings<'_>, out: &mut Text);
    fn loss(&mut self, loss: &Loss, out: &mut Text);

    /// Ends a page. Its lines may lack something that only the page before can tell.
    fn take_seam(&mut self) -> Option<babeltrace::Seam> {
        None
    }
}

impl Listing {
    /// Writes the rest of `trace` to `out`, formatting on every core. A cgroup that is named by
    /// a part of its path takes a first pass to find, so the trace must then be able to rewind.
    pub fn write(&self, trace: &mut Trace, out: &mut (dyn Write + Send)) -> Result<Listed> {
        let choice = Choice::new(&self.events, &self.condition, &self.selection, trace)?;
        match self.format {
            Format::Text => pipeline::run::<text::TextLines>(self, choice, trace, out),
            Format::Json => pipeline::run::<json::JsonLines>(self, choice, trace, out),
            Format::Babeltrace => {
                pipeline::run::<babeltrace::BabeltraceLines>(self, choice, trace, out)
            }
            Format::Perf => pipeline::run::<perf_script::PerfLines>(self, choice, trace, out),
        }
    }

    /// Whether [`Listing::write`] rewinds its trace.
    pub fn reads_twice(&self) -> bool {
        choice::reads_twice(&self.selection)
    }
}
