//! A trace written out in another format, whole or filtered.

mod destination;
#[cfg(unix)]
mod permissions;
mod replace;

use std::path::{Path, PathBuf};

use tracemill_model::filter::{Query, Selection, Window};
use tracemill_model::{Item, Losses, Result, Trace, TraceInfo, View};

pub use self::destination::Destination;
pub use self::replace::OutputKind;
pub use crate::ctf::Version as CtfVersion;
pub use crate::writer::{Ending, Place, Writer};
use crate::{Sieve, ctf};

/// What a conversion wrote.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Converted {
    /// How many events, not counting a recorder's own records.
    pub events: u64,
    /// The losses within the chosen times and CPUs.
    pub losses: Losses,
    /// What the format could not carry as it was, a sentence each.
    pub remarks: Vec<String>,
}

/// Writes what `query` chooses of `trace` as a folder of CTF.
pub fn to_ctf(
    version: CtfVersion,
    query: &Query,
    trace: &mut Trace,
    to: Destination,
) -> Result<Converted> {
    write(query, trace, to, |scratch, infos, window| {
        Ok(ctf::Writer::new(scratch, version, infos, window))
    })
}

/// The same for any format. `make` is given the scratch folder, the traces and the chosen times.
pub fn write<W: Writer>(
    query: &Query,
    trace: &mut Trace,
    to: Destination,
    make: impl FnOnce(&Path, &[TraceInfo], Window) -> Result<W>,
) -> Result<Converted> {
    trace.correct_times(true);
    let done = Sieve::new(query, trace).and_then(|mut sieve| {
        sieve.filter.takes_auxiliary = true;
        run(make(to.scratch(), trace.infos(), sieve.filter.window)?, sieve, query, trace)
    });
    trace.correct_times(false);
    let (written, converted) = done.map_err(|error| to.blame(error))?;
    to.publish(&written).map(|()| converted)
}

fn run(
    mut writer: impl Writer,
    mut sieve: Sieve,
    query: &Query,
    trace: &mut Trace,
) -> Result<(PathBuf, Converted)> {
    let mut events = 0;
    while let Some(batch) = sieve.next_batch(trace)? {
        writer.begin_batch(&batch);
        for (entry, item) in batch.items_with_entries() {
            let place = Place { batch: &batch, block: entry.block as usize };
            match (sieve.admits(&item), item) {
                (true, Item::Event(event)) => {
                    writer.event(&event, place, sieve.context(event.trace()))?;
                    events += u64::from(!event.event_type().auxiliary);
                }
                (true, Item::Loss(loss)) => writer.loss(&loss, place)?,
                (_, Item::Update { update, .. }) => writer.update(update, entry.time_ns, place)?,
                _ => writer.left_out(item, place)?,
            }
        }
    }
    let left = |of: &TraceInfo| TraceInfo { view: narrowed(&of.view, query), ..of.clone() };
    let all_types = trace.types();
    let types = all_types.iter().map(|of| &**of).enumerate();
    let (written, remarks) = writer.finish(Ending {
        infos: trace.infos().iter().map(left).collect(),
        contexts: &sieve.filter.contexts,
        types: types.filter(|(_, of)| sieve.names(of)).collect(),
    })?;
    Ok((written, Converted { events, losses: sieve.losses(), remarks }))
}

/// How much of the machine the output shows, so that no analysis takes it for more.
fn narrowed(view: &View, query: &Query) -> View {
    let Selection { cpus, subject, .. } = &query.selection;
    match view {
        View::Program => View::Program,
        _ if query.condition.is_some() => View::Filtered,
        View::Cgroups | View::Threads | View::Filtered => view.clone(),
        _ if !subject.is_everyone() => View::Threads,
        _ if cpus.is_empty() => view.clone(),
        View::Cpus(recorded) => {
            View::Cpus(cpus.iter().copied().filter(|cpu| recorded.contains(cpu)).collect())
        }
        View::Machine => View::Cpus(cpus.clone()),
    }
}
