//! Streams that start late, because a ring of buffers or of files overwrote their first packets.

use tracemill_model::Tracer;

use super::{Cursor, index};

/// Tells each of `cursors`, the streams of one trace, when that starts and whether it lacks packets
/// from before its first.
pub fn mark_starts(cursors: &mut [Cursor], tracer: &Tracer) {
    let start_ns = cursors.iter().filter_map(Cursor::start_ns).min();
    let has_first_packets = cursors.iter().any(|cursor| cursor.files[0].sequence == Some(0));
    // Other tracers may number their packets from anywhere.
    let is_lttng = crate::ctf::conventions::environment::is_lttng(tracer);
    for cursor in cursors {
        let clock = cursor.plan.class.clock.as_ref();
        cursor.trace_start = clock.zip(start_ns).map(|(counter, ns)| counter.ticks(ns));
        cursor.is_overwritten = cursor.files[0].sequence > Some(0)
            && (has_first_packets || is_lttng && !cursor.starts_a_chunk());
    }
}

impl Cursor {
    pub(super) fn start_ns(&self) -> Option<u64> {
        let file = &self.files[0];
        let ticks = if file.length == 0 { file.missing?.first } else { file.resume.1 };
        Some(self.plan.class.clock.as_ref()?.time_ns(ticks))
    }

    /// Whether its earlier packets are in another chunk of a rotated session. A snapshot has no
    /// index. A ring of files is named `CHANNEL_CPU_N`, and N starts from 0 in each chunk.
    fn starts_a_chunk(&self) -> bool {
        let path = &self.files[0].path;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_in_ring = |(rest, _): &(&str, _)| rest.ends_with(&format!("_{}", self.stream.id));
        index::path_of(path).is_file()
            && name.rsplit_once('_').filter(is_in_ring).is_none_or(|(_, number)| {
                number == "0" && path.iter().any(|folder| folder == "archives")
            })
    }
}
