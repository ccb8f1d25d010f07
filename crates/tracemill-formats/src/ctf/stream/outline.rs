//! A packet as `info --packets` lists it.

use tracemill_model::LossUnit;

use super::packet::Packet;
use super::{Cursor, losses};
use crate::ctf::metadata::Role;

impl Cursor {
    /// `packet` is the next to begin.
    pub(super) fn describe(&self, packet: &Packet) -> tracemill_model::Packet {
        let lost = |unit, counter| {
            let gap = losses::gaps(self.before, self.clock, packet).find(|gap| gap.unit == unit);
            packet.marks.get(counter).and(gap.map_or(Some(0), |gap| gap.count))
        };
        let time_ns = |ticks: Option<u64>| Some(self.plan.class.clock.as_ref()?.time_ns(ticks?));
        let file = self.files[0].path.file_name().unwrap_or_default().to_string_lossy();
        let folder = &self.stream.class.tracer.folder;
        tracemill_model::Packet {
            stream: if folder.is_empty() { file.into() } else { format!("{folder}/{file}") },
            offset: packet.start,
            cpu: self.cpu,
            size: packet.total,
            data_size: packet.content.div_ceil(8),
            begin_ns: time_ns(packet.marks.get(Role::Timestamp).map(|_| packet.clock)),
            end_ns: time_ns(packet.end()),
            lost_events: lost(LossUnit::Events, Role::Discarded),
            lost_packets: lost(LossUnit::Packets, Role::Sequence),
        }
    }
}
