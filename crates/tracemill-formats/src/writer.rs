//! What a format needs in order to be written.

use std::path::PathBuf;

use tracemill_model::{Batch, Context, Event, EventType, Item, Loss, Result, TraceInfo, Update};

/// Where in a batch an item is.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// The batch.
    pub batch: &'a Batch,
    /// The index of the item's block.
    pub block: usize,
}

/// What is known after the last item.
pub struct Ending<'a> {
    /// The traces, each with the view that is left of it after the filtering.
    pub infos: Vec<TraceInfo>,
    /// The context of each.
    pub contexts: &'a [Context],
    /// The types that were chosen by name, each after its index.
    pub types: Vec<(usize, &'a EventType)>,
}

/// One of the formats. It is given a scratch folder, and the chosen items in time order.
pub trait Writer {
    /// Comes before the items of each batch.
    fn begin_batch(&mut self, batch: &Batch);
    /// A chosen event, and what is known of its trace so far.
    fn event(&mut self, event: &Event<'_>, place: Place<'_>, context: &Context) -> Result<()>;
    /// A loss that may have taken chosen events.
    fn loss(&mut self, loss: &Loss, place: Place<'_>) -> Result<()>;
    /// An update, whether or not its time was chosen.
    fn update(&mut self, update: &Update, time_ns: u64, place: Place<'_>) -> Result<()>;
    /// An event or a loss that was read and not chosen.
    fn left_out(&mut self, _item: Item<'_>, _place: Place<'_>) -> Result<()> {
        Ok(())
    }
    /// Gives the path of what it wrote, and its remarks.
    fn finish(self, ending: Ending<'_>) -> Result<(PathBuf, Vec<String>)>;
}
