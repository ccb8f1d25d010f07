//! One CPU's records, first in and first out. A ring can be as large as the target's memory and
//! arrives whole before the next CPU's, so what does not fit waits in a temporary file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use tracemill_model::{Result, temporary_file, temporary_file_error};

/// The records that the queues of one kind, one a CPU, hold in memory between them.
const IN_MEMORY: usize = 1 << 18;
const RECORD_BYTES: usize = 40;

/// One item, or several that belong together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    /// An event's number, or one of the constants below.
    pub what: u64,
    pub time_ns: u64,
    /// The unwrapped counter.
    pub ticks: u64,
    pub data: u64,
    pub more: u64,
}

impl Record {
    /// `data` has the outgoing thread below the incoming, and `more` the stack pointer.
    pub const SWITCH: u64 = 1024;
    /// The same with no stack pointer.
    pub const BARE_SWITCH: u64 = 1025;
    /// `data` is the uptime in 2^-32 s.
    pub const ANCHOR: u64 = 1026;
    /// `data` items, or an unknown number for 0, are lost from `time_ns` until `more`.
    pub const LOSS: u64 = 1027;

    pub fn new(what: u64, ticks: u64, data: u64) -> Self {
        Self { what, ticks, data, ..Self::default() }
    }

    fn to_bytes(self) -> [[u8; 8]; 5] {
        [self.what, self.time_ns, self.ticks, self.data, self.more].map(u64::to_ne_bytes)
    }

    fn from_bytes(bytes: &[u8; RECORD_BYTES]) -> Self {
        let words = bytes.as_chunks().0;
        let [what, time_ns, ticks, data, more] =
            std::array::from_fn(|at| u64::from_ne_bytes(words[at]));
        Self { what, time_ns, ticks, data, more }
    }
}

/// In order: `front`, the unread part of `file`, then `back`. If `front` is empty, all are.
#[derive(Default)]
pub struct Queue {
    front: VecDeque<Record>,
    capacity: usize,
    file: Option<File>,
    read: u64,
    written: u64,
    back: Vec<u8>,
}

impl Queue {
    pub fn new(cpus: usize) -> Self {
        Self { capacity: IN_MEMORY / cpus.next_power_of_two(), ..Self::default() }
    }

    #[inline(always)]
    pub fn front(&self) -> Option<&Record> {
        self.front.front()
    }

    #[inline(always)]
    pub fn push(&mut self, record: Record) -> Result<()> {
        if self.front.len() < self.capacity && self.back.is_empty() {
            self.front.push_back(record);
            return Ok(());
        }
        self.spill(record.to_bytes())
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Result<Option<Record>> {
        let record = self.front.pop_front();
        if self.front.is_empty() {
            // Starting again at the beginning keeps to the memory that is in the cache.
            self.front.clear();
            if !self.back.is_empty() {
                self.refill().map_err(temporary_file_error)?;
            }
        }
        Ok(record)
    }

    fn page_bytes(&self) -> usize {
        self.capacity.min(4096) / 2 * RECORD_BYTES
    }

    /// Leaves `back` with at least this record, which is how the others tell that there are more.
    #[cold]
    fn spill(&mut self, record: [[u8; 8]; 5]) -> Result<()> {
        if self.back.len() == self.page_bytes() {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(temporary_file()?),
            };
            let written =
                file.seek(SeekFrom::Start(self.written)).and_then(|_| file.write_all(&self.back));
            written.map_err(temporary_file_error)?;
            self.written += self.back.len() as u64;
            self.back.clear();
        }
        self.back.extend_from_slice(record.as_flattened());
        Ok(())
    }

    #[cold]
    fn refill(&mut self) -> io::Result<()> {
        let mut page = vec![0; self.page_bytes()];
        match &mut self.file {
            Some(file) if self.read < self.written => {
                file.seek(SeekFrom::Start(self.read))?;
                file.read_exact(&mut page)?;
                self.read += page.len() as u64;
            }
            _ => (page, self.read, self.written) = (std::mem::take(&mut self.back), 0, 0),
        }
        self.front.extend(page.as_chunks().0.iter().map(Record::from_bytes));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_acts_as_a_deque(steps in prop::collection::vec((0..30, 0..30), 0..20)) {
            let (mut queue, mut deque, mut count) = (Queue::new(IN_MEMORY / 8), VecDeque::new(), 0);
            for (pushes, pops) in steps {
                for _ in 0..pushes {
                    count += 1;
                    queue.push(Record { more: count, ..Record::default() }).unwrap();
                    deque.push_back(count);
                }
                for _ in 0..pops {
                    prop_assert_eq!(queue.pop().unwrap().map(|record| record.more), deque.pop_front());
                }
            }
        }
    }
}
