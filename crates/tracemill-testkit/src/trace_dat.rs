//! Writes trace.dat files, versions 6 and 7.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;

use crate::encoder::Encoder;
use crate::simulator::Record;
use crate::tracefs::{Format, Value, headers, systems};
use crate::{Options, State, Tracepoint, Truth};

const DELTA_BITS: u32 = 27;
const PAGES_IN_A_CHUNK: usize = 3;

/// A file in the making. Its byte order, word size and tracepoints are those of its [`Options`].
pub struct TraceDat {
    /// The machine.
    pub options: Options,
    /// 6 or 7.
    pub version: u8,
    /// `none`, `zstd` or `zlib`, in version 7.
    pub compression: &'static str,
    /// The bytes in a page.
    pub page_size: usize,
    /// The clock of every instance.
    pub clock: &'static str,
    /// The text of `/proc/kallsyms`.
    pub symbols: String,
    /// The text of `printk_formats`.
    pub strings: String,
    /// The saved names of threads.
    pub names: BTreeMap<u32, String>,
    /// More options, each after its id.
    pub notes: Vec<(u16, Vec<u8>)>,
    /// By instance and CPU.
    pub rings: BTreeMap<(&'static str, u32), Ring>,
    /// Every tracepoint that it describes.
    pub formats: Formats,
}

/// The formats of a file's tracepoints.
pub struct Formats(Vec<Format>);

/// The pages of one CPU.
pub struct Ring {
    out: Encoder,
    options: (bool, usize, usize),
    /// Where the open page starts, and whether it follows a loss.
    open: Option<(usize, Option<Option<u64>>)>,
    lost: Option<Option<u64>>,
    ticks: u64,
}

impl Ring {
    /// An event of any type.
    pub fn event(&mut self, ticks: u64, payload: &[u8]) -> &mut Self {
        let words = payload.len().div_ceil(4);
        self.record(ticks, if words > 28 { 0 } else { words as u32 }, payload)
    }

    /// What is left of an event of `length` bytes that a filter rejected.
    pub fn discarded(&mut self, ticks: u64, length: usize) -> &mut Self {
        self.record(ticks, 29, &vec![0xee; length])
    }

    /// An absolute time, which may step back.
    pub fn stamp(&mut self, ticks: u64) -> &mut Self {
        self.make_room(ticks, 8);
        self.long_time(31, ticks & ((1 << 59) - 1));
        self.ticks = ticks;
        self
    }

    /// Ends the page. The next tells of a loss.
    pub fn lose(&mut self, count: Option<u64>) -> &mut Self {
        self.close();
        self.lost = Some(count);
        self
    }

    fn record(&mut self, ticks: u64, kind: u32, payload: &[u8]) -> &mut Self {
        let length = payload.len().next_multiple_of(4);
        self.make_room(ticks, 16 + length);
        let mut delta = ticks - std::mem::replace(&mut self.ticks, ticks);
        if delta >> DELTA_BITS != 0 {
            self.long_time(30, std::mem::take(&mut delta));
        }
        self.word(kind, delta);
        if kind == 0 || kind == 29 {
            self.out.u32(4 + length as u32);
        }
        self.out.raw(payload).align(4);
        self
    }

    fn word(&mut self, kind: u32, delta: u64) {
        let delta = delta as u32 & ((1 << DELTA_BITS) - 1);
        self.out.u32(if self.options.0 { kind << DELTA_BITS | delta } else { delta << 5 | kind });
    }

    fn long_time(&mut self, kind: u32, ticks: u64) {
        self.word(kind, ticks);
        self.out.u32((ticks >> DELTA_BITS) as u32);
    }

    fn make_room(&mut self, ticks: u64, length: usize) {
        let (_, long_size, page_size) = self.options;
        if self.open.is_some_and(|(start, _)| self.out.len() + length + 8 > start + page_size) {
            self.close();
        }
        if self.open.is_none() {
            (self.open, self.ticks) = (Some((self.out.len(), self.lost.take())), ticks);
            self.out.u64(ticks).word(long_size, 0);
        }
    }

    fn close(&mut self) {
        let Some((start, lost)) = self.open.take() else { return };
        let (is_big_endian, long_size, page_size) = self.options;
        let length = (self.out.len() - start - 8 - long_size) as u32;
        let flags = lost.map_or(0, |count| 1 << 31 | u32::from(count.is_some()) << 30);
        self.out.set_u32(start + if is_big_endian { 4 + long_size } else { 8 }, length | flags);
        self.out.word(long_size, lost.flatten().unwrap_or(0)).pad_to(start + page_size);
    }
}

impl TraceDat {
    /// An empty file of version 7.
    pub fn new(options: Options) -> Self {
        let built_in = options.tracepoints.iter().map(|&one| Format::built_in(one, &options));
        let custom = options.custom.iter().map(|(system, text)| Format::custom(system, text));
        let formats = Formats(built_in.chain(custom).collect());
        let (symbols, strings, names, notes, rings) = Default::default();
        let (version, compression, page_size, clock) = (7, "none", 4096, "local");
        Self {
            options,
            version,
            compression,
            page_size,
            clock,
            symbols,
            strings,
            names,
            notes,
            rings,
            formats,
        }
    }

    /// The ring of a CPU. The top instance has no name.
    pub fn ring(&mut self, instance: &'static str, cpu: u32) -> &mut Ring {
        let options = (self.options.big_endian, self.options.long_size, self.page_size);
        let out = self.options.encoder();
        let new = Ring { out, options, open: None, lost: None, ticks: 0 };
        self.rings.entry((instance, cpu)).or_insert(new)
    }

    /// The payload of an event with this id, whose `fields` follow the common ones.
    pub fn payload(&self, id: u16, running: u32, fields: &[u8]) -> Vec<u8> {
        let mut out = self.options.encoder();
        out.u16(id).u16(0).u32(running).raw(fields);
        out.bytes
    }

    /// The payload of a `sched_switch`.
    pub fn switch(&self, prev: u32, state: State, next: u32) -> Vec<u8> {
        let state = Value::Number(self.options.kernel.state_number(state));
        self.encode(
            Tracepoint::Switch,
            prev,
            &[&self.thread(prev)[..], &[state], &self.thread(next)].concat(),
        )
    }

    /// The payload of a `sched_wakeup`.
    pub fn wakeup(&self, running: u32, tid: u32, cpu: u32) -> Vec<u8> {
        self.encode(Tracepoint::Wakeup, running, &[&self.thread(tid)[..], &[cpu.into()]].concat())
    }

    /// The payload of a `sched_stat_runtime` of the running thread.
    pub fn stat_runtime(&self, tid: u32) -> Vec<u8> {
        let times = [Value::Number(1), Value::Number(1)];
        self.encode(Tracepoint::StatRuntime, tid, &[&self.thread(tid)[..2], &times].concat())
    }

    /// With the switches and the wakeups of `truth`, in the top instance.
    pub fn replaying(self, truth: &Truth) -> Self {
        self.replaying_in("", truth)
    }

    /// The same in any instance.
    pub fn replaying_in(self, instance: &'static str, truth: &Truth) -> Self {
        self.replay(instance, truth, |_| true)
    }

    /// The same with only what the kernel's `set_event_pid` keeps for these threads.
    pub fn replaying_only(self, tids: &[u32], truth: &Truth) -> Self {
        self.replay("", truth, |tid| tids.contains(&tid))
    }

    fn replay(
        mut self,
        instance: &'static str,
        truth: &Truth,
        keeps: impl Fn(u32) -> bool,
    ) -> Self {
        self.names = truth.threads.iter().map(|thread| (thread.tid, thread.name.clone())).collect();
        let mut running = HashMap::new();
        for (time_ns, cpu, happening) in truth.records() {
            let running = running.entry(cpu).or_insert(0);
            let (payload, tids) = match happening {
                Record::Switch { prev, state, next } => {
                    *running = next;
                    (self.switch(prev, state, next), [prev, next])
                }
                Record::Wakeup { tid, target } => {
                    (self.wakeup(*running, tid, target), [*running, tid])
                }
            };
            if tids.into_iter().any(&keeps) {
                self.ring(instance, cpu).event(time_ns, &payload);
            }
        }
        self
    }

    fn thread(&self, tid: u32) -> [Value<'static>; 3] {
        let name = self.names.get(&tid).map_or(&b"swapper"[..], |name| name.as_bytes());
        let comm = std::array::from_fn(|at| name.get(at).copied().unwrap_or(0));
        [Value::Comm(comm), tid.into(), 120.into()]
    }

    fn encode(&self, tracepoint: Tracepoint, running: u32, values: &[Value]) -> Vec<u8> {
        let id = self.options.base_id + tracepoint as u16;
        let mut out = self.options.encoder();
        out.raw(&self.payload(id, running, &[]));
        let format = self.formats.0.iter().find(|format| format.id == id);
        format.expect("the tracepoint is declared").encode(values, &mut out);
        out.bytes
    }

    /// The whole file.
    pub fn bytes(mut self) -> Vec<u8> {
        self.rings.values_mut().for_each(Ring::close);
        self.notes.push((4, format!("x86-tsc [{}] global\n\0", self.clock).into()));
        let mut out = self.options.encoder();
        out.raw(b"\x17\x08\x44tracing").c_string(&self.version.to_string());
        out.u8(self.options.big_endian.into())
            .u8(self.options.long_size as u8)
            .u32(self.page_size as u32);
        let mut instances: Vec<_> =
            [""].into_iter().chain(self.rings.keys().map(|key| key.0)).collect();
        instances.dedup();
        match self.version {
            7 => self.version_7(&instances, &mut out),
            _ => self.version_6(&instances, &mut out),
        }
        out.bytes
    }

    fn made(&self, make: impl FnOnce(&mut Encoder)) -> Vec<u8> {
        let mut out = self.options.encoder();
        make(&mut out);
        out.bytes
    }

    /// In the order of version 6, which is that of their ids from 16 up.
    fn sections(&self) -> [Vec<u8>; 6] {
        let names: String =
            self.names.iter().map(|(tid, name)| format!("{tid} {name}\n")).collect();
        let sized = |size, text: &str| {
            self.made(|out| _ = out.word(size, text.len() as u64).raw(text.as_bytes()))
        };
        [
            self.made(|out| headers(&self.options, out)),
            vec![0; 4],
            self.made(|out| systems(&self.formats.0, out)),
            sized(4, &self.symbols),
            sized(4, &self.strings),
            sized(8, &names),
        ]
    }

    /// Fills in the 8 bytes `at` with the present length.
    fn point_here(&self, at: usize, out: &mut Encoder) {
        let place = self.made(|place| _ = place.u64(out.len() as u64));
        out.bytes[at..at + 8].copy_from_slice(&place);
    }

    fn version_6(&self, instances: &[&'static str], out: &mut Encoder) {
        let cpus = self.rings.keys().map(|&(_, cpu)| cpu + 1).max().unwrap_or(1);
        out.raw(&self.sections().concat()).u32(cpus).c_string("options  ");
        self.notes.iter().for_each(|(id, data)| option(*id, data, out));
        let mut pointers = BTreeMap::new();
        for &name in &instances[1..] {
            pointers.insert(name, out.len() + 6);
            option(3, &self.made(|data| _ = data.u64(0).c_string(name)), out);
        }
        out.u16(0);
        for &name in instances {
            pointers.get(name).inspect(|&&at| self.point_here(at, out));
            let clock = format!("[{}]", self.clock);
            let pages = |cpu| self.rings.get(&(name, cpu)).map_or(&[][..], |ring| &ring.out.bytes);
            let table_end = out.c_string("flyrecord").len() + 16 * cpus as usize + 8 + clock.len();
            let mut at = table_end.next_multiple_of(self.page_size);
            for cpu in 0..cpus {
                out.u64(at as u64).u64(pages(cpu).len() as u64);
                at += pages(cpu).len();
            }
            out.u64(clock.len() as u64).raw(clock.as_bytes()).align(self.page_size);
            (0..cpus).for_each(|cpu| _ = out.raw(pages(cpu)));
        }
    }

    fn version_7(&self, instances: &[&'static str], out: &mut Encoder) {
        let is_packed = self.compression != "none";
        let mut pointer = out.c_string(self.compression).c_string("").len();
        out.u64(0);
        let mut options = self.options.encoder();
        for (id, content) in (16..).zip(self.sections()) {
            option(id, &self.made(|data| _ = data.u64(out.len() as u64)), &mut options);
            let content = if is_packed { self.packed(&content) } else { content };
            out.u16(id).u16(is_packed.into()).u32(0).u64(content.len() as u64).raw(&content);
        }
        self.notes.iter().for_each(|(id, data)| option(*id, data, &mut options));
        // As from trace-cmd, the tables of CPUs come after all the data.
        for instances in [&[], instances] {
            for &name in instances {
                option(3, &self.buffer(name, out), &mut options);
            }
            option(0, &[0; 8], &mut options);
            self.point_here(pointer, out);
            out.u16(0)
                .u16(0)
                .u32(0)
                .u64(options.len() as u64)
                .raw(&std::mem::take(&mut options.bytes));
            pointer = out.len() - 8;
        }
    }

    /// Writes the data of an instance, and gives its option.
    fn buffer(&self, name: &str, out: &mut Encoder) -> Vec<u8> {
        let rings: Vec<_> = self.rings.iter().filter(|((of, _), _)| *of == name).collect();
        let (mut table, is_packed) = (self.options.encoder(), self.compression != "none");
        table.u64(out.len() as u64).c_string(name).c_string(self.clock);
        table.u32(self.page_size as u32).u32(rings.len() as u32);
        let start = out.u16(3).u16(is_packed.into()).u32(0).u64(0).len();
        for (&(_, cpu), Ring { out: pages, .. }) in rings {
            let at = out.align(self.page_size).len();
            if is_packed {
                let chunks = pages.bytes.chunks(PAGES_IN_A_CHUNK * self.page_size);
                out.u32(chunks.len() as u32);
                chunks.for_each(|chunk| _ = out.raw(&self.packed(chunk)));
            } else {
                out.raw(&pages.bytes);
            }
            // trace-cmd leaves the count of chunks out of the size.
            table.u32(cpu).u64(at as u64).u64((out.len() - at - 4 * usize::from(is_packed)) as u64);
        }
        let size = self.made(|size| _ = size.u64((out.len() - start) as u64));
        out.bytes[start - 8..start].copy_from_slice(&size);
        table.bytes
    }

    fn packed(&self, bytes: &[u8]) -> Vec<u8> {
        let packed = match self.compression {
            "zstd" => zstd::bulk::compress(bytes, 1),
            _ => {
                let mut encoder =
                    flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(bytes).and_then(|()| encoder.finish())
            }
        };
        let packed = packed.expect("compressing in memory does not fail");
        self.made(|out| _ = out.u32(packed.len() as u32).u32(bytes.len() as u32).raw(&packed))
    }
}

fn option(id: u16, data: &[u8], out: &mut Encoder) {
    out.u16(id).u32(data.len() as u32).raw(data);
}
