//! Why threads were not running: the stages of [`sched`](crate::sched), put together for one
//! question.

mod analysis;
mod blocked;
pub(crate) mod check;
mod exhibits;
mod gc;
mod off_cpu;
mod perf_off_cpu;
pub(crate) mod reasons;
mod sleeps;
mod stack_names;
mod waits;

use std::path::PathBuf;

use serde::Serialize;
use tracemill_model::filter::{Selection, Subject};
use tracemill_model::{Error, Result, Symbols, Trace, printable, side_by_side};

use self::analysis::{Analysis, Detail};
pub use self::check::{Check, CheckOptions, Finding, Limit, Metric, Status};
pub use self::exhibits::{Exhibits, Holder, Lane, Profile, Slice, Stop, Stretch, Timeline};
pub use self::gc::{Gc, GcCause, GcChange, GcShare, Match, MeanPause, SplitPause};
pub use self::off_cpu::{OffCpuProfile, OffCpuStack};
use self::reasons::{NoComparison, Note};
pub use self::sleeps::{Sleep, SleepTime, Sleeps};
pub use self::stack_names::StackNames;
pub use self::waits::{Part, Wait, Waits, WaitsScope};
use crate::Activity;
pub use crate::sched::causes::blocked::class::BlockedOn;
pub use crate::sched::causes::blocked::roots::{Root, RootCause};
pub use crate::sched::causes::blocked::sites::SleepState;
pub use crate::sched::causes::cause::{Cause, Share};
pub use crate::sched::causes::quota::{Basis, QuotaFinding};
pub use crate::sched::findings::advice_code::AdviceCode;
pub use crate::sched::findings::blocking::{
    BlockedShare, BlockedStall, Blocking, Chain, Frames, Link, StackTime,
};
use crate::sched::findings::change::Rates;
pub use crate::sched::findings::report::{
    Candidate, Change, Comparison, Growth, Rise, Stall, ThreadTime, Verdict, Victim, Waker,
};
use crate::sched::findings::victims::{Ranking, ThreadGroup};
use crate::sched::state::coverage::Coverage;
use crate::sched::stats::cgroup_names::short_cgroup;
use crate::sched::stats::counterparts::Counterparts;
use crate::sched::stats::grouping;
pub use crate::sched::timeline::builder::TimeSplit;

/// With no subject, no more victims than this are explained. Each costs a table of all culprits.
pub const MOST_VICTIMS: usize = 100;

/// What to explain.
#[derive(Clone, Debug)]
pub struct ExplainOptions {
    /// Times, CPUs, and the subject. With no subject, the worst victims are explained.
    pub selection: Selection,
    /// The recording kernel's symbols, which name timers and frames if the trace does not.
    pub symbols: Symbols,
    /// A folder with the recorded machine's binaries at their paths, which name frames likewise.
    pub symfs: Option<PathBuf>,
    /// With no subject, how many victims at most.
    pub victims: usize,
}

impl Default for ExplainOptions {
    fn default() -> Self {
        Self {
            selection: Selection::default(),
            symbols: Symbols::default(),
            symfs: None,
            victims: 5,
        }
    }
}

/// Why threads were not running: those of one subject, or the worst victims on the machine.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The subject, or else the worst victim.
    #[serde(flatten)]
    pub victim: Victim,
    /// With no subject: the worst victims in order, the one above included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub victims: Option<Vec<Victim>>,
    /// With no subject: how many more waited, though less badly.
    pub hidden_victims: usize,
    /// A JVM's pauses, if its recording was given too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gc: Option<Gc>,
    /// Why there is no `gc` though it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gc_reason: Option<String>,
    /// The event at which a woken thread's wait starts, if the trace has any.
    pub wait_start: Option<String>,
    /// Whether the trace shows where threads sleep. If not, most blocked time looks idle.
    pub has_stacks: bool,
    /// Remarks on the recording itself.
    pub notes: Vec<String>,
    /// What the report covers.
    #[serde(flatten)]
    pub coverage: Coverage,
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

    /// The same, with what it takes to draw it. Every victim's stalls then have their causes, and
    /// it lists the 100 threads that waited most.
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
        let detail = if is_thorough { Detail::Stalls } else { Detail::Sleeps };
        let mut analysis = Analysis::read(trace, &options.selection, detail)?;
        // A subject is looked for by the kernel's names, and failing that by the JVM's.
        let group = (!subject.is_everyone()).then(|| named(&analysis, subject).ok()).flatten();
        let entities = group.as_ref().map(|group| &group.entities[..]);
        // A baseline's threads are matched by the kernel's names.
        let renames = baseline.is_none();
        let gc =
            log.map(|log| gc::explain(&mut analysis, &log, entities, renames, &options.symbols));
        let (gc, gc_reason) = match gc.transpose()?.transpose() {
            Ok(gc) => (gc, None),
            Err(reason) => (None, Some(reason.to_string())),
        };
        let blockers = analysis.blockers();
        let sleeps = analysis.sleeps(&blockers, &options.symbols, options.symfs.as_deref())?;
        let (machine, absent) = (&analysis.machine, &analysis.coverage.absent);
        let mut notes = Vec::from_iter(machine.context.sched_ext().map(Note::SchedExt));
        let is_unnamed = !sleeps.has_stacks() && !sleeps.stacks.is_empty();
        notes.extend(is_unnamed.then_some(Note::UnnamedStacks));
        let has_some_cpus = !options.selection.cpus.is_empty() && absent.waits().is_none();
        notes.extend(has_some_cpus.then_some(Note::SomeCpus));
        let (groups, hidden_victims) = if subject.is_everyone() {
            let Ranking { mut groups, harmed, recorder } =
                Ranking::of(&blockers, &analysis.builder, &sleeps, &analysis.coverage);
            let recorder = recorder.filter(|_| absent.waits().is_none());
            notes
                .extend(recorder.map(|it| Note::RecorderWaited(it.time.waiting_ns, it.longest_ns)));
            groups.truncate(harmed.min(options.victims).clamp(1, MOST_VICTIMS));
            let hidden = harmed.saturating_sub(groups.len());
            (groups, hidden)
        } else {
            (vec![group.map_or_else(|| named(&analysis, subject), Ok)?], 0)
        };
        let everyone: Vec<_> = blockers.everyone().take_while(|_| baseline.is_some()).collect();
        let compared = groups.iter().filter(|_| baseline.is_some());
        let counterparts: Vec<_> =
            compared.map(|group| Counterparts::of(&group.entities, &everyone)).collect();
        let explain =
            |exhibits| analysis.explain(blockers, &sleeps, &groups, &options.symbols, exhibits);
        let mut victims = match exhibits {
            // The timeline is replayed mostly on one core, so a second reading costs least now.
            Some(exhibits) => {
                let count = || Activity::of(trace, &options.selection);
                let (victims, activity) = side_by_side(|| explain(Some(exhibits)), count);
                exhibits.activity = activity?;
                victims?
            }
            None => explain(None)?,
        };
        if let Some(baseline) = baseline {
            let own = (analysis.coverage.duration_ns(), sleeps.has_stacks());
            compare(&mut victims, &counterparts, own, baseline, options)?;
        }

        let mut victims: Vec<_> = victims.into_iter().map(|(victim, _)| victim).collect();
        let is_jitted = |victim: &Victim| {
            let Blocking { stacks, undecided_stacks, .. } = &victim.blocking;
            let most = stacks.iter().chain(undecided_stacks).max_by_key(|it| it.ns);
            let most = most.filter(|it| it.ns > victim.wait_ns.unwrap_or(0)).map(|it| &it.stack);
            most.is_some_and(|it| {
                it.frames[it.kernel_frames..].iter().any(|it| it.starts_with("0x"))
            })
        };
        notes.extend(victims.first().is_some_and(is_jitted).then_some(Note::UnnamedJit));
        let first = if subject.is_everyone() { victims.first().cloned() } else { victims.pop() };
        let Some(victim) = first else {
            return Err(Error::Unanswerable("no thread but the idle task is in the trace".into()));
        };
        Ok(Self {
            victim,
            victims: subject.is_everyone().then_some(victims),
            hidden_victims,
            gc,
            gc_reason,
            wait_start: (absent.wakeup_waits.is_none())
                .then(|| printable(machine.tables.enqueues.as_deref().unwrap_or("sched_waking"))),
            has_stacks: sleeps.has_stacks(),
            notes: notes.iter().map(Note::to_string).collect(),
            coverage: analysis.coverage.clone(),
        })
    }
}

/// The entities of `subject`, under a short name.
fn named(analysis: &Analysis<'_>, subject: &Subject) -> Result<ThreadGroup> {
    let (machine, all) = (&analysis.machine, &analysis.builder.stats.entities);
    let entities = grouping::choose(machine, all, subject, &analysis.coverage)?;
    let mut subject = machine.resolve(subject)?;
    // A value that another criterion rules out is no part of the name.
    let chosen = || entities.iter().map(|&entity| machine.identity(all[entity].key.thread));
    if !entities.is_empty() {
        subject.tids.retain(|&tid| chosen().any(|who| who.tid == Some(tid)));
        subject.pids.retain(|&pid| chosen().any(|who| who.pid == Some(pid)));
        subject.names.retain(|name| {
            Subject { names: vec![name.clone()], ..Subject::default() }.matches_any(chosen())
        });
    }
    let called =
        |id: &u32, name: Option<&[u8]>| format!("{} ({id})", grouping::text(name.unwrap_or(b"?")));
    let thread_name =
        |tid: u32| chosen().rev().chain(machine.listed()).find(|who| who.tid == Some(tid))?.name;
    // The narrowest criterion says the most.
    let names: [Vec<_>; 4] = [
        subject.tids.iter().map(|tid| called(tid, thread_name(*tid))).collect(),
        subject.names.clone(),
        subject.pids.iter().map(|pid| called(pid, machine.process_name(*pid))).collect(),
        subject.cgroups.iter().map(|path| short_cgroup(path)).collect(),
    ];
    Ok(ThreadGroup {
        label: names
            .iter()
            .find(|names| !names.is_empty())
            .map(|names| names.join(", "))
            .unwrap_or_default(),
        entities,
    })
}

/// Adds to each victim, of a trace of this length, how its counterparts fared in all of `baseline`.
fn compare(
    victims: &mut [(Victim, Rates)],
    counterparts: &[Counterparts<'_>],
    (duration_ns, has_stacks): (u64, bool),
    baseline: &mut Trace,
    options: &ExplainOptions,
) -> Result<()> {
    let everything = Selection::default();
    let analysis = Analysis::read(baseline, &everything, Detail::Sleeps)?;
    let blockers = analysis.blockers();
    let sleeps = analysis.sleeps(&blockers, &options.symbols, options.symfs.as_deref())?;
    let everyone: Vec<_> = blockers.everyone().collect();
    let mut is_taken: Vec<_> = (0..blockers.len()).map(|entity| blockers.is_idle(entity)).collect();
    let group = |counterparts: &Counterparts<'_>| {
        let found = counterparts.among(&everyone).into_iter();
        ThreadGroup {
            label: String::new(),
            entities: found
                .filter(|&entity| !std::mem::replace(&mut is_taken[entity], true))
                .collect(),
        }
    };
    let groups: Vec<_> = counterparts.iter().map(group).collect();
    for ((victim, rates), (good, good_rates)) in victims.iter_mut().zip(analysis.explain(
        blockers,
        &sleeps,
        &groups,
        &options.symbols,
        None,
    )?) {
        let reason = match (good.group.threads, analysis.coverage.absent.waits()) {
            (0, _) => Some(NoComparison::Unmatched),
            (_, Some(reason)) => Some(NoComparison::NoBaselineWaits(reason)),
            _ => victim.wait_ns.is_none().then_some(NoComparison::NoWaits),
        };
        let mut rise = reason.is_none().then(|| good_rates.rise_to(rates));
        // Throttling that only one of the two can show would seem to be new.
        if let Some(rise) =
            rise.as_mut().filter(|_| good.reason.is_some() && !victim.quotas.is_empty())
        {
            (rise.cause, rise.by) = (None, None);
        }
        // Without stacks, most blocked time looks idle.
        let blocked = |of: &Victim, duration_ns: u64| {
            let ns = of
                .blocking
                .blocked_ns
                .filter(|_| reason.is_none() && sleeps.has_stacks() == has_stacks)?;
            Some((ns as f64 * 1e9 / duration_ns.max(1) as f64) as u64)
        };
        victim.baseline = Some(Comparison {
            blocked_before_ns_per_s: blocked(&good, analysis.coverage.duration_ns()),
            blocked_after_ns_per_s: blocked(victim, duration_ns),
            reason: reason.as_ref().map(|reason| reason.to_string()),
            threads: good.group.threads,
            p50_ns: good.p50_ns,
            p99_ns: good.p99_ns,
            coverage: analysis.coverage.clone(),
            rise,
        });
    }
    Ok(())
}
