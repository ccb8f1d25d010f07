//! Every wait, each with its causes.

mod queues;

use std::collections::HashMap;

use serde::Serialize;
use tracemill_model::filter::Selection;
use tracemill_model::{Error, Result, Symbols, Trace};

use self::queues::{Queues, Role};
use super::cast::Cast;
use super::journal::{Exit, Happening};
use super::quota::Throttles;
use super::report::Cause;
use super::study::Study;
use super::unseen_quota::UnseenQuota;
use super::{named, victims};
use crate::sched::{Coverage, Group, WaitKind};

/// A wait names this many culprits at most. The others' time follows, by cause alone.
const MOST_CULPRITS: usize = 32;
/// The index of [`Cause::Own`] among the blames.
const OWN: u32 = 0;

/// The waits of a trace, ready to be listed. Their causes are those of an
/// [`Explanation`](super::Explanation) with the same selection: with no subject, a thread's own
/// are those of its cgroup, or of its name if it is in none. But time that may be throttling which
/// the trace does not show is [`Cause::Unknown`], and [`Wait::held_by`] says who held the CPU.
pub struct Waits<'a> {
    study: Study<'a>,
    throttles: Throttles,
    /// By account.
    threads: Vec<Group>,
    parties: Vec<Option<u32>>,
    /// By party.
    unseen_quotas: Vec<Option<UnseenQuota>>,
    /// By blocker.
    roles: Vec<Role>,
    unknown: usize,
    /// Each cause with each of its culprits.
    blames: Vec<(Cause, Option<String>)>,
}

/// One wait for a CPU, or the part of it that is within the chosen times.
#[derive(Clone, Debug)]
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
        let study = Study::read(trace, selection, false)?;
        if let Some(reason) = study.coverage.absent.waits() {
            return Err(Error::Unanswerable(format!("waits cannot be measured: {reason}")));
        }
        let mut cast = study.cast();
        let chosen = match selection.subject.is_everyone() {
            true => victims::everyone(&cast),
            false => vec![named(&study, &selection.subject)?],
        };
        let parties = victims::by_account(&chosen, cast.who.len());
        let (journal, window) = (&study.recorder.journal, study.window());
        let throttles = Throttles::find(&mut cast, journal, &parties, symbols, window)?;
        let unseen = |party: &victims::Party| UnseenQuota::over(&cast, &throttles, &party.accounts);
        let unseen_quotas = chosen.iter().map(unseen).collect();
        let (roles, blames) = roles(&cast, &parties);
        let threads = cast.who.iter().map(|&who| Group::of_thread(who)).collect();
        let unknown = cast.unknown();
        Ok(Self { study, throttles, threads, parties, unseen_quotas, roles, unknown, blames })
    }

    /// What the waits cover.
    pub fn coverage(&self) -> &Coverage {
        &self.study.coverage
    }

    /// The same, with what else they leave out.
    pub fn scope(&self) -> WaitsScope {
        let accounts = self.study.recorder.ledger.accounts.iter().zip(&self.parties);
        let chosen = accounts.filter(|(_, party)| party.is_some());
        WaitsScope {
            discarded_waits: chosen.map(|(account, _)| account.totals.discarded).sum(),
            why_no_quotas: (self.throttles.blindness.is_some()
                || self.unseen_quotas.iter().any(Option::is_some))
            .then(|| UnseenQuota::reason(&self.throttles, self.coverage().tool)),
            coverage: self.study.coverage.clone(),
        }
    }

    /// Calls `take` with each wait, in the order of their ends, until it fails.
    pub fn each<'w>(&'w self, mut take: impl FnMut(&Wait<'w>) -> Result<()>) -> Result<()> {
        let (recorder, from_ns) = (&self.study.recorder, self.coverage().from_ns);
        let mut queues = Queues::new(self);
        let (mut spare, mut result) = (Default::default(), Ok(()));
        recorder.journal.replay(
            |account| self.parties[account].is_some(),
            |time_ns, happening| match happening {
                Happening::Held { cpu, account } => {
                    queues.block(time_ns, cpu, account.map_or(self.unknown, |held| held as usize));
                }
                Happening::Interrupted { cpu, source } => {
                    queues.block(time_ns, cpu, self.threads.len() + source as usize);
                }
                Happening::Joined { cpu, account, .. } => queues.join(time_ns, cpu, account),
                Happening::Left { cpu, account, start_ns, kind, exit } => {
                    queues.leave(time_ns, cpu, account);
                    if exit == Exit::Moved {
                        return;
                    }
                    let (mut causes, mut held_by) = std::mem::take(&mut spare);
                    let party = self.parties[account as usize];
                    let unseen =
                        party.and_then(|party| self.unseen_quotas[party as usize].as_ref());
                    self.name(queues.end(cpu, account), unseen, &mut causes, &mut held_by);
                    let later = recorder.traces.iter().skip(1).rfind(|&&(ns, _)| ns < time_ns);
                    let wait = Wait {
                        trace: later.or(recorder.traces.first()).map_or(0, |&(_, trace)| trace),
                        thread: &self.threads[account as usize],
                        cpu: if cpu == recorder.journal.nowhere() {
                            self.last_cpu(account)
                        } else {
                            cpu
                        },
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
                }
                _ => {}
            },
        )?;
        result
    }

    fn last_cpu(&self, account: u32) -> u32 {
        self.study.machine[self.study.recorder.ledger.accounts[account as usize].holder.thread].cpu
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
            let (cause, by) = &self.blames[blame as usize];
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

/// Puts the largest parts first, and sums those beyond [`MOST_CULPRITS`] by cause.
fn rank(parts: &mut Vec<Part<'_>>) {
    let order = |part: &Part<'_>| std::cmp::Reverse(part.ns);
    let named = parts.len().min(MOST_CULPRITS);
    if parts.len() > named {
        parts.select_nth_unstable_by_key(named, order);
        parts.split_off(named).into_iter().for_each(|rest| add(parts, named, rest.cause, rest.ns));
    }
    parts[..named].sort_by_key(order);
}

/// The role of each blocker, and the blames that those refer to.
fn roles(cast: &Cast<'_>, parties: &[Option<u32>]) -> (Vec<Role>, Vec<(Cause, Option<String>)>) {
    let (mut blames, mut indices) = (vec![(Cause::Own, None)], HashMap::new());
    let role = |blocker| {
        let (cause, by) = cast.blame(blocker, |_| false);
        let blame = *indices.entry((cause, by)).or_insert_with(|| {
            blames.push((cause, cast.culprit(by)));
            blames.len() as u32 - 1
        });
        Role { party: parties.get(blocker).copied().flatten(), blame }
    };
    ((0..cast.blockers()).map(role).collect(), blames)
}
