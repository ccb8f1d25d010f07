//! Reading only as much of a trace as a query can choose from.

mod filter;

use tracemill_model::filter::{Query, Selection, Window};
use tracemill_model::{Batch, Context, EventType, Item, Losses, Result, Trace};

pub(crate) use self::filter::Filter;

/// Chooses items as `print` does. Show [`Sieve::admits`] every item of every batch, in order.
#[derive(Debug)]
pub struct Sieve {
    pub(crate) filter: Filter,
    losses: Losses,
    /// A subject is looked for to the end, to tell a quiet one from a mistyped one.
    may_stop: bool,
    /// Whether a chosen time may come anywhere, so that the extremes are known only at the end.
    is_unordered: bool,
    first_ns: Option<u64>,
    last_ns: Option<u64>,
}

impl Sieve {
    /// A sieve for what `query` asks of `trace`, which it may [read and rewind](Query::reads_twice).
    pub fn new(query: &Query, trace: &mut Trace) -> Result<Self> {
        let mut query = query.clone();
        if query.reads_twice() {
            let (context, subject) = (last_context(trace)?, &mut query.selection.subject);
            *subject = subject.resolved(context.cgroup_paths().collect::<Vec<_>>())?;
            trace.rewind()?;
        }
        // Times, CPUs and threads are checked against every event, so only names alone can narrow.
        let Selection { from, to, cpus, subject } = &query.selection;
        if !query.events.is_empty()
            && from.or(*to).is_none()
            && cpus.is_empty()
            && subject.is_everyone()
        {
            let globs = query.events.clone();
            trace.narrow(move |event_type| globs.iter().any(|glob| event_type.is_named(glob)));
        }
        let first_ns = trace.start_ns()?;
        let window = query.selection.unchecked_window(first_ns, trace.infos())?;
        let is_unordered =
            window != Window::ALL && trace.infos().iter().any(|info| info.may_step_back);
        if !is_unordered {
            window.check_begun(first_ns.unwrap_or(0))?;
        }
        // Unless the trace says how many CPUs it has, a chosen one is looked for as a subject is.
        let is_sure = query.selection.subject.is_everyone()
            && query.selection.check_cpus(None, trace.infos()).is_ok();
        let may_stop = is_sure && !is_unordered;
        if is_sure {
            trace.confine_to(window)?;
        }
        let filter = Filter::new(query, window, trace.infos().len());
        let (losses, last_ns) = Default::default();
        Ok(Self { filter, losses, may_stop, is_unordered, first_ns, last_ns })
    }

    /// The next batch that may have chosen items. At the end, this fails if something was asked
    /// for that the trace does not have.
    pub fn next_batch(&mut self, trace: &mut Trace) -> Result<Option<Batch>> {
        match self.read(trace)? {
            None => self.check(trace).map(|()| None),
            batch => Ok(batch),
        }
    }

    /// Whether `item` is a chosen event, or a loss that may have taken some. An update is taken in.
    #[inline(always)]
    pub fn admits(&mut self, item: &Item<'_>) -> bool {
        self.filter.admits(item)
    }

    /// Whether events of this type pass by their name.
    pub fn names(&self, event_type: &EventType) -> bool {
        self.filter.names(event_type)
    }

    /// What is known so far of the threads and cgroups of the trace with this index.
    #[inline]
    pub fn context(&self, trace: usize) -> &Context {
        &self.filter.contexts[trace]
    }

    /// The losses so far that may have taken chosen events.
    pub fn losses(&self) -> Losses {
        self.losses
    }

    /// The next batch of `trace`, unless all of it is after the chosen times.
    pub(crate) fn read(&mut self, trace: &mut Trace) -> Result<Option<Batch>> {
        let Some(batch) = trace.next().transpose()? else { return Ok(None) };
        self.last_ns = self.last_ns.max(batch.last_ns());
        for item in batch.items().take_while(|_| self.is_unordered) {
            if let Item::Event(event) = item {
                self.first_ns = self.first_ns.into_iter().chain(event.time_ns()).min();
                self.last_ns = self.last_ns.max(event.time_ns());
            }
        }
        let to_ns = self.filter.window.to_ns;
        let is_after = |item: Item<'_>| match item {
            Item::Event(event) => event.time_ns() > Some(to_ns),
            Item::Loss(loss) => loss.from_ns > to_ns,
            Item::Update { .. } => true,
        };
        if self.may_stop && batch.last_ns() > Some(to_ns) && batch.items().all(is_after) {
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
    pub(crate) fn check(&self, trace: &Trace) -> Result<()> {
        self.filter.check(&trace.types(), trace.infos())?;
        let window = self.filter.window;
        window.check_begun(self.first_ns.unwrap_or(0))?;
        self.last_ns.map_or(Ok(()), |last_ns| window.check_reached(last_ns))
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
