//! A second thread that reads, decodes and condenses every other stretch of a large file.
//!
//! Nothing marks where a record starts, so the scout has to guess. But its work is used only if
//! the scan arrives at exactly the offset at which that work began, so a wrong guess costs nothing
//! but time. Records that need the scan's attention are left out, for the scan to read itself.
//!
//! ```text
//! file   ├── scan ──┼─ scout ──┼── scan ──┼─ scout ──┤
//! pieces             ███ █████             ████████
//! ```

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{Receiver, sync_channel};

use tracemill_model::{ByteOrder, Entry};

use super::chunks::ChunkMaker;
use super::decode::{Decoder, Items};
use super::feed::Feed;
use super::progress::landmarks;
use super::record::{Frame, Record, kind, starts_records};
use super::sorter::Chunk;
use crate::input::FileSlice;

const STRETCH: u64 = 1 << 20;
/// Starting a thread pays only for a file of this size.
pub(super) const SMALLEST_FILE: u64 = 8 * STRETCH;
/// A piece costs the scan an extra read, so a short one is not worth having.
const SHORTEST_PIECE: usize = 8 << 10;
/// How many stretches the scout may be ahead by.
const AHEAD: usize = 3;

/// Some records in a row that need no attention, ready for the sorter.
pub(super) struct Piece {
    pub place: FileSlice,
    pub chunk: Chunk,
    /// What the records tell of how far the file has got in time.
    pub landmarks: Vec<Entry>,
    /// How many there are of each kind but samples.
    pub counts: BTreeMap<u32, u64>,
}

pub(super) struct Scout {
    stretches: Receiver<Vec<Piece>>,
    /// Where the next stretch to be received starts.
    next_stretch: u64,
    pieces: VecDeque<Piece>,
}

impl Scout {
    /// Starts on `file`, which begins with a record, in chunks of `length`.
    pub fn start(
        file: FileSlice,
        length: usize,
        order: ByteOrder,
        decoder: Decoder,
        chunks: ChunkMaker,
    ) -> Option<Self> {
        let (first, (sender, stretches)) = (file.range.start + STRETCH, sync_channel(AHEAD));
        let mut worker = Worker { length, order, decoder, chunks };
        let thread = std::thread::Builder::new().name("trace scout".into()).spawn(move || {
            for start in (first..file.range.end).step_by(2 * STRETCH as usize) {
                if worker
                    .read(file.part(start, STRETCH))
                    .is_none_or(|pieces| sender.send(pieces).is_err())
                {
                    break;
                }
            }
        });
        thread.ok().map(|_| Self { stretches, next_stretch: first, pieces: VecDeque::new() })
    }

    /// The piece that starts at `offset`; or else how far it is to where one may.
    pub fn piece_at(&mut self, offset: u64) -> Result<Piece, u64> {
        loop {
            match self.pieces.pop_front_if(|piece| piece.place.range.start <= offset) {
                Some(piece) if piece.place.range.start == offset => return Ok(piece),
                Some(_) => {}
                None if let Some(piece) = self.pieces.front() => {
                    return Err(piece.place.range.start - offset);
                }
                // The scan stops short of a record that reaches into the stretch.
                None if offset + u64::from(u16::MAX) < self.next_stretch => {
                    return Err(self.next_stretch - offset);
                }
                None => {
                    self.pieces = self.stretches.recv().map_err(|_| u64::MAX)?.into();
                    self.next_stretch += 2 * STRETCH;
                }
            }
        }
    }
}

struct Worker {
    length: usize,
    order: ByteOrder,
    decoder: Decoder,
    chunks: ChunkMaker,
}

impl Worker {
    /// The pieces of one stretch. `None` if the file is not worth scouting.
    fn read(&mut self, stretch: FileSlice) -> Option<Vec<Piece>> {
        let (mut feed, mut pieces, mut wasted) =
            (Feed::from_file(String::new(), stretch), Vec::new(), 0);
        let mut bytes = self.chunks.buffer();
        feed.fill(&mut bytes, self.length, self.order);
        let is_start = |&at: &usize| {
            self.decoder.is_sample(&bytes, at) && starts_records(&bytes[at..], self.order, false)
        };
        let start = (0..bytes.len()).find(is_start).unwrap_or(bytes.len());
        feed.give_back(&bytes[start..]);
        loop {
            let offset = feed.offset;
            feed.fill(&mut bytes, self.length, self.order);
            let mut items =
                Items { entries: Vec::with_capacity(self.length / 96), ..Items::default() };
            let (end, counts) = self.decode(&bytes, &mut items);
            let mut next = end;
            while let Frame::Whole(record) = Record::frame(&bytes[next..], self.order)
                && !self.decoder.is_sample(&bytes, next)
            {
                next += record.bytes.len();
            }
            if next == 0 {
                self.chunks.recycle(bytes);
                return Some(pieces);
            }
            feed.give_back(&bytes[next..]);
            if end < SHORTEST_PIECE {
                wasted += bytes.len() as u64;
                (wasted < 4 * STRETCH).then_some(())?;
                continue;
            }
            bytes.truncate(end);
            let (place, landmarks) = (feed.home(offset, end)?, landmarks(&items.entries).collect());
            pieces.push(Piece { place, landmarks, counts, chunk: self.chunks.make(bytes, items) });
            bytes = self.chunks.buffer();
        }
    }

    /// Decodes up to the first record that needs attention. Returns its offset, and the counts.
    fn decode(&mut self, bytes: &[u8], items: &mut Items) -> (usize, BTreeMap<u32, u64>) {
        use kind::{CGROUP, COMM, EXIT, FORK, MMAP, MMAP2};
        let (mut at, mut counts) = (self.decoder.samples(bytes, 0, items), BTreeMap::new());
        while let Frame::Whole(record) = Record::frame(&bytes[at..], self.order)
            && matches!(record.kind, CGROUP | COMM | EXIT | FORK | MMAP | MMAP2)
            && self.decoder.other(&record, at, items).is_some()
        {
            *counts.entry(record.kind).or_default() += 1;
            at = self.decoder.samples(bytes, at + record.bytes.len(), items);
        }
        (at, counts)
    }
}
