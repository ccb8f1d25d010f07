//! A trace as a folder of Parquet files.

use std::fs;
use std::path::{Path, PathBuf};

use tracemill::convert::Converted;
use tracemill::filter::{Query, Selection, Sieve};
use tracemill::pauses::{Pauses, PausesOptions};
use tracemill::sched::explain::{Waits, WaitsScope};
use tracemill::{Error, Losses, Result, Symbols, Trace, TraceInfo};
use tracemill_formats::convert::{Destination, OutputKind};

use crate::events::{EventTables, Split};
use crate::parquet::File;
use crate::table::{Column, Kind, Names, Sheet};
use crate::{Labels, Origin, sheets};

/// File systems allow 255 bytes.
const MAX_NAME_LENGTH: usize = 200;
/// The memory of a reading grows with the machine, so from this many CPUs the two take turns.
const MANY_CPUS: u32 = 128;

/// How to write a trace as Parquet: a table for each name of event, and `waits`, `blocked`, `pauses`,
/// `losses` and `traces`.
#[derive(Clone, Debug, Default)]
pub struct DataSet {
    /// The events to write. Only its selection applies to the waits and the blocked time.
    pub query: Query,
    /// Replace a file, a single CTF trace or an earlier conversion that is in the way.
    pub force: bool,
    /// The recording kernel's symbols, which name timers and frames if the trace does not.
    pub symbols: Symbols,
    /// A folder with the recorded machine's binaries at their paths, which name frames likewise.
    pub symfs: Option<PathBuf>,
    /// The names of the host and of the trace.
    pub labels: Labels,
}

/// What a table that was worked out has to say, or why there is no such table.
type Derived<T> = Result<T, String>;

impl DataSet {
    /// Writes `trace`, which must be able to rewind, to the folder `path`. Nothing has that name
    /// until it is complete. What is intact of a damaged trace is written, so check
    /// [`Trace::is_complete`] afterwards.
    ///
    /// Only those who can read all of the inputs can read the output.
    pub fn write(&self, trace: &mut Trace, path: impl AsRef<Path>) -> Result<Converted> {
        let inputs = [trace.inputs(), self.symbols.source().as_slice()].concat();
        let destination = Destination::new(path.as_ref(), OutputKind::Tables, self.force, &inputs)?;
        let folder = destination.scratch().join("tables");
        let converted = self.fill(&folder, trace).map_err(|error| destination.blame(error))?;
        destination.publish(&folder).map(|()| converted)
    }

    fn fill(&self, folder: &Path, trace: &mut Trace) -> Result<Converted> {
        fs::create_dir_all(folder.join("events")).map_err(Error::Output)?;
        trace.rewind()?;
        let (sieve, mut again) = (Sieve::new(&self.query, trace)?, trace.duplicate()?);
        let origins = self.labels.origins(trace);
        let is_wide = trace.infos().iter().any(|info| info.machine.cpus >= Some(MANY_CPUS));
        let mut derive = || -> Result<_> {
            let waits = self.waits(folder, &mut again, &origins)?;
            Ok((waits, self.pauses(folder, &mut again, &origins)?))
        };
        // The sieve has the name of every thread, so it goes before the next reading.
        let events = || {
            let mut sieve = sieve;
            write_events(folder, trace, &mut sieve, &origins).map(|it| (it, sieve.losses()))
        };
        let (written, derived) = match is_wide || has_memory_limit() {
            true => (Ok(events()?), derive()),
            false => tracemill_model::side_by_side(events, derive),
        };
        let ((tallies, losses), (waits, pauses)) = (written?, derived?);
        write_traces(folder, trace.infos(), &origins, &tallies, &waits, &pauses)?;

        let mut converted = Converted::default();
        let remarks = &mut converted.remarks;
        match waits {
            Some(Ok((scope, _))) => remarks.extend(scope.remarks()),
            Some(Err(reason)) => remarks.push(format!("there is no table of waits: {reason}")),
            None => {}
        }
        match pauses {
            Some(Ok(caveats)) => remarks.extend(caveats),
            Some(Err(reason)) => remarks.push(format!("there is no table of pauses: {reason}")),
            None => {}
        }
        converted.events = tallies.iter().map(|(events, _)| events).sum();
        converted.losses = losses;
        Ok(converted)
    }

    /// Writes the waits and the blocked time, unless every trace is a program's. It says too whether
    /// the sleeps have stacks.
    fn waits(
        &self,
        folder: &Path,
        trace: &mut Trace,
        origins: &[Origin],
    ) -> Result<Option<Derived<(WaitsScope, bool)>>> {
        if origins.iter().all(|origin| origin.is_program) {
            return Ok(None);
        }
        let names = (&self.symbols, self.symfs.as_deref());
        let read = Waits::and_sleeps(trace, &self.query.selection, names, |waits| {
            File::finish(sheets::waits(waits, origins, file(folder, "waits"))?)?;
            Ok(waits.scope())
        });
        derive(read, |(scope, sleeps)| {
            File::finish(sheets::blocked(&sleeps, origins, file(folder, "blocked"))?)?;
            Ok((scope, sleeps.has_stacks()))
        })
    }

    /// Writes the pauses, if a trace is a program's, and gives their caveats.
    fn pauses(
        &self,
        folder: &Path,
        trace: &mut Trace,
        origins: &[Origin],
    ) -> Result<Option<Derived<Vec<String>>>> {
        if !origins.iter().any(|origin| origin.is_program) {
            return Ok(None);
        }
        let Selection { from, to, .. } = self.query.selection;
        let selection = Selection { from, to, ..Selection::default() };
        derive(Pauses::of(trace, &PausesOptions { selection, ..Default::default() }), |pauses| {
            File::finish(sheets::pauses(&pauses, origins, file(folder, "pauses"))?)?;
            Ok(pauses.caveats)
        })
    }
}

/// Under `ulimit -v`, the two readings take turns too.
fn has_memory_limit() -> bool {
    #[cfg(target_os = "linux")]
    return rustix::process::getrlimit(rustix::process::Resource::As).current.is_some();
    #[cfg(not(target_os = "linux"))]
    false
}

/// Lets `write` have a report, or says why the trace supports none.
fn derive<R, T>(
    report: Result<R>,
    write: impl FnOnce(R) -> Result<T>,
) -> Result<Option<Derived<T>>> {
    Ok(Some(match report {
        Ok(report) => Ok(write(report)?),
        Err(
            Error::Invalid { problem: reason, .. }
            | Error::Unanswerable(reason)
            | Error::Usage(reason),
        ) => Err(reason),
        Err(error) => return Err(error),
    }))
}

/// Writes the events and the losses, and gives the count of each for each trace.
fn write_events(
    folder: &Path,
    trace: &mut Trace,
    sieve: &mut Sieve,
    origins: &[Origin],
) -> Result<Vec<(u64, Losses)>> {
    let (events, mut names) = (folder.join("events"), Names::default());
    let sink = |event: &str| file(&events, &names.take(&file_name(event)));
    let mut tables = EventTables::new(origins, Split::ByName, sink);
    let mut losses = sheets::losses(origins, file(folder, "losses"));
    let mut lost = vec![Losses::default(); origins.len()];
    tables.read(trace, sieve, |trace, loss| {
        lost[trace].add(&loss);
        losses.push(&(trace, loss))
    })?;
    let tallies = tables.counts.iter().copied().zip(lost).collect();
    tables.into_tables().chain([losses.with([])?]).try_for_each(File::finish)?;
    Ok(tallies)
}

/// Writes a row for each trace, with all that may make its other rows mislead.
fn write_traces(
    folder: &Path,
    infos: &[TraceInfo],
    origins: &[Origin],
    tallies: &[(u64, Losses)],
    waits: &Option<Derived<(WaitsScope, bool)>>,
    pauses: &Option<Derived<Vec<String>>>,
) -> Result<()> {
    let waits = |trace: usize| waits.as_ref().filter(|_| !origins[trace].is_program);
    let has_stacks = |trace| matches!(waits(trace), Some(Ok((_, true))));
    let measured = |trace| Some(&waits(trace)?.as_ref().ok()?.0);
    let pauses = |trace: usize| pauses.as_ref().filter(|_| origins[trace].is_program);
    let lost = |trace: usize| &tallies[trace].1;
    let problems = Column::list("problems", Column::new("", Kind::Text));
    let sheet = Sheet::new(file(folder, "traces"), origins, |&trace: &usize| trace)
        .text("format", |&trace| Some(infos[trace].format))
        .text("kernel", |&trace| infos[trace].machine.kernel.as_deref())
        .int("cpus", |&trace| infos[trace].machine.cpus)
        .text("clock", |&trace| Some(&infos[trace].clock.name))
        .int("origin_ns", |_| infos[0].clock.origin_ns)
        .int("events", |&trace| Some(tallies[trace].0))
        .int("losses", |&trace| Some(lost(trace).losses))
        .int("uncounted_losses", |&trace| Some(lost(trace).uncounted_losses))
        .int("lost_events", |&trace| {
            Some(lost(trace).lost_events).filter(|&events| events > 0 || lost(trace).is_empty())
        })
        .int("lost_packets", |&trace| Some(lost(trace).lost_packets))
        .int("lost_bytes", |&trace| Some(lost(trace).lost_bytes))
        .flag("complete", |&trace| infos[trace].damage.is_empty())
        .column(problems, |&trace, list| {
            let TraceInfo { damage, warnings, .. } = &infos[trace];
            let caveats = pauses(trace).and_then(|pauses| pauses.as_deref().ok()).unwrap_or(&[]);
            let all: Vec<_> = (damage.iter().map(ToString::to_string))
                .chain(warnings.iter().chain(caveats).cloned())
                .chain(infos[trace].skipped("decoded"))
                .chain(measured(trace).into_iter().flat_map(|waits| waits.coverage.omissions(0)))
                .collect();
            list.push(Some(all.len() as i64));
            all.into_iter().for_each(|problem| list.children[0].push_text(Some(problem)));
        })
        .int("from_ns", |&trace| Some(measured(trace)?.coverage.from_ns))
        .int("to_ns", |&trace| Some(measured(trace)?.coverage.to_ns))
        .float("covered", |&trace| Some(measured(trace)?.coverage.covered))
        .int("discarded_waits", |&trace| Some(measured(trace)?.discarded_waits))
        .text("why_no_waits", |&trace| match waits(trace) {
            Some(waits) => waits.as_ref().err().map(String::as_str),
            None => Some("a program's recording does not show the scheduler"),
        })
        .text("why_no_quotas", |&trace| measured(trace)?.why_no_quotas.as_deref())
        .text("why_no_pauses", |&trace| match pauses(trace) {
            Some(pauses) => pauses.as_ref().err().map(String::as_str),
            None => Some("it is not a JVM's recording"),
        })
        .flag("has_stacks", |&trace| has_stacks(trace));
    File::finish(sheet.with(0..infos.len())?)
}

fn file(folder: &Path, table: &str) -> File {
    File::new(folder.join(format!("{table}.parquet")))
}

/// Hadoop allows no colon in a path, and passes over a file that starts with `.` or `_`.
fn file_name(event: &str) -> String {
    let safe = |letter| match letter {
        ':' | '.' => '.',
        'a'..='z' | 'A'..='Z' | '0'..='9' | '-' => letter,
        _ => '_',
    };
    let name: String = event.chars().take(MAX_NAME_LENGTH).map(safe).collect();
    name.trim_start_matches(['.', '_', '-']).into()
}
