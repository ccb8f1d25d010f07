//! One stream, from its header to its end: a chunk of items at a time, each to its CPU's lane.

use std::collections::BTreeMap;

use tracemill_model::Result;
use tracemill_model::words::counted;

use super::clock::{Anchor, Scale, Timebase, WRAP};
use super::header::Header;
use super::lane::{CpuStream, Shared};
use super::layout::Item;
use super::numbering::{NUMBERS, Role};
use super::threads::Threads;

/// Allows for the CPUs' times to disagree, and for an item that was being written during a visit.
const QUIET_MARGIN_NS: u64 = 10_000_000;
/// A CPU that has missed this many anchors at the end of a stream has lost its last chunk.
const MAX_MISSED_ANCHORS: u64 = 4;

pub struct Stream {
    pub header: Header,
    pub scale: Scale,
    pub lanes: Vec<CpuStream>,
    pub first_anchor: Option<Anchor>,
    pub has_ended: bool,
    /// The CPU of the chunk, unless its number makes no sense.
    cpu: Option<usize>,
    has_chunks: bool,
    tail: Option<u32>,
    /// The items that were read, and how many there should be when the chunk ends.
    items: u64,
    chunk_end: Option<u64>,
    /// How many items of each number were no events.
    counts: Box<[u64; NUMBERS]>,
    /// Only for a live target, where a silent CPU must not hold up the others.
    rounds: Option<Rounds>,
    /// What is wrong with the item that was read last.
    pub problem: Option<String>,
}

/// The target visits its CPUs in turn. One that had nothing to send in a round has recorded
/// nothing that is older than what the round before brought.
struct Rounds {
    /// The latest time at the start of this round.
    start_ns: u64,
    was_heard: Vec<bool>,
}

impl Stream {
    pub fn new(header: Header, clock: Timebase, is_live: bool) -> Self {
        let (scale, cpus) = (Scale { clock, frequency_hz: header.frequency_hz }, header.cpus);
        Self {
            header,
            scale,
            lanes: (0..cpus).map(|_| CpuStream::new(scale, cpus)).collect(),
            first_anchor: None,
            has_ended: false,
            cpu: Some(0),
            has_chunks: false,
            tail: None,
            items: 0,
            chunk_end: None,
            counts: Box::new([0; NUMBERS]),
            rounds: is_live.then(|| Rounds { start_ns: 0, was_heard: vec![false; cpus] }),
            problem: None,
        }
    }

    /// Takes the whole items in `bytes`, up to one that is a [problem](Self::problem) or the start
    /// of another stream. Gives the number of bytes that it took.
    pub fn take(&mut self, bytes: &[u8], threads: &mut Threads) -> Result<usize> {
        let (layout, mut rest) = (self.header.layout, bytes);
        while self.problem.is_none() {
            if self.has_chunks {
                rest = self.take_events(rest)?;
            }
            let Some(item) = layout.item(rest) else { break };
            rest = &rest[layout.item_size()..];
            self.take_slowly(item, threads)?;
        }
        Ok(bytes.len() - rest.len())
    }

    /// Takes items as long as they are all for one lane, and gives the rest.
    fn take_events<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8]> {
        let Some(cpu) = self.cpu else { return Ok(bytes) };
        let (layout, numbering, mut rest) = (self.header.layout, &self.header.numbering, bytes);
        let (lane, mut shared) =
            (&mut self.lanes[cpu], Shared { numbering, first_anchor: &mut self.first_anchor });
        loop {
            rest = layout.specialised(
                #[inline(always)]
                |layout| lane.take_common(layout, numbering, rest),
            )?;
            let Some(item) = layout.item(rest) else { break };
            let role = numbering.roles[usize::from(item.number) % NUMBERS];
            if role as u8 >= Role::Untimed as u8 {
                break;
            }
            lane.take(role, item, &mut shared)?;
            rest = &rest[layout.item_size()..];
        }
        self.items += ((bytes.len() - rest.len()) / layout.item_size()) as u64;
        if let Some(rounds) = &mut self.rounds {
            rounds.was_heard[cpu] |= rest.len() < bytes.len();
        }
        Ok(rest)
    }

    fn take_slowly(&mut self, item: Item, threads: &mut Threads) -> Result<()> {
        let number = usize::from(item.number);
        let role = self.header.numbering.roles[number];
        self.counts[number] += u64::from(role as u8 > Role::Untimed as u8);
        if role == Role::Processor {
            return self.begin_chunk(item.data);
        }
        self.items += 1;
        let Some(cpu) = self.cpu else { return Ok(()) };
        let mut shared =
            Shared { numbering: &self.header.numbering, first_anchor: &mut self.first_anchor };
        match role {
            Role::Tail => self.tail = Some(item.data as u32),
            Role::Head if let Some(tail) = self.tail.take() => {
                let (head, ring) = (item.data as u32, self.header.ring);
                self.chunk_end =
                    Some(self.items + self.lanes[cpu].begin_chunk(tail, head, ring, &mut shared)?);
            }
            Role::Head => self.problem = Some("a chunk has a head and no tail".into()),
            Role::Text if !self.has_chunks => self.header.add_text(item),
            Role::ThreadId if !self.has_chunks => threads.select(cpu, item.data as u32),
            Role::ThreadName if !self.has_chunks => threads.spell(cpu, item.data),
            Role::Empty | Role::Text | Role::Version => {}
            Role::ProcessorMaximum | Role::RingSize | Role::Frequency => {}
            _ => {
                self.has_chunks = true;
                self.lanes[cpu].take(role, item, &mut shared)?;
            }
        }
        Ok(())
    }

    /// Ends the chunk. If it has not had the items that it announced, gives its CPU and says so.
    pub fn end_chunk(&mut self) -> Option<(usize, String)> {
        let (cpu, end) = self.cpu.zip(self.chunk_end.take().filter(|&end| end != self.items))?;
        let amount = counted(end.abs_diff(self.items), "item");
        let side = if end < self.items { "many" } else { "few" };
        Some((cpu, format!("a chunk of CPU {cpu} ends here with {amount} too {side}")))
    }

    fn begin_chunk(&mut self, cpu: u64) -> Result<()> {
        if let Some((before, problem)) = self.end_chunk() {
            self.problem = Some(problem);
            self.lose_on(before)?;
        }
        let (cpus, before) = (self.lanes.len(), self.cpu);
        (self.has_chunks, self.tail) = (true, None);
        self.cpu = usize::try_from(cpu).ok().filter(|&cpu| cpu < cpus);
        if self.cpu.is_none() && before.is_some() {
            self.problem = Some(format!(
                "a chunk is of CPU {cpu}, but the target has {}. It is left out",
                counted(cpus as u64, "CPU")
            ));
            return (0..cpus).try_for_each(|cpu| self.lose_on(cpu));
        }
        // Only version 10 sends several chunks of one CPU in a round.
        if self.cpu < before || self.cpu == before && self.header.version < 10 {
            self.begin_round();
        }
        Ok(())
    }

    fn lose_on(&mut self, cpu: usize) -> Result<()> {
        let mut shared =
            Shared { numbering: &self.header.numbering, first_anchor: &mut self.first_anchor };
        self.lanes[cpu].flush(&mut shared)?;
        self.lanes[cpu].lose(0)
    }

    fn begin_round(&mut self) {
        let Some(Rounds { start_ns, was_heard }) = &mut self.rounds else { return };
        for (lane, was_heard) in self.lanes.iter_mut().zip(was_heard) {
            if !std::mem::take(was_heard) && !lane.holds_any() {
                lane.timeline.quiet_ns = start_ns.saturating_sub(QUIET_MARGIN_NS);
            }
        }
        *start_ns = self.lanes.iter().map(|lane| lane.timeline.last_ns).max().unwrap_or(0);
    }

    /// Gives a time to all that is still held back.
    pub fn finish(&mut self, is_cut: bool) -> Result<()> {
        self.has_ended = true;
        let mut shared =
            Shared { numbering: &self.header.numbering, first_anchor: &mut self.first_anchor };
        self.lanes.iter_mut().try_for_each(|lane| lane.flush(&mut shared))?;
        // The CPUs stop together, which is all that relates one with no anchor to the others.
        let timelines = self.lanes.iter().map(|lane| &lane.timeline);
        let last = timelines.max_by_key(|timeline| (timeline.anchor.is_some(), timeline.ticks));
        let (anchor, mut end_ticks) = last.map_or((None, 0), |last| (last.anchor, last.ticks));
        if anchor.is_none() && self.lanes.len() > 1 {
            // So that none of them starts before zero.
            end_ticks = end_ticks.wrapping_add(WRAP);
        }
        self.lanes.iter_mut().try_for_each(|lane| lane.timeline.finish(anchor, end_ticks))?;
        self.lose_ends(is_cut)
    }

    /// Without a loss, the last thread of a CPU whose items end early would seem to run on.
    fn lose_ends(&mut self, is_cut: bool) -> Result<()> {
        let timelines = self.lanes.iter().map(|lane| &lane.timeline);
        let heard = timelines.clone().filter(|timeline| timeline.first_ns.is_some());
        let Some(end_ns) = heard.map(|timeline| timeline.last_ns).max() else { return Ok(()) };
        let period_ns = timelines
            .map(|timeline| timeline.anchor_period_ns)
            .fold(self.scale.wrap_ns(), u64::max);
        let due_ns = end_ns.saturating_sub(period_ns.saturating_mul(MAX_MISSED_ANCHORS));
        for CpuStream { timeline, .. } in &mut self.lanes {
            let is_early = timeline.last_ns.max(timeline.quiet_ns) < due_ns;
            if is_cut || is_early && timeline.anchor.is_some() {
                timeline.lose_end(end_ns)?;
            }
        }
        Ok(())
    }

    /// Adds the items that were no events, by name.
    pub fn count_into(&self, records: &mut BTreeMap<String, u64>) {
        for (name, &count) in self.header.numbering.names.iter().zip(&*self.counts) {
            if count > 0 {
                *records.entry(name.clone()).or_default() += count;
            }
        }
    }
}
