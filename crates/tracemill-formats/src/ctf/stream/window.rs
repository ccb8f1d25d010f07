//! The one buffer that all streams are read through. What a stream leaves undecoded it reads again
//! on its next turn, so memory does not grow with the number of streams.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use crate::ctf::extensions::Span;
use crate::ctf::plan::quick_header::REACH;
use crate::input::FileSlice;

/// A stream file, which is open only while it is needed.
pub struct DataFile {
    pub path: PathBuf,
    pub length: u64,
    /// What its writer says came after those bytes.
    pub missing: Option<Span>,
    /// The offset of the packet to go on from, and the clock at its start.
    pub resume: (u64, u64),
    /// The number of the packet that it starts with.
    pub sequence: Option<u64>,
    /// The CPU of that packet.
    pub cpu: Option<u32>,
    open: Option<Arc<File>>,
}

#[derive(Default)]
pub struct Window {
    bytes: Vec<u8>,
    /// The offset in the file and the length of what is loaded.
    start: u64,
    length: usize,
}

impl DataFile {
    pub fn new(path: PathBuf, length: u64) -> Self {
        Self { path, length, missing: None, resume: (0, 0), sequence: None, cpu: None, open: None }
    }

    pub fn close(&mut self) {
        self.open = None;
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let file = match &self.open {
            Some(file) => file.clone(),
            None => self.open.insert(Arc::new(File::open(&self.path)?)).clone(),
        };
        FileSlice::new(file, offset..self.length).read_exact(buffer)
    }
}

impl Window {
    pub fn clear(&mut self) {
        self.length = 0;
    }

    /// Loads `length` bytes from `offset`, or as many as there are.
    pub fn load(&mut self, file: &mut DataFile, offset: u64, length: usize) -> io::Result<()> {
        let length = file.length.saturating_sub(offset).min(length as u64) as usize;
        if self.bytes.len() < length + REACH {
            self.bytes.resize(length + REACH, 0);
        }
        self.length = 0;
        file.read(offset, &mut self.bytes[..length])?;
        (self.start, self.length) = (offset, length);
        Ok(())
    }

    /// How many bytes are loaded from `offset` on.
    pub fn loaded(&self, offset: u64) -> usize {
        offset
            .checked_sub(self.start)
            .map_or(0, |skipped| (self.length as u64).saturating_sub(skipped) as usize)
    }

    /// Those bytes and the rest of the buffer, which means nothing.
    pub fn from(&self, offset: u64) -> &[u8] {
        if self.loaded(offset) == 0 { &[] } else { &self.bytes[(offset - self.start) as usize..] }
    }
}
