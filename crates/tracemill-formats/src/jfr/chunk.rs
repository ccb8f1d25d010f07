//! Chunks: where they are, and what their headers say.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracemill_model::{ByteOrder, Damage};

use crate::input::{FileSlice, unreadable};

pub const MAGIC: &[u8] = b"FLR\0";
pub const HEADER: usize = 68;
/// A JVM starts a new chunk at 12 MB unless told otherwise.
const MAX_CHUNK_BYTES: u64 = 2 << 30;
const NS_PER_S: u64 = 1_000_000_000;

/// A file of chunks. One in a folder is opened only while it is read, as there may be thousands.
#[derive(Clone)]
pub enum Store {
    Open(String, FileSlice),
    Named(PathBuf),
}

#[derive(Clone)]
pub struct Chunk {
    store: Store,
    offset: u64,
    /// As much of it as is there.
    pub size: usize,
    pub is_cut: bool,
    pub version: (u16, u16),
    pub checkpoint_offset: u64,
    pub metadata_offset: u64,
    pub clock: ChunkClock,
    pub duration_ns: u64,
}

/// Turns a chunk's ticks into nanoseconds.
#[derive(Clone, Copy)]
pub struct ChunkClock {
    pub start_ns: u64,
    start_ticks: u64,
    pub per_second: u64,
}

impl ChunkClock {
    #[inline(always)]
    pub fn length_ns(&self, ticks: i64) -> i64 {
        if self.per_second == NS_PER_S {
            return ticks;
        }
        let ns = i128::from(ticks) * i128::from(NS_PER_S) / i128::from(self.per_second);
        ns.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// From the Unix epoch.
    #[inline(always)]
    pub fn time_ns(&self, ticks: u64) -> u64 {
        let since_ns = self.length_ns(ticks.wrapping_sub(self.start_ticks) as i64);
        self.start_ns.saturating_add_signed(since_ns)
    }
}

/// The recordings in a folder, such as a JVM's repository, in the order of their names.
pub fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in folder.read_dir()? {
        let (path, mut head) = (entry?.path(), [0; 4]);
        let is_named = path.extension().is_some_and(|end| end == "jfr" || end == "part")
            && !crate::unrelated::is_hidden(&path);
        let mut has_magic = || {
            File::open(&path).and_then(|mut file| file.read_exact(&mut head)).is_ok()
                && head == MAGIC
        };
        if path.is_file() && (is_named || has_magic()) {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

impl Store {
    fn open(&self) -> io::Result<FileSlice> {
        match self {
            Self::Open(_, file) => Ok(file.clone()),
            Self::Named(path) => {
                let file = File::open(path)?;
                let length = file.metadata()?.len();
                Ok(FileSlice::new(Arc::new(file), 0..length))
            }
        }
    }

    fn damage(&self, offset: u64, problem: impl ToString) -> Damage {
        let path = match self {
            Self::Open(name, _) => name.clone(),
            Self::Named(path) => path.display().to_string(),
        };
        Damage { path, offset, problem: problem.to_string() }
    }

    /// Adds its chunks to `chunks`. After damage it goes on at the next header that it can find.
    pub fn list(&self, chunks: &mut Vec<Chunk>, damage: &mut Vec<Damage>) {
        if let Err(cause) = self.walk(chunks, damage) {
            damage.push(self.damage(0, unreadable(&cause)));
        }
    }

    fn walk(&self, chunks: &mut Vec<Chunk>, damage: &mut Vec<Damage>) -> io::Result<()> {
        let (file, mut offset) = (self.open()?, 0);
        if file.len() == 0 {
            damage.push(self.damage(0, "it is empty, as when a JVM before JDK 14 is killed"));
        }
        while offset < file.len() {
            let following = || next_header(&file, offset + 1);
            let (mut chunk, is_finished) =
                match self.parse(&file.part(offset, HEADER as u64).to_vec()?, offset) {
                    Ok(parsed) => parsed,
                    Err(problem) => {
                        damage.push(self.damage(offset, problem));
                        offset = following()?;
                        continue;
                    }
                };
            let stated_end = offset + chunk.size as u64;
            let is_followed =
                stated_end == file.len() || file.part(stated_end, 4).to_vec()? == MAGIC;
            let next = if is_followed { stated_end } else { following()? };
            if next < stated_end {
                let problem = format!(
                    "the chunk is cut short: {} of its {} bytes are missing",
                    stated_end - next,
                    chunk.size
                );
                damage.push(self.damage(next, problem));
                (chunk.size, chunk.is_cut) = ((next - offset) as usize, true);
            } else if !is_finished {
                let problem = "the chunk is unfinished, as when its JVM is killed or still runs: what came after its last flush is missing";
                damage.push(self.damage(stated_end, problem));
            } else if next > stated_end {
                damage.push(self.damage(
                    stated_end,
                    format!("{} bytes here are not a chunk", next - stated_end),
                ));
            }
            chunks.push(chunk);
            offset = next;
        }
        Ok(())
    }

    /// The chunk that `header` begins, and whether it is finished.
    fn parse(&self, header: &[u8], offset: u64) -> Result<(Chunk, bool), String> {
        let half = |at| ByteOrder::Big.u16(header, at).unwrap_or(0);
        let version @ (major, minor) = (half(4), half(6));
        let [
            size,
            checkpoint_offset,
            metadata_offset,
            start_ns,
            duration_ns,
            start_ticks,
            per_second,
        ] = std::array::from_fn(|index| ByteOrder::Big.u64(header, 8 + 8 * index).unwrap_or(0));
        Err(match header {
            _ if !header.starts_with(MAGIC) => "no JFR chunk starts here".into(),
            _ if version == (0, 9) => "it is JFR 0.9, from Oracle's JDK 7 or 8, which is another format than that of OpenJDK 8 and later. JDK Mission Control reads it".into(),
            _ if header.len() < HEADER => "the chunk's header is cut short".into(),
            _ if !matches!(major, 1 | 2) => format!("it is JFR {major}.{minor}; versions 1 and 2 can be read"),
            _ if size <= HEADER as u64 => "the chunk was never flushed, so its events cannot be read".into(),
            _ if size > MAX_CHUNK_BYTES => format!("the chunk's size, {size} bytes, is past the limit of 2 GiB"),
            _ if per_second as i64 <= 0 => "the chunk's clock has no rate".into(),
            [.., flags] if flags & 1 == 0 => "the chunk's integers are not compressed, which is not supported".into(),
            _ => {
                let (store, size) = (self.clone(), size as usize);
                let clock = ChunkClock { start_ns, start_ticks, per_second };
                let chunk = Chunk { store, offset, size, is_cut: false, version, checkpoint_offset, metadata_offset, clock, duration_ns };
                return Ok((chunk, header[64] == 0));
            }
        })
    }
}

/// Two dumps of one JVM share chunks. Of those that start alike, the longest is kept.
pub fn drop_copies(chunks: &mut Vec<Chunk>) {
    let start = |chunk: &Chunk| (chunk.clock.start_ns, chunk.clock.start_ticks);
    let mut longest = HashMap::new();
    for chunk in &*chunks {
        let size = longest.entry(start(chunk)).or_default();
        *size = chunk.size.max(*size);
    }
    chunks.retain(|chunk| {
        longest.get(&start(chunk)) == Some(&chunk.size) && longest.remove(&start(chunk)).is_some()
    });
}

/// The offset of the first thing from `offset` on that looks like a header, or the file's end.
fn next_header(file: &FileSlice, mut offset: u64) -> io::Result<u64> {
    const PIECE: u64 = 1 << 16;
    // Each flush leaves a copy of the header in a pool: one entry, with the key 1 and this length.
    const COPY: [u8; 3] = [1, 1, HEADER as u8];
    while offset < file.len() {
        let piece = file.part(offset, PIECE + 8).to_vec()?;
        let has_version = |&at: &usize| matches!(piece.get(at + 4..at + 7), Some([0, 1 | 2, 0]));
        for at in memchr::memmem::find_iter(&piece, MAGIC).filter(has_version) {
            let start = offset + at as u64;
            if file.part(start.saturating_sub(3), 3).to_vec()? != COPY {
                return Ok(start);
            }
        }
        offset += PIECE;
    }
    Ok(file.len())
}

impl Chunk {
    /// Replaces `bytes` by that part of the chunk.
    pub fn read(&self, range: Range<usize>, bytes: &mut Vec<u8>) -> Result<(), Damage> {
        // Growing would copy what is about to be overwritten.
        if bytes.capacity() < range.len() {
            *bytes = vec![0; range.len() + range.len() / 8];
        }
        bytes.resize(range.len(), 0);
        let start = self.offset + range.start as u64;
        let read = self
            .store
            .open()
            .and_then(|file| file.part(start, range.len() as u64).read_exact(bytes));
        read.map_err(|cause| self.damage(range.start, unreadable(&cause)))
    }

    pub fn damage(&self, at: usize, problem: impl ToString) -> Damage {
        self.store.damage(self.offset + at as u64, problem)
    }

    pub fn end_ns(&self) -> u64 {
        self.clock.start_ns.saturating_add(self.duration_ns)
    }

    /// Whether it is the next chunk of the same recording.
    pub fn continues(&self, before: &Self) -> bool {
        self.clock.start_ns.abs_diff(before.end_ns()) < NS_PER_S
    }
}
