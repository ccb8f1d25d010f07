//! perf.data, as perf and simpleperf write it: a file, a pipe or a folder.
//!
//! ```text
//! header ─▶ metadata ─┐
//! feed (─▶ inflate) ─▶ scan ─▶ decode ─▶ sorter (◀─▶ parking) ─▶ batches
//!                       ├─▶ progress (◀─ overwrite): rounds and losses ─┤
//!                       └─▶ deferred: user frames ──────────────────────┘
//! ```

mod attr;
mod chunks;
mod decode;
mod deferred;
mod feed;
mod header;
mod inflate;
mod metadata;
mod note;
mod open;
mod overwrite;
mod parking;
mod progress;
mod record;
mod sample;
mod scan;
mod sorter;
pub mod write;

use std::io::Read;

use tracemill_model::dialect::Tool;
use tracemill_model::{Batch, ByteOrder, Decode, Error, Registry, Result, Source, TraceInfo};

use self::chunks::ChunkMaker;
use self::decode::{Decoder, Items};
use self::deferred::Chains;
use self::feed::Feed;
use self::metadata::Metadata;
pub use self::open::Formats;
pub(crate) use self::open::recognises;
use self::parking::Parking;
use self::record::{Frame, Record, is_skipped, kind_name};
use self::scan::Scanner;
use self::sorter::{MAX_OPEN_BYTES, Sorter};
use crate::input::{FileSlice, Input};

const FORMAT: &str = "perf";
/// The most that is held of one record or one section of metadata. All the tracepoint formats of
/// a large kernel, with its symbols, come to a tenth of this.
const LARGEST_SECTION: u64 = 128 << 20;

/// The mode of a recording that is read as it is made. Its rings bound what waits to be sorted.
const LIVE: &str = "live";

pub(crate) struct Reader {
    /// What its input says.
    info: TraceInfo,
    mode: &'static str,
    scanner: Scanner,
    sorter: Sorter,
    parking: Parking,
    chunks: ChunkMaker,
    /// The deferred parts of call chains, once all have been read.
    chains: Option<Chains>,
    /// Chunks that are not yet with the sorter. Those read while opening wait here for a decoder.
    unqueued: Vec<Scanned>,
    /// The time of the last record read, in file order.
    latest_ns: u64,
}

struct Scanned {
    bytes: Vec<u8>,
    items: Items,
    /// Where the bytes can be read again.
    home: Option<FileSlice>,
}

impl Reader {
    pub fn open(input: Input, registry: &Registry, formats: Option<&Formats>) -> Result<Self> {
        let info = input.info(FORMAT);
        let (mut scanner, mode) = open::scanner(input, registry)?;
        scanner.borrowed = formats.map(|formats| (formats.clone(), Vec::new()));
        Self::start(info, scanner, mode, registry)
    }

    /// Reads the records of a pipe, without its header, from a recorder that is running.
    fn follow(
        name: &str,
        records: Box<dyn Read + Send>,
        order: ByteOrder,
        registry: &Registry,
    ) -> Result<Self> {
        let mut scanner = Scanner::new(Metadata::new(order), Decoder::new(order, registry.clone()));
        scanner.feeds.push_back(Feed::from_stream(name.into(), 0, records));
        let info = TraceInfo { path: name.into(), format: FORMAT, ..TraceInfo::default() };
        Self::start(info, scanner, LIVE, registry)
    }

    fn start(
        info: TraceInfo,
        scanner: Scanner,
        mode: &'static str,
        registry: &Registry,
    ) -> Result<Self> {
        let mut reader = Self {
            info,
            mode,
            scanner,
            sorter: Sorter::default(),
            parking: Parking::default(),
            chunks: ChunkMaker::new(registry.clone()),
            chains: None,
            unqueued: Vec::new(),
            latest_ns: 0,
        };
        let has_events = |chunk: &Scanned| chunk.items.entries.len() > chunk.items.sidebands.len();
        while !reader.scanner.is_past_metadata() && !reader.unqueued.iter().any(has_events) {
            // Until there are events there is nothing to decode, and the chunks need not wait.
            reader.queue_chunks()?;
            reader.read_chunk()?;
        }
        if reader.scanner.metadata.events.is_empty() {
            let cause = reader.scanner.damage.first().map(|damage| format!(": {}", damage.problem));
            let problem = format!("it describes no events{}", cause.unwrap_or_default());
            return Err(Error::invalid(&reader.info.path, problem));
        }
        if let Some((formats, _)) = &reader.scanner.borrowed {
            formats.check_useful(&reader.info.path, &reader.scanner.metadata)?;
        }
        Ok(reader)
    }

    fn read_chunk(&mut self) -> Result<()> {
        // About two chunks a CPU are open at once, so more CPUs need smaller ones.
        let cpus = self.scanner.metadata.cpus.len().max(self.scanner.progress.cpus_seen());
        let length = ((4 << 20) / cpus.next_power_of_two()).clamp(16 << 10, 128 << 10);
        let (mut bytes, prior_ns) = (self.chunks.buffer(), self.latest_ns);
        let mut items =
            Items { entries: Vec::with_capacity(length / 96), prior_ns, ..Items::default() };
        let home = self.scanner.scan(&mut bytes, length, &mut items)?;
        self.latest_ns = items.latest_ns();
        self.unqueued.push(Scanned { bytes, items, home });
        let items = std::mem::take(&mut self.scanner.progress.losses);
        self.unqueued.push(Scanned { bytes: Vec::new(), items, home: None });
        Ok(())
    }

    fn queue_chunks(&mut self) -> Result<()> {
        // Samples get their deferred frames when they are decoded again.
        let defers = self.scanner.metadata.has(|attr| attr.defer_callchain);
        for Scanned { bytes, items, home } in self.unqueued.drain(..) {
            let can_be_parked =
                (defers || self.sorter.is_full()) && !bytes.is_empty() && self.mode != LIVE;
            let times = items.entries.iter().map(|entry| entry.time_ns);
            match can_be_parked.then(|| times.min()).flatten() {
                Some(first_ns) => {
                    self.sorter
                        .add_parked(first_ns, self.parking.park(&bytes, home, items.prior_ns)?);
                    self.chunks.recycle(bytes);
                }
                None if items.entries.is_empty() => self.chunks.recycle(bytes),
                None => self.sorter.add(self.chunks.make(bytes, items)),
            }
        }
        Ok(())
    }

    /// The time up to which all records are in hand.
    fn settled_ns(&mut self) -> Result<Option<u64>> {
        let Scanner { feeds, metadata, progress, chain_log, .. } = &mut self.scanner;
        if feeds.is_empty() {
            if let Some(chains) = chain_log.finish()? {
                self.chains = Some(chains);
            }
            return Ok(Some(u64::MAX));
        }
        // Any later round may have a snapshot of the past, or the user frames of an old sample.
        let follows_rounds = !metadata.has(|attr| attr.write_backward || attr.defer_callchain);
        Ok(progress.settled_ns().filter(|_| follows_rounds))
    }

    fn release(&mut self, settled_ns: u64) -> Result<Batch> {
        let order = self.scanner.metadata.order;
        let (blocks, entries) = self.sorter.release(settled_ns, |parked| {
            let mut items = Items { prior_ns: parked.prior_ns, ..Items::default() };
            let mut bytes = self.chunks.buffer();
            self.parking
                .fetch(parked, &mut bytes)
                .map_err(|cause| Error::io(&self.info.path, cause))?;
            decode_again(&mut self.scanner.decoder, &bytes, order, &mut items);
            if let Some(chains) = &self.chains {
                chains.join(&self.scanner.decoder, order, &mut bytes, &mut items.entries)?;
            }
            Ok::<_, Error>(self.chunks.make(bytes, items))
        })?;
        if self.sorter.open_bytes() > MAX_OPEN_BYTES {
            let problem =
                format!("its records are too far out of order to sort in {MAX_OPEN_BYTES} bytes");
            return Err(Error::invalid(&self.info.path, problem));
        }
        Ok(Batch::unsorted(self.chunks.registry.types(), blocks, entries))
    }
}

impl Source for Reader {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        loop {
            self.queue_chunks()?;
            let has_ended = self.scanner.feeds.is_empty();
            match self.settled_ns()? {
                Some(settled_ns) if self.sorter.is_due(settled_ns) => {
                    return self.release(settled_ns).map(Some);
                }
                _ if has_ended => return Ok(None),
                _ if self.mode == LIVE
                    && std::mem::take(&mut self.scanner.progress.has_advanced) =>
                {
                    return Ok(Some(Batch::default()));
                }
                _ => self.read_chunk()?,
            }
        }
    }

    fn decode_with(&mut self, decoder: Box<dyn Decode>) -> Option<Box<dyn Decode>> {
        self.chunks.decoder.replace(decoder)
    }

    fn info(&self) -> TraceInfo {
        let Scanner { metadata, counts, decoder, damage, is_compressed, .. } = &self.scanner;
        let named = |(&kind, &count): (&u32, &u64)| {
            (kind_name(kind).map_or_else(|| format!("type {kind}"), String::from), count)
        };
        let compression = if *is_compressed { ", zstd records" } else { "" };
        damage.added_to(TraceInfo {
            variant: format!("{}, {}{compression}", self.mode, metadata.order),
            machine: metadata.machine.clone(),
            tool: match &metadata.machine.recorder {
                Some(recorder) if recorder.starts_with("tracemill ") => Tool::Tracemill,
                _ => Tool::Perf,
            },
            clock: metadata.clock(),
            view: metadata.view(),
            has_every_cpu: true,
            records: counts.iter().map(named).collect(),
            skipped_records: counts
                .iter()
                .filter(|&(&kind, _)| is_skipped(kind))
                .map(named)
                .collect(),
            undescribed_types: decoder.undescribed(),
            ..self.info.clone()
        })
    }
}

/// Decodes a chunk that has been scanned before, so that nothing in it needs attention.
fn decode_again(decoder: &mut Decoder, bytes: &[u8], order: ByteOrder, items: &mut Items) {
    let mut at = decoder.samples(bytes, 0, items);
    while let Frame::Whole(record) = Record::frame(&bytes[at..], order) {
        decoder.other(&record, at, items);
        at = decoder.samples(bytes, at + record.bytes.len(), items);
    }
}
