//! A whole trace of each format, and the same with a part removed.

use std::ops::Range;
use std::path::Path;

use tempfile::TempDir;
use tracemill::Packet;
use tracemill::convert::{Conversion, Format};
use tracemill::filter::Query;
use tracemill_testkit::Tracepoint::*;
use tracemill_testkit::jfr::Chunk;
use tracemill_testkit::ltt::Ltt;
use tracemill_testkit::rtems::{Board, Header};
use tracemill_testkit::trace_dat::TraceDat;
use tracemill_testkit::{Options, Simulation, Tracepoint, Truth, lttng};

use super::{Part, Removal};
use crate::support::{MS, open, packets};

const PAGE: usize = 4096;

/// A folder with the traces `whole` and `less`.
pub struct Pair(pub TempDir);

impl Pair {
    fn of_bytes(whole: &[u8], less: &[u8]) -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("whole"), whole).unwrap();
        std::fs::write(folder.path().join("less"), less).unwrap();
        Self(folder)
    }

    /// `write` makes a folder of streams, without a kind of event if it is told so.
    fn of_streams(removal: Removal, prefix: &str, write: impl Fn(&Path, bool)) -> Self {
        let folder = TempDir::new().unwrap();
        let less = folder.path().join("less");
        write(&folder.path().join("whole"), false);
        write(&less, removal.part == Part::Kind);
        let mut all = packets(&mut tracemill::open(&less).unwrap());
        all.retain(|packet| packet.stream.starts_with(prefix));
        let (stream, range) = removal.packets(&all);
        let file = less.join(stream);
        let mut bytes = std::fs::read(&file).unwrap();
        bytes.drain(range);
        match removal.part {
            Part::Kind => {}
            Part::Cpu => std::fs::remove_file(file).unwrap(),
            _ => std::fs::write(file, bytes).unwrap(),
        }
        Self(folder)
    }

    pub fn perf(machine: &Simulation, removal: Removal) -> Self {
        const KINDS: [&[Tracepoint]; 6] =
            [&[Waking], &[Waking, Wakeup], &[Migrate], &[Fork], &[Exit, Exec], &[IrqExit]];
        // A pipe has its formats first, so that it can be decoded when it is cut.
        let kinds = *removal.stream.get(&KINDS);
        // The simulator takes another course without `sched_wakeup`, so both must lack it.
        let waking_only = removal.part == Part::Kind && kinds.contains(&Wakeup);
        let machine = &Simulation { waking_only, ..machine.clone() };
        let options = || Options::new().pipe();
        let (whole, truth) = machine.record(options());
        let (mut less, data) = (whole.clone(), whole.len() / 5..whole.len() - PAGE);
        let at = data.start + removal.place.index(data.len());
        match removal.part {
            Part::Cpu => return Self::perf_folder(machine, removal),
            Part::Kind => {
                let machine =
                    Simulation { events: u64::MAX, until_ns: truth.last_ns, ..machine.clone() };
                less = machine.record(kinds.iter().fold(options(), |of, &kind| of.without(kind))).0;
            }
            Part::Page => less[at..at + PAGE].fill(0),
            Part::Head => less[data.start..at + PAGE].fill(0),
            Part::Tail => less.truncate(at | 1),
        }
        Self::of_bytes(&whole, &less)
    }

    fn perf_folder(machine: &Simulation, removal: Removal) -> Self {
        let folder = TempDir::new().unwrap();
        for name in ["whole", "less"] {
            let options = machine.fit(Options::new());
            let mut recording = options.record_folder(folder.path().join(name)).unwrap();
            machine.run(&mut recording);
            recording.finish().unwrap();
        }
        let cpu = removal.stream.index(machine.cpus as usize);
        std::fs::remove_file(folder.path().join(format!("less/data.{cpu}"))).unwrap();
        Self(folder)
    }

    pub fn trace_dat(machine: &Simulation, removal: Removal) -> Self {
        let file = |lacks_wakeups| {
            let options = Options::new().tracepoints(&[Switch, Wakeup]);
            let version = 6 + (machine.seed % 2) as u8;
            TraceDat { version, ..TraceDat::new(options) }
                .replaying(&history(machine, lacks_wakeups))
        };
        let whole = file(false).bytes();
        let mut less = file(removal.part == Part::Kind).bytes();
        if removal.part != Part::Kind {
            let all = packets(&mut open(&whole));
            let (stream, range) = removal.packets(&all);
            // Offsets count from the start of a CPU's pages, each of which begins with its time.
            let first = all.iter().find(|page| page.stream == stream).unwrap().begin_ns.unwrap();
            let start = whole.chunks(PAGE).position(|page| page.starts_with(&first.to_le_bytes()));
            less[PAGE * start.unwrap()..][range].fill(0);
        }
        Self::of_bytes(&whole, &less)
    }

    pub fn lttng(machine: &Simulation, removal: Removal) -> Self {
        Self::of_streams(removal, "channel0", |folder, lacks_wakeups| {
            lttng::write(&history(machine, lacks_wakeups), folder).unwrap();
        })
    }

    pub fn ltt(machine: &Simulation, removal: Removal) -> Self {
        Self::of_streams(removal, "kernel", |folder, lacks_wakeups| {
            let trace = Ltt { size: 1024, ..Ltt::default() };
            trace.replaying(&history(machine, lacks_wakeups)).write(folder).unwrap();
        })
    }

    pub fn own_ctf(machine: &Simulation, removal: Removal) -> Self {
        // The simulator reuses a tid at once, which only a fork or a first wakeup can show.
        let machine = Simulation { forks: removal.part != Part::Kind, ..machine.clone() };
        let source = machine.record(Options::new()).0;
        Self::of_streams(removal, "", |folder, lacks_wakeups| {
            let events = Vec::from_iter(lacks_wakeups.then(|| "sched_switch".into()));
            let query = Query { events, ..Query::default() };
            let conversion = Conversion { format: Format::Ctf, query, force: false };
            conversion.write(&mut open(&source), folder).unwrap();
        })
    }

    pub fn rtems(seed: u64, removal: Removal) -> Self {
        // Version 9 numbers its items, so that a chunk which is missing shows.
        let header = Header { version: 9, cpus: 3, ..Board::default().header };
        let board = Board { header, seed, rounds: 12, ..Board::default() };
        let (chosen, at) = (removal.stream.index(3), 2 + removal.place.index(9) as u64);
        let is_left_out = |round, cpu| match removal.part {
            Part::Cpu => cpu == chosen,
            Part::Page | Part::Kind => cpu == chosen && round == at,
            // Nothing says where a CPU's numbers start, so its first chunk stays.
            Part::Head => cpu == chosen && (2..=at).contains(&round),
            Part::Tail => false,
        };
        let mut less = board.record_without(is_left_out).0;
        if removal.part == Part::Tail {
            less.truncate((less.len() / 2 + removal.place.index(less.len() / 2 - 2)) | 1);
        }
        Self::of_bytes(&board.record().0, &less)
    }

    /// Eight chunks of a second, each with a pause of up to 90 ms.
    pub fn jfr(seed: u64, removal: Removal) -> Self {
        let chunk = |number: u64, has_marks: bool| {
            let start_ns = 1_700_000_000_000 * MS + number * 1_000 * MS;
            let length_ns = (1 + (seed * 31 + number * 37) % 90) * MS;
            let mut chunk = Chunk::new(start_ns);
            chunk.thread(7, "main");
            if has_marks {
                chunk.mark(start_ns, 7, number);
            }
            chunk.pause(7, number, "G1New", start_ns + 300 * MS, length_ns).bytes()
        };
        let whole: Vec<_> = (0..8).map(|number| chunk(number, true)).collect();
        let (mut less, at) = (whole.clone(), 1 + removal.stream.index(6));
        let half = whole[at].len() / 2;
        match removal.part {
            Part::Kind => less = (0..8).map(|number| chunk(number, false)).collect(),
            // A JVM's recording has no CPUs.
            Part::Cpu => less[at][half..].fill(0),
            Part::Page => drop(less.remove(at)),
            Part::Head => less[0][100..].fill(0),
            Part::Tail => {
                less.truncate(at + 1);
                less[at].truncate(8 + removal.place.index(2 * half - 8));
            }
        }
        Self::of_bytes(&whole.concat(), &less.concat())
    }
}

impl Removal {
    /// One of the streams that have `all` these packets, and the bytes to take from it.
    fn packets(&self, all: &[Packet]) -> (String, Range<usize>) {
        let streams: Vec<_> = all.chunk_by(|a, b| a.stream == b.stream).collect();
        let packets = *self.stream.get(&streams);
        let (at, last) = (self.place.index(packets.len()), packets.len() - 1);
        // A CPU that starts or stops a moment before the others has lost nothing.
        let (third, middle) = (last / 3, (1 + at % (last.max(2) - 1)).min(last));
        let (first, last) = match self.part {
            Part::Cpu => (0, last),
            Part::Page | Part::Kind => (middle, middle),
            Part::Head => (0, at.max(third)),
            Part::Tail => (at.min(last - third), last),
        };
        let end = packets[last].offset + packets[last].size;
        (packets[0].stream.clone(), packets[first].offset as usize..end as usize)
    }
}

/// A history of some seconds that switches and wakeups alone can tell.
fn history(machine: &Simulation, lacks_wakeups: bool) -> Truth {
    let plain =
        Simulation { forks: false, migrations: false, mean_gap_ns: 3 * MS, ..machine.clone() };
    let mut truth = plain.record(Options::new()).1;
    if lacks_wakeups {
        (truth.waits, truth.open_waits) = Default::default();
    }
    truth
}
