//! How long each part of a trace was when we wrote it. Without that, a stream that is missing, or
//! cut between two packets, would pass as whole.

use std::collections::BTreeMap;
use std::fmt::Write;

use tracemill_model::{Setting, Tracer};

use crate::ctf::metadata::uuid_text;

/// A part of a trace. Streams go by their ids, so that their files can be renamed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Member {
    Stream { class: u64, id: u64 },
    Notes,
}

#[derive(Default)]
pub struct Lengths(pub BTreeMap<Member, u64>);

impl Lengths {
    const SETTING: &str = "bytes_written";

    /// Other converters copy the environment and lay the packets out anew. They also choose
    /// another UUID, so the setting starts with the one that it holds for.
    pub fn setting(&self, uuid: [u8; 16]) -> (String, Setting) {
        let mut text = uuid_text(uuid);
        for (member, length) in &self.0 {
            let _ = match member {
                Member::Stream { class, id } => write!(text, " {class}.{id}={length}"),
                Member::Notes => write!(text, " notes={length}"),
            };
        }
        (Self::SETTING.into(), Setting::Text(text))
    }

    /// Nothing, unless we wrote the trace.
    pub fn of(tracer: &Tracer) -> Self {
        let stated = tracer.text(Self::SETTING).zip(tracer.uuid);
        let list = stated.and_then(|(text, uuid)| text.strip_prefix(&uuid_text(uuid)));
        let entry = |word: &str| {
            let (name, length) = word.split_once('=')?;
            let member = match name.split_once('.') {
                Some((class, id)) => {
                    Member::Stream { class: class.parse().ok()?, id: id.parse().ok()? }
                }
                None => (name == "notes").then_some(Member::Notes)?,
            };
            Some((member, length.parse().ok()?))
        };
        Self(list.unwrap_or_default().split(' ').filter_map(entry).collect())
    }
}
