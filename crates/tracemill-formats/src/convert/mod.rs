//! A trace written out in another format, whole or filtered.

mod destination;

use std::path::{Path, PathBuf};

use tracemill_model::filter::{Expression, Selection, Window};
use tracemill_model::{
    Batch, Context, Event, EventType, Item, Loss, Losses, Result, Trace, TraceInfo, Update, View,
};

pub use self::destination::Destination;
use crate::choice::{self, Choice};
use crate::ctf;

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
    /// Only events whose names match one of these globs, unless there are none.
    pub events: Vec<String>,
    /// Only events that meet this.
    pub condition: Option<Expression>,
    /// Only these times, CPUs and running threads.
    pub selection: Selection,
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

/// Where in a batch an item is.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// The batch.
    pub batch: &'a Batch,
    /// The index of the item's block.
    pub block: usize,
}

/// One of the formats. It is given a scratch folder, and the chosen items in time order.
pub trait Writer {
    /// Comes before the items of each batch.
    fn begin_batch(&mut self, batch: &Batch);
    /// A chosen event, and what is known of its trace so far.
    fn event(&mut self, event: &Event<'_>, place: Place<'_>, context: &Context) -> Result<()>;
    /// A loss that may have taken chosen events.
    fn loss(&mut self, loss: &Loss, place: Place<'_>) -> Result<()>;
    /// An update of the trace with this index.
    fn update(&mut self, update: &Update, trace: usize);
    /// An event or a loss that was read and not chosen.
    fn left_out(&mut self, _item: Item<'_>, _place: Place<'_>) -> Result<()> {
        Ok(())
    }
    /// Gives the path of what it wrote, and its remarks. `types` are those that were chosen by name.
    fn finish(
        self,
        infos: &[TraceInfo],
        types: &[(usize, &EventType)],
    ) -> Result<(PathBuf, Vec<String>)>;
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
    pub fn write_with<W: Writer>(
        &self,
        trace: &mut Trace,
        path: impl AsRef<Path>,
        make: impl FnOnce(&Path, &[TraceInfo], Window) -> Result<W>,
    ) -> Result<Converted> {
        let destination = Destination::new(path.as_ref(), self.force, trace.infos())?;
        let choice = Choice::new(&self.events, &self.condition, &self.selection, trace)?;
        let (written, converted) = make(destination.scratch(), trace.infos(), choice.window)
            .and_then(|writer| self.run(writer, choice, trace))
            .map_err(|error| destination.blame(error))?;
        destination.publish(&written).map(|()| converted)
    }

    /// Whether [`Conversion::write`] rewinds its trace.
    pub fn reads_twice(&self) -> bool {
        choice::reads_twice(&self.selection)
    }

    fn run(
        &self,
        mut writer: impl Writer,
        mut choice: Choice,
        trace: &mut Trace,
    ) -> Result<(PathBuf, Converted)> {
        choice.filter.include_auxiliary();
        let (mut contexts, mut events) = (vec![Context::default(); trace.infos().len()], 0);
        while let Some(batch) = choice.next_batch(trace)? {
            writer.begin_batch(&batch);
            for (block, item) in batch.items_with_blocks() {
                let place = Place { batch: &batch, block };
                match item {
                    Item::Event(event)
                        if choice.filter.passes(&event, &contexts[event.trace()]) =>
                    {
                        writer.event(&event, place, &contexts[event.trace()])?;
                        events += u64::from(!event.event_type().auxiliary);
                    }
                    Item::Loss(loss) if choice.filter.is_touched_by(&loss) => {
                        writer.loss(&loss, place)?
                    }
                    Item::Update { trace, update } => {
                        contexts[trace].apply(update);
                        writer.update(update, trace);
                    }
                    _ => writer.left_out(item, place)?,
                }
            }
        }
        choice.check(&contexts)?;
        let infos: Vec<_> = trace
            .infos()
            .iter()
            .map(|info| TraceInfo { view: self.narrowed(&info.view), ..info.clone() })
            .collect();
        let types = choice
            .types
            .iter()
            .map(|of| &**of)
            .enumerate()
            .filter(|(_, of)| choice.filter.names(of));
        let (written, remarks) = writer.finish(&infos, &types.collect::<Vec<_>>())?;
        Ok((written, Converted { events, losses: choice.losses, remarks }))
    }

    /// How much of the machine the output shows, so that no analysis takes it for more.
    fn narrowed(&self, view: &View) -> View {
        let Selection { cpus, subject, .. } = &self.selection;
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
