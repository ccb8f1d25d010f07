//! Reading only as much of a trace as a filter can choose from.

use tracemill_model::filter::{EventFilter, Expression, Selection, Window};
use tracemill_model::{Batch, Context, Item, Losses, Result, Trace, Types};

pub(crate) struct Choice {
    pub filter: EventFilter,
    /// The losses so far that may have taken chosen events.
    pub losses: Losses,
    pub types: Types,
    pub window: Window,
    /// A subject is looked for to the end, to tell a quiet one from a mistyped one.
    may_stop: bool,
    /// Whether a chosen time may come anywhere, so that the extremes are known only at the end.
    is_unordered: bool,
    first_ns: Option<u64>,
    last_ns: Option<u64>,
}

/// Whether [`Choice::new`] reads its trace, and then rewinds it: to find a cgroup that is named by
/// a part of its path.
pub(crate) fn reads_twice(selection: &Selection) -> bool {
    selection.subject.cgroups.iter().any(|cgroup| !cgroup.starts_with('/'))
}

impl Choice {
    pub fn new(
        events: &[String],
        condition: &Option<Expression>,
        selection: &Selection,
        trace: &mut Trace,
    ) -> Result<Self> {
        let mut selection = selection.clone();
        if reads_twice(&selection) {
            let context = last_context(trace)?;
            selection.subject =
                selection.subject.resolved(context.cgroup_paths().collect::<Vec<_>>())?;
            trace.rewind()?;
        }
        let first_ns = trace.start_ns()?;
        let window = selection.unchecked_window(first_ns, trace.infos())?;
        let is_unordered =
            window != Window::ALL && trace.infos().iter().any(|info| info.may_step_back);
        if !is_unordered {
            window.check_begun(first_ns.unwrap_or(0))?;
        }
        let may_stop = selection.subject.is_everyone() && !is_unordered;
        if may_stop {
            trace.skip_to(window.from_ns)?;
        }
        let filter = EventFilter::new(events.to_vec(), condition.clone(), selection, window);
        let (losses, types, last_ns) = (Losses::default(), trace.types(), None);
        Ok(Self { filter, losses, types, window, may_stop, is_unordered, first_ns, last_ns })
    }

    /// The next batch of `trace`, unless all of it is after the chosen times.
    pub fn next_batch(&mut self, trace: &mut Trace) -> Result<Option<Batch>> {
        let batch = trace.next().transpose()?;
        self.types = trace.types();
        let Some(batch) = batch else { return Ok(None) };
        self.last_ns = self.last_ns.max(batch.last_ns());
        for item in batch.items().take_while(|_| self.is_unordered) {
            if let Item::Event(event) = item {
                self.first_ns = self.first_ns.into_iter().chain(event.time_ns()).min();
                self.last_ns = self.last_ns.max(event.time_ns());
            }
        }
        let is_after = |item: Item<'_>| match item {
            Item::Event(event) => event.time_ns() > Some(self.window.to_ns),
            Item::Loss(loss) => loss.from_ns > self.window.to_ns,
            Item::Update { .. } => true,
        };
        if self.may_stop && batch.last_ns() > Some(self.window.to_ns) && batch.items().all(is_after)
        {
            return Ok(None);
        }
        for item in batch.asides() {
            match item {
                Item::Loss(loss) if self.filter.is_touched_by(&loss) => self.losses.add(&loss),
                _ => {}
            }
        }
        Ok(Some(batch))
    }

    /// After the last batch: fails if something was asked for that the traces do not have.
    pub fn check(&self, contexts: &[Context]) -> Result<()> {
        self.filter.check(&self.types, contexts)?;
        self.window.check_begun(self.first_ns.unwrap_or(0))?;
        self.last_ns.map_or(Ok(()), |last_ns| self.window.check_reached(last_ns))
    }
}

fn last_context(trace: &mut Trace) -> Result<Context> {
    let mut context = Context::default();
    for batch in trace {
        for item in batch?.asides() {
            if let Item::Update { update, .. } = item {
                context.apply(update);
            }
        }
    }
    Ok(context)
}
