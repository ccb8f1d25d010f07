//! Events from the running kernel, for a program that blocks or one that awaits.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, TrySendError, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::thread::JoinHandle;
use std::time::Duration;

use tracemill_model::{Batch, Error, Merge, Registry, Result, Source, Trace, TraceInfo};

use crate::session::{CaptureOptions, Session, Setup, Stopper};

/// Batches that may wait for the consumer. After that the rings fill, and the loss is reported.
const BACKLOG: usize = 32;
/// How long the worker sleeps while there is no room.
const PAUSE: Duration = Duration::from_millis(2);

/// A running capture: batches of events in time order, about a quarter of a second behind them.
///
/// It is an [`Iterator`] that blocks, and a [`Stream`](futures_core::Stream) for any runtime.
/// Reading takes `&mut self`, so reads cannot overlap. Dropping it stops the capture, and returns
/// once every descriptor, mapping and thread is gone.
///
/// ```no_run
/// use tracemill_live::{CaptureOptions, Target};
///
/// let mut options = CaptureOptions::new(["sched:sched_process_exec"]);
/// options.target = Target::Cgroup("/shop/web".into());
/// options.duration = Some(std::time::Duration::from_secs(10));
/// for batch in options.start()? {
///     for event in batch?.events() {
///         println!("{:?} ran {:?}", event.get("common_pid"), event.get("filename"));
///     }
/// }
/// # Ok::<(), tracemill_model::Error>(())
/// ```
///
/// ```compile_fail,E0499
/// # async fn overlap(mut capture: tracemill_live::Capture) {
/// let (one, other) = (capture.receive(), capture.receive());
/// one.await;
/// # }
/// ```
#[derive(Debug)]
pub struct Capture {
    // Dropped before `worker`, which may be waiting for room in it.
    batches: Receiver<Result<Batch>>,
    worker: Worker,
    shared: Arc<Mutex<Shared>>,
    registry: Registry,
    notices: Vec<String>,
}

#[derive(Debug)]
struct Worker {
    stopper: Stopper,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug)]
struct Shared {
    waker: Option<Waker>,
    info: TraceInfo,
}

impl CaptureOptions {
    /// Starts to capture. Nothing that happens after this returns is missed unreported.
    pub fn start(&self) -> Result<Capture> {
        Capture::new(Session::start(self, Setup::default())?.0)
    }

    /// Runs `command`, and captures it and its descendants in place of the target, from its first
    /// instruction until it ends.
    pub fn spawn(&self, command: &mut Command) -> Result<(Capture, Child)> {
        let setup = Setup { command: Some(command), is_command_only: true, ..Setup::default() };
        let (session, child) = Session::start(self, setup)?;
        Ok((Capture::new(session)?, child.expect("a command was given")))
    }
}

impl Capture {
    fn new(session: Session) -> Result<Self> {
        let (registry, stopper, notices) =
            (Registry::default(), session.stopper(), session.notices.clone());
        let is_due_to_end = session.is_due_to_end();
        let source = session.follow(&registry, |_, _| {})?;
        let shared = Arc::new(Mutex::new(Shared { waker: None, info: source.info() }));
        let ((sender, batches), theirs) = (sync_channel(BACKLOG), shared.clone());
        let thread = std::thread::Builder::new().name("capture".into());
        let thread = thread.spawn(move || work(source, is_due_to_end, sender, &theirs));
        let thread = Some(thread.map_err(|cause| Error::io("a thread to capture on", cause))?);
        Ok(Self { batches, worker: Worker { stopper, thread }, shared, registry, notices })
    }

    /// The next batch, or `None` at the end. Dropping the future loses nothing.
    pub async fn receive(&mut self) -> Option<Result<Batch>> {
        std::future::poll_fn(|context| self.poll_batch(context)).await
    }

    /// All the batches, once the capture has ended. Dropping the future stops the capture.
    pub async fn gather(mut self) -> Result<Vec<Batch>> {
        let mut batches = Vec::new();
        while let Some(batch) = self.receive().await {
            batches.push(batch?);
        }
        Ok(batches)
    }

    /// A handle that ends the capture from any thread, and lets it yield what it still holds.
    pub fn stopper(&self) -> Stopper {
        self.worker.stopper.clone()
    }

    /// What this machine does not let the capture know, each with any remedy.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// The capture as a trace, for the analyses that need one pass. If that is dropped early, the
    /// capture ends within a tenth of a second.
    pub fn into_trace(self) -> Result<Trace> {
        let mut capture = Some(self);
        Trace::new(vec![tracemill_model::InputFile::default()], move || {
            let twice =
                || Error::Usage("a capture cannot be read twice; record it to a file".into());
            let capture = capture.take().ok_or_else(twice)?;
            Merge::new(capture.registry.clone(), vec![Box::new(capture)], &[])
        })
    }

    fn poll_batch(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Batch>>> {
        // The waker is left first, so that a batch that is sent meanwhile finds it.
        lock(&self.shared).waker = Some(context.waker().clone());
        loop {
            match self.batches.try_recv() {
                Ok(batch) if is_empty(&batch) => {}
                Ok(batch) => return Poll::Ready(Some(batch)),
                Err(TryRecvError::Empty) => return Poll::Pending,
                Err(TryRecvError::Disconnected) => return Poll::Ready(None),
            }
        }
    }
}

fn work(
    mut source: Box<dyn Source>,
    is_due_to_end: impl Fn() -> bool,
    sender: SyncSender<Result<Batch>>,
    shared: &Mutex<Shared>,
) {
    let wake = || {
        let waker = lock(shared).waker.take();
        waker.into_iter().for_each(Waker::wake);
    };
    // The end must not wait for a slow consumer, so what the rings then hold is kept here.
    let mut rest = Vec::new();
    while let Some(batch) = next_batch(&mut *source) {
        let has_failed = batch.is_err();
        let mut unsent = Some(batch);
        while rest.is_empty()
            && let Some(Err(TrySendError::Full(batch))) =
                unsent.take().map(|it| sender.try_send(it))
        {
            // An empty batch only shows that time passes, so it need not wait for room.
            unsent = Some(batch).filter(|batch| !is_empty(batch));
            if unsent.is_none() || is_due_to_end() {
                break;
            }
            std::thread::sleep(PAUSE);
        }
        rest.extend(unsent);
        wake();
        if has_failed {
            break;
        }
    }
    lock(shared).info = source.info();
    drop(source);
    let _ =
        rest.into_iter().try_for_each(|batch| sender.send(batch).map(|()| wake()).map_err(drop));
    drop(sender);
    wake();
}

/// A panic must not look like the end of the capture.
fn next_batch(source: &mut dyn Source) -> Option<Result<Batch>> {
    let fault = |_| Err(Error::invalid("the capture", "it stopped on a fault in tracemill"));
    catch_unwind(AssertUnwindSafe(|| source.next_batch())).unwrap_or_else(fault).transpose()
}

fn is_empty(batch: &Result<Batch>) -> bool {
    batch.as_ref().is_ok_and(|batch| batch.items().next().is_none())
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Iterator for Capture {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        self.batches.iter().find(|batch| !is_empty(batch))
    }
}

impl futures_core::Stream for Capture {
    type Item = Result<Batch>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Batch>>> {
        self.get_mut().poll_batch(context)
    }
}

/// While nothing happens, it gives an empty batch ten times a second.
impl Source for Capture {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        self.batches.recv().ok().transpose()
    }

    fn info(&self) -> TraceInfo {
        lock(&self.shared).info.clone()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stopper.stop();
        // A waker may drop the capture, on the worker's own thread.
        let others =
            self.thread.take().filter(|thread| thread.thread().id() != std::thread::current().id());
        drop(others.map(JoinHandle::join));
    }
}
