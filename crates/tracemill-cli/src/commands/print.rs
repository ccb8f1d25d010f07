//! `tracemill print`

use clap::{Args, ValueEnum};
use tracemill::Result;
use tracemill::listing::{self, Listing};
use tracemill::words::counted;

use crate::flags::{Events, Names, Selection, Traces};
use crate::outcome::{Outcome, say};
use crate::show;

#[derive(Args)]
#[command(
    after_help = "Example:\n  tracemill print perf.data -e sched_switch --where 'prev_state == \"D\"' --from +1.5s"
)]
pub struct Flags {
    #[command(flatten)]
    traces: Traces,
    /// The layout of a line
    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Show every field as name=value, common_pid and the sample's own among them
    #[arg(long)]
    all_fields: bool,
    #[command(flatten)]
    events: Events,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    names: Names,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// Time, CPU, thread, event and payload
    Text,
    /// An object a line
    Json,
    /// The default columns of `perf script`
    Perf,
    /// The default text of `babeltrace2`
    Babeltrace,
}

pub fn run(mut flags: Flags, outcome: &mut Outcome) -> Result<()> {
    let listing = Listing {
        format: match if flags.json { Format::Json } else { flags.format } {
            Format::Text => listing::Format::Text,
            Format::Json => listing::Format::Json,
            Format::Perf => listing::Format::Perf,
            Format::Babeltrace => listing::Format::Babeltrace,
        },
        query: flags.events.within(flags.selection)?,
        symbols: flags.names.kallsyms()?,
        symfs: flags.names.symfs()?,
        all_fields: flags.all_fields,
    };
    flags.traces.rounds_as_babeltrace = listing.format == listing::Format::Babeltrace;
    let trace = outcome.open(&flags.traces, listing.query.reads_twice())?;
    let listed = listing.write(trace, &mut std::io::stdout())?;
    if !listed.losses.is_empty() {
        say(format!("{} in {}", listed.losses, counted(listed.losses.losses, "place")));
    }
    if listed.inactive_values > 0 {
        let subject = &listing.query.selection.subject;
        let part = match listed.inactive_values {
            all if all == subject.values().count() => String::new(),
            some => format!("{some} of "),
        };
        say(format!("{part}{subject} exists, but the trace never shows it running"));
    }
    for info in trace.infos() {
        show::skipped(info, "decoded").for_each(say);
        if listed.events == 0
            && listing.query.events.is_empty()
            && info.records.keys().any(|kind| kind.starts_with("SWITCH"))
        {
            say(format!(
                "{}: its switch records are listed only with -e 'perf:switch*'",
                info.path
            ));
        }
    }
    Ok(())
}
