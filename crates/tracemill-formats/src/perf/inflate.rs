//! Unpacking of `perf record -z`.
//!
//! The compressed records hold one zstd stream, cut without regard to the records inside it. A
//! plain record between them must not land in the middle of an inner one.

use std::io::{self, BufReader, Read};
use std::ops::Range;

use tracemill_model::ByteOrder;
use zstd::stream::raw::{Decoder, Operation};

use super::MAX_SECTION_BYTES;
use super::record::{Frame, HEADER_SIZE, Record, kind};

/// Room for the longest inner record, and for a useful amount more.
const WINDOW: usize = 1 << 18;

/// Reads records of which some are compressed, and yields plain ones.
pub(super) struct Inflater<R> {
    outer: BufReader<R>,
    order: ByteOrder,
    decoder: Decoder<'static>,
    record: Vec<u8>,
    /// The part of `record` that is still to be passed on as it is.
    plain: Range<usize>,
    /// The part of `record` that is still to be unpacked, while the decoder may have more to give.
    packed: Option<Range<usize>>,
    window: Vec<u8>,
    /// The whole records in `window` that are still to be passed on. A part of one may follow.
    whole: Range<usize>,
    filled: usize,
    /// How many compressed records there have been.
    count: u64,
}

impl<R: Read> Inflater<R> {
    pub fn new(outer: R, order: ByteOrder) -> io::Result<Self> {
        Ok(Self {
            outer: BufReader::with_capacity(1 << 16, outer),
            order,
            decoder: Decoder::new()?,
            record: Vec::new(),
            plain: 0..0,
            packed: None,
            window: vec![0; WINDOW],
            whole: 0..0,
            filled: 0,
            count: 0,
        })
    }

    /// Reads the next outer record. False at the end.
    fn next_record(&mut self) -> io::Result<bool> {
        self.record.clear();
        let record = loop {
            match Record::frame(&self.record, self.order) {
                Frame::Whole(record) => break record,
                Frame::Partial { length } if length <= MAX_SECTION_BYTES => {
                    let missing = length - self.record.len() as u64;
                    if (&mut self.outer).take(missing).read_to_end(&mut self.record)? == 0 {
                        let is_clean = self.record.is_empty() && self.filled == self.whole.end;
                        return if is_clean {
                            Ok(false)
                        } else {
                            Err(self.error("it ends inside a record"))
                        };
                    }
                }
                _ => return Err(self.error("what follows is no record")),
            }
        };
        let stated = self.order.u64(record.bytes, HEADER_SIZE).unwrap_or(u64::MAX);
        match record.kind {
            kind::COMPRESSED => self.packed = Some(HEADER_SIZE..record.size),
            // This kind is padded, so it states its length.
            kind::COMPRESSED2 if stated.saturating_add(16) <= record.size as u64 => {
                self.packed = Some(16..16 + stated as usize);
            }
            kind::COMPRESSED2 => return Err(self.error("a compressed record has a false length")),
            _ => self.plain = 0..self.record.len(),
        }
        self.count += u64::from(self.packed.is_some());
        Ok(true)
    }

    /// Unpacks as much of `packed` as fits in the window.
    fn unpack(&mut self, mut packed: Range<usize>) -> io::Result<()> {
        self.window.copy_within(self.whole.end..self.filled, 0);
        self.filled -= self.whole.end;
        self.whole = 0..0;
        let room = &mut self.window[self.filled..];
        let status = self.decoder.run_on_buffers(&self.record[packed.clone()], room);
        let status = status.map_err(|cause| self.error(&format!("zstd: {cause}")))?;
        packed.start += status.bytes_read;
        self.filled += status.bytes_written;
        self.packed = (!packed.is_empty() || self.filled == WINDOW).then_some(packed);
        loop {
            match Record::frame(&self.window[self.whole.end..self.filled], self.order) {
                Frame::Whole(record) => self.whole.end += record.bytes.len(),
                Frame::Partial { length } if length <= WINDOW as u64 => return Ok(()),
                _ if self.whole.is_empty() => {
                    return Err(self.error("what it unpacks to is no record"));
                }
                _ => return Ok(()),
            }
        }
    }

    fn error(&self, problem: &str) -> io::Error {
        io::Error::other(format!("after {} compressed records, {problem}", self.count))
    }
}

impl<R: Read> Read for Inflater<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            for (bytes, ready) in [(&self.window, &mut self.whole), (&self.record, &mut self.plain)]
            {
                if ready.start < ready.end {
                    let length = (&bytes[ready.clone()]).read(buffer)?;
                    ready.start += length;
                    return Ok(length);
                }
            }
            if let Some(packed) = self.packed.take() {
                self.unpack(packed)?;
            } else if !self.next_record()? {
                return Ok(0);
            }
        }
    }
}
