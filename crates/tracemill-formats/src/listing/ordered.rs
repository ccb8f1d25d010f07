//! Writes the texts of numbered batches in order, whichever thread finishes which.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use tracemill_model::Text;

use super::babeltrace::PendingDelta;

/// How many batches may be finished before one that is not.
const MAX_AHEAD: usize = 6;

pub(super) struct OrderedWriter<'a> {
    state: Mutex<State<'a>>,
    advanced: Condvar,
}

struct State<'a> {
    out: &'a mut (dyn Write + Send),
    /// The number of the batch whose turn it is.
    next: usize,
    finished: BTreeMap<usize, (Text, Option<PendingDelta>)>,
    /// The time of the last line that was written.
    last_ns: Option<u64>,
    spare: Vec<Text>,
    /// The first failure. Nothing is written after it.
    result: io::Result<()>,
}

impl<'a> OrderedWriter<'a> {
    pub fn new(out: &'a mut (dyn Write + Send)) -> Self {
        let state = State {
            out,
            next: 0,
            finished: BTreeMap::new(),
            last_ns: None,
            spare: Vec::new(),
            result: Ok(()),
        };
        Self { state: Mutex::new(state), advanced: Condvar::new() }
    }

    /// Writes part of the text of batch `number`, when its turn has come, and empties `text`.
    pub fn write_part(&self, number: usize, text: &mut Text, delta: Option<PendingDelta>) {
        self.wait(number, 0).write(text, delta);
    }

    /// Takes the rest of the text of batch `number`, and leaves an empty one in its place.
    /// False if the output has failed.
    pub fn finish(&self, number: usize, text: &mut Text, delta: Option<PendingDelta>) -> bool {
        let mut guard = self.wait(number, MAX_AHEAD);
        let state = &mut *guard;
        if number != state.next {
            state.finished.insert(
                number,
                (std::mem::replace(text, state.spare.pop().unwrap_or_default()), delta),
            );
            return state.result.is_ok();
        }
        state.write(text, delta);
        state.next += 1;
        while let Some((mut text, delta)) = state.finished.remove(&state.next) {
            state.write(&mut text, delta);
            state.spare.push(text);
            state.next += 1;
        }
        self.advanced.notify_all();
        state.result.is_ok()
    }

    pub fn into_result(self) -> io::Result<()> {
        self.state.into_inner().unwrap_or_else(PoisonError::into_inner).result
    }

    /// Waits until at most `ahead` batches come before `number`.
    fn wait(&self, number: usize, ahead: usize) -> MutexGuard<'_, State<'a>> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.advanced
            .wait_while(state, |state| number > state.next + ahead)
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl State<'_> {
    fn write(&mut self, text: &mut Text, delta: Option<PendingDelta>) {
        if self.result.is_ok() && text.position() > 0 {
            self.result = self.write_bytes(text.as_bytes(), delta);
        }
        text.rewind(0);
    }

    fn write_bytes(&mut self, mut bytes: &[u8], delta: Option<PendingDelta>) -> io::Result<()> {
        if let Some(delta) = delta {
            let text = delta.text(self.last_ns.replace(delta.last_ns));
            self.out.write_all(&[&bytes[..delta.position], text.as_bytes()].concat())?;
            bytes = &bytes[delta.position..];
        }
        self.out.write_all(bytes).and_then(|()| self.out.flush())
    }
}
