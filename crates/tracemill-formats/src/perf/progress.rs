//! How far in time the file has got: what may be released in order, and what was lost.
//!
//! perf copies each CPU's ring to the file in turn, then writes a round marker. So nothing after
//! a marker should be older than the newest record before the marker before it:
//!
//! ```text
//! cpu0 cpu1 cpu2 | cpu0 cpu1 cpu2 | ...
//!        newest ─┘                └─ all up to that time is now in hand
//! ```

use std::collections::BTreeSet;

use tracemill_model::{Entry, Loss, LossUnit, SidebandRecord};

use super::decode::{Items, Stamp};
use super::metadata::MAX_CPUS;
use super::overwrite::{Gap, Snapshots};

/// The kernel reads the clock before it writes a record, and a virtual CPU can be stopped in
/// between. So records do turn up later than the rule allows, and are waited for this much longer.
const LATE_RECORD_NS: u64 = 100_000_000;

#[derive(Default)]
pub(super) struct Progress {
    /// The time of the last record from each CPU; 0 if there has been none.
    latest_by_cpu: Vec<u64>,
    oldest_ns: Option<u64>,
    newest_ns: u64,
    newest_at_last_round_ns: u64,
    complete_ns: u64,
    /// Bytes that were unreadable, and how many more markers must pass before their time is known.
    unreadable: Option<(u64, u8)>,
    overflowed: u64,
    overflowed_by_closing_count: u64,
    /// Losses that began with the trace, whose start is not known until every CPU has had a turn.
    from_start: Vec<Loss>,
    /// The time up to which the recorder says that all is written, if it does say so.
    promised_ns: Option<u64>,
    /// Set each time that it says so.
    pub has_advanced: bool,
    pub snapshots: Snapshots,
    /// Losses that have yet to be put in order with the records.
    pub losses: Items,
}

impl Progress {
    /// All that is no newer than this has been read.
    pub fn settled_ns(&self) -> Option<u64> {
        let promised_ns = self.promised_ns.filter(|_| self.unreadable.is_none());
        promised_ns.or(self.complete_ns.checked_sub(LATE_RECORD_NS))
    }

    /// The recorder says that all up to `time_ns` is written, though some CPUs may be quiet.
    pub fn promise(&mut self, time_ns: u64) {
        (self.promised_ns, self.has_advanced) = (Some(time_ns), true);
    }

    /// The recorder could not watch `cpu` for a while.
    pub fn gap(&mut self, from_ns: u64, duration_ns: u64, cpu: u32) {
        let (to_ns, cpu) = (from_ns.saturating_add(duration_ns), (cpu < MAX_CPUS).then_some(cpu));
        self.add(from_ns, to_ns, cpu, LossUnit::Events, None);
    }

    pub fn cpus_seen(&self) -> usize {
        self.latest_by_cpu.len()
    }

    pub fn observe(&mut self, entries: &[Entry]) {
        // One CPU writes long runs, each in order of time, so their ends say enough.
        for run in entries.chunk_by(|a, b| (a.cpu == b.cpu) & (a.time_ns <= b.time_ns)) {
            let first_ns = run.iter().map(|entry| entry.time_ns).find(|&time_ns| time_ns != 0);
            self.oldest_ns = self.oldest_ns.into_iter().chain(first_ns).min();
            let last = &run[run.len() - 1];
            self.newest_ns = self.newest_ns.max(last.time_ns);
            self.note(last.cpu(), last.time_ns);
        }
    }

    fn note(&mut self, cpu: Option<u32>, time_ns: u64) {
        if let Some(cpu) = cpu.map(|cpu| cpu as usize) {
            self.latest_by_cpu.resize(self.latest_by_cpu.len().max(cpu + 1), 0);
            self.latest_by_cpu[cpu] = time_ns;
        }
    }

    pub fn end_round(&mut self) {
        self.snapshots.end_round();
        match &mut self.unreadable {
            Some((_, markers @ 1..)) => *markers -= 1,
            _ => {
                self.place_unreadable();
                self.complete_ns = self.newest_at_last_round_ns;
                self.newest_at_last_round_ns = self.newest_ns;
                if self.complete_ns > 0 {
                    self.place_from_start();
                }
            }
        }
    }

    /// A ring was full, from its last record until the one that says so.
    pub fn ring_overflowed(&mut self, stamp: Stamp, count: u64) {
        let to_ns = stamp.time_ns.unwrap_or(self.newest_ns);
        let from_ns = stamp.cpu.map_or(self.complete_ns, |cpu| self.latest(Some(cpu)).unwrap_or(0));
        self.overflowed = self.overflowed.saturating_add(count);
        self.add(from_ns, to_ns, stamp.cpu, LossUnit::Events, Some(count));
        self.note(stamp.cpu, to_ns);
    }

    /// The hardware dropped samples; or, at time 0, the recorder repeats at the end how many
    /// samples of one event did not fit in the rings.
    pub fn samples_lost(&mut self, stamp: Stamp, count: u64) {
        match stamp.time_ns {
            Some(time_ns @ 1..) => {
                self.add(time_ns, time_ns, stamp.cpu, LossUnit::Events, Some(count))
            }
            _ => {
                self.overflowed_by_closing_count =
                    self.overflowed_by_closing_count.saturating_add(count);
            }
        }
    }

    /// Some bytes of the file make no sense. They may have been any CPU's.
    pub fn skip(&mut self, bytes: u64) {
        self.unreadable = Some((self.unreadable.map_or(0, |(before, _)| before) + bytes, 1));
    }

    fn place_unreadable(&mut self) {
        if let Some((bytes, _)) = self.unreadable.take() {
            self.add(self.complete_ns, self.newest_ns, None, LossUnit::Bytes, Some(bytes));
        }
    }

    /// The data has ended. If it was cut, the rings of some of `cpus` were not copied to the end.
    pub fn finish(&mut self, is_cut: bool, cpus: &BTreeSet<u32>) {
        self.place_unreadable();
        for Gap { cpu, from_ns, to_ns, count } in self.snapshots.gaps() {
            self.add(from_ns, to_ns, cpu, LossUnit::Events, count);
        }
        // A ring that stayed full to the end had no room to report it.
        let unreported = self.overflowed_by_closing_count.saturating_sub(self.overflowed);
        if unreported > 0 {
            self.add(self.complete_ns, self.newest_ns, None, LossUnit::Events, Some(unreported));
        }
        if is_cut && self.oldest_ns.is_some() {
            self.lose_ends(cpus);
        }
        self.place_from_start();
    }

    fn lose_ends(&mut self, cpus: &BTreeSet<u32>) {
        let knows_cpus = !cpus.is_empty() && self.cpus_seen() > 0;
        for cpu in if knows_cpus { cpus.iter().copied().map(Some).collect() } else { vec![None] } {
            let from_ns = self.latest(cpu).unwrap_or(0).max(self.complete_ns);
            self.add(from_ns, self.newest_ns, cpu, LossUnit::Events, None);
        }
    }

    fn latest(&self, cpu: Option<u32>) -> Option<u64> {
        self.latest_by_cpu.get(cpu? as usize).copied().filter(|&time_ns| time_ns != 0)
    }

    fn add(
        &mut self,
        from_ns: u64,
        to_ns: u64,
        cpu: Option<u32>,
        unit: LossUnit,
        count: Option<u64>,
    ) {
        let loss = Loss { from_ns, to_ns, cpu, unit, count, spares_switches: false };
        if from_ns == 0 { self.from_start.push(loss) } else { self.place(loss) }
    }

    fn place_from_start(&mut self) {
        for loss in std::mem::take(&mut self.from_start) {
            self.place(Loss { from_ns: self.oldest_ns.unwrap_or(loss.to_ns), ..loss });
        }
    }

    fn place(&mut self, Loss { from_ns, to_ns, cpu, unit, count, .. }: Loss) {
        let duration_ns = to_ns.saturating_sub(from_ns);
        self.losses.push_sideband(
            SidebandRecord::Loss { duration_ns, unit, count },
            from_ns.min(to_ns),
            cpu,
        );
    }
}
