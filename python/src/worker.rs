//! Long work, with other Python threads running and Ctrl-C heeded.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use pyo3::prelude::*;

use crate::errors::Error;

const BETWEEN_SIGNAL_CHECKS: Duration = Duration::from_millis(20);
/// How long stopped work is given to remove its partial output, since the process may end next.
const GRACE: Duration = Duration::from_secs(1);

/// Runs `work` on a thread of its own, since it may block on a pipe. If a signal's handler raises,
/// this sets `stop`, and returns soon whether or not the thread has noticed.
pub fn run<T: Send + 'static>(
    py: Python<'_>,
    stop: &Arc<AtomicBool>,
    work: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    let (sender, result) = channel();
    std::thread::Builder::new().name("tracemill".into()).spawn(move || sender.send(work()).ok())?;
    py.detach(move || {
        loop {
            match result.recv_timeout(BETWEEN_SIGNAL_CHECKS) {
                Ok(done) => return Ok(done),
                Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())
                    .inspect_err(|_| {
                        stop.store(true, Ordering::Relaxed);
                        drop(result.recv_timeout(GRACE));
                    })?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::new_err("tracemill panicked; standard error says where"));
                }
            }
        }
    })
}
