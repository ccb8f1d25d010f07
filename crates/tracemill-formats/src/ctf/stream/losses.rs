//! Losses, from the counters in successive packets.

use tracemill_model::LossUnit;

use super::Cursor;
use super::packet::Packet;
use crate::ctf::metadata::Role;

/// A loss between two readings of a stream's clock.
pub struct Gap {
    pub from: u64,
    pub to: u64,
    pub unit: LossUnit,
    pub count: Option<u64>,
}

/// The times and counters of the last packet that was read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PreviousPacket {
    begin: u64,
    pub end: Option<u64>,
    content: u64,
    discarded: Option<u64>,
    sequence: Option<u64>,
    /// Whether it seems to have been closed by an event that did not fit.
    is_full: bool,
}

impl PreviousPacket {
    pub fn new(packet: &Packet) -> Self {
        let (discarded, sequence) =
            (packet.marks.value(Role::Discarded), packet.marks.value(Role::Sequence));
        Self {
            begin: packet.clock,
            end: packet.end(),
            content: packet.content,
            discarded,
            sequence,
            is_full: packet.total.is_power_of_two()
                && (1..=packet.total / 64).contains(&(packet.total - packet.content.div_ceil(8))),
        }
    }

    /// Damage follows it and is counted already, so the next packet need not continue it.
    pub fn detach(&mut self) {
        (self.sequence, self.is_full) = (None, false);
    }

    /// Whether `packet` has the next sequence number.
    pub fn is_followed_by(&self, packet: &Packet) -> bool {
        let reading = packet.marks.get(Role::Sequence).zip(self.sequence);
        reading.is_some_and(|(reading, before)| reading.since(before) == 1)
    }

    /// Whether `packet` has been read already, as when two snapshots of one session overlap.
    pub fn is_repeated_by(&self, packet: &Packet) -> bool {
        self.sequence.is_some() && *self == Self::new(packet)
    }
}

impl Cursor {
    /// Packets that are missing before `packet`, where LTTng gave no sequence numbers. An event
    /// that does not fit closes one packet and opens the next at the same time. A flush leaves a
    /// hole too, so after a flushed packet the holes of a stream prove nothing.
    pub(super) fn hole_before(&mut self, packet: &Packet) -> Option<Gap> {
        let is_checked = self.packets_abut && packet.marks.get(Role::Sequence).is_none();
        let before = self.before.filter(|_| is_checked && packet.has_events())?;
        let (from, to) = (before.end?.max(self.clock), packet.clock);
        self.packets_abut = before.is_full || to <= from || before.content.is_power_of_two();
        let gap = Gap { from, to, unit: LossUnit::Events, count: None };
        (before.is_full && from < to).then_some(gap)
    }
}

/// What was lost after `before`, whose last event was at `clock`, and up to the end of `packet`.
pub fn gaps(
    before: Option<PreviousPacket>,
    clock: u64,
    packet: &Packet,
) -> impl Iterator<Item = Gap> {
    // Some tracers give a packet an end that is before its last event, or after the next's start.
    let begin = packet.marks.get(Role::Timestamp).map(|_| packet.clock);
    let from = match before {
        Some(before) => before.end.map_or(clock, |end| end.min(begin.unwrap_or(end)).max(clock)),
        None => packet.clock,
    };
    let begin = packet.clock.max(from);
    let end = packet.end().map_or(begin, |end| end.max(begin));
    let moved = |role, before: Option<u64>| {
        let reading = packet.marks.get(role)?;
        let step = reading.since(before?);
        // A counter of 64 bits never wraps, so it has started again.
        Some(if step > i64::MAX as u64 { None } else { Some(step) })
    };
    let packets = before.and_then(|before| moved(Role::Sequence, before.sequence)?);
    let packets = packets.filter(|&step| step > 1).map(|step| Gap {
        from,
        to: begin,
        unit: LossUnit::Packets,
        count: Some(step - 1),
    });
    let events = match before {
        Some(before) => moved(Role::Discarded, before.discarded).filter(|&count| count != Some(0)),
        // The count may include events from before the first packet that was kept.
        None => packet.marks.value(Role::Discarded).filter(|&count| count > 0).map(|_| None),
    };
    packets.into_iter().chain(events.map(|count| Gap {
        from,
        to: end,
        unit: LossUnit::Events,
        count,
    }))
}
