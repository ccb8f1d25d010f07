//! Which file each event and loss goes to.
//!
//! A stream of the source, or a CPU where it has no streams, is one file. Time must not step back
//! in a file, so when it does the stream goes on in another.

use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracemill_model::words::counted;
use tracemill_model::{Counter, Error, Event, Loss, LossUnit, Part, Result, Stream};

use super::declarations::{Declarations, Origin};
use super::encode::Encoded;
use super::names::unique;
use super::stream::{PacketFields, StreamFile};
use crate::ctf::extensions::NOTES_FOLDER;
use crate::ctf::folder::METADATA;
use crate::writer::Place;

/// The bytes that all files together may hold back.
const BUFFERED: usize = 8 << 20;
/// The most files that one stream may become.
const MAX_FILES: usize = 4096;
/// The most streams that one CPU gets for losses that spare switches.
const MAX_OTHER_CHANNELS: usize = 64;
/// Routes for CPUs with lower numbers are found with no hashing.
const LISTED_CPUS: u32 = 1 << 12;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    /// By its address. The reader keeps it to the end, so that is not used again.
    Stream(usize),
    Cpu {
        source: usize,
        cpu: Option<u32>,
        is_timed: bool,
    },
    /// For losses that spare switches. Those that overlap get different numbers.
    OtherChannel {
        source: usize,
        cpu: Option<u32>,
        number: usize,
    },
}

impl Key {
    fn of(place: Place<'_>, cpu: Option<u32>, is_timed: bool) -> Self {
        let (source, block) = place.batch.block(place.block);
        let of_stream = |stream: &Arc<Stream>| Self::Stream(Arc::as_ptr(stream).addr());
        block.stream.as_ref().map_or(Self::Cpu { source, cpu, is_timed }, of_stream)
    }
}

struct Route {
    trace: usize,
    class: u64,
    id: u64,
    name: String,
    cpu: Option<u32>,
    /// The source's own clock, if it is kept. If not, ticks are nanoseconds.
    counter: Option<Counter>,
    is_timed: bool,
    /// Events go to this one, and earlier ones are kept for when time steps forward again.
    file: StreamFile,
    others: Vec<StreamFile>,
    /// The block whose packet fields the file has, with the number of its batch.
    block: (u64, usize),
}

#[derive(Default)]
pub struct Routes {
    routes: Vec<Route>,
    by_key: FxHashMap<Key, usize>,
    /// For the blocks of this batch that belong to one stream.
    by_block: Vec<Option<usize>>,
    /// For the timed events of the first trace, if it has no streams.
    by_cpu: Vec<Option<usize>>,
    /// By source and CPU: when the last loss in each of its other channels ends.
    other_channels: FxHashMap<(usize, Option<u32>), Vec<u64>>,
    batches: u64,
    files: usize,
    buffered: usize,
    uncountable_losses: u64,
}

impl Routes {
    pub fn begin_batch(&mut self) {
        self.by_block.clear();
        self.batches += 1;
    }

    /// Writes the header of `event`, and gives the place for the rest of it.
    #[inline(always)]
    pub fn begin_event(
        &mut self,
        event: &Event<'_>,
        id: u32,
        place: Place<'_>,
        declarations: &mut Declarations,
    ) -> Result<&mut Encoded> {
        let time_ns = event.time_ns();
        let index = match self.by_block.get(place.block) {
            Some(&Some(index)) if self.routes[index].block == (self.batches, place.block) => index,
            _ if event.event_type().class.is_none()
                && let (Some(cpu), Some(_), 0) = (event.cpu(), time_ns, event.trace())
                && let Some(&Some(index)) = self.by_cpu.get(cpu as usize) =>
            {
                index
            }
            _ => {
                let key = Key::of(place, event.cpu(), time_ns.is_some());
                self.find(key, place, event.cpu(), declarations)?
            }
        };
        let ticks =
            if self.routes[index].counter.is_some() { event.ticks() } else { time_ns }.unwrap_or(0);
        if ticks < self.routes[index].file.last {
            self.step_back(index, ticks, declarations)?;
        }
        let file = &mut self.routes[index].file;
        file.begin_event(id, ticks, self.buffered).map_err(Error::Output)?;
        Ok(&mut file.out)
    }

    pub fn lose(
        &mut self,
        loss: &Loss,
        place: Place<'_>,
        declarations: &mut Declarations,
    ) -> Result<()> {
        let key = match Key::of(place, loss.cpu, true) {
            Key::Cpu { source, .. } if loss.spares_switches => self.other_channel(source, loss),
            key => key,
        };
        let index = self.find(key, place, loss.cpu, declarations)?;
        let Route { counter, is_timed, file, .. } = &mut self.routes[index];
        let ticks = |time_ns| {
            counter.as_ref().map_or(time_ns, |counter| counter.ticks(time_ns))
                * u64::from(*is_timed)
        };
        self.uncountable_losses +=
            u64::from(loss.unit == LossUnit::Bytes || loss.count.is_none() && file.first.is_some());
        file.lose(ticks(loss.from_ns), ticks(loss.to_ns), loss.unit, loss.count)
            .map_err(Error::Output)
    }

    /// A stream in which `loss` overlaps no other, so that it keeps its times.
    fn other_channel(&mut self, source: usize, loss: &Loss) -> Key {
        let ends = self.other_channels.entry((source, loss.cpu)).or_default();
        let free = ends.iter().position(|&end| end < loss.from_ns);
        let number = free.unwrap_or(ends.len().min(MAX_OTHER_CHANNELS - 1));
        ends.resize(ends.len().max(number + 1), 0);
        ends[number] = ends[number].max(loss.to_ns);
        Key::OtherChannel { source, cpu: loss.cpu, number }
    }

    /// The route for an item, with the fields of the item's packet.
    fn find(
        &mut self,
        key: Key,
        place: Place<'_>,
        cpu: Option<u32>,
        declarations: &mut Declarations,
    ) -> Result<usize> {
        let (_, block) = place.batch.block(place.block);
        let index = match self.by_key.get(&key) {
            Some(&index) => index,
            None => {
                let route = self.new_route(key, place, cpu, declarations)?;
                self.by_key.insert(key, self.routes.len());
                if let Key::Cpu { source: 0, cpu: Some(cpu @ ..LISTED_CPUS), is_timed: true } = key
                {
                    self.by_cpu.resize(self.by_cpu.len().max(cpu as usize + 1), None);
                    self.by_cpu[cpu as usize] = Some(self.routes.len());
                }
                self.routes.push(route);
                self.routes.len() - 1
            }
        };
        if block.stream.is_some() {
            let route = &mut self.routes[index];
            let [header, context] = declarations.traces[route.trace].classes[&route.class]
                .packet
                .each_ref()
                .map(|fields| {
                    let mut encoded = Encoded::default();
                    fields.iter().for_each(|(field, shape)| {
                        encoded.put(shape, Some(Part::in_block(field, block)))
                    });
                    encoded
                });
            // A block that only tells of damage has no packet.
            if header.missing + context.missing == 0 || route.file.first.is_none() {
                route.file.set_fields(&PacketFields { header, context }).map_err(Error::Output)?;
            }
            route.block = (self.batches, place.block);
            self.by_block.resize(self.by_block.len().max(place.block + 1), None);
            self.by_block[place.block] = Some(index);
        }
        Ok(index)
    }

    fn new_route(
        &mut self,
        key: Key,
        place: Place<'_>,
        cpu: Option<u32>,
        declarations: &mut Declarations,
    ) -> Result<Route> {
        let (source, block) = place.batch.block(place.block);
        let mut fields = PacketFields::default();
        let (origin, id, name) = match &block.stream {
            Some(stream) => (Origin::Declared(&stream.class), stream.id, stream.name.clone()),
            None => {
                fields.context.bytes.extend(cpu.iter().flat_map(|cpu| cpu.to_le_bytes()));
                let name = cpu.map_or("events".into(), |cpu| format!("cpu_{cpu}"));
                let (id, has_cpu) = (cpu.unwrap_or(0).into(), cpu.is_some());
                match key {
                    Key::Cpu { is_timed, .. } => (Origin::Implied { is_timed, has_cpu }, id, name),
                    _ => (Origin::OtherChannel { has_cpu }, id, format!("other_losses_{name}")),
                }
            }
        };
        let (trace, class) = declarations.class(source, origin)?;
        let clock = declarations.traces[trace].classes[&class].clock.clone();
        let is_own = |counter: &Counter| {
            source == 0 && (counter.frequency_hz, counter.zero_ns) != (1_000_000_000, 0)
        };
        let file = self.new_file((trace, class, id), &name, fields, declarations);
        let (is_timed, counter) = (clock.is_some(), clock.filter(is_own));
        Ok(Route {
            trace,
            class,
            id,
            name,
            cpu,
            counter,
            is_timed,
            file,
            others: Vec::new(),
            block: (0, 0),
        })
    }

    fn new_file(
        &mut self,
        (trace, class, id): (usize, u64, u64),
        name: &str,
        fields: PacketFields,
        declarations: &mut Declarations,
    ) -> StreamFile {
        let trace = &mut declarations.traces[trace];
        let name = unique(name.into(), |name| {
            ![METADATA, NOTES_FOLDER].contains(&name) && trace.file_names.insert(name.into())
        });
        let mut ids = (0..).map(|step: u64| id.wrapping_add(step << 32));
        let id = ids.find(|&id| trace.stream_ids.insert((class, id))).unwrap_or(id);
        self.files += 1;
        self.buffered = (BUFFERED / self.files).clamp(1 << 10, 128 << 10);
        StreamFile::new(
            trace.folder.join(name),
            trace.uuid,
            [class, id],
            trace.classes[&class].clock.is_some(),
            fields,
        )
    }

    /// Makes the route's file one in which `ticks` is not too early.
    #[cold]
    fn step_back(
        &mut self,
        index: usize,
        ticks: u64,
        declarations: &mut Declarations,
    ) -> Result<()> {
        let route = &mut self.routes[index];
        let fields = route.file.fields().clone();
        let fitting = route
            .others
            .iter()
            .enumerate()
            .filter(|(_, file)| file.last <= ticks)
            .max_by_key(|(_, file)| file.last);
        let mut file = match fitting.map(|(other, _)| other) {
            Some(other) => route.others.swap_remove(other),
            None if route.others.len() + 1 == MAX_FILES => {
                return Err(Error::Unanswerable(format!(
                    "time steps back so often in the stream {} that it needs more than {MAX_FILES} files",
                    route.name
                )));
            }
            None => {
                let (ids, name) = ((route.trace, route.class, route.id), route.name.clone());
                self.new_file(ids, &name, fields.clone(), declarations)
            }
        };
        file.set_fields(&fields).map_err(Error::Output)?;
        let route = &mut self.routes[index];
        route.others.push(std::mem::replace(&mut route.file, file));
        Ok(())
    }

    /// Completes the files, and gives the number of fields that were missing.
    pub fn finish(&mut self, declarations: &mut Declarations) -> io::Result<u64> {
        let mut missing = 0;
        for route in &mut self.routes {
            for file in route.others.iter_mut().chain([&mut route.file]) {
                declarations.traces[route.trace]
                    .lengths
                    .streams
                    .insert(file.ids, file.finish(route.cpu)?);
                missing += file.out.missing;
            }
        }
        Ok(missing)
    }

    pub fn remarks(&self) -> Vec<String> {
        let (added, losses) = ((self.files - self.routes.len()) as u64, self.uncountable_losses);
        let remarks = [
            (
                added,
                format!(
                    "time steps back in the source, which took {}",
                    counted(added, "extra stream")
                ),
            ),
            (
                losses,
                format!(
                    "in {}, an unknown number of lost events is written as one lost packet",
                    counted(losses, "place")
                ),
            ),
        ];
        remarks.into_iter().filter(|&(count, _)| count > 0).map(|(_, remark)| remark).collect()
    }
}
