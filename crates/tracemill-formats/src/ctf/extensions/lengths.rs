//! How long each part of a trace was when we wrote it. Without that, a stream that is missing, or
//! cut between two packets, would pass as whole.

use std::collections::BTreeMap;
use std::fmt::Write;

use tracemill_model::{Setting, Tracer};

use crate::ctf::metadata::uuid_text;

const SETTING: &str = "bytes_written";
/// Keeps the setting well within a fragment of CTF 2.
const MAX_STREAMS: usize = 8192;

/// A stream's bytes, its clock's readings at its start and its end, and its CPU.
#[derive(Clone, Copy)]
pub struct Span {
    pub bytes: u64,
    pub first: u64,
    pub last: u64,
    pub cpu: Option<u32>,
}

#[derive(Default)]
pub struct Lengths {
    /// By class and id, so that files can be renamed.
    pub streams: BTreeMap<[u64; 2], Span>,
    pub notes: Option<u64>,
}

impl Lengths {
    /// Other converters copy the environment and lay the packets out anew. They also choose
    /// another UUID, so the setting starts with the one that it holds for.
    pub fn setting(&self, uuid: [u8; 16]) -> (String, Setting) {
        let mut text = uuid_text(uuid);
        for ([class, id], Span { bytes, first, last, cpu }) in self.streams.iter().take(MAX_STREAMS)
        {
            let _ = write!(text, " {class}.{id}={bytes}@{first}-{last}");
            text.extend(cpu.map(|cpu| format!("/{cpu}")));
        }
        text.extend(self.notes.map(|bytes| format!(" notes={bytes}")));
        (SETTING.into(), Setting::Text(text))
    }

    fn list(tracer: &Tracer) -> Option<&str> {
        tracer.text(SETTING)?.strip_prefix(&uuid_text(tracer.uuid?))
    }

    /// Whether we wrote the trace.
    pub fn are_stated_by(tracer: &Tracer) -> bool {
        Self::list(tracer).is_some()
    }

    /// Nothing, unless we wrote the trace.
    pub fn of(tracer: &Tracer) -> Self {
        let list = Self::list(tracer);
        let words = || list.unwrap_or_default().split(' ');
        let stream = |word: &str| {
            let mut numbers = word.split(['.', '=', '@', '-', '/']);
            let mut next = || numbers.next()?.parse().ok();
            let [class, id, bytes, first, last] = [next()?, next()?, next()?, next()?, next()?];
            let cpu = next().and_then(|cpu: u64| cpu.try_into().ok());
            Some(([class, id], Span { bytes, first, last, cpu }))
        };
        let notes = words().find_map(|word| word.strip_prefix("notes=")?.parse().ok());
        Self { streams: words().filter_map(stream).take(MAX_STREAMS).collect(), notes }
    }
}
