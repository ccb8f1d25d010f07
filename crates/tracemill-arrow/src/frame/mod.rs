//! Tables in memory, as Arrow record batches.

mod arrays;

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::{Schema, SchemaRef};
use tracemill::filter::Sieve;
use tracemill::pauses::Pauses;
use tracemill::sched::explain::{Cause, Explanation, Share, Sleeps, Victim, Waits};
use tracemill::sched::{Latency, LatencyRow};
use tracemill::{EventType, Result, Trace};

use self::arrays::Arrays;
use crate::events::{EventTables, Split};
use crate::table::{Sheet, Table};
use crate::{Origin, sheets};

/// A whole table. Those that a [`DataSet`](crate::DataSet) has too have the same columns there.
#[derive(Clone, Debug)]
pub struct Frame {
    /// Its columns.
    pub schema: SchemaRef,
    /// Its rows.
    pub batches: Vec<RecordBatch>,
}

impl Frame {
    /// The events that `sieve` admits, with a column for each field that any of them has.
    pub fn of_events(trace: &mut Trace, sieve: &mut Sieve, origins: &[Origin]) -> Result<Self> {
        let mut tables = EventTables::new(origins, Split::Not, |_| Arrays::default());
        tables.read(trace, sieve, |_, _| Ok(()))?;
        if tables.counts.iter().all(|&count| count == 0) {
            tables.place(&EventType::default());
            for named in trace.types().iter().filter(|event_type| sieve.names(event_type)) {
                tables.place(named);
            }
        }
        Self::new(tables.into_tables().next().expect("some type was placed"))
    }

    /// The losses that may have taken events which `sieve` admits.
    pub fn of_losses(trace: &mut Trace, sieve: &mut Sieve, origins: &[Origin]) -> Result<Self> {
        let mut sheet = sheets::losses(origins, Arrays::default());
        while let Some(batch) = sieve.next_batch(trace)? {
            for (block, item) in batch.items_with_blocks() {
                if let (true, tracemill::Item::Loss(loss)) = (sieve.admits(&item), item) {
                    sheet.push(&(batch.block(block).0, loss))?;
                }
            }
        }
        Self::new(sheet.with([])?)
    }

    /// A row for each wait.
    pub fn of_waits(waits: &Waits<'_>, origins: &[Origin]) -> Result<Self> {
        Self::new(sheets::waits(waits, origins, Arrays::default())?)
    }

    /// A row for each sleep that is blocked or undecided.
    pub fn of_blocked(sleeps: &Sleeps<'_>, origins: &[Origin]) -> Result<Self> {
        Self::new(sheets::blocked(sleeps, origins, Arrays::default())?)
    }

    /// A row for each pause.
    pub fn of_pauses(pauses: &Pauses, origins: &[Origin]) -> Result<Self> {
        Self::new(sheets::pauses(pauses, origins, Arrays::default())?)
    }

    /// The rows of `latency`.
    pub fn of_latency(latency: &Latency, origins: &[Origin]) -> Result<Self> {
        let sheet = summing::<&LatencyRow>(origins)
            .threads(|row| &row.group)
            .int("cpu", |row| row.group.cpu)
            .int("threads", |row| Some(row.group.threads))
            .int("run_ns", |row| row.run_ns)
            .int("switches", |row| Some(row.switches))
            .int("waits", |row| row.waits)
            .int("wait_ns", |row| row.wait_ns)
            .int("p50_ns", |row| row.p50_ns)
            .int("p99_ns", |row| row.p99_ns)
            .int("max_ns", |row| row.max_ns)
            .int("max_at_ns", |row| row.max_at_ns)
            .int("wakeup_waits", |row| row.wakeup_waits)
            .int("wakeup_wait_ns", |row| row.wakeup_wait_ns)
            .int("preemption_waits", |row| row.preemption_waits)
            .int("preemption_wait_ns", |row| row.preemption_wait_ns)
            .int("discarded_waits", |row| Some(row.discarded_waits));
        Self::new(sheet.with(&latency.rows)?)
    }

    /// A row for each cause of each victim, the worst victim and its largest cause first. A victim
    /// with no cause has one row. With no verdict, whoever held the CPU is not known to be a cause.
    pub fn of_explanation<'a>(explanation: &'a Explanation, origins: &'a [Origin]) -> Result<Self> {
        type Row<'a> = (&'a Victim, Option<&'a Share>);
        let verdict = |(victim, _): &Row<'a>| victim.verdict.as_ref();
        let is_only_held = |&(victim, share): &Row<'a>| {
            let may_be_quota =
                |share: &Share| share.cause.may_be_throttling(share.cause == Cause::Own);
            victim.verdict.is_none() && share.is_some_and(may_be_quota)
        };
        let by = |&(_, share): &Row<'a>| share?.by.as_deref();
        let sheet = summing::<Row<'a>>(origins)
            .text("subject", |(victim, _)| Some(&victim.subject))
            .threads(|(victim, _)| &victim.group)
            .text("cause", move |row| {
                Some(if is_only_held(row) { Cause::Unknown } else { row.1?.cause }.name())
            })
            .text("culprit", move |row| by(row).filter(|_| !is_only_held(row)))
            .text("holder", move |row| by(row).filter(|_| is_only_held(row)))
            .int("ns", |&(_, share)| Some(share?.ns))
            .float("share", |&(victim, share)| {
                Some(share?.ns as f64 / victim.explained_ns()? as f64)
            })
            .text("verdict", move |row| Some(verdict(row)?.cause.name()))
            .text("summary", move |row| Some(&verdict(row)?.summary))
            .text("next", move |row| Some(&verdict(row)?.next))
            .text("reason", |(victim, _)| victim.reason.as_deref())
            .int("blocked_ns", |(victim, _)| victim.blocking.blocked_ns)
            .text("blocked_on", move |row| Some(verdict(row)?.on?.name()))
            .text("root_cause", move |row| Some(verdict(row)?.root.as_ref()?.cause.name()))
            .text("root_by", move |row| verdict(row)?.root.as_ref()?.by.as_deref())
            .text("root_thread", move |row| verdict(row)?.root.as_ref()?.thread.as_deref());
        let victims = explanation.victims.as_deref();
        let rows = victims.unwrap_or(std::slice::from_ref(&explanation.victim)).iter().flat_map(
            |victim| {
                (0..victim.causes.len().max(1)).map(move |cause| (victim, victim.causes.get(cause)))
            },
        );
        Self::new(sheet.with(rows)?)
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// Its batches as a stream. No value is copied.
    pub fn reader(&self) -> impl RecordBatchReader + Send + use<> {
        RecordBatchIterator::new(self.batches.clone().into_iter().map(Ok), self.schema.clone())
    }

    fn new(table: Table<Arrays>) -> Result<Self> {
        let (columns, arrays) = table.finish()?;
        let schema = Arc::new(Schema::new(arrays::fields(&columns)));
        Ok(Self { batches: arrays.into_batches(&schema)?, schema })
    }
}

/// A sheet for sums over all the scheduler's traces. They go under the name of the first.
fn summing<R>(origins: &[Origin]) -> Sheet<'_, R, Arrays> {
    let first = origins.iter().position(|origin| !origin.is_program).unwrap_or(0);
    Sheet::new(Arrays::default(), origins, move |_| first)
}
