//! Why threads were not running.
//!
//! ```text
//! trace ─▶ recorder ─▶ ledger ──▶ victims ─┐
//!              └─────▶ journal ─▶ quota ───┴─▶ sweep ─▶ change, verdict
//!                                └──────────▶ waits
//! ```

mod advice;
mod cast;
mod change;
mod doubt;
mod exhibits;
mod gc;
mod journal;
mod quota;
mod recorder;
mod report;
mod scene;
mod study;
mod sweep;
mod unseen_quota;
mod verdict;
mod victims;
mod waits;

use tracemill_model::filter::{Selection, Subject};
use tracemill_model::{Error, Result, Symbols, Trace, side_by_side};

use self::change::Rates;
pub use self::exhibits::{Exhibits, Holder, Lane, Profile, Slice, Stop, Stretch, Timeline};
pub use self::gc::{Gc, GcCause, GcChange, GcShare, Match, MeanPause, SplitPause};
pub use self::report::*;
use self::study::Study;
use self::victims::Party;
pub use self::waits::{Part, Wait, Waits, WaitsScope};
use super::counterparts::Counterparts;
use super::grouping;
use super::short_cgroup;
use crate::Activity;

/// With no subject, no more victims than this are explained. Each costs a table of all culprits.
pub const MOST_VICTIMS: usize = 100;

/// What to explain.
#[derive(Clone, Debug)]
pub struct ExplainOptions {
    /// Times, CPUs, and the subject. With no subject, the worst victims are explained.
    pub selection: Selection,
    /// The recording kernel's symbols, which name the timers of quotas if the trace does not.
    pub symbols: Symbols,
    /// With no subject, how many victims at most.
    pub victims: usize,
}

impl Default for ExplainOptions {
    fn default() -> Self {
        Self { selection: Selection::default(), symbols: Symbols::default(), victims: 5 }
    }
}

impl Explanation {
    /// Reads `trace` from its start, and compares it with `baseline` if that is given.
    pub fn of(
        trace: &mut Trace,
        baseline: Option<&mut Trace>,
        options: &ExplainOptions,
    ) -> Result<Self> {
        Self::read(trace, baseline, options, None)
    }

    /// The same, with what it takes to draw it. Every victim's stalls then have their causes.
    pub fn with_exhibits(
        trace: &mut Trace,
        baseline: Option<&mut Trace>,
        options: &ExplainOptions,
    ) -> Result<(Self, Exhibits)> {
        let mut exhibits = Exhibits::default();
        Ok((Self::read(trace, baseline, options, Some(&mut exhibits))?, exhibits))
    }

    fn read(
        trace: &mut Trace,
        baseline: Option<&mut Trace>,
        options: &ExplainOptions,
        exhibits: Option<&mut Exhibits>,
    ) -> Result<Self> {
        let subject = &options.selection.subject;
        let log = gc::read(trace)?;
        let is_thorough = !subject.is_everyone() || exhibits.is_some();
        let mut study = Study::read(trace, &options.selection, is_thorough)?;
        // A subject is looked for by the kernel's names, and failing that by the JVM's.
        let party = (!subject.is_everyone()).then(|| named(&study, subject).ok()).flatten();
        let accounts = party.as_ref().map(|party| &party.accounts[..]);
        // A baseline's threads are matched by the kernel's names.
        let renames = baseline.is_none();
        let gc = log.map(|log| gc::explain(&mut study, &log, accounts, renames, &options.symbols));
        let (gc, gc_reason) =
            gc.transpose()?.map_or((None, None), |gc| (gc.clone().ok(), gc.err()));
        let cast = study.cast();
        let (parties, hidden_victims) = if subject.is_everyone() {
            let (mut parties, harmed) = victims::ranked(&cast, &study.recorder, &study.coverage);
            parties.truncate(harmed.min(options.victims).clamp(1, MOST_VICTIMS));
            let hidden = harmed.saturating_sub(parties.len());
            (parties, hidden)
        } else {
            (vec![party.map_or_else(|| named(&study, subject), Ok)?], 0)
        };
        let compared = parties.iter().filter(|_| baseline.is_some());
        let counterparts: Vec<_> =
            compared.map(|party| Counterparts::of(&party.accounts, &cast.who)).collect();
        let explain = |exhibits| study.explain(cast, &parties, &options.symbols, exhibits);
        let mut victims = match exhibits {
            // The journal is replayed mostly on one core, so a second reading costs least now.
            Some(exhibits) => {
                let count = || Activity::of(trace, &options.selection);
                let (victims, activity) = side_by_side(|| explain(Some(exhibits)), count);
                exhibits.activity = activity?;
                victims?
            }
            None => explain(None)?,
        };
        if let Some(baseline) = baseline {
            compare(&mut victims, &counterparts, baseline, &options.symbols)?;
        }

        let victims: Vec<_> = victims.into_iter().map(|(victim, _)| victim).collect();
        let Some(victim) = victims.first().cloned() else {
            return Err(Error::Unanswerable("no thread but the idle task is in the trace".into()));
        };
        Ok(Self {
            victim,
            victims: subject.is_everyone().then_some(victims),
            hidden_victims,
            gc,
            gc_reason,
            coverage: study.coverage.clone(),
        })
    }
}

/// The accounts of `subject`, under a short name.
fn named(study: &Study<'_>, subject: &Subject) -> Result<Party> {
    let (machine, all) = (&study.machine, &study.recorder.ledger.accounts);
    let accounts = grouping::choose(machine, all, subject, &study.coverage)?;
    let subject = machine.resolve(subject)?;
    let called =
        |id: &u32, name: Option<&[u8]>| format!("{} ({id})", grouping::text(name.unwrap_or(b"?")));
    let thread_name = |tid: u32| {
        let active =
            accounts.iter().rev().map(|&account| machine.identity(all[account].holder.thread));
        active.chain(machine.listed()).find(|who| who.tid == Some(tid))?.name
    };
    // The narrowest criterion says the most.
    let names: [Vec<_>; 4] = [
        subject.tids.iter().map(|tid| called(tid, thread_name(*tid))).collect(),
        subject.names.clone(),
        subject.pids.iter().map(|pid| called(pid, machine.process_name(*pid))).collect(),
        subject.cgroups.iter().map(|path| short_cgroup(path)).collect(),
    ];
    Ok(Party {
        label: names
            .iter()
            .find(|names| !names.is_empty())
            .map(|names| names.join(", "))
            .unwrap_or_default(),
        accounts,
    })
}

/// Adds to each victim how its counterparts fared in the whole of `baseline`.
fn compare(
    victims: &mut [(Victim, Rates)],
    counterparts: &[Counterparts<'_>],
    baseline: &mut Trace,
    symbols: &Symbols,
) -> Result<()> {
    let everything = Selection::default();
    let study = Study::read(baseline, &everything, false)?;
    let cast = study.cast();
    let mut is_taken = vec![false; cast.who.len()];
    cast.idle.into_iter().for_each(|idle| is_taken[idle] = true);
    let party = |counterparts: &Counterparts<'_>| {
        let found = counterparts.among(&cast.who).into_iter();
        Party {
            label: String::new(),
            accounts: found
                .filter(|&account| !std::mem::replace(&mut is_taken[account], true))
                .collect(),
        }
    };
    let parties: Vec<_> = counterparts.iter().map(party).collect();
    for ((victim, rates), (good, good_rates)) in
        victims.iter_mut().zip(study.explain(cast, &parties, symbols, None)?)
    {
        let reason = match (good.group.threads, study.coverage.absent.waits()) {
            (0, _) => Some("the baseline has no thread with the same cgroup and name".into()),
            (_, Some(reason)) => Some(format!("the baseline's waits cannot be measured: {reason}")),
            _ => victim.wait_ns.is_none().then(|| "this trace's waits cannot be measured".into()),
        };
        let mut rise = reason.is_none().then(|| good_rates.rise_to(rates));
        // Throttling that only one of the two can show would seem to be new.
        if let Some(rise) =
            rise.as_mut().filter(|_| good.reason.is_some() && !victim.quotas.is_empty())
        {
            (rise.cause, rise.by) = (None, None);
        }
        victim.baseline = Some(Comparison {
            reason,
            threads: good.group.threads,
            p50_ns: good.p50_ns,
            p99_ns: good.p99_ns,
            coverage: study.coverage.clone(),
            rise,
        });
    }
    Ok(())
}
