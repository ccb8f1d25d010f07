//! Noticing that a packet is damaged, and finding where to go on.

use std::fmt::Display;
use std::io;

use tracemill_model::words::{counted, duration};
use tracemill_model::{Entry, Kind, LossUnit, PayloadInt, Scope};

use super::losses::Gap;
use super::packet::{HeaderReader, Packet};
use super::window::DataFile;
use super::{Cursor, Shared};
use crate::ctf::extensions::Span;

/// Less padding than this is not searched for packets.
const MIN_PACKET_BYTES: u64 = 64;

impl Cursor {
    /// Short times count from their packet's start. This says why that cannot be right, if the
    /// packet's end and the one before it agree with each other and not with it.
    pub(super) fn false_start(&self, packet: &Packet) -> Option<String> {
        let (wrap, begin, end) = (self.plan.wrap?, packet.begin()?, packet.end_mark()?);
        // Another file may be a snapshot that overlaps this one.
        let before = self.before.filter(|before| !self.may_repeat || before.is_followed_by(packet));
        let reached = before.map_or(0, |before| self.clock.min(before.end.unwrap_or(u64::MAX)));
        let what = match reached.saturating_sub(begin) {
            _ if end < reached || !packet.has_events() => return None,
            _ if begin > end => "after its end",
            early if early >= wrap => "long before the events that precede it",
            _ => return None,
        };
        Some(format!("a packet's start time is {what}, so its events cannot be dated"))
    }

    /// A start that is too late and yet before the end shows only in the times that follow from it.
    pub(super) fn check_end(&mut self, packet: &Packet, shared: &mut Shared) {
        if let Some((wrap, end)) = self.plan.wrap.zip(packet.end().filter(|&end| end > 0))
            && self.clock.saturating_sub(end) > wrap / 2
        {
            let excess = duration(self.time_ns(self.clock) - self.time_ns(end));
            let problem = format!(
                "a packet's events go on for {excess} after its end, so their times may be wrong"
            );
            self.lose(packet.start..packet.start, None, problem, shared);
            self.clock = end;
        }
    }

    /// A size that is too large would pass whole packets off as padding.
    pub(super) fn check_padding(&mut self, packet: &Packet, shared: &mut Shared) -> io::Result<()> {
        let (from, file) = (self.sound_until, &mut self.files[0]);
        if self.next_start > file.length || self.next_start < from + MIN_PACKET_BYTES {
            return Ok(());
        }
        let mut headers = HeaderReader {
            plan: &self.trace,
            window: &mut shared.window,
            registers: &mut self.registers,
        };
        if let Some(next) = headers.search(file, from, self.clock)?
            && next.start < self.next_start
            && next.class == packet.class
            && next.clock >= packet.clock
        {
            let problem =
                format!("a packet claims {} bytes of the next", self.next_start - next.start);
            self.lose(packet.start..packet.start, None, problem, shared);
            self.next_start = next.start;
        }
        Ok(())
    }

    /// Gives up the rest of `packet`.
    pub(super) fn abandon(
        &mut self,
        packet: &Packet,
        problem: String,
        shared: &mut Shared,
    ) -> io::Result<bool> {
        // What was decoded just before the fault may be noise, whose time would hold the stream back.
        if let Some(end) = packet.end().filter(|&end| self.clock > end) {
            let (entries, end_ns) = (&mut shared.builder.run.entries, self.time_ns(end));
            while entries.pop_if(|last| last.time_ns > end_ns).is_some() {}
            self.clock = end;
        }
        let (from, length) = (packet.start + packet.at / 8, self.files[0].length);
        let mut end = packet.start.saturating_add(packet.content.div_ceil(8));
        if self.next_start > length {
            let mut headers = HeaderReader {
                plan: &self.trace,
                window: &mut shared.window,
                registers: &mut self.registers,
            };
            let next = headers.search(&mut self.files[0], self.sound_until, self.clock)?;
            self.next_start = next.as_ref().map_or(length, |next| next.start);
            end = next.map_or(end, |next| next.start);
        }
        let is_last = packet.next_start() > length && self.next_start == length;
        let until = is_last.then(|| self.end_of_cut(shared)).flatten().max(packet.end());
        self.lose(from..end, until, problem, shared);
        if let Some(missing) = &mut self.files[0].missing {
            missing.bytes = missing.bytes.saturating_sub(end.saturating_sub(length));
        }
        Ok(true)
    }

    /// Reports what should follow the end of the file.
    pub(super) fn lose_missing(&mut self, shared: &mut Shared) {
        let DataFile { path, length, missing, .. } = &self.files[0];
        let Some(Span { bytes: bytes @ 1.., first, last, cpu }) = *missing else { return };
        let problem = match length {
            0 if path.is_dir() => format!("no file holds stream {}", self.stream.id),
            0 => "the file is missing or empty".into(),
            _ => "the file is cut short".into(),
        };
        let lost = counted(bytes, "byte");
        shared.damage.add(path.display(), *length, format_args!("{problem}; {lost} lost"));
        if *length > 0 || self.make_up_packet(cpu, shared) {
            let from = self.clock.max(first);
            let gap = Gap { from, to: last.max(from), unit: LossUnit::Bytes, count: Some(bytes) };
            self.add_loss(gap, shared);
        }
        // The packets that are missing must not be counted again at the start of the next file.
        if let Some(before) = &mut self.before {
            before.detach();
        }
    }

    /// A loss can be written again only with the fields of a packet. If those are all integers,
    /// this gives them as zeros, apart from the CPU.
    fn make_up_packet(&mut self, cpu: Option<u32>, shared: &mut Shared) -> bool {
        let mut declared =
            self.plan.class.fields.iter().filter(|field| field.scope <= Scope::PacketContext);
        let mut fields = vec![0; self.trace.packet_size as usize];
        if let Some(PayloadInt { offset, int }) = self.plan.cpu {
            let cpu = cpu.unwrap_or(Entry::NO_CPU);
            let bytes = &u64::from(cpu).to_le_bytes()[..int.size.into()];
            fields[offset as usize..][..bytes.len()].copy_from_slice(bytes);
            self.cpu = Some(cpu).filter(|&cpu| cpu != Entry::NO_CPU);
        }
        shared.builder.enter(&fields, &self.stream);
        declared.all(|field| matches!(field.kind, Kind::Int(_)))
    }

    /// Reports `bytes` of the file as damaged. Events resume when the clock reads `until`.
    pub(super) fn lose(
        &self,
        bytes: std::ops::Range<u64>,
        until: Option<u64>,
        problem: impl Display,
        shared: &mut Shared,
    ) {
        let count = bytes.end.saturating_sub(bytes.start);
        let cost =
            if count > 0 { format!("; {} lost", counted(count, "byte")) } else { String::new() };
        shared.damage.add(
            self.files[0].path.display(),
            bytes.start,
            format_args!("{problem}{cost}"),
        );
        // A stream whose first packet is damaged may have begun with its trace.
        let next = until.unwrap_or(0);
        let from = match self.before {
            Some(_) => self.clock,
            None => self.trace_start.map_or(next, |start| start.min(next)),
        };
        if count > 0 {
            self.add_loss(
                Gap { from, to: next.max(from), unit: LossUnit::Bytes, count: Some(count) },
                shared,
            );
        }
    }
}
