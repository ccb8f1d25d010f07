//! A few kilobytes of each format, in its main shapes, with a hostile name in each.

use super::HOSTILE;
use crate::State::*;
use crate::Tracepoint::*;
use crate::jfr::Chunk;
use crate::ltt::Ltt;
use crate::rtems::{Board, Header, IDLE, TASK, dump};
use crate::trace_dat::TraceDat;
use crate::{Options, Simulation, Truth};

const MS: u64 = 1_000_000;
const PERIOD_TIMER: u64 = 0xffff_ffff_8100_1000;

pub fn symbols() -> String {
    format!("{PERIOD_TIMER:x} t sched_cfs_period_timer\n")
}

/// Formats take more room than events do, so these are one of each sort.
pub fn few_tracepoints() -> Options {
    Options::new().tracepoints(&[Switch, Wakeup, Exec, IrqEntry, IrqExit])
}

/// All that a simulation writes.
pub fn many_tracepoints() -> Options {
    Options::new().without(StatRuntime).without(HrtimerExpire).without(CgroupAttach)
}

pub fn perf(options: Options) -> Vec<u8> {
    let simulation = Simulation {
        cpus: 2,
        events: 50,
        threads: 6,
        interrupts: true,
        ring_bytes: 1024,
        lose_one_in: Some(20),
        longest_loss: 5,
        ..Simulation::default()
    };
    simulation.record(options).0
}

/// A thread that its quota stops in each period.
pub fn throttled() -> Vec<u8> {
    let tracepoints = [Switch, Wakeup, IrqEntry, IrqExit, HrtimerExpire];
    let mut t = Options::new().cpus(1).tracepoints(&tracepoints).record();
    t.thread(10, HOSTILE).cgroup(&format!("/shop/{HOSTILE}"));
    t.thread(20, "hog").cgroup("/batch").running_on(0);
    t.at(1_000 * MS).irq_entry(9, HOSTILE).wakeup(10).irq_exit(9).switch(20, Preempted, 10);
    for start_ns in (10..20).map(|period| period * 100 * MS) {
        t.at(start_ns + 20 * MS).switch(10, Preempted, 20);
        t.at(start_ns + 100 * MS - 50_000).hrtimer_expire(0x5000, PERIOD_TIMER);
        t.at(start_ns + 100 * MS).switch(20, Preempted, 10);
    }
    t.bytes()
}

fn history() -> Truth {
    let (cpus, events, threads, forks, migrations) = (2, 60, 5, false, false);
    let simulation =
        Simulation { cpus, events, threads, forks, migrations, ..Simulation::default() };
    let (_, mut truth) = simulation.record(Options::new());
    truth.threads[0].name = HOSTILE.into();
    truth
}

pub fn trace_dats() -> Vec<Vec<u8>> {
    let shapes = [(6, "none", 4), (7, "none", 8), (7, "zstd", 8), (7, "zlib", 4)];
    let file = |(version, compression, long_size)| {
        let options = Options::new().tracepoints(&[Switch, Wakeup]).long_size(long_size);
        let file = TraceDat { version, compression, page_size: 1024, ..TraceDat::new(options) };
        file.replaying_in(if long_size == 4 { "other" } else { "" }, &history()).bytes()
    };
    shapes.map(file).into()
}

pub fn ltts() -> [Ltt; 2] {
    [(3, false, 4, 0), (6, true, 8, 8)].map(|(minor, is_big_endian, word, alignment)| {
        let ltt = Ltt { minor, is_big_endian, word, alignment, size: 512, ..Ltt::default() };
        ltt.replaying(&history())
    })
}

pub fn rtems() -> Vec<Vec<u8>> {
    let stream = |version, is_wide| {
        let header = Header { version, is_wide, is_big_endian: is_wide, ..Board::default().header };
        let mut stream = header.start();
        stream.bytes = Board { header, rounds: 3, ..Board::default() }.record().0;
        if version >= 10 {
            stream.cpu(1).item("PER_CPU_OVERFLOW", 0, 5).create(9, TASK, HOSTILE);
            stream.switch(9, IDLE, TASK).anchor(99, 9_000 * MS);
        }
        stream.bytes
    };
    let (old, new) = (stream(9, true), stream(10, false));
    vec![dump(&old, false).into(), dump(&new, true).replace('\n', "\r\n").into(), old, new]
}

pub fn jfr() -> Vec<u8> {
    let chunk = |start_ns| {
        let mut chunk = Chunk::new(start_ns);
        chunk.entry("jdk.types.Symbol", 1, |value| value.text(HOSTILE));
        chunk.entry("jdk.types.Method", 1, |value| value.int(1).int(1));
        chunk.entry("jdk.types.StackTrace", 1, |value| value.int(1).int(1).int(42));
        chunk.entry("test.Node", 1, |value| value.int(1));
        chunk.thread(7, HOSTILE).mark(start_ns, 7, 1).pause(7, 1, HOSTILE, start_ns, 5 * MS);
        chunk.event("test.Values", start_ns, |fields| {
            fields.int(1).int(2).raw(&1.5f64.to_be_bytes()).text(HOSTILE).int(1)
        });
        chunk.event("test.Linked", start_ns, |fields| fields.int(1));
        chunk.event("jdk.G1MMU", start_ns + MS, |fields| fields.int(100).int(5).int(10));
        chunk.event("jdk.DataLoss", start_ns, |amount| amount.int(1)).bytes()
    };
    [0, 1_000 * MS].map(|after_ns| chunk(1_700_000_000_000 * MS + after_ns)).concat()
}
