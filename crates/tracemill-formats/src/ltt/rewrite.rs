//! Merged events, copied into a layout whose fields are at fixed places:
//!
//! ```text
//! cycles u64 │ tid i32 │ pid i32 │ payload │ text
//! ```
//!
//! A payload of integers stays as it is. In one with text, the fields are packed, and each text
//! gives way to its offset and length.

use std::sync::Arc;

use tracemill_model::dialect::Dialect;
use tracemill_model::{
    Anchor, ByteOrder, Entry, EventType, Extent, Field, Int, Kind, Roles, Scope, SidebandRecord,
};

use super::clock::Cycles;
use super::format::Layout;
use super::metadata::Marker;
use super::threads::Threads;
use crate::buffers::{Buffers, Items};
use crate::interleave::Run;

const HEAD: usize = 16;
/// Most payloads are no longer, and copying a fixed length is quickest.
const SHORT: usize = 32;
const MAX_SPARE_BUFFERS: usize = 64;

pub struct Rewriter {
    markers: Vec<Arc<Marker>>,
    cycles: Cycles,
    threads: Threads,
    buffers: Buffers,
}

fn slot(int: Option<Int>) -> usize {
    int.map_or(8, |int| int.size.into())
}

/// The type of the rewritten events of a marker.
pub fn event_type(name: &str, layout: &Layout) -> EventType {
    let head = |name, offset, size, signed| Field {
        scope: Scope::CommonContext,
        anchor: Anchor::Record,
        ..Field::integer(name, offset, Int::new(size, signed, ByteOrder::Little))
    };
    let cycles = head("cycles", 0, 8, false);
    let (tid, pid) = (Some(head("tid", 8, 4, true)), Some(head("pid", 12, 4, true)));
    let roles = Roles { tid, pid, ticks: Some(cycles.clone()), ..Roles::default() };

    let (mut offsets, mut packed) = (Vec::new(), 0);
    match layout.length {
        Some(length) => _ = layout.walk(&vec![0; length], |_, place| offsets.push(place.start)),
        None => offsets.extend(layout.fields.iter().map(|&(_, int)| {
            packed += slot(int);
            packed - slot(int)
        })),
    }
    let payload = layout.fields.iter().zip(offsets).map(|((name, int), offset)| match *int {
        Some(int) => Field::integer(name, offset as u32, int),
        None => Field::new(name, offset as u32, Extent::Indirect, Kind::Text),
    });
    let fields = [cycles].into_iter().chain(payload).collect();
    let mut event_type = EventType { name: name.into(), fields, roles, ..EventType::default() };
    crate::dialect::declare(&mut event_type, Dialect::Ltt);
    event_type
}

impl Rewriter {
    pub fn new(markers: Vec<Arc<Marker>>, cycles: Cycles) -> Self {
        Self {
            markers,
            cycles,
            threads: Threads::default(),
            buffers: Buffers::new(MAX_SPARE_BUFFERS),
        }
    }

    pub fn rewrite(&mut self, run: &Run) -> Run {
        let (mut out, mut items) = (self.buffers.take(), Items::default());
        items.entries.reserve(run.entries.len() + run.entries.len() / 16);
        out.clear();
        for raw in &run.entries {
            let (block, cycles) = (&*run.blocks[raw.block as usize], raw.time_ns);
            let time_ns = self.cycles.time_ns(cycles);
            let Some(marker) = self.markers.get(raw.type_index as usize) else {
                let mut loss = block.sidebands[raw.record as usize].clone();
                if let SidebandRecord::Loss { duration_ns, .. } = &mut loss {
                    let until = cycles.saturating_add(*duration_ns);
                    *duration_ns = self.cycles.time_ns(until) - time_ns;
                    if raw.payload != Entry::SPARES_SWITCHES {
                        self.threads.lose(raw.cpu, until);
                    }
                }
                items.push_sideband(loss, time_ns, raw.cpu()).payload = raw.payload;
                continue;
            };
            let (record, onward) = (out.len(), &block.bytes[raw.payload as usize..]);
            let (payload, length) = (record + HEAD, (raw.end - raw.payload) as usize);
            let head = u128::from(cycles) | u128::from(self.threads.running(raw.cpu)) << 64;
            out.extend_from_slice(&head.to_le_bytes());
            let end = match (marker.layout.length, onward.first_chunk::<SHORT>()) {
                (Some(..=SHORT), Some(short)) => {
                    out.extend_from_slice(short);
                    out.truncate(payload + length);
                    out.len()
                }
                (Some(_), _) => {
                    out.extend_from_slice(&onward[..length]);
                    out.len()
                }
                (None, _) => unpack(&marker.layout, &onward[..length], &mut out),
            };
            if let Some(role) = &marker.role {
                let (running, update) = self.threads.follow(role, raw.cpu, cycles, &out, payload);
                out[record + 8..payload].copy_from_slice(&running.to_le_bytes());
                if let Some(update) = update {
                    items.push_sideband(SidebandRecord::Update(update), time_ns, None);
                }
            }
            items.entries.push(Entry::event(
                time_ns,
                marker.type_index,
                raw.cpu,
                [record, payload, end],
            ));
        }
        self.buffers.run(out, items)
    }
}

/// Appends a payload that has text, and gives the end of its fields.
#[inline(never)]
fn unpack(layout: &Layout, payload: &[u8], out: &mut Vec<u8>) -> usize {
    let end = out.len() + layout.fields.iter().map(|&(_, int)| slot(int)).sum::<usize>();
    layout.walk(payload, |int, place| match int {
        Some(_) => out.extend_from_slice(&payload[place]),
        None => {
            let words =
                [end + place.start, place.len() + 1].map(|word| (word as u32).to_le_bytes());
            out.extend_from_slice(words.as_flattened());
        }
    });
    out.extend_from_slice(payload);
    end
}
