//! When a trace ends. A stream that is cut short may have gone on until then.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracemill_model::filter::Window as Span;

use super::packet::HeaderReader;
use super::seek::timed;
use super::window::{DataFile, Window};
use super::{Cursor, Shared, index};
use crate::ctf::plan::TracePlan;

/// It is looked for only when it is needed, since that takes a look at every packet's header.
pub struct Ending {
    /// The last file of each stream, until then.
    files: Vec<(Arc<TracePlan>, DataFile)>,
    time_ns: u64,
}

impl Ending {
    pub fn new(cursors: &[Cursor]) -> Self {
        let last = |cursor: &Cursor| {
            let file = cursor.files.back()?;
            Some((cursor.trace.clone(), DataFile::new(file.path.clone(), file.length)))
        };
        Self { files: cursors.iter().filter_map(last).collect(), time_ns: 0 }
    }

    fn time_ns(&mut self) -> u64 {
        let mut window = Window::default();
        for (plan, mut file) in self.files.drain(..) {
            let (mut registers, mut start) = (vec![0; plan.registers], 0);
            window.clear();
            let mut headers =
                HeaderReader { plan: &plan, window: &mut window, registers: &mut registers };
            while start < file.length
                && let Some(packet) = timed(&mut headers, &mut file, start)
                && let Some(counter) = &plan.streams[&packet.class].class.clock
            {
                let ticks = packet.end().unwrap_or(0).max(packet.clock);
                (self.time_ns, start) =
                    (self.time_ns.max(counter.time_ns(ticks)), packet.next_start());
            }
        }
        self.time_ns
    }
}

impl Cursor {
    /// Until when events are missing, if the stream's last file breaks off and its writer has not
    /// said how it should go on.
    pub(super) fn end_of_cut(&self, shared: &mut Shared) -> Option<u64> {
        let is_unknown = self.files.len() == 1 && self.files[0].missing.is_none();
        let counter =
            self.plan.class.clock.as_ref().filter(|_| is_unknown && self.before.is_some())?;
        Some(counter.ticks(shared.ending.time_ns()))
    }
}

/// When each CPU's streams begin and end. That is looked for only if a stream `may_be_partial`
/// with no other sign, and its end only if it has no index.
pub fn spans(cursors: &[Cursor], may_be_partial: bool) -> BTreeMap<u32, Span> {
    let mut spans = BTreeMap::new();
    for cursor in cursors {
        let (Some(cpu), Some(last)) = (cursor.files[0].cpu, cursor.files.back()) else { continue };
        let mut span = Span::ALL;
        if may_be_partial {
            span.from_ns = cursor.start_ns().unwrap_or(0);
            if !index::path_of(&last.path).is_file() {
                let end_ns = Ending::new(std::slice::from_ref(cursor)).time_ns();
                span.to_ns = if end_ns > span.from_ns { end_ns } else { u64::MAX };
            }
        }
        spans.entry(cpu).and_modify(|known| *known = span.hull(*known)).or_insert(span);
    }
    spans
}
