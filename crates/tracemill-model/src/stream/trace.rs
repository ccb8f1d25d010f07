//! An open trace, read ahead on a thread of its own.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{
    Receiver, RecvTimeoutError, SyncSender, TryRecvError, TrySendError, sync_channel,
};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::event::tournament::MAX_PREFETCHED_RUNS;
use crate::window::Window;
use crate::{
    Batch, Decode, Entry, Error, EventType, Helper, InputFile, Merge, Packet, Registry, Result,
    TraceInfo, Types, joined,
};

/// Batches that the reader may get ahead by, whole and decoded. A round of perf's is read in one
/// go and released in another, so with fewer the two threads would take turns.
const READ_AHEAD: (usize, usize) = (16, 32);
/// How far to look for a first event. Before it come only notes on what already existed.
const MAX_PEEKED: usize = 1024;

/// How often to look for a request to stop, while a pipe or a socket is silent.
const PATIENCE: Duration = Duration::from_millis(100);

type Opener = Arc<Mutex<dyn FnMut() -> Result<Merge> + Send>>;

/// One trace, or several merged by time: an iterator over [`Batch`]es that ends after an error.
///
/// A damaged trace yields what is intact and then ends without an error, so check
/// [`Trace::is_complete`] after the last batch.
pub struct Trace {
    open: Opener,
    inputs: Vec<InputFile>,
    infos: Vec<TraceInfo>,
    registry: Registry,
    reading: Reading,
    /// Whether the batches are decoded, so that the iterator must not hand them out.
    is_decoded: bool,
    /// What this thread does while no batch is ready.
    helper: Option<Helper>,
    corrects_times: bool,
    can_skip: bool,
    has_skipped: bool,
    start_ns: Option<u64>,
    peeked: VecDeque<Batch>,
    watch: Watch,
}

/// What other threads share with a reading.
#[derive(Clone, Default)]
struct Watch {
    stop: Arc<AtomicBool>,
    read_ns: Arc<AtomicU64>,
}

/// A batch; and if it has a loss, which may come from damage, what is then known of the traces.
type Delivery = (Result<Batch>, Option<Vec<TraceInfo>>);

enum Reading {
    Unstarted(Merge),
    Ahead(Receiver<Delivery>, JoinHandle<Merge>),
    Ended,
}

impl Trace {
    /// The same trace from its start, to be read independently. That fails for a stream that was
    /// not opened to be rewound.
    pub fn duplicate(&self) -> Result<Self> {
        Self::opened_by(self.open.clone(), self.inputs.clone(), self.watch.clone())
    }

    /// Once `stop` is set, the next batch is [`Error::Stopped`], here and in later duplicates. So
    /// another thread can end an analysis.
    pub fn stop_on(&mut self, stop: Arc<AtomicBool>) {
        self.watch.stop = stop;
    }

    /// Keeps `read_ns` at the time from the first event to the latest batch, here and in later
    /// duplicates. So another thread can show the progress of an analysis.
    pub fn show_progress_in(&mut self, read_ns: Arc<AtomicU64>) {
        self.watch.read_ns = read_ns;
    }

    fn opened_by(open: Opener, inputs: Vec<InputFile>, watch: Watch) -> Result<Self> {
        let merge = start(&open)?;
        let (infos, can_skip, registry) = (merge.infos(), merge.can_skip(), merge.registry.clone());
        Ok(Self {
            open,
            inputs,
            infos,
            registry,
            reading: Reading::Unstarted(merge),
            is_decoded: false,
            helper: None,
            corrects_times: false,
            can_skip,
            has_skipped: false,
            start_ns: None,
            peeked: VecDeque::new(),
            watch,
        })
    }

    /// Goes back to the first batch. That fails for a stream that was not opened for it, unless
    /// nothing has been read yet.
    pub fn rewind(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_skipped)
            || self.is_decoded
            || !matches!(self.reading, Reading::Unstarted(_))
        {
            (self.reading, self.is_decoded, self.start_ns) = (Reading::Ended, false, None);
            self.peeked.clear();
            self.helper = None;
            let merge = start(&self.open)?;
            (self.registry, self.reading) = (merge.registry.clone(), Reading::Unstarted(merge));
        }
        Ok(())
    }

    /// Passes over what lies outside `window`, where the format allows that without reading it.
    /// Some of that may come all the same. Call this before taking any batch.
    pub fn confine_to(&mut self, window: Window) -> Result<()> {
        let start_ns = self.start_ns()?;
        if self.can_skip && window != Window::ALL {
            self.rewind()?;
            if let Reading::Unstarted(merge) = &mut self.reading {
                merge.confine_to(window);
                self.infos = merge.infos();
            }
            (self.start_ns, self.has_skipped) = (start_ns, true);
        }
        Ok(())
    }

    /// Lets readers leave out the events whose types are not wanted, until the next rewind. Losses
    /// and updates still come. This does nothing once the reading has begun.
    pub fn narrow(&mut self, is_wanted: impl Fn(&EventType) -> bool + Send + Sync + 'static) {
        if let Reading::Unstarted(merge) = &mut self.reading {
            merge.narrow(Arc::new(is_wanted));
            self.has_skipped = true;
        }
    }

    /// Shows `visit` each packet, after the index of its trace, stream by stream. That fails for a
    /// format that has none. Afterwards there is nothing left, until the trace is rewound.
    pub fn each_packet(&mut self, visit: impl FnMut(usize, Packet) -> Result<()>) -> Result<()> {
        self.rewind()?;
        if let Reading::Unstarted(mut merge) = std::mem::replace(&mut self.reading, Reading::Ended)
        {
            merge.each_packet(visit)?;
            self.infos = merge.infos();
        }
        Ok(())
    }

    /// What is known of each trace: all of it after the last batch, and before that what the
    /// start of the trace says, and the damage so far.
    pub fn infos(&self) -> &[TraceInfo] {
        &self.infos
    }

    /// The event types that are known so far, even if no event has them.
    pub fn types(&self) -> Types {
        self.registry.types()
    }

    /// Whether no damage has been found. Losses that the tracer recorded are not damage.
    pub fn is_complete(&self) -> bool {
        self.infos.iter().all(|info| info.damage.is_empty())
    }

    /// The time of the first event, if there is one. This reads up to it, and takes nothing away.
    pub fn start_ns(&mut self) -> Result<Option<u64>> {
        if self.is_decoded {
            self.rewind()?;
        }
        self.peek_start()
    }

    fn peek_start(&mut self) -> Result<Option<u64>> {
        while self.start_ns.is_none()
            && self.peeked.len() < MAX_PEEKED
            && let Some(batch) = self.receive()
        {
            self.peeked.push_back(batch?);
        }
        Ok(self.start_ns)
    }

    fn receive(&mut self) -> Option<Result<Batch>> {
        let (batches, reader) = match std::mem::replace(&mut self.reading, Reading::Ended) {
            Reading::Ended => return None,
            Reading::Ahead(batches, reader) => (batches, reader),
            Reading::Unstarted(mut merge) => {
                if self.corrects_times {
                    merge.correct_times();
                }
                let (sender, batches) =
                    sync_channel(if self.is_decoded { READ_AHEAD.1 } else { READ_AHEAD.0 });
                let thread = std::thread::Builder::new().name("trace reader".into());
                match thread.spawn(move || read_ahead(merge, &sender)) {
                    Ok(reader) => (batches, reader),
                    Err(cause) => return Some(Err(Error::io("a thread to read on", cause))),
                }
            }
        };
        let received = loop {
            let received = match batches.try_recv() {
                Ok(delivery) => Ok(delivery),
                Err(TryRecvError::Empty) if self.helper.as_mut().is_some_and(|help| help()) => {
                    Err(RecvTimeoutError::Timeout)
                }
                Err(_) => batches.recv_timeout(PATIENCE),
            };
            match received {
                _ if self.watch.stop.load(Ordering::Relaxed) => return Some(Err(Error::Stopped)),
                Err(RecvTimeoutError::Timeout) => {}
                received => break received,
            }
        };
        let Ok((batch, infos)) = received else {
            (self.infos, self.helper) = (joined(reader.join()).infos(), None);
            return None;
        };
        self.reading = Reading::Ahead(batches, reader);
        if let Some(infos) = infos {
            self.infos = infos;
        }
        // With many runs an analysis misses the cache, and the misses overlap only if it need not
        // merge in between.
        let can_merge = self.is_decoded && self.start_ns.is_some();
        let is_left = |batch: &Batch| can_merge && batch.runs.len() <= MAX_PREFETCHED_RUNS;
        let batch = batch.map(|batch| if is_left(&batch) { batch } else { batch.sorted() });
        if let (None, Ok(batch)) = (self.start_ns, &batch) {
            let first = batch.entries.iter().find(|entry| entry.type_index != Entry::SIDEBAND);
            self.start_ns = first.map(|entry| entry.time_ns);
        }
        if let (Some(start_ns), Ok(Some(last))) =
            (self.start_ns, batch.as_ref().map(|batch| batch.runs().last()?.last()))
        {
            self.watch.read_ns.store(last.time_ns.saturating_sub(start_ns), Ordering::Relaxed);
        }
        Some(batch)
    }
}

#[doc(hidden)]
impl Trace {
    /// The trace that `open` makes of `inputs`. [`Trace::rewind`] calls it again.
    pub fn new(
        inputs: Vec<InputFile>,
        open: impl FnMut() -> Result<Merge> + Send + 'static,
    ) -> Result<Self> {
        Self::opened_by(Arc::new(Mutex::new(open)), inputs, Watch::default())
    }

    /// Whether readings that start from now on [correct times](super::Source::correct_times).
    pub fn correct_times(&mut self, corrects: bool) {
        self.corrects_times = corrects;
    }

    /// All that it is made from.
    pub fn inputs(&self) -> &[InputFile] {
        &self.inputs
    }

    /// Counts `more` among what it is made from, for the outputs that are written from it.
    pub fn add_inputs(&mut self, more: impl IntoIterator<Item = InputFile>) {
        self.inputs.extend(more);
    }

    /// Reads from the start with one of `decoders` for each trace, and gives the time of the first
    /// event that they keep. The batches then come from [`Trace::next_batch`].
    ///
    /// If `reads_all`, the calling thread helps to read whenever it would wait. What is known of
    /// the trace before its end then depends on timing.
    pub fn decode_with(
        &mut self,
        decoders: impl Iterator<Item = Box<dyn Decode>>,
        reads_all: bool,
    ) -> Result<Option<u64>> {
        self.rewind()?;
        if let Reading::Unstarted(merge) = &mut self.reading {
            merge.decode_with(decoders);
            let has_cores =
                || std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
            self.helper = merge.helper().filter(|_| reads_all && has_cores());
        }
        self.is_decoded = true;
        self.peek_start()
    }

    /// The next batch, whether it is decoded or not.
    pub fn next_batch(&mut self) -> Option<Result<Batch>> {
        self.peeked.pop_front().map(Ok).or_else(|| self.receive())
    }
}

fn start(open: &Opener) -> Result<Merge> {
    open.lock().unwrap_or_else(PoisonError::into_inner)()
}

/// Sends batches until the end, an error, or the trace is dropped.
fn read_ahead(mut merge: Merge, sender: &SyncSender<Delivery>) -> Merge {
    while let Some(batch) = merge.next_batch().transpose() {
        let has_failed = batch.is_err();
        let has_loss = batch.as_ref().is_ok_and(Batch::may_have_loss);
        let is_sent = match sender.try_send((batch, has_loss.then(|| merge.infos()))) {
            // The other thread is behind, so spare it the sorting.
            Err(TrySendError::Full((batch, infos))) => {
                sender.send((batch.map(Batch::sorted), infos)).is_ok()
            }
            sent => sent.is_ok(),
        };
        if has_failed || !is_sent {
            break;
        }
    }
    merge
}

impl Iterator for Trace {
    type Item = Result<Batch>;

    /// After an analysis has read the trace there is nothing left, until it is rewound.
    fn next(&mut self) -> Option<Result<Batch>> {
        if self.is_decoded { None } else { self.next_batch() }
    }
}

impl std::fmt::Debug for Trace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Trace").field("infos", &self.infos).finish_non_exhaustive()
    }
}
