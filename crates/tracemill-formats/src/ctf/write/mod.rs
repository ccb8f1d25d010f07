//! Writes CTF from the model alone, whatever format it was read from.
//!
//! ```text
//! event type ─▶ events (─▶ declare) ─┬─▶ class ──▶ trace ─▶ metadata
//!                                    └─▶ recipe ─▶ stream ─▶ packets
//! ```

mod declare;
mod encode;
mod events;
mod headers;
mod lttng;
mod names;
mod preface;
mod record;
mod routes;
mod rtems;
mod stream;
mod trace;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracemill_model::words::counted;
use tracemill_model::{
    Batch, Context, Counter, Error, Event, EventType, Loss, Result, Setting, StreamClass,
    TraceInfo, Tracer, Update,
};

use self::names::unique;
use self::record::Recipe;
use self::routes::Routes;
use self::trace::OutputTrace;
use super::conventions::{STATE_SETTING, environment};
use super::folder::METADATA;
use super::metadata::Version;
use crate::convert::{self, Ending, Place};

pub(crate) struct Writer {
    declarations: Declarations,
    routes: Routes,
    /// By the index of the type, and whether the event has a CPU.
    plans: Vec<[Option<Plan>; 2]>,
}

struct Plan {
    trace: usize,
    id: u32,
    recipe: Recipe,
}

/// The traces of the output, with all that has been declared in them.
struct Declarations {
    scratch: PathBuf,
    version: Version,
    time_line: Counter,
    /// Whether each source is RTEMS records.
    is_rtems: Vec<bool>,
    traces: Vec<OutputTrace>,
    /// What the updates of each source have said that an environment can hold.
    settings: Vec<BTreeMap<String, Setting>>,
}

/// Where the streams of some events are declared.
#[derive(Clone, Copy)]
enum Origin<'a> {
    Declared(&'a StreamClass),
    /// Other formats get a class for each of these four cases.
    Implied {
        is_timed: bool,
        has_cpu: bool,
    },
}

impl Declarations {
    fn trace(&mut self, source: usize, tracer: Option<&Arc<Tracer>>) -> Result<usize> {
        let is_it = |trace: &OutputTrace| match (&trace.tracer, tracer) {
            (Some(known), Some(tracer)) => Arc::ptr_eq(known, tracer),
            (known, _) => known.is_none() && tracer.is_none() && trace.source == source,
        };
        if let Some(index) = self.traces.iter().position(is_it) {
            return Ok(index);
        }
        let folder = self.scratch.join(self.traces.len().to_string());
        fs::create_dir(&folder).map_err(Error::Output)?;
        self.traces.push(OutputTrace::new(folder, self.version, source, tracer.cloned()));
        Ok(self.traces.len() - 1)
    }

    /// The index of a trace and the id of a class in it, both declared.
    fn class(&mut self, source: usize, origin: Origin<'_>) -> Result<(usize, u64)> {
        let (tracer, id, clock, fields, has_cpu) = match origin {
            Origin::Declared(class) => {
                (Some(&class.tracer), class.id, class.clock.as_ref(), &class.fields[..], false)
            }
            Origin::Implied { is_timed, has_cpu } => (
                None,
                2 * u64::from(!is_timed) + u64::from(!has_cpu),
                is_timed.then_some(&self.time_line),
                &[][..],
                has_cpu,
            ),
        };
        // The times of a trace after the first may have been moved, so its own clock no longer fits.
        let clock = clock.map(|own| if source == 0 { own } else { &self.time_line }).cloned();
        let index = self.trace(source, tracer)?;
        if !self.traces[index].classes.contains_key(&id) {
            self.traces[index].declare(id, clock, fields, has_cpu);
        }
        Ok((index, id))
    }

    fn event(
        &mut self,
        source: usize,
        index: usize,
        event_type: &EventType,
        has_cpu: bool,
    ) -> Result<Plan> {
        let declared = event_type.class.as_ref();
        let implied = Origin::Implied { is_timed: !event_type.untimed, has_cpu };
        let (trace, class) =
            self.class(source, declared.map_or(implied, |class| Origin::Declared(&class.stream)))?;
        let output = &mut self.traces[trace];
        let declarer = output.classes[&class].declarer.clone();
        let (id, (event, recipe)) = match declared {
            Some(class) => (
                class.id.try_into().unwrap_or(!(index as u32)),
                events::as_declared(event_type, class, declarer),
            ),
            None if self.is_rtems[source]
                && let Some(translated) = rtems::translated(event_type, declarer.clone()) =>
            {
                output.has_kernel_events = true;
                output.settings.extend(rtems::settings());
                (index as u32, translated)
            }
            None => (index as u32, events::translated(event_type, declarer)),
        };
        // Babeltrace 2.0 aborts on a trace that names LTTng and has no clock.
        output.has_kernel_events |=
            declared.is_none() && !event_type.untimed && lttng::event_name(event_type).is_some();
        let stream = output.metadata.streams.get_mut(&class).expect("the class was declared above");
        if declared
            .is_some_and(|class| class.scopes.contains(&tracemill_model::Scope::CommonContext))
        {
            stream.common_context.get_or_insert_with(|| declare::structure(Vec::new()));
        }
        stream.events.insert(id.into(), event);
        Ok(Plan { trace, id, recipe })
    }

    /// Moves the traces to their places: the top if there is only one, or else where they were.
    fn arrange(&self, has_several_sources: bool) -> std::io::Result<PathBuf> {
        if let [only] = &self.traces[..] {
            return Ok(only.folder.clone());
        }
        let (root, mut taken) = (self.scratch.join("all"), std::collections::HashSet::new());
        for trace in &self.traces {
            let below = trace.tracer.as_ref().map_or("", |tracer| &tracer.folder);
            let name = if has_several_sources || below.is_empty() {
                format!("trace_{}/{below}", trace.source)
            } else {
                below.into()
            };
            let place = root.join(unique(name.trim_end_matches('/').into(), |name| {
                taken.insert(name.to_string())
            }));
            fs::create_dir_all(place.parent().unwrap_or(&root))?;
            fs::rename(&trace.folder, place)?;
        }
        Ok(root)
    }
}

impl Writer {
    pub fn new(scratch: &Path, version: Version, infos: &[TraceInfo]) -> Self {
        let time_line = match infos {
            [TraceInfo { format: crate::rtems::FORMAT, clock, .. }]
                if clock.name == crate::rtems::CYCLES =>
            {
                rtems::cycles(clock)
            }
            _ => {
                trace::time_line(&infos.first().map(|info| info.clock.clone()).unwrap_or_default())
            }
        };
        let settings = vec![BTreeMap::new(); infos.len()];
        let declarations = Declarations {
            scratch: scratch.into(),
            version,
            time_line,
            is_rtems: infos.iter().map(|info| info.format == crate::rtems::FORMAT).collect(),
            traces: Vec::new(),
            settings,
        };
        Self { declarations, routes: Routes::default(), plans: Vec::new() }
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

impl convert::Writer for Writer {
    fn begin_batch(&mut self, batch: &Batch) {
        self.plans.resize_with(self.plans.len().max(batch.types().len()), Default::default);
        self.routes.begin_batch();
    }

    #[inline(always)]
    fn event(&mut self, event: &Event<'_>, place: Place<'_>, context: &Context) -> Result<()> {
        let (index, has_cpu) = (event.type_index(), event.cpu().is_some());
        let plan = match &mut self.plans[index][usize::from(has_cpu)] {
            Some(plan) => plan,
            none => none.insert(self.declarations.event(
                event.trace(),
                index,
                event.event_type(),
                has_cpu,
            )?),
        };
        let out = self.routes.begin_event(event, plan.id, place, &mut self.declarations)?;
        plan.recipe.encode(event, context, out);
        Ok(())
    }

    fn loss(&mut self, loss: &Loss, place: Place<'_>) -> Result<()> {
        self.routes.lose(loss, place, &mut self.declarations)
    }

    fn update(&mut self, update: &Update, trace: usize) {
        self.declarations.settings[trace].extend(environment::of_update(update));
    }

    fn finish(mut self, Ending { infos, types, .. }: Ending<'_>) -> Result<(PathBuf, Vec<String>)> {
        let missing = self.routes.finish().map_err(Error::Output)?;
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
