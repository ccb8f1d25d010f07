//! A list of 16-byte records that moves to a temporary file as it grows.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use tracemill_model::{Error, Result, temporary_file, temporary_file_error};

type Bytes = [u8; 16];

pub(super) const MAX_IN_MEMORY: usize = 1 << 20;
/// From then on records are written and read this many at a time, which stay in the cache.
const PIECE: usize = 16 << 10;
/// Many ranges may be read side by side, so each holds fewer.
const SMALL_PIECE: usize = 1 << 10;

#[derive(Default)]
pub(super) struct Spill {
    file: Mutex<Option<File>>,
    in_file: u64,
    /// Those that follow the file's.
    latest: Vec<Bytes>,
    failure: Option<Error>,
}

impl Spill {
    #[inline(always)]
    pub fn push(&mut self, low: u64, high: [u32; 2]) {
        let high = u64::from(high[0]) | u64::from(high[1]) << 32;
        self.latest.push((u128::from(high) << 64 | u128::from(low)).to_le_bytes());
        if self.latest.len() >= if self.in_file > 0 { PIECE } else { MAX_IN_MEMORY } {
            self.flush();
        }
    }

    #[cold]
    fn flush(&mut self) {
        let mut write = || {
            let held = self.file.get_mut().unwrap_or_else(PoisonError::into_inner);
            let file = held.take().map_or_else(temporary_file, Ok)?;
            held.insert(file).write_all(self.latest.as_flattened()).map_err(temporary_file_error)
        };
        if self.failure.is_none() {
            self.failure = write().err();
        }
        self.in_file += self.latest.len() as u64;
        self.latest.clear();
        self.latest.shrink_to(PIECE);
    }

    pub fn len(&self) -> u64 {
        self.in_file + self.latest.len() as u64
    }

    /// Ends the writing. Fails if any of it did.
    pub fn close(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    pub fn get(&self, index: u64) -> Result<(u64, [u32; 2])> {
        let mut one = [Bytes::default()];
        match index.checked_sub(self.in_file) {
            Some(index) => one[0] = self.latest[index as usize],
            None => self.read(index, &mut one)?,
        }
        Ok(unpack(one[0]))
    }

    #[inline(always)]
    pub fn for_each(&self, mut take: impl FnMut(u64, [u32; 2])) -> Result<()> {
        let mut piece = Vec::new();
        for first in (0..self.in_file).step_by(PIECE).chain([self.in_file]) {
            piece.resize((self.in_file - first).min(PIECE as u64) as usize, Bytes::default());
            self.read(first, &mut piece)?;
            for &record in if first < self.in_file { &piece } else { &self.latest } {
                let (low, high) = unpack(record);
                take(low, high);
            }
        }
        Ok(())
    }

    /// The records with these numbers. It ends early if it sets `failure`.
    pub fn range<'a>(
        &'a self,
        numbers: Range<u64>,
        failure: &'a OnceCell<Error>,
    ) -> impl Iterator<Item = (u64, [u32; 2])> {
        let (split, end) = (self.in_file.clamp(numbers.start, numbers.end), numbers.end);
        let piece = move |first: u64| {
            let mut piece =
                vec![Bytes::default(); (split - first).min(SMALL_PIECE as u64) as usize];
            self.read(first, &mut piece).map_err(|error| failure.set(error)).ok().map(|()| piece)
        };
        let [from, to] = [split, end].map(|number| number.saturating_sub(self.in_file) as usize);
        let in_file = (numbers.start..split).step_by(SMALL_PIECE).map_while(piece).flatten();
        in_file.chain(self.latest[from..to].iter().copied()).map(unpack)
    }

    fn read(&self, first: u64, records: &mut [Bytes]) -> Result<()> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(file) = &mut *file else { return Ok(()) };
        file.seek(SeekFrom::Start(first * size_of::<Bytes>() as u64))
            .and_then(|_| file.read_exact(records.as_flattened_mut()))
            .map_err(temporary_file_error)
    }
}

#[inline(always)]
fn unpack(record: Bytes) -> (u64, [u32; 2]) {
    let record = u128::from_le_bytes(record);
    (record as u64, [(record >> 64) as u32, (record >> 96) as u32])
}
