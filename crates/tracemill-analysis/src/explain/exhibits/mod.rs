//! What a picture of an explanation needs. Its size does not grow with the trace.

mod timeline;
mod zones;

use tracemill_model::Result;

pub use self::timeline::{Holder, Lane, Slice, Stop, Timeline};
use super::analysis::Analysis;
use crate::sched::causes::breakdown::{Bin, WaitBreakdown};
use crate::sched::causes::cause::Cause;
use crate::sched::causes::context::AttributionContext;
use crate::{Activity, Bucket};

/// The worst victim shows all its stalls, and each other one this many.
const STALLS_OF_OTHERS: usize = 2;
const MAX_STALLS: usize = 15;

/// The figures behind an [`Explanation`](super::Explanation).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Exhibits {
    /// One for each victim, in order.
    pub profiles: Vec<Profile>,
    /// The stalls that the timeline has in detail: the index of a victim, and of one of its worst.
    pub stalls: Vec<(usize, usize)>,
    /// Who held each CPU, if the trace shows that.
    pub timeline: Option<Timeline>,
    /// The events and the losses over time.
    pub activity: Activity,
}

/// One victim's waits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// By time, in equal stretches from the start of the report to its end.
    pub stretches: Vec<Stretch>,
    /// The whole ones, by length.
    pub histogram: Vec<Bucket>,
}

/// The waiting in one stretch of time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stretch {
    /// Its start.
    pub start_ns: u64,
    /// Its end.
    pub end_ns: u64,
    by_cause: [u64; Cause::ALL.len()],
}

impl Stretch {
    /// The part that has `cause`, summed over threads.
    pub fn wait_ns(&self, cause: Cause) -> u64 {
        self.by_cause.get(cause as usize).copied().unwrap_or(0)
    }
}

impl Exhibits {
    /// `breakdowns` are those of the victims.
    pub(crate) fn new(
        analysis: &Analysis<'_>,
        context: &AttributionContext<'_>,
        breakdowns: &[WaitBreakdown],
    ) -> Result<Self> {
        let stretch =
            |&Bin { start_ns, end_ns, by_cause, .. }: &Bin| Stretch { start_ns, end_ns, by_cause };
        let profile = |breakdown: &WaitBreakdown| Profile {
            stretches: breakdown.bins.iter().map(stretch).collect(),
            histogram: breakdown.lengths.buckets(),
        };
        let shown = |(rank, breakdown): (usize, &WaitBreakdown)| {
            let most = if rank == 0 { MAX_STALLS } else { STALLS_OF_OTHERS };
            (0..breakdown.stalls.len().min(most)).map(move |stall| (rank, stall))
        };
        let stalls: Vec<_> =
            breakdowns.iter().enumerate().flat_map(shown).take(MAX_STALLS).collect();
        let foci: Vec<_> =
            stalls.iter().map(|&(rank, stall)| breakdowns[rank].stalls[stall]).collect();
        let timeline = (analysis.coverage.absent.idle_time.is_none())
            .then(|| Timeline::new(context, analysis.builder.stats.selection, &foci));
        let profiles = breakdowns.iter().map(profile).collect();
        Ok(Self { profiles, stalls, timeline: timeline.transpose()?, ..Self::default() })
    }
}
