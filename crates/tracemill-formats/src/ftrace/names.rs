//! The names of threads. The kernel saves only the last names of the last 128 that ran, so those
//! in the scheduler's events are reported too.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tracemill_model::{
    ByteOrder, Entry, EventType, Extent, PayloadInt, SidebandRecord, Update, until_nul,
};

use crate::buffers::Items;

/// The threads that all rings together remember having named.
const MAX_REMEMBERED: usize = 1 << 17;

/// A name as the kernel keeps it.
type Comm = [u8; 16];

/// Where an event names a thread.
pub struct NameFields {
    tid: PayloadInt,
    name: Source,
}

enum Source {
    Comm(usize),
    /// A `__data_loc` path, whose last part becomes the name.
    Program(usize, ByteOrder),
}

/// The names that one ring has reported. Rings are read out of order, so none can rely on another.
pub struct NameCache {
    names: FxHashMap<u32, Comm>,
    max_names: usize,
}

/// The lines of `saved_cmdlines`: a tid and a name each.
pub fn saved(text: &[u8]) -> impl Iterator<Item = Update> {
    text.split(|&byte| byte == b'\n').filter_map(|line| {
        let (tid, name) = line.split_at(memchr::memchr(b' ', line)?);
        let tid = str::from_utf8(tid).ok()?.parse().ok()?;
        (tid != 0 && name != b" <...>").then(|| Update::Name {
            tid,
            pid: None,
            name: name[1..].into(),
        })
    })
}

impl NameFields {
    pub fn of(event_type: &EventType, with_switches: bool) -> Vec<Self> {
        let pairs: &[_] = match event_type.name.as_str() {
            "sched:sched_switch" if with_switches => {
                &[("prev_pid", "prev_comm"), ("next_pid", "next_comm")]
            }
            "sched:sched_process_exec" => &[("pid", "filename")],
            "task:task_rename" => &[("pid", "newcomm")],
            _ => &[],
        };
        let naming = |&(tid, name): &(&str, &str)| {
            let (tid, name) = (event_type.field(tid)?.as_payload_int()?, event_type.field(name)?);
            let name = match name.extent {
                Extent::Fixed(16) => Source::Comm(name.offset as usize),
                Extent::Packed { order, relative: false } => {
                    Source::Program(name.offset as usize, order)
                }
                _ => return None,
            };
            Some(Self { tid, name })
        };
        pairs.iter().filter_map(naming).collect()
    }

    #[inline(always)]
    fn read(&self, payload: &[u8]) -> Option<(u32, Comm)> {
        let tid = u32::try_from(self.tid.read(payload)?).ok().filter(|&tid| tid != 0)?;
        let name = match self.name {
            Source::Comm(at) => *payload.get(at..)?.first_chunk()?,
            Source::Program(at, order) => {
                let place = order.u32(payload, at)? as usize;
                program(payload, place & 0xffff..(place & 0xffff) + (place >> 16))?
            }
        };
        Some((tid, name))
    }
}

#[cold]
fn program(payload: &[u8], path: Range<usize>) -> Option<Comm> {
    let name = until_nul(payload.get(path)?).rsplit(|&byte| byte == b'/').next()?;
    Some(std::array::from_fn(|at| name.get(at).copied().filter(|_| at < 15).unwrap_or(0)))
}

impl NameCache {
    pub fn new(rings: usize) -> Self {
        Self { names: FxHashMap::default(), max_names: MAX_REMEMBERED / rings.max(1) }
    }

    /// Puts an update before each of `entries` that has a new name.
    pub fn add_updates<'a>(
        &mut self,
        namings: impl Fn(&Entry) -> &'a [NameFields],
        block: &[u8],
        Items { entries, sidebands }: &mut Items,
    ) {
        let mut news = Vec::new();
        let mut rest = 0;
        while let Some(skipped) = entries[rest..].iter().position(|it| !namings(it).is_empty()) {
            let (index, entry) = (rest + skipped, &entries[rest + skipped]);
            rest = index + 1;
            for naming in namings(entry) {
                let payload = &block[entry.payload as usize..entry.end as usize];
                let Some((tid, name)) = naming.read(payload) else { continue };
                if self.names.get(&tid) != Some(&name) {
                    if self.names.len() >= self.max_names {
                        self.names.clear();
                    }
                    self.names.insert(tid, name);
                    news.push((index, Entry::sideband(sidebands.len(), entry.time_ns, None)));
                    let name = until_nul(&name).into();
                    sidebands.push(SidebandRecord::Update(Update::Name { tid, pid: None, name }));
                }
            }
        }
        if news.is_empty() {
            return;
        }
        let (mut all, mut done) = (Vec::with_capacity(entries.len() + news.len()), 0);
        for (index, update) in news {
            all.extend_from_slice(&entries[std::mem::replace(&mut done, index)..index]);
            all.push(update);
        }
        all.extend_from_slice(&entries[done..]);
        *entries = all;
    }
}
