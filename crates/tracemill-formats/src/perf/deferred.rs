//! Deferred call chains, from `perf record --call-graph fp,defer`.
//!
//! A sample's chain then ends with a marker and a cookie. The user frames come with that cookie in
//! a record of their own, when the thread returns to user space. After a sleep that can be any time
//! later, so the frames of the whole file are kept on disk until the samples are read again.
//!
//! ```text
//! log:    cookie │ length │ frames │ cookie │ …      in file order
//! table:  cookie │ end of the entry's head in the log │ …      open addressing; 0 is a free slot
//! ```

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use tracemill_model::{ByteOrder, Entry, Result, temporary_file, temporary_file_error};

use super::decode::Decoder;
use crate::cursor::Cursor;
use crate::input::FileSlice;

const CONTEXT_USER: u64 = -512_i64 as u64;
const CONTEXT_USER_DEFERRED: u64 = -640_i64 as u64;
/// Two words: a slot of the table, or the head of an entry in the log.
const PAIR: u64 = 16;

/// The frames of the records that have been scanned.
#[derive(Default)]
pub(super) struct ChainLog {
    file: Option<File>,
    count: u64,
    /// The frames that are not yet in the file.
    pending: Vec<u8>,
}

/// The frames of the whole recording, by cookie.
pub(super) struct Chains {
    log: FileSlice,
    table: FileSlice,
}

impl ChainLog {
    /// Takes the body of a CALLCHAIN_DEFERRED record. `None` if it is too short.
    pub fn add(&mut self, mut body: Cursor<'_>) -> Option<()> {
        let (cookie, length) = (body.u64()?, body.u64()?.checked_mul(8)?);
        let frames = body.bytes(length)?;
        self.pending.extend([cookie, length].map(u64::to_le_bytes).as_flattened());
        self.pending.extend_from_slice(frames);
        self.count += 1;
        Some(())
    }

    /// Moves what has been added out of memory.
    pub fn spill(&mut self) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(temporary_file()?),
        };
        file.write_all(&std::mem::take(&mut self.pending)).map_err(temporary_file_error)
    }

    /// Empties the log into an index. `None` if it is empty.
    pub fn finish(&mut self) -> Result<Option<Chains>> {
        let Some(log) = self.file.take() else { return Ok(None) };
        Chains::index(log, temporary_file()?, self.count).map(Some).map_err(temporary_file_error)
    }
}

impl Chains {
    fn index(mut log: File, table: File, count: u64) -> io::Result<Self> {
        let table = Arc::new(table);
        let (log_size, table_size) = (log.stream_position()?, 2 * count * PAIR);
        table.set_len(table_size)?;
        let chains = Self {
            log: FileSlice::new(Arc::new(log), 0..log_size),
            table: FileSlice::new(table.clone(), 0..table_size),
        };
        let (mut entries, mut at) = (BufReader::new(chains.log.clone()), 0);
        for _ in 0..count {
            let [cookie, length] = read_pair(&mut entries)?;
            (&*table).seek(SeekFrom::Start(chains.find(cookie)?.0))?;
            (&*table).write_all([cookie, at + PAIR].map(u64::to_le_bytes).as_flattened())?;
            io::copy(&mut (&mut entries).take(length), &mut io::sink())?;
            at += PAIR + length;
        }
        Ok(chains)
    }

    /// The offset of the slot for `cookie`, and that of its frames if it has any.
    fn find(&self, cookie: u64) -> io::Result<(u64, Option<u64>)> {
        // A cookie is a CPU and a count, so the hash must mix both halves.
        let hash = (cookie ^ cookie >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut slot =
            ((u128::from(hash) * u128::from(self.table.len() / PAIR)) >> 64) as u64 * PAIR;
        loop {
            match read_pair(&mut self.table.part(slot, PAIR))? {
                [_, 0] => return Ok((slot, None)),
                [held, frames] if held == cookie => return Ok((slot, Some(frames))),
                _ => slot = (slot + PAIR) % self.table.len(),
            }
        }
    }

    fn frames(&self, cookie: u64) -> io::Result<Option<Vec<u8>>> {
        let (_, Some(at)) = self.find(cookie)? else { return Ok(None) };
        let [_, length] = read_pair(&mut self.log.part(at - PAIR, PAIR))?;
        self.log.part(at, length).to_vec().map(Some)
    }

    /// Points each sample that has a cookie at a copy with its user frames, at the end of `bytes`.
    pub fn join(
        &self,
        decoder: &Decoder,
        order: ByteOrder,
        bytes: &mut Vec<u8>,
        entries: &mut [Entry],
    ) -> Result<()> {
        let word = |value: u64| match order {
            ByteOrder::Little => value.to_le_bytes(),
            ByteOrder::Big => value.to_be_bytes(),
        };
        for entry in entries.iter_mut().filter(|entry| entry.type_index != Entry::SIDEBAND) {
            let (start, record) = (entry.record as usize, &bytes[entry.record as usize..]);
            let chain = decoder.layout_of(record).and_then(|layout| layout.call_chain(record));
            let Some(chain) = chain.filter(|chain| chain.len() >= 16) else { continue };
            let marker = chain.end - 16;
            let (Some(CONTEXT_USER_DEFERRED), Some(cookie), Some(size)) =
                (order.u64(record, marker), order.u64(record, marker + 8), order.u16(record, 6))
            else {
                continue;
            };
            let Some(frames) = self.frames(cookie).map_err(temporary_file_error)? else { continue };
            // A record states its size in 16 bits, so the outermost frames may not fit.
            let frames = &frames[..frames.len().min((usize::from(u16::MAX - size) + 8) & !7)];
            let (copy, new_size) = (bytes.len(), (usize::from(size) - 8 + frames.len()) as u16);
            bytes.extend_from_within(start..start + 6);
            bytes.extend(match order {
                ByteOrder::Little => new_size.to_le_bytes(),
                ByteOrder::Big => new_size.to_be_bytes(),
            });
            bytes.extend_from_within(start + 8..start + chain.start - 8);
            bytes.extend(word((chain.len() - 8 + frames.len()) as u64 / 8));
            bytes.extend_from_within(start + chain.start..start + marker);
            bytes.extend(word(CONTEXT_USER));
            bytes.extend_from_slice(frames);
            let moved = (bytes.len() - (start + chain.end)) as u32;
            bytes.extend_from_within(start + chain.end..start + usize::from(size));
            (entry.record, entry.payload, entry.end) =
                (copy as u32, entry.payload + moved, entry.end + moved);
        }
        Ok(())
    }
}

fn read_pair(from: &mut impl Read) -> io::Result<[u64; 2]> {
    let mut words = [[0; 8]; 2];
    from.read_exact(words.as_flattened_mut())?;
    Ok(words.map(u64::from_le_bytes))
}
