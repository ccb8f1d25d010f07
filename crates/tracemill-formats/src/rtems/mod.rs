//! RTEMS event records: a raw stream, the dumps in a console log, or a running target.

// file, target ────────┐                    ┌─▶ lane ─▶ timeline ─┐
//                      ├─▶ feed ─▶ stream ──┤     (one a CPU)     ├─▶ batches
// log ─▶ console ──────┘                    └─▶ lane ─▶ timeline ─┘

mod batches;
mod chunks;
mod clock;
mod console;
mod feed;
mod header;
mod lane;
mod layout;
mod lines;
mod numbering;
mod queue;
mod stream;
mod target;
mod threads;
mod timeline;
mod types;
mod warnings;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tracemill_model::dialect::Tool;
use tracemill_model::words::counted;
use tracemill_model::{Batch, Damage, Decode, Error, Registry, Result, Source, TraceInfo};

use self::batches::Batches;
pub(crate) use self::clock::CYCLES;
pub use self::clock::Timebase;
use self::console::Console;
use self::feed::Feed;
use self::header::{Header, REQUIRED_ITEMS};
use self::layout::{Layout, PREAMBLE};
use self::stream::Stream;
pub use self::target::{Target, Until};
pub(crate) use self::threads::NAME_BYTES;
pub(crate) use self::types::{STATES, SWITCH, at};
use self::warnings::warnings;
use crate::damage::Damages;
use crate::input::{Content, Input};

pub(crate) const FORMAT: &str = "rtems";
/// How far to look for a first dump: in what starts as text, and in anything else.
const SEARCHED_BYTES: (u64, u64) = (256 << 20, 1 << 20);
const MAX_WARNINGS: usize = 1000;

/// Whether `input` is records as a target sends them, and not a console log.
pub(crate) fn recognises(input: &Input) -> bool {
    Layout::of(&input.head).is_some()
}

impl Input {
    /// Reads the RTEMS target at `rtems://HOST[:PORT]`, until it disconnects or `until` says.
    pub fn connect(address: &str, until: Until) -> Result<Self> {
        let target = Target::connect(address, until)?;
        let (name, head) = (address.into(), target.head().into());
        let live = Some(target.was_stopped.clone());
        Ok(Self { live, ..Self::new(name, head, Content::Stream(Box::new(target))) })
    }
}

pub(crate) struct Reader {
    /// All but what the present stream and the batches have to add.
    info: TraceInfo,
    clock: Timebase,
    /// For a running target, whether the reading has been stopped on purpose.
    live: Option<Arc<AtomicBool>>,
    feed: Feed,
    stream: Option<Stream>,
    streams: u64,
    damage: Damages,
    /// Why a stream that was spooled ended early.
    spool_damage: Option<Damage>,
    batches: Batches,
}

impl Reader {
    /// Input that is not raw records is searched for a dump, as a console log. `None` if it has none.
    pub fn open(mut input: Input, registry: &Registry, clock: Timebase) -> Result<Option<Self>> {
        let (info, live, spool_damage) =
            (input.info(FORMAT), input.live.take(), input.damage.take());
        let feed = if recognises(&input) {
            Feed::raw(input.into_reader())
        } else {
            let is_text = 3 * input.head.iter().filter(|byte| byte.is_ascii_graphic()).count()
                > input.head.len();
            let mut console = Console::new(input.into_reader());
            match console.find_dump(if is_text { SEARCHED_BYTES.0 } else { SEARCHED_BYTES.1 }) {
                Ok(true) => Feed::log(console),
                _ if console.stray_ends.is_empty() => return Ok(None),
                _ => return Err(Error::invalid(info.path, HEADLESS)),
            }
        };
        // A reboot ends a connection, and `--to` must be able to end the reading of one.
        let info = TraceInfo { may_step_back: live.is_none(), tool: Tool::Rtems, ..info };
        let (damage, batches) = (Damages::default(), Batches::new(registry));
        let mut reader = Self {
            info,
            clock,
            live,
            feed,
            stream: None,
            streams: 0,
            damage,
            spool_damage,
            batches,
        };
        reader.begin_stream()?;
        // What the times mean must be known from the start.
        while reader
            .stream
            .as_ref()
            .is_some_and(|stream| stream.first_anchor.is_none() && !stream.has_ended)
        {
            reader.read()?;
        }
        let Some(Stream { header, scale, first_anchor, .. }) = &reader.stream else {
            let why =
                |Damage { offset, problem, .. }: &Damage| format!("at byte {offset}: {problem}");
            return Err(Error::invalid(
                reader.info.path,
                reader.damage.first().map(why).unwrap_or_default(),
            ));
        };
        reader.info.variant = format!("version {}, {}", header.version, header.layout);
        (reader.info.machine, reader.info.clock) =
            (header.machine(), scale.describe(first_anchor.is_some()));
        Ok(Some(reader))
    }

    /// Begins the next stream that has a usable header, if there is one.
    fn begin_stream(&mut self) -> Result<()> {
        let header = loop {
            match self.read_header() {
                Ok(header) => break header,
                Err(problem) => {
                    let problem = self
                        .feed
                        .problem
                        .take()
                        .unwrap_or(format!("an RTEMS stream cannot be read: {problem}"));
                    self.damage(problem);
                }
            }
            if !self.next_dump() {
                return Ok(());
            }
        };
        let frequency_hz = self.info.clock.frequency_hz;
        if self.clock == Timebase::Cycles && self.streams > 0 && header.frequency_hz != frequency_hz
        {
            let problem = "its dumps have counters of different frequencies, so their cycles are no one clock. Use --clock monotonic";
            return Err(Error::invalid(&self.info.path, problem));
        }
        self.streams += 1;
        self.batches.begin_stream(header.cpus);
        self.stream = Some(Stream::new(header, self.clock, self.live.is_some()));
        Ok(())
    }

    fn read_header(&mut self) -> Result<Header, String> {
        self.feed.want(PREAMBLE);
        let layout = Layout::of(self.feed.bytes())
            .ok_or("it does not start with a format and the magic number")?;
        let length = PREAMBLE + REQUIRED_ITEMS * layout.item_size();
        self.feed.want(length);
        let bytes = self.feed.bytes();
        let header = Header::parse(layout, &bytes[PREAMBLE..length.min(bytes.len())])?;
        self.feed.consume(PREAMBLE);
        Ok(header)
    }

    fn next_dump(&mut self) -> bool {
        let is_found = self.feed.next_dump();
        if let Some(problem) = self.feed.problem.take() {
            self.damage(problem);
        }
        is_found
    }

    /// Gives the stream more items, or ends it.
    fn read(&mut self) -> Result<()> {
        let Some(stream) = &mut self.stream else { return Ok(()) };
        self.feed.want(stream.header.layout.item_size());
        let taken = stream.take(self.feed.bytes(), &mut self.batches.threads)?;
        self.feed.consume(taken);
        let mut problem = stream.problem.take();
        if taken == 0 {
            let (rest, mut is_spool_cut) = (self.feed.bytes(), false);
            if Layout::of(rest).is_none() {
                // A dump that the cut has reached says so itself.
                is_spool_cut = self.spool_damage.is_some() && self.feed.console().is_none();
                let cut = || {
                    format!(
                        "the stream is cut short, {} into an item",
                        counted(rest.len() as u64, "byte")
                    )
                };
                let cut = (!rest.is_empty() && !is_spool_cut).then(cut);
                problem = self.feed.problem.take().or(cut);
            }
            let short_chunk = stream.end_chunk().map(|(_, problem)| problem);
            stream.finish(problem.is_some() || is_spool_cut || short_chunk.is_some())?;
            let was_stopped = self.live.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed));
            problem = problem.or(short_chunk.filter(|_| !was_stopped && !is_spool_cut));
        }
        problem.into_iter().for_each(|problem| self.damage(problem));
        Ok(())
    }

    fn damage(&mut self, problem: String) {
        self.damage.add(&self.info.path, self.feed.offset(), problem);
    }

    /// Adds to `info` what the present stream has to say.
    fn describe_stream(&self, info: &mut TraceInfo) {
        let Some(stream) = &self.stream else { return };
        stream.count_into(&mut info.records);
        info.machine.cpus = info.machine.cpus.max(Some(stream.lanes.len() as u32));
        let which =
            if self.streams > 1 { format!("in dump {}, ", self.streams) } else { String::new() };
        let room = MAX_WARNINGS.saturating_sub(info.warnings.len());
        info.warnings
            .extend(warnings(stream).take(room).map(|warning| format!("{which}{warning}")));
    }
}

const HEADLESS: &str =
    "a dump of RTEMS records ends in this log, but its BEGIN line is missing, so it cannot be read";

impl Source for Reader {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        while let Some(stream) = &mut self.stream {
            if let Some(batch) = self.batches.next(stream)? {
                return Ok(Some(batch));
            } else if !stream.has_ended {
                self.read()?;
                continue;
            }
            let mut info = std::mem::take(&mut self.info);
            self.describe_stream(&mut info);
            (self.info, self.stream) = (info, None);
            if Layout::of(self.feed.bytes()).is_some() || self.next_dump() {
                self.begin_stream()?;
            }
        }
        Ok(None)
    }

    fn decode_with(&mut self, decoder: Box<dyn Decode>) -> Option<Box<dyn Decode>> {
        (self.batches.is_for_analysis, self.batches.moves_restarts) = (true, true);
        Some(decoder)
    }

    fn correct_times(&mut self) {
        // Raw cycles are asked for to get the counter's own readings.
        self.batches.moves_restarts |= self.info.clock.name != CYCLES;
    }

    fn info(&self) -> TraceInfo {
        let mut info = self.info.clone();
        self.describe_stream(&mut info);
        info.records.extend(self.batches.types.auxiliary_counts());
        let mut damage = self.damage.clone();
        damage.extend(self.spool_damage.clone());
        if let Some(console) = self.feed.console() {
            info.variant += &format!(", {} in a console log", counted(self.streams, "dump"));
            console.stray_ends.iter().for_each(|&offset| damage.add(&info.path, offset, HEADLESS));
            if console.foreign_lines > 0 {
                let lines = counted(console.foreign_lines, "line");
                info.warnings
                    .push(format!("other output in the middle of a dump was skipped: {lines}"));
            }
        }
        if self.batches.restarts > 0 {
            info.warnings.push(format!(
                "time starts again in {}, as after a reboot. Listings keep the times; analyses, and conversions to CTF and Perfetto, put each dump after the one before",
                counted(self.batches.restarts, "dump") ));
        }
        damage.added_to(info)
    }
}
