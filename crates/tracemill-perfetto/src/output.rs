//! The file: a list of packets. Perfetto sorts them, so they may come in any order.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::disk::Disk;
use crate::schema::{bundle, ftrace_event, packet, trace};
use tracemill_formats::proto::{Proto, Short, Tag};

/// Perfetto refuses a trace with a higher CPU number.
pub const MAX_CPUS: u32 = 1024;
/// What is left of a [`Short`] after an event's time, thread and type.
pub const MAX_SHORT: usize = 255 - 27;
/// A buffer is written when it has this many bytes.
const FULL: usize = 64 << 10;

pub struct Output {
    disk: Disk,
    packets: Proto,
    /// By CPU: the kernel events that are not yet written.
    bundles: Vec<Proto>,
}

impl Output {
    pub fn create(path: &Path) -> io::Result<Self> {
        let (packets, bundles) = Default::default();
        Ok(Self { disk: Disk::new(File::create(path)?)?, packets, bundles })
    }

    /// Adds a packet with the fields that `fill` appends.
    #[inline(always)]
    pub fn packet(&mut self, fill: impl FnOnce(&mut Proto)) {
        self.packets.message(trace::PACKET, |out| {
            out.uint(packet::SEQUENCE_ID, 1u32);
            fill(out)
        });
        if self.packets.len() >= FULL {
            self.write(None);
        }
    }

    /// Adds a packet about `cpu` that has no events.
    pub fn about_cpu(&mut self, cpu: u32, fill: impl FnOnce(&mut Proto)) {
        self.packet(|out| {
            out.message(packet::FTRACE_EVENTS, |out| {
                out.uint(bundle::CPU, cpu);
                fill(out)
            })
        });
    }

    /// Adds a kernel event of the type `field`, which happened while `tid` ran.
    pub fn kernel_event(
        &mut self,
        (time_ns, cpu, tid): (u64, u32, u32),
        field: u32,
        fill: impl FnOnce(&mut Proto),
    ) {
        let Some(events) = self.events(cpu) else { return };
        events.message(bundle::EVENT, |out| {
            out.uint(ftrace_event::TIMESTAMP, time_ns);
            out.uint(ftrace_event::PID, tid);
            out.message(field, fill);
        });
    }

    /// The same, sooner, for fields of at most [`MAX_SHORT`] bytes. `fill` may give up.
    #[inline(always)]
    pub fn short_kernel_event(
        &mut self,
        (time_ns, cpu, tid): (u64, u32, u32),
        tag: Tag,
        fill: impl FnOnce(&mut Short<'_>) -> Option<()>,
    ) -> Option<()> {
        self.events(cpu)?.short(
            #[inline(always)]
            |out| {
                let event = out.open(Tag::of(bundle::EVENT));
                out.uint(ftrace_event::TIMESTAMP, time_ns);
                out.uint(ftrace_event::PID, tid);
                let fields = out.open(tag);
                fill(out)?;
                out.close(fields);
                out.close(event);
                Some(())
            },
        )
    }

    #[inline(always)]
    fn events(&mut self, cpu: u32) -> Option<&mut Proto> {
        if self.bundles.get(cpu as usize).is_none_or(|events| events.len() >= FULL) {
            self.make_room(cpu);
        }
        self.bundles.get_mut(cpu as usize)
    }

    #[cold]
    fn make_room(&mut self, cpu: u32) {
        if (cpu as usize) < self.bundles.len() {
            self.write(Some(cpu));
        } else if cpu < MAX_CPUS {
            self.bundles.resize_with(cpu as usize + 1, Proto::default);
        }
    }

    /// Writes the packets so far, and then the events of `cpu`.
    #[inline(never)]
    fn write(&mut self, cpu: Option<u32>) {
        let mut none = Proto::default();
        let events = cpu.map_or(&mut none, |cpu| &mut self.bundles[cpu as usize]);
        if let Some(cpu) = cpu.filter(|_| events.len() > 0) {
            events.uint(bundle::CPU, cpu);
            let mut head = Proto::default();
            head.uint(packet::SEQUENCE_ID, 1u32);
            head.announce(packet::FTRACE_EVENTS, events.len());
            self.packets.announce(trace::PACKET, head.len() + events.len());
            self.packets.raw(head.as_bytes());
        }
        self.disk.write(&mut self.packets, events);
    }

    /// Fails if any writing has.
    #[inline(always)]
    pub fn check(&mut self) -> io::Result<()> {
        self.disk.check()
    }

    pub fn finish(mut self) -> io::Result<()> {
        (0..self.bundles.len() as u32).for_each(|cpu| self.write(Some(cpu)));
        self.write(None);
        self.disk.finish()
    }
}
