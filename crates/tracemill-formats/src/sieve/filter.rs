//! The test of one item against a query.

use tracemill_model::filter::{Identity, Matcher, Query, Subject, Window};
use tracemill_model::words::near_matches;
use tracemill_model::{
    Context, Error, Event, EventType, Item, Loss, PerType, Result, TraceInfo, Types,
};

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
    /// The subject and each of its values, until an event has matched it.
    unmet: Vec<Matcher>,
    /// The highest CPU of any event, if CPUs are chosen.
    highest_cpu: Option<u32>,
}

impl Filter {
    pub fn new(query: Query, window: Window, traces: usize) -> Self {
        let Query { condition, selection, .. } = &query;
        let subject = (!selection.subject.is_everyone()).then(|| selection.subject.matcher());
        let unmet = selection.subject.values().map(|value| value.matcher());
        Self {
            unmet: unmet.chain(subject.clone()).collect(),
            highest_cpu: None,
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
        self.highest_cpu = self.highest_cpu.max(event.cpu());
        // The subject is looked for in other events too, to tell a quiet one from a mistyped one.
        if let Some(subject) = self.subject.as_ref().filter(|_| is_wanted || !self.unmet.is_empty())
        {
            let name = event.tid().and_then(|tid| context.name(tid));
            let cgroup =
                event.cgroup_id().and_then(|id| context.cgroup_path(id)).map(|path| &**path);
            let running = Identity { tid: event.tid(), pid: event.pid(), name, cgroup };
            self.unmet.retain(|value| !value.matches(running));
            if !subject.matches(running) {
                return false;
            }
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
        self.unmet.retain(|ours| clone.unmet.iter().any(|its| its.subject() == ours.subject()));
        self.highest_cpu = self.highest_cpu.max(clone.highest_cpu);
        self.contexts = clone.contexts;
    }

    /// After the last event: fails if the query names something that the traces do not have.
    pub fn check(&self, types: &Types, infos: &[TraceInfo]) -> Result<()> {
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
        self.query.selection.check_cpus(self.highest_cpu, infos)?;
        self.unmet.iter().try_for_each(|value| self.check_listed(value.subject()))
    }

    /// How many values of the subject have matched no event.
    pub fn inactive_values(&self) -> usize {
        let is_unmet = |value: &Subject| {
            let value = value.matcher();
            self.unmet.iter().any(|unmet| unmet.subject() == value.subject())
        };
        self.query.selection.subject.values().filter(is_unmet).count()
    }

    /// What had no event may still be known to the recorder.
    fn check_listed(&self, subject: &Subject) -> Result<()> {
        subject
            .resolved(self.contexts.iter().flat_map(Context::cgroup_paths).collect::<Vec<_>>())?;
        let listed = || self.contexts.iter().flat_map(Context::identities);
        if subject.matches_any(listed()) { Ok(()) } else { Err(subject.unmatched(listed())) }
    }
}

fn is_named(globs: &[String], takes_auxiliary: bool, event_type: &EventType) -> bool {
    match globs {
        [] => takes_auxiliary || !event_type.auxiliary,
        _ => globs.iter().any(|glob| event_type.is_named(glob)),
    }
}
