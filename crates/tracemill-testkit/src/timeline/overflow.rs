//! Drops stretches of a CPU's records, as a full ring does, and keeps the accounts.

use std::collections::BTreeMap;

/// A stretch of one CPU's records that never reached the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// The CPU whose ring overflowed.
    pub cpu: u32,
    /// How many records were dropped, side records included. The LOST record says the same.
    pub records: u64,
    /// The time of the last record kept before them on that CPU, if any.
    pub previous_ns: Option<u64>,
    /// The time of the first record dropped.
    pub first_ns: u64,
    /// The time of the last record dropped.
    pub last_ns: u64,
    /// The time of the LOST record: that of the CPU's next record, or of the end of the trace.
    pub reported_ns: u64,
}

/// What becomes of a record.
pub(super) enum Outcome {
    Kept,
    Dropped,
    /// Kept, behind a LOST record with this count.
    KeptAfterLosing(u64),
}

#[derive(Clone, Default)]
struct Ring {
    to_drop: u64,
    last_kept_ns: Option<u64>,
    unreported: Option<Loss>,
}

pub(super) struct Overflow {
    rings: Vec<Ring>,
    pub losses: Vec<Loss>,
    /// The totals that perf reads from the kernel when it stops.
    pub dropped_by_id: BTreeMap<u64, u64>,
}

impl Overflow {
    pub fn new(cpus: u32) -> Self {
        Self {
            rings: vec![Ring::default(); cpus as usize],
            losses: Vec::new(),
            dropped_by_id: BTreeMap::new(),
        }
    }

    pub fn drop_next(&mut self, cpu: u32, records: u64) {
        self.rings[cpu as usize].to_drop = records;
    }

    pub fn has_unreported_loss(&self, cpu: u32) -> bool {
        self.rings[cpu as usize].unreported.is_some()
    }

    pub fn admit(&mut self, cpu: u32, time_ns: u64, id: u64) -> Outcome {
        let ring = &mut self.rings[cpu as usize];
        if ring.to_drop > 0 {
            ring.to_drop -= 1;
            let loss = ring.unreported.get_or_insert(Loss {
                cpu,
                records: 0,
                previous_ns: ring.last_kept_ns,
                first_ns: time_ns,
                last_ns: time_ns,
                reported_ns: time_ns,
            });
            loss.records += 1;
            loss.last_ns = time_ns;
            *self.dropped_by_id.entry(id).or_default() += 1;
            return Outcome::Dropped;
        }
        ring.last_kept_ns = Some(time_ns);
        let Some(loss) = ring.unreported.take() else { return Outcome::Kept };
        self.losses.push(Loss { reported_ns: time_ns, ..loss });
        Outcome::KeptAfterLosing(loss.records)
    }
}
