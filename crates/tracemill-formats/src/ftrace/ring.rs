//! The events and the losses of one CPU of one instance, a run at a time.

use std::cell::OnceCell;

use tracemill_model::words::counted;
use tracemill_model::{ByteOrder, Entry, LossUnit, Packet, SidebandRecord};

use super::clock::Timing;
use super::codec::Unpacker;
use super::data::{Data, Fault};
use super::layout::Layout;
use super::names::NameCache;
use super::options::Statistics;
use super::page::{Page, PageFormat};
use super::survey::Survey;
use super::types::Types;
use crate::buffers::{Buffers, Items};
use crate::damage::Damages;
use crate::interleave::Run;

const MAX_SPARE_BUFFERS: usize = 64;
const ZEROS: &str = "there are zeros in place of events";

/// What the rings of one file share.
pub struct Shared {
    pub types: Types,
    pub damage: Damages,
    path: String,
    /// The pages that have been read, if they are to be listed.
    pub packets: Option<Vec<Packet>>,
    format: PageFormat,
    order: ByteOrder,
    timing: Timing,
    buffers: Buffers,
    unpacker: Unpacker,
    survey: Survey,
    /// When the first event and the last of all rings are. Only a loss at either end needs those.
    first_ns: OnceCell<u64>,
    last_ns: OnceCell<u64>,
}

pub struct Ring {
    data: Data,
    /// As `trace-cmd` would name its instance and CPU.
    name: String,
    /// What each of its blocks starts with.
    prefix: Vec<u8>,
    /// By the id of a tracepoint, the index of its type plus one.
    indices: Vec<u32>,
    names: NameCache,
    statistics: Statistics,
    /// The time of its latest event.
    latest_ns: Option<u64>,
    /// The losses since then, which last until the next event.
    gaps: Vec<(LossUnit, Option<u64>)>,
    /// The latest fault. Pages in a row with the same one are reported once.
    unreported: Option<Fault>,
    /// How many bytes of pages have been read.
    position: u64,
    has_ended: bool,
}

impl Shared {
    pub fn new(
        path: String,
        damage: Damages,
        layout: &Layout,
        survey: Survey,
        timing: Timing,
        types: Types,
    ) -> Self {
        let (packets, unpacker, first_ns, last_ns) = Default::default();
        let (format, order) = (layout.page, layout.abi.order);
        let buffers = Buffers::new(MAX_SPARE_BUFFERS);
        Self {
            types,
            damage,
            path,
            packets,
            format,
            order,
            timing,
            buffers,
            unpacker,
            survey,
            first_ns,
            last_ns,
        }
    }

    fn first_ns(&self) -> u64 {
        let first = |data: &Data| {
            Some(self.timing.time_ns(data.page_times(self.format).next()?.0, data.cpu))
        };
        *self.first_ns.get_or_init(|| self.survey.all.iter().filter_map(first).min().unwrap_or(0))
    }

    fn last_ns(&self) -> u64 {
        let last = |data: &Data| {
            Some(self.timing.time_ns(data.page_times(self.format).last()?.1, data.cpu))
        };
        *self.last_ns.get_or_init(|| self.survey.all.iter().filter_map(last).max().unwrap_or(0))
    }
}

impl Ring {
    pub fn new(data: Data, layout: &Layout) -> Self {
        let instance = &layout.instances[data.instance].name;
        let statistics = layout.options.statistics.get(&(instance.clone(), data.cpu));
        let rings = layout.instances.iter().map(|instance| instance.cpus.len()).sum();
        Self {
            name: format!(
                "{instance}{}cpu{}",
                if instance.is_empty() { "" } else { "/" },
                data.cpu
            ),
            prefix: Types::block_prefix(layout, instance),
            indices: Vec::new(),
            names: NameCache::new(rings),
            statistics: statistics.copied().unwrap_or_default(),
            latest_ns: None,
            gaps: Vec::new(),
            unreported: None,
            position: 0,
            has_ended: false,
            data,
        }
    }

    /// The next items, which may be none, or `None` at the end.
    pub fn next_run(&mut self, shared: &mut Shared) -> Option<Run> {
        if self.has_ended {
            return None;
        }
        let (mut bytes, mut items, kept) =
            (shared.buffers.take(), Items::default(), self.prefix.len());
        // The kernel refuses events while a ring is full. If nobody read it, it then stayed full.
        if self.statistics.refused > 0 && self.statistics.read != Some(0) {
            let count = Some(std::mem::take(&mut self.statistics.refused));
            self.add_loss((LossUnit::Events, count), shared.last_ns(), &mut items, shared);
        }
        match self.data.read(kept, &mut bytes, &mut shared.unpacker) {
            Some(Ok(offset)) => {
                bytes[..kept].copy_from_slice(&self.prefix);
                items.entries.reserve(bytes.len() / 40);
                for start in (kept..bytes.len()).step_by(self.data.page_size) {
                    let within = if self.data.is_compressed() { 0 } else { start - kept };
                    self.read_page(&bytes, start, offset + within as u64, &mut items, shared);
                }
            }
            Some(Err(fault)) => self.lose(fault, shared),
            None => {
                let refused = self.statistics.refused;
                self.gaps.extend((refused > 0).then_some((LossUnit::Events, Some(refused))));
                for gap in std::mem::take(&mut self.gaps) {
                    self.add_loss(gap, shared.last_ns(), &mut items, shared);
                }
                self.has_ended = true;
            }
        }
        self.report(shared);
        shared.types.mark_outsiders(&bytes, &mut items.entries);
        shared.types.complete(&mut bytes, &mut items.entries, &shared.timing);
        let namings = |entry: &_| shared.types.extra(entry).map_or(&[][..], |extra| &extra.naming);
        self.names.add_updates(namings, &bytes, &mut items);
        Some(shared.buffers.run(bytes, items))
    }

    /// Reads the page at `start` of `block`. Its entries have ticks for times.
    fn read_page(
        &mut self,
        block: &[u8],
        start: usize,
        offset: u64,
        items: &mut Items,
        shared: &mut Shared,
    ) {
        let (size, format, order, cpu) =
            (self.data.page_size, shared.format, shared.order, self.data.cpu);
        let bytes = &block[start..block.len().min(start + size)];
        self.position += bytes.len() as u64;
        let broken = |at: usize, end: usize, problem: &str| {
            let problem = if end > bytes.len() { "a page is cut short" } else { problem }.into();
            Fault { offset, problem, bytes: Some(end.min(bytes.len()).saturating_sub(at) as u64) }
        };
        // A page with no time, after pages that have one, is where zeros end.
        let has_time = |page: &Page| page.ticks != 0 || self.latest_ns.is_none_or(|ns| ns == 0);
        let page = match format.read(bytes, size) {
            Some(page) if has_time(&page) => page,
            None if !format.is_zeroed(bytes) => {
                return self.lose(broken(0, size, "a page claims more than it can hold"), shared);
            }
            _ => {
                self.drop_zeroed_event(block, items, shared);
                return self.lose(broken(0, size, ZEROS), shared);
            }
        };
        self.gaps.extend(page.lost.map(|count| (LossUnit::Events, count)));

        let (first, entries) = (items.entries.len(), &mut items.entries);
        let walked = format.each_event(
            bytes,
            &page,
            #[inline(always)]
            |ticks, place| {
                let id = order.u16(bytes, place.start).unwrap_or(0);
                let type_index = match self.indices.get(usize::from(id)) {
                    Some(&index @ 1..) => index - 1,
                    _ => self.meet(id, &mut shared.types),
                };
                let (payload, end) = (start + place.start, start + place.end);
                entries.push(Entry::event(ticks, type_index, cpu, [payload, payload, end]));
            },
        );
        let time_ns = |entry: &Entry| shared.timing.time_ns(entry.time_ns, cpu);
        let times = entries.get(first).zip(entries.last()).map(|(a, b)| (time_ns(a), time_ns(b)));
        if let Some((first_ns, last_ns)) = times {
            let count = entries.len() - first;
            for gap in std::mem::take(&mut self.gaps) {
                self.add_loss(gap, first_ns, items, shared);
            }
            if items.entries.len() > first + count {
                items.entries[first..].rotate_left(count);
            }
            self.latest_ns = Some(last_ns);
        }
        if let Some(packets) = &mut shared.packets {
            let (begin_ns, end_ns) = times.filter(|_| shared.timing.is_timed()).unzip();
            packets.push(Packet {
                stream: self.name.clone(),
                offset: self.position - bytes.len() as u64,
                cpu: Some(cpu),
                size: size as u64,
                data_size: page.events.end as u64,
                begin_ns,
                end_ns,
                lost_events: page.lost.unwrap_or(Some(0)),
                lost_packets: None,
            });
        }
        if let Err(at) = walked {
            let is_zeroed = order.u32(bytes, at) == Some(0);
            if is_zeroed {
                self.drop_zeroed_event(block, items, shared);
            }
            let problem = if is_zeroed { ZEROS } else { "an event does not fit its page" };
            self.lose(broken(at, page.events.end, problem), shared);
        }
    }

    /// Zeros seldom start between two events. Takes back the last one if they may start inside it.
    #[cold]
    fn drop_zeroed_event(&mut self, block: &[u8], items: &mut Items, shared: &Shared) {
        let is_event = |entry: &Entry| entry.type_index != Entry::SIDEBAND;
        let is_zeroed =
            |last: &mut Entry| is_event(last) && block[..last.end as usize].ends_with(&[0; 4]);
        if self.gaps.is_empty()
            && items.entries.pop_if(is_zeroed).is_some()
            && let Some(before) = items.entries.last().filter(|entry| is_event(entry))
        {
            self.latest_ns = Some(shared.timing.time_ns(before.time_ns, before.cpu));
        }
    }

    #[cold]
    fn meet(&mut self, id: u16, types: &mut Types) -> u32 {
        let index = types.index(id, self.data.instance, self.data.cpu);
        // The ids of damaged events must not size a table for each CPU.
        if types.is_described(id) {
            self.indices.resize(self.indices.len().max(usize::from(id) + 1), 0);
            self.indices[usize::from(id)] = index + 1;
        }
        index
    }

    fn lose(&mut self, fault: Fault, shared: &mut Shared) {
        let add = |sum: &mut Option<u64>| {
            *sum = sum.zip(fault.bytes).map(|(a, b)| a.saturating_add(b));
        };
        let goes_on = match self.gaps.last_mut() {
            Some((LossUnit::Bytes, sum)) => {
                add(sum);
                true
            }
            _ => {
                self.gaps.push((LossUnit::Bytes, fault.bytes));
                false
            }
        };
        match &mut self.unreported {
            Some(before) if goes_on && before.problem == fault.problem => add(&mut before.bytes),
            _ => {
                self.report(shared);
                self.unreported = Some(fault);
            }
        }
    }

    fn report(&mut self, shared: &mut Shared) {
        let Some(Fault { offset, problem, bytes }) = self.unreported.take() else { return };
        let cost = bytes.map_or("the rest".into(), |bytes| counted(bytes, "byte"));
        let problem = format_args!("{problem}; {cost} of {} lost", self.name);
        shared.damage.add(&shared.path, offset, problem);
    }

    /// A loss from the ring's latest event, or else from the start of the trace.
    fn add_loss(
        &self,
        (unit, count): (LossUnit, Option<u64>),
        to_ns: u64,
        items: &mut Items,
        shared: &Shared,
    ) {
        let from_ns = self.latest_ns.unwrap_or_else(|| shared.first_ns());
        let duration_ns = if shared.timing.is_timed() { to_ns.saturating_sub(from_ns) } else { 0 };
        let entry = items.push_sideband(
            SidebandRecord::Loss { duration_ns, unit, count },
            from_ns,
            Some(self.data.cpu),
        );
        if shared.survey.is_unrelated(self.data.instance) {
            entry.payload = Entry::SPARES_SWITCHES;
        }
    }
}
