//! Positioned reads of part of a file. A memory map would be no faster, and would kill the
//! process if the file shrank.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

/// A range of a file's bytes. Reading consumes it from the front, and disturbs no other slice.
#[derive(Clone, Debug)]
pub(crate) struct FileSlice {
    file: Arc<File>,
    pub range: Range<u64>,
}

impl FileSlice {
    pub fn new(file: Arc<File>, range: Range<u64>) -> Self {
        Self { file, range }
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// As much as this slice has of the `length` bytes at `offset` in the file.
    pub fn part(&self, offset: u64, length: u64) -> Self {
        let clamp = |position: u64| position.clamp(self.range.start, self.range.end);
        Self::new(self.file.clone(), clamp(offset)..clamp(offset.saturating_add(length)))
    }

    /// Puts its bytes in `buffer`, in place of all that follows the first `kept` there.
    pub fn read_after(mut self, kept: usize, buffer: &mut Vec<u8>) -> io::Result<()> {
        buffer.resize(kept + self.len() as usize, 0);
        self.read_exact(&mut buffer[kept..])
    }

    pub fn to_vec(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.len() as usize];
        self.clone().read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

impl Read for FileSlice {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.len().min(buffer.len() as u64) as usize;
        let (buffer, offset) = (&mut buffer[..length], self.range.start);
        #[cfg(unix)]
        let read = std::os::unix::fs::FileExt::read_at(&*self.file, buffer, offset)?;
        #[cfg(windows)]
        let read = std::os::windows::fs::FileExt::seek_read(&*self.file, buffer, offset)?;
        if read == 0 && length > 0 {
            return Err(io::Error::other("the file shrank while it was being read"));
        }
        self.range.start += read as u64;
        Ok(read)
    }
}
