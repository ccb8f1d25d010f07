//! The filters that choose single events.

use wildmatch::WildMatch;

use super::{Expression, Identity, Matcher, Selection, Window};
use crate::words::near_matches;
use crate::{Context, Error, Event, EventType, Loss, PerType, Result, Types};

/// Chooses events by name, time, CPU, running thread and field values.
#[derive(Clone, Debug)]
pub struct EventFilter {
    patterns: Vec<String>,
    condition: Option<Expression>,
    selection: Selection,
    window: Window,
    subject: Option<Matcher>,
    named: PerType<bool>,
    is_by_name_only: bool,
    takes_auxiliary: bool,
    has_met_subject: bool,
}

impl EventFilter {
    /// A filter for the events of `selection`, within `window`, whose names match one of
    /// `patterns` (with or without their subsystem) and that meet `condition`.
    pub fn new(
        patterns: Vec<String>,
        condition: Option<Expression>,
        selection: Selection,
        window: Window,
    ) -> Self {
        let subject = (!selection.subject.is_everyone()).then(|| selection.subject.matcher());
        Self {
            is_by_name_only: condition.is_none()
                && subject.is_none()
                && selection.cpus.is_empty()
                && window == Window::ALL,
            takes_auxiliary: false,
            patterns,
            condition,
            selection,
            window,
            subject,
            named: PerType::default(),
            has_met_subject: false,
        }
    }

    /// Lets a recorder's own records pass too, where no names are given. Call this first.
    pub fn include_auxiliary(&mut self) {
        self.takes_auxiliary = true;
    }

    /// Whether events of this type pass by their name.
    pub fn names(&self, event_type: &EventType) -> bool {
        is_named(&self.patterns, self.takes_auxiliary, event_type)
    }

    /// Whether `event` passes. `context` is that of its trace at its time.
    #[inline(always)]
    pub fn passes(&mut self, event: &Event<'_>, context: &Context) -> bool {
        let is_chosen =
            |event_type: &EventType| is_named(&self.patterns, self.takes_auxiliary, event_type);
        let is_named = *self.named.get(event, is_chosen);
        if self.is_by_name_only { is_named } else { self.passes_the_rest(is_named, event, context) }
    }

    fn passes_the_rest(&mut self, is_named: bool, event: &Event<'_>, context: &Context) -> bool {
        let is_wanted = is_named
            && event
                .time_ns()
                .map_or(self.window == Window::ALL, |time| self.window.contains(time))
            && self.selection.has_cpu(event.cpu());
        // The subject is looked for in other events too, to tell a quiet one from a mistyped one.
        if let Some(subject) = self.subject.as_ref().filter(|_| is_wanted || !self.has_met_subject)
        {
            let name = event.tid().and_then(|tid| context.name(tid));
            let cgroup =
                event.cgroup_id().and_then(|id| context.cgroup_path(id)).map(|path| &**path);
            if !subject.matches(Identity { tid: event.tid(), pid: event.pid(), name, cgroup }) {
                return false;
            }
            self.has_met_subject = true;
        }
        is_wanted
            && self.condition.as_mut().is_none_or(|condition| condition.matches(event, context))
    }

    /// Whether `loss` may have taken events that would pass.
    pub fn is_touched_by(&self, loss: &Loss) -> bool {
        let is_in_window = loss.from_ns <= self.window.to_ns && self.window.from_ns <= loss.to_ns;
        is_in_window && (loss.cpu.is_none() || self.selection.has_cpu(loss.cpu))
    }

    /// Takes in what a clone of this filter has seen.
    pub fn absorb(&mut self, other: &Self) {
        self.has_met_subject |= other.has_met_subject;
    }

    /// After the last event: fails if the filter names something that the traces do not have.
    pub fn check(&self, types: &Types, contexts: &[Context]) -> Result<()> {
        if let Some(pattern) =
            self.patterns.iter().find(|p| !types.iter().any(|known| names(p, known)))
        {
            let nearest = near_matches(pattern, types.iter().map(|known| &known.name));
            return Err(Error::Unanswerable(format!(
                "no event in the trace matches {pattern:?}.{nearest}"
            )));
        }
        if let Some(name) =
            self.condition.iter().flat_map(|condition| condition.unknown_names(types)).next()
        {
            let fields = types.iter().flat_map(|known| &known.fields).map(|field| &field.name);
            let nearest = near_matches(name, fields);
            return Err(Error::Unanswerable(format!(
                "no event in the trace has a field {name:?}.{nearest}"
            )));
        }
        if self.subject.is_none() || self.has_met_subject {
            return Ok(());
        }
        let subject = &self.selection.subject;
        let paths: Vec<_> = contexts.iter().flat_map(Context::cgroup_paths).collect();
        subject.resolved(paths.iter().copied())?;
        let tasks = contexts.iter().flat_map(Context::tasks).map(|(tid, task)| Identity {
            tid: Some(tid),
            pid: task.pid,
            name: task.name.as_deref(),
            cgroup: None,
        });
        let cgroups =
            paths.iter().map(|path| Identity { cgroup: Some(path), ..Identity::default() });
        match tasks
            .clone()
            .any(|task| self.subject.as_ref().is_some_and(|subject| subject.matches(task)))
        {
            true => Ok(()),
            false if subject.cgroups.is_empty() => Err(subject.unmatched(tasks)),
            false => Err(subject.unmatched(tasks.chain(cgroups))),
        }
    }
}

fn is_named(patterns: &[String], takes_auxiliary: bool, event_type: &EventType) -> bool {
    match patterns {
        [] => takes_auxiliary || !event_type.auxiliary,
        _ => patterns.iter().any(|pattern| names(pattern, event_type)),
    }
}

fn names(pattern: &str, event_type: &EventType) -> bool {
    let glob = WildMatch::new(pattern);
    // JFR puts a package before a name, as in `jdk.GCPhasePause`.
    let last = event_type.name.rsplit('.').next().unwrap_or_default();
    [&event_type.name, event_type.short_name(), last].into_iter().any(|name| glob.matches(name))
}
