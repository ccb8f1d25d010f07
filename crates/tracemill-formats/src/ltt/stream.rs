//! One file, read a run at a time. An entry's type is the index of its marker, and its time and
//! the length of a loss are in cycles.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use tracemill_model::words::counted;
use tracemill_model::{Entry, LossUnit, Packet, SidebandRecord};

use super::event::{EventHeader, LOW_MASK};
use super::folder::ChannelFile;
use super::header::{self, Header};
use super::metadata::Channel;
use crate::buffers::{Buffers, Items};
use crate::damage::Damages;
use crate::input::unreadable;
use crate::interleave::Run;

/// A step this close to a whole wrap is the counter slipping back, on a 32-bit machine. The
/// tracer there writes the whole counter at each wrap.
const MAX_SLIP_CYCLES: u64 = 1 << 20;

/// The bytes that all files together are read ahead by.
const READ_AHEAD: usize = 8 << 20;
const MAX_EVENT_BYTES: usize = 16 << 20;
const MAX_SPARE_BUFFERS: usize = 32;

/// What the streams of one trace share.
pub struct Shared {
    pub damage: Damages,
    /// The sub-buffers that have been begun, if they are to be listed. Their times are cycles.
    pub packets: Option<Vec<Packet>>,
    /// An analysis needs only the events that bear on scheduling.
    pub is_for_analysis: bool,
    /// Whether time stands still while the counter is behind.
    pub corrects_slips: bool,
    /// Whether the counter has slipped back.
    pub has_slipped: bool,
    main: Header,
    /// Bytes that are read at a time.
    length: usize,
    buffers: Buffers,
}

pub struct Stream {
    file: ChannelFile,
    channel: Arc<Channel>,
    /// Where the open sub-buffer starts, or else the next.
    start: u64,
    /// The open sub-buffer, and how far into it the next event is.
    open: Option<(Header, usize)>,
    before: Option<Header>,
    /// Where the sub-buffer after that one starts, unless bytes are damaged.
    next_start: u64,
    /// Where the loss of its oldest sub-buffers is taken to start.
    lost_from: Option<u64>,
    cycles: u64,
    /// Whether a loss reaches to the end of the trace.
    has_lost_end: bool,
}

/// Why the events of a window ended before their sub-buffer's did.
enum Stop {
    Short,
    /// With where the next event is, if that is known.
    Undescribed(u16, Option<usize>),
    WrongSize(usize, usize),
}

impl Shared {
    pub fn new(main: Header, streams: usize, damage: Damages) -> Self {
        let length = (READ_AHEAD / streams.max(1)).clamp(1 << 10, 64 << 10);
        let buffers = Buffers::new(MAX_SPARE_BUFFERS);
        Self {
            damage,
            packets: None,
            is_for_analysis: false,
            corrects_slips: false,
            has_slipped: false,
            main,
            length,
            buffers,
        }
    }
}

impl Stream {
    pub fn new(file: ChannelFile, channel: Arc<Channel>, lost_from: Option<u64>) -> Self {
        Self {
            file,
            channel,
            start: 0,
            open: None,
            before: None,
            next_start: 0,
            lost_from,
            cycles: 0,
            has_lost_end: false,
        }
    }

    /// The next items, which may be none, or `None` at the end.
    pub fn next_run(&mut self, shared: &mut Shared) -> Option<Run> {
        if self.start >= self.file.length {
            return None;
        }
        let (mut bytes, mut items) = (shared.buffers.take(), Items::default());
        let read = match self.open {
            Some((header, at)) => self.read_events(header, at, &mut bytes, &mut items, shared),
            None => self.read_header(&mut items, shared),
        };
        if let Err(cause) = read {
            self.lose(self.start..self.file.length, None, unreadable(&cause), &mut items, shared);
            self.start = self.file.length;
        }
        if self.start >= self.file.length && !self.has_lost_end {
            self.check_end(&mut items, shared);
        }
        Some(shared.buffers.run(bytes, items))
    }

    /// Only its early end shows that a file was cut between two sub-buffers.
    fn check_end(&self, items: &mut Items, shared: &mut Shared) {
        let end = shared.main.end;
        let closed = self.before.map_or(end, |last| last.end.max(self.cycles));
        if end.saturating_sub(closed) > shared.main.margin() {
            let problem = "the file is cut short: it ends long before the trace does";
            self.note(self.file.length, problem.into(), shared);
            self.add_loss(closed..end, LossUnit::Bytes, None, items);
        }
    }

    fn header_at(&self, offset: u64, main: &Header) -> io::Result<Result<Header, String>> {
        let mut bytes = Vec::new();
        self.file.read(offset, header::SIZE, &mut bytes)?;
        Ok(Header::parse(&bytes).and_then(|header| {
            header
                .is_like(main)
                .then_some(header)
                .ok_or_else(|| "a sub-buffer is of another trace".into())
        }))
    }

    fn read_header(&mut self, items: &mut Items, shared: &mut Shared) -> io::Result<()> {
        match self.header_at(self.start, &shared.main)? {
            Ok(header) => self.begin(header, items, shared),
            Err(problem) => {
                let next = self.search(self.start + 1, shared)?;
                let resumed = next.map_or(self.file.length, |(offset, _)| offset);
                self.lose(
                    self.start..resumed,
                    next.map(|(_, next)| next.begin),
                    problem,
                    items,
                    shared,
                );
                self.start = resumed;
            }
        }
        Ok(())
    }

    /// The first sound sub-buffer from `offset` on.
    fn search(&self, offset: u64, shared: &Shared) -> io::Result<Option<(u64, Header)>> {
        const SEARCHED: usize = 1 << 16;
        let (mut bytes, magic) = (Vec::new(), header::magic(shared.main.order));
        for offset in (offset..self.file.length).step_by(SEARCHED) {
            self.file.read(offset + header::MAGIC_AT as u64, SEARCHED + magic.len(), &mut bytes)?;
            for found in memchr::memmem::find_iter(&bytes, &magic).map(|at| offset + at as u64) {
                if let Ok(header) = self.header_at(found, &shared.main)? {
                    return Ok(Some((found, header)));
                }
            }
        }
        Ok(None)
    }

    fn begin(&mut self, header: Header, items: &mut Items, shared: &mut Shared) {
        if let Some(from) = self.lost_from.take() {
            self.add_loss(from..header.begin, LossUnit::Events, None, items);
        }
        // Each sub-buffer opens as the one before closes.
        let closed = self.before.map_or(header.begin, |before| before.end.max(self.cycles));
        let is_known = self.before.is_some_and(|before| before.corrupt != header.corrupt)
            || self.start != self.next_start;
        self.next_start = self.start + u64::from(header.size);
        if header.begin.saturating_sub(closed) > shared.main.margin() / 100 && !is_known {
            self.note(self.start, "a sub-buffer is missing before this one".into(), shared);
            self.add_loss(closed..header.begin, LossUnit::Packets, None, items);
        }
        let since = |counter: fn(&Header) -> u32| {
            u64::from(counter(&header).wrapping_sub(self.before.as_ref().map_or(0, counter)))
        };
        let (events, packets) =
            (since(|header| header.events_lost), since(|header| header.corrupt));
        // The counters are read as a sub-buffer is closed.
        let from = self.before.map_or(header.begin, |before| before.end.min(header.begin));
        for (unit, count) in [(LossUnit::Packets, packets), (LossUnit::Events, events)] {
            if count > 0 {
                self.add_loss(from..header.end, unit, Some(count), items);
            }
        }
        if let Some(all) = &mut shared.packets {
            all.push(Packet {
                stream: self.file.path.file_name().unwrap_or_default().to_string_lossy().into(),
                offset: self.start,
                cpu: Some(self.file.cpu),
                size: header.size.into(),
                data_size: header.data_size.into(),
                begin_ns: Some(header.begin),
                end_ns: Some(header.end),
                lost_events: Some(events),
                lost_packets: Some(packets),
            });
        }
        (self.open, self.before, self.cycles) =
            (Some((header, header::SIZE)), Some(header), header.begin);
    }

    fn read_events(
        &mut self,
        header: Header,
        from: usize,
        window: &mut Vec<u8>,
        items: &mut Items,
        shared: &mut Shared,
    ) -> io::Result<()> {
        // A window starts where everything is aligned as it is at the start of the sub-buffer.
        let (base, end, mut length) = (from & !7, header.data_size as usize, shared.length);
        let (mut at, offset) = (from - base, self.start + base as u64);
        let stop = loop {
            if from == end {
                break None;
            }
            self.file.read(offset, length.min(end - base), window)?;
            match self.decode(&header, &mut at, end - base, window, &mut items.entries, shared) {
                Some(Stop::Short) if window.len() == length && base + length < end => {
                    if base + at > from {
                        self.open = Some((header, base + at));
                        return Ok(());
                    } else if length >= MAX_EVENT_BYTES {
                        break Some(Stop::Short);
                    }
                    length *= 2;
                }
                stop => break stop,
            }
        };
        let (place, data_end) = (offset + at as u64, self.start + end as u64);
        let problem = match stop {
            None => return self.close(&header, true, shared),
            Some(Stop::Undescribed(id, Some(next))) if base + next <= end => {
                let bytes = place..offset + next as u64;
                self.lose(bytes, Some(self.cycles), self.channel.problem(id), items, shared);
                self.open = Some((header, base + next));
                return Ok(());
            }
            Some(Stop::Undescribed(id, _)) => self.channel.problem(id),
            Some(Stop::WrongSize(stated, found)) => {
                format!("an event claims {stated} bytes, but its fields take {found}")
            }
            Some(Stop::Short) if data_end > self.file.length => "the file is cut short".into(),
            Some(Stop::Short) if length >= MAX_EVENT_BYTES => {
                format!("an event is past the limit of {MAX_EVENT_BYTES} bytes")
            }
            Some(Stop::Short) => "an event does not fit its sub-buffer".into(),
        };
        // The time of what was decoded just before the fault may be noise.
        self.cycles = self.cycles.min(header.end.max(header.begin));
        let until = Some(header.end).filter(|_| data_end <= self.file.length);
        self.lose(place..data_end, until, problem, items, shared);
        self.close(&header, false, shared)
    }

    /// Goes on to the next sub-buffer.
    fn close(&mut self, header: &Header, is_whole: bool, shared: &mut Shared) -> io::Result<()> {
        let (data_end, next) =
            (self.start + u64::from(header.data_size), self.start + u64::from(header.size));
        (self.open, self.start) = (None, next);
        if next > self.file.length {
            // Either the file has lost its end, or the size is wrong.
            let found = self.search(data_end.min(self.file.length), shared)?;
            self.start = found.map_or(self.file.length, |(offset, _)| offset);
            if is_whole {
                let problem = format!(
                    "a sub-buffer claims {} bytes more than the file has",
                    next - self.file.length
                );
                self.note(data_end, problem, shared);
            }
        }
        Ok(())
    }

    /// Takes the events of the window from `at` on, up to `end`.
    #[inline(never)]
    fn decode(
        &mut self,
        of: &Header,
        at: &mut usize,
        end: usize,
        bytes: &[u8],
        entries: &mut Vec<Entry>,
        shared: &mut Shared,
    ) -> Option<Stop> {
        let (order, alignment) = (of.order, of.event_alignment());
        let (channel, cpu, is_for_analysis) =
            (&*self.channel, self.file.cpu, shared.is_for_analysis);
        let min_slip = if of.pointer_size == 4 { LOW_MASK - MAX_SLIP_CYCLES } else { u64::MAX };
        let (mut cycles, mut next) = (self.cycles, *at);
        let stop = loop {
            if next == end {
                break None;
            }
            let Some(header) = EventHeader::read(bytes, next, order, alignment) else {
                break Some(Stop::Short);
            };
            let Some(marker) = channel.get(header.id) else {
                // Without the layout, the size helps only if there can be no padding.
                let size = header.size.filter(|_| alignment.align(header.end, 8) == header.end);
                cycles =
                    header.cycles.filter(|&it| size.is_some() && it <= of.end).unwrap_or(cycles);
                break Some(Stop::Undescribed(header.id, size.map(|size| header.end + size)));
            };
            let payload = marker.layout.start(header.end);
            let length = marker
                .layout
                .length
                .or_else(|| marker.layout.walk(bytes.get(payload..)?, |_, _| ()));
            let Some(length) = length.filter(|length| payload + length <= bytes.len()) else {
                break Some(Stop::Short);
            };
            if let Some(stated) = header.size.filter(|&stated| stated != length) {
                break Some(Stop::WrongSize(stated, length));
            }
            let mut step = header.low.wrapping_sub(cycles) & LOW_MASK;
            if step > min_slip && header.cycles.is_none() && header.low < cycles & LOW_MASK {
                shared.has_slipped = true;
                step *= u64::from(!shared.corrects_slips);
            }
            (next, cycles) = (payload + length, header.cycles.unwrap_or(cycles.wrapping_add(step)));
            if marker.bears_on_scheduling || !is_for_analysis {
                entries.push(Entry::event(cycles, marker.index, cpu, [payload, payload, next]));
            }
        };
        (self.cycles, *at) = (cycles, next);
        stop
    }

    fn note(&self, offset: u64, problem: String, shared: &mut Shared) {
        shared.damage.add(self.file.path.display(), offset, problem);
    }

    /// Reports `bytes` of the file as damaged. Events resume at the cycle `until`, if ever.
    fn lose(
        &mut self,
        bytes: Range<u64>,
        until: Option<u64>,
        problem: String,
        items: &mut Items,
        shared: &mut Shared,
    ) {
        let count = bytes.end - bytes.start;
        self.has_lost_end |= until.is_none();
        self.note(bytes.start, format!("{problem}; {} lost", counted(count, "byte")), shared);
        let from = if self.before.is_some() { self.cycles } else { shared.main.begin };
        self.add_loss(from..until.unwrap_or(shared.main.end), LossUnit::Bytes, Some(count), items);
    }

    fn add_loss(&self, cycles: Range<u64>, unit: LossUnit, count: Option<u64>, items: &mut Items) {
        let loss = SidebandRecord::Loss {
            duration_ns: cycles.end.saturating_sub(cycles.start),
            unit,
            count,
        };
        let entry = items.push_sideband(loss, cycles.start, Some(self.file.cpu));
        if self.file.channel != super::KERNEL {
            entry.payload = Entry::SPARES_SWITCHES;
        }
    }
}
