//! Decompression that gives up on a small file with no end of content.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Real traces unpack to 30 times their size at most, though short ones may be mostly padding.
const MAX_GROWTH: u64 = 500;
const FREE_BYTES: u64 = 256 << 20;

/// The packed bytes, counted as a decoder takes them.
pub struct Packed {
    reader: Box<dyn Read + Send>,
    taken: Arc<AtomicU64>,
}

pub struct Unpacked<D> {
    decoder: D,
    taken: Arc<AtomicU64>,
    given: u64,
}

impl<D> Unpacked<D> {
    pub fn new(
        reader: Box<dyn Read + Send>,
        decoder: impl FnOnce(Packed) -> io::Result<D>,
    ) -> io::Result<Self> {
        let taken = Arc::<AtomicU64>::default();
        Ok(Self { decoder: decoder(Packed { reader, taken: taken.clone() })?, taken, given: 0 })
    }
}

impl Read for Packed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        self.taken.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

impl<D: Read> Read for Unpacked<D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.given > FREE_BYTES + MAX_GROWTH * self.taken.load(Ordering::Relaxed) {
            return Err(io::Error::other(format!(
                "it unpacks to over {MAX_GROWTH} times its size, which is the limit. If it is \
                 sound, unpack it first"
            )));
        }
        let length = self.decoder.read(buffer)?;
        self.given += length as u64;
        Ok(length)
    }
}
