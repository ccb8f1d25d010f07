//! What a recording says about itself, as header features.

use std::collections::BTreeMap;

use tracemill_model::Machine;

use super::PIECE;
use super::records::Put;
use crate::perf::metadata::feature;

const CLOCK_MONOTONIC: u32 = 1;
const ZSTD: u32 = 1;

/// All that is known of a recording before its first event. Its clock is `CLOCK_MONOTONIC`.
#[derive(Clone, Debug, Default)]
pub struct Description {
    /// The events. Their records must carry the ids of [`Description::id`].
    pub events: Vec<EventSetup>,
    /// The formats of those that are tracepoints, if any are.
    pub tracing: Option<TracingData>,
    /// The machine. Its `command` is not used.
    pub machine: Machine,
    /// One more than the highest number that a CPU can have.
    pub possible_cpus: u32,
    /// The recorder's command line.
    pub command: Vec<String>,
    /// Readings of the wall clock and of the events' clock at one moment.
    pub clock_pair: (u64, u64),
}

/// One event, as it was opened.
#[derive(Clone, Debug)]
pub struct EventSetup {
    /// Its name.
    pub name: String,
    /// Its `perf_event_attr`. All must have the same size.
    pub attr: Vec<u8>,
}

/// The files of tracefs that describe some tracepoints.
#[derive(Clone, Debug, Default)]
pub struct TracingData {
    /// The size of a page of memory.
    pub page_size: u32,
    /// `events/header_page`.
    pub header_page: Vec<u8>,
    /// `events/header_event`.
    pub header_event: Vec<u8>,
    /// The `format` files, by subsystem.
    pub formats: BTreeMap<String, Vec<Vec<u8>>>,
    /// `printk_formats`, which may be left empty.
    pub kernel_strings: Vec<u8>,
}

impl Description {
    /// The id in the records of the event at `index`. The kernel's own ids differ by CPU and
    /// thread, and a CPU that comes online would bring some that the header does not list.
    pub fn id(index: usize) -> u64 {
        index as u64 + 1
    }

    /// The features with their numbers, in order.
    pub(super) fn features(&self, zstd_level: Option<i32>) -> Vec<(u64, Vec<u8>)> {
        let Machine { host, kernel, arch, cpus, recorder, .. } = &self.machine;
        let mut features = BTreeMap::<u64, Vec<u8>>::new();
        features.extend(self.tracing.as_ref().map(|data| (feature::TRACING_DATA, data.encode())));
        let texts = [
            (feature::HOSTNAME, host),
            (feature::OSRELEASE, kernel),
            (feature::VERSION, recorder),
            (feature::ARCH, arch),
        ];
        for (id, text) in texts {
            string(features.entry(id).or_default(), text.as_deref().unwrap_or_default());
        }
        let counts = [self.possible_cpus, cpus.unwrap_or(self.possible_cpus)];
        features.entry(feature::NRCPUS).or_default().halves(counts);

        let command = features.entry(feature::CMDLINE).or_default();
        command.halves([self.command.len() as u32]);
        self.command.iter().for_each(|word| string(command, word));

        let events = features.entry(feature::EVENT_DESC).or_default();
        let attr_size = self.events.first().map_or(0, |event| event.attr.len());
        events.halves([self.events.len() as u32, attr_size as u32]);
        for (index, event) in self.events.iter().enumerate() {
            events.extend_from_slice(&event.attr);
            events.halves([1]);
            string(events, &event.name);
            events.words([Self::id(index)]);
        }

        if let Some(level) = zstd_level {
            // perf unpacks into a buffer of the size stated last: room for a piece and a record.
            let settings = [0, ZSTD, level as u32, 0, 4 * PIECE as u32];
            features.entry(feature::COMPRESSED).or_default().halves(settings);
        }
        let clock = features.entry(feature::CLOCK_DATA).or_default();
        clock.halves([1, CLOCK_MONOTONIC]);
        clock.words([self.clock_pair.0, self.clock_pair.1]);
        features.into_iter().collect()
    }
}

fn string(bytes: &mut Vec<u8>, text: &str) {
    let mut padded = Vec::new();
    padded.text(text.as_bytes());
    bytes.halves([padded.len() as u32]);
    bytes.extend(padded);
}

impl TracingData {
    fn encode(&self) -> Vec<u8> {
        let file = |bytes: &mut Vec<u8>, content: &[u8]| {
            bytes.words([content.len() as u64]);
            bytes.extend_from_slice(content);
        };
        let mut bytes = [crate::tracefs::MAGIC, b"0.6\0"].concat();
        bytes.extend([cfg!(target_endian = "big").into(), size_of::<usize>() as u8]);
        bytes.halves([self.page_size]);
        bytes.extend(b"header_page\0");
        file(&mut bytes, &self.header_page);
        bytes.extend(b"header_event\0");
        file(&mut bytes, &self.header_event);
        // ftrace's own events could have a list to themselves, but need none.
        bytes.halves([0, self.formats.len() as u32]);
        for (subsystem, formats) in &self.formats {
            bytes.extend(subsystem.bytes().chain([0]));
            bytes.halves([formats.len() as u32]);
            formats.iter().for_each(|format| file(&mut bytes, format));
        }
        // No kernel symbols come before the strings, and no names of threads after them.
        bytes.halves([0, self.kernel_strings.len() as u32]);
        bytes.extend_from_slice(&self.kernel_strings);
        file(&mut bytes, &[]);
        bytes
    }
}
