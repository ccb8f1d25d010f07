//! What a recording says about itself: in the header and the features of a file, or in the
//! first records of a pipe.

use std::collections::BTreeSet;

use tracemill_model::{ByteOrder, Clock, Machine, View};

use super::attr::Attr;
use super::mappings::BuildIds;
use super::record::{HEADER_SIZE, Record, kind};
use crate::cursor::{Cursor, until_nul};
use crate::tracefs::{Catalog, what_clock_counts};

pub(super) mod feature {
    pub const TRACING_DATA: u64 = 1;
    pub const BUILD_ID: u64 = 2;
    pub const HOSTNAME: u64 = 3;
    pub const OSRELEASE: u64 = 4;
    pub const VERSION: u64 = 5;
    pub const ARCH: u64 = 6;
    pub const NRCPUS: u64 = 7;
    pub const CMDLINE: u64 = 11;
    pub const EVENT_DESC: u64 = 12;
    pub const DIR_FORMAT: u64 = 24;
    pub const COMPRESSED: u64 = 27;
    pub const CLOCK_DATA: u64 = 29;
    pub const SIMPLEPERF_META_INFO: u64 = 129;

    /// Those that are worth reading.
    pub const USED: [u64; 11] = [
        TRACING_DATA,
        BUILD_ID,
        HOSTNAME,
        OSRELEASE,
        VERSION,
        ARCH,
        NRCPUS,
        CMDLINE,
        EVENT_DESC,
        CLOCK_DATA,
        SIMPLEPERF_META_INFO,
    ];
}

const UPDATE_NAME: u64 = 2;
/// Far above the 8,192 that Linux allows, so that tables by CPU stay small whatever a file says.
pub(super) const MAX_CPUS: u32 = 1 << 16;

/// One event as the recorder opened it.
#[derive(Debug)]
pub(super) struct Opened {
    pub attr: Attr,
    /// The ids that its records carry: one for each CPU and thread that it was opened on.
    pub ids: Vec<u64>,
    pub name: Option<String>,
}

/// The tracepoint formats of one recording, to decode another from the same boot that lacks them.
#[derive(Clone, Debug)]
pub struct Formats {
    pub(super) name: String,
    pub(super) catalog: Catalog,
}

#[derive(Debug, Default)]
pub(super) struct Metadata {
    pub order: ByteOrder,
    pub events: Vec<Opened>,
    pub catalog: Option<Catalog>,
    pub machine: Machine,
    /// Those of the header, until the decoder takes them.
    pub build_ids: BuildIds,
    /// The CPUs that the events were opened on, if the file says.
    pub cpus: BTreeSet<u32>,
    /// Names from before EVENT_DESC existed, each with the `config` that it belongs to.
    names_by_config: Vec<(u64, String)>,
    /// Readings of the wall clock and of the trace's clock at one moment.
    clock_pair: Option<(u64, u64)>,
    pub narrowed_to: Option<View>,
    has_thread_events: bool,
    has_cpu_events: bool,
}

impl Metadata {
    pub fn new(order: ByteOrder) -> Self {
        Self { order, ..Self::default() }
    }

    pub fn add_event(&mut self, attr: Attr, ids: &[u8]) {
        let mut ids = Cursor::new(ids, self.order);
        let ids = std::iter::from_fn(|| ids.u64()).collect();
        self.events.push(Opened { attr, ids, name: None });
    }

    /// Takes in one entry of the obsolete table of event types.
    pub fn add_event_type(&mut self, entry: &[u8]) -> Option<()> {
        let mut entry = Cursor::new(entry, self.order);
        self.names_by_config.push((entry.u64()?, text(entry.rest)));
        Some(())
    }

    /// The name that the file gives `event`, apart from its tracepoint format.
    pub fn name_of<'a>(&'a self, event: &'a Opened) -> Option<&'a str> {
        let mut by_config = self.names_by_config.iter().filter(|(c, _)| *c == event.attr.config);
        // That table does not say which kind of event a `config` belongs to.
        let alike = || self.events.iter().filter(|other| other.attr.config == event.attr.config);
        let mut only = || by_config.next().filter(|_| alike().count() == 1);
        event.name.as_deref().or_else(|| Some(only()?.1.as_str()))
    }

    /// Takes in a record if it is metadata, and says whether it was.
    pub fn add_record(&mut self, record: &Record<'_>) -> Result<bool, String> {
        let mut body = Cursor::new(record.body(), self.order);
        let parsed = match record.kind {
            kind::ATTR => Attr::parse(body.rest, self.order).map(|attr| {
                let ids = &body.rest[attr.size..];
                self.add_event(attr, ids);
            }),
            kind::EVENT_TYPE => self.add_event_type(body.rest),
            kind::EVENT_UPDATE => self.update_event(body),
            kind::ID_INDEX => self.index_ids(body),
            kind::THREAD_MAP => self.map_threads(body),
            kind::SIMPLEPERF_EVENT_ID => self.add_ids(body),
            kind::FEATURE => match body.u64() {
                Some(id) => Some(self.add_feature(id, body.rest)?),
                None => None,
            },
            kind::TRACING_DATA | kind::SIMPLEPERF_TRACING_DATA => {
                let is_outside = record.bytes.len() > record.size;
                let data =
                    record.bytes.get(if is_outside { record.size } else { HEADER_SIZE + 4 }..);
                Some(self.add_feature(feature::TRACING_DATA, data.unwrap_or_default())?)
            }
            _ => return Ok(false),
        };
        parsed.map(|()| true).ok_or_else(|| "it is shorter than its content".into())
    }

    pub fn add_feature(&mut self, id: u64, data: &[u8]) -> Result<(), String> {
        if id == feature::TRACING_DATA {
            self.catalog = Some(Catalog::from_tracing_data(data)?);
            return Ok(());
        }
        let parsed = self.parse_feature(id, Cursor::new(data, self.order));
        parsed.ok_or_else(|| format!("header feature {id} is shorter than its content"))
    }

    fn parse_feature(&mut self, id: u64, mut data: Cursor<'_>) -> Option<()> {
        match id {
            feature::BUILD_ID => _ = self.build_ids.add(data),
            feature::HOSTNAME => self.machine.host = Some(string(&mut data)?),
            feature::OSRELEASE => self.machine.kernel = Some(string(&mut data)?),
            feature::ARCH => self.machine.arch = Some(string(&mut data)?),
            feature::VERSION => {
                let version = string(&mut data)?;
                let program = if version.starts_with("tracemill ") { "" } else { "perf " };
                self.machine.recorder = Some(format!("{program}{version}"));
            }
            // The first count is of the CPUs that are present.
            feature::NRCPUS => self.machine.cpus = Some(data.u32()?.min(data.u32()?)),
            feature::CMDLINE => {
                let words: Vec<_> =
                    (0..data.u32()?).map(|_| string(&mut data)).collect::<Option<_>>()?;
                if names_a_cgroup(&words) {
                    self.narrowed_to = Some(View::Cgroups);
                }
                self.machine.command = Some(words.join(" "));
            }
            feature::EVENT_DESC => {
                let (count, attr_size) = (data.u32()?, data.u32()?);
                for index in 0..count as usize {
                    data.bytes(attr_size.into())?;
                    let (ids, name) = (data.u32()?, string(&mut data)?);
                    data.bytes(8 * u64::from(ids))?;
                    if let Some(event) = self.events.get_mut(index) {
                        event.name = Some(name);
                    }
                }
            }
            feature::CLOCK_DATA => {
                data.bytes(8)?;
                self.clock_pair = Some((data.u64()?, data.u64()?));
            }
            feature::SIMPLEPERF_META_INFO => {
                while let Some((key, value)) = data.c_string().zip(data.c_string()) {
                    self.add_simpleperf_note(key, &text(value));
                }
            }
            _ => {}
        }
        Some(())
    }

    fn add_simpleperf_note(&mut self, key: &[u8], value: &str) {
        match key {
            b"simpleperf_version" => self.machine.recorder = Some(format!("simpleperf {value}")),
            b"system_wide_collection" if value == "false" => self.narrowed_to = Some(View::Threads),
            // A line of `name,type,config` for each event, in order.
            b"event_type_info" => {
                for (event, line) in self.events.iter_mut().zip(value.lines()) {
                    event.name = line.rsplitn(3, ',').nth(2).map(String::from);
                }
            }
            _ => {}
        }
    }

    fn update_event(&mut self, mut body: Cursor<'_>) -> Option<()> {
        let (what, id) = (body.u64()?, body.u64()?);
        let event = self.events.iter_mut().find(|event| event.ids.contains(&id));
        if let Some(event) = event.filter(|_| what == UPDATE_NAME) {
            event.name = Some(text(body.rest));
        }
        Some(())
    }

    fn index_ids(&mut self, mut body: Cursor<'_>) -> Option<()> {
        // perf may watch the whole machine for names and mappings while it samples only a part.
        let dummies =
            self.events.iter().filter(|event| event.attr.is_dummy() && self.events.len() > 1);
        let ignored: BTreeSet<_> = dummies.flat_map(|event| &event.ids).collect();
        for _ in 0..body.u64()? {
            let (id, _ring) = (body.u64()?, body.u64()?);
            let (cpu, tid) = (body.u64()? as u32, body.u64()? as i32);
            if ignored.contains(&id) {
                continue;
            }
            self.cpus.extend(Some(cpu).filter(|&cpu| cpu < MAX_CPUS));
            self.has_thread_events |= tid >= 0;
            self.has_cpu_events |= tid < 0;
        }
        Some(())
    }

    fn map_threads(&mut self, mut body: Cursor<'_>) -> Option<()> {
        let is_any_thread = body.u64()? == 0 || (body.u64()? as i32) < 0;
        self.has_thread_events |= !is_any_thread;
        Some(())
    }

    fn add_ids(&mut self, mut body: Cursor<'_>) -> Option<()> {
        for _ in 0..body.u64()? {
            let (event, id) = (body.u64()? as usize, body.u64()?);
            self.events.get_mut(event)?.ids.push(id);
        }
        Some(())
    }

    /// Whether any event has `flag`.
    pub fn has(&self, flag: impl Fn(&Attr) -> bool) -> bool {
        self.events.iter().any(|event| flag(&event.attr))
    }

    pub fn view(&self) -> View {
        let online = self.machine.cpus.unwrap_or(0) as usize;
        match &self.narrowed_to {
            Some(view) => view.clone(),
            None if self.has_thread_events && !self.has_cpu_events => View::Threads,
            None if (1..online).contains(&self.cpus.len()) => {
                View::Cpus(self.cpus.iter().copied().collect())
            }
            None => View::Machine,
        }
    }

    pub fn clock(&self) -> Clock {
        let name = match self.events.iter().find_map(|event| event.attr.clock_id) {
            None => "perf",
            Some(0) => "CLOCK_REALTIME",
            Some(1) => "CLOCK_MONOTONIC",
            Some(4) => "CLOCK_MONOTONIC_RAW",
            Some(7) => "CLOCK_BOOTTIME",
            Some(11) => "CLOCK_TAI",
            Some(_) => "unknown",
        };
        let counts = what_clock_counts(name).unwrap_or("a clock that the recorder chose by number");
        let paired = self.clock_pair.map(|(wall, own)| i128::from(wall) - i128::from(own));
        Clock {
            name: name.into(),
            frequency_hz: 1_000_000_000,
            origin_ns: if name == "CLOCK_REALTIME" { Some(0) } else { paired },
            description: format!("nanoseconds as the kernel wrote them: {counts}"),
        }
    }
}

/// Whether perf's own options, which end at `--`, confine its events to cgroups. Nothing else in
/// the file says so.
fn names_a_cgroup(command: &[String]) -> bool {
    command.iter().take_while(|word| *word != "--").any(|word| {
        let flags = word.strip_prefix('-').unwrap_or_default();
        // Short options can be run together; these are the usual ones that take no value.
        flags.trim_start_matches(['a', 'g', 'q', 'N', 'B', 'R', 'T']).starts_with('G')
            || flags.starts_with("-cgroup")
    })
}

fn string(data: &mut Cursor<'_>) -> Option<String> {
    let length = data.u32()?;
    data.bytes(length.into()).map(text)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(until_nul(bytes)).into_owned()
}
