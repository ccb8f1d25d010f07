//! What a trace holds, and which analyses it can support.

use std::collections::BTreeMap;

use serde::Serialize;
use tracemill_model::filter::Window;
use tracemill_model::{Item, Losses, PassedOver, PerType, Result, Trace, TraceInfo, View};

use crate::pauses::tells_of_pauses;
use crate::sched::decode::decoder::Extras;
use crate::sched::state::coverage::Absent;
use crate::sched::state::driver::Driver;

/// Counts and extents of a whole trace.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// How many events there are. A recorder's own records are counted in `traces`.
    pub events: u64,
    /// How many there are of each name.
    pub counts: BTreeMap<String, u64>,
    /// What was lost.
    #[serde(flatten)]
    pub losses: Losses,
    /// Whether the files are whole. Losses that the tracer recorded do not make this false.
    pub complete: bool,
    /// The time of the earliest event.
    pub first_ns: Option<u64>,
    /// The time of the latest event.
    pub last_ns: Option<u64>,
    /// How many events are older than one before them.
    pub out_of_order: u64,
    /// What each analysis can do with the trace.
    pub analyses: BTreeMap<&'static str, Support>,
    /// What each trace says about itself.
    pub traces: Vec<TraceInfo>,
}

/// Whether an analysis can give its figures.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Support {
    /// Whether it can.
    pub supported: bool,
    /// Why not.
    pub reason: Option<String>,
}

impl Summary {
    /// Reads `trace` from its start.
    pub fn of(trace: &mut Trace) -> Result<Self> {
        let is_program = |info: &TraceInfo| info.view == View::Program;
        trace.rewind()?;
        // The scheduler's tracker needs no event of a program's, so counts will do.
        if trace.infos().iter().all(is_program) {
            trace.narrow(|_| false);
        }
        let (mut driver, mut skimmed) = (Driver::new(trace.infos(), Extras::default()), Ok(()));
        let mut tallies = PerType::<u64>::default();
        let (mut losses, mut out_of_order) = (Losses::default(), 0);
        let mut span = Window { from_ns: u64::MAX, to_ns: 0 };
        for batch in &mut *trace {
            let batch = batch?;
            for item in batch.items() {
                match item {
                    Item::Event(event) if !event.event_type().auxiliary => {
                        *tallies.get(&event, |_| 0) += 1;
                        if let Some(time_ns) = event.time_ns() {
                            out_of_order += u64::from(time_ns < span.to_ns);
                            span = Window {
                                from_ns: span.from_ns.min(time_ns),
                                to_ns: span.to_ns.max(time_ns),
                            };
                        }
                    }
                    Item::Loss(loss) => losses.add(&loss),
                    _ => {}
                }
            }
            skimmed = skimmed.and_then(|()| driver.skim(&batch));
        }
        let mut counts = BTreeMap::new();
        for (event_type, count) in tallies.iter() {
            *counts.entry(event_type.name.clone()).or_default() += count;
        }
        for PassedOver { counts: more, span: its } in
            trace.infos().iter().map(|info| &info.passed_over)
        {
            more.iter().for_each(|(name, count)| *counts.entry(name.clone()).or_default() += count);
            span = its.map_or(span, |its| span.hull(its));
        }
        // The error is the one that every analysis would end with.
        let absent = skimmed.and_then(|()| Ok(driver.finish(trace, &mut ())?.1.absent));
        let support = |reason: fn(&Absent) -> Option<String>| {
            let reason = absent.as_ref().map_or_else(|error| Some(error.to_string()), reason);
            Support { supported: reason.is_none(), reason }
        };
        let pauses = if trace.infos().iter().any(is_program) {
            let supported = counts.keys().any(|name| tells_of_pauses(name));
            Support { supported, reason: (!supported).then(|| "it has no GC events".into()) }
        } else {
            support(|absent| absent.waits().cloned())
        };
        let span = Some(span).filter(|span| span.from_ns <= span.to_ns);
        Ok(Self {
            events: counts.values().sum(),
            counts,
            losses,
            complete: trace.is_complete(),
            first_ns: span.map(|span| span.from_ns),
            last_ns: span.map(|span| span.to_ns),
            out_of_order,
            analyses: [
                ("explain", support(|absent| absent.waits().cloned())),
                ("sched latency", support(|absent| absent.waits().cloned())),
                ("pauses", pauses),
                ("sched top", support(|absent| absent.run_time.clone())),
            ]
            .into(),
            traces: trace.infos().to_vec(),
        })
    }
}
