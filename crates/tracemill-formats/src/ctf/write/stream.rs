//! One stream file: its packets, and the counters that tell of losses between them.

use std::fs::OpenOptions;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::PathBuf;

use tracemill_model::LossUnit;

use super::encode::Encoded;
use crate::ctf::MAGIC;
use crate::ctf::extensions::Span;

/// Small enough to seek by, and large enough that headers cost nothing.
const PACKET_BYTES: u64 = 1 << 20;

/// The encoded fields that follow ours in a packet's header and in its context.
#[derive(Clone, Debug, Default)]
pub struct PacketFields {
    pub header: Encoded,
    pub context: Encoded,
}

#[derive(Default)]
pub struct StreamFile {
    path: PathBuf,
    /// Its class and its own id.
    pub ids: [u64; 2],
    /// Our part of each packet's header.
    header: Vec<u8>,
    is_timed: bool,
    fields: PacketFields,
    /// What is not in the file yet. A packet need not fit, since its context is filled in later.
    pub out: Encoded,
    written: u64,
    packet: Option<Open>,
    /// The latest time in it.
    pub last: u64,
    /// How long `out` may get before an event needs more than appending.
    limit: usize,
    sequence: u64,
    discarded: u64,
    /// When its first packet begins, if it has one.
    pub first: Option<u64>,
    gap: Option<Gap>,
}

struct Open {
    start: u64,
    context: u64,
    begin: u64,
}

/// A loss that the open packet, or the next, tells of.
#[derive(Clone, Copy, Default)]
struct Gap {
    /// Lost packets last until it begins, and lost events until it ends.
    begin: Option<u64>,
    end: Option<u64>,
}

impl StreamFile {
    pub fn new(
        path: PathBuf,
        uuid: [u8; 16],
        ids: [u64; 2],
        is_timed: bool,
        fields: PacketFields,
    ) -> Self {
        let header =
            [&MAGIC.to_le_bytes()[..], &uuid, &ids[0].to_le_bytes(), &ids[1].to_le_bytes()]
                .concat();
        Self { path, ids, header, is_timed, fields, ..Self::default() }
    }

    pub fn fields(&self) -> &PacketFields {
        &self.fields
    }

    /// Gives these fields to the packets of the events that follow.
    pub fn set_fields(&mut self, fields: &PacketFields) -> io::Result<()> {
        if (&fields.header.bytes, &fields.context.bytes)
            != (&self.fields.header.bytes, &self.fields.context.bytes)
        {
            self.close(self.last)?;
            self.fields = fields.clone();
        }
        Ok(())
    }

    /// Appends the header of an event at `ticks`, which is not before [`StreamFile::last`]. At most
    /// about `buffered` bytes are held back.
    #[inline(always)]
    pub fn begin_event(&mut self, id: u32, ticks: u64, buffered: usize) -> io::Result<()> {
        if self.out.bytes.len() >= self.limit {
            self.make_room(ticks, buffered)?;
        }
        self.last = ticks;
        let header = (u128::from(ticks) << 32 | u128::from(id)).to_le_bytes();
        if self.is_timed {
            self.out.bytes.extend_from_slice(&header[..12])
        } else {
            self.out.bytes.extend_from_slice(&header[..4])
        }
        Ok(())
    }

    #[cold]
    fn make_room(&mut self, ticks: u64, buffered: usize) -> io::Result<()> {
        let is_full =
            self.packet.as_ref().is_some_and(|open| self.position() - open.start >= PACKET_BYTES);
        match self.gap.and_then(|gap| gap.end) {
            Some(end) if ticks > end || is_full && ticks == end => self.settle(end)?,
            None if is_full => self.close(self.last)?,
            _ => {}
        }
        if self.packet.is_none() {
            // Lost packets end at the next event. Only lost events can go on past it.
            if let Some(Gap { begin: Some(until), end }) = &mut self.gap
                && *until > ticks
            {
                self.discarded = self.discarded.wrapping_add(end.is_none().into());
                *end = (*end).max(Some(*until));
            }
            self.open(ticks);
        }
        if self.out.bytes.len() >= buffered {
            self.flush()?;
        }
        self.limit = if self.gap.is_some() { 0 } else { buffered };
        Ok(())
    }

    /// Tells of a loss between two readings of the clock. CTF can count only events and packets.
    pub fn lose(
        &mut self,
        from: u64,
        to: u64,
        unit: LossUnit,
        count: Option<u64>,
    ) -> io::Result<()> {
        let from = from.max(self.last);
        let (to, is_events) = (to.max(from), matches!(unit, LossUnit::Events | LossUnit::Items));
        // A count in a stream's first packet is how CTF says "some, perhaps before this".
        let is_before_start = is_events && count.is_none() && self.first.is_none();
        let mut gap = self.gap.unwrap_or_default();
        if self.packet.is_some() || from > self.last || self.first.is_none() {
            gap = Gap {
                begin: gap.begin.filter(|&at| at > from),
                end: gap.end.filter(|&at| at > from),
            };
            if let Some(end) =
                self.gap.and_then(|gap| gap.end.or(gap.begin)).filter(|&end| end < from)
            {
                self.settle(end)?;
            }
            if is_before_start {
                self.open(from);
            } else {
                self.settle(from)?;
            }
        }
        match count {
            _ if is_before_start => (self.discarded, gap.end) = (1, Some(to)),
            Some(count) if is_events => {
                (self.discarded, gap.end) =
                    (self.discarded.wrapping_add(count), gap.end.max(Some(to)))
            }
            _ => {
                let packets = count.filter(|_| unit == LossUnit::Packets).unwrap_or(1);
                (self.sequence, gap.begin) =
                    (self.sequence.wrapping_add(packets), gap.begin.max(Some(to)));
            }
        }
        (self.gap, self.limit) = (Some(gap), 0);
        Ok(())
    }

    /// Ends a packet at `end`, an empty one if none is open.
    fn settle(&mut self, end: u64) -> io::Result<()> {
        if self.packet.is_none() {
            self.open(end);
        }
        self.close(end)
    }

    fn position(&self) -> u64 {
        self.written + self.out.bytes.len() as u64
    }

    /// Opens a packet for what happens at `ticks`.
    fn open(&mut self, ticks: u64) {
        let begin = self.gap.and_then(|gap| gap.begin).map_or(ticks, |begin| begin.min(ticks));
        self.gap.take_if(|gap| gap.end.is_none());
        let start = self.position();
        self.out.bytes.extend_from_slice(&self.header);
        self.out.append(&self.fields.header);
        (self.packet, self.first, self.last) = (
            Some(Open { start, context: self.position(), begin }),
            self.first.or(Some(begin)),
            begin,
        );
        self.out.bytes.extend_from_slice(&[0; 48][if self.is_timed { 0 } else { 16 }..]);
        self.out.append(&self.fields.context);
    }

    fn close(&mut self, end: u64) -> io::Result<()> {
        let Some(Open { start, context, begin }) = self.packet.take() else { return Ok(()) };
        let total = 8 * (self.position() - start);
        let words = [
            begin,
            end,
            total - u64::from(self.out.spare_bits()),
            total,
            self.sequence,
            self.discarded,
        ];
        let words = words.map(u64::to_le_bytes);
        let bytes = words[if self.is_timed { 0 } else { 2 }..].as_flattened();
        (self.sequence, self.last, self.gap, self.limit) =
            (self.sequence.wrapping_add(1), end, None, 0);
        match context.checked_sub(self.written) {
            Some(at) => self.out.bytes[at as usize..][..bytes.len()].copy_from_slice(bytes),
            None => self.write(context, bytes)?,
        }
        if self.out.bytes.len() as u64 >= PACKET_BYTES { self.flush() } else { Ok(()) }
    }

    /// The file is open only for this, so there can be any number of them.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut file =
            OpenOptions::new().write(true).create(true).truncate(false).open(&self.path)?;
        file.seek(SeekFrom::Start(offset))?;
        file.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.write(self.written, &self.out.bytes)?;
        (self.written, self.out.spare) = (self.position(), (0, self.out.spare_bits()));
        self.out.bytes.clear();
        Ok(())
    }

    pub fn finish(&mut self, cpu: Option<u32>) -> io::Result<Span> {
        match self.gap {
            Some(gap) => self.settle(gap.end.or(gap.begin).unwrap_or(0).max(self.last))?,
            None => self.close(self.last)?,
        }
        self.flush()?;
        Ok(Span { bytes: self.written, first: self.first.unwrap_or(0), last: self.last, cpu })
    }
}
