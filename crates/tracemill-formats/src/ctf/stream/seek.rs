//! Passing over the packets that end before some time, by their headers alone.

use std::io;

use tracemill_model::ByteOrder;

use super::Cursor;
use super::losses::Before;
use super::packet::{HEAD, Heads, Packet};
use super::window::{DataFile, Window};

const INDEX_MAGIC: u32 = 0xc1f1_dcc1;
const INDEX_HEADER: u64 = 16;
/// An entry's offset, packet size, content size and begin time.
const ENTRY_START: usize = 32;
/// How far before the wanted packet to leave the index, so as to know the packets before it.
const MARGIN: u64 = 8;

impl Cursor {
    /// Moves to the last packet that has events and begins before `from_ns`. End times are not
    /// trusted, since several tracers have written them too early. Whatever is amiss ends the
    /// search, and is reported when the stream is read up to it.
    pub fn skip_to(&mut self, from_ns: u64, window: &mut Window) {
        let Some(counter) = &self.plan.class.clock else { return };
        let ticks = counter.ticks(from_ns);
        let mut registers = self.registers.clone();
        let mut heads = Heads { plan: &self.trace, window, registers: &mut registers };
        let (mut before, mut found) = (None, None);
        'files: for (index, file) in self.files.iter_mut().enumerate() {
            let mut start = indexed(&mut heads, file, ticks).ok().flatten().unwrap_or(0);
            // After a jump, a packet cannot be started from until the one before it is known.
            let mut is_known = start == 0;
            heads.window.clear();
            while start < file.length {
                let packet = heads.read(file, start, 0, HEAD).ok().and_then(Result::ok);
                let is_before = |packet: &Packet| packet.begin().is_some_and(|begin| begin < ticks);
                let Some(packet) = packet.filter(is_before) else {
                    file.close();
                    break 'files;
                };
                if is_known && packet.at < packet.content {
                    found = Some((index, start, before));
                }
                (before, start, is_known) = (Some(Before::new(&packet)), packet.next_start(), true);
            }
            file.close();
        }
        if let Some((index, start, before)) = found {
            self.files.drain(..index);
            (self.next_start, self.before) = (start, before);
        }
    }
}

/// Where a packet starts that is a little before `ticks`, by LTTng's index of `file`. An index is
/// only a hint: it is believed if the packet that it points to agrees.
fn indexed(heads: &mut Heads<'_>, file: &mut DataFile, ticks: u64) -> io::Result<Option<u64>> {
    let mut name = file.path.file_name().unwrap_or_default().to_owned();
    name.push(".idx");
    let path = file.path.with_file_name("index").join(name);
    let found = path.metadata()?;
    let (mut index, window) = (
        DataFile::new(path, if found.is_file() { found.len() } else { return Ok(None) }),
        &mut *heads.window,
    );
    window.load(&mut index, 0, INDEX_HEADER as usize)?;
    let word = |offset| ByteOrder::Big.u32(&window.from(0)[..window.loaded(0)], offset);
    let (Some(INDEX_MAGIC), Some(1), Some(size @ 32..)) = (word(0), word(4), word(12)) else {
        return Ok(None);
    };
    let (mut low, mut high) = (0, (index.length - INDEX_HEADER) / u64::from(size));
    let mut entry = |number: u64| {
        let offset = INDEX_HEADER + number * u64::from(size);
        window.load(&mut index, offset, ENTRY_START)?;
        io::Result::Ok(
            [0, 24].map(|at| ByteOrder::Big.u64(window.from(offset), at).unwrap_or(u64::MAX)),
        )
    };
    while low < high {
        let middle = low.midpoint(high);
        if entry(middle)?[1] < ticks { low = middle + 1 } else { high = middle }
    }
    let Some(number) = low.checked_sub(MARGIN) else { return Ok(None) };
    let [start, begin] = entry(number)?;
    window.clear();
    let agrees = start < file.length
        && heads.read(file, start, 0, HEAD)?.is_ok_and(|packet| packet.begin() == Some(begin));
    Ok(agrees.then_some(start))
}
