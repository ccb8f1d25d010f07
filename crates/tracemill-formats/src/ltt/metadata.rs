//! The markers, which are the kinds of event. The `metadata` channel gives each an id in one record
//! and a format in another.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracemill_model::{Registry, printable};

use super::folder::{ChannelFile, METADATA};
use super::format::{Layout, Sizes};
use super::header::{Alignment, Header};
use super::rewrite;
use super::stream::{Shared, Stream};
use super::threads::{self, Role};

const ID: (&str, &str) = (
    "core_marker_id",
    "channel %s name %s event_id %hu int #1u%u long #1u%u pointer #1u%u size_t #1u%u alignment #1u%u",
);
const FORMAT: (&str, &str) = ("core_marker_format", "channel %s name %s format %s");
/// A kernel with every marker on has some hundreds.
const MAX_MARKERS: usize = 1 << 14;
const MAX_TEXT_BYTES: usize = 4096;

pub struct Marker {
    pub type_index: u32,
    /// Its place in [`Markers::all`].
    pub index: u32,
    pub layout: Layout,
    pub role: Option<Role>,
    pub bears_on_scheduling: bool,
}

/// The markers of one channel, by id.
#[derive(Default)]
pub struct Channel {
    /// Those with the ids that every kernel gives out, which count up from 0.
    low: Vec<Option<Arc<Marker>>>,
    /// All of them, or why one cannot be used.
    all: BTreeMap<u16, Result<Arc<Marker>, String>>,
}

#[derive(Default)]
pub struct Markers {
    pub all: Vec<Arc<Marker>>,
    /// The counter at the first record.
    pub first_cycles: u64,
    channels: BTreeMap<String, Arc<Channel>>,
}

/// What the records say of one marker. Two different formats spoil it.
#[derive(Default)]
struct Records {
    ids: BTreeMap<u16, Option<Sizes>>,
    format: Option<Vec<u8>>,
    has_two_formats: bool,
}

type Described = BTreeMap<(String, String), Records>;

impl Channel {
    #[inline(always)]
    pub fn get(&self, id: u16) -> Option<&Marker> {
        match self.low.get(usize::from(id)) {
            Some(marker) => marker.as_deref(),
            None => self.all.get(&id)?.as_deref().ok(),
        }
    }

    /// Why [`Channel::get`] has nothing for `id`.
    pub fn problem(&self, id: u16) -> String {
        let known = self.all.get(&id).and_then(|marker| marker.as_ref().err());
        known
            .cloned()
            .unwrap_or_else(|| format!("the metadata describes no event with the id {id}"))
    }
}

impl Markers {
    /// Reads every file of the metadata. Damage is found again when they are read as events.
    pub fn read(
        files: &[ChannelFile],
        header: &Header,
        registry: &Registry,
    ) -> Result<Self, String> {
        let fixed = Self::new(&with_fixed(Described::new(), header), &Registry::default());
        let (mut described, mut first_cycles) = (Described::new(), u64::MAX);
        let mut shared = Shared::new(*header, 1, Default::default());
        for file in files.iter().filter(|file| file.channel == METADATA) {
            let mut stream = Stream::new(file.clone(), fixed.channel(METADATA), None);
            while let Some(run) = stream.next_run(&mut shared) {
                for entry in &run.entries {
                    let Some(marker) = fixed.all.get(entry.type_index as usize) else { continue };
                    let payload = &run.blocks[0].bytes[entry.payload as usize..entry.end as usize];
                    let mut values = Vec::new();
                    marker.layout.walk(payload, |_, place| values.push(&payload[place]));
                    take(&values, header, &mut described);
                    first_cycles = first_cycles.min(entry.time_ns);
                }
                if described.values().map(|records| records.ids.len().max(1)).sum::<usize>()
                    > MAX_MARKERS
                {
                    return Err(format!("its kinds of event are past the limit of {MAX_MARKERS}"));
                }
            }
        }
        Ok(Self { first_cycles, ..Self::new(&with_fixed(described, header), registry) })
    }

    fn new(described: &Described, registry: &Registry) -> Self {
        let (mut all, mut channels) = (Vec::new(), BTreeMap::<_, Channel>::new());
        for ((channel, name), records) in described {
            let (name, of_channel) =
                (format!("{channel}.{name}"), channels.entry(channel.clone()).or_default());
            for (&id, sizes) in &records.ids {
                let format = records.format.as_deref().unwrap_or_default();
                let marker = match sizes.and_then(|sizes| Layout::parse(format, sizes)) {
                    _ if of_channel.all.contains_key(&id) => {
                        Err(format!("the metadata gives the id {id} to two events"))
                    }
                    _ if records.has_two_formats => {
                        Err(format!("the metadata gives {name} two formats"))
                    }
                    None => {
                        Err(format!("the format of {name} is malformed: `{}`", printable(format)))
                    }
                    Some(layout) => {
                        let event_type = rewrite::event_type(&name, &layout);
                        let marker = Marker {
                            role: Role::of(&event_type),
                            bears_on_scheduling: threads::bears_on_scheduling(&event_type),
                            type_index: registry.add(event_type),
                            index: all.len() as u32,
                            layout,
                        };
                        Ok(Arc::clone(all.push_mut(Arc::new(marker))))
                    }
                };
                of_channel.all.insert(id, marker);
            }
        }
        let finished = |(name, Channel { all, .. })| {
            let low = (0..all.len() as u16).map(|id| all.get(&id)?.clone().ok()).collect();
            (name, Arc::new(Channel { low, all }))
        };
        Self { all, first_cycles: 0, channels: channels.into_iter().map(finished).collect() }
    }

    pub fn has_channel(&self, name: &str) -> bool {
        self.channels.contains_key(name)
    }

    pub fn channel(&self, name: &str) -> Arc<Channel> {
        self.channels.get(name).cloned().unwrap_or_default()
    }
}

/// The two markers of the metadata itself are the same whatever it says of them.
fn with_fixed(mut described: Described, header: &Header) -> Described {
    described.retain(|(channel, _), records| {
        channel != METADATA || records.ids.keys().all(|&id| id > 1)
    });
    let (order, alignment) = (header.order, header.event_alignment());
    let sizes = Sizes { int: 4, long: 4, pointer: 4, size_t: 4, order, alignment };
    for (id, (name, format)) in (0..).zip([ID, FORMAT]) {
        let (ids, format) = ([(id, Some(sizes))].into(), Some(format.into()));
        described.insert(
            (METADATA.into(), name.into()),
            Records { ids, format, has_two_formats: false },
        );
    }
    described
}

/// Takes the values of a record of either kind.
fn take(values: &[&[u8]], header: &Header, described: &mut Described) {
    let [channel, name, rest @ ..] = values else { return };
    if values.iter().any(|text| text.len() > MAX_TEXT_BYTES) {
        return;
    }
    let records = described.entry((printable(channel), printable(name))).or_default();
    match *rest {
        [format] => {
            records.has_two_formats |= records.format.get_or_insert_with(|| format.into()) != format
        }
        [id, &[int], &[long], &[pointer], &[size_t], &[alignment]] => {
            let order = header.order;
            let alignment = Alignment::new(alignment, header.minor);
            let sizes =
                alignment.map(|alignment| Sizes { int, long, pointer, size_t, order, alignment });
            records.ids.extend(order.u16(id, 0).map(|id| (id, sizes)));
        }
        _ => {}
    }
}
