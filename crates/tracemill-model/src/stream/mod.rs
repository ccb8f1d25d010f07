//! A trace as a stream: batches of items in time order, from one source or merged from several.

mod decoded;
mod merge;
mod tally;
mod trace;

use std::sync::Arc;

pub use decoded::{Decode, Decoded, Decoding};
pub use merge::Merge;
pub use tally::Losses;
pub use trace::Trace;

use crate::window::Window;
use crate::{Batch, Error, EventType, Packet, Result, TraceInfo};

/// Says whether the events of a type are wanted.
pub type Wanted = Arc<dyn Fn(&EventType) -> bool + Send + Sync>;

/// Does a little of a source's reading on the calling thread, and says whether there was any to do.
/// It never waits for input, and changes no item.
pub type Helper = Box<dyn FnMut() -> bool + Send>;

/// A reader of one trace.
pub trait Source: Send {
    /// The next items in time order, or `None` at the end. Do not call it again after an error.
    fn next_batch(&mut self) -> Result<Option<Batch>>;

    /// Offers, before the first batch, to have all batches decoded. A source that can do that to
    /// records as it reads them, before it puts them in order, keeps the decoder; any other gives
    /// it back.
    fn decode_with(&mut self, decoder: Box<dyn Decode>) -> Option<Box<dyn Decode>> {
        Some(decoder)
    }

    /// A way for another thread to share the work, once the source has kept a decoder.
    fn helper(&self) -> Option<Helper> {
        None
    }

    /// Says, before the first batch, that waits will be measured from the events, so times that the
    /// format is known to misstate should be corrected.
    fn correct_times(&mut self) {}

    /// Whether [`Source::confine_to`] saves any reading.
    fn can_skip(&self) -> bool {
        false
    }

    /// Says, before the first batch, that what lies outside `window` is not wanted. Some of that
    /// may come all the same, and if there are events on either side, one of them does.
    fn confine_to(&mut self, _window: Window) {}

    /// Says, before the first batch, that only some types of event are wanted. A source that saves
    /// work by it leaves the others out, and counts them in [`TraceInfo::passed_over`].
    fn narrow(&mut self, _is_wanted: Wanted) {}

    /// Shows `visit` each packet, stream by stream, in place of yielding batches.
    fn each_packet(&mut self, _visit: &mut dyn FnMut(Packet) -> Result<()>) -> Result<()> {
        let TraceInfo { path, format, .. } = self.info();
        Err(Error::Unanswerable(format!(
            "{path}: the {format} format has no packets; CTF, LTT and trace.dat have"
        )))
    }

    /// What is known of the trace so far. The clock is known from the start.
    fn info(&self) -> TraceInfo;
}
