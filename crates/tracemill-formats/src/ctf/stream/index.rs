//! LTTng's index of a stream file: an entry for each packet, in big-endian.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use tracemill_model::ByteOrder;

const MAGIC: u32 = 0xc1f1_dcc1;
/// An entry starts with a packet's offset, two sizes, its start time and its end time.
const ENTRY_START: usize = 40;
/// How many packets early to leave the index, so as to know those before the wanted one.
const MARGIN: usize = 8;

/// Where the index of the stream file at `path` would be.
pub fn path_of(path: &Path) -> PathBuf {
    let name = Path::new(path.file_name().unwrap_or_default()).with_added_extension("idx");
    path.with_file_name("index").join(name)
}

/// The offset and the start time of a packet a little before the first that reaches `ticks`. Times
/// may step back, so the entries are read in order.
pub fn packet_before(path: &Path, ticks: u64) -> io::Result<Option<(u64, u64)>> {
    let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
    let mut bytes = Vec::new();
    file.by_ref().take(16).read_to_end(&mut bytes)?;
    let [Some(MAGIC), Some(1), Some(size @ 40..)] =
        [0, 4, 12].map(|at| ByteOrder::Big.u32(&bytes, at))
    else {
        return Err(io::Error::other("its header is not that of an index of version 1"));
    };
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
