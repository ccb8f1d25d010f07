//! When a trace ends. A stream that is cut short may have gone on until then.

use std::sync::Arc;

use super::packet::HeaderReader;
use super::seek::timed;
use super::window::{DataFile, Window};
use super::{Cursor, Shared};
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
    /// Its CPU, and when its last packet ended if it has been read to its end.
    pub fn end(&self) -> Option<(u32, Option<u64>)> {
        let end = self.before.and_then(|last| last.end).filter(|_| self.files.is_empty());
        let cpu = self.cpu.or_else(|| self.files.front()?.cpu)?;
        Some((cpu, end.map(|end| self.time_ns(end.max(self.clock)))))
    }

    /// Until when events are missing, if the stream's last file breaks off and its writer has not
    /// said how it should go on.
    pub(super) fn end_of_cut(&self, shared: &mut Shared) -> Option<u64> {
        let is_unknown = self.files.len() == 1 && self.files[0].missing.is_none();
        let counter =
            self.plan.class.clock.as_ref().filter(|_| is_unknown && self.before.is_some())?;
        Some(counter.ticks(shared.ending.time_ns()))
    }
}
