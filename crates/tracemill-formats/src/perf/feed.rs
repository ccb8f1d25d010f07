//! The bytes of one run of records: a data section, a data file or a pipe.

use std::io::{self, Read};

use tracemill_model::ByteOrder;

use super::inflate::Inflater;
use super::record::{Frame, HEADER_SIZE, Record, kind};
use crate::input::FileSlice;

pub(super) struct Feed {
    pub name: String,
    /// The position of the next byte. Past the first compressed record it counts unpacked bytes.
    pub offset: u64,
    /// Why the bytes ended early, if they did.
    pub failure: Option<io::Error>,
    pub is_inflating: bool,
    /// Whether nothing states the length of the data.
    pub is_pipe: bool,
    reader: Box<dyn Read + Send>,
    /// The file in which these very bytes can be found again.
    home: Option<FileSlice>,
    /// Bytes that were read and given back.
    returned: Vec<u8>,
    has_ended: bool,
}

impl Feed {
    pub fn from_file(name: String, file: FileSlice) -> Self {
        Self {
            home: Some(file.clone()),
            ..Self::from_stream(name, file.range.start, Box::new(file))
        }
    }

    pub fn from_stream(name: String, offset: u64, reader: Box<dyn Read + Send>) -> Self {
        let (failure, is_inflating, is_pipe, home, returned, has_ended) = Default::default();
        Self { name, offset, failure, is_inflating, is_pipe, reader, home, returned, has_ended }
    }

    /// Where the `length` bytes from `offset` can be read again, if anywhere.
    pub fn home(&self, offset: u64, length: usize) -> Option<FileSlice> {
        Some(self.home.as_ref()?.part(offset, length as u64))
    }

    pub fn is_file(&self) -> bool {
        self.home.is_some()
    }

    /// Whether the reader has no more. Bytes that were given back may remain.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Replaces the content of `buffer` with about `length` bytes: fewer at the end, or where a
    /// live recorder pauses after a round.
    pub fn fill(&mut self, buffer: &mut Vec<u8>, length: usize, order: ByteOrder) {
        let mut filled = self.returned.len();
        buffer.reserve_exact(length.max(filled).saturating_sub(buffer.len()));
        buffer.resize(length.max(filled), 0);
        buffer[..filled].copy_from_slice(&self.returned);
        self.returned.clear();
        while filled < buffer.len() && !self.has_ended {
            match self.reader.read(&mut buffer[filled..]) {
                Ok(0) => self.has_ended = true,
                Ok(read) => filled += read,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Err(cause) => (self.failure, self.has_ended) = (Some(cause), true),
            }
            let last = Record::frame(&buffer[filled.saturating_sub(HEADER_SIZE)..filled], order);
            let ends_round =
                matches!(last, Frame::Whole(Record { kind: kind::FINISHED_ROUND, .. }));
            if ends_round && !self.is_inflating {
                break;
            }
        }
        buffer.truncate(filled);
        self.offset += filled as u64;
    }

    /// Gives back the last bytes of a fill, to be the first of the next.
    pub fn give_back(&mut self, bytes: &[u8]) {
        self.returned.extend_from_slice(bytes);
        self.offset -= bytes.len() as u64;
    }

    /// Passes over `length` bytes, and says whether there were so many.
    pub fn skip(&mut self, length: u64) -> bool {
        let skipped = io::copy(&mut (&mut self.reader).take(length), &mut io::sink());
        let skipped = skipped.unwrap_or_else(|cause| {
            self.failure = Some(cause);
            0
        });
        self.offset += skipped;
        self.has_ended |= skipped < length;
        skipped == length
    }

    /// From here on, puts the records inside compressed ones in their place.
    pub fn inflate(&mut self, order: ByteOrder) {
        let rest = std::mem::replace(&mut self.reader, Box::new(io::empty()));
        let outer = io::Cursor::new(std::mem::take(&mut self.returned)).chain(rest);
        match Inflater::new(outer, order) {
            Ok(inflater) => self.reader = Box::new(inflater),
            Err(cause) => self.failure = Some(cause),
        }
        (self.home, self.is_inflating, self.has_ended) = (None, true, false);
    }
}
