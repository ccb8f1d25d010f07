//! A trace written out in another format, whole or filtered.

mod destination;
mod writer;

use std::path::{Path, PathBuf};

use tracemill_model::filter::{Query, Selection, Window};
use tracemill_model::{Item, Losses, Result, Trace, TraceInfo, View};

pub use self::destination::Destination;
pub use self::writer::{Ending, Place, Writer};
use crate::{Sieve, ctf};

/// A format that can be written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A folder of CTF 1.8, which Trace Compass and every Babeltrace read.
    #[default]
    Ctf,
    /// A folder of CTF 2, which Babeltrace reads from version 2.1 on.
    Ctf2,
}

/// What to write, and how.
#[derive(Clone, Debug, Default)]
pub struct Conversion {
    /// The format.
    pub format: Format,
    /// The events to write.
    pub query: Query,
    /// Replace a file or a trace that is in the way.
    pub force: bool,
}

/// What a conversion wrote.
#[derive(Clone, Debug, Default)]
pub struct Converted {
    /// How many events, not counting a recorder's own records.
    pub events: u64,
    /// The losses within the chosen times and CPUs.
    pub losses: Losses,
    /// What the format could not carry as it was, a sentence each.
    pub remarks: Vec<String>,
}

impl Conversion {
    /// Writes the rest of `trace` to `path`. Nothing has that name until it is complete. What is
    /// intact of a damaged trace is written, so check [`Trace::is_complete`] afterwards.
    pub fn write(&self, trace: &mut Trace, path: impl AsRef<Path>) -> Result<Converted> {
        let version = match self.format {
            Format::Ctf => ctf::Version::V1_8,
            Format::Ctf2 => ctf::Version::V2,
        };
        self.write_with(trace, path, |scratch, infos, _| {
            Ok(ctf::Writer::new(scratch, version, infos))
        })
    }

    /// The same for a format that is kept in another crate, whatever `self.format` is. `make` is
    /// given the scratch folder, the traces and the chosen times.
    #[doc(hidden)]
    pub fn write_with<W: Writer>(
        &self,
        trace: &mut Trace,
        path: impl AsRef<Path>,
        make: impl FnOnce(&Path, &[TraceInfo], Window) -> Result<W>,
    ) -> Result<Converted> {
        let destination = Destination::new(path.as_ref(), self.force, trace.infos())?;
        let mut sieve = Sieve::new(&self.query, trace)?;
        sieve.filter.takes_auxiliary = true;
        let (written, converted) = make(destination.scratch(), trace.infos(), sieve.filter.window)
            .and_then(|writer| self.run(writer, sieve, trace))
            .map_err(|error| destination.blame(error))?;
        destination.publish(&written).map(|()| converted)
    }

    fn run(
        &self,
        mut writer: impl Writer,
        mut sieve: Sieve,
        trace: &mut Trace,
    ) -> Result<(PathBuf, Converted)> {
        let mut events = 0;
        while let Some(batch) = sieve.next_batch(trace)? {
            writer.begin_batch(&batch);
            for (block, item) in batch.items_with_blocks() {
                let place = Place { batch: &batch, block };
                match (sieve.admits(&item), item) {
                    (true, Item::Event(event)) => {
                        writer.event(&event, place, sieve.context(event.trace()))?;
                        events += u64::from(!event.event_type().auxiliary);
                    }
                    (true, Item::Loss(loss)) => writer.loss(&loss, place)?,
                    (_, Item::Update { trace, update }) => writer.update(update, trace),
                    _ => writer.left_out(item, place)?,
                }
            }
        }
        let narrowed = |of: &TraceInfo| TraceInfo { view: self.narrowed(&of.view), ..of.clone() };
        let all_types = trace.types();
        let types = all_types.iter().map(|of| &**of).enumerate();
        let (written, remarks) = writer.finish(Ending {
            infos: trace.infos().iter().map(narrowed).collect(),
            contexts: &sieve.filter.contexts,
            types: types.filter(|(_, of)| sieve.names(of)).collect(),
        })?;
        Ok((written, Converted { events, losses: sieve.losses(), remarks }))
    }

    /// How much of the machine the output shows, so that no analysis takes it for more.
    fn narrowed(&self, view: &View) -> View {
        let Selection { cpus, subject, .. } = &self.query.selection;
        match view {
            View::Cgroups | View::Threads | View::Program => view.clone(),
            _ if !subject.is_everyone() => View::Threads,
            _ if cpus.is_empty() => view.clone(),
            View::Cpus(recorded) => {
                View::Cpus(cpus.iter().copied().filter(|cpu| recorded.contains(cpu)).collect())
            }
            View::Machine => View::Cpus(cpus.clone()),
        }
    }
}
