//! Who waited for a CPU, and for how long.

use std::cmp::Reverse;

use serde::Serialize;
use tracemill_model::filter::Selection;
use tracemill_model::{Result, Trace};

use super::grouping;
use super::grouping::{Group, GroupBy};
use super::table::{Cut, ThreadStats, Totals};
use crate::Bucket;
use crate::sched::state::coverage::Coverage;
use crate::sched::state::driver::Driver;
use crate::sched::state::tracker::{Machine, WaitKind};

/// What to put in a [`Latency`] report.
#[derive(Clone, Debug)]
pub struct LatencyOptions {
    /// Times, CPUs and threads. A wait counts, whole, if it ends at a chosen time on a chosen CPU.
    pub selection: Selection,
    /// What a row stands for.
    pub by: GroupBy,
    /// The order of the rows.
    pub order: LatencyOrder,
    /// Only waits of this kind.
    pub kind: Option<WaitKind>,
    /// Whether to give the distribution of the waits.
    pub histogram: bool,
    /// Give only the first so many rows, which saves memory where there were many threads.
    pub most_rows: usize,
}

impl Default for LatencyOptions {
    fn default() -> Self {
        let (selection, order) = (Selection::default(), LatencyOrder::Wait);
        Self {
            selection,
            by: GroupBy::Thread,
            order,
            kind: None,
            histogram: false,
            most_rows: usize::MAX,
        }
    }
}

/// The figure that rows are sorted by, the greatest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LatencyOrder {
    /// The sum of the waits.
    Wait,
    /// The longest wait.
    Max,
    /// The 99th percentile.
    P99,
    /// The median.
    P50,
    /// The mean.
    Mean,
    /// The number of waits.
    Count,
    /// Run time.
    Run,
    /// No figure, but the row's name or number, from the least.
    Name,
}

/// Waits for a CPU. A wait runs from a wakeup, or a switch-out while runnable, to the switch-in.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Latency {
    /// What a row stands for.
    pub by: GroupBy,
    /// The rows, in order.
    pub rows: Vec<LatencyRow>,
    /// How many more there were than [`LatencyOptions::most_rows`].
    #[serde(skip)]
    pub hidden_rows: usize,
    /// All the rows together, hidden ones included.
    pub total: LatencyRow,
    /// Waits that the trace cuts off, the longest first. They are in no row.
    pub cut_waits: Vec<CutWait>,
    /// Waits that are in no row because their length cannot be known.
    pub discarded_waits: u64,
    /// What the report covers.
    #[serde(flatten)]
    pub coverage: Coverage,
}

/// The waits of one group. A figure is `None` if there is no wait to take it from, if missing
/// events hide all that it would count, or for the reason in [`Coverage::absent`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LatencyRow {
    /// Who waited.
    #[serde(flatten)]
    pub group: Group,
    /// Time on a CPU.
    pub run_ns: Option<u64>,
    /// How often it left a CPU.
    pub switches: u64,
    /// How many waits there were.
    pub waits: Option<u64>,
    /// Their sum.
    pub wait_ns: Option<u64>,
    /// Their median.
    pub p50_ns: Option<u64>,
    /// Their 99th percentile.
    pub p99_ns: Option<u64>,
    /// The longest.
    pub max_ns: Option<u64>,
    /// When the longest began.
    pub max_at_ns: Option<u64>,
    /// How many followed a wakeup.
    pub wakeup_waits: Option<u64>,
    /// Their sum.
    pub wakeup_wait_ns: Option<u64>,
    /// How many followed a preemption.
    pub preemption_waits: Option<u64>,
    /// Their sum.
    pub preemption_wait_ns: Option<u64>,
    /// Waits that are left out because their length cannot be known.
    pub discarded_waits: u64,
    /// The distribution of the waits, if asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub histogram: Option<Vec<Bucket>>,
}

/// A wait that is longer than the trace shows.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CutWait {
    /// The thread, and the CPU that it was queued on.
    #[serde(flatten)]
    pub group: Group,
    /// Which end of the trace cuts it.
    pub cut_by: Edge,
    /// When the part that the trace shows begins.
    pub start_ns: u64,
    /// The length of that part.
    pub at_least_ns: u64,
}

/// An end of a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Edge {
    /// The thread was already waiting when the trace began.
    Start,
    /// It was still waiting when the trace ended.
    End,
}

impl Latency {
    /// Reads `trace` from its start.
    pub fn of(trace: &mut Trace, options: &LatencyOptions) -> Result<Self> {
        let &LatencyOptions { ref selection, by, order, kind, most_rows, .. } = options;
        let stats = |window| {
            let mut stats = ThreadStats::new(selection, window);
            (stats.splits_cpus, stats.kind) = (by == GroupBy::Cpu, kind);
            stats
        };
        let (stats, machine, coverage) = Driver::run(trace, selection, stats)?;
        if stats.splits_cpus {
            coverage.require_cpus()?;
        }
        let (entities, absent) = (&stats.entities, &coverage.absent);
        let chosen = grouping::choose(&machine, entities, &selection.subject, &coverage)?;

        let (mut rows, mut hidden_rows, mut all) = (Vec::new(), 0, Totals::default());
        let mut trim = |rows: &mut Vec<LatencyRow>| {
            rows.sort_by(|a, b| order.key(a).cmp(&order.key(b)));
            hidden_rows += rows.drain(most_rows.min(rows.len())..).count();
        };
        for (group, members) in
            grouping::groups(&machine, entities, &mut chosen.clone(), by, &coverage)?
        {
            let totals = stats.sum(members);
            all.merge(&totals);
            rows.push(LatencyRow::new(group, &totals, &coverage, options));
            if rows.len() / 2 > most_rows {
                trim(&mut rows);
            }
        }
        trim(&mut rows);
        let threads = grouping::count_threads(entities, &chosen);
        let total =
            LatencyRow::new(Group { threads, ..Group::default() }, &all, &coverage, options);

        let is_sure = |cut: &&Cut| match cut.wait.kind {
            Some(WaitKind::Preemption) => absent.preemption_waits.is_none(),
            _ => absent.wakeup_waits.is_none(),
        };
        let is_shown = |cut: &&Cut| {
            chosen.binary_search(&cut.entity).is_ok() && cut.end_ns > cut.wait.start_ns
        };
        let cuts = stats.cuts.iter().filter(is_shown).filter(is_sure);
        let mut cut_waits: Vec<_> = cuts.map(|cut| CutWait::new(&machine, cut)).collect();
        cut_waits.sort_by_key(|cut| Reverse(cut.at_least_ns));
        let discarded_waits = total.discarded_waits;
        Ok(Self { by, rows, hidden_rows, total, cut_waits, discarded_waits, coverage })
    }
}

impl LatencyRow {
    pub(crate) fn new(
        group: Group,
        totals: &Totals,
        coverage: &Coverage,
        options: &LatencyOptions,
    ) -> Self {
        let absent = &coverage.absent;
        let lacking_wakeup =
            match absent.wakeup_waits.is_some() || options.kind == Some(WaitKind::Preemption) {
                true => totals.lacking_wakeup,
                false => 0,
            };
        let discarded_waits = totals.discarded - lacking_wakeup;
        // Where every wait that it had is hidden, a sum of 0 would be false.
        let is_shown =
            totals.all_waits().count > 0 || (discarded_waits == 0 && coverage.hidden_ns == 0);
        let of_kind = |kind: WaitKind, reason: &Option<String>| {
            (is_shown && reason.is_none() && options.kind.is_none_or(|only| only == kind))
                .then_some(totals.waits[kind as usize])
        };
        let wakeup = of_kind(WaitKind::Wakeup, &absent.wakeup_waits);
        let preemption = of_kind(WaitKind::Preemption, &absent.preemption_waits);
        let all = match options.kind {
            None => wakeup.and(preemption).map(|_| totals.all_waits()),
            Some(_) => wakeup.or(preemption),
        };
        let has_waits = all.is_some_and(|all| all.count > 0);
        let quantiles = has_waits.then(|| totals.histogram.quantiles([0.5, 0.99])).flatten();
        let quantiles = quantiles.map(|both| both.map(|ns| ns.min(totals.max_ns)));
        Self {
            group,
            run_ns: totals.known_run_ns(coverage),
            switches: totals.switches,
            waits: all.map(|all| all.count),
            wait_ns: all.map(|all| all.total_ns),
            p50_ns: quantiles.map(|[p50, _]| p50),
            p99_ns: quantiles.map(|[_, p99]| p99),
            max_ns: has_waits.then_some(totals.max_ns),
            max_at_ns: has_waits.then_some(totals.max_at_ns),
            wakeup_waits: wakeup.map(|waits| waits.count),
            wakeup_wait_ns: wakeup.map(|waits| waits.total_ns),
            preemption_waits: preemption.map(|waits| waits.count),
            preemption_wait_ns: preemption.map(|waits| waits.total_ns),
            discarded_waits,
            histogram: all.filter(|_| options.histogram).map(|_| totals.histogram.buckets()),
        }
    }

    /// The mean wait.
    pub fn mean_ns(&self) -> Option<u64> {
        self.wait_ns?.checked_div(self.waits?)
    }
}

impl LatencyOrder {
    /// Where a trace lacks the chosen figure, the rows are ordered by what it does have.
    fn key(self, row: &LatencyRow) -> impl Ord {
        let figure = match self {
            Self::Wait => row.wait_ns,
            Self::Max => row.max_ns,
            Self::P99 => row.p99_ns,
            Self::P50 => row.p50_ns,
            Self::Mean => row.mean_ns(),
            Self::Count => row.waits,
            Self::Run => row.run_ns,
            Self::Name => return (Reverse(Default::default()), row.group.by_name()),
        };
        (Reverse((figure, row.wait_ns, row.preemption_wait_ns, row.switches)), row.group.by_name())
    }
}

impl CutWait {
    fn new(machine: &Machine, cut: &Cut) -> Self {
        Self {
            group: Group {
                cpu: machine.known_cpu(cut.cpu),
                ..Group::of_thread(machine.identity(cut.wait.thread))
            },
            cut_by: if cut.wait.has_ended { Edge::Start } else { Edge::End },
            start_ns: cut.wait.start_ns,
            at_least_ns: cut.end_ns - cut.wait.start_ns,
        }
    }
}
