//! What an event says beyond its own fields: its CPU, and the names and parents of threads.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracemill_model::{
    Anchor, ByteOrder, EventType, Extent, Field, Kind, PayloadInt, Update, find_nul,
};

use super::{CPU, NAME, context};
use crate::cursor::until_nul;

/// Names that are kept for the next time that their thread runs.
const MAX_REMEMBERED: usize = 1 << 15;

/// Where a record has a thread's ids and name.
#[derive(Debug)]
struct Thread {
    tid: PayloadInt,
    pid: Option<PayloadInt>,
    name: (usize, Extent),
}

#[derive(Debug)]
pub struct EventRoles {
    /// If the packet does not say.
    pub cpu: Option<PayloadInt>,
    running: Option<Thread>,
    /// The thread that the event is about, and the tid and pid of its parent if it is new.
    subject: Option<(Thread, Option<[PayloadInt; 2]>)>,
    /// Whether its events have a thread that only earlier events can name.
    pub needs_history: bool,
    is_always_news: bool,
}

/// What an event says about a thread.
pub enum ThreadUpdate<'a> {
    Name { tid: u32, pid: Option<u32>, name: &'a [u8] },
    Fork(Update),
}

/// The names that have been reported, so that reporting one again allocates nothing.
#[derive(Default)]
pub struct NameCache {
    names: FxHashMap<u32, Arc<[u8]>>,
    /// The latest running thread in the stream that is being read.
    latest: Option<ThreadKey>,
}

/// Enough to know a thread and its name again. Only the bits in `mask` are the name.
#[derive(Clone, Copy)]
struct ThreadKey {
    tid: u32,
    name: u128,
    mask: u128,
}

impl Thread {
    fn new(tid: Option<&Field>, pid: Option<&Field>, name: Option<&Field>) -> Option<Self> {
        let name = name
            .filter(|name| matches!((&name.kind, &name.anchor), (Kind::Text, Anchor::Payload)))?;
        let pid = pid.and_then(Field::as_payload_int);
        Some(Self { tid: tid?.as_payload_int()?, pid, name: (name.offset as usize, name.extent) })
    }

    #[inline(always)]
    fn name<'a>(&self, block: &'a [u8], payload: usize) -> Option<&'a [u8]> {
        let (at, word) = (payload + self.name.0, |at| {
            ByteOrder::Little.u32(block, at).map(|word| word as usize)
        });
        let (start, length) = match self.name.1 {
            Extent::Fixed(length) => (at, length as usize),
            _ => (word(at)?, word(at + 4)?),
        };
        block.get(start..start + length)
    }

    /// The first bytes of its id and of its name, with whatever follows them.
    #[inline(always)]
    fn glance(&self, block: &[u8], payload: usize) -> Option<(u32, u128)> {
        let at = payload + self.name.0;
        let start = match self.name.1 {
            Extent::Fixed(_) => at,
            _ => ByteOrder::Little.u32(block, at)? as usize,
        };
        let name = u128::from_le_bytes(*block.get(start..start + 16)?.as_array()?);
        Some((ByteOrder::Little.u32(block, payload + self.tid.offset as usize)?, name))
    }

    /// `None` if a glance does not take in all of the name and its end.
    #[inline(always)]
    fn brief(&self, block: &[u8], payload: usize) -> Option<ThreadKey> {
        let ((tid, name), length) =
            (self.glance(block, payload)?, find_nul(self.name(block, payload)?)?);
        let mask = u128::MAX >> (8 * 15usize.checked_sub(length)?);
        (self.tid.int.size == 4).then_some(ThreadKey { tid, name: name & mask, mask })
    }

    #[inline(always)]
    fn is_latest(&self, block: &[u8], payload: usize, memory: &NameCache) -> bool {
        let both = self.glance(block, payload).zip(memory.latest.as_ref());
        both.is_some_and(|((tid, name), latest)| {
            tid == latest.tid && name & latest.mask == latest.name
        })
    }

    #[inline(always)]
    fn named<'a>(&self, block: &'a [u8], payload: usize) -> Option<ThreadUpdate<'a>> {
        let (tid, name) = (id(self.tid, block, payload)?, until_nul(self.name(block, payload)?));
        let pid = self.pid.and_then(|pid| id(pid, block, payload));
        (!name.is_empty()).then_some(ThreadUpdate::Name { tid, pid, name })
    }
}

fn id(field: PayloadInt, block: &[u8], payload: usize) -> Option<u32> {
    field.read(&block[payload..])?.try_into().ok()
}

impl NameCache {
    /// Another stream is read from here on, so its next thread is reported whichever it is.
    pub fn change_stream(&mut self) {
        self.latest = None;
    }

    pub fn shared_name(&mut self, tid: u32, name: &[u8]) -> Arc<[u8]> {
        if self.names.len() == MAX_REMEMBERED {
            self.names.clear();
        }
        let known = self.names.entry(tid).or_default();
        if **known != *name {
            *known = name.into();
        }
        known.clone()
    }
}

impl EventRoles {
    pub fn new(event_type: &EventType, has_packet_cpu: bool) -> Option<Self> {
        let payload = |name| event_type.payload().find(|field| field.name == name);
        let thread = |tid, pid, name| Thread::new(payload(tid), payload(pid), payload(name));
        let subject = match event_type.name.as_str() {
            "lttng_statedump_process_state" => {
                thread("tid", "pid", "name").map(|thread| (thread, None))
            }
            "sched_process_fork" => {
                let parent =
                    ["parent_tid", "parent_pid"].map(|name| payload(name)?.as_payload_int());
                let parent = parent[0].zip(parent[1]).map(Into::into);
                thread("child_tid", "child_pid", "child_comm")
                    .filter(|_| parent.is_some())
                    .map(|child| (child, parent))
            }
            _ => None,
        };
        let roles = &event_type.roles;
        let running =
            Thread::new(roles.tid.as_ref(), roles.pid.as_ref(), context(event_type, &[NAME]));
        let cpu =
            ["perf_cpu", CPU].iter().find_map(|name| event_type.field(name)?.as_payload_int());
        let (cpu, needs_history) =
            (cpu.filter(|_| !has_packet_cpu), roles.tid.is_some() && running.is_none());
        let is_always_news = cpu.is_some() || subject.is_some();
        let is_needed = is_always_news || running.is_some() || needs_history;
        is_needed.then_some(Self { cpu, running, subject, needs_history, is_always_news })
    }

    /// Whether its events name threads for later events.
    pub fn makes_history(&self) -> bool {
        self.subject.is_some()
    }

    /// Whether the event at `payload` in `block` may have a CPU of its own, or something to tell.
    #[inline(always)]
    pub fn has_news(&self, block: &[u8], payload: usize, memory: &NameCache) -> bool {
        self.is_always_news
            || self
                .running
                .as_ref()
                .is_some_and(|running| !running.is_latest(block, payload, memory))
    }

    #[inline(always)]
    pub fn take(
        &self,
        block: &[u8],
        payload: usize,
        memory: &mut NameCache,
        mut tell: impl FnMut(ThreadUpdate<'_>, &mut NameCache),
    ) {
        if let Some(running) =
            self.running.as_ref().filter(|running| !running.is_latest(block, payload, memory))
        {
            memory.latest = running.brief(block, payload);
            if let Some(named) = running.named(block, payload) {
                tell(named, memory);
            }
        }
        let Some((subject, parent)) = &self.subject else { return };
        let named = subject.named(block, payload);
        if let Some(ThreadUpdate::Name { tid, pid: Some(pid), .. }) = named
            && let Some([Some(parent_tid), Some(parent_pid)]) =
                parent.map(|ids| ids.map(|field| id(field, block, payload)))
        {
            tell(ThreadUpdate::Fork(Update::Fork { tid, pid, parent_tid, parent_pid }), memory);
        }
        named.into_iter().for_each(|named| tell(named, memory));
    }
}
