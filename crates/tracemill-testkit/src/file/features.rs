//! The feature sections, which describe the machine and the recording.

use super::abi;
use super::attrs::{ATTR_SIZE, Attrs};
use crate::Options;
use crate::encoder::Encoder;
use crate::tracefs::tracing_data;

pub(super) const TRACING_DATA: usize = 1;
const HOSTNAME: usize = 3;
const OSRELEASE: usize = 4;
const ARCH: usize = 6;
const NRCPUS: usize = 7;
const CMDLINE: usize = 11;
const EVENT_DESC: usize = 12;
const CLOCKID: usize = 23;
const DIR_FORMAT: usize = 24;
const COMPRESSED: usize = 27;
const CLOCK_DATA: usize = 29;
/// What perf 6.1 sends down a pipe to say that no features follow.
pub(super) const LAST_FEATURE: usize = 32;

pub(super) struct Feature {
    pub bit: usize,
    pub bytes: Vec<u8>,
}

/// The features of a recording, in the order of their bits.
pub(super) fn features(options: &Options, attrs: &Attrs) -> Vec<Feature> {
    let mut features = Vec::new();
    let mut add = |bit, write: &dyn Fn(&mut Encoder) -> &mut Encoder| {
        let mut out = options.encoder();
        write(&mut out);
        features.push(Feature { bit, bytes: out.bytes });
    };
    if !attrs.formats.is_empty() {
        add(TRACING_DATA, &|out| out.raw(&tracing_data(options, &attrs.formats)));
    }
    add(HOSTNAME, &|out| string(out, &options.hostname));
    let release = options.os_release.as_deref().unwrap_or(options.kernel.release());
    add(OSRELEASE, &|out| string(out, release));
    add(ARCH, &|out| string(out, architecture(options)));
    add(NRCPUS, &|out| out.u32(options.cpus).u32(options.cpus));
    add(CMDLINE, &|out| {
        let words = &options.cmdline;
        words.iter().fold(out.u32(words.len() as u32), |out, word| string(out, word))
    });
    add(EVENT_DESC, &|out| event_descriptions(out, options, attrs));
    if options.clock_data.is_some() {
        let resolution_ns = 1;
        add(CLOCKID, &|out| out.u64(resolution_ns));
    }
    let version = 1;
    if options.folder {
        add(DIR_FORMAT, &|out| out.u64(version.into()));
    }
    if options.zstd_chunk.is_some() {
        // perf sizes its buffer for one decompressed record by the ring size given here.
        let (zstd, level, ratio, ring_size) = (1, 1, 8, 516 * 1024);
        add(COMPRESSED, &|out| out.u32(0).u32(zstd).u32(level).u32(ratio).u32(ring_size));
    }
    if let Some((wall_ns, clock_ns)) = options.clock_data {
        add(CLOCK_DATA, &|out| {
            out.u32(version).u32(abi::CLOCK_MONOTONIC).u64(wall_ns).u64(clock_ns)
        });
    }
    features
}

fn architecture(options: &Options) -> &'static str {
    match (options.big_endian, options.long_size) {
        (false, 8) => "x86_64",
        (false, _) => "armv7l",
        (true, 8) => "ppc64",
        (true, _) => "ppc",
    }
}

fn string<'a>(out: &'a mut Encoder, text: &str) -> &'a mut Encoder {
    let size = (text.len() + 1).next_multiple_of(64);
    let end = out.len() + 4 + size;
    out.u32(size as u32).c_string(text).pad_to(end)
}

fn event_descriptions<'a>(
    out: &'a mut Encoder,
    options: &Options,
    attrs: &Attrs,
) -> &'a mut Encoder {
    out.u32(attrs.count() as u32).u32(ATTR_SIZE as u32);
    for attr in 0..attrs.count() {
        attrs.encode(attr, options, out);
        string(out.u32(attrs.ids(attr).count() as u32), &attrs.name(attr));
        attrs.ids(attr).fold(&mut *out, Encoder::u64);
    }
    out
}
