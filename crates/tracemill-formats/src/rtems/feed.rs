//! The bytes of a stream, or of each dump in a log, however they are split across reads.

use std::io::{self, Read};

use super::console::Console;
use crate::input::unreadable;

const READ_BYTES: usize = 32 << 10;

enum Origin {
    Raw(Box<dyn Read + Send>),
    Log(Box<Console>),
}

pub struct Feed {
    origin: Origin,
    buffer: Vec<u8>,
    /// How much of the buffer has been taken, and how much before it.
    taken: usize,
    offset: u64,
    has_ended: bool,
    /// Why the bytes ended early.
    pub problem: Option<String>,
}

impl Feed {
    pub fn raw(reader: Box<dyn Read + Send>) -> Self {
        Self::new(Origin::Raw(reader))
    }

    /// `console` is at the start of a dump.
    pub fn log(console: Console) -> Self {
        Self::new(Origin::Log(Box::new(console)))
    }

    fn new(origin: Origin) -> Self {
        Self { origin, buffer: Vec::new(), taken: 0, offset: 0, has_ended: false, problem: None }
    }

    pub fn console(&self) -> Option<&Console> {
        if let Origin::Log(console) = &self.origin { Some(console) } else { None }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.taken..]
    }

    pub fn consume(&mut self, length: usize) {
        self.taken += length;
    }

    /// Where in the input the next bytes are; in a log, the line that was read last.
    pub fn offset(&self) -> u64 {
        self.console().map_or(self.offset + self.taken as u64, |console| console.line_offset)
    }

    /// Reads until there are `length` bytes. False if they end first.
    pub fn want(&mut self, length: usize) -> bool {
        while self.bytes().len() < length && !self.has_ended {
            self.buffer.drain(..self.taken);
            self.offset += std::mem::take(&mut self.taken) as u64;
            match self.read() {
                Ok(has_more) => self.has_ended = !has_more,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => self.fail(&cause),
            }
        }
        self.bytes().len() >= length
    }

    fn read(&mut self) -> io::Result<bool> {
        let (start, buffer) = (self.buffer.len(), &mut self.buffer);
        match &mut self.origin {
            Origin::Raw(reader) => {
                buffer.resize(start + READ_BYTES, 0);
                let read = reader.read(&mut buffer[start..]);
                buffer.truncate(start + read.as_ref().map_or(0, |&length| length));
                Ok(read? > 0)
            }
            Origin::Log(console) => {
                while buffer.len() < READ_BYTES {
                    if !console.read(buffer)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
        }
    }

    fn fail(&mut self, cause: &io::Error) {
        self.has_ended = true;
        self.problem = Some(match self.console() {
            Some(console) => format!("line {}: {cause}", console.line_number),
            None => unreadable(cause),
        });
    }

    /// Leaves what is unread of this dump for the next. False if there is none.
    pub fn next_dump(&mut self) -> bool {
        self.consume(self.bytes().len());
        self.has_ended = true;
        let Origin::Log(console) = &mut self.origin else { return false };
        match console.find_dump(u64::MAX) {
            Ok(is_found) => self.has_ended = !is_found,
            Err(cause) => self.fail(&cause),
        }
        !self.has_ended
    }
}
