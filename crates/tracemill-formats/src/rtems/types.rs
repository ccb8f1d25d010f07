//! The event types, and how their events are laid out in a block.

use std::collections::HashMap;

use tracemill_model::dialect::Dialect;
use tracemill_model::{ByteOrder, EventType, Extent, Field, Int, Kind, Label, Registry, Scope};

use super::numbering::{NUMBERS, Numbering};
use super::threads::{NAME_BYTES, Threads};

pub const SWITCH: &str = "sched_switch";
/// The states that a thread leaves its CPU in. They have Linux's numbers, for tools that know no
/// others. The target records no reason, so the first is a state that is neither a preemption nor
/// a sleep.
pub const STATES: [(i64, &str); 3] = [(4, "?"), (64, "X"), (1026, "I")];
/// The parts of a switch or an anchor are no events in their own right.
const AUXILIARY: [&str; 3] = ["THREAD_STACK_CURRENT", "UPTIME_LOW", "UPTIME_HIGH"];

const TID: Int = Int::new(4, true, ByteOrder::Little);
const WORD: Int = Int::new(8, false, ByteOrder::Little);

/// Offsets in an event. Its numbers are little-endian, and a thread is its name and then its tid.
pub mod at {
    use super::NAME_BYTES;

    pub const EXECUTING: usize = 0;
    pub const CYCLES: usize = 4;
    pub const DATA: usize = 12;
    /// A switch has these in place of the data.
    pub const PREV: usize = DATA;
    pub const STATE: usize = PREV + NAME_BYTES + 4;
    pub const NEXT: usize = STATE + 8;
    pub const END: usize = NEXT + NAME_BYTES + 4;
}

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
        let data = Field::integer("data", at::DATA as u32, WORD.hexadecimal());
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
    let (executing, cycles) = (
        context("executing", at::EXECUTING as u32, TID),
        context("cycles", at::CYCLES as u32, WORD),
    );
    let mut event_type = EventType {
        name: name.into(),
        fields: [executing.clone(), cycles.clone()].into_iter().chain(payload).collect(),
        auxiliary: AUXILIARY.contains(&name),
        ..EventType::default()
    };
    (event_type.roles.tid, event_type.roles.ticks) = (Some(executing), Some(cycles));
    crate::dialect::declare(&mut event_type, Dialect::Rtems);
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
    let state = Field::new("prev_state", at::STATE as u32, Extent::Fixed(8), kind);
    event_type(
        SWITCH,
        [&thread("prev", at::PREV)[..], &[state], &thread("next", at::NEXT)].concat(),
    )
}

/// Appends an event of `N` bytes, and gives it for the rest to be filled in. Building it in place
/// is far quicker than copying it from where it was just written in pieces.
#[inline(always)]
fn append<const N: usize>(out: &mut Vec<u8>, executing: u32, ticks: u64) -> &mut [u8; N] {
    out.extend_from_slice(&[0; N]);
    let event = out.last_chunk_mut().expect("it was added above");
    event[at::EXECUTING..][..4].copy_from_slice(&executing.to_le_bytes());
    event[at::CYCLES..][..8].copy_from_slice(&ticks.to_le_bytes());
    event
}

#[inline(always)]
pub fn append_event(out: &mut Vec<u8>, executing: u32, ticks: u64, data: u64) {
    append::<{ at::DATA + 8 }>(out, executing, ticks)[at::DATA..]
        .copy_from_slice(&data.to_le_bytes());
}

#[inline(always)]
pub fn append_switch(
    out: &mut Vec<u8>,
    threads: &mut Threads,
    cpu: usize,
    ticks: u64,
    [prev, next]: [u32; 2],
) {
    let event = append::<{ at::END }>(out, prev, ticks);
    let mut put = |at: usize, tid: u32| {
        event[at + NAME_BYTES..][..4].copy_from_slice(&tid.to_le_bytes());
        threads.with(
            cpu,
            tid,
            #[inline(always)]
            |thread| {
                event[at..][..NAME_BYTES].copy_from_slice(&thread.name);
                thread.has_terminated
            },
        )
    };
    let has_terminated = put(at::PREV, prev);
    put(at::NEXT, next);
    let (state, _) = STATES[if prev == 0 { 2 } else { has_terminated.into() }];
    event[at::STATE..][..8].copy_from_slice(&state.to_le_bytes());
}
