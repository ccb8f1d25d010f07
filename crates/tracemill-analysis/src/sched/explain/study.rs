//! One trace, read once, from which any of its threads can then be explained.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tracemill_model::filter::{Selection, Window};
use tracemill_model::{Result, Symbols, Trace};

use super::cast::{Blame, Cast};
use super::change::{self, Rates};
use super::exhibits::Exhibits;
use super::quota::Throttles;
use super::recorder::Recorder;
use super::report::{Cause, Share, Stall, ThreadTime, TimeSplit, Victim, Waker};
use super::sweep::{Scene, Tab};
use super::verdict::Case;
use super::victims::{self, Party, Plight};
use crate::sched::grouping::{self, text};
use crate::sched::ledger::{Ledger, Totals};
use crate::sched::tracker::{Machine, ThreadId};
use crate::sched::{Coverage, Group, LatencyOptions, LatencyRow, Pass};

/// A thread is named beside its cgroup if it accounts for this much of the cgroup's share.
const NAMED_FROM: f64 = 0.1;
const MOST_NAMES: usize = 3;

/// The causes of single waits, by account and start.
type Splits = FxHashMap<(u32, u64), Tab>;

pub(super) struct Study<'a> {
    pub recorder: Recorder<'a>,
    pub machine: Machine,
    pub coverage: Coverage,
    /// Whether to find wakers, and the causes of each long wait.
    is_thorough: bool,
}

impl<'a> Study<'a> {
    pub fn read(trace: &mut Trace, selection: &'a Selection, is_thorough: bool) -> Result<Self> {
        let recorder =
            |window| Recorder::new(Ledger::new(selection, window, false, None), is_thorough);
        let (mut recorder, machine, coverage) = Pass::run(trace, selection, recorder)?;
        recorder.close(&machine);
        recorder.journal.close()?;
        Ok(Self { recorder, machine, coverage, is_thorough })
    }

    pub fn cast(&self) -> Cast<'_> {
        Cast::new(&self.machine, &self.recorder.ledger.accounts)
    }

    /// From the start of the report to its end.
    pub fn window(&self) -> Window {
        self.coverage.window()
    }

    /// Explains each of `parties`, which must have no account in common, and fills `exhibits`.
    pub fn explain(
        &self,
        mut cast: Cast<'_>,
        parties: &[Party],
        symbols: &Symbols,
        exhibits: Option<&mut Exhibits>,
    ) -> Result<Vec<(Victim, Rates)>> {
        let subjects = victims::by_account(parties, cast.who.len());
        let (journal, window) = (&self.recorder.journal, self.window());
        let throttles = Throttles::find(&mut cast, journal, &subjects, symbols, window)?;
        let scene =
            Scene { cast: &cast, journal, throttles: &throttles, subjects: &subjects, window };
        let tabs = match self.coverage.absent.waits() {
            None => scene.sweep(parties.len(), |account, _| {
                subjects[account as usize].map(|subject| subject as usize)
            })?,
            Some(_) => vec![Tab::default(); parties.len()],
        };
        let plights = Plight::of_each(parties, &self.recorder, &self.coverage);
        let splits =
            if self.is_thorough { split_stalls(&scene, &tabs)? } else { Splits::default() };
        let victim = |(((subject, party), tab), plight): (((u32, _), &Tab), Plight)| {
            let victim = self.victim(&scene, subject, party, tab, &plight, &splits);
            let rates = Rates::overall(&victim.causes, &tab.bins);
            (victim, rates)
        };
        let victims: Vec<_> = (0..).zip(parties).zip(&tabs).zip(plights).map(victim).collect();
        if let Some(exhibits) = exhibits {
            let victims: Vec<_> = victims.iter().map(|(victim, _)| victim).collect();
            *exhibits = Exhibits::new(self, &scene, parties, &tabs, &victims)?;
        }
        Ok(victims)
    }

    fn victim(
        &self,
        scene: &Scene<'_>,
        subject: u32,
        party: &Party,
        tab: &Tab,
        plight: &Plight,
        splits: &Splits,
    ) -> Victim {
        let (cast, absent) = (scene.cast, &self.coverage.absent);
        let shares =
            |times: &[u64]| shares(cast, times, |account| scene.subjects[account] == Some(subject));
        let accounts: Vec<_> =
            party.accounts.iter().map(|&account| &self.recorder.ledger.accounts[account]).collect();
        let mut totals = Totals::default();
        accounts.iter().for_each(|account| totals.merge(&account.totals));
        let row = LatencyRow::new(
            grouping::common(&self.machine, &accounts),
            &totals,
            absent,
            &LatencyOptions::default(),
        );
        let is_known = absent.waits().is_none();

        let worst = tab.stalls.iter().map(|stall| Stall {
            group: Group {
                cpu: Some(stall.cpu),
                ..Group::of_thread(cast.who[stall.account as usize])
            },
            start_ns: stall.start_ns.max(scene.window.from_ns),
            wait_ns: stall.length_ns,
            is_open: self.recorder.ledger.cuts.iter().any(|cut| {
                !cut.wait.has_ended
                    && (cut.account as u32, cut.end_ns) == (stall.account, stall.end_ns)
            }),
            run_end_ns: stall.run_end_ns,
            causes: (splits.get(&(stall.account, stall.start_ns)))
                .map_or_else(Vec::new, |split| shares(&split.caused_ns)),
        });
        let mut quotas: Vec<_> = scene
            .throttles
            .findings
            .iter()
            .filter_map(|(quota, finding)| Some((*tab.caused_ns.get(*quota)?, finding)))
            .collect();
        quotas.sort_by_key(|&(ns, _)| Reverse(ns));
        let cycle_ns =
            quotas.first().filter(|&&(ns, _)| ns > 0).map_or(0, |(_, quota)| quota.period_ns);

        let mut victim = Victim {
            subject: party.label.clone(),
            group: row.group,
            verdict: None,
            reason: None,
            wait_ns: is_known.then_some(plight.time.waiting_ns),
            waits: row.waits,
            p50_ns: row.p50_ns,
            p99_ns: row.p99_ns,
            discarded_waits: row.discarded_waits,
            always_runnable: plight.is_always_runnable(),
            causes: shares(&tab.caused_ns),
            held_by: shares(&tab.held_ns),
            idle_elsewhere_ns: tab.idle_elsewhere_ns,
            quotas: quotas
                .into_iter()
                .filter(|&(ns, _)| ns > 0)
                .map(|(_, finding)| finding.clone())
                .collect(),
            time: is_known.then_some(plight.time),
            by_thread: if is_known && self.is_thorough {
                self.by_thread(party)
            } else {
                Vec::new()
            },
            wakers: self.wakers(tab),
            worst: worst.collect(),
            change: change::find(&tab.bins, cycle_ns, cast).filter(|_| !plight.is_harmless()),
            baseline: None,
        };
        let waiters = party
            .accounts
            .iter()
            .filter(|&&account| self.recorder.habits[account].time.waiting_ns > 0);
        let cgroups = cast.has_cgroups.then(|| {
            waiters
                .filter_map(|&account| cast.who[account].cgroup)
                .collect::<std::collections::BTreeSet<_>>()
        });
        let cgroups = cgroups.filter(|cgroups| !cgroups.is_empty());
        let (throttles, context, coverage) =
            (scene.throttles, &self.machine.context, &self.coverage);
        match (Case { victim: &victim, plight, throttles, context, coverage, cgroups }).judge() {
            Ok(verdict) => victim.verdict = Some(verdict),
            Err(reason) => victim.reason = Some(reason),
        }
        victim
    }

    fn by_thread(&self, party: &Party) -> Vec<ThreadTime> {
        let mut threads = BTreeMap::<_, TimeSplit>::new();
        for &account in &party.accounts {
            let time =
                threads.entry(self.recorder.ledger.accounts[account].holder.thread).or_default();
            *time = [*time, self.recorder.habits[account].time].into_iter().sum();
        }
        let thread = |(thread, time)| ThreadTime {
            group: Group::of_thread(self.machine.identity(thread)),
            time,
        };
        let mut threads: Vec<_> = threads.into_iter().map(thread).collect();
        threads.sort_by_key(|thread| Reverse(thread.time.waiting_ns));
        threads
    }

    fn wakers(&self, tab: &Tab) -> Vec<Waker> {
        let mut by_name = BTreeMap::<_, (u64, u64)>::new();
        for (&waker, &(wakeups, slept_ns)) in &tab.wakers {
            let name = (ThreadId(waker) != ThreadId::IDLE)
                .then(|| self.machine.identity(ThreadId(waker)).name.unwrap_or(b"(unknown)"));
            let sums = by_name.entry(name).or_default();
            *sums = (sums.0 + wakeups, sums.1.saturating_add(slept_ns));
        }
        let waker = |(name, (wakeups, slept_ns)): (Option<&[u8]>, _)| Waker {
            name: name.map(text),
            wakeups,
            slept_ns,
        };
        let mut wakers: Vec<_> = by_name.into_iter().map(waker).collect();
        wakers.sort_by_key(|waker| Reverse(waker.slept_ns));
        wakers
    }
}

/// One sweep finds the causes of the worst stalls of all the victims.
fn split_stalls(scene: &Scene<'_>, tabs: &[Tab]) -> Result<Splits> {
    let stalls = tabs.iter().flat_map(|tab| &tab.stalls);
    let keys: Vec<_> = stalls.map(|stall| (stall.account, stall.start_ns)).collect();
    if keys.is_empty() {
        return Ok(Splits::default());
    }
    let places: FxHashMap<_, _> = keys.iter().copied().zip(0..).collect();
    let place_of = |account, start_ns| places.get(&(account, start_ns)).copied();
    let splits = scene.sweep(keys.len(), place_of)?;
    Ok(keys.into_iter().zip(splits).collect())
}

/// Times by blocker as times by cause and culprit, the largest first.
pub(super) fn shares(cast: &Cast<'_>, times: &[u64], is_own: impl Fn(usize) -> bool) -> Vec<Share> {
    let mut blamed = BTreeMap::<Blame, BTreeMap<Option<&[u8]>, u64>>::new();
    for (blocker, &ns) in times.iter().enumerate().filter(|&(_, &ns)| ns > 0) {
        let blame = cast.blame(blocker, &is_own);
        let name =
            cast.who.get(blocker).filter(|_| blame.0 != Cause::Idle).and_then(|who| who.name);
        let sum = blamed.entry(blame).or_default().entry(name).or_default();
        *sum = sum.saturating_add(ns);
    }
    let share = |((cause, by), names): (Blame, BTreeMap<Option<&[u8]>, u64>)| {
        let ns = names.values().fold(0u64, |sum, &ns| sum.saturating_add(ns));
        let mut names: Vec<_> =
            names.into_iter().filter(|&(_, part)| part as f64 >= NAMED_FROM * ns as f64).collect();
        names.sort_by_key(|&(_, part)| Reverse(part));
        let mut names: Vec<_> =
            names.into_iter().filter_map(|(name, _)| name.map(text)).take(MOST_NAMES).collect();
        names.sort();
        Share { cause, by: cast.culprit(by), ns, names }
    };
    let mut shares: Vec<_> = blamed.into_iter().map(share).collect();
    shares.sort_by_key(|share| Reverse(share.ns));
    shares
}
