//! Writes CTF from the model alone, whatever format it was read from.
//!
//! ```text
//! event type ─▶ events (─▶ fields) ─┬─▶ class ──▶ trace ─▶ metadata
//!                                   └─▶ recipe ─▶ stream ─▶ packets
//! ```

mod declarations;
mod encode;
mod events;
mod fields;
mod headers;
mod lttng;
mod names;
mod preface;
mod record;
mod routes;
mod rtems;
mod sources;
mod stream;
mod trace;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tracemill_model::filter::Window;
use tracemill_model::words::counted;
use tracemill_model::{
    Batch, Clock, Context, Error, Event, EventType, Loss, Result, Setting, TraceInfo, Update,
};

use self::declarations::{Declarations, Origin, Plan};
use self::routes::Routes;
use super::conventions::{STATE_SETTING, environment};
use super::extensions::{Inheritance, NoteWriter};
use super::folder::METADATA;
use super::metadata::Version;
use crate::writer::{self, Ending, Place};

pub(crate) struct Writer {
    declarations: Declarations,
    routes: Routes,
    /// By the index of the type, and whether the event has a CPU.
    plans: Vec<[Option<Plan>; 2]>,
    /// By the index of the output's trace.
    notes: BTreeMap<usize, NoteWriter>,
    inheritance: Inheritance,
    clock: Clock,
    has_auxiliary: bool,
    window: Window,
}

impl Writer {
    pub fn new(scratch: &Path, version: Version, infos: &[TraceInfo], window: Window) -> Self {
        let declarations = Declarations::new(scratch, version, infos);
        let (routes, plans, notes, has_auxiliary) = Default::default();
        let inheritance = Inheritance::new(infos);
        let clock = infos.first().map(|info| info.clock.clone()).unwrap_or_default();
        Self { declarations, routes, plans, notes, inheritance, clock, has_auxiliary, window }
    }

    /// Puts `update` in the environment or in the notes, unless the events tell of it.
    fn keep(&mut self, update: &Update, time_ns: u64, place: &Place<'_>) -> Result<()> {
        let (source, block) = place.batch.block(place.block);
        if let Some((key, setting)) = environment::of_update(update) {
            self.declarations.settings[source].insert(key, setting);
        } else if NoteWriter::takes(update, time_ns, self.window, self.has_auxiliary) {
            let implied = Origin::Implied { is_timed: true, has_cpu: true };
            let origin = block.stream.as_ref().map_or(implied, |of| Origin::Declared(&of.class));
            let (trace, _) = self.declarations.class(source, origin)?;
            let (folder, clock) = (&self.declarations.traces[trace].folder, &self.clock);
            let notes = self.notes.entry(trace).or_insert_with(|| NoteWriter::new(folder, clock));
            notes.add(time_ns, update).map_err(Error::Output)?;
        }
        Ok(())
    }

    /// Adds to the environment what only the source's own formats could say about `event_type`.
    fn describe(&mut self, index: usize, event_type: &EventType, auxiliary: &[&str]) {
        for Plan { trace, recipe, .. } in
            self.plans[index].iter().flatten().filter(|_| event_type.class.is_none())
        {
            let letters = |&state: &i64| {
                let letters = event_type
                    .template
                    .as_ref()?
                    .label("prev_state", state)
                    .filter(|_| state >= 0)?;
                Some((format!("{STATE_SETTING}{state}"), Setting::Text(letters)))
            };
            let settings = &mut self.declarations.traces[*trace].settings;
            settings.extend(
                recipe
                    .states
                    .iter()
                    .filter_map(letters)
                    .chain(environment::of_auxiliary(auxiliary)),
            );
        }
    }
}

impl writer::Writer for Writer {
    fn begin_batch(&mut self, batch: &Batch) {
        self.plans.resize_with(self.plans.len().max(batch.types().len()), Default::default);
        self.routes.begin_batch();
    }

    #[inline(always)]
    fn event(&mut self, event: &Event<'_>, place: Place<'_>, context: &Context) -> Result<()> {
        let (index, has_cpu) = (event.type_index(), event.cpu().is_some());
        let plan = match &mut self.plans[index][usize::from(has_cpu)] {
            Some(plan) => plan,
            none => {
                let event_type = event.event_type();
                self.has_auxiliary |= event_type.auxiliary;
                none.insert(self.declarations.event(event.trace(), index, event_type, has_cpu)?)
            }
        };
        let out = self.routes.begin_event(event, plan.id, place, &mut self.declarations)?;
        plan.recipe.encode(event, context, out);
        Ok(())
    }

    fn loss(&mut self, loss: &Loss, place: Place<'_>) -> Result<()> {
        self.routes.lose(loss, place, &mut self.declarations)
    }

    fn update(&mut self, update: &Update, time_ns: u64, place: Place<'_>) -> Result<()> {
        let (source, _) = place.batch.block(place.block);
        match self.inheritance.follow(source, time_ns, update) {
            Some(updates) => updates.iter().try_for_each(|it| self.keep(it, time_ns, &place)),
            None => self.keep(update, time_ns, &place),
        }
    }

    fn finish(mut self, Ending { infos, types, .. }: Ending<'_>) -> Result<(PathBuf, Vec<String>)> {
        let missing = self.routes.finish(&mut self.declarations).map_err(Error::Output)?;
        let auxiliary: Vec<_> =
            types.iter().filter(|(_, of)| of.auxiliary).map(|(_, of)| of.name.as_str()).collect();
        for (index, event_type) in types {
            self.plans.resize_with(self.plans.len().max(index + 1), Default::default);
            // That a type was recorded and never happened is worth knowing too.
            if infos.len() == 1 && self.plans[index].iter().all(Option::is_none) {
                self.plans[index][1] = Some(self.declarations.event(0, index, event_type, true)?);
            }
            self.describe(index, event_type, &auxiliary);
        }
        let declarations = &mut self.declarations;
        if declarations.traces.is_empty() {
            declarations.class(0, Origin::Implied { is_timed: false, has_cpu: false })?;
        }
        for (trace, notes) in self.notes {
            declarations.traces[trace].lengths.notes = Some(notes.finish().map_err(Error::Output)?);
        }
        for trace in &mut declarations.traces {
            trace.settings.append(&mut declarations.settings[trace.source]);
            let text = trace.finish(&infos[trace.source]);
            fs::write(trace.folder.join(METADATA), text).map_err(Error::Output)?;
        }
        let mut remarks = self.routes.remarks();
        if missing > 0 {
            remarks.push(format!(
                "in {}, a record too short for its fields was filled with zeros",
                counted(missing, "place")
            ));
        }
        Ok((declarations.arrange(infos.len() > 1).map_err(Error::Output)?, remarks))
    }
}
