//! Which of the kernel's threads are the JVM's, and how far apart the two clocks are.
//!
//! The thread that records a pause is on a CPU when it reads the clock at each end of it. That
//! confirms a match, tells two JVMs with the same ids apart, and corrects a small error of clocks.

use std::collections::HashMap;
use std::sync::Arc;

use tracemill_model::Result;
use tracemill_model::filter::Window;

use super::report::Match;
use crate::explain::analysis::Analysis;
use crate::explain::reasons::NoGc;
use crate::pauses::{Log, Pause, is_worker};
use crate::sched::state::tracker::{Machine, ThreadId};
use crate::sched::timeline::index::{Interval, ThreadIndex, ThreadState};

/// The kernel keeps this much of a thread's name.
const KEPT: usize = 15;
/// JDK 8 and 11 tie their clock to the wall clock only to a millisecond, and either may drift.
const FURTHEST_NS: i64 = 5_000_000;
const STEP_NS: i64 = 10_000;
/// Shares of the ends of pauses at which the thread is running: to need no shift, and to match.
const CLOSE: f64 = 0.95;
const MIN_AGREEMENT: f64 = 0.6;
/// Fewer pauses than this could fit a wrong shift by chance; more are not needed.
const PAUSES_FOR_A_SHIFT: (usize, usize) = (5, 256);

pub struct Jvm {
    pub pid: Option<u32>,
    pub matched_by: Match,
    /// To be added to its times.
    pub shift_ns: i64,
    /// By entity: whether it is the JVM's, and whether it works in pauses.
    pub is_member: Vec<bool>,
    pub is_worker: Vec<bool>,
    pub names: Vec<(ThreadId, Arc<[u8]>)>,
}

/// The id by which a thread knows itself.
fn own_tid(machine: &Machine, thread: ThreadId) -> u32 {
    let tid = machine[thread].tid;
    machine.context.task(tid).and_then(|task| task.inner_tid).unwrap_or(tid)
}

fn kept(name: &[u8]) -> &[u8] {
    &name[..name.len().min(KEPT)]
}

impl Jvm {
    /// `subject` has the entities of the subject, if there is one. The inner error is a reason.
    pub fn find(
        analysis: &Analysis<'_>,
        log: &Log,
        pauses: &[&Pause],
        subject: Option<&[usize]>,
    ) -> Result<Result<Self, NoGc>> {
        let (machine, entities) = (&analysis.machine, &analysis.builder.stats.entities);
        let name = log.pausing_tid.and_then(|tid| log.context.name(tid)).unwrap_or(b"VM Thread");
        let pids: Vec<_> = subject
            .into_iter()
            .flatten()
            .filter_map(|&entity| machine.identity(entities[entity].key.thread).pid)
            .collect();
        let candidate = |thread| {
            let who = machine.identity(thread);
            let is_named = who.name == Some(kept(name));
            // Before JDK 9, every thread has the name of the process.
            let is_unnamed = who.pid.is_some_and(|pid| machine.process_name(pid) == who.name);
            if Some(own_tid(machine, thread)) == log.pausing_tid && (is_named || is_unnamed) {
                return Some((thread, Match::Ids));
            }
            (is_named && who.pid.is_some_and(|pid| pids.contains(&pid)))
                .then_some((thread, Match::Names))
        };
        let candidates: Vec<_> = machine.thread_ids().filter_map(candidate).collect();
        if candidates.is_empty() {
            return Ok(Err(NoGc::NoVmThread { has_subject: subject.is_some() }));
        }
        let runs = runs(analysis, &candidates)?;
        let mut fits: Vec<_> = candidates
            .iter()
            .map(|&(thread, by)| (fit(&runs[&thread], pauses), thread, by))
            .collect();
        fits.sort_by(|a, b| b.0.0.total_cmp(&a.0.0).then(a.2.cmp(&b.2)));
        let ((agreement, shift_ns), thread, matched_by) = fits[0];
        if agreement < MIN_AGREEMENT {
            return Ok(Err(NoGc::ClocksDisagree));
        } else if fits.get(1).is_some_and(|next| next.0.0 == agreement && next.2 == matched_by) {
            return Ok(Err(NoGc::SeveralJvms));
        }

        let pid = machine.identity(thread).pid;
        let is_member =
            |other| other == thread || (pid.is_some() && machine.identity(other).pid == pid);
        let java_name = |member| match matched_by {
            Match::Ids => log.context.task(own_tid(machine, member))?.name.clone(),
            Match::Names => {
                let short = machine.identity(member).name?;
                let mut names = log
                    .context
                    .tasks()
                    .filter_map(|(_, task)| task.name.as_ref())
                    .filter(|name| kept(name) == short);
                names.next().filter(|_| names.next().is_none()).cloned()
            }
        };
        let names: HashMap<_, _> = machine
            .thread_ids()
            .filter(|&id| is_member(id))
            .filter_map(|id| Some((id, java_name(id)?)))
            .collect();
        let works = |other| {
            let known = [names.get(&other).map(|name| &**name), machine.identity(other).name];
            other == thread || (is_member(other) && known.into_iter().flatten().any(is_worker))
        };
        let threads = || entities.iter().map(|entity| entity.key.thread);
        let (is_member, is_worker) =
            (threads().map(is_member).collect(), threads().map(works).collect());
        Ok(Ok(Self {
            pid,
            matched_by,
            shift_ns,
            is_member,
            is_worker,
            names: names.into_iter().collect(),
        }))
    }
}

/// For each candidate, its runs in order.
fn runs(
    analysis: &Analysis<'_>,
    candidates: &[(ThreadId, Match)],
) -> Result<HashMap<ThreadId, Vec<Window>>> {
    let (entities, timeline) = (&analysis.builder.stats.entities, &analysis.builder.timeline);
    let mut runs: HashMap<_, _> = candidates.iter().map(|one| (one.0, Vec::new())).collect();
    let is_run = |_, interval: &Interval| matches!(interval.state, ThreadState::Running { .. });
    let index =
        ThreadIndex::new(timeline, |one| runs.contains_key(&entities[one].key.thread), is_run)?;
    for (number, entity) in (0..).zip(entities) {
        if let Some(runs) = runs.get_mut(&entity.key.thread) {
            runs.extend(index.during(number, Window::ALL)?.iter().map(|run| run.span));
            runs.sort_by_key(|run| run.from_ns);
        }
    }
    Ok(runs)
}

/// The share of the ends of `pauses` that lie in a run, and the shift that this takes.
fn fit(runs: &[Window], pauses: &[&Pause]) -> (f64, i64) {
    let sample = pauses.iter().step_by(pauses.len() / PAUSES_FOR_A_SHIFT.1 + 1);
    let ends: Vec<_> = sample.flat_map(|pause| [pause.start_ns, pause.end_ns()]).collect();
    let agreement = |shift_ns| {
        let is_running = |end: &&u64| {
            let time_ns = end.saturating_add_signed(shift_ns);
            runs.get(runs.partition_point(|run| run.to_ns <= time_ns))
                .is_some_and(|run| run.from_ns <= time_ns)
        };
        if ends.is_empty() {
            1.0
        } else {
            ends.iter().filter(is_running).count() as f64 / ends.len() as f64
        }
    };
    let unshifted = (agreement(0), 0);
    if unshifted.0 >= CLOSE || pauses.len() < PAUSES_FOR_A_SHIFT.0 {
        return unshifted;
    }
    let shifts = (1..=FURTHEST_NS / STEP_NS).flat_map(|steps| [steps * STEP_NS, -steps * STEP_NS]);
    shifts
        .map(|shift_ns| (agreement(shift_ns), shift_ns))
        .fold(unshifted, |best, next| if next.0 > best.0 { next } else { best })
}
