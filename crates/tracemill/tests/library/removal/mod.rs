//! Less information may weaken a result, and never changes it. A part of a trace is removed, in
//! each format: every figure must stay true or become absent, and no check may turn into a pass.

mod formats;
mod judge;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use tracemill_testkit::Simulation;

use self::formats::Pair;
use crate::support::{MS, seeded};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Part {
    Cpu,
    /// A page, packet, sub-buffer or chunk in the middle.
    Page,
    /// A kind of event.
    Kind,
    Head,
    Tail,
}

/// What to remove, and two numbers that choose which one.
#[derive(Clone, Copy, Debug)]
struct Removal {
    part: Part,
    stream: Index,
    place: Index,
}

prop_compose! {
    fn removals()(
        part in select(vec![Part::Cpu, Part::Page, Part::Kind, Part::Head, Part::Tail]),
        stream: Index,
        place: Index,
    ) -> Removal {
        Removal { part, stream, place }
    }
}

prop_compose! {
    fn machines()(
        seed in 0..1_000_000_u64,
        (cpus, threads, queue_depth) in (2..5_u32, 12..40_u32, 1..4_u32),
        mean_gap_ns in select(vec![20_000, 300_000, 3 * MS]),
    ) -> Simulation {
        let (events, ring_bytes) = (3_000, 1 << 13);
        Simulation { seed, cpus, threads, queue_depth, mean_gap_ns, events, ring_bytes, ..Simulation::default() }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..seeded(60) })]

    #[test]
    fn from_perf_data(machine in machines(), removal in removals()) {
        judge::scheduling(Pair::perf(&machine, removal));
    }

    #[test]
    fn from_trace_dat(machine in machines(), removal in removals()) {
        judge::scheduling(Pair::trace_dat(&machine, removal));
    }

    #[test]
    fn from_lttngs_ctf(machine in machines(), removal in removals()) {
        judge::scheduling(Pair::lttng(&machine, removal));
    }

    #[test]
    fn from_our_own_ctf(machine in machines(), removal in removals()) {
        judge::scheduling(Pair::own_ctf(&machine, removal));
    }

    #[test]
    fn from_ltt(machine in machines(), removal in removals()) {
        judge::scheduling(Pair::ltt(&machine, removal));
    }

    #[test]
    fn from_rtems_records(seed in 0..1_000_000_u64, removal in removals()) {
        judge::scheduling(Pair::rtems(seed, removal));
    }

    #[test]
    fn from_jfr(seed in 0..1_000_000_u64, removal in removals()) {
        judge::pauses(Pair::jfr(seed, removal));
    }
}
