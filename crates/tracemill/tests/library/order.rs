//! Events come out as a stable sort by time would give them.

use std::io::Cursor;

use proptest::prelude::*;
use tracemill::sched::{Latency, LatencyOptions};
use tracemill::{FieldHandle, Input, Item, OpenOptions, Trace};
use tracemill_testkit::{Options, Simulation};

use crate::support::{MS, collect, file, seeded};

/// The shape of a file, as perf would drain its rings.
#[derive(Clone, Copy, Debug)]
struct Rounds {
    cpus: u32,
    rounds: u64,
    /// Events of one CPU in one round.
    run: u64,
    /// Times are multiples of this, so that there are ties.
    tick_ns: u64,
    has_markers: bool,
}

impl Rounds {
    const LENGTH_NS: u64 = 150 * MS;

    /// The file, and the time and number of each event in it, sorted.
    fn record(self, options: Options) -> (Vec<u8>, Vec<(u64, u64)>) {
        let (mut t, mut events) = (options.cpus(self.cpus).record(), Vec::new());
        for round in 1..=self.rounds {
            for (cpu, step) in (0..self.cpus).flat_map(|cpu| (0..self.run).map(move |s| (cpu, s))) {
                // Later CPUs are drained later, and an interrupt may write before what it stopped.
                let (number, lag_ns) = (events.len() as u64, u64::from(cpu) * 3 * MS);
                let back_ns = if number % 7 == 0 { 2 * MS } else { 0 };
                let time_ns = (round * self.run + step) * Self::LENGTH_NS / self.run + lag_ns;
                let time_ns = (time_ns - back_ns) / self.tick_ns * self.tick_ns;
                t.at(time_ns).cpu(cpu).stat_runtime(10, number);
                events.push((time_ns, number));
            }
            if self.has_markers {
                t.finished_round();
            }
        }
        events.sort_by_key(|&(time_ns, _)| time_ns);
        (t.bytes(), events)
    }
}

fn numbered(mut trace: Trace) -> Vec<(u64, u64)> {
    let mut number = FieldHandle::new("runtime");
    let events = collect(&mut trace, |item| match item {
        Item::Event(event) => event.time_ns().zip(number.int(&event).map(|number| number as u64)),
        _ => None,
    });
    assert!(trace.is_complete());
    events
}

fn streamed(bytes: Vec<u8>) -> Trace {
    let input = Input::from_reader("pipe", Cursor::new(bytes)).unwrap();
    OpenOptions::default().open_inputs([input]).unwrap()
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn any_rounds_are_sorted(
        (cpus, rounds, run) in (1..9_u32, 1..6_u64, 1..1_500_u64),
        tick_ns in prop::sample::select(vec![1, 100_000, 20 * MS]),
        (has_markers, is_pipe) in any::<(bool, bool)>(),
    ) {
        let options = if is_pipe { Options::new().pipe() } else { Options::new() };
        let (bytes, sorted) = Rounds { cpus, rounds, run, tick_ns, has_markers }.record(options);
        prop_assert!(numbered(streamed(bytes)) == sorted);
    }
}

/// Each round is over 20 MB, of which 16 MiB stay in memory.
const LARGE: Rounds =
    Rounds { cpus: 4, rounds: 2, run: 50_000, tick_ns: 10_000, has_markers: true };

#[test]
fn rounds_too_large_for_memory_are_read_again_from_their_file() {
    let (bytes, sorted) = LARGE.record(Options::new());
    assert!(bytes.len() > 40_000_000);
    assert!(numbered(tracemill::open(file(&bytes)).unwrap()) == sorted);
}

#[test]
fn those_of_a_pipe_or_of_compressed_records_wait_in_a_temporary_file() {
    for options in [Options::new().pipe(), Options::new().zstd_chunk(Options::MAX_ZSTD_CHUNK)] {
        let (bytes, sorted) = Rounds { rounds: 3, run: 35_000, ..LARGE }.record(options);
        assert!(numbered(streamed(bytes)) == sorted);
    }
}

#[test]
fn waits_are_exact_in_a_long_file_with_no_round_markers() {
    let simulation = Simulation { events: 600_000, round_markers: false, ..Simulation::default() };
    let (bytes, truth) = simulation.record(Options::new().pipe());
    let total = Latency::of(&mut streamed(bytes), &LatencyOptions::default()).unwrap().total;
    let wait_ns = truth.waits.iter().map(|wait| wait.end_ns - wait.start_ns).sum();
    assert_eq!((total.waits, total.wait_ns), (Some(truth.waits.len() as u64), Some(wait_ns)));
}
