//! Folders of CTF, laid out as LTTng does.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;
use tracemill::convert::{Conversion, Format};
use tracemill::listing::{self, Listing};
use tracemill::{Result, Trace};

use crate::support::{json_lines, listed};

pub const FORMATS: [Format; 2] = [Format::Ctf, Format::Ctf2];

/// Everything but the environment and the events.
pub const LTTNG: &str = r#"/* CTF 1.8 */
typealias integer { size = 8; align = 8; } := uint8_t;
typealias integer { size = 8; align = 8; encoding = UTF8; } := char;
typealias integer { size = 32; align = 8; } := uint32_t;
typealias integer { size = 32; align = 8; signed = 1; } := int;
typealias integer { size = 64; align = 8; } := unsigned long;
trace {
    major = 1; minor = 8; byte_order = le;
    uuid = "00000000-0000-0000-0000-000000000001";
    packet.header := struct { uint32_t magic; uint32_t stream_instance_id; };
};
clock { name = monotonic; offset = 1700000000000000000; };
typealias integer { size = 64; align = 8; map = clock.monotonic.value; } := time64;
stream {
    packet.context := struct {
        time64 timestamp_begin; time64 timestamp_end;
        unsigned long content_size, packet_size, packet_seq_num;
        uint8_t events_discarded; uint32_t cpu_id;
    };
    event.header := struct {
        enum : integer { size = 5; } { compact = 0 ... 30, extended = 31 } id;
        variant <id> {
            struct { integer { size = 27; map = clock.monotonic.value; } timestamp; } compact;
            struct { uint32_t id; time64 timestamp; } extended;
        } v;
    } align(8);
};
"#;
pub const TICK: &str = "event { name = tick; id = 0; fields := struct { uint32_t _n; }; };\n";
/// The bytes of a packet before its first event.
pub const HEAD: usize = 53;

#[derive(Clone, Default)]
pub struct Packet {
    pub cpu: u32,
    pub sequence: u64,
    pub discarded: u8,
    pub begin: u64,
    pub end: u64,
    events: Vec<u8>,
    latest: u64,
}

impl Packet {
    pub fn new(cpu: u32, sequence: u64, begin: u64) -> Self {
        Self { cpu, sequence, begin, end: begin, latest: begin, ..Self::default() }
    }

    /// A packet with a `tick` at each of `times`, whose `n` is its time.
    pub fn ticks(cpu: u32, sequence: u64, times: &[u64]) -> Self {
        let empty = Self::new(cpu, sequence, times[0]);
        times
            .iter()
            .fold(empty, |packet, &time| packet.event(0, time, &(time as u32).to_le_bytes()))
    }

    pub fn event(mut self, id: u32, time: u64, payload: &[u8]) -> Self {
        match time.checked_sub(self.latest) {
            Some(..0x800_0000) if id < 31 => {
                self.events.extend((id | (time as u32) << 5).to_le_bytes())
            }
            _ => self.events.extend([&[31][..], &id.to_le_bytes(), &time.to_le_bytes()].concat()),
        }
        self.events.extend(payload);
        Self { latest: time, end: time.max(self.end), ..self }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let content = HEAD + self.events.len();
        let total = content.next_multiple_of(64);
        let words = [self.begin, self.end, 8 * content as u64, 8 * total as u64, self.sequence];
        let mut bytes = [0xc1fc_1fc1, self.cpu].map(u32::to_le_bytes).concat();
        bytes.extend(words.map(u64::to_le_bytes).concat());
        bytes.extend([&[self.discarded][..], &self.cpu.to_le_bytes(), &self.events].concat());
        bytes.resize(total, 0);
        bytes
    }
}

pub fn file(packets: &[Packet]) -> Vec<u8> {
    packets.iter().flat_map(Packet::bytes).collect()
}

pub struct Folder(TempDir);

impl Folder {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn new(metadata: impl AsRef<[u8]>) -> Self {
        Self::empty().with("metadata", metadata)
    }

    /// A trace of `tick` events, with a file for each of `streams`.
    pub fn ticks(streams: &[&[Packet]]) -> Self {
        let with = |folder: Self, (index, packets): (usize, &&[Packet])| {
            folder.with(&format!("chan_{index}"), file(packets))
        };
        streams.iter().enumerate().fold(Self::new([LTTNG, TICK].concat()), with)
    }

    pub fn with(self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        let path = self.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
        self
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub fn try_open(&self) -> Result<Trace> {
        tracemill::open(self.path())
    }

    pub fn open(&self) -> Trace {
        self.try_open().unwrap()
    }

    pub fn json(&self) -> Vec<Value> {
        json_lines(&mut self.open(), Listing::default()).unwrap()
    }

    /// The payload of each event, from a trace that must be whole.
    pub fn fields(&self) -> Vec<Value> {
        let mut trace = self.open();
        let lines = json_lines(&mut trace, Listing::default()).unwrap();
        assert!(trace.is_complete(), "{:?}", trace.infos()[0].damage);
        lines.into_iter().map(|mut line| line["fields"].take()).collect()
    }

    pub fn babeltrace(&self) -> String {
        listed(
            &mut self.open(),
            &Listing { format: listing::Format::Babeltrace, ..Listing::default() },
        )
        .unwrap()
    }

    pub fn converted(&self, format: Format) -> Self {
        converted(&mut self.open(), &Conversion { format, ..Conversion::default() })
    }

    pub fn metadata(&self) -> String {
        fs::read_to_string(self.join("metadata")).unwrap()
    }
}

pub fn converted(trace: &mut Trace, conversion: &Conversion) -> Folder {
    let folder = Folder::empty();
    conversion.write(trace, folder.path()).unwrap();
    folder
}

/// CTF 2 metadata with one event, whose payload has `members`, after any other `fragments`.
pub fn ctf2(fragments: &[Value], members: Vec<(&str, Value)>) -> String {
    let members: Vec<_> = members
        .into_iter()
        .map(|(name, class)| serde_json::json!({"name": name, "field-class": class}))
        .collect();
    let own = serde_json::json!([
        {"type": "preamble", "version": 2},
        {"type": "data-stream-class"},
        {"type": "event-record-class", "name": "e", "payload-field-class": {"type": "structure", "member-classes": members}},
    ]);
    let all = [&own[0]].into_iter().chain(fragments).chain([&own[1], &own[2]]);
    all.map(|fragment| format!("\x1e{fragment:#}\n")).collect()
}
