//! The kernel's records, as a session's events lay them out.

use perf_event_open_sys::bindings as sys;

/// The size of the thread, time, CPU and id that end each record but a sample.
pub const TRAILER: usize = 32;

/// A sample has its header, id and thread before its time.
pub const SAMPLE_TIME: usize = 24;
/// Then comes its CPU. Any period, any call chain and the payload follow that.
pub const SAMPLE_FRONT: usize = 40;

/// The records of `round`, each after its kind.
#[inline(always)]
pub fn each(mut round: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let (kind, size) = header(round, 0).filter(|&(_, size)| size >= 8)?;
        Some((kind, round.split_off(..size)?))
    })
}

/// Appends the records of `round` to `out`, but for the events before `from_ns`, which it counts.
/// The samples of the event `clock_id` have an address before their time.
pub fn copy_from(from_ns: u64, clock_id: Option<u64>, round: &[u8], out: &mut Vec<u8>) -> u64 {
    let mut left_out = 0;
    for (kind, record) in each(round) {
        let time_ns = match kind {
            sys::PERF_RECORD_SAMPLE => {
                word(record, SAMPLE_TIME + 8 * usize::from(clock_id == Some(word(record, 8))))
            }
            sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE => {
                word(record, record.len() - TRAILER + 8)
            }
            _ => from_ns,
        };
        if time_ns < from_ns {
            left_out += 1;
        } else {
            out.extend_from_slice(record);
        }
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
    let clock = record(sys::PERF_RECORD_SAMPLE, [2, 1, 1, 50]);
    let kept =
        [sample(50), clock, other(sys::PERF_RECORD_COMM, 9), other(sys::PERF_RECORD_SWITCH, 51)];
    let round = [sample(49), kept.concat(), other(sys::PERF_RECORD_SWITCH, 49)].concat();
    let mut out = Vec::new();
    assert_eq!((copy_from(50, Some(2), &round, &mut out), out), (2, kept.concat()));
}
