//! perf.data, as perf and simpleperf write it: a file, a pipe or a folder.
//!
//! ```text
//! header ─▶ metadata ─┐
//! feed (─▶ inflate) ─▶ scan ─▶ chunks ─▶ sorter (◀─▶ parking) ─▶ batches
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
mod mappings;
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
use tracemill_model::{
    Batch, ByteOrder, Decode, Error, Helper, Registry, Result, Source, TraceInfo, Types,
};

use self::chunks::{Chunks, Scanned};
use self::decode::{Decoder, Items};
use self::deferred::Chains;
use self::feed::Feed;
pub use self::metadata::Formats;
use self::metadata::Metadata;
pub(crate) use self::open::recognises;
use self::parking::Parking;
use self::record::{Frame, Record, is_skipped, kind_name};
use self::scan::Scanner;
use self::sorter::{Chunk, MAX_OPEN_BYTES, Sorter};
use crate::input::Input;

const FORMAT: &str = "perf";
/// The most that is held of one record or one section of metadata. All the tracepoint formats of
/// a large kernel, with its symbols, come to a tenth of this.
const MAX_SECTION_BYTES: u64 = 128 << 20;

/// The mode of a recording that is read as it is made. Its rings bound what waits to be sorted.
const LIVE: &str = "live";

pub(crate) struct Reader {
    /// What its input says.
    info: TraceInfo,
    mode: &'static str,
    chunks: Chunks,
    sorter: Sorter,
    parking: Parking,
    /// The deferred parts of call chains, once all have been read.
    chains: Option<Chains>,
    /// The first chunk with events, which is read while opening and waits here for a decoder.
    unqueued: Option<Scanned>,
    /// These four are as of the latest chunk that was queued. The scanner may be further on.
    types: Types,
    settled_ns: Option<u64>,
    defers: bool,
    has_ended: bool,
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
        let chunks = Chunks::new(scanner, registry.clone());
        let (sorter, parking, chains, unqueued, types, settled_ns, defers, has_ended) =
            Default::default();
        let mut reader = Self {
            info,
            mode,
            chunks,
            sorter,
            parking,
            chains,
            unqueued,
            types,
            settled_ns,
            defers,
            has_ended,
        };
        while reader.unqueued.is_none() {
            let scanned = reader.chunks.next(false)?;
            if reader.chunks.own.scanner().is_past_metadata()
                || scanned.batch.events().next().is_some()
            {
                reader.unqueued = Some(scanned);
            } else {
                reader.queue(scanned)?;
            }
        }
        let scanner = reader.chunks.own.scanner();
        if scanner.metadata.events.is_empty() {
            let cause = scanner.damage.first().map(|damage| format!(": {}", damage.problem));
            let problem = format!("it describes no events{}", cause.unwrap_or_default());
            return Err(Error::invalid(&reader.info.path, problem));
        }
        if let Some((formats, _)) = &scanner.borrowed {
            formats.check_useful(&reader.info.path, &scanner.metadata)?;
        }
        drop(scanner);
        Ok(reader)
    }

    /// Samples get their deferred frames when they are decoded again, so those are parked too.
    fn is_parking(&self) -> bool {
        (self.defers || self.sorter.is_full()) && self.mode != LIVE
    }

    fn queue(&mut self, scanned: Scanned) -> Result<()> {
        let Scanned { batch, is_decoded, home, prior_ns, losses, .. } = scanned;
        (self.types, self.settled_ns) = (batch.types().clone(), scanned.settled_ns);
        (self.defers, self.has_ended) = (scanned.defers, scanned.is_last);
        let times = batch.entries().iter().map(|entry| entry.time_ns);
        match self.is_parking().then(|| times.min()).flatten() {
            Some(first_ns) => {
                let parked = self.parking.park(&batch.block(0).1.bytes, home, prior_ns)?;
                self.sorter.add_parked(first_ns, parked);
            }
            None if is_decoded => self.sorter.add(Chunk::new(batch)),
            None => self.sorter.add(chunk(&mut self.chunks, batch)),
        }
        if !losses.entries.is_empty() {
            let batch = self.chunks.own.batch(Vec::new(), losses, self.types.clone());
            self.sorter.add(Chunk::new(batch));
        }
        if self.has_ended {
            self.chains = self.chunks.own.scanner().chain_log.finish()?;
        }
        Ok(())
    }

    fn release(&mut self, settled_ns: u64) -> Result<Batch> {
        let runs = self.sorter.release(settled_ns, |parked| {
            let mut items = Items { prior_ns: parked.prior_ns, ..Items::default() };
            let mut bytes = self.chunks.own.buffers.take();
            self.parking
                .fetch(parked, &mut bytes)
                .map_err(|cause| Error::io(&self.info.path, cause))?;
            let mut scanner = self.chunks.own.scanner();
            let order = scanner.metadata.order;
            decode_again(&mut scanner.decoder, &bytes, order, &mut items);
            if let Some(chains) = &self.chains {
                chains.join(&scanner.decoder, order, &mut bytes, &mut items.entries)?;
            }
            drop(scanner);
            let batch = self.chunks.own.batch(bytes, items, self.types.clone());
            Ok::<_, Error>(chunk(&mut self.chunks, batch))
        })?;
        if self.sorter.open_bytes > MAX_OPEN_BYTES {
            let problem =
                format!("its records are too far out of order to sort in {MAX_OPEN_BYTES} bytes");
            return Err(Error::invalid(&self.info.path, problem));
        }
        Ok(Batch::unsorted(self.types.clone(), runs))
    }
}

/// `batch` as the sorter takes it: decoded, if there is a decoder.
fn chunk(chunks: &mut Chunks, batch: Batch) -> Chunk {
    Chunk::new(chunks.own.decoder.as_mut().map(|decoder| decoder.decode(&batch)).unwrap_or(batch))
}

impl Source for Reader {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some(scanned) = self.unqueued.take() {
                self.queue(scanned)?;
            }
            match self.settled_ns {
                Some(settled_ns) if self.sorter.is_due(settled_ns) => {
                    return self.release(settled_ns).map(Some);
                }
                _ if self.has_ended => return Ok(None),
                _ if self.mode == LIVE
                    && std::mem::take(&mut self.chunks.own.scanner().progress.has_advanced) =>
                {
                    return Ok(Some(Batch::default()));
                }
                _ => self.unqueued = Some(self.chunks.next(self.is_parking())?),
            }
        }
    }

    fn decode_with(&mut self, decoder: Box<dyn Decode>) -> Option<Box<dyn Decode>> {
        self.chunks.own.decoder.replace(decoder)
    }

    fn helper(&self) -> Option<Helper> {
        self.chunks.helper()
    }

    fn info(&self) -> TraceInfo {
        let Scanner { metadata, counts, decoder, damage, is_compressed, .. } =
            &*self.chunks.own.scanner();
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
            has_call_chains: metadata.has(|attr| attr.has_call_chains()),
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
