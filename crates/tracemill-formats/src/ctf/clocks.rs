//! One time line for all the clocks in a folder.

use tracemill_model::words::grouped;
use tracemill_model::{Clock, Counter};

use super::folder::Found;

/// Sets where each clock's zero is on the common time line, and describes that line.
pub fn align(traces: &mut [Found], is_approximate: bool) -> Result<Clock, String> {
    let mut counters = Vec::new();
    for Found { metadata, .. } in traces {
        let is_used = |name: &String| {
            metadata.streams.values().any(|stream| stream.clock.as_ref() == Some(name))
        };
        // LTTng counts from the epoch without saying so, and TSDL gives an offset no other meaning.
        let means_epoch = metadata.version == super::Version::V1_8;
        for (_, counter) in metadata.clocks.iter_mut().filter(|(name, _)| is_used(name)) {
            counter.is_approximate = is_approximate;
            counter.is_from_epoch |= means_epoch && counter.offset_ns() != 0;
            counters.push(counter);
        }
    }
    let Some(earliest_ns) = counters.iter().map(|counter| counter.offset_ns()).min() else {
        return Ok(Clock {
            name: "none".into(),
            description: "the events have no time".into(),
            ..Clock::default()
        });
    };
    let is_from_epoch = counters.iter().all(|counter| counter.is_from_epoch);
    // From an origin that means nothing to us, an offset is simply part of the time.
    let base_ns = if !is_from_epoch && (0..=i64::MAX.into()).contains(&earliest_ns) {
        0
    } else {
        earliest_ns
    };
    for counter in &mut counters {
        let zero_ns = i64::try_from(counter.offset_ns() - base_ns);
        counter.zero_ns = zero_ns
            .map_err(|_| "its clocks are centuries apart. Open its traces one at a time")?
            as u64;
    }
    let first = &counters[0];
    let origin = match (is_from_epoch, counters.iter().any(|counter| counter.zero_ns != 0)) {
        (true, false) => "from a known wall-clock time",
        (true, true) => {
            "plus each clock's offset from the earliest, whose wall-clock time is known"
        }
        (false, true) => "plus the clock's offset, from an unknown origin",
        (false, false) => "from an unknown origin",
    };
    Ok(Clock {
        name: first.name.clone(),
        frequency_hz: first.frequency_hz,
        origin_ns: (is_from_epoch || base_ns != 0).then_some(base_ns),
        description: format!("{} {origin}{}", counted(first), quoted(first)),
    })
}

fn counted(counter: &Counter) -> String {
    match counter.frequency_hz {
        1_000_000_000 => "nanoseconds".into(),
        frequency => format!("ticks at {} Hz, rounded down to nanoseconds,", grouped(frequency)),
    }
}

fn quoted(counter: &Counter) -> String {
    if counter.description.is_empty() {
        String::new()
    } else {
        format!(" ({})", counter.description)
    }
}
