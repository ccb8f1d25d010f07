//! The rings of `perf record --overwrite`. perf copies each one, newest record first, when it takes
//! a snapshot. A ring that wrapped has lost its oldest records, and nothing in the file says so.
//!
//! Nor does the file give the rings' size. But they all have the same, it is a power of two, and a
//! ring that wrapped is full but for the part of one record.

use rustc_hash::FxHashMap;

const MIN_RING_SIZE: u64 = 4096;
/// The record that was partly overwritten may be larger than any that is left, up to about this.
const MIN_MARGIN: u64 = 512;
/// An interrupt can put a ring's records out of order by this much.
const MAX_DISORDER_NS: u64 = 1_000_000;
/// Far more than any recording has. It bounds the memory that a false file can take.
const MAX_SNAPSHOTS: usize = 1 << 19;

/// What one ring held at one snapshot.
struct Snapshot {
    cpu: Option<u32>,
    oldest_ns: u64,
    newest_ns: u64,
    bytes: u64,
    /// What the kernel dropped while the snapshot before this one was copied.
    dropped: Option<u64>,
}

/// A time in which a CPU's records are missing.
pub(super) struct Gap {
    pub cpu: Option<u32>,
    /// 0 stands for the start of the trace.
    pub from_ns: u64,
    pub to_ns: u64,
    pub count: Option<u64>,
}

#[derive(Default)]
pub(super) struct Snapshots {
    /// In file order.
    all: Vec<Snapshot>,
    /// By CPU, the index of its snapshot in this round.
    open: FxHashMap<Option<u32>, usize>,
    largest_record: u64,
}

impl Snapshots {
    /// Counts a record of such a ring. `dropped` is the count of a LOST record.
    pub fn add(&mut self, cpu: Option<u32>, time_ns: u64, size: usize, dropped: Option<u64>) {
        // perf itself makes up the records with time 0.
        if time_ns == 0 {
            return;
        }
        // With no CPU to go by, the next ring shows as a step forward in time.
        let goes_on = |&index: &usize| {
            cpu.is_some() || time_ns <= self.all[index].oldest_ns.saturating_add(MAX_DISORDER_NS)
        };
        let index = self.open.get(&cpu).copied().filter(goes_on).unwrap_or_else(|| {
            if self.all.len() < MAX_SNAPSHOTS {
                let (oldest_ns, newest_ns) = (time_ns, time_ns);
                self.all.push(Snapshot { cpu, oldest_ns, newest_ns, bytes: 0, dropped: None });
            }
            self.all.len() - 1
        });
        self.open.insert(cpu, index);
        let held = &mut self.all[index];
        (held.oldest_ns, held.newest_ns) =
            (held.oldest_ns.min(time_ns), held.newest_ns.max(time_ns));
        (held.bytes, held.dropped) = (held.bytes + size as u64, dropped.or(held.dropped));
        self.largest_record = self.largest_record.max(size as u64);
    }

    pub fn end_round(&mut self) {
        self.open.clear();
    }

    /// The time before each ring that wrapped or dropped records, back to its previous snapshot.
    pub fn gaps(&self) -> Vec<Gap> {
        let fullest = self.all.iter().map(|snapshot| snapshot.bytes).max().unwrap_or(0);
        let ring_size = fullest.next_power_of_two().max(MIN_RING_SIZE);
        let (mut gaps, mut newest_by_cpu) = (Vec::new(), FxHashMap::default());
        for &Snapshot { cpu, oldest_ns, newest_ns, bytes, dropped } in &self.all {
            // With no CPU, the snapshot before may be of another ring.
            let from_ns = cpu.and_then(|cpu| newest_by_cpu.insert(cpu, newest_ns)).unwrap_or(0);
            let has_wrapped = bytes + self.largest_record.max(MIN_MARGIN) > ring_size;
            if has_wrapped || dropped.is_some() {
                let count = dropped.filter(|_| !has_wrapped);
                gaps.push(Gap { cpu, from_ns, to_ns: oldest_ns, count });
            }
        }
        gaps
    }
}
