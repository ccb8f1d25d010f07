//! The event types, and how their events are laid out in a block.

use std::collections::HashMap;

use tracemill_model::{ByteOrder, EventType, Extent, Field, Int, Kind, Label, Registry, Scope};

use super::numbering::{NUMBERS, Numbering};
use super::threads::{NAME_BYTES, Thread};

pub const SWITCH: &str = "sched_switch";
/// The states that a thread leaves its CPU in. They have Linux's numbers, for tools that know no
/// others. The target records no reason, so the first is a state that is neither a preemption nor
/// a sleep.
pub const STATES: [(i64, &str); 3] = [(4, "?"), (64, "X"), (1026, "I")];
/// The parts of a switch or an anchor are no events in their own right.
const AUXILIARY: [&str; 3] = ["THREAD_STACK_CURRENT", "UPTIME_LOW", "UPTIME_HIGH"];

const TID: Int = Int::new(4, true, ByteOrder::Little);
const WORD: Int = Int::new(8, false, ByteOrder::Little);
const CONTEXT_BYTES: usize = 12;
const THREAD_BYTES: usize = NAME_BYTES + 4;
const SWITCH_BYTES: usize = CONTEXT_BYTES + 2 * THREAD_BYTES + 8;

/// Types are declared when their first event comes, and are shared by streams of any version.
pub struct Types {
    pub registry: Registry,
    by_name: HashMap<String, u32>,
    by_number: Box<[Option<u32>; NUMBERS]>,
    /// The types in [`AUXILIARY`], with how many events each has had.
    auxiliary: [Option<(u32, u64)>; 3],
    pub switch: u32,
}

/// By the order of [`AUXILIARY`].
#[derive(Clone, Copy)]
pub enum Auxiliary {
    Stack,
    UptimeLow,
    UptimeHigh,
}

impl Types {
    pub fn new(registry: &Registry) -> Self {
        let (by_name, auxiliary) = Default::default();
        let (by_number, switch) = (Box::new([None; NUMBERS]), registry.add(switch_type()));
        Self { registry: registry.clone(), by_name, by_number, auxiliary, switch }
    }

    /// Another stream begins, whose numbers may mean other things.
    pub fn renumber(&mut self) {
        self.by_number.fill(None);
    }

    #[inline(always)]
    pub fn numbered(&mut self, number: usize, numbering: &Numbering) -> u32 {
        match self.by_number[number] {
            Some(index) => index,
            None => {
                let index = self.named(&numbering.names[number]);
                *self.by_number[number].insert(index)
            }
        }
    }

    #[inline(always)]
    pub fn auxiliary(&mut self, which: Auxiliary) -> u32 {
        if self.auxiliary[which as usize].is_none() {
            self.auxiliary[which as usize] = Some((self.named(AUXILIARY[which as usize]), 0));
        }
        let (index, count) = self.auxiliary[which as usize].get_or_insert_default();
        *count += 1;
        *index
    }

    pub fn auxiliary_counts(&self) -> impl Iterator<Item = (String, u64)> {
        AUXILIARY
            .iter()
            .zip(self.auxiliary)
            .filter_map(|(&name, known)| Some((name.into(), known?.1)))
    }

    #[cold]
    fn named(&mut self, name: &str) -> u32 {
        let data = Field::integer("data", CONTEXT_BYTES as u32, WORD.hexadecimal());
        *self
            .by_name
            .entry(name.into())
            .or_insert_with(|| self.registry.add(event_type(name, vec![data])))
    }
}

fn event_type(name: &str, payload: Vec<Field>) -> EventType {
    let context = |name, offset, int| Field {
        scope: Scope::CommonContext,
        ..Field::integer(name, offset, int)
    };
    let (executing, cycles) = (context("executing", 0, TID), context("cycles", 4, WORD));
    let mut event_type = EventType {
        name: name.into(),
        fields: [executing.clone(), cycles.clone()].into_iter().chain(payload).collect(),
        auxiliary: AUXILIARY.contains(&name),
        ..EventType::default()
    };
    (event_type.roles.tid, event_type.roles.ticks) = (Some(executing), Some(cycles));
    event_type
}

fn switch_type() -> EventType {
    let thread = |whose: &str, offset: usize| {
        [
            Field::new(
                format!("{whose}_comm"),
                offset as u32,
                Extent::Fixed(NAME_BYTES as u32),
                Kind::Text,
            ),
            Field::integer(format!("{whose}_tid"), (offset + NAME_BYTES) as u32, TID),
        ]
    };
    let labels = STATES
        .map(|(value, name)| Label { name: name.into(), values: value.into()..=value.into() });
    let kind = Kind::Enum(Int { signed: true, ..WORD }, labels.into());
    let offset = CONTEXT_BYTES + THREAD_BYTES;
    let state = Field::new("prev_state", offset as u32, Extent::Fixed(8), kind);
    event_type(
        SWITCH,
        [&thread("prev", CONTEXT_BYTES)[..], &[state], &thread("next", offset + 8)].concat(),
    )
}

#[inline(always)]
fn concatenated<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let (mut bytes, mut at) = ([0; N], 0);
    for part in parts {
        bytes[at..at + part.len()].copy_from_slice(part);
        at += part.len();
    }
    bytes
}

#[inline(always)]
pub fn event_bytes(executing: u32, ticks: u64, data: u64) -> [u8; CONTEXT_BYTES + 8] {
    concatenated(&[&executing.to_le_bytes(), &ticks.to_le_bytes(), &data.to_le_bytes()])
}

#[inline(always)]
pub fn switch_bytes(ticks: u64, [prev, next]: [(u32, Thread); 2]) -> [u8; SWITCH_BYTES] {
    let (state, _) = STATES[if prev.0 == 0 { 2 } else { prev.1.has_terminated.into() }];
    let [prev_tid, next_tid] = [prev.0, next.0].map(u32::to_le_bytes);
    let (ticks, state) = (ticks.to_le_bytes(), state.to_le_bytes());
    concatenated(&[&prev_tid, &ticks, &prev.1.name, &prev_tid, &state, &next.1.name, &next_tid])
}
