//! Makes RTEMS event records: a [`Stream`] item by item, or all that a simulated [`Board`] sends.

mod board;

use std::io::Write;

use base64::Engine;

pub use self::board::{Board, Switch};

/// The ticks after which a stamp repeats.
pub const WRAP: u64 = 1 << 22;
/// The id of the first idle thread.
pub const IDLE: u32 = 0x0901_0001;
/// The id of the first Classic task.
pub const TASK: u32 = 0x0a01_0001;

/// The numbers that the tests need, in versions 1 to 10. A version that lacks one has 0.
const NUMBERS: [(&str, [u32; 10]); 24] = [
    ("ARCH", [0, 0, 0, 0, 0, 0, 5, 7, 7, 2]),
    ("BSP", [0, 0, 0, 0, 0, 0, 18, 20, 20, 3]),
    ("CALLER", [0, 0, 0, 0, 0, 18, 20, 22, 22, 35]),
    ("FREQUENCY", [14, 13, 21, 21, 21, 33, 37, 43, 44, 4]),
    ("INTERRUPT_ENTRY", [24, 22, 33, 35, 35, 47, 50, 56, 59, 71]),
    ("INTERRUPT_EXIT", [25, 23, 34, 36, 36, 48, 51, 57, 60, 72]),
    ("PER_CPU_COUNT", [8, 42, 62, 72, 72, 94, 99, 107, 110, 6]),
    ("PER_CPU_HEAD", [19, 43, 63, 73, 73, 95, 100, 108, 111, 0]),
    ("PER_CPU_OVERFLOW", [42, 44, 64, 74, 74, 96, 101, 109, 112, 8]),
    ("PER_CPU_TAIL", [98, 45, 65, 75, 75, 97, 102, 110, 113, 0]),
    ("PROCESSOR", [46, 47, 68, 78, 78, 100, 105, 115, 118, 9]),
    ("PROCESSOR_MAXIMUM", [47, 48, 69, 79, 79, 101, 106, 116, 119, 10]),
    ("THREAD_CREATE", [102, 102, 137, 192, 192, 236, 242, 268, 271, 276]),
    ("THREAD_ID", [106, 106, 141, 196, 196, 242, 248, 274, 277, 11]),
    ("THREAD_NAME", [0, 0, 0, 0, 197, 243, 249, 275, 278, 12]),
    ("THREAD_STACK_CURRENT", [117, 117, 152, 209, 210, 261, 267, 293, 296, 299]),
    ("THREAD_START", [120, 120, 155, 212, 213, 264, 270, 296, 299, 302]),
    ("THREAD_SWITCH_IN", [123, 123, 158, 215, 216, 267, 273, 299, 302, 305]),
    ("THREAD_SWITCH_OUT", [124, 124, 159, 216, 217, 268, 274, 300, 303, 306]),
    ("THREAD_TERMINATE", [125, 125, 160, 217, 218, 269, 275, 301, 304, 307]),
    ("UPTIME_HIGH", [134, 134, 171, 228, 229, 284, 291, 317, 320, 322]),
    ("UPTIME_LOW", [135, 135, 172, 229, 230, 285, 292, 318, 321, 323]),
    ("USER_0", [512, 512, 512, 512, 512, 512, 512, 512, 512, 512]),
    ("VERSION", [1, 1, 1, 1, 1, 1, 1, 1, 1, 1]),
];

/// What a stream's header says.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// From 1 to 10.
    pub version: usize,
    /// The target's byte order.
    pub is_big_endian: bool,
    /// Whether its data has 64 bits.
    pub is_wide: bool,
    /// How many CPUs it has.
    pub cpus: usize,
    /// The items in each CPU's ring.
    pub ring: u64,
    /// The counter's frequency.
    pub frequency_hz: u64,
}

impl Default for Header {
    fn default() -> Self {
        Self {
            version: 10,
            is_big_endian: false,
            is_wide: false,
            cpus: 1,
            ring: 1024,
            frequency_hz: 1_000_000,
        }
    }
}

/// A stream that is being written.
#[derive(Clone, Debug)]
pub struct Stream {
    header: Header,
    /// What has been written.
    pub bytes: Vec<u8>,
}

impl Header {
    /// A stream with only this header.
    pub fn start(self) -> Stream {
        let format = 0x11 * (1 + u8::from(self.is_wide) + 2 * u8::from(self.is_big_endian));
        let mut stream = Stream { header: self, bytes: vec![format; 4] };
        stream.put(0x82e1_4ec1, 4);
        stream.item("VERSION", 0, self.version as u64).item(
            "PROCESSOR_MAXIMUM",
            0,
            self.cpus as u64 - 1,
        );
        stream.item("PER_CPU_COUNT", 0, self.ring).item("FREQUENCY", 0, self.frequency_hz);
        stream
    }

    fn width(self) -> usize {
        if self.is_wide { 8 } else { 4 }
    }

    /// The bytes in an item.
    pub fn item_size(self) -> usize {
        4 + self.width()
    }
}

impl Stream {
    fn put(&mut self, value: u64, size: usize) {
        match self.header.is_big_endian {
            true => self.bytes.extend(&value.to_be_bytes()[8 - size..]),
            false => self.bytes.extend(&value.to_le_bytes()[..size]),
        }
    }

    /// Adds an item, when the counter is at `ticks`.
    pub fn item(&mut self, name: &str, ticks: u64, data: u64) -> &mut Self {
        let (_, numbers) = NUMBERS.iter().find(|(known, _)| *known == name).expect("a known event");
        self.put((ticks % WRAP) << 10 | u64::from(numbers[self.header.version - 1]), 4);
        self.put(data, self.header.width());
        self
    }

    /// Opens a chunk of version 10.
    pub fn cpu(&mut self, cpu: usize) -> &mut Self {
        self.item("PROCESSOR", 0, cpu as u64)
    }

    /// Opens a chunk of an earlier version.
    pub fn chunk(&mut self, cpu: usize, tail: u32, head: u32) -> &mut Self {
        self.cpu(cpu).item("PER_CPU_TAIL", 0, tail.into()).item("PER_CPU_HEAD", 0, head.into())
    }

    /// Adds the two items that say that the uptime is `ns`.
    pub fn anchor(&mut self, ticks: u64, ns: u64) -> &mut Self {
        let uptime = (u128::from(ns) << 32).div_ceil(1_000_000_000) as u64;
        self.item("UPTIME_LOW", ticks, uptime & 0xffff_ffff).item(
            "UPTIME_HIGH",
            ticks,
            uptime >> 32,
        )
    }

    /// Adds the three items of a switch.
    pub fn switch(&mut self, ticks: u64, prev: u32, next: u32) -> &mut Self {
        self.item("THREAD_SWITCH_OUT", ticks, prev.into()).item(
            "THREAD_STACK_CURRENT",
            ticks,
            0x100,
        );
        self.item("THREAD_SWITCH_IN", ticks, next.into())
    }

    /// Adds a string, as items called `name`.
    pub fn text(&mut self, name: &str, ticks: u64, text: &str) -> &mut Self {
        for piece in text.as_bytes().chunks(self.header.width()) {
            self.item(
                name,
                ticks,
                piece.iter().rfold(0, |data, &byte| data << 8 | u64::from(byte)),
            );
        }
        self
    }

    /// Names a thread that exists already.
    pub fn thread(&mut self, id: u32, name: &str) -> &mut Self {
        self.item("THREAD_ID", 0, id.into()).text("THREAD_NAME", 0, name)
    }

    /// Makes a thread and starts it.
    pub fn create(&mut self, ticks: u64, id: u32, name: &str) -> &mut Self {
        self.item("THREAD_CREATE", ticks, id.into()).text("THREAD_NAME", ticks, name);
        self.item("THREAD_START", ticks, id.into())
    }
}

/// The lines in which a target dumps `stream` to its console.
pub fn dump(stream: &[u8], is_zlib: bool) -> String {
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    zlib.write_all(if is_zlib { stream } else { &[] }).unwrap();
    let (kind, bytes) =
        if is_zlib { ("BASE64 ZLIB", &zlib.finish().unwrap()[..]) } else { ("BASE64", stream) };
    let lines: String =
        bytes.chunks(57).map(|line| base64::prelude::BASE64_STANDARD.encode(line) + "\n").collect();
    format!("*** BEGIN OF RECORDS {kind} ***\n{lines}*** END OF RECORDS {kind} ***\n")
}
