//! An open trace, read ahead on a thread of its own.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::JoinHandle;

use super::{Batch, Merge};
use crate::{Error, Result, TraceInfo};

/// Batches that the reader may get ahead by. A round of perf's is read in one go and released in
/// another, so with fewer the two threads would take turns.
const READ_AHEAD: usize = 12;
/// How far to look for a first event. Before it come only notes on what already existed.
const MOST_PEEKED: usize = 1024;

type Opener = Box<dyn FnMut() -> Result<Merge> + Send>;

/// One trace, or several merged by time: an iterator over [`Batch`]es that ends after an error.
///
/// A damaged trace yields what is intact and then ends without an error, so check
/// [`Trace::is_complete`] after the last batch.
pub struct Trace {
    open: Opener,
    infos: Vec<TraceInfo>,
    start_ns: Option<u64>,
    peeked: VecDeque<Batch>,
    reader: Option<(Receiver<Result<Batch>>, JoinHandle<Merge>)>,
}

impl Trace {
    /// Starts to read what `open` gives. [`Trace::rewind`] calls it again.
    pub fn new(open: impl FnMut() -> Result<Merge> + Send + 'static) -> Result<Self> {
        let (infos, start_ns, peeked, reader) = Default::default();
        let mut trace = Self { open: Box::new(open), infos, start_ns, peeked, reader };
        trace.rewind()?;
        Ok(trace)
    }

    /// Goes back to the first batch. That fails for a stream that was not opened for it.
    pub fn rewind(&mut self) -> Result<()> {
        (self.reader, self.start_ns) = (None, None);
        self.peeked.clear();
        let mut merge = (self.open)()?;
        while self.start_ns.is_none()
            && self.peeked.len() < MOST_PEEKED
            && let Some(batch) = merge.next_batch()?
        {
            let first = batch.events().next().map(|event| event.time_ns());
            self.peeked.push_back(batch);
            self.start_ns = first.flatten();
            if first.is_some() {
                break;
            }
        }
        self.infos = merge.infos();
        let (sender, batches) = sync_channel(READ_AHEAD);
        let reader = std::thread::Builder::new().name("trace reader".into()).spawn(move || {
            while let Some(batch) = merge.next_batch().transpose() {
                let has_failed = batch.is_err();
                if sender.send(batch).is_err() || has_failed {
                    break;
                }
            }
            merge
        });
        self.reader =
            Some((batches, reader.map_err(|cause| Error::io("a reading thread", cause))?));
        Ok(())
    }

    /// What is known of each trace: all of it after the last batch, and before that what the
    /// start of the trace says.
    pub fn infos(&self) -> &[TraceInfo] {
        &self.infos
    }

    /// Whether no damage has been found. Losses that the tracer recorded are not damage.
    pub fn is_complete(&self) -> bool {
        self.infos.iter().all(|info| info.damage.is_empty())
    }

    /// The time of the first event, if it has one.
    pub fn start_ns(&self) -> Option<u64> {
        self.start_ns
    }
}

impl Iterator for Trace {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let batch = self.peeked.pop_front().map(Ok).or_else(|| self.reader.as_ref()?.0.recv().ok());
        if batch.is_none()
            && let Some((_, reader)) = self.reader.take()
        {
            self.infos =
                reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).infos();
        }
        batch
    }
}

impl std::fmt::Debug for Trace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Trace").field("infos", &self.infos).finish_non_exhaustive()
    }
}
