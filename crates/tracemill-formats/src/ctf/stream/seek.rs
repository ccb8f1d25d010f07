//! Passing over the packets that lie outside some times, by their headers alone.

use std::path::{Path, PathBuf};

use super::losses::PreviousPacket;
use super::packet::{HEAD, HeaderReader, Packet};
use super::window::{DataFile, Window};
use super::{Cursor, index};

impl Cursor {
    /// Moves to the last packet with events that begins before `from_ns`, but not past one that ends
    /// later. An earlier end is not trusted, since several tracers have written them too early.
    /// Whatever is amiss ends the search, and is reported when the stream is read up to it.
    ///
    /// Gives the indexes that were of no use, and why.
    pub fn skip_to(&mut self, from_ns: u64, window: &mut Window) -> Vec<(PathBuf, String)> {
        let mut refused = Vec::new();
        let Some(counter) = &self.plan.class.clock else { return refused };
        let ticks = counter.ticks(from_ns);
        let mut headers =
            HeaderReader { plan: &self.trace, window, registers: &mut self.registers };
        let (mut before, mut found, mut has_arrived) = (None::<PreviousPacket>, None, false);
        for (number, file) in self.files.iter_mut().enumerate() {
            headers.window.clear();
            let index = index::path_of(&file.path);
            let mut start = indexed(&mut headers, file, &index, ticks).unwrap_or_else(|problem| {
                refused.push((index, problem));
                0
            });
            // After a jump, a packet cannot be started from until the one before it is known.
            let mut is_known = start == 0;
            while start < file.length && !has_arrived {
                let Some(packet) = timed(&mut headers, file, start).filter(|it| it.clock < ticks)
                else {
                    has_arrived = true;
                    break;
                };
                // A false start is noticed only by reading on from the packet before.
                let early = before.and_then(|it| it.end?.checked_sub(packet.clock));
                let is_doubtful = early.zip(self.plan.wrap).is_some_and(|(by, wrap)| by >= wrap);
                if is_known && packet.has_events() && !is_doubtful {
                    found = Some((number, start, before));
                }
                has_arrived = packet.end() >= Some(ticks);
                (before, start, is_known) =
                    (Some(PreviousPacket::new(&packet)), packet.next_start(), true);
            }
            file.close();
            if has_arrived {
                break;
            }
        }
        if let Some((number, start, before)) = found {
            self.files.drain(..number);
            (self.next_start, self.before) = (start, before);
        }
        refused
    }

    /// Ends the stream with the first packet with events from which on all begin after `to_ns`.
    /// Time may step back, so that takes a look at every header.
    pub fn end_after(&mut self, to_ns: u64, window: &mut Window) {
        let Some(counter) = &self.plan.class.clock else { return };
        let mut headers =
            HeaderReader { plan: &self.trace, window, registers: &mut self.registers };
        let (mut start, mut end) = (self.next_start, None);
        for (number, file) in self.files.iter_mut().enumerate() {
            headers.window.clear();
            while start < file.length {
                let Some(packet) = timed(&mut headers, file, start) else { return file.close() };
                start = packet.next_start();
                if counter.time_ns(packet.clock) <= to_ns || packet.end_mark() != packet.end() {
                    end = None;
                } else if packet.has_events() {
                    end.get_or_insert((number, start.min(file.length)));
                }
            }
            file.close();
            start = 0;
        }
        if let Some((number, length)) = end {
            self.files.truncate(number + 1);
            (self.files[number].length, self.files[number].missing) = (length, None);
        }
    }
}

/// The packet at `start`, if it is sound and says when it begins.
pub(super) fn timed(
    headers: &mut HeaderReader<'_>,
    file: &mut DataFile,
    start: u64,
) -> Option<Packet> {
    headers.read(file, start, 0, HEAD).ok()?.ok().filter(|packet| packet.begin().is_some())
}

/// Where in `file` to start looking for `ticks`. An index is only a hint: it is believed if the
/// packet that it points to agrees.
fn indexed(
    headers: &mut HeaderReader<'_>,
    file: &mut DataFile,
    index: &Path,
    ticks: u64,
) -> Result<u64, String> {
    if !index.is_file() {
        return Ok(0);
    }
    let entry = index::packet_before(index, ticks).map_err(|cause| cause.to_string())?;
    let Some((start, begin)) = entry else { return Ok(0) };
    match start < file.length && timed(headers, file, start).is_some_and(|it| it.clock == begin) {
        true => Ok(start),
        false => Err(format!("it does not agree with its stream at byte {start}")),
    }
}
