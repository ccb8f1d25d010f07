//! Writes perf.data, in this machine's byte order, from records as its kernel gives them.
//!
//! ```text
//! header | ids | attrs | features | table | "tracemil" | data ... | table
//! ```
//!
//! perf writes its features last, so a recording that is cut has no formats. Here they come first.
//! Only the small table that points to them has to follow the data, and a copy of it precedes it.

mod description;
mod records;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use tracemill_model::{ByteOrder, Registry, Result, Source};
use zstd::stream::raw::{Encoder, InBuffer, Operation, OutBuffer};

pub use self::description::{Description, EventSetup, TracingData};
pub use self::records::Records;
use self::records::{Put, record};
use super::header::PIPE_HEADER_SIZE;
use super::metadata::feature;
pub use super::note::Note;
use super::note::SIGNATURE;
use super::record::{HEADER_SIZE, kind};

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const ORDER: ByteOrder =
    if cfg!(target_endian = "big") { ByteOrder::Big } else { ByteOrder::Little };
const FILE_HEADER_SIZE: usize = 104;
const DATA_SIZE_OFFSET: u64 = 48;
/// What goes into one compressed record, so that it fits even if it does not shrink.
const PIECE: usize = 60 << 10;

/// A perf.data that is being written: a file, or a stream in perf's pipe mode.
pub struct Writer {
    out: Out,
    packer: Option<(Encoder<'static>, Vec<u8>)>,
    length: u64,
    most_bytes: u64,
}

enum Out {
    File { file: File, table: Vec<u8>, data_offset: u64 },
    Pipe(Box<dyn Write + Send>),
}

impl Writer {
    /// Starts the empty `file`. With a `zstd_level`, records are compressed.
    pub fn to_file(file: File, of: &Description, zstd_level: Option<i32>) -> io::Result<Self> {
        let (head, table) = file_head(of, zstd_level);
        Self::start(Out::File { file, table, data_offset: head.len() as u64 }, &head, zstd_level)
    }

    /// The same for an output that cannot seek.
    pub fn to_pipe(
        pipe: impl Write + Send + 'static,
        of: &Description,
        zstd_level: Option<i32>,
    ) -> io::Result<Self> {
        Self::start(Out::Pipe(Box::new(pipe)), &pipe_head(of, zstd_level), zstd_level)
    }

    fn start(out: Out, head: &[u8], zstd_level: Option<i32>) -> io::Result<Self> {
        let packer = zstd_level.map(Encoder::new).transpose()?.map(|zstd| (zstd, Vec::new()));
        let mut writer = Self { out, packer, length: head.len() as u64, most_bytes: u64::MAX };
        writer.out.write(head)?;
        Ok(writer)
    }

    /// Keeps the finished recording within `bytes`.
    pub fn limit_to(&mut self, bytes: u64) {
        let last = if let Out::File { table, .. } = &self.out { table.len() as u64 } else { 0 };
        self.most_bytes = bytes.saturating_sub(last);
    }

    /// Writes one round, as [`Records::end_round`] leaves it. Nothing is held back, so all of it
    /// can be read even if this process is killed next. Returns false, and writes nothing, if it
    /// would pass the limit; then only [`Writer::finish`] may follow.
    pub fn write_round(&mut self, round: &[u8]) -> io::Result<bool> {
        let bytes = match &mut self.packer {
            None => round,
            Some((encoder, packed)) => {
                let (records, marker) = round.split_at(round.len().saturating_sub(HEADER_SIZE));
                packed.clear();
                records.chunks(PIECE).try_for_each(|piece| pack(encoder, piece, packed))?;
                packed.extend_from_slice(marker);
                packed
            }
        };
        if self.length + bytes.len() as u64 > self.most_bytes {
            return Ok(false);
        }
        self.length += bytes.len() as u64;
        self.out.write(bytes).map(|()| true)
    }

    /// Marks the recording as whole, and returns its length.
    pub fn finish(self) -> io::Result<u64> {
        let Out::File { mut file, table, data_offset } = self.out else { return Ok(self.length) };
        file.write_all(&table)?;
        file.seek(io::SeekFrom::Start(DATA_SIZE_OFFSET))?;
        file.write_all(&(self.length - data_offset).to_ne_bytes())?;
        Ok(self.length + table.len() as u64)
    }
}

impl Out {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::File { file, .. } => file.write_all(bytes),
            Self::Pipe(pipe) => pipe.write_all(bytes).and_then(|()| pipe.flush()),
        }
    }
}

/// Reads the rounds of a recording while it is being made. Each read of `rounds` must stop at the
/// end of one. The source gives an empty batch after a round in which nothing became due.
pub fn follow(
    name: &str,
    of: &Description,
    rounds: impl Read + Send + 'static,
    registry: &Registry,
) -> Result<Box<dyn Source>> {
    let head = pipe_head(of, None).split_off(PIPE_HEADER_SIZE as usize);
    let stream = Box::new(io::Cursor::new(head).chain(rounds));
    Ok(Box::new(super::Reader::follow(name, stream, ORDER, registry)?))
}

/// Adds a compressed record that holds `piece`, and that can be unpacked with no later one.
fn pack(encoder: &mut Encoder<'_>, piece: &[u8], packed: &mut Vec<u8>) -> io::Result<()> {
    let start = packed.len();
    packed.reserve(HEADER_SIZE + zstd::zstd_safe::compress_bound(PIECE));
    packed.resize(start + HEADER_SIZE, 0);
    let (mut input, mut output) =
        (InBuffer::around(piece), OutBuffer::around_pos(packed, start + HEADER_SIZE));
    while input.pos() < piece.len() {
        encoder.run(&mut input, &mut output)?;
    }
    while encoder.flush(&mut output)? > 0 {}
    records::set_header(&mut packed[start..], kind::COMPRESSED);
    Ok(())
}

/// All that precedes the data of a file, and the table of features.
fn file_head(of: &Description, zstd_level: Option<i32>) -> (Vec<u8>, Vec<u8>) {
    let mut bytes = vec![0; FILE_HEADER_SIZE];
    (0..of.events.len()).for_each(|index| bytes.words([Description::id(index)]));
    let attrs_offset = bytes.len();
    for (index, event) in of.events.iter().enumerate() {
        bytes.extend_from_slice(&event.attr);
        bytes.words([(FILE_HEADER_SIZE + 8 * index) as u64, 8]);
    }
    let attrs_size = bytes.len() - attrs_offset;
    let (mut table, mut present) = (Vec::new(), 0);
    for (id, content) in of.features(zstd_level) {
        present |= 1 << id;
        table.words([bytes.len() as u64, content.len() as u64]);
        bytes.padded(&content);
    }
    bytes.extend([&table[..], SIGNATURE].concat());

    let (mut header, attr_size) = (Vec::new(), attrs_size / of.events.len().max(1));
    header.words([MAGIC]);
    header.words(
        [FILE_HEADER_SIZE, attr_size, attrs_offset, attrs_size, bytes.len()].map(|n| n as u64),
    );
    header.words([0, 0, 0, present]);
    bytes[..header.len()].copy_from_slice(&header);
    (bytes, table)
}

/// All that precedes the data of a pipe.
fn pipe_head(of: &Description, zstd_level: Option<i32>) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.words([MAGIC, PIPE_HEADER_SIZE]);
    for (index, event) in of.events.iter().enumerate() {
        record(&mut bytes, kind::ATTR, |body| {
            body.extend_from_slice(&event.attr);
            body.words([Description::id(index)]);
        });
    }
    for (id, content) in of.features(zstd_level) {
        if id == feature::TRACING_DATA {
            let length = content.len().next_multiple_of(8) as u32;
            record(&mut bytes, kind::TRACING_DATA, |body| body.halves([length, 0]));
            bytes.padded(&content);
        } else if content.len() <= PIECE {
            // Only a list of names can be too long for a record, and the formats have those too.
            record(&mut bytes, kind::FEATURE, |body| {
                body.words([id]);
                body.padded(&content);
            });
        }
    }
    bytes
}
