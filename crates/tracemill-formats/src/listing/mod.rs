//! Events as lines: text, JSON, or the columns of `perf script`.

mod columns;
mod json;
mod perf_script;
mod pipeline;
mod text;
mod threads;
mod turns;

use std::io::Write;

use tracemill_model::filter::{EventFilter, Expression, Selection};
use tracemill_model::{Context, Event, Item, Loss, Losses, Result, Symbols, Text, Trace, Types};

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
    has_several_traces: bool,
}

/// One of the formats. Each thread has its own, in which to keep what it works out per type.
trait Lines: Default + Send {
    fn event(&mut self, event: &Event<'_>, around: &Surroundings<'_>, out: &mut Text);
    fn loss(&mut self, loss: &Loss, out: &mut Text);
}

impl Listing {
    /// Writes the rest of `trace` to `out`, formatting on every core. A cgroup that is named by
    /// a part of its path takes a first pass to find, so the trace must then be able to rewind.
    pub fn write(&self, trace: &mut Trace, out: &mut (dyn Write + Send)) -> Result<Listed> {
        let mut selection = self.selection.clone();
        if self.reads_twice() {
            let context = last_context(trace)?;
            selection.subject =
                selection.subject.resolved(context.cgroup_paths().collect::<Vec<_>>())?;
            trace.rewind()?;
        }
        let window = selection.window(trace.start_ns()?, trace.infos())?;
        let filter =
            EventFilter::new(self.events.clone(), self.condition.clone(), selection, window);
        match self.format {
            Format::Text => pipeline::run::<text::TextLines>(self, filter, window, trace, out),
            Format::Json => pipeline::run::<json::JsonLines>(self, filter, window, trace, out),
            Format::Perf => {
                pipeline::run::<perf_script::PerfLines>(self, filter, window, trace, out)
            }
        }
    }

    /// Whether [`Listing::write`] rewinds its trace.
    pub fn reads_twice(&self) -> bool {
        self.selection.subject.cgroups.iter().any(|cgroup| !cgroup.starts_with('/'))
    }
}

fn last_context(trace: &mut Trace) -> Result<Context> {
    let mut context = Context::default();
    for batch in trace {
        for item in batch?.items() {
            if let Item::Update { update, .. } = item {
                context.apply(update);
            }
        }
    }
    Ok(context)
}
