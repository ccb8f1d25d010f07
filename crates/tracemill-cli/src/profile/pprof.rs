//! pprof's `profile.proto`, compressed as its tools expect.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use tracemill::output::Proto;
use tracemill::printable;
use tracemill::sched::explain::OffCpuProfile;

use super::frames;

const SAMPLE_TYPE: u32 = 1;
const SAMPLE: u32 = 2;
const LOCATION: u32 = 4;
const FUNCTION: u32 = 5;
const STRING_TABLE: u32 = 6;
const DURATION_NANOS: u32 = 10;
const COMMENT: u32 = 13;

/// A name's index in the table of strings is the id of its function and of its location too.
#[derive(Default)]
struct Profile<'a> {
    out: Proto,
    strings: HashMap<Cow<'a, str>, u64>,
}

impl<'a> Profile<'a> {
    fn string(&mut self, text: impl Into<Cow<'a, str>>) -> u64 {
        let next = self.strings.len() as u64;
        *self.strings.entry(text.into()).or_insert_with_key(|text| {
            self.out.text(STRING_TABLE, printable(text.as_bytes()));
            next
        })
    }
}

pub fn profile(
    OffCpuProfile { stacks, coverage, .. }: &OffCpuProfile,
    notes: &[String],
) -> Vec<u8> {
    let mut profile = Profile::default();
    let [_, kind, unit] = ["", "off_cpu", "nanoseconds"].map(|text| profile.string(text));
    profile.out.message(SAMPLE_TYPE, |out| pair(out, kind, unit));
    for stack in stacks {
        // The id 0, which an empty name would have, is not allowed.
        let name = |(_, name): (_, Cow<'_, str>)| {
            if name.is_empty() { "?".into() } else { name.into_owned() }
        };
        let ids: Vec<_> = frames(stack).rev().map(|frame| profile.string(name(frame))).collect();
        profile.out.message(SAMPLE, |out| {
            out.message(1, |out| ids.iter().for_each(|&id| out.varint(id)));
            out.uint(2, stack.ns.min(i64::MAX as u64));
        });
    }
    for id in 1..profile.strings.len() as u64 {
        profile.out.message(FUNCTION, |out| pair(out, id, id));
        profile.out.message(LOCATION, |out| {
            out.uint(1, id);
            out.message(4, |line| line.uint(1, id));
        });
    }
    for note in notes {
        let index = profile.string(note.as_str());
        profile.out.uint(COMMENT, index);
    }
    coverage.iter().for_each(|coverage| profile.out.uint(DURATION_NANOS, coverage.duration_ns()));
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    let written = packed.write_all(profile.out.as_bytes()).and_then(|()| packed.finish());
    written.expect("writing to memory does not fail")
}

/// The first two fields of a message: a type and its unit, or a function's id and its name.
fn pair(out: &mut Proto, first: u64, second: u64) {
    out.uint(1, first);
    out.uint(2, second);
}
