//! Reads other processes' files on a thread that can be left behind.
//!
//! A stalled file system is one of the things that people record, and a read from it may never end.

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(5);
/// While this many reads are stuck, nothing more is read.
const MAX_STUCK: usize = 2;

type Job = Box<dyn FnOnce() + Send>;

pub struct FileWorker {
    jobs: Option<Sender<Job>>,
    /// Each living thread has a copy.
    threads: Arc<()>,
    timeout: Duration,
}

impl Default for FileWorker {
    fn default() -> Self {
        Self { jobs: None, threads: Arc::default(), timeout: TIMEOUT }
    }
}

impl FileWorker {
    /// What `read` gives, unless it takes too long.
    pub fn run<T: Send + 'static>(
        &mut self,
        read: impl FnOnce() -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let (jobs, (done, result)) = (self.jobs.take().or_else(|| self.spawn())?, channel());
        jobs.send(Box::new(move || drop(done.send(read())))).ok()?;
        let found = result.recv_timeout(self.timeout).ok()?;
        self.jobs = Some(jobs);
        found
    }

    fn spawn(&self) -> Option<Sender<Job>> {
        let alive =
            (Arc::strong_count(&self.threads) <= MAX_STUCK).then(|| self.threads.clone())?;
        let (jobs, taken) = channel::<Job>();
        let work = move || {
            taken.into_iter().for_each(|job| job());
            drop(alive);
        };
        std::thread::Builder::new().name("tracemill files".into()).spawn(work).ok().map(|_| jobs)
    }
}

#[test]
fn a_read_that_never_ends_is_left_behind() {
    let (mut worker, mut senders) = (FileWorker::default(), Vec::new());
    for _ in 0..MAX_STUCK {
        worker.timeout = Duration::MAX;
        assert_eq!(worker.run(|| Some(1)), Some(1));
        let (sender, never) = channel::<u8>();
        senders.push(sender);
        worker.timeout = Duration::ZERO;
        assert_eq!(worker.run(move || never.recv().ok()), None);
    }
    worker.timeout = Duration::MAX;
    assert_eq!(worker.run(|| Some(1)), None);
}
