//! `tracemill convert`

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use tracemill::Result;
use tracemill::convert::{self, Conversion};
use tracemill::text::counted;

use crate::flags::{Events, Selection, Traces};
use crate::outcome::{Outcome, say};

#[derive(Args)]
#[command(
    after_help = "Example:\n  tracemill convert perf.data -o trace --format ctf --from +1.5s"
)]
pub struct Flags {
    #[command(flatten)]
    traces: Traces,
    /// Where to write; it gets this name only when it is complete
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The format to write
    #[arg(short, long, value_enum, default_value_t = Format::Ctf)]
    format: Format,
    /// Replace OUT if it is a file or a trace
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    events: Events,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// CTF 1.8, for Trace Compass and every Babeltrace
    Ctf,
    /// CTF 2, for Babeltrace 2.1 and later
    Ctf2,
    /// One file for ui.perfetto.dev and Perfetto's trace processor
    Perfetto,
}

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    let conversion = Conversion {
        format: match flags.format {
            Format::Ctf2 => convert::Format::Ctf2,
            _ => convert::Format::Ctf,
        },
        condition: flags.events.condition()?,
        events: flags.events.event,
        selection: flags.selection.into(),
        force: flags.force,
    };
    let trace = outcome.open_to_write(&flags.traces, conversion.reads_twice())?;
    let converted = match flags.format {
        Format::Perfetto => tracemill::perfetto::write(&conversion, trace, &flags.output)?,
        _ => conversion.write(trace, &flags.output)?,
    };
    let output = flags.output.display();
    say(format!(
        "{output}: {} written; {} in the source",
        counted(converted.events, "event"),
        converted.losses
    ));
    converted.remarks.iter().for_each(|remark| say(format!("{output}: {remark}")));
    for info in trace.infos() {
        for (kind, &count) in &info.skipped_records {
            say(format!(
                "{}: {} not converted",
                info.path,
                counted(count, &format!("{kind} record"))
            ));
        }
    }
    Ok(())
}
