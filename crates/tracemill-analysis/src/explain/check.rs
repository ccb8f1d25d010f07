//! Limits on waits and on blocked time, for a test suite: passed, failed, or not to be told from the trace.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::Serialize;
use tracemill_model::filter::{Identity, Selection, Subject, parse_duration};
use tracemill_model::{Error, Losses, Result, Symbols, Trace};

use super::analysis::{Analysis, Detail};
use crate::sched::causes::blocked::{SleepStates, SleepTimes};
use crate::sched::state::absence::Remedy;
use crate::sched::state::coverage::Coverage;
use crate::sched::state::driver::Driver;
use crate::sched::state::tracker::{Machine, ThreadId};
use crate::sched::stats::counterparts::Pairing;
use crate::sched::stats::grouping::{self, Group, identity, text};
use crate::sched::stats::latency::{LatencyOptions, LatencyRow};
use crate::sched::stats::table::ThreadStats;

/// A few waits always lack their wakeup, such as those of the recorder itself.
const MAX_DISCARDED: f64 = 0.01;
/// A recording always ends in the middle of some waits, but not of ones this long.
const STARVED_NS: u64 = 100_000_000;
/// A good recording often has no blocked time, so this share of the trace is never a regression.
const MIN_BLOCKED_LIMIT: f64 = 0.01;

/// A figure about some threads' waits, or their blocked time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Metric {
    /// The median.
    P50,
    /// The 99th percentile.
    P99,
    /// The mean.
    Mean,
    /// The longest, one that the trace cuts off included.
    Max,
    /// The sum. Those that the trace cuts off are given apart, and count against the limit too.
    Total,
    /// The sum of their blocked time.
    Blocked,
}

impl Metric {
    const ALL: [Self; 6] =
        [Self::P50, Self::P99, Self::Mean, Self::Max, Self::Total, Self::Blocked];

    /// Whether waits that are missing from a trace could only make it greater.
    fn only_grows(self) -> bool {
        matches!(self, Self::Max | Self::Total | Self::Blocked)
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["p50", "p99", "mean", "max", "total", "blocked"][*self as usize])
    }
}

/// The most that a figure may be: `p99=5ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit(pub Metric, pub u64);

impl FromStr for Limit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = || {
            Error::Usage(
                "write a limit as in p99=5ms, for p50, p99, mean, max, total or blocked".into(),
            )
        };
        let (name, most) = text.split_once('=').ok_or_else(wrong)?;
        let metric = Metric::ALL
            .into_iter()
            .find(|metric| name.trim().eq_ignore_ascii_case(&metric.to_string()));
        // A bare number would be seconds, which is never what a limit on waits means.
        let most = Some(most)
            .filter(|most| most.trim() == "0" || most.contains(char::is_alphabetic))
            .ok_or_else(wrong)?;
        Ok(Self(metric.ok_or_else(wrong)?, parse_duration(most)?.try_into().map_err(|_| wrong())?))
    }
}

/// What to check.
#[derive(Clone, Debug)]
pub struct CheckOptions {
    /// Times, CPUs and threads, whose waits are taken together.
    pub selection: Selection,
    /// Limits on those waits.
    pub limits: Vec<Limit>,
    /// By how much, as a share of 1, their mean and 99th percentile may exceed the baseline's.
    pub max_regression: f64,
    /// With fewer waits than this, nothing is concluded.
    pub min_waits: u64,
    /// The recording kernel's symbols, which name frames if the trace does not.
    pub symbols: Symbols,
    /// A folder with the recorded machine's binaries at their paths, which name frames likewise.
    pub symfs: Option<PathBuf>,
}

impl Default for CheckOptions {
    fn default() -> Self {
        Self {
            selection: Selection::default(),
            limits: Vec::new(),
            max_regression: 0.2,
            min_waits: 20,
            symbols: Symbols::default(),
            symfs: None,
        }
    }
}

/// How a check came out, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Within the limit.
    Passed,
    /// The trace cannot tell.
    Inconclusive,
    /// Over the limit.
    Failed,
}

/// The outcome of all the checks on a trace.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// The worst of them.
    pub status: Status,
    /// Each of them.
    pub checks: Vec<Finding>,
    /// Why the trace, or the baseline, cannot show a pass.
    pub doubts: Vec<String>,
    /// The names of threads that waited and that the baseline lacks. Their waits count too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub new_threads: Vec<String>,
    /// How many whole waits there were.
    pub waits: Option<u64>,
    /// Waits that are left out because their length cannot be known.
    pub discarded_waits: u64,
    /// What the check covers.
    #[serde(flatten)]
    pub coverage: Coverage,
}

/// One figure against its limit.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The figure.
    pub metric: Metric,
    /// Its value.
    pub value_ns: Option<u64>,
    /// For the total: what the waits that the trace cuts off add to the value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut_ns: Option<u64>,
    /// The most that it may be.
    pub limit_ns: Option<u64>,
    /// Its value in the baseline, if the limit comes from that.
    pub baseline_ns: Option<u64>,
    /// How it came out.
    pub status: Status,
}

/// Why a trace cannot show a pass.
pub(crate) enum Doubt<'a> {
    NoWaits(&'a str),
    Lost(&'a Losses, Remedy),
    /// Events are missing for this long, though no loss is recorded.
    Hidden(u64, Remedy),
    CutWait(u64),
    NoStacks,
    Undecided(u64),
    Damaged,
    Discarded(u64),
    TooFew {
        waits: u64,
        needed: u64,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Trace,
    Baseline,
}

/// One trace's waits.
struct Reading<'a> {
    stats: ThreadStats<'a>,
    machine: Machine,
    coverage: Coverage,
    /// If blocked time is asked about.
    sleeps: Option<SleepStates>,
}

/// The waits of some entities.
struct Figures {
    row: LatencyRow,
    /// The longest and the sum of those that the trace cuts off.
    cut_ns: (u64, u64),
    slept: Option<SleepTimes>,
    has_stacks: bool,
    doubts: Vec<String>,
}

/// The outcome against a baseline.
struct Comparison {
    findings: Vec<Finding>,
    doubts: Vec<String>,
    new_threads: BTreeSet<String>,
}

impl Check {
    /// Reads `trace` from its start. If there is a `baseline`, the subject's waits are compared
    /// with that one's too.
    pub fn of(
        trace: &mut Trace,
        baseline: Option<&mut Trace>,
        options: &CheckOptions,
    ) -> Result<Self> {
        let has_chains = |trace: &Trace| trace.infos().iter().any(|info| info.has_call_chains);
        let compares_sleeps = has_chains(trace) && baseline.as_deref().is_some_and(has_chains);
        let needs_sleeps = options.limits.iter().any(|limit| limit.0 == Metric::Blocked);
        let reading =
            Reading::of(trace, &options.selection, options, needs_sleeps || compares_sleeps)?;
        let (entities, subject) = (&reading.stats.entities, &options.selection.subject);
        let chosen = grouping::choose(&reading.machine, entities, subject, &reading.coverage)?;
        let figures = reading.figures(&chosen, options.min_waits, Role::Trace);
        let mut checks: Vec<_> = options
            .limits
            .iter()
            .map(|&Limit(metric, limit_ns)| figures.against(metric, Some(limit_ns)))
            .collect();
        let mut doubts = figures.doubts.clone();
        doubts.extend(checks.iter().find_map(|finding| figures.blocked_doubt(finding)));

        let mut new_threads = Vec::new();
        if let Some(baseline) = baseline {
            let (everything, subject) = (Selection::default(), reading.machine.resolve(subject)?);
            let good = Reading::of(baseline, &everything, options, compares_sleeps)?;
            let mut comparison = reading.compare(&chosen, &subject, &good, options);
            comparison.doubts.retain(|doubt| !doubts.contains(doubt));
            checks.extend(comparison.findings);
            doubts.extend(comparison.doubts);
            new_threads.extend(comparison.new_threads);
        }
        let least = if doubts.is_empty() { Status::Passed } else { Status::Inconclusive };
        let status = checks.iter().map(|check| check.status).fold(least, Status::max);
        let LatencyRow { waits, discarded_waits, .. } = figures.row;
        Ok(Self {
            status,
            checks,
            doubts,
            new_threads,
            waits,
            discarded_waits,
            coverage: reading.coverage,
        })
    }
}

impl<'a> Reading<'a> {
    fn of(
        trace: &mut Trace,
        selection: &'a Selection,
        CheckOptions { symbols, symfs, .. }: &CheckOptions,
        keeps_sleeps: bool,
    ) -> Result<Self> {
        if keeps_sleeps {
            let analysis = Analysis::read(trace, selection, Detail::Lengths)?;
            let sleeps = analysis.sleeps(&analysis.blockers(), symbols, symfs.as_deref())?;
            let Analysis { builder, machine, coverage, .. } = analysis;
            return Ok(Self { stats: builder.stats, machine, coverage, sleeps: Some(sleeps) });
        }
        let (stats, machine, coverage) =
            Driver::run(trace, selection, |window| ThreadStats::new(selection, window))?;
        Ok(Self { stats, machine, coverage, sleeps: None })
    }

    /// Holds the `chosen` entities of `subject` to the same threads' waits in `good`.
    fn compare(
        &self,
        chosen: &[usize],
        subject: &Subject,
        good: &Self,
        options: &CheckOptions,
    ) -> Comparison {
        let (ours, min_waits) = (self.identities(), options.min_waits);
        let pairing = Pairing::of(chosen, subject, &ours, &good.identities());
        let findings = |after: &[usize], before: &[usize]| {
            let before = good.figures(before, min_waits, Role::Baseline);
            let mut after = self.figures(after, min_waits, Role::Trace);
            after.doubts.extend_from_slice(&before.doubts);
            let [duration, goods] = [self, good].map(|it| it.coverage.duration_ns().max(1) as f64);
            let blocked = (before.has_stacks && after.has_stacks).then_some(Metric::Blocked);
            let most = |ns: u64| ns.saturating_add((ns as f64 * options.max_regression) as u64);
            // Only the undecided time that the baseline lacks is a reason to doubt a pass.
            if let Some((slept, usual)) = after.slept.as_mut().zip(before.slept) {
                let usual_ns = (usual.undecided_ns as f64 * duration / goods) as u64;
                slept.undecided_ns = slept.undecided_ns.saturating_sub(most(usual_ns));
            }
            let finding = |metric| {
                let (scale, least) = match metric {
                    Metric::Blocked => (duration / goods, MIN_BLOCKED_LIMIT * duration),
                    _ => (1.0, 0.0),
                };
                let baseline_ns = before.value(metric).map(|ns| (ns as f64 * scale) as u64);
                let limit_ns = baseline_ns.map(|ns| most(ns).max(least as u64));
                Finding { baseline_ns, ..after.against(metric, limit_ns) }
            };
            let metrics = [Metric::Mean, Metric::P99].into_iter().chain(blocked);
            let findings: Vec<_> = metrics.map(finding).collect();
            after.doubts.extend(findings.iter().find_map(|finding| after.blocked_doubt(finding)));
            (findings, after.doubts)
        };
        let (mut all, doubts) = findings(chosen, &pairing.before);
        // Threads that only one recording has must not dilute a regression in the others.
        for (finding, shared) in all.iter_mut().zip(findings(&pairing.kept, &pairing.matched).0) {
            if shared.status == Status::Failed && finding.status != Status::Failed {
                *finding = shared;
            }
        }
        let is_new = |entity: &&usize| {
            pairing.kept.binary_search(entity).is_err()
                && self.stats.entities[**entity].totals.all_waits().count > 0
        };
        let name = |&entity: &usize| text(ours[entity].name.unwrap_or(b"(unknown)"));
        let new_threads = chosen.iter().filter(is_new).map(name).collect();
        Comparison { findings: all, doubts, new_threads }
    }

    /// Who each entity is. The idle task is nobody.
    fn identities(&self) -> Vec<Identity<'_>> {
        let keys = self.stats.entities.iter().map(|entity| entity.key);
        keys.map(|key| {
            if key.thread == ThreadId::IDLE {
                Identity::default()
            } else {
                identity(&self.machine, key)
            }
        })
        .collect()
    }

    /// `entities` is in order.
    fn figures(&self, entities: &[usize], min_waits: u64, role: Role) -> Figures {
        let totals = self.stats.sum(entities);
        let Coverage { absent, losses, complete, hidden_ns, .. } = &self.coverage;
        let row =
            LatencyRow::new(Group::default(), &totals, &self.coverage, &LatencyOptions::default());
        let cuts = self.stats.cuts.iter().filter(|cut| entities.binary_search(&cut.entity).is_ok());
        let cut_ns = cuts
            .filter(|_| absent.waits().is_none())
            .map(|cut| cut.end_ns - cut.wait.start_ns)
            .fold((0, 0u64), |(most, sum), ns| (ns.max(most), sum.saturating_add(ns)));

        let (waits, discarded) = (row.waits.unwrap_or(0), row.discarded_waits);
        let (remedy, needed) = (self.coverage.remedy(), min_waits.max(1));
        let doubts = [
            absent.waits().map(|reason| Doubt::NoWaits(reason)),
            (!losses.is_empty()).then_some(Doubt::Lost(losses, remedy)),
            (losses.is_empty() && *hidden_ns > 0).then_some(Doubt::Hidden(*hidden_ns, remedy)),
            // A thread that is starved to the end is in no percentile, and must not make a pass.
            (cut_ns.0 > row.max_ns.unwrap_or(0).max(STARVED_NS))
                .then_some(Doubt::CutWait(cut_ns.0)),
            (!complete).then_some(Doubt::Damaged),
            (losses.is_empty() && discarded as f64 > MAX_DISCARDED * waits as f64)
                .then_some(Doubt::Discarded(discarded)),
            row.waits.filter(|&waits| waits < needed).map(|waits| Doubt::TooFew { waits, needed }),
        ];
        let doubts = doubts.iter().flatten().map(|doubt| doubt.sentence(role)).collect();
        let sleeps = self.sleeps.as_ref().filter(|_| absent.waits().is_none());
        let slept = sleeps.map(|all| entities.iter().map(|&entity| all.times(entity)).sum());
        let has_stacks = sleeps.is_some_and(SleepStates::has_stacks);
        Figures { row, cut_ns, slept, has_stacks, doubts }
    }
}

impl Figures {
    fn value(&self, metric: Metric) -> Option<u64> {
        let (row, (longest_cut_ns, _)) = (&self.row, self.cut_ns);
        match metric {
            Metric::P50 => row.p50_ns,
            Metric::P99 => row.p99_ns,
            Metric::Mean => row.mean_ns(),
            Metric::Max => row.max_ns.max(Some(longest_cut_ns).filter(|&ns| ns > 0)),
            Metric::Total => row.wait_ns,
            Metric::Blocked => self.slept.map(|slept| slept.blocked_ns),
        }
    }

    /// Why blocked time that is within its limit may truly be over it.
    fn blocked_doubt(&self, finding: &Finding) -> Option<String> {
        let slept = self.slept.filter(|_| finding.metric == Metric::Blocked)?;
        let room_ns = finding.limit_ns?.checked_sub(slept.blocked_ns)?;
        let doubt = match self.has_stacks {
            true => {
                (slept.undecided_ns > room_ns).then_some(Doubt::Undecided(slept.undecided_ns))?
            }
            false => Doubt::NoStacks,
        };
        Some(doubt.sentence(Role::Trace))
    }

    fn against(&self, metric: Metric, limit_ns: Option<u64>) -> Finding {
        let finding = self.compared(metric, limit_ns);
        let status = self.blocked_doubt(&finding).map_or(finding.status, |_| Status::Inconclusive);
        Finding { status, ..finding }
    }

    fn compared(&self, metric: Metric, limit_ns: Option<u64>) -> Finding {
        let value_ns = self.value(metric);
        let cut_ns = Some(self.cut_ns.1).filter(|&ns| metric == Metric::Total && ns > 0);
        let sum_ns = value_ns.into_iter().chain(cut_ns).reduce(u64::saturating_add);
        let status = match sum_ns.zip(limit_ns).map(|(sum_ns, limit_ns)| sum_ns > limit_ns) {
            Some(true) if self.doubts.is_empty() || metric.only_grows() => Status::Failed,
            Some(false) if self.doubts.is_empty() => Status::Passed,
            _ => Status::Inconclusive,
        };
        Finding { metric, value_ns, cut_ns, limit_ns, baseline_ns: None, status }
    }
}
