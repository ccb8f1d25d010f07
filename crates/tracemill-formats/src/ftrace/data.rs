//! The pages of one CPU of one instance, as they lie in the file or in its compressed chunks.

use tracemill_model::ByteOrder;

use super::codec::{Codec, Unpacker};
use super::layout::Layout;
use super::page::PageFormat;
use crate::input::{FileSlice, unreadable};

/// The bytes that all rings together read at a time, unless their pages are larger.
const READ_AHEAD: usize = 4 << 20;
const MAX_READ_BYTES: usize = 128 << 10;
/// A bound on one page of each ring. trace-cmd's chunks have 10 pages.
const ALL_PAGES: usize = 64 << 20;
const ALL_CHUNKS: usize = 10 * ALL_PAGES;
const MAX_CHUNK_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub struct Data {
    pub instance: usize,
    pub cpu: u32,
    pub page_size: usize,
    file: FileSlice,
    /// What is left of it. Compressed data goes by its count of chunks, as its size is unreliable.
    at: u64,
    end: u64,
    packing: Option<Packing>,
    /// How much to read at a time, or the most that a chunk may hold.
    length: usize,
}

#[derive(Clone, Copy)]
struct Packing {
    codec: Codec,
    order: ByteOrder,
    chunks_left: Option<u32>,
}

/// Data that cannot be read.
pub struct Fault {
    pub offset: u64,
    pub problem: String,
    /// How much of the file that costs, if that is known.
    pub bytes: Option<u64>,
}

impl Data {
    /// Every ring that has any.
    pub fn all(file: &FileSlice, layout: &Layout) -> Result<Vec<Self>, String> {
        let mut all = Vec::new();
        for (instance, of) in layout.instances.iter().enumerate() {
            let (page_size, order) = (of.page_size as usize, layout.abi.order);
            if of.has_data() && !(page_size.is_power_of_two() && page_size >= 256) {
                return Err(format!("its pages cannot have {page_size} bytes"));
            }
            let codec = layout.codec.filter(|_| of.is_compressed);
            let packing = codec.map(|codec| Packing { codec, order, chunks_left: None });
            for (cpu, range) in of.cpus.iter().filter(|(_, range)| !range.is_empty()).cloned() {
                let (file, at, end) = (file.clone(), range.start, range.end);
                all.push(Self { instance, cpu, page_size, file, at, end, packing, length: 0 });
            }
        }
        let count = all.len();
        if all.iter().map(|data| data.page_size).sum::<usize>() > ALL_PAGES {
            return Err(format!(
                "a page of each of its {count} rings is past the limit of {ALL_PAGES} bytes"
            ));
        }
        for data in &mut all {
            data.length = match data.packing {
                Some(_) => (ALL_CHUNKS / count).min(MAX_CHUNK_BYTES),
                None => {
                    (READ_AHEAD / count).clamp(1, MAX_READ_BYTES).next_multiple_of(data.page_size)
                }
            };
        }
        Ok(all)
    }

    pub fn is_compressed(&self) -> bool {
        self.packing.is_some()
    }

    /// Puts the next pages in `out`, after its first `kept` bytes, and gives their offset in the
    /// file. `None` at the end.
    pub fn read(
        &mut self,
        kept: usize,
        out: &mut Vec<u8>,
        unpacker: &mut Unpacker,
    ) -> Option<Result<u64, Fault>> {
        let offset = self.at;
        if offset >= self.end {
            return None;
        }
        let read = match self.packing {
            Some(packing) => self.read_chunk(packing, kept, out, unpacker)?,
            None => self.read_plain(kept, out),
        };
        Some(read.map(|()| offset))
    }

    fn read_plain(&mut self, kept: usize, out: &mut Vec<u8>) -> Result<(), Fault> {
        let part = self.file.part(self.at, (self.end - self.at).min(self.length as u64));
        let length = part.len();
        if length == 0 {
            return Err(self.give_up("the file is cut short".into()));
        }
        part.read_after(kept, out).map_err(|cause| self.give_up(unreadable(&cause)))?;
        self.at += length;
        Ok(())
    }

    fn read_chunk(
        &mut self,
        mut packing: Packing,
        kept: usize,
        out: &mut Vec<u8>,
        unpacker: &mut Unpacker,
    ) -> Option<Result<(), Fault>> {
        if packing.chunks_left == Some(0) {
            return None;
        }
        let skipped = if packing.chunks_left.is_none() { 4 } else { 0 };
        let head = self.file.part(self.at, skipped as u64 + 8).to_vec().unwrap_or_default();
        let word = |at| packing.order.u32(&head, at);
        let left = packing.chunks_left.or(word(0));
        if left == Some(0) {
            // A CPU with no events has nothing but its count of chunks.
            let has_chunks = self.end - self.at > 4;
            return has_chunks.then(|| {
                Err(self.give_up("there are zeros in place of the count of chunks".into()))
            });
        }
        let (Some(left), Some(packed), Some(length)) = (left, word(skipped), word(skipped + 4))
        else {
            return Some(Err(self.give_up("the file is cut short".into())));
        };
        let (offset, part) = (self.at, self.file.part(self.at + head.len() as u64, packed.into()));
        if packed == 0 || packed.max(length) as usize > self.length {
            let problem = format!("a chunk claims {packed} bytes that hold {length}");
            return Some(Err(self.give_up(problem)));
        } else if part.len() < packed.into() {
            return Some(Err(self.give_up("the file is cut short".into())));
        }
        packing.chunks_left = Some(left - 1);
        (self.at, self.packing) = (part.range.end, Some(packing));
        self.end = self.end.max(self.at + 1);
        out.resize(kept + length as usize, 0);
        let read = part.read_after(0, &mut unpacker.packed);
        Some(read.and_then(|()| unpacker.unpack(packing.codec, &mut out[kept..])).map_err(
            |cause| {
                let problem = format!("a chunk cannot be decompressed: {cause}");
                Fault { offset, problem, bytes: Some(packed.into()) }
            },
        ))
    }

    fn give_up(&mut self, problem: String) -> Fault {
        // An end one past the file's stands for one that is not known.
        let is_known = self.end != self.file.len() + 1 && self.end > self.at + 1;
        let (offset, bytes) = (self.at.min(self.file.len()), is_known.then(|| self.end - self.at));
        self.at = self.end;
        Fault { offset, problem, bytes }
    }

    /// The ticks of each page's first event and its last, without disturbing any reading.
    pub fn page_times(&self, format: PageFormat) -> impl Iterator<Item = (u64, u64)> + use<> {
        let (mut data, mut bytes, mut unpacker) = (self.clone(), Vec::new(), Unpacker::default());
        let of_pages = move || {
            let is_sound = data.read(0, &mut bytes, &mut unpacker)?.is_ok();
            let times = bytes.chunks(data.page_size).filter(|_| is_sound).filter_map(|bytes| {
                let mut times = None::<(u64, u64)>;
                let page = format.read(bytes, data.page_size)?;
                // What precedes a fault still counts.
                _ = format
                    .each_event(bytes, &page, |ticks, _| times.get_or_insert((ticks, 0)).1 = ticks);
                times
            });
            Some(times.collect::<Vec<_>>())
        };
        std::iter::from_fn(of_pages).flatten()
    }
}
