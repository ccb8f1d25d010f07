//! From records to entries: the per-event path. It finds each record's time, CPU, type and
//! payload, and decodes nothing else.

use rustc_hash::FxHashMap;
use tracemill_model::dialect::Dialect;
use tracemill_model::{
    Anchor, ByteOrder, Entry, EventType, Field, IdMap, Int, Registry, SidebandRecord, Update,
};

use super::mappings::{self, BuildIds};
use super::metadata::{MAX_CPUS, Metadata};
use super::note::Note;
use super::record::{FIRST_RECORDER_KIND, HEADER_SIZE, Record, kind};
use super::sample::{Layout, Member, Plain, thread_fields};
use crate::cursor::{Cursor, until_nul};
use crate::tracefs::Catalog;

const MISC_COMM_EXEC: u16 = 1 << 13;
const MISC_SWITCH_OUT: u16 = 1 << 13;
const MISC_SWITCH_OUT_PREEMPT: u16 = 1 << 14;

/// The items of a run of records, in file order.
#[derive(Default)]
pub(super) struct Items {
    pub entries: Vec<Entry>,
    pub sidebands: Vec<SidebandRecord>,
    /// The time of the record before these. One with no time stays behind its neighbour.
    pub prior_ns: u64,
}

impl Items {
    pub fn latest_ns(&self) -> u64 {
        self.entries.last().map_or(self.prior_ns, |entry| entry.time_ns)
    }

    pub fn push_sideband(&mut self, sideband: SidebandRecord, time_ns: u64, cpu: Option<u32>) {
        self.entries.push(Entry::sideband(self.sidebands.len(), time_ns, cpu));
        self.sidebands.push(sideband);
    }
}

/// When and where the kernel wrote a record that is no sample.
#[derive(Clone, Copy, Default)]
pub(super) struct Stamp {
    pub time_ns: Option<u64>,
    pub cpu: Option<u32>,
    /// The index of the event that it belongs to.
    pub event: usize,
    /// The offset of the trailer in the record.
    pub trailer: usize,
}

struct Known {
    layout: Layout,
    /// [`Entry::SIDEBAND`] until the type is registered.
    type_index: u32,
    /// The name of a tracepoint that the file has no format for.
    undescribed: Option<String>,
}

#[derive(Default)]
pub(super) struct Decoder {
    order: ByteOrder,
    registry: Registry,
    events: Vec<Known>,
    by_id: IdMap<u32>,
    /// Where a sample has its id. A file with one event needs none.
    id_offset: Option<usize>,
    /// The first plain layout, and the type of each id that shares it.
    plain: Option<Plain>,
    plain_types: IdMap<u32>,
    switch_types: FxHashMap<(u32, u16, usize), u32>,
    pub build_ids: BuildIds,
    has_call_chains: bool,
}

impl Decoder {
    pub fn new(order: ByteOrder, registry: Registry) -> Self {
        Self { order, registry, ..Self::default() }
    }

    /// Catches up with the events in `metadata`, as far as reading trailers needs.
    pub fn learn_layouts(&mut self, metadata: &Metadata) {
        for event in &metadata.events[self.events.len()..] {
            event.ids.iter().for_each(|&id| self.by_id.insert(id, self.events.len() as u32));
            let layout = Layout::new(&event.attr, self.order);
            self.events.push(Known { layout, type_index: Entry::SIDEBAND, undescribed: None });
        }
        self.has_call_chains = metadata.has(|attr| attr.has_call_chains());
        self.id_offset = self.events.first().and_then(|first| first.layout.id);
        self.id_offset.take_if(|_| self.events.len() == 1);
    }

    /// Registers a type for each event that is new or newly described, as reading samples needs.
    pub fn learn_types(&mut self, metadata: &Metadata, catalog: Option<&Catalog>) {
        for (index, (known, event)) in self.events.iter_mut().zip(&metadata.events).enumerate() {
            event.ids.iter().for_each(|&id| self.by_id.insert(id, index as u32));
            let is_new = known.type_index == Entry::SIDEBAND;
            let id = event.attr.tracepoint_id().filter(|_| is_new || known.undescribed.is_some());
            let format = catalog.zip(id).and_then(|(catalog, id)| catalog.event_type(id));
            if !is_new && format.is_none() {
                continue;
            }
            let (has_format, has_payload) = (format.is_some(), known.layout.has_payload());
            let mut event_type = format.unwrap_or_else(|| {
                let name =
                    metadata.name_of(event).map_or_else(|| event.attr.generic_name(), String::from);
                EventType { name, ..EventType::default() }
            });
            if !has_payload {
                event_type = EventType { name: event_type.name, ..EventType::default() };
            }
            event_type.untimed = known.layout.time.is_none();
            known.layout.describe(&mut event_type, has_format);
            event_type.roles.syscall_args =
                metadata.machine.arch.as_deref().and_then(|arch| known.layout.syscall_args(arch));
            known.undescribed =
                (id.is_some() && has_payload && !has_format).then(|| event_type.name.clone());
            known.type_index = self.registry.add(event_type);
            self.plain = self.plain.or(known.layout.plain());
            if self.plain.is_some() && known.layout.plain() == self.plain {
                event.ids.iter().for_each(|&id| self.plain_types.insert(id, known.type_index));
            }
        }
    }

    /// The names of the tracepoints that have no format.
    pub fn undescribed(&self) -> Vec<String> {
        self.events.iter().filter_map(|known| known.undescribed.clone()).collect()
    }

    /// The index of the event that `entry` is a sample of.
    pub fn event_of(&self, entry: &Entry) -> Option<usize> {
        self.events.iter().position(|known| known.type_index == entry.type_index)
    }

    /// The layout of the sample that `record` starts with.
    pub fn layout_of(&self, record: &[u8]) -> Option<&Layout> {
        Some(&self.event_of_sample(record)?.layout)
    }

    #[inline(always)]
    fn event_of_sample(&self, record: &[u8]) -> Option<&Known> {
        if self.order.u32(record, 0)? != kind::SAMPLE {
            return None;
        }
        let by_id = |offset| self.by_id.get(self.order.u64(record, offset)?);
        self.events.get(self.id_offset.map_or(Some(0), by_id)? as usize)
    }

    /// Adds the samples from `at` on. Returns the offset of the first thing that is not one.
    pub fn samples(&self, bytes: &[u8], mut at: usize, items: &mut Items) -> usize {
        let prior_ns = items.latest_ns();
        loop {
            if let Some(plain) = self.plain {
                at = self.plain_samples(plain, bytes, at, &mut items.entries);
            }
            let Some((entry, size)) = self.sample(bytes, at, prior_ns) else { return at };
            items.entries.push(entry);
            at += size;
        }
    }

    /// A short cut for what most recordings of tracepoints consist of: little-endian samples that
    /// all have the same members at the same places. It leaves anything else to `sample`.
    #[inline(never)]
    fn plain_samples(
        &self,
        plain: Plain,
        bytes: &[u8],
        mut at: usize,
        entries: &mut Vec<Entry>,
    ) -> usize {
        // No offset of one byte can leave a window of this size, which saves the checks.
        const WINDOW: usize = 256 + 8;
        let (mut found, mut rest) = (std::mem::take(entries), bytes.get(at..).unwrap_or_default());
        let payload = usize::from(plain.raw) + 4;
        while let Some(window) = rest.first_chunk::<WINDOW>() {
            let word = |offset: u8| ByteOrder::Little.u64(window, offset.into()).unwrap_or(0);
            let (size, cpu) = ((word(0) >> 48) as usize, word(plain.cpu) as u32);
            let end = payload + word(plain.raw) as u32 as usize;
            if word(0) as u32 != kind::SAMPLE || end + usize::from(plain.back) > size {
                break;
            }
            let Some(after) = rest.get(size..) else { break };
            let Some(type_index) = self.plain_types.get(word(plain.id)) else { break };
            if cpu >= MAX_CPUS {
                break;
            }
            found.push(Entry::event(
                word(plain.time),
                type_index,
                cpu,
                [at, at + payload, at + end],
            ));
            (at, rest) = (at + size, after);
        }
        *entries = found;
        at
    }

    /// Whether a sample that fits its event starts at `at`.
    pub fn is_sample(&self, bytes: &[u8], at: usize) -> bool {
        self.sample(bytes, at, 0).is_some()
    }

    #[inline(always)]
    fn sample(&self, bytes: &[u8], at: usize, prior_ns: u64) -> Option<(Entry, usize)> {
        let (order, rest) = (self.order, bytes.get(at..)?);
        let record = rest.get(..usize::from(order.u16(rest, 6)?))?;
        let Known { layout, type_index, .. } = self.event_of_sample(record)?;
        let payload = layout.payload(record)?;
        let cpu = layout.cpu.map_or(Some(Entry::NO_CPU), |offset| order.u32(record, offset))?;
        let time_ns = layout.time.map_or(Some(prior_ns), |offset| order.u64(record, offset))?;
        let entry =
            Entry::event(time_ns, *type_index, cpu, [at, at + payload.start, at + payload.end]);
        (cpu < MAX_CPUS || cpu == Entry::NO_CPU).then_some((entry, record.len()))
    }

    /// Reads the trailer of a kernel record. `None` if the record is too short to have one.
    pub fn stamp(&self, record: &Record<'_>) -> Option<Stamp> {
        let Some(first) = self.events.first().filter(|_| record.kind < FIRST_RECORDER_KIND) else {
            return Some(Stamp { trailer: record.size, ..Stamp::default() });
        };
        let start = |layout: &Layout| record.size.checked_sub(layout.trailer_size());
        // Events may differ in their trailers, but agree on how far from the end the id is.
        let offset =
            [Member::Identifier, Member::Id].iter().find_map(|&id| first.layout.trailer_offset(id));
        let from_end = offset.map(|offset| first.layout.trailer_size() - offset);
        let id =
            from_end.and_then(|back| self.order.u64(record.bytes, record.size.checked_sub(back)?));
        let event = id.and_then(|id| self.by_id.get(id)).unwrap_or(0) as usize;
        let layout = &self.events[event].layout;
        let trailer = start(layout).filter(|&trailer| trailer >= HEADER_SIZE)?;
        let at = |member| Some(trailer + layout.trailer_offset(member)?);
        let time_ns = at(Member::Time).and_then(|at| self.order.u64(record.bytes, at));
        let cpu = at(Member::Cpu).and_then(|at| self.order.u32(record.bytes, at));
        Some(Stamp { time_ns, cpu: cpu.filter(|&cpu| cpu < MAX_CPUS), event, trailer })
    }

    /// Adds the item, if any, that the record at `at` stands for. `None` if it is malformed.
    pub fn other(&mut self, record: &Record<'_>, at: usize, items: &mut Items) -> Option<()> {
        let stamp = self.stamp(record)?;
        let time_ns = stamp.time_ns.unwrap_or(items.latest_ns());
        let mut body = Cursor::new(&record.bytes[HEADER_SIZE..stamp.trailer], self.order);
        let update = match record.kind {
            kind::SAMPLE => return None,
            kind::SWITCH | kind::SWITCH_CPU_WIDE => {
                let (type_index, cpu) =
                    (self.switch_type(record, stamp)?, stamp.cpu.unwrap_or(Entry::NO_CPU));
                let offsets = [at, at + HEADER_SIZE, at + stamp.trailer];
                items.entries.push(Entry::event(time_ns, type_index, cpu, offsets));
                return Some(());
            }
            kind::COMM => {
                let (pid, tid) = (body.u32()?, body.u32()?);
                if record.misc & MISC_COMM_EXEC != 0 && self.has_call_chains {
                    let exec = SidebandRecord::Update(Update::Exec { pid });
                    items.push_sideband(exec, time_ns, stamp.cpu.filter(|_| time_ns != 0));
                }
                Update::Name { tid, pid: Some(pid), name: until_nul(body.rest).into() }
            }
            kind::FORK | kind::EXIT => {
                let [pid, parent_pid, tid, parent_tid] =
                    [body.u32()?, body.u32()?, body.u32()?, body.u32()?];
                match record.kind {
                    kind::FORK => Update::Fork { tid, pid, parent_tid, parent_pid },
                    _ => Update::Exit { tid, pid },
                }
            }
            kind::CGROUP => {
                let id = body.u64()?;
                Update::Cgroup { id, path: String::from_utf8_lossy(until_nul(body.rest)).into() }
            }
            kind::EVENT_TYPE => {
                if let Some((time_ns, Note::Update(update))) = Note::decode(record, self.order) {
                    items.push_sideband(SidebandRecord::Update(update), time_ns, None);
                }
                return Some(());
            }
            kind::MMAP | kind::MMAP2 => mappings::decode(record, body, &self.build_ids)?,
            kind::BUILD_ID => {
                self.build_ids.add(Cursor::new(record.bytes, self.order));
                return Some(());
            }
            _ => return Some(()),
        };
        // perf names the kernel's mapping after a symbol, and gives that symbol's address.
        if let Update::Map { pid: None, mapping } = &update
            && let Some(name @ (b"_text" | b"_stext")) =
                mapping.path.strip_prefix(b"[kernel.kallsyms]")
            && mapping.file_offset != 0
        {
            let symbol = Update::Symbol {
                address: mapping.file_offset,
                name: String::from_utf8_lossy(name).into(),
            };
            items.push_sideband(SidebandRecord::Update(symbol), time_ns, None);
        }
        // What the recorder made up for things that already existed has time 0 and CPU 0.
        items.push_sideband(
            SidebandRecord::Update(update),
            time_ns,
            stamp.cpu.filter(|_| time_ns != 0),
        );
        Some(())
    }

    /// The type of a switch record, registered when first needed.
    fn switch_type(&mut self, record: &Record<'_>, stamp: Stamp) -> Option<u32> {
        let flags = record.misc & (MISC_SWITCH_OUT | MISC_SWITCH_OUT_PREEMPT);
        let layout = &self.events.get(stamp.event)?.layout;
        let register = || {
            let (name, other) = match flags {
                0 => ("perf:switch_in", "prev"),
                MISC_SWITCH_OUT => ("perf:switch_out", "next"),
                _ => ("perf:switch_out_preempted", "next"),
            };
            let untimed = stamp.time_ns.is_none();
            let mut event_type =
                EventType { name: name.into(), untimed, auxiliary: true, ..EventType::default() };
            event_type.dialect = Some(Dialect::Linux);
            if record.kind == kind::SWITCH_CPU_WIDE {
                let id = |(name, at)| {
                    Field::integer(format!("{other}_{name}"), at, Int::new(4, true, self.order))
                };
                event_type.fields.extend([("pid", 0), ("tid", 4)].map(id));
            }
            if let Some(offset) = layout.trailer_offset(Member::Tid) {
                let roles = &mut event_type.roles;
                (roles.pid, roles.tid) = thread_fields(Anchor::Trailer, offset as u32, self.order);
            }
            self.registry.add(event_type)
        };
        Some(*self.switch_types.entry((record.kind, flags, stamp.event)).or_insert_with(register))
    }
}
