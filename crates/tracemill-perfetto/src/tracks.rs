//! Slices and instants on tracks of their own: a program's events, pauses and losses.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tracemill_model::Value;

use crate::annotations::{Strings, Table};
use crate::output::Output;
use crate::schema::{packet, thread_descriptor, track_descriptor, track_event};
use tracemill_formats::proto::Proto;

const BEGIN: u32 = 1;
const END: u32 = 2;
const INSTANT: u32 = 3;
const STATE_IS_CLEARED: u32 = 1;
const NEEDS_STATE: u32 = 2;
/// A slice that fits on none of this many lanes, or is nested deeper, becomes an instant.
const MAX_LANES: usize = 64;
const MAX_DEPTH: usize = 128;

/// What a track is about. Each but a thread's is within a group for the trace with that index.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Track {
    Trace(usize),
    /// One that Perfetto knows as a thread, by its pid and tid.
    Thread(u32, u32),
    /// A program's thread beside a kernel's trace, whose ids may be of another namespace.
    ProgramThread(usize, u32),
    Cpu(usize, u32),
    Pauses(usize),
    Losses(usize, Option<u32>),
}

/// Slices on one lane must nest. Perfetto shows the lanes of a track together.
struct Lane {
    uuid: u64,
    /// The ends of the slices that may still be open, the innermost last.
    ends: Vec<u64>,
}

pub struct Mark<'a> {
    pub name: &'a str,
    pub start_ns: u64,
    pub end_ns: u64,
}

/// One end of an arrow, with its id.
pub enum Flow {
    From(u64),
    To(u64),
}

pub struct Tracks {
    /// By trace.
    titles: Vec<String>,
    lanes: FxHashMap<Track, Vec<Lane>>,
    uuids: u64,
    strings: Strings,
}

impl Tracks {
    pub fn new(titles: Vec<String>, out: &mut Output) -> Self {
        out.packet(|out| out.uint(packet::SEQUENCE_FLAGS, STATE_IS_CLEARED));
        Self { titles, lanes: FxHashMap::default(), uuids: 0, strings: Strings::default() }
    }

    /// Writes a slice, or an instant if it has no length. `thread` is the name of a thread's track.
    pub fn mark<'a>(
        &mut self,
        (track, thread): (Track, Option<&[u8]>),
        Mark { name, start_ns, end_ns }: Mark<'_>,
        arguments: impl Iterator<Item = (&'a str, Value<'a>)>,
        out: &mut Output,
    ) {
        let end_ns = end_ns.min(i64::MAX as u64);
        let lane = (end_ns > start_ns).then(|| self.place(track, thread, start_ns, end_ns, out));
        let (kind, uuid) = match lane.flatten() {
            Some(uuid) => (BEGIN, uuid),
            None => (INSTANT, self.first_lane(track, thread, out)),
        };
        let strings = &mut self.strings;
        let head = |kind: u32, out: &mut Proto| {
            out.uint(track_event::TYPE, kind);
            out.uint(track_event::TRACK_UUID, uuid);
        };
        out.packet(|out| {
            out.uint(packet::TIMESTAMP, start_ns);
            out.uint(packet::SEQUENCE_FLAGS, NEEDS_STATE);
            out.message(packet::TRACK_EVENT, |out| {
                head(kind, out);
                let fields = [track_event::NAME_IID, track_event::NAME];
                strings.write(Table::EventNames, name.as_bytes(), fields, out);
                for (key, value) in arguments {
                    strings.annotate(track_event::ANNOTATIONS, key, value, out);
                }
            });
            if strings.fresh.len() > 0 {
                out.bytes(packet::INTERNED_DATA, strings.fresh.as_bytes());
                strings.fresh.clear();
            }
        });
        if kind == BEGIN {
            out.packet(|out| {
                out.uint(packet::TIMESTAMP, end_ns);
                out.message(packet::TRACK_EVENT, |out| head(END, out));
            });
        }
    }

    /// Writes an instant at which a flow begins or ends.
    pub fn flow(
        &mut self,
        (track, thread): (Track, Option<&[u8]>),
        (name, time_ns): (&str, u64),
        flow: Flow,
        out: &mut Output,
    ) {
        let uuid = self.first_lane(track, thread, out);
        out.packet(|out| {
            out.uint(packet::TIMESTAMP, time_ns.min(i64::MAX as u64));
            out.message(packet::TRACK_EVENT, |out| {
                out.uint(track_event::TYPE, INSTANT);
                out.uint(track_event::TRACK_UUID, uuid);
                out.text(track_event::NAME, name);
                match flow {
                    Flow::From(id) => out.fixed(track_event::FLOW_IDS, id),
                    Flow::To(id) => out.fixed(track_event::TERMINATING_FLOW_IDS, id),
                }
            });
        });
    }

    /// The pid and the tid of each thread that has a track. Their names come last, with the
    /// processes, since one in a track's description could not be changed.
    pub fn threads(&self) -> BTreeSet<(u32, u32)> {
        let ids = |track: &Track| match *track {
            Track::Thread(pid, tid) => Some((pid, tid)),
            _ => None,
        };
        self.lanes.keys().filter_map(ids).collect()
    }

    /// The first lane on which a slice fits.
    fn place(
        &mut self,
        track: Track,
        thread: Option<&[u8]>,
        start_ns: u64,
        end_ns: u64,
        out: &mut Output,
    ) -> Option<u64> {
        let lanes = self.lanes.entry(track).or_default();
        for Lane { uuid, ends } in lanes.iter_mut() {
            while ends.pop_if(|end_ns| *end_ns <= start_ns).is_some() {}
            if ends.last().is_none_or(|&outer_ns| end_ns <= outer_ns) && ends.len() < MAX_DEPTH {
                ends.push(end_ns);
                return Some(*uuid);
            }
        }
        (lanes.len() < MAX_LANES).then(|| self.add_lane(track, thread, vec![end_ns], out))
    }

    fn first_lane(&mut self, track: Track, thread: Option<&[u8]>, out: &mut Output) -> u64 {
        match self.lanes.get(&track).and_then(|lanes| lanes.first()) {
            Some(lane) => lane.uuid,
            None => self.add_lane(track, thread, Vec::new(), out),
        }
    }

    fn add_lane(
        &mut self,
        track: Track,
        thread: Option<&[u8]>,
        ends: Vec<u64>,
        out: &mut Output,
    ) -> u64 {
        let called = thread.map(String::from_utf8_lossy);
        let is_first = self.lanes.get(&track).is_none_or(Vec::is_empty);
        let (parent, name) = match track {
            Track::Trace(trace) => (None, self.titles[trace].clone()),
            Track::Thread(..) => ((!is_first).then_some(track), "Overlapping events".into()),
            Track::ProgramThread(trace, tid) => (
                Some(Track::Trace(trace)),
                format!("{} {tid}", called.as_deref().unwrap_or("Thread")),
            ),
            Track::Cpu(trace, cpu) => (Some(Track::Trace(trace)), format!("Events on CPU {cpu}")),
            Track::Pauses(_) => (None, "GC pauses".into()),
            Track::Losses(_, Some(cpu)) => (None, format!("Lost on CPU {cpu}")),
            Track::Losses(_, None) => (None, "Lost".into()),
        };
        let parent = parent.map(|parent| self.first_lane(parent, thread, out));
        self.uuids += 1;
        let describe = |out: &mut Proto| {
            out.uint(track_descriptor::UUID, self.uuids);
            parent.into_iter().for_each(|parent| out.uint(track_descriptor::PARENT_UUID, parent));
            match track {
                Track::Thread(pid, tid) if is_first => {
                    out.message(track_descriptor::THREAD, |out| {
                        out.uint(thread_descriptor::PID, pid);
                        out.uint(thread_descriptor::TID, tid);
                    })
                }
                _ => out.text(track_descriptor::NAME, &name),
            }
        };
        out.packet(|out| out.message(packet::TRACK_DESCRIPTOR, describe));
        self.lanes.entry(track).or_default().push(Lane { uuid: self.uuids, ends });
        self.uuids
    }
}
