//! The dumps in a console log, as terminal programs save one.

use std::io::{self, BufRead, BufReader, Read};

use base64::Engine;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::{Decompress, FlushDecompress, Status};
use memchr::memmem;

use super::lines::{Base64Lines, WIDTH};

/// A longer line is taken in parts.
const MAX_LINE_BYTES: usize = 64 * WIDTH;

pub struct Console {
    text: Box<dyn BufRead + Send>,
    /// The latest line without its colours, and where it is in the log.
    line: Vec<u8>,
    pub line_offset: u64,
    pub line_number: u64,
    offset: u64,
    newlines: u64,
    /// Whether that line is still to be dealt with.
    is_line_unread: bool,
    dump: Option<Dump>,
    /// Whether a dump has begun whose end has not been seen, though it may have been given up.
    is_inside: bool,
    /// Where dumps end whose start is not in the log.
    pub stray_ends: Vec<u64>,
    /// Lines of other output in the middle of dumps.
    pub foreign_lines: u64,
}

struct Dump {
    lines: Base64Lines,
    /// Whole lines that are yet to be decoded.
    characters: Vec<u8>,
    /// With whether it has reached its end.
    zlib: Option<(Decompress, bool)>,
}

fn invalid(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.into())
}

/// Where `line` has the mark that is `*** `, `word` and ` OF RECORDS BASE64`.
fn mark(line: &[u8], word: &str) -> Option<usize> {
    memchr::memchr(b'*', line)?;
    memmem::find(line, format!("*** {word} OF RECORDS BASE64").as_bytes())
}

impl Console {
    pub fn new(log: Box<dyn Read + Send>) -> Self {
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(log);
        Self {
            text: Box::new(BufReader::with_capacity(1 << 16, text)),
            line: Vec::new(),
            line_offset: 0,
            line_number: 0,
            offset: 0,
            newlines: 0,
            is_line_unread: false,
            dump: None,
            is_inside: false,
            stray_ends: Vec::new(),
            foreign_lines: 0,
        }
    }

    /// Goes to the start of the next dump, if there is one before the offset `limit`.
    pub fn find_dump(&mut self, limit: u64) -> io::Result<bool> {
        while self.offset < limit && self.next_line()? {
            if let Some(at) = mark(&self.line, "BEGIN") {
                let is_zlib = memmem::find(&self.line[at..], b"ZLIB").is_some();
                let zlib = is_zlib.then(|| (Decompress::new(true), false));
                self.dump = Some(Dump {
                    lines: Base64Lines::new(&self.line[..at]),
                    characters: Vec::new(),
                    zlib,
                });
                self.is_inside = true;
                return Ok(true);
            } else if mark(&self.line, "END").is_some() && !std::mem::take(&mut self.is_inside) {
                self.stray_ends.push(self.line_offset);
            }
        }
        Ok(false)
    }

    /// Reads the dump's next line, and appends any bytes that are then due. False at its end, which an error is too.
    pub fn read(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let Some(mut dump) = self.dump.take() else { return Ok(false) };
        let is_cut = !self.next_line()? || {
            self.is_line_unread = mark(&self.line, "BEGIN").is_some();
            self.is_line_unread
        };
        if is_cut || mark(&self.line, "END").is_some() {
            self.is_inside = false;
            self.foreign_lines += dump.lines.foreign;
            let last = dump.lines.finish();
            // A bad last line must not cost those before it.
            dump.decode(out)?;
            // What is whole of a line that was cut is still good.
            dump.characters.extend(&last[..last.len() / 4 * 4]);
            dump.decode(out)?;
            return match dump.zlib {
                _ if is_cut => Err(invalid("the dump is cut short: it has no END line")),
                _ if !last.len().is_multiple_of(4) => {
                    Err(invalid("the dump's last line has lost or gained characters"))
                }
                Some((_, false)) => Err(invalid("the dump ends before its zlib stream does")),
                _ => Ok(false),
            };
        }
        let taken = dump.lines.take(&self.line).map(|line| dump.characters.extend(line));
        if taken.is_err()
            || dump.characters.len() >= MAX_LINE_BYTES
            || dump.characters.ends_with(b"=")
        {
            dump.decode(out)?;
        }
        taken.map_err(invalid)?;
        self.dump = Some(dump);
        Ok(true)
    }

    fn next_line(&mut self) -> io::Result<bool> {
        if std::mem::take(&mut self.is_line_unread) {
            return Ok(true);
        }
        self.line.clear();
        (self.line_offset, self.line_number) = (self.offset, self.newlines + 1);
        loop {
            let buffer = self.text.fill_buf()?;
            let buffer = &buffer[..buffer.len().min(MAX_LINE_BYTES - self.line.len())];
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            self.line.extend_from_slice(&buffer[..end.unwrap_or(buffer.len())]);
            self.newlines += u64::from(end.is_some_and(|end| buffer[end] == b'\n'));
            let length = end.map_or(buffer.len(), |end| end + 1);
            self.text.consume(length);
            self.offset += length as u64;
            if end.is_some() || length == 0 {
                break;
            }
        }
        if self.line.iter().fold(false, |any, byte| any | !matches!(byte, b' '..=b'~')) {
            // A log that has been through a web page has no-break spaces.
            let text = String::from_utf8_lossy(&self.line).replace('\u{a0}', " ");
            self.line = anstream::adapter::strip_bytes(text.as_bytes()).into_vec();
        }
        Ok(self.offset > self.line_offset)
    }
}

impl Dump {
    fn decode(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        let bytes = base64::prelude::BASE64_STANDARD.decode(&self.characters);
        self.characters.clear();
        let bytes = bytes.map_err(|_| invalid("the dump has a line that is not base64"))?;
        let Some((zlib, has_ended)) = &mut self.zlib else {
            out.extend(bytes);
            return Ok(());
        };
        let start = zlib.total_in();
        while !*has_ended {
            out.reserve(1 << 12);
            let rest = &bytes[(zlib.total_in() - start) as usize..];
            let status = zlib.decompress_vec(rest, out, FlushDecompress::None).map_err(|_| {
                invalid("the dump's zlib stream is corrupt, so its last events may be wrong too")
            })?;
            *has_ended = status == Status::StreamEnd;
            if out.len() < out.capacity() && zlib.total_in() - start == bytes.len() as u64
                || status == Status::BufError
            {
                break;
            }
        }
        Ok(())
    }
}
