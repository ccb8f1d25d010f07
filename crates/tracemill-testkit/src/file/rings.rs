//! Per-CPU buffers, drained in rounds as perf drains the kernel's.

use std::collections::VecDeque;

/// Rings that drop their oldest records when they are full.
pub(super) struct OverwriteRings {
    /// For each CPU its records, newest first, and their size.
    rings: Vec<(VecDeque<Vec<u8>>, usize)>,
    size: usize,
}

impl OverwriteRings {
    pub fn new(cpus: u32, size: usize) -> Self {
        Self { rings: vec![Default::default(); cpus as usize], size }
    }

    pub fn push(&mut self, cpu: usize, record: &[u8]) {
        let (records, used) = &mut self.rings[cpu];
        records.push_front(record.into());
        *used += record.len();
        while *used > self.size {
            *used -= records.pop_back().map_or(0, |oldest| oldest.len());
        }
    }

    /// Takes what each CPU's ring holds, newest record first.
    pub fn snapshot(&mut self) -> Vec<Vec<u8>> {
        self.rings.iter_mut().map(|ring| Vec::from(std::mem::take(ring).0).concat()).collect()
    }
}

/// A round starts when any ring is full. It drains one ring for each record that arrives, since the
/// machine does not stop for perf. So a round overlaps the next in time, but never the one after.
pub(super) struct Rings {
    buffers: Vec<Vec<u8>>,
    full_size: usize,
    /// The next ring to drain, during a round.
    turn: Option<usize>,
}

impl Rings {
    pub fn new(cpus: u32, full_size: usize) -> Self {
        Self { buffers: vec![Vec::new(); cpus as usize], full_size, turn: None }
    }

    /// Takes a record, and may give a CPU's records to `drain`. Returns whether a round ended.
    pub fn push(&mut self, cpu: usize, record: &[u8], drain: impl FnOnce(usize, &[u8])) -> bool {
        self.buffers[cpu].extend_from_slice(record);
        let is_full = self.buffers[cpu].len() >= self.full_size;
        let Some(turn) = self.turn.or(is_full.then_some(0)) else { return false };
        drain(turn, &self.buffers[turn]);
        self.buffers[turn].clear();
        self.turn = Some(turn + 1).filter(|&next| next < self.buffers.len());
        self.turn.is_none()
    }

    /// What is still in each CPU's ring.
    pub fn into_remains(self) -> Vec<Vec<u8>> {
        self.buffers
    }
}
