//! Formats batches on several threads, and writes them in order.
//!
//! Every worker is sent every batch, so that each can keep its own context up to date, but only
//! one formats it. The output goes round the workers like a baton: whoever holds it writes.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};

use tracemill_model::filter::{EventFilter, Window};
use tracemill_model::{Batch, Context, Error, Item, Result, Text, Trace, Types};

use super::{Format, Lines, Listed, Listing, Surroundings};

/// With more than this, the one thread that reads cannot keep up.
const MOST_WORKERS: usize = 6;
/// Output that is held back at most, in case a batch has very long lines.
const MOST_HELD_BYTES: usize = 4 << 20;

type Baton<'a> = &'a mut (dyn Write + Send);

struct Worker<'a, L> {
    listing: &'a Listing,
    filter: EventFilter,
    contexts: Vec<Context>,
    lines: L,
    text: Text,
    events: u64,
}

pub(super) fn run<L: Lines>(
    listing: &Listing,
    mut filter: EventFilter,
    window: Window,
    trace: &mut Trace,
    out: Baton<'_>,
) -> Result<Listed> {
    let count = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_WORKERS);
    let context =
        if listing.format == Format::Json { Context::default() } else { Context::with_mappings() };
    let contexts = vec![context; trace.infos().len()];
    let (mut pass_on, receive): (Vec<_>, Vec<_>) = (0..count).map(|_| channel()).unzip();
    pass_on[0].send(out).expect("the receiver is right here");
    pass_on.rotate_left(1);

    let (mut listed, mut types, mut last_ns) = (Listed::default(), Types::default(), None);
    let workers = std::thread::scope(|scope| {
        let start = |(receive, pass_on)| {
            let (lines, text) = Default::default();
            let (filter, contexts) = (filter.clone(), contexts.clone());
            let worker = Worker::<L> { listing, filter, contexts, lines, text, events: 0 };
            let (sender, batches) = sync_channel(2 * count);
            (sender, scope.spawn(move || worker.run(batches, receive, pass_on)))
        };
        let (senders, workers): (Vec<_>, Vec<_>) =
            receive.into_iter().zip(pass_on).map(start).unzip();
        for (number, batch) in trace.enumerate() {
            let batch = Arc::new(batch?);
            let send = |(index, sender): (usize, &std::sync::mpsc::SyncSender<_>)| {
                sender.send((batch.clone(), index == number % count)).is_ok()
            };
            if !senders.iter().enumerate().all(send) {
                break;
            }
            for item in batch.asides() {
                match item {
                    Item::Loss(loss) if filter.is_touched_by(&loss) => listed.losses.add(&loss),
                    _ => {}
                }
            }
            types = batch.types().clone();
            last_ns = last_ns.max(batch.last_ns());
        }
        drop(senders);
        let join = |worker: std::thread::ScopedJoinHandle<'_, _>| {
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        workers.into_iter().map(join).collect::<io::Result<Vec<_>>>().map_err(Error::Output)
    })?;

    for worker in &workers {
        filter.absorb(&worker.filter);
        listed.events += worker.events;
    }
    filter.check(&types, &workers[0].contexts)?;
    last_ns.map_or(Ok(()), |last_ns| window.check_reached(last_ns))?;
    Ok(listed)
}

impl<L: Lines> Worker<'_, L> {
    /// Ends early if the baton stops coming, which means that another worker failed.
    fn run<'b>(
        mut self,
        batches: Receiver<(Arc<Batch>, bool)>,
        receive: Receiver<Baton<'b>>,
        pass_on: Sender<Baton<'b>>,
    ) -> io::Result<Self> {
        for (batch, is_own) in batches {
            if !is_own {
                batch.asides().for_each(|item| self.follow(item));
                continue;
            }
            let mut items = batch.items();
            self.format(&mut items, batch.types());
            let Ok(out) = receive.recv() else { break };
            while self.text.position() > 0 {
                out.write_all(self.text.as_bytes())?;
                self.text.rewind(0);
                self.format(&mut items, batch.types());
            }
            out.flush()?;
            // The next worker is gone only if there is no batch left for it.
            let _ = pass_on.send(out);
        }
        Ok(self)
    }

    fn follow(&mut self, item: Item<'_>) {
        if let Item::Update { trace, update } = item {
            self.contexts[trace].apply(update);
        }
    }

    fn format<'a>(&mut self, items: &mut impl Iterator<Item = Item<'a>>, types: &Types) {
        let (listing, has_several_traces) = (self.listing, self.contexts.len() > 1);
        while self.text.position() < MOST_HELD_BYTES
            && let Some(item) = items.next()
        {
            match item {
                Item::Event(event) => {
                    let context = &self.contexts[event.trace()];
                    if self.filter.passes(&event, context) {
                        let around = Surroundings { listing, context, types, has_several_traces };
                        self.lines.event(&event, &around, &mut self.text);
                        self.events += 1;
                    }
                }
                Item::Loss(loss) if self.filter.is_touched_by(&loss) => {
                    self.lines.loss(&loss, &mut self.text)
                }
                _ => self.follow(item),
            }
        }
    }
}
