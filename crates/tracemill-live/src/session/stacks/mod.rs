//! Stacks: unwinds the kernel's copies, drops their bytes, and notes the names that they need.
//!
//! Reading a large binary takes longer than a busy CPU needs to fill its ring. So that work has a
//! thread of its own, and the session keeps the rings empty while it waits.

mod binaries;
mod events;
mod file_worker;
mod jit;
mod kernel_names;
mod processes;
mod rewriter;
mod sample;

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use tracemill_formats::perf_writer::Records;
use tracemill_model::{Error, Result};

pub use self::events::{Chain, PREEMPTED, PREEMPTIONS, SLEEPS};
use self::kernel_names::KernelNames;
pub use self::rewriter::Layouts;
use self::rewriter::Rewriter;
use crate::kernel::refusal;

/// How long the rings are left alone while a round is being rewritten.
const PATIENCE: Duration = Duration::from_millis(10);

pub struct Stacks {
    jobs: Option<Sender<Job>>,
    results: Receiver<Job>,
    thread: Option<JoinHandle<()>>,
    /// Between rounds, it keeps the larger buffer.
    next: Job,
}

#[derive(Default)]
struct Job {
    raw: Records,
    rewritten: Records,
    restates: bool,
    is_last: bool,
}

impl Stacks {
    /// Reads the kernel's symbols, which is slow enough to show in a recording that has begun.
    pub fn start(layouts: Layouts, notices: &mut Vec<String>) -> Result<Self> {
        let kernel = KernelNames::load();
        if kernel.is_empty() {
            notices.push(format!(
                "/proc/kallsyms shows no addresses, so the kernel's frames will have no names, and \
                 what a thread sleeps on cannot be told. {}",
                refusal::of_hidden_addresses()
            ));
        }
        let ((jobs, taken), (done, results)) = (channel::<Job>(), channel());
        let mut rewriter = Rewriter::new(layouts, kernel);
        let work = move || {
            for mut job in taken {
                if std::mem::take(&mut job.restates) {
                    rewriter.restate(&mut job.rewritten);
                }
                rewriter.rewrite(&job.raw.bytes, job.is_last, &mut job.rewritten);
                job.raw.bytes.clear();
                let _ = done.send(job);
            }
        };
        let thread = std::thread::Builder::new().name("tracemill stack".into()).spawn(work);
        let thread = thread.map_err(|cause| Error::io("a thread to unwind on", cause))?;
        let next = Job { restates: true, ..Job::default() };
        Ok(Self { jobs: Some(jobs), results, thread: Some(thread), next })
    }

    /// Makes the rounds from the next one on need none of the earlier ones.
    pub fn restate(&mut self) {
        self.next.restates = true;
    }

    /// An empty buffer for the records of the next round.
    pub fn buffer(&mut self) -> Records {
        std::mem::take(&mut self.next.raw)
    }

    /// Appends the round `raw` to `out`, as it may be stored. `meanwhile` is called if that is slow.
    pub fn rewrite(
        &mut self,
        raw: Records,
        is_last: bool,
        out: &mut Records,
        mut meanwhile: impl FnMut(),
    ) -> Result<()> {
        let (rewritten, restates) = (std::mem::take(out), self.next.restates);
        self.jobs.as_ref().map(|jobs| jobs.send(Job { raw, rewritten, restates, is_last }));
        self.next = loop {
            match self.results.recv_timeout(PATIENCE) {
                Ok(job) => break job,
                Err(RecvTimeoutError::Timeout) => meanwhile(),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::Refused("unwinding failed; try --no-stacks".into()));
                }
            }
        };
        *out = std::mem::take(&mut self.next.rewritten);
        Ok(())
    }
}

impl Drop for Stacks {
    fn drop(&mut self) {
        self.jobs = None;
        self.thread.take().map(JoinHandle::join);
    }
}
