//! The items that open a stream and describe the target.

use std::collections::BTreeMap;

use tracemill_model::Machine;

use super::layout::{Item, Layout, characters};
use super::numbering::{Numbering, Role, VERSIONS};

/// RTEMS itself allows 32.
const MAX_CPUS: u64 = 1024;
const MAX_TEXT_BYTES: usize = 256;
/// How many items every stream starts with.
pub const REQUIRED_ITEMS: usize = 4;

pub struct Header {
    pub layout: Layout,
    pub version: u64,
    pub numbering: Numbering,
    pub cpus: usize,
    /// The items in each CPU's ring.
    pub ring: u64,
    pub frequency_hz: u64,
    /// By the name of their event.
    texts: BTreeMap<String, Vec<u8>>,
}

impl Header {
    /// `bytes` are the first items. The error says what is wrong with them.
    pub fn parse(layout: Layout, bytes: &[u8]) -> Result<Self, String> {
        let items: Vec<_> =
            bytes.chunks(layout.item_size()).map_while(|bytes| layout.item(bytes)).collect();
        let version = match items.first() {
            Some(Item { number: 1, data, .. }) if VERSIONS.contains(data) => *data,
            Some(Item { number: 1, data, .. }) => {
                let (first, last) = VERSIONS.into_inner();
                return Err(format!("it has version {data}, and only {first} to {last} are known"));
            }
            Some(_) => return Err("its first item is not its version".into()),
            None => return Err("it ends before its first item".into()),
        };
        let numbering = Numbering::new(version);
        let value = |role, what: &str, most: u64| {
            let item = items.iter().find(|item| numbering.roles[usize::from(item.number)] == role);
            let data = item.ok_or(format!("its header ends without the {what}"))?.data;
            let value = data.saturating_add((role == Role::ProcessorMaximum).into());
            match (1..=most).contains(&value) {
                true => Ok(value),
                false => Err(format!("its {what} is {value}, which is not from 1 to {most}")),
            }
        };
        Ok(Self {
            cpus: value(Role::ProcessorMaximum, "number of CPUs", MAX_CPUS)? as usize,
            ring: value(Role::RingSize, "ring size", u32::MAX.into())?,
            frequency_hz: value(Role::Frequency, "counter frequency", u32::MAX.into())?,
            layout,
            version,
            numbering,
            texts: BTreeMap::new(),
        })
    }

    pub fn add_text(&mut self, item: Item) {
        let name = &self.numbering.names[usize::from(item.number)];
        let text = self.texts.entry(name.clone()).or_default();
        text.extend(characters(item.data).take(MAX_TEXT_BYTES.saturating_sub(text.len())));
    }

    pub fn machine(&self) -> Machine {
        let text = |name: &str| Some(String::from_utf8_lossy(self.texts.get(name)?).into_owned());
        let labelled = |label: &str, name| text(name).map(|text| format!("{label}{text}"));
        let parts = [text("ARCH"), labelled("multilib ", "MULTILIB"), labelled("BSP ", "BSP")];
        let arch = parts.into_iter().flatten().reduce(|all, part| format!("{all}, {part}"));
        let tools = labelled(", built with ", "TOOLS").unwrap_or_default();
        Machine {
            kernel: labelled("RTEMS ", "VERSION_CONTROL_KEY"),
            arch,
            cpus: Some(self.cpus as u32),
            recorder: Some(format!("RTEMS event recording{tools}")),
            ..Machine::default()
        }
    }
}
