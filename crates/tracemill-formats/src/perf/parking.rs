//! Where chunks wait when memory is full: in their own file, or else in a temporary one.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::sync::Arc;

use tracemill_model::{Result, temporary_file, temporary_file_error};

use crate::input::FileSlice;

/// A chunk that is not in memory.
pub(super) struct Parked {
    place: FileSlice,
    is_temporary: bool,
    /// The time of the record before the chunk, which decoding it again needs.
    pub prior_ns: u64,
}

/// The temporary file. Its slots are used again, so it grows with a round and not with the trace.
#[derive(Default)]
pub(super) struct Parking {
    file: Option<Arc<File>>,
    length: u64,
    /// The offsets of the free slots of each size.
    free: BTreeMap<u64, Vec<u64>>,
}

impl Parking {
    /// Parks `bytes`. That costs nothing if they can be read again from `home`.
    pub fn park(&mut self, bytes: &[u8], home: Option<FileSlice>, prior_ns: u64) -> Result<Parked> {
        if let Some(place) = home {
            return Ok(Parked { place, is_temporary: false, prior_ns });
        }
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.file.insert(Arc::new(temporary_file()?)).clone(),
        };
        let size = (bytes.len() as u64).next_power_of_two();
        let offset = self.free.entry(size).or_default().pop().unwrap_or_else(|| {
            self.length += size;
            self.length - size
        });
        let written =
            (&*file).seek(SeekFrom::Start(offset)).and_then(|_| (&*file).write_all(bytes));
        written.map_err(temporary_file_error)?;
        let place = FileSlice::new(file, offset..offset + bytes.len() as u64);
        Ok(Parked { place, is_temporary: true, prior_ns })
    }

    /// Reads a parked chunk into `buffer`, and frees its slot.
    pub fn fetch(&mut self, parked: Parked, buffer: &mut Vec<u8>) -> std::io::Result<()> {
        let (offset, length) = (parked.place.range.start, parked.place.len());
        if parked.is_temporary {
            self.free.entry(length.next_power_of_two()).or_default().push(offset);
        }
        buffer.reserve_exact((length as usize).saturating_sub(buffer.len()));
        parked.place.read_after(0, buffer)
    }
}
