//! Every wait, each with its causes.

use std::path::Path;

use serde::Serialize;
use tracemill_model::filter::Selection;
use tracemill_model::{Result, Symbols, Trace};

use super::analysis::{Analysis, Detail};
use super::{Sleeps, named};
use crate::sched::causes::cause::Cause;
use crate::sched::causes::each_wait::WaitCauses;
use crate::sched::causes::unseen_quota::UnseenQuota;
use crate::sched::findings::finding::QuotaDoubt;
use crate::sched::findings::victims;
use crate::sched::state::coverage::Coverage;
use crate::sched::state::tracker::WaitKind;
use crate::sched::stats::grouping::Group;
use crate::sched::timeline::replay::{Exit, Queued};

/// A wait names this many culprits at most. The others' time follows, by cause alone.
const MAX_CULPRITS: usize = 32;

/// The waits of a trace, ready to be listed. Their causes are those of an
/// [`Explanation`](super::Explanation) with the same selection: with no subject, a thread's own
/// are those of its cgroup, or of its process if it is in none. But time that may be throttling which
/// the trace does not show is [`Cause::Unknown`], and [`Wait::held_by`] says who held the CPU.
pub struct Waits<'a> {
    analysis: Analysis<'a>,
    causes: WaitCauses,
    /// By entity.
    threads: Vec<Group>,
    /// By subject.
    unseen_quotas: Vec<Option<UnseenQuota>>,
}

/// One wait for a CPU, or the part of it that is within the chosen times.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Wait<'a> {
    /// The index of the trace that it is in.
    pub trace: usize,
    /// The thread, with the cgroup that it was in.
    pub thread: &'a Group,
    /// The CPU on which it ended, or on which the thread was last seen.
    pub cpu: u32,
    /// When it began.
    pub start_ns: u64,
    /// Its length.
    pub wait_ns: u64,
    /// What came before it, unless it began before the trace did.
    pub kind: Option<WaitKind>,
    /// Whether an end of the trace or of the chosen times cuts it, so that it was longer.
    pub is_cut: bool,
    /// `wait_ns` by cause and culprit, the largest first. There is always one, and they sum to it.
    pub causes: Vec<Part<'a>>,
    /// Whether a quota may have stopped the thread without the trace showing when.
    pub may_be_throttled: bool,
    /// The time that is unknown for that reason, by who held the CPU, the largest first.
    pub held_by: Vec<Part<'a>>,
}

/// The part of a wait that one culprit accounts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part<'a> {
    /// The cause.
    pub cause: Cause,
    /// The culprit, as in [`Share::by`](super::Share::by).
    pub by: Option<&'a str>,
    /// The time.
    pub ns: u64,
}

/// What a list of [`Waits`] covers.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WaitsScope {
    /// Waits that are left out because their length cannot be known.
    pub discarded_waits: u64,
    /// Why a quota cannot be told from contention, if it cannot. Time that may be either then
    /// has the cause [`Cause::Unknown`].
    pub why_no_quotas: Option<String>,
    /// The times, and what was lost.
    #[serde(flatten)]
    pub coverage: Coverage,
}

impl WaitsScope {
    /// All that may make the waits mislead besides the recorded losses, a phrase each.
    pub fn remarks(&self) -> Vec<String> {
        let quotas = (self.why_no_quotas.iter())
            .map(|why| format!("the trace cannot tell a CPU quota from contention: {why}"));
        quotas.chain(self.coverage.omissions(self.discarded_waits)).collect()
    }
}

impl<'a> Waits<'a> {
    /// Reads `trace` from its start. It fails, with the reason, if the trace cannot show waits.
    pub fn of(trace: &mut Trace, selection: &'a Selection, symbols: &Symbols) -> Result<Self> {
        let analysis = Analysis::read(trace, selection, Detail::Waits)?;
        let mut waits = Self::new(analysis, symbols)?;
        // Every thread now has its name in `threads`.
        waits.analysis.machine.context = Default::default();
        Ok(waits)
    }

    /// Lets `list` have the waits, and then gives the sleeps of the same reading too.
    pub fn and_sleeps<T>(
        trace: &mut Trace,
        selection: &'a Selection,
        (symbols, symfs): (&Symbols, Option<&Path>),
        list: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<(T, Sleeps<'a>)> {
        let mut waits = Self::new(Analysis::read(trace, selection, Detail::Sleeps)?, symbols)?;
        let states = waits.analysis.sleeps(&waits.analysis.blockers(), symbols, symfs)?;
        waits.analysis.machine.context = Default::default();
        let listed = list(&waits)?;
        let Self { analysis, causes, threads, .. } = waits;
        let is_chosen = causes.subjects.iter().map(Option::is_some).collect();
        Ok((listed, Sleeps { analysis, states, threads, is_chosen }))
    }

    fn new(mut analysis: Analysis<'a>, symbols: &Symbols) -> Result<Self> {
        analysis.builder.times = Vec::new();
        analysis.coverage.absent.require_waits()?;
        let (blockers, selection) = (analysis.blockers(), analysis.builder.stats.selection);
        let chosen = match selection.subject.is_everyone() {
            true => victims::everyone(&blockers),
            false => vec![named(&analysis, &selection.subject)?],
        };
        let context = analysis.context(blockers, &chosen, symbols)?;
        let unseen_quotas =
            chosen.iter().map(|of| UnseenQuota::over(&context, &of.entities)).collect();
        let threads = context.blockers.everyone().map(Group::of_thread).collect();
        let causes = WaitCauses::new(context);
        Ok(Self { analysis, causes, threads, unseen_quotas })
    }

    /// What the waits cover.
    pub fn coverage(&self) -> &Coverage {
        &self.analysis.coverage
    }

    /// Whether the trace has priorities, without which no cause is a real-time one.
    pub fn has_priorities(&self) -> bool {
        self.analysis.machine.threads.iter().any(|thread| thread.prio.is_some())
    }

    /// What the waits cover, with what else they leave out.
    pub fn scope(&self) -> WaitsScope {
        let entities = self.analysis.builder.stats.entities.iter().zip(&self.causes.subjects);
        let chosen = entities.filter(|(_, group)| group.is_some());
        WaitsScope {
            discarded_waits: chosen.map(|(entity, _)| entity.totals.discarded).sum(),
            why_no_quotas: (self.unseen_quotas.iter().flatten().next())
                .map(|it| QuotaDoubt::of(it, &self.causes.throttles, self.coverage()).to_string()),
            coverage: self.analysis.coverage.clone(),
        }
    }

    /// Calls `take` with each wait, in the order of their ends, until it fails.
    pub fn each<'w>(&'w self, mut take: impl FnMut(&Wait<'w>) -> Result<()>) -> Result<()> {
        let (builder, from_ns) = (&self.analysis.builder, self.coverage().from_ns);
        let (mut spare, mut result) = (Default::default(), Ok(()));
        self.causes.each(&builder.timeline, |queued, exit, end_ns, times| {
            let (Queued { entity, cpu, start_ns, kind, .. }, (mut causes, mut held_by)) =
                (queued, std::mem::take(&mut spare));
            let subject = self.causes.subjects[entity as usize];
            let unseen = subject.and_then(|subject| self.unseen_quotas[subject as usize].as_ref());
            self.name(times, unseen, &mut causes, &mut held_by);
            let wait = Wait {
                trace: builder.trace_at(end_ns),
                thread: &self.threads[entity as usize],
                cpu: if cpu == builder.timeline.nowhere() { self.last_cpu(entity) } else { cpu },
                start_ns: start_ns.max(from_ns),
                wait_ns: causes.iter().map(|part| part.ns).sum(),
                kind,
                is_cut: start_ns < from_ns || kind.is_none() || exit == Exit::Cut,
                causes,
                may_be_throttled: unseen.is_some(),
                held_by,
            };
            if result.is_ok() && (wait.wait_ns > 0 || !wait.is_cut) {
                result = take(&wait);
            }
            spare = (wait.causes, wait.held_by);
        })?;
        result
    }

    fn last_cpu(&self, entity: u32) -> u32 {
        self.analysis.machine[self.analysis.builder.stats.entities[entity as usize].key.thread].cpu
    }

    /// Sets `causes` and `held_by` to `times`, which are by blame.
    fn name<'w>(
        &'w self,
        times: &[(u32, u64)],
        unseen: Option<&UnseenQuota>,
        causes: &mut Vec<Part<'w>>,
        held_by: &mut Vec<Part<'w>>,
    ) {
        causes.clear();
        held_by.clear();
        for &(blame, ns) in times {
            let (cause, by) = &self.causes.blames[blame as usize];
            let part = Part { cause: *cause, by: by.as_deref(), ns };
            if unseen.is_some_and(|quota| quota.may_explain(part.cause, part.by)) {
                held_by.push(part);
            } else {
                causes.push(part);
            }
        }
        if !held_by.is_empty() {
            add(causes, 0, Cause::Unknown, held_by.iter().map(|part| part.ns).sum());
            rank(held_by);
        }
        rank(causes);
    }
}

/// Adds `ns` to the first part from the index `from` that has `cause`, or else to a new one.
fn add(parts: &mut Vec<Part<'_>>, from: usize, cause: Cause, ns: u64) {
    match parts[from..].iter_mut().find(|part| part.cause == cause) {
        Some(part) => part.ns += ns,
        None => parts.push(Part { cause, by: None, ns }),
    }
}

/// Puts the largest parts first, and sums those beyond [`MAX_CULPRITS`] by cause.
fn rank(parts: &mut Vec<Part<'_>>) {
    let order = |part: &Part<'_>| std::cmp::Reverse(part.ns);
    let named = parts.len().min(MAX_CULPRITS);
    if parts.len() > named {
        parts.select_nth_unstable_by_key(named, order);
        parts.split_off(named).into_iter().for_each(|rest| add(parts, named, rest.cause, rest.ns));
    }
    parts[..named].sort_by_key(order);
}
