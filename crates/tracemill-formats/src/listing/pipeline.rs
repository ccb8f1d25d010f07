//! Formats batches on several threads, and writes them in order.
//!
//! Every worker is sent every batch, so that each can keep its own context up to date, but only
//! the first to get to a batch formats it.

use std::cell::RefCell;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};

use tracemill_model::{Batch, Context, Error, Item, Result, Text, Trace, TraceInfo, Types, joined};
use tracemill_symbols::Resolver;

use super::ordered::OrderedWriter;
use super::{Format, LineContext, Lines, Listed, Listing};
use crate::sieve::{Filter, Sieve};

/// With more than this, the one thread that reads cannot keep up.
const MAX_WORKERS: usize = 6;
/// Output that is held back at most, in case a batch has very long lines.
const MAX_HELD_BYTES: usize = 2 << 20;

/// Batches that a worker may fall behind by.
const BACKLOG: usize = 12;

/// A batch, and whether a worker has taken it on.
type Job = Arc<(Batch, AtomicBool)>;

struct Worker<'a, L> {
    listing: &'a Listing,
    infos: &'a [TraceInfo],
    filter: Filter,
    /// One for each trace.
    resolvers: Vec<RefCell<Resolver<'a>>>,
    lines: L,
    text: Text,
    events: u64,
}

pub(super) fn run<L: Lines>(
    listing: &Listing,
    trace: &mut Trace,
    out: &mut (dyn Write + Send),
) -> Result<Listed> {
    let count = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
    let mut sieve = Sieve::new(&listing.query, trace)?;
    if listing.format != Format::Json {
        sieve.filter.contexts.fill(Context::with_mappings());
    }
    let infos = &trace.infos().to_vec();
    let resolver = RefCell::new(Resolver::new(&listing.symbols, listing.symfs.as_deref()));
    let ordered = OrderedWriter::new(out);

    let workers = std::thread::scope(|scope| {
        let start = |_| {
            let (lines, text, ordered) = (L::default(), Text::default(), &ordered);
            let filter = sieve.filter.clone();
            let resolvers = vec![resolver.clone(); infos.len()];
            let worker = Worker { listing, infos, filter, resolvers, lines, text, events: 0 };
            let (sender, jobs) = sync_channel(BACKLOG);
            (sender, scope.spawn(move || worker.run(jobs, ordered)))
        };
        let (senders, workers): (Vec<_>, Vec<_>) = (0..count).map(start).unzip();
        while let Some(batch) = sieve.read(trace)? {
            let job = Job::new((batch, AtomicBool::new(false)));
            if !senders.iter().all(|sender| sender.send(job.clone()).is_ok()) {
                break;
            }
        }
        drop(senders);
        let join = |worker: std::thread::ScopedJoinHandle<'_, _>| joined(worker.join());
        Ok::<_, Error>(workers.into_iter().map(join).collect::<Vec<_>>())
    })?;
    ordered.into_result().map_err(Error::Output)?;

    let events = workers.iter().map(|worker| worker.events).sum();
    workers.into_iter().for_each(|worker| sieve.filter.absorb(worker.filter));
    sieve.check(trace)?;
    Ok(Listed { events, losses: sieve.losses(), inactive_values: sieve.filter.inactive_values() })
}

impl<L: Lines> Worker<'_, L> {
    fn run(mut self, jobs: Receiver<Job>, ordered: &OrderedWriter<'_>) -> Self {
        for (number, job) in jobs.into_iter().enumerate() {
            let (batch, is_taken) = &*job;
            if is_taken.swap(true, Ordering::Relaxed) {
                batch.asides().for_each(|item| _ = self.filter.admits(&item));
                continue;
            }
            let mut items = batch.items();
            while !self.format(&mut items, batch.types()) {
                ordered.write_part(number, &mut self.text, self.lines.take_seam());
            }
            if !ordered.finish(number, &mut self.text, self.lines.take_seam()) {
                break;
            }
        }
        self
    }

    /// False if it stopped because the text is long, and not because the items ended.
    fn format<'a>(&mut self, items: &mut impl Iterator<Item = Item<'a>>, types: &Types) -> bool {
        let (listing, infos) = (self.listing, self.infos);
        while self.text.position() < MAX_HELD_BYTES {
            let Some(item) = items.next() else { return true };
            match (self.filter.admits(&item), item) {
                (true, Item::Event(event)) => {
                    let context = &self.filter.contexts[event.trace()];
                    let resolver = &self.resolvers[event.trace()];
                    let around = LineContext { listing, context, resolver, types, infos };
                    self.lines.event(&event, &around, &mut self.text);
                    self.events += 1;
                }
                (true, Item::Loss(loss)) => self.lines.loss(&loss, &mut self.text),
                _ => {}
            }
        }
        false
    }
}
