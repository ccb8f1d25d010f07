//! Standard error: messages, and a line on the terminal that shows that long work is going on.

use std::io::{IsTerminal, Write, stderr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use indicatif::ProgressBar;
use tracemill::printable;
use tracemill::words::duration;

/// Work that takes less shows nothing.
const DELAY: Duration = Duration::from_millis(700);
const RENEWAL: Duration = Duration::from_millis(100);

/// There is one terminal, and any message must clear it first.
static LINE: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Starts the line, if standard error is a terminal. It shows the result, a length of trace in
/// nanoseconds, until [`hide`].
pub fn show() -> Arc<AtomicU64> {
    let read_ns = Arc::<AtomicU64>::default();
    if !stderr().is_terminal() {
        return read_ns;
    }
    let shown_ns = read_ns.clone();
    replace(Some(ProgressBar::new_spinner()));
    // The work goes on just as well with no thread to show it.
    let _ = std::thread::Builder::new().name("progress".into()).spawn(move || {
        std::thread::sleep(DELAY);
        while renew(shown_ns.load(Ordering::Relaxed)) {
            std::thread::sleep(RENEWAL);
        }
    });
    read_ns
}

/// Whether standard output goes to a file, and so cannot get in the way of the line.
pub fn is_output_apart() -> bool {
    std::fs::metadata("/dev/stdout").is_ok_and(|output| output.is_file())
}

pub fn hide() {
    replace(None);
}

fn replace(line: Option<ProgressBar>) {
    let mut shown = LINE.lock().unwrap_or_else(PoisonError::into_inner);
    std::mem::replace(&mut *shown, line).iter().for_each(ProgressBar::finish_and_clear);
}

/// Says whether the line is still wanted.
fn renew(read_ns: u64) -> bool {
    let shown = LINE.lock().unwrap_or_else(PoisonError::into_inner);
    let Some(line) = &*shown else { return false };
    line.set_message(match read_ns {
        0 => "reading".into(),
        _ => format!("read {} of the trace", duration(read_ns)),
    });
    line.tick();
    true
}

/// Writes a message to standard error. If that fails there is nowhere left to say so.
pub fn say(message: impl ToString) {
    hide();
    let lines: Vec<_> = message.to_string().lines().map(printable).collect();
    let _ = writeln!(stderr(), "tracemill: {}", lines.join("\n"));
}
