//! One data stream, read a run at a time through all its files.

mod ending;
mod events;
pub mod index;
mod losses;
mod outline;
pub mod packet;
mod recovery;
mod run;
mod seek;
pub mod start;
pub mod window;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use tracemill_model::{Entry, LossUnit, SidebandRecord, Stream};

use self::ending::Ending;
pub use self::ending::spans;
use self::losses::{Gap, PreviousPacket};
use self::packet::{HEAD, HeaderReader, Packet};
use self::run::RunBuilder;
use self::window::{DataFile, Window};
use super::conventions::{NameCache, environment};
use super::decode::{Decoder, Fault, MAX_EVENT_BYTES};
use super::metadata::Role;
use super::plan::{StreamPlan, TracePlan};
use crate::damage::Damages;
use crate::input::unreadable;
use crate::interleave::Run;

/// The files' bytes that all streams together may have decoded ahead.
const READ_AHEAD: usize = 4 << 20;
/// With more streams than this, each file is closed after each read.
const MAX_OPEN: usize = 128;

/// What the streams of one reader share.
pub struct Shared {
    pub window: Window,
    pub damage: Damages,
    /// The packets that have been begun, if they are to be listed.
    pub packets: Option<Vec<tracemill_model::Packet>>,
    ending: Ending,
    builder: RunBuilder,
    names: NameCache,
    keeps_files_open: bool,
}

pub struct Cursor {
    pub stream: Arc<Stream>,
    trace: Arc<TracePlan>,
    plan: Arc<StreamPlan>,
    /// The first is being read.
    files: VecDeque<DataFile>,
    packet: Option<Packet>,
    next_start: u64,
    /// How far the file is known to be sound: where to look for a packet if the next is not.
    sound_until: u64,
    before: Option<PreviousPacket>,
    /// Whether no packet of this file has been taken, so that the next may repeat an earlier one.
    may_repeat: bool,
    /// Whether each full packet should end just as the next begins.
    packets_abut: bool,
    registers: Vec<i128>,
    clock: u64,
    cpu: Option<u32>,
    /// The clock when the earliest stream of its trace starts.
    trace_start: Option<u64>,
    /// Whether packets before its first were overwritten.
    is_overwritten: bool,
    /// Whether its class has no events of the scheduler, so that its losses hide no wait.
    pub spares_switches: bool,
}

impl Shared {
    pub fn new(cursors: &[Cursor], damage: Damages) -> Self {
        let streams = cursors.len();
        let builder = RunBuilder::new((READ_AHEAD / streams.max(1)).clamp(1 << 10, 128 << 10));
        let (window, names) = Default::default();
        Self {
            window,
            damage,
            packets: None,
            ending: Ending::new(cursors),
            builder,
            names,
            keeps_files_open: streams <= MAX_OPEN,
        }
    }
}

/// Why a packet's header cannot be read.
pub fn head_problem(fault: Fault) -> String {
    match fault {
        Fault::Short(_) => "the file ends inside a packet's header".into(),
        _ => fault.to_string(),
    }
}

impl Cursor {
    pub fn new(stream: Stream, trace: Arc<TracePlan>, files: VecDeque<DataFile>) -> Self {
        let is_missing = files.iter().all(|file| file.length == 0);
        Self {
            plan: trace.streams[&stream.class.id].clone(),
            registers: vec![0; if is_missing { 0 } else { trace.registers }],
            packets_abut: environment::is_lttng(&stream.class.tracer),
            stream: Arc::new(stream),
            trace,
            files,
            packet: None,
            next_start: 0,
            sound_until: 0,
            before: None,
            may_repeat: false,
            clock: 0,
            cpu: None,
            trace_start: None,
            is_overwritten: false,
            spares_switches: false,
        }
    }

    /// The next items, or `None` at the end.
    pub fn next_run(&mut self, shared: &mut Shared) -> Option<Run> {
        shared.window.clear();
        shared.names.change_stream();
        while !self.files.is_empty() && !shared.builder.is_full() {
            let step = match self.packet.take() {
                Some(packet) => self.read_events(packet, shared),
                None => self.read_packet(shared),
            };
            match step {
                Ok(true) => {}
                Ok(false) => break,
                Err(cause) => {
                    self.lose(
                        self.sound_until..self.files[0].length,
                        None,
                        unreadable(&cause),
                        shared,
                    );
                    self.next_file(shared);
                }
            }
        }
        if let Some(file) = self.files.front_mut().filter(|_| !shared.keeps_files_open) {
            file.close();
        }
        shared.builder.finish(&self.stream)
    }

    fn next_file(&mut self, shared: &mut Shared) {
        self.files.pop_front();
        shared.window.clear();
        let start = self.files.front().map_or(0, |file| file.resume.0);
        (self.packet, self.next_start, self.sound_until, self.may_repeat) =
            (None, start, start, true);
    }

    /// Leaves `packet` for later if another file has an earlier one, as overlapping snapshots do.
    fn gives_way(&mut self, packet: &Packet, shared: &mut Shared) -> bool {
        let is_earlier =
            |file: &DataFile| packet.begin().is_some_and(|begin| file.resume.1 < begin);
        if !self.files.get(1).is_some_and(is_earlier) {
            return false;
        }
        let mut file = DataFile::new(self.files[0].path.clone(), self.files[0].length);
        (file.resume, file.missing) = ((packet.start, packet.clock), self.files[0].missing);
        self.next_file(shared);
        self.files.insert(self.files.partition_point(is_earlier), file);
        true
    }

    /// Each step says whether the run should go on. It ends when the window is used up.
    fn read_packet(&mut self, shared: &mut Shared) -> io::Result<bool> {
        let (start, length) = (self.next_start, self.files[0].length);
        if start == length {
            self.lose_missing(shared);
            self.next_file(shared);
            return Ok(true);
        } else if shared.window.loaded(start) < HEAD && !shared.builder.run.entries.is_empty() {
            return Ok(false);
        }
        let file = &mut self.files[0];
        let mut headers = HeaderReader {
            plan: &self.trace,
            window: &mut shared.window,
            registers: &mut self.registers,
        };
        let found = match start < length {
            true => headers.read(file, start, self.clock, shared.builder.length)?,
            false => Err(Fault::Short(0)),
        };
        let class = self.stream.class.id;
        let problem = match found {
            Ok(packet) if packet.class == class => {
                if !self.gives_way(&packet, shared) {
                    self.begin(packet, shared);
                }
                return Ok(true);
            }
            Ok(packet) => Fault::OtherStreamClass(packet.class).to_string(),
            Err(_) if start > length => {
                format!("a packet claims {} bytes more than the file has", start - length)
            }
            Err(fault) => head_problem(fault),
        };
        let mut next = headers.search(file, self.sound_until, self.clock)?;
        while let Some(other) = next.take_if(|packet| packet.class != class) {
            next = headers.search(file, other.start + 1, self.clock)?;
        }
        let resumed = next.as_ref().map_or(length, |packet| packet.start);
        // A packet whose size alone is wrong has lost nothing.
        let until = next.as_ref().map(|packet| packet.clock).or_else(|| self.end_of_cut(shared));
        self.lose(start.min(resumed)..resumed, until, problem, shared);
        if let Some(to) = until.filter(|&to| start > length && next.is_none() && to > self.clock) {
            self.add_loss(
                Gap { from: self.clock, to, unit: LossUnit::Events, count: None },
                shared,
            );
        }
        if let Some(before) = self.before.as_mut().filter(|_| start < resumed) {
            before.detach();
        }
        self.next_start = resumed;
        Ok(true)
    }

    fn begin(&mut self, mut packet: Packet, shared: &mut Shared) {
        (self.next_start, self.sound_until) =
            (packet.next_start(), packet.start + packet.at.div_ceil(8).max(1));
        if self.may_repeat && self.before.is_some_and(|before| before.is_repeated_by(&packet)) {
            return;
        }
        self.cpu = self.plan.cpu.and_then(|cpu| cpu.read(&packet.fields)?.try_into().ok());
        shared.builder.enter(&packet.fields, &self.stream);
        if let Some(packets) = &mut shared.packets {
            packets.push(self.describe(&packet));
        }
        if let Some(from) =
            self.trace_start.filter(|_| self.is_overwritten && self.before.is_none())
        {
            let to = packet.clock.max(from);
            self.add_loss(Gap { from, to, unit: LossUnit::Events, count: None }, shared);
        }
        let false_start = self.false_start(&packet);
        if let Some(problem) = &false_start {
            let (bytes, end) = (packet.content.div_ceil(8), packet.end_mark());
            self.lose(packet.start..packet.start + bytes, end, problem, shared);
            // Its counters still tell of losses.
            packet.clock = if self.before.is_some() { self.clock } else { end.unwrap_or(0) };
        }
        let hole = self.hole_before(&packet);
        for gap in hole.into_iter().chain(losses::gaps(self.before, self.clock, &packet)) {
            self.add_loss(gap, shared);
        }
        (self.before, self.clock, self.may_repeat) =
            (Some(PreviousPacket::new(&packet)), packet.clock, false);
        self.packet = false_start.is_none().then_some(packet);
    }

    fn read_events(&mut self, mut packet: Packet, shared: &mut Shared) -> io::Result<bool> {
        let Shared { window, builder, names, .. } = shared;
        let (offset, origin) = (packet.start + packet.at / 8, packet.at / 8 * 8);
        let (loaded, left) = (window.loaded(offset), self.files[0].length - offset);
        let content = packet.content - origin;
        let mut result = Err(Fault::Short(8));
        if loaded > 0 {
            builder.enter(&packet.fields, &self.stream);
            let mut decoder =
                Decoder::new(window.from(offset), loaded, origin, &mut self.registers, self.clock);
            (decoder.at, decoder.end) = (packet.at % 8, decoder.end.min(content));
            decoder.out = std::mem::take(&mut builder.out);
            let cpu = self.cpu.unwrap_or(Entry::NO_CPU);
            result = events::Events { plan: &self.plan, cpu, builder, names }.decode(&mut decoder);
            (packet.at, self.clock, builder.out) =
                (origin + decoder.at, decoder.clock, decoder.out);
        }
        let resumed = packet.start + packet.at / 8;
        self.sound_until = self.sound_until.max(resumed);
        let problem = match result {
            _ if packet.at == packet.content => {
                self.check_end(&packet, shared);
                // With no time at its start, the next packet goes on from the end of this one.
                let end = packet.end().filter(|_| packet.marks.get(Role::Timestamp).is_none());
                self.clock = self.clock.max(end.unwrap_or(0));
                return self.check_padding(&packet, shared).map(|()| true);
            }
            // A file has whole bytes, so a packet that is all of one may end in padding.
            Err(Fault::Short(_))
                if !packet.is_sized && packet.content - packet.at < 8 && loaded > 0 =>
            {
                return Ok(true);
            }
            Err(Fault::Short(bits)) if bits <= content && bits.div_ceil(8) <= left => {
                let needed =
                    (offset + bits.div_ceil(8) - resumed).max(2 * window.loaded(resumed) as u64);
                if needed <= MAX_EVENT_BYTES as u64 {
                    self.packet = Some(packet);
                    let is_empty = builder.run.entries.is_empty();
                    if is_empty {
                        window.load(
                            &mut self.files[0],
                            resumed,
                            builder.length.max(needed as usize),
                        )?;
                    }
                    return Ok(is_empty);
                }
                Fault::TooLarge.to_string()
            }
            Err(Fault::Short(bits)) if bits <= content || !packet.is_sized => {
                "the file is cut short".into()
            }
            Err(fault) => fault.to_string(),
            Ok(()) => {
                self.packet = Some(packet);
                return Ok(true);
            }
        };
        self.abandon(&packet, problem, shared)
    }

    fn add_loss(&self, Gap { from, to, unit, count }: Gap, shared: &mut Shared) {
        let (from_ns, to_ns) = (self.time_ns(from), self.time_ns(to));
        shared.builder.add_sideband(
            SidebandRecord::Loss { duration_ns: to_ns - from_ns, unit, count },
            from_ns,
            self.cpu,
        );
        if let Some(loss) = shared.builder.run.entries.last_mut().filter(|_| self.spares_switches) {
            loss.payload = Entry::SPARES_SWITCHES;
        }
    }

    fn time_ns(&self, ticks: u64) -> u64 {
        self.plan.class.clock.as_ref().map_or(0, |counter| counter.time_ns(ticks))
    }
}
