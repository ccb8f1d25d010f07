//! `tracemill report`

use std::path::PathBuf;

use clap::Args;
use tracemill::filter::{Selection, Time};
use tracemill::pauses::{Pauses, PausesOptions};
use tracemill::sched::explain::Explanation;
use tracemill::sched::{Top, TopOptions};
use tracemill::{Activity, Error, Result, Trace, View};

use crate::flags::Question;
use crate::html::{self, Findings};
use crate::out_file::OutFile;
use crate::outcome::Outcome;

const MAX_RUNNERS: usize = 20;

#[derive(Args)]
#[command(after_help = "Example:\n  tracemill report perf.data app.jfr -o report.html")]
pub struct Flags {
    /// Where to write, or - for standard output; an earlier report there is replaced
    #[arg(short, long, value_name = "FILE.html", default_value = "report.html")]
    output: PathBuf,
    /// Replace the file whatever it holds
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    question: Question,
}

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    let Flags { output, force, question } = &flags;
    let options = question.options()?;
    let mut baseline = question.baseline.as_ref().map(tracemill::open).transpose()?;
    let trace = outcome.open_for(output, &question.traces, true)?;
    trace.add_inputs(
        baseline.iter().flat_map(Trace::inputs).cloned().chain(options.symbols.source()),
    );
    let file = OutFile::new(output, *force, html::START, trace.inputs())?;

    let mut explained = Explanation::with_exhibits(trace, baseline.as_mut(), &options);
    let activity = match &mut explained {
        Ok((_, exhibits)) => std::mem::take(&mut exhibits.activity),
        Err(_) => Activity::of(trace, &options.selection)?,
    };
    // Later readings may stop early, or pass over events.
    let infos = trace.infos().to_vec();
    let is_asked = !options.selection.subject.is_everyone() || baseline.is_some();
    let explained = match explained {
        Err(error) if is_asked => return Err(error),
        explained => or_reason(explained)?,
    };
    // A trace that cannot show waits may still show who ran.
    let lacks_waits = explained.as_ref().is_ok_and(|(report, _)| {
        report.victim.wait_ns.is_none() && report.coverage.absent.run_time.is_none()
    });
    let usage = TopOptions { selection: options.selection.clone(), ..TopOptions::default() };
    let mut top = lacks_waits.then(|| Top::of(trace, &usage)).transpose()?;
    top.iter_mut().for_each(|top| top.rows.truncate(MAX_RUNNERS));
    let pauses = infos.iter().any(|info| info.view == View::Program).then(|| {
        // The same times as the rest of the page, though a JVM's recording may start at another.
        let window = options.selection.window(trace.start_ns()?, &infos)?;
        let window = explained.as_ref().map_or(window, |(report, _)| report.coverage.window());
        let from = options.selection.from.map(|_| Time::Clock(window.from_ns));
        let to = options.selection.to.map(|_| Time::Clock(window.to_ns));
        let selection = Selection { from, to, ..Selection::default() };
        let options =
            PausesOptions { selection, windows_ns: html::curve_windows_ns(), ..Default::default() };
        or_reason(Pauses::of(trace, &options))
    });
    let pauses = pauses.transpose()?;
    let page = html::page(&Findings { question, infos, activity, explained, top, pauses });
    baseline.iter().flat_map(Trace::infos).for_each(|info| outcome.note(info.clone()));
    file.write(page.as_bytes(), "written")
}

/// What the traces cannot answer costs a section, and not the page.
fn or_reason<T>(result: Result<T>) -> Result<Result<T, String>> {
    match result {
        Err(error @ (Error::Invalid { .. } | Error::Unanswerable(_) | Error::Usage(_))) => {
            Ok(Err(error.to_string()))
        }
        result => result.map(Ok),
    }
}
