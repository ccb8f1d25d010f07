//! One trace of the output: a folder, and the metadata that grows as its events are met.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;

use tracemill_model::{Clock, Counter, Field, Scope, Setting, TraceInfo, Tracer};

use super::encode::Shape;
use super::events::fields_of;
use super::fields::{Declarer, structure};
use super::names::{unique, word};
use super::{headers, lttng, preface};
use crate::ctf::conventions::environment;
use crate::ctf::extensions::Lengths;
use crate::ctf::metadata::{Metadata, StreamClass, Version, json, tsdl, with_offset};

#[derive(Default)]
pub struct OutputTrace {
    pub folder: PathBuf,
    /// The index of the trace that it is made from, and the tracer of a CTF source.
    pub source: usize,
    pub tracer: Option<Arc<Tracer>>,
    pub uuid: [u8; 16],
    pub metadata: Metadata,
    pub classes: BTreeMap<u64, OutputClass>,
    /// For a source that has no environment of its own.
    pub settings: BTreeMap<String, Setting>,
    pub has_kernel_events: bool,
    pub file_names: HashSet<String>,
    pub stream_ids: HashSet<(u64, u64)>,
    pub lengths: Lengths,
}

/// A class of streams.
pub struct OutputClass {
    pub clock: Option<Counter>,
    /// The fields of a packet's header and context that come from the source.
    pub packet: [Vec<(Field, Shape)>; 2],
    /// As it stands after those.
    pub declarer: Declarer,
}

/// Nanoseconds on the time line of the traces that are read together.
pub fn time_line(clock: &Clock) -> Counter {
    let counter = Counter {
        name: clock.name.clone(),
        description: preface::time_line(clock),
        frequency_hz: 1_000_000_000,
        is_from_epoch: clock.origin_ns.is_some(),
        ..Counter::default()
    };
    with_offset(counter.clone(), 0, clock.origin_ns.unwrap_or(0)).unwrap_or(counter)
}

/// A random UUID, since readers take folders with the same one for chunks of one trace. It starts
/// as that of the source did, since they order simultaneous events by it.
fn new_uuid(source: Option<[u8; 16]>) -> [u8; 16] {
    let random = |_| u128::from(RandomState::new().hash_one(0));
    let [high, low] = [(); 2].map(random);
    let mut uuid = (high << 64 | low).to_be_bytes();
    uuid[..6].copy_from_slice(&source.unwrap_or((high << 64).to_be_bytes())[..6]);
    (uuid[6], uuid[8]) = (uuid[6] & 0x0f | 0x40, uuid[8] & 0x3f | 0x80);
    uuid
}

impl OutputTrace {
    pub fn new(
        folder: PathBuf,
        version: Version,
        source: usize,
        tracer: Option<Arc<Tracer>>,
    ) -> Self {
        let uuid = new_uuid(tracer.as_ref().and_then(|tracer| tracer.uuid));
        let packet_header = Some(structure(headers::members(Scope::PacketHeader, None)));
        let metadata = Metadata { version, uuid: Some(uuid), packet_header, ..Metadata::default() };
        Self { folder, source, tracer, uuid, metadata, ..Self::default() }
    }

    /// Declares the class `id`, whose events all start with `fields`.
    pub fn declare(&mut self, id: u64, clock: Option<Counter>, fields: &[Field], has_cpu: bool) {
        let Metadata { version, clocks, .. } = &mut self.metadata;
        let name = clock.as_ref().map(|counter| {
            let counter = Counter { description: preface::description(counter), ..counter.clone() };
            unique(word(&counter.name, *version), |name| {
                *clocks.entry(name.into()).or_insert_with(|| counter.clone()) == counter
            })
        });
        let mut declarer = Declarer::new(*version);
        let declare = |declarer: &mut Declarer, scope| {
            let fields = fields_of(fields, scope);
            let (members, shapes) = declarer.scope(scope, &fields);
            let mut all = headers::members(scope, name.as_deref());
            all.extend((has_cpu && scope == Scope::PacketContext).then(headers::cpu));
            all.extend(if scope <= Scope::Header {
                headers::kept(members).collect()
            } else {
                members
            });
            (
                Some(all).filter(|all| !all.is_empty()).map(structure),
                fields.into_iter().zip(shapes).collect(),
            )
        };
        let (packet_header, in_header) = declare(&mut declarer, Scope::PacketHeader);
        let (packet_context, in_context) = declare(&mut declarer, Scope::PacketContext);
        let mut onward = declarer.clone();
        let [header, common_context] =
            [Scope::Header, Scope::CommonContext].map(|scope| declare(&mut onward, scope).0);
        self.metadata.packet_header = packet_header;
        self.metadata.streams.insert(
            id,
            StreamClass {
                clock: name,
                packet_context,
                header,
                common_context,
                events: BTreeMap::new(),
            },
        );
        self.classes.insert(id, OutputClass { clock, packet: [in_header, in_context], declarer });
    }

    /// The text of its `metadata` file.
    pub fn finish(&mut self, info: &TraceInfo) -> String {
        let mut settings = match &self.tracer {
            Some(tracer) => tracer.environment.clone(),
            None => {
                let own = |key: &str| (key.into(), Setting::Text(preface::PROGRAM.into()));
                let tracer = if self.has_kernel_events {
                    lttng::settings().into()
                } else {
                    vec![own("tracer_name")]
                };
                let all = tracer
                    .into_iter()
                    .chain([own(environment::CONVERTED_BY)])
                    .chain(environment::of_machine(info));
                all.chain(std::mem::take(&mut self.settings)).collect()
            }
        };
        // A copy of a copy keeps the first account of the damage.
        let is_told = self.tracer.as_deref().and_then(environment::damage).is_some();
        let damage = environment::of_damage(info).filter(|_| !is_told);
        let lengths = Some(self.lengths.setting(self.uuid));
        for own in [environment::of_view(&info.view), damage, lengths].into_iter().flatten() {
            settings.retain(|(key, _)| *key != own.0);
            settings.push(own);
        }
        let (version, mut keys) = (self.metadata.version, HashSet::new());
        let allowed = |(key, setting): (String, Setting)| {
            let setting = match setting {
                Setting::Number(number) if number < i64::MIN.into() => {
                    Setting::Text(number.to_string())
                }
                setting => setting,
            };
            (unique(word(&key, version), |key| keys.insert(key.to_string())), setting)
        };
        self.metadata.environment = settings.into_iter().map(allowed).collect();
        let preface = preface::paragraphs(
            &self.metadata,
            info,
            self.tracer.is_some(),
            self.has_kernel_events,
        );
        match version {
            Version::V1_8 => tsdl::emit(&self.metadata, &preface),
            Version::V2 => json::emit(&self.metadata, &preface),
        }
    }
}
