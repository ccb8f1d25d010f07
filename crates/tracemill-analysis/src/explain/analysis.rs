//! One trace, read once, from which any of its threads can then be explained.

use std::cmp::Reverse;
use std::path::Path;

use tracemill_model::filter::{Selection, Window};
use tracemill_model::{Result, Symbols, Trace, TraceInfo, side_by_side};

use super::blocked::{Sleepers, SubjectSleeps};
use super::exhibits::Exhibits;
use crate::sched::causes::blocked::stacks::StackNamer;
use crate::sched::causes::blocked::{SleepStates, SleepTimes};
use crate::sched::causes::blockers::BlockerTable;
use crate::sched::causes::breakdown::WaitBreakdown;
use crate::sched::causes::cause::Cause;
use crate::sched::causes::classifier::Blocker;
use crate::sched::causes::context::AttributionContext;
use crate::sched::findings::blocking::Blocking;
use crate::sched::findings::case::Case;
use crate::sched::findings::change;
use crate::sched::findings::change::Rates;
use crate::sched::findings::report::{Stall, ThreadTime, Victim};
use crate::sched::findings::victims::{Severity, ThreadGroup, shows_sleeps};
use crate::sched::state::coverage::Coverage;
use crate::sched::state::driver::Driver;
use crate::sched::state::tracker::Machine;
use crate::sched::stats::grouping;
use crate::sched::stats::grouping::{Group, identity};
use crate::sched::stats::latency::{LatencyOptions, LatencyRow};
use crate::sched::stats::table::{ThreadStats, Totals};
use crate::sched::timeline::builder::{TimeSplit, TimelineBuilder};
use crate::sched::timeline::replay::Exit;

/// Time that is not covered looks like time with no waiting.
const MIN_COVERED_FOR_A_CHANGE: f64 = 0.95;
/// The default period of the limit on real-time threads.
const RT_PERIOD_NS: u64 = 1_000_000_000;
/// With no subject, no more are listed for exhibits.
const MAX_THREADS_OF_A_VICTIM: usize = 100;

/// How much is kept and found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Detail {
    Waits,
    Sleeps,
    /// The sleeps, each thread's time, the wakers, and the causes of each stall.
    Stalls,
    /// The sleeps, and the lengths of each thread's waits.
    Lengths,
}

pub(crate) struct Analysis<'a> {
    pub builder: TimelineBuilder<'a>,
    pub machine: Machine,
    pub coverage: Coverage,
    /// That of the first trace with switches.
    info: TraceInfo,
    /// Whether to find wakers, and the causes of each long wait.
    is_thorough: bool,
}

impl<'a> Analysis<'a> {
    pub(super) fn read(
        trace: &mut Trace,
        selection: &'a Selection,
        detail: Detail,
    ) -> Result<Self> {
        let (keeps_sleeps, is_thorough) = (detail != Detail::Waits, detail == Detail::Stalls);
        let builder = |window| {
            let mut stats = ThreadStats::new(selection, window);
            // The timeline has them.
            stats.keeps_lengths = detail == Detail::Lengths;
            TimelineBuilder::new(stats, keeps_sleeps)
        };
        let (mut builder, machine, coverage) = Driver::run(trace, selection, builder)?;
        if coverage.shows_only_preemptions() {
            builder.drop_early_waits();
        }
        builder.close(&machine)?;
        let info = trace.infos()[builder.traces.first().map_or(0, |&(_, index)| index)].clone();
        Ok(Self { builder, machine, coverage, info, is_thorough })
    }

    pub fn blockers(&self) -> BlockerTable<'_> {
        BlockerTable::new(&self.machine, &self.builder, &self.info)
    }

    pub fn sleeps(
        &self,
        blockers: &BlockerTable<'_>,
        symbols: &Symbols,
        symfs: Option<&Path>,
    ) -> Result<SleepStates> {
        let mut namer = StackNamer::new(symbols, symfs);
        namer.catch_up(&self.machine);
        SleepStates::of(blockers, &self.builder.timeline, namer.named, self.window())
    }

    /// From the start of the report to its end.
    pub fn window(&self) -> Window {
        self.coverage.window()
    }

    /// What it takes to give causes to the waits of `groups`, which must have no entity in common.
    pub fn context<'b>(
        &'b self,
        blockers: BlockerTable<'b>,
        groups: &[ThreadGroup],
        symbols: &Symbols,
    ) -> Result<AttributionContext<'b>> {
        let context = self.without_quotas(blockers, groups);
        context.find_quotas(symbols, None).map(|throttles| context.with_quotas(throttles))
    }

    fn without_quotas<'b>(
        &'b self,
        blockers: BlockerTable<'b>,
        groups: &[ThreadGroup],
    ) -> AttributionContext<'b> {
        let mut subjects = vec![None; blockers.len()];
        for (index, group) in (0..).zip(groups) {
            group.entities.iter().for_each(|&entity| subjects[entity] = Some(index));
        }
        AttributionContext::new(blockers, &self.builder.timeline, subjects, self.window())
    }

    /// Explains each of `groups`, and fills `exhibits`.
    pub fn explain(
        &self,
        blockers: BlockerTable<'_>,
        sleeps: &SleepStates,
        groups: &[ThreadGroup],
        symbols: &Symbols,
        exhibits: Option<&mut Exhibits>,
    ) -> Result<Vec<(Victim, Rates)>> {
        let context = self.without_quotas(blockers, groups);
        let severities = Severity::of_each(groups, &self.builder, sleeps, &self.coverage);
        let has_subject = !self.builder.stats.selection.subject.is_everyone();
        // Chains take as long to follow as all the rest, and say little without stacks.
        let needs_roots = severities.iter().any(|it| {
            it.is_blocked() || (it.slept.blocked_ns > 0 && (has_subject || it.has_stacks))
        });
        let has_waits =
            self.coverage.absent.waits().is_none() || self.coverage.shows_only_preemptions();
        let by_subject = |context: &AttributionContext<'_>| match has_waits {
            true => context.by_subject(groups.len()),
            false => Ok(vec![WaitBreakdown::default(); groups.len()]),
        };
        let search = || -> Result<_> {
            let is_victim = |entity: u32| context.subjects[entity as usize].is_some();
            let involved = needs_roots.then(|| sleeps.involved(&context, is_victim)).transpose()?;
            let throttles = has_waits.then(|| context.find_quotas(symbols, involved.as_deref()));
            Ok((involved, throttles.transpose()?.unwrap_or_default()))
        };
        // Most traces have no quota, and then what is added up during the search stands. If there are
        // chains to follow, it is better done beside those.
        let (early, found) = side_by_side(|| (!needs_roots).then(|| by_subject(&context)), search);
        let (involved, throttles) = found?;
        let early = early.filter(|_| throttles.findings.is_empty());
        let context = context.with_quotas(throttles);
        let sleepers = Sleepers { context: &context, sleeps, subjects: groups.len() };
        let (slept, breakdowns) = side_by_side(
            || sleepers.explain(involved.as_deref(), self.is_thorough),
            || early.unwrap_or_else(|| by_subject(&context)),
        );
        let (breakdowns, mut victims) = (breakdowns?, Vec::new());
        for (subject, slept) in (0..).zip(slept?) {
            let (group, index) = (&groups[subject as usize], subject as usize);
            let figures = (&breakdowns[index], &severities[index], slept);
            let mut victim = self.victim(&context, subject, group, figures);
            if victim.wait_ns.is_some() && self.is_thorough {
                victim.by_thread = self.by_thread(group, sleeps);
            }
            let rates = Rates::overall(&victim.causes, &breakdowns[index].bins);
            victims.push((victim, rates));
        }
        let mut split = || {
            if self.is_thorough {
                split_stalls(&context, &breakdowns, &mut victims)
            } else {
                Ok(())
            }
        };
        match exhibits {
            // Both only read the timeline, and take about as long.
            Some(exhibits) => {
                let (made, split) =
                    side_by_side(|| Exhibits::new(self, &context, &breakdowns), split);
                *exhibits = split.and(made)?;
            }
            None => split()?,
        }
        Ok(victims)
    }

    fn victim(
        &self,
        context: &AttributionContext<'_>,
        subject: u32,
        group: &ThreadGroup,
        (breakdown, severity, slept): (&WaitBreakdown, &Severity, SubjectSleeps),
    ) -> Victim {
        let (blockers, stats, absent) =
            (&context.blockers, &self.builder.stats, &self.coverage.absent);
        let who = |holder| identity(&self.machine, holder);
        let common = grouping::common(&stats.entities, &group.entities, who);
        let totals = Totals { histogram: breakdown.lengths.clone(), ..stats.sum(&group.entities) };
        let row = LatencyRow::new(common, &totals, &self.coverage, &LatencyOptions::default());
        let is_known =
            absent.waits().is_none() && (row.waits.is_some() || severity.time.waiting_ns > 0);

        let worst = breakdown.stalls.iter().map(|stall| Stall {
            group: Group {
                cpu: Some(stall.cpu).filter(|&cpu| cpu != context.timeline.nowhere()),
                ..Group::of_thread(blockers.who(stall.entity as usize))
            },
            start_ns: stall.start_ns.max(context.window.from_ns),
            wait_ns: stall.length_ns,
            is_open: stall.exit == Exit::Cut,
            run_end_ns: stall.run_end_ns,
            causes: Vec::new(),
        });
        let quotas = (0..).zip(&context.throttles.findings).filter_map(|(quota, finding)| {
            Some((
                *breakdown
                    .caused_ns
                    .get(context.kind(Blocker::Quota(quota)))
                    .filter(|&&ns| ns > 0)?,
                finding,
            ))
        });
        let mut quotas: Vec<_> = quotas.collect();
        quotas.sort_by_key(|&(ns, _)| Reverse(ns));
        let causes = context.shares(&breakdown.caused_ns, subject);
        let cycle_ns = match causes.first().map(|top| top.cause) {
            Some(Cause::RtThrottled) => {
                self.machine.context.rt_limit().flatten().map_or(RT_PERIOD_NS, |it| it.period_ns)
            }
            _ => quotas.first().map_or(0, |(_, quota)| quota.period_ns),
        };

        let mut victim = Victim {
            subject: group.label.clone(),
            group: row.group,
            verdict: None,
            reason: None,
            candidates: Vec::new(),
            wait_ns: is_known.then_some(severity.time.waiting_ns),
            preemption_wait_ns: Some(severity.time.waiting_ns).filter(|&ns| {
                self.coverage.shows_only_preemptions() && (ns > 0 || severity.hidden_waits == 0)
            }),
            waits: row.waits,
            p50_ns: row.p50_ns,
            p99_ns: row.p99_ns,
            discarded_waits: row.discarded_waits,
            always_runnable: severity.is_always_runnable(),
            causes,
            held_by: context.shares(&breakdown.held_ns, subject),
            idle_elsewhere_ns: breakdown.idle_elsewhere_ns,
            quotas: quotas.into_iter().map(|(_, finding)| finding.clone()).collect(),
            time: absent.waits().is_none().then_some(severity.time),
            blocking: match shows_sleeps(&self.builder, &self.coverage) {
                false => Blocking::default(),
                true => Blocking {
                    blocked_ns: Some(severity.slept.blocked_ns),
                    idle_ns: Some(severity.slept.idle_ns(severity.time)),
                    undecided_ns: Some(severity.slept.undecided_ns),
                    ..slept.blocking
                },
            },
            by_thread: Vec::new(),
            wakers: slept.wakers,
            worst: worst.collect(),
            change: change::find(&breakdown.bins, cycle_ns, blockers).filter(|_| {
                !severity.is_harmless()
                    && !severity.is_blocked()
                    && self.coverage.covered > MIN_COVERED_FOR_A_CHANGE
            }),
            baseline: None,
        };
        let figures = (&victim, severity, breakdown, &slept.main_roots[..]);
        let case = Case::new(figures, &group.entities, context, &self.builder, &self.coverage);
        (victim.verdict, victim.reason, victim.candidates) = match case.judge() {
            Ok(finding) => (Some(finding.into()), None, Vec::new()),
            Err(reason) => (None, Some(reason.to_string()), reason.candidates()),
        };
        victim
    }

    fn by_thread(&self, group: &ThreadGroup, sleeps: &SleepStates) -> Vec<ThreadTime> {
        let TimelineBuilder { stats, times, .. } = &self.builder;
        let thread = |entity: usize| stats.entities[entity].key.thread;
        let mut entities = group.entities.clone();
        entities.sort_by_key(|&entity| thread(entity));
        let time = |own: &[usize]| own.iter().map(|&entity| times[entity].time).sum::<TimeSplit>();
        let mut threads: Vec<_> = entities.chunk_by(|&a, &b| thread(a) == thread(b)).collect();
        let slept =
            |own: &[usize]| own.iter().map(|&entity| sleeps.times(entity)).sum::<SleepTimes>();
        threads.sort_by_cached_key(|own| Reverse(time(own).waiting_ns + slept(own).blocked_ns));
        if stats.selection.subject.is_everyone() {
            threads.truncate(MAX_THREADS_OF_A_VICTIM);
        }
        let row = |own: &[usize]| ThreadTime {
            group: Group::of_thread(self.machine.identity(thread(own[0]))),
            time: time(own),
            blocked_ns: slept(own).blocked_ns,
            idle_ns: slept(own).idle_ns(time(own)),
            undecided_ns: slept(own).undecided_ns,
        };
        threads.into_iter().map(row).collect()
    }
}

/// Gives the worst stalls of all the victims their causes, in one replay.
fn split_stalls(
    context: &AttributionContext<'_>,
    breakdowns: &[WaitBreakdown],
    victims: &mut [(Victim, Rates)],
) -> Result<()> {
    let waits: Vec<_> = breakdowns.iter().flat_map(|breakdown| &breakdown.stalls).collect();
    if waits.is_empty() {
        return Ok(());
    }
    let mut splits = context.by_wait(&waits)?.into_iter();
    for (subject, (victim, _)) in (0..).zip(victims) {
        for (stall, split) in victim.worst.iter_mut().zip(&mut splits) {
            stall.causes = context.shares(&split.caused_ns, subject);
        }
    }
    Ok(())
}
