//! `tracemill flame`

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use tracemill::Result;
use tracemill::sched::explain::{ExplainOptions, OffCpuProfile, SleepState};
use tracemill::words::duration;

use crate::flags::{Names, Selection, Traces};
use crate::out_file::OutFile;
use crate::outcome::{Outcome, say};
use crate::profile::{folded, pprof, svg};
use crate::show;

#[derive(Args)]
#[command(after_help = "Example:\n  tracemill flame perf.data --cgroup /shop/api -o blocked.svg")]
pub struct Flags {
    #[command(flatten)]
    traces: Traces,
    /// Where to write, or - for standard output; an earlier SVG graph there is replaced
    #[arg(short, long, value_name = "FILE", default_value = "flame.svg")]
    output: PathBuf,
    /// The format to write [default: by FILE's .folded, .txt, .pprof, .pb or .gz, or else svg]
    #[arg(short, long, value_enum)]
    format: Option<Format>,
    /// Replace the file whatever it holds
    #[arg(long)]
    force: bool,
    /// Which sleeps to show
    #[arg(long, value_enum, value_delimiter = ',', default_value = "blocked,undecided")]
    state: Vec<State>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    names: Names,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// A flame graph, for a browser
    Svg,
    /// A line for each stack, with its microseconds, for flamegraph.pl and speedscope
    Folded,
    /// A profile for pprof
    Pprof,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum State {
    Blocked,
    Undecided,
    Idle,
}

impl Format {
    fn implied_by(output: &Path) -> Self {
        match output.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("folded" | "txt") => Self::Folded,
            Some("pprof" | "pb" | "gz") => Self::Pprof,
            _ => Self::Svg,
        }
    }
}

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    let Flags { traces, output, format, force, state, selection, names } = flags;
    let (selection, symbols, symfs) = (selection.into(), names.kallsyms()?, names.symfs()?);
    let options = ExplainOptions { selection, symbols, symfs, ..ExplainOptions::default() };
    let trace = outcome.open_for(&output, &traces, false)?;
    trace.add_inputs(options.symbols.source());
    let file = OutFile::new(&output, force, svg::START, trace.inputs())?;

    let mut profile = OffCpuProfile::of(trace, &options)?;
    let has_sleeps = !profile.stacks.is_empty();
    profile.stacks.retain(|stack| {
        state.contains(&match stack.state {
            SleepState::Blocked(_) => State::Blocked,
            SleepState::Undecided => State::Undecided,
            SleepState::Idle => State::Idle,
        })
    });
    let mut notes = Vec::new();
    match &profile.coverage {
        None => notes.push(
            "perf's sums do not tell blocked from idle, and include the waits for a CPU".into(),
        ),
        Some(coverage) => {
            notes.extend((!coverage.is_whole()).then(|| show::coverage(coverage, 0)));
            notes.extend((!profile.has_kernel_names).then(|| "the kernel's frames have no names, so most blocked time is undecided or looks idle; give --kallsyms".into()));
        }
    }
    if has_sleeps && profile.stacks.is_empty() {
        notes.push(
            "no sleep is in the chosen states; --state blocked,undecided,idle shows them all"
                .into(),
        );
    }

    let total_ns = profile.stacks.iter().fold(0u64, |sum, stack| sum.saturating_add(stack.ns));
    let bytes = match format.unwrap_or_else(|| Format::implied_by(&output)) {
        Format::Svg => svg::graph(&profile.stacks, total_ns, &notes).into_bytes(),
        Format::Folded => folded::lines(&profile.stacks).into_bytes(),
        Format::Pprof => pprof::profile(&profile, &notes),
    };
    file.write(&bytes, &format!("{} off the CPUs written", duration(total_ns)))?;
    notes.iter().for_each(say);
    Ok(())
}
