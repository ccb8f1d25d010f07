//! trace-cmd's trace.dat, versions 6 and 7: pages of the kernel's ring buffers, as it wrote them.
//!
//! ```text
//! layout (◀─ options) ─┬─▶ formats ─▶ types ──────┐
//!                      └─▶ data ─▶ page ─▶ ring ◀─┘ ─▶ runs ─▶ interleave ─▶ batches
//! ```

mod clock;
mod codec;
mod data;
mod layout;
mod messages;
mod names;
mod options;
mod page;
mod pid_filter;
mod ring;
mod salvage;
mod survey;
mod types;

use std::sync::{Arc, OnceLock};

use tracemill_model::dialect::Tool;
use tracemill_model::words::counted;
use tracemill_model::{
    Batch, Decode, Error, Packet, Registry, Result, Source, SymbolTable, Symbols, TraceInfo,
    Update, View,
};

use self::clock::Timing;
use self::data::Data;
use self::layout::{Layout, Section};
use self::ring::{Ring, Shared};
use self::survey::Survey;
use self::types::Types;
use crate::Input;
use crate::damage::Damages;
use crate::interleave::{Interleave, Run};

/// A trace.dat starts as perf's tracing data does.
pub(crate) fn recognises(input: &Input) -> bool {
    input.head.starts_with(crate::tracefs::MAGIC)
}

pub(crate) struct Reader {
    info: TraceInfo,
    registry: Registry,
    /// What holds from the start, until it has been handed out.
    updates: Vec<Update>,
    rings: Vec<Ring>,
    shared: Shared,
    interleave: Interleave,
    decoder: Option<Box<dyn Decode>>,
    /// Where the symbols are and what is wrong with them, once that has been found out.
    bad_symbols: Arc<OnceLock<(u64, String)>>,
}

impl Reader {
    pub fn open(mut input: Input, registry: &Registry) -> Result<Self> {
        let file = input.seekable()?;
        let invalid = |problem| match &input.damage {
            Some(damage) => Error::invalid(&input.name, format!("{problem}; {}", damage.problem)),
            None => Error::invalid(&input.name, problem),
        };
        let layout = Layout::read(&file).map_err(invalid)?;
        let survey = Survey::new(Data::all(&file, &layout).map_err(invalid)?, &layout);
        let Layout { options, instances, .. } = &layout;

        let mut used = instances.iter().filter(|instance| instance.has_data());
        let clock = used.next().or(instances.first()).map_or("", |instance| &instance.clock);
        let timing = Timing::new(clock, options);
        let latency = "the text of a latency tracer is left out; `trace-cmd report` prints it";
        let mut warnings = Vec::from_iter(options.has_latency_text.then(|| latency.into()));
        warnings.extend(used.filter(|other| other.clock != clock).map(|other| {
            format!(
                "the instance `{}` has the clock {}, not {clock}, so its times cannot be compared \
                 with the others",
                other.name, other.clock
            )
        }));
        let chosen = survey.chosen_threads(&timing);
        let info = TraceInfo {
            variant: layout.variant(),
            machine: options.machine(),
            tool: Tool::TraceCmd,
            clock: timing.clock(),
            view: if chosen.is_some() { View::Threads } else { survey.view() },
            records: options.others.clone(),
            warnings,
            ..input.info("ftrace")
        };
        let mut damage = Damages::from_iter(input.damage);
        layout
            .damage
            .iter()
            .for_each(|(offset, problem)| damage.add(&input.name, *offset, problem));

        let bad_symbols = Arc::default();
        let symbols = symbol_table(layout.symbols.clone(), Arc::clone(&bad_symbols));
        let mut updates: Vec<_> = names::saved(&layout.command_lines).collect();
        updates.push(Update::SymbolTable(symbols.clone()));
        let types = Types::new(&layout, &timing, chosen, symbols, registry.clone());
        let rings: Vec<_> =
            survey.all.iter().map(|data| Ring::new(data.clone(), &layout)).collect();
        Ok(Self {
            info,
            registry: registry.clone(),
            updates,
            interleave: Interleave::new(rings.len()),
            rings,
            shared: Shared::new(input.name, damage, &layout, survey, timing, types),
            decoder: None,
            bad_symbols,
        })
    }
}

/// Most commands need no symbol, and reading them takes as long as 300,000 events.
fn symbol_table(section: Option<Section>, fault: Arc<OnceLock<(u64, String)>>) -> SymbolTable {
    SymbolTable::new(move || {
        let Some(section) = section else { return Symbols::default() };
        match section.read() {
            // The kernel hides the addresses from some users, which is no damage.
            Ok(bytes) => {
                let text = String::from_utf8_lossy(bytes.get(4..).unwrap_or_default());
                Symbols::from_kallsyms(&text).unwrap_or_default()
            }
            Err(problem) => {
                let problem = format!("the kernel's symbols are lost: {problem}");
                fault.get_or_init(|| (section.offset(), problem));
                Symbols::default()
            }
        }
    })
}

impl Source for Reader {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let run = match self.updates.is_empty() {
            false => Some(Run::of_updates(std::mem::take(&mut self.updates))),
            true => self.interleave.next_run(|index| {
                let run = self.rings[index].next_run(&mut self.shared);
                Ok(run.map(|run| run.decoded(&mut self.decoder, &self.registry)))
            })?,
        };
        if run.is_none() && self.decoder.is_none() {
            self.shared.types.check_symbols();
        }
        Ok(run.map(|run| run.into_batch(self.registry.types())))
    }

    fn decode_with(&mut self, decoder: Box<dyn Decode>) -> Option<Box<dyn Decode>> {
        self.shared.types.is_for_analysis = true;
        self.decoder.replace(decoder)
    }

    fn each_packet(&mut self, visit: &mut dyn FnMut(Packet) -> Result<()>) -> Result<()> {
        for ring in &mut self.rings {
            let mut has_more = true;
            while has_more {
                self.shared.packets = Some(Vec::new());
                has_more = ring.next_run(&mut self.shared).is_some();
                self.shared.packets.take().into_iter().flatten().try_for_each(&mut *visit)?;
            }
        }
        Ok(())
    }

    fn info(&self) -> TraceInfo {
        let mut damage = self.shared.damage.clone();
        if let Some((offset, problem)) = self.bad_symbols.get() {
            damage.add(&self.info.path, *offset, problem);
        }
        let mut info = damage.added_to(self.info.clone());
        let Types { undescribed, repeated, .. } = &self.shared.types;
        if !undescribed.is_empty() {
            info.warnings.push(format!(
                "it has no formats for the events of {}, which are listed as {}",
                counted(undescribed.len() as u64, "id"),
                types::UNDESCRIBED
            ));
        }
        if let Some(name) = repeated {
            info.warnings.push(format!(
                "several instances record {name} on one CPU; analyses follow only the first"
            ));
        }
        info
    }
}
