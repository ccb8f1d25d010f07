//! The pass through the records in file order. It cuts them into chunks, and attends to all that
//! must be done once: metadata, counts, rounds, losses and damage.

use std::collections::{BTreeMap, VecDeque};

use tracemill_model::{ByteOrder, Damage, Entry, Error, Result};

use super::decode::{Decoder, Items, Stamp};
use super::deferred::ChainLog;
use super::feed::Feed;
use super::metadata::Metadata;
use super::note::Note;
use super::progress::Progress;
use super::record::{FIRST_RECORDER_KIND, Frame, HEADER_SIZE, Record, kind, kind_name};
use super::{Formats, MAX_SECTION_BYTES};
use crate::cursor::Cursor;
use crate::damage::Damages;
use crate::input::{FileSlice, unreadable};

/// Samples that a BPF filter dropped on purpose are not lost.
const MISC_LOST_SAMPLES_BPF: u16 = 1 << 15;

#[derive(Default)]
pub(super) struct Scanner {
    pub metadata: Metadata,
    pub decoder: Decoder,
    pub progress: Progress,
    pub chain_log: ChainLog,
    pub counts: BTreeMap<u32, u64>,
    pub damage: Damages,
    /// Whether the data is known to stop before the recording did.
    pub is_cut: bool,
    pub is_compressed: bool,
    pub feeds: VecDeque<Feed>,
    /// Formats from another recording, and whether each event has been checked against them.
    pub borrowed: Option<(Formats, Vec<bool>)>,
    /// In a folder, the number that one more data file would have, and the damage if it is missing.
    pub after_last_file: Option<(u32, Damage)>,
    /// The time of the last record read, in file order.
    pub latest_ns: u64,
    /// Whether the decoder has yet to see some of the metadata.
    is_stale: bool,
    has_overwrite_rings: bool,
    is_in_round: bool,
    has_malformed: bool,
    /// The pieces so far of a record that simpleperf split.
    split: Vec<u8>,
}

/// Why the walk through a chunk stopped.
enum Stop {
    Partial { length: u64 },
    Invalid,
    Compressed,
}

impl Scanner {
    pub fn new(metadata: Metadata, decoder: Decoder) -> Self {
        Self { metadata, decoder, is_stale: true, ..Self::default() }
    }

    /// Whether the metadata at the start has all been read.
    pub fn is_past_metadata(&self) -> bool {
        !self.is_stale || self.feeds.is_empty()
    }

    /// Reads about `length` bytes of whole records into `bytes`, and their items into `items`.
    /// Returns where they can be read again, if anywhere. There must be a feed left.
    pub fn scan(
        &mut self,
        bytes: &mut Vec<u8>,
        length: usize,
        items: &mut Items,
    ) -> Result<Option<FileSlice>> {
        let order = self.metadata.order;
        let start = self.feeds[0].offset;
        let mut length = length;
        let (end, stop) = loop {
            self.feeds[0].fill(bytes, length, order);
            match self.walk(bytes, start, items) {
                // One record is longer than the chunk. Doubling keeps a false length harmless.
                (0, Stop::Partial { length: needed @ ..=MAX_SECTION_BYTES })
                    if !self.feeds[0].has_ended() =>
                {
                    self.feeds[0].give_back(bytes);
                    length = length.max((needed as usize).min(2 * length));
                }
                walked => break walked,
            }
        };
        self.check_borrowed(items)?;
        self.chain_log.spill()?;
        let home = self.feeds[0].home(start, end);
        self.carry_over(&bytes[end..], start + end as u64, stop);
        bytes.truncate(end);
        Ok(home)
    }

    fn walk(&mut self, bytes: &[u8], start: u64, items: &mut Items) -> (usize, Stop) {
        let (mut at, mut observed) = (0, 0);
        loop {
            if !self.is_stale {
                let (first, end) = (items.entries.len(), self.decoder.samples(bytes, at, items));
                if self.has_overwrite_rings {
                    self.count_backward_samples(bytes, &items.entries[first..]);
                }
                self.is_in_round |= end > at;
                at = end;
            }
            let frame = Record::frame(&bytes[at..], self.metadata.order);
            // Damage seldom starts between two records, so the event just before it is not trusted.
            if matches!(frame, Frame::Invalid)
                && items.entries.len() > observed
                && let Some(last) = items.entries.pop_if(|last| last.type_index != Entry::SIDEBAND)
            {
                at = last.record as usize;
            }
            self.progress.observe(&items.entries[observed..]);
            observed = items.entries.len();
            let record = match frame {
                Frame::Whole(record) => record,
                Frame::Partial { length } => return (at, Stop::Partial { length }),
                Frame::Invalid => return (at, Stop::Invalid),
            };
            if matches!(record.kind, kind::COMPRESSED | kind::COMPRESSED2) {
                // Compression does not nest.
                return (
                    at,
                    if self.feeds[0].is_inflating { Stop::Invalid } else { Stop::Compressed },
                );
            } else if self.is_stale && record.kind < FIRST_RECORDER_KIND {
                // Names can come as late as the first sample, but trailers are needed before.
                self.learn(matches!(
                    record.kind,
                    kind::SAMPLE | kind::SWITCH | kind::SWITCH_CPU_WIDE
                ));
                if record.kind == kind::SAMPLE {
                    continue;
                }
            }
            let decoded =
                self.decoder.other(&record, at, items).ok_or_else(|| self.why_malformed(&record));
            if let Err(problem) = decoded.and_then(|()| self.attend(&record)) {
                self.report_malformed(&record, start + at as u64, &problem);
            }
            at += record.bytes.len();
        }
    }

    fn count_backward_samples(&mut self, bytes: &[u8], samples: &[Entry]) {
        for entry in samples {
            let record = &bytes[entry.record as usize..];
            if self.decoder.layout_of(record).is_some_and(|layout| layout.attr.write_backward) {
                let size = self.metadata.order.u16(record, 6).unwrap_or(0);
                self.progress.snapshots.add(entry.cpu(), entry.time_ns, size.into(), None);
            }
        }
    }

    /// The trailer of `record`, if the record belongs to an event whose ring overwrites.
    fn backward_stamp(&self, record: &Record<'_>) -> Option<Stamp> {
        let is_possible = self.has_overwrite_rings && record.kind < FIRST_RECORDER_KIND;
        let stamp = is_possible.then(|| self.decoder.stamp(record))??;
        self.metadata.events[stamp.event].attr.write_backward.then_some(stamp)
    }

    fn learn(&mut self, is_final: bool) {
        self.decoder.learn_layouts(&self.metadata);
        self.has_overwrite_rings = self.metadata.has(|attr| attr.write_backward);
        if is_final {
            self.borrowed.take_if(|_| self.metadata.catalog.is_some());
            let borrowed = self.borrowed.as_ref().map(|(formats, _)| &formats.catalog);
            self.decoder.learn_types(&self.metadata, self.metadata.catalog.as_ref().or(borrowed));
            self.is_stale = false;
        }
    }

    fn attend(&mut self, record: &Record<'_>) -> Result<(), String> {
        if Note::is(record) {
            return self.attend_to_note(record).ok_or_else(|| self.why_malformed(record));
        }
        *self.counts.entry(record.kind).or_default() += 1;
        let order = self.metadata.order;
        let lost = |at| {
            let count = order.u64(record.body(), at);
            self.decoder.stamp(record).zip(count).ok_or("it is shorter than its content")
        };
        let backward = self.backward_stamp(record);
        if let Some(Stamp { cpu, time_ns: Some(time_ns), .. }) = backward {
            let dropped = order.u64(record.body(), 8).filter(|_| record.kind == kind::LOST);
            self.progress.snapshots.add(cpu, time_ns, record.size, dropped);
        }
        match record.kind {
            // Such a ring drops records only while it is being copied. The snapshots have that
            // loss, but for the last, which is after the end of the trace.
            kind::LOST if backward.is_some_and(|stamp| stamp.time_ns.is_some()) => {}
            kind::LOST_SAMPLES if backward.is_some_and(|stamp| stamp.time_ns == Some(0)) => {}
            kind::CALLCHAIN_DEFERRED => {
                let end = self.decoder.stamp(record).map_or(HEADER_SIZE, |stamp| stamp.trailer);
                let body = Cursor::new(&record.bytes[HEADER_SIZE..end], order);
                self.chain_log.add(body).ok_or("it is shorter than its content")?;
            }
            kind::FINISHED_ROUND => {
                self.progress.end_round();
                self.is_in_round = false;
            }
            kind::LOST => {
                lost(8).map(|(stamp, count)| self.progress.ring_overflowed(stamp, count))?
            }
            kind::LOST_SAMPLES if record.misc & MISC_LOST_SAMPLES_BPF == 0 => {
                lost(0).map(|(stamp, count)| self.progress.samples_lost(stamp, count))?;
            }
            kind::SIMPLEPERF_SPLIT if self.split.len() as u64 > MAX_SECTION_BYTES => {
                return Err(format!("its pieces are past the limit of {MAX_SECTION_BYTES} bytes"));
            }
            kind::SIMPLEPERF_SPLIT => self.split.extend_from_slice(record.body()),
            kind::SIMPLEPERF_SPLIT_END => {
                match Record::frame(&std::mem::take(&mut self.split), order) {
                    Frame::Whole(joined) => self.is_stale |= self.metadata.add_record(&joined)?,
                    _ => return Err("its pieces do not make a record".into()),
                }
            }
            _ => self.is_stale |= self.metadata.add_record(record)?,
        }
        Ok(())
    }

    fn attend_to_note(&mut self, record: &Record<'_>) -> Option<()> {
        *self.counts.entry(kind::TRACEMILL_NOTE).or_default() += 1;
        match Note::decode(record, self.metadata.order)? {
            (time_ns, Note::Settled) => {
                // The metadata is complete, and there may never be a sample to show that.
                if self.is_stale {
                    self.learn(true);
                }
                self.progress.promise(time_ns);
            }
            (time_ns, Note::Gap { cpu, duration_ns }) => {
                self.progress.gap(time_ns, duration_ns, cpu)
            }
            (_, Note::View(view)) => self.metadata.narrowed_to = Some(view),
            (_, Note::Update(_) | Note::Unknown) => {}
        }
        Some(())
    }

    fn why_malformed(&self, record: &Record<'_>) -> String {
        match record.kind {
            kind::SAMPLE => "it fits none of the file's events",
            _ => "it is shorter than its content",
        }
        .into()
    }

    fn report_malformed(&mut self, record: &Record<'_>, offset: u64, problem: &str) {
        let is_data = record.kind < FIRST_RECORDER_KIND;
        if is_data {
            self.progress.skip(record.size as u64);
        }
        if !(is_data && self.has_malformed) {
            let kind = kind_name(record.kind).unwrap_or("unknown");
            self.report(
                offset,
                format!("this {kind} record, and any like it, was skipped: {problem}"),
            );
        }
        self.has_malformed |= is_data;
    }

    /// Deals with `rest`, the bytes at `offset` that are left after a chunk's whole records.
    fn carry_over(&mut self, rest: &[u8], offset: u64, stop: Stop) {
        let order = self.metadata.order;
        let feed = &mut self.feeds[0];
        match stop {
            Stop::Compressed => {
                feed.give_back(rest);
                feed.inflate(order);
                self.is_compressed = true;
            }
            Stop::Partial { length }
                if order.u32(rest, 0) == Some(kind::AUXTRACE) && length > 1 << 16 =>
            {
                *self.counts.entry(kind::AUXTRACE).or_default() += 1;
                if !feed.skip(length - rest.len() as u64) {
                    self.end_feed(offset, true);
                }
            }
            Stop::Partial { length: ..=MAX_SECTION_BYTES } if !feed.has_ended() => {
                feed.give_back(rest)
            }
            Stop::Partial { .. } if feed.has_ended() && self.find_record(rest, true).is_none() => {
                self.end_feed(offset, !rest.is_empty());
            }
            Stop::Partial { .. } | Stop::Invalid => self.resynchronise(rest, offset),
        }
    }

    /// Passes over damage, to the next place where records make sense. After very many such
    /// places, it gives up the rest of the file.
    fn resynchronise(&mut self, rest: &[u8], offset: u64) {
        // A candidate near the end of a buffer is looked at again with the next.
        const OVERLAP: usize = 1 << 17;
        let mut bytes = rest.to_vec();
        loop {
            let has_ended = self.feeds[0].has_ended();
            let found = self.find_record(&bytes, has_ended).filter(|_| !self.damage.is_full());
            let feed = &mut self.feeds[0];
            if found.is_some() || has_ended {
                feed.give_back(&bytes[found.unwrap_or(bytes.len())..]);
                let skipped = feed.offset - offset;
                self.progress.skip(skipped);
                return self
                    .report(offset, format!("{skipped} bytes are no records, and were skipped"));
            }
            feed.give_back(&bytes[bytes.len().saturating_sub(OVERLAP)..]);
            feed.fill(&mut bytes, 4 * OVERLAP, self.metadata.order);
        }
    }

    /// The first offset after 0 at which a sample starts that is followed by more records.
    fn find_record(&self, bytes: &[u8], has_ended: bool) -> Option<usize> {
        let order = self.metadata.order;
        (1..bytes.len()).find(|&at| {
            self.decoder.is_sample(bytes, at) && starts_records(&bytes[at..], order, has_ended)
        })
    }

    fn end_feed(&mut self, offset: u64, is_inside_record: bool) {
        // perf has ended each round with a marker since before it marked its start.
        let marks_rounds =
            [kind::FINISHED_INIT, kind::FINISHED_ROUND].iter().all(|k| self.counts.contains_key(k));
        let problem = match self.feeds[0].failure.take() {
            Some(cause) => Some(unreadable(&cause)),
            None if is_inside_record => Some("the data is cut short inside a record".into()),
            None if self.is_in_round && marks_rounds && self.feeds[0].is_pipe => {
                Some("the data is cut short before the end of a round".into())
            }
            None => None,
        };
        // The header has often told of the same cut already.
        if let Some(problem) = problem.filter(|_| !self.is_cut) {
            self.report(offset, problem);
            self.is_cut = true;
        }
        self.feeds.pop_front();
        if self.feeds.is_empty() {
            // perf makes a data file for each CPU's ring, even one that stays empty.
            let rings = self.metadata.cpus.len().max(1) as u32;
            if let Some((_, missing)) = self.after_last_file.take_if(|(files, _)| *files < rings) {
                self.damage.extend([missing]);
                self.progress.skip(0);
            }
            self.learn(true);
            self.progress.finish(self.is_cut, &self.metadata.cpus);
        }
    }

    fn report(&mut self, offset: u64, problem: String) {
        self.damage.add(&self.feeds[0].name, offset, problem);
    }

    /// Refuses borrowed formats if the first sample of an event does not fit them.
    fn check_borrowed(&mut self, items: &Items) -> Result<()> {
        let Some((formats, checked)) = &mut self.borrowed else { return Ok(()) };
        for entry in items.entries.iter().filter(|entry| entry.type_index != Entry::SIDEBAND) {
            let index = entry.type_index as usize;
            checked.resize(checked.len().max(index + 1), false);
            if !std::mem::replace(&mut checked[index], true)
                && let Some(event) = self.decoder.event_of(entry)
                && let Some(id) = self.metadata.events[event].attr.tracepoint_id()
                && let Some(format) = formats.catalog.event_type(id)
                && entry.end > entry.payload
                && !formats.catalog.fits(id, (entry.end - entry.payload) as usize)
            {
                let problem = format!(
                    "its tracepoint {id} is not the {} of {}: the two are not from the same boot",
                    format.name, formats.name
                );
                return Err(Error::invalid(&self.feeds[0].name, problem));
            }
        }
        Ok(())
    }
}

/// Whether `bytes` starts with three records, or with records up to the end of the data.
fn starts_records(mut bytes: &[u8], order: ByteOrder, has_ended: bool) -> bool {
    for _ in 0..3 {
        match Record::frame(bytes, order) {
            Frame::Whole(record) if kind_name(record.kind).is_some() => {
                bytes = &bytes[record.bytes.len()..]
            }
            _ => return has_ended && bytes.len() < HEADER_SIZE,
        }
    }
    true
}
