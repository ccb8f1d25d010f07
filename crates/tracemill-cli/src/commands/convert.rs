//! `tracemill convert`

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use tracemill::convert::{self, Conversion};
use tracemill::words::counted;
use tracemill::{Error, Result};
use tracemill_arrow::{DataSet, Labels};

use crate::flags::{Events, Names, Selection, Traces};
use crate::outcome::{Outcome, say};
use crate::show;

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
    /// The format to write [default: by OUT's .parquet, .pftrace or .perfetto-trace, or else ctf]
    #[arg(short, long, value_enum)]
    format: Option<Format>,
    /// Replace OUT if it is a file, a single CTF trace or an earlier conversion
    #[arg(long)]
    force: bool,
    /// The value of the column `host` [default: the trace's own]
    #[arg(long, value_name = "NAME", help_heading = "Parquet")]
    host: Option<String>,
    /// The value of the column `trace` [default: its path]
    #[arg(long, value_name = "NAME", help_heading = "Parquet")]
    label: Option<String>,
    #[command(flatten)]
    names: Names,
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
    /// A folder of tables, for DuckDB, Spark and data frames
    Parquet,
}

impl Format {
    fn implied_by(output: &Path) -> Result<Self> {
        let refuse = |command| {
            let path = output.display();
            Err(Error::Usage(format!(
                "{path}: for such a file use `{command}`, or else give --format"
            )))
        };
        match output.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("parquet") => Ok(Self::Parquet),
            Some("pftrace" | "perfetto-trace") => Ok(Self::Perfetto),
            Some("json" | "jsonl") => refuse("print --json"),
            Some("txt") => refuse("print"),
            Some("html") => refuse("report"),
            _ => Ok(Self::Ctf),
        }
    }

    /// `None` for the tables, which hold reports too.
    fn of_events(self) -> Option<convert::Format> {
        match self {
            Self::Ctf => Some(convert::Format::Ctf),
            Self::Ctf2 => Some(convert::Format::Ctf2),
            Self::Perfetto => Some(convert::Format::Perfetto),
            Self::Parquet => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Ctf => "CTF 1.8",
            Self::Ctf2 => "CTF 2",
            Self::Perfetto => "a Perfetto trace",
            Self::Parquet => "Parquet tables",
        }
    }
}

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    let format = flags.format.map_or_else(|| Format::implied_by(&flags.output), Ok)?;
    let (query, force) = (flags.events.within(flags.selection)?, flags.force);
    let is_parquet = matches!(format, Format::Parquet);
    if !is_parquet && (flags.host.is_some() || flags.label.is_some()) {
        return Err(Error::Usage("--host and --label apply only to --format parquet".into()));
    }
    let (symbols, symfs) = (flags.names.kallsyms()?, flags.names.symfs()?);
    let labels = Labels { host: flags.host, trace: flags.label };
    // Perfetto's blocked time takes a second reading, which is not worth holding up a pipe for.
    let adds_sleeps = matches!(format, Format::Perfetto) && flags.traces.are_files();
    let reads_twice = is_parquet || adds_sleeps || query.reads_twice();
    let trace = outcome.open_to_write(&flags.traces, reads_twice)?;
    trace.add_inputs(symbols.source());
    let leaves_symbols = !is_parquet && !symbols.is_empty();
    let converted = match format.of_events() {
        Some(format) => Conversion { format, query, force }.write_with_names(
            trace,
            &flags.output,
            &symbols,
            symfs.as_deref(),
        ),
        None => DataSet { query, force, symbols, symfs, labels }.write(trace, &flags.output),
    }?;
    let output = flags.output.display();
    say(format!(
        "{output}: {} written as {}; {} in the source",
        counted(converted.events, "event"),
        format.name(),
        converted.losses
    ));
    converted.remarks.iter().for_each(|remark| say(format!("{output}: {remark}")));
    if leaves_symbols {
        say(format!("{output}: it holds nothing of --kallsyms, so keep that file for `explain`"));
    }
    trace.infos().iter().flat_map(|info| show::skipped(info, "converted")).for_each(say);
    Ok(())
}
