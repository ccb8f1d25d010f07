//! Writes traces in the LTT formats 2.3 to 2.6. It reads no format string: a test says how each
//! value is stored.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use crate::encoder::Encoder;
use crate::simulator::Record;
use crate::{Kernel, Truth};

const HEADER: usize = 68;
const LOW_BITS: u32 = 27;

/// A value as it is stored.
#[derive(Clone, Copy, Debug)]
pub enum Stored<'a> {
    /// The low bytes of a number: 1, 2, 4 or 8.
    Int(usize, i64),
    /// Bytes and a NUL.
    Text(&'a [u8]),
}

/// The form of an event's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The shortest that can tell its id and its time.
    Shortest,
    /// The shortest that can tell its id, even if the time then comes out wrong.
    LowBits,
    /// With its size.
    Sized,
    /// With its size and the whole counter.
    Full,
}

/// A trace in the making.
#[derive(Clone, Debug)]
pub struct Ltt {
    /// The version is 2.`minor`.
    pub minor: u8,
    /// Its byte order.
    pub is_big_endian: bool,
    /// The bytes in a `long` and in a pointer.
    pub word: u8,
    /// 0 for a packed trace.
    pub alignment: u8,
    /// The counter runs at the first over the second.
    pub frequency: (u64, u32),
    /// The bytes in a sub-buffer, at most.
    pub size: usize,
    /// By name.
    pub files: BTreeMap<String, File>,
}

/// One channel on one CPU.
#[derive(Clone, Debug, Default)]
pub struct File {
    /// Its sub-buffers that are closed.
    pub bytes: Vec<u8>,
    /// What the next header says of events lost.
    pub events_lost: u32,
    /// The same for corrupt sub-buffers.
    pub corrupt: u32,
    /// When the open sub-buffer began.
    pub begin: u64,
    events: Vec<u8>,
    cycles: u64,
}

impl Default for Ltt {
    fn default() -> Self {
        let (frequency, files) = ((1_000_000_000, 1), BTreeMap::new());
        Self { minor: 6, is_big_endian: false, word: 4, alignment: 0, frequency, size: 4096, files }
    }
}

impl Ltt {
    /// The id that [`Ltt::with_scheduler`] gives to `kernel.sched_schedule`.
    pub const SWITCH: u16 = 3;
    /// The same for `kernel.sched_try_wakeup`.
    pub const WAKEUP: u16 = 40;

    /// The file called `name`, which is made if it is new.
    pub fn file(&mut self, name: &str) -> &mut File {
        self.files.entry(name.into()).or_default()
    }

    /// Writes the record that gives `channel.name` its id.
    pub fn identify(&mut self, name: &str, id: u16) {
        let (channel, name) = name.split_once('.').expect("a name has its channel");
        let mut values = vec![
            Stored::Text(channel.as_bytes()),
            Stored::Text(name.as_bytes()),
            Stored::Int(2, id.into()),
        ];
        let sizes = [4, self.word, self.word, self.word, self.alignment];
        values.extend(sizes.map(|size| Stored::Int(1, size.into())));
        self.event("metadata_0", 1, 0, &values);
    }

    /// Writes the record that gives `channel.name` its format, in `file`.
    pub fn format(&mut self, file: &str, name: &str, format: &str) {
        let (channel, name) = name.split_once('.').expect("a name has its channel");
        self.event(file, 1, 1, &[channel, name, format].map(|text| Stored::Text(text.as_bytes())));
    }

    /// Writes both records.
    pub fn marker(&mut self, name: &str, id: u16, format: &str) {
        self.identify(name, id);
        self.format("metadata_0", name, format);
    }

    /// With the markers of switches, wakeups and the state dump.
    pub fn with_scheduler(mut self) -> Self {
        self.marker(
            "kernel.sched_schedule",
            Self::SWITCH,
            "prev_pid %d next_pid %d prev_state #2d%ld",
        );
        self.marker("kernel.sched_try_wakeup", Self::WAKEUP, "pid %d cpu_id %u state #2d%ld");
        self.marker("task_state.process_state", 0, "pid %d name %s tgid %d");
        self
    }

    /// A thread in the state dump.
    pub fn thread(&mut self, tid: u32, pid: u32, name: &str) {
        let values =
            [Stored::Int(4, tid.into()), Stored::Text(name.as_bytes()), Stored::Int(4, pid.into())];
        self.event("task_state_0", 2, 0, &values);
    }

    /// A switch or a wakeup, by its id: both have two numbers and a state.
    pub fn scheduler_event(
        &mut self,
        file: &str,
        cycles: u64,
        id: u16,
        [first, second, state]: [u32; 3],
    ) {
        let values = [(4, first), (4, second), (2, state)];
        self.event(file, cycles, id, &values.map(|(size, value)| Stored::Int(size, value.into())));
    }

    /// With the threads, the switches and the wakeups of `truth`.
    pub fn replaying(self, truth: &Truth) -> Self {
        let mut trace = self.with_scheduler();
        truth.threads.iter().for_each(|thread| trace.thread(thread.tid, thread.pid, &thread.name));
        for (time_ns, cpu, happening) in truth.records() {
            let (id, values) = match happening {
                // Linux 2.6 does not mark a preemption.
                Record::Switch { prev, state, next } => {
                    (Self::SWITCH, [prev, next, Kernel::Old.state_number(state) as u32 % 1024])
                }
                Record::Wakeup { tid, target } => (Self::WAKEUP, [tid, target, 1]),
            };
            trace.scheduler_event(&format!("kernel_{cpu}"), time_ns, id, values);
        }
        trace
    }

    /// An event with the shortest header.
    pub fn event(&mut self, file: &str, cycles: u64, id: u16, values: &[Stored<'_>]) {
        self.event_in(Form::Shortest, file, cycles, id, values);
    }

    /// An event with any header.
    pub fn event_in(
        &mut self,
        form: Form,
        file: &str,
        cycles: u64,
        id: u16,
        values: &[Stored<'_>],
    ) {
        let mut payload = Encoder::new(self.is_big_endian);
        let mut largest = 1;
        for value in values {
            match *value {
                Stored::Text(text) => payload.raw(text).u8(0),
                Stored::Int(size, number) => {
                    largest = largest.max(size);
                    payload.align(self.aligned(size));
                    match size {
                        1 => payload.u8(number as u8),
                        2 => payload.u16(number as u16),
                        _ => payload.word(size, number as u64),
                    }
                }
            };
        }
        let (used, latest) = (self.file(file).events.len(), self.file(file).cycles);
        if used + payload.len() + 40 > self.size && used > 0 {
            self.close(file, latest);
        }
        let (word, long, start) = (self.aligned(4), self.aligned(8), self.aligned(largest));
        let mut out = Encoder::new(self.is_big_endian);
        let file = self.file(file);
        if file.events.is_empty() {
            (file.events, file.cycles) = (vec![0; HEADER], file.begin);
        }
        let is_far = cycles.wrapping_sub(file.cycles) >> LOW_BITS != 0 && form != Form::LowBits;
        let tag = match form {
            _ if is_far => 29,
            Form::Full => 29,
            Form::Sized => 30,
            _ if id > 28 => 31,
            _ => id.into(),
        };
        out.bytes = std::mem::take(&mut file.events);
        out.align(word).u32(tag << LOW_BITS | cycles as u32 & ((1 << LOW_BITS) - 1));
        match (tag, payload.len()) {
            (..29, _) => &mut out,
            (31, _) => out.u16(id),
            (_, size @ ..0xffff) => out.u16(id).u16(size as u16),
            (_, size) => out.u16(id).u16(0xffff).u32(size as u32),
        };
        if tag == 29 {
            out.align(long).u64(cycles);
        }
        out.align(start).raw(&payload.bytes);
        (file.events, file.cycles) = (out.bytes, cycles);
    }

    fn aligned(&self, size: usize) -> usize {
        match (self.alignment, self.minor) {
            (0, _) => 1,
            (_, 4 | 5) => size,
            (most, _) => size.min(most.into()),
        }
    }

    /// Closes the open sub-buffer of `file`, an empty one if need be, at the cycle `end`.
    pub fn close(&mut self, file: &str, end: u64) {
        let Self { minor, is_big_endian, word, alignment, frequency, size, .. } = *self;
        let (file, mut out) = (self.file(file), Encoder::new(is_big_endian));
        let events = std::mem::take(&mut file.events);
        let used = events.len().max(HEADER);
        let size = if minor < 5 { size } else { used.next_multiple_of(256) };
        out.u64(file.begin).u64(end).u32(0x00d6_b7ed).raw(&[2, minor, word, alignment]);
        out.u64(1_300_000_000).u64(250_000).u64(frequency.0).u32(frequency.1);
        out.u32(if minor < 5 { size - used } else { used } as u32).u32(size as u32);
        out.u32(file.events_lost).u32(file.corrupt).raw(events.get(HEADER..).unwrap_or_default());
        // What follows the events is left over from earlier ones.
        out.bytes.resize(size, 0x55);
        file.bytes.append(&mut out.bytes);
        file.begin = end;
    }

    /// Closes every open sub-buffer.
    pub fn finish(&mut self) {
        let end = self.files.values().map(|file| file.cycles).max().unwrap_or(0);
        let open = self.files.iter().filter(|(_, file)| !file.events.is_empty());
        for name in open.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.close(&name, end);
        }
    }

    /// Writes the files into `folder`.
    pub fn write(mut self, folder: &Path) -> io::Result<()> {
        self.finish();
        std::fs::create_dir_all(folder)?;
        self.files
            .iter()
            .try_for_each(|(name, file)| std::fs::write(folder.join(name), &file.bytes))
    }
}
