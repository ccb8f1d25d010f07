//! The traces of the output, and the classes that are declared in them as their events are met.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracemill_model::{
    Counter, Error, EventType, Result, Scope, Setting, StreamClass, TraceInfo, Tracer,
};

use super::names::unique;
use super::record::Recipe;
use super::sources::{Translation, translation};
use super::trace::{self, OutputTrace};
use super::{events, fields};
use crate::ctf::conventions::channels::FIRST_OTHER_CHANNEL;
use crate::ctf::metadata::Version;

/// How the events of one type are written.
pub struct Plan {
    pub trace: usize,
    pub id: u32,
    pub recipe: Recipe,
}

pub struct Declarations {
    scratch: PathBuf,
    version: Version,
    time_line: Counter,
    /// For each source.
    translations: Vec<&'static Translation>,
    pub traces: Vec<OutputTrace>,
    /// What the updates of each source have said that an environment can hold.
    pub settings: Vec<BTreeMap<String, Setting>>,
}

/// Where the streams of some events are declared.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Declared(&'a StreamClass),
    /// Other formats get a class for each of these four cases.
    Implied {
        is_timed: bool,
        has_cpu: bool,
    },
    /// And one for each of these two, for the losses of channels with no events of the scheduler.
    OtherChannel {
        has_cpu: bool,
    },
}

impl Declarations {
    pub fn new(scratch: &Path, version: Version, infos: &[TraceInfo]) -> Self {
        let clock = infos.first().map(|info| info.clock.clone()).unwrap_or_default();
        let translations: Vec<_> = infos.iter().map(translation).collect();
        let own = if let [only] = translations[..] { (only.counter)(&clock) } else { None };
        let time_line = own.unwrap_or_else(|| trace::time_line(&clock));
        let settings = vec![BTreeMap::new(); infos.len()];
        Self {
            scratch: scratch.into(),
            version,
            time_line,
            translations,
            traces: Vec::new(),
            settings,
        }
    }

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
    pub fn class(&mut self, source: usize, origin: Origin<'_>) -> Result<(usize, u64)> {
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
            Origin::OtherChannel { has_cpu } => (
                None,
                FIRST_OTHER_CHANNEL + u64::from(!has_cpu),
                Some(&self.time_line),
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

    pub fn event(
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
            None => {
                let translation = self.translations[source];
                output.has_kernel_events |= (translation.is_kernel_event)(event_type);
                output.settings.extend((translation.settings)());
                (index as u32, (translation.event)(event_type, declarer))
            }
        };
        let stream = output.metadata.streams.get_mut(&class).expect("the class was declared above");
        if declared.is_some_and(|class| class.scopes.contains(&Scope::CommonContext)) {
            stream.common_context.get_or_insert_with(|| fields::structure(Vec::new()));
        }
        stream.events.insert(id.into(), event);
        Ok(Plan { trace, id, recipe })
    }

    /// Moves the traces to their places: the top if there is only one, or else where they were.
    pub fn arrange(&self, has_several_sources: bool) -> std::io::Result<PathBuf> {
        if let [only] = &self.traces[..] {
            return Ok(only.folder.clone());
        }
        let (root, mut taken) = (self.scratch.join("all"), HashSet::new());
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
