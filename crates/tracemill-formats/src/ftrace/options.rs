//! What trace-cmd notes about a recording, in options that both versions share.

use std::collections::BTreeMap;
use std::ops::Range;

use tracemill_model::{ByteOrder, Machine, printable};

use super::clock::GuestShift;
use crate::cursor::{Cursor, until_nul};

/// As many as Linux allows.
pub const MAX_CPUS: u32 = 8192;

/// One set of ring buffers.
#[derive(Clone, Debug, Default)]
pub struct Instance {
    /// Empty for the top one.
    pub name: String,
    pub clock: String,
    pub page_size: u32,
    pub is_compressed: bool,
    /// Where the data of each CPU is.
    pub cpus: Vec<(u32, Range<u64>)>,
}

/// The ids of options. One that points to a section has the section's.
pub mod id {
    pub const DONE: u16 = 0;
    pub const DATE: u16 = 1;
    pub const CPUSTAT: u16 = 2;
    pub const BUFFER: u16 = 3;
    pub const TRACECLOCK: u16 = 4;
    pub const UNAME: u16 = 5;
    pub const OFFSET: u16 = 7;
    pub const CPUCOUNT: u16 = 8;
    pub const VERSION: u16 = 9;
    pub const TRACEID: u16 = 11;
    pub const TIME_SHIFT: u16 = 12;
    pub const TSC2NSEC: u16 = 14;
    pub const HEADER_INFO: u16 = 16;
    pub const FTRACE_EVENTS: u16 = 17;
    pub const EVENT_FORMATS: u16 = 18;
    pub const KALLSYMS: u16 = 19;
    pub const PRINTK: u16 = 20;
    pub const CMDLINES: u16 = 21;
    pub const BUFFER_TEXT: u16 = 22;
}

#[derive(Default)]
pub struct Options {
    /// Where each section is.
    pub sections: BTreeMap<u16, u64>,
    /// The option of each instance, whose layout depends on the version.
    pub buffers: Vec<Vec<u8>>,
    pub has_latency_text: bool,
    /// The text of `trace_clock`.
    pub clocks: Option<Vec<u8>>,
    pub cpus: Option<u32>,
    /// The wall-clock time at which the clock read zero.
    pub origin_ns: Option<i128>,
    /// What the user asked to have added to each time.
    pub offset_ns: i64,
    /// The multiplier and the shift that make nanoseconds of ticks.
    pub scale: Option<(u32, u32)>,
    pub guest_shift: Option<GuestShift>,
    /// By instance and CPU.
    pub statistics: BTreeMap<(String, u32), Statistics>,
    /// How many there are of each kind that is not decoded.
    pub others: BTreeMap<String, u64>,
    uname: String,
    version: Option<String>,
    /// The instance that the next statistics are of.
    instance: String,
}

/// The kernel's counts of one ring's events, when the recording ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    pub unread: u64,
    pub read: Option<u64>,
    /// Those that found the ring full, of which no page tells.
    pub refused: u64,
}

impl Statistics {
    pub fn has_events(&self) -> bool {
        self.unread > 0 || self.read != Some(0)
    }
}

impl Options {
    /// Takes the options of a version 7 section, and gives the place of the next such section.
    pub fn take_all(&mut self, section: &[u8], order: ByteOrder) -> Result<u64, String> {
        let mut cursor = Cursor::new(section, order);
        let mut take = || loop {
            let (id, length) = (cursor.u16()?, cursor.u32()?);
            let mut data = Cursor::new(cursor.bytes(length.into())?, order);
            if id == id::DONE {
                return data.u64();
            }
            self.take(id, data);
        };
        take().ok_or_else(|| "a section of options has no end".into())
    }

    pub fn take(&mut self, id: u16, data: Cursor<'_>) {
        if self.decode(id, data).is_none() {
            let name = match id {
                6 => "HOOK",
                10 => "PROCMAPS",
                13 => "GUEST",
                id::BUFFER_TEXT => "BUFFER_TEXT",
                23 => "BTF_FILE",
                24 => "LAST_BOOT_INFO",
                25 => "MODULES_FILE",
                _ => &id.to_string(),
            };
            *self.others.entry(format!("option {name}")).or_default() += 1;
        }
    }

    fn decode(&mut self, id: u16, mut data: Cursor<'_>) -> Option<()> {
        let text = until_nul(data.rest);
        match id {
            id::DATE => self.origin_ns = Some(1000 * i128::from(number(text)?)),
            id::CPUSTAT => self.take_statistics(&String::from_utf8_lossy(text)),
            id::BUFFER => self.buffers.push(data.rest.into()),
            id::TRACECLOCK => self.clocks = Some(text.into()),
            id::UNAME => self.uname = printable(text),
            id::OFFSET => self.offset_ns = self.offset_ns.saturating_add(number(text)?),
            // A fork of trace-cmd used this id for a table of its own.
            id::CPUCOUNT if data.rest.len() == 4 => self.cpus = data.u32(),
            id::VERSION => self.version = Some(printable(text)),
            id::TRACEID => {}
            id::TIME_SHIFT => self.guest_shift = Some(GuestShift::read(data)?),
            id::TSC2NSEC => {
                self.scale =
                    Some((data.u32().filter(|&by| by > 0)?, data.u32().filter(|&by| by < 64)?))
            }
            id::HEADER_INFO..=id::CMDLINES => drop(self.sections.insert(id, data.u64()?)),
            _ => {
                self.has_latency_text |= id == id::BUFFER_TEXT;
                return None;
            }
        }
        Some(())
    }

    fn take_statistics(&mut self, text: &str) {
        let (mut cpu, mut counts) = (None, Statistics::default());
        for (key, value) in text.lines().filter_map(|line| line.split_once(": ")) {
            match (key, value.trim().parse::<u64>()) {
                ("Buffer", _) => self.instance = printable(value),
                ("CPU", Ok(number)) => cpu = number.try_into().ok(),
                ("entries", Ok(count)) => counts.unread = count,
                ("read events", Ok(count)) => counts.read = Some(count),
                ("commit overrun" | "dropped events", Ok(count)) => {
                    counts.refused = counts.refused.saturating_add(count)
                }
                _ => {}
            }
        }
        if let Some(cpu @ ..MAX_CPUS) = cpu {
            self.statistics.insert((self.instance.clone(), cpu), counts);
        }
    }

    pub fn take_buffers(&mut self, most: usize) -> Result<Vec<Vec<u8>>, String> {
        match self.buffers.len() {
            count if count > most => {
                Err(format!("its {count} instances are past the limit of {most}"))
            }
            _ => Ok(std::mem::take(&mut self.buffers)),
        }
    }

    pub fn machine(&self) -> Machine {
        let uname = |index| self.uname.split(' ').nth(index).map(String::from);
        let version = self.version.as_deref().and_then(|version| version.split(' ').next());
        Machine {
            host: uname(1),
            kernel: uname(2),
            arch: uname(3),
            cpus: self.cpus,
            recorder: version.map(|version| format!("trace-cmd {version}")),
            command: None,
        }
    }
}

/// A number as C writes one. In hexadecimal, it is two's complement.
fn number(text: &[u8]) -> Option<i64> {
    let text = str::from_utf8(text).ok()?.trim();
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok().map(|bits| bits as i64),
        None => text.parse().ok(),
    }
}

/// The name that is in brackets in the text of `trace_clock`.
pub fn chosen(clocks: &[u8]) -> Option<String> {
    let (name, _) = str::from_utf8(until_nul(clocks)).ok()?.split_once('[')?.1.split_once(']')?;
    Some(printable(name))
}

/// An offset and a size.
pub fn range(data: &mut Cursor<'_>) -> Option<Range<u64>> {
    let (offset, size) = (data.u64()?, data.u64()?);
    Some(offset..offset.saturating_add(size))
}

/// The option of an instance in version 7, after the place of its section.
pub fn buffer(mut data: Cursor<'_>) -> Option<(u64, Instance)> {
    let (at, name, clock) = (data.u64()?, printable(data.c_string()?), printable(data.c_string()?));
    let (page_size, count) = (data.u32()?, data.u32().filter(|&count| count <= MAX_CPUS)?);
    let cpu = |_| Some((data.u32().filter(|&cpu| cpu < MAX_CPUS)?, range(&mut data)?));
    let cpus = (0..count).map(cpu).collect::<Option<_>>()?;
    Some((at, Instance { name, clock, page_size, is_compressed: false, cpus }))
}
