//! The header and the context at the start of a packet.

use std::io;

use memchr::memmem;
use tracemill_model::ByteOrder;

use super::window::{DataFile, Window};
use crate::ctf::MAGIC;
use crate::ctf::decode::{Decoder, Fault, MAX_EVENT_BYTES, RoleValues};
use crate::ctf::metadata::Role;
use crate::ctf::plan::TracePlan;

/// Enough for nearly any packet's header and context.
pub const HEAD: usize = 256;
const SEARCHED: usize = 64 << 10;

pub struct Packet {
    pub class: u64,
    /// Its offset in its file.
    pub start: u64,
    /// The bytes that it claims, which may be more than the file has left.
    pub total: u64,
    /// The end of its events, and the start of the next one, in bits from its start.
    pub content: u64,
    pub at: u64,
    /// Whether it says how long it is. If not, it is the rest of the file.
    pub is_sized: bool,
    pub marks: RoleValues,
    /// The stream's clock at its start.
    pub clock: u64,
    /// Its fields in the model's layout.
    pub fields: Vec<u8>,
}

/// Reads the packet headers of one trace.
pub struct HeaderReader<'a> {
    pub plan: &'a TracePlan,
    pub window: &'a mut Window,
    pub registers: &'a mut [i128],
}

impl Packet {
    /// The clock at its start, if it gives all 64 bits of that.
    pub fn begin(&self) -> Option<u64> {
        self.marks
            .get(Role::Timestamp)
            .filter(|reading| reading.mask == u64::MAX)
            .map(|_| self.clock)
    }

    /// The clock at its end, if that is given. Buffers that were recovered after a crash have zero.
    pub fn end_mark(&self) -> Option<u64> {
        Some(self.marks.get(Role::EndTimestamp)?.after(self.clock))
            .filter(|&end| end > 0 || self.clock == 0)
    }

    /// The same, unless it is before its start.
    pub fn end(&self) -> Option<u64> {
        self.end_mark().filter(|&end| end >= self.clock)
    }

    pub fn has_events(&self) -> bool {
        self.at < self.content
    }

    pub fn next_start(&self) -> u64 {
        self.start.saturating_add(self.total)
    }
}

impl HeaderReader<'_> {
    /// The packet at `start`, in a stream whose clock read `clock` before it. Unless it is in the
    /// window already, at least `length` bytes are loaded.
    pub fn read(
        &mut self,
        file: &mut DataFile,
        start: u64,
        clock: u64,
        length: usize,
    ) -> io::Result<Result<Packet, Fault>> {
        let left = file.length - start;
        loop {
            let loaded = self.window.loaded(start);
            match self.decode(start, left, clock) {
                Err(Fault::Short(bits)) if bits.div_ceil(8) <= left => {
                    let needed = bits.div_ceil(8).max(2 * loaded as u64);
                    if needed > MAX_EVENT_BYTES as u64 {
                        return Ok(Err(Fault::TooLarge));
                    }
                    self.window.load(file, start, length.max(needed as usize))?;
                }
                packet => return Ok(packet),
            }
        }
    }

    fn decode(&mut self, start: u64, left: u64, clock: u64) -> Result<Packet, Fault> {
        let (plan, window) = (self.plan, &*self.window);
        let mut decoder =
            Decoder::new(window.from(start), window.loaded(start), 0, self.registers, clock);
        decoder.out.claim(plan.packet_size as usize)?;
        let header = decoder.run_apart(&plan.packet_header, 0);
        if let Some(found) =
            decoder.marks.value(Role::Magic).filter(|&found| found != u64::from(MAGIC))
        {
            return Err(Fault::Magic(found));
        }
        header?;
        if decoder.marks.uuid.zip(plan.uuid).is_some_and(|(found, wanted)| found != wanted) {
            return Err(Fault::ForeignUuid);
        }
        let only = plan.streams.keys().next().copied().filter(|_| plan.streams.len() == 1);
        let class = decoder.marks.value(Role::StreamClass).or(only).unwrap_or(0);
        decoder.run_apart(
            &plan.streams.get(&class).ok_or(Fault::UnknownStreamClass(class))?.packet_context,
            0,
        )?;

        let Decoder { at, marks, clock, mut out, .. } = decoder;
        let (total, content) = (marks.value(Role::TotalLength), marks.value(Role::ContentLength));
        let is_sized = total.or(content).is_some();
        let content = content.or(total).unwrap_or(left.saturating_mul(8));
        let total = total.or(content.checked_next_multiple_of(8)).ok_or(Fault::Sizes)?;
        if at > content || content > total || total % 8 != 0 || total == 0 {
            return Err(Fault::Sizes);
        }
        out.bytes.truncate(out.used);
        Ok(Packet {
            class,
            start,
            total: total / 8,
            content,
            at,
            is_sized,
            marks,
            clock,
            fields: out.bytes,
        })
    }

    /// The first sound packet from `offset` on. Only a magic number can show where one starts.
    pub fn search(
        &mut self,
        file: &mut DataFile,
        mut offset: u64,
        clock: u64,
    ) -> io::Result<Option<Packet>> {
        let Some(order) = self.plan.magic else { return Ok(None) };
        let magic = if order == ByteOrder::Big { MAGIC.to_be_bytes() } else { MAGIC.to_le_bytes() };
        while offset + 4 <= file.length {
            if self.window.loaded(offset) < 4 {
                self.window.load(file, offset, SEARCHED)?;
            }
            let loaded = self.window.loaded(offset);
            match memmem::find(&self.window.from(offset)[..loaded], &magic) {
                Some(found) => match self.read(file, offset + found as u64, clock, SEARCHED)? {
                    Ok(packet) => return Ok(Some(packet)),
                    Err(_) => offset += found as u64 + 1,
                },
                None => offset += loaded as u64 - 3,
            }
        }
        Ok(None)
    }
}
