//! Java Flight Recorder files and repositories.
//!
//! ```text
//! chunks ─▶ survey ─▶ early events ───────────────────┐
//!              └────▶ schema, pools ─▶ run (sorted) ──┴─▶ merge by start ─▶ draft
//! ```
//!
//! A chunk is loaded while the one before is merged, so about two are in memory at a time.

mod chunk;
mod draft;
mod gaps;
mod metadata;
mod plan;
mod pools;
mod run;
mod schema;
mod shelf;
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

pub(crate) use self::chunk::files;
use self::chunk::{Chunk, MAGIC, Store};
use self::draft::Draft;
use self::run::{Memory, Order, Run};
use self::schema::Catalog;
use self::shelf::{Decoding, Shelf};
use self::wire::Record;
use crate::damage::Damages;
use crate::input::{Content, Input};

/// Events may outlast their chunk by a twentieth of it and this much, while it is being closed.
const CLOSING_NS: u64 = 1_000_000_000;
/// A chunk with fewer wanted events, or more bytes, is not loaded before it is due.
const FEWEST_AHEAD: usize = 10_000;
const LARGEST_AHEAD: usize = 64 << 20;

/// What has been done about the next chunk.
#[derive(Default)]
enum Ahead {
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
    shelf: Shelf,
    is_wanted: Wanted,
    /// Both with the next one last: the chunks to be loaded, and the early events of all chunks.
    due: Vec<(u64, usize)>,
    early: Vec<(u64, usize, Range<usize>)>,
    /// Likewise the losses, each with a chunk to tell of it in.
    gaps: Vec<(Loss, usize)>,
    /// Whether a loss stands for the damage.
    has_told_damage: bool,
    runs: Vec<Run>,
    ahead: Ahead,
    spare: Memory,
    draft: Draft,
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
        let shelf = Shelf::new(chunks, Catalog::new(registry.clone()), damage);
        let (due, early, gaps, has_told_damage, runs, ahead, spare) = Default::default();
        Ok(Self {
            info,
            shelf,
            is_wanted: Arc::new(|_| true),
            due,
            early,
            gaps,
            has_told_damage,
            runs,
            ahead,
            spare,
            draft: Draft::new(),
        })
    }

    fn survey(&mut self) {
        let Self { info, shelf, due, early, gaps, .. } = self;
        shelf.surveys = survey::all(&shelf.chunks);
        *gaps = gaps::in_chunks(&shelf.chunks, &shelf.surveys).collect();
        self.has_told_damage = !gaps.is_empty();
        gaps.extend(gaps::between(&shelf.chunks));
        gaps.sort_by_key(|(gap, _)| Reverse(gap.from_ns));
        for (index, (survey, chunk)) in shelf.surveys.iter_mut().zip(&shelf.chunks).enumerate() {
            due.push((survey.due_ns, index));
            early.extend(
                std::mem::take(&mut survey.early)
                    .into_iter()
                    .map(|(time_ns, range)| (time_ns, index, range)),
            );
            shelf.damage.extend(survey.damage.take());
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
            shelf.surveys.iter().filter_map(|survey| survey.span).reduce(Window::hull);
        due.sort_by_key(|&key| Reverse(key));
        early.sort_by_key(|(time_ns, index, range)| Reverse((*time_ns, *index, range.start)));
    }

    /// `None` if the chunk has no loss, and no event that is wanted.
    fn order(&self, decoding: &Decoding) -> Option<Order> {
        let survey = &self.shelf.surveys[decoding.chunk];
        let plans =
            || survey.counts.keys().filter_map(|id| decoding.schema.events.get_key_value(id));
        let wanted = plans().filter(|(_, of)| (self.is_wanted)(&of.event_type));
        let wanted: FxHashSet<_> = wanted.map(|(&id, _)| id).collect();
        (!wanted.is_empty() || plans().any(|(_, of)| of.lost.is_some())).then(|| Order {
            chunk: self.shelf.chunks[decoding.chunk].clone(),
            due_ns: survey.due_ns,
            events: wanted.iter().map(|id| survey.counts[id] as usize).sum(),
            is_all: wanted.len() == survey.counts.len(),
            wanted,
        })
    }

    /// Loads the next chunk on another thread, or else whoever takes the events would stand idle
    /// for that long.
    fn load_ahead(&mut self) {
        if matches!(self.ahead, Ahead::Undecided)
            && self.runs.len() == 1
            && let Some(&(_, index)) = self.due.last()
        {
            let decoding = self.shelf.decoding(index);
            let order = self
                .order(&decoding)
                .filter(|order| order.events >= FEWEST_AHEAD && order.chunk.size <= LARGEST_AHEAD);
            let loader = order.and_then(|order| {
                let mut run = Run::new(decoding, std::mem::take(&mut self.spare));
                let load = move || (run.load(&order), run);
                thread::Builder::new().name("JFR loader".into()).spawn(load).ok()
            });
            self.ahead = loader.map_or(Ahead::LeftUntilDue, Ahead::Loading);
        }
    }

    fn start_run(&mut self, index: usize) {
        let (loaded, run) = match std::mem::take(&mut self.ahead) {
            Ahead::Loading(loader) => joined(loader.join()),
            Ahead::Undecided | Ahead::LeftUntilDue => {
                let mut run = Run::new(self.shelf.decoding(index), std::mem::take(&mut self.spare));
                (self.order(&run.decoding).map_or(Ok(()), |order| run.load(&order)), run)
            }
        };
        let survey = &self.shelf.surveys[index];
        for (id, count) in &survey.counts {
            let of = run.decoding.schema.events.get(id).map(|of| &of.event_type);
            if let Some(of) = of.filter(|of| !(self.is_wanted)(of)) {
                *self.info.passed_over.counts.entry(of.name.clone()).or_default() += count;
            }
        }
        let mut pen = self.draft.pen(&run.decoding);
        pen.introduce_threads(survey.due_ns);
        let losses = run.losses(survey.due_ns, &mut pen);
        self.gaps.extend(losses.into_iter().rev().map(|loss| (loss, index)));
        self.gaps.sort_by_key(|(gap, _)| Reverse(gap.from_ns));
        self.shelf.damage.extend(loaded.err());
        self.runs.push(run);
    }

    fn end_runs(&mut self) {
        for run in self.runs.extract_if(.., |run| run.next_ns().is_none()) {
            let chunk = &self.shelf.chunks[run.decoding.chunk];
            self.shelf
                .damage
                .extend(run.broken.map(|(at, count)| chunk.damage(at, undecodable(count))));
            self.spare = run.memory;
        }
    }

    fn write_early(&mut self, time_ns: u64, index: usize, range: Range<usize>) {
        let (decoding, mut bytes) = (self.shelf.decoding(index), Vec::new());
        let chunk = &self.shelf.chunks[index];
        if let Err(damage) = chunk.read(range.clone(), &mut bytes) {
            self.shelf.damage.push(damage);
        } else if let Some(record) = Record::at(&bytes, 0)
            && let Some(of) = decoding
                .schema
                .events
                .get(&record.type_id)
                .filter(|of| (self.is_wanted)(&of.event_type))
            && self.draft.pen(&decoding).event(&bytes, &record, of, time_ns).is_none()
        {
            self.shelf.damage.push(chunk.damage(range.start, undecodable(1)));
        }
    }

    /// Damage whose time is unknown still needs a loss, or a converted copy would look whole.
    fn tell_damage(&mut self) {
        if !self.shelf.damage.is_empty() && !std::mem::replace(&mut self.has_told_damage, true) {
            let end_ns = self.info.passed_over.span.map_or(0, |span| span.to_ns);
            let decoding = self.shelf.decoding(self.shelf.chunks.len() - 1);
            self.draft.pen(&decoding).loss(gaps::loss(Window { from_ns: end_ns, to_ns: end_ns }));
        }
    }

    /// Adds to the draft whatever comes next. False at the end.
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
            self.draft.pen(&self.shelf.decoding(index)).loss(gap);
        } else if let Some((_, index)) = self.due.pop_if(|due| due.0 == next_ns) {
            self.start_run(index);
        } else if let Some(first) = heads().position(|head| head == Some(next_ns)) {
            let others =
                heads().enumerate().filter(|&(index, _)| index != first).map(|(_, head)| head);
            let until_ns = others.chain(pending).flatten().min().unwrap_or(u64::MAX);
            let run = &mut self.runs[first];
            let mut pen = self.draft.pen(&run.decoding);
            run.write(until_ns, &mut pen);
        } else if let Some((time_ns, index, range)) = self.early.pop() {
            self.write_early(time_ns, index, range);
        }
        true
    }
}

impl Source for Reader {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        if self.shelf.surveys.is_empty() {
            self.survey();
        }
        loop {
            let has_more = self.step();
            if self.draft.is_full() || !has_more {
                let batch = self.draft.take(self.shelf.catalog.registry.types());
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
        Damages::from_iter(self.shelf.damage.iter().cloned()).added_to(self.info.clone())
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
