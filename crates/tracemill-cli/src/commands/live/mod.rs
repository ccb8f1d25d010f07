//! The commands that use the running kernel, and what they share.

pub mod monitor;
pub mod replay;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracemill::{Error, Result};

/// Signals often come in twos, so only one that is this much later means that finishing is stuck.
const PATIENCE: Duration = Duration::from_secs(2);

/// Held from a fatal signal until the program has died of it.
static DYING: Mutex<()> = Mutex::new(());

/// Does not return if a signal is ending the program, so that the exit status is the signal's.
pub fn yield_to_fatal_signal() {
    drop(DYING.lock());
}

/// Signals that are caught from now on, though nothing is done about them yet.
pub struct Caught(Signals);

impl Caught {
    pub fn new(signals: &[i32]) -> Result<Self> {
        Signals::new(signals).map(Self).map_err(|cause| Error::io("catching signals", cause))
    }

    /// Calls `act` for each signal, those that have come already included. A later `SIGINT` or
    /// `SIGTERM` ends the program.
    pub fn then(self, act: impl Fn() + Send + 'static) -> Result<()> {
        self.then_or_die(act, &[], || {})
    }

    /// The same, but a signal among `fatal` ends the program at once. `tidy` comes before either end.
    pub fn then_or_die(
        mut self,
        act: impl Fn() + Send + 'static,
        fatal: &'static [i32],
        tidy: impl Fn() + Send + 'static,
    ) -> Result<()> {
        let thread = std::thread::Builder::new().name("signals".into());
        let spawned = thread.spawn(move || {
            let mut first = None;
            for signal in self.0.forever() {
                let is_late = first.get_or_insert_with(Instant::now).elapsed() > PATIENCE;
                if fatal.contains(&signal) || (is_late && matches!(signal, SIGINT | SIGTERM)) {
                    let _dying = DYING.lock();
                    tidy();
                    drop(signal_hook::low_level::emulate_default_handler(signal));
                }
                act();
            }
        });
        spawned.map(drop).map_err(|cause| Error::io("a thread for signals", cause))
    }
}
