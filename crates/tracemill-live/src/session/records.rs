//! The kernel's records, as a session's events lay them out.

use perf_event_open_sys::bindings as sys;

/// The size of the thread, time, CPU and id that end each record but a sample.
pub const TRAILER: usize = 32;

/// A sample has its header, id and thread before its time.
const SAMPLE_TIME: usize = 24;
/// Then come its CPU, any period, and the length of its payload.
pub const SAMPLE_PAYLOAD: usize = 44;

/// Appends the records of `round` to `out`, but for the events before `from_ns`, which it counts.
pub fn copy_from(from_ns: u64, round: &[u8], out: &mut Vec<u8>) -> u64 {
    let (mut at, mut left_out) = (0, 0);
    while let Some((kind, size @ 8..)) = header(round, at)
        && let Some(record) = round.get(at..at + size)
    {
        let time_ns = match kind {
            sys::PERF_RECORD_SAMPLE => word(record, SAMPLE_TIME),
            sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE => {
                word(record, size - TRAILER + 8)
            }
            _ => from_ns,
        };
        if time_ns < from_ns {
            left_out += 1;
        } else {
            out.extend_from_slice(record);
        }
        at += size;
    }
    left_out
}

/// The kind and the size of the record at `at`.
#[inline(always)]
pub fn header(bytes: &[u8], at: usize) -> Option<(u32, usize)> {
    let &[a, b, c, d, _, _, low, high] = bytes.get(at..)?.first_chunk()?;
    Some((u32::from_ne_bytes([a, b, c, d]), u16::from_ne_bytes([low, high]).into()))
}

#[inline(always)]
pub fn word(record: &[u8], at: usize) -> u64 {
    record[at..].first_chunk().map_or(0, |&bytes| u64::from_ne_bytes(bytes))
}

#[inline(always)]
pub fn half(record: &[u8], at: usize) -> u32 {
    record[at..].first_chunk().map_or(0, |&bytes| u32::from_ne_bytes(bytes))
}

#[inline(always)]
pub fn set_word(record: &mut [u8], at: usize, value: u64) {
    record[at..at + 8].copy_from_slice(&value.to_ne_bytes());
}

#[test]
fn only_events_before_the_time_are_left_out() {
    let record = |kind: u32, words: [u64; 4]| {
        let header = [&kind.to_ne_bytes()[..], &[0; 2], &40_u16.to_ne_bytes()].concat();
        [&header, words.map(u64::to_ne_bytes).as_flattened()].concat()
    };
    let sample = |time_ns| record(sys::PERF_RECORD_SAMPLE, [1, 1, time_ns, 0]);
    let other = |kind, time_ns| record(kind, [1, time_ns, 0, 1]);
    let kept = [sample(50), other(sys::PERF_RECORD_COMM, 9), other(sys::PERF_RECORD_SWITCH, 51)];
    let round = [sample(49), kept.concat(), other(sys::PERF_RECORD_SWITCH, 49)].concat();
    let mut out = Vec::new();
    assert_eq!((copy_from(50, &round, &mut out), out), (2, kept.concat()));
}
