//! Event types, registered as their first events are met: a file may describe thousands of
//! tracepoints that were never switched on.
//!
//! Events are read where they lie. One that needs more than the kernel stored is copied to the end
//! of its block, behind a head:
//!
//! ```text
//! ticks u64 │ offset and length of its message, u32 each │ payload
//! ```

use std::collections::{BTreeSet, HashMap};

use rustc_hash::FxHashSet;
use tracemill_model::dialect::Dialect;
use tracemill_model::{
    Anchor, ByteOrder, Entry, EventType, Extent, Field, Int, Kind, PayloadInt, Registry, Scope,
    SymbolTable, Text,
};

use super::clock::Timing;
use super::layout::Layout;
use super::messages::{self, Printk};
use super::names::NameFields;
use crate::dialect::{OUTSIDE, REPEAT};
use crate::tracefs::{Abi, Catalog};

pub const UNDESCRIBED: &str = "ftrace:undescribed";
const HEAD: usize = 16;
/// The most bytes of an instance's name, as of any file's.
const NAME: usize = 255;
/// The start of a block with no name: the flag, and padding that keeps its pages aligned.
const PLAIN_PREFIX: usize = 64;
/// A block's offsets have 32 bits, and messages can be far longer than their events.
const MAX_BLOCK_BYTES: usize = 1 << 28;

pub struct Types {
    /// The ids that have events and no format.
    pub undescribed: BTreeSet<u16>,
    /// A tracepoint that two instances record on one CPU.
    pub repeated: Option<String>,
    /// An analysis needs no messages, and reads the names in switches by itself.
    pub is_for_analysis: bool,
    catalog: Catalog,
    abi: Abi,
    symbols: SymbolTable,
    registry: Registry,
    has_instances: bool,
    has_ticks: bool,
    is_timed: bool,
    /// The threads that the recording was limited to, if it was.
    chosen: Option<FxHashSet<i64>>,
    /// By id, unless it has no format, and whether its events repeat another instance's.
    indices: HashMap<(Option<u16>, bool), u32>,
    /// By id and CPU, the first instance to have such an event.
    owners: HashMap<(u16, u32), usize>,
    /// By the index of the type.
    extras: Vec<TypeActions>,
}

/// What is done with the events of one type, besides handing them on.
#[derive(Default)]
pub struct TypeActions {
    pub naming: Vec<NameFields>,
    printk: Option<Printk>,
    /// For a switch: its `prev_pid`, and its type if that thread was not chosen.
    outside: Option<(PayloadInt, u32)>,
}

impl Types {
    pub fn new(
        layout: &Layout,
        timing: &Timing,
        chosen: Option<FxHashSet<i64>>,
        symbols: SymbolTable,
        registry: Registry,
    ) -> Self {
        let (undescribed, repeated, indices, owners, extras) = Default::default();
        Self {
            undescribed,
            repeated,
            is_for_analysis: false,
            catalog: layout.catalog.clone(),
            abi: layout.abi,
            symbols,
            registry,
            has_instances: has_instances(layout),
            has_ticks: !timing.is_plain(),
            is_timed: timing.is_timed(),
            chosen,
            indices,
            owners,
            extras,
        }
    }

    /// What the blocks of `instance` start with: a 1 for the flags, and the name.
    pub fn block_prefix(layout: &Layout, instance: &str) -> Vec<u8> {
        let mut prefix = [&[1], instance.as_bytes()].concat();
        prefix.resize(if has_instances(layout) { 1 + NAME } else { PLAIN_PREFIX }, 0);
        prefix
    }

    /// Reads the symbols, so that any damage to them is found.
    pub fn check_symbols(&self) {
        self.symbols.is_empty();
    }

    pub fn is_described(&self, id: u16) -> bool {
        !self.undescribed.contains(&id)
    }

    #[inline(always)]
    pub fn extra(&self, entry: &Entry) -> Option<&TypeActions> {
        self.extras.get(entry.type_index as usize)
    }

    pub fn index(&mut self, id: u16, instance: usize, cpu: u32) -> u32 {
        let described = self.catalog.has(id.into()).then_some(id);
        self.undescribed.extend(described.is_none().then_some(id));
        let is_repeat = described
            .is_some_and(|id| *self.owners.entry((id, cpu)).or_insert(instance) != instance);
        if let Some(&index) = self.indices.get(&(described, is_repeat)) {
            return index;
        }
        let event_type = described.and_then(|id| self.catalog.event_type(id.into()));
        let mut event_type = event_type.unwrap_or_else(|| undescribed(self.abi.order));
        let printk = messages::adapt(&mut event_type, self.abi);
        self.add_context(&mut event_type, is_repeat);
        if is_repeat && !event_type.name.starts_with("ftrace:") {
            self.repeated.get_or_insert_with(|| event_type.name.clone());
        }
        let has_outsiders = self.chosen.is_some() && event_type.name == "sched:sched_switch";
        let prev = event_type.field("prev_pid").and_then(Field::as_payload_int);
        let outside = prev.filter(|_| has_outsiders).map(|prev| {
            let mut outside = event_type.clone();
            outside.fields.insert(0, flag(OUTSIDE));
            outside.dialect = None;
            (prev, self.register(outside, None, None))
        });
        let index = self.register(event_type, printk, outside);
        self.indices.insert((described, is_repeat), index);
        index
    }

    fn register(
        &mut self,
        event_type: EventType,
        printk: Option<Printk>,
        outside: Option<(PayloadInt, u32)>,
    ) -> u32 {
        let naming = NameFields::of(&event_type, !self.is_for_analysis);
        let index = self.registry.add(event_type);
        self.extras.resize_with(index as usize, TypeActions::default);
        self.extras.push(TypeActions {
            naming,
            printk: printk.filter(|_| !self.is_for_analysis),
            outside,
        });
        index
    }

    /// Marks the switches from threads that were not chosen, since they are only some of theirs.
    pub fn mark_outsiders(&self, block: &[u8], entries: &mut [Entry]) {
        let Some(chosen) = &self.chosen else { return };
        for entry in entries {
            if let Some((prev, index)) = self.extra(entry).and_then(|extra| extra.outside)
                && let Some(tid) = prev.read(&block[entry.payload as usize..entry.end as usize])
                && !chosen.contains(&tid)
            {
                entry.type_index = index;
            }
        }
    }

    fn add_context(&self, event_type: &mut EventType, is_repeat: bool) {
        let context = |anchor, field| Field { anchor, scope: Scope::CommonContext, ..field };
        let int = |name, size| Field::integer(name, 0, Int::new(size, false, ByteOrder::Little));
        let name = Field::new("instance", 1, Extent::Fixed(NAME as u32), Kind::Text);
        let ticks = self.has_ticks.then(|| context(Anchor::Record, int("ticks", 8)));
        let added = [
            ticks.clone(),
            self.has_instances.then(|| context(Anchor::Block, name)),
            is_repeat.then(|| flag(REPEAT)),
        ];
        event_type.fields.splice(..0, added.into_iter().flatten());
        event_type.dialect.take_if(|_| is_repeat);
        event_type.roles.tid = event_type.field("common_pid").cloned();
        (event_type.roles.ticks, event_type.untimed) = (ticks, !self.is_timed);
    }

    /// Turns the ticks of `entries` into times, and gives a head to those that need one.
    pub fn complete(&self, block: &mut Vec<u8>, entries: &mut [Entry], timing: &Timing) {
        let is_plain = !self.has_ticks && self.extras.iter().all(|extra| extra.printk.is_none());
        let mut message = Text::default();
        for entry in entries.iter_mut().take_while(|_| !is_plain) {
            let Some(TypeActions { printk, .. }) = self.extra(entry) else { continue };
            let ticks = entry.time_ns;
            entry.time_ns = timing.time_ns(ticks, entry.cpu);
            if self.is_for_analysis || (printk.is_none() && !self.has_ticks) {
                continue;
            }
            let payload = entry.payload as usize..entry.end as usize;
            message.rewind(0);
            if let Some(printk) = printk.as_ref().filter(|_| block.len() < MAX_BLOCK_BYTES) {
                printk.write(&block[payload.clone()], &self.catalog, &self.symbols, &mut message);
            }
            entry.record = block.len() as u32;
            entry.payload = entry.record + HEAD as u32;
            entry.end = entry.payload + payload.len() as u32;
            block.extend(ticks.to_le_bytes());
            block.extend(
                [entry.end, message.position() as u32].map(u32::to_le_bytes).as_flattened(),
            );
            block.extend_from_within(payload);
            block.extend_from_slice(message.as_bytes());
        }
    }
}

/// A field that is always 1.
fn flag(name: &str) -> Field {
    let field = Field::integer(name, 0, Int::new(1, false, ByteOrder::Little));
    Field { anchor: Anchor::Block, scope: Scope::CommonContext, ..field }
}

fn has_instances(layout: &Layout) -> bool {
    layout.instances.iter().any(|instance| !instance.name.is_empty())
}

/// Every event since Linux 2.6.31 starts with its id, two bytes of flags, and its thread.
fn undescribed(order: ByteOrder) -> EventType {
    let pid = Field::integer("common_pid", 4, Int::new(4, true, order));
    let fields = vec![
        Field { scope: Scope::SpecificContext, ..pid },
        Field::integer("id", 0, Int::new(2, false, order)),
        Field::new("raw", 8, Extent::Rest, Kind::Bytes),
    ];
    EventType {
        name: UNDESCRIBED.into(),
        fields,
        dialect: Some(Dialect::Linux),
        ..EventType::default()
    }
}
