//! Lengths of time and sizes, as flags take them.

use std::time::Duration;

use tracemill::filter::parse_duration;
use tracemill::{Error, Result};

pub fn length(text: &str) -> Result<Duration> {
    match parse_duration(text)? {
        ns @ 1.. => Ok(Duration::from_nanos(ns as u64)),
        _ => Err(Error::Usage("the time must be more than zero".into())),
    }
}

/// Bytes from text such as `512K`, `1.5G` or `4MiB`.
pub fn size(text: &str) -> Result<u64, &'static str> {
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
