//! The test of one item against a query.

use tracemill_model::filter::{Identity, Matcher, Query, Window};
use tracemill_model::words::near_matches;
use tracemill_model::{Context, Error, Event, EventType, Item, Loss, PerType, Result, Types};

/// Chooses events by name, time, CPU, running thread and field values. It follows the context of
/// each trace, so it must be shown every update.
#[derive(Clone, Debug)]
pub(crate) struct Filter {
    query: Query,
    pub window: Window,
    /// By trace.
    pub contexts: Vec<Context>,
    /// Whether a recorder's own records pass too, where no names are given.
    pub takes_auxiliary: bool,
    subject: Option<Matcher>,
    named: PerType<bool>,
    is_by_name_only: bool,
    has_met_subject: bool,
}

impl Filter {
    pub fn new(query: Query, window: Window, traces: usize) -> Self {
        let Query { condition, selection, .. } = &query;
        let subject = (!selection.subject.is_everyone()).then(|| selection.subject.matcher());
        Self {
            is_by_name_only: condition.is_none()
                && subject.is_none()
                && selection.cpus.is_empty()
                && window == Window::ALL,
            query,
            window,
            contexts: vec![Context::default(); traces],
            takes_auxiliary: false,
            subject,
            named: PerType::default(),
            has_met_subject: false,
        }
    }

    pub fn names(&self, event_type: &EventType) -> bool {
        is_named(&self.query.events, self.takes_auxiliary, event_type)
    }

    #[inline(always)]
    pub fn admits(&mut self, item: &Item<'_>) -> bool {
        match *item {
            Item::Event(event) => {
                let by_name = |of: &_| is_named(&self.query.events, self.takes_auxiliary, of);
                let is_named = *self.named.get(&event, by_name);
                if self.is_by_name_only { is_named } else { self.passes(is_named, &event) }
            }
            Item::Loss(loss) => self.is_touched_by(&loss),
            Item::Update { trace, update } => {
                self.contexts[trace].apply(update);
                false
            }
        }
    }

    fn passes(&mut self, is_named: bool, event: &Event<'_>) -> bool {
        let (Query { condition, selection, .. }, window) = (&mut self.query, self.window);
        let context = &self.contexts[event.trace()];
        let is_wanted = is_named
            && event.time_ns().map_or(window == Window::ALL, |time| window.contains(time))
            && selection.has_cpu(event.cpu());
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
        is_wanted && condition.as_mut().is_none_or(|condition| condition.matches(event, context))
    }

    /// Whether `loss` may have taken events that would pass.
    pub fn is_touched_by(&self, loss: &Loss) -> bool {
        let is_in_window = loss.from_ns <= self.window.to_ns && self.window.from_ns <= loss.to_ns;
        is_in_window && (loss.cpu.is_none() || self.query.selection.has_cpu(loss.cpu))
    }

    /// Takes in what a clone has seen, which was shown all the updates and some of the events.
    pub fn absorb(&mut self, clone: Self) {
        self.has_met_subject |= clone.has_met_subject;
        self.contexts = clone.contexts;
    }

    /// After the last event: fails if the query names something that the traces do not have.
    pub fn check(&self, types: &Types) -> Result<()> {
        let Query { events, condition, .. } = &self.query;
        if let Some(glob) = events.iter().find(|glob| !types.iter().any(|of| of.is_named(glob))) {
            let nearest = near_matches(glob, types.iter().map(|known| &known.name));
            let problem = format!("no event in the trace matches {glob:?}.{nearest}");
            return Err(Error::Unanswerable(problem));
        }
        if let Some(name) = condition.iter().flat_map(|it| it.unknown_names(types)).next() {
            let fields = types.iter().flat_map(|known| &known.fields).map(|field| &field.name);
            let nearest = near_matches(name, fields);
            let problem = format!("no event in the trace has a field {name:?}.{nearest}");
            return Err(Error::Unanswerable(problem));
        }
        let unmet = self.subject.as_ref().filter(|_| !self.has_met_subject);
        unmet.map_or(Ok(()), |matcher| self.check_subject(matcher))
    }

    /// A subject that had no event may still be known to the recorder.
    fn check_subject(&self, matcher: &Matcher) -> Result<()> {
        let subject = &self.query.selection.subject;
        let paths: Vec<_> = self.contexts.iter().flat_map(Context::cgroup_paths).collect();
        subject.resolved(paths.iter().copied())?;
        let tasks = self.contexts.iter().flat_map(Context::tasks).map(|(tid, task)| Identity {
            tid: Some(tid),
            pid: task.pid,
            name: task.name.as_deref(),
            cgroup: None,
        });
        if tasks.clone().any(|task| matcher.matches(task)) {
            return Ok(());
        }
        let paths = paths.iter().filter(|_| !subject.cgroups.is_empty());
        let cgroups = paths.map(|path| Identity { cgroup: Some(path), ..Identity::default() });
        Err(subject.unmatched(tasks.chain(cgroups)))
    }
}

fn is_named(globs: &[String], takes_auxiliary: bool, event_type: &EventType) -> bool {
    match globs {
        [] => takes_auxiliary || !event_type.auxiliary,
        _ => globs.iter().any(|glob| event_type.is_named(glob)),
    }
}
