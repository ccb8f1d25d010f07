//! Java Flight Recorder files and repositories.
//!
//! ```text
//! chunks ─▶ survey ─▶ early events ───────────────────┐
//!              └────▶ schema, pools ─▶ run (sorted) ──┴─▶ merge by start ─▶ builder
//! ```
//!
//! A chunk is loaded while the one before is merged, so about two are in memory at a time.

mod builder;
mod cache;
mod chunk;
mod gaps;
mod metadata;
mod plan;
mod pools;
mod run;
mod schema;
mod show;
mod survey;
mod wire;

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use rustc_hash::FxHashSet;
use tracemill_model::filter::Window;
use tracemill_model::words::{counted, duration};
use tracemill_model::{
    Batch, Clock, Damage, Error, Loss, Registry, Result, Source, TraceInfo, View, Wanted, joined,
};

use self::builder::BatchBuilder;
use self::cache::{ChunkCache, ChunkDecoder};
pub(crate) use self::chunk::files;
use self::chunk::{Chunk, MAGIC, Store};
use self::run::{Memory, Order, Run};
use self::schema::Catalog;
use self::wire::Record;
use crate::damage::Damages;
use crate::input::{Content, Input};

/// Events may outlast their chunk by a twentieth of it and this much, while it is being closed.
const CLOSING_NS: u64 = 1_000_000_000;
/// A chunk with fewer wanted events, or more bytes, is not loaded before it is due.
const MIN_PREFETCH_EVENTS: usize = 10_000;
const MAX_PREFETCH_BYTES: usize = 64 << 20;

/// What has been done about the next chunk.
#[derive(Default)]
enum Prefetch {
    #[default]
    Undecided,
    LeftUntilDue,
    Loading(JoinHandle<(Result<(), Damage>, Run)>),
}

pub(crate) fn recognises(input: &Input) -> bool {
    match &input.content {
        Content::Folder(folder) => files(folder).is_ok_and(|files| !files.is_empty()),
        _ => input.head.starts_with(MAGIC),
    }
}

pub(crate) struct Reader {
    info: TraceInfo,
    cache: ChunkCache,
    is_wanted: Wanted,
    /// Both with the next one last: the chunks to be loaded, and the early events of all chunks.
    due: Vec<(u64, usize)>,
    early: Vec<(u64, usize, Range<usize>)>,
    /// Likewise the losses, each with a chunk to tell of it in.
    gaps: Vec<(Loss, usize)>,
    /// Whether a loss stands for the damage.
    has_reported_damage: bool,
    runs: Vec<Run>,
    ahead: Prefetch,
    spare: Memory,
    builder: BatchBuilder,
}

impl Reader {
    pub fn open(mut input: Input, registry: &Registry) -> Result<Self> {
        let stores = match &input.content {
            Content::Folder(folder) => {
                let files = files(folder).map_err(|cause| Error::io(&input.name, cause))?;
                files.into_iter().map(Store::Named).collect()
            }
            _ => vec![Store::Open(input.name.clone(), input.seekable()?)],
        };
        let (mut chunks, mut damage) = (Vec::new(), Vec::from_iter(input.damage.take()));
        stores.iter().for_each(|store| store.list(&mut chunks, &mut damage));
        chunk::drop_copies(&mut chunks);
        let Some(first) = chunks.first() else {
            let why = damage.pop().map_or("it has no chunk".into(), |damage| damage.problem);
            return Err(Error::invalid(&input.name, why));
        };
        let (major, minor) = first.version;
        let info = TraceInfo {
            variant: format!("version {major}.{minor}, {}", counted(chunks.len() as u64, "chunk")),
            clock: clock(first),
            view: View::Program,
            ..input.info("jfr")
        };
        let cache = ChunkCache::new(chunks, Catalog::new(registry.clone()), damage);
        let (due, early, gaps, has_reported_damage, runs, ahead, spare) = Default::default();
        Ok(Self {
            info,
            cache,
            is_wanted: Arc::new(|_| true),
            due,
            early,
            gaps,
            has_reported_damage,
            runs,
            ahead,
            spare,
            builder: BatchBuilder::new(),
        })
    }

    fn survey(&mut self) {
        let Self { info, cache, due, early, gaps, .. } = self;
        cache.surveys = survey::all(&cache.chunks);
        *gaps = gaps::in_chunks(&cache.chunks, &cache.surveys).collect();
        self.has_reported_damage = !gaps.is_empty();
        gaps.extend(gaps::between(&cache.chunks));
        gaps.sort_by_key(|(gap, _)| Reverse(gap.from_ns));
        for (index, (survey, chunk)) in cache.surveys.iter_mut().zip(&cache.chunks).enumerate() {
            due.push((survey.due_ns, index));
            early.extend(
                std::mem::take(&mut survey.early)
                    .into_iter()
                    .map(|(time_ns, range)| (time_ns, index, range)),
            );
            cache.damage.extend(survey.damage.take());
            *info.records.entry("metadata".into()).or_default() += survey.metadata_records;
            *info.records.entry("checkpoint".into()).or_default() +=
                survey.checkpoints.len() as u64;
            let last_ns = survey.span.map_or(0, |span| span.to_ns);
            if last_ns.saturating_sub(chunk.end_ns()) > chunk.duration_ns / 20 + CLOSING_NS
                && info.warnings.is_empty()
            {
                info.warnings.push(format!(
                    "the events of a chunk of {} span {}, so the tick rate that it states is probably wrong, and all times with it",
                    duration(chunk.duration_ns), duration(last_ns - chunk.clock.start_ns)
                ));
            }
        }
        info.passed_over.span =
            cache.surveys.iter().filter_map(|survey| survey.span).reduce(Window::hull);
        due.sort_by_key(|&key| Reverse(key));
        early.sort_by_key(|(time_ns, index, range)| Reverse((*time_ns, *index, range.start)));
    }

    /// `None` if the chunk has no loss, and no event that is wanted.
    fn order(&self, decoder: &ChunkDecoder) -> Option<Order> {
        let survey = &self.cache.surveys[decoder.chunk];
        let plans =
            || survey.counts.keys().filter_map(|id| decoder.schema.events.get_key_value(id));
        let wanted = plans().filter(|(_, of)| (self.is_wanted)(&of.event_type));
        let wanted: FxHashSet<_> = wanted.map(|(&id, _)| id).collect();
        (!wanted.is_empty() || plans().any(|(_, of)| of.lost.is_some())).then(|| Order {
            chunk: self.cache.chunks[decoder.chunk].clone(),
            due_ns: survey.due_ns,
            events: wanted.iter().map(|id| survey.counts[id] as usize).sum(),
            is_all: wanted.len() == survey.counts.len(),
            wanted,
        })
    }

    /// Loads the next chunk on another thread, or else whoever takes the events would stand idle
    /// for that long.
    fn load_ahead(&mut self) {
        if matches!(self.ahead, Prefetch::Undecided)
            && self.runs.len() == 1
            && let Some(&(_, index)) = self.due.last()
        {
            let decoder = self.cache.decoder(index);
            let order = self.order(&decoder).filter(|order| {
                order.events >= MIN_PREFETCH_EVENTS && order.chunk.size <= MAX_PREFETCH_BYTES
            });
            let loader = order.and_then(|order| {
                let mut run = Run::new(decoder, std::mem::take(&mut self.spare));
                let load = move || (run.load(&order), run);
                thread::Builder::new().name("JFR loader".into()).spawn(load).ok()
            });
            self.ahead = loader.map_or(Prefetch::LeftUntilDue, Prefetch::Loading);
        }
    }

    fn start_run(&mut self, index: usize) {
        let (loaded, run) = match std::mem::take(&mut self.ahead) {
            Prefetch::Loading(loader) => joined(loader.join()),
            Prefetch::Undecided | Prefetch::LeftUntilDue => {
                let mut run = Run::new(self.cache.decoder(index), std::mem::take(&mut self.spare));
                (self.order(&run.decoder).map_or(Ok(()), |order| run.load(&order)), run)
            }
        };
        let survey = &self.cache.surveys[index];
        for (id, count) in &survey.counts {
            let of = run.decoder.schema.events.get(id).map(|of| &of.event_type);
            if let Some(of) = of.filter(|of| !(self.is_wanted)(of)) {
                *self.info.passed_over.counts.entry(of.name.clone()).or_default() += count;
            }
        }
        let mut writer = self.builder.writer(&run.decoder);
        writer.introduce_threads(survey.due_ns);
        let losses = run.losses(survey.due_ns, &mut writer);
        self.gaps.extend(losses.into_iter().rev().map(|loss| (loss, index)));
        self.gaps.sort_by_key(|(gap, _)| Reverse(gap.from_ns));
        self.cache.damage.extend(loaded.err());
        self.runs.push(run);
    }

    fn end_runs(&mut self) {
        for run in self.runs.extract_if(.., |run| run.next_ns().is_none()) {
            let chunk = &self.cache.chunks[run.decoder.chunk];
            self.cache
                .damage
                .extend(run.broken.map(|(at, count)| chunk.damage(at, undecodable(count))));
            self.spare = run.memory;
        }
    }

    fn write_early(&mut self, time_ns: u64, index: usize, range: Range<usize>) {
        let (decoder, mut bytes) = (self.cache.decoder(index), Vec::new());
        let chunk = &self.cache.chunks[index];
        if let Err(damage) = chunk.read(range.clone(), &mut bytes) {
            self.cache.damage.push(damage);
        } else if let Some(record) = Record::at(&bytes, 0)
            && let Some(of) = decoder
                .schema
                .events
                .get(&record.type_id)
                .filter(|of| (self.is_wanted)(&of.event_type))
            && self.builder.writer(&decoder).event(&bytes, &record, of, time_ns).is_none()
        {
            self.cache.damage.push(chunk.damage(range.start, undecodable(1)));
        }
    }

    /// Damage whose time is unknown still needs a loss, or a converted copy would look whole.
    fn tell_damage(&mut self) {
        if !self.cache.damage.is_empty() && !std::mem::replace(&mut self.has_reported_damage, true)
        {
            let end_ns = self.info.passed_over.span.map_or(0, |span| span.to_ns);
            let decoder = self.cache.decoder(self.cache.chunks.len() - 1);
            self.builder
                .writer(&decoder)
                .loss(gaps::loss(Window { from_ns: end_ns, to_ns: end_ns }));
        }
    }

    /// Adds to the builder whatever comes next. False at the end.
    fn step(&mut self) -> bool {
        self.end_runs();
        self.load_ahead();
        let (due_ns, early_ns) =
            (self.due.last().map(|due| due.0), self.early.last().map(|early| early.0));
        let pending = [due_ns, early_ns, self.gaps.last().map(|(gap, _)| gap.from_ns)];
        let heads = || self.runs.iter().map(Run::next_ns);
        let Some(next_ns) = heads().chain(pending).flatten().min() else {
            self.tell_damage();
            return false;
        };
        if let Some((gap, index)) = self.gaps.pop_if(|(gap, _)| gap.from_ns == next_ns) {
            self.builder.writer(&self.cache.decoder(index)).loss(gap);
        } else if let Some((_, index)) = self.due.pop_if(|due| due.0 == next_ns) {
            self.start_run(index);
        } else if let Some(first) = heads().position(|head| head == Some(next_ns)) {
            let others =
                heads().enumerate().filter(|&(index, _)| index != first).map(|(_, head)| head);
            let until_ns = others.chain(pending).flatten().min().unwrap_or(u64::MAX);
            let run = &mut self.runs[first];
            let mut writer = self.builder.writer(&run.decoder);
            run.write(until_ns, &mut writer);
        } else if let Some((time_ns, index, range)) = self.early.pop() {
            self.write_early(time_ns, index, range);
        }
        true
    }
}

impl Source for Reader {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        if self.cache.surveys.is_empty() {
            self.survey();
        }
        loop {
            let has_more = self.step();
            if self.builder.is_full() || !has_more {
                let batch = self.builder.take(self.cache.catalog.registry.types());
                if batch.is_some() || !has_more {
                    return Ok(batch);
                }
            }
        }
    }

    fn narrow(&mut self, is_wanted: Wanted) {
        self.is_wanted = is_wanted;
    }

    fn info(&self) -> TraceInfo {
        Damages::from_iter(self.cache.damage.iter().cloned()).added_to(self.info.clone())
    }
}

fn clock(first: &Chunk) -> Clock {
    let description = "the JVM's ticks, as nanoseconds from the Unix epoch by the start and the rate that each chunk states";
    Clock {
        name: "JFR".into(),
        frequency_hz: first.clock.per_second,
        origin_ns: Some(0),
        description: description.into(),
    }
}

fn undecodable(count: u64) -> String {
    format!("left out {} whose fields do not match the metadata", counted(count, "event"))
}
