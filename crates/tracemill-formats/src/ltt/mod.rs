//! The Linux Trace Toolkit's formats 2.3 to 2.6, as LTTng 0.x wrote them.
//!
//! ```text
//! folder ─▶ metadata (◀─ format) ─▶ types
//!    └────▶ header ─▶ stream ─▶ runs ─▶ interleave ─▶ rewrite (◀─ threads) ─▶ batches
//! ```
//!
//! Until they are rewritten, events lie where they were read and have cycles for times.

mod clock;
mod event;
mod folder;
mod format;
mod header;
mod metadata;
mod rewrite;
mod stream;
mod threads;

use std::collections::BTreeSet;
use std::path::Path;

use tracemill_model::words::counted;
use tracemill_model::{
    Batch, Decode, Error, Machine, Packet, Registry, Result, Source, TraceInfo, View,
};

use self::clock::Cycles;
use self::folder::ChannelFile;
pub(crate) use self::folder::files;
pub(crate) use self::header::is_part;
use self::metadata::Markers;
use self::rewrite::Rewriter;
use self::stream::{Shared, Stream};
use crate::Input;
use crate::damage::Damages;
use crate::interleave::Interleave;

/// The channel that has the scheduler's events.
const KERNEL: &str = "kernel";

/// A folder that cannot be listed counts too, so that [`Reader::open`] reports the cause.
pub(crate) fn recognises(input: &Input) -> bool {
    input.folder().is_some_and(|root| files(root).map_or(true, |files| !files.is_empty()))
}

pub(crate) struct Reader {
    info: TraceInfo,
    registry: Registry,
    streams: Vec<Stream>,
    shared: Shared,
    interleave: Interleave,
    rewriter: Rewriter,
    cycles: Cycles,
}

impl Reader {
    pub fn open(input: &Input, registry: &Registry) -> Result<Self> {
        let root = input.folder().unwrap_or(Path::new(""));
        let mut files = files(root).map_err(|cause| Error::io(&input.name, cause))?;
        let invalid = |problem| Error::invalid(root.display(), problem);
        let header = folder::main_header(&files).map_err(invalid)?;
        let cycles = Cycles::new(&header).map_err(invalid)?;
        let markers = Markers::read(&files, &header, registry).map_err(invalid)?;
        // Other files may have such names too.
        files.retain(|file| file.has_magic || markers.has_channel(&file.channel));

        let cpus = |channel: &str| -> BTreeSet<_> {
            files.iter().filter(|file| file.channel == channel).map(|file| file.cpu).collect()
        };
        let (all, present): (BTreeSet<_>, _) =
            (files.iter().map(|file| file.cpu).collect(), cpus(KERNEL));
        let (empty, filled): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.length == 0);
        let recorded: BTreeSet<_> =
            filled.iter().filter(|file| file.channel == KERNEL).map(|file| file.cpu).collect();
        let mut damage = Damages::default();
        for cpu in all.difference(&present).filter(|_| !present.is_empty()) {
            let problem = format!("the file is missing, and with it the switches on CPU {cpu}");
            damage.add(root.join(format!("{KERNEL}_{cpu}")).display(), 0, problem);
        }
        for ChannelFile { path, cpu, .. } in empty {
            damage.add(
                path.display(),
                0,
                format!("the file is empty, so its events on CPU {cpu} are lost"),
            );
        }
        let info = TraceInfo {
            variant: format!(
                "LTT 2.{}, {}-bit {}, {}, {}{}",
                header.minor,
                8 * u32::from(header.pointer_size),
                header.order,
                if header.alignment == 0 { "packed" } else { "aligned" },
                counted(files.len() as u64, "file"),
                if files.iter().any(|file| file.is_flight) { ", flight recorder" } else { "" },
            ),
            machine: Machine { cpus: Some(all.len() as u32), ..Machine::default() },
            clock: cycles.clock(&header),
            view: match recorded.is_empty() || recorded == all {
                true => View::Machine,
                false => View::Cpus(recorded.into_iter().collect()),
            },
            may_step_back: header.pointer_size == 4,
            ..input.info("ltt")
        };
        let stream = |file: &ChannelFile| {
            let cut_off_from = folder::cut_off_from(file, &files);
            if cut_off_from.is_some() {
                let problem = "the file lacks its start: it begins long after the trace does";
                damage.add(file.path.display(), 0, problem);
            }
            let lost_from =
                cut_off_from.or(folder::overwritten_from(file, &files, markers.first_cycles));
            Stream::new(file.clone(), markers.channel(&file.channel), lost_from)
        };
        let streams: Vec<_> = files.iter().map(stream).collect();
        Ok(Self {
            info,
            registry: registry.clone(),
            shared: Shared::new(header, streams.len(), damage),
            interleave: Interleave::new(streams.len()),
            streams,
            rewriter: Rewriter::new(markers.all, cycles),
            cycles,
        })
    }
}

impl Source for Reader {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let read = |index: usize| Ok(self.streams[index].next_run(&mut self.shared));
        let run = self.interleave.next_run(read)?.map(|run| self.rewriter.rewrite(&run));
        Ok(run.map(|run| run.into_batch(self.registry.types())))
    }

    fn decode_with(&mut self, decoder: Box<dyn Decode>) -> Option<Box<dyn Decode>> {
        self.shared.is_for_analysis = true;
        self.correct_times();
        Some(decoder)
    }

    fn correct_times(&mut self) {
        self.shared.corrects_slips = true;
    }

    fn each_packet(&mut self, visit: &mut dyn FnMut(Packet) -> Result<()>) -> Result<()> {
        for stream in &mut self.streams {
            let mut has_more = true;
            while has_more {
                self.shared.packets = Some(Vec::new());
                has_more = stream.next_run(&mut self.shared).is_some();
                for packet in self.shared.packets.take().into_iter().flatten() {
                    let [begin_ns, end_ns] = [packet.begin_ns, packet.end_ns]
                        .map(|cycles| Some(self.cycles.time_ns(cycles?)));
                    visit(Packet { begin_ns, end_ns, ..packet })?;
                }
            }
        }
        Ok(())
    }

    fn info(&self) -> TraceInfo {
        let mut info = self.shared.damage.added_to(self.info.clone());
        if self.shared.has_slipped {
            info.warnings.push(format!(
                "its counter slips back at times, which the format takes for a wrap, so the events \
                 that follow are listed {} late. Analyses, and conversions to CTF and Perfetto, \
                 correct that",
                tracemill_model::words::duration(self.cycles.time_ns(1 << event::LOW_BITS))
            ));
        }
        info
    }
}
