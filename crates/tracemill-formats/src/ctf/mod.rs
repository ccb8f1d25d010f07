//! The Common Trace Format, 1.8 and 2, as LTTng, barectf, Zephyr, DPDK and perf write it.
//!
//! ```text
//! folder ─▶ metadata ─▶ plan (◀─ conventions)
//!    └────▶ stream ─▶ decode ─▶ runs ─▶ interleave ─▶ batches ─▶ write
//! ```

mod clocks;
mod conventions;
mod decode;
mod extensions;
mod files;
mod folder;
mod metadata;
mod plan;
mod stream;
mod write;

use std::path::Path;
use std::sync::Arc;

use tracemill_model::filter::Window;
use tracemill_model::{
    Batch, Decode, Error, Packet, Registry, Result, Source, TraceInfo, Tracer, Update, View,
};

use self::conventions::{EventRoles, channels, environment};
pub(crate) use self::extensions::holds_only_notes;
use self::extensions::{Lengths, NoteReader};
pub(crate) use self::folder::{
    METADATA, contents, contents_of_all, identity, is_conversion, is_trace,
};
pub use self::metadata::Version;
use self::plan::TracePlan;
use self::stream::{Cursor, Shared};
pub(crate) use self::write::Writer;
use crate::Input;
use crate::damage::Damages;
use crate::interleave::{Interleave, Run};

/// What each packet starts with.
const MAGIC: u32 = 0xc1fc_1fc1;

/// A folder that cannot be listed counts too, so that [`Reader::open`] reports the cause.
pub(crate) fn recognises(input: &Input) -> bool {
    input.folder().is_some()
        && contents_of_all(input.folders()).map_or(true, |it| !it.traces.is_empty())
}

/// Whether a file that starts with `head` is one of those in a trace's folder.
pub(crate) fn is_part(head: &[u8]) -> bool {
    metadata::is_metadata(head) || is_stream(head)
}

fn is_stream(head: &[u8]) -> bool {
    [MAGIC.to_le_bytes(), MAGIC.to_be_bytes()].iter().any(|magic| head.starts_with(magic))
}

pub(crate) struct Reader {
    info: TraceInfo,
    registry: Registry,
    /// What holds from the start, until it has been handed out.
    updates: Vec<Update>,
    cursors: Vec<Cursor>,
    /// These are merged as if they were further streams.
    notes: Vec<NoteReader>,
    shared: Shared,
    interleave: Interleave,
    decoder: Option<Box<dyn Decode>>,
    /// Whether early events name the threads of later ones, so that they cannot be passed over.
    needs_history: bool,
}

impl Reader {
    pub fn open(input: &Input, registry: &Registry, rounds_as_babeltrace: bool) -> Result<Self> {
        let contents =
            contents_of_all(input.folders()).map_err(|cause| Error::io(&input.name, cause))?;
        let mut damage = Damages::default();
        for path in contents.orphans() {
            damage.add(
                path.display(),
                0,
                "this stream has no metadata beside it; the whole file is lost",
            );
        }
        let (root, mut traces) = (&contents.root, folder::traces(contents.traces)?);
        let clock = clocks::align(&mut traces, rounds_as_babeltrace)
            .map_err(|problem| Error::invalid(root.display(), problem))?;
        let (mut cursors, mut notes, mut tracers, mut plans) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let has_switches = traces.iter().any(|trace| channels::has_switches(&trace.metadata));
        for folder::Found { metadata, folders, .. } in &traces {
            let below = folders[0].strip_prefix(root).unwrap_or(Path::new(""));
            let folder =
                below.iter().map(|name| name.to_string_lossy()).collect::<Vec<_>>().join("/");
            let tracer = Arc::new(Tracer {
                folder,
                uuid: metadata.uuid,
                environment: metadata.environment.clone(),
            });
            let plan = TracePlan::new(metadata, tracer.clone(), registry);
            let plan = Arc::new(plan.map_err(|problem| {
                Error::invalid(folders[0].join(folder::METADATA).display(), problem)
            })?);
            let lengths = Lengths::of(&tracer);
            let mut streams = files::streams(folders, &plan, &tracer, &lengths, &mut damage)?;
            let is_program = environment::view(&tracer) == View::Program;
            for cursor in streams.iter_mut().filter(|_| has_switches || is_program) {
                cursor.spares_switches =
                    channels::spares_switches(&tracer, metadata, cursor.stream.class.id);
            }
            if let Some(problem) = environment::damage(&tracer) {
                damage.add(folders[0].display(), 0, problem);
            }
            let stream = streams.first().map(|cursor| cursor.stream.clone());
            notes.extend(
                lengths.notes.map(|length| NoteReader::new(&folders[0], length, stream, &clock)),
            );
            cursors.extend(streams);
            tracers.push(tracer);
            plans.push(plan);
        }
        let all_notes = || {
            plans.iter().flat_map(|plan| plan.streams.values()).flat_map(|stream| stream.notes())
        };
        let needs_history = all_notes().any(|notes| notes.needs_history)
            && all_notes().any(EventRoles::makes_history);
        let main =
            tracers.iter().find(|tracer| environment::is_kernel(tracer)).unwrap_or(&tracers[0]);
        let version = if traces.iter().any(|trace| trace.metadata.version == Version::V2) {
            "2"
        } else {
            "1.8"
        };
        let count = |number: usize, noun| tracemill_model::words::counted(number as u64, noun);
        let info = TraceInfo {
            variant: format!(
                "CTF {version}, {} in {}",
                count(cursors.len(), "stream"),
                count(traces.len(), "trace")
            ),
            machine: environment::machine(main),
            tool: environment::tool(main),
            clock,
            view: environment::view(main),
            may_step_back: true,
            has_call_chains: registry.types().iter().any(|of| of.roles.call_chain.is_some()),
            stream_spans: stream::spans(
                &cursors,
                environment::is_kernel(main) && Lengths::of(main).streams.is_empty(),
            ),
            ..input.info("ctf")
        };
        Ok(Self {
            info,
            registry: registry.clone(),
            updates: tracers.iter().flat_map(|tracer| environment::updates(tracer)).collect(),
            shared: Shared::new(&cursors, damage),
            interleave: Interleave::new(cursors.len() + notes.len()),
            cursors,
            notes,
            decoder: None,
            needs_history,
        })
    }
}

impl Source for Reader {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let run = match self.updates.is_empty() {
            false => Some(Run::of_updates(std::mem::take(&mut self.updates))),
            true => self.interleave.next_run(|index| {
                let run = match index.checked_sub(self.cursors.len()) {
                    None => self.cursors[index].next_run(&mut self.shared),
                    Some(index) => self.notes[index].next_run(&mut self.shared),
                };
                Ok(run.map(|run| run.decoded(&mut self.decoder, &self.registry)))
            })?,
        };
        Ok(run.map(|run| run.into_batch(self.registry.types())))
    }

    fn each_packet(&mut self, visit: &mut dyn FnMut(Packet) -> Result<()>) -> Result<()> {
        for cursor in &mut self.cursors {
            let mut has_more = true;
            while has_more {
                self.shared.packets = Some(Vec::new());
                has_more = cursor.next_run(&mut self.shared).is_some();
                self.shared.packets.take().into_iter().flatten().try_for_each(&mut *visit)?;
            }
        }
        Ok(())
    }

    fn decode_with(&mut self, decoder: Box<dyn Decode>) -> Option<Box<dyn Decode>> {
        self.decoder.replace(decoder)
    }

    fn can_skip(&self) -> bool {
        true
    }

    fn confine_to(&mut self, Window { from_ns, to_ns }: Window) {
        for cursor in &mut self.cursors {
            if from_ns > 0 && !self.needs_history {
                for (index, problem) in cursor.skip_to(from_ns, &mut self.shared.window) {
                    let index = crate::input::as_named(&index.display().to_string(), &self.info);
                    self.info.warnings.push(format!("the index {index} is not used: {problem}"));
                }
            }
            if to_ns < u64::MAX {
                cursor.end_after(to_ns, &mut self.shared.window);
            }
        }
    }

    fn info(&self) -> TraceInfo {
        self.shared.damage.added_to(self.info.clone())
    }
}
