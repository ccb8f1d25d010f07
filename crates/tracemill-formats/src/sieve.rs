//! A filtered reading, for callers that take the batches themselves.

use tracemill_model::filter::{Expression, Selection};
use tracemill_model::{Batch, Context, EventType, Item, Losses, Result, Trace};

use crate::choice::Choice;

/// Chooses items as `print` does. Show [`Sieve::admits`] every item of every batch, in order.
pub struct Sieve {
    choice: Choice,
    contexts: Vec<Context>,
}

impl Sieve {
    /// A sieve for the events of `selection` whose names match one of the globs `events`, unless
    /// there are none, and that meet `condition`. It may read `trace` and rewind it.
    pub fn new(
        events: &[String],
        condition: &Option<Expression>,
        selection: &Selection,
        trace: &mut Trace,
    ) -> Result<Self> {
        let choice = Choice::new(events, condition, selection, trace)?;
        Ok(Self { choice, contexts: vec![Context::default(); trace.infos().len()] })
    }

    /// The next batch that may have chosen items. At the end, this fails if something was asked
    /// for that the trace does not have.
    pub fn next_batch(&mut self, trace: &mut Trace) -> Result<Option<Batch>> {
        match self.choice.next_batch(trace)? {
            None => self.choice.check(&self.contexts).map(|()| None),
            batch => Ok(batch),
        }
    }

    /// Whether `item` is a chosen event, or a loss that may have taken some. An update is taken in.
    #[inline(always)]
    pub fn admits(&mut self, item: &Item<'_>) -> bool {
        match *item {
            Item::Event(event) => self.choice.filter.passes(&event, &self.contexts[event.trace()]),
            Item::Loss(loss) => self.choice.filter.is_touched_by(&loss),
            Item::Update { trace, update } => {
                self.contexts[trace].apply(update);
                false
            }
        }
    }

    /// Whether events of this type pass by their name.
    pub fn names(&self, event_type: &EventType) -> bool {
        self.choice.filter.names(event_type)
    }

    /// What is known so far of the threads and cgroups of the trace with this index.
    #[inline]
    pub fn context(&self, trace: usize) -> &Context {
        &self.contexts[trace]
    }

    /// The losses so far that may have taken chosen events.
    pub fn losses(&self) -> Losses {
        self.choice.losses
    }
}
