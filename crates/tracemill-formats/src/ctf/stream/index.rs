//! LTTng's index of a stream file: an entry for each packet, in big-endian.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use tracemill_model::ByteOrder;

use super::packet::Packet;
use super::window::DataFile;
use crate::ctf::extensions::Span;

const MAGIC: u32 = 0xc1f1_dcc1;
const HEADER: u64 = 16;
/// An entry starts with a packet's offset, two sizes, its start time and its end time. The count of
/// discarded events, the class and the id follow.
const ENTRY_START: usize = 40;
const MAX_ENTRY_BYTES: u32 = 4096;
/// How many packets early to leave the index, so as to know those before the wanted one.
const MARGIN: usize = 8;

/// Where the index of the stream file at `path` would be.
pub fn path_of(path: &Path) -> PathBuf {
    let name = Path::new(path.file_name().unwrap_or_default()).with_added_extension("idx");
    path.with_file_name("index").join(name)
}

/// The index at its first entry, and the size of each.
fn open(path: &Path) -> io::Result<(BufReader<File>, u32)> {
    let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
    let mut bytes = Vec::new();
    file.by_ref().take(HEADER).read_to_end(&mut bytes)?;
    match [0, 4, 12].map(|at| ByteOrder::Big.u32(&bytes, at)) {
        [Some(MAGIC), Some(1), Some(size @ 40..)] => Ok((file, size)),
        _ => Err(io::Error::other("its header is not that of an index of version 1")),
    }
}

/// A stream file that is missing or empty, as its index describes it.
pub struct LostFile {
    pub path: PathBuf,
    pub class: u64,
    /// From version 1.1 on, whose packets have sequence numbers too.
    pub id: Option<u64>,
    pub span: Span,
}

/// Those of `folder` whose indexes have packets.
pub fn lost_files(folder: &Path) -> impl Iterator<Item = LostFile> {
    let indexes = folder.join("index").read_dir().into_iter().flatten().flatten();
    indexes.filter_map(|index| {
        let (index, path) = (index.path(), folder.join(index.path().file_stem()?));
        let is_lost = path.metadata().map_or(true, |found| found.len() == 0);
        (is_lost && path_of(&path) == index).then_some(())?;
        let Summary { class, id, span, .. } = summary(&index)?;
        Some(LostFile { path, class: class?, id, span })
    })
}

/// What its index lists beyond the end of `file`. The index is believed if it agrees on `first`,
/// the file's first sound packet.
pub fn missing_from(file: &DataFile, first: &Packet) -> Option<Span> {
    let Summary { offset, span, .. } = summary(&path_of(&file.path))?;
    let agrees = offset == 0 && (first.start > 0 || first.begin() == Some(span.first));
    (agrees && span.bytes > file.length).then(|| Span { bytes: span.bytes - file.length, ..span })
}

/// What the first and the last entry of an index say of its file.
struct Summary {
    offset: u64,
    class: Option<u64>,
    id: Option<u64>,
    span: Span,
}

fn summary(index: &Path) -> Option<Summary> {
    let length = index.metadata().ok().filter(|found| found.is_file())?.len();
    let (mut file, size) = open(index).ok().filter(|&(_, size)| size <= MAX_ENTRY_BYTES)?;
    let last = (length.saturating_sub(HEADER) / u64::from(size)).checked_sub(1)?;
    let mut entry = |number: u64| {
        let mut bytes = vec![0; size as usize];
        file.seek(SeekFrom::Start(HEADER + number * u64::from(size))).ok()?;
        file.read_exact(&mut bytes).ok()?;
        Some([0, 8, 24, 32, 48, 56].map(|at| ByteOrder::Big.u64(&bytes, at)))
    };
    let [offset, _, first, _, class, id] = entry(0)?;
    let [last_offset, bits, _, last, ..] = entry(last)?;
    let bytes = last_offset?.saturating_add(bits? / 8);
    Some(Summary {
        offset: offset?,
        class,
        id,
        span: Span { bytes, first: first?, last: last?, cpu: None },
    })
}

/// The offset and the start time of a packet a little before the first that reaches `ticks`. Times
/// may step back, so the entries are read in order.
pub fn packet_before(path: &Path, ticks: u64) -> io::Result<Option<(u64, u64)>> {
    let (mut file, size) = open(path)?;
    let (mut latest, mut count, mut entry) = ([(0, 0); MARGIN], 0, [0; ENTRY_START]);
    while file.read_exact(&mut entry).is_ok() {
        let [offset, begin, end] =
            [0, 24, 32].map(|at| ByteOrder::Big.u64(&entry, at).unwrap_or(0));
        latest[count % MARGIN] = (offset, begin);
        count += 1;
        if begin.max(end) >= ticks {
            break;
        }
        file.seek_relative(i64::from(size) - ENTRY_START as i64)?;
    }
    Ok((count > 0).then(|| latest[count.saturating_sub(MARGIN) % MARGIN]))
}
