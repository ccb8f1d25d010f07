//! A trace's metadata, in one form for CTF 1.8 and CTF 2, read and written.
//!
//! ```text
//! container ─▶ tsdl ─┬─▶ resolve ─▶ Metadata ─▶ tsdl::emit, json::emit
//!          └─▶ json ─┘
//! ```

mod class;
mod container;
pub mod json;
pub mod resolve;
pub mod tsdl;

use std::collections::BTreeMap;
use std::fmt;

use tracemill_model::{Counter, Scope, Setting};

pub use self::class::{
    Budget, Class, Encoding, Length, Meaning, Member, Number, Ranges, Reference, Role, Start,
    Struct, Variant,
};
pub use self::container::is_metadata;

/// The two versions of the Common Trace Format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    /// CTF 1.8, whose metadata is TSDL.
    #[default]
    V1_8,
    /// CTF 2, whose metadata is JSON.
    V2,
}

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    pub version: Version,
    /// What the packets carry.
    pub uuid: Option<[u8; 16]>,
    /// What the chunks of one trace share.
    pub identity: Option<String>,
    pub environment: Vec<(String, Setting)>,
    pub packet_header: Option<Class>,
    /// By the name that streams know them by.
    pub clocks: BTreeMap<String, Counter>,
    pub streams: BTreeMap<u64, StreamClass>,
}

#[derive(Clone, Debug, Default)]
pub struct StreamClass {
    pub clock: Option<String>,
    pub packet_context: Option<Class>,
    pub header: Option<Class>,
    pub common_context: Option<Class>,
    pub events: BTreeMap<u64, EventClass>,
}

#[derive(Clone, Debug, Default)]
pub struct EventClass {
    pub name: Option<String>,
    pub log_level: Option<i64>,
    pub emf_uri: Option<String>,
    pub specific_context: Option<Class>,
    pub payload: Option<Class>,
}

/// Each scope with its name in TSDL and in CTF 2.
pub const SCOPES: [(Scope, &str, &str); 6] = [
    (Scope::PacketHeader, "trace.packet.header", "packet-header"),
    (Scope::PacketContext, "stream.packet.context", "packet-context"),
    (Scope::Header, "stream.event.header", "event-record-header"),
    (Scope::CommonContext, "stream.event.context", "event-record-common-context"),
    (Scope::SpecificContext, "event.context", "event-record-specific-context"),
    (Scope::Payload, "event.fields", "event-record-payload"),
];

/// A byte offset in the metadata's text.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position(usize);

/// Why metadata is refused.
#[derive(Debug)]
pub struct MetadataError(Position, String);

impl Position {
    fn error(self, problem: impl fmt::Display) -> MetadataError {
        MetadataError(self, problem.to_string())
    }
}

impl Metadata {
    /// Reads the content of a `metadata` file.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let (text, order) = container::unpack(bytes)?;
        let parsed = match text.trim_start().starts_with(json::SEPARATOR) {
            true => json::parse(&text),
            false => tsdl::parse(&text, order),
        };
        parsed.and_then(resolve::resolve).map_err(|MetadataError(Position(offset), problem)| {
            let before = &text[..text.floor_char_boundary(offset)];
            let column = before.chars().rev().take_while(|&character| character != '\n').count();
            format!("line {}, column {}: {problem}", before.matches('\n').count() + 1, column + 1)
        })
    }
}

/// `counter` with `ticks` added to an offset of `seconds`, unless that is out of range.
pub fn with_offset(counter: Counter, seconds: i128, ticks: i128) -> Option<Counter> {
    let frequency = i128::from(counter.frequency_hz);
    let offset_seconds = (seconds + ticks.checked_div_euclid(frequency)?).try_into().ok()?;
    Some(Counter { offset_seconds, offset_ticks: ticks.rem_euclid(frequency) as u64, ..counter })
}

/// Refuses a declaration that has `replaced` an earlier one.
fn once<T>(replaced: Option<T>, what: &str) -> Result<(), String> {
    replaced.map_or(Ok(()), |_| Err(format!("there is already {what}")))
}

fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    let is_shaped = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && !text.contains('+');
    let number = u128::from_str_radix(&text.replace('-', ""), 16).ok();
    number.filter(|_| is_shaped).map(u128::to_be_bytes)
}

pub fn uuid_text(uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
