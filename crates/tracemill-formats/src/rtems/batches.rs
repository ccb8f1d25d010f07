//! Merges the CPUs' records by time, and makes events of them. Names are looked up only here,
//! since a thread that is made on one CPU may run on another whose chunk comes first.

use tracemill_model::{Batch, Entry, LossUnit, Registry, Result, SidebandRecord, Tournament};

use super::numbering::{Numbering, Role};
use super::queue::Record;
use super::stream::Stream;
use super::threads::{Threads, UNKNOWN, tid};
use super::timeline::Timeline;
use super::types::{Auxiliary, Types, append_event, append_switch};
use crate::buffers::{Buffers, Items};

const MAX_ENTRIES: usize = 2048;
/// Lets the last events of a block be read through a window too.
const PADDING: usize = 272;
const SPARE_BUFFERS: usize = 20;

pub struct Batches {
    pub types: Types,
    pub threads: Threads,
    /// Whether the events are for an analysis, which needs no stack pointers.
    pub is_for_analysis: bool,
    /// Whether a stream whose time starts again is moved to the end of the one before.
    pub moves_restarts: bool,
    /// When the stream's first record is, once that is known.
    start_ns: Option<u64>,
    /// The time of the latest entry.
    last_ns: Option<u64>,
    /// What is added to the stream's times.
    shift_ns: u64,
    /// The streams whose time starts before that of the one before has ended.
    pub restarts: u64,
    bytes: Vec<u8>,
    items: Items,
    buffers: Buffers,
}

impl Batches {
    pub fn new(registry: &Registry) -> Self {
        Self {
            types: Types::new(registry),
            threads: Threads::default(),
            is_for_analysis: false,
            moves_restarts: false,
            start_ns: None,
            last_ns: None,
            shift_ns: 0,
            restarts: 0,
            bytes: Vec::new(),
            items: Items::default(),
            buffers: Buffers::new(SPARE_BUFFERS),
        }
    }

    pub fn begin_stream(&mut self, cpus: usize) {
        (self.threads, self.start_ns) = (Threads::new(cpus), None);
        self.types.renumber();
    }

    /// The next records of `stream` that no unread one can come before, if there are any.
    pub fn next(&mut self, stream: &mut Stream) -> Result<Option<Batch>> {
        let Stream { lanes, header, has_ended, .. } = stream;
        // A lane with no record stands for those that it may yet get.
        let head = |timeline: &Timeline| match timeline.ready.front() {
            Some(record) => Some(record.time_ns),
            None => (!*has_ended).then_some(timeline.quiet_ns),
        };
        let heads: Vec<_> = lanes.iter().map(|lane| head(&lane.timeline)).collect();
        let mut tournament = Tournament::new(&heads);
        if self.start_ns.is_none() {
            let is_silent =
                |timeline: &Timeline| timeline.first_ns.is_none() && timeline.quiet_ns == 0;
            let timelines = lanes.iter().map(|lane| &lane.timeline);
            if tournament.winner().is_none() || !*has_ended && timelines.clone().any(is_silent) {
                return Ok(None);
            }
            self.start(timelines.filter_map(|timeline| timeline.first_ns).min().unwrap_or(0));
        }
        self.items.entries.reserve(MAX_ENTRIES + 2);
        while self.items.entries.len() < MAX_ENTRIES
            && let Some(cpu) = tournament.winner()
        {
            let timeline = &mut lanes[cpu].timeline;
            let Some(record) = timeline.ready.pop()? else { break };
            tournament.advance(head(timeline));
            self.add(cpu, record, &header.numbering);
        }
        Ok(self.take_batch())
    }

    /// Nothing says what happened between two streams.
    fn start(&mut self, start_ns: u64) {
        self.start_ns = Some(start_ns);
        if let Some(last_ns) = self.last_ns {
            self.restarts += u64::from(start_ns.saturating_add(self.shift_ns) < last_ns);
            if self.moves_restarts {
                self.shift_ns = self.shift_ns.max(last_ns.saturating_sub(start_ns));
            }
            let duration_ns = start_ns.saturating_add(self.shift_ns).saturating_sub(last_ns);
            self.items.push_sideband(
                SidebandRecord::Loss { duration_ns, unit: LossUnit::Items, count: None },
                last_ns,
                None,
            );
        }
    }

    fn take_batch(&mut self) -> Option<Batch> {
        self.last_ns = Some(self.items.entries.last()?.time_ns);
        self.bytes.extend_from_slice(&[0; PADDING]);
        let bytes = std::mem::replace(&mut self.bytes, self.buffers.take());
        self.bytes.clear();
        self.bytes.reserve(bytes.len());
        let run = self.buffers.run(bytes, std::mem::take(&mut self.items));
        Some(run.into_batch(self.types.registry.types()))
    }

    #[inline(always)]
    fn add(&mut self, cpu: usize, mut record: Record, numbering: &Numbering) {
        record.time_ns = record.time_ns.saturating_add(self.shift_ns);
        match numbering.roles.get(record.what as usize) {
            Some(Role::Plain) => {
                let index = self.types.numbered(record.what as usize, numbering);
                self.event(index, cpu, &record, record.data);
            }
            Some(&role) => self.add_rare(cpu, role, record, numbering),
            None if record.what == Record::LOSS => self.add_loss(cpu, record),
            None if record.what == Record::ANCHOR => {
                self.auxiliary(Auxiliary::UptimeLow, cpu, &record, u64::from(record.data as u32));
                self.auxiliary(Auxiliary::UptimeHigh, cpu, &record, record.data >> 32);
            }
            None => {
                let (prev, next) = (tid(record.data as u32), tid((record.data >> 32) as u32));
                if record.what == Record::SWITCH && !self.is_for_analysis {
                    self.threads.cpus[cpu].executing = prev;
                    self.auxiliary(Auxiliary::Stack, cpu, &record, record.more);
                }
                let start = self.bytes.len();
                append_switch(&mut self.bytes, &mut self.threads, cpu, record.ticks, [prev, next]);
                self.push(self.types.switch, cpu, record.time_ns, start);
                self.threads.cpus[cpu].executing = next;
            }
        }
    }

    #[inline(never)]
    fn add_rare(&mut self, cpu: usize, role: Role, record: Record, numbering: &Numbering) {
        let id = record.data as u32;
        match role {
            Role::ThreadId => return self.threads.select(cpu, id),
            Role::ThreadName => return self.threads.spell(cpu, record.data),
            Role::Create => self.threads.select(cpu, id),
            Role::Stack => return self.auxiliary(Auxiliary::Stack, cpu, &record, record.data),
            Role::UptimeLow => {
                return self.auxiliary(Auxiliary::UptimeLow, cpu, &record, record.data);
            }
            Role::UptimeHigh => {
                return self.auxiliary(Auxiliary::UptimeHigh, cpu, &record, record.data);
            }
            // A thread records these of itself.
            Role::SwitchIn | Role::SwitchOut | Role::Begin | Role::Terminate => {
                self.threads.executes(cpu, id, role == Role::Terminate);
            }
            _ => {}
        }
        let index = self.types.numbered(record.what as usize, numbering);
        self.event(index, cpu, &record, record.data);
        if role == Role::SwitchOut {
            self.threads.cpus[cpu].executing = UNKNOWN;
        }
    }

    /// A loss before a CPU's first record reaches back to the start of the stream.
    #[cold]
    fn add_loss(&mut self, cpu: usize, record: Record) {
        let start_ns = self.start_ns.unwrap_or(0).saturating_add(self.shift_ns);
        let (from_ns, to_ns) =
            (record.time_ns.max(start_ns), record.more.saturating_add(self.shift_ns));
        let (duration_ns, count) =
            (to_ns.saturating_sub(from_ns), Some(record.data).filter(|&count| count > 0));
        self.threads.forget(cpu);
        self.items.push_sideband(
            SidebandRecord::Loss { duration_ns, unit: LossUnit::Items, count },
            from_ns,
            Some(cpu as u32),
        );
    }

    #[inline(always)]
    fn auxiliary(&mut self, which: Auxiliary, cpu: usize, record: &Record, data: u64) {
        let index = self.types.auxiliary(which);
        self.event(index, cpu, record, data);
    }

    #[inline(always)]
    fn event(&mut self, type_index: u32, cpu: usize, record: &Record, data: u64) {
        let start = self.bytes.len();
        append_event(&mut self.bytes, self.threads.cpus[cpu].executing, record.ticks, data);
        self.push(type_index, cpu, record.time_ns, start);
    }

    /// Enters the event that is at the end of the block, from `start`.
    #[inline(always)]
    fn push(&mut self, type_index: u32, cpu: usize, time_ns: u64, start: usize) {
        if !self.threads.renamed.is_empty() {
            self.tell_names(time_ns);
        }
        let offsets = [start, start, self.bytes.len()];
        self.items.entries.push(Entry::event(time_ns, type_index, cpu as u32, offsets));
    }

    #[cold]
    fn tell_names(&mut self, time_ns: u64) {
        for update in self.threads.updates().collect::<Vec<_>>() {
            self.items.push_sideband(SidebandRecord::Update(update), time_ns, None);
        }
    }
}
