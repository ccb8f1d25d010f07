//! The commands that use the running kernel, and what they share.

pub mod monitor;
pub mod record;
pub mod replay;

use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracemill::filter::parse_duration;
use tracemill::{Error, Result};

/// Signals often come in twos, so only one that is this much later means that finishing is stuck.
const PATIENCE: Duration = Duration::from_secs(2);

/// Signals that are caught from now on, though nothing is done about them yet.
struct Caught(Signals);

impl Caught {
    fn new(signals: &[i32]) -> Result<Self> {
        Signals::new(signals).map(Self).map_err(|cause| Error::io("catching signals", cause))
    }

    /// Calls `act` for each signal, those that have come already included. A later `SIGINT` or
    /// `SIGTERM` ends the program.
    fn then(mut self, act: impl Fn() + Send + 'static) -> Result<()> {
        let thread = std::thread::Builder::new().name("signals".into());
        let spawned = thread.spawn(move || {
            let mut first = None;
            for signal in self.0.forever() {
                let is_late = first.get_or_insert_with(Instant::now).elapsed() > PATIENCE;
                if is_late && matches!(signal, SIGINT | SIGTERM) {
                    drop(signal_hook::low_level::emulate_default_handler(signal));
                }
                act();
            }
        });
        spawned.map(drop).map_err(|cause| Error::io("a thread for signals", cause))
    }
}

fn length(text: &str) -> Result<Duration> {
    match parse_duration(text)? {
        ns @ 1.. => Ok(Duration::from_nanos(ns as u64)),
        _ => Err(Error::Usage("the time must be more than zero".into())),
    }
}

/// Bytes from text such as `512K`, `1.5G` or `4MiB`.
fn size(text: &str) -> Result<u64, &'static str> {
    let upper = text.trim().to_uppercase();
    let number = upper.trim_end_matches(|last: char| last.is_ascii_alphabetic());
    let shift = match upper[number.len()..].trim_end_matches('B').trim_end_matches('I') {
        "" => Some(0),
        "K" => Some(10),
        "M" => Some(20),
        "G" => Some(30),
        _ => None,
    };
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(shift)
        .map(|(number, shift)| number * (1u64 << shift) as f64);
    bytes
        .filter(|&bytes| bytes >= 1.0)
        .map(|bytes| bytes as u64)
        .ok_or("write a size such as 512K, 4M or 1G")
}

#[test]
fn sizes_are_in_powers_of_two() {
    assert_eq!(["4096", "4k", "4KiB", "1.5M"].map(size), [4096, 4096, 4096, 3 << 19].map(Ok));
    assert!(["", "0", "-1K", "4X", "M", "NaN"].map(size).iter().all(Result::is_err));
}
